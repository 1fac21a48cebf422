// Copying matrices from one layout to another.
#pragma once

#include <algorithm>

#include "base/vector.h"

namespace relight {

struct Matrix {
  const float* values;
  Index row_step, column_step;

  Matrix from(Index row, Index column) const {
    return {values + row * row_step + column * column_step, row_step, column_step};
  }
  Matrix transposed() const { return {values, column_step, row_step}; }
};

// Writes `rows` rows that are `pitch` apart. `column(c)` returns where column c lies, with its elements adjacent.
template <typename Column>
void copy_columns(const Column& column, Index rows, Index columns, float* to, Index pitch) {
  for_each_vector(columns, [&](Index left, Index width) RELIGHT_LAMBDA {
    const float* from[kLanes];
    for (Index c = 0; c < kLanes; ++c) from[c] = column(left + std::min(c, width - 1));
    for_each_vector(rows, [&](Index top, Index height) RELIGHT_LAMBDA {
      Vector block[kLanes];
#pragma GCC unroll 16
      for (Index c = 0; c < kLanes; ++c) block[c] = load(from[c] + top, height);
      transpose(block);
#pragma GCC unroll 16
      for (Index r = 0; r < kLanes; ++r)
        if (r < height) store(to + (top + r) * pitch + left, block[r], width);
    });
  });
}

// Writes `rows` rows that are `pitch` apart.
void copy_matrix(const Matrix& from, Index rows, Index columns, float* to, Index pitch);

}  // namespace relight
