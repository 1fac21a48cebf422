"""Convolutions of sequences and of volumes, and transposed ones, as the 2-D ones that have native kernels.

A sequence is an image of one row. A volume is a batch of images, one for each place of the window in depth, in which
the slices under the window count as more channels.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from relight._core.ops.operator import Op
from relight._core.ops.plan import plan_for
from relight._core.state.modes import Mode
from relight._core.system.layouts import in_order
from relight._core.types.dtypes import float32
from relight._core.types.shapes import Shape
from relight._core.types.specs import Spec
from relight._kernels.conditions import has_native_floats
from relight._ops.internal.fused import prepared_layer
from relight._ops.nn.convolution import Geometry, convolution, convolve, data_gradient, deconvolution, weight_gradient

_TUNED = Mode(tuned=True)
_CHANNELS_LAST = 0, 2, 3, 4, 1
_MAX_UNFOLDED = 1 << 27  # Elements of the copy of a volume.


def _planned(op: Op, geometry: Geometry, shape: Shape, *inputs: Shape) -> Callable[..., Tensor]:
    return plan_for(op.bind(geometry=geometry, shape=shape), tuple(Spec(each, float32) for each in inputs), _TUNED).run


class _AsImages:
    """A convolution of one or three axes, with the shapes of its data, weight and output as those of a 2-D one."""

    def __init__(self, geometry: Geometry, data: Shape, weight: Shape, out: Shape) -> None:
        self._is_volume = len(data) == 5
        if not self._is_volume:
            data, weight, out = ((*each[:2], 1, 1, each[2]) for each in (data, weight, out))
        kernel, stride, dilate = ((1, 1, *each)[-3:] for each in (geometry.kernel, geometry.stride, geometry.dilate))
        pad = (0, 0, *geometry.pad)[-3:]
        self._data, self._out, self._depth = data, out, (kernel[0], stride[0], pad[0], dilate[0])
        self.geometry = Geometry(kernel[1:], stride[1:], pad[1:], dilate[1:], groups=1, channels_last=False)
        self.data = data[0] * out[2], kernel[0] * data[1], *data[3:]
        self.weight = weight[0], kernel[0] * weight[1], *weight[3:]
        self.out = out[0] * out[2], out[1], *out[3:]

    def _slices(self, padded: Tensor) -> list[Tensor]:
        """Return, for each tap in depth, the slices of a padded volume that it meets."""
        taps, stride, _, dilate = self._depth
        return [padded[:, :, tap * dilate :: stride][:, :, : self._out[2]] for tap in range(taps)]

    def of_data(self, data: Tensor) -> Tensor:
        if not self._is_volume:
            return data.unsqueeze(2)
        pad = self._depth[2]
        padded = functional.pad(in_order(data, _CHANNELS_LAST).permute(_CHANNELS_LAST), (0, 0, 0, 0, 0, 0, pad, pad))
        stacked = torch.cat([each.permute(_CHANNELS_LAST) for each in self._slices(padded.movedim(-1, 1))], -1)
        return stacked.flatten(0, 1).movedim(-1, 1)

    def of_weight(self, weight: Tensor) -> Tensor:
        return weight.transpose(1, 2).reshape(self.weight) if self._is_volume else weight.unsqueeze(2)

    def of_out(self, out: Tensor) -> Tensor:
        if not self._is_volume:
            return out.unsqueeze(2)
        return in_order(out, _CHANNELS_LAST).permute(_CHANNELS_LAST).flatten(0, 1).movedim(-1, 1)

    def to_out(self, images: Tensor) -> Tensor:
        return images.unflatten(0, (self._out[0], -1)).transpose(1, 2) if self._is_volume else images.squeeze(2)

    def to_weight(self, weight: Tensor) -> Tensor:
        return weight.unflatten(1, (self._depth[0], -1)).transpose(1, 2) if self._is_volume else weight.squeeze(2)

    def to_data(self, images: Tensor) -> Tensor:
        """The transpose of `of_data`."""
        if not self._is_volume:
            return images.squeeze(2)
        (batch, channels, depth, *sizes), pad = self._data, self._depth[2]
        padded = images.new_zeros(batch, depth + 2 * pad, *sizes, channels).movedim(-1, 1)
        for slices, part in zip(self._slices(padded), self.to_out(images).split(channels, 1), strict=True):
            slices += part
        return padded[:, :, pad : pad + depth]


def _is_dense(inputs: list[Spec], geometry: Geometry) -> bool:
    return geometry.groups == 1 and not geometry.channels_last and has_native_floats(inputs)


def _applies(inputs: list[Spec], out: Spec, geometry: Geometry) -> bool:
    is_small = len(geometry.kernel) == 1 or geometry.kernel[0] * max(s.size for s in (*inputs, out)) <= _MAX_UNFOLDED
    return len(geometry.kernel) != 2 and is_small and _is_dense(inputs, geometry)


def _with_bias(result: Tensor, bias: Tensor | None) -> Tensor:
    return result if bias is None else result.add_(bias.reshape(-1, *[1] * (result.ndim - 2)))


@convolution.faster(when=_applies, staged=True)
@convolve.faster(when=_applies, staged=True)
def _(data: Spec, weight: Spec, out: Spec, geometry: Geometry) -> Callable[..., Tensor]:
    view = _AsImages(geometry, data.shape, weight.shape, out.shape)
    run = _planned(convolve, view.geometry, view.out, view.data, view.weight)
    return lambda data, weight, bias=None: _with_bias(
        view.to_out(run(view.of_data(data), view.of_weight(weight))), bias
    )


@prepared_layer.faster(when=_applies, staged=True)
def _(data: Spec, filters: Spec, out: Spec, geometry: Geometry) -> Callable[..., Tensor]:
    run = _planned(convolve, geometry, out.shape, data.shape, filters.shape)
    return lambda data, filters, offsets: _with_bias(run(data, filters), offsets)


@data_gradient.faster(when=_applies, staged=True)
def _(out_grad: Spec, weight: Spec, shape: Shape, geometry: Geometry) -> Callable[..., Tensor]:
    view = _AsImages(geometry, shape, weight.shape, out_grad.shape)
    run = _planned(data_gradient, view.geometry, view.data, view.out, view.weight)
    return lambda out_grad, weight: view.to_data(run(view.of_out(out_grad), view.of_weight(weight)))


@weight_gradient.faster(when=_applies, staged=True)
def _(out_grad: Spec, data: Spec, shape: Shape, geometry: Geometry) -> Callable[..., Tensor]:
    view = _AsImages(geometry, data.shape, shape, out_grad.shape)
    run = _planned(weight_gradient, view.geometry, view.weight, view.out, view.data)
    return lambda out_grad, data: view.to_weight(run(view.of_out(out_grad), view.of_data(data)))


@deconvolution.faster(when=lambda inputs, geometry: _is_dense(inputs, geometry._replace(groups=1)), staged=True)
def _(data: Spec, weight: Spec, out: Spec, geometry: Geometry) -> Callable[..., Any]:
    run = _planned(data_gradient, geometry, out.shape, data.shape, weight.shape)
    return lambda data, weight, bias=None: _with_bias(run(data, weight), bias)
