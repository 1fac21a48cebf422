// Pooling, for windows that each hold at least one pixel of the image.
#include <limits>

#include "windows.h"

namespace relight {
namespace {

template <typename Combine>
Status pool(const Layer& l, const float* data, float start, float scale, float* out, int threads, Combine combine) {
  const Index channels = l.channels, input_row = l.width * channels;
  return for_each_window(l, data, threads, [=](auto run, const Window& window, Index c, Index count) RELIGHT_LAMBDA {
    constexpr int vectors = run;
    Vector found[vectors];
    for (int v = 0; v < vectors; ++v) found[v] = splat(start);
    for (Index row = 0; row < window.rows; ++row) {
      const float* from = window.input + c + row * input_row;
      for (Index column = 0; column < window.columns; ++column, from += channels)
        for (int v = 0; v < vectors; ++v) found[v] = combine(found[v], load(from + v * kLanes, count));
    }
#pragma GCC unroll 8
    for (int v = 0; v < vectors; ++v) store(out + window.at + c + v * kLanes, found[v] * scale, count);
  });
}

}  // namespace

// A window that holds a NaN gives NaN.
RELIGHT_EXPORT Status relight_max_pool(const Layer* layer, const float* data, float* out, int threads) {
  auto larger = [](Vector found, Vector next) { return next != next ? next : next > found ? next : found; };
  return pool(*layer, data, -std::numeric_limits<float>::infinity(), 1, out, threads, larger);
}

// Each sum is divided by the size of the kernel.
RELIGHT_EXPORT Status relight_mean_pool(const Layer* layer, const float* data, float* out, int threads) {
  const float scale = 1.0f / (layer->kernel_h * layer->kernel_w);
  return pool(*layer, data, 0, scale, out, threads, [](Vector found, Vector next) { return found + next; });
}

}  // namespace relight
