"""The switches of NumPy mode, and small utilities."""

import functools
import inspect
import os
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, TypeVar

from mxnet.context import Context, _device_of, gpu_memory_info, num_gpus
from relight._engine import devices, modes

__all__ = [
    "get_cuda_compute_capability",
    "get_gpu_count",
    "get_gpu_memory",
    "getenv",
    "is_np_array",
    "is_np_shape",
    "makedirs",
    "np_array",
    "np_shape",
    "reset_np",
    "set_module",
    "set_np",
    "set_np_shape",
    "setenv",
    "use_np",
    "use_np_array",
    "use_np_shape",
]

_Decorated = TypeVar("_Decorated", bound=Callable[..., Any])
_ON_FOR_ALL_THREADS = 2


class _ArraySwitch(threading.local):
    is_on = False


_np_array = _ArraySwitch()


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
    """Return whether Gluon's parameters, layers and loaders work with `mx.np` arrays."""
    return _np_array.is_on


def _set_np_array(active: bool) -> bool:
    previous, _np_array.is_on = _np_array.is_on, bool(active)
    return previous


def set_np(shape: bool = True, array: bool = True) -> None:
    """Switch NumPy mode for this thread, as programs that use `mx.np` with Gluon do at their start.

    `mx.npx.reset_np()` switches it off again.

    Args:
        shape: Whether shapes mean what they do in NumPy: `()` is a scalar, 0 is an empty axis, and -1 is an unknown
            size. Otherwise `()` and 0 mean unknown.
        array: Whether Gluon's parameters and data loaders give `mx.np` arrays. It needs `shape`.

    Example:
        >>> import mxnet as mx
        >>> mx.npx.set_np()
        >>> layer = mx.gluon.nn.Dense(2)
        >>> layer.initialize()
        >>> layer(mx.np.zeros((1, 3)))
        array([[0., 0.]])
        >>> mx.npx.reset_np()
    """
    if array and not shape:
        raise ValueError("mx.np arrays need NumPy shape mode, so array=True needs shape=True.")
    set_np_shape(shape)
    _set_np_array(array)


def reset_np() -> None:
    """Switch NumPy mode off."""
    set_np(shape=False, array=False)


class _Switched(AbstractContextManager["_Switched"]):
    """A scope for a switch, which `set_to` sets and returns the old value of."""

    def __init__(self, set_to: Callable[[bool], bool], active: bool) -> None:
        self._set_to, self._active = set_to, bool(active)
        self._outer: list[bool] = []

    def __enter__(self) -> "_Switched":
        self._outer.append(self._set_to(self._active))
        return self

    def __exit__(self, *exception: object) -> None:
        self._set_to(self._outer.pop())


class _NumpyArrayScope(_Switched):
    def __init__(self, is_np_array: bool) -> None:
        super().__init__(_set_np_array, is_np_array)
        self._is_np_array = is_np_array


def np_shape(active: bool = True) -> AbstractContextManager[Any]:
    """Return a scope in which NumPy shape mode is on, or off."""
    return _Switched(lambda on: modes.set_mode(np_shape=on).np_shape, active)


def np_array(active: bool = True) -> AbstractContextManager[Any]:
    """Return a scope in which Gluon works with `mx.np` arrays, or with NDArrays."""
    return _NumpyArrayScope(active)


def use_np_shape(func: _Decorated) -> _Decorated:
    """Run a function, or every method and property of a class, in NumPy shape mode."""
    return _run_in(np_shape, func)


def use_np_array(func: _Decorated) -> _Decorated:
    """Run a function, or every method and property of a class, with `mx.np` arrays in Gluon."""
    return _run_in(np_array, func)


def use_np(func: _Decorated) -> _Decorated:
    """Run a function, or every method and property of a class, as if `set_np` had been called."""
    return use_np_shape(use_np_array(func))


def _run_in(scope: Callable[[], AbstractContextManager[Any]], func: _Decorated) -> _Decorated:
    if inspect.isclass(func):
        for name in dir(func):
            member = inspect.getattr_static(func, name)
            if isinstance(member, property):
                accessors = (each and _run_in(scope, each) for each in (member.fget, member.fset, member.fdel))
                setattr(func, name, property(*accessors, member.__doc__))  # type: ignore[call-arg, arg-type]
            elif isinstance(member, staticmethod | classmethod):
                setattr(func, name, type(member)(_run_in(scope, member.__func__)))
            elif inspect.isfunction(member):
                setattr(func, name, _run_in(scope, member))
        return func
    if not callable(func):
        raise TypeError(f"use_{scope.__name__} decorates a function or a class, not {func!r}.")

    @functools.wraps(func)
    def in_scope(*args: Any, **kwargs: Any) -> Any:
        with scope():
            return func(*args, **kwargs)

    return in_scope  # type: ignore[return-value]


def get_gpu_count() -> int:
    """Return the number of CUDA devices."""
    return num_gpus()


def get_gpu_memory(gpu_dev_id: int) -> tuple[int, int]:
    """Return a GPU's free and total bytes."""
    return gpu_memory_info(gpu_dev_id)


def get_cuda_compute_capability(ctx: Context) -> int:
    """Return a GPU's compute capability, such as 90 for 9.0."""
    if ctx.device_type != "gpu":
        raise ValueError(f"only a GPU has a compute capability, and {ctx} is not one.")
    major, minor = devices.compute_capability(_device_of(ctx))
    return 10 * major + minor


def set_module(module: str | None) -> Callable[[_Decorated], _Decorated]:
    """Return a decorator that makes a function or a class name `module`, if one is given, as its home."""

    def rehome(defined: _Decorated) -> _Decorated:
        defined.__module__ = module or defined.__module__
        return defined

    return rehome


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
