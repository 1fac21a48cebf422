// The gradient of a 3x3 convolution's weights. At each of Winograd's points it is a product over the patches.
#include "conv/convolution_backward.h"
#include "conv/winograd_error.h"

namespace relight::winograd {
namespace {

// A task takes a panel of filters and this many channels, and goes through its patches a band at a time.
constexpr Index kChannels = 64, kBand = 32;
constexpr Index kPitch = spread(kChannels), kDataPitch = spread(kBand * kPitch), kHeadPitch = spread(kBand * kPanel);
constexpr Index kSumsPitch = spread(kChannels * kPanel);

// What checking a task's results needs to know of its data, or of its out_grad.
struct Summary {
  explicit Summary(Index patches) : nonzero(patches) {}

  // Returns a function that to_points can call for a patch.
  auto noting(Index patch) {
    nonzero[patch] = 0;
    return [this, patch](Index c, Vector peaks) RELIGHT_LAMBDA {
      store(squares + c, load(squares + c) + peaks * peaks);
      nonzero[patch] |= std::uint64_t{negative_or_nan(-peaks)} << c;
    };
  }

  static_assert(kChannels <= 64 && kPanel <= 64);
  const Scratch<std::uint64_t> nonzero;  // For each patch, a bit for each channel that is not all zeros there.
  float squares[64] = {};                // For each channel, the sum over the patches of its peak squared.
};

// Takes a task's sums back to taps, and sums directly those that cannot be trusted.
class Finisher {
 public:
  Finisher(const Layer& l, Range patches, const Slab& data, const Slab& out_grad, const Summary& of_data,
           const Summary& of_out_grad)
      : l_(l),
        patches_(patches),
        data_(data),
        grad_(out_grad),
        of_data_(of_data),
        of_out_grad_(of_out_grad),
        patch_(l, patches.first),
        budget_(data.count * ceil_div(out_grad.count, kLanes) * (patches.count / 8 + 18) * kVisitCost) {}

  // Writes each filter's taps to a row, `pitch` from the last. Returns false if a result is not finite, or if so much
  // is in doubt that the direct kernel would be quicker.
  bool finish(const float* sums, float* out, Index pitch) {
    const Thresholds threshold_of(patches_.count);
    Vector taps[kChannels * 9];
    for (Index f = 0; f < grad_.count; f += kLanes) {
      const Index lanes = std::min<Index>(kLanes, grad_.count - f);
      Vector grad_norms;
      for (int lane = 0; lane < kLanes; ++lane) grad_norms[lane] = std::sqrt(of_out_grad_.squares[f + lane]);
      for (Index c = 0; c < data_.count; ++c) {
        const Vector ceiling = std::sqrt(of_data_.squares[c]) * grad_norms;  // By Cauchy and Schwarz.
        Results<3, kSumsPitch> results;
        results.compute<points_to_taps>(sums + c * kPanel + f);
        for (unsigned doubtful = results.check<bound_taps>(sums + c * kPanel + f, threshold_of, ceiling); doubtful;
             doubtful &= doubtful - 1) {
          const int tap = __builtin_ctz(doubtful);
          if (!is_finite(results.thresholds[tap]) || budget_ < 0) return false;
          settle(c, tap, f, lanes, results.thresholds[tap], results.values[tap]);
        }
        std::copy_n(results.values, 9, taps + c * 9);
      }
      copy_matrix({reinterpret_cast<const float*>(taps), 1, kLanes}, lanes, data_.count * 9, out + f * pitch, pitch);
    }
    return true;
  }

 private:
  static constexpr Index kVisitCost = 32;  // The time of summing a patch, against that of skipping it.

  // Sums one tap of some filters directly, a patch at a time, until their mass shows that `values` is right. Those for
  // which it never does get the direct sum. It starts where the last call stopped, which is still in the cache.
  void settle(Index channel, int tap, Index f, Index lanes, Vector threshold, Vector& values) {
    unsigned doubtful = falls_short(magnitude(values), threshold);
    Vector total{}, mass{};
    Index at = cursor_;
    for (Index step = 0; step < patches_.count; ++step, --budget_, at = at + 1 < patches_.count ? at + 1 : 0) {
      if (!(of_data_.nonzero[at] >> channel & 1) || !(of_out_grad_.nonzero[at] >> f & doubtful)) continue;
      if (at != cursor_) cursor_ = at, patch_ = {l_, patches_.first + at};
      budget_ -= kVisitCost;
      total += sum_patch(channel, tap, f, lanes, mass);
      doubtful &= falls_short(mass, threshold);
      if (!doubtful) return;
    }
    for_each_bit(doubtful, [&](int lane) { values[lane] = total[lane]; });
  }

