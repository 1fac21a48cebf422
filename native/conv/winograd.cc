// A 3x3 convolution of stride 1, one group and one dilation for both axes, by Winograd's transform.
#include "conv/winograd_direct.h"
#include "conv/winograd_error.h"

namespace relight::winograd {
namespace {

constexpr Index kMaxPatches = 12 * kTileRows;  // In a band.
constexpr Index kBandBytes = 384 << 10;  // A task's transformed inputs and sums, which should stay in the L2 cache.
constexpr Index kBlock = 32;             // Channels whose weights are transformed at a time, if they are not kept.
constexpr Index kDirectPatches = 32;     // In a band that is summed directly.
constexpr Index kMaxSingleSums = 48;     // For a band and a panel. More take longer than packing the panel does.
constexpr Index kProbes = 32;            // Terms that are tried for showing an output's mass.
constexpr Index kSumsPitch = spread(kPoints * kPanel);  // From one patch's sums to the next.

// What checking its outputs needs of a panel's filters.
struct Summary {
  float norms[kPanel];             // The sum over the channels of the largest magnitude among the taps.
  float centres[kProbes][kPanel];  // The middle taps of the first channels.
};

// Transforms some channels of a panel's filters, to [point][channel][width]. Points are `pitch` apart.
// Adds them to the summary, which channel 0 starts.
template <bool Flipped>
void transform_filters(const Filters& w, Index filter, Index filters, Index channel, Index channels, float* to,
                       Index width, Index pitch, Summary& summary) {
  if (channel == 0) std::fill_n(summary.norms, kPanel, 0.0f);
  auto transform_one = [&](Index f, Index lanes, Index c) RELIGHT_LAMBDA {
    Vector taps[9];
    load_taps(w.taps(filter + f, channel + c), w.filter_step, lanes, taps);
    Vector peaks{};
#pragma GCC unroll 9
    for (const Vector tap : taps) peaks = raise_peak(peaks, tap);
    store(summary.norms + f, load(summary.norms + f) + peaks);
    if (channel + c < kProbes) store(summary.centres[channel + c] + f, taps[4]);
    float* corner = to + c * width + f;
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
  const float* corner = w.taps(filter, channel);
  const Index runs = w.flipped ? channels : filters, step = w.flipped ? w.channel_step : w.filter_step;
  for (Index run = cut(runs, shares, share); run < cut(runs, shares, share + 1); ++run)
    for (Index at = 0; at < (w.flipped ? filters : channels) * 9; at += kLine)
      __builtin_prefetch(corner + run * step + at, 0, 2);
}

// Prepared weights have a spare cache line after each point, or all the points would fall into one set.
Index point_pitch(Index channels, Index width) { return channels * width + kLine; }

// A prepared panel is its points, and then its summary.
Index panel_size(Index channels, Index width) {
  return kPoints * point_pitch(channels, width) + sizeof(Summary) / sizeof(float);
}

Index prepared_size(Index filters, Index channels) {
  return ceil_div(filters, kPanel) * panel_size(channels, pitch_for(filters));
}

void transform_panel(const Filters& w, Index filter, Index filters, Index channel, Index channels, float* to,
                     Index width, Summary& summary) {
  (w.flipped ? transform_filters<true> : transform_filters<false>)(w, filter, filters, channel, channels, to, width,
                                                                   point_pitch(channels, width), summary);
}

void prepare(const Filters& w, Index filters, Index channels, float* to, int threads) {
  parallel_for(ceil_div(filters, kPanel), threads, [&](Index p) {
    const Index width = pitch_for(filters);
    float* panel = to + p * panel_size(channels, width);
    transform_panel(w, p * kPanel, std::min(kPanel, filters - p * kPanel), 0, channels, panel, width,
                    *reinterpret_cast<Summary*>(panel + kPoints * point_pitch(channels, width)));
  });
}

// Takes a panel's sums back to outputs, a patch at a time, and puts those that can be trusted or cheaply mended.
class Finisher {
 public:
  Finisher(const Convolution& c, const Summary& summary, Index filter)
      : c_(c), summary_(summary), filter_(filter), thresholds_(c.layer.channels) {}

  // `sums` are [point][kPanel]. `peak` is the largest magnitude among the patch's inputs.
  void finish(const Patch& patch, float peak, const float* sums, Pending& pending) {
    const Layer& l = c_.layer;
    const Index at = ((patch.image * l.out_height + patch.top) * l.out_width + patch.left) * l.filters + filter_;
    const unsigned inside = pixels_inside(l, patch);
    for_each_vector(std::min(kPanel, l.filters - filter_), [&](Index f, Index lanes) RELIGHT_LAMBDA {
      Results<4, kPanel> results;
      results.compute<points_to_outputs>(sums + f);
      const unsigned doubtful = results.check<bound_outputs>(sums + f, thresholds_, peak * load(summary_.norms + f));
      unsigned left = 0;
      for_each_bit(doubtful & inside, [&](int n) RELIGHT_LAMBDA {
        left |= !settle({patch, n}, f, lanes, results.thresholds[n], results.values[n]) << n;
      });
      pending[f / kLanes] = left;
      put(results.values, inside & ~left, at + f, filter_ + f, lanes);
    });
  }

 private:
  RELIGHT_INLINE void put(const Vector* values, unsigned pixels, Index at, Index filter, Index lanes) const {
    const Output output = c_.output;  // The stores cannot change a copy, so it stays in registers.
    const Index column_step = c_.layer.dilate_w * c_.layer.filters, row_step = c_.layer.out_width * column_step;
    const Vector bias = c_.bias ? load(c_.bias + filter, lanes) : Vector{};
#pragma GCC unroll 1
    for (; pixels; pixels >>= 4, values += 4, at += row_step)
#pragma GCC unroll 4
      for (int x = 0; x < 4; ++x)
        if (pixels >> x & 1) output.put(at + x * column_step, values[x] + bias, lanes);
  }

  // Looks closer at some filters' outputs for one pixel. Returns whether `values` is now right.
  bool settle(const Pixel& pixel, Index f, Index lanes, Vector threshold, Vector& values) {
    const float* centre = pixel.input(c_, 4);
    const Index probes = std::min(kProbes, c_.layer.channels / 4 * 4);
    Vector masses[4] = {};
    for (Index channel = 0; channel < probes; channel += 4)
      for (int k = 0; k < 4; ++k) masses[k] += magnitude(centre[channel + k] * load(summary_.centres[channel + k] + f));
    const Vector size = magnitude(values), mass = raise_peak(size, masses[0] + masses[1] + (masses[2] + masses[3]));
    // A result that is no larger than its error may have the wrong sign, or be a zero that a direct sum would find.
    const unsigned untrusted =
        (falls_short(mass, threshold) | falls_short(size, threshold * (2 / kMargin))) & ((1 << lanes) - 1);
    if (!untrusted) return true;

    // A weight that is not finite makes NaN even of zeros, and shows in the threshold.
    if (is_finite(threshold) && has_zero_window(c_, pixel)) return values = Vector{}, true;
    single_sums_ += __builtin_popcount(untrusted);
    if (single_sums_ > kMaxSingleSums) return false;
    for_each_bit(untrusted, [&](int lane) { values[lane] = sum_window(c_, pixel, filter_ + f + lane); });
    return true;
  }

  const Convolution& c_;
  const Summary& summary_;
  const Index filter_;
  const Thresholds thresholds_;
  Index single_sums_ = 0;
};

// Takes a patch to the points, and returns the largest magnitude among its inputs.
float enter_patch(const Convolution& c, const Patch& patch, float* to, Index pitch) {
  Vector peaks{};
  enter(c.layer, c.data, patch, to, pitch, [&](Index, Vector more) RELIGHT_LAMBDA { peaks = raise_peak(peaks, more); });
  float peak = 0;
  for (int lane = 0; lane < kLanes; ++lane) peak = std::max(peak, peaks[lane]);
  return peak;
}

// Evaluates the epilogue's expression for a panel, on each line of each run of patches that lie side by side.
void finish_band(const Convolution& c, Range band, Index filter) {
  const Layer& l = c.layer;
  if (!c.output.has_expression()) return;
  for (Index at = band.first; l.dilate_w > 1 && at < band.first + band.count; ++at) {
    const Patch patch(l, at);
    for_each_bit(pixels_inside(l, patch), [&](int number) {
      c.output.finish(Pixel(patch, number).place(l) + filter, 1, std::min(kPanel, l.filters - filter));
    });
  }
  for (Index at = band.first, end = at + band.count, width; l.dilate_w == 1 && at < end; at += ceil_div(width, 4)) {
    const Patch patch(l, at);
    width = std::min(l.out_width - patch.left, 4 * (end - at));
    for (Index y = patch.top; y < std::min(patch.top + 4, l.out_height); ++y) {
      const Index pixel = (patch.image * l.out_height + y) * l.out_width + patch.left;
      c.output.finish(pixel * l.filters + filter, width, std::min(kPanel, l.filters - filter));
    }
  }
}

Status convolve_directly(const Convolution& c, int threads) {
  const Index patches = count_patches(c.layer), panels = ceil_div(c.layer.filters, kPanel);
  const Index bands = std::min(patches, ceil_div(ceil_div(patches, kDirectPatches), threads) * threads);
  std::atomic<Status> status{Status::kDone};
  parallel_for(bands * panels, threads, [&](Index task) {
    const Range band(patches, bands, task / panels);
    Pending pending[kDirectPatches];
    for (Index at = 0; at < band.count; ++at)
      std::fill_n(pending[at], kTileVectors, pixels_inside(c.layer, {c.layer, band.first + at}));
    if (convolve_pending(c, band, pending, task % panels * kPanel) != Status::kDone) status = Status::kNoMemory;
    finish_band(c, band, task % panels * kPanel);
  });
  return status;
}

// The weights are `prepared`, or if that is null, are transformed from `stored` a block at a time and dropped.
Status convolve(const Layer& l, const float* data, const float* prepared, const Filters& stored, const float* bias,
                const Output& output, int threads) {
  const Index patches = count_patches(l), panels = ceil_div(l.filters, kPanel), pitch = spread(l.channels);
  const Index width = pitch_for(l.filters);
  const Image image(l, data, 0, 0, threads);
  const Scratch<Index> offsets(l.channels);
  const Scratch<float> zeros(l.channels);
  if (!image.values || !offsets || !zeros) return Status::kNoMemory;
  for (Index c = 0; c < l.channels; ++c) offsets[c] = c, zeros[c] = 0;
  const Convolution c{l, {image.values, zeros, l.height, l.width, l.channels, l.channels}, stored, bias, output};
  if (is_fixed_point(stored.values, l.filters * l.channels * 9) &&
      is_fixed_point(image.values, l.batch * l.height * l.width * l.channels))
    return convolve_directly(c, threads);

  // Every band reads all the weights, so it must not be thin. Panels are shared out only if the bands are too few,
  // since each range transforms its band again.
  const Index fitting = kBandBytes / (kPoints * (pitch + width) * sizeof(float));
  const bool is_cached = kPoints * l.channels * l.filters <= 2 * kCachedFloats;
  const Index least = (is_cached ? 3 : 8) * kTileRows;
  const Index band = prepared ? std::clamp<Index>(fitting / kTileRows * kTileRows, least, kMaxPatches) : kMaxPatches;
  Index bands = ceil_div(patches, band);
  if (bands > 1) {
    bands = std::min(ceil_div(bands, threads) * threads, ceil_div(patches, 2 * kTileRows));
  } else if (prepared && (panels % threads || (is_cached && patches >= 4 * kTileRows * threads))) {
    bands = std::min<Index>(threads, ceil_div(patches, kTileRows + 2));
  }
  const Index ranges = std::min(panels, ceil_div(threads, bands)), block = prepared ? l.channels : kBlock;
  const float* horizon = prepared ? prepared + prepared_size(l.filters, l.channels) : nullptr;

  std::atomic<Status> status{Status::kDone};
  parallel_for(bands * ranges, threads, [&](Index task) {
    const Range own(patches, bands, task / ranges), columns(panels, ranges, task % ranges);
    const Index inputs_pitch = spread(own.count * pitch);
    const Scratch<float> inputs(kPoints * inputs_pitch), sums(own.count * kSumsPitch),
        fresh(prepared ? 0 : kPoints * point_pitch(block, width));
    if (!inputs || !sums || !fresh) return status.store(Status::kNoMemory);
    float peaks[kMaxPatches];
    for (Index at = 0; at < own.count; ++at)
      peaks[at] = enter_patch(c, {l, own.first + at}, inputs + at * pitch, inputs_pitch);
    alignas(64) Summary fresh_summary;
    for (Index p = columns.first; p < columns.first + columns.count; ++p) {
      const Index filter = p * kPanel, filters = std::min(kPanel, l.filters - filter);
      for (Index channel = 0; channel < l.channels; channel += block) {
        const Index depth = std::min(block, l.channels - channel);
        if (!prepared) transform_panel(stored, filter, filters, channel, depth, fresh, width, fresh_summary);
        const float* weights = prepared ? prepared + p * panel_size(depth, width) : fresh;
        for (Index point = 0; point < kPoints; ++point) {
          if (const Index next = channel + depth; !prepared && next < l.channels)
            prefetch(stored, filter, filters, next, std::min(block, l.channels - next), point, kPoints);
          const float* corners[kMaxPatches];
          for (Index at = 0; at < own.count; ++at) corners[at] = inputs + point * inputs_pitch + at * pitch + channel;
          const Panel panel{weights + point * point_pitch(depth, width), channel ? nullptr : kZeros, filters, horizon,
                            width};
          multiply({corners, own.count, offsets, depth}, panel, {sums + point * kPanel, kSumsPitch}, nullptr);
        }
      }
      const Summary& summary =
          prepared ? reinterpret_cast<const Summary*>(prepared + (p + 1) * panel_size(l.channels, width))[-1]
                   : fresh_summary;
      Finisher finisher(c, summary, filter);
      Pending pending[kMaxPatches] = {};
      for (Index at = 0; at < own.count; ++at)
        finisher.finish({l, own.first + at}, peaks[at], sums + at * kSumsPitch, pending[at]);
      if (convolve_pending(c, own, pending, filter) != Status::kDone) return status.store(Status::kNoMemory);
      finish_band(c, own, filter);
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

// The number of floats that relight_winograd_prepare writes: the panels, and then the weights as they were.
Index relight_winograd_size(Index filters, Index channels) {
  return prepared_size(filters, channels) + filters * channels * 9;
}
RELIGHT_EXPORT(relight_winograd_size);

void relight_winograd_prepare(const float* weights, Index filters, Index channels, float* out, int threads) {
  prepare({weights, channels * 9, 9, false}, filters, channels, out, threads);
  std::copy_n(weights, filters * channels * 9, out + prepared_size(filters, channels));
}
RELIGHT_EXPORT(relight_winograd_prepare);

// Like relight_convolve, with weights from relight_winograd_prepare.
Status relight_convolve_winograd(const Layer* layer, const float* data, const float* weights, const float* bias,
                                 Operands operands, float* out, int threads) {
  const Filters stored{weights + prepared_size(layer->filters, layer->channels), layer->channels * 9, 9, false};
  return convolve(*layer, data, weights, stored, bias, Output::of(out, layer->epilogue, operands), threads);
}
RELIGHT_EXPORT(relight_convolve_winograd);

// Like relight_convolve_unpacked.
Status relight_convolve_unpacked_winograd(const Layer* l, const float* data, const float* weights, const float* bias,
                                          Operands operands, float* out, int threads) {
  return convolve_stored(*l, data, {weights, l->channels * 9, 9, false}, bias, Output::of(out, l->epilogue, operands),
                         threads);
}
RELIGHT_EXPORT(relight_convolve_unpacked_winograd);

// A convolution's gradient for its data is another convolution, which `l` describes, with the same weights turned
// round.
Status relight_data_gradient_winograd(const Layer* l, const float* out_grad, const float* weights, const float* bias,
                                      Operands operands, float* out, int threads) {
  return convolve_stored(*l, out_grad, {weights, 9, l->filters * 9, true}, bias, Output::of(out, l->epilogue, operands),
                         threads);
}
RELIGHT_EXPORT(relight_data_gradient_winograd);

}  // namespace relight::winograd
