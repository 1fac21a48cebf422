// The part of a recurrent layer that must go step by step: the product with the state, and the gates.
//
// A task takes some units of some sequences through one step, so that its sums meet the gates while they are in the
// cache. It has the same units at every step, so its share of the weight stays with one core. Where the threads can
// have whole sequences or directions each, they do not meet between steps.
#include <array>
#include <numeric>

#include "base/functions.h"
#include "gemm/product.h"

namespace relight {

RELIGHT_ENUM(Cell, Index, kRelu, kTanh, kGru, kLstm);

// How far apart the steps and the sequences of an array are. A pass that runs backwards has a negative `step`.
struct Pitch {
  Index step, sequence;
};
RELIGHT_STRUCT(Pitch, step, sequence);

struct RnnPass {
  Cell cell;
  Index steps, batch, size;
  const float* weight;   // [gate][size][size] for the backward pass. The forward pass takes it packed.
  float* gates;          // [step][batch][gate][size]. The input's share of each.
  bool keeps_gates;      // Whether the forward pass replaces those by the gates themselves, for the backward pass.
  float* hidden;         // [1 + step][batch][size], from the first state on.
  float* memory;         // Likewise: an LSTM's cell states, or the state's share of a GRU's candidates.
  const Index* lengths;  // Null if every sequence takes every step.
  const float* masks;    // [step][state][batch][size], or null. Where one is zero, that state stays as it was.
  float* outputs;        // [step][batch][size]. Without masks, this may be the rest of `hidden`.
  Pitch gate_pitch, output_pitch;  // The other arrays are dense, and for the backward pass so are these.
};
RELIGHT_STRUCT(RnnPass, cell, steps, batch, size, weight, gates, keeps_gates, hidden, memory, lengths, masks, outputs,
               gate_pitch, output_pitch);

namespace {

constexpr Index kBand = 8 * kTileRows;

constexpr Index gates_of(Cell cell) { return cell == Cell::kLstm ? 4 : cell == Cell::kGru ? 3 : 1; }
constexpr Index states_of(Cell cell) { return cell == Cell::kLstm ? 2 : 1; }

// How the steps of some passes are cut into tasks: units into groups of whole chunks, and sequences into bands.
class Tasks {
 public:
  Tasks(const RnnPass& s, Index passes, Index chunk, int threads)
      : steps_(s.steps), batch_(s.batch), passes_(passes), chunks_(ceil_div(s.size, chunk)), threads_(threads) {
    const Index weights = gates_of(s.cell) * s.size * s.size, each = ceil_div(threads, passes);
    const bool repays_reading = weights <= 2 * kCachedFloats || s.batch >= each * 2 * kTileRows;
    if (s.steps * s.batch * weights < 2 * kSerialWork) threads_ = 1;
    const bool is_small = s.batch * weights < 2 * kSerialWork;
    groups_ = threads_ == 1 || is_small || (repays_reading && s.batch >= each) ? 1 : std::min(chunks_, each);
    const Index sharing = ceil_div(ceil_div(threads_, passes), groups_);
    bands_ = std::min(s.batch, ceil_div(s.batch, kBand * sharing) * sharing);
  }

  // Calls task(pass, turn, chunk, sequences) for `extra` more turns than there are steps, each after the one before.
  template <typename Task>
  void run(Index extra, const Task& task) const {
    const Index turns = steps_ + extra, at_once = groups_ == 1 ? turns : 1;
    for (Index first = 0; first < turns; first += at_once)
      parallel_for(passes_ * groups_ * bands_, threads_, [&](Index at) {
        const Range chunks(chunks_, groups_, at / bands_ % groups_), band(batch_, bands_, at % bands_);
        // Going to and fro starts each turn with the weights that are still in the cache.
        for (Index turn = first; turn < first + at_once; ++turn)
          for (Index count = 0; count < chunks.count; ++count)
            task(at / bands_ / groups_, turn, chunks.first + (turn % 2 ? chunks.count - 1 - count : count), band);
      });
  }

