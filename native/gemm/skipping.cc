#include "gemm/skipping.h"

namespace relight {
namespace {

constexpr Index kBlockDepth = 64;
constexpr Index kMinRows = 2 * kTileRows;  // Fewer wait for the weights to arrive, whatever they skip.
constexpr Index kSamples = 5;
constexpr double kMaxShare = 0.62;

}  // namespace

Range SparseRows::block(Index number) const {
  Range range(span_, span_blocks_, number % span_blocks_);
  range.first += number / span_blocks_ * span_;
  return range;
}

std::uint64_t SparseRows::find(Index row, Range depth) const {
  const float* from = rows_.corners[row] + rows_.offsets[depth.first];
  std::uint64_t mask = 0;
  for_each_vector(depth.count, [&](Index k, Index lanes)
                                   RELIGHT_LAMBDA { mask |= std::uint64_t(nonzero(load(from + k, lanes))) << k; });
  return mask;
}

SparseRows::SparseRows(const Rows& rows, Index span)
    : rows_(rows),
      span_(span),
      span_blocks_(ceil_div(span, kBlockDepth)),
      blocks_(span ? rows.depth / span * span_blocks_ : 0),
      masks_(blocks_ * rows.count) {
  if (!masks_ || rows.count < kMinRows || span < kBlockDepth / 2) return;
  Index found = 0;
  for (Index number = 0; number < blocks_; ++number)
    for (Index sample = 0; sample < kSamples; ++sample)
      found += __builtin_popcountll(find(cut(rows.count, 2 * kSamples, 2 * sample + 1), block(number)));
  are_few_ = found < kMaxShare * kSamples * rows.depth;
  for (Index number = 0; are_few_ && number < blocks_; ++number) {
    const Range depth = block(number);
    for (Index row = 0; row < rows.count; ++row) masks_[number * rows.count + row] = find(row, depth);
  }
}

void SparseRows::multiply(const Panel& first, Index panel_step, const Sums& sums, const Place* place) const {
  if (are_few_ && first.count == kWide) return skip(first, panel_step, sums, place);
  for (Index left = 0; left < first.count; left += kPanel) {
    const Panel panel{first.weights + left / kPanel * panel_step, first.bias ? first.bias + left : nullptr,
                      std::min(kPanel, first.count - left), first.horizon, first.pitch};
    // Sums that are only on their way to a place take turns in the same memory.
    const Sums own = place && first.bias ? Sums{sums.values, kPanel} : Sums{sums.values + left, sums.step};
    const Place moved = place ? Place{place->output, place->at + left, place->step} : Place{};
    relight::multiply(rows_, panel, own, place ? &moved : nullptr);
  }
}

void SparseRows::skip(const Panel& first, Index panel_step, const Sums& room, const Place* place) const {
  const Index count = rows_.count;
  const Place to = place ? *place : Place{};  // The stores cannot change a copy.
  const Output output = to.output;
  for (Index number = 0; number < blocks_; ++number) {
    const Range depth = block(number);
    const bool is_last = number + 1 == blocks_, puts = is_last && place;
    const float* weights = first.weights + depth.first * kPanel;
    // The next block's weights are fetched meanwhile. After the last come those of the next panels.
    const float* next = is_last ? first.weights + kWidePanels * panel_step : weights + depth.count * kPanel;
    const bool has_next = next + (kWidePanels - 1) * panel_step + depth.count * kPanel <= first.horizon;
    const Index share = has_next ? ceil_div(depth.count * kPanel / kLine, count) * kLine : 0;
    const Index offset = rows_.offsets[depth.first];
    for (Index row = 0, fetched = 0; row < count; ++row) {
      for (const Index end = std::min(fetched + share, depth.count * kPanel); fetched < end; fetched += kLine)
        for (Index p = 0; p < kWidePanels; ++p) __builtin_prefetch(next + p * panel_step + fetched, 0, 2);
      float* partial = room.values + row * room.step;
      const float *start = number || !first.bias ? partial : first.bias, *input = rows_.corners[row] + offset;
      const Index at = to.at + row * to.step;
      for (Index line = 0; puts && line < kWide; line += kLine) output.expect(at + line);
      Vector sums[kWideVectors];
      for (int v = 0; v < kWideVectors; ++v) sums[v] = load(start + v * kLanes);
      for (std::uint64_t mask = masks_[number * count + row]; mask; mask &= mask - 1) {
        const Index k = __builtin_ctzll(mask);
        const Vector value = splat(input[k]);
        const float* line = weights + k * kPanel;
#pragma GCC unroll 8
        for (int v = 0; v < kWideVectors; ++v)
          sums[v] += value * load(line + v / kTileVectors * panel_step + v % kTileVectors * kLanes);
      }
      if (puts) {
        output.with_put([&](const auto& put) RELIGHT_LAMBDA {
#pragma GCC unroll 8
          for (int v = 0; v < kWideVectors; ++v) put(at + v * kLanes, sums[v], kLanes);
        });
      } else {
#pragma GCC unroll 8
        for (int v = 0; v < kWideVectors; ++v) store(partial + v * kLanes, sums[v]);
      }
    }
  }
  if (place) output.finish(to.at, count, kWide);
}

}  // namespace relight
