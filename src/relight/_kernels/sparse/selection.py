"""Picking and joining the rows of sparse arrays, and choosing by a sparse condition."""

from itertools import accumulate

import torch
from torch import Tensor

from relight._core.types.sparse import Csr, RowSparse, Sparse, to_storage
from relight._core.types.specs import Spec
from relight._kernels.sparse.entries import look_up
from relight._ops.tensor import indexing, joining, slicing, sparse_only
from relight._ops.tensor.lookup import Overflow, positions
from relight._ops.tensor.slicing import Bounds
from relight._ops.tensor.storage import takes


def _offsets(counts: Tensor) -> Tensor:
    """Return 0, followed by the running totals."""
    return torch.cat([counts.new_zeros(1, dtype=torch.int64), counts.cumsum(0)])


@slicing.slice_.sparse(lambda data, step: "csr" if data == "csr" and not step else None)
def _slice(data: Csr, *, begin: Bounds, result: Spec) -> Csr:
    top, left = (slice(start, None).indices(size)[0] for start, size in zip((*begin, 0, 0), data.shape, strict=False))
    height, width = result.shape
    indptr = data.indptr[top : top + height + 1]
    start, stop = indptr[::height].tolist() if height else indptr.tolist() * 2
    # Views would keep the whole matrix alive.
    values, columns = data.values.narrow_copy(0, start, stop - start), data.indices.narrow_copy(0, start, stop - start)
    indptr = indptr - start
    if width == data.shape[1]:
        return Csr(result.shape, values, columns, indptr)
    inside = (columns >= left) & (columns < left + width)
    return Csr(result.shape, values[inside], columns[inside] - left, _offsets(inside)[indptr])


@indexing.take.sparse(
    lambda a, indices, axis, mode: "csr" if (a, indices, axis) == ("csr", "default", 0) and mode != "raise" else None
)
def _take(a: Csr, indices: Tensor, *, mode: Overflow, result: Spec) -> Csr:
    rows = positions(indices, a.shape[0], mode)
    starts = a.indptr[rows]
    counts = a.indptr[rows + 1] - starts
    indptr = _offsets(counts)
    shifts = (starts - indptr[:-1]).repeat_interleave(counts)
    sources = shifts + torch.arange(len(shifts), device=shifts.device)
    return Csr(result.shape, a.values[sources], a.indices[sources], indptr)


@joining.concat.sparse(lambda data, dim: "csr" if set(data) == {"csr"} and dim == 0 else None)
def _concat(*data: Csr, result: Spec) -> Csr:
    before = accumulate((len(part.values) for part in data), initial=0)
    ends = [part.indptr[1:] + count for part, count in zip(data, before, strict=False)]
    values, columns = torch.cat([part.values for part in data]), torch.cat([part.indices for part in data])
    return Csr(result.shape, values, columns, torch.cat([data[0].indptr[:1], *ends]))


@sparse_only.retain.sparse(lambda data: data if data == "row_sparse" else None)
@sparse_only.retain_as_sparse.sparse(lambda: "row_sparse")
def _retain(data: Tensor | Sparse, indices: Tensor | Sparse) -> RowSparse:
    rows = sparse_only.retained_rows(to_storage(indices, "default"), data.shape[0])
    values = data.index_select(0, rows) if isinstance(data, Tensor) else look_up(to_storage(data, "row_sparse"), rows)
    return RowSparse(tuple(data.shape), values, rows)


@indexing.where.sparse(takes("csr", "default", "default", gives="default"))
def _where(condition: Csr, x: Tensor, y: Tensor) -> Tensor:
    true = condition.values != 0
    places = condition.rows()[true], condition.indices[true]
    return y.index_put(places, x[places])
