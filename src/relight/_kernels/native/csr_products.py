"""A CSR matrix, or its transpose, times a dense one: each a native kernel, and its twin."""

import torch
from torch import Tensor
from torch.nn import functional

from relight._core.state.modes import state
from relight._core.types.sparse import Csr, RowSparse
from relight._kernels.conditions import MAX_COUNT
from relight._kernels.native import abi
from relight._kernels.native.abi import address, addresses
from relight._ops.nn.common import wide_tensor

_CHUNK = 1 << 22  # The twins multiply this many elements at a time, so that their memory stays bounded.
_TABLE_SLACK = 16  # A table with a place for every column is used while it is within this factor of the entries.


def csr_times_dense(matrix: Csr, table: Tensor) -> Tensor:
    """Return `matrix @ table`."""
    if _suits_bags(matrix, table):
        return _bag_sums(matrix.values, table, matrix.indices, matrix.indptr)
    if not _is_native(matrix, table):
        return _sum_terms(matrix.values, table, matrix.indices, matrix.rows(), matrix.shape[0])
    table, out = table.contiguous(), table.new_empty(matrix.shape[0], table.shape[1])
    indptr, keys, values = _dense_parts(matrix)
    operands = *addresses(indptr, keys, dtype=torch.int64), *addresses(values, table)
    abi.loaded().relight_csr_dot(matrix.shape[0], *operands, table.shape[1], address(out), torch.get_num_threads())
    return out


def transposed_csr_times_dense(matrix: Csr, table: Tensor) -> RowSparse:
    """Return `matrix.T @ table`, with a row for each column that has entries."""
    shape = matrix.shape[1], table.shape[1]
    if _suits_bags(matrix, table):
        keys, order = matrix.indices.sort(stable=True)
        columns, counts = keys.unique_consecutive(return_counts=True)
        bounds = functional.pad(counts.cumsum(0), (1, 0))
        sources = torch.searchsorted(matrix.indptr[1:].contiguous(), order, right=True)
        return RowSparse(shape, _bag_sums(matrix.values.index_select(0, order), table, sources, bounds), columns)
    if not _is_native(matrix, table):
        columns, places = matrix.indices.unique(return_inverse=True)
        return RowSparse(shape, _sum_terms(matrix.values, table, matrix.rows(), places, len(columns)), columns)
    library, table = abi.loaded(), table.contiguous()
    indptr, keys, values = _dense_parts(matrix)
    if shape[0] <= _TABLE_SLACK * len(keys):
        ranks, columns = keys.new_empty(shape[0], dtype=torch.int32), keys.new_empty(min(shape[0], len(keys)) + 1)
        results = address(ranks, torch.int32), address(columns, torch.int64)
        columns = columns[: library.relight_rank_keys(len(keys), address(keys, torch.int64), len(ranks), *results)]
    else:
        columns, keys = keys.unique(return_inverse=True)
        ranks = torch.arange(len(columns), dtype=torch.int32, device=keys.device)
    out = table.new_empty(len(columns), shape[1])
    status = library.relight_csr_transposed_dot(
        matrix.shape[0],
        *addresses(indptr, keys, dtype=torch.int64),
        address(values),
        address(ranks, torch.int32),
        address(table),
        shape[1],
        address(out),
        len(out),
        torch.get_num_threads(),
    )
    abi.check(status)
    return RowSparse(shape, out, columns)


def _is_native(matrix: Csr, table: Tensor) -> bool:
    fits = 0 < matrix.values.numel() < MAX_COUNT and max(matrix.shape) < MAX_COUNT and table.numel() > 0
    on_cpu = table.is_cpu and matrix.values.is_cpu
    return fits and on_cpu and matrix.dtype is table.dtype is torch.float32 and state.mode.tuned and bool(abi.library())


def _suits_bags(matrix: Csr, table: Tensor) -> bool:
    is_filled = matrix.values.numel() > 0 and table.numel() > 0
    return table.is_cuda and is_filled and table.is_floating_point() and matrix.dtype is table.dtype


def _bag_sums(scales: Tensor, table: Tensor, sources: Tensor, bounds: Tensor) -> Tensor:
    """Return the sum of `scales[k] * table[sources[k]]` between each two bounds, in one launch and in a fixed order."""
    return torch.embedding_bag(table, sources, bounds, per_sample_weights=scales, include_last_offset=True)[0]


def _dense_parts(matrix: Csr) -> tuple[Tensor, Tensor, Tensor]:
    return matrix.indptr.contiguous(), matrix.indices.contiguous(), matrix.values.contiguous()


def _sum_terms(scales: Tensor, table: Tensor, sources: Tensor, targets: Tensor, rows: int) -> Tensor:
    """Return the sums `out[targets[k]] += scales[k] * table[sources[k]]`."""
    scales = wide_tensor(scales)
    out = scales.new_zeros(rows, table.shape[1])
    step = max(_CHUNK // max(table.shape[1], 1), 1)
    for scale, source, target in zip(scales.split(step), sources.split(step), targets.split(step), strict=True):
        out.index_add_(0, target, table.index_select(0, source) * scale[:, None])
    return out
