"""Importing arithmetic, logic, activations and reductions. Truth values are 0 and 1."""

import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from onnx import TensorProto

from relight._engine import UnsupportedError, Value, dtypes, normalize_axes, normalize_axis, registry
from relight._engine.onnx import dtype_of
from relight._engine.operators import casts
from relight._engine.operators import softmax as softmaxes
from singa import autograd
from singa.singa_wrap._tensor import FLOAT64, INT64
from singa.sonnx._rules import Context, Datum, Extra, Ints, imports, is_float, like, single
from singa.sonnx._types import DType, holder_of, type_of
from singa.tensor import Tensor

Binary = Callable[[Tensor, Tensor], Tensor]
_Combining = Callable[..., Tensor]


def in_dtype(x: Tensor, dtype: int) -> Tensor:
    """Return `x` in a dtype, without a step if it has it."""
    return x if x.dtype == dtype else autograd.cast(x, dtype)


def in_shape(x: Tensor, shape: Ints) -> Tensor:
    """Return `x` in a shape. Where ONNX has a number without axes, `autograd` often gives shape (1,)."""
    return x if x.shape == tuple(shape) else autograd.reshape(x, shape)


def wrapped(x: Tensor, dtype: DType) -> Tensor:
    """Return `x` as a type is held. Integers outside its range wrap round."""
    x = in_dtype(x, holder_of(dtype))
    if dtype.kind not in "iu" or dtype.itemsize == type_of(x).itemsize:
        return x
    limits = np.iinfo(dtype)
    lowest, count = like(x, limits.min), like(x, limits.max - limits.min + 1)
    return autograd.add(_remainder(autograd.sub(x, lowest), count), lowest) if limits.min else _remainder(x, count)


def converted(x: Tensor, dtype: DType) -> Tensor:
    """Cast to any of ONNX's types."""
    return wrapped(autograd._or(x, x) if dtype.kind == "b" else x, dtype)


def cast_target(to: int | str) -> DType:
    """Return the type that a `Cast` names."""
    return dtype_of(TensorProto.DataType.Value(to) if isinstance(to, str) else to)


def _remainder(a: Tensor, b: Tensor, fmod: int = 0) -> Tensor:
    return Extra("Mod", registry.get("broadcast_mod"), fmod=fmod)(a, b)[0]


def _precise(x: Tensor) -> Tensor:
    """Return integers as doubles, for the functions that would compute them in float32."""
    return x if is_float(x) else in_dtype(x, FLOAT64)


def _power(a: Tensor, b: Tensor) -> Tensor:
    if is_float(a):
        return in_dtype(autograd.pow(a, b), a.dtype)
    return autograd.pow(_precise(a) if is_float(b) else a, b)


def _either(first: Binary, second: Binary) -> Binary:
    # Not the negation of the opposite comparison, which NaN would pass.
    return lambda a, b: autograd._or(first(a, b), second(a, b))


def _scaled(x: Tensor, factor: float) -> Tensor:
    return autograd.mul(x, like(x, factor))


def _plus_one(x: Tensor) -> Tensor:
    return autograd.add(x, like(x, 1))


_SAME_NAME = (
    "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Floor Identity Log Reciprocal Relu Sigmoid Sign "
    "Sin Sinh Softplus Softsign Sqrt Tan Tanh"
).split()
_UNARY: dict[str, Callable[[Tensor], Tensor]] = {
    **{name: getattr(autograd, name.lower()) for name in _SAME_NAME},
    "Neg": autograd.negative,
    "Round": autograd.rounde,
    "Not": autograd._not,
    "IsNaN": lambda x: autograd._not(autograd.equal(x, x)),
    "HardSwish": lambda x: autograd.mul(x, autograd.hardsigmoid(x, 1 / 6, 0.5)),
    "Mish": lambda x: autograd.mul(x, autograd.tanh(autograd.softplus(x))),
}
_BINARY: dict[str, Binary] = {
    **{name: getattr(autograd, name.lower()) for name in "Add Sub Mul Div Less Greater Equal".split()},
    **{name: getattr(autograd, f"_{name.lower()}") for name in ("And", "Or", "Xor")},
    "LessOrEqual": _either(autograd.less, autograd.equal),
    "GreaterOrEqual": _either(autograd.greater, autograd.equal),
    "Pow": _power,
}


def _unary(function: Callable[[Tensor], Tensor]) -> _Combining:
    def rule(x: Tensor) -> Tensor:
        return function(x)

    return rule


def _binary(function: Binary) -> _Combining:
    def rule(a: Tensor, b: Tensor, *, broadcast: int = 0, axis: int | None = None) -> Tensor:
        if broadcast and axis is not None:  # Before opset 7, `axis` said where the axes of b begin.
            b = in_shape(b, b.shape + (1,) * (a.ndim() - normalize_axis(axis, a.ndim()) - b.ndim()))
        return function(a, b)

    return rule


