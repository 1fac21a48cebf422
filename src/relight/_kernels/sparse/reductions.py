"""Sums and norms over the stored values."""

import math

import torch
from torch import Tensor

from relight._core.types.shapes import Shape
from relight._core.types.sparse import Csr, RowSparse, Sparse
from relight._core.types.specs import Spec, StorageType
from relight._ops.internal import casts
from relight._ops.nn.common import wide_tensor
from relight._ops.tensor import reductions, sparse_only
from relight._ops.tensor.lookup import sum_rows
from relight._ops.tensor.reductions import reduced_axes
from relight._ops.tensor.storage import takes


def _gives_dense(data: StorageType) -> StorageType | None:
    return None if data == "default" else "default"


def _sum_within_rows(terms: Tensor, axes: Shape) -> Tensor:
    within = [axis for axis in axes if axis]
    return terms.sum(within, keepdim=True) if within else terms


def _sum(data: Sparse, terms: Tensor, axes: Shape, shape: Shape) -> Tensor:
    """Sum over `axes` the array that has `terms` where `data` has its values, and give the result `shape`."""
    if isinstance(data, RowSparse):
        rows = _sum_within_rows(terms, axes)
        if 0 in axes:
            return rows.sum(0).reshape(shape)
        return RowSparse((data.shape[0], *rows.shape[1:]), rows, data.indices).to_dense().reshape(shape)
    assert isinstance(data, Csr)
    if len(axes) != 1:
        return (terms.sum() if axes else data.with_values(terms).to_dense()).reshape(shape)
    # These terms are added one by one, and float32 would drift over a long row or column.
    terms = terms.double() if terms.is_floating_point() else terms.long()
    groups = data.indices if 0 in axes else data.rows()
    return sum_rows.kernel(terms, groups, axes=len(shape), shape=shape)


@reductions.total.sparse(_gives_dense)
def _total(data: Sparse, *, axis: Shape | None, exclude: bool, result: Spec) -> Tensor:
    axes = reduced_axes(len(data.shape), axis, exclude)
    return _sum(data, wide_tensor(data.values), axes, result.shape).to(result.dtype.torch)


@reductions.mean.sparse(_gives_dense)
def _mean(data: Sparse, *, axis: Shape | None, exclude: bool, result: Spec) -> Tensor:
    axes = reduced_axes(len(data.shape), axis, exclude)
    sums, count = _sum(data, wide_tensor(data.values), axes, result.shape), math.prod(data.shape[at] for at in axes)
    if sums.is_floating_point():
        return (sums / float(count)).to(result.dtype.torch)
    return sums.long().div(count, rounding_mode="trunc")


@casts.sum_to.sparse(_gives_dense)
def _sum_to(data: Sparse, *, shape: Shape) -> Tensor:
    padded = (1,) * (len(data.shape) - len(shape)) + shape
    axes = tuple(axis for axis, size in enumerate(padded) if size == 1)
    return _sum(data, wide_tensor(data.values), axes, shape).to(data.dtype)


@reductions.norm.sparse(_gives_dense)
def _norm(data: Sparse, *, ord: int, axis: Shape | None, result: Spec) -> Tensor:
    values, axes = data.values.double(), reduced_axes(len(data.shape), axis)
    sums = _sum(data, values.abs() if ord == 1 else values.square(), axes, result.shape)
    lengths = sums if ord == 1 else sums.sqrt()
    return lengths.to(result.dtype.torch) if result.dtype.is_float else lengths


def _keeps_rows(data: StorageType, axis: Shape | None, keepdims: bool, exclude: bool) -> StorageType | None:
    return data if data == "row_sparse" and axis == (1,) and keepdims and not exclude else None


@sparse_only.square_sum.sparse(_keeps_rows)
def _square_sum_of_rows(data: RowSparse, *, result: Spec) -> RowSparse:
    return RowSparse(result.shape, wide_tensor(data.values).square().sum(1, keepdim=True), data.indices)


@sparse_only.square_sum.sparse(_gives_dense)
def _square_sum(data: Sparse, *, axis: Shape | None, exclude: bool, result: Spec) -> Tensor:
    axes = reduced_axes(len(data.shape), axis, exclude)
    return _sum(data, wide_tensor(data.values).square(), axes, result.shape).to(result.dtype.torch)


@sparse_only.getnnz.sparse(takes("csr", gives="default"))
def _getnnz(data: Csr, *, axis: int | None) -> Tensor:
    if axis is None:
        return data.indptr[-1:].clone()
    return data.indptr.diff() if axis % 2 else torch.bincount(data.indices, minlength=data.shape[1])
