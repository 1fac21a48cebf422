"""Picking and placing elements by indices. A negative index counts from the end, and one outside its axis raises."""

import math
from collections.abc import Sequence
from typing import Any, Literal

from relight._core.ops.registry import get
from relight._core.ops.value import Value
from relight._core.types import dtypes
from relight._core.types.errors import BoundsError, ShapeError
from relight._core.types.shapes import normalize_axis, with_size
from relight._onnx.constants import full, known, rearranged
from relight._onnx.rule import Ints, check_room, imports, single
from relight._onnx.rules.shapes import counting, cut, permuted
from relight._onnx.types import alike
from relight._ops.internal.casts import in_dtype, reshaped
from relight._ops.internal.onnx import reduce_rows
from relight._ops.numpy.binary import np_where
from relight._ops.numpy.extension import nonzero
from relight._ops.tensor.indexing import take
from relight._ops.tensor.lookup import put_rows, rows_at, take_rows

Reduction = Literal["none", "add", "mul", "max", "min"]
_REDUCTIONS = {"add": "sum", "mul": "prod", "max": "amax", "min": "amin"}


@imports("Gather")
def gather(x: Value, indices: Value, *, axis: int = 0) -> Value:
    """Take slices along an axis."""
    axis = normalize_axis(axis, x.ndim)
    size, places = x.shape[axis], known(indices)
    if places is not None and places.dtype.kind == "i" and places.size:
        low, high = places.min().item(), places.max().item()
        if low < -size or high >= size:
            raise BoundsError(f"index {low if low < -size else high} is out of bounds for an axis of size {size}.")
        if found := rearranged(lambda values: values.take(places, axis), x):
            return found
        if places.size == 1:
            start = low + size if low < 0 else low
            return reshaped(cut(x, axis, start, start + 1), (*x.shape[:axis], *places.shape, *x.shape[axis + 1 :]))
    rows = rows_at(indices, sizes=(size,))
    return take(x, rows, axis=axis) if axis else take_rows(x, rows, axes=1, shape=(*indices.shape, *x.shape[1:]))


def _element_rows(x: Value, indices: Value, axis: int) -> Value:
    """Each index keeps its own position, except on `axis`, where its value gives that."""
    if indices.ndim != x.ndim:
        raise ShapeError(f"indices of shape {indices.shape} need as many axes as the data, of shape {x.shape}.")
    places = [counting(x, size, each, x.ndim) for each, size in enumerate(indices.shape)]
    places[normalize_axis(axis, x.ndim)] = indices
    return rows_at(*places, sizes=x.shape)


@imports("GatherElements")
def gather_elements(x: Value, indices: Value, *, axis: int = 0) -> Value:
    """Take an element for each index."""
    return take_rows(x, _element_rows(x, indices, axis), axes=x.ndim, shape=indices.shape)


def _tuple_rows(x: Value, indices: Value, batch_dims: int) -> tuple[Value, int]:
    """Return the rows that the tuples on the last axis of `indices` address, and the number of axes that those span."""
    *outer, length = indices.shape
    if not 0 < length <= x.ndim - batch_dims or indices.shape[:batch_dims] != x.shape[:batch_dims]:
        raise ShapeError(f"indices of shape {indices.shape} do not suit data of shape {x.shape}.")
    places = [counting(x, x.shape[axis], axis, len(outer)) for axis in range(batch_dims)]
    places += [reshaped(cut(indices, len(outer), at, at + 1), tuple(outer)) for at in range(length)]
    return rows_at(*places, sizes=x.shape[: len(places)]), len(places)


