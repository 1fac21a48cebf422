"""Keeping the modes that a program sets for its own PyTorch code away from Relight's kernels."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import ParamSpec, TypeVar

import torch
from torch.utils import _device

from relight._core.system.settings import Setting, applied

_is_autocasting, _is_inferring = torch._C._is_any_autocast_enabled, torch.is_inference_mode_enabled
_count_function_modes = torch._C._len_torch_function_stack
_default_dtype, _FLOAT32, _MAIN_MEMORY = torch.get_default_dtype, torch.float32, torch.device("cpu")


class _Defaults:
    """Makes an attribute of PyTorch's pair of functions."""

    dtype = property(lambda _: torch.get_default_dtype(), lambda _, dtype: torch.set_default_dtype(dtype))


_IN_FLOAT32 = [Setting(_Defaults(), "dtype", _FLOAT32)]
#: The threads for whose sake the default dtype is float32. Another must join them, or it could lose that in mid-call.
_holders: list[int] = []


def are_set() -> bool:
    """Whether autocasting or inference mode is on, or the default dtype or device has been changed."""
    if _is_autocasting() or _is_inferring() or _default_dtype() is not _FLOAT32:
        return True
    if _holders and threading.get_ident() not in _holders:
        return True
    return _count_function_modes() > 0 and _has_default_device()


def _has_default_device() -> bool:
    modes = torch.overrides._get_current_function_mode_stack()
    return any(isinstance(mode, _device.DeviceContext) and mode.device != _MAIN_MEMORY for mode in modes)


@contextlib.contextmanager
def shut_out() -> Iterator[None]:
    """Give the block PyTorch's own defaults, so that `are_set` is false in it."""
    modes = torch.overrides._get_current_function_mode_stack()
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch._C._DisableAutocast())
        if _default_dtype() is not _FLOAT32 or _holders:
            _holders.append(threading.get_ident())
            stack.callback(_holders.remove, threading.get_ident())
        stack.enter_context(applied(_IN_FLOAT32))
        if _is_inferring():
            stack.enter_context(torch.inference_mode(False))
        stack.callback(_set_function_modes, modes)
        _set_function_modes([mode for mode in modes if not isinstance(mode, _device.DeviceContext)])
        yield


_P = ParamSpec("_P")
_R = TypeVar("_R")


def excluded(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Make a function run with the modes shut out. Each way into the engine does."""

    @functools.wraps(function)
    def guarded(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        if not are_set():
            return function(*args, **kwargs)
        with shut_out():
            return function(*args, **kwargs)

    return guarded


def _set_function_modes(modes: list[object]) -> None:
    while _count_function_modes():
        torch.overrides._pop_mode()
    for mode in modes:
        torch.overrides._push_mode(mode)
