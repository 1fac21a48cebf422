"""The NumPy shape switch, and small utilities."""

import functools
import inspect
import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, TypeVar

from relight._core import devices, modes
from relight._core.errors import UnsupportedError

__all__ = [
    "get_gpu_count",
    "getenv",
    "is_np_array",
    "is_np_shape",
    "makedirs",
    "np_array",
    "np_shape",
    "set_np_shape",
    "setenv",
    "use_np",
    "use_np_shape",
]

_Decorated = TypeVar("_Decorated", bound=Callable[..., Any])
_ON_FOR_ALL_THREADS = 2


def set_np_shape(active: bool | int) -> bool:
    """Switch NumPy shape mode for this thread, or with 2 for all threads, and return what it was.

    In this mode `()` is a scalar's shape, 0 is an empty axis and -1 is an unknown size. Otherwise `()`
    and 0 mean unknown.
    """
    previous = modes.set_mode(np_shape=bool(active)).np_shape
    if active in (0, _ON_FOR_ALL_THREADS):
        modes.set_default_mode(np_shape=bool(active))
    return previous


def is_np_shape() -> bool:
    """Return whether NumPy shape mode is on."""
    return modes.state.mode.np_shape


def is_np_array() -> bool:
    """Return whether Gluon works with `mx.np` arrays, which Relight does not have yet."""
    return False


class _NumpyShapeScope(AbstractContextManager["_NumpyShapeScope"]):
    def __init__(self, active: bool) -> None:
        self._active = bool(active)
        self._outer: list[bool] = []

    def __enter__(self) -> "_NumpyShapeScope":
        self._outer.append(modes.set_mode(np_shape=self._active).np_shape)
        return self

    def __exit__(self, *exception: object) -> None:
        modes.set_mode(np_shape=self._outer.pop())


def np_shape(active: bool = True) -> AbstractContextManager[Any]:
    """Return a scope in which NumPy shape mode is on, or off."""
    return _NumpyShapeScope(active)


class _NumpyArrayScope(AbstractContextManager[None]):
    def __init__(self, is_np_array: bool) -> None:
        self._is_np_array = is_np_array

    def __enter__(self) -> None:
        if self._is_np_array:
            raise UnsupportedError("np_array(True) needs mx.np, which is not supported yet.")

    def __exit__(self, *exception: object) -> None:
        pass


def np_array(active: bool = True) -> AbstractContextManager[Any]:
    """Return a scope in which Gluon works with NDArrays, or with `mx.np` arrays, which raises for now."""
    return _NumpyArrayScope(active)


def use_np_shape(func: _Decorated) -> _Decorated:
    """Run a function, or every method and property of a class, in NumPy shape mode."""
    if inspect.isclass(func):
        for name in dir(func):
            member = inspect.getattr_static(func, name)
            if isinstance(member, property):
                accessors = (each and use_np_shape(each) for each in (member.fget, member.fset, member.fdel))
                setattr(func, name, property(*accessors, member.__doc__))  # type: ignore[call-arg, arg-type]
            elif isinstance(member, staticmethod | classmethod):
                setattr(func, name, type(member)(use_np_shape(member.__func__)))
            elif inspect.isfunction(member):
                setattr(func, name, use_np_shape(member))
        return func
    if not callable(func):
        raise TypeError(f"use_np_shape decorates a function or a class, not {func!r}.")

    @functools.wraps(func)
    def in_np_shape(*args: Any, **kwargs: Any) -> Any:
        with np_shape(True):
            return func(*args, **kwargs)

    return in_np_shape  # type: ignore[return-value]


def use_np(func: _Decorated) -> _Decorated:
    """Mark a function or a class as working on `mx.np` arrays. Relight lacks those, so calling it raises.

    The rest of the module that defines it can still be used.
    """
    target = func.__init__ if inspect.isclass(func) else func

    @functools.wraps(target)
    def refuse(*args: Any, **kwargs: Any) -> Any:
        raise UnsupportedError(f"{func.__name__} is marked with use_np, but mx.np is not supported yet.")

    if inspect.isclass(func):
        func.__init__ = refuse
        return func
    return refuse  # type: ignore[return-value]


def get_gpu_count() -> int:
    """Return the number of CUDA devices."""
    return devices.gpu_count()


def makedirs(d: str) -> None:
    """Make a folder and its parents, if they do not exist."""
    os.makedirs(os.path.expanduser(d), exist_ok=True)


def getenv(name: str) -> str | None:
    """Return an environment variable."""
    return os.environ.get(name)


def setenv(name: str, value: str | None) -> None:
    """Set an environment variable, or with `None` remove it."""
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value
