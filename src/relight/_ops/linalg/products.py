"""Matrix products. All of their gradients are one product, with transposes."""

import itertools
import math
from functools import reduce
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

from relight._core.ops.operator import Op, op
from relight._core.ops.value import Value
from relight._core.system.exporting import has_values
from relight._core.types.errors import ShapeError
from relight._core.types.shapes import UNKNOWN, Shape
from relight._core.types.specs import Slot, Spec
from relight._ops.internal.casts import reshaped
from relight._ops.tensor.layout import transpose

_Storage = Literal["csr", "default", "row_sparse"]
#: BLAS may add a float32 product's terms one by one, which loses a tenth of the sum at 4e7 of them.
_MAX_SUMMED = 1 << 17


def _check_inner(first: int, second: int) -> None:
    if first != second:
        raise ShapeError(f"lhs has {first} elements along the axis that is summed over, but rhs has {second}.")


def multiply(lhs: Tensor, rhs: Tensor) -> Tensor:
    """Do what `torch.matmul` does, accurately also if the sums are very long."""
    if lhs.dtype is torch.float32 and has_values(lhs) and lhs.is_cpu and lhs.shape[-1] > _MAX_SUMMED:
        blocks = zip(lhs.split(_MAX_SUMMED, -1), rhs.split(_MAX_SUMMED, max(rhs.ndim - 2, 0)), strict=True)
        return reduce(Tensor.add_, itertools.starmap(torch.matmul, blocks))
    is_paired = lhs.ndim == rhs.ndim == 3 and has_values(lhs) and len(lhs) == len(rhs)
    return torch.bmm(lhs, rhs) if is_paired else torch.matmul(lhs, rhs)  # The second would first make five views.


def _matmul_shape(lhs: Slot, rhs: Slot, out: Slot, transpose_a: bool, transpose_b: bool) -> None:
    if lhs.ndim != rhs.ndim or lhs.ndim < 2:
        raise ShapeError(f"lhs and rhs need the same number of axes, but have {lhs.ndim} and {rhs.ndim}.")
    if UNKNOWN in lhs.shape[-2:] + rhs.shape[-2:]:
        return  # As in MXNet, only the batch may be unknown.
    rows, inner = lhs.shape[-2:][:: -1 if transpose_a else 1]
    other_inner, columns = rhs.shape[-2:][:: -1 if transpose_b else 1]
    _check_inner(inner, other_inner)
    rhs.has_shape((*lhs.shape[:-2], UNKNOWN, UNKNOWN))
    out.has_shape((*rhs.shape[:-2], rows, columns))


@op("_matmul", internal=True, shape=_matmul_shape, widen="on_cpu", needs_blas=True, fresh=True, takes_epilogue=True)
def matmul(lhs: Tensor, rhs: Tensor, *, transpose_a: bool = False, transpose_b: bool = False) -> Tensor:
    """Multiply two matrices, or two stacks of them."""
    return multiply(lhs.mT if transpose_a else lhs, rhs.mT if transpose_b else rhs)


@op(
    "batch_dot", "_npx_batch_dot", shape=_matmul_shape, widen="on_cpu", needs_blas=True, fresh=True, takes_epilogue=True
)
def batch_dot(
    lhs: Tensor,
    rhs: Tensor,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    forward_stype: _Storage | None = None,
) -> Tensor:
    """Multiply the matrices in the last two axes, for each position in the others."""
    return matmul.kernel(lhs, rhs, transpose_a=transpose_a, transpose_b=transpose_b)


@op("_rounded_matmul", internal=True, shape=_matmul_shape, needs_blas=True, fresh=True, takes_epilogue=True)
def rounded_matmul(lhs: Tensor, rhs: Tensor, *, transpose_a: bool = False, transpose_b: bool = False) -> Tensor:
    """Do what `matmul` does in float32. A faster kernel may round the factors to bfloat16."""
    return matmul.kernel(lhs, rhs, transpose_a=transpose_a, transpose_b=transpose_b)


def _lhs_gradient(product: Op, grad: Value, rhs: Value, transpose_a: bool, transpose_b: bool) -> Value:
    # For C = A B, dA = dC B'. If A came transposed, so must its gradient: B dC'.
    if transpose_a:
        return product(rhs, grad, transpose_a=transpose_b, transpose_b=True)
    return product(grad, rhs, transpose_b=not transpose_b)


def _rhs_gradient(product: Op, grad: Value, lhs: Value, transpose_a: bool, transpose_b: bool) -> Value:
    if transpose_b:
        return product(grad, lhs, transpose_a=True, transpose_b=transpose_a)
    return product(lhs, grad, transpose_a=not transpose_a)


def _differentiate(operator: Op, product: Op) -> None:
    operator.gradient("lhs")(
        lambda grad, rhs, transpose_a, transpose_b: _lhs_gradient(product, grad, rhs, transpose_a, transpose_b)
    )
    operator.gradient("rhs")(
        lambda grad, lhs, transpose_a, transpose_b: _rhs_gradient(product, grad, lhs, transpose_a, transpose_b)
    )


_differentiate(matmul, matmul)
_differentiate(batch_dot, matmul)
_differentiate(rounded_matmul, rounded_matmul)


