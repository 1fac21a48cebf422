"""The matrix products of multi-head attention, on interleaved projections.

A projection has the shape `(length, batch, heads * parts * size)`: each head keeps its parts, such as
query, key and value, side by side. The products see one part as `(batch * heads, length, size)`.
"""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from relight._core.ops.operator import op
from relight._core.ops.value import Value
from relight._core.types.errors import ArgumentError, ShapeError
from relight._core.types.shapes import UNKNOWN, Shape
from relight._core.types.specs import Slot, Spec, same_shape
from relight._ops.linalg.products import matmul
from relight._ops.nn.common import all_same_float, check_min_ndim

#: Multiplies two stacks of matrices.
Multiply = Callable[[Tensor, Tensor], Tensor]

_PRODUCT = {"dtype": all_same_float, "widen": "on_cpu", "needs_blas": True, "fresh": True}


def _part_shape(projection: Slot, heads: int, parts: int) -> Shape:
    if heads < 1:
        raise ArgumentError(f"heads must be positive, not {heads}.")
    projection.has_ndim(3)
    length, batch, width = projection.shape
    if width % (heads * parts) != 0 or width == 0:
        raise ShapeError(f"the last axis of {projection.name} has size {width}, not a multiple of {heads} * {parts}.")
    return batch * heads, length, width // (heads * parts)


