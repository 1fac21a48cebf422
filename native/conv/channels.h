// Making an image from channels of others, which is what joining, splitting and shuffling channels come to.
#pragma once

#include "conv/layer.h"

namespace relight {

// Adjacent channels that stay adjacent. They come from images[source], whose pixels are `pitch` apart.
struct ChannelRun {
  Index source, pitch, first, to, count;
};
RELIGHT_STRUCT(ChannelRun, source, pitch, first, to, count);

// The layer's `first_row` says at which pixel of the sources its output starts. Bytes have no epilogue.
template <typename T>
void take_channels(const Layer& l, const ChannelRun* runs, Index run_count, const float* const* images,
                   const Output& output, int threads) {
  constexpr Index kTileFloats = 4 << 10;  // They are still in the L1 cache for the epilogue.
  const Index pixels = l.batch * l.out_height * l.out_width, channels = l.filters;
  const Index tile = std::max<Index>(kTileFloats / channels, 4);
  const Index tasks = pixels * channels < kSerialWork / 4 ? 1 : std::min<Index>(pixels, threads);
  parallel_for(tasks, threads, [&](Index task) {
    for (Index first = cut(pixels, tasks, task), end = cut(pixels, tasks, task + 1); first < end; first += tile) {
      const Index count = std::min(tile, end - first);
      for (const ChannelRun* run = runs; run < runs + run_count; ++run) {
        const Index pitch = run->pitch, width = run->count;
        const T* from =
            reinterpret_cast<const T*>(images[run->source]) + (l.epilogue.first_row + first) * pitch + run->first;
        T* to = reinterpret_cast<T*>(output.values) + first * channels + run->to;
        if (width == 1) {
#pragma GCC unroll 4
          for (Index at = 0; at < count; ++at) to[at * channels] = from[at * pitch];
          continue;
        }
        for (Index at = 0; at < count; ++at, from += pitch, to += channels) {
          if constexpr (sizeof(T) == 1) {
            std::memcpy(to, from, width);
          } else {
            for_each_vector(width,
                            [&](Index c, Index lanes) RELIGHT_LAMBDA { store(to + c, load(from + c, lanes), lanes); });
          }
        }
      }
      output.finish(first * channels, count, channels);
    }
  });
}

}  // namespace relight
