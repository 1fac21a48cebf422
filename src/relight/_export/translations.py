"""ONNX for the ATen operators that our kernels use and that PyTorch's exporter lacks, or gets wrong.

The exporter tells inputs from attributes by their annotations.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from onnxscript import opset18

op: Any = opset18
_aten, _prims = torch.ops.aten, torch.ops.prims
_Value = Any

TRANSLATIONS: dict[Any, Callable[..., Any]] = {}

# Each try at a gamma variate succeeds 19 times in 20, so all of these fail once in 10 ** 10 draws.
_GAMMA_TRIES = 8


def _translates(overload: Any) -> Callable[[Callable[..., Any]], None]:
    return lambda function: TRANSLATIONS.update({overload: function})


def _like(number: Any, other: _Value) -> _Value:
    """Return a number, or a size that varies, in another value's dtype."""
    if isinstance(number, ir.Value):
        return op.Cast(number, to=other.dtype)
    return op.Constant(value=ir.tensor(number, dtype=other.dtype))


@_translates(_aten.sort.stable)
def _sort(data: _Value, stable: bool = True, dim: int = -1, descending: bool = False) -> _Value:
    axis = dim % len(data.shape)  # TopK is stable by definition.
    return op.TopK(data, op.Shape(data, start=axis, end=axis + 1), axis=axis, largest=descending)


@_translates(_prims.signbit.default)
def _signbit(data: _Value) -> _Value:
    zero = _like(0, data)
    return op.Or(op.Less(data, zero), op.Less(op.Reciprocal(data), zero))


@_translates(_prims.hypot.default)
def _hypot(first: _Value, second: _Value) -> _Value:
    x, y = (op.Cast(each, to=ir.DataType.DOUBLE) for each in (first, second))  # So that the squares do not overflow.
    return op.Cast(op.Sqrt(op.Add(op.Mul(x, x), op.Mul(y, y))), to=first.dtype)


@_translates(_prims.nextafter.default)
def _next_after(start: _Value, goal: _Value) -> _Value:
    limits = np.finfo(start.dtype.numpy())
    # This is between 0.6 and 1.2 times the gap to the next number, so the sum rounds to that.
    step = op.Max(op.Mul(op.Abs(start), _like(0.6 * float(limits.eps), start)), _like(float(limits.tiny), start))
    return op.Add(start, op.Mul(op.Sign(op.Sub(goal, start)), step))


@_translates(_aten.remainder.Scalar)
def _remainder(data: _Value, number: _Value) -> _Value:
    divisor = _like(number, data)
    if data.dtype.is_integer():
        return op.Mod(data, divisor)
    return op.Sub(data, op.Mul(op.Floor(op.Div(data, divisor)), divisor))


@_translates(_aten._standard_gamma.default)
def _standard_gamma(alpha: _Value, generator: _Value = None) -> _Value:
    """Draw by Marsaglia and Tsang's method for `alpha + 1`, and scale the draw down to one for `alpha`."""
    one, half = _like(1, alpha), _like(0.5, alpha)
    d = op.Add(alpha, _like(2 / 3, alpha))
    c, drawn = op.Reciprocal(op.Sqrt(op.Mul(d, _like(9, alpha)))), d
    for _ in range(_GAMMA_TRIES):
        x = op.RandomNormalLike(alpha)
        v = op.Pow(op.Add(one, op.Mul(c, x)), _like(3, alpha))
        bound = op.Add(op.Mul(half, op.Mul(x, x)), op.Mul(d, op.Add(op.Sub(one, v), op.Log(v))))  # NaN if v < 0.
        drawn = op.Where(op.Less(op.Log(op.RandomUniformLike(alpha)), bound), op.Mul(d, v), drawn)
    return op.Mul(drawn, op.Pow(op.RandomUniformLike(alpha), op.Reciprocal(alpha)))


@_translates(_aten.uniform.default)
def _uniform(like: _Value, low: float = 0.0, high: float = 1.0, generator: _Value = None) -> _Value:
    return op.RandomUniformLike(like, low=float(low), high=float(high))


@_translates(_aten.searchsorted.Tensor)
def _search_sorted(edges: _Value, points: _Value, right: bool = False) -> _Value:
    compare = op.LessOrEqual if right else op.Less
    passed = compare(op.Unsqueeze(edges, [-2]), op.Unsqueeze(points, [-1]))
    return op.ReduceSum(op.Cast(passed, to=ir.DataType.INT64), [-1], keepdims=False)


@_translates(operator.le)
def _at_most(size: _Value, bound: _Value) -> _Value:
    """PyTorch's checks of sizes that depend on values can have bounds that no int64 holds."""
    return op.LessOrEqual(size, min(bound, 2**63 - 1) if isinstance(bound, int) else bound)
