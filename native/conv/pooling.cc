// Pooling, for windows that each hold at least one pixel of the image. It takes the arguments that every layer does,
// but has no weights and no epilogue.
#include <functional>
#include <limits>

#include "conv/windows.h"

namespace relight {
namespace {

// With no `scale`, each result is divided by the number of its window's pixels that are inside the image.
template <typename Combine>
Status pool(const Layer& l, const float* data, float start, float scale, float* out, int threads, Combine combine) {
  const Index channels = l.channels, input_row = l.width * channels;
  return for_each_window(l, data, {}, threads,
                         [=](auto run, const Window& window, Index c, Index count) RELIGHT_LAMBDA {
                           constexpr int vectors = run;
                           Vector found[vectors];
                           for (int v = 0; v < vectors; ++v) found[v] = splat(start);
                           for (Index row = 0; row < window.rows; ++row) {
                             const float* from = window.input + c + row * input_row;
                             for (Index column = 0; column < window.columns; ++column, from += channels)
                               for (int v = 0; v < vectors; ++v)
                                 found[v] = combine(found[v], load(from + v * kLanes, count));
                           }
                           const float factor = scale ? scale : 1.0f / (window.rows * window.columns);
#pragma GCC unroll 8
                           for (int v = 0; v < vectors; ++v)
                             store(out + window.at + c + v * kLanes, found[v] * factor, count);
                         });
}

}  // namespace

// A window that holds a NaN gives NaN.
Status relight_max_pool(const Layer* layer, const float* data, const float*, const float*, Operands, float* out,
                        int threads) {
  auto larger = [](Vector found, Vector next) { return next != next ? next : next > found ? next : found; };
  return pool(*layer, data, -std::numeric_limits<float>::infinity(), 1, out, threads, larger);
}
RELIGHT_EXPORT(relight_max_pool);

// Like relight_max_pool, and also says at which pixel of its image each window's first maximum is.
Status relight_find_maxima(const Layer* layer, const float* data, float* out, Index* places, int threads) {
  const Index channels = layer->channels, width = layer->width;
  return for_each_window(*layer, data, {}, threads,
                         [=](auto run, const Window& window, Index first, Index count) RELIGHT_LAMBDA {
                           for (Index c = first; c < first + run * kLanes; c += kLanes) {
                             Vector found = load(window.input + c, count);
                             Integers where{};
                             for (Index row = 0; row < window.rows; ++row)
                               for (Index pixel = row * width; pixel < row * width + window.columns; ++pixel) {
                                 const Vector next = load(window.input + pixel * channels + c, count);
                                 const Integers wins = (next > found) | (next != next);
                                 found = wins ? next : found, where = wins ? Integers{} + std::int32_t(pixel) : where;
                               }
                             store(out + window.at + c, found, count);
                             for (Index lane = 0; lane < count; ++lane)
                               places[window.at + c + lane] = window.place + where[lane];
                           }
                         });
}
RELIGHT_EXPORT(relight_find_maxima);

// Each sum is divided by the size of the kernel.
Status relight_mean_pool(const Layer* layer, const float* data, const float*, const float*, Operands, float* out,
                         int threads) {
  const float scale = 1.0f / (layer->kernel_h * layer->kernel_w);
  return pool(*layer, data, 0, scale, out, threads, std::plus<Vector>());
}
RELIGHT_EXPORT(relight_mean_pool);

// The padding does not count.
Status relight_inner_mean_pool(const Layer* layer, const float* data, const float*, const float*, Operands, float* out,
                               int threads) {
  return pool(*layer, data, 0, 0, out, threads, std::plus<Vector>());
}
RELIGHT_EXPORT(relight_inner_mean_pool);

// The mean of each whole channel. The threads share the pixels, and only short runs of those are summed in order.
Status relight_global_mean_pool(const Layer* layer, const float* data, const float*, const float*, Operands, float* out,
                                int threads) {
  constexpr Index kRun = 256;
  const Index channels = layer->channels, area = layer->height * layer->width, pitch = spread(channels);
  if (layer->batch * area * channels < kSerialWork / 2) threads = 1;
  const Index parts = std::min(area, std::max<Index>(ceil_div(area, kRun * kRun), ceil_div(threads, layer->batch)));
  const Image image(*layer, data, 0, 0, threads);
  const Scratch<float> sums(layer->batch * parts * pitch);
  if (!image.values || !sums) return Status::kNoMemory;
  parallel_for(layer->batch * parts, threads, [&](Index task) {
    const Range own(area, parts, task % parts);
    const float* pixels = image.values + (task / parts * area + own.first) * channels;
    float* totals = sums + task * pitch;
    std::fill_n(totals, pitch, 0.0f);
    for (Index first = 0; first < own.count; first += kRun)
      for_each_run(channels, [=](auto run, Index c, Index lanes) RELIGHT_LAMBDA {
        constexpr int vectors = run;
        Vector found[vectors] = {};
        for (Index at = first; at < std::min(own.count, first + kRun); ++at)
          for (int v = 0; v < vectors; ++v) found[v] += load(pixels + at * channels + c + v * kLanes, lanes);
        for (int v = 0; v < vectors; ++v) store(totals + c + v * kLanes, load(totals + c + v * kLanes) + found[v]);
      });
  });
  for (Index n = 0; n < layer->batch; ++n)
    for_each_vector(channels, [&](Index c, Index lanes) RELIGHT_LAMBDA {
      Vector total{};
      for (Index part = 0; part < parts; ++part) total += load(sums + (n * parts + part) * pitch + c);
      store(out + n * channels + c, total / float(area), lanes);
    });
  return Status::kDone;
}
RELIGHT_EXPORT(relight_global_mean_pool);

}  // namespace relight
