#include "conv/winograd_direct.h"

namespace relight::winograd {
namespace {

constexpr Index kBlock = 64;  // Channels whose weights are packed at a time.

// Packs some channels of a panel's filters, as [tap][kBlock][kPanel].
void pack(const Filters& w, Index filter, Index filters, Index channel, Index channels, float* to) {
  for_each_vector(filters, [&](Index f, Index lanes) RELIGHT_LAMBDA {
    for (Index c = 0; c < channels; ++c) {
      Vector taps[9];
      load_taps(w.taps(filter + f, channel + c), w.filter_step, lanes, taps);
      for (int tap = 0; tap < 9; ++tap) store(to + ((w.flipped ? 8 - tap : tap) * kBlock + c) * kPanel + f, taps[tap]);
    }
  });
}

unsigned in_any_vector(const Pending& pending) {
  unsigned pixels = 0;
  for (const unsigned each : pending) pixels |= each;
  return pixels;
}

}  // namespace

bool has_zero_window(const Convolution& c, const Pixel& pixel) {
  for (int tap = 0; tap < 9; ++tap) {
    const float* input = pixel.input(c, tap);
    Integers bits{};
    for_each_vector(c.layer.channels,
                    [&](Index at, Index lanes) RELIGHT_LAMBDA { bits |= Integers(load(input + at, lanes)); });
    if (negative_or_nan(-magnitude(Vector(bits)))) return false;
  }
  return true;
}

float sum_window(const Convolution& c, const Pixel& pixel, Index filter) {
  const Filters& w = c.weights;
  const float* inputs[9];
  for (int tap = 0; tap < 9; ++tap) inputs[w.flipped ? 8 - tap : tap] = pixel.input(c, tap);
  Vector sums{};
  for_each_vector(c.layer.channels, [&](Index channel, Index lanes) RELIGHT_LAMBDA {
    Vector taps[9];
    load_taps(w.taps(filter, channel), w.channel_step, lanes, taps);
    for (int tap = 0; tap < 9; ++tap) sums += taps[tap] * load(inputs[tap] + channel, lanes);
  });
  float sum = 0;
  for (int lane = 0; lane < kLanes; ++lane) sum += sums[lane];
  return sum;
}

Status convolve_pending(const Convolution& c, Range band, const Pending* pending, Index filter) {
  const Layer& l = c.layer;
  Index count = 0;
  for (Index at = 0; at < band.count; ++at) count += __builtin_popcount(in_any_vector(pending[at]));
  if (count == 0) return Status::kDone;
  const Scratch<Pixel> pixels(count);
  const Scratch<const float*> inputs(9 * count);
  const Scratch<float> packed(9 * kBlock * kPanel), sums(count * kPanel);
  if (!pixels || !inputs || !packed || !sums) return Status::kNoMemory;
  for (Index at = 0, row = 0; at < band.count; ++at) {
    const Patch patch(l, band.first + at);
    for_each_bit(in_any_vector(pending[at]), [&](int number) { pixels[row++] = {patch, number}; });
  }
  for (int tap = 0; tap < 9; ++tap)
    for (Index row = 0; row < count; ++row) inputs[tap * count + row] = pixels[row].input(c, tap);

  const Index filters = std::min(kPanel, l.filters - filter);
  for (Index channel = 0; channel < l.channels; channel += kBlock) {
    const Index depth = std::min(kBlock, l.channels - channel);
    Index offsets[kBlock];
    for (Index at = 0; at < depth; ++at) offsets[at] = channel + at;
    pack(c.weights, filter, filters, channel, depth, packed);
    for (int tap = 0; tap < 9; ++tap) {
      const Panel panel{packed + tap * kBlock * kPanel, channel || tap ? nullptr : kZeros, filters};
      multiply({inputs + tap * count, count, offsets, depth}, panel, {sums, kPanel}, nullptr);
    }
  }

  for (Index at = 0, row = 0; at < band.count; ++at)
    for_each_bit(in_any_vector(pending[at]), [&](int number) {
      const Index place = pixels[row].place(l) + filter;
      for_each_vector(filters, [&](Index f, Index lanes) RELIGHT_LAMBDA {
        if (!(pending[at][f / kLanes] >> number & 1)) return;
        const Vector bias = c.bias ? load(c.bias + filter + f, lanes) : Vector{};
        c.output.put(place + f, load(sums + row * kPanel + f) + bias, lanes);
      });
      ++row;
    });
  return Status::kDone;
}

}  // namespace relight::winograd