 private:
  const Index steps_, batch_, passes_, chunks_;
  int threads_;
  Index groups_, bands_;
};

// Packs `depth` rows of `count` columns as a panel. Stray denormals in spare lanes would be slow.
void pack(const Matrix& from, Index depth, Index count, float* to) {
  if (count % kLanes) std::fill_n(to, depth * kPanel, 0.0f);
  copy_matrix(from, depth, count, to, kPanel);
}

// Multiplies some rows of a dense matrix by a panel. `offsets` counts up from zero.
void multiply_band(const float* matrix, Range band, const Index* offsets, Index depth, const Panel& panel, Sums sums) {
  const float* corners[kBand];
  for (Index r = 0; r < band.count; ++r) corners[r] = matrix + (band.first + r) * depth;
  multiply({corners, band.count, offsets, depth}, panel, sums, nullptr);
}

// One vector of units of one sequence at one step.
template <Cell kCell>
struct Units {
  RELIGHT_INLINE Units(const RnnPass& s, Index step, Index sequence, Index unit, Index lanes)
      : size(s.size),
        lanes(lanes),
        own(sequence * size + unit),
        before(step * s.batch * size + own),
        after(before + s.batch * size),
        first_gate(step * s.gate_pitch.step + sequence * s.gate_pitch.sequence + unit),
        output(step * s.output_pitch.step + sequence * s.output_pitch.sequence + unit),
        has_ended(s.lengths && step >= s.lengths[sequence]),
        masks(s.masks ? s.masks + step * states_of(kCell) * s.batch * size + own : nullptr) {}

  // Picks `moved` where a state changes in this step, and `held` where it does not.
  RELIGHT_INLINE Vector choose(Index state, Vector moved, Vector held) const {
    if (!masks) return moved;
    return load(masks + state * (after - before), lanes) != 0 ? moved : held;
  }

  RELIGHT_INLINE Vector gate(const float* gates, Index g) const { return load(gates + first_gate + g * size, lanes); }

  template <typename... Values>
  RELIGHT_INLINE void put_gates(float* gates, Values... values) const {
    float* to = gates + first_gate;
    ((store(to, values, lanes), to += size), ...);
  }

