// Kernels that sum down the columns of a dense matrix: batch normalisation with the channels last, and a bias's
// gradient.
#include <array>

#include "conv/layer.h"

namespace relight {
namespace {

// Calls visit(rows) for each thread's share.
template <typename Visit>
void share_rows(Index rows, Index columns, int threads, const Visit& visit) {
  const Index parts = rows * columns < kSerialWork / 2 ? 1 : std::min<Index>(rows, threads);
  parallel_for(parts, threads, [&](Index part) { visit(Range(rows, parts, part), part); });
}

// Sums the `Count` vectors that terms(at, column, lanes) returns, to totals[Count][columns]. Only short runs of rows
// are summed in float32.
template <int Count, typename Terms>
bool sum_columns(Index rows, Index columns, int threads, double* totals, const Terms& shared) {
  constexpr Index kRun = 256, kRowsAtOnce = 8;
  const Index pitch = spread(columns), size = Count * pitch;
  const Scratch<float> runs(threads * size);
  const Scratch<double> parts(threads * size);
  if (!runs || !parts) return false;
  std::fill_n(+parts, threads * size, 0.0);
  share_rows(rows, columns, threads, [&](Range own, Index part) {
    const Terms terms = shared;  // The stores below cannot change a copy.
    float* run = runs + part * size;
    for (Index first = own.first, end = first + own.count; first < end; first += kRun) {
      std::fill_n(run, size, 0.0f);
      for (Index top = first, last = std::min(end, first + kRun); top < last; top += kRowsAtOnce)
        for_each_vector(columns, [&, height = std::min(kRowsAtOnce, last - top)](Index c, Index lanes) RELIGHT_LAMBDA {
          Vector sums[Count] = {};
          for (Index r = top; r < top + height; ++r) {
            const std::array<Vector, Count> found = terms(r * columns + c, c, lanes);
            for (int i = 0; i < Count; ++i) sums[i] += found[i];
          }
          for (int i = 0; i < Count; ++i) store(run + i * pitch + c, load(run + i * pitch + c) + sums[i]);
        });
      for (Index at = 0; at < size; ++at) parts[part * size + at] += run[at];
    }
  });
  std::fill_n(totals, Count * columns, 0.0);
  for (Index line = 0; line < threads * Count; ++line)
    for (Index c = 0; c < columns; ++c) totals[line % Count * columns + c] += parts[line * pitch + c];
  return true;
}

// Calls step(at, column, lanes) for the whole matrix, and finishes the output a few rows at a time.
template <typename Step>
void for_each_element(Index rows, Index columns, const Output& output, int threads, const Step& shared) {
  share_rows(rows, columns, threads, [&](Range own, Index) {
    const Step step = shared;
    for (Index top = own.first, end = top + own.count, height = ceil_div(4096, columns); top < end; top += height) {
      for (Index r = top; r < std::min(end, top + height); ++r)
        for_each_vector(columns, [&](Index c, Index lanes) RELIGHT_LAMBDA { step(r * columns + c, c, lanes); });
      output.finish(top * columns, std::min(height, end - top), columns);
    }
  });
}

// Reads an output gradient, which has come back through a ReLU whose output is `activated`, unless that is null.
RELIGHT_INLINE Vector through_relu(const float* out_grad, const float* activated, Index at, Index lanes) {
  const Vector value = load(out_grad + at, lanes);
  return activated ? (load(activated + at, lanes) <= 0 ? Vector{} : value) : value;
}

}  // namespace

struct Normalization {
  Index rows, columns;
  bool from_batch;
  float eps, momentum;
  Epilogue epilogue;
};
RELIGHT_STRUCT(Normalization, rows, columns, from_batch, eps, momentum, epilogue);

// `gamma` may be null. With `from_batch`, the moving statistics are updated; otherwise they are used.
Status relight_batch_norm(const Normalization* n, const float* data, const float* gamma, const float* beta,
                          float* moving_mean, float* moving_var, Operands operands, float* out, float* mean,
                          float* inverse_std, int threads) {
  const Index rows = n->rows, columns = n->columns;
  const Scratch<double> totals(2 * columns);
  const Scratch<float> scales(columns);
  if (!totals || !scales) return Status::kNoMemory;
  if (n->from_batch) {
    // One pass finds both moments. They are taken about a guess at the mean, so that the variance does not cancel.
    const Index samples = std::min<Index>(rows, 31);
    for_each_vector(columns, [&](Index c, Index lanes) RELIGHT_LAMBDA {
      Vector sum{};
      for (Index at = 0; at < samples; ++at) sum += load(data + cut(rows, samples, at) * columns + c, lanes);
      store(mean + c, sum / float(samples), lanes);
    });
    auto moments = [=](Index at, Index c, Index lanes) RELIGHT_LAMBDA {
      const Vector centered = load(data + at, lanes) - load(mean + c, lanes);
      return std::array<Vector, 2>{centered, centered * centered};
    };
    if (!sum_columns<2>(rows, columns, threads, totals, moments)) return Status::kNoMemory;
  }
  for (Index c = 0; c < columns; ++c) {
    float variance = moving_var[c];
    if (n->from_batch) {
      const double offset = totals[c] / rows;
      mean[c] += offset, variance = std::max(totals[columns + c] / rows - offset * offset, 0.0);
      moving_mean[c] += (1 - n->momentum) * (mean[c] - moving_mean[c]);
      moving_var[c] += (1 - n->momentum) * (variance - moving_var[c]);
    } else {
      mean[c] = moving_mean[c];
    }
    inverse_std[c] = 1 / std::sqrt(variance + n->eps);
    scales[c] = gamma ? gamma[c] * inverse_std[c] : inverse_std[c];
  }
  const Output output = Output::of(out, n->epilogue, operands);
  for_each_element(rows, columns, output, threads, [=, scale = +scales](Index at, Index c, Index lanes) RELIGHT_LAMBDA {
    output.put(at, (load(data + at, lanes) - load(mean + c, lanes)) * load(scale + c, lanes) + load(beta + c, lanes),
               lanes);
  });
  return Status::kDone;
}
RELIGHT_EXPORT(relight_batch_norm);

Status relight_batch_norm_backward(const Normalization* n, const float* out_grad, const float* data, const float* gamma,
                                   const float* mean, const float* inverse_std, const float* activated, float* of_data,
                                   float* of_gamma, float* of_beta, int threads) {
  const Index rows = n->rows, columns = n->columns;
  const Scratch<double> totals(2 * columns);
  const Scratch<float> factors(3 * columns);
  auto terms = [=](Index at, Index c, Index lanes) RELIGHT_LAMBDA {
    const Vector grad = through_relu(out_grad, activated, at, lanes);
    return std::array<Vector, 2>{grad, grad * (load(data + at, lanes) - load(mean + c, lanes))};
  };
  if (!totals || !factors || !sum_columns<2>(rows, columns, threads, totals, terms)) return Status::kNoMemory;
  // The out_grad loses its mean, and its component along the standardised data, since the statistics absorb both.
  float *scale = factors, *level = factors + columns, *slope = factors + 2 * columns;
  for (Index c = 0; c < columns; ++c) {
    of_beta[c] = totals[c], of_gamma[c] = totals[columns + c] * inverse_std[c];
    scale[c] = gamma[c] * inverse_std[c], level[c] = of_beta[c] / rows, slope[c] = of_gamma[c] * inverse_std[c] / rows;
  }
  for_each_element(
      rows, columns, {}, threads, [=, from_batch = n->from_batch](Index at, Index c, Index lanes) RELIGHT_LAMBDA {
        Vector grad = through_relu(out_grad, activated, at, lanes);
        if (from_batch)
          grad -= load(level + c, lanes) + (load(data + at, lanes) - load(mean + c, lanes)) * load(slope + c, lanes);
        store(of_data + at, grad * load(scale + c, lanes), lanes);
      });
  return Status::kDone;
}
RELIGHT_EXPORT(relight_batch_norm_backward);

// Sums each column of `out_grad`. With `activated`, it first passes back through a ReLU, and the result is also written
// to `passed`.
Status relight_sum_columns(Index rows, Index columns, const float* out_grad, const float* activated, float* passed,
                           float* sums, int threads) {
  const Scratch<double> totals(columns);
  auto terms = [=](Index at, Index, Index lanes) RELIGHT_LAMBDA {
    const Vector grad = through_relu(out_grad, activated, at, lanes);
    if (activated) store(passed + at, grad, lanes);
    return std::array<Vector, 1>{grad};
  };
  if (!totals || !sum_columns<1>(rows, columns, threads, totals, terms)) return Status::kNoMemory;
  std::copy_n(+totals, columns, sums);
  return Status::kDone;
}
RELIGHT_EXPORT(relight_sum_columns);

}  // namespace relight
