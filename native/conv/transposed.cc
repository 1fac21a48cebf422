// A transposed convolution, which is also a convolution's gradient for its data.
//
// The output is made of cells of stride_h by stride_w pixels. Pixels at the same place in their cells meet the same
// taps, so for each such place and tap there is one matrix product, and no output is written twice.
#include <numeric>

#include "gemm/skipping.h"

namespace relight {
namespace {

// Some cells, counted through all the images.
struct Cells {
  Cells(const Layer& l, Range range) : count(range.count) {
    const Index across = ceil_div(l.out_width, l.stride_w), down = ceil_div(l.out_height, l.stride_h);
    Index x = range.first % across, y = range.first / across % down, n = range.first / across / down;
    for (Index at = 0; at < count; ++at) {
      images[at] = n, ys[at] = y, xs[at] = x;
      if (++x == across) x = 0, ++y;
      if (y == down) y = 0, ++n;
    }
  }

  // Returns the number of the pixel at a place in a cell, or -1 if that is past the output's edge.
  Index pixel(const Layer& l, Index at, Index down, Index across) const {
    const Index y = ys[at] * l.stride_h + down, x = xs[at] * l.stride_w + across;
    return y < l.out_height && x < l.out_width ? (images[at] * l.out_height + y) * l.out_width + x : -1;
  }

  const Index count;
  Index images[kMaxBand], ys[kMaxBand], xs[kMaxBand];
};

// Sums the pixels at one place in each cell. A tap that falls outside the image reads `zeros`.
void sum_place(const Layer& l, const Cells& cells, Index down, Index across, const float* image, const float* zeros,
               const Index* offsets, bool skips, Panel panel, float* sums) {
  const Index depth = l.channels / l.groups;
  const float* const weights = panel.weights;
  for (Index tap_y = 0; tap_y < l.kernel_h; ++tap_y) {
    const Index dy = down + l.pad_h - tap_y * l.dilate_h;
    for (Index tap_x = 0; dy % l.stride_h == 0 && tap_x < l.kernel_w; ++tap_x) {
      const Index dx = across + l.pad_w - tap_x * l.dilate_w;
      if (dx % l.stride_w) continue;
      const float* corners[kMaxBand];
      bool meets_image = false;
      for (Index at = 0, below = dy / l.stride_h, right = dx / l.stride_w; at < cells.count; ++at) {
        const Index y = cells.ys[at] + below, x = cells.xs[at] + right;
        const bool is_inside = y >= 0 && y < l.height && x >= 0 && x < l.width;
        corners[at] = is_inside ? image + ((cells.images[at] * l.height + y) * l.width + x) * l.channels : zeros;
        meets_image |= is_inside;
      }
      if (skips && !meets_image) continue;
      panel.weights = weights + (tap_y * l.kernel_w + tap_x) * depth * panel.pitch;
      const SparseRows rows({corners, cells.count, offsets, depth}, skips ? depth : 0);
      rows.multiply(panel, l.kernel_h * l.kernel_w * depth * panel.pitch, {sums, kWide}, nullptr);
      panel.bias = nullptr;
    }
  }
  for (Index at = 0; panel.bias && at < cells.count; ++at) std::copy_n(panel.bias, panel.count, sums + at * kWide);
}

// Evaluates the epilogue's expression on some filters of the cells, a piece of a line at a time.
void finish(const Layer& l, const Cells& cells, const Output& output, Index filter, Index filters) {
  for (Index begin = 0, end; output.has_expression() && begin < cells.count; begin = end) {
    for (end = begin + 1; end < cells.count && cells.xs[end];) ++end;
    const Index width = std::min((end - begin) * l.stride_w, l.out_width - cells.xs[begin] * l.stride_w);
    for (Index down = 0; down < l.stride_h; ++down)
      if (const Index pixel = cells.pixel(l, begin, down, 0); pixel >= 0)
        output.finish(pixel * l.filters + filter, width, filters);
  }
}

}  // namespace

// Takes what relight_convolve does.
Status relight_convolve_transposed(const Layer* layer, const float* data, const float* weights, const float* bias,
                                   Operands operands, float* out, int threads) {
  const Layer& l = *layer;
  const Index depth = l.channels / l.groups, group_filters = l.filters / l.groups, taps = l.kernel_h * l.kernel_w;
  const Index group_panels = ceil_div(group_filters, kPanel), panels = l.groups * group_panels;
  const Index count = l.batch * ceil_div(l.out_height, l.stride_h) * ceil_div(l.out_width, l.stride_w);
  const Image image(l, data, 0, 0, threads);
  const Scratch<float> zeros(depth);
  const Scratch<Index> offsets(depth);
  if (!image.values || !zeros || !offsets) return Status::kNoMemory;
  std::fill_n(+zeros, depth, 0.0f);
  std::iota(+offsets, offsets + depth, 0);
  if (count * l.filters * depth * taps < kSerialWork) threads = 1;
  const Index pitch = pitch_for(group_filters);
  const bool skips = may_skip(l, bias);
  const Index grain = skips ? kWidePanels : 1, grains = ceil_div(panels, grain);
  Index bands = ceil_div(count, kMaxBand);
  if (grains % threads || panels % grain) bands = std::min(count, ceil_div(bands, threads) * threads);

  const Output output = Output::of(out, l.epilogue, operands);
  const bool by_pixels = count > l.filters;  // Whether the image, and not the weights, is the larger to read twice.
  parallel_for(bands * grains, threads, [&](Index task) {
    const Index p = (by_pixels ? task % grains : task / bands) * grain, group = p / group_panels;
    const Index offset = p % group_panels * kPanel, filter = group * group_filters + offset;
    const Cells cells(l, {count, bands, by_pixels ? task / grains : task % bands});
    const Panel panel{weights + p * taps * depth * pitch, bias + p * kPanel,
                      std::min(grain * kPanel, group_filters - offset), weights + panels * taps * depth * pitch, pitch};
    alignas(64) float sums[kMaxBand * kWide];
    for (Index down = 0; down < l.stride_h; ++down)
      for (Index across = 0; across < l.stride_w; ++across) {
        sum_place(l, cells, down, across, image.values + group * depth, zeros, offsets, skips, panel, sums);
        for (Index at = 0; at < cells.count; ++at)
          if (const Index pixel = cells.pixel(l, at, down, across); pixel >= 0)
            output.put_run(pixel * l.filters + filter, sums + at * kWide, panel.count);
      }
    finish(l, cells, output, filter, panel.count);
  });
  return Status::kDone;
}
RELIGHT_EXPORT(relight_convolve_transposed);

}  // namespace relight
