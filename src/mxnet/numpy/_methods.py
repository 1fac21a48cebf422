"""The methods and Python operators of `mx.np`'s arrays and symbols that call its functions.

The functions make arrays and symbols, so the modules that define those classes cannot import them. This module
imports both, and adds the methods to the classes.
"""

from collections.abc import Callable
from types import FunctionType
from typing import Any

import numpy as onp

from mxnet._namespaces import METHODS
from mxnet._naming import named
from mxnet.numpy import _dispatch, _symbol_indexing
from mxnet.numpy import _functions as np
from mxnet.numpy._calls import apply
from mxnet.numpy._checks import check_cast, check_order
from mxnet.numpy._symbol import _Symbol
from mxnet.numpy.multiarray import ndarray
from mxnet.symbol.symbol import Symbol


def _forward(name: str) -> Callable[..., Any]:
    function = getattr(np, name)

    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        return function(self, *args, **kwargs)

    return named(method, __name__, name, f"Call `np.{name}` with this as its first argument.")


def _reduction(name: str) -> Callable[..., Any]:
    function = getattr(np, name)

    def method(self: Any, axis: Any = None, out: Any = None, keepdims: bool = False) -> Any:
        return function(self, axis, keepdims, out)

    doc = f"Call `np.{name}`. The arguments are in NumPy's order, which that function's are not."
    return named(method, __name__, name, doc)


def _binary(name: str) -> tuple[Callable[[Any, Any], Any], Callable[[Any, Any], Any]]:
    function = getattr(np, name)
    return lambda self, other: function(self, other), lambda self, other: function(other, self)


def _in_place(name: str) -> Callable[[ndarray, Any], ndarray]:
    function = getattr(np, name)

    def method(self: ndarray, other: Any) -> ndarray:
        if isinstance(other, ndarray) and self.handle.dtype.is_float and other.handle.dtype is not self.handle.dtype:
            other = other.astype(self.dtype)  # As in NumPy, a wider operand does not stop an update.
        return function(self, other, out=self)

    return method


class Methods:
    """The methods that arrays and symbols share."""

    __add__, __radd__ = _binary("add")
    __sub__, __rsub__ = _binary("subtract")
    __mul__, __rmul__ = _binary("multiply")
    __truediv__, __rtruediv__ = _binary("true_divide")
    __mod__, __rmod__ = _binary("mod")
    __pow__, __rpow__ = _binary("power")
    __matmul__, __rmatmul__ = _binary("matmul")
    __and__, __rand__ = _binary("bitwise_and")
    __or__, __ror__ = _binary("bitwise_or")
    __xor__, __rxor__ = _binary("bitwise_xor")
    __eq__, __ne__ = _forward("equal"), _forward("not_equal")
    __gt__, __ge__ = _forward("greater"), _forward("greater_equal")
    __lt__, __le__ = _forward("less"), _forward("less_equal")
    __abs__, __invert__ = _forward("absolute"), _forward("invert")

    all, any, max, min = _reduction("all"), _reduction("any"), _reduction("max"), _reduction("min")
    argmax, argmin, argsort = _forward("argmax"), _forward("argmin"), _forward("argsort")
    mean, std, var, cumsum = _forward("mean"), _forward("std"), _forward("var"), _forward("cumsum")
    round, dot, take = _forward("round"), _forward("dot"), _forward("take")
    repeat, squeeze, swapaxes = _forward("repeat"), _forward("squeeze"), _forward("swapaxes")
    prod, nonzero, ravel = _forward("prod"), _forward("nonzero"), _forward("ravel")

    def __neg__(self) -> Any:
        return self * -1  # Unlike `np.negative`, this takes a mask.

    def sum(
        self, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False, initial: float | None = None
    ) -> Any:
        """Call `np.sum`. The arguments are in NumPy's order, which that function's are not."""
        return np.sum(self, axis, dtype, keepdims, initial, out)

    def clip(self, min: Any = None, max: Any = None, out: Any = None) -> Any:
        """Limit the values to a range. Either bound may be left out."""
        return np.clip(self, min, max, out=out)

    def flatten(self, order: str = "C") -> Any:
        """Return the elements on one axis."""
        return self.reshape(-1, order=order)

    def reshape(self, *shape: Any, order: str = "C") -> Any:
        """Return the elements in another shape, given whole or size by size."""
        if not shape:
            raise TypeError("reshape needs a shape.")
        check_order(order)
        return np.reshape(self, shape[0] if len(shape) == 1 else shape, order)

    def transpose(self, *axes: Any) -> Any:
        """Permute the axes, given whole or one by one. By default, reverse them."""
        return np.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    @property
    def T(self) -> Any:  # noqa: N802
        """The array with its axes reversed."""
        return self.transpose()


