// Connectionist temporal classification. A vector holds neighbouring places of a labelling, whose even places are
// blanks.
#include "base/functions.h"
#include "conv/layer.h"

namespace relight {
namespace {

constexpr float kImpossible = -1e30f;  // A finite logarithm, so that two of them have a difference.

RELIGHT_INLINE Vector log_sum_exp(Vector a, Vector b, Vector c) {
  Vector top = a > b ? a : b;
  top = c > top ? c : top;
  return top + log(exp(a - top) + exp(b - top) + exp(c - top));
}

// Lets each place be reached from itself, from its neighbour at `side`, and from the next but one at the cost `skips`.
void advance(const float* from, const float* skips, Index side, Index places, float* to) {
  for (Index s = 0; s < places; s += kLanes)
    store(to + s, log_sum_exp(load(from + s), load(from + s + side), load(from + s + 2 * side) + load(skips + s)));
}

}  // namespace

// `scores` are log-probabilities, as [time][batch][classes]. Labels and lengths must be in range. This writes each
// sequence's loss, or if there is an `out_grad`, the gradient of the logits that the scores came from.
Status relight_ctc(Index time, Index batch, Index classes, Index width, Index blank, const float* scores,
                   const Index* labels, const Index* steps, const Index* counts, const float* out_grad, float* out,
                   int threads) {
  std::atomic<Status> status{Status::kDone};
  parallel_for(batch, time * batch * (width + classes) < kSerialWork / 16 ? 1 : threads, [&](Index item) {
    const Index length = steps[item], places = 2 * counts[item] + 1, step = batch * classes;
    auto class_of = [=](Index s) { return s % 2 ? labels[item * width + s / 2] : blank; };
    // Each row has room for whole vectors, and impossible places before it.
    const Index pitch = (ceil_div(places, kLanes) + 1) * kLanes, size = (length + 5) * pitch;
    const Scratch<float> memory(size);
    if (!memory) return status.store(Status::kNoMemory);
    std::fill_n(+memory, size, kImpossible);
    float *skips = memory + kLanes, *after = skips + pitch, *scored = after + pitch, *paths = scored + pitch;
    for (Index s = 3; s < places; s += 2)
      if (class_of(s) != blank && class_of(s) != class_of(s - 2)) skips[s] = 0;
    auto add_scores = [=](Index t, const float* from, float* to) {
      const float* row = scores + t * step + item * classes;
      for (Index s = 0; s < places; ++s) to[s] = from[s] + std::max(row[class_of(s)], kImpossible);
    };

    // Row t of `paths` is the log-probability of being at each place after t steps.
    paths[0] = 0;
    for (Index t = 0; t < length; ++t) {
      advance(paths + t * pitch, skips, -1, places, scored);
      add_scores(t, scored, paths + (t + 1) * pitch);
    }
    const float* ends = paths + length * pitch + places - 2;
    const float total = log_sum_exp(splat(ends[0]), splat(ends[1]), splat(kImpossible))[0];
    const bool is_impossible = total < kImpossible / 2;
    if (!out_grad) return void(out[item] = is_impossible ? 0 : -total);

    // `after` is the log-probability of reaching an end from each place.
    std::fill_n(scored, pitch, kImpossible);
    after[places - 1] = after[places - 2] = 0;
    const float grad = out_grad[item];
    for (Index t = time - 1; t >= 0; --t) {
      const float* row = scores + t * step + item * classes;
      float *to = out + t * step + item * classes, *shares = paths + (t + 1) * pitch;
      if (t >= length || is_impossible) {
        std::fill_n(to, classes, 0.0f);
        continue;
      }
      for_each_vector(classes, [=](Index c, Index lanes)
                                   RELIGHT_LAMBDA { store(to + c, exp(load(row + c, lanes)) * grad, lanes); });
      for (Index s = 0; s < places; s += kLanes) store(shares + s, exp(load(shares + s) + load(after + s) - total));
      for (Index s = 0; s < places; ++s) to[class_of(s)] -= shares[s] * grad;
      add_scores(t, after, scored);
      advance(scored, skips + 2, 1, places, after);
    }
  });
  return status;
}
RELIGHT_EXPORT(relight_ctc);

}  // namespace relight
