#include "gemm/tile.h"

namespace relight {
namespace {

struct Floats {
  static constexpr int kRows = kTileRows;
  static constexpr bool kPuts = true;
  static RELIGHT_INLINE Vector spread(const float* word) { return splat(*word); }
  static RELIGHT_INLINE Vector add(Vector sums, Vector input, Vector column) { return sums + input * column; }
};

}  // namespace

void multiply(const Rows& rows, const Panel& panel, const Sums& sums, const Place* place) {
  multiply_tiles<Floats>(rows, panel, sums, place);
}

}  // namespace relight
