#include "nn/elementwise.h"

#include <string_view>

#include "base/functions.h"

namespace relight {
namespace {

constexpr Index kTile = 1024;         // Floats of each value at a time.
constexpr Index kTaskWork = 1 << 15;  // Elements times instructions.

using Formula = Vector (*)(Vector, Vector, Vector);

// Applies a function. Or it applies one to the first two operands, and another to that result and the last two.
template <Formula First, Formula... Second>
void loop(const View* views, const int* places, Index rows, Index columns) {
  const View to = views[places[0]], a = views[places[1]], b = views[places[2]], c = views[places[3]],
             d = views[places[4]];
  // Does `count` vectors from a row and a column on, going down or else across.
  auto run = [&](Index row, Index column, bool down, Index count, Index lanes) RELIGHT_LAMBDA {
    auto start = [&](const View& v) RELIGHT_LAMBDA { return v.values + row * v.row_step + column * v.column_step; };
    auto step = [&](const View& v) RELIGHT_LAMBDA { return down ? v.row_step : v.column_step * kLanes; };
    float *out = start(to), *x = start(a), *y = start(b), *z = start(c), *w = start(d);
    for (; count; --count, out += step(to), x += step(a), y += step(b), z += step(c), w += step(d)) {
      Vector value = First(load(x, lanes), load(y, lanes), load(z, lanes));
      ((value = Second(value, load(z, lanes), load(w, lanes))), ...);
      store(out, value, lanes);
    }
  };
  // The inner loop is the longer one.
  const Index vectors = columns / kLanes;
  const bool down = rows > vectors;
  for (Index at = 0; at < (down ? vectors : rows); ++at)
    run(down ? 0 : at, down ? at * kLanes : 0, down, down ? rows : vectors, kLanes);
  if (columns % kLanes) run(0, vectors * kLanes, true, rows, columns % kLanes);
}

RELIGHT_INLINE Vector truth(Integers holds) { return holds ? splat(1) : Vector{}; }

// Floats of 2 ** 23 and more are whole already.
RELIGHT_INLINE Vector trunc(Vector x) {
  const auto is_small = magnitude(x) < 0x1p23f;
  const Integers whole = __builtin_convertvector(is_small ? x : Vector{}, Integers);
  return is_small ? with_sign_of(x, magnitude(__builtin_convertvector(whole, Vector))) : x;
}

// GELU is x times the normal distribution function. Where ATen's 1 + erf rounds to zero, so does this.
RELIGHT_INLINE Vector gelu(Vector x) {
  const Vector tail = normal_tail(x, exp(-0.5f * x * x));
  return x * (x < 0 ? (tail < 0x1p-26f ? Vector{} : tail) : 1 - tail);
}

RELIGHT_INLINE Vector gelu_slope(Vector x) {
  const Vector bell = exp(-0.5f * x * x), tail = normal_tail(x, bell);
  return (x < 0 ? tail : 1 - tail) + x * bell * 0.398942280f;
}

// ATen's functions, by their names and with their arguments in their order. Truth is 0 or 1. Only `saturate` is ours.
// clang-format off
#define RELIGHT_FUNCTIONS(F)                            \
  F(_to_copy, x)                                        \
  F(add, x + y)                                         \
  F(sub, x - y)                                         \
  F(mul, x * y)                                         \
  F(div, x / y)                                         \
  F(neg, -x)                                            \
  F(abs, magnitude(x))                                  \
  F(sign, truth(0 < x) - truth(x < 0))                  \
  F(reciprocal, 1 / x)                                  \
  F(sqrt, sqrt(x))                                      \
  F(rsqrt, 1 / sqrt(x))                                 \
  F(exp, exp(x))                                        \
  F(expm1, x == 0 ? x : expm1(x))                       \
  F(log, log(x))                                        \
  F(log1p, log1p(x))                                    \
  F(erf, erf(x))                                        \
  F(sigmoid, sigmoid(x))                                \
  F(tanh, tanh(x))                                      \
  F(trunc, trunc(x))                                    \
  F(floor, x < trunc(x) ? trunc(x) - 1 : trunc(x))      \
  F(ceil, trunc(x) < x ? trunc(x) + 1 : trunc(x))       \
  F(eq, truth(x == y))                                  \
  F(ne, truth(x != y))                                  \
  F(lt, truth(x < y))                                   \
  F(le, truth(x <= y))                                  \
  F(gt, truth(x > y))                                   \
  F(ge, truth(x >= y))                                  \
  F(logical_and, truth((x != 0) & (y != 0)))            \
  F(logical_or, truth((x != 0) | (y != 0)))             \
  F(logical_xor, truth((x != 0) ^ (y != 0)))            \
  F(where, x != 0 ? y : z)                              \
  F(maximum, (x != x) | (x > y) ? x : y)                \
  F(minimum, (x != x) | (x < y) ? x : y)                \
  F(clamp_min, y > x ? y : x)                           \
  F(clamp, clamp(x, y, z))                              \
  F(saturate, confine(x, y, z) + kRounder - kRounder)   \
  F(leaky_relu, x > 0 ? x : x * y)                      \
  F(elu, x > 0 ? x * z : expm1_of(x, x, x) * (y * z))   \
  F(softplus, x * y > z ? x : log1p(exp(x * y)) / y)    \
  F(gelu, gelu(x))                                      \
  F(threshold_backward, y <= z ? Vector{} : x)          \
  F(leaky_relu_backward, y > 0 ? x : x * z)             \
  F(sigmoid_backward, x * (1 - y) * y)                  \
  F(tanh_backward, x * (1 - y * y))                     \
  F(gelu_backward, x * gelu_slope(y))
// clang-format on

#define RELIGHT_DEFINE(name, value) \
  RELIGHT_INLINE Vector name##_of(Vector x, [[maybe_unused]] Vector y, [[maybe_unused]] Vector z) { return value; }
RELIGHT_FUNCTIONS(RELIGHT_DEFINE)

// A cheap step costs less than its trip through the cache, so one loop does it along with the step before. No sum is
// among them, since the compiler would merge it with a product and round the two as one.
template <Formula First>
Function followed_by(std::string_view second) {
  if (second == "mul") return loop<First, mul_of>;
  if (second == "clamp") return loop<First, clamp_of>;
  return second == "clamp_min" ? loop<First, clamp_min_of> : nullptr;
}

// Writes `rows` rows of `width` floats, `step` apart, from an input whose columns may repeat.
void gather(const float* input, Element element, Strides strides, Index rows, Index width, float* to, Index step) {
  with_type(element, [=](auto type) {
    const auto* from = reinterpret_cast<const decltype(type)*>(input);
    if (strides.column) return convert(from, strides.row, to, step, rows, width);
    for (Index row = 0; row < rows; ++row)
      for_each_vector(width, [&](Index at, Index lanes) RELIGHT_LAMBDA {
        store(to + row * step + at, splat(from[row * strides.row]), lanes);
      });
  });
}

}  // namespace

void evaluate(const Expression& e, const float* const* arrays, Block block, Index shift, const View* first) {
  alignas(64) float gathered[2 * kMaxArrays][kTile], temporaries[kMaxTemporaries][kTile],
      constants[kMaxConstants][kLanes];
  View views[2 * kMaxArrays + kMaxConstants + kMaxTemporaries];
  View *numbers = views + e.inputs + e.outputs, *spare = numbers + e.constant_count;
  for (Index at = 0; at < e.constant_count; ++at) {
    store(constants[at], splat(e.constants[at]));
    numbers[at] = {constants[at], 0, 0};
  }
  // Short rows would leave vectors part empty, so a tile of them is taken as one long row.
  const bool is_flat = block.columns == e.columns && block.columns < 4 * kLanes && block.columns % kLanes;
  const Index width = std::min(block.columns, kTile), pitch = is_flat ? width : ceil_div(width, kLanes) * kLanes;
  for (Index at = 0; at < e.temporaries; ++at) spare[at] = {temporaries[at], pitch, 1};

  Index image = (block.row + shift) / e.image_rows, inner = (block.row + shift) % e.image_rows;
  for (Index row = block.row, end = row + block.rows, most = kTile / pitch, rows; row < end; row += rows) {
    rows = std::min({most, end - row, e.image_rows - inner});
    for (Index done = 0; done < block.columns; done += width) {
      const Index column = block.column + done, columns = std::min(width, block.columns - done);
      for (Index at = 0; at < e.inputs; ++at) {
        Strides s = e.strides[at];
        const Element element = e.elements[at];
        const Index place = image * s.image + (inner - (at ? 0 : shift)) * s.row + column * s.column;
        const float* from = advanced(arrays[at], place, element);
        if (first && at == 0) s = {0, first->row_step, 1}, from = first->values + (row - block.row) * s.row + done;
        views[at] = {const_cast<float*>(from), s.row, 1};
        if ((s.column && element != Element::kFloat32) || (is_flat && (s.column ? s.row != columns : s.row != 0))) {
          gather(from, element, s, rows, columns, gathered[at], pitch);
          views[at] = {gathered[at], pitch, 1};
        } else if (!s.column) {
          gather(from, element, s, s.row ? rows : 1, kLanes, gathered[at], kLanes);
          views[at] = {gathered[at], s.row ? kLanes : 0, 0};
        }
      }
      auto place_of = [&](Index at) { return advanced(arrays[at], row * e.columns + column, e.elements[at]); };
      for (Index at = e.inputs; at < e.inputs + e.outputs; ++at)
        views[at] =
            e.elements[at] == Element::kFloat32 ? View{place_of(at), e.columns, 1} : View{gathered[at], pitch, 1};
      for (const Instruction* step = e.instructions; step < e.instructions + e.instruction_count; ++step)
        Function(step->function)(views, step->places, is_flat ? 1 : rows, is_flat ? rows * columns : columns);
      for (Index at = e.inputs; at < e.inputs + e.outputs; ++at)
        if (e.elements[at] != Element::kFloat32)
          with_type(e.elements[at], [&](auto type) {
            convert(gathered[at], pitch, reinterpret_cast<decltype(type)*>(place_of(at)), e.columns, rows, columns);
          });
    }
    if ((inner += rows) == e.image_rows) inner = 0, ++image;
  }
}

void evaluate_all(const Expression& e, const float* const* arrays, Index rows, Index shift, int threads) {
  const Index wanted = std::clamp<Index>(rows * e.columns * e.instruction_count / kTaskWork, 1, 4 * threads);
  const Index bands = std::min(rows, wanted), tiles = ceil_div(e.columns, kTile);
  const Index strips = std::min(tiles, ceil_div(wanted, bands));
  parallel_for(bands * strips, threads, [&](Index task) {
    const Range band(rows, bands, task / strips), strip(tiles, strips, task % strips);
    const Index column = strip.first * kTile;
    evaluate(e, arrays, {band.first, band.count, column, std::min(strip.count * kTile, e.columns - column)}, shift);
  });
}

// Returns null for a function that there is no instruction for.
const void* relight_find_function(const char* name) {
#define RELIGHT_FIND(each, value) \
  if (std::string_view(name) == #each) return reinterpret_cast<const void*>(loop<each##_of>);
  RELIGHT_FUNCTIONS(RELIGHT_FIND)
  return nullptr;
}
RELIGHT_EXPORT(relight_find_function);

// Returns null for two functions that no one instruction does.
const void* relight_find_pair(const char* first, const char* second) {
#define RELIGHT_FIND_PAIR(each) \
  if (std::string_view(first) == #each) return reinterpret_cast<const void*>(followed_by<each##_of>(second));
  // clang-format off
  RELIGHT_FIND_PAIR(add) RELIGHT_FIND_PAIR(sub) RELIGHT_FIND_PAIR(mul) RELIGHT_FIND_PAIR(div)
  RELIGHT_FIND_PAIR(gt) RELIGHT_FIND_PAIR(lt) RELIGHT_FIND_PAIR(exp) RELIGHT_FIND_PAIR(sigmoid) RELIGHT_FIND_PAIR(tanh)
      // clang-format on
      return nullptr;
}
RELIGHT_EXPORT(relight_find_pair);

bool relight_fits(Index inputs, Index outputs, Index constants, Index temporaries) {
  return std::max(inputs, outputs) <= kMaxArrays && constants <= kMaxConstants && temporaries <= kMaxTemporaries;
}
RELIGHT_EXPORT(relight_fits);

void relight_evaluate(const Expression* expression, const float* const* arrays, Index rows, int threads) {
  evaluate_all(*expression, arrays, rows, 0, threads);
}
RELIGHT_EXPORT(relight_evaluate);

}  // namespace relight
