"""The methods and Python operators that arrays and symbols share. Each is a function of `mx.np`."""

from collections.abc import Callable
from typing import Any

from mxnet import numpy as np
from mxnet._namespaces import METHODS
from mxnet._naming import named


def check_order(order: str, accepted: str = "C") -> None:
    """Refuse any layout in memory but C's. For a copy of an array, `"K"` and `"A"` mean that too."""
    if order not in list(accepted):
        raise NotImplementedError(f"arrays are always in C order, so order={order!r} is not supported.")


def check_cast(order: str | None, casting: str, subok: bool) -> None:
    """Refuse the settings of `astype` that only NumPy has."""
    if order not in (None, "K", "C") or casting != "unsafe" or not subok:
        raise ValueError("astype supports only order 'K' or 'C', casting='unsafe' and subok=True.")


def _forward(name: str) -> Callable[..., Any]:
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        return getattr(np, name)(self, *args, **kwargs)

    return named(method, __name__, name, f"Call `np.{name}` with this as its first argument.")


def _reduction(name: str) -> Callable[..., Any]:
    def method(self: Any, axis: Any = None, out: Any = None, keepdims: bool = False) -> Any:
        return getattr(np, name)(self, axis, keepdims, out)

    doc = f"Call `np.{name}`. The arguments are in NumPy's order, which that function's are not."
    return named(method, __name__, name, doc)


def _binary(name: str) -> tuple[Callable[[Any, Any], Any], Callable[[Any, Any], Any]]:
    return lambda self, other: getattr(np, name)(self, other), lambda self, other: getattr(np, name)(other, self)


class Methods:
    """What needs no more than a function of `mx.np`."""

    __slots__ = ()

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


class _Absent:
    """Hides a method of NDArray and Symbol that NumPy's arrays lack."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, instance: object, owner: type) -> Any:
        if instance is None:  # As for a property, so that tools can list the class.
            return self
        advice = "Use item()." if self._name == "asscalar" else "Use a function of np or npx, or as_nd_ndarray()."
        raise AttributeError(f"an mx.np {owner.__name__} has no method {self._name}. {advice}")


for _name in {*METHODS, "asscalar", "broadcast_like", "expand_dims", "split_v2", "tostype"} - {*vars(Methods), "sort"}:
    setattr(Methods, _name, _Absent(_name))