class ArrayMethods(Methods):
    """The methods of `ndarray`."""

    def copy(self: Any, order: str = "C") -> ndarray:
        """Return a copy on the same device."""
        check_order(order, "CKA")
        return np.copy(self)

    def broadcast_to(self: Any, shape: Any) -> ndarray:
        """Broadcast to a shape."""
        return np.broadcast_to(self, shape)

    def sort(self: Any, axis: int = -1, kind: str | None = None, order: None = None) -> None:
        """Sort in place along an axis."""
        self[...] = np.sort(self, axis, kind, order)

    def __round__(self: Any, n: int = 0) -> ndarray:
        return np.round(self, n)

    def __ceil__(self: Any) -> ndarray:
        return np.ceil(self)

    def __floor__(self: Any) -> ndarray:
        return np.floor(self)

    def __trunc__(self: Any) -> ndarray:
        return np.trunc(self)

    def __array_ufunc__(self: Any, ufunc: onp.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        return _dispatch.call_ufunc(ufunc, method, inputs, kwargs)

    def __array_function__(self: Any, func: Callable[..., Any], types: Any, args: Any, kwargs: Any) -> Any:
        return _dispatch.call_function(func, types, args, kwargs)

    __iadd__, __isub__, __imul__ = _in_place("add"), _in_place("subtract"), _in_place("multiply")
    __itruediv__, __imod__, __imatmul__ = _in_place("true_divide"), _in_place("mod"), _in_place("matmul")
    __iand__, __ior__, __ixor__ = _in_place("bitwise_and"), _in_place("bitwise_or"), _in_place("bitwise_xor")


class SymbolMethods(Methods):
    """The methods of `_Symbol`."""

    def astype(
        self, dtype: Any, order: str | None = "K", casting: str = "unsafe", subok: bool = True, copy: bool = True
    ) -> _Symbol:
        """Convert to another dtype. In a graph, `copy` is only a hint."""
        check_cast(order, casting, subok)
        return apply("_npi_cast", self, dtype=dtype or "float32")

    def __getitem__(self: Any, key: Any) -> _Symbol:
        if self.num_outputs > 1 or isinstance(key, str):
            return _Symbol(Symbol.__getitem__(self, key).handle)
        return _symbol_indexing.select(self, key)


class _Absent:
    """Hides a method of NDArray and Symbol that NumPy's arrays lack."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, instance: object, owner: type) -> Any:
        if instance is None:  # As for a property, so that tools can list the class.
            return self
        advice = "Use item()." if self._name == "asscalar" else "Use a function of np or npx, or as_nd_ndarray()."
        raise AttributeError(f"an mx.np {owner.__name__} has no method {self._name}. {advice}")


def _add_methods(cls: type, methods: type) -> None:
    """Give `cls` the methods of another class, and hide the classic ones that nothing replaces."""
    members = {**vars(Methods), **vars(methods)}
    added = {name: member for name, member in members.items() if isinstance(member, FunctionType | property)}
    classic = {*METHODS, "asscalar", "broadcast_like", "expand_dims", "split_v2", "tostype"}
    absent = {name: _Absent(name) for name in classic - vars(cls).keys()}
    for name, member in (absent | added).items():
        setattr(cls, name, member)


_add_methods(ndarray, ArrayMethods)
_add_methods(_Symbol, SymbolMethods)
