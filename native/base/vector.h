// The widest float vector of the instruction set that this library is built for.
#pragma once

#include <cstdint>
#include <cstring>
#include <utility>

#if defined(__SSE2__)
#include <immintrin.h>
#endif

namespace relight {

// The tests override this, to check the AVX-512 tiling on processors that lack AVX-512.
#if defined(RELIGHT_LANES)
constexpr int kLanes = RELIGHT_LANES;
#elif defined(__AVX512F__)
constexpr int kLanes = 16;
#elif defined(__AVX2__)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif

#if defined(__aarch64__)
constexpr int kRegisters = 32;
#else
constexpr int kRegisters = kLanes == 16 ? 32 : 16;
#endif

// Whether part of a vector moves as quickly as the whole.
#if defined(__AVX512F__)
constexpr bool kHasMasks = true;
#else
constexpr bool kHasMasks = false;
#endif

constexpr int kLine = 16;  // Floats in a cache line.

using Index = std::int64_t;
using Vector = float __attribute__((vector_size(kLanes * sizeof(float))));

using Integers = std::int32_t __attribute__((vector_size(kLanes * sizeof(float))));

#define RELIGHT_INLINE inline __attribute__((always_inline))
#define RELIGHT_LAMBDA __attribute__((always_inline))

// Subtracting zero is exact for every float, so the compiler emits only the broadcast.
RELIGHT_INLINE Vector splat(float value) { return value - Vector{}; }

// `count` lanes move; when it is the default, these are one unaligned instruction each.
RELIGHT_INLINE Vector load(const float* from, Index count = kLanes) {
#if defined(__AVX512F__)
  if (!__builtin_constant_p(count) || count != kLanes) return _mm512_maskz_loadu_ps((1 << count) - 1, from);
#endif
  Vector value{};
  std::memcpy(&value, from, count * sizeof(float));
  return value;
}

RELIGHT_INLINE void store(float* to, Vector value, Index count = kLanes) {
#if defined(__AVX512F__)
  if (!__builtin_constant_p(count) || count != kLanes) return _mm512_mask_storeu_ps(to, (1 << count) - 1, value);
#endif
  std::memcpy(to, &value, count * sizeof(float));
}

// Stores a whole, aligned vector past the caches, which spares them reading its line first. `end_streaming` must
// follow.
RELIGHT_INLINE void stream(float* to, Vector value) {
#if defined(__AVX512F__) && !defined(RELIGHT_LANES)
  _mm512_stream_ps(to, value);
#elif defined(__AVX2__) && !defined(RELIGHT_LANES)
  _mm256_stream_ps(to, value);
#else
  store(to, value);
#endif
}

RELIGHT_INLINE void end_streaming() { __atomic_thread_fence(__ATOMIC_SEQ_CST); }

// A comparison with NaN is false, so NaN passes through.
RELIGHT_INLINE Vector clamp(Vector value, Vector low, Vector high) {
  value = low > value ? low : value;
  return high < value ? high : value;
}

RELIGHT_INLINE Vector magnitude(Vector value) { return Vector(Integers(value) & INT32_MAX); }

// The larger of `peak`, which is not negative, and the magnitude of `value`. A NaN value may be passed over.
RELIGHT_INLINE Vector raise_peak(Vector peak, Vector value) {
#if defined(__AVX512DQ__) && !defined(RELIGHT_LANES)
  return _mm512_range_ps(peak, value, 0b1011);
#else
  value = magnitude(value);
  return value > peak ? value : peak;
#endif
}

// A bit for each lane that is negative or NaN.
RELIGHT_INLINE unsigned negative_or_nan(Vector value) {
#if defined(__AVX512F__) && !defined(RELIGHT_LANES)
  return _mm512_cmp_ps_mask(value, Vector{}, _CMP_NGE_UQ);
#elif defined(__AVX2__) && !defined(RELIGHT_LANES)
  return _mm256_movemask_ps(_mm256_cmp_ps(value, Vector{}, _CMP_NGE_UQ));
#elif defined(__SSE2__) && !defined(RELIGHT_LANES)
  return _mm_movemask_ps(_mm_cmpnge_ps(value, Vector{}));
#else
  unsigned bits = 0;
  for (int lane = 0; lane < kLanes; ++lane) bits |= unsigned(!(value[lane] >= 0)) << lane;
  return bits;
#endif
}

// A bit for each lane that is not zero. NaN is not.
RELIGHT_INLINE unsigned nonzero(Vector value) { return negative_or_nan(-magnitude(value)); }

// Calls visit(at) for the position of each bit that is set.
template <typename Visit>
RELIGHT_INLINE void for_each_bit(unsigned bits, const Visit& visit) {
  for (; bits; bits &= bits - 1) visit(__builtin_ctz(bits));
}

// Interleaves half of the lanes of `a`, from lane `From` on, with the same half of `b`.
template <int From, int... Lane>
RELIGHT_INLINE Vector zip(Vector a, Vector b, std::integer_sequence<int, Lane...>) {
#if defined(__clang__)
  return __builtin_shufflevector(a, b, (From + Lane / 2 + Lane % 2 * kLanes)...);
#else
  return __builtin_shuffle(a, b, Integers{(From + Lane / 2 + Lane % 2 * kLanes)...});
#endif
}

// Each round rotates the bits of an element's row and lane by one, so log2(kLanes) rounds swap the two.
RELIGHT_INLINE void transpose(Vector (&rows)[kLanes]) {
  constexpr std::make_integer_sequence<int, kLanes> lanes;
#pragma GCC unroll 4
  for (int round = 1; round < kLanes; round *= 2) {
    Vector next[kLanes];
#pragma GCC unroll 8
    for (int r = 0; r < kLanes / 2; ++r) {
      next[2 * r] = zip<0>(rows[r], rows[r + kLanes / 2], lanes);
      next[2 * r + 1] = zip<kLanes / 2>(rows[r], rows[r + kLanes / 2], lanes);
    }
#pragma GCC unroll 16
    for (int r = 0; r < kLanes; ++r) rows[r] = next[r];
  }
}

// Calls visit(at, lanes) for vectors that cover `count` floats. For all but the last, `lanes` is the constant kLanes.
template <typename Visit>
RELIGHT_INLINE void for_each_vector(Index count, const Visit& visit) {
  Index at = 0;
  for (; at + kLanes <= count; at += kLanes) visit(at, kLanes);
  if (at < count) visit(at, count - at);
}

// Returns `from + step`. The compiler would otherwise work out all of a loop's addresses ahead, and spill them.
template <typename T>
RELIGHT_INLINE T stepped(T from, Index step) {
  from += step;
  asm("" : "+r"(from));
  return from;
}

constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }

// A row length of at least `count` floats that is an odd number of cache lines, so that rows spread over all the sets.
constexpr Index spread(Index count) { return (ceil_div(count, kLine) | 1) * kLine; }

}  // namespace relight
