"""NumPy's ways to move elements according to their positions alone."""

import math

import torch
from torch import Tensor

from relight._core.ops.operator import op
from relight._core.ops.value import Value
from relight._core.types.errors import ArgumentError, ShapeError
from relight._core.types.shapes import Shape, normalize_axes, normalize_axis
from relight._core.types.specs import Slot, Spec, same_shape
from relight._ops.internal.casts import broadcast, gives_int64, reshaped
from relight._ops.tensor.layout import (
    axis_order,
    diag,
    diagonals_shape,
    inverse_order,
    on_diagonal,
    permuted,
    transpose,
)
from relight._ops.tensor.reshaping import plus_unit_axes, reshape_back, shape_changer


def _squeeze_shape(a: Slot, out: Slot, axis: Shape | None) -> None:
    if axis is None or (not a.ndim and axis in ((0,), (-1,))):
        axis = tuple(each for each, size in enumerate(a.known_shape) if size == 1)
    for each in normalize_axes(axis, a.ndim):
        if a.shape[each] != 1:
            raise ShapeError(f"axis {each} has size {a.shape[each]}, so it cannot be removed.")
    plus_unit_axes(out, a, axis)


@shape_changer(reshape_back, "_np_squeeze", shape=_squeeze_shape)
def np_squeeze(a: Tensor, *, axis: Shape | None = None, result: Spec) -> Tensor:
    """Remove the given axes of size 1, or all of them."""
    return a.reshape(result.shape)


@op("_np_transpose", shape=lambda a, out, axes: permuted(a, out, axis_order(axes or (), (a if a.ranked else out).ndim)))
def np_transpose(a: Tensor, *, axes: Shape | None = None) -> Tensor:
    """Put the axes in the given order, or reverse them."""
    return transpose.kernel(a, axes=axes or ())


@np_transpose.gradient("a")
def _(grad: Value, axes: Shape | None) -> Value:
    return transpose(grad, axes=inverse_order(axis_order(axes or (), grad.ndim)))


def _moveaxis_shape(a: Slot, out: Slot, source: Shape, destination: Shape) -> None:
    if len(source) != len(destination):
        raise ShapeError(f"source {source} and destination {destination} must have the same length.")
    source = normalize_axes(source, a.ndim, "source")
    moved = dict(zip(normalize_axes(destination, a.ndim, "destination"), source, strict=True))
    others = (axis for axis in range(a.ndim) if axis not in source)
    permuted(a, out, tuple(moved[place] if place in moved else next(others) for place in range(a.ndim)))


@op("_np_moveaxis", shape=_moveaxis_shape)
def moveaxis(a: Tensor, *, source: Shape, destination: Shape) -> Tensor:
    """Move some axes to new places, and keep the others in order."""
    return a.movedim(source, destination)


@moveaxis.gradient("a")
def _(grad: Value, source: Shape, destination: Shape) -> Value:
    return moveaxis(grad, source=destination, destination=source)


def _flip_shape(data: Slot, out: Slot, axis: Shape | None) -> None:
    same_shape(data, out)
    normalize_axes(axis or (), data.ndim)


@op("_npi_flip", shape=_flip_shape, fresh=True)
def flip(data: Tensor, *, axis: Shape | None) -> Tensor:
    """Reverse the order of the elements along some axes, or along all."""
    return data.flip(tuple(range(data.ndim)) if axis is None else axis)


@flip.gradient("data")
def _(grad: Value, axis: Shape | None) -> Value:
    return flip(grad, axis=axis)


def _roll_shape(data: Slot, out: Slot, shift: Shape, axis: Shape | None) -> None:
    same_shape(data, out)
    if axis is not None and len(shift) != len(axis) and 1 not in (len(shift), len(axis)):
        raise ShapeError(f"shift {shift} and axis {axis} must have the same length, or one must be a number.")
    for each in axis or ():
        normalize_axis(each, data.ndim)


