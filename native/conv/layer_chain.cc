// Several layers in one call. Between two layers the caches hold no part of the interpreter, so a return to it
// takes as long as a small layer does.
//
// Around a depthwise convolution the images are large and the arithmetic is slight. Such layers form a chain, through
// which each thread passes a few lines at a time, so that what is between the layers never leaves its own cache.
#include "conv/byte_image.h"
#include "conv/channels.h"

namespace relight {

// `weights` and `bias` are places in the table of weights, and the other numbers in that of values.
struct ChainedLayer {
  LayerKernel run;
  const Layer* layer;
  Index data, weights, bias, operands[kMaxArrays];  // Place 0 holds null. A negative one is among the weights.
  Index out, out_start;                             // An output whose place is null starts this far into the arena.
  Index chained;  // Not zero if the output is only the next step's data, and is never whole.
  // A step that takes channels has these in place of a function.
  const ChannelRun* runs;
  Index run_count;

  // Computes `part`, which is the layer or some lines of it.
  Status compute(const Layer& part, const float* input, float* const* values, const float* const* prepared,
                 float* output, int threads) const {
    const float* found[kMaxArrays];
    for (Index at = 0; at < kMaxArrays; ++at)
      found[at] = operands[at] < 0 ? prepared[-operands[at]] : values[operands[at]];
    if (found[0]) found[0] = advanced(found[0], part.epilogue.first_row * part.filters, part.epilogue.residual_element);
    if (run) return run(&part, input, prepared[weights], prepared[bias], found, output, threads);
    const auto take = part.element == Element::kFloat32 ? take_channels<float> : take_channels<char>;
    take(part, runs, run_count, values, Output::of(output, part.epilogue, found), threads);
    return Status::kDone;
  }
};
RELIGHT_STRUCT(ChainedLayer, run, layer, data, weights, bias, operands, out, out_start, chained, runs, run_count);

// A layer that is nothing but its epilogue's expression, whose first input is the data.
Status relight_map(const Layer* layer, const float* data, const float*, const float*, Operands operands, float* out,
                   int threads) {
  const Epilogue& epilogue = layer->epilogue;
  auto map = [&](const float* dense) {
    if (!dense) return Status::kNoMemory;
    evaluate_all(*epilogue.expression, Output::of(out, epilogue, operands).arrays(dense).data(),
                 layer->batch * layer->height * layer->width, epilogue.first_row, threads);
    return Status::kDone;
  };
  if (layer->element == Element::kFloat32) return map(Image(*layer, data, 0, 0, threads).values);
  return map(ByteImage(*layer, data, threads).values);
}
RELIGHT_EXPORT(relight_map);

namespace {

constexpr Index kMaxChain = 4;
constexpr Index kMinBandPixels = 96;  // Fewer do not repay the reading of the weights.
constexpr Index kMinTaskLines = 24;   // A task computes anew the lines that it shares with its neighbours.

// In bytes.
Index line_size(const Layer& l) { return l.out_width * l.filters * size_of(l.epilogue.output_element); }

// The lines of one layer's output that a task holds.
struct Band {
  char* values;
  Lines lines;

  // Moves down to `wanted`, keeping the lines that it has already. Returns those that are still to be computed.
  Lines advance(Lines wanted, Index size) {
    const Index kept = std::max<Index>(lines.end - wanted.begin, 0);
    if (kept) std::memmove(values, values + (wanted.begin - lines.begin) * size, kept * size);
    lines = wanted;
    return {wanted.begin + kept, wanted.end};
  }
};

class Chain {
 public:
  Chain(const ChainedLayer* steps, Index count, float* const* values, const float* const* weights)
      : steps_(steps), last_(count - 1), values_(values), weights_(weights) {
    const Layer& l = *steps[last_].layer;
    const Index least = ceil_div(kMinBandPixels, l.out_width);
    while (height_ < l.out_height && (height_ < least || room(height_ + 1) <= kCachedFloats * Index(sizeof(float))))
      ++height_;
  }

