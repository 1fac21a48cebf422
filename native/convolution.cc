// A 2-D float32 convolution with its bias, residual and activation, written channels-last.
//
// In channels-last memory, the inputs of one output pixel are a few contiguous runs at fixed distances
// from a corner. So the convolution is a matrix product whose rows are read where they lie, with no
// im2col. Depthwise convolutions have no product to speak of, and get a loop of their own.
#include <algorithm>
#include <cstdlib>

#include "runtime.h"

namespace relight {

// Mirrors `_Layer` in relight/_kernels/convolution.py.
struct Layer {
  Index batch, channels, height, width;
  Index batch_stride, channel_stride, row_stride, column_stride;  // Of the input, in elements.
  Index filters, out_height, out_width, groups;
  Index kernel_h, kernel_w, stride_h, stride_w, pad_h, pad_w, dilate_h, dilate_w;
  float low, high, slope;  // Negative values are multiplied by `slope`, and then all are clamped.
};

namespace {

// A tile of outputs stays in registers: 12 of 16, or 24 of AVX-512's 32.
constexpr int kTileRows = 6, kTileVectors = kLanes == 16 ? 4 : 2;
constexpr Index kPanel = kTileVectors * kLanes;  // Filters that are packed side by side.
constexpr Index kInputBytes = 160 << 10;         // A task's share of the input, which should stay in the L2 cache.
constexpr Index kTasksPerThread = 4;
constexpr Index kSerialWork = 1 << 16;  // Multiplications below which waking a thread costs more than it saves.

// Where results go, and what happens to them on the way.
struct Output {
  float* values;
  const float* residual;
  float low, high, slope;

  RELIGHT_INLINE void put(Index at, Vector sum, Index count = kLanes) const {
    if (residual) sum += load(residual + at, count);
    if (slope != 1) sum = sum < 0 ? sum * slope : sum;
    store(values + at, clamp(sum, splat(low), splat(high)), count);
  }
};

// A dense channels-last image. It is the caller's own unless that needs padding or reordering.
class Image {
 public:
  Image(const Layer& layer, const float* data, Index pad_h, Index pad_w, int threads)
      : height(layer.height + 2 * pad_h), width(layer.width + 2 * pad_w), values(data) {
    if (pad_h == 0 && pad_w == 0 && is_dense(layer)) return;
    const Index channels = layer.channels, line = width * channels, lines = layer.batch * height;
    values = copy_ = static_cast<float*>(std::malloc(lines * line * sizeof(float)));
    if (!copy_) return;
    const Index tasks = lines * line < kSerialWork / 4 ? 1 : std::min<Index>(lines, threads);
    parallel_for(tasks, threads, [&](Index task) {
      for (Index at = cut(lines, tasks, task); at < cut(lines, tasks, task + 1); ++at) {
        float* to = copy_ + at * line;
        const Index row = at % height - pad_h;
        if (row < 0 || row >= layer.height) {
          std::fill_n(to, line, 0.0f);
          continue;
        }
        to = std::fill_n(to, pad_w * channels, 0.0f);
        copy_line(layer, data + at / height * layer.batch_stride + row * layer.row_stride, to);
        std::fill_n(to + layer.width * channels, pad_w * channels, 0.0f);
      }
    });
  }
  Image(const Image&) = delete;
  ~Image() { std::free(copy_); }

  const Index height, width;
  const float* values;  // Null if there was no memory for the copy.

 private:
  static bool has_dense_lines(const Layer& l) {
    return (l.channels == 1 || l.channel_stride == 1) && (l.width == 1 || l.column_stride == l.channels);
  }

  static bool is_dense(const Layer& l) {
    return has_dense_lines(l) && (l.height == 1 || l.row_stride == l.width * l.channels) &&
           (l.batch == 1 || l.batch_stride == l.height * l.width * l.channels);
  }

  static void copy_line(const Layer& l, const float* from, float* to) {
    if (has_dense_lines(l)) {
      std::copy_n(from, l.width * l.channels, to);
      return;
    }
    for (Index c = 0; c < l.channels; ++c)
      for (Index x = 0; x < l.width; ++x) to[x * l.channels + c] = from[c * l.channel_stride + x * l.column_stride];
  }

