// Several layers in one call. Between two layers the caches hold no part of the interpreter, so a return to it
// takes as long as a small layer does.
#include "layer.h"

namespace relight {

// Mirrors `_Step` in relight/_kernels/sequences.py. The numbers are places in the table of values.
struct Step {
  Status (*run)(const Layer*, const float*, const float*, const float*, const float*, float*, int);
  const Layer* layer;
  Index data, weights, bias, residual;  // Place 0 holds null.
  Index out, out_start;                 // An output whose place is null starts this far into the arena.
};

RELIGHT_EXPORT Status relight_run_layers(const Step* steps, Index count, float** values, Index arena_size,
                                         int threads) {
  const Scratch<float> arena(arena_size);
  Status status = arena ? Status::kDone : Status::kNoMemory;
  for (const Step* s = steps; s < steps + count && status == Status::kDone; ++s) {
    if (!values[s->out]) values[s->out] = arena + s->out_start;
    status = s->run(s->layer, values[s->data], values[s->weights], values[s->bias], values[s->residual], values[s->out],
                    threads);
  }
  return status;
}

}  // namespace relight
