"""Choosing and placing elements by arrays of indices, which may have any dtype."""

import math
from typing import Literal

import torch
from torch import Tensor

from relight._core.ops.attributes import Scalar
from relight._core.ops.operator import op
from relight._core.ops.rules import filled
from relight._core.ops.value import Value
from relight._core.types import dtypes
from relight._core.types.devices import moved_beside
from relight._core.types.dtypes import DType
from relight._core.types.errors import ArgumentError, ShapeError
from relight._core.types.shapes import UNKNOWN, Shape, normalize_axis, with_size
from relight._core.types.sparse import RowSparse, to_storage
from relight._core.types.specs import Slot, Spec, same_dtype, same_shape
from relight._ops.internal.casts import (
    first_input_dtype,
    given_dtype,
    given_shape,
    gives_int64,
    new_zeros,
    reshaped,
    scalar_tensor,
)
from relight._ops.nn.common import wide_tensor
from relight._ops.tensor.lookup import (
    check_range,
    destination,
    gradient_of_overwritten,
    gradient_of_written,
    overwrite_rows,
    positions,
    row_numbers,
    rows_along,
    sum_rows,
    summed_rows,
    take_rows,
)

# Along one axis.


def _take_shape(a: Slot, indices: Slot, out: Slot, axis: int) -> None:
    axis = normalize_axis(axis, a.ndim)
    out.has_shape((*a.shape[:axis], *indices.shape, *a.shape[axis + 1 :]))


@op("take", "_npi_take", shape=_take_shape, dtype=first_input_dtype, no_gradient=["indices"], fresh=True)
def take(
    a: Tensor, indices: Tensor, *, axis: int = 0, mode: Literal["clip", "raise", "wrap"] = "clip", result: Spec
) -> Tensor:
    """Return the slices of `a` at `indices` on one axis. `mode` says what becomes of an index outside it."""
    return a.index_select(axis, positions(indices, a.shape[axis], mode).reshape(-1)).reshape(result.shape)


@take.gradient("a")
def _take_gradient(grad: Value, a: Spec, indices: Value, axis: int, mode: str) -> Value:
    axis %= a.ndim
    rows = rows_along(indices, sizes=a.shape[: axis + 1], axis=axis, mode=mode, shared=True)
    return sum_rows(grad, rows, axes=axis + 1, shape=a.shape)


def _embedding_shape(data: Slot, weight: Slot, out: Slot, input_dim: int, output_dim: int) -> None:
    if input_dim < 1 or output_dim < 1:
        raise ArgumentError(f"input_dim and output_dim must be positive, not {input_dim} and {output_dim}.")
    weight.has_shape((input_dim, output_dim))
    if out.ranked:
        data.has_shape(out.shape[:-1])
    out.has_shape((*data.shape, output_dim))


def _embedding_dtype(weight: Slot, out: Slot, dtype: DType) -> None:
    weight.has_dtype(weight.facts.dtype or out.facts.dtype or dtype)
    same_dtype(weight, out)


@op("Embedding", "_npx_embedding", shape=_embedding_shape, dtype=_embedding_dtype, no_gradient=["data"], fresh=True)
def embedding(
    data: Tensor,
    weight: Tensor,
    *,
    input_dim: int,
    output_dim: int,
    dtype: DType = dtypes.float32,
    sparse_grad: bool = False,
) -> Tensor:
    """Look up a row of `weight` for each index in `data`, clipped. `dtype` is that of a weight that has none yet."""
    return torch.embedding(weight, positions(data, input_dim, "clip"))


@op("_backward_Embedding", internal=True, shape=given_shape, dtype=first_input_dtype, no_gradient=["data"])
def sparse_embedding_gradient(out_grad: Tensor, data: Tensor, *, shape: Shape) -> RowSparse:
    """Return an embedding's gradient as the rows that were looked up."""
    out_grad, data = to_storage(out_grad, "default"), to_storage(data, "default")
    rows, places = positions(data, shape[0], "clip").unique(return_inverse=True)
    return RowSparse(shape, sum_rows.kernel(wide_tensor(out_grad), places, axes=1, shape=(len(rows), shape[1])), rows)


sparse_embedding_gradient.sparse(lambda: "row_sparse")(sparse_embedding_gradient.kernel)
sparse_embedding_gradient.gradient("out_grad")(lambda grad, data: take(grad, data))


@embedding.gradient("weight")
def _(grad: Value, data: Value, weight: Spec, sparse_grad: bool) -> Value:
    if sparse_grad:
        return sparse_embedding_gradient(grad, data, shape=weight.shape)
    return _take_gradient(grad, weight, data, axis=0, mode="clip")