def as_matrix(shape: Shape, summed_first: bool) -> Shape:
    """Return the shape as `dot` sees it: the axis that is summed over, and all the others as one."""
    return (shape[0], math.prod(shape[1:])) if summed_first else (math.prod(shape[:-1]), shape[-1])


def _dot_shape(lhs: Slot, rhs: Slot, out: Slot, transpose_a: bool, transpose_b: bool) -> None:
    if not (lhs.ndim and rhs.ndim):
        raise ShapeError("lhs and rhs need at least one axis.")
    _check_inner(lhs.shape[0 if transpose_a else -1], rhs.shape[-1 if transpose_b else 0])
    rows, columns = lhs.shape[1:] if transpose_a else lhs.shape[:-1], rhs.shape[:-1] if transpose_b else rhs.shape[1:]
    out.has_shape(rows + columns or (1,))


@op("dot", shape=_dot_shape, widen="on_cpu", needs_blas=True, fresh=True, takes_epilogue=True)
def dot(
    lhs: Tensor,
    rhs: Tensor,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    forward_stype: _Storage | None = None,
    result: Spec,
) -> Tensor:
    """Sum products over the last axis of `lhs` and the first of `rhs`. A transpose uses the other end."""
    matrices = lhs.reshape(as_matrix(lhs.shape, transpose_a)), rhs.reshape(as_matrix(rhs.shape, not transpose_b))
    return matmul.kernel(*matrices, transpose_a=transpose_a, transpose_b=transpose_b).reshape(result.shape)


def _dot_matrices(lhs: Shape, rhs: Shape, transpose_a: bool, transpose_b: bool) -> tuple[Shape, Shape, Shape]:
    left, right = as_matrix(lhs, transpose_a), as_matrix(rhs, not transpose_b)
    return left, right, (left[transpose_a], right[not transpose_b])


@dot.gradient("lhs")
def _(grad: Value, lhs: Spec, rhs: Value, transpose_a: bool, transpose_b: bool) -> Value:
    if rhs.spec.stype == "csr" and not transpose_a:
        return dot(grad, rhs, transpose_b=not transpose_b, forward_stype="default")
    _, right, product = _dot_matrices(lhs.shape, rhs.shape, transpose_a, transpose_b)
    return reshaped(
        _lhs_gradient(matmul, reshaped(grad, product), reshaped(rhs, right), transpose_a, transpose_b), lhs.shape
    )


@dot.gradient("rhs")
def _(grad: Value, lhs: Value, rhs: Spec, transpose_a: bool, transpose_b: bool) -> Value:
    if lhs.spec.stype == "csr" and not transpose_b:  # Only the rows that met an entry have a gradient.
        return dot(lhs, grad, transpose_a=not transpose_a)
    left, _, product = _dot_matrices(lhs.shape, rhs.shape, transpose_a, transpose_b)
    return reshaped(
        _rhs_gradient(matmul, reshaped(grad, product), reshaped(lhs, left), transpose_a, transpose_b), rhs.shape
    )


def _fully_connected_shape(
    data: Slot, weight: Slot, bias: Slot | None, out: Slot, num_hidden: int, flatten: bool
) -> None:
    if num_hidden < 1:
        raise ShapeError(f"num_hidden must be positive, not {num_hidden}.")
    if not data.ndim:
        raise ShapeError("data needs at least one axis.")
    kept = 1 if flatten else data.ndim - 1
    weight.has_shape((num_hidden, math.prod(data.shape[kept:])))
    if bias is not None:
        # A column is what a row_sparse bias has to be in MXNet.
        bias.has_shape((num_hidden, 1) if bias.ranked and bias.ndim == 2 else (num_hidden,))
    out.has_shape((*data.shape[:kept], num_hidden))
    features = weight.shape[1:] if data.ndim == kept + 1 else (UNKNOWN,) * (data.ndim - kept)
    data.has_shape(out.shape[:kept] + features)


@op(
    "FullyConnected",
    "_npx_fully_connected",
    shape=_fully_connected_shape,
    uses={"bias": lambda no_bias: not no_bias},
    widen="on_cpu",
    needs_blas=True,
    fresh=True,
    takes_epilogue=True,
)
def fully_connected(
    data: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    num_hidden: int,
    no_bias: bool = False,
    flatten: bool = True,
) -> Tensor:
    """Return `data @ weight.T + bias`. With `flatten`, all axes of `data` but the first are features."""
    bias = None if bias is None else bias.flatten()
    return functional.linear(data.reshape(data.shape[0], weight.shape[1]) if flatten else data, weight, bias)


def _rows(grad: Value) -> Value:
    return reshaped(grad, as_matrix(grad.shape, summed_first=False))


@fully_connected.gradient("data")
def _(grad: Value, data: Spec, weight: Value) -> Value:
    return reshaped(matmul(_rows(grad), weight), data.shape)


@fully_connected.gradient("weight")
def _(grad: Value, data: Value, weight: Spec) -> Value:
    rows = _rows(grad)
    return matmul(rows, reshaped(data, (rows.shape[0], weight.shape[1])), transpose_a=True)


@fully_connected.gradient("bias")
def _(grad: Value, bias: Spec) -> Value:
    return grad if bias.ndim == 1 else transpose(_rows(grad))
