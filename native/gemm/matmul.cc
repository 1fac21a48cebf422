#include "gemm/matmul.h"

namespace relight {
namespace {

// A task's packed panels and its band of rows should stay in the L2 cache together.
constexpr Index kMinChunk = 192, kMaxChunk = 512;
constexpr Index kBand = 16 * kTileRows;
constexpr Index kMinRows = 16 * kTileRows;  // Fewer do not repay the packing of a panel.

// Returns how much of the depth is packed at a time. Each group of panels copies a transposed left factor anew, so
// for that a shorter chunk pays if it lets all the panels into one group.
Index chunk_of(const Product& p) {
  const Index fitting = kCachedFloats / (ceil_div(p.columns, kPanel) * kPanel);
  return p.lhs.depth_step && fitting >= kMinChunk ? std::min(fitting, kMaxChunk) : kMaxChunk;
}

// Computes some rows and panels of one matrix of the batch, from some of the depth.
bool multiply_part(const Product& p, Index item, Range rows, Range panels, Range depth, const float* bias,
                   Output output) {
  const Index chunks = ceil_div(depth.count, chunk_of(p)), longest = ceil_div(depth.count, chunks);
  // A lone band is done with each panel before the next is packed, so they take turns in one place that stays cached.
  const Index bands = rows.count <= kMaxBand ? 1 : ceil_div(rows.count, kBand), places = bands > 1 ? panels.count : 1;
  const Index pitch = spread(ceil_div(rows.count, bands));
  const Index row_words = spread(ceil_div(longest, 2));
  const Scratch<float> packed(places * (longest + 1) * kPanel);
  const Scratch<float> copied(p.lhs.depth_step ? longest * pitch : p.is_rounded ? row_words * pitch : 0);
  if (!packed || !copied) return false;
  const Matrix rhs{p.rhs.values + item * p.rhs_step, p.rhs.row_step, p.rhs.column_step};
  auto width_of = [&](Index panel) { return std::min(kPanel, p.columns - (panels.first + panel) * kPanel); };
  Index copied_depths[kMaxChunk];
  const bool copies = p.lhs.depth_step || p.is_rounded;
  for (Index k = 0; copies && k < longest; ++k) copied_depths[k] = p.lhs.depth_step ? k * pitch : k;

  for (Index chunk = 0; chunk < chunks; ++chunk) {
    const Range k(depth.count, chunks, chunk);
    const Index stride = (k.count + 1) * kPanel, from = depth.first + k.first;
    Output to = chunk + 1 < chunks ? Output{output.values} : output;
    to.residual = chunk ? output.values : output.residual;
    for (Index band = 0; band < bands; ++band) {
      const Range r(rows.count, bands, band);
      const Index top = rows.first + r.first;
      const float *lhs = p.lhs.values + item * p.lhs_step, *corners[kMaxBand];
      if (const Index step = p.lhs.depth_step) {
        copy_matrix({lhs + p.lhs.rows[top] + from * step, step, 1}, k.count, r.count, copied, pitch);
        if (p.is_rounded) pair_rows(copied, k.count, pitch);
        for (Index at = 0; at < r.count; ++at) corners[at] = copied + at;
      } else {
        for (Index at = 0; at < r.count; ++at) corners[at] = lhs + p.lhs.rows[top + at];
        for (Index at = 0; p.is_rounded && at < r.count; ++at) {
          round_to_bfloat16(corners[at] + from, k.count, copied + at * row_words);
          corners[at] = copied + at * row_words;
        }
      }
      const Rows factor{corners, r.count, copies ? copied_depths : p.lhs.depths + from,
                        p.is_rounded ? ceil_div(k.count, 2) : k.count};
      for (Index panel = 0; panel < panels.count; ++panel) {
        const Index left = (panels.first + panel) * kPanel, width = width_of(panel);
        float *start = packed + panel % places * stride, *weights = start + kPanel;
        if (band == 0) {
          std::fill_n(start, width % kLanes ? stride : kPanel, 0.0f);  // Stray denormals in spare lanes would be slow.
          if (bias && chunk == 0) std::copy_n(bias + left, width, start);
          copy_matrix(rhs.from(from, left), k.count, width, weights, kPanel);
          if (p.is_rounded) pair_rows(weights, k.count, kPanel);
        }
        alignas(64) float sums[kMaxBand * kPanel];
        const Place place{to, (item * p.rows + top) * p.columns + left, p.columns};
        const Panel packed_panel{weights, start, width};
        p.is_rounded ? multiply_bfloat16(factor, packed_panel, {sums, kPanel}, &place)
                     : multiply(factor, packed_panel, {sums, kPanel}, &place);
      }
    }
  }
  return true;
}

}  // namespace

Status multiply(const Product& p, int threads) {
  if (double(p.batch) * p.rows * p.depth * p.columns < 16 * kSerialWork) threads = 1;
  // Work is shared out by the batch and the panels first, which repeats no packing; then by rows, or by depth.
  const Index panels = ceil_div(p.columns, kPanel), wanted = ceil_div(threads, p.batch);
  Index groups = ceil_div(panels, std::max<Index>(1, kCachedFloats / (std::min(p.depth, chunk_of(p)) * kPanel)));
  if (p.rows < wanted * 4 * kMinRows || groups >= wanted) groups = std::min(panels, ceil_div(groups, wanted) * wanted);
  const Index parts = groups % wanted == 0 || groups >= kTasksPerThread * wanted ? 1 : wanted;
  const bool by_depth = p.batch == 1 && p.depth >= parts * kMaxChunk && p.depth >= 8 * p.rows;
  const Index slices = by_depth ? parts : 1, strips = by_depth ? 1 : std::min(parts, ceil_div(p.rows, kTileRows));
  const Index size = p.rows * p.columns;
  const Scratch<float> partial(slices > 1 ? slices * size : 0);
  if (!partial) return Status::kNoMemory;

  std::atomic<Status> status{Status::kDone};
  parallel_for(p.batch * slices * strips * groups, threads, [&](Index task) {
    const Index group = task % groups, strip = task / groups % strips, slice = task / groups / strips % slices;
    const Output output = slices > 1 ? Output{partial + slice * size} : p.output;
    const Range rows(p.rows, strips, strip), columns(panels, groups, group), depth(p.depth, slices, slice);
    if (!multiply_part(p, task / groups / strips / slices, rows, columns, depth, slice ? nullptr : p.bias, output))
      status = Status::kNoMemory;
  });
  if (slices > 1 && status == Status::kDone) {
    add_up(partial, slices, size, p.output);
    p.output.finish(0, p.rows, p.columns);
  }
  return status;
}

struct Matmul {
  Index batch, rows, depth, columns;
  Index lhs_steps[3], rhs_steps[3];
  bool may_round;  // To bfloat16, if `relight_multiplies_bfloat16`.
  Epilogue epilogue;
};
RELIGHT_STRUCT(Matmul, batch, rows, depth, columns, lhs_steps, rhs_steps, may_round, epilogue);

// `bias` may be null. `out` is dense.
Status relight_matmul(const Matmul* m, const float* lhs, const float* rhs, const float* bias, Operands operands,
                      float* out, int threads) {
  const Scratch<Index> rows(m->rows), depths(m->depth);
  if (!rows || !depths) return Status::kNoMemory;
  for (Index r = 0; r < m->rows; ++r) rows[r] = r * m->lhs_steps[1];
  for (Index k = 0; k < m->depth; ++k) depths[k] = k * m->lhs_steps[2];
  const bool aliases = m->lhs_steps[1] == 1 && m->lhs_steps[2] > (m->may_round ? 1 : spread(kBand));
  return multiply({m->rows,
                   m->depth,
                   m->columns,
                   {lhs, rows, depths, aliases ? m->lhs_steps[2] : 0},
                   {rhs, m->rhs_steps[1], m->rhs_steps[2]},
                   bias,
                   Output::of(out, m->epilogue, operands),
                   m->batch,
                   m->lhs_steps[0],
                   m->rhs_steps[0],
                   m->may_round && (aliases || m->lhs_steps[2] == 1)},
                  threads);
}
RELIGHT_EXPORT(relight_matmul);

}  // namespace relight
