// The gradient of GELU, which is x times the normal distribution function at x.
#include "functions.h"
#include "runtime.h"

namespace relight {
namespace {

constexpr Index kChunk = 8192;  // Elements in one task.

RELIGHT_INLINE Vector slope(Vector x) {
  // The distribution's tail beyond |x|, divided by the bell, is smooth in t. This fit finds it to 2e-7 of its value.
  const Vector bell = exp(-0.5f * x * x), t = 1 / (1 + 0.3f * (x < 0 ? -x : x));
  const Vector tail = bell * t *
                      polynomial(t, 0.119628568f, 0.120771313f, 0.0997644488f, 0.129191559f, -0.0551358606f,
                                 0.208210488f, -0.158437726f, 0.0360072f);
  return (x < 0 ? tail : 1 - tail) + x * bell * 0.398942280f;
}

}  // namespace

RELIGHT_EXPORT void relight_gelu_backward(Index size, const float* head, const float* data, float* out, int threads) {
  parallel_for(ceil_div(size, kChunk), threads, [=](Index task) {
    const Index first = task * kChunk;
    for_each_vector(std::min(kChunk, size - first), [=](Index at, Index lanes) RELIGHT_LAMBDA {
      store(out + first + at, load(head + first + at, lanes) * slope(load(data + first + at, lanes)), lanes);
    });
  });
}

}  // namespace relight
