// Elementwise expressions as data: a short list of instructions, which is interpreted a tile at a time.
//
// Each instruction is one loop over a tile that stays in the L1 cache. So an expression of any length passes through
// memory once, needs no compiler at run time, and rounds each step as a kernel of its own would.
#pragma once

#include "base/bytes.h"
#include "base/runtime.h"

namespace relight {

constexpr Index kMaxArrays = 8;  // Of inputs, and of outputs.
constexpr Index kMaxConstants = 32, kMaxTemporaries = 12;

// Where a tile of some value lies. With a `column_step` of 0, each row is one vector that stands for all its columns.
struct View {
  float* values;
  Index row_step, column_step;
};

using Function = void (*)(const View* views, const int* places, Index rows, Index columns);

// `places` are those of the result and of up to four operands, among the inputs, outputs, constants and temporaries.
struct Instruction {
  const void* function;
  int places[5];
};
RELIGHT_STRUCT(Instruction, function, places);

// An input's strides. That of the columns is 0 or 1.
struct Strides {
  Index image, row, column;
};
RELIGHT_STRUCT(Strides, image, row, column);

// The outputs are dense, as [image][row][column]. The last instruction alone may write to an input's memory.
struct Expression {
  const Instruction* instructions;
  const float* constants;
  Index instruction_count, inputs, outputs, constant_count, temporaries;
  Index image_rows, columns;
  const Strides* strides;
  Element elements[2 * kMaxArrays];  // Of the inputs, and then of the outputs. All values between them are floats.
};
RELIGHT_STRUCT(Expression, instructions, constants, instruction_count, inputs, outputs, constant_count, temporaries,
               image_rows, columns, strides, elements);

// A part of the outputs, whose rows count through all the images.
struct Block {
  Index row, rows, column, columns;
};

// `arrays` are the inputs and then the outputs. Inputs after the first are read `shift` rows further on. If `first` is
// given, the first input's block is there.
void evaluate(const Expression& expression, const float* const* arrays, Block block, Index shift = 0,
              const View* first = nullptr);

// Does that for all of `rows`, on several threads.
void evaluate_all(const Expression& expression, const float* const* arrays, Index rows, Index shift, int threads);

}  // namespace relight
