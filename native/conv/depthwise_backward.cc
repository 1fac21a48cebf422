// The gradients of a convolution with one filter for each channel. Weights and their gradients are
// [kernel_h][kernel_w][channel]. `layer` describes the forward pass, and `out_grad` is dense and channels-last.
#include "conv/windows.h"

namespace relight {
namespace {

// The outputs along an axis whose windows have this tap inside the image.
Range outputs_with(Index tap, Index size, Index out_size, Index stride, Index pad) {
  Range range(0, 1, 0);
  range.first = ceil_div(std::max<Index>(pad - tap, 0), stride);
  range.count = std::min(out_size, ceil_div(std::max<Index>(size + pad - tap, 0), stride)) - range.first;
  return range;
}

}  // namespace

// Each line of the result adds up the lines of `out_grad` whose windows cover it.
Status relight_depthwise_data_gradient(const Layer* layer, const float* out_grad, const float* weights, float* out,
                                       int threads) {
  const Layer l = *layer;
  const Index lines = l.batch * l.height, channels = l.channels, size = l.width * channels;
  const Index tasks = lines * size < kSerialWork ? 1 : std::min(lines, threads * kTasksPerThread);
  parallel_for(tasks, threads, [=](Index task) {
    for (Index line = cut(lines, tasks, task); line < cut(lines, tasks, task + 1); ++line) {
      std::fill_n(out + line * size, size, 0.0f);
      for (Index ky = 0; ky < l.kernel_h; ++ky) {
        const Index reach = line % l.height + l.pad_h - ky * l.dilate_h, y = reach / l.stride_h;
        for (Index kx = 0; reach >= 0 && reach % l.stride_h == 0 && y < l.out_height && kx < l.kernel_w; ++kx) {
          const Range xs = outputs_with(kx * l.dilate_w, l.width, l.out_width, l.stride_w, l.pad_w);
          const float* from = out_grad + ((line / l.height * l.out_height + y) * l.out_width + xs.first) * channels;
          const float* taps = weights + (ky * l.kernel_w + kx) * channels;
          float* to = out + line * size + (xs.first * l.stride_w + kx * l.dilate_w - l.pad_w) * channels;
          for_each_vector(channels, [&](Index c, Index lanes) RELIGHT_LAMBDA {
            const Vector weight = load(taps + c, lanes);
            for (Index x = 0, at = c; x < xs.count; ++x, at += l.stride_w * channels)
              store(to + at, load(to + at, lanes) + load(from + x * channels + c, lanes) * weight, lanes);
          });
        }
      }
    }
  });
  return Status::kDone;
}
RELIGHT_EXPORT(relight_depthwise_data_gradient);

// Each task sums some lines, so that no long run of terms is added in order.
Status relight_depthwise_weight_gradient(const Layer* layer, const float* data, const float* out_grad, float* out,
                                         int threads) {
  constexpr Index kMaxTasks = 64;
  const Layer l = *layer;
  const Index lines = l.batch * l.out_height, channels = l.channels, size = l.kernel_h * l.kernel_w * channels;
  const Index tasks = std::clamp<Index>(lines * l.out_width * size / (4 * kSerialWork), 1, std::min(lines, kMaxTasks));
  const Image image(l, data, 0, 0, threads);
  const Scratch<float> parts(tasks * size);
  if (!image.values || !parts) return Status::kNoMemory;
  parallel_for(tasks, threads, [&](Index task) {
    float* totals = parts + task * size;
    std::fill_n(totals, size, 0.0f);
    for (Index line = cut(lines, tasks, task); line < cut(lines, tasks, task + 1); ++line) {
      const Index top = line % l.out_height * l.stride_h - l.pad_h;
      const Taps rows(top, l.height, l.kernel_h, l.dilate_h);
      for (Index kx = 0; kx < l.kernel_w; ++kx) {
        const Range xs = outputs_with(kx * l.dilate_w, l.width, l.out_width, l.stride_w, l.pad_w);
        const float* grads = out_grad + (line * l.out_width + xs.first) * channels;
        for (Index ky = rows.begin; ky < rows.end; ++ky) {
          const Index y = line / l.out_height * l.height + top + ky * l.dilate_h;
          const float* pixels =
              image.values + (y * l.width + xs.first * l.stride_w + kx * l.dilate_w - l.pad_w) * channels;
          float* to = totals + (ky * l.kernel_w + kx) * channels;
          for_each_run(channels, [&, step = l.stride_w * channels](auto run, Index c, Index lanes) RELIGHT_LAMBDA {
            constexpr int vectors = run;
            Vector sums[vectors] = {};
            const float *grad = grads + c, *pixel = pixels + c;
            for (Index x = 0; x < xs.count; ++x, grad += channels, pixel += step)
              for (int v = 0; v < vectors; ++v)
                sums[v] += load(grad + v * kLanes, lanes) * load(pixel + v * kLanes, lanes);
            for (int v = 0; v < vectors; ++v)
              store(to + c + v * kLanes, load(to + c + v * kLanes, lanes) + sums[v], lanes);
          });
        }
      }
    }
  });
  add_up(parts, tasks, size, {out});
  return Status::kDone;
}
RELIGHT_EXPORT(relight_depthwise_weight_gradient);

}  // namespace relight
