// A convolution as a matrix product, shared out among the threads.
//
// The inputs of an output pixel lie at fixed distances from a corner. So the rows of the product are read where they
// lie, with no im2col.
#pragma once

#include "gemm/skipping.h"

namespace relight {

// Dense images of words, with their padding. Their channels come last, unless they are planar.
struct Words {
  const float* values;  // Null if there was no memory for them.
  Index height, width;
  bool is_planar = false;
};

// For each band of rows, calls start(rows), and then what that returns as (panel, sums, place in the output) for every
// `grain` panels. The layer counts its channels in words. See relight_convolve for the weights and biases.
template <typename Start>
Status for_each_band(const Layer& l, const Words& image, const float* weights, const float* bias, Index grain,
                     int threads, const Start& start) {
  constexpr Index kInputBytes = 160 << 10;  // A task's share of the input, which should stay in the L2 cache.
  const Index group_channels = l.channels / l.groups, group_filters = l.filters / l.groups;
  const Index depth = l.kernel_h * l.kernel_w * group_channels, pixels = l.batch * l.out_height * l.out_width;
  const Index group_panels = ceil_div(group_filters, kPanel), panels = l.groups * group_panels;
  const Index pitch = pitch_for(group_filters);
  const Index area = image.height * image.width, pixel_step = image.is_planar ? 1 : l.channels;
  const Scratch<Index> offsets(depth);
  if (!image.values || !offsets) return Status::kNoMemory;
  for (Index y = 0, k = 0; y < l.kernel_h; ++y)
    for (Index x = 0; x < l.kernel_w; ++x)
      for (Index c = 0, tap = (y * l.dilate_h * image.width + x * l.dilate_w) * pixel_step; c < group_channels; ++c)
        offsets[k++] = tap + c * (image.is_planar ? area : 1);

  // A task is a band of pixels and a range of panels. Bands are cut to fit the cache, and panels are
  // shared out only if the bands are too few, or the weights are the larger thing to read twice.
  const Index pixel_bytes = l.channels * std::min(l.stride_h * l.stride_w, l.kernel_h * l.kernel_w) * sizeof(float);
  const Index band = std::clamp<Index>(kInputBytes / pixel_bytes / kTileRows * kTileRows, 16 * kTileRows, kMaxBand);
  const Index wanted = threads > 1 ? threads * kTasksPerThread : 1;
  const bool by_pixels = pixels > l.filters;
  Index bands = ceil_div(pixels, band);
  if (by_pixels) bands = std::max(bands, std::min(wanted, ceil_div(pixels, 2 * kTileRows)));
  const Index grains = ceil_div(panels, grain);
  Index ranges = std::min(grains, by_pixels ? ceil_div(wanted, bands) : wanted);
  // A few panels that the threads cannot share evenly are cut by pixels too.
  if (!by_pixels && (bands * grains % threads || panels % grain) && grains < 4 * wanted &&
      pixels >= 3 * kTileRows * threads)
    bands = ceil_div(bands, threads) * threads, ranges = grains;

  parallel_for(bands * ranges, threads, [&](Index task) {
    const Index strip = by_pixels ? task / ranges : task % bands, range = by_pixels ? task % ranges : task / bands;
    const Index first = cut(pixels, bands, strip), count = cut(pixels, bands, strip + 1) - first;
    const float* corners[kMaxBand];
    alignas(64) float sums[kMaxBand * kWide];
    Index x = first % l.out_width, y = first / l.out_width % l.out_height, n = first / l.out_width / l.out_height;
    for (Index at = 0; at < count; x = 0) {
      const float* corner =
          image.values + n * area * l.channels + (y * l.stride_h * image.width + x * l.stride_w) * pixel_step;
      const Index step = l.stride_w * pixel_step;
      for (const Index end = std::min(count, at + l.out_width - x); at < end; corner += step) corners[at++] = corner;
      if (++y == l.out_height) y = 0, ++n;
    }
    const auto multiply_by = start(Rows{corners, count, offsets, depth});
    for (Index p = cut(grains, ranges, range) * grain, group = 0; p < cut(grains, ranges, range + 1) * grain;
         p += grain) {
      if (const Index skipped = p / group_panels - group) {
        for (Index at = 0; at < count; ++at) corners[at] += skipped * group_channels;
        group += skipped;
      }
      const Index offset = p % group_panels * kPanel;
      const Panel panel{weights + p * depth * pitch, bias + p * kPanel,
                        std::min(grain * kPanel, group_filters - offset), weights + panels * depth * pitch, pitch};
      multiply_by(panel, Sums{sums, kWide}, first * l.filters + group * group_filters + offset);
    }
  });
  return Status::kDone;
}

}  // namespace relight
