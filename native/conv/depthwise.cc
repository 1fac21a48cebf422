// A convolution with one filter for each channel. Memory is the limit, so padding is skipped and not copied.
#include "conv/squares.h"

namespace relight {

// Like relight_convolve, with weights that are [kernel_h][kernel_w][channel].
Status relight_convolve_depthwise(const Layer* layer, const float* data, const float* weights, const float* bias,
                                  Operands operands, float* out, int threads) {
  const Index channels = layer->channels, input_row = layer->dilate_h * layer->width * channels;
  const Index input_column = layer->dilate_w * channels, weight_row = layer->kernel_w * channels;
  const Output output = Output::of(out, layer->epilogue, operands);
  if (has_square_windows(*layer)) {
    const Image image(*layer, data, 0, 0, threads);
    if (!image.values) return Status::kNoMemory;
    for_each_line(*layer, output, threads, [&](const Layer& l, Index number) {
      convolve_squares(l, image.values, weights, bias, number,
                       [&](const auto& compute, Index first, Index) { compute(output, first * channels); });
    });
    return Status::kDone;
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