  float* copy_ = nullptr;
};

// The inputs of one output pixel, as distances from its corner.
struct Window {
  Index rows, row_step, runs, run_step, run;
};

// Up to kPanel filters of one group.
struct Panel {
  const float *weights, *bias;
  Index channel, filter, count;
};

// Computes `Rows` pixels, of which the first has its outputs at `at`, for one panel.
// `ahead` walks through the next panel's weights meanwhile, so that they are in the cache when they are needed.
template <int Rows, int Vectors>
void multiply_tile(const float* const* corners, const Window& window, const Panel& panel, const Output& output,
                   Index at, Index filters, const char* ahead, Index ahead_step) {
  Vector sums[Rows][Vectors];
  for (int r = 0; r < Rows; ++r)
    for (int v = 0; v < Vectors; ++v) sums[r][v] = load(panel.bias + v * kLanes);

  const float* weights = panel.weights;
  for (Index row = 0; row < window.rows; ++row) {
    for (Index run = 0; run < window.runs; ++run) {
      Index k = panel.channel + row * window.row_step + run * window.run_step;
#pragma GCC unroll 2
      for (const Index end = k + window.run; k < end; ++k, weights += kPanel, ahead += ahead_step) {
        __builtin_prefetch(ahead, 0, 2);
        Vector column[Vectors];
        for (int v = 0; v < Vectors; ++v) column[v] = load(weights + v * kLanes);
        for (int r = 0; r < Rows; ++r) {
          const Vector input = splat(corners[r][k]);
          for (int v = 0; v < Vectors; ++v) sums[r][v] += input * column[v];
        }
      }
    }
  }

  const Output local = output;  // The stores below cannot change a copy, so it stays in registers.
  const Index last = panel.count - (Vectors - 1) * kLanes;
  at += panel.filter;
  if (last == kLanes) {
#pragma GCC unroll 6
    for (int r = 0; r < Rows; ++r)
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) local.put(at + r * filters + v * kLanes, sums[r][v]);
    return;
  }
  Vector spilled[Rows][Vectors];  // Indexing `sums` itself in a rolled loop would keep it in memory throughout.
#pragma GCC unroll 6
  for (int r = 0; r < Rows; ++r)
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) spilled[r][v] = sums[r][v];
#pragma GCC unroll 1
  for (int r = 0; r < Rows; ++r)
    for (int v = 0; v < Vectors; ++v)
      local.put(at + r * filters + v * kLanes, spilled[r][v], v + 1 < Vectors ? kLanes : last);
}

using TileKernel = decltype(&multiply_tile<1, 1>);

template <int Rows = kTileRows, int Vectors = kTileVectors>
TileKernel tile_kernel(Index rows, Index vectors) {
  if constexpr (Rows > 1)
    if (rows < Rows) return tile_kernel<Rows - 1, Vectors>(rows, vectors);
  if constexpr (Vectors > 1)
    if (vectors < Vectors) return tile_kernel<Rows, Vectors - 1>(rows, vectors);
  return multiply_tile<Rows, Vectors>;
}

// Weights are [group][panel][kernel_h][kernel_w][channel][kPanel], and biases [group][panel][kPanel].
Status convolve_dense(const Layer& l, const float* data, const float* weights, const float* bias, const Output& output,
                    int threads) {
  const Image image(l, data, l.pad_h, l.pad_w, threads);
  if (!image.values) return Status::kNoMemory;
  const Index group_channels = l.channels / l.groups, group_filters = l.filters / l.groups;
  Window window{l.kernel_h, l.dilate_h * image.width * l.channels, l.kernel_w, l.dilate_w * l.channels, group_channels};
  if (window.run_step == window.run) {  // Neighbouring runs touch, so they are one.
    window.run *= window.runs;
    window.runs = 1;
  }
  const Index depth = l.kernel_h * l.kernel_w * group_channels, pixels = l.batch * l.out_height * l.out_width;
  const Index group_panels = ceil_div(group_filters, kPanel), panels = l.groups * group_panels;
  if (pixels * l.filters * depth < kSerialWork) threads = 1;

  // A task is a band of pixels and a range of panels. Bands are cut to fit the cache, and panels are
  // shared out only if the bands are too few, or the weights are the larger thing to read twice.
  constexpr Index kMaxBand = 32 * kTileRows;
  const Index pixel_bytes = l.channels * std::min(l.stride_h * l.stride_w, l.kernel_h * l.kernel_w) * sizeof(float);
  const Index band = std::clamp<Index>(kInputBytes / pixel_bytes / kTileRows * kTileRows, 9 * kTileRows, kMaxBand);
  const Index wanted = threads > 1 ? threads * kTasksPerThread : 1;
  Index bands = ceil_div(pixels, band);
  if (pixels > l.filters) bands = std::max(bands, std::min(wanted, ceil_div(pixels, 2 * kTileRows)));
  const Index ranges = std::min(panels, ceil_div(wanted, bands));

  parallel_for(bands * ranges, threads, [&](Index task) {
    const Index first = cut(pixels, bands, task / ranges), count = cut(pixels, bands, task / ranges + 1) - first;
    const float* corners[kMaxBand];
    Index x = first % l.out_width, y = first / l.out_width % l.out_height, n = first / l.out_width / l.out_height;
    for (Index at = 0; at < count; ++at) {
      corners[at] = image.values + ((n * image.height + y * l.stride_h) * image.width + x * l.stride_w) * l.channels;
      if (++x == l.out_width && (x = 0, ++y == l.out_height)) y = 0, ++n;
    }
    // The first `taller` tiles have one row more than the others, which avoids a slow sliver at the end.
    const Index tiles = ceil_div(count, kTileRows), rows = count / tiles, taller = count % tiles;
    const Index ahead_step = kPanel * sizeof(float) / tiles;
    for (Index p = cut(panels, ranges, task % ranges); p < cut(panels, ranges, task % ranges + 1); ++p) {
      const Index group = p / group_panels, offset = p % group_panels * kPanel;
      const Panel panel{weights + p * depth * kPanel, bias + p * kPanel, group * group_channels,
                        group * group_filters + offset, std::min(kPanel, group_filters - offset)};
      const Index vectors = ceil_div(panel.count, kLanes);
      const TileKernel kernels[] = {tile_kernel(rows, vectors), tile_kernel(rows + 1, vectors)};
      const char* next = reinterpret_cast<const char*>(weights + (p + 1) % panels * depth * kPanel);
      for (Index tile = 0, at = 0; tile < tiles; at += rows + (tile < taller), ++tile)
        kernels[tile < taller](corners + at, window, panel, output, (first + at) * l.filters, l.filters,
                               next + tile * depth * ahead_step, ahead_step);
    }
  });
  return Status::kDone;
}

