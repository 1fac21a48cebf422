// The one loop that multiplies rows by a panel, whatever their type.
//
// It steps through the depth in *words* of 32 bits: one float32, two bfloat16 or four bytes. Words and sums are all
// carried as floats, and only the `Product` knows what they hold. That has:
//
//   kRows                       the height of its tile
//   kPuts                       whether sums go to a `Place` straight from their registers. With products that are
//                               written as assembly, that makes the compiler move the sums about in the loop.
//   spread(word)                a row's word, in every lane
//   add(sums, input, column)    the sums, plus the products within each lane
#pragma once

#include "gemm/product.h"

namespace relight {

// The depth is cut into blocks whose weights stay in the L1 cache while every row passes by them.
constexpr Index kBlockFloats = (24 << 10) / sizeof(float);

// One block's work, as it moves from tile to tile.
struct Cursor {
  const float* const* corners;
  const Index* offsets;
  Index depth;
  const float* weights;
  Index pitch;
  const float* start;  // What the sums start from: the bias, or the sums of the blocks before.
  Index start_step;
  Sums sums;
  const Place* place;  // Only the last block has one.
  Index at, count;
  // Walks through the next block's weights meanwhile, so that they have left main memory when they are needed.
  std::uintptr_t ahead, ahead_step;
};

template <typename Product, int Height, int Vectors>
void multiply_tile(Cursor& c) {
  Vector sums[Height][Vectors];
  const float* corners[Height];
#pragma GCC unroll 6
  for (int r = 0; r < Height; ++r) {
    corners[r] = c.corners[r];
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) sums[r][v] = load(c.start + r * c.start_step + v * kLanes);
  }

  // Rows of the output are too far apart for the processor to foresee, and their lines can arrive meanwhile.
  for (int r = 0; c.place && r < Height; ++r)
    for (int at = 0; at < Vectors * kLanes; at += kLine) c.place->output.expect(c.at + r * c.place->step + at);

  const float* weights = c.weights;
  const Index pitch = Vectors == kTileVectors ? kPanel : c.pitch;
  std::uintptr_t ahead = c.ahead;
#pragma GCC unroll 2
  for (const Index *offset = c.offsets, *end = offset + c.depth; offset < end; ++offset, weights += pitch) {
    // A thin tile is bound by the reading of its own weights, which the processor foresees better without this.
    if (Height > 2) __builtin_prefetch(reinterpret_cast<const void*>(ahead += c.ahead_step), 0, 2);
    Vector column[Vectors];
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) column[v] = load(weights + v * kLanes);
#pragma GCC unroll 6
    for (int r = 0; r < Height; ++r) {
      const Vector input = Product::spread(corners[r] + *offset);
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) sums[r][v] = Product::add(sums[r][v], input, column[v]);
    }
  }

  const Sums room = c.sums;
  const Index last = c.count - (Vectors - 1) * kLanes;
  if (Product::kPuts && c.place && (kHasMasks || last == kLanes)) {
    c.place->output.with_put([&, at = c.at, step = c.place->step](const auto& put) RELIGHT_LAMBDA {
#pragma GCC unroll 6
      for (int r = 0; r < Height; ++r)
#pragma GCC unroll 4
        for (int v = 0; v < Vectors; ++v) put(at + r * step + v * kLanes, sums[r][v], v + 1 < Vectors ? kLanes : last);
    });
  } else {
#pragma GCC unroll 6
    for (int r = 0; r < Height; ++r)
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) store(room.values + r * room.step + v * kLanes, sums[r][v]);
    for (int r = 0; c.place && r < Height; ++r)
      c.place->output.put_run(c.at + r * c.place->step, room.values + r * room.step, c.count);
  }
  c.ahead = ahead;
  c.corners += Height;
  c.start += Height * c.start_step;
  c.sums.values += Height * room.step;
  if (c.place) c.at += Height * c.place->step;
}

using TileKernel = void (*)(Cursor&);

template <typename Product, int Height = Product::kRows, int Vectors = kTileVectors>
TileKernel tile_kernel(Index height, Index vectors) {
  if constexpr (Height > 1)
    if (height < Height) return tile_kernel<Product, Height - 1, Vectors>(height, vectors);
  if constexpr (Vectors > 1)
    if (vectors < Vectors) return tile_kernel<Product, Height, Vectors - 1>(height, vectors);
  return multiply_tile<Product, Height, Vectors>;
}

template <typename Product>
void multiply_tiles(const Rows& rows, const Panel& panel, const Sums& sums, const Place* place) {
  // The first `taller` tiles have one row more than the others, which avoids a slow sliver at the end.
  const Index tiles = ceil_div(rows.count, Product::kRows), height = rows.count / tiles, taller = rows.count % tiles;
  const Index vectors = ceil_div(panel.count, kLanes), blocks = ceil_div(rows.depth * panel.pitch, kBlockFloats);
  const TileKernel kernels[] = {tile_kernel<Product>(height, vectors), tile_kernel<Product>(height + 1, vectors)};
  for (Index block = 0; block < blocks; ++block) {
    const Index begin = cut(rows.depth, blocks, block), end = cut(rows.depth, blocks, block + 1);
    const bool goes_on = block || !panel.bias;
    // To prefetch from a page that is not mapped takes many times as long as a step of the sums, at every attempt.
    const float *next = panel.weights + end * panel.pitch, *horizon = panel.horizon ? panel.horizon : next;
    const Index reach = std::min<Index>(horizon - next, (end - begin) * panel.pitch);
    Cursor cursor{rows.corners,
                  rows.offsets + begin,
                  end - begin,
                  panel.weights + begin * panel.pitch,
                  panel.pitch,
                  goes_on ? sums.values : panel.bias,
                  goes_on ? sums.step : 0,
                  sums,
                  end == rows.depth ? place : nullptr,
                  place ? place->at : 0,
                  panel.count,
                  reinterpret_cast<std::uintptr_t>(next - 1),
                  reach * sizeof(float) / ((end - begin) * tiles)};
    for (Index tile = 0; tile < tiles; ++tile) kernels[tile < taller](cursor);
  }
  if (place) place->output.finish(place->at, rows.count, panel.count);
}

}  // namespace relight
