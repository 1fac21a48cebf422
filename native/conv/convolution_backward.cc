// A convolution of one group whose weights are not prepared, and its two gradients, each as one matrix product.
// Weights and their gradients are [filter][channel][kernel_h][kernel_w]. `out_grad` is dense and channels-last.
#include "conv/convolution_backward.h"

#include "conv/windows.h"
#include "gemm/matmul.h"

namespace relight {
namespace {

// Where each output pixel's window starts in a padded image.
void list_windows(const Layer& l, const Image& image, Index* to) {
  for (Index n = 0; n < l.batch; ++n)
    for (Index y = 0; y < l.out_height; ++y)
      for (Index x = 0; x < l.out_width; ++x)
        *to++ = ((n * image.height + y * l.stride_h) * image.width + x * l.stride_w) * l.channels;
}

// Where each tap of each channel lies in a window, listed at to[tap * tap_step + channel * channel_step].
void list_taps(const Layer& l, const Image& image, Index tap_step, Index channel_step, Index* to) {
  for (Index y = 0; y < l.kernel_h; ++y)
    for (Index x = 0; x < l.kernel_w; ++x, to += tap_step)
      for (Index c = 0; c < l.channels; ++c)
        to[c * channel_step] = (y * l.dilate_h * image.width + x * l.dilate_w) * l.channels + c;
}

// Where an output pixel's window lies on the images. Finding that takes divisions, which are slow.
struct Footprint {
  Footprint() = default;
  Footprint(const Layer& l, Index pixel) {
    const Index x = pixel % l.out_width * l.stride_w - l.pad_w, line = pixel / l.out_width;
    const Index y = line % l.out_height * l.stride_h - l.pad_h;
    corner = ((line / l.out_height * l.height + y) * l.width + x) * l.channels;
    rows = {y, l.height, l.kernel_h, 1}, columns = {x, l.width, l.kernel_w, 1};
  }

