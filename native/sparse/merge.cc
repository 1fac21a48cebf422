// Merging the sorted entries of two sparse arrays.
#include <cstdint>
#include <cstring>

#include "base/runtime.h"

namespace relight {

// Run `r` has the entries from `bounds[r]` to `bounds[r + 1]`, whose keys ascend.
struct SortedEntries {
  Index *bounds, *keys;
  char* values;
};
RELIGHT_STRUCT(SortedEntries, bounds, keys, values);

namespace {

// `put(target, source, is_stored)` writes one entry of `bytes`, or zeros.
template <typename Put>
Index align(Index runs, SortedEntries lhs, SortedEntries rhs, Index bytes, SortedEntries left, char* right, Put put) {
  Index i = 0, j = 0, count = 0;
  auto emit = [&](Index key, bool in_lhs, bool in_rhs) RELIGHT_LAMBDA {
    put(left.values + count * bytes, lhs.values + i * bytes, in_lhs);
    put(right + count * bytes, rhs.values + j * bytes, in_rhs);
    left.keys[count++] = key, i += in_lhs, j += in_rhs;
  };
  for (Index run = 0; run < runs; ++run) {
    const Index lhs_end = lhs.bounds[run + 1], rhs_end = rhs.bounds[run + 1];
    left.bounds[run] = count;
    while (i < lhs_end && j < rhs_end) {
      const Index a = lhs.keys[i], b = rhs.keys[j];
      emit(a < b ? a : b, a <= b, b <= a);
    }
    while (i < lhs_end) emit(lhs.keys[i], true, false);
    while (j < rhs_end) emit(rhs.keys[j], false, true);
  }
  return left.bounds[runs] = count;
}

}  // namespace

// Gives both arrays an entry wherever either has one, with zeros for those that were missing. `left` gets the bounds,
// the keys and the values of `lhs`, and `right` the values of `rhs`. Returns the number of entries.
Index relight_align(Index runs, const SortedEntries* lhs, const SortedEntries* rhs, Index bytes,
                    const SortedEntries* left, char* right) {
  static const std::uint64_t zero = 0;
  // Which array comes next cannot be predicted, so single numbers are chosen without a branch.
  auto of_size = [&](auto number) {
    return align(runs, *lhs, *rhs, sizeof number, *left, right, [](char* target, const char* source, bool is_stored) {
      const std::uintptr_t none = reinterpret_cast<std::uintptr_t>(&zero), mask = -std::uintptr_t{is_stored};
      const std::uintptr_t chosen = none ^ ((none ^ reinterpret_cast<std::uintptr_t>(source)) & mask);
      std::memcpy(target, reinterpret_cast<const void*>(chosen), sizeof(decltype(number)));
    });
  };
  if (bytes == 4) return of_size(float{});
  if (bytes == 8) return of_size(double{});
  return align(runs, *lhs, *rhs, bytes, *left, right, [=](char* target, const char* source, bool is_stored) {
    is_stored ? std::memcpy(target, source, bytes) : std::memset(target, 0, bytes);
  });
}
RELIGHT_EXPORT(relight_align);

}  // namespace relight