  Status run(int threads) const {
    const Index lines = steps_[last_].layer->batch * steps_[last_].layer->out_height;
    const Index tasks =
        threads > 1 ? threads * std::clamp<Index>(lines / kMinTaskLines / threads, 1, kTasksPerThread) : 1;
    std::atomic<Status> status{Status::kDone};
    parallel_for(tasks, threads, [&](Index task) {
      if (!run_lines({cut(lines, tasks, task), cut(lines, tasks, task + 1)})) status = Status::kNoMemory;
    });
    return status;
  }

 private:
  // Returns the bytes that the inner bands take for `height` lines of the last layer, and gives them `memory`.
  Index room(Index height, char* memory = nullptr, Band* bands = nullptr) const {
    Index total = 0;
    for (Index at = last_; at > 0; --at) {
      const Lines read = reach(*steps_[at].layer, {0, height});
      height = read.end - read.begin;
      if (bands) bands[at - 1] = {memory + total, {}};
      total += spread(ceil_div(height * line_size(*steps_[at - 1].layer), sizeof(float))) * sizeof(float);
    }
    return total;
  }

  // `lines` count through all the images.
  bool run_lines(Lines lines) const {
    const Scratch<char> memory(room(height_));
    const Layer& l = *steps_[last_].layer;
    bool ok = memory;
    for (Index line = lines.begin; ok && line < lines.end;) {
      const Index image = line / l.out_height, top = line % l.out_height;
      const Index count = std::min(l.out_height - top, lines.end - line), parts = ceil_div(count, height_);
      Band bands[kMaxChain];
      room(height_, memory, bands);
      for (Index part = 0; ok && part < parts; ++part) {
        const Range own(count, parts, part);
        bands[last_] = {reinterpret_cast<char*>(values_[steps_[last_].out]) + (line + own.first) * line_size(l), {}};
        ok = compute(last_, image, {top + own.first, top + own.first + own.count}, bands);
      }
      line += count;
    }
    return ok;
  }

  // Fills a step's band with the wanted lines of an image, after filling the bands that it reads.
  bool compute(Index at, Index image, Lines wanted, Band* bands) const {
    const ChainedLayer& s = steps_[at];
    const Layer& l = *s.layer;
    const Index size = line_size(l);
    const Lines missing = bands[at].advance(wanted, size), padded = reach(l, missing), read = inside(l, padded);
    if (missing.begin == missing.end) return true;
    if (at > 0 && !compute(at - 1, image, read, bands)) return false;
    // Padding below needs no mention: a depthwise kernel reads no line past the height, and the others have none.
    Layer part = l;
    part.batch = 1, part.height = read.end - read.begin, part.out_height = missing.end - missing.begin;
    part.pad_h = read.begin - padded.begin;
    const float* data = at > 0
                            ? reinterpret_cast<float*>(bands[at - 1].values)
                            : advanced(values_[s.data], image * l.batch_stride + read.begin * l.row_stride, l.element);
    part.epilogue.first_row = (image * l.out_height + missing.begin) * l.out_width;
    float* out = reinterpret_cast<float*>(bands[at].values + (missing.begin - wanted.begin) * size);
    return s.compute(part, data, values_, weights_, out, 1) == Status::kDone;
  }

  const ChainedLayer* const steps_;
  const Index last_;
  float* const* const values_;
  const float* const* const weights_;
  Index height_ = 1;  // The most lines of the last layer that are computed at a time.
};

}  // namespace

// A chain has at most kMaxChain steps. Its output must not overlap what it reads, other than its last residual.
Status relight_run_layers(const ChainedLayer* steps, Index count, float** values, const float* const* weights,
                          Index arena_size, int threads) {
  const Scratch<float> arena(arena_size);
  Status status = arena ? Status::kDone : Status::kNoMemory;
  for (const ChainedLayer *first = steps, *s = steps; s < steps + count && status == Status::kDone; first = ++s) {
    while (s->chained) ++s;
    if (!values[s->out]) values[s->out] = arena + s->out_start;
    status = s > first ? Chain(first, s - first + 1, values, weights).run(threads)
                       : s->compute(*s->layer, values[s->data], values, weights, values[s->out], threads);
  }
  return status;
}
RELIGHT_EXPORT(relight_run_layers);

}  // namespace relight
