// Elementary functions of vectors, good to a few units in the last place. NaN passes through them all.
#pragma once

#include <cfloat>
#include <cmath>

#include "base/vector.h"

namespace relight {

RELIGHT_INLINE Vector sqrt(Vector x) {
  for (int lane = 0; lane < kLanes; ++lane) x[lane] = __builtin_sqrtf(x[lane]);  // This becomes one instruction.
  return x;
}

// `size` must not be negative.
RELIGHT_INLINE Vector with_sign_of(Vector x, Vector size) { return Vector((Integers(x) & INT32_MIN) | Integers(size)); }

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

RELIGHT_INLINE Vector expm1(Vector x) {
  const Exponential e(clamp(x, splat(-20), splat(89)));
  const Vector power = e.scale(splat(1));
  return 20 < x ? e.scale(1 + e.excess) : power * e.excess + (power - 1);  // No digits cancel near zero.
}

RELIGHT_INLINE Vector tanh(Vector x) {
  // Each form keeps its digits where it is used: near zero, and near one.
  const Vector size = magnitude(x), less_one = expm1(2 * (10 < size ? splat(10) : size));
  const auto is_small = size < 1;
  const Vector ratio = (is_small ? less_one : splat(2)) / (less_one + 2);
  return with_sign_of(x, is_small ? ratio : 1 - ratio);
}

// log(1 + f) is 2 * atanh(f / (2 + f)), whose series is short for 1 + f between sqrt(1/2) and sqrt(2).
RELIGHT_INLINE Vector log(Vector x) {
  const auto is_denormal = x < FLT_MIN;
  const Integers bits = Integers(is_denormal ? x * 0x1p23f : x), n = (bits - Integers(splat(0.70710678f))) >> 23;
  const Vector power = __builtin_convertvector(n, Vector) - (is_denormal ? splat(23) : Vector{});
  const Vector f = Vector(bits - (n << 23)) - 1, s = f / (2 + f);
  const Vector tail = s * s * polynomial(s * s, 2 / 3.f, 2 / 5.f, 2 / 7.f, 2 / 9.f);
  const Vector result = f - s * (f - tail) - power * 2.12194440e-4f + power * 0.693359375f;
  return x < 0 ? splat(NAN) : x == 0 ? splat(-INFINITY) : x < INFINITY ? result : x;
}

RELIGHT_INLINE Vector log1p(Vector x) {
  const Vector sum = 1 + x;  // The ratio makes up for its rounding.
  return (sum == 1) | (x == INFINITY) ? x : log(sum) * (x / (sum - 1));
}

// The standard normal distribution's tail beyond |x|, given its bell, exp(-x * x / 2).
RELIGHT_INLINE Vector normal_tail(Vector x, Vector bell) {
  // The tail divided by the bell is smooth in t. This fit finds it to 2e-7 of its value.
  const Vector t = 1 / (1 + 0.3f * magnitude(x));
  return bell * t *
         polynomial(t, 0.119628568f, 0.120771313f, 0.0997644488f, 0.129191559f, -0.0551358606f, 0.208210488f,
                    -0.158437726f, 0.0360072f);
}

RELIGHT_INLINE Vector erf(Vector x) {
  const Vector square = x * x;
  const Vector series = x * 1.12837917f * polynomial(square, 1, -1 / 3.f, 1 / 10.f, -1 / 42.f, 1 / 216.f, -1 / 1320.f);
  return square < 0.25f ? series : with_sign_of(x, 1 - 2 * normal_tail(x * 1.41421356f, exp(-square)));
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
