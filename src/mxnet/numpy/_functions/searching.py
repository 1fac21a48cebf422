"""Sorting and searching."""

from collections.abc import Sequence
from typing import Any

import numpy as onp

from mxnet.numpy._calls import Operand, apply, apply_many, is_operand, is_symbolic
from mxnet.numpy._functions.elementwise import is_number, plain

__all__ = ["argsort", "nonzero", "sort", "unique", "unravel_index", "where"]


def _check_no_fields(order: Any) -> None:
    if order is not None:
        raise NotImplementedError("order names the fields of a structured array, and mx.np has none.")


def sort(a: Operand, axis: int | None = -1, kind: str | None = None, order: None = None) -> Any:
    """Sort along an axis, or sort the flattened array. The sort is stable, so `kind` is only a hint."""
    _check_no_fields(order)
    return apply("_npi_sort", a, axis=axis, is_ascend=True)


def argsort(a: Operand, axis: int | None = -1, kind: str | None = None, order: None = None) -> Any:
    """Return the positions in which `sort` takes the elements."""
    _check_no_fields(order)
    return apply("_npi_argsort", a, axis=axis, is_ascend=True, dtype="int64")


def unique(
    ar: Operand,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
) -> Any:
    """Return the distinct elements, or slices along an axis, in ascending order.

    On request, also return where each first occurs, which of them each original is, and how often each occurs.
    """
    flags = {"return_index": return_index, "return_inverse": return_inverse, "return_counts": return_counts}
    found = apply_many("_npi_unique", ar, **flags, axis=axis)
    return tuple(found) if len(found) > 1 else found[0]


def nonzero(a: Operand) -> tuple[Any, ...]:
    """Return the positions of the elements that are not zero, as a vector for each axis."""
    if is_symbolic(a):
        raise NotImplementedError("a symbol does not know how many axes it has; use npx.nonzero.")
    return tuple(apply("_np_transpose", apply("_npi_nonzero", a)))


def where(condition: Any, x: Any = None, y: Any = None) -> Any:
    """Choose from `x` where `condition` holds, and from `y` elsewhere. Without those two, this is `nonzero`."""
    if x is None and y is None:
        return nonzero(condition)
    if x is None or y is None:
        raise ValueError("give both x and y, or neither.")
    if is_number(condition):
        return x if condition else y
    if is_number(x) and is_number(y):
        return apply("_npi_where_scalar2", condition, x=float(x), y=float(y))
    if is_number(x):
        return apply("_npi_where_lscalar", condition, y, scalar=plain(x))
    if is_number(y):
        return apply("_npi_where_rscalar", condition, x, scalar=plain(y))
    return apply("_npi_where", condition, x, y)


def unravel_index(indices: Any, shape: int | Sequence[int], order: str = "C") -> Any:
    """Turn positions in a flattened array into an array of positions for each axis. A symbol stacks those."""
    if order != "C":
        raise NotImplementedError(f"only order='C' is supported, not {order!r}.")
    if not is_operand(indices):
        return onp.unravel_index(indices, shape)
    stacked = apply("_unravel_index", indices, shape=shape)
    return stacked if is_symbolic(indices) else tuple(stacked)
