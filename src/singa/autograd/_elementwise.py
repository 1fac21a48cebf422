"""Arithmetic, comparisons and activations. Operands broadcast, and each gradient has its input's shape."""

import functools
from collections.abc import Callable
from typing import Any

from relight._engine import Value
from relight._engine.operators import hard_sigmoid, in_dtype, stop_gradient
from singa._formulas import elementwise
from singa._formulas.elementwise import UNARY, Formula
from singa.autograd._builtin import Builtin, raw_of
from singa.singa_wrap import Tensor as Raw
from singa.singa_wrap._tensor import dtype_of
from singa.tensor import Tensor


def plain(name: str, formula: Formula, doc: str) -> tuple[Any, Callable[..., Tensor]]:
    """Return the class and the function of an operator that has no attributes."""
    kind = type(name, (Builtin,), {"_compute": staticmethod(formula), "__doc__": doc, "__module__": __package__})

    def function(*xs: Tensor) -> Tensor:
        if not xs:
            raise AssertionError(f"{name} needs an input.")
        return kind()._do_forward(*xs)[0]

    function.__doc__, function.__name__, function.__qualname__ = doc, name.lower(), name.lower()
    return kind, function


def _unary(name: str, result: str) -> tuple[Any, Callable[..., Tensor]]:
    return plain(name, UNARY[name.lower()], f"Return {result}, for each element.")


Identity, identity = _unary("Identity", "a copy")
Negative, negative = _unary("Negative", "the negative")
Abs, abs = _unary("Abs", "the absolute value")
Sign, sign = _unary("Sign", "-1, 0 or 1")
Reciprocal, reciprocal = _unary("Reciprocal", "1 / x")
Sqrt, sqrt = _unary("Sqrt", "the square root")
Exp, exp = _unary("Exp", "the exponential")
Log, log = _unary("Log", "the natural logarithm")
Erf, erf = _unary("Erf", "the error function")
Ceil, ceil = _unary("Ceil", "the nearest integer that is not smaller")
Floor, floor = _unary("Floor", "the nearest integer that is not larger")
Round, round = _unary("Round", "the nearest integer, with halves going away from zero")
Rounde, rounde = _unary("Rounde", "the nearest integer, with halves going to the even one")
Sin, sin = _unary("Sin", "the sine")
Cos, cos = _unary("Cos", "the cosine")
Tan, tan = _unary("Tan", "the tangent")
Asin, asin = _unary("Asin", "the inverse sine")
Acos, acos = _unary("Acos", "the inverse cosine")
Atan, atan = _unary("Atan", "the inverse tangent")
Sinh, sinh = _unary("Sinh", "the hyperbolic sine")
Cosh, cosh = _unary("Cosh", "the hyperbolic cosine")
Tanh, tanh = _unary("Tanh", "the hyperbolic tangent")
Asinh, asinh = _unary("Asinh", "the inverse hyperbolic sine")
Acosh, acosh = _unary("Acosh", "the inverse hyperbolic cosine")
Atanh, atanh = _unary("Atanh", "the inverse hyperbolic tangent")
ReLU, relu = _unary("ReLU", "max(x, 0)")
Sigmoid, sigmoid = _unary("Sigmoid", "1 / (1 + exp(-x))")
SoftPlus, softplus = _unary("SoftPlus", "log(1 + exp(x))")
SoftSign, softsign = _unary("SoftSign", "x / (1 + |x|)")
Not, _not = _unary("Not", "1 for zero and 0 otherwise")

Add, add = plain("Add", elementwise.add, "Return a + b.")
Sub, sub = plain("Sub", elementwise.subtract, "Return a - b.")
Mul, mul = plain("Mul", elementwise.multiply, "Return a * b.")
Div, div = plain("Div", elementwise.divide, "Return a / b.")
Pow, pow = plain("Pow", elementwise.power, "Return a ** b.")
PRelu, prelu = plain("PRelu", elementwise.prelu, "Return x where it is positive, and x * slope elsewhere.")
Less, less = plain("Less", elementwise.less, "Return 1 where a < b, and 0 elsewhere.")
Greater, greater = plain("Greater", elementwise.greater, "Return 1 where a > b, and 0 elsewhere.")
Equal, equal = plain("Equal", elementwise.equal, "Return 1 where a == b, and 0 elsewhere.")
And, _and = plain("And", elementwise.logical_and, "Return 1 where neither is zero, and 0 elsewhere.")
Or, _or = plain("Or", elementwise.logical_or, "Return 0 where both are zero, and 1 elsewhere.")
Xor, _xor = plain("Xor", elementwise.logical_xor, "Return 1 where just one is zero, and 0 elsewhere.")

