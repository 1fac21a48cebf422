"""NumPy's products. All but `einsum` are matrix products of rearranged operands, and so are their gradients."""

import functools
import math
import re
from collections import Counter
from typing import NamedTuple

import torch
from torch import Tensor

from relight._core.ops.operator import op
from relight._core.ops.value import Value
from relight._core.types.errors import ArgumentError, ShapeError
from relight._core.types.shapes import UNKNOWN, Shape, broadcast_shapes, normalize_axes
from relight._core.types.specs import MAX_RANK, Slot, Spec
from relight._ops.internal.casts import broadcast, reshaped
from relight._ops.internal.derived import derive_gradient
from relight._ops.linalg.products import matmul, multiply
from relight._ops.numpy.binary import as_dtype_of, common_dtype, promoted_dtype
from relight._ops.tensor.layout import inverse_order, transpose

_product = functools.partial(op, dtype=promoted_dtype, widen="on_cpu", needs_blas=True, fresh=True)


class _Summed(NamedTuple):
    """The axes of each operand that are paired off and summed over."""

    a: Shape
    b: Shape


def _given_axes(a: Slot | Spec, b: Slot | Spec, a_axes_summed: Shape, b_axes_summed: Shape) -> _Summed:
    if not (a.ndim and b.ndim):  # A number just scales the other operand.
        return _Summed((), ())
    if len(a_axes_summed) != len(b_axes_summed):
        raise ShapeError(f"the axes {a_axes_summed} of a and {b_axes_summed} of b cannot be paired off.")
    return _Summed(normalize_axes(a_axes_summed, a.ndim), normalize_axes(b_axes_summed, b.ndim))


def _adjacent_axes(a: Slot | Spec, b: Slot | Spec, axes: int) -> _Summed:
    if axes < 0:
        raise ArgumentError(f"axes must not be negative, but is {axes}.")
    if axes > MAX_RANK:
        raise ArgumentError(f"axes is {axes}, but no array has so many.")
    return _given_axes(a, b, tuple(range(-axes, 0)), tuple(range(axes)))


def _dot_axes(a: Slot | Spec, b: Slot | Spec) -> _Summed:
    return _given_axes(a, b, (-1,), (max(b.ndim - 2, 0),))


def _free(ndim: int, summed: Shape) -> Shape:
    return tuple(axis for axis in range(ndim) if axis not in summed)


def _sizes(shape: Shape, axes: Shape) -> Shape:
    return tuple(shape[axis] for axis in axes)


def _pair_off(a: Slot, b: Slot, summed: _Summed) -> None:
    """State that the axes which are summed over have the same sizes in both operands."""
    left, right = _sizes(a.shape, summed.a), _sizes(b.shape, summed.b)
    if any(first != second for first, second in zip(left, right, strict=True)):
        raise ShapeError(f"the axes that are summed over have sizes {left} in a, but {right} in b.")
    for slot, axes, sizes in (a, summed.a, right), (b, summed.b, left):
        slot.has_shape(tuple(sizes[axes.index(axis)] if axis in axes else UNKNOWN for axis in range(slot.ndim)))


def _contracted_shape(a: Slot, b: Slot, out: Slot, summed: _Summed) -> None:
    _pair_off(a, b, summed)
    out.has_shape(_sizes(a.shape, _free(a.ndim, summed.a)) + _sizes(b.shape, _free(b.ndim, summed.b)))


def _alike(*tensors: Tensor) -> list[Tensor]:
    dtype = functools.reduce(torch.promote_types, [tensor.dtype for tensor in tensors])
    return [tensor.to(dtype) for tensor in tensors]


def _contract(a: Tensor, b: Tensor, summed: _Summed) -> Tensor:
    a, b = _alike(a, b)
    contracted: Tensor = torch.tensordot(a, b, summed)
    return contracted


