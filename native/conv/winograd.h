// Winograd's F(4x4, 3x3), which convolves with a quarter of the multiplications.
//
// A patch of 6x6 inputs and a 3x3 filter are taken to 36 points, at each of which the convolution is a product
// over the channels alone. The 36 sums are then taken back to 4x4 outputs. Along each axis the points are
// 0, a, -a, b, -b and infinity. All three maps are linear, and the gradient of the weights uses their transposes.
// winograd_error.h says which results can be trusted.
#pragma once

#include "gemm/product.h"

namespace relight::winograd {

// These round less than the textbook's 1 and 2.
constexpr float kA = 0.625f, kB = 1.5f, kAA = kA * kA, kBB = kB * kB;
// For each point p, one over the product of (p - q) over the other finite points.
constexpr float kAt0 = 1 / (kAA * kBB), kAtA = 1 / (2 * kAA * (kAA - kBB)), kAtB = 1 / (2 * kBB * (kBB - kAA));
constexpr Index kPoints = 36;

// Each result holds the inputs against the product of (x - p) over the other points.
RELIGHT_INLINE void inputs_to_points(const Vector (&d)[6], Vector (&at)[6]) {
  const Vector even_a = d[4] - kBB * d[2], odd_a = d[3] - kBB * d[1];
  const Vector even_b = d[4] - kAA * d[2], odd_b = d[3] - kAA * d[1];
  at[0] = d[4] - (kAA + kBB) * d[2] + kAA * kBB * d[0];
  at[1] = even_a + kA * odd_a;
  at[2] = even_a - kA * odd_a;
  at[3] = even_b + kB * odd_b;
  at[4] = even_b - kB * odd_b;
  at[5] = d[5] - (kAA + kBB) * d[3] + kAA * kBB * d[1];
}

// Evaluates the polynomial that has the taps for coefficients, and scales it.
RELIGHT_INLINE void taps_to_points(const Vector (&g)[3], Vector (&at)[6]) {
  const Vector even_a = kAtA * g[0] + kAtA * kAA * g[2], even_b = kAtB * g[0] + kAtB * kBB * g[2];
  at[0] = kAt0 * g[0];
  at[1] = even_a + kAtA * kA * g[1];
  at[2] = even_a - kAtA * kA * g[1];
  at[3] = even_b + kAtB * kB * g[1];
  at[4] = even_b - kAtB * kB * g[1];
  at[5] = g[2];
}

RELIGHT_INLINE void points_to_taps(const Vector (&at)[6], Vector (&g)[3]) {
  const Vector even_a = at[1] + at[2], even_b = at[3] + at[4];
  g[0] = kAt0 * at[0] + kAtA * even_a + kAtB * even_b;
  g[1] = kAtA * kA * (at[1] - at[2]) + kAtB * kB * (at[3] - at[4]);
  g[2] = at[5] + kAtA * kAA * even_a + kAtB * kBB * even_b;
}

// Output i is the sum over the points of p ** i times the value at p.
RELIGHT_INLINE void points_to_outputs(const Vector (&at)[6], Vector (&y)[4]) {
  const Vector even_a = at[1] + at[2], odd_a = at[1] - at[2], even_b = at[3] + at[4], odd_b = at[3] - at[4];
  y[0] = at[0] + even_a + even_b;
  y[1] = kA * odd_a + kB * odd_b;
  y[2] = kAA * even_a + kBB * even_b;
  y[3] = kA * kAA * odd_a + kB * kBB * odd_b + at[5];
}

RELIGHT_INLINE void outputs_to_points(const Vector (&y)[4], Vector (&at)[6]) {
  const Vector even_a = y[0] + kAA * y[2], odd_a = y[1] + kAA * y[3];
  const Vector even_b = y[0] + kBB * y[2], odd_b = y[1] + kBB * y[3];
  at[0] = y[0];
  at[1] = even_a + kA * odd_a;
  at[2] = even_a - kA * odd_a;
  at[3] = even_b + kB * odd_b;
  at[4] = even_b - kB * odd_b;
  at[5] = y[3];
}

// Applies one of the maps along both axes of a square, which it gets from read(y, x) and gives to write(y, x, value).
template <int From, int To, void (*Map)(const Vector (&)[From], Vector (&)[To]), typename Read, typename Write>
RELIGHT_INLINE void transform(const Read& read, const Write& write) {
  Vector columns[From][To], line[From], results[To];
#pragma GCC unroll 6
  for (int x = 0; x < From; ++x) {
#pragma GCC unroll 6
    for (int y = 0; y < From; ++y) line[y] = read(y, x);
    Map(line, columns[x]);
  }
#pragma GCC unroll 6
  for (int y = 0; y < To; ++y) {
#pragma GCC unroll 6
    for (int x = 0; x < From; ++x) line[x] = columns[x][y];
    Map(line, results);
#pragma GCC unroll 6
    for (int x = 0; x < To; ++x) write(y, x, results[x]);
  }
}

// The pixels of a patch are as far apart as the taps are, so with dilation the patches are interleaved.
inline Index patches_along(Index size, Index step) { return ceil_div(size, 4 * step) * step; }

inline Index count_patches(const Layer& l) {
  return l.batch * patches_along(l.out_height, l.dilate_w) * patches_along(l.out_width, l.dilate_w);
}

// Where a patch's outputs start, and how far apart they are.
struct Patch {
  Patch(const Layer& l, Index number) : step(l.dilate_w) {
    const Index across = patches_along(l.out_width, step), down = patches_along(l.out_height, step);
    left = start(number % across), top = start(number / across % down), image = number / across / down;
  }
  Index start(Index at) const { return step == 1 ? 4 * at : at / step * 4 * step + at % step; }

