// The widest float vector of the instruction set that this library is built for.
#pragma once

#include <cstdint>
#include <cstring>

#if defined(__AVX512F__)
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

using Index = std::int64_t;
using Vector = float __attribute__((vector_size(kLanes * sizeof(float))));

#define RELIGHT_INLINE inline __attribute__((always_inline))

// Subtracting zero is exact for every float, so the compiler emits only the broadcast.
RELIGHT_INLINE Vector splat(float value) { return value - Vector{}; }

// `count` lanes move; when it is the default, these are one unaligned instruction each.
RELIGHT_INLINE Vector load(const float* from, Index count = kLanes) {
#if defined(__AVX512F__)
  if (count != kLanes) return _mm512_maskz_loadu_ps((1 << count) - 1, from);
#endif
  Vector value{};
  std::memcpy(&value, from, count * sizeof(float));
  return value;
}

RELIGHT_INLINE void store(float* to, Vector value, Index count = kLanes) {
#if defined(__AVX512F__)
  if (count != kLanes) return _mm512_mask_storeu_ps(to, (1 << count) - 1, value);
#endif
  std::memcpy(to, &value, count * sizeof(float));
}

// A comparison with NaN is false, so NaN passes through.
RELIGHT_INLINE Vector clamp(Vector value, Vector low, Vector high) {
  value = low > value ? low : value;
  return high < value ? high : value;
}

constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }

}  // namespace relight
