"""Sums, extremes and moments over axes."""

from collections.abc import Sequence
from typing import Any

from mxnet.numpy._calls import Operand, apply, like_an_operator

__all__ = [
    "all", "amax", "amin", "any", "argmax", "argmin", "cumsum", "max", "mean", "min", "prod", "product", "sometrue",
    "std", "sum", "var",
]  # fmt: skip

Axes = int | Sequence[int] | None


@like_an_operator
def sum(
    a: Operand,
    axis: Axes = None,
    dtype: Any = None,
    keepdims: bool = False,
    initial: float | None = None,
    out: Operand | None = None,
) -> Any:
    """Return the sum over some axes, or over all. It has the dtype of `a`, but int64 for booleans."""
    return apply("_np_sum", a, axis=axis, dtype=dtype, keepdims=keepdims, initial=initial, out=out)


@like_an_operator
def prod(
    a: Operand,
    axis: Axes = None,
    dtype: Any = None,
    out: Operand | None = None,
    keepdims: bool = False,
    initial: float | None = None,
) -> Any:
    """Return the product over some axes, or over all. It has the dtype of `a`, but int64 for booleans."""
    return apply("_np_prod", a, axis=axis, dtype=dtype, keepdims=keepdims, initial=initial, out=out)


@like_an_operator
def cumsum(a: Operand, axis: int | None = None, dtype: Any = None, out: Operand | None = None) -> Any:
    """Return the running sums along an axis, or along the flattened array."""
    return apply("_np_cumsum", a, axis=axis, dtype=dtype, out=out)


def mean(a: Operand, axis: Axes = None, dtype: Any = None, out: Operand | None = None, keepdims: bool = False) -> Any:
    """Return the mean over some axes, or over all. That of integers is a float32."""
    return apply("_npi_mean", a, axis=axis, dtype=dtype, keepdims=keepdims, out=out)


def var(
    a: Operand, axis: Axes = None, dtype: Any = None, out: Operand | None = None, ddof: int = 0, keepdims: bool = False
) -> Any:
    """Return the variance over some axes, or over all. The divisor is the number of elements less `ddof`."""
    return apply("_npi_var", a, axis=axis, dtype=dtype, ddof=ddof, keepdims=keepdims, out=out)


def std(
    a: Operand, axis: Axes = None, dtype: Any = None, out: Operand | None = None, ddof: int = 0, keepdims: bool = False
) -> Any:
    """Return the square root of `var`."""
    return apply("_npi_std", a, axis=axis, dtype=dtype, ddof=ddof, keepdims=keepdims, out=out)


@like_an_operator
def max(a: Operand, axis: Axes = None, keepdims: bool = False, out: Operand | None = None) -> Any:
    """Return the largest element over some axes, or over all."""
    return apply("_np_max", a, axis=axis, keepdims=keepdims, out=out)


@like_an_operator
def min(a: Operand, axis: Axes = None, keepdims: bool = False, out: Operand | None = None) -> Any:
    """Return the smallest element over some axes, or over all."""
    return apply("_np_min", a, axis=axis, keepdims=keepdims, out=out)


@like_an_operator
def all(a: Operand, axis: Axes = None, keepdims: bool = False, out: Operand | None = None) -> Any:
    """Return whether no element is zero, over some axes or over all."""
    return apply("_np_all", a, axis=axis, keepdims=keepdims, out=out)


@like_an_operator
def any(a: Operand, axis: Axes = None, keepdims: bool = False, out: Operand | None = None) -> Any:
    """Return whether some element is not zero, over some axes or over all."""
    return apply("_np_any", a, axis=axis, keepdims=keepdims, out=out)


def argmax(a: Operand, axis: int | None = None, out: Operand | None = None) -> Any:
    """Return the position of the first largest element along an axis, or in the flattened array."""
    return apply("_npi_argmax", a, axis=axis, keepdims=False, out=out)


def argmin(a: Operand, axis: int | None = None, out: Operand | None = None) -> Any:
    """Return the position of the first smallest element along an axis, or in the flattened array."""
    return apply("_npi_argmin", a, axis=axis, keepdims=False, out=out)


amax, amin, product, sometrue = max, min, prod, any
