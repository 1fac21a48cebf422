"""The functions of `mx.np` that have no form for symbols."""

from typing import Any

import numpy as onp

from mxnet import _dtypes
from mxnet.context import Context, _device_of
from mxnet.ndarray.ndarray import NDArray
from mxnet.numpy.multiarray import ndarray
from relight._core.array import Array

__all__ = ["array"]


def array(object: Any, dtype: Any = None, ctx: Context | None = None) -> ndarray:
    """Copy anything array-like. The dtype is float32 unless it is given, or the source is an array."""
    if dtype is None and isinstance(object, NDArray | onp.ndarray | onp.generic):
        dtype = object.dtype
    return ndarray(Array.from_numpy(object, _dtypes.to_engine(dtype), _device_of(ctx)))