@_product(
    "_npi_tensordot",
    shape=lambda a, b, out, a_axes_summed, b_axes_summed: _contracted_shape(
        a, b, out, _given_axes(a, b, a_axes_summed, b_axes_summed)
    ),
    derived={"summed": _given_axes},
)
def tensordot(a: Tensor, b: Tensor, *, a_axes_summed: Shape, b_axes_summed: Shape, summed: _Summed) -> Tensor:
    """Sum products over pairs of axes."""
    return _contract(a, b, summed)


@_product(
    "_npi_tensordot_int_axes",
    shape=lambda a, b, out, axes: _contracted_shape(a, b, out, _adjacent_axes(a, b, axes)),
    derived={"summed": _adjacent_axes},
)
def tensordot_adjacent(a: Tensor, b: Tensor, *, axes: int, summed: _Summed) -> Tensor:
    """Sum products over the last `axes` axes of `a` and the first of `b`."""
    return _contract(a, b, summed)


@_product(
    "_np_dot", shape=lambda a, b, out: _contracted_shape(a, b, out, _dot_axes(a, b)), derived={"summed": _dot_axes}
)
def np_dot(a: Tensor, b: Tensor, *, summed: _Summed) -> Tensor:
    """Sum products over the last axis of `a`, and the last but one or the only axis of `b`."""
    return multiply(*_alike(a, b)) if a.ndim and b.ndim in (1, 2) else _contract(a, b, summed)


def _matmul_shape(a: Slot, b: Slot, out: Slot) -> None:
    if not (a.ndim and b.ndim):
        raise ShapeError("a and b need at least one axis. Use * to multiply by a number.")
    _pair_off(a, b, _dot_axes(a, b))
    columns = b.shape[-1:] if b.ndim > 1 else ()
    out.has_shape(broadcast_shapes(a.shape[:-2], b.shape[:-2]) + a.shape[-2:-1] + columns)


@_product("_npi_matmul", shape=_matmul_shape, derived={"summed": _dot_axes})
def np_matmul(a: Tensor, b: Tensor) -> Tensor:
    """Multiply stacks of matrices, which broadcast. A vector is a row on the left, and a column on the right."""
    return multiply(*_alike(a, b))


def _reordered(value: Value, order: Shape) -> Value:
    return value if order == tuple(range(value.ndim)) else transpose(value, axes=order)


def _as_matrix(value: Value, rows: Shape, columns: Shape) -> Value:
    shape = math.prod(_sizes(value.shape, rows)), math.prod(_sizes(value.shape, columns))
    return reshaped(_reordered(value, rows + columns), shape)


def _from_matrix(matrix: Value, spec: Spec, order: Shape) -> Value:
    return _reordered(reshaped(matrix, _sizes(spec.shape, order)), inverse_order(order))


def _out_grad_matrix(grad: Value, row_axes: int) -> Value:
    return reshaped(grad, (math.prod(grad.shape[:row_axes]), math.prod(grad.shape[row_axes:])))


@tensordot.gradient("a")
@tensordot_adjacent.gradient("a")
@np_dot.gradient("a")
@np_matmul.gradient("a", when=lambda b: b.ndim <= 2)
def _(grad: Value, a: Spec, b: Value, summed: _Summed) -> Value:
    free = _free(a.ndim, summed.a)
    right = _as_matrix(as_dtype_of(grad, b), summed.b, _free(b.ndim, summed.b))
    return _from_matrix(matmul(_out_grad_matrix(grad, len(free)), right, transpose_b=True), a, free + summed.a)


@tensordot.gradient("b")
@tensordot_adjacent.gradient("b")
@np_dot.gradient("b")
@np_matmul.gradient("b", when=lambda b: b.ndim <= 2)
def _(grad: Value, a: Value, b: Spec, summed: _Summed) -> Value:
    free = _free(a.ndim, summed.a)
    product = matmul(
        _as_matrix(as_dtype_of(grad, a), free, summed.a), _out_grad_matrix(grad, len(free)), transpose_a=True
    )
    return _from_matrix(product, b, summed.b + _free(b.ndim, summed.b))


