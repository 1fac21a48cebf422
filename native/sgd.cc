// SGD for many float32 weights in one call, and one pass over each.
#include <algorithm>

#include "runtime.h"

namespace relight {
namespace {

constexpr Index kChunk = 16384;  // Elements in one task.

struct Settings {
  float momentum, rescale, clip;
};

RELIGHT_INLINE void step(const float* weight, const float* grad, float* velocity, float* out, Index at, Index count,
                         float rate, float decay, const Settings& settings) {
  const Vector value = load(weight + at, count), bound = splat(settings.clip);
  Vector change = (clamp(load(grad + at, count) * settings.rescale, -bound, bound) + decay * value) * -rate;
  if (velocity) {
    change += settings.momentum * load(velocity + at, count);
    store(velocity + at, change, count);
  }
  store(out + at, value + change, count);
}

}  // namespace

// `inputs` holds, for each weight in turn, its address, its gradient's and, if `stride` is 3, its velocity's.
// An output may be its weight. `clip` is infinite if there is no bound.
RELIGHT_EXPORT void relight_sgd(Index count, Index stride, float* const* inputs, float* const* outputs,
                                const Index* sizes, const float* rates, const float* decays, float momentum,
                                float rescale, float clip, int threads) {
  Index total = 0;
  for (Index at = 0; at < count; ++at) total += sizes[at];

  // Tasks are cut from all the weights laid end to end, so one huge weight and many tiny ones share out alike.
  parallel_for(ceil_div(total, kChunk), threads, [&](Index task) {
    const Settings settings{momentum, rescale, clip};
    Index begin = task * kChunk, end = begin + kChunk;
    for (Index at = 0; at < count && end > 0; begin -= sizes[at], end -= sizes[at], ++at) {
      const float *weight = inputs[at * stride], *grad = inputs[at * stride + 1];
      float *velocity = stride == 3 ? inputs[at * stride + 2] : nullptr, *out = outputs[at];
      const float rate = rates[at], decay = decays[at];
      const Index stop = std::min(end, sizes[at]);
      Index i = std::max<Index>(begin, 0);
      for (; i + kLanes <= stop; i += kLanes) step(weight, grad, velocity, out, i, kLanes, rate, decay, settings);
      if (i < stop) step(weight, grad, velocity, out, i, stop - i, rate, decay, settings);
    }
  });
}

}  // namespace relight
