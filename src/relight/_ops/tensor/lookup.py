"""The mechanics behind every lookup by index.

A lookup sees an array as a table: its first `axes` axes are flattened into rows, and the others
into columns. It turns its indices into one int64 array of row numbers, and from there on all
lookups share three operators: take rows, sum into rows, and overwrite rows.
"""

import math
from collections.abc import Sequence
from functools import partial, reduce
from typing import Literal

import torch
from torch import Tensor

from relight._core.ops.operator import op
from relight._core.ops.rules import filled
from relight._core.ops.value import Value
from relight._core.runtime.array import shares_memory
from relight._core.state import late_checks
from relight._core.system.exporting import has_values
from relight._core.types.errors import BoundsError
from relight._core.types.shapes import Shape, broadcast_shapes
from relight._core.types.specs import Slot, Spec, same_dtype, same_shape
from relight._ops.internal.casts import first_input_dtype, given_shape, gives_int64

#: What becomes of an index outside its axis. "python" counts a negative one from the end, and refuses the rest.
Overflow = Literal["clip", "wrap", "raise", "python"]


def _check_extremes(low: int, high: int, what: str, limit: str, smallest: int, largest: int) -> None:
    if smallest < low or largest > high:
        raise BoundsError(f"{what} {smallest if smallest < low else largest} is out of bounds for {limit}.")


def check_range(values: Tensor, low: int, high: int, what: str, limit: str) -> int:
    """Raise unless all values lie in `low..high`, and return the smallest."""
    if not has_values(values):
        return low
    if not values.numel():
        return 0
    smallest, largest = map(int, values.aminmax())
    _check_extremes(low, high, what, limit, smallest, largest)
    return smallest


def _can_wait(values: Tensor) -> bool:
    return values.is_cuda and has_values(values) and values.numel() > 0


def within(values: Tensor, low: int, high: int, what: str, limit: str) -> Tensor:
    """Like `check_range`, for kernels that must not stall a GPU. There it raises later, and returns clamped values."""
    if not (_can_wait(values) and low <= high):
        check_range(values, low, high, what, limit)
        return values
    _check_later(values, low, high, what, limit)
    return values.clamp(low, high)


def _check_later(values: Tensor, low: int, high: int, what: str, limit: str) -> None:
    late_checks.postpone(partial(_check_extremes, low, high, what, limit), *values.aminmax())


def positions(indices: Tensor, size: int, mode: Overflow) -> Tensor:
    """Return indices of any dtype as int64 positions on an axis. Floats are truncated."""
    found = indices.long()
    if size and mode == "clip":
        return found.clamp(0, size - 1)
    if size and mode == "wrap":
        return found.remainder(size)
    bounds = -size if mode == "python" else 0, size - 1, "index", f"an axis of size {size}"
    if size and _can_wait(found):
        _check_later(found, *bounds)
        return found.remainder(size)  # This also makes a bad index harmless.
    return found.remainder(size) if check_range(found, *bounds) < 0 else found


def row_numbers(indices: Sequence[Tensor], sizes: Shape, mode: Overflow = "python") -> Tensor:
    """Return the rows that one array of indices for each of the axes `sizes` addresses. The arrays broadcast."""
    rows = positions(indices[0], sizes[0], mode)
    for index, size in zip(indices[1:], sizes[1:], strict=True):
        rows = rows * size + positions(index, size, mode)
    return rows


def _table(data: Tensor, axes: int) -> Tensor:
    """Rows of one element get no axis for columns, because ATen is much faster without it."""
    count, width = math.prod(data.shape[:axes]), math.prod(data.shape[axes:])
    return data.reshape(count) if width == 1 else data.reshape(count, width)


@op(
    "_rows_at",
    internal=True,
    shape=lambda indices, out: out.has_shape(reduce(broadcast_shapes, [index.shape for index in indices])),
    dtype=gives_int64,
    no_gradient=True,
)
def rows_at(*indices: Tensor, sizes: Shape) -> Tensor:
    """Return the rows that NumPy's advanced indices address."""
    return row_numbers(indices, sizes)


def _along_shape(index: Slot, out: Slot, sizes: Shape, axis: int, shared: bool) -> None:
    out.has_shape((*sizes[:axis], *(index.shape if shared else ()), *sizes[axis + 1 :]))


@op("_rows_along", internal=True, shape=_along_shape, dtype=gives_int64, no_gradient=True)
def rows_along(index: Tensor, *, sizes: Shape, axis: int, mode: Overflow, shared: bool = False, result: Spec) -> Tensor:
    """Return the rows at `index` on one of the axes `sizes`.

    Each place on the other axes has an index of its own, unless all indices are `shared` by all places.
    """
    outer, size, inner = math.prod(sizes[:axis]), sizes[axis], math.prod(sizes[axis + 1 :])
    rows = positions(index, size, mode).reshape((1, index.numel(), 1) if shared else (outer, 1, inner))
    if outer != 1:
        rows = rows.add(torch.arange(outer, device=index.device).view(outer, 1, 1), alpha=size)
    if inner != 1:
        rows = rows * inner + torch.arange(inner, device=index.device)
    return rows.reshape(result.shape)


