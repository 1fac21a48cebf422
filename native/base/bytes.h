// Loading and storing 8-bit integers as vectors of floats.
#pragma once

#include <limits>

#include "base/abi.h"
#include "base/vector.h"

namespace relight {

// What an array holds. Pointers are to floats whatever it is, so that all layers have one signature.
RELIGHT_ENUM(Element, Index, kFloat32, kUint8, kInt8);

// Calls `visit` with a value of the element's type.
template <typename Visit>
RELIGHT_INLINE auto with_type(Element element, const Visit& visit) {
  if (element == Element::kUint8) return visit(std::uint8_t{});
  if (element == Element::kInt8) return visit(std::int8_t{});
  return visit(float{});
}

constexpr Index size_of(Element element) { return element == Element::kFloat32 ? sizeof(float) : 1; }

// Returns the place `count` elements further on.
RELIGHT_INLINE float* advanced(const float* from, Index count, Element element) {
  return reinterpret_cast<float*>(reinterpret_cast<std::uintptr_t>(from) + count * size_of(element));
}

template <typename T>
using IfByte = std::enable_if_t<sizeof(T) == 1, bool>;

template <typename T, IfByte<T> = true>
RELIGHT_INLINE Integers load_integers(const T* from, Index count = kLanes) {
#if defined(__AVX512BW__) && !defined(RELIGHT_LANES)
  const bool is_whole = __builtin_constant_p(count) && count == kLanes;
  const __m128i bytes =
      is_whole ? _mm_loadu_si128(reinterpret_cast<const __m128i*>(from)) : _mm_maskz_loadu_epi8((1 << count) - 1, from);
  return Integers(std::is_signed_v<T> ? _mm512_maskz_cvtepi8_epi32(0xffff, bytes)
                                      : _mm512_maskz_cvtepu8_epi32(0xffff, bytes));
#elif defined(__AVX2__) && !defined(RELIGHT_LANES)
  long long bits = 0;
  std::memcpy(&bits, from, count);
  const __m128i bytes = _mm_cvtsi64_si128(bits);
  return Integers(std::is_signed_v<T> ? _mm256_cvtepi8_epi32(bytes) : _mm256_cvtepu8_epi32(bytes));
#else
  Integers values{};
  for (Index lane = 0; lane < count; ++lane) values[lane] = from[lane];
  return values;
#endif
}

template <typename T, IfByte<T> = true>
RELIGHT_INLINE Vector load(const T* from, Index count = kLanes) {
  return __builtin_convertvector(load_integers(from, count), Vector);
}

// Adding this rounds a small float to a whole number, with ties to even, which is then in the lowest bits.
constexpr float kRounder = 0x1.8p23f;

// Unlike `clamp`, this makes NaN the least.
RELIGHT_INLINE Vector confine(Vector value, Vector least, Vector greatest) {
  value = value > least ? value : least;
  return value < greatest ? value : greatest;
}

// Stores the nearest integers of floats that are within the type's range.
template <typename T, IfByte<T> = true>
RELIGHT_INLINE void store_rounded(T* to, Vector value, Index count = kLanes) {
  const Integers whole = Integers(value + kRounder);
#if defined(__AVX512BW__) && !defined(RELIGHT_LANES)
  const __m128i bytes = _mm512_maskz_cvtepi32_epi8(0xffff, __m512i(whole));
  if (!__builtin_constant_p(count) || count != kLanes) return _mm_mask_storeu_epi8(to, (1 << count) - 1, bytes);
  std::memcpy(to, &bytes, kLanes);
#elif defined(__AVX2__) && !defined(RELIGHT_LANES)
  const __m256i halves = _mm256_shuffle_epi8(__m256i(whole), _mm256_set1_epi32(0x0c080400));
  const __m128i bytes = _mm_unpacklo_epi32(_mm256_castsi256_si128(halves), _mm256_extracti128_si256(halves, 1));
  std::memcpy(to, &bytes, count);
#else
  for (Index lane = 0; lane < count; ++lane) to[lane] = T(whole[lane]);
#endif
}

// Does that for four vectors, in fewer steps.
template <typename T>
RELIGHT_INLINE void store_four(T* to, const Vector* values) {
#if defined(__AVX512BW__) && !defined(RELIGHT_LANES)
  auto whole = [&](int at) RELIGHT_LAMBDA { return _mm512_maskz_cvtps_epi32(0xffff, values[at]); };
  const __m512i first = _mm512_packs_epi32(whole(0), whole(1)), second = _mm512_packs_epi32(whole(2), whole(3));
  const __m512i mixed = std::is_signed_v<T> ? _mm512_packs_epi16(first, second) : _mm512_packus_epi16(first, second);
  const __m512i order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
  _mm512_storeu_si512(to, _mm512_maskz_permutexvar_epi32(0xffff, order, mixed));
#else
  for (int at = 0; at < 4; ++at) store_rounded(to + at * kLanes, values[at]);
#endif
}

// Stores the nearest values of the type.
template <typename T, IfByte<T> = true>
RELIGHT_INLINE void store(T* to, Vector value, Index count = kLanes) {
  using Limits = std::numeric_limits<T>;
  store_rounded(to, confine(value, splat(Limits::min()), splat(Limits::max())), count);
}

// Copies `rows` rows of `width` elements to another type.
template <typename From, typename To>
void convert(const From* from, Index from_step, To* to, Index to_step, Index rows, Index width) {
  if (from_step == width && to_step == width) width *= rows, rows = 1;
  for (Index row = 0; row < rows; ++row, from += from_step, to += to_step)
    for_each_vector(width,
                    [=](Index at, Index lanes) RELIGHT_LAMBDA { store(to + at, load(from + at, lanes), lanes); });
}

}  // namespace relight
