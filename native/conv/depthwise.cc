// A convolution with one filter for each channel. Memory is the limit, so padding is skipped and not copied.
#include "conv/windows.h"

namespace relight {
namespace {

// Square windows with no gaps, a few at a time, so that they share their loads of the weights and of the pixels.
template <int Side, int Stride>
Status convolve_squares(const Layer& layer, const float* data, const float* weights, const float* bias,
                        const Output& shared, int threads) {
  constexpr int kRun = kLanes == 16 ? 7 : 4, kSpan = (kRun - 1) * Stride + Side;
  const Image image(layer, data, 0, 0, threads);
  const Scratch<float> zeros(layer.channels);
  if (!image.values || !zeros) return Status::kNoMemory;
  std::fill_n(+zeros, layer.channels, 0.0f);
  for_each_line(layer, shared, threads, [&](const Layer& l, Index line) RELIGHT_LAMBDA {
    const Output output = shared;
    const Index top = line % l.out_height * Stride - l.pad_h, channels = l.channels;
    const Index first_row = line / l.out_height * l.height;
    for (Index x = 0; x < l.out_width; x += kRun) {
      const float* pixels[Side][kSpan];
      for (Index y = top, left = x * Stride - l.pad_w; y < top + Side; ++y)
        for (Index at = 0; at < kSpan; ++at) {
          const bool inside = y >= 0 && y < l.height && left + at >= 0 && left + at < l.width;
          pixels[y - top][at] = inside ? image.values + ((first_row + y) * l.width + left + at) * channels : zeros;
        }
      for_each_vector(channels, [&, count = l.out_width - x](Index c, Index lanes) RELIGHT_LAMBDA {
        Vector sums[kRun];
        std::fill_n(sums, kRun, load(bias + c, lanes));
#pragma GCC unroll 5
        for (int y = 0; y < Side; ++y) {
          Vector inputs[kSpan];
#pragma GCC unroll 20
          for (int at = 0; at < kSpan; ++at) inputs[at] = load(pixels[y][at] + c, lanes);
#pragma GCC unroll 5
          for (int tap = 0; tap < Side; ++tap) {
            const Vector weight = load(weights + (y * Side + tap) * channels + c, lanes);
#pragma GCC unroll 8
            for (int at = 0; at < kRun; ++at) sums[at] += inputs[at * Stride + tap] * weight;
          }
        }
        // With a test for each sum, the compiler would put off each until its test, and they would not overlap.
        const Index first = (line * l.out_width + x) * channels + c;
        if (count >= kRun) {
#pragma GCC unroll 8
          for (int at = 0; at < kRun; ++at) output.put(first + at * channels, sums[at], lanes);
          return;
        }
        float spare[kRun][kLanes];
#pragma GCC unroll 8
        for (int at = 0; at < kRun; ++at) store(spare[at], sums[at]);
#pragma GCC unroll 1
        for (Index at = 0; at < count; ++at) output.put(first + at * channels, load(spare[at]), lanes);
      });
    }
  });
  return Status::kDone;
}

}  // namespace

// Like relight_convolve, with weights that are [kernel_h][kernel_w][channel].
Status relight_convolve_depthwise(const Layer* layer, const float* data, const float* weights, const float* bias,
                                  Operands operands, float* out, int threads) {
  const Index channels = layer->channels, input_row = layer->dilate_h * layer->width * channels;
  const Index input_column = layer->dilate_w * channels, weight_row = layer->kernel_w * channels;
  const Output output = Output::of(out, layer->epilogue, operands);
  const Layer& l = *layer;
  if (l.kernel_h == l.kernel_w && l.stride_h == l.stride_w && l.dilate_h == 1 && l.dilate_w == 1 && l.stride_h <= 2) {
    if (l.kernel_h == 3)
      return (l.stride_h == 1 ? convolve_squares<3, 1> : convolve_squares<3, 2>)(l, data, weights, bias, output,
                                                                                 threads);
    if (l.kernel_h == 5)
      return (l.stride_h == 1 ? convolve_squares<5, 1> : convolve_squares<5, 2>)(l, data, weights, bias, output,
                                                                                 threads);
  }
  return for_each_window(
      *layer, data, output, threads, [=](auto run, const Window& window, Index c, Index count) RELIGHT_LAMBDA {
        constexpr int vectors = run;
        Vector sums[vectors];
        for (int v = 0; v < vectors; ++v) sums[v] = load(bias + c + v * kLanes, count);
        for (Index row = 0; row < window.rows; ++row) {
          const float* from = window.input + c + row * input_row;
          const float* taps = weights + window.first_tap * channels + c + row * weight_row;
          for (Index column = 0; column < window.columns; ++column, from += input_column, taps += channels)
            for (int v = 0; v < vectors; ++v)
              sums[v] += load(from + v * kLanes, count) * load(taps + v * kLanes, count);
        }
#pragma GCC unroll 8
        for (int v = 0; v < vectors; ++v) output.put(window.at + c + v * kLanes, sums[v], count);
      });
}
RELIGHT_EXPORT(relight_convolve_depthwise);

}  // namespace relight
