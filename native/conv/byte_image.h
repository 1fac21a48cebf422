// Images of 8-bit integers.
#pragma once

#include "conv/layer.h"

namespace relight {

// A dense channels-last image of bytes. It is the caller's own unless that needs padding or reordering.
class ByteImage {
 public:
  // An image `in_words` has the layer's padding, and zeros fill up each group of its channels to whole words.
  ByteImage(const Layer& l, const float* data, int threads, bool in_words = false)
      : pad_h(l.pad_h * in_words),
        pad_w(l.pad_w * in_words),
        groups(in_words ? l.groups : 1),
        channels(in_words ? ceil_div(l.channels / groups, 4) * 4 * groups : l.channels),
        values(data) {
    if (pad_h == 0 && pad_w == 0 && channels == l.channels && is_dense(l)) return;
    const Index size = l.batch * (l.height + 2 * pad_h) * (l.width + 2 * pad_w) * channels;
    copy_ = static_cast<std::uint8_t*>(std::malloc(size + 64));
    values = reinterpret_cast<float*>(aligned());
    if (!copy_) return;
    write_padded(l, pad_h, pad_w, channels, aligned(), threads, [&](Index n, Index row, std::uint8_t* to) {
      copy_line(l, reinterpret_cast<const std::uint8_t*>(data) + n * l.batch_stride + row * l.row_stride, to);
    });
  }
  ByteImage(const ByteImage&) = delete;
  ~ByteImage() { std::free(copy_); }

  const Index pad_h, pad_w, groups, channels;
  const float* values;  // Null if there was no memory for the copy.

 private:
  std::uint8_t* aligned() const { return copy_ + (-reinterpret_cast<std::uintptr_t>(copy_) & 63); }

  void copy_line(const Layer& l, const std::uint8_t* from, std::uint8_t* to) const {
    const Index given = l.channels / groups, pitch = channels;
    if (pitch == l.channels && has_dense_lines(l)) {
      std::memcpy(to, from, l.width * pitch);
    } else if (pitch == 4 && groups == 1 && l.column_stride == 1) {  // A picture that comes as a few planes.
      for_each_vector(l.width, [&](Index x, Index lanes) RELIGHT_LAMBDA {
        Integers words{};
        for (Index c = given; c--;) words = words << 8 | load_integers(from + c * l.channel_stride + x, lanes);
        store(reinterpret_cast<float*>(to) + x, Vector(words), lanes);
      });
    } else {
      std::memset(to, 0, l.width * pitch);
      for (Index c = 0, width = l.width, step = l.column_stride; c < l.channels; ++c) {
        const std::uint8_t* plane = from + c * l.channel_stride;
        std::uint8_t* place = to + c / given * (pitch / groups) + c % given;
        for (Index x = 0; x < width; ++x) place[x * pitch] = plane[x * step];
      }
    }
  }

  std::uint8_t* copy_ = nullptr;
};

}  // namespace relight