// The taps of a window that fall inside the image, along one axis.
struct Taps {
  Taps(Index corner, Index size, Index kernel, Index dilate) : begin(0), end(kernel) {
    while (begin < end && corner + begin * dilate < 0) ++begin;
    while (begin < end && corner + (end - 1) * dilate >= size) --end;
  }
  Index begin, end;
};

// One pixel of a depthwise convolution. The pointers are at its first tap that is inside the image.
struct DepthwisePixel {
  const float *input, *weights, *bias;
  Index rows, columns, input_row, input_column, weight_row, weight_column;

  template <int Vectors>
  RELIGHT_INLINE void compute(const Output& output, Index at, Index channel, Index count = kLanes) const {
    Vector sums[Vectors];
    for (int v = 0; v < Vectors; ++v) sums[v] = load(bias + channel + v * kLanes, count);
    for (Index row = 0; row < rows; ++row) {
      const float *from = input + channel + row * input_row, *taps = weights + channel + row * weight_row;
      for (Index column = 0; column < columns; ++column, from += input_column, taps += weight_column)
        for (int v = 0; v < Vectors; ++v) sums[v] += load(from + v * kLanes, count) * load(taps + v * kLanes, count);
    }
#pragma GCC unroll 8
    for (int v = 0; v < Vectors; ++v) output.put(at + channel + v * kLanes, sums[v], count);
  }
};

// Weights are [kernel_h][kernel_w][channel]. Memory is the limit here, so padding is skipped and not copied.
Status convolve_depthwise(const Layer& l, const float* data, const float* weights, const float* bias,
                        const Output& output, int threads) {
  const Image image(l, data, 0, 0, threads);
  if (!image.values) return Status::kNoMemory;
  const Index channels = l.channels, lines = l.batch * l.out_height;
  const Index work = lines * l.out_width * channels * l.kernel_h * l.kernel_w;
  const Index tasks = work < kSerialWork ? 1 : std::min(lines, threads * kTasksPerThread);
  parallel_for(tasks, threads, [&](Index task) {
    const Output local = output;
    for (Index line = cut(lines, tasks, task); line < cut(lines, tasks, task + 1); ++line) {
      const Index top = line % l.out_height * l.stride_h - l.pad_h;
      const Taps rows(top, l.height, l.kernel_h, l.dilate_h);
      const Index y = line / l.out_height * l.height + top + rows.begin * l.dilate_h;
      for (Index x = 0; x < l.out_width; ++x) {
        const Index left = x * l.stride_w - l.pad_w, at = (line * l.out_width + x) * channels;
        const Taps columns(left, l.width, l.kernel_w, l.dilate_w);
        const DepthwisePixel pixel{image.values + (y * l.width + left + columns.begin * l.dilate_w) * channels,
                                   weights + (rows.begin * l.kernel_w + columns.begin) * channels,
                                   bias,
                                   rows.end - rows.begin,
                                   columns.end - columns.begin,
                                   l.dilate_h * l.width * channels,
                                   l.dilate_w * channels,
                                   l.kernel_w * channels,
                                   channels};
        Index c = 0;
        for (; c + 8 * kLanes <= channels; c += 8 * kLanes) pixel.compute<8>(local, at, c);
        if (c + 4 * kLanes <= channels) pixel.compute<4>(local, at, c), c += 4 * kLanes;
        if (c + 2 * kLanes <= channels) pixel.compute<2>(local, at, c), c += 2 * kLanes;
        if (c + kLanes <= channels) pixel.compute<1>(local, at, c), c += kLanes;
        if (c < channels) pixel.compute<1>(local, at, c, channels - c);
      }
    }
  });
  return Status::kDone;
}

}  // namespace

RELIGHT_EXPORT Index relight_panel_width() { return kPanel; }

// `residual` is null or channels-last like `out`, which it may be. No size may be zero.
RELIGHT_EXPORT Status relight_convolve(const Layer* layer, bool depthwise, const float* data, const float* weights,
                                     const float* bias, const float* residual, float* out, int threads) {
  const Output output{out, residual, layer->low, layer->high, layer->slope};
  return (depthwise ? convolve_depthwise : convolve_dense)(*layer, data, weights, bias, output, threads);
}

}  // namespace relight