@op(
    "_split_heads",
    internal=True,
    shape=lambda data, out, heads, parts: out.has_shape(_part_shape(data, heads, parts)),
)
def split_heads(data: Tensor, *, heads: int, parts: int, part: int) -> Tensor:
    """Return one part of a projection."""
    length, batch, width = data.shape
    return data.reshape(length, batch * heads, parts, width // (heads * parts))[:, :, part].transpose(0, 1)


def _join_shape(data: list[Slot], out: Slot, heads: int, parts: int) -> None:
    stack, length, size = data[0].shape
    out.has_shape((length, stack // heads, heads * parts * size))


@op("_join_heads", internal=True, shape=_join_shape, fresh=True)
def join_heads(*data: Tensor, heads: int, parts: int, first: int) -> Tensor:
    """Return the projection that has these parts from number `first` on, and zeros for the others."""
    stack, length, size = data[0].shape
    filled = [torch.zeros_like(data[0])] * parts if len(data) < parts else []
    filled[first : first + len(data)] = data
    return torch.stack([each.transpose(0, 1) for each in filled], 2).reshape(
        length, stack // heads, heads * parts * size
    )


@split_heads.gradient("data")
def _(grad: Value, heads: int, parts: int, part: int) -> Value:
    return join_heads(grad, heads=heads, parts=parts, first=part)


@join_heads.gradient("data")
def _(grad: Value, data: list[Spec], heads: int, parts: int, first: int) -> list[Value]:
    return [split_heads(grad, heads=heads, parts=parts, part=first + offset) for offset in range(len(data))]


# Scores: queries times keys, over the square root of their size.


def scores(multiply: Multiply, inputs: Sequence[Tensor], heads: int) -> Tensor:
    """Return the scores of one projection of three parts, or of the queries and a projection of two."""
    if len(inputs) == 1:
        queries, keys = (split_heads.kernel(inputs[0], heads=heads, parts=3, part=part) for part in (0, 1))
    else:
        queries, keys = (split_heads.kernel(each, heads=heads, parts=at + 1, part=0) for at, each in enumerate(inputs))
    return multiply(div_sqrt_dim.kernel(queries), keys.mT)


def _scores_gradients(grad: Value, queries: Value, keys: Value) -> tuple[Value, Value]:
    scale = queries.shape[-1] ** -0.5
    return matmul(grad, keys) * scale, matmul(grad, queries, transpose_a=True) * scale


def _self_scores_shape(queries_keys_values: Slot, out: Slot, heads: int) -> None:
    stack, length, _ = _part_shape(queries_keys_values, heads, 3)
    out.has_shape((stack, length, length))


@op("_contrib_interleaved_matmul_selfatt_qk", shape=_self_scores_shape, **_PRODUCT)
def self_scores(queries_keys_values: Tensor, *, heads: int) -> Tensor:
    """Return the scaled scores of self-attention, as `(batch * heads, length, length)`.

    The input is `(length, batch, heads * 3 * size)`, with each head's query, key and value side by side.
    """
    return scores(torch.bmm, [queries_keys_values], heads)


@self_scores.gradient("queries_keys_values")
def _(grad: Value, queries_keys_values: Value, heads: int) -> Value:
    queries, keys = (split_heads(queries_keys_values, heads=heads, parts=3, part=part) for part in (0, 1))
    return join_heads(*_scores_gradients(grad, queries, keys), heads=heads, parts=3, first=0)


def _cross_scores_shape(queries: Slot, keys_values: Slot, out: Slot, heads: int) -> None:
    stack, length, _ = _part_shape(queries, heads, 1)
    keys_values.has_shape((UNKNOWN, queries.shape[1], 2 * queries.shape[2]))
    out.has_shape((stack, length, keys_values.shape[0]))


@op("_contrib_interleaved_matmul_encdec_qk", shape=_cross_scores_shape, **_PRODUCT)
def cross_scores(queries: Tensor, keys_values: Tensor, *, heads: int) -> Tensor:
    """Return the scaled scores of a decoder's attention to an encoder, as `(batch * heads, queries, keys)`.

    The inputs are `(queries, batch, heads * size)` and `(keys, batch, heads * 2 * size)`.
    """
    return scores(torch.bmm, [queries, keys_values], heads)


@cross_scores.gradient("queries", "keys_values")
def _(grad: Value, queries: Value, keys_values: Value, heads: int) -> tuple[Value, Value]:
    keys = split_heads(keys_values, heads=heads, parts=2, part=0)
    of_queries, of_keys = _scores_gradients(grad, split_heads(queries, heads=heads, parts=1, part=0), keys)
    return join_heads(of_queries, heads=heads, parts=1, first=0), join_heads(of_keys, heads=heads, parts=2, first=0)


# Context: attention weights times values, which are always the last part.


def _context_shape(projection: Slot, attention: Slot, out: Slot, heads: int, parts: int) -> None:
    stack, length, size = _part_shape(projection, heads, parts)
    attention.has_shape((stack, UNKNOWN, length))
    out.has_shape((attention.shape[1], projection.shape[1], heads * size))


def context(multiply: Multiply, projection: Tensor, attention: Tensor, heads: int, parts: int) -> Tensor:
    """Weigh the last part of a projection."""
    values = split_heads.kernel(projection, heads=heads, parts=parts, part=parts - 1)
    return join_heads.kernel(multiply(attention, values), heads=heads, parts=1, first=0)


def _context_gradients(grad: Value, projection: Value, attention: Value, heads: int, parts: int) -> tuple[Value, Value]:
    grad = split_heads(grad, heads=heads, parts=1, part=0)
    values = split_heads(projection, heads=heads, parts=parts, part=parts - 1)
    of_values = matmul(attention, grad, transpose_a=True)
    return join_heads(of_values, heads=heads, parts=parts, first=parts - 1), matmul(grad, values, transpose_b=True)


@op(
    "_contrib_interleaved_matmul_selfatt_valatt",
    shape=lambda inputs, attention, out, heads: _context_shape(inputs[0], attention, out, heads, 3),
    **_PRODUCT,
)
def self_context(queries_keys_values: Tensor, attention: Tensor, *, heads: int) -> Tensor:
    """Weigh the values by `attention`, which is shaped like the scores. Return `(length, batch, heads * size)`."""
    return context(torch.bmm, queries_keys_values, attention, heads, 3)


@self_context.gradient("queries_keys_values", "attention")
def _(grad: Value, queries_keys_values: Value, attention: Value, heads: int) -> tuple[Value, Value]:
    return _context_gradients(grad, queries_keys_values, attention, heads, 3)


@op(
    "_contrib_interleaved_matmul_encdec_valatt",
    shape=lambda keys_values, attention, out, heads: _context_shape(keys_values, attention, out, heads, 2),
    **_PRODUCT,
)
def cross_context(keys_values: Tensor, attention: Tensor, *, heads: int) -> Tensor:
    """Weigh the values by `attention`, which is shaped like the scores. Return `(queries, batch, heads * size)`."""
    return context(torch.bmm, keys_values, attention, heads, 2)


@cross_context.gradient("keys_values", "attention")
def _(grad: Value, keys_values: Value, attention: Value, heads: int) -> tuple[Value, Value]:
    return _context_gradients(grad, keys_values, attention, heads, 2)


def _div_sqrt_dim_shape(data: Slot, out: Slot) -> None:
    same_shape(data, out)
    check_min_ndim(data, 1)


@op("_contrib_div_sqrt_dim", shape=_div_sqrt_dim_shape, fresh=True)
def div_sqrt_dim(data: Tensor) -> Tensor:
    """Divide by the square root of the last axis's size."""
    size = data.shape[-1]  # In an export it may be a symbol, which `math` would replace by the example's number.
    return data / (math.sqrt(size) if isinstance(size, int) else torch.scalar_tensor(size, dtype=torch.float64).sqrt())


div_sqrt_dim.gradient("data")(lambda grad: div_sqrt_dim(grad))
