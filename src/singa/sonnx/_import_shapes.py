"""Importing the operators that move, pick or make elements."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from relight._engine import (
    ArgumentError,
    ShapeError,
    UnsupportedError,
    broadcast_shapes,
    normalize_axes,
    normalize_axis,
    with_size,
)
from relight._engine.onnx import check_room
from singa import autograd, tensor
from singa._formulas import elementwise, shapes
from singa.singa_wrap._tensor import INT64
from singa.sonnx._import_math import in_dtype, without_axes
from singa.sonnx._rules import Context, Datum, Extra, Ints, as_tensor, imports, is_float, like, single
from singa.tensor import Tensor


@imports("Shape")
def _shape(x: Datum, *, start: int = 0, end: int | None = None) -> NDArray[Any]:
    return np.array(x.shape[start:end], np.int64)


@imports("Size")
def _size(x: Datum) -> NDArray[Any]:
    return np.array(math.prod(x.shape), np.int64)


@imports("ConstantOfShape")
def _constant_of_shape(shape: Ints, *, value: Datum | None = None) -> NDArray[Any]:
    check_room(shape)
    return np.full(shape, np.float32(0) if value is None else value.reshape(()))


@imports("Range")
def _range(start: Datum, limit: Any, delta: Any) -> NDArray[Any]:
    first = (tensor.to_numpy(start) if isinstance(start, Tensor) else start).reshape(())
    if not single(delta):
        raise ArgumentError("delta must not be zero.")
    span, step = single(limit) - first.item(), single(delta)
    count = max(-(-span // step) if isinstance(span, int) else math.ceil(span / step), 0)
    check_room([2, count])
    return (first.item() + np.arange(count) * single(delta)).astype(first.dtype)


@imports("Reshape")
def _reshape(x: Tensor, shape: Ints, *, allowzero: int = 0) -> Tensor:
    if allowzero and 0 in shape:
        if x.size():
            raise ShapeError(f"a tensor of shape {x.shape} cannot be given the shape {tuple(shape)}.")
        return like(x, np.zeros(shape))
    return autograd.reshape(x, shape)


@imports("Flatten")
def _flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    return autograd.flatten(x, axis)


@imports("Transpose")
def _transpose(x: Tensor, *, perm: Ints | None = None) -> Tensor:
    return autograd.transpose(x, perm)


@imports("Squeeze")
def _squeeze(x: Tensor, axes: Ints | None = None) -> Tensor:
    ones = [axis for axis, size in enumerate(x.shape) if size == 1]
    return without_axes(x, normalize_axes(shapes.integers(axes or ones), x.ndim()))


@imports("Unsqueeze")
def _unsqueeze(x: Tensor, axes: Ints) -> Tensor:
    for axis in sorted(normalize_axes(shapes.integers(axes), x.ndim() + np.size(axes))):
        x = autograd.unsqueeze(x, axis)
    return x


@imports("Concat")
def _concat(*xs: Tensor, axis: int = 1) -> Tensor:
    return autograd.cat(xs, axis)


@imports("Split", outputs=None)
def _split(
    x: Tensor, split: Ints | None = None, *, axis: int = 0, num_outputs: int | None = None, node: Context
) -> Sequence[Tensor]:
    size, count = x.shape[normalize_axis(axis, x.ndim())], node.output_count
    if (len(split) if split else num_outputs or count) != count:
        raise ArgumentError(f"the number of parts is not that of its outputs, {count}.")
    if split and sum(split) != size:
        raise ShapeError(f"an axis of size {size} cannot be split into {split}.")
    part = -(-size // count)
    return autograd.split(x, axis, split or [min(part, max(size - at * part, 0)) for at in range(count)])


@imports("Slice")
def _slice(x: Tensor, starts: Ints, ends: Ints, axes: Ints | None = None, steps: Ints | None = None) -> Tensor:
    # Going backwards from before the first element gives that element, where Python gives nothing.
    sizes = [x.shape[normalize_axis(axis, x.ndim())] for axis in axes or range(len(starts))]
    return autograd.slice(
        x, [max(start, -size) for start, size in zip(starts, sizes, strict=True)], ends, axes or None, steps
    )


# The functions of `autograd` for the next three take as settings what a node takes as operands.


@imports("Gather")
def gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    """Take slices along an axis."""
    return Extra("Gather", lambda x, indices: shapes.gather(x, indices, axis), axis=axis)(x, indices)[0]


@imports("ScatterElements", "Scatter")
def _scatter(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: Literal["none"] = "none"
) -> Tensor:
    return Extra("ScatterElements", partial(shapes.scatter, axis=axis), axis=axis)(x, indices, updates)[0]


@imports("Where")
def where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """Choose from `x` where the condition holds, and from `y` elsewhere."""
    return Extra("Where", elementwise.where)(condition, x, y)[0]


@imports("Trilu")
def _triangle(x: Tensor, k: Any = 0, *, upper: int = 1) -> Tensor:
    rows, columns = x.shape[-2:]
    kept = ~np.tri(rows, columns, (single(k) or 0) - 1, bool) if upper else np.tri(rows, columns, single(k) or 0, bool)
    return where(as_tensor(kept, x.device), x, like(x, 0))


@imports("Tile")
def _tile(x: Tensor, repeats: Ints) -> Tensor:
    if len(repeats) != x.ndim():
        raise ShapeError(f"a tensor of shape {x.shape} needs a count for each axis, not {repeats}.")
    check_room([*x.shape, *repeats])
    return autograd.tile(x, repeats)


@imports("Expand")
def _expand(x: Tensor, shape: Ints) -> Tensor:
    check_room(broadcast_shapes(x.shape, tuple(shape)))
    return autograd.expand(x, shape)


def _cropped(x: Tensor, before: Ints, after: Ints) -> Tensor:
    """Cut this many elements off the two ends of each axis."""
    axes = [axis for axis in range(x.ndim()) if before[axis] or after[axis]]
    starts, ends = [before[axis] for axis in axes], [max(x.shape[axis] - after[axis], 0) for axis in axes]
    return autograd.slice(x, starts, ends, axes) if axes else x


@imports("Pad")
def pad(
    x: Tensor,
    pads: Ints,
    value: Any = None,
    axes: Ints | None = None,
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant",
) -> Tensor:
    """Pad some axes, or all. A negative width crops."""
    padded = normalize_axes(tuple(axes), x.ndim()) if axes else range(x.ndim())
    if len(pads) != 2 * len(padded):
        raise ShapeError(f"{len(padded)} axes need twice as many pads, not {pads}.")
    widths = np.zeros((2, x.ndim()), object)
    widths[:, list(padded)] = np.reshape(pads, (2, -1)).tolist()
    cuts, widths = np.maximum(-widths, 0), np.maximum(widths, 0)
    check_room(widths.sum(0) + x.shape)
    if mode == "constant" and widths.any() and not is_float(x) and abs(single(value) or 0) > 2**53:
        inside = autograd.pad(like(x, np.ones(x.shape)), mode, widths.ravel().tolist())  # A float would round it.
        return _cropped(where(inside, autograd.pad(x, mode, widths.ravel().tolist()), like(x, single(value))), *cuts)
    if mode == "constant":
        x = autograd.pad(x, mode, widths.ravel().tolist(), single(value) or 0) if widths.any() else x
        return _cropped(x, *cuts)
    x = _cropped(x, *cuts)
    if mode != "wrap" and all(widths.max(0) < x.shape):
        return autograd.pad(x, mode, widths.ravel().tolist())
    for axis, margins in enumerate(widths.T.tolist()):
        if any(margins):
            x = autograd.gather(x, axis, np.pad(np.arange(x.shape[axis]), margins, mode))
    return x


@imports("DepthToSpace")
def _depth_to_space(x: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    return autograd.depth_to_space(x, blocksize, mode)


@imports("SpaceToDepth")
def _space_to_depth(x: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    return autograd.space_to_depth(x, blocksize, mode)


@imports("NonZero")
def _nonzero(x: Tensor) -> Tensor:
    return autograd.nonzero(x)


@imports("OneHot")
def _one_hot(indices: Tensor, depth: Any, values: Tensor, *, axis: int = -1) -> Tensor:
    check_room([*indices.shape, int(single(depth))])
    count = int(single(depth))
    axis = normalize_axis(axis, indices.ndim() + 1)
    # `autograd.onehot` would wrap an index that is out of range, for which ONNX has a row without a mark.
    numbers = autograd.unsqueeze(in_dtype(indices, INT64), axis)
    classes = np.arange(count).reshape(with_size((1,) * numbers.ndim(), axis, count))
    marks = autograd._or(*[autograd.equal(numbers, like(numbers, each)) for each in (classes, classes - count)])
    return gather(values, marks)


Transformation = Literal[
    "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric", "tf_half_pixel_for_nn"
]
Rounding = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil", None]
_ROUNDINGS: dict[str, Any] = {
    "round_prefer_floor": lambda places: np.ceil(places - 0.5),
    "round_prefer_ceil": lambda places: np.floor(places + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def _source_places(old: int, new: int, scale: float, transformation: Transformation) -> NDArray[Any]:
    """Return where, along an axis of the input, each element of the output lies."""
    steps = np.arange(new)
    if transformation == "asymmetric":
        places = steps / scale
    elif transformation == "align_corners":
        places = steps * (old - 1) / max(new - 1, 1)
    elif transformation == "pytorch_half_pixel" and new == 1:
        places = np.zeros(1)
    else:
        places = (steps + 0.5) / scale - (0 if transformation == "tf_half_pixel_for_nn" else 0.5)
        places += (old - new / scale) / 2 if transformation == "half_pixel_symmetric" else 0
    return np.clip(places.round(9), 0, old - 1)  # Rounding keeps a whole place from falling just below itself.


def _interpolated(x: Tensor, axis: int, places: NDArray[Any]) -> Tensor:
    below, above = (autograd.gather(x, axis, each(places).astype(int)) for each in (np.floor, np.ceil))
    weights = (places % 1).reshape(with_size((1,) * x.ndim(), axis, len(places)))
    return autograd.add(autograd.mul(below, like(x, 1 - weights)), autograd.mul(above, like(x, weights)))


@imports("Resize")
def _resize(
    x: Tensor,
    roi: Any = None,
    scales: Sequence[float] | None = None,
    sizes: Ints | None = None,
    *,
    mode: Literal["nearest", "linear"] = "nearest",
    coordinate_transformation_mode: Transformation = "half_pixel",
    nearest_mode: Rounding = "round_prefer_floor",
    axes: Ints | None = None,
    antialias: Literal[0] = 0,
    keep_aspect_ratio_policy: Literal["stretch"] = "stretch",
    # These, like `roi`, concern only the modes that are refused.
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    node: Context,
) -> Tensor:
    if node.opset < 11:  # The scales came second.
        return _upsample(x, roi, mode=mode)
    over = normalize_axes(tuple(axes), x.ndim()) if axes else range(x.ndim())
    if len(sizes or scales or ()) != len(over) or min(sizes or scales or [1]) <= 0:
        raise ShapeError(f"each of {len(over)} axes needs a positive scale or size, but got {sizes or scales}.")
    if mode == "linear" and not is_float(x):
        raise UnsupportedError("integers cannot be interpolated.")
    for at, axis in enumerate(over):
        old, scale = x.shape[axis], sizes[at] / x.shape[axis] if sizes else (scales or ())[at]
        # Runtimes multiply in float32, in which 10 * 0.7 is 7.
        new = sizes[at] if sizes else int(np.float32(old * scale))
        check_room(with_size(x.shape, axis, 2 * new))
        places = _source_places(old, new, scale, coordinate_transformation_mode)
        if scale != 1 and mode == "linear":
            x = _interpolated(x, axis, places)
        elif scale != 1:
            rounding = _ROUNDINGS[nearest_mode or ("floor" if scale > 1 else "ceil")]
            x = autograd.gather(x, axis, rounding(places).astype(int))
    return x


@imports("Upsample")
def _upsample(x: Tensor, scales: Sequence[float], *, mode: Literal["nearest", "linear"] = "nearest") -> Tensor:
    return _resize(
        x,
        scales=scales,
        mode=mode,
        coordinate_transformation_mode="asymmetric",
        nearest_mode=None,  # Before opset 11, the rounding followed from the scale.
        node=Context(11, 1, training=False),
    )
