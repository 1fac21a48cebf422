"""Arithmetic of a NumPy scalar and a Python number, which NumPy 1.23 did in 64 bits."""

import contextlib
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from relight._legacy.builtin_types import set_methods

#: These are written for today's NumPy, and may rely on its errors and its promotion.
MAINTAINED = frozenset("cv2 matplotlib onnx pandas scipy skimage sklearn torch".split())

_OPERATORS = [f"__{side}{name}__" for name in "add sub mul truediv floordiv mod pow".split() for side in ("", "r")]
_SHIFTS = ["__lshift__", "__rlshift__"]


def _apply_ufunc(self: Any, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
    """Meet an array as a Python number does. Or NumPy 2 would make `x / (x.std() + 1e-8)` float64, as 1.23 did not."""
    function = getattr(ufunc, method)
    if any(getattr(each, "ndim", 0) for each in inputs):
        with contextlib.suppress(OverflowError):  # If the array's integers cannot hold it, 1.23 widened them too.
            return function(*[each.item() if isinstance(each, _Widened) else each for each in inputs], **kwargs)
    plain = [each.dtype.type(each) if isinstance(each, _Widened) else each for each in inputs]
    return _marked(function(*plain, **kwargs))


# These mark a scalar that has 64 bits only because it met a Python number. NumPy misreads one that has a mixin first.
class _Float(np.float64):
    __slots__ = ()
    __array_ufunc__ = _apply_ufunc


class _Integer(np.int64):
    __slots__ = ()
    __array_ufunc__ = _apply_ufunc


_Widened = _Float | _Integer
_MARKED: dict[type, Any] = {np.float64: _Float, np.int64: _Integer}


def _marked(value: Any) -> Any:
    return kind(value) if (kind := _MARKED.get(type(value))) else value


def _marking(operator: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *operands: _marked(operator(*operands))


def _promoting(narrow: Any, name: str) -> Callable[..., Any]:
    """Return an operator of a scalar type that works in 64 bits beside a Python number, so no sum overflows."""
    wide = np.float64 if issubclass(narrow, np.floating) else np.int64
    in_narrow, in_wide = getattr(narrow, name), getattr(wide, name)

    def method(self: Any, other: Any, *modulus: Any) -> Any:
        if type(other) in (int, float) and _expects_promotion(sys._getframe(1).f_globals.get("__name__")):
            return _marked(in_wide(wide(self), other, *modulus))
        return in_narrow(self, other, *modulus)

    return method


@cache
def _expects_promotion(module: str | None) -> bool:
    return str(module).partition(".")[0] not in {*MAINTAINED, "mxnet", "numpy", "relight", "singa"}


def restore_promotion() -> None:
    """Change NumPy 2's narrow scalar types for the whole process."""
    for wide, marked in _MARKED.items():
        for name in [*_OPERATORS, "__abs__", "__neg__", "__round__"]:
            setattr(marked, name, _marking(getattr(wide, name)))
    for narrow in np.float16, np.float32, np.int8, np.int16, np.int32, np.uint8, np.uint16, np.uint32:
        names = _OPERATORS + _SHIFTS * issubclass(narrow, np.integer)
        set_methods(narrow, {name: _promoting(narrow, name) for name in names})