@op("_take_rows", internal=True, shape=given_shape, dtype=first_input_dtype, no_gradient=["rows"], fresh=True)
def take_rows(data: Tensor, rows: Tensor, *, axes: int, shape: Shape) -> Tensor:
    """Return some rows of `data`, in `shape`."""
    return _table(data, axes).index_select(0, rows.reshape(-1)).reshape(shape)


@op(
    "_sum_rows",
    internal=True,
    shape=given_shape,
    dtype=first_input_dtype,
    no_gradient=["rows"],
    widen="always",
    fresh=True,
)
def sum_rows(out_grad: Tensor, rows: Tensor, *, axes: int, shape: Shape) -> Tensor:
    """Add the rows of `out_grad` to zeros of `shape`. Repeats add up in an order that does not depend on threads."""
    count, width = math.prod(shape[:axes]), math.prod(shape[axes:])
    if out_grad.is_cuda and out_grad.is_floating_point() and out_grad.numel():
        # This sorts the rows, and shares a row that repeats often among many threads.
        terms = out_grad.reshape(rows.numel(), width)
        return torch.ops.aten.embedding_dense_backward.default(terms, rows.reshape(-1), count, -1, False).view(shape)
    return summed_rows(out_grad, rows, axes, shape)


def summed_rows(out_grad: Tensor, rows: Tensor, axes: int, shape: Shape) -> Tensor:
    """Do what `sum_rows` does, on a GPU by atomic additions, which are quicker but come in any order."""
    table = _table(out_grad.new_zeros(shape), axes)
    return table.index_add_(0, rows.reshape(-1), out_grad.reshape(rows.numel(), *table.shape[1:])).view(shape)


@take_rows.gradient("data")
def _(grad: Value, data: Spec, rows: Value, axes: int) -> Value:
    # A row that was read twice earns both gradients, so this must add, not assign.
    return sum_rows(grad, rows, axes=axes, shape=data.shape)


@sum_rows.gradient("out_grad")
def _(grad: Value, out_grad: Spec, rows: Value, axes: int) -> Value:
    return take_rows(grad, rows, axes=axes, shape=out_grad.shape)


def _is_last(rows: Tensor) -> Tensor:
    """Mark the last appearance of each of some flat row numbers, at a cost that does not grow with the table."""
    ordered, order = rows.sort(stable=True)
    last = torch.ones_like(rows, dtype=torch.bool)
    last[order[:-1]] = ordered[:-1] != ordered[1:]
    return last


def destination(data: Tensor, into: Tensor | None) -> Tensor:
    """Return `data` in memory that the kernel may change: its own if that was offered, and otherwise a copy."""
    return data if into is data and data.is_contiguous() else data.clone(memory_format=torch.contiguous_format)


def overwrite_rows(target: Tensor, values: Tensor, rows: Tensor, axes: int) -> Tensor:
    """Write `values` to some rows of a contiguous tensor, and return that. The last of repeats stays."""
    table, rows = _table(target, axes), rows.reshape(-1)
    values = values.reshape(rows.shape[0], *table.shape[1:])
    is_serial = False
    if rows.is_cuda or not has_values(rows):  # The earlier repeats cannot be dropped, so all write what the last does.
        ordered, order = rows.sort(stable=True)
        values = values[order[torch.searchsorted(ordered, rows.contiguous(), right=True) - 1]]
    elif table.ndim == 1 and not values.requires_grad:
        is_serial = True  # On a CPU, `scatter_` writes the elements of a vector in their order.
    elif len(rows) > 1 and not (last := _is_last(rows)).all():
        rows, values = rows[last], values[last]
    write = table.scatter_ if is_serial else table.index_copy_
    write(0, *(each.clone() if shares_memory(each, [target]) else each for each in (rows, values)))
    return target


@op(
    "_put_rows",
    internal=True,
    shape=lambda data, out: same_shape(data, out),
    dtype=lambda data, values, out: same_dtype(data, values, out),
    no_gradient=["rows"],
    exact_dtypes=True,
)
def put_rows(data: Tensor, values: Tensor, rows: Tensor, *, axes: int, into: Tensor | None = None) -> Tensor:
    """Return `data` with some rows replaced."""
    return overwrite_rows(destination(data, into), values, rows, axes)


@op(
    "_keep_last_rows",
    internal=True,
    shape=lambda out_grad, out: same_shape(out_grad, out),
    dtype=first_input_dtype,
    no_gradient=["rows"],
)
def _keep_last(out_grad: Tensor, rows: Tensor) -> Tensor:
    """Zero each row of `out_grad` that a later one would overwrite."""
    if not out_grad.numel():
        return out_grad
    table = out_grad.reshape(rows.numel(), -1)
    return table.masked_fill(~_is_last(rows.reshape(-1))[:, None], 0).reshape(out_grad.shape)


_keep_last.gradient("out_grad")(lambda grad, rows: _keep_last(grad, rows))


def gradient_of_written(grad: Value, values: Spec, rows: Value, axes: int) -> Value:
    """Return the gradient of values that were written to some rows: only those that stayed have any."""
    return _keep_last(take_rows(grad, rows, axes=axes, shape=values.shape), rows)


def gradient_of_overwritten(grad: Value, values: Spec, rows: Value, axes: int) -> Value:
    """Return the gradient of an array in which some rows were replaced."""
    return put_rows(grad, filled(grad, values, 0), rows, axes=axes)


put_rows.gradient("data")(gradient_of_overwritten)
put_rows.gradient("values")(gradient_of_written)