@imports("GatherND")
def _gather_nd(x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    rows, axes = _tuple_rows(x, indices, batch_dims)
    return take_rows(x, rows, axes=axes, shape=(*rows.shape, *x.shape[axes:]))


def _scattered(x: Value, updates: Value, rows: Value, axes: int, reduction: Reduction) -> Value:
    if updates.shape != (*rows.shape, *x.shape[axes:]):
        raise ShapeError(f"the updates have shape {updates.shape}, but need shape {(*rows.shape, *x.shape[axes:])}.")
    if reduction == "none":
        return put_rows(*alike(x, updates), rows, axes=axes)
    return reduce_rows(*alike(x, updates), rows, axes=axes, reduction=_REDUCTIONS[reduction])


@imports("ScatterElements", "Scatter")
def _scatter_elements(
    x: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: Reduction = "none"
) -> Value:
    return _scattered(x, updates, _element_rows(x, indices, axis), x.ndim, reduction)


@imports("ScatterND")
def _scatter_nd(x: Value, indices: Value, updates: Value, *, reduction: Reduction = "none") -> Value:
    return _scattered(x, updates, *_tuple_rows(x, indices, 0), reduction)


@imports("TensorScatter")
def _write_to_cache(
    cache: Value,
    update: Value,
    starts: Value | None = None,
    *,
    axis: int = -2,
    mode: Literal["linear", "circular"] = "linear",
) -> Value:
    axis = normalize_axis(axis, cache.ndim)
    places = [counting(cache, update.shape[each], each, axis + 1) for each in range(axis + 1)]
    if starts is not None:
        places[axis] = places[axis] + reshaped(starts, (cache.shape[0], *[1] * axis))
    if mode == "circular":
        places[axis] = get("_mod_scalar")(places[axis], scalar=cache.shape[axis])
    return _scattered(cache, update, rows_at(*places, sizes=cache.shape[: axis + 1]), axis + 1, "none")


@imports("MaxUnpool")
def _max_unpool(
    x: Value,
    indices: Value,
    output_shape: Ints | None = None,
    *,
    kernel_shape: Ints,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Value:
    count = len(kernel_shape)
    pads, axes = pads or [0] * 2 * count, zip(x.shape[2:], strides or [1] * count, kernel_shape, strict=True)
    sides = [(size - 1) * step + span - pads[at] - pads[at + count] for at, (size, step, span) in enumerate(axes)]
    check_room(shape := tuple(output_shape or (*x.shape[:2], *sides)))
    rows = rows_at(indices, sizes=(math.prod(shape),))
    return _scattered(full(x, shape, 0), x, rows, len(shape), "none")


@imports("OneHot")
def _one_hot(indices: Value, depth: Any, values: Value, *, axis: int = -1) -> Value:
    check_room([*indices.shape, count := int(single(depth))])
    axis = normalize_axis(axis, indices.ndim + 1)
    numbers = reshaped(in_dtype(indices, dtypes.int64), (*indices.shape[:axis], 1, *indices.shape[axis:]))
    marks = get("_npi_equal")(numbers + (numbers < 0) * count, counting(numbers, count, axis, numbers.ndim))
    return np_where(marks, cut(values, 0, 1, 2), cut(values, 0, 0, 1))


@imports("ReverseSequence")
def _reverse_sequence(
    x: Value, lengths: Value, *, batch_axis: Literal[0, 1] = 1, time_axis: Literal[0, 1] = 0
) -> Value:
    times = counting(x, x.shape[time_axis], time_axis, 2)
    lengths = reshaped(in_dtype(lengths, dtypes.int64), with_size((1, 1), batch_axis, x.shape[batch_axis]))
    places = [counting(x, x.shape[batch_axis], batch_axis, 2)] * 2
    places[time_axis] = np_where(times < lengths, lengths - 1 - times, times)
    return take_rows(x, rows_at(*places, sizes=x.shape[:2]), axes=2, shape=x.shape)


@imports("NonZero", dynamic=True)
def _nonzero(x: Value) -> Value:
    return cut(permuted(nonzero(x)), 0, 0, x.ndim)


@imports("Compress", dynamic=True)
def _compress(x: Value, condition: Value, *, axis: int | None = None) -> Value:
    places = nonzero(condition)
    return gather(
        reshaped(x, (x.spec.size,)) if axis is None else x, reshaped(places, places.shape[:1]), axis=axis or 0
    )


@imports("Unique", outputs=4, dynamic=True)
def _unique(x: Value, *, axis: int | None = None, sorted: int = 1) -> Sequence[Value]:
    axis = None if axis is None else normalize_axis(axis, x.ndim)
    found = get("_npi_unique")(x, return_index=True, return_inverse=True, return_counts=True, axis=axis)
    if sorted:
        return found
    distinct, first, inverse, counts = found
    order = get("argsort")(first, dtype=dtypes.int64)
    ranks = get("argsort")(order, dtype=dtypes.int64)
    return [take(distinct, order, axis=axis or 0), take(first, order), take(ranks, inverse), take(counts, order)]
