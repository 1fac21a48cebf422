"""The two sparse formats.

Each takes a tensor's place inside an `Array`, and has the few methods of a tensor that the engine
calls. Index arrays are int64, sorted and free of repeats. Nothing writes to them in place, so
arrays may share them; `values` are never shared.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from relight._core.types.errors import DisorderError, ShapeError
from relight._core.types.shapes import Shape
from relight._core.types.specs import Spec, StorageType


@dataclass(eq=False)
class Sparse:
    """The stored values of an array whose other elements are zero."""

    stype: ClassVar[StorageType]
    shape: Shape
    values: Tensor
    #: What was wrong with the parts that a user made this from; see `relight._core.runtime.sparse_parts`.
    flaw: str = field(default="", kw_only=True)

    @classmethod
    def from_dense(cls, dense: Tensor) -> Self:
        """Store what is not zero."""
        raise NotImplementedError

    def to_dense(self) -> Tensor:
        """Return every element."""
        raise NotImplementedError

    def check(self) -> None:
        """Raise if index arrays that came from outside are not what the format requires. Kernels rely on them."""
        raise NotImplementedError

    def with_values(self, values: Tensor) -> Self:
        """Return an array that has other values at the same places."""
        return replace(self, values=values)

    # What a tensor has too.

    @property
    def dtype(self) -> torch.dtype:
        """The element type."""
        return self.values.dtype

    def contiguous(self) -> Self:
        """Return the array with its values in C order."""
        return self if self.values.is_contiguous() else self.with_values(self.values.contiguous())

    def clone(self, memory_format: torch.memory_format = torch.contiguous_format) -> Self:
        """Return a copy."""
        return self.with_values(self.values.clone(memory_format=memory_format))

    def to(self, device: torch.device) -> Self:
        """Return the array on a device."""
        moved: dict[str, Any] = {name: part.to(device) for name, part in vars(self).items() if isinstance(part, Tensor)}
        return replace(self, **moved)

    def untyped_storage(self) -> torch.UntypedStorage:
        """Return the memory of the values."""
        return self.values.untyped_storage()

    def copy_(self, source: "Tensor | Sparse") -> None:
        """Take the elements of another array. This object stays the same, so all that hold it see the change."""
        if isinstance(source, Tensor):
            source = source.to(self.dtype).expand(self.shape)
        stored = to_storage(source, self.stype).to(self.values.device)
        vars(self).update(vars(stored), values=stored.values.to(self.dtype, copy=True).contiguous())

    def zero_(self) -> None:
        """Store nothing."""
        vars(self).update(vars(zeros(self.stype, self.shape, self.values)))


@dataclass(eq=False)
class RowSparse(Sparse):
    """Some slices along the first axis: `values[i]` is slice `indices[i]`."""

    stype = "row_sparse"
    indices: Tensor

    @classmethod
    def from_dense(cls, dense: Tensor) -> Self:
        """Store the rows that are not all zero."""
        rows = (dense != 0).reshape(len(dense), math.prod(dense.shape[1:])).any(1).nonzero().flatten()
        return cls(tuple(dense.shape), dense.index_select(0, rows), rows)

    def to_dense(self) -> Tensor:
        """Return every element."""
        return self.values.new_zeros(self.shape).index_copy_(0, self.indices, self.values)

    def check(self) -> None:
        """Raise unless there is a row of values for each index, and the indices rise within the shape."""
        if not self.shape or self.indices.ndim != 1 or self.values.shape != (len(self.indices), *self.shape[1:]):
            raise ShapeError(
                f"values of shape {tuple(self.values.shape)} and indices of shape {tuple(self.indices.shape)} "
                f"do not make a row_sparse array of shape {self.shape}."
            )
        check_range(self.indices, self.shape[0], "row")
        if (self.indices.diff() <= 0).any():
            raise DisorderError("the rows of a row_sparse array must be in ascending order, each once.")


@dataclass(eq=False)
class Csr(Sparse):
    """A matrix whose row `r` has `values[indptr[r]:indptr[r + 1]]`, in the columns that `indices` gives."""

    stype = "csr"
    indices: Tensor
    indptr: Tensor

    @classmethod
    def from_entries(cls, shape: Shape, rows: Tensor, columns: Tensor, values: Tensor) -> Self:
        """Make a matrix from distinct entries that are sorted by row and then by column."""
        return cls(shape, values, columns, torch.searchsorted(rows, torch.arange(shape[0] + 1, device=rows.device)))

    @classmethod
    def from_dense(cls, dense: Tensor) -> Self:
        """Store the elements that are not zero."""
        rows, columns = dense.nonzero().T.contiguous()
        return cls.from_entries(tuple(dense.shape), rows, columns, dense[rows, columns])

    def rows(self) -> Tensor:
        """Return the row of each stored value."""
        return torch.repeat_interleave(self.indptr.diff(), output_size=len(self.indices))

    def to_dense(self) -> Tensor:
        """Return every element."""
        return self.values.new_zeros(self.shape).index_put_((self.rows(), self.indices), self.values)

    def check(self) -> None:
        """Raise unless `indptr` rises from 0 to the number of values, and each row's columns rise within the shape."""
        sizes = tuple(tuple(part.shape) for part in (self.values, self.indices, self.indptr))
        if len(self.shape) != 2 or sizes != ((self.values.numel(),), sizes[0], (self.shape[0] + 1,)):
            raise ShapeError(f"data, indices and indptr of shapes {sizes} do not make a csr matrix of {self.shape}.")
        ends = int(self.indptr[0]), int(self.indptr[-1])
        if ends != (0, len(self.values)) or (self.indptr[1:] < self.indptr[:-1]).any():
            raise ShapeError(f"indptr must rise from 0 to the number of stored values, {len(self.values)}.")
        check_range(self.indices, self.shape[1], "column")
        rises = self.indices.new_empty(len(self.indices) + 1)
        torch.sub(self.indices[1:], self.indices[:-1], out=rises[1:-1])
        if int(rises.index_fill_(0, self.indptr, 1).min()) <= 0:  # A row may start at any column.
            raise DisorderError("within each row of a csr matrix, the columns must be in ascending order, each once.")


