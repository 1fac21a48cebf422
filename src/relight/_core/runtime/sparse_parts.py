"""Sparse arrays made from parts that come from outside, and the parts of sparse arrays.

Kernels trust index arrays, so none gets in unchecked. But MXNet accepts any parts, and complains only
when asked. So entries that are merely out of order are sorted, with repeats added up, and parts that
describe no array at all become a stand-in that raises when anything reads it.
"""

from dataclasses import replace
from typing import Any, Literal

import torch
from torch import Tensor

from relight._core.runtime.array import Array
from relight._core.types.errors import DisorderError, ShapeError
from relight._core.types.shapes import Shape
from relight._core.types.sparse import Csr, RowSparse, Sparse, check_range, check_rank

Part = Literal["values", "indices", "indptr"]


class _Unreadable(Sparse):
    """Holds no tensors, so no kernel can be led astray by them."""

    def __init__(self, shape: Shape, flaw: str) -> None:
        self.shape, self.flaw = shape, flaw

    def __getattr__(self, name: str) -> Any:
        if name in ("values", "indices", "indptr"):
            raise ShapeError(f"this {self.stype} array was made from invalid parts: {self.flaw}")
        raise AttributeError(name)


class _UnreadableCsr(_Unreadable, Csr):
    pass


class _UnreadableRowSparse(_Unreadable, RowSparse):
    pass


def assemble(shape: Shape, values: Array, indices: Array, indptr: Array | None = None) -> Array:
    """Return a csr matrix, or without `indptr` a row_sparse array. It takes over the parts' memory."""
    for part in filter(None, (values, indices, indptr)):
        part.settle()
    stored: Sparse
    if indptr is None:
        stored = RowSparse(shape, values.tensor, indices.tensor)
    else:
        stored = Csr(shape, values.tensor, indices.tensor, indptr.tensor)
    check_rank(stored.stype, shape)
    spec = values.spec._replace(shape=shape, stype=stored.stype)
    try:
        stored.check()
    except DisorderError as error:
        stored = replace(_in_order(stored), flaw=str(error))
    except ShapeError as error:
        stored = (_UnreadableRowSparse if indptr is None else _UnreadableCsr)(shape, str(error))
    return Array(stored, spec)


def from_coordinates(shape: Shape, values: Array, rows: Array, columns: Array) -> Array:
    """Return a csr matrix of entries that may come in any order. Those at one place are added up."""
    check_rank("csr", shape)
    if values.ndim != 1 or not values.shape == rows.shape == columns.shape:
        shapes = values.shape, rows.shape, columns.shape
        raise ShapeError(f"data, row and col must be vectors of one length, but have shapes {shapes}.")
    for part in values, rows, columns:
        part.settle()
    check_range(rows.tensor, shape[0], "row")
    check_range(columns.tensor, shape[1], "column")
    return Array.wrap(_csr_of(shape, values.tensor, rows.tensor, columns.tensor), values.spec.device)


def part_of(array: Array, name: Part) -> Array:
    """Return a copy of one part of a sparse array."""
    array.settle()
    return Array.wrap(getattr(array.tensor, name).clone(), array.spec.device)


def check_format(array: Array, order: bool) -> None:
    """Raise if the parts that the array was made from were invalid. Their `order` may be let off."""
    stored: Sparse = array.tensor
    if stored.flaw and (order or isinstance(stored, _Unreadable)):
        raise ShapeError(stored.flaw)


def _in_order(stored: Sparse) -> Sparse:
    if isinstance(stored, Csr):
        return _csr_of(stored.shape, stored.values, stored.rows(), stored.indices)
    assert isinstance(stored, RowSparse)
    rows, slots = stored.indices.unique(return_inverse=True)
    return RowSparse(stored.shape, _sums(stored.values, slots, len(rows)), rows)


def _csr_of(shape: Shape, values: Tensor, rows: Tensor, columns: Tensor) -> Csr:
    # Two stable sorts, since row * width + column can overflow.
    order = columns.argsort(stable=True)
    order = order[rows[order].argsort(stable=True)]
    rows, columns = rows[order], columns[order]
    first = torch.ones_like(rows, dtype=torch.bool)
    first[1:] = (rows.diff() != 0) | (columns.diff() != 0)
    sums = _sums(values[order], first.cumsum(0) - 1, int(first.sum()))
    return Csr.from_entries(shape, rows[first], columns[first], sums)


def _sums(values: Tensor, slots: Tensor, count: int) -> Tensor:
    wide = values.float() if values.dtype in (torch.float16, torch.bfloat16) else values
    return wide.new_zeros(count, *values.shape[1:]).index_add_(0, slots, wide).to(values.dtype)
