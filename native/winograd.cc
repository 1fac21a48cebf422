// A 3x3 convolution of stride 1 and one group, by Winograd's transform.
#include "winograd.h"

namespace relight::winograd {
namespace {

constexpr Index kMaxPatches = 12 * kTileRows;  // In a band.
constexpr Index kBandBytes = 384 << 10;  // A task's transformed inputs and sums, which should stay in the L2 cache.
constexpr Index kBlock = 32;             // Channels whose weights are transformed at a time, if they are not kept.

// Weights as they are stored, nine taps together. Swapping the steps and flipping the taps gives the data's gradient.
struct Filters {
  const float* values;
  Index filter_step, channel_step;
  bool flipped;
};

// Reads nine taps for each of `count` lanes.
RELIGHT_INLINE void load_taps(const float* from, Index step, Index count, Vector (&taps)[9]) {
#pragma GCC unroll 3
  for (int first = 0; first < 9; first += kLanes) {
    Vector block[kLanes];
#pragma GCC unroll 16
    for (int lane = 0; lane < kLanes; ++lane)
      block[lane] = lane < count ? load(from + lane * step + first, std::min(kLanes, 9 - first)) : Vector{};
    transpose(block);
#pragma GCC unroll 9
    for (int tap = first; tap < std::min(9, first + kLanes); ++tap) taps[tap] = block[tap - first];
  }
}

// Transforms some channels of a panel's filters, to [point][channel][kPanel]. Points are `pitch` apart.
template <bool Flipped>
void transform_filters(const Filters& w, Index filter, Index filters, Index channel, Index channels, float* to,
                       Index pitch) {
  auto transform_one = [&](Index f, Index lanes, Index c) RELIGHT_LAMBDA {
    Vector taps[9];
    load_taps(w.values + (filter + f) * w.filter_step + (channel + c) * w.channel_step, w.filter_step, lanes, taps);
    float* corner = to + c * kPanel + f;
    transform<3, 6, taps_to_points>(
        [&](int y, int x) RELIGHT_LAMBDA { return taps[Flipped ? 8 - y * 3 - x : y * 3 + x]; },
        [=](int y, int x, Vector value) RELIGHT_LAMBDA { store(corner + (y * 6 + x) * pitch, value); });
  };
  // The inner loop follows the order in memory.
  if (Flipped) {
    for (Index c = 0; c < channels; ++c)
      for_each_vector(filters, [&](Index f, Index lanes) RELIGHT_LAMBDA { transform_one(f, lanes, c); });
  } else {
    for_each_vector(filters, [&](Index f, Index lanes) RELIGHT_LAMBDA {
      for (Index c = 0; c < channels; ++c) transform_one(f, lanes, c);
    });
  }
}

// Asks for a share of a block's weights, which meanwhile come from main memory.
void prefetch(const Filters& w, Index filter, Index filters, Index channel, Index channels, Index share, Index shares) {
  const float* corner = w.values + filter * w.filter_step + channel * w.channel_step;
  const Index runs = w.flipped ? channels : filters, step = w.flipped ? w.channel_step : w.filter_step;
  for (Index run = cut(runs, shares, share); run < cut(runs, shares, share + 1); ++run)
    for (Index at = 0; at < (w.flipped ? filters : channels) * 9; at += kLine)
      __builtin_prefetch(corner + run * step + at, 0, 2);
}

// Prepared weights have a spare cache line after each point, or all the points would fall into one set.
Index point_pitch(Index channels) { return channels * kPanel + kLine; }

Index prepared_size(Index filters, Index channels) {
  return ceil_div(filters, kPanel) * kPoints * point_pitch(channels);
}

void transform_panel(const Filters& w, Index filter, Index filters, Index channel, Index channels, float* to) {
  (w.flipped ? transform_filters<true> : transform_filters<false>)(w, filter, filters, channel, channels, to,
                                                                   point_pitch(channels));
}

void prepare(const Filters& w, Index filters, Index channels, float* to, int threads) {
  parallel_for(ceil_div(filters, kPanel), threads, [&](Index p) {
    transform_panel(w, p * kPanel, std::min(kPanel, filters - p * kPanel), 0, channels,
                    to + p * kPoints * point_pitch(channels));
  });
}

// Transforms the sums of some filters, and puts the outputs that fall inside the image.
void leave(const Layer& l, const float* sums, Index pitch, const float* bias, const Patch& patch, Index filter,
           Index count, const Output output) {
  const Index height = l.out_height - patch.top, width = l.out_width - patch.left;
  const Index at = ((patch.image * l.out_height + patch.top) * l.out_width + patch.left) * l.filters + filter;
  const Index column_step = l.filters, row_step = l.out_width * l.filters;
  for_each_vector(count, [&](Index f, Index lanes) RELIGHT_LAMBDA {
    const Vector offset = bias ? load(bias + filter + f, lanes) : Vector{};
    transform<6, 4, points_to_outputs>([=](int y, int x)
                                           RELIGHT_LAMBDA { return load(sums + (y * 6 + x) * pitch + f); },
                                       [&](int y, int x, Vector value) RELIGHT_LAMBDA {
                                         if (y < height && x < width)
                                           output.put(at + y * row_step + x * column_step + f, value + offset, lanes);
                                       });
  });
}

// The weights are `prepared`, or if that is null, are transformed from `stored` a block at a time and dropped.
Status convolve(const Layer& l, const float* data, const float* prepared, const Filters& stored, const float* bias,
                const Output& output, int threads) {
  const Index patches = count_patches(l), panels = ceil_div(l.filters, kPanel), pitch = spread(l.channels);
  const Image image(l, data, 0, 0, threads);
  const Scratch<Index> offsets(l.channels);
  const Scratch<float> zeros(l.channels);
  if (!image.values || !offsets || !zeros) return Status::kNoMemory;
  for (Index c = 0; c < l.channels; ++c) offsets[c] = c, zeros[c] = 0;
  const Slab slab{image.values, zeros, l.height, l.width, l.channels, l.channels};

  // Every band reads all the weights, so it must not be thin. Panels are shared out only if the bands are too few,
  // since each range transforms its band again.
  const Index fitting = kBandBytes / (kPoints * (pitch + kPanel) * sizeof(float));
  const Index band =
      prepared ? std::clamp<Index>(fitting / kTileRows * kTileRows, 3 * kTileRows, kMaxPatches) : kMaxPatches;
  Index bands = ceil_div(patches, band);
  if (bands > 1) bands = std::min(ceil_div(bands, threads) * threads, ceil_div(patches, 2 * kTileRows));
  const Index ranges = std::min(panels, ceil_div(threads, bands)), block = prepared ? l.channels : kBlock;
  const float* horizon = prepared ? prepared + prepared_size(l.filters, l.channels) : nullptr;

  std::atomic<Status> status{Status::kDone};
  parallel_for(bands * ranges, threads, [&](Index task) {
    const Range own(patches, bands, task / ranges), columns(panels, ranges, task % ranges);
    const Index sums_pitch = spread(own.count * kPanel), inputs_pitch = spread(own.count * pitch);
    const Scratch<float> inputs(kPoints * inputs_pitch), sums(kPoints * sums_pitch),
        fresh(prepared ? 0 : kPoints * point_pitch(block));
    if (!inputs || !sums || !fresh) return status.store(Status::kNoMemory);
    for (Index at = 0; at < own.count; ++at) enter(l, slab, {l, own.first + at}, inputs + at * pitch, inputs_pitch);
    for (Index p = columns.first; p < columns.first + columns.count; ++p) {
      const Index filter = p * kPanel, filters = std::min(kPanel, l.filters - filter);
      for (Index channel = 0; channel < l.channels; channel += block) {
        const Index depth = std::min(block, l.channels - channel);
        if (!prepared) transform_panel(stored, filter, filters, channel, depth, fresh);
        const float* weights = prepared ? prepared + p * kPoints * point_pitch(depth) : fresh;
        for (Index point = 0; point < kPoints; ++point) {
          if (const Index next = channel + depth; !prepared && next < l.channels)
            prefetch(stored, filter, filters, next, std::min(block, l.channels - next), point, kPoints);
          const float* corners[kMaxPatches];
          for (Index at = 0; at < own.count; ++at) corners[at] = inputs + point * inputs_pitch + at * pitch + channel;
          const Panel panel{weights + point * point_pitch(depth), channel ? nullptr : kZeros, filters, horizon};
          multiply({corners, own.count, offsets, depth}, panel, {sums + point * sums_pitch, kPanel}, nullptr);
        }
      }
      for (Index at = 0; at < own.count; ++at)
        leave(l, sums + at * kPanel, sums_pitch, bias, {l, own.first + at}, filter, filters, output);
    }
  });
  return status;
}

// Transformed weights are four times the size, so they are written out only if several bands will read them.
Status convolve_stored(const Layer& l, const float* data, const Filters& stored, const float* bias,
                       const Output& output, int threads) {
  if (count_patches(l) <= kMaxPatches) return convolve(l, data, nullptr, stored, bias, output, threads);
  const Scratch<float> prepared(prepared_size(l.filters, l.channels));
  if (!prepared) return Status::kNoMemory;
  prepare(stored, l.filters, l.channels, prepared, threads);
  return convolve(l, data, prepared, stored, bias, output, threads);
}

}  // namespace

// The number of floats that relight_winograd_prepare writes.
RELIGHT_EXPORT Index relight_winograd_size(Index filters, Index channels) { return prepared_size(filters, channels); }

RELIGHT_EXPORT void relight_winograd_prepare(const float* weights, Index filters, Index channels, float* out,
                                             int threads) {
  prepare({weights, channels * 9, 9, false}, filters, channels, out, threads);
}

// Like relight_convolve, with weights from relight_winograd_prepare.
RELIGHT_EXPORT Status relight_convolve_winograd(const Layer* layer, const float* data, const float* weights,
                                                const float* bias, const float* residual, float* out, int threads) {
  return convolve(*layer, data, weights, {}, bias, {out, residual, layer->activation}, threads);
}

// Like relight_convolve_unpacked.
RELIGHT_EXPORT Status relight_convolve_unpacked_winograd(const Layer* l, const float* data, const float* weights,
                                                         const float* bias, const float* residual, float* out,
                                                         int threads) {
  return convolve_stored(*l, data, {weights, l->channels * 9, 9, false}, bias, {out, residual, l->activation}, threads);
}

// A convolution's gradient for its data is another convolution, which `l` describes, with the same weights turned
// round.
RELIGHT_EXPORT Status relight_data_gradient_winograd(const Layer* l, const float* head, const float* weights,
                                                     const float* bias, const float* residual, float* out,
                                                     int threads) {
  return convolve_stored(*l, head, {weights, 9, l->filters * 9, true}, bias, {out, residual, l->activation}, threads);
}

}  // namespace relight::winograd
