"""Converting between classic arrays or symbols and those of `mx.np`, which needs no copy.

The library's layers, losses and image functions are written once, with classic operators, and are marked
`classic_code` so that they serve both kinds.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from mxnet.ndarray import NDArray
from mxnet.numpy._symbol import _Symbol
from mxnet.numpy.multiarray import ndarray
from mxnet.symbol import Symbol
from mxnet.util import is_np_array

_Function = TypeVar("_Function", bound=Callable[..., Any])
_NUMPY = ndarray, _Symbol
_MAY_HOLD_NUMPY = frozenset([*_NUMPY, list, tuple])


def is_numpy(value: Any) -> bool:
    """Whether this is an array or a symbol of `mx.np`, or nested lists that hold one."""
    return any(map(is_numpy, value)) if isinstance(value, (list, tuple)) else isinstance(value, _NUMPY)


def as_classic(value: Any) -> Any:
    """Return an array or a symbol, or all of those in nested lists, as classic ones."""
    if type(value) in (list, tuple):
        return type(value)(map(as_classic, value))
    return value.as_nd_ndarray() if isinstance(value, _NUMPY) else value


def as_numpy(value: Any) -> Any:
    """Undo `as_classic`. Sparse arrays, which `mx.np` lacks, stay as they are."""
    if type(value) in (list, tuple):
        return type(value)(map(as_numpy, value))
    return value.as_np_ndarray() if type(value) is NDArray or isinstance(value, Symbol) else value


def as_current(value: Any) -> Any:
    """Return what the library made as the kind that `npx.set_np` asks for."""
    return as_numpy(value) if is_np_array() else as_classic(value)


def like(value: Any, model: Any) -> Any:
    """Return a classic value as the kind that `model` is."""
    return as_numpy(value) if is_numpy(model) else value


def classic_code(function: _Function) -> _Function:
    """Let a function of classic arrays or symbols take those of `mx.np` by position, and then return those."""

    @functools.wraps(function)
    def adapted(*args: Any, **kwargs: Any) -> Any:
        if _MAY_HOLD_NUMPY.isdisjoint(map(type, args)) or not is_numpy(args):
            return function(*args, **kwargs)
        return as_numpy(function(*as_classic(args), **{key: as_classic(value) for key, value in kwargs.items()}))

    return adapted  # type: ignore[return-value]
