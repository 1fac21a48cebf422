"""Moving, picking and reducing elements, mostly as ONNX's opset 11 defines it."""

import math
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from relight._engine import (
    ArgumentError,
    Shape,
    ShapeError,
    Value,
    broadcast_shapes,
    int64,
    normalize_axes,
    normalize_axis,
    registry,
    with_size,
)
from relight._engine.operators import (
    broadcast,
    creation,
    in_dtype,
    indexing,
    joining,
    layout,
    lookup,
    reductions,
    reshaped,
    slicing,
)
from singa._formulas.elementwise import alike, floating


def integers(given: Any) -> Shape:
    """Return a whole number, or a sequence of them, as a tuple of Python's integers."""
    numbers = list(given) if isinstance(given, tuple | list) else np.ravel(given).tolist()
    if any(number != int(number) for number in numbers):
        raise ArgumentError(f"whole numbers are needed here, not {given}.")
    return tuple(map(int, numbers))


def resolved(before: Shape, asked: Any) -> Shape:
    """Return the shape that is asked for, in which 0 keeps a size and -1 stands for what is left."""
    asked, count = integers(asked), math.prod(before)
    sizes = [before[axis] if size == 0 and axis < len(before) else size for axis, size in enumerate(asked)]
    if sizes.count(-1) == 1:
        sizes[sizes.index(-1)] = count // max(-math.prod(sizes), 1)
    if math.prod(sizes) != count or any(size < 0 for size in sizes):
        raise ShapeError(f"a tensor of shape {before} cannot be given the shape {asked}.")
    return tuple(sizes)


