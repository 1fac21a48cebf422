"""ONNX's element types, by NumPy's names for them, and the dtypes that hold them.

The engine has no 16-bit integers and no wide unsigned ones. Those are held in a wider or a signed dtype, and each
result is wrapped into its own type's range.
"""

import functools
from typing import Any

import numpy as np

from relight._core.ops.registry import get
from relight._core.ops.value import Value
from relight._core.runtime.array import Array
from relight._core.types import dtypes
from relight._core.types.devices import CPU, Device
from relight._core.types.dtypes import DType
from relight._core.types.errors import UnsupportedError
from relight._ops.internal.casts import in_dtype
from relight._ops.numpy.binary import common_dtype

_HOLDERS = {
    **{dtype.name: dtype for dtype in dtypes.ALL if dtype is not dtypes.bfloat16},
    **dict.fromkeys(["int16", "uint16"], dtypes.int32),
    **dict.fromkeys(["uint32", "uint64"], dtypes.int64),
}
_WRAPPED = "int16", "uint16", "uint32"


def holder_of(name: str) -> DType:
    """Return the dtype of the arrays that hold a type."""
    if name not in _HOLDERS:
        raise UnsupportedError(f"the element type {name!r:.40} is not supported.")
    return _HOLDERS[name]


def held(values: np.ndarray[Any, Any], device: Device = CPU) -> Array:
    """Return a copy of some values as an array."""
    return Array.from_numpy(values, holder_of(values.dtype.name), device)


def converted(x: Value, name: str) -> Value:
    """Cast to one of ONNX's types. Integers outside its range wrap round."""
    if name not in _WRAPPED:
        return in_dtype(x, holder_of(name))
    limits = np.iinfo(name)
    shifted = in_dtype(x, dtypes.int64) - int(limits.min)
    x = get("_npi_bitwise_and_scalar")(shifted, scalar=limits.max - limits.min) + int(limits.min)
    return in_dtype(x, holder_of(name))


def alike(*xs: Value) -> list[Value]:
    """Return operands in one dtype. They differ if halves are fed for floats, and in the files that SINGA writes."""
    dtype = functools.reduce(common_dtype, [x.dtype for x in xs])
    return [in_dtype(x, dtype) for x in xs]


def numeric(*xs: Value) -> list[Value]:
    """Do what `alike` does, for arithmetic. SINGA's files compute with truth values as with floats."""
    return [in_dtype(x, dtypes.float32) if x.dtype is dtypes.bool_ else x for x in alike(*xs)]


def precise(x: Value) -> Value:
    """Return integers as doubles, for the functions that would compute them in float32."""
    return x if x.dtype.is_float else in_dtype(x, dtypes.float64)


def wide(x: Value) -> Value:
    """Return halves as float32, in which statistics are computed."""
    return in_dtype(x, dtypes.float32) if x.dtype.is_half else x
