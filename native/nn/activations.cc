// The gradients of the activations for which ATen is slow.
#include "base/functions.h"
#include "base/runtime.h"

namespace relight {
namespace {

constexpr Index kChunk = 8192;  // Elements in one task.

// GELU is x times the normal distribution function at x.
RELIGHT_INLINE Vector gelu_slope(Vector x) {
  // The distribution's tail beyond |x|, divided by the bell, is smooth in t. This fit finds it to 2e-7 of its value.
  const Vector bell = exp(-0.5f * x * x), t = 1 / (1 + 0.3f * (x < 0 ? -x : x));
  const Vector tail = bell * t *
                      polynomial(t, 0.119628568f, 0.120771313f, 0.0997644488f, 0.129191559f, -0.0551358606f,
                                 0.208210488f, -0.158437726f, 0.0360072f);
  return (x < 0 ? tail : 1 - tail) + x * bell * 0.398942280f;
}

// `formula` maps a vector of each input to one of `out`.
template <typename Formula, typename... Inputs>
void map(const Formula& formula, Index size, int threads, float* out, const Inputs*... inputs) {
  parallel_for(ceil_div(size, kChunk), threads, [=](Index task) {
    const Index first = task * kChunk;
    for_each_vector(std::min(kChunk, size - first), [=](Index at, Index lanes) RELIGHT_LAMBDA {
      store(out + first + at, formula(load(inputs + first + at, lanes)...), lanes);
    });
  });
}

}  // namespace

void relight_gelu_backward(Index size, const float* out_grad, const float* data, float* out, int threads) {
  map([](Vector grad, Vector x) RELIGHT_LAMBDA { return grad * gelu_slope(x); }, size, threads, out, out_grad, data);
}
RELIGHT_EXPORT(relight_gelu_backward);

// This is the gradient of a clip, and so of ReLU6.
void relight_keep_where_equal(Index size, const float* out_grad, const float* first, const float* second, float* out,
                              int threads) {
  auto keep = [](Vector grad, Vector a, Vector b) RELIGHT_LAMBDA { return a == b ? grad : Vector{}; };
  map(keep, size, threads, out, out_grad, first, second);
}
RELIGHT_EXPORT(relight_keep_where_equal);

}  // namespace relight
