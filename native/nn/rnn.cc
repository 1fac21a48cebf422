// The part of a recurrent layer that must go step by step: the product with the state, and the gates.
//
// A task takes some units of some sequences through one step, so that its sums meet the gates while they are in the
// cache. It has the same units at every step, so its share of the weight stays with one core.
#include <array>
#include <numeric>

#include "base/functions.h"
#include "gemm/product.h"

namespace relight {

RELIGHT_ENUM(Cell, Index, kRelu, kTanh, kGru, kLstm);

// Arrays are dense.
struct RnnPass {
  Cell cell;
  Index steps, batch, size;
  const float* weight;   // [gate][size][size]
  float* gates;          // [step][batch][gate][size]. The input's share of each, which `forward` turns into the gate.
  float* hidden;         // [1 + step][batch][size], from the first state on.
  float* memory;         // Likewise: an LSTM's cell states, or the state's share of a GRU's candidates.
  const Index* lengths;  // Null if every sequence takes every step.
  const float* masks;    // [step][state][batch][size], or null. Where one is zero, that state stays as it was.
  float* outputs;        // [step][batch][size]. Without masks, this is the rest of `hidden`.
};
RELIGHT_STRUCT(RnnPass, cell, steps, batch, size, weight, gates, hidden, memory, lengths, masks, outputs);

namespace {

constexpr Index kBand = 8 * kTileRows;

constexpr Index gates_of(Cell cell) { return cell == Cell::kLstm ? 4 : cell == Cell::kGru ? 3 : 1; }
constexpr Index states_of(Cell cell) { return cell == Cell::kLstm ? 2 : 1; }

// How a step is cut into tasks: its units into groups that fit a panel, and its sequences into bands.
class Tasks {
 public:
  Tasks(const RnnPass& s, int available)
      : threads(s.batch * gates_of(s.cell) * s.size * s.size < 2 * kSerialWork ? 1 : available),
        groups(ceil_div(s.size, kPanel) == 1
                   ? 1
                   : std::min(ceil_div(s.size, kLanes), ceil_div(s.size, kPanel * threads) * threads)),
        size_(s.size),
        batch_(s.batch),
        bands_(std::min(s.batch, ceil_div(s.batch, kBand * ceil_div(threads, groups)) * ceil_div(threads, groups))) {}

  Range units(Index group) const {
    Range range(ceil_div(size_, kLanes), groups, group);
    range.first *= kLanes;
    range.count = std::min(range.count * kLanes, size_ - range.first);
    return range;
  }

  // Calls task(group, sequences) for all of one step.
  template <typename Task>
  void run(const Task& task) const {
    parallel_for(groups * bands_, threads, [&](Index at) { task(at / bands_, Range(batch_, bands_, at % bands_)); });
  }

  const int threads;
  const Index groups;

