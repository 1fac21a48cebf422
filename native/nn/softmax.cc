// Kernels that sum along each row of a dense matrix: softmax and its relatives, and layer normalisation.
// They pass over a row several times, and find it in the cache after the first.
#include "base/functions.h"
#include "conv/layer.h"

namespace relight {
namespace {

Index count_tasks(Index rows, Index columns, int threads) {
  return std::clamp<Index>(rows * columns / (kSerialWork / 4), 1, std::min(rows, threads * kTasksPerThread));
}

// Calls visit(row, at), where `at` is the place of the row's first element.
template <typename Visit>
void for_each_row(Index rows, Index columns, int threads, const Visit& shared) {
  const Index tasks = count_tasks(rows, columns, threads);
  parallel_for(tasks, threads, [&](Index task) {
    const Visit visit = shared;  // The stores below cannot change a copy.
    const Range own(rows, tasks, task);
    for (Index row = own.first; row < own.first + own.count; ++row) visit(row, row * columns);
  });
}

// Joins all that terms(column, lanes) returns for a row. `neutral` changes nothing when it is joined.
template <typename Join, typename Terms>
RELIGHT_INLINE float reduce(Index columns, float neutral, const Join& join, const Terms& terms) {
  Vector even = splat(neutral), odd = even;
  Index c = 0;
  for (; c + 2 * kLanes <= columns; c += 2 * kLanes)
    even = join(even, terms(c, kLanes)), odd = join(odd, terms(c + kLanes, kLanes));
  for_each_vector(columns - c, [&](Index at, Index lanes) RELIGHT_LAMBDA {
    even = join(even, first_lanes(terms(c + at, lanes), lanes, splat(neutral)));
  });
  return join_lanes(join(even, odd), join);
}

template <typename Terms>
RELIGHT_INLINE float sum(Index columns, const Terms& terms) {
  return reduce(columns, 0, [](Vector a, Vector b) RELIGHT_LAMBDA { return a + b; }, terms);
}

// It may overlook NaN, which the sum that follows does not.
RELIGHT_INLINE float largest(const float* row, Index columns) {
  return reduce(
      columns, -INFINITY, [](Vector a, Vector b) RELIGHT_LAMBDA { return a > b ? a : b; },
      [=](Index c, Index lanes) RELIGHT_LAMBDA { return load(row + c, lanes); });
}

template <typename Values>
RELIGHT_INLINE void fill(float* row, Index columns, const Values& values) {
  for_each_vector(columns, [&](Index c, Index lanes) RELIGHT_LAMBDA { store(row + c, values(c, lanes), lanes); });
}

// A row's softmax is exp((x - top) * scale - log_sum). Were the two joined, a large `top` would swallow the digits.
struct Normalizer {
  RELIGHT_INLINE Normalizer(const float* row, Index columns, float scale) : top(largest(row, columns)) {
    log_sum = std::log(
        sum(columns, [&](Index c, Index lanes) RELIGHT_LAMBDA { return exp((load(row + c, lanes) - top) * scale); }));
  }

