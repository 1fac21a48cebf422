"""Changing the height and width of a batch of images."""

from collections.abc import Mapping
from functools import reduce
from itertools import accumulate
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from relight._core.ops.call import Call, bind
from relight._core.ops.operator import op
from relight._core.ops.value import Value
from relight._core.types.errors import ArgumentError, ShapeError
from relight._core.types.shapes import UNKNOWN, Shape
from relight._core.types.sizes import computed
from relight._core.types.specs import Slot, Spec, same_dtype
from relight._ops.internal.casts import first_input_dtype, given_shape
from relight._ops.nn.common import all_same_float, check_float
from relight._ops.nn.convolution import CONVOLVES, Geometry, add_layer_rules, convolve_tensors
from relight._ops.nn.pooling import pooling
from relight._ops.tensor.slicing import slice_axis, unslice

_aten = torch.ops.aten
_TRANSPOSE: dict[str, Any] = {"internal": True, "shape": given_shape, "widen": "always"}
_SampleType = Literal["bilinear", "nearest"]
_Merge = Literal["concat", "sum"]
_Mode = Literal["size", "odd_scale", "like", "to_even_down", "to_even_up", "to_odd_down", "to_odd_up"]


def _has_sizes(data: Slot, out: Slot, sizes: Shape) -> None:
    """State that `out` is `data` with another height and width."""
    data.has_ndim(4)
    if any(size < 1 for size in sizes):
        raise ShapeError(f"the output's height and width must be positive, but would be {sizes}.")
    out.has_shape((*data.shape[:2], *sizes))
    data.has_shape((*out.shape[:2], UNKNOWN, UNKNOWN))


def _scaled_up(data: Slot, scale: int) -> Shape:
    if scale < 1:
        raise ArgumentError(f"scale must be at least 1, but is {scale}.")
    data.has_ndim(4)
    return tuple(size * scale for size in data.shape[2:])


def _nearest_shape(data: list[Slot], out: Slot, scale: int, multi_input_mode: _Merge) -> None:
    sizes = _scaled_up(data[0], scale)
    for each in data:
        each.has_ndim(4)
        if any(small == 0 or large % small for large, small in zip(sizes, each.shape[2:], strict=True)):
            raise ShapeError(f"the sizes {each.shape[2:]} of {each.name} do not divide the output's {sizes}.")
        if multi_input_mode == "sum":
            _has_sizes(each, out, sizes)
        else:
            out.has_shape((each.shape[0], UNKNOWN, *sizes))
    if multi_input_mode == "concat":
        out.has_shape((UNKNOWN, sum(each.shape[1] for each in data), *sizes))


def _by_sample_type(attrs: Mapping[str, Any]) -> Call:
    # The two kinds take different inputs: any number of images, or one image and a weight.
    return bind(_learned_upsampling if attrs.get("sample_type") == "bilinear" else upsampling, attrs)


@op(
    "UpSampling",
    shape=_nearest_shape,
    dtype=all_same_float,
    counted_by="num_args",
    resolve=_by_sample_type,
    widen="on_cpu",
)
def upsampling(
    *data: Tensor,
    scale: int,
    num_filter: int = 0,
    sample_type: _SampleType,
    multi_input_mode: _Merge = "concat",
    workspace: int = 512,
    result: Spec,
) -> Tensor:
    """Enlarge images `scale` times.

    "nearest" repeats pixels; it brings any further images to the same size, and joins or adds them.
    "bilinear" takes an image of `num_filter` channels and a weight, and deconvolves each channel.
    """
    parts = [functional.interpolate(each, result.shape[2:], mode="nearest-exact") for each in data]
    return torch.cat(parts, 1) if multi_input_mode == "concat" and len(parts) > 1 else reduce(torch.add, parts)


