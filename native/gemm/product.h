// The innermost loops of every matrix product, and of every convolution but a depthwise one.
#pragma once

#include "conv/layer.h"

namespace relight {

// A tile of sums stays in registers: 12 of 16, or 24 of AVX-512's and ARM's 32.
constexpr int kTileRows = 6, kTileVectors = kRegisters == 32 ? 4 : 2;
constexpr Index kPanel = kTileVectors * kLanes;  // Filters that are packed side by side.

constexpr Index kMaxBand = 32 * kTileRows;  // The most rows that a task takes at a time.
alignas(64) constexpr float kZeros[kPanel] = {};

// A matrix that is read where it lies: element k of row r is corners[r][offsets[k]].
struct Rows {
  const float* const* corners;
  Index count;
  const Index* offsets;
  Index depth;
};

// `count` filters, packed as [depth][pitch], and kPanel numbers that their sums start from. With no bias,
// the sums go on from what they hold.
struct Panel {
  const float *weights, *bias;
  Index count;
  const float* horizon = nullptr;  // The end of the panels that follow this one, if they are worth prefetching.
  Index pitch = kPanel;
};

// The pitch of prepared weights. Those of a narrow layer would otherwise fill only some sets of the cache.
constexpr Index pitch_for(Index filters) { return std::min(kPanel, ceil_div(filters, kLanes) * kLanes); }

// Room for kPanel sums for each row, `step` apart.
struct Sums {
  float* values;
  Index step;
};

// A place in a layer's output, at which rows are `step` apart.
struct Place {
  Output output;
  Index at, step;
};

// Multiplies rows by a panel. The result goes to `place` if that is given, and otherwise stays in `sums`.
void multiply(const Rows& rows, const Panel& panel, const Sums& sums, const Place* place);

// Does that for words of two bfloat16, if `relight_multiplies_bfloat16`.
void multiply_bfloat16(const Rows& rows, const Panel& panel, const Sums& sums, const Place* place);

// Packs floats into half as many words. An odd one is paired with zero.
void round_to_bfloat16(const float* from, Index count, float* words);

// Does that down the columns of a matrix, in place. `pitch` is a whole number of vectors.
void pair_rows(float* values, Index rows, Index pitch);

// Multiplies words of four bytes, which in the panel are int8. The sums and the bias are int32. Signed rows count as
// if 128 had been added to each byte.
void multiply_bytes(const Rows& rows, Element element, const Panel& panel, const Sums& sums);

}  // namespace relight