  float top, log_sum;
};

}  // namespace

// `scale` is positive. Only the first `lengths[row]` elements of each row take part, unless `lengths` is null.
void relight_softmax(Index rows, Index columns, const float* data, const Index* lengths, float* out, float scale,
                     int threads) {
  for_each_row(rows, columns, threads, [=](Index row, Index at) {
    const Index length = lengths ? lengths[row] : columns;
    const float top = largest(data + at, length);
    const float inverse = 1 / sum(length, [&](Index c, Index lanes) RELIGHT_LAMBDA {
                            const Vector power = exp((load(data + at + c, lanes) - top) * scale);
                            store(out + at + c, power, lanes);
                            return power;
                          });
    fill(out + at, length, [&](Index c, Index lanes) RELIGHT_LAMBDA { return load(out + at + c, lanes) * inverse; });
    std::fill(out + at + length, out + at + columns, 0.0f);
  });
}
RELIGHT_EXPORT(relight_softmax);

void relight_softmax_backward(Index rows, Index columns, const float* out_grad, const float* activated, float* out,
                              int threads) {
  for_each_row(rows, columns, threads, [=](Index, Index at) {
    const float *grad = out_grad + at, *p = activated + at;
    const float level =
        sum(columns, [=](Index c, Index lanes) RELIGHT_LAMBDA { return load(grad + c, lanes) * load(p + c, lanes); });
    fill(out + at, columns,
         [=](Index c, Index lanes) RELIGHT_LAMBDA { return load(p + c, lanes) * (load(grad + c, lanes) - level); });
  });
}
RELIGHT_EXPORT(relight_softmax_backward);

void relight_log_softmax(Index rows, Index columns, const float* data, float* out, float scale, int threads) {
  for_each_row(rows, columns, threads, [=](Index, Index at) {
    const Normalizer n(data + at, columns, scale);
    fill(out + at, columns,
         [=](Index c, Index lanes) RELIGHT_LAMBDA { return (load(data + at + c, lanes) - n.top) * scale - n.log_sum; });
  });
}
RELIGHT_EXPORT(relight_log_softmax);

void relight_log_softmax_backward(Index rows, Index columns, const float* out_grad, const float* activated, float* out,
                                  int threads) {
  for_each_row(rows, columns, threads, [=](Index, Index at) {
    const float total =
        sum(columns, [=](Index c, Index lanes) RELIGHT_LAMBDA { return load(out_grad + at + c, lanes); });
    fill(out + at, columns, [=](Index c, Index lanes) RELIGHT_LAMBDA {
      return load(out_grad + at + c, lanes) - exp(load(activated + at + c, lanes)) * total;
    });
  });
}
RELIGHT_EXPORT(relight_log_softmax_backward);

// Each row's log_softmax at its class, which must be in range.
void relight_log_likelihood(Index rows, Index columns, const float* data, const Index* classes, float* out,
                            Normalizer* normalizers, int threads) {
  for_each_row(rows, columns, threads, [=](Index row, Index at) {
    const Normalizer n = normalizers[row] = {data + at, columns, 1};
    out[row] = data[at + classes[row]] - n.top - n.log_sum;
  });
}
RELIGHT_EXPORT(relight_log_likelihood);

void relight_log_likelihood_backward(Index rows, Index columns, const float* out_grad, const float* data,
                                     const Index* classes, const Normalizer* normalizers, float* out, int threads) {
  for_each_row(rows, columns, threads, [=](Index row, Index at) {
    fill(out + at, columns, [=, n = normalizers[row], grad = out_grad[row]](Index c, Index lanes) RELIGHT_LAMBDA {
      return exp(load(data + at + c, lanes) - n.top - n.log_sum) * -grad;
    });
    out[at + classes[row]] += out_grad[row];
  });
}
RELIGHT_EXPORT(relight_log_likelihood_backward);

void relight_layer_norm(Index rows, Index columns, const float* data, const float* gamma, const float* beta, float* out,
                        float* means, float* deviations, float eps, int threads) {
  for_each_row(rows, columns, threads, [=](Index row, Index at) {
    const float* x = data + at;
    auto mean_about = [=](float guess) RELIGHT_LAMBDA {
      return guess +
             sum(columns, [=](Index c, Index lanes) RELIGHT_LAMBDA { return load(x + c, lanes) - guess; }) / columns;
    };
    const float mean = mean_about(x[0]);  // So that of a constant row is exact.
    const float squares = sum(columns, [=](Index c, Index lanes) RELIGHT_LAMBDA {
      const Vector centered = load(x + c, lanes) - mean;
      return centered * centered;
    });
    means[row] = mean, deviations[row] = std::sqrt(squares / columns + eps);
    fill(out + at, columns, [=, inverse = 1 / deviations[row]](Index c, Index lanes) RELIGHT_LAMBDA {
      return (load(x + c, lanes) - mean) * inverse * load(gamma + c, lanes) + load(beta + c, lanes);
    });
  });
}
RELIGHT_EXPORT(relight_layer_norm);

Status relight_layer_norm_backward(Index rows, Index columns, const float* out_grad, const float* data,
                                   const float* gamma, const float* means, const float* deviations, float* of_data,
                                   float* of_gamma, float* of_beta, int threads) {
  // Each task has sums of its own for gamma and beta. More tasks keep a sum of many rows accurate.
  const Index tasks = std::max(count_tasks(rows, columns, threads), rows / 1024), pitch = spread(columns);
  const Scratch<float> parts(2 * tasks * pitch);
  if (!parts) return Status::kNoMemory;
  parallel_for(tasks, threads, [&, gamma, columns](Index task) {
    float *to_gamma = parts + 2 * task * pitch, *to_beta = to_gamma + pitch;
    std::fill_n(to_gamma, 2 * pitch, 0.0f);
    for (Index row = cut(rows, tasks, task); row < cut(rows, tasks, task + 1); ++row) {
      const float *grad = out_grad + row * columns, *x = data + row * columns;
      const float mean = means[row], inverse = 1 / deviations[row];
      auto standard = [=](Index c, Index lanes) RELIGHT_LAMBDA { return (load(x + c, lanes) - mean) * inverse; };
      auto scaled = [=](Index c, Index lanes) RELIGHT_LAMBDA { return load(grad + c, lanes) * load(gamma + c, lanes); };
      // The out_grad loses its mean, and its component along the standardised data, since the statistics absorb both.
      const float level = sum(columns, scaled) / columns;
      const float slope =
          sum(columns, [=](Index c, Index lanes) RELIGHT_LAMBDA { return scaled(c, lanes) * standard(c, lanes); }) /
          columns;
      fill(of_data + row * columns, columns, [=](Index c, Index lanes) RELIGHT_LAMBDA {
        store(to_gamma + c, load(to_gamma + c) + load(grad + c, lanes) * standard(c, lanes));
        store(to_beta + c, load(to_beta + c) + load(grad + c, lanes));
        return (scaled(c, lanes) - level - standard(c, lanes) * slope) * inverse;
      });
    }
  });
  add_up(parts, tasks, 2 * pitch, {parts});
  std::copy_n(+parts, columns, of_gamma);
  std::copy_n(parts + pitch, columns, of_beta);
  return Status::kDone;
}
RELIGHT_EXPORT(relight_layer_norm_backward);

}  // namespace relight
