"""Products of vectors, matrices and tensors."""

from typing import Any

import numpy as onp

from mxnet.numpy._calls import Operand, apply, like_an_operator
from mxnet.numpy._functions.shapes import as_tuple, ravel

__all__ = ["dot", "einsum", "inner", "matmul", "outer", "tensordot", "vdot"]


@like_an_operator
def dot(a: Operand, b: Operand, out: Operand | None = None) -> Any:
    """Sum products over the last axis of `a`, and the last but one or the only axis of `b`."""
    return apply("_np_dot", a, b, out=out)


def matmul(a: Operand, b: Operand, out: Operand | None = None) -> Any:
    """Multiply stacks of matrices, which broadcast. A vector is a row on the left, and a column on the right."""
    return apply("_npi_matmul", a, b, out=out)


def tensordot(a: Operand, b: Operand, axes: Any = 2) -> Any:
    """Sum products over the last `axes` axes of `a` and the first of `b`, or over two lists of axes."""
    if onp.isscalar(axes):
        return apply("_npi_tensordot_int_axes", a, b, axes=axes)
    if len(axes) != 2:
        raise ValueError(f"axes must be a number, or the axes of a and those of b, not {axes!r}.")
    return apply("_npi_tensordot", a, b, a_axes_summed=as_tuple(axes[0]), b_axes_summed=as_tuple(axes[1]))


def inner(a: Operand, b: Operand) -> Any:
    """Sum products over the last axis of each array."""
    return tensordot(a, b, (-1, -1))


def outer(a: Operand, b: Operand) -> Any:
    """Multiply each element of `a` by each of `b`, in a matrix."""
    return tensordot(ravel(a), ravel(b), 0)


def vdot(a: Operand, b: Operand) -> Any:
    """Sum the products of the flattened arrays."""
    return tensordot(ravel(a), ravel(b), 1)


def einsum(subscripts: str, /, *operands: Operand, out: Operand | None = None, optimize: bool | str = False) -> Any:
    """Sum products as Einstein's notation describes, as in `einsum("ij,jk->ik", a, b)`. `optimize` is only a hint."""
    if not isinstance(subscripts, str):
        raise NotImplementedError("the subscripts must come first, in a string.")
    return apply("_npi_einsum", *operands, subscripts=subscripts, optimize=int(bool(optimize)), out=out)