@op("_contrib_SparseEmbedding", shape=_embedding_shape, dtype=_embedding_dtype, no_gradient=["data"], fresh=True)
def sparse_embedding(
    data: Tensor,
    weight: Tensor,
    *,
    input_dim: int,
    output_dim: int,
    dtype: DType = dtypes.float32,
    deterministic: bool = False,
) -> Tensor:
    """The older spelling of `Embedding` with `sparse_grad`. Its gradient is always deterministic."""
    return embedding.kernel(data, weight, input_dim=input_dim, output_dim=output_dim)


@sparse_embedding.gradient("weight")
def _(grad: Value, data: Value, weight: Spec) -> Value:
    return sparse_embedding_gradient(grad, data, shape=weight.shape)


def _pick_shape(data: Slot, index: Slot, out: Slot, axis: int | None, keepdims: bool) -> None:
    if axis is None:
        raise ArgumentError("axis must be given, and cannot be None.")
    axis = normalize_axis(axis, data.ndim)
    kept, dropped = with_size(data.shape, axis, 1), (*data.shape[:axis], *data.shape[axis + 1 :]) or (1,)
    out.has_shape(kept if keepdims else dropped)
    if not (index.ranked and index.ndim == 0 and data.ndim == 1):
        index.has_shape(kept if index.ranked and index.ndim == data.ndim else dropped)


def _picked(data: Tensor, index: Tensor, axis: int, mode: Literal["clip", "wrap"]) -> Tensor:
    return data.gather(axis, positions(index, data.shape[axis], mode).reshape(with_size(data.shape, axis, 1)))


@op(
    "pick",
    "choose_element_0index",
    "_npx_pick",
    shape=_pick_shape,
    dtype=first_input_dtype,
    no_gradient=["index"],
    fresh=True,
)
def pick(
    data: Tensor,
    index: Tensor,
    *,
    axis: int | None = -1,
    keepdims: bool = False,
    mode: Literal["clip", "wrap"] = "clip",
    result: Spec,
) -> Tensor:
    """Pick one element along `axis` for each place on the other axes."""
    return _picked(data, index, axis or 0, mode).reshape(result.shape)


@op("_backward_pick", internal=True, shape=given_shape, dtype=first_input_dtype, no_gradient=["index"], fresh=True)
def _pick_backward(
    out_grad: Tensor, index: Tensor, *, axis: int, mode: Literal["clip", "wrap"], shape: Shape
) -> Tensor:
    """Return zeros, with `out_grad` at the places that were picked. No place is picked twice, so nothing is summed."""
    kept = with_size(shape, axis, 1)
    return new_zeros(out_grad, shape).scatter_(
        axis, positions(index, shape[axis], mode).reshape(kept), out_grad.reshape(kept)
    )


@_pick_backward.gradient("out_grad")
def _(grad: Value, out_grad: Spec, index: Value, axis: int, mode: str) -> Value:
    return reshaped(pick(grad, index, axis=axis, mode=mode), out_grad.shape)


@pick.gradient("data")
def _pick_gradient(grad: Value, data: Spec, index: Value, axis: int, mode: str) -> Value:
    return _pick_backward(grad, index, axis=axis % data.ndim, mode=mode, shape=data.shape)


def _batch_take_shape(a: Slot, indices: Slot, out: Slot) -> None:
    same_shape(indices, out)
    a.has_ndim(2)
    if not indices.ranked:
        indices.has_shape(a.shape[:1])
    if math.prod(indices.shape) != a.shape[0]:
        raise ShapeError(f"indices needs one element for each of the {a.shape[0]} rows of a.")
    same_shape(indices, out)


def _batch_take_dtype(a: Slot, indices: Slot, out: Slot) -> None:
    indices.has_dtype(indices.facts.dtype or dtypes.int32)
    same_dtype(a, out)


@op("batch_take", shape=_batch_take_shape, dtype=_batch_take_dtype, no_gradient=["indices"], fresh=True)
def batch_take(a: Tensor, indices: Tensor) -> Tensor:
    """Pick one element from each row of a matrix. Indices are clipped."""
    return _picked(a, indices, 1, "clip").reshape(indices.shape)


@batch_take.gradient("a")
def _(grad: Value, a: Spec, indices: Value) -> Value:
    return _pick_gradient(grad, a, indices, axis=1, mode="clip")


def _fill_shape(lhs: Slot, mhs: Slot, rhs: Slot, out: Slot) -> None:
    same_shape(lhs, out)
    lhs.has_ndim(2)
    mhs.has_shape(lhs.shape[:1])
    rhs.has_shape(lhs.shape[:1])


@op(
    "fill_element_0index",
    shape=_fill_shape,
    dtype=lambda lhs, mhs, out: same_dtype(lhs, mhs, out),
    no_gradient=["rhs"],
    fresh=True,
)
def fill_element(lhs: Tensor, mhs: Tensor, rhs: Tensor) -> Tensor:
    """Return the matrix `lhs` with `mhs[i]` at `[i, rhs[i]]`, for each row `i`."""
    return lhs.scatter(1, positions(rhs, lhs.shape[1], "raise")[:, None], mhs[:, None])


