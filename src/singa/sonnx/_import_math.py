"""Importing arithmetic, logic, activations and reductions. Truth values are 0 and 1, as int32."""

import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from onnx import TensorProto

from relight._core import dtypes, registry
from relight._core.errors import UnsupportedError
from relight._core.shapes import normalize_axes, normalize_axis
from relight._core.value import Value
from relight._formats.onnx import dtype_of
from relight._ops import plumbing
from relight._ops import softmax as softmaxes
from singa import autograd, tensor
from singa.sonnx._rules import Context, Extra, Ints, imports, like, single
from singa.tensor import Tensor

Binary = Callable[[Tensor, Tensor], Tensor]
_Combining = Callable[..., Tensor]


def in_dtype(x: Tensor, dtype: int) -> Tensor:
    """Return `x` in a dtype, without a step if it has it."""
    return x if x.dtype == dtype else autograd.cast(x, dtype)


def in_shape(x: Tensor, shape: Ints) -> Tensor:
    """Return `x` in a shape. Where ONNX has a number without axes, `autograd` often gives shape (1,)."""
    return x if x.shape == tuple(shape) else autograd.reshape(x, shape)


def _truth(function: _Combining) -> _Combining:
    return lambda *xs: in_dtype(function(*xs), tensor.int32)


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
    "Not": _truth(autograd._not),
    "IsNaN": _truth(lambda x: autograd._not(autograd.equal(x, x))),
    "HardSwish": lambda x: autograd.mul(x, autograd.hardsigmoid(x, 1 / 6, 0.5)),
    "Mish": lambda x: autograd.mul(x, autograd.tanh(autograd.softplus(x))),
}
_BINARY: dict[str, Binary] = {
    **{name: getattr(autograd, name.lower()) for name in ("Add", "Sub", "Mul", "Div")},
    **{name: _truth(getattr(autograd, name.lower())) for name in ("Less", "Greater", "Equal")},
    **{name: _truth(getattr(autograd, f"_{name.lower()}")) for name in ("And", "Or", "Xor")},
    "LessOrEqual": _truth(_either(autograd.less, autograd.equal)),
    "GreaterOrEqual": _truth(_either(autograd.greater, autograd.equal)),
    "Pow": lambda a, b: in_dtype(autograd.pow(a, b), a.dtype),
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
    if not fmod and a.dtype != tensor.int32:
        raise UnsupportedError("fmod=0 is not supported for floats.")
    remainder = Extra("Mod", registry.get("broadcast_mod"), fmod=fmod)
    return autograd.mul(autograd.sign(a), *remainder(autograd.abs(a), autograd.abs(b))) if fmod else remainder(a, b)[0]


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
    return autograd.clip(x, high if None not in (low, high) and low > high else low, high)


@imports("Cast")
def _cast(x: Tensor, *, to: int | str, saturate: int = 1, round_mode: str = "up") -> Tensor:
    # The last two attributes concern only 8-bit floats, which are refused.
    dtype = dtype_of(TensorProto.DataType.Value(to) if isinstance(to, str) else to)
    if dtype.kind == "b":
        return in_dtype(autograd._or(x, x), tensor.int32)
    if dtype.kind != "f" and dtype not in (np.int32, np.int64):
        raise UnsupportedError(f"a cast to {dtype} is not supported.")
    return in_dtype(x, tensor.int32 if dtype.kind == "i" else tensor.float16 if dtype == np.float16 else tensor.float32)


@imports("CastLike")
def _cast_like(x: Tensor, other: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    if other.dtype == tensor.int32:
        raise UnsupportedError("CastLike is supported only towards floats.")
    return in_dtype(x, other.dtype)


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


def _from_engine(op_type: str, name: str, of_nothing: float) -> _Combining:
    def reduce(x: Tensor, axes: Ints) -> Tensor:
        if not x.size():
            if x.dtype == tensor.int32:  # The answer depends on whether these were truth values, and on their width.
                raise UnsupportedError("an empty tensor of integers is not supported.")
            return like(x, np.full([1 if axis in axes else size for axis, size in enumerate(x.shape)], of_nothing))
        return Extra(op_type, lambda x: registry.get(name)(x, axis=tuple(axes), keepdims=True), axes=axes)(x)[0]

    return reduce


#: What is done to each element, the reduction that keeps its axes, and what is done to the result.
REDUCTIONS: dict[str, tuple[Any, _Combining, Any]] = {
    "ReduceSum": (None, autograd.reduce_sum, None),
    "ReduceMean": (None, autograd.reduce_mean, None),
    "ReduceMax": (None, _from_engine("ReduceMax", "max", -math.inf), None),
    "ReduceMin": (None, _from_engine("ReduceMin", "min", math.inf), None),
    "ReduceProd": (None, _from_engine("ReduceProd", "prod", 1), None),
    "ReduceL1": (autograd.abs, autograd.reduce_sum, None),
    "ReduceL2": (lambda x: autograd.mul(x, x), autograd.reduce_sum, autograd.sqrt),
    "ReduceSumSquare": (lambda x: autograd.mul(x, x), autograd.reduce_sum, None),
    "ReduceLogSum": (None, autograd.reduce_sum, autograd.log),
}


def without_axes(x: Tensor, axes: Ints) -> Tensor:
    """Drop some axes of size 1, even if none is left."""
    if len(axes) == x.ndim():
        return in_shape(x, ())
    return autograd.squeeze(x, axes) if axes else x


def _reduction(before: Any, reduce: _Combining, after: Any) -> _Combining:
    def rule(x: Tensor, axes: Ints | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Tensor:
        over = list(normalize_axes(tuple(axes or ()), x.ndim()) or range(0 if noop_with_empty_axes else x.ndim()))
        y = before(x) if before else x
        y = reduce(y, over) if over else y
        y = in_dtype(after(y) if after else y, x.dtype)
        return y if keepdims else without_axes(y, over)

    return rule


def _position(op_type: str) -> _Combining:
    def rule(x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
        def first(x: Value) -> Value:
            # The engine counts in the dtype of its input, and a half cannot count past 2048.
            x = plumbing.in_dtype(x, dtypes.float32) if x.dtype.is_float else x
            return plumbing.in_dtype(registry.get(op_type.lower())(x, axis=axis, keepdims=True), dtypes.int32)

        size = x.shape[normalize_axis(axis, x.ndim())]
        x = autograd.slice(x, [-1], [-size - 1], [axis], [-1]) if select_last_index else x
        (y,) = Extra(op_type, first, axis=axis)(x)
        y = autograd.sub(like(y, size - 1), y) if select_last_index else y
        return y if keepdims else without_axes(y, [axis])

    return rule


for _name, _parts in REDUCTIONS.items():
    imports(_name)(_reduction(*_parts))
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
    if a.ndim() != 2:
        a = autograd.transpose(a, [*range(a.ndim() - 2), -1, -2]) if transA and a.ndim() > 2 else a
        b, transA, transB = autograd.transpose(b, None) if transB else b, 0, 0  # noqa: N806 - The names are ONNX's.
    return in_dtype(autograd.gemm(a, b, c if beta else None, alpha, beta, transA, transB), a.dtype)
