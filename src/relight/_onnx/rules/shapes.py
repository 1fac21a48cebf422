"""The operators that read shapes, change them, or make elements from them."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from relight._core.ops.registry import get
from relight._core.ops.value import Value
from relight._core.types import dtypes
from relight._core.types.errors import ArgumentError, ShapeError
from relight._core.types.shapes import Shape, broadcast_shapes, normalize_axes, normalize_axis, with_size
from relight._core.types.sizes import computed
from relight._onnx.constants import constant, full, is_small, rearranged, sizes, tabulated
from relight._onnx.rule import Context, Ints, check_room, imports, listed, single
from relight._onnx.types import alike
from relight._ops.internal.casts import broadcast, in_dtype, reshaped, with_inferred
from relight._ops.numpy.binary import np_where
from relight._ops.tensor.creation import arange
from relight._ops.tensor.indexing import take
from relight._ops.tensor.joining import concat
from relight._ops.tensor.layout import transpose
from relight._ops.tensor.slicing import slice_, slice_assign


@imports("Constant")
def _constant(*, value: NDArray[Any], node: Context) -> Value:
    return constant(node.anchor, value, node.dtype)


@imports("Shape", follows_from="shapes")
def _shape(x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return sizes(x, x.shape[start:end], (len(x.shape[start:end]),))


@imports("Size", follows_from="shapes")
def _size(x: Value) -> Value:
    return sizes(x, [x.spec.size], ())


@imports("ConstantOfShape")
def _constant_of_shape(shape: Ints, *, value: NDArray[Any] | None = None, node: Context) -> Value:
    check_room(shape := tuple(listed(shape)))
    number = np.zeros(()) if value is None else value.reshape(())
    if is_small(shape):
        return constant(node.anchor, np.broadcast_to(number, shape), node.dtype)
    return full(node.anchor, shape, number.astype(node.dtype.numpy).item(), node.dtype)


def counting(beside: Value, count: int, axis: int = 0, ndim: int = 1) -> Value:
    """Return 0, 1 and so on as int64, along one of `ndim` axes."""
    call = arange.bind(start=0, stop=count, dtype=dtypes.int64, ctx=beside.spec.device.computing)
    return reshaped(beside.apply(call, [])[0], with_size((1,) * ndim, axis, count))


def _range_length(start: float, limit: float, delta: float) -> int:
    return max(int(-((start - limit) // delta) if isinstance(delta, int) else math.ceil((limit - start) / delta)), 0)


@imports("Range")
def _range(start: Any, limit: Any, delta: Any, *, stash_type: int = 1, node: Context) -> Value:
    """Floats are computed as doubles, which is at least what `stash_type` asks for."""
    start, limit, delta = map(single, (start, limit, delta))
    if not delta:
        raise ArgumentError("delta must not be zero.")
    check_room([2, count := computed(_range_length, start, limit, delta)])
    if is_small((count,), start, delta):
        return constant(node.anchor, start + np.arange(count) * delta, node.dtype)
    steps = in_dtype(counting(node.anchor, count), dtypes.float64 if node.dtype.is_float else dtypes.int64)
    return in_dtype(steps * constant(steps, delta) + constant(steps, start), node.dtype)


@imports("EyeLike", follows_from="shapes")
def _eye_like(x: Value, *, dtype: int | None = None, k: int = 0, node: Context) -> Value:
    rows, columns = x.shape
    return in_dtype(get("_npi_equal")(counting(x, rows, 0, 2) + k, counting(x, columns)), node.dtype)


@imports("Trilu")
def _triangle(x: Value, k: Any = None, *, upper: int = 1) -> Value:
    rows, columns = x.shape[-2:]
    distances = counting(x, columns) - counting(x, rows, 0, 2)
    kept = get("_npi_greater_equal" if upper else "_npi_less_equal")(distances, constant(distances, single(k) or 0))
    return np_where(kept, x, constant(x, 0))


def in_shape(x: Value, shape: Ints) -> Value:
    """Return `x` in a shape. A small literal stays one."""
    shape = tuple(shape)
    return (rearranged(lambda values: values.reshape(shape), x) if is_small(shape) else None) or reshaped(x, shape)


@imports("Reshape")
def _reshape(x: Value, shape: Ints, *, allowzero: int = 0) -> Value:
    if not allowzero and any(size == 0 for size in listed(shape)[x.ndim :]):
        raise ShapeError(f"a tensor of shape {x.shape} cannot be given the shape {tuple(shape)}.")
    wanted = tuple(x.shape[axis] if not allowzero and size == 0 else size for axis, size in enumerate(listed(shape)))
    return in_shape(x, with_inferred(wanted, x.spec.size))


@imports("Flatten")
def _flatten(x: Value, *, axis: int = 1) -> Value:
    axis = axis if axis == x.ndim else normalize_axis(axis, x.ndim)
    return in_shape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@imports("Squeeze")
def _squeeze(x: Value, axes: Ints | None = None) -> Value:
    dropped = normalize_axes(listed(axes), x.ndim) or [axis for axis, size in enumerate(x.shape) if size == 1]
    if any(x.shape[axis] != 1 for axis in dropped):
        raise ShapeError(f"the axes {dropped} of shape {x.shape} do not all have size 1.")
    return in_shape(x, [size for axis, size in enumerate(x.shape) if axis not in dropped])


@imports("Unsqueeze")
def _unsqueeze(x: Value, axes: Ints) -> Value:
    ndim, remaining = x.ndim + len(listed(axes)), iter(x.shape)
    added = normalize_axes(listed(axes), ndim)
    return in_shape(x, [1 if axis in added else next(remaining) for axis in range(ndim)])


@imports("Transpose")
def permuted(x: Value, *, perm: Ints | None = None) -> Value:
    """Reorder the axes, by default from the last to the first."""
    order = normalize_axes(perm, x.ndim) if perm else tuple(reversed(range(x.ndim)))
    if order == tuple(range(x.ndim)):
        return x
    return rearranged(lambda values: values.transpose(order), x) or transpose(x, axes=order)


@imports("Concat")
def joined(*xs: Value, axis: int = 1) -> Value:
    """Join along an axis."""
    axis, xs = normalize_axis(axis, xs[0].ndim), tuple(alike(*xs))
    return rearranged(lambda *arrays: np.concatenate(arrays, axis), *xs) or concat(*xs, dim=axis)


def _sliced(x: Value, parts: Sequence[tuple[Any, Any, Any]]) -> Value:
    if is_small((), parts) and (found := rearranged(lambda values: values[tuple(slice(*each) for each in parts)], x)):
        return found
    begin, end, step = zip(*parts, strict=True)
    return slice_(x, begin=begin, end=end, step=step)


def cut(x: Value, axis: int, start: int, end: int) -> Value:
    """Return a run of elements along an axis."""
    return _sliced(x, [*[(None, None, 1)] * axis, (start, end, 1)])


@imports("Slice")
def _slice(x: Value, starts: Ints, ends: Ints, axes: Ints | None = None, steps: Ints | None = None) -> Value:
    starts, ends = listed(starts), listed(ends)
    parts: list[tuple[Any, Any, Any]] = [(None, None, 1)] * x.ndim
    over = normalize_axes(listed(axes) or range(len(starts)), x.ndim)
    for axis, start, end, step in zip(over, starts, ends, listed(steps) or [1] * len(starts), strict=True):
        # Going backwards from before the first element gives that element, where Python gives nothing.
        parts[axis] = max(start, -x.shape[axis]) if step < 0 else start, end, step
    return _sliced(x, parts) if over else x


@imports("Split", outputs=None)
def _split(
    x: Value, split: Ints | None = None, *, axis: int = 0, num_outputs: int | None = None, node: Context
) -> list[Value]:
    axis, count = normalize_axis(axis, x.ndim), node.output_count
    size = x.shape[axis]
    if (len(split) if split else num_outputs or count) != count:
        raise ArgumentError(f"the number of parts is not that of its outputs, {count}.")
    if split and (sum(split) != size or min(split) < 0):
        raise ShapeError(f"an axis of size {size} cannot be split into {split}.")
    ends = [0]
    for part in split or [-(-size // count)] * count:
        ends.append(ends[-1] + part)
    return [cut(x, axis, start, end) for start, end in itertools.pairwise(ends)]


@imports("Tile")
def _tile(x: Value, repeats: Ints) -> Value:
    if len(repeats) != x.ndim or min(repeats, default=0) < 0:
        raise ShapeError(f"a tensor of shape {x.shape} needs a count for each axis, not {repeats}.")
    check_room([*x.shape, *repeats])
    pairs = list(zip(repeats, x.shape, strict=True))
    spaced = reshaped(x, tuple(each for _, size in pairs for each in (1, size)))
    copies = broadcast(spaced, tuple(each for pair in pairs for each in pair))
    return reshaped(copies, tuple(count * size for count, size in pairs))


@imports("Expand")
def _expand(x: Value, shape: Ints) -> Value:
    check_room(shape := broadcast_shapes(x.shape, tuple(listed(shape))))
    found = rearranged(lambda values: np.broadcast_to(values, shape), x) if is_small(shape) else None
    return found or broadcast(x, shape)


def padded(x: Value, before: Ints, after: Ints, number: float = 0) -> Value:
    """Pad each axis with a number. A negative width crops."""
    if any(before) or any(after):
        starts = tuple(max(width, 0) for width in before)
        ends = tuple(start + size for start, size in zip(starts, x.shape, strict=True))
        check_room(shape := tuple(end + max(width, 0) for end, width in zip(ends, after, strict=True)))
        x = x if shape == x.shape else slice_assign(full(x, shape, number), x, begin=starts, end=ends)
    return _cropped(x, before, after)


def _cropped(x: Value, before: Ints, after: Ints) -> Value:
    if min([*before, *after], default=0) >= 0:
        return x
    axes = zip(x.shape, before, after, strict=True)
    return _sliced(x, [(max(-first, 0), max(size + min(last, 0), 0), 1) for size, first, last in axes])


def _padded_places(size: int, widths: Shape, mode: Any) -> NDArray[Any]:
    return np.pad(np.arange(size), widths, mode)


@imports("Pad")
def _pad(
    x: Value,
    pads: Ints,
    value: Any = None,
    axes: Ints | None = None,
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant",
) -> Value:
    over = normalize_axes(axes, x.ndim) if axes else range(x.ndim)
    if len(pads) != 2 * len(over):
        raise ShapeError(f"{len(over)} axes need twice as many pads, not {pads}.")
    before, after = [0] * x.ndim, [0] * x.ndim
    for at, axis in enumerate(over):
        before[axis], after[axis] = pads[at], pads[at + len(over)]
    if mode == "constant":
        return padded(x, before, after, single(value or None) or 0)
    x = _cropped(x, before, after)
    for axis, margins in enumerate(zip(before, after, strict=True)):
        if max(margins) > 0:
            widths = tuple(max(width, 0) for width in margins)
            check_room(with_size(x.shape, axis, 2 * (count := x.shape[axis] + sum(widths))))
            x = take(x, tabulated(x, (count,), dtypes.int64, _padded_places, x.shape[axis], widths, mode), axis=axis)
    return x


def _moved_blocks(x: Value, split: Shape, order: Shape, shape: Shape) -> Value:
    return reshaped(transpose(reshaped(x, split), axes=order), shape)


@imports("DepthToSpace")
def _depth_to_space(x: Value, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Value:
    (batch, channels, height, width), side = x.shape, blocksize
    shape = batch, channels // side**2, height * side, width * side
    if mode == "DCR":
        return _moved_blocks(x, (batch, side, side, shape[1], height, width), (0, 3, 4, 1, 5, 2), shape)
    return _moved_blocks(x, (batch, shape[1], side, side, height, width), (0, 1, 4, 2, 5, 3), shape)


@imports("SpaceToDepth")
def _space_to_depth(x: Value, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Value:
    (batch, channels, height, width), side = x.shape, blocksize
    shape = batch, channels * side**2, height // side, width // side
    order = (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    return _moved_blocks(x, (batch, channels, shape[2], side, shape[3], side), order, shape)
