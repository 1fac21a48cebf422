"""Averages, percentiles, counts, differences and polynomials."""

from collections.abc import Sequence
from typing import Any

import numpy as onp

from mxnet.numpy._arrays import array
from mxnet.numpy._calls import Operand, apply, is_operand, is_symbolic
from mxnet.numpy._functions.elementwise import is_number, multiply
from mxnet.numpy._functions.reductions import Axes

__all__ = ["average", "bincount", "diff", "ediff1d", "histogram", "median", "percentile", "polyval", "quantile"]


def _beside(model: Any, values: Any, dtype: Any) -> Any:
    """Return values as an array on the device of another. Numbers, arrays and `None` stay as they are."""
    if values is None or is_number(values) or is_operand(values):
        return values
    if is_symbolic(model):
        raise TypeError(f"a graph cannot hold a {type(values).__name__} of values; pass them as an input.")
    return array(values, dtype=dtype or model.dtype, ctx=model.ctx)


def average(
    a: Operand, axis: Axes = None, weights: Operand | None = None, returned: bool = False, out: Operand | None = None
) -> Any:
    """Return the weighted mean over some axes and, with `returned`, the sum of the weights.

    The weights have the shape of `a`, or are a vector along its one `axis`.
    """
    return apply("_npi_average", a, weights, axis=axis, returned=returned, weighted=weights is not None, out=out)


def percentile(
    a: Operand,
    q: Any,
    axis: Axes = None,
    out: Operand | None = None,
    overwrite_input: bool | None = None,
    interpolation: str = "linear",
    keepdims: bool = False,
) -> Any:
    """Return the percentiles `q`, from 0 to 100, over some axes. The axes of `q` come first.

    `interpolation` is "linear", "lower", "higher", "midpoint" or "nearest". `overwrite_input` is only a hint.
    """
    q, scalar = (None, q) if is_number(q) else (_beside(a, q, "float64"), None)
    return apply(
        "_npi_percentile", a, q, axis=axis, interpolation=interpolation, keepdims=keepdims, q_scalar=scalar, out=out
    )


def quantile(
    a: Operand,
    q: Any,
    axis: Axes = None,
    out: Operand | None = None,
    overwrite_input: bool | None = None,
    interpolation: str = "linear",
    keepdims: bool = False,
) -> Any:
    """Return the quantiles `q`, from 0 to 1. Otherwise this is `percentile`."""
    return percentile(a, multiply(_beside(a, q, "float64"), 100), axis, out, overwrite_input, interpolation, keepdims)


def median(
    a: Operand,
    axis: Axes = None,
    out: Operand | None = None,
    overwrite_input: bool | None = None,
    keepdims: bool = False,
) -> Any:
    """Return the median over some axes, or over all."""
    return percentile(a, 50, axis, out, overwrite_input, keepdims=keepdims)


def histogram(
    a: Any,
    bins: Any = 10,
    range: Sequence[float] | None = None,
    normed: bool | None = None,
    weights: Operand | None = None,
    density: bool | None = None,
) -> Any:
    """Return how many elements fall in each bin, and the bins' edges.

    `bins` holds the edges, or is the number of equal parts into which they divide `range`.
    """
    if normed or density or weights is not None or isinstance(bins, str):
        raise NotImplementedError("histogram does not support normed, density, weights or a rule's name for bins.")
    if not is_number(bins):
        return apply("_npi_histogram", a, _beside(a, bins, "float64"))
    if range is None:
        if is_symbolic(a):
            raise NotImplementedError("in a graph, histogram needs a range.")
        range = (a.min().item(), a.max().item()) if a.size else (0, 1)
    return apply("_npi_histogram", a, bin_cnt=bins, range=range)


def bincount(x: Operand, weights: Operand | None = None, minlength: int = 0) -> Any:
    """Return how often each number from zero up occurs in a vector, or the sum of its weights."""
    if minlength < 0:
        raise ValueError(f"minlength must not be negative, but is {minlength}.")
    return apply("_npi_bincount", x, weights, minlength=minlength, has_weights=weights is not None)


def diff(a: Operand, n: int = 1, axis: int = -1, prepend: None = None, append: None = None) -> Any:
    """Return the differences of neighbours along an axis, taken `n` times."""
    if prepend is not None or append is not None:
        raise NotImplementedError("diff does not support prepend or append; concatenate first.")
    return apply("_npi_diff", a, n=n, axis=axis)


def ediff1d(ary: Operand, to_end: Any = None, to_begin: Any = None) -> Any:
    """Return the differences of neighbours in the flattened array, after `to_begin` and before `to_end`."""
    ends = {"begin": _beside(ary, to_begin, None), "end": _beside(ary, to_end, None)}
    given = {f"to_{side}_arr_given": is_operand(end) for side, end in ends.items()}
    scalars = {f"to_{side}_scalar": None if is_operand(end) else end for side, end in ends.items()}
    return apply("_npi_ediff1d", ary, *filter(is_operand, ends.values()), **given, **scalars)


def polyval(p: Any, x: Any) -> Any:
    """Evaluate at `x` the polynomial whose coefficients are `p`, from the highest power down."""
    return apply("_npi_polyval", p, x) if is_operand(p) or is_operand(x) else onp.polyval(p, x)
