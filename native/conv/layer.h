// What the kernels of a compiled graph's layers share. They take 2-D images, and write them channels-last.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>

#include "base/copy.h"
#include "nn/elementwise.h"

namespace relight {

constexpr Index kTasksPerThread = 4;
constexpr Index kSerialWork = 1 << 16;  // Multiplications below which waking a thread costs more than it saves.
constexpr Index kCachedFloats = (kLanes == 16 ? 384 << 10 : 192 << 10) / sizeof(float);  // Well within the L2 cache.

// Negative values are multiplied by `slope`, and then all are clamped.
struct Activation {
  float low = -INFINITY, high = INFINITY, slope = 1;

  bool is_none() const { return low == -INFINITY && high == INFINITY && slope == 1; }
};
RELIGHT_STRUCT(Activation, low, high, slope);

// What a kernel does to its results, in this order: add a residual, apply an activation, evaluate an expression. The
// first two are the usual start of an expression, and are done while the sums are still in registers.
//
// Such a kernel takes `operands`: the residual or null, and then the expression's inputs after its first, which is the
// result so far. If there are none, `operands` itself may be null. The residual is laid out as the output, and may be
// it.
struct Epilogue {
  Activation activation;
  const Expression* expression;  // May be null.
  Index first_row;               // Where the output starts, if it is only a band of what the expression's inputs cover.
  // Only the kernels of 8-bit data read these. The residual is multiplied by its scale.
  Element output_element, residual_element;
  float residual_scale;
};
RELIGHT_STRUCT(Epilogue, activation, expression, first_row, output_element, residual_element, residual_scale);

using Operands = const float* const*;

struct Layer {
  Index batch, channels, height, width;
  Index batch_stride, channel_stride, row_stride, column_stride;  // Of the input, in elements.
  Index filters, out_height, out_width, groups;
  Index kernel_h, kernel_w, stride_h, stride_w, pad_h, pad_w, dilate_h, dilate_w;
  Element element;  // Of the input.
  Epilogue epilogue;
};
RELIGHT_STRUCT(Layer, batch, channels, height, width, batch_stride, channel_stride, row_stride, column_stride, filters,
               out_height, out_width, groups, kernel_h, kernel_w, stride_h, stride_w, pad_h, pad_w, dilate_h, dilate_w,
               element, epilogue);

using LayerKernel = Status (*)(const Layer*, const float* data, const float* weights, const float* bias, Operands,
                               float* out, int threads);

// The number of multiplications in a convolution.
inline Index work_of(const Layer& l) {
  return l.batch * l.out_height * l.out_width * l.filters * l.kernel_h * l.kernel_w * (l.channels / l.groups);
}

struct Lines {
  Index begin, end;
};

// The lines of input, counting padding, that some lines of output read.
inline Lines reach(const Layer& l, Lines out) {
  return {out.begin * l.stride_h - l.pad_h, (out.end - 1) * l.stride_h - l.pad_h + (l.kernel_h - 1) * l.dilate_h + 1};
}

inline Lines inside(const Layer& l, Lines in) { return {std::max<Index>(in.begin, 0), std::min(in.end, l.height)}; }

// Where results go, and what happens to them on the way.
struct Output {
  float* values;
  const float* residual = nullptr;
  Activation activation = {};
  const Epilogue* epilogue = nullptr;
  Operands operands = nullptr;

  static Output of(float* values, const Epilogue& epilogue, Operands operands) {
    return {values, operands ? operands[0] : nullptr, epilogue.activation, &epilogue, operands};
  }

  bool has_expression() const { return epilogue && epilogue->expression; }

  // Evaluates the expression on a block that has been put, whose corner is `at`. This must follow for every block.
  // The results so far are in `values`, unless `results` are given.
  void finish(Index at, Index rows, Index columns, const View* results = nullptr) const {
    if (!has_expression()) return;
    const Expression& expression = *epilogue->expression;
    const Block block{at / expression.columns, rows, at % expression.columns, columns};
    evaluate(expression, arrays(values).data(), block, epilogue->first_row, results);
  }

  // The expression's inputs and its output.
  std::array<const float*, kMaxArrays + 1> arrays(const float* first) const {
    std::array<const float*, kMaxArrays + 1> all{first};
    for (Index at = 1; at < epilogue->expression->inputs; ++at) all[at] = operands[at];
    all[epilogue->expression->inputs] = values;
    return all;
  }

