"""Operators that move, repeat or surround elements according to their positions alone."""

import math
from itertools import chain
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

from relight._core.ops.operator import op
from relight._core.ops.value import Value
from relight._core.types.errors import ArgumentError, ShapeError
from relight._core.types.shapes import UNKNOWN, Shape, normalize_axes, normalize_axis, with_size
from relight._core.types.specs import Slot, Spec, same_shape
from relight._ops.internal.casts import given_shape, reshaped, sum_to

PadMode = Literal["constant", "edge", "reflect"]


def axis_order(axes: Shape, ndim: int) -> Shape:
    """Return the order that `axes` asks for, counted from the front. By default it is the reverse."""
    if axes and len(axes) != ndim:
        raise ShapeError(f"axes {axes} must name each of the {ndim} axes once.")
    return normalize_axes(axes or reversed(range(ndim)), ndim)


def inverse_order(order: Shape) -> Shape:
    """Return the order that puts the axes back."""
    return tuple(map(order.index, range(len(order))))


def permuted(data: Slot, out: Slot, order: Shape) -> None:
    """State that `out` has the axes of `data` in this order."""
    data.has_ndim(len(order))
    out.has_shape(tuple(data.shape[axis] for axis in order))
    data.has_shape(tuple(out.shape[axis] for axis in inverse_order(order)))


def _transpose_shape(data: Slot, out: Slot, axes: Shape) -> None:
    permuted(data, out, axis_order(axes, (data if data.ranked else out).ndim))


@op("transpose", shape=_transpose_shape)
def transpose(data: Tensor, *, axes: Shape = ()) -> Tensor:
    """Put the axes in the given order, or reverse them."""
    return data.permute(axes or tuple(reversed(range(data.ndim))))


@transpose.gradient("data")
def _(grad: Value, axes: Shape) -> Value:
    return transpose(grad, axes=inverse_order(axis_order(axes, grad.ndim)))


def _swap_shape(data: Slot, out: Slot, dim1: int, dim2: int) -> None:
    ndim = (data if data.ranked else out).ndim
    first, second = normalize_axis(dim1, ndim, "dim1"), normalize_axis(dim2, ndim, "dim2")
    permuted(data, out, tuple({first: second, second: first}.get(axis, axis) for axis in range(ndim)))


@op("SwapAxis", "swapaxes", "_npi_swapaxes", shape=_swap_shape)
def swap_axes(data: Tensor, *, dim1: int = 0, dim2: int = 0) -> Tensor:
    """Exchange two axes."""
    return data.transpose(dim1, dim2)


@swap_axes.gradient("data")
def _(grad: Value, dim1: int, dim2: int) -> Value:
    return swap_axes(grad, dim1=dim1, dim2=dim2)


def _reverse_shape(data: Slot, out: Slot, axis: Shape) -> None:
    same_shape(data, out)
    normalize_axes(axis, data.ndim)


@op("reverse", "flip", shape=_reverse_shape, fresh=True)
def reverse(data: Tensor, *, axis: Shape) -> Tensor:
    """Reverse the order of the elements along each `axis`."""
    return data.flip(axis)


@reverse.gradient("data")
def _(grad: Value, axis: Shape) -> Value:
    return reverse(grad, axis=axis)


