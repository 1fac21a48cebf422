// L2 normalisation along the middle axis of an array of (outer, length, inner), and its gradient.
//
// Both directions are two passes over a vector: one sums a product, and the other, which finds the
// vector still in the cache, combines. Sums are float32 whatever the elements are.
#include <algorithm>
#include <cmath>

#include "base/elements.h"
#include "base/runtime.h"

namespace relight {
namespace {

constexpr Index kBlock = 2048;    // Elements that are summed in float32 before the total moves to a double.
constexpr Index kColumns = 1024;  // Vectors that one task normalises side by side when `inner` is above 1.
constexpr Index kTaskSize = 1 << 15;

struct Extents {
  Index outer, length, inner;
};

// From a vector's sum of products, `out = a * first + b * second`.
struct Factors {
  float a, b;
};

template <typename T>
float dot(const T* first, const T* second, Index length) {
  double total = 0;
  for (Index start = 0; start < length; start += kBlock) {
    const Index end = std::min(start + kBlock, length);
    Vector sums[4] = {};
    Index at = start;
    for (; at + 4 * kLanes <= end; at += 4 * kLanes)
      for (int v = 0; v < 4; ++v) sums[v] += load(first + at + v * kLanes) * load(second + at + v * kLanes);
    for_each_vector(end - at, [&](Index i, Index lanes) RELIGHT_LAMBDA {
      sums[0] += load(first + at + i, lanes) * load(second + at + i, lanes);
    });
    const Vector sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    for (int lane = 0; lane < kLanes; ++lane) total += sum[lane];
  }
  return static_cast<float>(total);
}

// `factors(vector, sum)` is called once for each vector. Without `Both`, `second` is `first` and `b` is unused.
template <bool Both, typename T, typename Rule>
void sum_then_combine(const Extents& size, const T* first, const T* second, T* out, const Rule& factors, int threads) {
  const auto [outer, length, inner] = size;
  const bool streams = can_stream(out, outer * length * inner, inner == 1 ? length : inner);
  const Index ahead = inner > kColumns ? kColumns : length * inner, last = outer * length * inner - 1;
  auto combine = [=](Index at, Index lanes, Vector a, Vector b) RELIGHT_LAMBDA {
    const Vector scaled = a * load(first + at, lanes);
    if (streams) {  // Meanwhile, what the next first pass reads can come from main memory.
      const Index later = std::min(at + ahead, last);  // Pages that are not mapped are slow to prefetch from.
      __builtin_prefetch(first + later, 0, 1);
      if (Both) __builtin_prefetch(second + later, 0, 1);
    }
    relight::put(out + at, Both ? scaled + b * load(second + at, lanes) : scaled, lanes, streams);
  };
  const Index strips = ceil_div(inner, kColumns), units = outer * strips;
  const Index tasks = std::min(units, ceil_div(outer * length * inner, kTaskSize));
  parallel_for(tasks, threads, [&, combine, length = length, inner = inner](Index task) {
    const auto put = combine;  // A local copy cannot be changed by the stores, so it stays in registers.
    for (Index unit = cut(units, tasks, task); unit < cut(units, tasks, task + 1); ++unit) {
      const Index column = unit % strips * kColumns, start = unit / strips * length * inner + column;
      if (inner == 1) {
        const Factors found = factors(unit, dot(first + start, second + start, length));
        for_each_vector(length, [&](Index at, Index lanes)
                                    RELIGHT_LAMBDA { put(start + at, lanes, splat(found.a), splat(found.b)); });
        continue;
      }
      const Index columns = std::min(kColumns, inner - column);
      float a[kColumns], b[kColumns];
      std::fill_n(a, ceil_div(columns, kLanes) * kLanes, 0.0f);
      std::fill_n(b, ceil_div(columns, kLanes) * kLanes, 0.0f);
      for (Index row = 0; row < length; ++row) {
        const T *x = first + start + row * inner, *y = second + start + row * inner;
        for_each_vector(columns, [&](Index at, Index lanes) RELIGHT_LAMBDA {
          store(a + at, load(a + at) + load(x + at, lanes) * load(y + at, lanes));
        });
      }
      for (Index at = 0; at < columns; ++at) {
        const Factors found = factors(unit / strips * inner + column + at, a[at]);
        a[at] = found.a, b[at] = found.b;
      }
      for (Index row = 0; row < length; ++row)
        for_each_vector(columns, [&](Index at, Index lanes) RELIGHT_LAMBDA {
          put(start + row * inner + at, lanes, load(a + at), load(b + at));
        });
    }
    if (streams) end_streaming();
  });
}

}  // namespace

void relight_l2_normalize(Index outer, Index length, Index inner, bool half, const void* data, void* out, float* norms,
                          float eps, int threads) {
  auto factors = [=](Index vector, float squares) {
    norms[vector] = std::sqrt(squares + eps);
    return Factors{1 / norms[vector], 0};
  };
  with_element(half, [&](auto element) {
    using T = decltype(element);
    const T* values = static_cast<const T*>(data);
    sum_then_combine<false>({outer, length, inner}, values, values, static_cast<T*>(out), factors, threads);
  });
}
RELIGHT_EXPORT(relight_l2_normalize);

// out = out_grad / norm - data * sum(out_grad * data) / norm^3
void relight_l2_backward(Index outer, Index length, Index inner, bool half, const void* out_grad, const void* data,
                         void* out, const float* norms, int threads) {
  auto factors = [=](Index vector, float products) {
    const float inverse = 1 / norms[vector];
    return Factors{inverse, -products * inverse * inverse * inverse};
  };
  with_element(half, [&](auto element) {
    using T = decltype(element);
    sum_then_combine<true>({outer, length, inner}, static_cast<const T*>(out_grad), static_cast<const T*>(data),
                           static_cast<T*>(out), factors, threads);
  });
}
RELIGHT_EXPORT(relight_l2_backward);

}  // namespace relight
