"""Matrix products and embeddings."""

from typing import Any

import torch
from torch import Tensor

from relight._core.types import sparse
from relight._core.types.sparse import Csr, RowSparse, Sparse
from relight._core.types.specs import Spec, StorageType
from relight._kernels.native.csr_products import csr_times_dense, transposed_csr_times_dense
from relight._kernels.sparse.entries import find, look_up
from relight._ops.linalg.products import as_matrix, batch_dot, dot, fully_connected, matmul
from relight._ops.nn.common import wide_tensor
from relight._ops.tensor.indexing import embedding, sparse_embedding
from relight._ops.tensor.lookup import positions
from relight._ops.tensor.storage import takes


def _dot_storage(
    lhs: StorageType, rhs: StorageType, transpose_a: bool, transpose_b: bool, forward_stype: StorageType | None
) -> StorageType | None:
    if lhs == "csr" and rhs != "csr" and not transpose_b:
        return forward_stype or ("row_sparse" if transpose_a else "default")
    if lhs == "default" and rhs == "csr" and not transpose_a:
        return forward_stype or "csr"
    return None if forward_stype in (None, "default") else forward_stype


@dot.sparse(_dot_storage)
def _(lhs: Any, rhs: Any, *, transpose_a: bool, transpose_b: bool, result: Spec) -> Any:
    product: Tensor | Sparse
    if isinstance(lhs, Csr) and not isinstance(rhs, Csr) and not transpose_b:
        product = _csr_first(lhs, rhs, transpose_a, result)
    elif isinstance(lhs, Tensor) and isinstance(rhs, Csr) and not transpose_a:
        product = _csr_second(lhs, rhs, transpose_b, result)
    else:  # Only the result is sparse, because `forward_stype` says so.
        operands = (wide_tensor(sparse.to_storage(each, "default")) for each in (lhs, rhs))
        product = dot.kernel(*operands, transpose_a=transpose_a, transpose_b=transpose_b, result=result)
    return sparse.to_storage(product, result.stype)


def _csr_first(matrix: Csr, rhs: Tensor | RowSparse, transpose: bool, result: Spec) -> Tensor | RowSparse:
    if isinstance(rhs, RowSparse):
        matrix, rhs = _restricted(matrix, rhs, by_row=transpose), rhs.values
    if rhs.ndim == 2 and not transpose:
        return csr_times_dense(matrix, rhs)
    table = rhs.reshape(as_matrix(rhs.shape, summed_first=True))
    if not transpose:
        return csr_times_dense(matrix, table).reshape(result.shape)
    product = transposed_csr_times_dense(matrix, table)
    return RowSparse(result.shape, product.values.reshape(len(product.indices), *result.shape[1:]), product.indices)


def _restricted(matrix: Csr, stored: RowSparse, by_row: bool) -> Csr:
    """Keep the rows or columns of a matrix that meet stored rows, and number them as those are stored."""
    rows, columns, count = matrix.rows(), matrix.indices, len(stored.indices)
    places, found = find(stored.indices, rows if by_row else columns)
    if by_row:
        return Csr.from_entries((count, matrix.shape[1]), places[found], columns[found], matrix.values[found])
    return Csr.from_entries((matrix.shape[0], count), rows[found], places[found], matrix.values[found])


def _csr_second(lhs: Tensor, matrix: Csr, transpose: bool, result: Spec) -> Tensor | Csr:
    table = lhs.reshape(as_matrix(lhs.shape, summed_first=False)).T
    if transpose:
        return csr_times_dense(matrix, table).T.reshape(result.shape)
    product = transposed_csr_times_dense(matrix, table)
    if result.stype != "csr":
        return product.to_dense().T.reshape(result.shape)
    # Every row of the result has entries in the same columns.
    rows, used = result.shape[0], len(product.indices)
    indptr = torch.arange(rows + 1, device=lhs.device) * used
    return Csr(result.shape, product.values.T.reshape(-1), product.indices.repeat(rows), indptr)


@batch_dot.sparse(lambda forward_stype: None if forward_stype == "default" else forward_stype)
def _(*inputs: Tensor | Sparse, transpose_a: bool, transpose_b: bool, result: Spec) -> Any:
    operands = (wide_tensor(sparse.to_storage(each, "default")) for each in inputs)
    return sparse.to_storage(matmul.kernel(*operands, transpose_a=transpose_a, transpose_b=transpose_b), result.stype)


@fully_connected.sparse(lambda data, weight: "default" if (data, weight) == ("default", "row_sparse") else None)
def _(data: Tensor, weight: RowSparse, bias: Tensor | RowSparse | None = None, *, result: Spec) -> Tensor:
    rows = wide_tensor(data).reshape(*result.shape[:-1], weight.shape[1])
    out = rows.new_zeros(result.shape).index_copy_(-1, weight.indices, rows @ wide_tensor(weight.values).T)
    return out if bias is None else out.add_(sparse.to_storage(bias, "default").flatten())


@embedding.sparse(takes("default", "row_sparse", gives="default"))
@sparse_embedding.sparse(takes("default", "row_sparse", gives="default"))
def _(data: Tensor, weight: RowSparse, *, input_dim: int, result: Spec) -> Tensor:
    return look_up(weight, positions(data, input_dim, "clip").reshape(-1)).reshape(result.shape)