@fill_element.gradient("lhs", "mhs")
def _(grad: Value, mhs: Spec, rhs: Value) -> tuple[Value, Value]:
    return fill_element(grad, filled(grad, mhs, 0), rhs), pick(grad, rhs)


def _one_hot_shape(indices: Slot, out: Slot, depth: int) -> None:
    if depth < 0:
        raise ArgumentError(f"depth cannot be negative, but is {depth}.")
    out.has_shape((*indices.shape, depth))


@op("one_hot", "_npx_one_hot", shape=_one_hot_shape, dtype=given_dtype, no_gradient=True, fresh=True)
def one_hot(
    indices: Tensor, *, depth: int, on_value: Scalar = 1, off_value: Scalar = 0, dtype: DType = dtypes.float32
) -> Tensor:
    """Add an axis that has `on_value` at each index, and `off_value` elsewhere. An index outside it marks nothing."""
    wanted, shape = indices.long().unsqueeze(-1), (*indices.shape, depth)
    inside = wanted.clamp(0, depth - 1)
    if (on_value, off_value) == (1, 0) and math.copysign(1, off_value) > 0:
        encoded, marks = new_zeros(indices, shape, dtype.torch), (inside == wanted).to(dtype.torch)
    else:
        on, off = scalar_tensor(on_value, dtype.torch), scalar_tensor(off_value, dtype.torch)
        encoded = indices.new_empty(shape, dtype=dtype.torch).fill_(off)
        marks = torch.where(inside == wanted, moved_beside(inside, on), moved_beside(inside, off))
    return encoded.scatter_(-1, inside, marks) if depth else encoded


# Along several axes at once. Each column of `indices` is one position.


def _gathered_shape(shape: Shape, indices: Slot) -> Shape:
    if indices.ndim < 2:
        raise ShapeError(f"indices needs at least 2 axes, but has {indices.ndim}. Each of its columns is one position.")
    axes = indices.shape[0] if indices.shape[0] is not UNKNOWN else indices.known_shape[0]
    if not 1 <= axes <= len(shape):
        raise ShapeError(
            f"indices addresses {axes} axes, but the array has {len(shape)}. "
            "Each column of indices is one position; transpose it if yours are rows."
        )
    return (*indices.shape[1:], *shape[axes:])


def _addressed(indices: Tensor, shape: Shape) -> Tensor:
    return row_numbers(indices.unbind(), shape[: len(indices)])


@op(
    "_rows_nd",
    internal=True,
    shape=lambda indices, out: out.has_shape(indices.shape[1:]),
    dtype=gives_int64,
    no_gradient=True,
)
def _rows_nd(indices: Tensor, *, shape: Shape) -> Tensor:
    """Return the rows that the columns of `indices` address in an array of `shape`."""
    return _addressed(indices, shape)


@op(
    "gather_nd",
    "_npi_gather_nd",
    "_npx_gather_nd",
    shape=lambda data, indices, out: out.has_shape(_gathered_shape(data.shape, indices)),
    dtype=first_input_dtype,
    no_gradient=["indices"],
    fresh=True,
)
def gather_nd(data: Tensor, indices: Tensor, *, result: Spec) -> Tensor:
    """Pick the slices of `data` that the columns of `indices` address."""
    return take_rows.kernel(data, _addressed(indices, data.shape), axes=len(indices), shape=result.shape)


@gather_nd.gradient("data")
def _(grad: Value, data: Spec, indices: Value) -> Value:
    return sum_rows(grad, _rows_nd(indices, shape=data.shape), axes=indices.shape[0], shape=data.shape)


def _scatter_shape(data: Slot, indices: Slot, out: Slot, shape: Shape) -> None:
    given_shape(out, shape)
    data.has_shape(_gathered_shape(shape, indices))


@op(
    "_backward_gather_nd",
    shape=_scatter_shape,
    dtype=first_input_dtype,
    no_gradient=["indices"],
    widen="always",
    fresh=True,
)
def scatter_add_nd(data: Tensor, indices: Tensor, *, shape: Shape) -> Tensor:
    """Sum the slices of `data` into zeros of `shape`, at `indices`."""
    return summed_rows(data, _addressed(indices, shape), len(indices), shape)


scatter_add_nd.gradient("data")(lambda grad, indices: gather_nd(grad, indices))


