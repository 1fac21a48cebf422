"""The scalars that `asscalar` returns.

Beside a Python number, a scalar of NumPy 1 became 64 bits wide. One of NumPy 2 keeps its type, so a sum of float16
losses overflows, and one of float32 losses is no `float`, which JSON refuses. These subclasses do as NumPy 1 did.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

_OPERATIONS = "add sub mul truediv floordiv mod pow lshift rshift and or xor".split()


def _method(name: str, is_reflected: bool) -> Callable[[Any, Any], Any]:
    function = getattr(operator, f"__{name}__")

    def method(self: Any, other: Any) -> Any:
        plain = self.dtype.type
        wide = np.float64 if issubclass(plain, np.floating) else np.int64
        own = (wide if type(other) in (int, float) else plain)(self.item())
        if isinstance(other, np.generic) and type(other) in _SUBCLASSES.values():
            other = other.dtype.type(other.item())
        result = function(other, own) if is_reflected else function(own, other)
        return as_in_numpy_1(result) if isinstance(result, np.generic) else result

    return method


def _unary_method(name: str) -> Callable[..., Any]:
    def method(self: Any, *arguments: Any) -> Any:
        result = getattr(self.dtype.type(self.item()), name)(*arguments)
        return as_in_numpy_1(result) if isinstance(result, np.generic) else result

    return method


def _subclass(plain: Any) -> type:
    methods = {f"__{'r' * side}{name}__": _method(name, bool(side)) for name in _OPERATIONS for side in (0, 1)}
    methods |= {name: _unary_method(name) for name in ("__neg__", "__pos__", "__abs__", "__round__")}
    shown = {"__repr__": lambda self: str(plain(self.item())), "__module__": "numpy"}
    return type(plain.__name__, (plain,), methods | shown)


_IS_NUMPY_2 = int(np.__version__.partition(".")[0]) >= 2
_NARROW = (np.float16, np.float32, np.int8, np.uint8, np.int32) if _IS_NUMPY_2 else ()
_SUBCLASSES: dict[type, type] = {plain: _subclass(plain) for plain in _NARROW}


def scalar_type(plain: type) -> type:
    """Return the class that stands for one of NumPy's scalar types."""
    return _SUBCLASSES.get(plain, plain)


def as_in_numpy_1(scalar: np.generic) -> Any:
    """Return a scalar of the same dtype and value, whose arithmetic with Python's numbers is NumPy 1's."""
    subclass = _SUBCLASSES.get(type(scalar))
    return scalar if subclass is None else subclass(scalar.item())
