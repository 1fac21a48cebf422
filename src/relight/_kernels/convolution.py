"""Native kernels for the fused layers of a compiled graph.

oneDNN's fused convolution is not used, for three reasons: its ReLU turns NaN into zero, its packed
weights depend on the size of the input, and each call costs more than a small layer's arithmetic.
"""

import ctypes
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from relight._core.operator import Activation
from relight._core.shapes import Shape
from relight._core.specs import Spec
from relight._kernels import native
from relight._kernels.conditions import float32_on_cpu
from relight._ops.convolution import Geometry
from relight._ops.fused import fused_layer, prepare_layer


class _Layer(ctypes.Structure):
    """Mirrors `Layer` in native/convolution.cc."""

    _fields_ = (("sizes", ctypes.c_int64 * 20), ("activation", ctypes.c_float * 3))


def _applies(weight: Spec, geometry: Geometry) -> bool:
    """Both kernels must decide alike, so this looks only at what both of them see."""
    return len(geometry.kernel) == 2 and float32_on_cpu([weight]) and native.library() is not None


def _is_depthwise(channels: int, filters: int, geometry: Geometry) -> bool:
    return channels == filters == geometry.groups


@prepare_layer.faster(when=_applies)
def pack_layer(*tensors: Tensor, geometry: Geometry, **arguments: Any) -> list[Tensor]:
    """Fold, and then lay the weights out in the order in which the native kernel reads them."""
    weight, bias = prepare_layer.kernel(*tensors, geometry=geometry, **arguments)
    groups, width = geometry.groups, native.loaded().relight_panel_width()
    if _is_depthwise(weight.shape[1] * groups, len(weight), geometry):
        return [weight.flatten(1).T.contiguous(), bias.contiguous()]

    def in_panels(values: Tensor) -> Tensor:
        values = values.reshape(groups, len(values) // groups, values.shape[1:2].numel(), -1)
        if missing := -values.shape[1] % width:
            values = functional.pad(values, (0, 0, 0, 0, 0, missing))
        return values.reshape(-1, width, *values.shape[2:]).permute(0, 3, 2, 1).contiguous()

    return [in_panels(weight), in_panels(bias)]


@fused_layer.faster(when=lambda filters, geometry: _applies(filters, geometry))
def convolve(
    data: Tensor,
    filters: Tensor,
    offsets: Tensor,
    residual: Tensor | None = None,
    *,
    geometry: Geometry,
    activation: Activation,
    has_residual: bool,
    shape: Shape,
    into: Tensor | None = None,
) -> Tensor:
    """Run the whole layer in one pass, over the residual's memory if that is free."""
    layer, depthwise, strides = _describe(data.shape, data.stride(), shape, geometry, activation)
    if residual is not None:
        residual = residual.contiguous(memory_format=torch.channels_last)
    reusable = residual is not None and into is residual and into is not data
    out = into if into is not None and reusable else data.new_empty_strided(shape, strides)
    status = native.loaded().relight_convolve(
        layer,
        depthwise,
        data.data_ptr(),
        filters.data_ptr(),
        offsets.data_ptr(),
        None if residual is None else residual.data_ptr(),
        out.data_ptr(),
        torch.get_num_threads(),
    )
    native.check(status)
    return out


@lru_cache(maxsize=4096)
def _describe(
    data: Shape, data_strides: Shape, out: Shape, geometry: Geometry, activation: Activation
) -> tuple[Any, bool, Shape]:
    _, filters, height, width = out
    window = *geometry.kernel, *geometry.stride, *geometry.pad, *geometry.dilate
    layer = _Layer((*data, *data_strides, filters, height, width, geometry.groups, *window), tuple(activation))
    channels_last = height * width * filters, 1, width * filters, filters
    return ctypes.pointer(layer), _is_depthwise(data[1], filters, geometry), channels_last
