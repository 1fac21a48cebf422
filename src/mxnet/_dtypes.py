"""Dtypes as MXNet's programs see them."""

from typing import Any

from relight._engine import DType, dtypes


def to_engine(dtype: Any) -> DType:
    """Read a user's dtype. `None` is float32, and an array stands for its own, as it did for MXNet's NumPy."""
    if hasattr(dtype, "asnumpy"):
        dtype = dtype.dtype
    return dtypes.float32 if dtype is None else dtypes.as_dtype(dtype)


def to_user(dtype: DType) -> Any:
    """Return NumPy's scalar class, such as `np.float32`. For bfloat16, which has none, return its record type."""
    return dtype.numpy if dtype is dtypes.bfloat16 else dtype.numpy.type