def check_range(indices: Tensor, size: int, what: str) -> None:
    """Raise unless all indices lie on an axis of this size. `what` is "row" or "column"."""
    least, most = map(int, indices.aminmax()) if indices.numel() else (0, -1)
    if least < 0 or most >= size:
        first = int(indices[(indices < 0) | (indices >= size)][0])
        raise ShapeError(f"{what} {first} is out of range for an array with {size} {what}s.")


def check_rank(stype: StorageType | None, shape: Shape) -> None:
    """Raise if an array of this shape cannot have this storage type."""
    if (stype == "csr" and len(shape) != 2) or (stype == "row_sparse" and not shape):
        raise ShapeError(f"an array of shape {shape} cannot have {stype} storage.")


def zeros(stype: StorageType, shape: Shape, like: Tensor) -> Sparse:
    """Return a sparse array that stores nothing, in the dtype and on the device of `like`."""
    check_rank(stype, shape)
    none = like.new_zeros(0, dtype=torch.int64)
    if stype == "csr":
        return Csr(shape, like.new_zeros(0), none, none.new_zeros(shape[0] + 1))
    return RowSparse(shape, like.new_zeros(0, *shape[1:]), none)


def zeros_for(spec: Spec) -> Sparse:
    """Return the sparse array of zeros that a spec describes."""
    return zeros(spec.stype, spec.shape, torch.empty(0, dtype=spec.dtype.torch, device=spec.device.to_torch()))


def to_storage(data: Tensor | Sparse, stype: StorageType) -> Any:
    """Return the same elements in a storage type: `data` itself if it has that one."""
    if isinstance(data, Tensor):
        check_rank(stype, tuple(data.shape))
        return data if stype == "default" else (Csr if stype == "csr" else RowSparse).from_dense(data)
    if data.stype == stype or stype == "default":
        return data if data.stype == stype else data.to_dense()
    check_rank(stype, data.shape)
    if isinstance(data, Csr):
        rows, places = data.rows().unique_consecutive(return_inverse=True)
        values = data.values.new_zeros(len(rows), data.shape[1]).index_put_((places, data.indices), data.values)
        return RowSparse(data.shape, values, rows)
    assert isinstance(data, RowSparse)
    places, columns = data.values.nonzero().T.contiguous()
    return Csr.from_entries(data.shape, data.indices[places], columns, data.values[places, columns])
