// Loading and storing float32 and float16 as vectors of floats, so that a kernel is written once for both.
#pragma once

#include <type_traits>

#include "base/vector.h"

#if defined(__F16C__) && !defined(RELIGHT_LANES)
#include <immintrin.h>
#define RELIGHT_HAS_HALF 1
#else
#define RELIGHT_HAS_HALF 0
#endif

namespace relight {

#if RELIGHT_HAS_HALF
// The compiler's own _Float16 is slow or absent, so these are raw bits that the processor converts.
enum class Half : std::uint16_t {};

#if defined(__AVX512F__)
using HalfVector = __m256i;
RELIGHT_INLINE Vector widen(HalfVector bits) { return _mm512_maskz_cvtph_ps(0xffff, bits); }
RELIGHT_INLINE HalfVector narrow(Vector value) {
  return _mm512_maskz_cvtps_ph(0xffff, value, _MM_FROUND_TO_NEAREST_INT);
}
#else
using HalfVector = __m128i;
RELIGHT_INLINE Vector widen(HalfVector bits) { return _mm256_cvtph_ps(bits); }
RELIGHT_INLINE HalfVector narrow(Vector value) { return _mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT); }
#endif

RELIGHT_INLINE Vector load(const Half* from, Index count = kLanes) {
  HalfVector bits{};
  std::memcpy(&bits, from, count * sizeof(Half));
  return widen(bits);
}

RELIGHT_INLINE void store(Half* to, Vector value, Index count = kLanes) {
  const HalfVector bits = narrow(value);
  std::memcpy(to, &bits, count * sizeof(Half));
}
#endif

// Whether `size` results, in rows of `width`, are aligned for `stream`, and would leave the caches before they are
// read.
template <typename T>
bool can_stream(const T* out, Index size, Index width) {
  const bool aligned = reinterpret_cast<std::uintptr_t>(out) % sizeof(Vector) == 0 && width % kLanes == 0;
  return std::is_same_v<T, float> && aligned && size >= 1 << 21;
}

template <typename T>
RELIGHT_INLINE void put(T* to, Vector value, Index count, bool streams) {
  if constexpr (std::is_same_v<T, float>)
    if (streams) return stream(to, value);
  store(to, value, count);
}

// Calls `kernel` with a value of the element type.
template <typename Kernel>
auto with_element([[maybe_unused]] bool half, const Kernel& kernel) {
#if RELIGHT_HAS_HALF
  if (half) return kernel(Half{});
#endif
  return kernel(float{});
}

}  // namespace relight
