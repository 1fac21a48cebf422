"""Arithmetic and activations. Operands of different dtypes meet in float32, unless one has 64 bits."""

import functools
import math
from collections.abc import Callable
from typing import Any

from relight._engine import Value, broadcast_shapes, filled, float32, float64, int64, registry
from relight._engine.operators import activations, casts, in_dtype, indexing, unary

Formula = Callable[..., Any]


def floating(x: Value) -> Value:
    """Return integers as float32, and floats as they are."""
    return x if x.spec.dtype.is_float else in_dtype(x, float32)


def alike(*xs: Value) -> list[Value]:
    """Return the operands in one dtype."""
    kinds = {x.spec.dtype for x in xs}
    if len(kinds) < 2:
        return list(xs)
    common = float64 if float64 in kinds else float32 if any(kind.is_float for kind in kinds) else int64
    return [in_dtype(x, common) for x in xs]


def full_like(x: Value, number: float) -> Value:
    """Return a constant with the shape and dtype of `x`."""
    return filled(x, x.spec, number if x.dtype.is_float else int(number))


def _of_floats(name: str) -> Formula:
    operator = registry.get(name)
    return lambda x: operator(floating(x))


_FLOAT_ONLY = "exp log sqrt erf reciprocal sigmoid softsign sin sinh cos cosh tan tanh".split()
#: The functions of one operand, under SINGA's names.
UNARY: dict[str, Formula] = {
    **{name: _of_floats(name) for name in _FLOAT_ONLY},
    **{f"a{name}": _of_floats(f"arc{name}") for name in "sin sinh cos cosh tan tanh".split()},
    **{name: registry.get(name) for name in "abs sign square negative ceil floor round relu".split()},
    "rounde": registry.get("_round_even"),
    "not": unary.logical_not,
    "identity": casts.copy,
    "softplus": lambda x: activations.activation(floating(x), act_type="softrelu"),
}


def _binary(broadcasting: str, with_scalar: str) -> Formula:
    of_two, of_one = registry.get(broadcasting), registry.get(with_scalar)

    def formula(a: Value, b: Value | float) -> Value:
        if not isinstance(b, Value):
            return of_one(floating(a), scalar=b)
        return of_two(a, b) if a.spec.dtype is b.spec.dtype else of_two(*alike(a, b))

    return formula


# The second operand may be a number, which makes the result a float.
add = _binary("broadcast_add", "_plus_scalar")
subtract = _binary("broadcast_sub", "_minus_scalar")
multiply = _binary("broadcast_mul", "_mul_scalar")
divide = _binary("broadcast_div", "_div_scalar")
power = _binary("broadcast_power", "_power_scalar")
less = _binary("broadcast_lesser", "_lesser_scalar")
less_equal = _binary("broadcast_lesser_equal", "_lesser_equal_scalar")
greater = _binary("broadcast_greater", "_greater_scalar")
greater_equal = _binary("broadcast_greater_equal", "_greater_equal_scalar")
equal = _binary("broadcast_equal", "_equal_scalar")
minimum = _binary("broadcast_minimum", "_minimum_scalar")
maximum = _binary("broadcast_maximum", "_maximum_scalar")
logical_and = _binary("broadcast_logical_and", "_logical_and_scalar")
logical_or = _binary("broadcast_logical_or", "_logical_or_scalar")
logical_xor = _binary("broadcast_logical_xor", "_logical_xor_scalar")


def total(*xs: Value) -> Value:
    """Add operands that broadcast together."""
    return functools.reduce(add, xs)


def scaled(x: Value, factor: float) -> Value:
    """Multiply by a number that is usually 1."""
    return x if factor == 1 else multiply(x, factor)


def where(condition: Value, x: Value, y: Value) -> Value:
    """Choose from `x` where the condition is not zero, and from `y` elsewhere. All three broadcast."""
    shape = broadcast_shapes(condition.shape, broadcast_shapes(x.shape, y.shape))
    return indexing.where(*[casts.broadcast(each, shape) for each in (condition, *alike(x, y))])


def clip(x: Value, low: float | None, high: float | None) -> Value:
    """Limit `x` on either side, or on both."""
    return unary.clip(
        x, a_min=-math.inf if low is None else float(low), a_max=math.inf if high is None else float(high)
    )


def leaky(x: Value, kind: str, slope: float) -> Value:
    """Apply the `leaky` or the `elu` rectifier."""
    return activations.leaky_relu(floating(x), act_type=kind, slope=float(slope))[0]


def elu(x: Value, alpha: float) -> Value:
    """Apply the exponential rectifier. At zero its slope is 1, where that of the engine's is `alpha`."""
    x = floating(x)
    return leaky(x, "elu", alpha) if alpha == 1 else where(x < 0, leaky(x, "elu", alpha), x)


def prelu(x: Value, slope: Value) -> Value:
    """Multiply the negative elements by slopes that broadcast against `x`."""
    return where(x < 0, multiply(x, slope), x)


def floor_divide(a: Value, b: Value | float) -> Value:
    """Divide, and round down."""
    if isinstance(b, Value) and not (a.dtype.is_float or b.dtype.is_float):
        return (a - registry.get("broadcast_mod")(a, b)) / b
    return unary.floor(divide(a, b))
