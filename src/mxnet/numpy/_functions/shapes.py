"""Giving arrays other shapes, and moving their elements about."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as onp

from mxnet.numpy._arrays import array
from mxnet.numpy._calls import Operand, apply, is_operand, is_symbolic, like_an_operator
from mxnet.numpy._checks import check_order
from mxnet.numpy._functions.creation import full, zeros

__all__ = """
    atleast_1d atleast_2d atleast_3d broadcast_arrays broadcast_to diag diag_indices_from diagflat diagonal expand_dims
    flip fliplr flipud meshgrid moveaxis ravel repeat reshape resize roll rot90 squeeze swapaxes take tile trace
    transpose tril
""".split()

_Axes = int | Sequence[int]


def as_tuple(sizes: Any) -> tuple[int, ...]:
    """Return a number, or a sequence of them, as a tuple."""
    return tuple(sizes) if onp.iterable(sizes) else (sizes,)


@like_an_operator
def reshape(a: Operand, newshape: _Axes, order: str = "C", out: Operand | None = None) -> Any:
    """Return the elements in another shape. One size may be -1, for whatever is left over."""
    check_order(order)
    return apply("_np_reshape", a, newshape=as_tuple(newshape), order=order, out=out)


def ravel(x: Any, order: str = "C") -> Any:
    """Return the elements on one axis."""
    return reshape(x, -1, order) if is_operand(x) or not onp.isscalar(x) else onp.reshape(x, -1)


@like_an_operator
def squeeze(a: Operand, axis: _Axes | None = None, out: Operand | None = None) -> Any:
    """Remove the given axes of size 1, or all of them."""
    return apply("_np_squeeze", a, axis=axis, out=out)


def expand_dims(a: Operand, axis: int) -> Any:
    """Insert an axis of size 1."""
    return apply("_npi_expand_dims", a, axis=axis)


def atleast_1d(*arys: Operand) -> Any:
    """Make a vector of each array that has no axes."""
    return apply("_np_atleast_1d", *arys, num_args=len(arys))


def atleast_2d(*arys: Operand) -> Any:
    """Make a row of each array that has fewer than two axes."""
    return apply("_np_atleast_2d", *arys, num_args=len(arys))


def atleast_3d(*arys: Operand) -> Any:
    """Make a row of each vector, and give each array that has fewer than three axes a last axis of size 1."""
    return apply("_np_atleast_3d", *arys, num_args=len(arys))


@like_an_operator
def transpose(a: Operand, axes: Sequence[int] | None = None, out: Operand | None = None) -> Any:
    """Put the axes in the given order, or reverse them."""
    return apply("_np_transpose", a, axes=axes, out=out)


def swapaxes(a: Operand, axis1: int, axis2: int) -> Any:
    """Exchange two axes."""
    return apply("_npi_swapaxes", a, dim1=axis1, dim2=axis2)


@like_an_operator
def moveaxis(a: Operand, source: _Axes, destination: _Axes, out: Operand | None = None) -> Any:
    """Move some axes to new places, and keep the others in order."""
    return apply("_np_moveaxis", a, source=source, destination=destination, out=out)


def flip(m: Any, axis: _Axes | None = None, out: Operand | None = None) -> Any:
    """Reverse the order of the elements along some axes, or along all."""
    return m if onp.isscalar(m) else apply("_npi_flip", m, axis=axis, out=out)


def flipud(m: Operand) -> Any:
    """Reverse the order of the rows."""
    return flip(m, 0)


def fliplr(m: Operand) -> Any:
    """Reverse the order of the columns."""
    return flip(m, 1)


@like_an_operator
def roll(a: Operand, shift: _Axes, axis: _Axes | None = None, out: Operand | None = None) -> Any:
    """Shift the elements along some axes, or along the flattened array. What leaves one end enters at the other."""
    return apply("_np_roll", a, shift=shift, axis=axis, out=out)


def rot90(m: Operand, k: int = 1, axes: Sequence[int] = (0, 1)) -> Any:
    """Turn by `k` right angles, from the first of `axes` towards the second."""
    return apply("_npi_rot90", m, k=k, axes=axes)


def broadcast_to(array: Any, shape: _Axes) -> Any:
    """Broadcast an array or a number to a shape, in which -2 keeps a size as it is."""
    return full(shape, array) if onp.isscalar(array) else apply("_npi_broadcast_to", array, shape=as_tuple(shape))


def _check_arrays(name: str, arrays: Sequence[Operand]) -> None:
    if is_symbolic(*arrays):
        raise NotImplementedError(f"{name} needs the shapes of its arguments, which symbols do not have.")


def broadcast_arrays(*args: Any) -> list[Any]:
    """Broadcast arrays to one shape. Those that have it already are returned as they are."""
    _check_arrays("broadcast_arrays", args)
    shape = onp.broadcast_shapes(*(each.shape for each in args))
    return [each if each.shape == shape else broadcast_to(each, shape) for each in args]


def meshgrid(*xi: Operand, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> list[Any]:
    """Return an array of coordinates for each axis of the grid that the vectors span.

    `"xy"` indexing exchanges the first two axes. With `sparse`, the results are not broadcast. They are always copies.
    """
    if indexing not in ("xy", "ij"):
        raise ValueError(f"indexing must be 'xy' or 'ij', not {indexing!r}.")
    if not copy:
        raise NotImplementedError("copy=False is not supported, since an array cannot be a broadcast view.")
    axes = list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    lines = [
        reshape(x, [-1 if each == axis else 1 for each in range(len(xi))]) for x, axis in zip(xi, axes, strict=True)
    ]
    return lines if sparse else broadcast_arrays(*lines)


def tile(A: Any, reps: _Axes) -> Any:
    """Repeat the whole array `reps` times along its last axes."""
    return onp.tile(A, reps) if onp.isscalar(A) else apply("_npi_tile", A, reps=as_tuple(reps))


@like_an_operator
def repeat(a: Any, repeats: int, axis: int | None = None, out: Operand | None = None) -> Any:
    """Repeat each element along `axis`, or along the flattened array."""
    return apply("_np_repeat", a, repeats=repeats, axis=axis, out=out)


def resize(a: Any, new_shape: _Axes) -> Any:
    """Fill a new shape with the elements, going round as often as it takes. An empty array gives zeros."""
    shape = as_tuple(new_shape)
    if is_symbolic(a):
        return apply("_npi_Custom", a, op_type="resize_fallback", new_shape=shape)
    count = math.prod(shape)
    if min(shape, default=0) < 0:
        raise ValueError(f"new_shape must not have a negative size, but is {shape}.")
    if not (a.size and count):
        return zeros(shape, a.dtype, ctx=a.ctx)
    return reshape(tile(ravel(a), -(-count // a.size))[:count], shape)


def take(a: Any, indices: Any, axis: int | None = None, mode: str = "raise", out: Operand | None = None) -> Any:
    """Return the slices at `indices` on an axis, or the elements of the flattened array.

    `mode` says what becomes of an index below 0 or beyond the end: `"raise"`, `"wrap"` or `"clip"`.
    """
    if not is_operand(indices) and not is_symbolic(a):
        indices = array(indices, dtype="int64", ctx=a.ctx)
    return apply("_npi_take", ravel(a) if axis is None else a, indices, axis=axis or 0, mode=mode, out=out)


def tril(m: Operand, k: int = 0) -> Any:
    """Put zeros above diagonal `k` of each matrix."""
    return apply("_npi_tril", m, k=k)


@like_an_operator
def diag(array: Operand, k: int = 0, out: Operand | None = None) -> Any:
    """Make a matrix with a vector on diagonal `k`, or return that diagonal of a matrix."""
    return apply("_np_diag", array, k=k, out=out)


@like_an_operator
def diagflat(array: Operand, k: int = 0, out: Operand | None = None) -> Any:
    """Make a matrix with the flattened array on diagonal `k`."""
    return apply("_np_diagflat", array, k=k, out=out)


@like_an_operator
def diagonal(a: Operand, offset: int = 0, axis1: int = 0, axis2: int = 1, out: Operand | None = None) -> Any:
    """Move a diagonal of two axes to a new last axis."""
    return apply("_np_diagonal", a, offset=offset, axis1=axis1, axis2=axis2, out=out)


@like_an_operator
def trace(a: Operand, offset: int = 0, axis1: int = 0, axis2: int = 1, out: Operand | None = None) -> Any:
    """Sum a diagonal of two axes."""
    return apply("_np_trace", a, offset=offset, axis1=axis1, axis2=axis2, out=out)


def diag_indices_from(arr: Operand) -> Any:
    """Return the positions of the main diagonal, as a vector for each axis. A symbol stacks those."""
    stacked = apply("_npi_diag_indices_from", arr)
    return stacked if is_symbolic(arr) else tuple(stacked)
