// The loop of a depthwise convolution with the usual windows, for data of any type.
#pragma once

#include "conv/windows.h"

namespace relight {

// The windows of one line of the output.
template <typename T>
struct Line {
  const T* corner;  // At the top left of the first window, perhaps in the padding.
  const float *weights, *bias;
  Index channels, row_step;
  Taps rows;
};

// `Run` square windows with no gaps, side by side, which share their loads of the weights and of the pixels. `inside`
// has a bit for each column under them that is not padding.
template <typename T, int Side, int Stride, int Run, bool HasPadding>
void convolve_run(const Line<T>& shared, Index left, unsigned inside, const Output& output, Index first, Index count) {
  constexpr int kSpan = (Run - 1) * Stride + Side;
  alignas(64) static constexpr T kPadding[kLanes] = {};
  const Line<T> line = shared;
  const Index channels = line.channels;
  output.with_put([&](const auto& put) RELIGHT_LAMBDA {
    for_each_vector(channels, [&](Index c, Index lanes) RELIGHT_LAMBDA {
      Vector sums[Run];
      std::fill_n(sums, Run, load(line.bias + c, lanes));
      const float* taps = line.weights + line.rows.begin * Side * channels + c;
#pragma GCC unroll 1
      for (Index y = line.rows.begin; y < line.rows.end; ++y) {
        const T* pixel = line.corner + y * line.row_step + left * channels + c;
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

constexpr int kSquareRun = 7;

// Computes one line of the output, counting through all the images. For each run of it, calls emit(compute, first
// pixel, pixels), which must call compute(output, place).
template <typename T, int Side, int Stride, typename Emit>
void convolve_line(const Layer& l, const T* image, const float* weights, const float* bias, Index number,
                   const Emit& emit) {
  constexpr int kRun = kSquareRun, kSpan = (kRun - 1) * Stride + Side;
  const Index top = number % l.out_height * Stride - l.pad_h, row_step = l.width * l.channels;
  const T* corner = image + (number / l.out_height * l.height + top) * row_step;
  const Line<T> line{corner, weights, bias, l.channels, row_step, {top, l.height, Side, 1}};
  for (Index x = 0, left = -l.pad_w; x < l.out_width; x += kRun, left += kRun * Stride) {
    const Index begin = std::clamp<Index>(-left, 0, kSpan), end = std::clamp<Index>(l.width - left, begin, kSpan);
    const auto run =
        end - begin == kSpan ? convolve_run<T, Side, Stride, kRun, false> : convolve_run<T, Side, Stride, kRun, true>;
    const Index count = std::min<Index>(kRun, l.out_width - x);
    emit([&](const Output& output, Index place) { run(line, left, (1u << end) - (1u << begin), output, place, count); },
         number * l.out_width + x, count);
  }
}

// Whether a layer's windows are those of `convolve_line`.
inline bool has_square_windows(const Layer& l) {
  const bool is_even = l.kernel_h == l.kernel_w && l.stride_h == l.stride_w && l.dilate_h == 1 && l.dilate_w == 1;
  return is_even && l.stride_h <= 2 && (l.kernel_h == 3 || l.kernel_h == 5);
}

template <typename T, typename Emit>
void convolve_squares(const Layer& l, const T* image, const float* weights, const float* bias, Index number,
                      const Emit& emit) {
  const auto small = l.stride_h == 1 ? convolve_line<T, 3, 1, Emit> : convolve_line<T, 3, 2, Emit>;
  const auto large = l.stride_h == 1 ? convolve_line<T, 5, 1, Emit> : convolve_line<T, 5, 2, Emit>;
  (l.kernel_h == 3 ? small : large)(l, image, weights, bias, number, emit);
}

}  // namespace relight