Sum, sum = plain("Sum", elementwise.total, "Add any number of tensors.")
Mean, mean = plain("Mean", lambda *xs: elementwise.divide(elementwise.total(*xs), len(xs)), "Average tensors.")
Min, min = plain("Min", lambda *xs: functools.reduce(elementwise.minimum, xs), "Take the least at each place.")
Max, max = plain("Max", lambda *xs: functools.reduce(elementwise.maximum, xs), "Take the greatest at each place.")
add_all = sum


class Clip(Builtin):
    """The operator of `clip`."""

    def __init__(self, min: float | None, max: float | None) -> None:
        super().__init__()
        self.min, self.max = min, max

    def _compute(self, x: Value) -> Value:
        return elementwise.clip(x, self.min, self.max)


def clip(x: Tensor, min: float | None = None, max: float | None = None) -> Tensor:
    """Limit the elements from below, from above, or both."""
    return Clip(min, max)(x)[0]


class LeakyRelu(Builtin):
    """The operator of `leakyrelu`."""

    def __init__(self, a: float) -> None:
        super().__init__()
        self.a = a

    def _compute(self, x: Value) -> Value:
        return elementwise.leaky(x, "leaky", self.a)


def leakyrelu(x: Tensor, a: float = 0.01) -> Tensor:
    """Return x where it is positive, and `a * x` elsewhere."""
    return LeakyRelu(a)(x)[0]


class Elu(Builtin):
    """The operator of `elu`."""

    def __init__(self, alpha: float = 1.0) -> None:
        super().__init__()
        self.alpha = alpha

    def _compute(self, x: Value) -> Value:
        return elementwise.elu(x, self.alpha)


def elu(x: Tensor, alpha: float = 1) -> Tensor:
    """Return x where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""
    return Elu(alpha)(x)[0]


class SeLU(Builtin):
    """The operator of `selu`."""

    def __init__(self, alpha: float = 1.67326, gamma: float = 1.0507) -> None:
        super().__init__()
        self.alpha, self.gamma = alpha, gamma

    def _compute(self, x: Value) -> Value:
        return elementwise.leaky(x, "elu", self.alpha) * float(self.gamma)


def selu(x: Tensor, alpha: float = 1.67326, gamma: float = 1.0507) -> Tensor:
    """Return `gamma * elu(x, alpha)`."""
    return SeLU(alpha, gamma)(x)[0]


class HardSigmoid(Builtin):
    """The operator of `hardsigmoid`."""

    def __init__(self, alpha: float = 0.2, gamma: float = 0.5) -> None:
        super().__init__()
        self.alpha, self.gamma = alpha, gamma

    def _compute(self, x: Value) -> Value:
        return hard_sigmoid(elementwise.floating(x), alpha=float(self.alpha), beta=float(self.gamma))


def hardsigmoid(x: Tensor, alpha: float = 0.2, gamma: float = 0.5) -> Tensor:
    """Return `alpha * x + gamma`, limited to the range from 0 to 1."""
    return HardSigmoid(alpha, gamma)(x)[0]


class Cast(Builtin):
    """The operator of `cast`."""

    def __init__(self, to: int) -> None:
        super().__init__()
        self.to = to

    def _compute(self, x: Value) -> Value:
        dtype = dtype_of(self.to)
        # Truncation has no slope, and `stop_gradient` says so; between floats the gradient is cast back.
        return in_dtype(x if dtype.is_float else stop_gradient(x), dtype)


def cast(x: Tensor, to: int) -> Tensor:
    """Convert to another dtype."""
    return Cast(to)(x)[0]


class Where(Builtin):
    """The operator of `where`."""

    def __init__(self, condition: Any) -> None:
        super().__init__()
        self.condition = condition

    def _constants(self, *xs: Raw) -> list[Raw]:
        return [raw_of(self.condition, xs[0])]

    def _compute(self, x: Value, y: Value, condition: Value) -> Value:
        return elementwise.where(condition, x, y)


def where(x: Tensor, y: Tensor, condition: Any) -> Tensor:
    """Choose from `x` where the condition, a tensor, an array or a list, is not zero, and from `y` elsewhere."""
    return Where(condition)(x, y)[0]
