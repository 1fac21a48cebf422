// A convolution with so few filters that they would leave a vector nearly empty, such as the last layer of a generator.
// Here the lanes hold channels, and are added up at the end.
#include "base/functions.h"
#include "conv/layer.h"

namespace relight {
namespace {

constexpr int kPixels = kLanes == 16 ? 6 : 3, kFilters = 4;

// Sums `count` pixels of a line, whose first window starts at `corner`, for `Filters` filters.
template <int Filters>
void convolve_pixels(const Layer& l, Index row_step, const float* corner, Index count, const float* weights,
                     const float* bias, const Output& output, Index at) {
  const Index taps_at_once = l.dilate_w == 1 ? l.kernel_w : 1, span = taps_at_once * l.channels;
  const Index depth = l.kernel_h * l.kernel_w * l.channels;
  Index starts[kPixels];
  for (Index p = 0; p < kPixels; ++p) starts[p] = std::min(p, count - 1) * l.stride_w * l.channels;
  Vector sums[kPixels][Filters] = {};
  for (Index y = 0; y < l.kernel_h; ++y)
    for (Index x = 0; x < l.kernel_w; x += taps_at_once, weights += span) {
      const float* from = corner + y * l.dilate_h * row_step + x * l.dilate_w * l.channels;
      for_each_vector(span, [&](Index k, Index lanes) RELIGHT_LAMBDA {
        Vector taps[Filters];
        for (int f = 0; f < Filters; ++f) taps[f] = load(weights + f * depth + k, lanes);
#pragma GCC unroll 6
        for (int p = 0; p < kPixels; ++p) {
          const Vector input = load(from + starts[p] + k, lanes);
          for (int f = 0; f < Filters; ++f) sums[p][f] += input * taps[f];
        }
      });
    }
#pragma GCC unroll 6
  for (int p = 0; p < kPixels; ++p) {
    Vector totals{};
    for (int f = 0; f < Filters; ++f) totals[f] = join_lanes(sums[p][f], [](auto a, auto b) { return a + b; });
    if (p < count) output.put(at + p * l.filters, totals + load(bias, Filters), Filters);
  }
}

}  // namespace

// Like relight_convolve for one group, with weights that are [filter][kernel_h][kernel_w][channel].
Status relight_convolve_thin(const Layer* layer, const float* data, const float* weights, const float* bias,
                             Operands operands, float* out, int threads) {
  constexpr std::array kernels{convolve_pixels<1>, convolve_pixels<2>, convolve_pixels<3>, convolve_pixels<kFilters>};
  const Layer& l = *layer;
  const Image image(l, data, l.pad_h, l.pad_w, threads);
  if (!image.values) return Status::kNoMemory;
  const Output output = Output::of(out, l.epilogue, operands);
  const Index depth = l.kernel_h * l.kernel_w * l.channels, row_step = image.width * l.channels;
  const Index lines = l.batch * l.out_height, work = lines * l.out_width * l.filters * depth;
  const Index tasks = work < 4 * kSerialWork ? 1 : std::min(lines, threads * kTasksPerThread);
  parallel_for(tasks, threads, [&](Index task) {
    for (Index line = cut(lines, tasks, task); line < cut(lines, tasks, task + 1); ++line) {
      const float* top =
          image.values + (line / l.out_height * image.height + line % l.out_height * l.stride_h) * row_step;
      for (Index x = 0; x < l.out_width; x += kPixels)
        for (Index f = 0; f < l.filters; f += kFilters)
          kernels[std::min<Index>(kFilters, l.filters - f) - 1](
              l, row_step, top + x * l.stride_w * l.channels, std::min<Index>(kPixels, l.out_width - x),
              weights + f * depth, bias + f, output, (line * l.out_width + x) * l.filters + f);
      output.finish(line * l.out_width * l.filters, l.out_width, l.filters);
    }
  });
  return Status::kDone;
}
RELIGHT_EXPORT(relight_convolve_thin);

Index relight_lanes() { return kLanes; }
RELIGHT_EXPORT(relight_lanes);

}  // namespace relight
