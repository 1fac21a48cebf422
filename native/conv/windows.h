// The loop of the layers that treat each channel by itself.
#pragma once

#include <type_traits>

#include "conv/layer.h"

namespace relight {

// The taps of a window that fall inside the image, along one axis.
struct Taps {
  Taps() = default;
  Taps(Index corner, Index size, Index kernel, Index dilate) : begin(0), end(kernel) {
    while (begin < end && corner + begin * dilate < 0) ++begin;
    while (begin < end && corner + (end - 1) * dilate >= size) --end;
  }
  Index begin, end;
};

// The part of an output pixel's window that is inside the image.
struct Window {
  const float* input;  // At the first tap.
  Index first_tap, rows, columns;
  Index at;     // The pixel's place in the output.
  Index place;  // The first tap's, among the pixels of its image.
};

template <int Count>
constexpr std::integral_constant<int, Count> kVectors;

// Calls visit(layer, line) for each line of the output, counting through all the images, and then finishes the line.
template <typename Visit>
void for_each_line(const Layer& layer, const Output& output, int threads, const Visit& visit) {
  const Index lines = layer.batch * layer.out_height;
  const Index work = lines * layer.out_width * layer.channels * layer.kernel_h * layer.kernel_w;
  const Index tasks = work < kSerialWork ? 1 : std::min(lines, threads * kTasksPerThread);
  parallel_for(tasks, threads, [&](Index task) {
    const Layer copy = layer;  // A kernel's stores cannot change it.
    for (Index line = cut(lines, tasks, task); line < cut(lines, tasks, task + 1); ++line) {
      visit(copy, line);
      output.finish(line * copy.out_width * copy.filters, copy.out_width, copy.filters);
    }
  });
}

// Calls visit(vectors, channel, lanes) for runs that together cover the channels. `vectors` is a constant, so that a
// run's sums stay in registers, and only a run of one vector can have fewer than kLanes lanes.
template <typename Visit>
RELIGHT_INLINE void for_each_run(Index channels, const Visit& visit) {
  Index c = 0;
  for (; c + 8 * kLanes <= channels; c += 8 * kLanes) visit(kVectors<8>, c, kLanes);
  if (c + 4 * kLanes <= channels) visit(kVectors<4>, c, kLanes), c += 4 * kLanes;
  if (c + 2 * kLanes <= channels) visit(kVectors<2>, c, kLanes), c += 2 * kLanes;
  if (c + kLanes <= channels) visit(kVectors<1>, c, kLanes), c += kLanes;
  if (c < channels) visit(kVectors<1>, c, channels - c);
}

// Calls compute(vectors, window, channel, lanes) for such runs of each pixel of the output.
template <typename Compute>
Status for_each_window(const Layer& layer, const float* data, const Output& output, int threads,
                       const Compute& shared) {
  const Image image(layer, data, 0, 0, threads);
  if (!image.values) return Status::kNoMemory;
  for_each_line(layer, output, threads, [&](const Layer& l, Index line) RELIGHT_LAMBDA {
    const Compute compute = shared;
    const Index top = line % l.out_height * l.stride_h - l.pad_h;
    const Taps rows(top, l.height, l.kernel_h, l.dilate_h);
    const Index y = line / l.out_height * l.height + top + rows.begin * l.dilate_h;
    for (Index x = 0; x < l.out_width; ++x) {
      const Index left = x * l.stride_w - l.pad_w;
      const Taps columns(left, l.width, l.kernel_w, l.dilate_w);
      const Window window{image.values + (y * l.width + left + columns.begin * l.dilate_w) * l.channels,
                          rows.begin * l.kernel_w + columns.begin,
                          rows.end - rows.begin,
                          columns.end - columns.begin,
                          (line * l.out_width + x) * l.channels,
                          (top + rows.begin * l.dilate_h) * l.width + left + columns.begin * l.dilate_w};
      for_each_run(l.channels, [&](auto run, Index c, Index lanes) RELIGHT_LAMBDA { compute(run, window, c, lanes); });
    }
  });
  return Status::kDone;
}

}  // namespace relight
