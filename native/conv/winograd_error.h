// Which results of Winograd's transform can be trusted.
//
// A direct sum's rounding error is a small share of its mass: the sum of the magnitudes of its terms. Winograd's error
// comes from the whole patch instead, so it can bury a result beside a large value, and it turns exact zeros into
// noise. Each result therefore gets a threshold, which is kMargin times an estimate of its error, and is kept only if
// its mass is shown to reach that. The result's own magnitude shows it for about 99 in 100, and a few of the terms for
// nearly all the rest. What remains is summed directly.
#pragma once

#include "conv/winograd.h"

namespace relight::winograd {

constexpr float kMargin = 512;

// Like points_to_outputs and points_to_taps, for magnitudes, with no term cancelling another.
RELIGHT_INLINE void bound_outputs(const Vector (&at)[6], Vector (&y)[4]) {
  const Vector a = at[1] + at[2], b = at[3] + at[4];
  y[0] = at[0] + a + b;
  y[1] = kA * a + kB * b;
  y[2] = kAA * a + kBB * b;
  y[3] = at[5] + kA * kAA * a + kB * kBB * b;
}

RELIGHT_INLINE void bound_taps(const Vector (&at)[6], Vector (&g)[3]) {
  static_assert(kAtA < 0 && kAtB > 0);
  const Vector a = at[1] + at[2], b = at[3] + at[4];
  g[0] = kAt0 * at[0] - kAtA * a + kAtB * b;
  g[1] = kAtB * kB * b - kAtA * kA * a;
  g[2] = at[5] - kAtA * kAA * a + kAtB * kBB * b;
}

// The thresholds of results whose sums at the points have `depth` terms. Rounding errors add up like a random walk.
class Thresholds {
 public:
  explicit Thresholds(Index depth) : rate_(kStep * std::sqrt(depth + kTransformSteps)) {}

  // `bound` is from one of the maps above. It misses terms that cancel at every point, so `ceiling` counts too: the sum
  // over the depth of the largest that each term can be. A threshold is not finite if its result is not.
  RELIGHT_INLINE Vector operator()(Vector bound, Vector ceiling) const { return bound * rate_ + ceiling * kStep; }

 private:
  static constexpr float kStep = kMargin * 0x1p-24f;
  static constexpr float kTransformSteps = 16;  // The transforms round about as much as this many terms.
  const float rate_;
};

// A bit for each lane whose mass is not shown to reach its threshold. No mass reaches one that is not finite.
RELIGHT_INLINE unsigned falls_short(Vector mass, Vector threshold) { return negative_or_nan(mass - threshold); }

// A square of results, row by row, from sums whose points are `Pitch` apart. The two steps are not inlined, since the
// compiler would then keep all the sums between them, and it has too few registers.
template <int Side, Index Pitch>
struct Results {
  using Map = void (*)(const Vector (&)[6], Vector (&)[Side]);

  template <Map FromPoints>
  __attribute__((noinline)) void compute(const float* sums) {
    transform<6, Side, FromPoints>([=](int y, int x) RELIGHT_LAMBDA { return load(sums + (y * 6 + x) * Pitch); },
                                   [&](int y, int x, Vector value) RELIGHT_LAMBDA { values[y * Side + x] = value; });
  }

  // Finds the thresholds. Returns a bit for each result that, in some lane, is too small to vouch for itself.
  template <Map Bound>
  __attribute__((noinline)) unsigned check(const float* sums, const Thresholds threshold_of, Vector ceiling) {
    unsigned doubtful = 0;
    transform<6, Side, Bound>([=](int y, int x) RELIGHT_LAMBDA { return magnitude(load(sums + (y * 6 + x) * Pitch)); },
                              [&](int y, int x, Vector bound) RELIGHT_LAMBDA {
                                const int n = y * Side + x;
                                thresholds[n] = threshold_of(bound, ceiling);
                                doubtful |= (falls_short(magnitude(values[n]), thresholds[n]) != 0) << n;
                              });
    return doubtful;
  }

  Vector values[Side * Side], thresholds[Side * Side];
};

RELIGHT_INLINE bool is_finite(Vector values) { return !negative_or_nan(values - values); }

// Whether all values are multiples of 1/256. Direct sums of such products are exact until they outgrow a float, and
// programs that count or compare them rely on that. Other arrays are told by their first values.
inline bool is_fixed_point(const float* values, Index count) {
  for (Index at = 0; at < count; at += kLanes) {
    const Vector scaled = magnitude(load(values + at, std::min<Index>(kLanes, count - at))) * 256;
    const Vector rounded = scaled < 0x1p23f ? scaled + 0x1p23f - 0x1p23f : scaled;
    if (negative_or_nan(-magnitude(scaled - rounded))) return false;
  }
  return true;
}

}  // namespace relight::winograd
