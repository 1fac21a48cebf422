// A matrix times a few vectors. Reading the matrix is all the cost, so several rows are read at once, where they lie.
#include "base/functions.h"
#include "conv/layer.h"

namespace relight {

// For each item of the batch, out[v][r] = bias[r] + the sum over k of vectors[v][k] * matrices[r][k]. All are dense,
// and `bias` may be null.
void relight_matvec(Index batch, Index count, Index rows, Index depth, const float* vectors, const float* matrices,
                    const float* bias, float* out, int threads) {
  constexpr Index kHeight = 8;
  const Index bands = ceil_div(rows, kHeight), parts = batch * bands;
  const Index tasks = batch * rows * depth < 2 * kSerialWork ? 1 : std::min(parts, threads * kTasksPerThread);
  parallel_for(tasks, threads, [=](Index task) {
    for (Index part = cut(parts, tasks, task), end = cut(parts, tasks, task + 1); part < end; ++part) {
      const Index item = part / bands, band = part % bands;
      const float* matrix = matrices + item * rows * depth;
      // A band's rows are far apart, so that each goes on where the band before stopped, as prefetchers expect.
      const float* from[kHeight];
      for (Index r = 0; r < kHeight; ++r) from[r] = matrix + std::min(r * bands + band, rows - 1) * depth;
      for (Index v = item * count; v < (item + 1) * count; ++v) {
        Vector sums[kHeight] = {};
        for_each_vector(depth, [&](Index k, Index lanes) RELIGHT_LAMBDA {
          const Vector factor = load(vectors + v * depth + k, lanes);
#pragma GCC unroll 8
          for (Index r = 0; r < kHeight; ++r) sums[r] += factor * load(from[r] + k, lanes);
        });
#pragma GCC unroll 8
        for (Index r = 0; r < kHeight; ++r)
          if (const Index row = r * bands + band; row < rows)
            out[v * rows + row] =
                join_lanes(sums[r], [](Vector a, Vector b) RELIGHT_LAMBDA { return a + b; }) + (bias ? bias[row] : 0);
      }
    }
  });
}
RELIGHT_EXPORT(relight_matvec);

}  // namespace relight