@op("scatter_nd", shape=_scatter_shape, dtype=first_input_dtype, no_gradient=["indices"], fresh=True)
def scatter_nd(data: Tensor, indices: Tensor, *, shape: Shape) -> Tensor:
    """Write the slices of `data` into zeros of `shape`, at `indices`. The last of repeats stays."""
    return overwrite_rows(data.new_zeros(shape), data, _addressed(indices, shape), len(indices))


def _scatter_set_shape(lhs: Slot, rhs: Slot, indices: Slot, out: Slot, shape: Shape) -> None:
    lhs.has_shape(shape)
    _scatter_shape(rhs, indices, out, shape)


@op(
    "_scatter_set_nd",
    "_npi_scatter_set_nd",
    shape=_scatter_set_shape,
    dtype=lambda lhs, rhs, out: same_dtype(lhs, rhs, out),
    no_gradient=["indices"],
    exact_dtypes=True,
)
def scatter_set_nd(lhs: Tensor, rhs: Tensor, indices: Tensor, *, shape: Shape, into: Tensor | None = None) -> Tensor:
    """Return `lhs` with the slices at `indices` replaced by those of `rhs`. The last of repeats stays."""
    return overwrite_rows(destination(lhs, into), rhs, _addressed(indices, shape), len(indices))


@scatter_nd.gradient("data", rename={"rhs": "data"})
@scatter_set_nd.gradient("rhs")
def _(grad: Value, rhs: Spec, indices: Value, shape: Shape) -> Value:
    return gradient_of_written(grad, rhs, _rows_nd(indices, shape=shape), indices.shape[0])


@scatter_set_nd.gradient("lhs")
def _(grad: Value, rhs: Spec, indices: Value, shape: Shape) -> Value:
    return gradient_of_overwritten(grad, rhs, _rows_nd(indices, shape=shape), indices.shape[0])


def _check_extents(shape: Shape) -> None:
    if not shape or shape[0] < -1 or any(size < 1 for size in shape[1:]):
        raise ArgumentError(f"shape must be given, with positive sizes of which the first may be -1, not {shape}.")


def _extents(shape: Shape) -> Shape:
    """A first size that was left open limits nothing but overflow."""
    return shape if shape[0] > 0 else ((2**63 - 1) // math.prod(shape[1:]), *shape[1:])


def _ravel_shape(data: Slot, out: Slot, shape: Shape) -> None:
    _check_extents(shape)
    data.has_shape((len(shape), UNKNOWN))
    out.has_shape(data.shape[1:])
    data.has_shape((len(shape), *out.shape))


@op("_ravel_multi_index", "ravel_multi_index", shape=_ravel_shape, no_gradient=True)
def ravel_multi_index(data: Tensor, *, shape: Shape = ()) -> Tensor:
    """Turn each column of `data`, a position in an array of `shape`, into a position in the flattened array."""
    return row_numbers(data.unbind(), _extents(shape), "raise").to(data.dtype)


def _unravel_shape(data: Slot, out: Slot, shape: Shape) -> None:
    _check_extents(shape)
    if out.ranked:
        data.has_shape(out.shape[1:])
    out.has_shape((len(shape), *data.shape))


@op("_unravel_index", "unravel_index", shape=_unravel_shape, no_gradient=True, fresh=True)
def unravel_index(data: Tensor, *, shape: Shape = ()) -> Tensor:
    """Turn positions in a flattened array into columns that are positions in an array of `shape`."""
    flat = data.long()
    check_range(flat, 0, math.prod(_extents(shape)) - 1, "index", f"shape {shape}")
    digits = [flat // math.prod(shape[axis + 1 :]) % size for axis, size in enumerate(_extents(shape))]
    return torch.stack(digits).to(data.dtype)


# By a condition.


def _where_shape(condition: Slot, x: Slot, y: Slot, out: Slot) -> None:
    shape = condition.known_shape  # Until then MXNet infers nothing.
    same_shape(x, y, out)
    if len(shape) == 1 and x.ndim > 1:
        condition.has_shape(x.shape[:1])
        x.has_shape(with_size(x.shape, 0, shape[0]))
        same_shape(x, y, out)
    else:
        same_shape(x, y, out, condition)


@op(
    "where",
    shape=_where_shape,
    dtype=lambda x, y, out: same_dtype(x, y, out),
    no_gradient=["condition"],
    fusible=True,
    fresh=True,
)
def where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """Choose from `x` where `condition` is not zero, and from `y` elsewhere. A vector chooses whole rows."""
    if condition.ndim < x.ndim:
        condition = condition.reshape(condition.shape + (1,) * (x.ndim - condition.ndim))
    return torch.where(condition.bool(), x, y)


@where.gradient("x")
def _(grad: Value, condition: Value) -> Value:
    return where(condition, grad, filled(grad, grad.spec, 0))


@where.gradient("y")
def _(grad: Value, condition: Value) -> Value:
    return where(condition, filled(grad, grad.spec, 0), grad)
