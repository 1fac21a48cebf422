// Layers of 8-bit data. Their sums are exact, and are then scaled, go through the epilogue, and may be rounded to 8
// bits.
#include "conv/bands.h"
#include "conv/byte_image.h"
#include "conv/squares.h"

namespace relight {

Status relight_convolve_depthwise(const Layer*, const float*, const float*, const float*, Operands, float*, int);
Status relight_max_pool(const Layer*, const float*, const float*, const float*, Operands, float*, int);
Status relight_mean_pool(const Layer*, const float*, const float*, const float*, Operands, float*, int);
Status relight_inner_mean_pool(const Layer*, const float*, const float*, const float*, Operands, float*, int);

namespace {

// Keeps a product from being fused with a sum, which would round the two as one, and so unlike the plain kernels.
RELIGHT_INLINE Vector rounded(Vector product) {
#if defined(RELIGHT_LANES)
  asm("" : "+m"(product));
#elif defined(__x86_64__)
  asm("" : "+v"(product));
#elif defined(__aarch64__)
  asm("" : "+w"(product));
#else
  asm("" : "+m"(product));
#endif
  return product;
}

// Rows of sums, their filters' constants, and their place in the output.
struct Results {
  Sums sums;
  Index rows, count;
  const float *scales, *offsets;
  Index at, step;
};

struct NoResidual {};

// Does all but the expression. The results go to `out`, whose rows are `out_step` apart.
template <typename Sum, typename Residual, bool Slopes, typename Out>
void scale(const Results& given, const Output& output, Out* out, Index out_step) {
  const Results r = given;
  const float residual_scale = output.epilogue->residual_scale, slope = output.activation.slope;
  Vector low = splat(output.activation.low), high = splat(output.activation.high);
  if constexpr (sizeof(Out) == 1) {
    const Vector least = splat(std::numeric_limits<Out>::min()), greatest = splat(std::numeric_limits<Out>::max());
    low = confine(low, least, greatest), high = confine(high, least, greatest);
  }
  const Residual* residual = reinterpret_cast<const Residual*>(output.residual);
  for_each_run(r.count, [&](auto run, Index first, Index lanes) RELIGHT_LAMBDA {
    constexpr int vectors = run;
    Vector scales[vectors], offsets[vectors];
    for (int v = 0; v < vectors; ++v)
      scales[v] = load(r.scales + first + v * kLanes, lanes), offsets[v] = load(r.offsets + first + v * kLanes, lanes);
    for (Index row = 0; row < r.rows; ++row) {
      Vector values[vectors];
#pragma GCC unroll 8
      for (int v = 0; v < vectors; ++v) {
        const Index c = first + v * kLanes;
        Vector value = __builtin_convertvector(Sum(load(r.sums.values + row * r.sums.step + c, lanes)), Vector);
        value = rounded(value * scales[v]) + offsets[v];
        if constexpr (!std::is_same_v<Residual, NoResidual>)
          value += rounded(load(residual + (r.at + row * r.step + c), lanes) * residual_scale);
        if (Slopes) value = value < 0 ? value * slope : value;
        values[v] = sizeof(Out) == 1 ? confine(value, low, high) : clamp(value, low, high);
      }
      Out* to = out + row * out_step + first;
#pragma GCC unroll 8
      for (int v = 0; v < vectors; ++v) {
        if constexpr (sizeof(Out) > 1) {
          store(to + v * kLanes, values[v], lanes);
        } else if constexpr (vectors < 4) {
          store_rounded(to + v * kLanes, values[v], lanes);
        } else if (v % 4 == 0) {
          store_four(to + v * kLanes, values + v);
        }
      }
    }
  });
}

// Finishes sums that are `Integers`, or a `Vector` of whole numbers. They may be overwritten.
template <typename Sum>
void put(const Results& r, const Output& output) {
  auto scale_to = [&](auto* out, Index step) {
    using Out = std::remove_pointer_t<decltype(out)>;
    auto with_residual = [&](auto residual) {
      using Residual = decltype(residual);
      const bool slopes = output.activation.slope != 1;
      (slopes ? scale<Sum, Residual, true, Out> : scale<Sum, Residual, false, Out>)(r, output, out, step);
    };
    output.residual ? with_type(output.epilogue->residual_element, with_residual) : with_residual(NoResidual{});
  };
  if (output.has_expression()) {
    scale_to(r.sums.values, r.sums.step);
    const View results{r.sums.values, r.sums.step, 1};
    return output.finish(r.at, r.rows, r.count, &results);
  }
  with_type(output.epilogue->output_element,
            [&](auto type) { scale_to(reinterpret_cast<decltype(type)*>(output.values) + r.at, r.step); });
}

// Runs a float32 kernel that treats each channel by itself, on a few widened lines at a time. Then calls
// finish(results, first pixel, pixels). No window may lie wholly in the padding.
template <typename Finish>
Status through_floats(LayerKernel kernel, const Layer& l, const float* data, const float* weights, const float* bias,
                      int threads, const Finish& finish) {
  const Index lines = l.batch * l.out_height, line = l.width * l.channels, out_line = l.out_width * l.channels;
  if (lines * out_line * l.kernel_h * l.kernel_w < kSerialWork) threads = 1;
  const ByteImage image(l, data, threads);
  if (!image.values) return Status::kNoMemory;
  const Index most = std::clamp<Index>(kCachedFloats / 2 / (l.stride_h * line + out_line), 1, l.out_height);
  const Index tasks = std::min<Index>(lines, threads),
              room = ceil_div((reach(l, {0, most}).end + l.pad_h) * line, kLine) * kLine;
  std::atomic<Status> status{Status::kDone};
  parallel_for(tasks, threads, [&](Index task) {
    const Scratch<float> floats(room + most * out_line);
    if (!floats) return void(status = Status::kNoMemory);
    Layer part = l;
    part.batch = 1, part.channel_stride = 1, part.column_stride = l.channels, part.row_stride = line;
    part.element = Element::kFloat32, part.epilogue = {};
    for (Index at = cut(lines, tasks, task), end = cut(lines, tasks, task + 1); at < end; at += part.out_height) {
      const Index top = at % l.out_height;
      part.out_height = std::min({most, l.out_height - top, end - at});
      const Lines padded = reach(l, {top, top + part.out_height}), read = inside(l, padded);
      part.height = read.end - read.begin, part.pad_h = read.begin - padded.begin;
      with_type(l.element, [&](auto type) {
        const auto* from = reinterpret_cast<const decltype(type)*>(image.values);
        convert(from + (at / l.out_height * l.height + read.begin) * line, line, &*floats, line, part.height, line);
      });
      kernel(&part, floats, weights, bias, nullptr, floats + room, 1);  // It copies nothing, so it cannot fail.
      finish(floats + room, at * l.out_width, part.out_height * l.out_width);
    }
  });
  return status;
}

}  // namespace

// Like relight_convolve, with weights that are words of four int8 channels. `constants` are three arrays, each laid out
// as its biases are: the int32 that the sums start from, the scales and the offsets.
Status relight_convolve_bytes(const Layer* layer, const float* data, const float* weights, const float* constants,
                              Operands operands, float* out, int threads) {
  constexpr Index kShallow = 96, kShallowRows = 4 * kTileRows;
  if (work_of(*layer) < 4 * kSerialWork) threads = 1;
  const ByteImage image(*layer, data, threads, true);
  Layer l = *layer;
  l.channels = image.channels / 4;
  const Index padded_filters = l.groups * ceil_div(l.filters / l.groups, kPanel) * kPanel;
  const Words words{image.values, l.height + 2 * l.pad_h, l.width + 2 * l.pad_w};
  const Output output = Output::of(out, l.epilogue, operands);
  return for_each_band(l, words, weights, constants, 1, threads, [&](const Rows& band) {
    return [&, band](const Panel& panel, const Sums& room, Index at) {
      // With few terms, the sums are finished a few rows at a time, so that they never leave the L1 cache.
      const Index most = band.depth <= kShallow ? kShallowRows : band.count;
      const Sums sums{room.values, kPanel};
      for (Index first = 0; first < band.count; first += most) {
        const Rows rows{band.corners + first, std::min(most, band.count - first), band.offsets, band.depth};
        // Rows of the output are too far apart for the processor to foresee, and their lines can arrive meanwhile.
        for (Index row = first; most == kShallowRows && row < first + rows.count; ++row) {
          __builtin_prefetch(advanced(out, at + row * l.filters, l.epilogue.output_element), 1);
          if (output.residual)
            __builtin_prefetch(advanced(output.residual, at + row * l.filters, l.epilogue.residual_element));
        }
        multiply_bytes(rows, l.element, panel, sums);
        const float* scales = panel.bias + padded_filters;
        put<Integers>(
            {sums, rows.count, panel.count, scales, scales + padded_filters, at + first * l.filters, l.filters},
            output);
      }
    };
  });
}
RELIGHT_EXPORT(relight_convolve_bytes);

// Like relight_convolve_depthwise, whose float32 sums are exact for up to 512 taps. `constants` are zeros, the scales
// and the offsets.
Status relight_convolve_depthwise_bytes(const Layer* layer, const float* data, const float* weights,
                                        const float* constants, Operands operands, float* out, int threads) {
  const Index channels = layer->channels;
  const Output output = Output::of(out, layer->epilogue, operands);
  auto finish = [&](float* sums, Index first, Index count) {
    const float *scales = constants + channels, *offsets = scales + channels;
    put<Vector>({{sums, channels}, count, channels, scales, offsets, first * channels, channels}, output);
  };
  if (!has_square_windows(*layer))
    return through_floats(relight_convolve_depthwise, *layer, data, weights, constants, threads, finish);
  const ByteImage image(*layer, data, threads);
  if (!image.values) return Status::kNoMemory;
  std::atomic<Status> status{Status::kDone};
  for_each_line(*layer, {}, threads, [&](const Layer& l, Index number) {
    // Runs are gathered while they fit the L1 cache.
    const Index most = kSquareRun * ceil_div(512, channels), end = (number + 1) * l.out_width;
    const Scratch<float> sums(most * channels);
    if (!sums) return void(status = Status::kNoMemory);
    Index held = 0;
    auto emit = [&](const auto& compute, Index first, Index count) {
      compute(Output{sums}, held * channels);
      held += count;
      if (held == most || first + count == end) finish(sums, first + count - held, held), held = 0;
    };
    if (l.element == Element::kInt8) {
      convolve_squares(l, reinterpret_cast<const std::int8_t*>(image.values), weights, constants, number, emit);
    } else {
      convolve_squares(l, reinterpret_cast<const std::uint8_t*>(image.values), weights, constants, number, emit);
    }
  });
  return status;
}
RELIGHT_EXPORT(relight_convolve_depthwise_bytes);

// Pools as `Pool` does, and rounds.
template <LayerKernel Pool>
Status pool_bytes(const Layer* layer, const float* data, const float*, const float*, Operands, float* out,
                  int threads) {
  const Index channels = layer->channels;
  return through_floats(Pool, *layer, data, nullptr, nullptr, threads,
                        [&](const float* pooled, Index first, Index count) {
                          with_type(layer->element, [&](auto type) {
                            convert(pooled, channels, reinterpret_cast<decltype(type)*>(out) + first * channels,
                                    channels, count, channels);
                          });
                        });
}

// Channels that fill whole words are compared as they are, four to a lane.
Status relight_max_pool_bytes(const Layer* layer, const float* data, const float*, const float*, Operands, float* out,
                              int threads) {
  using Bytes = std::uint8_t __attribute__((vector_size(sizeof(Vector))));
  Layer l = *layer;
  if (l.channels % 4) return pool_bytes<relight_max_pool>(layer, data, nullptr, nullptr, nullptr, out, threads);
  const ByteImage image(l, data, threads);
  if (!image.values) return Status::kNoMemory;
  const Index words = l.channels /= 4, line = l.width * words;
  l.channel_stride = 1, l.column_stride = words, l.row_stride = line, l.batch_stride = l.height * line;
  const std::uint8_t sign =
      l.element == Element::kInt8 ? 0x80 : 0;  // Flipping it orders signed bytes as unsigned ones.
  return for_each_window(
      l, image.values, {}, threads, [=](auto run, const Window& window, Index first, Index lanes) RELIGHT_LAMBDA {
        for (Index c = first; c < first + run * kLanes; c += kLanes) {
          Bytes found{};
          for (Index row = 0; row < window.rows; ++row)
            for (Index column = 0; column < window.columns; ++column) {
              const Bytes next = Bytes(load(window.input + row * line + column * words + c, lanes)) ^ sign;
              found = next > found ? next : found;
            }
          store(out + window.at + c, Vector(found ^ sign), lanes);
        }
      });
}

constexpr LayerKernel relight_mean_pool_bytes = pool_bytes<relight_mean_pool>;
constexpr LayerKernel relight_inner_mean_pool_bytes = pool_bytes<relight_inner_mean_pool>;
RELIGHT_EXPORT(relight_max_pool_bytes);
RELIGHT_EXPORT(relight_mean_pool_bytes);
RELIGHT_EXPORT(relight_inner_mean_pool_bytes);

}  // namespace relight
