// A convolution with its bias and its epilogue.
#include "conv/bands.h"

namespace relight {

Status relight_convolve_transposed(const Layer*, const float*, const float*, const float*, Operands, float*, int);

Index relight_panel_width() { return kPanel; }
RELIGHT_EXPORT(relight_panel_width);

Index relight_panel_pitch(Index filters) { return pitch_for(filters); }
RELIGHT_EXPORT(relight_panel_pitch);

// Weights are [group][panel][kernel_h][kernel_w][channel][pitch], and biases [group][panel][kPanel]; see may_skip.
// `out` is channels-last. No size may be zero.
Status relight_convolve(const Layer* layer, const float* data, const float* weights, const float* bias,
                        Operands operands, float* out, int threads) {
  const Layer& l = *layer;
  const Index group_channels = l.channels / l.groups, depth = l.kernel_h * l.kernel_w * group_channels;
  const Index padded = (l.height + 2 * l.pad_h) * (l.width + 2 * l.pad_w);
  if (l.stride_h == 1 && l.stride_w == 1 && group_channels >= 4 * kLanes && padded > 2 * l.height * l.width) {
    // The transpose of a convolution whose taps run backwards is this one, and that kernel copies no padding.
    Layer turned = l;
    turned.pad_h *= -1, turned.pad_w *= -1, turned.dilate_h *= -1, turned.dilate_w *= -1;
    return relight_convolve_transposed(&turned, data, weights, bias, operands, out, threads);
  }
  // A picture that comes as a few planes is read as it is, since moving so few channels together is slow.
  const bool is_planar = l.channels <= 8 && l.column_stride == 1 && l.channel_stride > 1 && l.groups == 1 &&
                         (l.batch == 1 || l.batch_stride == l.channels * l.channel_stride);
  if (work_of(l) < kSerialWork) threads = 1;
  Layer planes = l;
  planes.batch *= l.channels, planes.channels = 1, planes.batch_stride = l.channel_stride;
  const Image image(is_planar ? planes : l, data, l.pad_h, l.pad_w, threads);
  const Index span = !is_planar && may_skip(l, bias) ? l.channels * (l.dilate_w == 1 ? l.kernel_w : 1) : 0;
  const Index panel_step = depth * pitch_for(l.filters / l.groups);
  const Words words{image.values, image.height, image.width, is_planar};
  return for_each_band(l, words, weights, bias, span ? kWidePanels : 1, threads, [&](const Rows& band) {
    return [&, rows = SparseRows(band, span)](const Panel& panel, const Sums& sums, Index at) {
      const Place place{Output::of(out, l.epilogue, operands), at, l.filters};
      rows.multiply(panel, panel_step, sums, &place);
    };
  });
}
RELIGHT_EXPORT(relight_convolve);

// Like relight_convolve, but the data are first rounded to bfloat16, and the weights are that already, in pairs of
// channels. Each group has an even number of channels.
Status relight_convolve_bfloat16(const Layer* layer, const float* data, const float* weights, const float* bias,
                                 Operands operands, float* out, int threads) {
  if (work_of(*layer) < kSerialWork) threads = 1;
  const Image image(*layer, data, 0, 0, threads);
  Layer l = *layer;
  l.channels /= 2;
  const Index height = l.height + 2 * l.pad_h, width = l.width + 2 * l.pad_w;
  const Scratch<float> words(l.batch * height * width * l.channels);
  if (!image.values || !words) return Status::kNoMemory;
  write_padded(l, l.pad_h, l.pad_w, l.channels, &*words, threads, [&](Index n, Index row, float* to) {
    round_to_bfloat16(image.values + (n * l.height + row) * l.width * 2 * l.channels, l.width * 2 * l.channels, to);
  });
  return for_each_band(l, {words, height, width}, weights, bias, 1, threads, [&](const Rows& rows) {
    return [&, rows](const Panel& panel, const Sums& sums, Index at) {
      const Place place{Output::of(out, l.epilogue, operands), at, l.filters};
      multiply_bfloat16(rows, panel, sums, &place);
    };
  });
}
RELIGHT_EXPORT(relight_convolve_bfloat16);

}  // namespace relight
