// Optimizer steps for many float32 weights in one call, and one pass over each.
#include <algorithm>

#include "base/functions.h"
#include "base/runtime.h"

namespace relight {

struct Weights {
  Index count, stride;
  float* const* inputs;   // `stride` for each weight: itself, its gradient and its state.
  float* const* outputs;  // One may be its weight.
  const Index* sizes;
  const float *rates, *decays;
  float rescale, clip;  // `clip` is infinite if there is no bound.
};
RELIGHT_STRUCT(Weights, count, stride, inputs, outputs, sizes, rates, decays, rescale, clip);

namespace {

constexpr Index kChunk = 16384;  // Elements in one task.

// One vector of one weight, and what goes with it.
struct Piece {
  Vector weight, grad;  // The gradient has been rescaled.
  float *first_state, *second_state;
  Index lanes;
  float rate, decay, clip;

  RELIGHT_INLINE Vector clipped(Vector value) const { return clamp(value, splat(-clip), splat(clip)); }
};

// `step(piece)` updates the state, and returns the new weight.
template <typename Step>
void update(const Weights& all, int threads, const Step& shared) {
  Index total = 0;
  for (Index at = 0; at < all.count; ++at) total += all.sizes[at];

  // Tasks are cut from all the weights laid end to end, so one huge weight and many tiny ones share out alike.
  parallel_for(ceil_div(total, kChunk), threads, [&](Index task) {
    const Weights w = all;  // The stores below cannot change copies.
    const Step step = shared;
    Index begin = task * kChunk, end = begin + kChunk;
    for (Index at = 0; at < w.count && end > 0; begin -= w.sizes[at], end -= w.sizes[at], ++at) {
      const Index first = std::max<Index>(begin, 0), count = std::min(end, w.sizes[at]) - first;
      if (count <= 0) continue;
      float* arrays[4] = {};
      for (Index i = 0; i < w.stride; ++i) arrays[i] = w.inputs[at * w.stride + i] + first;
      auto state = [&](Index n, Index i) RELIGHT_LAMBDA { return arrays[2 + n] ? arrays[2 + n] + i : nullptr; };
      float* out = w.outputs[at] + first;
      for_each_vector(count, [&, rate = w.rates[at], decay = w.decays[at]](Index i, Index lanes) RELIGHT_LAMBDA {
        const Vector weight = load(arrays[0] + i, lanes), grad = load(arrays[1] + i, lanes) * w.rescale;
        store(out + i, step(Piece{weight, grad, state(0, i), state(1, i), lanes, rate, decay, w.clip}), lanes);
      });
    }
  });
}

}  // namespace

// The state is a velocity, or nothing.
void relight_sgd(const Weights* weights, float momentum, int threads) {
  update(*weights, threads, [=](const Piece& p) RELIGHT_LAMBDA {
    Vector change = (p.clipped(p.grad) + p.decay * p.weight) * -p.rate;
    if (p.first_state) {
      change += momentum * load(p.first_state, p.lanes);
      store(p.first_state, change, p.lanes);
    }
    return p.weight + change;
  });
}
RELIGHT_EXPORT(relight_sgd);

// The state is a velocity, which keeps the decay of the new weight.
void relight_nag(const Weights* weights, float momentum, int threads) {
  update(*weights, threads, [=](const Piece& p) RELIGHT_LAMBDA {
    const Vector move = p.clipped(p.grad) * -p.rate, velocity = momentum * load(p.first_state, p.lanes) + move;
    const float decay = p.rate * p.decay;
    const Vector weight = p.weight + (move + momentum * velocity - (1 + momentum) * decay * p.weight);
    store(p.first_state, velocity - decay * weight, p.lanes);
    return weight;
  });
}
RELIGHT_EXPORT(relight_nag);

// The state is FTRL-Proximal's z, and the sum of the gradient's squares.
void relight_ftrl(const Weights* weights, float lamda1, float beta, int threads) {
  update(*weights, threads, [=](const Piece& p) RELIGHT_LAMBDA {
    const Vector grad = p.clipped(p.grad), before = load(p.second_state, p.lanes), after = before + grad * grad;
    const Vector z = load(p.first_state, p.lanes) + ((sqrt(before) - sqrt(after)) * p.weight / p.rate + grad);
    store(p.first_state, z, p.lanes), store(p.second_state, after, p.lanes);
    const Vector excess = (z > lamda1 && z > 0 ? splat(lamda1) : z < -lamda1 && z < 0 ? splat(-lamda1) : z) - z;
    return excess == 0 ? splat(0) : excess / ((sqrt(after) + beta) / p.rate + p.decay);
  });
}
RELIGHT_EXPORT(relight_ftrl);

// The state is the running mean of the gradient and of its square. A `share` is one less that mean's beta.
void relight_adam(const Weights* weights, float share1, float share2, float epsilon, int threads) {
  update(*weights, threads, [=](const Piece& p) RELIGHT_LAMBDA {
    const Vector grad = p.clipped(p.grad + p.decay * p.weight);
    Vector mean = load(p.first_state, p.lanes), square = load(p.second_state, p.lanes);
    mean += share1 * (grad - mean), square = (1 - share2) * square + share2 * grad * grad;
    store(p.first_state, mean, p.lanes), store(p.second_state, square, p.lanes);
    return p.weight - p.rate * mean / (sqrt(square) + epsilon);
  });
}
RELIGHT_EXPORT(relight_adam);

}  // namespace relight