  template <bool Adds = true, bool Slopes = true>
  RELIGHT_INLINE void put(Index at, Vector sum, Index count = kLanes) const {
    if (Adds && residual) sum += load(residual + at, count);
    if (Slopes && activation.slope != 1) sum = sum < 0 ? sum * activation.slope : sum;
    store(values + at, clamp(sum, splat(activation.low), splat(activation.high)), count);
  }

  // Calls visit(put) with a function like `put`. In the usual cases that tests nothing, however often it is called.
  template <typename Visit>
  RELIGHT_INLINE void with_put(const Visit& visit) const {
    const Output copy = *this;  // The stores cannot change a copy, so it stays in registers.
    if (activation.slope != 1 || residual) {
      visit([&](Index at, Vector sum, Index count) RELIGHT_LAMBDA { copy.put(at, sum, count); });
    } else {
      visit([&](Index at, Vector sum, Index count) RELIGHT_LAMBDA { copy.put<false, false>(at, sum, count); });
    }
  }

  // Starts to fetch the line that `put` will need.
  RELIGHT_INLINE void expect(Index at) const {
    __builtin_prefetch(values + at, 1);
    if (residual) __builtin_prefetch(residual + at);
  }

  void put_run(Index at, const float* sums, Index count) const {
    for_each_vector(count, [&](Index v, Index lanes) RELIGHT_LAMBDA { put(at + v, load(sums + v, lanes), lanes); });
  }
};

// Puts the sum of `count` arrays of `size` floats, which follow one another.
inline void add_up(const float* parts, Index count, Index size, const Output output) {
  for_each_vector(size, [=](Index at, Index lanes) RELIGHT_LAMBDA {
    Vector sum{};
    for (Index part = 0; part < count; ++part) sum += load(parts + part * size + at, lanes);
    output.put(at, sum, lanes);
  });
}

inline bool has_dense_lines(const Layer& l) {
  return (l.channels == 1 || l.channel_stride == 1) && (l.width == 1 || l.column_stride == l.channels);
}

inline bool is_dense(const Layer& l) {
  return has_dense_lines(l) && (l.height == 1 || l.row_stride == l.width * l.channels) &&
         (l.batch == 1 || l.batch_stride == l.height * l.width * l.channels);
}

// Fills dense images, whose pixels are `channels` long, with zeros around the lines that write(image, row, to) gives.
template <typename T, typename Write>
void write_padded(const Layer& l, Index pad_h, Index pad_w, Index channels, T* images, int threads,
                  const Write& write) {
  const Index height = l.height + 2 * pad_h, line = (l.width + 2 * pad_w) * channels, lines = l.batch * height;
  const Index tasks = lines * line * sizeof(T) < kSerialWork / 4 ? 1 : std::min<Index>(lines, threads);
  parallel_for(tasks, threads, [&](Index task) {
    for (Index at = cut(lines, tasks, task); at < cut(lines, tasks, task + 1); ++at) {
      T* to = images + at * line;
      const Index row = at % height - pad_h;
      if (row < 0 || row >= l.height) {
        std::fill_n(to, line, T{});
        continue;
      }
      to = std::fill_n(to, pad_w * channels, T{});
      write(at / height, row, to);
      std::fill_n(to + l.width * channels, pad_w * channels, T{});
    }
  });
}

// A dense channels-last image. It is the caller's own unless that needs padding or reordering.
class Image {
 public:
  Image(const Layer& layer, const float* data, Index pad_h, Index pad_w, int threads)
      : height(layer.height + 2 * pad_h), width(layer.width + 2 * pad_w), values(data) {
    if (pad_h == 0 && pad_w == 0 && is_dense(layer)) return;
    values = copy_ = static_cast<float*>(std::malloc(layer.batch * height * width * layer.channels * sizeof(float)));
    if (!copy_) return;
    write_padded(layer, pad_h, pad_w, layer.channels, copy_, threads, [&](Index n, Index row, float* to) {
      copy_line(layer, data + n * layer.batch_stride + row * layer.row_stride, to);
    });
  }
  Image(const Image&) = delete;
  ~Image() { std::free(copy_); }

  const Index height, width;
  const float* values;  // Null if there was no memory for the copy.

 private:
  static void copy_line(const Layer& l, const float* from, float* to) {
    if (has_dense_lines(l)) {
      std::copy_n(from, l.width * l.channels, to);
      return;
    }
    copy_matrix({from, l.column_stride, l.channel_stride}, l.width, l.channels, to, l.channels);
  }

  float* copy_ = nullptr;
};

}  // namespace relight
