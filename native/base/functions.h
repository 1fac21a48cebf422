// Elementary functions of vectors, good to a few units in the last place. NaN passes through them all.
#pragma once

#include "base/vector.h"

namespace relight {

RELIGHT_INLINE Vector sqrt(Vector x) {
  for (int lane = 0; lane < kLanes; ++lane) x[lane] = __builtin_sqrtf(x[lane]);  // This becomes one instruction.
  return x;
}

// Coefficients run from the constant term upwards. Horner's rule takes them in pairs, so that half as many steps wait.
template <typename... Higher>
RELIGHT_INLINE Vector polynomial(Vector x, float constant, float linear, Higher... higher) {
  if constexpr (sizeof...(higher) == 0) {
    return linear * x + constant;
  } else {
    return polynomial(x, higher...) * (x * x) + (linear * x + constant);
  }
}

// exp(x) as 2^n * (1 + excess), for x between -150 and 150.
class Exponential {
 public:
  RELIGHT_INLINE explicit Exponential(Vector x) : shifted_(x * 1.44269504f + kRounder) {
    // The first part of log(2) has so few bits that its product is exact.
    const Vector n = shifted_ - kRounder, r = x - n * 0.693359375f + n * 2.12194440e-4f;
    excess = r + r * r * polynomial(r, 1 / 2.f, 1 / 6.f, 1 / 24.f, 1 / 120.f, 1 / 720.f, 1 / 5040.f);
  }

  // Returns value * 2^n.
  RELIGHT_INLINE Vector scale(Vector value) const {
#if defined(__AVX512F__)
    return _mm512_maskz_scalef_ps(0xffff, value, shifted_ - kRounder);
#else
    // 2^n itself may be out of range, but its halves are not.
    const Integers n = Integers(shifted_) - Integers(splat(kRounder)), half = n >> 1;
    return value * Vector((half + 127) << 23) * Vector((n - half + 127) << 23);
#endif
  }

  Vector excess;

 private:
  static constexpr float kRounder = 3 << 22;  // Adding it leaves the nearest integer in the lowest bits.
  const Vector shifted_;
};

RELIGHT_INLINE Vector exp(Vector x) {
  const auto vanishes = x < -104;  // Masked scores are common, and some processors are slow to underflow.
  const Exponential e(vanishes ? Vector{} : 89 < x ? splat(89) : x);
  return vanishes ? Vector{} : e.scale(1 + e.excess);
}

RELIGHT_INLINE Vector sigmoid(Vector x) { return 1 / (1 + exp(-x)); }

RELIGHT_INLINE Vector tanh(Vector x) {
  const Exponential e(2 * clamp(x, splat(-10), splat(10)));
  const Vector power = e.scale(splat(1)), less_one = power * e.excess + (power - 1);  // No digits cancel near zero.
  return less_one / (less_one + 2);
}

// Lane n of the result is lane n ^ Flip.
template <int Flip, int... Lane>
RELIGHT_INLINE Vector swap_lanes(Vector value, std::integer_sequence<int, Lane...>) {
#if defined(__clang__)
  return __builtin_shufflevector(value, value, (Lane ^ Flip)...);
#else
  return __builtin_shuffle(value, Integers{(Lane ^ Flip)...});
#endif
}

// Folds a vector into one number, in halves.
template <int Half = kLanes / 2, typename Join>
RELIGHT_INLINE float join_lanes(Vector value, const Join& join) {
  if constexpr (Half == 0) {
    return value[0];
  } else {
    return join_lanes<Half / 2>(join(value, swap_lanes<Half>(value, std::make_integer_sequence<int, kLanes>())), join);
  }
}

// Takes the first `count` lanes from `value`, and the others from `rest`.
RELIGHT_INLINE Vector first_lanes(Vector value, Index count, Vector rest) {
  constexpr float kNumbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return count == kLanes ? value : load(kNumbers) < float(count) ? value : rest;
}

}  // namespace relight
