// Convolutions whose filters would leave a vector nearly empty: the last layer of a generator, and narrow groups.
// Here the lanes hold channels, and are added up at the end.
#include "base/functions.h"
#include "conv/layer.h"

namespace relight {
namespace {

constexpr int kPixels = kRegisters == 32 ? 6 : 3, kFilters = 4;

// Some pixels of a line. The first one's window starts at `corner`.
struct Pixels {
  const float* corner;
  Index row_step, count;
};

// Adds `Filters` products, lane by lane, of each pixel's window. A tap is `span` channels, and if `at_once` a row of
// taps counts as one. Weights are [filter][tap][span].
template <int Filters>
RELIGHT_INLINE void accumulate(const Layer& l, const Pixels& pixels, Index span, bool at_once, const float* weights,
                               Vector (&sums)[kPixels][Filters]) {
  const Index taps_at_once = at_once ? l.kernel_w : 1, depth = l.kernel_h * l.kernel_w * span;
  Index starts[kPixels];
  for (Index p = 0; p < kPixels; ++p) starts[p] = std::min(p, pixels.count - 1) * l.stride_w * l.channels;
  for (Index y = 0; y < l.kernel_h; ++y)
    for (Index x = 0; x < l.kernel_w; x += taps_at_once, weights += taps_at_once * span) {
      const float* from = pixels.corner + y * l.dilate_h * pixels.row_step + x * l.dilate_w * l.channels;
      for_each_vector(taps_at_once * span, [&](Index k, Index lanes) RELIGHT_LAMBDA {
        Vector taps[Filters];
        for (int f = 0; f < Filters; ++f) taps[f] = load(weights + f * depth + k, lanes);
#pragma GCC unroll 6
        for (int p = 0; p < kPixels; ++p) {
          const Vector input = load(from + starts[p] + k, lanes);
          for (int f = 0; f < Filters; ++f) sums[p][f] += input * taps[f];
        }
      });
    }
}

template <int Filters>
void sum_filters(const Layer& l, const Pixels& pixels, const float* weights, const float* bias, const Output& output,
                 Index at) {
  Vector sums[kPixels][Filters] = {};
  accumulate(l, pixels, l.channels, l.dilate_w == 1, weights, sums);
#pragma GCC unroll 6
  for (int p = 0; p < kPixels; ++p) {
    Vector totals{};
    for (int f = 0; f < Filters; ++f) totals[f] = join_lanes(sums[p][f], [](auto a, auto b) { return a + b; });
    if (p < pixels.count) output.put(at + p * l.filters, totals + load(bias, Filters), Filters);
  }
}

// Lane n of product j belongs to the filter in lane n ^ j, which is of the same group. Adds those from `First` on.
template <int Width, int First = 0>
RELIGHT_INLINE void add_group(const Layer& l, const Pixels& pixels, Index lanes, const float* weights,
                              Vector (&totals)[kPixels]) {
  constexpr int kCount = std::min(Width, kFilters);
  constexpr std::make_integer_sequence<int, kLanes> kAll;
  Vector sums[kPixels][kCount] = {};
  accumulate(l, pixels, lanes, false, weights + First * l.kernel_h * l.kernel_w * lanes, sums);
#pragma GCC unroll 6
  for (int p = 0; p < kPixels; ++p) {
    Vector sum = sums[p][0] + swap_lanes<1>(sums[p][1], kAll);
    if constexpr (kCount == 4) sum += swap_lanes<2>(sums[p][2] + swap_lanes<1>(sums[p][3], kAll), kAll);
    totals[p] += swap_lanes<First % kLanes>(sum, kAll);
  }
  if constexpr (First + kCount < Width) add_group<Width, First + kCount>(l, pixels, lanes, weights, totals);
}

template <int Width>
void sum_groups(const Layer& l, const Pixels& pixels, const float* weights, const float* bias, const Output& output,
                Index at) {
  for_each_vector(l.channels, [&](Index c, Index lanes) RELIGHT_LAMBDA {
    Vector totals[kPixels];
    std::fill_n(totals, kPixels, load(bias + c, lanes));
    const float* own = weights + c * Width * l.kernel_h * l.kernel_w;
    add_group<Width>(l, {pixels.corner + c, pixels.row_step, pixels.count}, lanes, own, totals);
    for (int p = 0; p < pixels.count; ++p) output.put(at + p * l.filters + c, totals[p], lanes);
  });
}

// Calls visit(pixels, at) for runs of pixels that cover the output, in which they start at `at`.
template <typename Visit>
Status for_each_pixels(const Layer& l, const float* data, const Output& output, int threads, const Visit& visit) {
  const Image image(l, data, l.pad_h, l.pad_w, threads);
  if (!image.values) return Status::kNoMemory;
  const Index depth = l.kernel_h * l.kernel_w * l.channels / l.groups, row_step = image.width * l.channels;
  const Index lines = l.batch * l.out_height, work = lines * l.out_width * l.filters * depth;
  const Index tasks = work < 4 * kSerialWork ? 1 : std::min(lines, threads * kTasksPerThread);
  parallel_for(tasks, threads, [&](Index task) {
    for (Index line = cut(lines, tasks, task); line < cut(lines, tasks, task + 1); ++line) {
      const Index top = line / l.out_height * image.height + line % l.out_height * l.stride_h;
      for (Index x = 0; x < l.out_width; x += kPixels) {
        const float* corner = image.values + top * row_step + x * l.stride_w * l.channels;
        visit(Pixels{corner, row_step, std::min<Index>(kPixels, l.out_width - x)},
              (line * l.out_width + x) * l.filters);
      }
      output.finish(line * l.out_width * l.filters, l.out_width, l.filters);
    }
  });
  return Status::kDone;
}

}  // namespace

// Like relight_convolve for one group, with weights that are [filter][kernel_h][kernel_w][channel].
Status relight_convolve_thin(const Layer* layer, const float* data, const float* weights, const float* bias,
                             Operands operands, float* out, int threads) {
  constexpr std::array kernels{sum_filters<1>, sum_filters<2>, sum_filters<3>, sum_filters<kFilters>};
  const Layer& l = *layer;
  const Output output = Output::of(out, l.epilogue, operands);
  return for_each_pixels(l, data, output, threads, [&](const Pixels& pixels, Index at) {
    for (Index f = 0, depth = l.kernel_h * l.kernel_w * l.channels; f < l.filters; f += kFilters)
      kernels[std::min<Index>(kFilters, l.filters - f) - 1](l, pixels, weights + f * depth, bias + f, output, at + f);
  });
}
RELIGHT_EXPORT(relight_convolve_thin);

// For groups of as many filters as channels: 2, 4, 8 or 16, and no more than a vector has lanes. For each vector of
// channels, weights are [j][kernel_h][kernel_w][lane], and are those between channel `lane` and filter `lane ^ j`.
Status relight_convolve_narrow(const Layer* layer, const float* data, const float* weights, const float* bias,
                               Operands operands, float* out, int threads) {
  constexpr std::array kernels{sum_groups<2>, sum_groups<4>, sum_groups<std::min(8, kLanes)>, sum_groups<kLanes>};
  const Layer& l = *layer;
  const Output output = Output::of(out, l.epilogue, operands);
  const auto kernel = kernels[__builtin_ctzll(l.channels / l.groups) - 1];
  return for_each_pixels(l, data, output, threads,
                         [&](const Pixels& pixels, Index at) { kernel(l, pixels, weights, bias, output, at); });
}
RELIGHT_EXPORT(relight_convolve_narrow);

Index relight_lanes() { return kLanes; }
RELIGHT_EXPORT(relight_lanes);

}  // namespace relight
