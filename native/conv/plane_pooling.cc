// Pooling of images whose channels come first, as those of single calls do.
//
// A task turns as many planes as a vector has lanes into one image of vectors, reduces that along its lines and then
// down its columns, and turns the result back. Each output has a span of inputs along each axis, so this one kernel
// serves fixed, adaptive and global windows, and the gradient of an average too.
#include <cmath>

#include "base/copy.h"
#include "base/runtime.h"

namespace relight {

// For each output along an axis: its span, and its divisor. Each input has a factor. Only sums use those two.
struct Spans {
  Index inputs, outputs;
  const Index *begins, *ends;
  const float *input_factors, *divisors;
};
RELIGHT_STRUCT(Spans, inputs, outputs, begins, ends, input_factors, divisors);

namespace {

constexpr Index kChunk = 256;  // Pixels that are turned at a time.

enum class Kind { kSum, kMaximum, kMaximumAndPlace };

// Reduces the span of output `at`, among vectors that are `step` floats apart. Places are floats, which are exact.
template <Kind kKind, typename Place>
RELIGHT_INLINE void reduce(const Spans& spans, Index at, const float* from, Index step, const Place& place_of,
                           float* to, float* places) {
  const Index begin = spans.begins[at], end = spans.ends[at];
  if constexpr (kKind == Kind::kSum) {
    Vector sum{};
    for (Index k = begin; k < end; ++k) sum += load(from + k * step) * spans.input_factors[k];
    store(to, sum / spans.divisors[at]);
  } else {
    Vector found = load(from + begin * step), place = place_of(begin);
    for (Index k = begin + 1; k < end; ++k) {
      const Vector next = load(from + k * step);
      const Integers wins = (next > found) | (next != next);
      found = wins ? next : found;
      if (kKind == Kind::kMaximumAndPlace) place = wins ? place_of(k) : place;
    }
    store(to, found);
    if (kKind == Kind::kMaximumAndPlace) store(places, place);
  }
}

template <Kind kKind>
bool pool(const Spans down, const Spans across, const float* data, Index planes, float* out, Index* out_places) {
  constexpr bool kHasPlaces = kKind == Kind::kMaximumAndPlace;
  const Index width = across.inputs, line = across.outputs * kLanes, area = down.outputs * across.outputs;
  const Index height = std::max<Index>(kChunk / width, 1), out_height = std::max<Index>(kChunk / across.outputs, 1);
  const Scratch<float> pixels(height * width * kLanes), lines(down.inputs * line), results(out_height * line);
  const Scratch<float> line_places(kHasPlaces * down.inputs * line), places(kHasPlaces * out_height * line * 2);
  if (!pixels || !lines || !results || !line_places || !places) return false;
  if (planes < kLanes) std::fill_n(+pixels, height * width * kLanes, 0.0f);
  for (Index top = 0; top < down.inputs; top += height) {
    const Index count = std::min(height, down.inputs - top);
    copy_matrix({data + top * width, 1, down.inputs * width}, count * width, planes, pixels, kLanes);
    for (Index y = top; y < top + count; ++y)
      for (Index x = 0, at = y * line; x < across.outputs; ++x, at += kLanes)
        reduce<kKind>(
            across, x, pixels + (y - top) * width * kLanes, kLanes,
            [=](Index k) RELIGHT_LAMBDA { return splat(y * width + k); }, lines + at, line_places + kHasPlaces * at);
  }
  for (Index top = 0; top < down.outputs; top += out_height) {
    const Index count = std::min(out_height, down.outputs - top), size = count * across.outputs;
    for (Index y = top, at = 0; y < top + count; ++y)
      for (Index x = 0; x < line; x += kLanes, at += kLanes)
        reduce<kKind>(
            down, y, lines + x, line,
            [&](Index k) RELIGHT_LAMBDA { return kHasPlaces ? load(line_places + k * line + x) : Vector{}; },
            results + at, places + kHasPlaces * at);
    copy_matrix({results, 1, kLanes}, planes, size, out + top * across.outputs, area);
    if constexpr (kHasPlaces) {
      float* turned = places + out_height * line;
      copy_matrix({places, 1, kLanes}, planes, size, turned, size);
      for (Index plane = 0; plane < planes; ++plane)
        std::copy_n(turned + plane * size, size, out_places + plane * area + top * across.outputs);
    }
  }
  return true;
}

}  // namespace

// With `places`, each maximum's first place in its plane is written too. A plane has fewer than 2 ** 24 pixels, and no
// span of a maximum is empty.
Status relight_pool_planes(const Spans* down, const Spans* across, bool sums, const float* data, Index planes,
                           float* out, Index* places, int threads) {
  const auto kernel = sums ? pool<Kind::kSum> : places ? pool<Kind::kMaximumAndPlace> : pool<Kind::kMaximum>;
  const Index size = down->inputs * across->inputs, area = down->outputs * across->outputs;
  std::atomic<Status> status{Status::kDone};
  parallel_for(ceil_div(planes, kLanes), planes * (size + area) < 1 << 15 ? 1 : threads, [&](Index task) {
    const Index first = task * kLanes, count = std::min<Index>(kLanes, planes - first);
    if (!kernel(*down, *across, data + first * size, count, out + first * area,
                places ? places + first * area : nullptr))
      status = Status::kNoMemory;
  });
  return status;
}
RELIGHT_EXPORT(relight_pool_planes);

}  // namespace relight
