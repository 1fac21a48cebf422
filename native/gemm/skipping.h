// A product that skips the zeros of its rows, of which a ReLU leaves many.
//
// A tile is one row by several panels, so each multiply-add needs a load, and a block of the weights must stay in the
// L1 cache. The terms are added in the same order as by `multiply`, so with finite weights the results are the same.
#pragma once

#include <cstdint>

#include "gemm/product.h"

namespace relight {

constexpr Index kWideVectors = 8, kWide = kWideVectors * kLanes, kWidePanels = kWide / kPanel;

// Whether a layer may skip zeros. With one group, a number follows its biases that says if its weights are all finite.
inline bool may_skip(const Layer& l, const float* bias) {
  return l.groups == 1 && l.filters >= kWide && bias[ceil_div(l.filters, kPanel) * kPanel];
}

// Rows that know where they are not zero, if that is worth knowing.
class SparseRows {
 public:
  // Each `span` elements of a row lie side by side. With no span, nothing is skipped.
  SparseRows(const Rows& rows, Index span);

  // Does what `multiply` does, for up to kWide filters whose panels are `panel_step` apart.
  void multiply(const Panel& first, Index panel_step, const Sums& sums, const Place* place) const;

 private:
  void skip(const Panel& first, Index panel_step, const Sums& sums, const Place* place) const;
  Range block(Index number) const;
  std::uint64_t find(Index row, Range depth) const;

  const Rows rows_;
  const Index span_, span_blocks_, blocks_;
  const Scratch<std::uint64_t> masks_;  // [block][row]
  bool are_few_ = false;
};

}  // namespace relight
