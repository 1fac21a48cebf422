// Sums of rows that are picked by index: scatter-add, CSR times dense, and transposed CSR times dense.
//
// All three are one loop, which adds up a list of rows in registers and writes the total once. CSR has
// those lists already; the others make them with a stable counting sort. So there are no atomics, and
// every sum is taken in the order of the input, whatever the number of threads.
#include <algorithm>

#include "base/elements.h"
#include "base/runtime.h"

namespace relight {
namespace {

constexpr Index kAhead = 48;  // How many terms before its use a row is prefetched.
constexpr Index kCacheLine = 64;
constexpr Index kSerialWork = 1 << 15;

struct Term {
  std::uint32_t row;
  float scale;
};

// What pays depends on whether the table fits a core's cache, and the output the shared one.
struct Traffic {
  template <typename T>
  Traffic(Index table_rows, Index width, const T* out, Index rows)
      : prefetches(table_rows * width * sizeof(T) > 768 << 10), streams(can_stream(out, rows * width, width)) {}
  bool prefetches, streams;
};

// Writes rows `first` to `last` of `out`. Row r is the sum of `term(k)` for k from starts[r] to starts[r + 1].
template <typename T, typename Start, typename Terms>
void sum_lists(const Start* starts, Index first, Index last, const Terms& term, const T* table, Index width, T* out,
               Traffic traffic) {
  const Index final_term = static_cast<Index>(starts[last]) - 1;
  const Index prefetched = std::min<Index>(width * sizeof(T), 8 * kCacheLine);
  for (Index row = first; row < last; ++row) {
    const Index begin = starts[row], end = starts[row + 1];
    if (begin == end && !traffic.streams) {
      const Index from = row;
      while (row + 1 < last && starts[row + 2] == starts[from]) ++row;
      std::memset(out + from * width, 0, (row + 1 - from) * width * sizeof(T));
      continue;
    }
    Index column = 0;
    auto sum_columns = [&](auto vectors, Index lanes) RELIGHT_LAMBDA {
      Vector sums[vectors] = {};
      for (Index k = begin; k < end; ++k) {
        if (column == 0 && traffic.prefetches) {
          const char* later = reinterpret_cast<const char*>(table + term(std::min(k + kAhead, final_term)).row * width);
          for (Index byte = 0; byte < prefetched; byte += kCacheLine) __builtin_prefetch(later + byte);
        }
        const Term now = term(k);
        const T* from = table + now.row * width + column;
        for (int v = 0; v < vectors; ++v) sums[v] += now.scale * load(from + v * kLanes, lanes);
      }
      for (int v = 0; v < vectors; ++v) put(out + row * width + column + v * kLanes, sums[v], lanes, traffic.streams);
      column += vectors * kLanes;
    };
    while (column + 8 * kLanes <= width) sum_columns(std::integral_constant<int, 8>{}, kLanes);
    if (column + 4 * kLanes <= width) sum_columns(std::integral_constant<int, 4>{}, kLanes);
    if (column + 2 * kLanes <= width) sum_columns(std::integral_constant<int, 2>{}, kLanes);
    if (column + kLanes <= width) sum_columns(std::integral_constant<int, 1>{}, kLanes);
    if (column + 1 == width) sum_columns(std::integral_constant<int, 1>{}, 1);
    if (column < width) sum_columns(std::integral_constant<int, 1>{}, width - column);
  }
  if (traffic.streams) end_streaming();
}

// Sorts terms by the output row that they belong to, and sums them. Each task owns a range of output rows.
// `visit(emit)` calls `emit(output_row, term)` for each of the `count` terms, in order.
template <typename T, typename Visit>
Status sum_by_row(Index count, const Visit& visit, const T* table, Index table_rows, Index width, T* out, Index rows,
                  int threads) {
  struct Found {
    std::uint32_t target;
    Term term;
  };
  // Every task reads all the indices, so no thread gets more than one.
  const Index worthwhile = (count + rows) * width / (kSerialWork / 2);
  const Index tasks = std::clamp<Index>(worthwhile, 1, std::max<Index>(std::min<Index>(threads, rows), 1));
  std::atomic<Status> status{Status::kDone};
  parallel_for(tasks, threads, [&](Index task) {
    const Index first = cut(rows, tasks, task), own = cut(rows, tasks, task + 1) - first;
    Scratch<Found> found(count + 1);
    Scratch<std::uint32_t> starts(own + 2);
    if (!found || !starts) return status.store(Status::kNoMemory);
    Index kept = 0;
    bool outside = false;
    Found* const list = found;
    visit([&](Index target, Term term) RELIGHT_LAMBDA {
      // Written always and kept sometimes: a branch here would be mispredicted half of the time.
      list[kept] = {static_cast<std::uint32_t>(target - first), term};
      kept += static_cast<std::uint64_t>(target - first) < static_cast<std::uint64_t>(own);
      outside |= static_cast<std::uint64_t>(target) >= static_cast<std::uint64_t>(rows);
    });
    if (outside) return status.store(Status::kBadIndex);
    Scratch<Term> sorted(kept + 1);
    if (!sorted) return status.store(Status::kNoMemory);
    // Counted two places on, so that placing the terms leaves each row's start where it belongs.
    std::fill_n(&starts[0], own + 2, 0);
    for (Index k = 0; k < kept; ++k) ++starts[list[k].target + 2];
    for (Index row = 2; row < own + 2; ++row) starts[row] += starts[row - 1];
    for (Index k = 0; k < kept; ++k) sorted[starts[list[k].target + 1]++] = list[k].term;
    const Term* const terms = sorted;
    sum_lists(&starts[0], 0, own, [terms](Index k) { return terms[k]; }, table, width, out + first * width,
              {table_rows, width, out, rows});
  });
  return status;
}

// Sorting would cost single numbers more than adding them. They are cut into runs, each summed into a
// table of its own. The sizes alone set the number of runs, so the result does not depend on threads.
template <typename Key>
Status sum_numbers(Index count, const Key* keys, const float* terms, float* out, Index rows, int threads) {
  Index runs = 1;
  while (count >= 2 * runs * std::max(8 * rows, kSerialWork)) runs *= 2;
  Scratch<float> others((runs - 1) * rows + 1);
  if (!others) return Status::kNoMemory;
  std::atomic<Status> status{Status::kDone};
  parallel_for(runs, threads, [&](Index run) {
    float* const sums = run ? &others[(run - 1) * rows] : out;
    const Key* const at = keys;
    const float* const values = terms;
    const Index size = rows, end = cut(count, runs, run + 1);
    std::fill_n(sums, size, 0.0f);
    for (Index k = cut(count, runs, run); k < end; ++k) {
      Index row = at[k];
      if (__builtin_expect(static_cast<std::uint64_t>(row) >= static_cast<std::uint64_t>(size), false)) {
        if (row >= size || row < -size) return status.store(Status::kBadIndex);
        row += size;
      }
      sums[row] += values[k];
    }
  });
  if (status != Status::kDone) return status;
  const Index parts = (runs - 1) * rows < kSerialWork ? 1 : threads;
  parallel_for(parts, threads, [&](Index part) {
    const Range own(rows, parts, part);
    for (Index run = 1; run < runs; ++run)
      for (Index row = own.first; row < own.first + own.count; ++row) out[row] += others[(run - 1) * rows + row];
  });
  return status;
}

template <typename Key>
Status scatter_add(Index count, const Key* keys, bool half, const void* terms, Index width, void* out, Index rows,
                   int threads) {
  if (width == 1 && !half)
    return sum_numbers(count, keys, static_cast<const float*>(terms), static_cast<float*>(out), rows, threads);
  auto visit = [=](const auto& emit) RELIGHT_LAMBDA {
    for (Index k = 0; k < count; ++k) emit(keys[k] + (keys[k] < 0) * rows, Term{static_cast<std::uint32_t>(k), 1});
  };
  return with_element(half, [&](auto element) {
    using T = decltype(element);
    return sum_by_row(count, visit, static_cast<const T*>(terms), count, width, static_cast<T*>(out), rows, threads);
  });
}

}  // namespace

// In all of these, counts and numbers of rows are below 2^31 and widths are positive.

// out[keys[k]] += terms[k], from zeros. A negative key counts from the end.
Status relight_scatter_add(Index count, const void* keys, bool wide_keys, bool half, const void* terms, Index width,
                           void* out, Index rows, int threads) {
  return wide_keys ? scatter_add(count, static_cast<const std::int64_t*>(keys), half, terms, width, out, rows, threads)
                   : scatter_add(count, static_cast<const std::int32_t*>(keys), half, terms, width, out, rows, threads);
}
RELIGHT_EXPORT(relight_scatter_add);

// out = csr @ table. The matrix's indices were checked when it was made.
void relight_csr_dot(Index rows, const Index* indptr, const Index* columns, const float* values, const float* table,
                     Index width, float* out, int threads) {
  const Index tasks = indptr[rows] * width < kSerialWork ? 1 : std::min<Index>(rows, 8 * threads);
  parallel_for(tasks, threads, [&](Index task) {
    const Index first = cut(rows, tasks, task), last = cut(rows, tasks, task + 1);
    auto term = [=](Index k) { return Term{static_cast<std::uint32_t>(columns[k]), values[k]}; };
    if (width > 1) return sum_lists(indptr, first, last, term, table, width, out, {INT32_MAX, width, out, rows});
    for (Index row = first; row < last; ++row) {  // One column, as in a linear model, needs no vectors.
      float sum = 0;
      for (Index k = indptr[row]; k < indptr[row + 1]; ++k) sum += values[k] * table[columns[k]];
      out[row] = sum;
    }
  });
}
RELIGHT_EXPORT(relight_csr_dot);

// Writes the distinct keys in ascending order, and at ranks[key] each one's place among them. Returns how many.
Index relight_rank_keys(Index count, const Index* keys, Index size, std::int32_t* ranks, Index* distinct) {
  std::fill_n(ranks, size, 0);
  for (Index k = 0; k < count; ++k) ranks[keys[k]] = 1;
  Index found = 0;
  for (Index key = 0; key < size; ++key) {
    const Index present = ranks[key];
    distinct[found] = key;  // So `distinct` needs one place more than it will fill.
    ranks[key] = static_cast<std::int32_t>(found);
    found += present;
  }
  return found;
}
RELIGHT_EXPORT(relight_rank_keys);

// out = csr.T @ table, with the total for column c in row ranks[c].
Status relight_csr_transposed_dot(Index rows, const Index* indptr, const Index* columns, const float* values,
                                  const std::int32_t* ranks, const float* table, Index width, float* out,
                                  Index out_rows, int threads) {
  auto visit = [=](const auto& emit) RELIGHT_LAMBDA {
    for (Index row = 0; row < rows; ++row)
      for (Index k = indptr[row], end = indptr[row + 1]; k < end; ++k)
        emit(ranks[columns[k]], Term{static_cast<std::uint32_t>(row), values[k]});
  };
  return sum_by_row(indptr[rows], visit, table, rows, width, out, out_rows, threads);
}
RELIGHT_EXPORT(relight_csr_transposed_dot);

}  // namespace relight