def flatten(x: Value, axis: int) -> Value:
    """Join the axes before `axis` into rows, and the others into columns."""
    axis = axis if axis == x.ndim else normalize_axis(axis, x.ndim)
    return reshaped(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


def transpose(x: Value, axes: Any = None) -> Value:
    """Permute the axes, or reverse them."""
    order = tuple(reversed(range(x.ndim))) if axes is None else normalize_axes(integers(axes), x.ndim)
    if len(order) != x.ndim:
        raise ShapeError(f"{order} is no order for the axes of a tensor of shape {x.shape}.")
    return layout.transpose(x, axes=order)


def squeeze(x: Value, axes: Shape) -> Value:
    """Drop these axes, or all of size 1. The last axis of a single element stays."""
    dropped = normalize_axes(axes, x.ndim) or [axis for axis, size in enumerate(x.shape) if size == 1]
    if any(x.shape[axis] != 1 for axis in dropped):
        raise ShapeError(f"only axes of size 1 can be squeezed, not {axes} of shape {x.shape}.")
    return reshaped(x, _without(x.shape, dropped))


def unsqueeze(x: Value, axes: Shape) -> Value:
    """Insert axes of size 1, at these places in the result."""
    ndim, sizes = x.ndim + len(axes), iter(x.shape)
    added = normalize_axes(axes, ndim)
    return reshaped(x, tuple(1 if axis in added else next(sizes) for axis in range(ndim)))


def _without(shape: Shape, axes: Sequence[int]) -> Shape:
    return tuple(size for axis, size in enumerate(shape) if axis not in axes) or (1,)


def reduce(x: Value, axes: Any = None, keepdims: bool = False, average: bool = False) -> Value:
    """Sum or average over some axes, or over all. A single number has shape (1,)."""
    over = normalize_axes(() if axes is None else integers(axes), x.ndim) or tuple(range(x.ndim))
    operator, x = (reductions.mean, floating(x)) if average else (reductions.total, x)
    result = operator(x, axis=over, keepdims=True) if over else x
    return result if keepdims else reshaped(result, _without(x.shape, over))


def concatenate(xs: Sequence[Value], axis: int) -> Value:
    """Join along an axis."""
    return joining.concat(*alike(*xs), dim=axis)


def sliced(x: Value, windows: Iterable[tuple[int, slice]]) -> Value:
    """Apply a Python slice to each of some axes, in turn."""
    runs = list(map(range, x.shape))
    for axis, window in windows:
        axis = normalize_axis(axis, x.ndim)
        runs[axis] = runs[axis][window] or range(0)
    end = tuple(None if run.stop < 0 else run.stop for run in runs)
    return slicing.slice_(x, begin=tuple(run.start for run in runs), end=end, step=tuple(run.step for run in runs))


def split(x: Value, axis: int, parts: Shape) -> list[Value]:
    """Cut an axis into pieces of these sizes."""
    size = x.shape[normalize_axis(axis, x.ndim)]
    if sum(parts) != size or min(parts) < 0:
        raise ShapeError(f"an axis of size {size} cannot be split into {parts}.")
    return joining.split_at(x, indices=tuple(accumulate(parts[:-1], initial=0)), axis=axis)


def gather(x: Value, indices: Value, axis: int) -> Value:
    """Take slices along an axis. A negative index counts from the end, and one outside the axis raises."""
    axis = normalize_axis(axis, x.ndim)
    numbers = lookup.rows_along(indices, sizes=x.shape[: axis + 1], axis=axis, mode="python", shared=True)
    return lookup.take_rows(x, numbers, axes=axis + 1, shape=(*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))


def scatter(x: Value, indices: Value, updates: Value, axis: int) -> Value:
    """Overwrite elements. Each update keeps its own position, except on `axis`, where `indices` gives it."""
    if indices.ndim != x.ndim or indices.shape != updates.shape:
        raise ShapeError(
            f"indices {indices.shape} and updates {updates.shape} need one shape, of as many axes as x {x.shape}."
        )
    places = [
        reshaped(_counting(x, size), with_size((1,) * x.ndim, each, size)) for each, size in enumerate(indices.shape)
    ]
    places[normalize_axis(axis, x.ndim)] = indices
    return lookup.put_rows(x, in_dtype(updates, x.dtype), lookup.rows_at(*places, sizes=x.shape), axes=x.ndim)


def _counting(like: Value, count: int) -> Value:
    return like.apply(creation.arange.bind(start=0, stop=count, dtype=int64, ctx=like.spec.device), [])[0]


def one_hot(indices: Value, axis: int, depth: int, off: float, on: float) -> Value:
    """Add an axis of size `depth` that is `on` at each index. Indices wrap round."""
    wrapped = registry.get("_mod_scalar")(indices, scalar=depth)
    marks = indexing.one_hot(wrapped, depth=depth, off_value=off, on_value=on)
    order = list(range(indices.ndim))
    order.insert(normalize_axis(axis, indices.ndim + 1), indices.ndim)
    return transpose(marks, order)


def expand(x: Value, shape: Shape) -> Value:
    """Broadcast `x` against a shape."""
    return broadcast(x, broadcast_shapes(x.shape, shape))


def pad(x: Value, margins: Sequence[tuple[int, int]], mode: str = "constant", number: float = 0) -> Value:
    """Pad each axis by a pair of widths."""
    for axis, (first, last) in enumerate(margins):
        before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
        # A mirror shows each element once, so a wider reflection is made in rounds.
        kind = "edge" if mode == "reflect" and size < 2 else mode
        most = size - 1 if kind == "reflect" else max(first, last)
        while first or last:
            widths = min(first, most), min(last, most)
            first, last = first - widths[0], last - widths[1]
            # The engine pads images, so the axis is shown to it as the height of one.
            image = reshaped(x, (1, math.prod(before), x.shape[axis], math.prod(after)))
            image = layout.pad(image, mode=kind, pad_width=(0, 0, 0, 0, *widths, 0, 0), constant_value=number)
            x = reshaped(image, (*before, image.shape[2], *after))
    return x


def upsample(x: Value, scales: Shape) -> Value:
    """Repeat each element along each axis."""
    if len(scales) != x.ndim or min(scales) < 1:
        raise ShapeError(f"a tensor of shape {x.shape} needs a scale of at least 1 for each axis, not {scales}.")
    for axis, scale in enumerate(scales):
        x = x if scale == 1 else layout.repeat(x, repeats=scale, axis=axis)
    return x


def _swap_channel_factors(x: Value, first: int) -> Value:
    """Read the channels as a matrix of `first` rows, and transpose it."""
    if x.ndim != 4 or first < 1 or x.shape[1] % first:
        raise ShapeError(f"images whose channels fill whole blocks are needed, not shape {x.shape}.")
    batch, channels, height, width = x.shape
    return reshaped(transpose(reshaped(x, (batch, first, channels // first, height * width)), (0, 2, 1, 3)), x.shape)


def depth_to_space(x: Value, block: int, channel_major: bool) -> Value:
    """Move blocks of channels into squares of pixels."""
    if channel_major and x.ndim == 4 and block > 0:
        x = _swap_channel_factors(x, x.shape[1] // block**2)
    return layout.depth_to_space(x, block_size=block)


def space_to_depth(x: Value, block: int, channel_major: bool) -> Value:
    """Undo `depth_to_space`."""
    x = layout.space_to_depth(x, block_size=block)
    return _swap_channel_factors(x, block**2) if channel_major else x
