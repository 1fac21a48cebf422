// Kernels that work along the middle axis of a dense [outer][length][inner] array: softmax, argmax, running sums and
// local response normalisation. A vector holds neighbouring columns, so that no lanes are ever joined.
#include "base/copy.h"
#include "base/elements.h"
#include "base/functions.h"
#include "conv/layer.h"

namespace relight {
namespace {

constexpr Index kMinWidth = 128, kMaxWidth = 1024;
constexpr Index kStripFloats = 1 << 14;  // So that a second pass finds the strip in the cache.

// Neighbouring columns. Element k of column c is at k * step + c.
struct Strip {
  Index length, width, step;
  Index first;  // The number of its first column among all.
  const float *x, *y;
  float* out;

  // Calls visit(k, c, at, lanes) for each vector, a row at a time.
  template <typename Visit>
  RELIGHT_INLINE void sweep(const Visit& visit) const {
    for (Index k = 0; k < length; ++k)
      for_each_vector(width, [&](Index c, Index lanes) RELIGHT_LAMBDA { visit(k, c, k * step + c, lanes); });
  }
};

// A number for each column of a strip.
struct Totals {
  Totals(Index width, float start) { std::fill_n(vectors, ceil_div(width, kLanes), splat(start)); }
  RELIGHT_INLINE Vector& operator[](std::size_t column) { return vectors[column / kLanes]; }
  Vector vectors[kMaxWidth / kLanes];
};

// `y` and `out` may be null. Along the last axis, which should be short, each strip is a transposed copy.
template <typename Visit>
Status for_each_strip(Index outer, Index length, Index inner, const float* x, const float* y, float* out, int threads,
                      const Visit& visit) {
  const bool turns = inner == 1;
  if (turns) std::swap(outer, inner);
  const Index widest = turns ? kMinWidth : std::clamp(kStripFloats / length / kLine * kLine, kMinWidth, kMaxWidth);
  const Index across = ceil_div(inner, widest), strips = outer * across, room = turns ? length * widest : 0;
  const Index worthwhile = outer * length * inner / (kSerialWork / 4);
  const Index tasks = std::clamp<Index>(worthwhile, 1, std::min(strips, threads * kTasksPerThread));
  const Scratch<float> copies(tasks * 3 * room);
  if (!copies) return Status::kNoMemory;
  parallel_for(tasks, threads, [&](Index task) {
    float* const copy = copies + task * 3 * room;
    for (Index strip = cut(strips, tasks, task); strip < cut(strips, tasks, task + 1); ++strip) {
      const Index item = strip / across, left = strip % across * widest, width = std::min(widest, inner - left);
      if (turns) {
        copy_matrix({x + left * length, 1, length}, length, width, copy, widest);
        if (y) copy_matrix({y + left * length, 1, length}, length, width, copy + room, widest);
        visit(Strip{length, width, widest, left, copy, copy + room, copy + 2 * room});
        if (out) copy_matrix({copy + 2 * room, 1, widest}, width, length, out + left * length, length);
      } else {
        const Index at = item * length * inner + left;
        visit(Strip{length, width, inner, item * inner + left, x + at, y ? y + at : y, out ? out + at : out});
      }
    }
  });
  return Status::kDone;
}

}  // namespace

// `scale` is positive.
Status relight_column_softmax(Index outer, Index length, Index inner, const float* data, float* out, bool is_log,
                              float scale, int threads) {
  return for_each_strip(outer, length, inner, data, nullptr, out, threads, [=](const Strip s) {
    Totals top(s.width, -INFINITY), sum(s.width, 0);
    s.sweep([&](Index, Index c, Index at, Index lanes) RELIGHT_LAMBDA {
      const Vector x = load(s.x + at, lanes);
      top[c] = x > top[c] ? x : top[c];  // This overlooks NaN, which the sum does not.
    });
    s.sweep([&](Index, Index c, Index at, Index lanes) RELIGHT_LAMBDA {
      const Vector logit = (load(s.x + at, lanes) - top[c]) * scale, power = exp(logit);
      sum[c] += power;
      store(s.out + at, is_log ? logit : power, lanes);
    });
    for (Index c = 0; c < s.width; c += kLanes) sum[c] = is_log ? log(sum[c]) : 1 / sum[c];
    s.sweep([&](Index, Index c, Index at, Index lanes) RELIGHT_LAMBDA {
      const Vector value = load(s.out + at, lanes);
      store(s.out + at, is_log ? value - sum[c] : value * sum[c], lanes);
    });
  });
}
RELIGHT_EXPORT(relight_column_softmax);

Status relight_column_softmax_backward(Index outer, Index length, Index inner, const float* out_grad,
                                       const float* activated, float* out, bool is_log, int threads) {
  return for_each_strip(outer, length, inner, out_grad, activated, out, threads, [=](const Strip s) {
    Totals sum(s.width, 0);
    s.sweep([&](Index, Index c, Index at, Index lanes) RELIGHT_LAMBDA {
      sum[c] += is_log ? load(s.x + at, lanes) : load(s.x + at, lanes) * load(s.y + at, lanes);
    });
    s.sweep([&](Index, Index c, Index at, Index lanes) RELIGHT_LAMBDA {
      const Vector grad = load(s.x + at, lanes), y = load(s.y + at, lanes);
      store(s.out + at, is_log ? grad - exp(y) * sum[c] : y * (grad - sum[c]), lanes);
    });
  });
}
RELIGHT_EXPORT(relight_column_softmax_backward);

// The position of each column's first NaN, or else of its first largest `sign * data`. `length` is below 2^31.
Status relight_column_argmax(Index outer, Index length, Index inner, const float* data, std::int32_t* out, float sign,
                             int threads) {
  return for_each_strip(outer, length, inner, data, nullptr, nullptr, threads, [=](const Strip s) {
    Totals top(s.width, -INFINITY), found(s.width, 0);  // `found` holds the bits of integers.
    s.sweep([&](Index k, Index c, Index at, Index lanes) RELIGHT_LAMBDA {
      const Vector x = sign * load(s.x + at, lanes), best = top[c];
      const auto wins = ~(x <= best) & (best == best);
      top[c] = wins ? x : best;
      found[c] = wins ? Vector(std::int32_t(k) + Integers{}) : found[c];
    });
    std::memcpy(out + s.first, found.vectors, s.width * sizeof *out);
  });
}
RELIGHT_EXPORT(relight_column_argmax);

// The running sums, which are kept in doubles.
Status relight_column_cumsum(Index outer, Index length, Index inner, const float* data, float* out, int threads) {
  return for_each_strip(outer, length, inner, data, nullptr, out, threads, [](const Strip s) {
    double sums[kMaxWidth];
    std::fill_n(sums, s.width, 0.0);
    for (Index at = 0; at < s.length * s.step; at += s.step)
      for (Index c = 0; c < s.width; ++c) s.out[at + c] = sums[c] += s.x[at + c];
  });
}
RELIGHT_EXPORT(relight_column_cumsum);

// norm = knorm + scale * (the sum of the squares up to `reach` away) is positive, and out = data / norm^beta.
Status relight_lrn(Index outer, Index length, Index inner, const float* data, float* out, float* norms, Index reach,
                   float scale, float knorm, float beta, int threads) {
  auto finish = [=](Index at, Vector squares, Index lanes, bool streams = false) RELIGHT_LAMBDA {
    const Vector norm = knorm + scale * squares, root = sqrt(norm), x = load(data + at, lanes);
    put(norms + at, norm, lanes, streams);
    store(out + at, beta == 0.75f ? x / (root * sqrt(root)) : x * exp(-beta * log(norm)), lanes);
  };
  if (inner > 1) {
    const bool streams = can_stream(norms, outer * length * inner, kLanes);  // Only a gradient reads them.
    parallel_for(outer * length, outer * length * inner < kSerialWork / 4 ? 1 : threads, [=](Index plane) {
      const Index k = plane % length, first = -std::min(k, reach) * inner,
                  last = std::min(length - 1 - k, reach) * inner;
      auto normalize = [=](Index at, Index lanes) RELIGHT_LAMBDA {
        Vector squares{};
        for (Index near = at + first; near <= at + last; near += inner)
          squares += load(data + near, lanes) * load(data + near, lanes);
        finish(at, squares, lanes, streams && lanes == kLanes);
      };
      const Index start = plane * inner, unaligned = std::min(-start & (kLanes - 1), inner);
      if (unaligned) normalize(start, unaligned);
      for_each_vector(inner - unaligned,
                      [=](Index at, Index lanes) RELIGHT_LAMBDA { normalize(start + unaligned + at, lanes); });
      if (streams) end_streaming();
    });
    return Status::kDone;
  }
  // When channels come last, the neighbours are shifted views of a padded row.
  const Index tasks = outer * length < kSerialWork / 4 ? 1 : std::min<Index>(outer, threads);
  const Index pitch = spread(length + 2 * reach + kLanes);
  const Scratch<float> rows(tasks * pitch);
  if (!rows) return Status::kNoMemory;
  std::fill_n(+rows, tasks * pitch, 0.0f);
  parallel_for(tasks, threads, [&, finish](Index task) {
    float* const padded = rows + task * pitch;
    for (Index row = cut(outer, tasks, task); row < cut(outer, tasks, task + 1); ++row) {
      std::copy_n(data + row * length, length, padded + reach);
      for_each_vector(length, [&](Index k, Index lanes) RELIGHT_LAMBDA {
        Vector squares{};
        for (Index near = k; near <= k + 2 * reach; ++near) squares += load(padded + near) * load(padded + near);
        finish(row * length + k, squares, lanes);
      });
    }
  });
  return Status::kDone;
}
RELIGHT_EXPORT(relight_lrn);

}  // namespace relight