  // Returns the sum of the terms of the patch at the cursor, and adds their magnitudes to `mass`.
  RELIGHT_INLINE Vector sum_patch(Index channel, int tap, Index f, Index lanes, Vector& mass) const {
    const Index down = tap / 3 - l_.pad_h, right = tap % 3 - l_.pad_w;
    const Index top = std::max(patch_.top, -down), bottom = std::min({patch_.top + 4, l_.out_height, l_.height - down});
    const Index left = std::max(patch_.left, -right);
    const Index width = std::min({patch_.left + 4, l_.out_width, l_.width - right}) - left;
    Vector total{};
    for (Index y = top; y < bottom; ++y) {
      const float* inputs = data_.pixel(patch_.image, y + down, left + right) + channel;
      const float* heads = grad_.pixel(patch_.image, y, left) + f;
      Vector row{}, row_mass{};
      for (Index x = 0; x < width; ++x) {
        const Vector term = inputs[x * data_.pixel_step] * load(heads + x * grad_.pixel_step, lanes);
        row += term, row_mass += magnitude(term);
      }
      total += row, mass += row_mass;
    }
    return total;
  }

  const Layer& l_;
  const Range patches_;
  const Slab data_, grad_;
  const Summary &of_data_, &of_out_grad_;
  Index cursor_ = 0;
  Patch patch_;   // The one at the cursor.
  Index budget_;  // It starts at about half the time of the task's products.
};

}  // namespace

// Like relight_weight_gradient.
Status relight_weight_gradient_winograd(const Layer* layer, const float* data, const float* out_grad, float* out,
                                        int threads) {
  const Layer& l = *layer;
  const Index patches = count_patches(l), panels = ceil_div(l.filters, kPanel),
              blocks = ceil_div(l.channels, kChannels);
  // Too few or uneven tasks are cut by patches as well, and their results added up.
  const bool even = panels * blocks % threads == 0 || panels * blocks >= kTasksPerThread * threads;
  const Index slices = even ? 1 : std::min<Index>(threads, ceil_div(patches, kBand)), size = l.filters * l.channels * 9;
  const Image image(l, data, 0, 0, threads);
  const Scratch<float> partial(slices > 1 ? slices * size : 0);
  if (!image.values || !partial) return Status::kNoMemory;
  if (is_fixed_point(image.values, l.batch * l.height * l.width * l.channels) &&
      is_fixed_point(out_grad, l.batch * l.out_height * l.out_width * l.filters))
    return relight_weight_gradient(layer, data, out_grad, out, threads);
  static constexpr float zeros[std::max(kChannels, kPanel)] = {};
  Index offsets[kBand];
  for (Index at = 0; at < kBand; ++at) offsets[at] = at * kPitch;

  std::atomic<Status> status{Status::kDone};
  std::atomic<bool> gave_up{false};
  parallel_for(slices * panels * blocks, threads, [&](Index task) {
    if (gave_up) return;
    const Index channel = task % blocks * kChannels, filter = task / blocks % panels * kPanel,
                slice = task / blocks / panels;
    const Index channels = std::min(kChannels, l.channels - channel), filters = std::min(kPanel, l.filters - filter);
    const Slab inputs{image.values + channel, zeros, l.height, l.width, l.channels, channels};
    const Slab outputs{out_grad + filter, zeros, l.out_height, l.out_width, l.filters, filters};
    const Scratch<float> of_data(kPoints * kDataPitch), of_out_grad(kPoints * kHeadPitch), sums(kPoints * kSumsPitch);
    if (!of_data || !of_out_grad || !sums) return status.store(Status::kNoMemory);
    float* to = (slices > 1 ? partial + slice * size : out) + (filter * l.channels + channel) * 9;
    const Range own(patches, slices, slice);
    Summary data_summary(own.count), grad_summary(own.count);
    if (!data_summary.nonzero || !grad_summary.nonzero) return status.store(Status::kNoMemory);
    for (Index band = 0, bands = ceil_div(own.count, kBand); band < bands; ++band) {
      const Range part(own.count, bands, band);
      for (Index at = 0; at < part.count; ++at) {
        const Patch patch(l, own.first + part.first + at);
        enter(l, inputs, patch, of_data + at * kPitch, kDataPitch, data_summary.noting(part.first + at));
        to_points<4, outputs_to_points>(outputs, patch.image, patch.top, patch.left, of_out_grad + at * kPanel,
                                        kHeadPitch, grad_summary.noting(part.first + at));
      }
      for (Index point = 0; point < kPoints; ++point) {
        // The results' memory is cold, and can arrive while the last products run.
        for (Index f = cut(filters, kPoints, point); band + 1 == bands && f < cut(filters, kPoints, point + 1); ++f)
          for (Index at = 0; at < channels * 9; at += kLine) __builtin_prefetch(to + f * l.channels * 9 + at, 1, 2);
        const float* corners[kChannels];
        for (Index c = 0; c < channels; ++c) corners[c] = of_data + point * kDataPitch + c;
        const Panel panel{of_out_grad + point * kHeadPitch, band ? nullptr : kZeros, filters};
        multiply({corners, channels, offsets, part.count}, panel, {sums + point * kSumsPitch, kPanel}, nullptr);
      }
    }
    if (!Finisher(l, own, inputs, outputs, data_summary, grad_summary).finish(sums, to, l.channels * 9)) gave_up = true;
  });
  if (gave_up) return relight_weight_gradient(layer, data, out_grad, out, threads);
  if (slices > 1 && status == Status::kDone) add_up(partial, slices, size, {out});
  return status;
}
RELIGHT_EXPORT(relight_weight_gradient_winograd);

}  // namespace relight::winograd
