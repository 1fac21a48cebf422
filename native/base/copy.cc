#include "base/copy.h"

namespace relight {

void copy_matrix(const Matrix& matrix, Index rows, Index columns, float* to, Index pitch) {
  const auto [values, row_step, column_step] = matrix;
  if (column_step == 1) {
    for (const float* from = values; rows--; from += row_step, to += pitch)
      for_each_vector(columns,
                      [=](Index c, Index lanes) RELIGHT_LAMBDA { store(to + c, load(from + c, lanes), lanes); });
  } else if (row_step == 1 && columns >= 4) {
    copy_columns([&](Index c) { return matrix.from(0, c).values; }, rows, columns, to, pitch);
  } else {
    for (Index c = 0; c < columns; ++c)
      for (Index r = 0; r < rows; ++r) to[r * pitch + c] = values[r * row_step + c * column_step];
  }
}

}  // namespace relight