  Index corner;  // It may be in the padding.
  Taps rows, columns;
};

// Adds the columns from `left` on of one window, ordered by tap and channel, to the image under it.
void add_window(const Layer& l, const Footprint& window, const float* sums, Index left, Index count, float* out) {
  const Index span = l.kernel_w * l.channels;
  for (Index row = window.rows.begin; row < window.rows.end && row * span < left + count; ++row) {
    const Index begin = std::max(left, row * span + window.columns.begin * l.channels);
    const Index end = std::min(left + count, row * span + window.columns.end * l.channels);
    if (begin >= end) continue;
    float* to = out + (window.corner + row * l.width * l.channels + begin - row * span);
    Output{to, to}.put_run(0, sums + (begin - left), end - begin);
  }
}

}  // namespace

Status relight_convolve_unpacked(const Layer* layer, const float* data, const float* weights, const float* bias,
                                 Operands operands, float* out, int threads) {
  const Layer& l = *layer;
  const Index taps = l.kernel_h * l.kernel_w, depth = taps * l.channels, pixels = l.batch * l.out_height * l.out_width;
  const Image image(l, data, l.pad_h, l.pad_w, threads);
  const Scratch<Index> windows(pixels), offsets(depth);
  if (!image.values || !windows || !offsets) return Status::kNoMemory;
  list_windows(l, image, windows);
  list_taps(l, image, 1, taps, offsets);
  return multiply({pixels,
                   depth,
                   l.filters,
                   {image.values, windows, offsets},
                   {weights, 1, depth},
                   bias,
                   Output::of(out, l.epilogue, operands)},
                  threads);
}
RELIGHT_EXPORT(relight_convolve_unpacked);

Status relight_weight_gradient(const Layer* layer, const float* data, const float* out_grad, float* out, int threads) {
  const Layer& l = *layer;
  const Index taps = l.kernel_h * l.kernel_w, rows = taps * l.channels, pixels = l.batch * l.out_height * l.out_width;
  const Image image(l, data, l.pad_h, l.pad_w, threads);
  const Scratch<Index> windows(pixels), offsets(rows);
  const Scratch<float> sums(rows * l.filters);
  if (!image.values || !windows || !offsets || !sums) return Status::kNoMemory;
  list_windows(l, image, windows);
  list_taps(l, image, l.channels, 1, offsets);  // Adjacent rows then read one cache line.
  const Status status = multiply(
      {rows, pixels, l.filters, {image.values, offsets, windows}, {out_grad, l.filters, 1}, nullptr, {sums}}, threads);
  if (status != Status::kDone) return status;
  parallel_for(ceil_div(l.filters, kPanel), rows * l.filters < kSerialWork ? 1 : threads, [&](Index panel) {
    const Index first = panel * kPanel;
    auto column = [&](Index at) { return sums + (at % taps * l.channels + at / taps) * l.filters + first; };
    copy_columns(column, std::min(kPanel, l.filters - first), rows, out + first * rows, rows);
  });
  return Status::kDone;
}
RELIGHT_EXPORT(relight_weight_gradient);

// Each pixel's out_grad times the weights is a window, which is added to the image. Windows overlap, so a task takes
// whole images. The layer may not be dilated, and takes no bias. Its epilogue is applied to the gradient.
Status relight_data_gradient(const Layer* layer, const float* out_grad, const float* weights, const float*,
                             Operands operands, float* out, int threads) {
  const Layer& l = *layer;
  const Index taps = l.kernel_h * l.kernel_w, columns = taps * l.channels, panels = ceil_div(columns, kPanel);
  const Index area = l.out_height * l.out_width, size = l.height * l.width * l.channels;
  if (l.batch * area * columns * l.filters < 16 * kSerialWork) threads = 1;
  const Scratch<float> packed(panels * l.filters * kPanel), lines(threads * panels * kPanel);
  const Scratch<Index> offsets(l.filters);
  if (!packed || !lines || !offsets) return Status::kNoMemory;
  parallel_for(threads, threads, [&](Index part) {
    float* line = lines + part * panels * kPanel;
    std::fill_n(line, panels * kPanel, 0.0f);
    for (Index f = cut(l.filters, threads, part); f < cut(l.filters, threads, part + 1); ++f) {
      offsets[f] = f;
      copy_matrix({weights + f * columns, 1, taps}, taps, l.channels, line, l.channels);
      copy_matrix({line, kPanel, 1}, panels, kPanel, packed + f * kPanel, l.filters * kPanel);
    }
  });

  const Output output = Output::of(out, l.epilogue, operands);
  const Index tasks = std::min(l.batch, ceil_div(ceil_div(l.batch * area, kMaxBand), threads) * threads);
  parallel_for(tasks, threads, [&](Index task) {
    const Range images(l.batch, tasks, task);
    const float* residual = output.residual;
    if (!residual) std::fill_n(out + images.first * size, images.count * size, 0.0f);
    if (residual && residual != out)
      std::copy_n(residual + images.first * size, images.count * size, out + images.first * size);
    for (Index band = 0, bands = ceil_div(images.count * area, kMaxBand); band < bands; ++band) {
      const Range pixels(images.count * area, bands, band);
      const Index first = images.first * area + pixels.first;
      const float* corners[kMaxBand];
      alignas(64) float sums[kMaxBand * kPanel];
      Footprint windows[kMaxBand];
      for (Index at = 0; at < pixels.count; ++at)
        corners[at] = out_grad + (first + at) * l.filters, windows[at] = {l, first + at};
      for (Index left = 0; left < columns; left += kPanel) {
        const Panel panel{packed + left * l.filters, kZeros, std::min(kPanel, columns - left)};
        multiply({corners, pixels.count, offsets, l.filters}, panel, {sums, kPanel}, nullptr);
        for (Index at = 0; at < pixels.count; ++at)
          add_window(l, windows[at], sums + at * kPanel, left, panel.count, out);
      }
    }
    if (!output.activation.is_none())
      Output{out, nullptr, output.activation}.put_run(images.first * size, out + images.first * size,
                                                      images.count * size);
    output.finish(images.first * size, images.count * l.height * l.width, l.channels);
  });
  return Status::kDone;
}
RELIGHT_EXPORT(relight_data_gradient);

}  // namespace relight
