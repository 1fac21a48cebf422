// A convolution with one filter for each channel. Memory is the limit, so padding is skipped and not copied.
#include "conv/windows.h"

namespace relight {
namespace {

// The windows of one line of the output.
struct Line {
  const float *corner, *weights, *bias;  // `corner` is at the top left of the first window, perhaps in the padding.
  Index channels, row_step;
  Taps rows;
};

// `Run` square windows with no gaps, side by side, which share their loads of the weights and of the pixels. `inside`
// has a bit for each column under them that is not padding.
template <int Side, int Stride, int Run, bool HasPadding>
void convolve_run(const Line& shared, Index left, unsigned inside, const Output& output, Index first, Index count) {
  constexpr int kSpan = (Run - 1) * Stride + Side;
  alignas(64) static constexpr float kPadding[kLanes] = {};
  const Line line = shared;
  const Index channels = line.channels;
  output.with_put([&](const auto& put) RELIGHT_LAMBDA {
    for_each_vector(channels, [&](Index c, Index lanes) RELIGHT_LAMBDA {
      Vector sums[Run];
      std::fill_n(sums, Run, load(line.bias + c, lanes));
      const float* taps = line.weights + line.rows.begin * Side * channels + c;
#pragma GCC unroll 1
      for (Index y = line.rows.begin; y < line.rows.end; ++y) {
        const float* pixel = line.corner + y * line.row_step + left * channels + c;
        Vector weights[Side];
#pragma GCC unroll 5
        for (int tap = 0; tap < Side; ++tap, taps = stepped(taps, channels)) weights[tap] = load(taps, lanes);
#pragma GCC unroll 20
        for (int at = 0; at < kSpan; ++at, pixel = stepped(pixel, channels)) {
          const Vector input = load(!HasPadding || inside >> at & 1 ? pixel : kPadding, lanes);
#pragma GCC unroll 5
          for (int tap = at % Stride; tap < Side; tap += Stride)
            if (tap <= at && at - tap < Run * Stride) sums[(at - tap) / Stride] += input * weights[tap];
        }
      }
#pragma GCC unroll 16
      for (Index at = 0, place = first + c; at < Run; ++at, place = stepped(place, channels))
        if (!HasPadding || at < count) put(place, sums[at], lanes);
    });
  });
}

template <int Side, int Stride>
Status convolve_squares(const Layer& layer, const float* data, const float* weights, const float* bias,
                        const Output& output, int threads) {
  constexpr int kRun = 7, kSpan = (kRun - 1) * Stride + Side;
  const Image image(layer, data, 0, 0, threads);
  if (!image.values) return Status::kNoMemory;
  for_each_line(layer, output, threads, [&](const Layer& l, Index number) RELIGHT_LAMBDA {
    const Index top = number % l.out_height * Stride - l.pad_h, row_step = l.width * l.channels;
    const float* corner = image.values + (number / l.out_height * l.height + top) * row_step;
    const Line line{corner, weights, bias, l.channels, row_step, {top, l.height, Side, 1}};
    for (Index x = 0, left = -l.pad_w; x < l.out_width; x += kRun, left += kRun * Stride) {
      const Index begin = std::clamp<Index>(-left, 0, kSpan), end = std::clamp<Index>(l.width - left, begin, kSpan);
      const auto run =
          end - begin == kSpan ? convolve_run<Side, Stride, kRun, false> : convolve_run<Side, Stride, kRun, true>;
      run(line, left, (1u << end) - (1u << begin), output, (number * l.out_width + x) * l.channels, l.out_width - x);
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