  Index image, top, left, step;
};

// Some channels of a dense channels-last image that is surrounded by zeros.
struct Slab {
  const float *values, *zeros;
  Index height, width, pixel_step, count;

  const float* pixel(Index image, Index y, Index x) const {
    const bool inside = y >= 0 && y < height && x >= 0 && x < width;
    return inside ? values + ((image * height + y) * width + x) * pixel_step : zeros;
  }
};

// Takes a square of pixels to the points. Each point gets a row of whole vectors, and those are `pitch` apart.
// Calls note(channel, peaks) with the largest magnitudes of each vector of channels.
template <int Side, void (*Map)(const Vector (&)[Side], Vector (&)[6]), typename Note>
void to_points(const Slab& slab, Index image, Index top, Index left, float* to, Index pitch, const Note& note,
               Index step = 1) {
  const float* pixels[Side][Side];
  for (int y = 0; y < Side; ++y)
    for (int x = 0; x < Side; ++x) pixels[y][x] = slab.pixel(image, top + y * step, left + x * step);
  for_each_vector(slab.count, [&](Index c, Index lanes) RELIGHT_LAMBDA {
    Vector peaks[2] = {};  // One chain of comparisons would take longer than the transform.
    transform<Side, 6, Map>(
        [&](int y, int x) RELIGHT_LAMBDA {
          const Vector value = load(pixels[y][x] + c, lanes);
          peaks[y % 2] = raise_peak(peaks[y % 2], value);
          return value;
        },
        [=](int y, int x, Vector value) RELIGHT_LAMBDA { store(to + (y * 6 + x) * pitch + c, value); });
    note(c, raise_peak(peaks[0], peaks[1]));
  });
}

template <typename Note>
void enter(const Layer& l, const Slab& data, const Patch& patch, float* to, Index pitch, const Note& note) {
  to_points<6, inputs_to_points>(data, patch.image, patch.top - l.pad_h, patch.left - l.pad_w, to, pitch, note,
                                 patch.step);
}

}  // namespace relight::winograd
