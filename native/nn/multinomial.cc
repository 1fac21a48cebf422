// Drawing from discrete distributions. A running sum cannot use vectors, so only blocks of outcomes get one.
#include <cmath>

#include "conv/layer.h"

namespace relight {
namespace {

constexpr Index kBlock = 32;

// Writes the running sums of the blocks, after a zero. Returns whether no weight is negative or NaN.
bool find_edges(const float* weights, Index count, double* edges) {
  unsigned bad = 0;
  for_each_vector(count,
                  [&](Index at, Index lanes) RELIGHT_LAMBDA { bad |= negative_or_nan(load(weights + at, lanes)); });
  double total = *edges++ = 0;
  Index at = 0;
  for (; at + kBlock <= count; at += kBlock) {
    const float* w = weights + at;
    double parts[8];
    for (int k = 0; k < 8; ++k) parts[k] = (double(w[k]) + w[k + 8]) + (double(w[k + 16]) + w[k + 24]);
    for (int k = 0; k < 4; ++k) parts[k] += parts[k + 4];
    *edges++ = total += (parts[0] + parts[2]) + (parts[1] + parts[3]);
  }
  for (; at < count; ++at) *edges = total += weights[at];
  return !bad;
}

}  // namespace

// Finds the outcome whose share of [0, 1) holds each of a row's `draws` points. `logs` may be null. A distribution that
// has a negative weight, or no positive and finite total, gives kBadIndex.
Status relight_multinomial(Index rows, Index outcomes, Index draws, const float* data, const double* points,
                           std::int32_t* drawn, float* logs, int threads) {
  const Index blocks = ceil_div(outcomes, kBlock);
  const Index tasks = rows * (outcomes + kBlock * draws) < kSerialWork ? 1 : std::min<Index>(rows, threads);
  std::atomic<Status> status{Status::kDone};
  parallel_for(tasks, threads, [&](Index task) {
    const Scratch<double> edges(blocks + 1);
    if (!edges) return status.store(Status::kNoMemory);
    for (Index row = cut(rows, tasks, task); row < cut(rows, tasks, task + 1); ++row) {
      const float* weights = data + row * outcomes;
      if (!find_edges(weights, outcomes, edges) || !(0 < edges[blocks] && edges[blocks] < INFINITY))
        return status.store(Status::kBadIndex);
      for (Index at = row * draws; at < (row + 1) * draws; ++at) {
        const double point = points[at] * edges[blocks];
        const Index block = std::upper_bound(edges + 1, edges + blocks, point) - (edges + 1);
        Index k = block * kBlock;
        const Index last = std::min(k + kBlock, outcomes) - 1;
        for (double edge = edges[block]; k < last && (edge += weights[k]) <= point;) ++k;
        while (k > 0 && weights[k] == 0) --k;  // Rounding may carry a point past the block's last possible outcome.
        drawn[at] = k;
        if (logs) logs[at] = std::log(weights[k]);
      }
    }
  });
  return status;
}
RELIGHT_EXPORT(relight_multinomial);

}  // namespace relight
