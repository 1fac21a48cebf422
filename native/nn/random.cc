// MXNet's random numbers on a CPU. relight/_core/state/twisters.py has the plain version, and says how they are made.
#include "base/functions.h"
#include "base/runtime.h"

namespace relight {

RELIGHT_ENUM(Distribution, int, kUniform, kNormal, kNormalPairs);

// What becomes of a standard draw: `draw * scale + shift`, kept between two bounds.
struct Stretch {
  float scale, shift, least, greatest;
};
RELIGHT_STRUCT(Stretch, scale, shift, least, greatest);

namespace {

using Word = std::uint32_t;
using Words = Word __attribute__((vector_size(sizeof(Vector))));

constexpr Index kSerialDraws = 1 << 13, kBlock = 256;

template <typename T>
RELIGHT_INLINE T tempered(T word) {
  word ^= word >> 11;
  word ^= (word << 7) & 0x9d2c5680;
  word ^= (word << 15) & 0xefc60000;
  return word ^ (word >> 18);
}

// Keeps a product from being fused with the next sum. One bit can decide whether a point is rejected.
template <typename T>
RELIGHT_INLINE T rounded(T product) {
  asm("" : "+m"(product));
  return product;
}

RELIGHT_INLINE Vector fraction(Words words) { return __builtin_convertvector(words, Vector) * 0x1p-32f; }
RELIGHT_INLINE double fraction(Word lower, Word upper) { return (lower + upper * 0x1p32) * 0x1p-64; }

// MT19937, laid out as a row of `Twisters.states`.
class Twister {
 public:
  Word next() {
    if (position_ >= kWords) twist();
    return tempered(words_[position_++]);
  }

  // Calls visit(at, first, second) for the next `count` pairs of words.
  template <typename Visit>
  RELIGHT_INLINE void for_each_pair(Index count, const Visit& visit) {
    Word words[2 * kBlock + kLanes];
    for (Index start = 0; start < count; start += kBlock) {
      const Index pairs = std::min(kBlock, count - start);
      for_each_word(2 * pairs, [&](Index at, Index, Words each) { std::memcpy(words + at, &each, sizeof each); });
      for (Index at = 0; at < pairs; ++at) visit(start + at, words[2 * at], words[2 * at + 1]);
    }
  }

  // Calls visit(at, lanes, words) for vectors that cover the next `count` words.
  template <typename Visit>
  RELIGHT_INLINE void for_each_word(Index count, const Visit& visit) {
    for (Index done = 0; done < count;) {
      if (position_ >= kWords) twist();
      const Index taken = std::min<Index>(count - done, kWords - position_);
      const float* bits = reinterpret_cast<const float*>(words_ + position_);
      for_each_vector(taken, [&](Index at, Index lanes) RELIGHT_LAMBDA {
        visit(done + at, lanes, tempered(Words(load(bits + at, lanes))));
      });
      position_ += taken;
      done += taken;
    }
  }

 private:
  static constexpr Word kWords = 624, kLag = 397, kUnseeded = ~Word{};

  static Word mixed(Word word, Word following, Word lagged) {
    const Word joined = (word & 0x80000000) | (following & 0x7fffffff);
    return lagged ^ (joined >> 1) ^ (-(joined & 1) & 0x9908b0df);
  }

  __attribute__((noinline)) void twist() {
    Word* w = words_;
    if (position_ == kUnseeded) {
      for (Word at = 1; at < kWords; ++at) w[at] = 1812433253 * (w[at - 1] ^ (w[at - 1] >> 30)) + at;
    }
    for (Index at = 0; at < kWords - kLag; ++at) w[at] = mixed(w[at], w[at + 1], w[at + kLag]);
    for (Index at = kWords - kLag; at < kWords - 1; ++at) w[at] = mixed(w[at], w[at + 1], w[at - (kWords - kLag)]);
    w[kWords - 1] = mixed(w[kWords - 1], w[0], w[kLag - 1]);
    position_ = 0;
  }

