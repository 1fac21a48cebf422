// Solving triangular systems by substitution. Nearly all of the work is the product with what is already solved.
#include "gemm/product.h"

namespace relight {
namespace {

constexpr Index kBlock = 2 * kTileRows;

// Overwrites a packed panel of right-hand sides with their solutions. `offsets[k]` is k * a.column_step.
void substitute(const Matrix a, const Index* offsets, Index size, bool lower, float* panel, Index width) {
  for (Index done = 0; done < size; done += kBlock) {
    const Index count = std::min(kBlock, size - done), solved = lower ? 0 : size - done;
    auto row_of = [=](Index turn) { return lower ? done + turn : size - 1 - done - turn; };
    const float* corners[kBlock];
    for (Index r = 0; r < count; ++r) corners[r] = a.from(row_of(r), 0).values;
    alignas(64) float sums[kBlock * kPanel] = {};
    if (done)
      multiply({corners, count, offsets + solved, done}, {panel + solved * kPanel, kZeros, width}, {sums, kPanel},
               nullptr);
    for (Index r = 0; r < count; ++r) {
      float* const row = panel + row_of(r) * kPanel;
      Vector rest[kTileVectors];
      for (int v = 0; v < kTileVectors; ++v) rest[v] = load(row + v * kLanes) - load(sums + r * kPanel + v * kLanes);
      for (Index k = 0; k < r; ++k)
        for (int v = 0; v < kTileVectors; ++v)
          rest[v] -= corners[r][offsets[row_of(k)]] * load(panel + row_of(k) * kPanel + v * kLanes);
      for (int v = 0; v < kTileVectors; ++v) store(row + v * kLanes, rest[v] / corners[r][offsets[row_of(r)]]);
    }
  }
}

}  // namespace

// Solves A X = B for dense stacks, in which B has `size` rows. With `turn_a` A is stored transposed, and with `turn_b`
// so are B and X. `lower` speaks of A itself. No size may be zero.
Status relight_triangular_solve(Index batch, Index size, Index columns, const float* a, const float* b, float* out,
                                bool lower, bool turn_a, bool turn_b, int threads) {
  const Index panels = ceil_div(columns, kPanel), parts = batch * panels;
  const bool is_small = double(batch) * size * size * columns < 16 * kSerialWork;
  const Index tasks = is_small ? 1 : std::min(parts, threads * kTasksPerThread);
  const Scratch<Index> offsets(size);
  if (!offsets) return Status::kNoMemory;
  for (Index k = 0; k < size; ++k) offsets[k] = turn_a ? k * size : k;
  std::atomic<Status> status{Status::kDone};
  parallel_for(tasks, threads, [&](Index task) {
    const Scratch<float> panel(size * kPanel);
    if (!panel) return status.store(Status::kNoMemory);
    for (Index part = cut(parts, tasks, task); part < cut(parts, tasks, task + 1); ++part) {
      const Index item = part / panels, left = part % panels * kPanel, width = std::min(kPanel, columns - left);
      const Index at = item * size * columns + (turn_b ? left * size : left);
      const Matrix stored{a + item * size * size, size, 1};
      if (width < kPanel) std::fill_n(+panel, size * kPanel, 0.0f);  // Stray denormals in spare lanes would be slow.
      copy_matrix(turn_b ? Matrix{b + at, 1, size} : Matrix{b + at, columns, 1}, size, width, panel, kPanel);
      substitute(turn_a ? stored.transposed() : stored, offsets, size, lower, panel, width);
      if (turn_b) {
        copy_matrix({panel, 1, kPanel}, width, size, out + at, size);
      } else {
        copy_matrix({panel, kPanel, 1}, size, width, out + at, columns);
      }
    }
  });
  return status;
}
RELIGHT_EXPORT(relight_triangular_solve);

}  // namespace relight
