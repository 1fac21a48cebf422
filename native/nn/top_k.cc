// The first few of each row's sorted order. Most vectors hold nothing that beats the last one kept, and are passed
// over.
#include <cmath>

#include "conv/layer.h"

namespace relight {

// NaN is the largest value, and equal elements keep their order. `k` is from 1 to `columns`.
void relight_top_k(Index rows, Index columns, Index k, bool ascends, const float* data, float* values, Index* positions,
                   int threads) {
  auto precedes = [ascends](float a, float b) {
    if (ascends) std::swap(a, b);
    return !(a <= b) && !std::isnan(b);
  };
  const Index tasks = rows * columns < kSerialWork / 2 ? 1 : std::min(rows, threads * kTasksPerThread);
  parallel_for(tasks, threads, [=](Index task) {
    for (Index row = cut(rows, tasks, task); row < cut(rows, tasks, task + 1); ++row) {
      const float* x = data + row * columns;
      float* best = values + row * k;
      Index* places = positions + row * k;
      auto insert = [=](Index c, Index at) {
        for (; at > 0 && precedes(x[c], best[at - 1]); --at) best[at] = best[at - 1], places[at] = places[at - 1];
        best[at] = x[c], places[at] = c;
      };
      for (Index c = 0; c < k; ++c) insert(c, c);
      for_each_vector(columns - k, [&](Index at, Index lanes) RELIGHT_LAMBDA {
        const Vector behind = best[k - 1] - load(x + k + at, lanes);
        for_each_bit(negative_or_nan(ascends ? -behind : behind) & ((1u << lanes) - 1), [&](int lane) {
          if (precedes(x[k + at + lane], best[k - 1])) insert(k + at + lane, k - 1);
        });
      });
    }
  });
}
RELIGHT_EXPORT(relight_top_k);

}  // namespace relight