  Word words_[kWords], position_;
};

// Calls fill(twister, start, length) for each twister's run of `count` draws.
template <typename Fill>
void for_each_run(void* states, Index twisters, Index count, int threads, const Fill& fill) {
  const Index length = ceil_div(count, twisters), tasks = count < kSerialDraws ? 1 : std::min<Index>(twisters, threads);
  parallel_for(tasks, threads, [&](Index task) {
    for (Index at = cut(twisters, tasks, task); at < cut(twisters, tasks, task + 1) && at * length < count; ++at)
      fill(static_cast<Twister*>(states)[at], at * length, std::min(length, count - at * length));
  });
}

RELIGHT_INLINE Vector stretched(Vector draws, const Stretch& by) {
  return clamp(rounded(draws * by.scale) + by.shift, splat(by.least), splat(by.greatest));
}

// Finds the points of a block first, and then takes their logarithms together. `Kept` draws come from each point.
template <int Kept>
void fill_normal(Twister& twister, float* out, Index count, const Stretch by) {
  float coordinates[2 * kBlock + kLanes], squares[2 * kBlock + kLanes], kept[kBlock + kLanes], radii[kBlock + kLanes];
  for (Index start = 0; start < count; start += kBlock) {
    const Index wanted = std::min(kBlock, count - start);
    for (Index found = 0; found < wanted;) {
      const Index points = ceil_div(wanted - found, Kept);
      twister.for_each_word(2 * points, [&](Index at, Index, Words words) RELIGHT_LAMBDA {
        const Vector each = 2 * fraction(words) - 1;
        store(coordinates + at, each);
        store(squares + at, rounded(each * each));
      });
      for (Index at = 0; at < 2 * points; at += 2) {
        const float radius = squares[at] + squares[at + 1];
        for (int k = 0; k < Kept; ++k) kept[found + k] = coordinates[at + 1 - k], radii[found + k] = radius;
        found += Kept * ((radius > 0) & (radius <= 1));
      }
    }
    for_each_vector(wanted, [&](Index at, Index lanes) RELIGHT_LAMBDA {
      const Vector radius = load(radii + at, lanes);
      store(out + start + at, stretched(load(kept + at, lanes) * sqrt(-2 * log(radius) / radius), by), lanes);
    });
  }
}

void fill_normal(Twister& twister, double* out, Index count) {
  double coordinates[2 * kBlock], radii[kBlock];
  for (Index start = 0; start < count; start += kBlock, out += kBlock) {
    const Index wanted = std::min(kBlock, count - start);
    for (Index found = 0; found < wanted;) {
      const Index points = wanted - found;
      twister.for_each_pair(2 * points, [&](Index at, Word a, Word b) { coordinates[at] = 2 * fraction(a, b) - 1; });
      for (Index at = 0; at < points; ++at) {
        const double x = coordinates[2 * at], y = coordinates[2 * at + 1], radius = rounded(x * x) + rounded(y * y);
        out[found] = y, radii[found] = radius;
        found += (radius > 0) & (radius <= 1);
      }
    }
    for (Index at = 0; at < wanted; ++at) radii[at] = -2 * std::log(radii[at]) / radii[at];
    for (Index at = 0; at < wanted; ++at) out[at] *= std::sqrt(radii[at]);
  }
}

}  // namespace

void relight_draw_floats(void* states, Index twisters, Index count, Distribution distribution, const Stretch* stretch,
                         float* out, int threads) {
  for_each_run(states, twisters, count, threads, [&](Twister& twister, Index start, Index length) {
    const Stretch by = *stretch;
    if (distribution == Distribution::kNormal) return fill_normal<1>(twister, out + start, length, by);
    if (distribution == Distribution::kNormalPairs) return fill_normal<2>(twister, out + start, length, by);
    twister.for_each_word(length, [&](Index at, Index lanes, Words words) RELIGHT_LAMBDA {
      store(out + start + at, stretched(fraction(words), by), lanes);
    });
  });
}
RELIGHT_EXPORT(relight_draw_floats);

// Makes standard draws, which are uniform or else normal.
void relight_draw_doubles(void* states, Index twisters, Index count, bool is_uniform, double* out, int threads) {
  for_each_run(states, twisters, count, threads, [&](Twister& twister, Index start, Index length) {
    if (!is_uniform) return fill_normal(twister, out + start, length);
    twister.for_each_pair(length,
                          [&](Index at, Word a, Word b) { out[start + at] = std::min(fraction(a, b), 1 - 0x1p-53); });
  });
}
RELIGHT_EXPORT(relight_draw_doubles);

// One of the two outputs is null.
void relight_draw_integers(void* states, Index twisters, Index count, Index low, Index span, std::int32_t* narrow,
                           Index* wide, int threads) {
  const std::uint64_t modulus = span, inverse = ~std::uint64_t{} / modulus;
  for_each_run(states, twisters, count, threads, [&](Twister& twister, Index start, Index length) {
    twister.for_each_pair(length, [=](Index at, std::uint64_t upper, Word lower) {
      // Barrett's reduction spares a division. Its quotient is too small by 1 at most.
      const std::uint64_t bits = (upper << 31) + lower;
      const std::uint64_t rest = bits - std::uint64_t(__uint128_t{bits} * inverse >> 64) * modulus;
      const Index drawn = low + Index(std::min(rest, rest - modulus));
      narrow ? narrow[start + at] = drawn : wide[start + at] = drawn;
    });
  });
}
RELIGHT_EXPORT(relight_draw_integers);

void relight_draw_permutation(void* state, Index count, bool upwards, std::int32_t* order) {
  for (Index at = 0; at < count; ++at) order[at] = at;
  for (Index step = 1; step < count; ++step) {
    const Word at = upwards ? step : count - step, words_for_each = ~Word{} / (at + 1);
    Word other;
    while ((other = static_cast<Twister*>(state)->next() / words_for_each) > at) continue;
    std::swap(order[at], order[other]);
  }
}
RELIGHT_EXPORT(relight_draw_permutation);

}  // namespace relight