 private:
  const Index size_, batch_, bands_;
};

// Packs `depth` rows of `count` columns as a panel. Stray denormals in spare lanes would be slow.
void pack(const Matrix& from, Index depth, Index count, float* to) {
  if (count % kLanes) std::fill_n(to, depth * kPanel, 0.0f);
  copy_matrix(from, depth, count, to, kPanel);
}

// Multiplies some rows of a dense matrix by a panel. `offsets` counts up from zero.
void multiply_band(const float* matrix, Range band, const Index* offsets, Index depth, const Panel& panel,
                   float* sums) {
  const float* corners[kBand];
  for (Index r = 0; r < band.count; ++r) corners[r] = matrix + (band.first + r) * depth;
  multiply({corners, band.count, offsets, depth}, panel, {sums, kPanel}, nullptr);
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
        first_gate((step * s.batch + sequence) * gates_of(kCell) * size + unit),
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

  // Where they lie in one state, among all the states on either side of the step, and among the gates.
  const Index size, lanes, own, before, after, first_gate;
  const bool has_ended;
  const float* const masks;
};

// `sums` is the state's share of the first gate. Those of the others follow, a band apart.
template <Cell kCell>
RELIGHT_INLINE void advance(const RnnPass& s, const Units<kCell>& u, const float* sums) {
  auto recalled = [&](Index g) RELIGHT_LAMBDA { return load(sums + g * kBand * kPanel); };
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
    u.put_gates(s.gates, admit, forget, candidate, emit);
    store(s.memory + u.after, u.choose(1, cell, old_cell), u.lanes);
    state = emit * tanh(cell);
  } else if constexpr (kCell == Cell::kGru) {
    const Vector reset = sigmoid(total(0)), update = sigmoid(total(1));
    const Vector candidate = tanh(u.gate(s.gates, 2) + reset * recalled(2));
    u.put_gates(s.gates, reset, update, candidate);
    store(s.memory + u.after, recalled(2), u.lanes);
    state = (1 - update) * candidate + update * old;
  } else {
    state = kCell == Cell::kTanh ? tanh(total(0)) : clamp(total(0), Vector{}, splat(INFINITY));
  }
  if (u.masks) store(s.outputs + u.before, state, u.lanes);
  store(s.hidden + u.after, u.choose(0, state, old), u.lanes);
}

template <Cell kCell>
Status forward(const RnnPass& rnn_pass, const float* bias, int threads) {
  constexpr Index kGates = gates_of(kCell);
  const Tasks tasks(rnn_pass, threads);
  const Index size = rnn_pass.size, stride = (1 + size) * kPanel;
  const Scratch<float> packed(tasks.groups * kGates * stride);
  const Scratch<Index> offsets(size);
  if (!packed || !offsets) return Status::kNoMemory;
  std::iota(+offsets, offsets + size, 0);
  parallel_for(tasks.groups * kGates, tasks.threads, [&](Index panel) {
    const Range units = tasks.units(panel / kGates);
    const Index row = panel % kGates * size + units.first;
    pack({bias + row, 0, 1}, 1, units.count, packed + panel * stride);
    pack({rnn_pass.weight + row * size, 1, size}, size, units.count, packed + panel * stride + kPanel);
  });

  for (Index step = 0; step < rnn_pass.steps; ++step)
    tasks.run([&](Index group, Range band) {
      const RnnPass s = rnn_pass;  // The stores below cannot change a copy.
      const Range units = tasks.units(group);
      alignas(64) float sums[kGates * kBand * kPanel];
      for (Index g = 0; g < kGates; ++g) {
        const float* start = packed + (group * kGates + g) * stride;
        const Panel panel{start + kPanel, start, units.count, packed + tasks.groups * kGates * stride};
        multiply_band(s.hidden + step * s.batch * size, band, offsets, size, panel, sums + g * kBand * kPanel);
      }
      for (Index r = 0; r < band.count; ++r)
        for_each_vector(units.count, [&](Index at, Index lanes) RELIGHT_LAMBDA {
          advance<kCell>(s, {s, step, band.first + r, units.first + at, lanes}, sums + r * kPanel + at);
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
    const Vector state = load(s.outputs + u.before, u.lanes);
    u.put_gates(to.of_given, kCell == Cell::kTanh ? grad * (1 - state * state) : state <= 0 ? Vector{} : grad);
  }
  store(to.of_hidden + u.own, direct, u.lanes);
}

template <Cell kCell>
Status backward(const RnnPass& rnn_pass, const Gradients& gradients, int threads) {
  const Tasks tasks(rnn_pass, threads);
  const Index size = rnn_pass.size, depth = gates_of(kCell) * size, stride = depth * kPanel;
  const Scratch<float> packed(tasks.groups * stride);
  const Scratch<Index> offsets(depth);
  if (!packed || !offsets) return Status::kNoMemory;
  std::iota(+offsets, offsets + depth, 0);
  parallel_for(tasks.groups, tasks.threads, [&](Index group) {
    const Range units = tasks.units(group);
    pack({rnn_pass.weight + units.first, size, 1}, depth, units.count, packed + group * stride);
  });

  // Each turn multiplies the gradients that the last one found. So there is one more, for the first state.
  for (Index step = rnn_pass.steps - 1; step >= -1; --step)
    tasks.run([&](Index group, Range band) {
      const RnnPass s = rnn_pass;
      const Gradients to = gradients;
      const Range units = tasks.units(group);
      alignas(64) float sums[kBand * kPanel];
      if (step + 1 == s.steps) {
        std::fill_n(sums, band.count * kPanel, 0.0f);
      } else {
        const Panel panel{packed + group * stride, kZeros, units.count, packed + tasks.groups * stride};
        multiply_band(to.of_recalled + (step + 1) * s.batch * depth, band, offsets, depth, panel, sums);
      }
      for (Index r = 0; r < band.count; ++r) {
        if (step < 0) {
          Output{to.of_hidden, to.of_hidden}.put_run((band.first + r) * size + units.first, sums + r * kPanel,
                                                     units.count);
          continue;
        }
        for_each_vector(units.count, [&](Index at, Index lanes) RELIGHT_LAMBDA {
          retreat<kCell>(s, to, {s, step, band.first + r, units.first + at, lanes}, sums + r * kPanel + at);
        });
      }
    });
  return Status::kDone;
}

}  // namespace

Status relight_rnn(const RnnPass* rnn_pass, const float* bias, int threads) {
  constexpr std::array kernels{forward<Cell::kRelu>, forward<Cell::kTanh>, forward<Cell::kGru>, forward<Cell::kLstm>};
  return kernels[Index(rnn_pass->cell)](*rnn_pass, bias, threads);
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
