"""Elementwise functions of one array."""

import inspect
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from relight._core.ops.operator import Op, op
from relight._core.ops.value import Value


def with_out(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Let a formula take `out=` as PyTorch's own functions do. A formula returns new memory all the same."""
    return function if inspect.isbuiltin(function) else lambda *operands, out=None: function(*operands)


def as_method(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Return the tensor's method for one of PyTorch's functions, which parses its arguments sooner, if it has one."""
    name = getattr(function, "__name__", "")
    return getattr(Tensor, name, function) if function is getattr(torch, name, None) else function


def unary(
    name: str, function: Callable[..., Tensor], doc: str, rule: Callable[..., Any] | None = None, **properties: Any
) -> Op:
    """Define an operator from a function of a tensor, and its gradient rule if it has a slope."""
    plain, aimed = as_method(function), with_out(function)

    def kernel(data: Tensor, *, into: Tensor | None = None) -> Tensor:
        return plain(data) if into is None else aimed(data, out=into)  # Parsing a keyword takes time.

    doc = f"Return {doc}, for each element."
    defined = Op(name, kernel, doc=doc, no_gradient=rule is None or (), elementwise=True, **properties)
    if rule is not None:
        defined.gradient("data")(rule)
    return defined


def round_half_away(x: Tensor) -> Tensor:
    """Round as C does. Adding 0.5 first would round the float just below 0.5 up."""
    whole = x.trunc()
    return torch.where((x - whole).abs() >= 0.5, whole + x.sign(), whole)


def _round_half_down(x: Tensor) -> Tensor:
    below, above = x.floor(), x.ceil()
    return torch.where(x - below <= above - x, below, above)


def _cube_root(x: Tensor) -> Tensor:
    # In float64, so that the root of a cube is not an ulp short of the integer.
    root = x.double().abs().pow(1 / 3)
    root = torch.where(root.round() ** 3 == x.double().abs(), root.round(), root).copysign(x)
    return root.to(x.dtype) if x.is_floating_point() else root


def _gamma(x: Tensor) -> Tensor:
    wide = x.double()
    # Left of zero the function has a pole at each integer, and changes sign there.
    sign = torch.where(wide < 0, torch.where(wide == wide.floor(), math.nan, 1 - 2 * (wide.floor() % 2)), 1)
    result = sign * wide.lgamma().exp()
    return result.to(x.dtype) if x.is_floating_point() else result.round()


@op("_polygamma", internal=True, widen="always", fresh=True)
def _polygamma(data: Tensor, *, order: int) -> Tensor:
    """Return a derivative of the digamma function. As in MXNet, that is +inf at each of its poles."""
    found = torch.polygamma(order, data)
    return found if order else found.masked_fill_((data <= 0) & (data == data.floor()), math.inf)


@_polygamma.gradient("data")
def _(grad: Value, data: Value, order: int) -> Value:
    return grad * _polygamma(data, order=order + 1)


negative = unary("negative", torch.neg, "the negative", lambda grad: -grad)
absolute = unary("abs", torch.abs, "the absolute value", lambda grad, data: grad * sign(data))
square = unary("square", torch.square, "the square", lambda grad, data: grad * (2 * data))
reciprocal = unary("reciprocal", torch.reciprocal, "1 / x", lambda grad, out: -grad * out * out)
sqrt = unary("sqrt", torch.sqrt, "the square root", lambda grad, out: grad / (2 * out))
rsqrt = unary("rsqrt", torch.rsqrt, "1 / sqrt(x)", lambda grad, data, out: grad * out / (-2 * data))
cbrt = unary("cbrt", _cube_root, "the cube root", lambda grad, out: grad / (3 * out * out))
unary(
    "rcbrt",
    lambda x: 1 / _cube_root(x),
    "1 / cbrt(x)",
    lambda grad, data, out: grad * out / (-3 * data),
    widen="always",
)

exp = unary("exp", torch.exp, "the exponential", lambda grad, out: grad * out)
unary("expm1", torch.expm1, "exp(x) - 1, accurately near zero", lambda grad, data: grad * exp(data))
log = unary("log", torch.log, "the natural logarithm", lambda grad, data: grad / data)
unary("log2", torch.log2, "the base-2 logarithm", lambda grad, data: grad / data / math.log(2))
unary("log10", torch.log10, "the base-10 logarithm", lambda grad, data: grad / data / math.log(10))
unary("log1p", torch.log1p, "log(1 + x), accurately near zero", lambda grad, data: grad / (1 + data))

sin: Op = unary("sin", torch.sin, "the sine", lambda grad, data: grad * cos(data))
cos: Op = unary("cos", torch.cos, "the cosine", lambda grad, data: -grad * sin(data))
unary("tan", torch.tan, "the tangent", lambda grad, out: grad * (1 + out * out))
unary("arcsin", torch.asin, "the inverse sine", lambda grad, data: grad * rsqrt((1 - data) * (1 + data)))
unary("arccos", torch.acos, "the inverse cosine", lambda grad, data: -grad * rsqrt((1 - data) * (1 + data)))
unary("arctan", torch.atan, "the inverse tangent", lambda grad, data: grad / (1 + data * data))
sinh: Op = unary("sinh", torch.sinh, "the hyperbolic sine", lambda grad, data: grad * cosh(data))
cosh: Op = unary("cosh", torch.cosh, "the hyperbolic cosine", lambda grad, data: grad * sinh(data))
unary("arcsinh", torch.asinh, "the inverse hyperbolic sine", lambda grad, out: grad / cosh(out))
unary("arccosh", torch.acosh, "the inverse hyperbolic cosine", lambda grad, out: grad / sinh(out))
unary("arctanh", torch.atanh, "the inverse hyperbolic tangent", lambda grad, data: grad / ((1 - data) * (1 + data)))
unary("degrees", torch.rad2deg, "radians as degrees", lambda grad: grad * (180 / math.pi))
unary("radians", torch.deg2rad, "degrees as radians", lambda grad: grad * (math.pi / 180))

_ERF_SLOPE = 2 / math.sqrt(math.pi)
erf = unary(
    "erf",
    torch.erf,
    "the error function",
    lambda grad, data: grad * _ERF_SLOPE * exp(-data * data),
    aliases=["_npx_erf"],
)
unary(
    "erfinv",
    torch.erfinv,
    "the inverse error function",
    lambda grad, out: grad / _ERF_SLOPE * exp(out * out),
    aliases=["_npx_erfinv"],
)
unary(
    "gamma",
    _gamma,
    "the gamma function",
    lambda grad, data, out: grad * out * _polygamma(data, order=0),
    aliases=["_npx_gamma"],
)
unary(
    "gammaln",
    torch.lgamma,
    "the logarithm of the gamma function's absolute value",
    lambda grad, data: grad * _polygamma(data, order=0),
    aliases=["_npx_gammaln"],
)

sign: Op = unary("sign", torch.sign, "-1, 0 or 1")
floor = unary("floor", torch.floor, "the nearest integer that is not larger")
unary("ceil", torch.ceil, "the nearest integer that is not smaller")
unary("trunc", torch.trunc, "the nearest integer towards zero").respelled("fix")
unary("round", round_half_away, "the nearest integer, with halves going away from zero")
unary("rint", _round_half_down, "the nearest integer, with halves going down")
logical_not = unary("logical_not", lambda x: (x == 0).to(x.dtype), "1 for zero and 0 otherwise")


@op("clip", "_npi_clip", elementwise=True, arguments=("a_min", "a_max"))
def clip(data: Tensor, *, a_min: float, a_max: float, into: Tensor | None = None) -> Tensor:
    """Limit the elements to the range from `a_min` to `a_max`."""
    if not data.is_floating_point():  # With float bounds, integers would go through float32 and lose digits.
        limits = torch.iinfo(data.dtype)
        return data.clamp(*(int(min(max(bound, limits.min), limits.max)) for bound in (a_min, a_max)))
    largest = torch.finfo(data.dtype).max
    low, high = (bound if abs(bound) <= largest else bound * math.inf for bound in (a_min, a_max))
    return torch.clamp(data, low, high, out=into)


@clip.gradient("data")
def _(grad: Value, data: Value, out: Value) -> Value:
    return keep_where_equal(grad, data, out)


@op("_keep_where_equal", internal=True, fusible=True, fresh=True, no_gradient=("first", "second"))
def keep_where_equal(out_grad: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """Return `out_grad` where the other two are equal, and zero elsewhere even if it is not finite."""
    return torch.where(first == second, out_grad, 0)


@keep_where_equal.gradient("out_grad")
def _(grad: Value, first: Value, second: Value) -> Value:
    return keep_where_equal(grad, first, second)