@upsampling.gradient("data")
def _(grad: Value, data: list[Spec], multi_input_mode: _Merge) -> list[Value]:
    found = []
    for each, end in zip(data, accumulate(each.shape[1] for each in data), strict=True):
        whole = multi_input_mode == "sum" or len(data) == 1
        out_grad = grad if whole else slice_axis(grad, axis=1, begin=end - each.shape[1], end=end)
        block = tuple(large // small for large, small in zip(grad.shape[2:], each.shape[2:], strict=True))
        found.append(pooling(out_grad, kernel=block, stride=block, pool_type="sum")[0])
    return found


def _learned_geometry(data: Spec | Slot, scale: int) -> Geometry:
    kernel, pad = 2 * scale - scale % 2, scale // 2
    return Geometry((kernel,) * 2, (scale,) * 2, (pad,) * 2, (1, 1), groups=data.shape[1], channels_last=False)


def _learned_shape(data: Slot, weight: Slot, out: Slot, scale: int, num_filter: int) -> None:
    _has_sizes(data, out, _scaled_up(data, scale))
    if num_filter and num_filter != data.shape[1]:
        raise ShapeError(f"num_filter is {num_filter}, but must be the number of channels, {data.shape[1]}.")
    weight.has_shape((data.shape[1], 1, *_learned_geometry(data, scale).kernel))


@op(
    "UpSampling",
    registered=False,
    shape=_learned_shape,
    dtype=all_same_float,
    derived={"geometry": _learned_geometry, "extra": lambda: (0, 0)},
    initializers={"weight": '["bilinear", {}]'},
    widen="on_cpu",
    **CONVOLVES,
)
def _learned_upsampling(
    data: Tensor,
    weight: Tensor,
    *,
    scale: int,
    num_filter: int = 0,
    sample_type: _SampleType,
    multi_input_mode: _Merge = "concat",
    num_args: int = 2,
    workspace: int = 512,
    geometry: Geometry,
    extra: Shape,
) -> Tensor:
    return convolve_tensors(data, weight, None, geometry, extra)


add_layer_rules(_learned_upsampling, transposed=True)


def _resized(size: int, mode: _Mode, wanted: int, scale: float | None) -> int:
    """Return the new length of one axis."""
    if mode == "size" and scale is None:
        return wanted
    if size is UNKNOWN:
        return size
    if mode.startswith("to_"):
        return size if size % 2 == ("odd" in mode) else size + (1 if mode.endswith("up") else -1)
    if scale is None or not 0 < scale < 2**31:
        raise ArgumentError(f"mode {mode!r} needs a positive scale_height and scale_width, but one is {scale}.")
    odd = size % 2 if mode == "odd_scale" else 0
    return computed(_scaled, size - odd, scale) + odd


def _scaled(size: int, scale: float) -> int:
    return int(np.float32(scale) * np.float32(size))  # In float64, 0.29 of 100 would be 28.


def _resize_shape(data: Slot, like: Slot | None, out: Slot, call: Call, mode: _Mode) -> None:
    data.has_ndim(4)
    if like is not None:
        like.has_ndim(4)
        return _has_sizes(data, out, like.shape[2:])
    axes = zip(data.shape[2:], ("height", "width"), strict=True)
    sizes = tuple(_resized(size, mode, call.attrs[name], call.attrs[f"scale_{name}"]) for size, name in axes)
    return _has_sizes(data, out, sizes)


def _float_data(data: Slot, out: Slot) -> None:
    same_dtype(data, out)
    check_float(data)


def _read_sizes(sizes: Shape, new_sizes: Shape) -> list[int]:
    """An axis that shrinks to one pixel keeps its first, where ATen would take its middle."""
    return [1 if new == 1 else size for size, new in zip(sizes, new_sizes, strict=True)]


@op(
    "_contrib_BilinearResize2D",
    shape=_resize_shape,
    dtype=_float_data,
    uses={"like": lambda mode: mode == "like"},
    no_gradient=["like"],
    widen="on_cpu",
    fresh=True,
)
def bilinear_resize(
    data: Tensor,
    like: Tensor | None = None,
    *,
    height: int = 1,
    width: int = 1,
    scale_height: float | None = None,
    scale_width: float | None = None,
    mode: _Mode = "size",
    align_corners: bool = True,
    result: Spec,
) -> Tensor:
    """Resize images by bilinear interpolation.

    Mode "size" takes the scales, or else `height` and `width`. "odd_scale" scales an odd size `n` to
    `(n - 1) * scale + 1`. "like" takes the size of `like`. The others add or drop a pixel if they need to.
    """
    rows, columns = _read_sizes(data.shape[2:], result.shape[2:])
    return _aten.upsample_bilinear2d.default(data[:, :, :rows, :columns], result.shape[2:], align_corners)


@op("_backward_bilinear_resize", **_TRANSPOSE)
def _unresize(out_grad: Tensor, *, shape: Shape, align_corners: bool) -> Tensor:
    rows, columns = _read_sizes(shape[2:], out_grad.shape[2:])
    found = _aten.upsample_bilinear2d_backward.default(
        out_grad, out_grad.shape[2:], (*shape[:2], rows, columns), align_corners
    )
    return found if found.shape == shape else functional.pad(found, (0, shape[3] - columns, 0, shape[2] - rows))


@bilinear_resize.gradient("data")
def _(grad: Value, data: Spec, align_corners: bool) -> Value:
    return _unresize(grad, shape=data.shape, align_corners=align_corners)


@_unresize.gradient("out_grad")
def _(grad: Value, out_grad: Spec, align_corners: bool) -> Value:
    return bilinear_resize(grad, height=out_grad.shape[2], width=out_grad.shape[3], align_corners=align_corners)


def _adaptive_shape(data: Slot, out: Slot, output_size: Shape) -> None:
    if len(output_size) > 2:
        raise ArgumentError(f"output_size takes one size or two, but is {output_size}.")
    _has_sizes(data, out, ((output_size or (1,)) * 2)[:2])


@op("_contrib_AdaptiveAvgPooling2D", shape=_adaptive_shape, dtype=all_same_float, widen="on_cpu", fresh=True)
def adaptive_average(data: Tensor, *, output_size: Shape = (), result: Spec) -> Tensor:
    """Average images over a grid of `output_size` windows that cover them evenly; by default, over one."""
    return functional.adaptive_avg_pool2d(data, (result.shape[2], result.shape[3]))


@op("_backward_adaptive_average", **_TRANSPOSE)
def spread_adaptively(out_grad: Tensor, *, shape: Shape) -> Tensor:
    return _aten._adaptive_avg_pool2d_backward.default(out_grad.contiguous(), out_grad.new_empty(shape))


@adaptive_average.gradient("data")
def _(grad: Value, data: Spec) -> Value:
    return spread_adaptively(grad, shape=data.shape)


@spread_adaptively.gradient("out_grad")
def _(grad: Value, out_grad: Spec) -> Value:
    return adaptive_average(grad, output_size=out_grad.shape[2:])


def _crop_corner(data: list[Spec] | list[Slot], out: Spec | Slot, offset: Shape, center_crop: bool) -> Shape:
    spare = [size - kept for size, kept in zip(data[0].shape[2:], out.shape[2:], strict=True)]
    corner = tuple(each // 2 for each in spare) if center_crop else offset
    if any(start < 0 or start > each for start, each in zip(corner, spare, strict=True)):
        raise ShapeError(f"a crop of {out.shape[2:]} at {corner} does not lie within {data[0].shape[2:]}.")
    return corner


def _crop_shape(data: list[Slot], out: Slot, offset: Shape, h_w: Shape, center_crop: bool) -> None:
    if len(data) > 2 or len(offset) != 2 or len(h_w) != 2:
        raise ArgumentError("takes one input or two, and two values in each of offset and h_w.")
    data[-1].has_ndim(4)
    _has_sizes(data[0], out, data[1].shape[2:] if len(data) == 2 else h_w)
    _crop_corner(data, out, offset, center_crop)


@op("Crop", shape=_crop_shape, dtype=first_input_dtype, counted_by="num_args", derived={"corner": _crop_corner})
def crop(
    *data: Tensor, offset: Shape = (0, 0), h_w: Shape = (0, 0), center_crop: bool = False, corner: Shape, result: Spec
) -> Tensor:
    """Cut images down to the size of a second input, or else to `h_w`, from `offset` or around their centre."""
    return data[0].narrow(2, corner[0], result.shape[2]).narrow(3, corner[1], result.shape[3])


@crop.gradient("data")
def _(grad: Value, data: list[Spec], corner: Shape) -> list[Value | None]:
    end = (None, None, corner[0] + grad.shape[2], corner[1] + grad.shape[3])
    return [unslice(grad, shape=data[0].shape, begin=(0, 0, *corner), end=end), None][: len(data)]
