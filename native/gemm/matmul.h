// Products whose right factor is new at each call, so that it is packed as it is needed.
#pragma once

#include "gemm/product.h"

namespace relight {

// A matrix whose element (r, k) is values[rows[r] + depths[k]]. Tables can describe the windows of an image too.
struct Gathered {
  const float* values;
  const Index *rows, *depths;
  // If not zero, the rows are adjacent and the depths this far apart. Such a matrix is copied a piece at a time,
  // since its elements would otherwise fall into a few sets of the cache.
  Index depth_step = 0;
};

struct Product {
  Index rows, depth, columns;
  Gathered lhs;
  Matrix rhs;
  const float* bias;  // One for each column, or null.
  Output output;      // Dense, as [batch][rows][columns].
  Index batch = 1, lhs_step = 0, rhs_step = 0;
  // Whether the factors are rounded to bfloat16. Then the left one has a `depth_step`, or else adjacent depths.
  bool is_rounded = false;
};

// No size may be zero.
Status multiply(const Product& product, int threads);

}  // namespace relight