@op("_np_roll", shape=_roll_shape, fresh=True)
def roll(data: Tensor, *, shift: Shape, axis: Shape | None = None) -> Tensor:
    """Shift the elements along some axes, or along the flattened array. What leaves one end enters at the other."""
    if axis is None:
        return data.roll(sum(shift))
    if not (shift and axis):
        return data.clone()
    count = max(len(shift), len(axis))
    return data.roll(shift * (count // len(shift)), axis * (count // len(axis)))


@roll.gradient("data")
def _(grad: Value, shift: Shape, axis: Shape | None) -> Value:
    return roll(grad, shift=tuple(-each for each in shift), axis=axis)


def _rot90_shape(data: Slot, out: Slot, k: int, axes: Shape) -> None:
    if len(axes) != 2:
        raise ArgumentError(f"axes must name the two axes of a plane, not {axes}.")
    plane = normalize_axes(axes, data.ndim, "axes")
    swapped = dict(zip(plane, plane[::-1], strict=True)) if k % 2 else {}
    permuted(data, out, tuple(swapped.get(axis, axis) for axis in range(data.ndim)))


@op("_npi_rot90", shape=_rot90_shape)
def rot90(data: Tensor, *, k: int = 1, axes: Shape = (0, 1)) -> Tensor:
    """Turn by `k` right angles, from the first of `axes` towards the second."""
    return data.rot90(k, axes)


@rot90.gradient("data")
def _(grad: Value, k: int, axes: Shape) -> Value:
    return rot90(grad, k=-k, axes=axes)


# Diagonals and triangles.


def _tril_shape(data: Slot, out: Slot) -> None:
    if not data.ndim:
        raise ShapeError("data needs at least one axis.")
    out.has_shape(data.shape * 2 if data.ndim == 1 else data.shape)


@op("_npi_tril", shape=_tril_shape, fresh=True)
def tril(data: Tensor, *, k: int = 0, result: Spec) -> Tensor:
    """Put zeros above diagonal `k` of each matrix. A vector stands for every row of a square one."""
    return data.expand(result.shape).tril(k)


@tril.gradient("data")
def _(grad: Value, k: int) -> Value:
    return tril(grad, k=k)


def _diagonal_shape(data: Slot, out: Slot, offset: int, axis1: int, axis2: int) -> None:
    out.has_shape(diagonals_shape(data.shape, offset, axis1, axis2))


@op("_np_diagonal", shape=_diagonal_shape)
def diagonal(data: Tensor, *, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """Move a diagonal of two axes to a new last axis."""
    return data.diagonal(offset, axis1, axis2)


@diagonal.gradient("data")
def _(grad: Value, data: Spec, offset: int, axis1: int, axis2: int) -> Value | None:
    return on_diagonal(grad, shape=data.shape, k=offset, axis1=axis1, axis2=axis2) if grad.spec.size else None


@op(
    "_np_trace",
    shape=lambda data, out, offset, axis1, axis2: out.has_shape(diagonals_shape(data.shape, offset, axis1, axis2)[:-1]),
    widen="always",
    fresh=True,
)
def trace(data: Tensor, *, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """Sum a diagonal of two axes."""
    return data.diagonal(offset, axis1, axis2).sum(-1)


@trace.gradient("data")
def _(grad: Value, data: Spec, offset: int, axis1: int, axis2: int) -> Value | None:
    spread = broadcast(reshaped(grad, (*grad.shape, 1)), diagonals_shape(data.shape, offset, axis1, axis2))
    return on_diagonal(spread, shape=data.shape, k=offset, axis1=axis1, axis2=axis2) if spread.spec.size else None


def _diagflat_shape(data: Slot, out: Slot, k: int) -> None:
    out.has_shape((math.prod(data.shape) + abs(k),) * 2)


@op("_np_diagflat", shape=_diagflat_shape, fresh=True)
def diagflat(data: Tensor, *, k: int = 0) -> Tensor:
    """Make a matrix with the flattened array on diagonal `k`."""
    return torch.diag_embed(data.reshape(-1), k)


def _diag_shape(data: Slot, out: Slot, k: int) -> None:
    if data.ndim not in (1, 2):
        raise ShapeError(f"data must be a vector or a matrix, but has {data.ndim} axes.")
    out.has_shape((data.shape[0] + abs(k),) * 2 if data.ndim == 1 else diagonals_shape(data.shape, k, 0, 1))


@op("_np_diag", shape=_diag_shape)
def np_diag(data: Tensor, *, k: int = 0) -> Tensor:
    """Make a matrix with a vector on diagonal `k`, or return that diagonal of a matrix."""
    return diag.kernel(data, k=k)


@diagflat.gradient("data")
@np_diag.gradient("data", when=lambda data: data.ndim == 1)
def _(grad: Value, data: Spec, k: int) -> Value:
    return reshaped(diagonal(grad, offset=k), data.shape)


@np_diag.gradient("data", when=lambda data: data.ndim == 2)
def _(grad: Value, data: Spec, k: int) -> Value | None:
    return on_diagonal(grad, shape=data.shape, k=k, axis1=0, axis2=1) if grad.spec.size else None


def _diag_indices_shape(data: Slot, out: Slot) -> None:
    if data.ndim < 2 or any(size != data.shape[0] for size in data.shape):
        raise ShapeError(f"data needs at least two axes, all of one size, but has shape {data.shape}.")
    out.has_shape((data.ndim, data.shape[0]))


@op("_npi_diag_indices_from", shape=_diag_indices_shape, dtype=gives_int64, no_gradient=True, fresh=True)
def diag_indices_from(data: Tensor) -> Tensor:
    """Return the positions of the main diagonal, with a row for each axis."""
    return torch.arange(len(data), device=data.device).repeat(data.ndim, 1)
