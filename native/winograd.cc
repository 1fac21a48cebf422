// A 3x3 convolution of stride 1 by Winograd's F(4x4, 3x3), which needs a quarter of the multiplications.
//
// A patch of 6x6 inputs is taken to 36 points, at each of which the convolution is a product over the
// channels alone. The 36 sums are then taken back to 4x4 outputs. Along each axis the points are
// 0, a, -a, b, -b and infinity.
#include "product.h"

namespace relight {
namespace {

// Mirrored in relight/_kernels/winograd.py. These round less than the textbook's 1 and 2.
constexpr float kA = 0.625f, kB = 1.5f, kAA = kA * kA, kBB = kB * kB;
constexpr Index kPoints = 36, kMaxBand = 8 * kTileRows;
constexpr Index kBandBytes = 384 << 10;  // A task's transformed inputs and sums, which should stay in the L2 cache.

// Each result holds the inputs against the product of (x - p) over the other points.
RELIGHT_INLINE void to_points(const Vector (&d)[6], Vector (&at)[6]) {
  const Vector even_a = d[4] - kBB * d[2], odd_a = d[3] - kBB * d[1];
  const Vector even_b = d[4] - kAA * d[2], odd_b = d[3] - kAA * d[1];
  at[0] = d[4] - (kAA + kBB) * d[2] + kAA * kBB * d[0];
  at[1] = even_a + kA * odd_a;
  at[2] = even_a - kA * odd_a;
  at[3] = even_b + kB * odd_b;
  at[4] = even_b - kB * odd_b;
  at[5] = d[5] - (kAA + kBB) * d[3] + kAA * kBB * d[1];
}

// Output i is the sum over the points of p ** i times the value at p.
RELIGHT_INLINE void from_points(const Vector (&at)[6], Vector (&y)[4]) {
  const Vector even_a = at[1] + at[2], odd_a = at[1] - at[2], even_b = at[3] + at[4], odd_b = at[3] - at[4];
  y[0] = at[0] + even_a + even_b;
  y[1] = kA * odd_a + kB * odd_b;
  y[2] = kAA * even_a + kBB * even_b;
  y[3] = kA * kAA * odd_a + kB * kBB * odd_b + at[5];
}

// Where a patch's outputs start.
struct Patch {
  Patch(const Layer& l, Index number) {
    const Index across = ceil_div(l.out_width, 4), down = ceil_div(l.out_height, 4);
    left = number % across * 4, top = number / across % down * 4, image = number / across / down;
  }
  Index image, top, left;
};

// Transforms some channels of the 36 `pixels`, to rows that are `pitch` apart.
RELIGHT_INLINE void transform_input(const float* const* pixels, Index channel, Index count, float* to, Index pitch) {
  Vector columns[6][6], line[6], points[6];
  for (int x = 0; x < 6; ++x) {
    for (int y = 0; y < 6; ++y) line[y] = load(pixels[y * 6 + x] + channel, count);
    to_points(line, columns[x]);
  }
  for (int y = 0; y < 6; ++y) {
    for (int x = 0; x < 6; ++x) line[x] = columns[x][y];
    to_points(line, points);
    for (int x = 0; x < 6; ++x) store(to + (y * 6 + x) * pitch + channel, points[x]);
  }
}

void enter(const Layer& l, const float* image, const float* zeros, const Patch& patch, float* to, Index pitch) {
  const float* pixels[kPoints];
  for (Index y = patch.top - l.pad_h, at = 0; at < kPoints; ++y)
    for (Index x = patch.left - l.pad_w, end = x + 6; x < end; ++x) {
      const bool inside = y >= 0 && y < l.height && x >= 0 && x < l.width;
      pixels[at++] = inside ? image + ((patch.image * l.height + y) * l.width + x) * l.channels : zeros;
    }
  Index c = 0;
  for (; c + kLanes <= l.channels; c += kLanes) transform_input(pixels, c, kLanes, to, pitch);
  if (c < l.channels) transform_input(pixels, c, l.channels - c, to, pitch);
}

// Transforms the sums of some filters, and puts the outputs that fall inside the image.
RELIGHT_INLINE void transform_output(const float* sums, Vector bias, Index count, const Output& output, Index at,
                                     Index height, Index width, Index row_step, Index column_step) {
  Vector columns[6][4], line[6], outputs[4];
  for (int x = 0; x < 6; ++x) {
    for (int y = 0; y < 6; ++y) line[y] = load(sums + (y * 6 + x) * kPanel);
    from_points(line, columns[x]);
  }
  for (int y = 0; y < height; ++y) {
    for (int x = 0; x < 6; ++x) line[x] = columns[x][y];
    from_points(line, outputs);
#pragma GCC unroll 4
    for (int x = 0; x < 4; ++x)
      if (x < width) output.put(at + y * row_step + x * column_step, outputs[x] + bias, count);
  }
}

void leave(const Layer& l, const float* sums, const float* bias, const Patch& patch, Index filter, Index count,
           const Output output) {
  const Index height = std::min<Index>(4, l.out_height - patch.top), width = std::min<Index>(4, l.out_width - patch.left);
  const Index at = ((patch.image * l.out_height + patch.top) * l.out_width + patch.left) * l.filters + filter;
  const Index row_step = l.out_width * l.filters;
  Index f = 0;
  for (; f + kLanes <= count; f += kLanes)
    transform_output(sums + f, load(bias + f), kLanes, output, at + f, height, width, row_step, l.filters);
  if (f < count) transform_output(sums + f, load(bias + f), count - f, output, at + f, height, width, row_step, l.filters);
}

}  // namespace

// Like relight_convolve with one group, with weights that were transformed to a 6x6 kernel.
RELIGHT_EXPORT Status relight_convolve_winograd(const Layer* layer, const float* data, const float* weights,
                                                const float* bias, const float* residual, float* out, int threads) {
  const Layer& l = *layer;
  const Index patches = l.batch * ceil_div(l.out_height, 4) * ceil_div(l.out_width, 4), panels = ceil_div(l.filters, kPanel);
  const Index pitch = (ceil_div(l.channels, 16) | 1) * 16;  // An odd number of cache lines spreads over all the sets.
  const Image image(l, data, 0, 0, threads);
  const Scratch<Index> offsets(l.channels);
  const Scratch<float> zeros(std::max(l.channels, kPanel));
  if (!image.values || !offsets || !zeros) return Status::kNoMemory;
  for (Index c = 0; c < l.channels; ++c) offsets[c] = c;
  std::fill_n(+zeros, std::max(l.channels, kPanel), 0.0f);

  // Every band reads all the weights, so it must not be thin. Panels are shared out only if the bands are too few,
  // since each range transforms its band again.
  const Index fitting = kBandBytes / (kPoints * (pitch + kPanel) * sizeof(float));
  const Index band = std::clamp<Index>(fitting / kTileRows * kTileRows, 3 * kTileRows, kMaxBand);
  Index bands = ceil_div(patches, band);
  if (bands > 1) bands = std::min(ceil_div(bands, threads) * threads, ceil_div(patches, 2 * kTileRows));
  const Index ranges = std::min(panels, ceil_div(threads, bands));

  std::atomic<Status> status{Status::kDone};
  parallel_for(bands * ranges, threads, [&](Index task) {
    const Index first = cut(patches, bands, task / ranges), count = cut(patches, bands, task / ranges + 1) - first;
    const Scratch<float> inputs(count * kPoints * pitch), sums(count * kPoints * kPanel);
    if (!inputs || !sums) return status.store(Status::kNoMemory);
    for (Index at = 0; at < count; ++at) enter(l, image.values, zeros, {l, first + at}, inputs + at * kPoints * pitch, pitch);
    for (Index p = cut(panels, ranges, task % ranges); p < cut(panels, ranges, task % ranges + 1); ++p) {
      const Index filter = p * kPanel, filters = std::min(kPanel, l.filters - filter);
      for (Index point = 0; point < kPoints; ++point) {
        const float* corners[kMaxBand];
        for (Index at = 0; at < count; ++at) corners[at] = inputs + (at * kPoints + point) * pitch;
        const Panel panel{weights + (p * kPoints + point) * l.channels * kPanel, zeros, filters};
        multiply({corners, count, offsets, l.channels}, panel, {sums + point * kPanel, kPoints * kPanel}, nullptr);
      }
      for (Index at = 0; at < count; ++at)
        leave(l, sums + at * kPoints * kPanel, bias + filter, {l, first + at}, filter, filters, Output(l, out, residual));
    }
  });
  return status;
}

}  // namespace relight
