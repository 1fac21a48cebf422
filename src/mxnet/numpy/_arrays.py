"""The functions of `mx.np` that have no form for symbols."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as onp

from mxnet import _dtypes
from mxnet.context import Context, _device_of
from mxnet.ndarray.ndarray import NDArray, _parse_shape
from mxnet.numpy._calls import apply
from mxnet.numpy._checks import check_order
from mxnet.numpy.multiarray import ndarray
from relight._engine import Array, Spec

__all__ = [
    "array",
    "empty",
    "may_share_memory",
    "ndim",
    "shape",
    "shares_memory",
    "size",
]


def array(object: Any, dtype: Any = None, ctx: Context | None = None) -> ndarray:
    """Copy anything array-like. The dtype is float32, unless it is given or the source has one."""
    if dtype is None:
        dtype = getattr(object, "dtype", None)
        dtype = dtype.newbyteorder("=") if isinstance(dtype, onp.dtype) else dtype
    if isinstance(object, ndarray):
        return object.astype(dtype).as_in_ctx(Context(*_device_of(ctx)))
    if isinstance(object, NDArray):
        raise ValueError("np.array does not take an NDArray; convert it with as_np_ndarray(), which needs no copy.")
    if object is None:  # NumPy would make it NaN.
        raise TypeError("cannot make an array from None.")
    try:
        return ndarray(Array.from_numpy(object, _dtypes.to_engine(dtype), _device_of(ctx)))
    except ValueError as error:
        raise TypeError(f"cannot make an array from this {type(object).__name__}: {error}") from None


def empty(
    shape: int | Sequence[int], dtype: Any = onp.float32, order: str = "C", ctx: Context | None = None
) -> ndarray:
    """Return an array whose values have not been set."""
    check_order(order)
    return ndarray(Array.empty(Spec(_parse_shape(shape), _dtypes.to_engine(dtype), _device_of(ctx))))


def shape(a: Any) -> tuple[int, ...]:
    """Return the size of each axis of anything array-like."""
    return a.shape if isinstance(a, NDArray) else onp.shape(a)


def ndim(a: Any) -> int:
    """Return the number of axes of anything array-like."""
    return len(shape(a))


def size(a: Any, axis: int | None = None) -> int:
    """Return the number of elements, or the size of one axis."""
    return math.prod(shape(a)) if axis is None else shape(a)[axis]


def shares_memory(a: ndarray, b: ndarray, max_work: int | None = None) -> bool:
    """Return whether two arrays overlap. The answer is always exact and quick, so `max_work` is only a hint."""
    return apply("_npi_share_memory", a, b).item()


may_share_memory = shares_memory
