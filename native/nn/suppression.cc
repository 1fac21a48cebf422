// Greedy non-maximum suppression.
#include <algorithm>
#include <cfloat>

#include "base/runtime.h"

namespace relight {
namespace {

using Lanes = std::int32_t __attribute__((vector_size(sizeof(Vector))));

constexpr Index kVectorsPerCheck = 4;  // Asking whether any lane is set costs as much as the overlaps themselves.
constexpr Index kBlock = kVectorsPerCheck * kLanes;

// The boxes that have stayed, with each field side by side so that a candidate meets many at once.
struct Block {
  Vector x1[kVectorsPerCheck], y1[kVectorsPerCheck], x2[kVectorsPerCheck], y2[kVectorsPerCheck];
  Vector area[kVectorsPerCheck];
  Lanes kind[kVectorsPerCheck], used[kVectorsPerCheck];
};

RELIGHT_INLINE Vector larger(Vector a, Vector b) { return a > b ? a : b; }
RELIGHT_INLINE Vector smaller(Vector a, Vector b) { return a < b ? a : b; }

RELIGHT_INLINE bool beats(const Block& block, const float* box, float area, std::int32_t kind, float threshold) {
  Lanes beaten{};
  for (Index at = 0; at < kVectorsPerCheck; ++at) {
    const Vector width = smaller(block.x2[at], splat(box[2])) - larger(block.x1[at], splat(box[0]));
    const Vector height = smaller(block.y2[at], splat(box[3])) - larger(block.y1[at], splat(box[1]));
    const Vector shared = larger(width, Vector{}) * larger(height, Vector{});
    // A NaN in either box reaches the union through its area, and then suppresses nothing.
    const Vector overlap = shared / larger(splat(FLT_MIN), block.area[at] + area - shared);
    beaten |= (overlap > threshold) & (block.kind[at] == kind) & block.used[at];
  }
  std::int32_t any = 0;
  for (int lane = 0; lane < kLanes; ++lane) any |= beaten[lane];
  return any;
}

}  // namespace

// Each image has `count` boxes, best first. `kept` marks the valid ones on entry, and those that stay on return.
Status relight_suppress(Index images, Index count, const float* boxes, const std::int32_t* kinds, bool* kept,
                        float threshold, Index limit, int threads) {
  const Index room = ceil_div(std::min(count, limit), kBlock);
  const Scratch<Block> blocks(images * room);
  if (!blocks) return Status::kNoMemory;

  parallel_for(images, threads, [&](Index image) {
    Block* const own = blocks + image * room;
    Index stayed = 0;
    for (Index at = image * count; at < (image + 1) * count; ++at) {
      const float* box = boxes + 4 * at;
      // Stored, so that the compiler cannot fuse the product into the union and round it differently.
      const volatile float stored = (box[2] - box[0]) * (box[3] - box[1]);
      const float area = stored;
      const auto is_better = [&](const Block& block) { return beats(block, box, area, kinds[at], threshold); };
      kept[at] = kept[at] && stayed < limit && std::none_of(own, own + ceil_div(stayed, kBlock), is_better);
      if (!kept[at]) continue;
      Block& block = own[stayed / kBlock];
      if (stayed % kBlock == 0) block = Block{};
      const Index vector = stayed % kBlock / kLanes, lane = stayed % kLanes;
      block.x1[vector][lane] = box[0], block.y1[vector][lane] = box[1];
      block.x2[vector][lane] = box[2], block.y2[vector][lane] = box[3];
      block.area[vector][lane] = area, block.kind[vector][lane] = kinds[at], block.used[vector][lane] = -1;
      ++stayed;
    }
  });
  return Status::kDone;
}
RELIGHT_EXPORT(relight_suppress);

}  // namespace relight