def _blocks_shape(deep: Slot, wide: Slot, block_size: int) -> None:
    """State that each pixel of `deep` holds, in its channels, a square block of the pixels of `wide`."""
    if block_size < 1:
        raise ArgumentError(f"block_size must be positive, not {block_size}.")
    deep.has_ndim(4)
    wide.has_ndim(4)
    if 0 in deep.shape[1:] + wide.shape[1:]:
        raise ShapeError("an image needs at least one channel, one row and one column.")
    batch, channels, height, width = deep.shape
    if channels % block_size**2:
        raise ShapeError(f"{channels} channels cannot be spread over blocks of {block_size} by {block_size}.")
    wide.has_shape((batch, channels // block_size**2, height * block_size, width * block_size))
    batch, channels, height, width = wide.shape
    if height % block_size or width % block_size:
        raise ShapeError(f"{height} by {width} pixels cannot be cut into blocks of {block_size} by {block_size}.")
    deep.has_shape((batch, channels * block_size**2, height // block_size, width // block_size))


@op("depth_to_space", shape=lambda data, out, block_size: _blocks_shape(data, out, block_size))
def depth_to_space(data: Tensor, *, block_size: int, result: Spec) -> Tensor:
    """Spread the channels of each NCHW pixel over a square block of pixels, in ONNX's DCR order."""
    blocks = data.unflatten(1, (block_size, block_size, result.shape[1]))
    return blocks.permute(0, 3, 4, 1, 5, 2).reshape(result.shape)


@op("space_to_depth", shape=lambda data, out, block_size: _blocks_shape(out, data, block_size))
def space_to_depth(data: Tensor, *, block_size: int, result: Spec) -> Tensor:
    """Gather square blocks of NCHW pixels into channels: the inverse of `depth_to_space`."""
    blocks = data.reshape(*data.shape[:2], result.shape[2], block_size, result.shape[3], block_size)
    return blocks.permute(0, 3, 5, 1, 2, 4).reshape(result.shape)


@depth_to_space.gradient("data")
def _(grad: Value, block_size: int) -> Value:
    return space_to_depth(grad, block_size=block_size)


@space_to_depth.gradient("data")
def _(grad: Value, block_size: int) -> Value:
    return depth_to_space(grad, block_size=block_size)


def _tiling(shape: Shape, reps: Shape) -> list[tuple[int, int]]:
    """Return the number of copies and the size for each axis. The shorter tuple gains ones at the front."""
    missing = len(shape) - len(reps)
    return list(zip((1,) * missing + reps, (1,) * -missing + shape, strict=True))


def _tile_shape(data: Slot, out: Slot, reps: Shape, np_shape: bool) -> None:
    if min(reps, default=1) < (0 if np_shape else 1):
        raise ArgumentError(f"reps must be positive, not {reps}.")
    tiling = _tiling(data.shape, reps)
    out.has_shape(tuple(count * size for count, size in tiling))
    sizes = [size // count if count else UNKNOWN for (count, _), size in zip(tiling, out.shape, strict=True)]
    data.has_shape(tuple(sizes[out.ndim - data.ndim :]))


@op("tile", "_npi_tile", shape=_tile_shape, fresh=True)
def tile(data: Tensor, *, reps: Shape) -> Tensor:
    """Repeat the whole array `reps` times along its last axes."""
    return data.tile(reps)


@tile.gradient("data")
def _(grad: Value, data: Spec, reps: Shape) -> Value:
    tiling = _tiling(data.shape, reps)
    copies = reshaped(grad, tuple(chain.from_iterable(tiling)))
    return reshaped(sum_to(copies, shape=tuple(chain.from_iterable((1, size) for _, size in tiling))), data.shape)


def _repeat_shape(data: Slot, out: Slot, repeats: int, axis: int | None) -> None:
    if repeats < 0:
        raise ArgumentError(f"repeats must not be negative, but is {repeats}.")
    if axis is None:
        out.has_shape((math.prod(data.shape) * repeats,))
        return
    out.has_shape(with_size(data.shape, axis, data.shape[normalize_axis(axis, data.ndim)] * repeats))
    data.has_shape(with_size(out.shape, axis, out.shape[axis] // repeats if repeats else UNKNOWN))


@op("repeat", "_np_repeat", shape=_repeat_shape, fresh=True)
def repeat(data: Tensor, *, repeats: int, axis: int | None = None) -> Tensor:
    """Repeat each element along `axis`, or along the flattened array."""
    return data.repeat_interleave(repeats, axis)


@repeat.gradient("data")
def _(grad: Value, data: Spec, repeats: int, axis: int | None) -> Value:
    end = data.ndim if axis is None else axis % data.ndim + 1
    outer, inner = math.prod(data.shape[:end]), math.prod(data.shape[end:])
    return reshaped(sum_to(reshaped(grad, (outer, repeats, inner)), shape=(outer, 1, inner)), data.shape)


def _margins(pad_width: Shape) -> list[tuple[int, int]]:
    """Return the widths before and after each axis."""
    return list(zip(pad_width[::2], pad_width[1::2], strict=True))


def _torch_widths(pad_width: Shape) -> list[int]:
    """Return the widths of the spatial axes as PyTorch takes them: the last axis first."""
    return list(chain.from_iterable(reversed(_margins(pad_width)[2:])))


def _pad_shape(data: Slot, out: Slot, mode: PadMode, pad_width: Shape) -> None:
    if len(pad_width) not in (8, 10) or any(pad_width[:4]):
        raise ArgumentError(f"pad_width needs two widths for each of 4 or 5 axes, the first four 0, not {pad_width}.")
    margins = _margins(pad_width)
    data.has_ndim(len(margins))
    out.has_shape(tuple(size + sum(widths) for size, widths in zip(data.shape, margins, strict=True)))
    data.has_shape(tuple(size - sum(widths) for size, widths in zip(out.shape, margins, strict=True)))
    for axis, (size, widths) in enumerate(zip(data.shape, margins, strict=True)):
        least = {"constant": 0, "edge": 1, "reflect": max(widths) + 1}[mode]
        if any(widths) and size < max(least, -min(widths)):
            raise ShapeError(f"axis {axis} has size {size}, which is too small for {mode} padding of {widths}.")


@op("Pad", "pad", shape=_pad_shape, fresh=True)
def pad(data: Tensor, *, mode: PadMode, pad_width: Shape, constant_value: float = 0, result: Spec) -> Tensor:
    """Surround the spatial axes with a constant, with copies of the edge, or with a mirror image.

    `pad_width` has a width before and a width after each axis. A negative width crops.
    """
    if not result.size:
        return data.new_empty(result.shape)
    if mode == "constant":
        return functional.pad(data, _torch_widths(pad_width), value=constant_value)
    return functional.pad(data, _torch_widths(pad_width), "replicate" if mode == "edge" else mode)


def _unpad_shape(out_grad: Slot, out: Slot, mode: PadMode, pad_width: Shape) -> None:
    _pad_shape(out, out_grad, mode, pad_width)


@op("_backward_Pad", internal=True, shape=_unpad_shape, widen="always", fresh=True)
def fold_margins(out_grad: Tensor, *, mode: PadMode, pad_width: Shape) -> Tensor:
    """Remove the margins, and add each of their elements to the one that it was a copy of."""
    # This makes a copy to work in, with zeros in place of whatever was cropped.
    folded = functional.pad(out_grad, [max(-width, 0) for width in _torch_widths(pad_width)])
    for axis, (before, after) in enumerate(_margins(tuple(max(width, 0) for width in pad_width))):
        if before or after:
            size = folded.shape[axis] - before - after
            low, folded, high = folded.split_with_sizes((before, size, after), axis)
            if mode == "edge":
                folded.select(axis, 0).add_(low.sum(axis))
                folded.select(axis, -1).add_(high.sum(axis))
            else:
                folded.narrow(axis, 1, before).add_(low.flip(axis))
                folded.narrow(axis, size - 1 - after, after).add_(high.flip(axis))
    return folded.contiguous()


@pad.gradient("data")
def _(grad: Value, mode: PadMode, pad_width: Shape) -> Value:
    if mode == "constant":
        return pad(grad, mode=mode, pad_width=tuple(-width for width in pad_width))
    return fold_margins(grad, mode=mode, pad_width=pad_width)


@fold_margins.gradient("out_grad")
def _(grad: Value, mode: PadMode, pad_width: Shape) -> Value:
    return pad(grad, mode=mode, pad_width=pad_width)


def diagonals_shape(shape: Shape, offset: int, axis1: int, axis2: int) -> Shape:
    """Return the shape that is left when two axes give way to their diagonal, which comes last."""
    axes = normalize_axes((axis1, axis2), len(shape))
    rows, columns = (shape[axis] for axis in axes)
    length = UNKNOWN if columns is UNKNOWN else max(min(rows + min(offset, 0), columns - max(offset, 0)), 0)
    return (*(size for axis, size in enumerate(shape) if axis not in axes), length)


def _diag_shape(data: Slot, out: Slot, k: int, axis1: int, axis2: int) -> None:
    if data.ndim == 1:
        out.has_shape((data.shape[0] + abs(k),) * 2)
        return
    rows, columns = (data.shape[axis] for axis in normalize_axes((axis1, axis2), data.ndim))
    if k > columns or -k > rows:
        raise ShapeError(f"a matrix of {rows} by {columns} has no diagonal {k}.")
    out.has_shape(diagonals_shape(data.shape, k, axis1, axis2))


@op("diag", shape=_diag_shape)
def diag(data: Tensor, *, k: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """Make a matrix with a vector on diagonal `k`, or move that diagonal of two axes to a new last axis."""
    return torch.diag_embed(data, k) if data.ndim == 1 else data.diagonal(k, axis1, axis2)


@op("_backward_diag", internal=True, shape=given_shape, fresh=True)
def on_diagonal(out_grad: Tensor, *, shape: Shape, k: int, axis1: int, axis2: int) -> Tensor:
    """Return zeros of `shape`, with `out_grad` on diagonal `k`."""
    zeros = out_grad.new_zeros(shape)
    zeros.diagonal(k, axis1, axis2).copy_(out_grad)
    return zeros


@diag.gradient("data")
def _(grad: Value, data: Spec, k: int, axis1: int, axis2: int) -> Value:
    return diag(grad, k=k) if data.ndim == 1 else on_diagonal(grad, shape=data.shape, k=k, axis1=axis1, axis2=axis2)


@on_diagonal.gradient("out_grad")
def _(grad: Value, k: int, axis1: int, axis2: int) -> Value:
    return diag(grad, k=k, axis1=axis1, axis2=axis2)
