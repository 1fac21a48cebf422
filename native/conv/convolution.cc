// A convolution with its bias and its epilogue.
//
// The inputs of an output pixel lie at fixed distances from a corner. So the convolution is a matrix
// product whose rows are read where they lie, with no im2col.
#include "gemm/skipping.h"

namespace relight {
namespace {

constexpr Index kInputBytes = 160 << 10;  // A task's share of the input, which should stay in the L2 cache.

}  // namespace

Status relight_convolve_transposed(const Layer*, const float*, const float*, const float*, Operands, float*, int);

Index relight_panel_width() { return kPanel; }
RELIGHT_EXPORT(relight_panel_width);

Index relight_panel_pitch(Index filters) { return pitch_for(filters); }
RELIGHT_EXPORT(relight_panel_pitch);

// Weights are [group][panel][kernel_h][kernel_w][channel][pitch], and biases [group][panel][kPanel]; see may_skip.
// `out` is channels-last. No size may be zero.
Status relight_convolve(const Layer* layer, const float* data, const float* weights, const float* bias,
                        Operands operands, float* out, int threads) {
  const Layer& l = *layer;
  const Index group_channels = l.channels / l.groups, group_filters = l.filters / l.groups;
  const Index depth = l.kernel_h * l.kernel_w * group_channels, pixels = l.batch * l.out_height * l.out_width;
  const Index group_panels = ceil_div(group_filters, kPanel), panels = l.groups * group_panels;
  const Index pitch = pitch_for(group_filters), padded = (l.height + 2 * l.pad_h) * (l.width + 2 * l.pad_w);
  if (l.stride_h == 1 && l.stride_w == 1 && group_channels >= 4 * kLanes && padded > 2 * l.height * l.width) {
    // The transpose of a convolution whose taps run backwards is this one, and that kernel copies no padding.
    Layer turned = l;
    turned.pad_h *= -1, turned.pad_w *= -1, turned.dilate_h *= -1, turned.dilate_w *= -1;
    return relight_convolve_transposed(&turned, data, weights, bias, operands, out, threads);
  }
  // A picture that comes as a few planes is read as it is, since moving so few channels together is slow.
  const bool is_planar = l.channels <= 8 && l.column_stride == 1 && l.channel_stride > 1 && l.groups == 1 &&
                         (l.batch == 1 || l.batch_stride == l.channels * l.channel_stride);
  if (pixels * l.filters * depth < kSerialWork) threads = 1;
  Layer planes = l;
  planes.batch *= l.channels, planes.channels = 1, planes.batch_stride = l.channel_stride;
  const Image image(is_planar ? planes : l, data, l.pad_h, l.pad_w, threads);
  const Index area = image.height * image.width, pixel_step = is_planar ? 1 : l.channels;
  const Scratch<Index> offsets(depth);
  if (!image.values || !offsets) return Status::kNoMemory;
  for (Index y = 0, k = 0; y < l.kernel_h; ++y)
    for (Index x = 0; x < l.kernel_w; ++x)
      for (Index c = 0, tap = (y * l.dilate_h * image.width + x * l.dilate_w) * pixel_step; c < group_channels; ++c)
        offsets[k++] = tap + c * (is_planar ? area : 1);

  // A task is a band of pixels and a range of panels. Bands are cut to fit the cache, and panels are
  // shared out only if the bands are too few, or the weights are the larger thing to read twice.
  const Index pixel_bytes = l.channels * std::min(l.stride_h * l.stride_w, l.kernel_h * l.kernel_w) * sizeof(float);
  const Index band = std::clamp<Index>(kInputBytes / pixel_bytes / kTileRows * kTileRows, 16 * kTileRows, kMaxBand);
  const Index wanted = threads > 1 ? threads * kTasksPerThread : 1;
  const bool by_pixels = pixels > l.filters;
  Index bands = ceil_div(pixels, band);
  if (by_pixels) bands = std::max(bands, std::min(wanted, ceil_div(pixels, 2 * kTileRows)));
  const Index span = !is_planar && may_skip(l, bias) ? l.channels * (l.dilate_w == 1 ? l.kernel_w : 1) : 0;
  const Index grain = span ? kWidePanels : 1, grains = ceil_div(panels, grain);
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
    const SparseRows rows({corners, count, offsets, depth}, span);
    for (Index p = cut(grains, ranges, range) * grain, group = 0; p < cut(grains, ranges, range + 1) * grain;
         p += grain) {
      if (const Index skipped = p / group_panels - group) {
        for (Index at = 0; at < count; ++at) corners[at] += skipped * group_channels;
        group += skipped;
      }
      const Index offset = p % group_panels * kPanel;
      const Panel panel{weights + p * depth * pitch, bias + p * kPanel,
                        std::min(grain * kPanel, group_filters - offset), weights + panels * depth * pitch, pitch};
      const Place place{Output::of(out, l.epilogue, operands), first * l.filters + group * group_filters + offset,
                        l.filters};
      rows.multiply(panel, depth * pitch, {sums, kWide}, &place);
    }
  });
  return Status::kDone;
}
RELIGHT_EXPORT(relight_convolve);

}  // namespace relight
