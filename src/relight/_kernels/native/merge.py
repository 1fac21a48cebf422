"""The native merge of two sparse arrays' sorted entries."""

import math

import torch
from torch import Tensor

from relight._core.types.sparse import Csr, RowSparse, Sparse
from relight._kernels.native import abi
from relight._kernels.native.abi import address


def native_aligned(lhs: Sparse, rhs: Sparse) -> tuple[Sparse, Sparse]:
    """Do what `aligned` does, for arrays of one shape and dtype in main memory."""
    library, parts = abi.loaded(), [_parts(lhs), _parts(rhs)]
    bounds, keys, values = parts[0]
    most, entry = len(lhs.values) + len(rhs.values), values.shape[1:]
    bounds, keys = torch.empty_like(bounds), keys.new_empty(most)
    left, right = values.new_empty(most, *entry), values.new_empty(most, *entry)
    first, second, merged = (
        library.SortedEntries(
            bounds=address(b, torch.int64), keys=address(k, torch.int64), values=address(v, lhs.dtype)
        )
        for b, k, v in (*parts, (bounds, keys, left))
    )
    size = math.prod(entry) * values.itemsize
    count = library.relight_align(len(bounds) - 1, first, second, size, merged, right.data_ptr())
    keys, left = keys[:count], left[:count]
    result = Csr(lhs.shape, left, keys, bounds) if isinstance(lhs, Csr) else RowSparse(lhs.shape, left, keys)
    return result, result.with_values(right[:count])


def _parts(array: Sparse) -> tuple[Tensor, Tensor, Tensor]:
    """Return the bounds of the runs in which keys ascend, the keys and the values."""
    assert isinstance(array, Csr | RowSparse)
    bounds = array.indptr if isinstance(array, Csr) else array.indices.new_tensor([0, len(array.indices)])
    return bounds.contiguous(), array.indices.contiguous(), array.values.contiguous()
