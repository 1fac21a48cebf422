"""Finding, reading and merging stored entries, alike for both formats.

An entry is one row of a row_sparse array, or one element of a csr matrix. Its key is its position
among all possible entries, so the keys of an array ascend.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from relight._core.state.modes import state
from relight._core.types.errors import UnsupportedError
from relight._core.types.sparse import Csr, RowSparse, Sparse, to_storage
from relight._kernels.native import abi
from relight._kernels.native.merge import native_aligned


def keys_of(array: Sparse) -> Tensor:
    """Return the key of each stored entry."""
    if isinstance(array, Csr):
        if math.prod(array.shape) >= 2**63:
            raise UnsupportedError(f"a csr matrix of shape {array.shape} has too many elements to be numbered.")
        return array.indices.add(array.rows(), alpha=array.shape[1])
    assert isinstance(array, RowSparse)
    return array.indices


def places_of(array: Sparse) -> tuple[Tensor, ...]:
    """Return the index that picks the stored entries from a dense array."""
    return (array.rows(), array.indices) if isinstance(array, Csr) else (keys_of(array),)


def find(keys: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
    """Return where each wanted key is among ascending keys, and whether it is there at all."""
    if not len(keys):
        return torch.zeros_like(wanted), torch.zeros_like(wanted, dtype=torch.bool)
    if keys.is_cpu and wanted.ndim:  # NumPy searches from the last place, which pays if the wanted keys ascend too.
        slots = torch.from_numpy(keys.numpy().searchsorted(wanted.numpy()))
    else:
        slots = torch.searchsorted(keys, wanted.contiguous())
    return slots.clamp_(max=len(keys) - 1), keys.take(slots) == wanted


def look_up(array: Sparse, wanted: Tensor) -> Tensor:
    """Return the entries that have these keys, with zeros for those that are not stored."""
    if not len(array.values):
        return array.values.new_zeros(len(wanted), *array.values.shape[1:])
    if isinstance(array, RowSparse) and len(array.indices) == array.shape[0]:
        return array.values.index_select(0, wanted)
    slots, stored = find(keys_of(array), wanted)
    return array.values.index_select(0, slots).index_fill_(0, (~stored).nonzero().flatten(), 0)


def values_at(source: Tensor | Sparse, pattern: Sparse) -> Tensor:
    """Return what `source`, broadcast to the shape of `pattern`, has where `pattern` stores its values."""
    if isinstance(source, Sparse):
        if source.shape == pattern.shape:
            source = to_storage(source, pattern.stype)
            return source.values if _share_keys(source, pattern) else look_up(source, keys_of(pattern))
        same_rows = len(source.shape) == len(pattern.shape) and source.shape[0] == pattern.shape[0]
        if same_rows and source.stype == pattern.stype == "row_sparse":
            return look_up(source, keys_of(pattern)).expand_as(pattern.values)
        source = source.to_dense()
    return source.expand(pattern.shape)[places_of(pattern)]


def merge(arrays: Sequence[Sparse]) -> tuple[Sparse, Sequence[Tensor]]:
    """Return zeros stored wherever any of the arrays stores a value, and where each one's entries lie among them."""
    first, keys = arrays[0], [keys_of(array) for array in arrays]
    merged, slots = torch.cat(keys).unique(return_inverse=True)
    zeros = first.values.new_zeros(len(merged), *first.values.shape[1:])
    parts = slots.split([len(each) for each in keys])
    if isinstance(first, Csr):
        width = max(first.shape[1], 1)
        return Csr.from_entries(first.shape, merged // width, merged % width, zeros), parts
    return RowSparse(first.shape, zeros, merged), parts


def aligned(lhs: Sparse, rhs: Sparse) -> tuple[Sparse, Sparse]:
    """Return two arrays of one format, with zeros added so that they store the same entries."""
    if _share_keys(lhs, rhs):
        return lhs, rhs
    is_alike = lhs.shape == rhs.shape and lhs.dtype is rhs.dtype
    if is_alike and lhs.values.is_cpu and state.mode.tuned and abi.library():
        return native_aligned(lhs, rhs)
    zeros, (left, right) = merge([lhs, rhs])
    return (
        zeros.with_values(zeros.values.index_copy(0, left, lhs.values)),
        zeros.with_values(zeros.values.index_copy_(0, right, rhs.values)),
    )


def _share_keys(first: Sparse, second: Sparse) -> bool:
    """Whether they hold the very same index arrays, as the input and output of an elementwise operator do."""
    return all(vars(first).get(name) is vars(second).get(name) for name in ("indices", "indptr"))
