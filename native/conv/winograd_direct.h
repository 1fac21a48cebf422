// Direct sums for the outputs that Winograd's transform cannot be trusted with.
#pragma once

#include "conv/winograd.h"

namespace relight::winograd {

// Weights as they are stored, nine taps together. Swapping the steps and flipping the taps gives the data's gradient.
struct Filters {
  const float* values;
  Index filter_step, channel_step;
  bool flipped;

  const float* taps(Index filter, Index channel) const {
    return values + filter * filter_step + channel * channel_step;
  }
};

// Reads nine taps for each of `count` lanes.
RELIGHT_INLINE void load_taps(const float* from, Index step, Index count, Vector (&taps)[9]) {
#pragma GCC unroll 3
  for (int first = 0; first < 9; first += kLanes) {
    Vector block[kLanes];
#pragma GCC unroll 16
    for (int lane = 0; lane < kLanes; ++lane)
      block[lane] = lane < count ? load(from + lane * step + first, std::min(kLanes, 9 - first)) : Vector{};
    transpose(block);
#pragma GCC unroll 9
    for (int tap = first; tap < std::min(9, first + kLanes); ++tap) taps[tap] = block[tap - first];
  }
}

// A convolution's operands, and where its results go.
struct Convolution {
  const Layer& layer;
  Slab data;
  Filters weights;
  const float* bias;  // May be null.
  Output output;
};

// One output pixel. A patch's are numbered from 0 to 15, row by row.
struct Pixel {
  Pixel() = default;
  Pixel(const Patch& patch, int number)
      : image(patch.image), y(patch.top + number / 4 * patch.step), x(patch.left + number % 4 * patch.step) {}

  const float* input(const Convolution& c, int tap) const {
    const Layer& l = c.layer;
    return c.data.pixel(image, y - l.pad_h + tap / 3 * l.dilate_w, x - l.pad_w + tap % 3 * l.dilate_w);
  }

  // Where it starts in the output.
  Index place(const Layer& l) const { return ((image * l.out_height + y) * l.out_width + x) * l.filters; }

  Index image, y, x;
};

// A bit for each pixel of a patch that lies inside the output.
inline unsigned pixels_inside(const Layer& l, const Patch& patch) {
  auto count = [&](Index room) {
    return (room > 0) + (room > patch.step) + (room > 2 * patch.step) + (room > 3 * patch.step);
  };
  const int height = count(l.out_height - patch.top), width = count(l.out_width - patch.left);
  return ((1 << width) - 1) * 0x1111 & ((1 << 4 * height) - 1);
}

// For each vector of a panel's filters, a bit for each pixel of a patch that is still to be computed.
using Pending = unsigned[kTileVectors];

bool has_zero_window(const Convolution& c, const Pixel& pixel);

// Returns one output, without its bias.
float sum_window(const Convolution& c, const Pixel& pixel, Index filter);

// Computes and puts the pending outputs of a band, for the panel that starts at `filter`. It puts no others, since
// their residuals may have been overwritten.
Status convolve_pending(const Convolution& c, Range band, const Pending* pending, Index filter);

}  // namespace relight::winograd
