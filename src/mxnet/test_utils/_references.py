"""Small NumPy computations from which tests build their expected values."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mxnet.test_utils._comparison import Values, checkShapes

__all__ = ["assign_each", "assign_each2", "collapse_sum_like", "np_reduce"]


def assign_each(the_input: Values, function: Callable[[Any], Any] | None) -> Values:
    """Return a function of each element, in float64. Without a function, return a copy."""
    return _mapped(function, the_input)


def assign_each2(input1: Values, input2: Values, function: Callable[[Any, Any], Any] | None) -> Values:
    """Return a function of each pair of elements, in float64. Without a function, return a copy of `input1`."""
    if function is not None:
        checkShapes(input1, input2)
    return _mapped(function, input1, input2)


def np_reduce(
    dat: Values, axis: int | Sequence[int] | None, keepdims: bool, numpy_reduce_func: Callable[..., Any]
) -> Any:
    """Reduce over several axes, or all, with a function that takes one `axis` at a time."""
    axes = sorted(int(each) % dat.ndim for each in (range(dat.ndim) if axis is None else np.ravel(axis)))
    for each in axes[::-1]:
        dat = numpy_reduce_func(dat, axis=each)
    return np.expand_dims(dat, axes) if keepdims else dat


def collapse_sum_like(a: Values, shape: Sequence[int]) -> Values:
    """Sum an array over the axes along which `shape` was broadcast to it."""
    padded = (1,) * (a.ndim - len(shape)) + tuple(shape)
    if a.size == 0 or 0 in padded:
        return np.zeros(shape, a.dtype)
    if len(padded) > a.ndim or any(size not in (1, full) for size, full in zip(padded, a.shape, strict=True)):
        raise AssertionError(f"the shape {tuple(shape)} does not broadcast to {a.shape}.")
    return np.reshape(a.sum(tuple(axis for axis, size in enumerate(padded) if size == 1)), shape)


def _mapped(function: Callable[..., Any] | None, *arrays: Values) -> Values:
    if function is None:
        return np.array(arrays[0])
    results = map(function, *(np.ravel(array) for array in arrays))
    return np.fromiter(results, np.float64).reshape(np.shape(arrays[0]))