def _stack_for(out_grad: Value, operand: Value) -> Value:
    """Return an operand with a matrix for each of those in `out_grad`. A vector becomes a row."""
    return broadcast(as_dtype_of(out_grad, operand), out_grad.shape[:-2] + (1, *operand.shape)[-2:])


def _with_rows(grad: Value, a_ndim: int) -> Value:
    return grad if a_ndim > 1 else reshaped(grad, (*grad.shape[:-1], 1, grad.shape[-1]))


@np_matmul.gradient("a", when=lambda b: b.ndim > 2)
def _(grad: Value, a: Spec, b: Value) -> Value:
    out_grad = _with_rows(grad, a.ndim)
    return matmul(out_grad, _stack_for(out_grad, b), transpose_b=True)


@np_matmul.gradient("b", when=lambda b: b.ndim > 2)
def _(grad: Value, a: Value) -> Value:
    out_grad = _with_rows(grad, a.ndim)
    return matmul(_stack_for(out_grad, a), out_grad, transpose_a=True)


_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


def _term(text: str) -> tuple[str, bool, str]:
    """Return the letters before an ellipsis, whether there is one, and the letters after it."""
    match = _TERM.fullmatch(text)
    if match is None:
        raise ArgumentError(f"the subscripts {text!r:.100} must be letters, with at most one '...' among them.")
    return match[1], bool(match[2]), match[3]


def _einsum_shape(data: list[Slot], out: Slot, subscripts: str) -> None:
    given, arrow, wanted = subscripts.replace(" ", "").partition("->")
    terms = given.split(",")
    if len(terms) != len(data):
        raise ArgumentError(f"the subscripts describe {len(terms)} operands, but there are {len(data)}.")
    sizes: dict[str, Shape] = {}
    batch: Shape = ()
    for term, slot in zip(terms, data, strict=True):
        out_grad, has_ellipsis, tail = _term(term)
        shape, end = slot.known_shape, slot.ndim - len(tail)
        if end < len(out_grad) or (end > len(out_grad) and not has_ellipsis):
            raise ShapeError(f"the subscripts {term!r} do not fit {slot.name}, which has {slot.ndim} axes.")
        batch = broadcast_shapes(batch, shape[len(out_grad) : end])
        for letter, size in zip(out_grad + tail, shape[: len(out_grad)] + shape[end:], strict=True):
            (before,) = sizes.get(letter, (1,))
            if before != size and 1 not in (before, size):
                raise ShapeError(f"the subscript {letter!r} stands for the sizes {before} and {size}.")
            sizes[letter] = broadcast_shapes((before,), (size,))
    lone = sorted(letter for letter, count in Counter(given).items() if count == 1 and letter in sizes)
    out_grad, has_ellipsis, tail = _term(wanted) if arrow else ("", True, "".join(lone))
    if len(sizes.keys() & set(out_grad + tail)) < len(out_grad + tail) or (batch and not has_ellipsis):
        raise ArgumentError(
            f"the output {wanted!r} may name each of the operands' subscripts once, and needs any '...'."
        )
    out.has_shape((*(sizes[letter][0] for letter in out_grad), *batch, *(sizes[letter][0] for letter in tail)))


def _einsum_dtype(data: list[Slot], out: Slot) -> None:
    out.has_dtype(functools.reduce(common_dtype, [slot.dtype for slot in data]))


@op("_npi_einsum", shape=_einsum_shape, dtype=_einsum_dtype, counted_by="num_args", widen="on_cpu", needs_blas=True)
def einsum(*data: Tensor, subscripts: str = "", optimize: int = 0) -> Tensor:
    """Sum products as Einstein's notation describes. `optimize` is only a hint."""
    return torch.einsum(subscripts.replace(" ", ""), *_alike(*data))


derive_gradient(einsum, "data")
