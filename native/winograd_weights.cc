// The gradient of a 3x3 convolution's weights. At each of Winograd's points it is a product over the patches.
#include "winograd.h"

namespace relight::winograd {
namespace {

// A task takes a panel of filters and this many channels, and goes through its patches a band at a time.
constexpr Index kChannels = 64, kBand = 32;
constexpr Index kPitch = spread(kChannels), kDataPitch = spread(kBand * kPitch), kHeadPitch = spread(kBand * kPanel);
constexpr Index kSumsPitch = spread(kChannels * kPanel);

// Takes the sums of some filters back to taps, and writes them to rows that are `pitch` apart.
void write_taps(const float* sums, Index channels, Index filters, float* out, Index pitch) {
  alignas(64) float taps[kChannels * 9][kLanes];
  for (Index f = 0; f < filters; f += kLanes) {
    for (Index c = 0; c < channels; ++c)
      transform<6, 3, points_to_taps>(
          [&](int y, int x) RELIGHT_LAMBDA { return load(sums + (y * 6 + x) * kSumsPitch + c * kPanel + f); },
          [&](int y, int x, Vector value) RELIGHT_LAMBDA { store(taps[c * 9 + y * 3 + x], value); });
    copy_matrix({taps[0], 1, kLanes}, std::min<Index>(kLanes, filters - f), channels * 9, out + f * pitch, pitch);
  }
}

}  // namespace

// Like relight_weight_gradient.
RELIGHT_EXPORT Status relight_weight_gradient_winograd(const Layer* layer, const float* data, const float* head,
                                                       float* out, int threads) {
  const Layer& l = *layer;
  const Index patches = count_patches(l), panels = ceil_div(l.filters, kPanel),
              blocks = ceil_div(l.channels, kChannels);
  // Too few or uneven tasks are cut by patches as well, and their results added up.
  const bool even = panels * blocks % threads == 0 || panels * blocks >= kTasksPerThread * threads;
  const Index slices = even ? 1 : std::min<Index>(threads, ceil_div(patches, kBand)), size = l.filters * l.channels * 9;
  const Image image(l, data, 0, 0, threads);
  const Scratch<float> partial(slices > 1 ? slices * size : 0);
  if (!image.values || !partial) return Status::kNoMemory;
  static constexpr float zeros[std::max(kChannels, kPanel)] = {};
  Index offsets[kBand];
  for (Index at = 0; at < kBand; ++at) offsets[at] = at * kPitch;

  std::atomic<Status> status{Status::kDone};
  parallel_for(slices * panels * blocks, threads, [&](Index task) {
    const Index channel = task % blocks * kChannels, filter = task / blocks % panels * kPanel,
                slice = task / blocks / panels;
    const Index channels = std::min(kChannels, l.channels - channel), filters = std::min(kPanel, l.filters - filter);
    const Slab inputs{image.values + channel, zeros, l.height, l.width, l.channels, channels};
    const Slab outputs{head + filter, zeros, l.out_height, l.out_width, l.filters, filters};
    const Scratch<float> of_data(kPoints * kDataPitch), of_head(kPoints * kHeadPitch), sums(kPoints * kSumsPitch);
    if (!of_data || !of_head || !sums) return status.store(Status::kNoMemory);
    float* to = (slices > 1 ? partial + slice * size : out) + (filter * l.channels + channel) * 9;
    const Range own(patches, slices, slice);
    for (Index band = 0, bands = ceil_div(own.count, kBand); band < bands; ++band) {
      const Range part(own.count, bands, band);
      for (Index at = 0; at < part.count; ++at) {
        const Patch patch(l, own.first + part.first + at);
        enter(l, inputs, patch, of_data + at * kPitch, kDataPitch);
        to_points<4, outputs_to_points>(outputs, patch.image, patch.top, patch.left, of_head + at * kPanel, kHeadPitch);
      }
      for (Index point = 0; point < kPoints; ++point) {
        // The results' memory is cold, and can arrive while the last products run.
        for (Index f = cut(filters, kPoints, point); band + 1 == bands && f < cut(filters, kPoints, point + 1); ++f)
          for (Index at = 0; at < channels * 9; at += kLine) __builtin_prefetch(to + f * l.channels * 9 + at, 1, 2);
        const float* corners[kChannels];
        for (Index c = 0; c < channels; ++c) corners[c] = of_data + point * kDataPitch + c;
        const Panel panel{of_head + point * kHeadPitch, band ? nullptr : kZeros, filters};
        multiply({corners, channels, offsets, part.count}, panel, {sums + point * kSumsPitch, kPanel}, nullptr);
      }
    }
    write_taps(sums, channels, filters, to, l.channels * 9);
  });
  if (slices > 1 && status == Status::kDone) add_up(partial, slices, size, {out});
  return status;
}

}  // namespace relight::winograd