  // Where they lie in one state, among all the states on either side of the step, among the gates and the outputs.
  const Index size, lanes, own, before, after, first_gate, output;
  const bool has_ended;
  const float* const masks;
};

// `sums` is the state's share of the first gate. Those of the others follow it.
template <Cell kCell>
RELIGHT_INLINE void advance(const RnnPass& s, const Units<kCell>& u, const float* sums) {
  auto recalled = [&](Index g) RELIGHT_LAMBDA { return load(sums + g * kLanes); };
  auto total = [&](Index g) RELIGHT_LAMBDA { return u.gate(s.gates, g) + recalled(g); };
  const Vector old = load(s.hidden + u.before, u.lanes);
  Vector state;
  if (u.has_ended) {
    state = old;
    if (kCell == Cell::kLstm) store(s.memory + u.after, load(s.memory + u.before, u.lanes), u.lanes);
  } else if constexpr (kCell == Cell::kLstm) {
    const Vector admit = sigmoid(total(0)), forget = sigmoid(total(1));
    const Vector candidate = tanh(total(2)), emit = sigmoid(total(3));
    const Vector old_cell = load(s.memory + u.before, u.lanes), cell = forget * old_cell + admit * candidate;
    if (s.keeps_gates) u.put_gates(s.gates, admit, forget, candidate, emit);
    store(s.memory + u.after, u.choose(1, cell, old_cell), u.lanes);
    state = emit * tanh(cell);
  } else if constexpr (kCell == Cell::kGru) {
    const Vector reset = sigmoid(total(0)), update = sigmoid(total(1));
    const Vector candidate = tanh(u.gate(s.gates, 2) + reset * recalled(2));
    if (s.keeps_gates) u.put_gates(s.gates, reset, update, candidate);
    store(s.memory + u.after, recalled(2), u.lanes);
    state = (1 - update) * candidate + update * old;
  } else {
    state = kCell == Cell::kTanh ? tanh(total(0)) : clamp(total(0), Vector{}, splat(INFINITY));
  }
  store(s.outputs + u.output, state, u.lanes);
  store(s.hidden + u.after, u.choose(0, state, old), u.lanes);
}

// In a packed weight the gates of a vector of units lie side by side. A panel is its biases and then its weights.
constexpr Index packed_columns(Cell cell, Index size) { return ceil_div(size, kLanes) * gates_of(cell) * kLanes; }

template <Cell kCell>
Status forward(const RnnPass* passes, Index count, int threads) {
  constexpr Index kGates = gates_of(kCell);
  constexpr Index kChunk = kPanel / std::gcd<Index>(kGates, kTileVectors);  // The fewest units that fill whole panels.
  const Index size = passes->size, stride = (1 + size) * kPanel, columns = packed_columns(kCell, size);
  const Scratch<Index> offsets(size);
  if (!offsets) return Status::kNoMemory;
  std::iota(+offsets, offsets + size, 0);
  Tasks(*passes, count, kChunk, threads).run(0, [&](Index pass, Index step, Index chunk, Range band) {
    const RnnPass s = passes[pass];  // The stores below cannot change a copy.
    const Index first = chunk * kChunk, left = first * kGates;
    alignas(64) float sums[kBand * kChunk * kGates];
    for (Index at = 0; at < std::min(kChunk * kGates, columns - left); at += kPanel) {
      const float* start = s.weight + (left + at) / kPanel * stride;
      const float* horizon = step % 2 ? start + stride : s.weight + ceil_div(columns, kPanel) * stride;
      const Panel panel{start + kPanel, start, std::min(kPanel, columns - left - at), horizon};
      multiply_band(s.hidden + step * s.batch * size, band, offsets, size, panel, {sums + at, kChunk * kGates});
    }
    for (Index r = 0; r < band.count; ++r)
      for_each_vector(std::min(kChunk, size - first), [&](Index at, Index lanes) RELIGHT_LAMBDA {
        advance<kCell>(s, {s, step, band.first + r, first + at, lanes}, sums + (r * kChunk + at) * kGates);
      });
  });
  return Status::kDone;
}

struct Gradients {
  const float* of_output;  // [step][batch][size]
  // [batch][size]. They start as those of the last states, and end as those of the first. In between, `of_hidden`
  // lacks what comes through the weight.
  float *of_hidden, *of_cell;
  // Those of the input's and of the state's share of the gates. Only a GRU's differ; the others' are one array.
  float *of_given, *of_recalled;
};

// `sums` is what comes back to the step's output through the weight.
template <Cell kCell>
RELIGHT_INLINE void retreat(const RnnPass& s, const Gradients& to, const Units<kCell>& u, const float* sums) {
  const Vector of_state = load(to.of_hidden + u.own, u.lanes) + load(sums);
  const Vector grad = load(to.of_output + u.before, u.lanes) + u.choose(0, of_state, Vector{});
  Vector direct = u.choose(0, Vector{}, of_state);
  if (u.has_ended) {
    direct += grad;
    for (Index g = 0; g < gates_of(kCell); ++g)
      for (float* gates : {to.of_given, to.of_recalled}) u.put_gates(gates + g * u.size, Vector{});
  } else if constexpr (kCell == Cell::kLstm) {
    const Vector admit = u.gate(s.gates, 0), forget = u.gate(s.gates, 1);
    const Vector candidate = u.gate(s.gates, 2), emit = u.gate(s.gates, 3);
    const Vector old_cell = load(s.memory + u.before, u.lanes), of_next = load(to.of_cell + u.own, u.lanes);
    const Vector squashed = tanh(forget * old_cell + admit * candidate);  // A mask may have kept it from `memory`.
    const Vector of_cell = u.choose(1, of_next, Vector{}) + grad * emit * (1 - squashed * squashed);
    u.put_gates(to.of_given, of_cell * candidate * admit * (1 - admit), of_cell * old_cell * forget * (1 - forget),
                of_cell * admit * (1 - candidate * candidate), grad * squashed * emit * (1 - emit));
    store(to.of_cell + u.own, of_cell * forget + u.choose(1, Vector{}, of_next), u.lanes);
  } else if constexpr (kCell == Cell::kGru) {
    const Vector reset = u.gate(s.gates, 0), update = u.gate(s.gates, 1), candidate = u.gate(s.gates, 2);
    const Vector of_candidate = grad * (1 - update) * (1 - candidate * candidate);
    const Vector of_reset = of_candidate * load(s.memory + u.after, u.lanes) * reset * (1 - reset);
    const Vector of_update = grad * (load(s.hidden + u.before, u.lanes) - candidate) * update * (1 - update);
    u.put_gates(to.of_given, of_reset, of_update, of_candidate);
    u.put_gates(to.of_recalled, of_reset, of_update, of_candidate * reset);
    direct += grad * update;
  } else {
    const Vector state = load(s.outputs + u.output, u.lanes);
    u.put_gates(to.of_given, kCell == Cell::kTanh ? grad * (1 - state * state) : state <= 0 ? Vector{} : grad);
  }
  store(to.of_hidden + u.own, direct, u.lanes);
}

template <Cell kCell>
Status backward(const RnnPass& rnn_pass, const Gradients& gradients, int threads) {
  const Index size = rnn_pass.size, depth = gates_of(kCell) * size, stride = depth * kPanel;
  const Index panels = ceil_div(size, kPanel);
  const Scratch<float> packed(panels * stride);
  const Scratch<Index> offsets(depth);
  if (!packed || !offsets) return Status::kNoMemory;
  std::iota(+offsets, offsets + depth, 0);
  parallel_for(panels, depth * size < kSerialWork ? 1 : threads, [&](Index panel) {
    const Index first = panel * kPanel;
    pack({rnn_pass.weight + first, size, 1}, depth, std::min(kPanel, size - first), packed + panel * stride);
  });

  // Each turn multiplies the gradients that the last one found. So there is one more, for the first state.
  Tasks(rnn_pass, 1, kPanel, threads).run(1, [&](Index, Index turn, Index chunk, Range band) {
    const RnnPass s = rnn_pass;
    const Gradients to = gradients;
    const Index step = s.steps - 1 - turn, first = chunk * kPanel, count = std::min(kPanel, size - first);
    alignas(64) float sums[kBand * kPanel];
    if (turn == 0) {
      std::fill_n(sums, band.count * kPanel, 0.0f);
    } else {
      const Panel panel{packed + chunk * stride, kZeros, count, packed + (turn % 2 ? chunk + 1 : panels) * stride};
      multiply_band(to.of_recalled + (step + 1) * s.batch * depth, band, offsets, depth, panel, {sums, kPanel});
    }
    for (Index r = 0; r < band.count; ++r) {
      if (step < 0) {
        Output{to.of_hidden, to.of_hidden}.put_run((band.first + r) * size + first, sums + r * kPanel, count);
        continue;
      }
      for_each_vector(count, [&](Index at, Index lanes) RELIGHT_LAMBDA {
        retreat<kCell>(s, to, {s, step, band.first + r, first + at, lanes}, sums + r * kPanel + at);
      });
    }
  });
  return Status::kDone;
}

}  // namespace

Index relight_rnn_packed_size(Cell cell, Index size) {
  return ceil_div(packed_columns(cell, size), kPanel) * (1 + size) * kPanel;
}
RELIGHT_EXPORT(relight_rnn_packed_size);

// `weight` is [gate][size][size], and `bias` is [gate][size].
void relight_rnn_pack(Cell cell, Index size, const float* weight, const float* bias, float* packed, int threads) {
  const Index gates = gates_of(cell), vectors = packed_columns(cell, size) / kLanes;
  parallel_for(vectors, gates * size * size < kSerialWork ? 1 : threads, [&](Index vector) {
    const Index first = vector / gates * kLanes, count = std::min<Index>(kLanes, size - first);
    const Index row = vector % gates * size + first;
    float* to = packed + vector / kTileVectors * (1 + size) * kPanel + vector % kTileVectors * kLanes;
    store(to, load(bias + row, count));
    for (Index k = 1; count < kLanes && k <= size; ++k) store(to + k * kPanel, Vector{});
    copy_matrix({weight + row * size, 1, size}, size, count, to + kPanel, kPanel);
  });
}
RELIGHT_EXPORT(relight_rnn_pack);

// The passes are alike but for their arrays.
Status relight_rnn(const RnnPass* passes, Index count, int threads) {
  constexpr std::array kernels{forward<Cell::kRelu>, forward<Cell::kTanh>, forward<Cell::kGru>, forward<Cell::kLstm>};
  return kernels[Index(passes->cell)](passes, count, threads);
}
RELIGHT_EXPORT(relight_rnn);

Status relight_rnn_backward(const RnnPass* rnn_pass, const float* of_output, float* of_hidden, float* of_cell,
                            float* of_given, float* of_recalled, int threads) {
  constexpr std::array kernels{backward<Cell::kRelu>, backward<Cell::kTanh>, backward<Cell::kGru>,
                               backward<Cell::kLstm>};
  return kernels[Index(rnn_pass->cell)](*rnn_pass, {of_output, of_hidden, of_cell, of_given, of_recalled}, threads);
}
RELIGHT_EXPORT(relight_rnn_backward);

}  // namespace relight
