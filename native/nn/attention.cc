// softmax(scale * queries keys' + bias) values, a band of queries at a time, so that the scores stay in the cache.
#include "gemm/matmul.h"

namespace relight {

void relight_softmax(Index rows, Index columns, const float* data, const Index* lengths, float* out, float scale,
                     int threads);

// A stack of matrices, in groups: the heads of one sample.
struct Stack {
  float* values;
  Index group_size, group_step, step, row_step, column_step;

  float* start(Index item) const { return values + item / group_size * group_step + item % group_size * step; }
  Matrix from(Index item, Index row = 0) const { return {start(item) + row * row_step, row_step, column_step}; }
};
RELIGHT_STRUCT(Stack, values, group_size, group_step, step, row_step, column_step);

struct Attention {
  Index count, query_count, key_count, size, value_size;
  float scale;  // It is positive.
  // The bias may have no values. Its columns are adjacent, as are the output's.
  Stack queries, keys, values, bias, out;
  const Index* lengths;  // For each query, the number of keys that it sees, or null.
};
RELIGHT_STRUCT(Attention, count, query_count, key_count, size, value_size, scale, queries, keys, values, bias, out,
               lengths);

namespace {

constexpr Index kBand = 22 * kTileRows;

// A head's rows are too far apart for the processor to foresee.
void prefetch(const Matrix& matrix, Index rows, Index columns) {
  for (Index r = 0; matrix.column_step == 1 && r < rows; ++r)
    for (Index c = 0; c < columns; c += kLine) __builtin_prefetch(matrix.from(r, c).values, 0, 2);
}

bool multiply_matrices(Index rows, Index depth, Index columns, const Matrix& lhs, const Matrix& rhs, float* out) {
  const Scratch<Index> steps(rows + depth);
  if (!steps) return false;
  for (Index r = 0; r < rows; ++r) steps[r] = r * lhs.row_step;
  for (Index k = 0; k < depth; ++k) steps[rows + k] = k * lhs.column_step;
  return multiply({rows, depth, columns, {lhs.values, steps, steps + rows}, rhs, nullptr, {out}}, 1) == Status::kDone;
}

bool attend(const Attention& a, Index item, Range band) {
  const Index width = a.key_count;
  const Scratch<float> scores(band.count * width), results(band.count * a.value_size);
  const Matrix queries = a.queries.from(item, band.first), keys = a.keys.from(item), values = a.values.from(item);
  prefetch(keys, width, a.size), prefetch(queries, band.count, a.size);
  if (!scores || !results || !multiply_matrices(band.count, a.size, width, queries, keys.transposed(), scores))
    return false;
  prefetch(values, width, a.value_size);
  for (Index r = 0; a.bias.values && r < band.count; ++r) {
    const float* bias = a.bias.from(item, band.first + r).values;
    for (Index c = 0; c < width; ++c) scores[r * width + c] = scores[r * width + c] * a.scale + bias[c];
  }
  const Index* lengths = a.lengths ? a.lengths + item * a.query_count + band.first : nullptr;
  relight_softmax(band.count, width, scores, lengths, scores, a.bias.values ? 1 : a.scale, 1);
  if (!multiply_matrices(band.count, width, a.value_size, {scores, width, 1}, values, results)) return false;
  float* out = a.out.start(item) + band.first * a.out.row_step;
  copy_matrix({results, a.value_size, 1}, band.count, a.value_size, out, a.out.row_step);
  return true;
}

}  // namespace

Status relight_attention(const Attention* a, int threads) {
  if (a->count * a->query_count * a->key_count * a->size < kSerialWork) threads = 1;
  const Index bands = std::min(a->query_count, std::max(ceil_div(a->query_count, kBand), ceil_div(threads, a->count)));
  std::atomic<Status> status{Status::kDone};
  parallel_for(a->count * bands, threads, [&](Index task) {
    if (!attend(*a, task / bands, {a->query_count, bands, task % bands})) status = Status::kNoMemory;
  });
  return status;
}
RELIGHT_EXPORT(relight_attention);

}  // namespace relight