def _variadic(function: _Combining) -> _Combining:
    def rule(*xs: Tensor) -> Tensor:
        return function(*xs)

    return rule


for _name, _of_one in _UNARY.items():
    imports(_name)(_unary(_of_one))
for _name, _of_two in _BINARY.items():
    imports(_name)(_binary(_of_two))
for _name in "Sum", "Mean", "Min", "Max":
    imports(_name)(_variadic(getattr(autograd, _name.lower())))


@imports("Mod")
def _mod(a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    if not fmod and is_float(a):
        raise UnsupportedError("fmod=0 is not supported for floats.")
    if not fmod:
        return _remainder(a, b)
    return autograd.mul(autograd.sign(a), _remainder(autograd.abs(a), autograd.abs(b), fmod))


@imports("LeakyRelu")
def _leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return autograd.leakyrelu(x, alpha)


@imports("Elu")
def _elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return autograd.elu(x, alpha)


@imports("Selu")
def _selu(x: Tensor, *, alpha: float = 1.6732632423543772, gamma: float = 1.0507009873554805) -> Tensor:
    return autograd.selu(x, alpha, gamma)


@imports("HardSigmoid")
def _hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return autograd.hardsigmoid(x, alpha, beta)


@imports("Gelu")
def _gelu(x: Tensor, *, approximate: Literal["none", "tanh"] = "none") -> Tensor:
    if approximate == "none":
        gate = autograd.erf(_scaled(x, math.sqrt(0.5)))
    else:
        cubic = autograd.mul(x, _plus_one(_scaled(autograd.mul(x, x), 0.044715)))
        gate = autograd.tanh(_scaled(cubic, math.sqrt(2 / math.pi)))
    return autograd.mul(_scaled(x, 0.5), _plus_one(gate))


@imports("PRelu")
def _prelu(x: Tensor, slope: Tensor, *, node: Context) -> Tensor:
    if node.opset < 7 and slope.ndim() == 1 and x.ndim() > 2:  # There was one slope for each channel.
        slope = in_shape(slope, slope.shape + (1,) * (x.ndim() - 2))
    return autograd.prelu(x, slope)


@imports("Clip")
def _clip(x: Tensor, min: Any = None, max: Any = None) -> Tensor:
    low, high = single(min), single(max)
    if not is_float(x):  # As floats, the bounds of an int64 would be rounded.
        x = x if low is None else autograd.max(x, like(x, low))
        return x if high is None else autograd.min(x, like(x, high))
    return autograd.clip(x, high if None not in (low, high) and low > high else low, high)


@imports("Cast", "CastLike")
def _cast(
    x: Tensor, other: Datum | None = None, *, to: int | str = 0, saturate: int = 1, round_mode: str = "up"
) -> Tensor:
    """Leave `x` for the step to give its output's type. The last two attributes concern only 8-bit floats."""
    return x


def _along(function: Callable[[Tensor], Tensor], x: Tensor, axis: int) -> Tensor:
    """Apply a function of the last axis to another one."""
    order = list(range(x.ndim()))
    order[axis], order[-1] = order[-1], order[axis]
    return function(x) if order == sorted(order) else autograd.transpose(function(autograd.transpose(x, order)), order)


def _softmax_family(of_last_axis: Callable[[Tensor], Tensor]) -> _Combining:
    def rule(x: Tensor, *, axis: int | None = None, node: Context) -> Tensor:
        axis = normalize_axis((1 if node.opset < 13 else -1) if axis is None else axis, x.ndim())
        if node.opset >= 13 or axis == x.ndim() - 1:
            return _along(of_last_axis, x, axis)
        return autograd.reshape(of_last_axis(autograd.flatten(x, axis)), x.shape)

    return rule


imports("Softmax")(_softmax_family(lambda x: autograd.softmax(x, -1)))
imports("LogSoftmax")(_softmax_family(lambda x: Extra("LogSoftmax", softmaxes.log_softmax, axis=-1)(x)[0]))


def _from_engine(op_type: str, name: str) -> _Combining:
    def reduce(x: Tensor, axes: Ints) -> Tensor:
        return Extra(op_type, lambda x: registry.get(name)(x, axis=tuple(axes), keepdims=True), axes=axes)(x)[0]

    return reduce


def _mean(x: Tensor, axes: Ints) -> Tensor:
    if is_float(x):
        return autograd.reduce_mean(x, axes)
    sums = autograd.reduce_sum(in_dtype(x, INT64), axes)
    return autograd.div(sums, like(sums, math.prod(x.shape[axis] for axis in axes) or 1))


def _square(x: Tensor) -> Tensor:
    return autograd.mul(x, x)


def _of_nothing(op_type: str, dtype: DType) -> float | None:
    """Return the result for an empty tensor, if the engine has none."""
    if dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.array(np.iinfo(dtype).max, dtype).astype(np.int64).item()
        return {"ReduceMax": low, "ReduceMin": high, "ReduceProd": 1}.get(op_type)
    ends = (0, 1) if dtype.kind == "b" else (-math.inf, math.inf)
    return {"ReduceMax": ends[0], "ReduceMin": ends[1], "ReduceProd": 1}.get(op_type)


#: What is done to each element, the reduction that keeps its axes, and what is done to the result.
REDUCTIONS: dict[str, tuple[Any, _Combining, Any]] = {
    "ReduceSum": (None, autograd.reduce_sum, None),
    "ReduceMean": (None, _mean, None),
    "ReduceMax": (None, _from_engine("ReduceMax", "max"), None),
    "ReduceMin": (None, _from_engine("ReduceMin", "min"), None),
    "ReduceProd": (None, _from_engine("ReduceProd", "prod"), None),
    "ReduceL1": (autograd.abs, autograd.reduce_sum, None),
    "ReduceL2": (lambda x: _square(_precise(x)), autograd.reduce_sum, autograd.sqrt),
    "ReduceSumSquare": (_square, autograd.reduce_sum, None),
    "ReduceLogSum": (_precise, autograd.reduce_sum, autograd.log),
}


def without_axes(x: Tensor, axes: Ints) -> Tensor:
    """Drop some axes of size 1, even if none is left."""
    if len(axes) == x.ndim():
        return in_shape(x, ())
    return autograd.squeeze(x, axes) if axes else x


def _reduction(op_type: str, before: Any, reduce: _Combining, after: Any) -> _Combining:
    def rule(
        x: Tensor, axes: Ints | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0, node: Context
    ) -> Tensor:
        over = list(normalize_axes(tuple(axes or ()), x.ndim()) or range(0 if noop_with_empty_axes else x.ndim()))
        y = before(x) if before else x
        if not x.size() and (empty := _of_nothing(op_type, np.dtype(node.types[0]))) is not None:
            y = like(x, np.full([1 if axis in over else size for axis, size in enumerate(x.shape)], empty))
        elif over:
            y = reduce(y, over)
        y = in_dtype(after(y) if after else y, x.dtype)
        return y if keepdims else without_axes(y, over)

    return rule


def _position(op_type: str) -> _Combining:
    def rule(x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
        def first(x: Value) -> Value:
            # The engine counts in the dtype of its input, and a half cannot count past 2048.
            wide = dtypes.float32 if x.shape[axis] <= dtypes.float32.largest_count else dtypes.float64
            x = casts.in_dtype(x, wide) if x.dtype.is_float and x.dtype is not dtypes.float64 else x
            return casts.in_dtype(registry.get(op_type.lower())(x, axis=axis, keepdims=True), dtypes.int64)

        size = x.shape[normalize_axis(axis, x.ndim())]
        x = autograd.slice(x, [-1], [-size - 1], [axis], [-1]) if select_last_index else x
        (y,) = Extra(op_type, first, axis=axis)(x)
        y = autograd.sub(like(y, size - 1), y) if select_last_index else y
        return y if keepdims else without_axes(y, [axis])

    return rule


for _name, _parts in REDUCTIONS.items():
    imports(_name)(_reduction(_name, *_parts))
for _name in "ArgMax", "ArgMin":
    imports(_name)(_position(_name))


@imports("MatMul")
def _matmul(a: Tensor, b: Tensor) -> Tensor:
    y = autograd.matmul(a, b)
    return in_shape(y, ()) if a.ndim() == 1 == b.ndim() else y


@imports("Gemm")
def _gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    broadcast: int = 0,  # Before opset 7, this allowed what is now always allowed.
    node: Context,
) -> Tensor:
    a = autograd.flatten(a) if node.opset < 7 and a.ndim() > 2 else a  # As Caffe2, which wrote those files, did.
    if not is_float(a) and (alpha, beta) != (1, 1):
        a, b, c = _precise(a), _precise(b), c and _precise(c)
    if a.ndim() != 2:
        a = autograd.transpose(a, [*range(a.ndim() - 2), -1, -2]) if transA and a.ndim() > 2 else a
        b, transA, transB = autograd.transpose(b, None) if transB else b, 0, 0  # noqa: N806 - The names are ONNX's.
    return in_dtype(autograd.gemm(a, b, c if beta else None, alpha, beta, transA, transB), a.dtype)
