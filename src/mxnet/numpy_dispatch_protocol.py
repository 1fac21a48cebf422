"""Which of NumPy's functions hand `mx.np` arrays over to the functions of `mx.np`."""

from collections.abc import Callable
from typing import Any

from mxnet.numpy import _dispatch

_NUMPY_ARRAY_FUNCTION_LIST, _NUMPY_ARRAY_UFUNC_LIST = _dispatch.FUNCTIONS, _dispatch.UFUNCS


def with_array_function_protocol(func: Callable[..., Any]) -> Callable[..., Any]:
    """Mark a function that needs NumPy's dispatch protocols. Every supported NumPy has them, so it is unchanged."""
    return func


with_array_ufunc_protocol = with_array_function_protocol
