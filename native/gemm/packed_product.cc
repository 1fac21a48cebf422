// Products of numbers that are packed several to a word.
//
// The instructions for these are newer than the sets that the libraries are built for. So they are written as assembly,
// and the processor is asked before they are used.
#include "gemm/tile.h"

#if defined(__AVX512BW__) && !defined(RELIGHT_LANES)
#define RELIGHT_VNNI "vpdpbusd"
#define RELIGHT_BFLOAT16
#elif defined(__AVX2__) && !defined(RELIGHT_LANES) && (__GNUC__ >= 11 || __clang_major__ >= 12)
#define RELIGHT_VNNI "%{vex%} vpdpbusd"
#endif

#if defined(RELIGHT_VNNI)
#include <cpuid.h>
#endif

namespace relight {
namespace {

template <bool IsSigned = false>
RELIGHT_INLINE Vector spread_word(const float* word) {
  std::int32_t bits;
  std::memcpy(&bits, word, sizeof bits);
  return Vector((Integers{} + bits) ^ std::int32_t(IsSigned ? 0x80808080 : 0));
}

using Shorts = std::int16_t __attribute__((vector_size(sizeof(Vector))));
using UnsignedShorts = std::uint16_t __attribute__((vector_size(sizeof(Vector))));
using Unsigned = std::uint32_t __attribute__((vector_size(sizeof(Vector))));  // Its sums may wrap around.

// Returns the sums of the products of adjacent pairs.
RELIGHT_INLINE Unsigned multiply_pairs(Shorts a, Shorts b) {
#if defined(__AVX512BW__) && !defined(RELIGHT_LANES)
  return Unsigned(_mm512_madd_epi16(__m512i(a), __m512i(b)));
#elif defined(__AVX2__) && !defined(RELIGHT_LANES)
  return Unsigned(_mm256_madd_epi16(__m256i(a), __m256i(b)));
#elif defined(__SSE2__) && !defined(RELIGHT_LANES)
  return Unsigned(_mm_madd_epi16(__m128i(a), __m128i(b)));
#else
  const Unsigned products = Unsigned(a * b);  // That of two bytes fits a short.
  return Unsigned((Integers(products << 16) >> 16) + (Integers(products) >> 16));
#endif
}

// The even and the odd bytes are widened apart. x86's own product of bytes is not used, since it saturates.
template <bool IsSigned>
struct WidenedBytes {
  static constexpr int kRows = 4;  // The halves of the operands need registers too.
  static constexpr bool kPuts = false;
  static RELIGHT_INLINE Vector spread(const float* word) { return spread_word<IsSigned>(word); }
  static RELIGHT_INLINE Vector add(Vector sums, Vector input, Vector column) {
    const Unsigned even = multiply_pairs(Shorts(input) & 0xff, Shorts(UnsignedShorts(column) << 8) >> 8);
    const Unsigned odd = multiply_pairs(Shorts(UnsignedShorts(input) >> 8), Shorts(column) >> 8);
    return Vector(Unsigned(sums) + (even + odd));
  }
};

#if defined(RELIGHT_VNNI)
template <bool IsSigned>
struct VnniBytes {
  static constexpr int kRows = kTileRows;
  static constexpr bool kPuts = false;
  static RELIGHT_INLINE Vector spread(const float* word) { return spread_word<IsSigned>(word); }
  static RELIGHT_INLINE Vector add(Vector sums, Vector input, Vector column) {
    asm(RELIGHT_VNNI " %2, %1, %0" : "+v"(sums) : "v"(input), "v"(column));
    return sums;
  }
};

// Whether a bit of the processor's extended features is set. Its registers count from EAX.
bool has_feature(unsigned leaf, int place, int bit) {
  unsigned found[4] = {};
  return __get_cpuid_count(7, leaf, found, found + 1, found + 2, found + 3) && found[place] >> bit & 1;
}

const bool kHasVnni = kLanes == 16 ? has_feature(0, 2, 11) : has_feature(1, 0, 4);
#else
template <bool IsSigned>
using VnniBytes = WidenedBytes<IsSigned>;
constexpr bool kHasVnni = false;
#endif

bool uses_vnni = kHasVnni;

#if defined(RELIGHT_BFLOAT16)
struct Bfloat16 {
  static constexpr int kRows = kTileRows;
  static constexpr bool kPuts = false;
  static RELIGHT_INLINE Vector spread(const float* word) { return spread_word(word); }
  static RELIGHT_INLINE Vector add(Vector sums, Vector input, Vector column) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sums) : "v"(input), "v"(column));
    return sums;
  }
};
#endif

}  // namespace

void multiply_bytes(const Rows& rows, Element element, const Panel& panel, const Sums& sums) {
  const bool is_signed = element == Element::kInt8;
  const auto with_vnni = is_signed ? multiply_tiles<VnniBytes<true>> : multiply_tiles<VnniBytes<false>>;
  const auto widening = is_signed ? multiply_tiles<WidenedBytes<true>> : multiply_tiles<WidenedBytes<false>>;
  (uses_vnni ? with_vnni : widening)(rows, panel, sums, nullptr);
}

// Returns whether VNNI is used from now on. Tests forbid it, to check the way that other processors take.
bool relight_allow_vnni(bool is_allowed) { return uses_vnni = is_allowed && kHasVnni; }
RELIGHT_EXPORT(relight_allow_vnni);

#if defined(RELIGHT_BFLOAT16)
void multiply_bfloat16(const Rows& rows, const Panel& panel, const Sums& sums, const Place* place) {
  multiply_tiles<Bfloat16>(rows, panel, sums, place);
}

// Returns the lanes of `low` and then those of `high`, rounded, as pairs.
RELIGHT_INLINE Vector rounded_pairs(Vector low, Vector high) {
  Vector pairs;
  asm("vcvtne2ps2bf16 %1, %2, %0" : "=v"(pairs) : "v"(low), "v"(high));
  return pairs;
}

void round_to_bfloat16(const float* from, Index count, float* words) {
  Index at = 0;
  for (; at + 2 * kLanes <= count; at += 2 * kLanes)
    store(words + at / 2, rounded_pairs(load(from + at), load(from + at + kLanes)));
  const Index left = count - at, low = std::min<Index>(left, kLanes);
  if (left)
    store(words + at / 2, rounded_pairs(load(from + at, low), load(from + at + low, left - low)), (left + 1) / 2);
}

void pair_rows(float* values, Index rows, Index pitch) {
  constexpr std::make_integer_sequence<int, kLanes> lanes;
  for (Index row = 0; row < rows; row += 2)
    for (Index at = 0; at < pitch; at += kLanes) {
      const Vector even = load(values + row * pitch + at);
      const Vector odd = row + 1 < rows ? load(values + (row + 1) * pitch + at) : Vector{};
      store(values + row / 2 * pitch + at, rounded_pairs(zip<0>(even, odd, lanes), zip<kLanes / 2>(even, odd, lanes)));
    }
}

bool relight_multiplies_bfloat16() { return has_feature(1, 0, 5); }
#else
void multiply_bfloat16(const Rows&, const Panel&, const Sums&, const Place*) { __builtin_trap(); }
void round_to_bfloat16(const float*, Index, float*) { __builtin_trap(); }
void pair_rows(float*, Index, Index) { __builtin_trap(); }
bool relight_multiplies_bfloat16() { return false; }
#endif
RELIGHT_EXPORT(relight_multiplies_bfloat16);

}  // namespace relight
