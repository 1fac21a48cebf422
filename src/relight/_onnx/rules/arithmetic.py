"""Arithmetic, logic, activations and products."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any, Literal

from relight._core.ops.registry import get
from relight._core.ops.value import Value
from relight._core.types import dtypes
from relight._core.types.shapes import broadcast_shapes, normalize_axis
from relight._onnx.constants import constant, full, number_in
from relight._onnx.rule import Context, imports, single
from relight._onnx.rules.shapes import counting
from relight._onnx.types import alike, converted, numeric, precise
from relight._ops.elementwise.activations import activation, hard_sigmoid, leaky_relu, prelu, relu, sigmoid, tanh
from relight._ops.elementwise.unary import absolute, clip, exp, square
from relight._ops.internal.casts import broadcast, in_dtype, reshaped
from relight._ops.internal.onnx import float_remainder, shift_bits
from relight._ops.linalg.products import fully_connected
from relight._ops.nn.softmax import log_softmax, softmax
from relight._ops.numpy.binary import np_where
from relight._ops.numpy.products import np_matmul
from relight._ops.tensor.layout import transpose

Unary = Callable[[Value], Value]
Binary = Callable[[Value, Value], Value]
maximum, minimum = get("broadcast_maximum"), get("broadcast_minimum")


def _of_floats(name: str) -> Unary:
    return lambda x: get(name)(precise(*numeric(x)))


def _softplus(x: Value) -> Value:
    return activation(x, act_type="softrelu")


def _truth(x: Value) -> Value:
    return in_dtype(x, dtypes.bool_)


_FLOAT_ONLY = "Cos Cosh Erf Exp Expm1 Log Log1p Reciprocal Sigmoid Sin Sinh Softsign Sqrt Tan Tanh".split()
_UNARY: dict[str, Unary] = {
    **{name: _of_floats(name.lower()) for name in _FLOAT_ONLY},
    **{f"A{name}": _of_floats(f"arc{name}") for name in "sin sinh cos cosh tan tanh".split()},
    **{name: get(name.lower()) for name in ("Abs", "Ceil", "Floor", "Relu", "Sign")},
    "BitwiseNot": get("_npi_bitwise_not"),
    "HardSwish": lambda x: x * hard_sigmoid(x, alpha=1 / 6, beta=0.5),
    "Identity": lambda x: x,
    "IsNaN": get("_npi_isnan"),
    "Mish": lambda x: x * tanh(_softplus(x)),
    "Neg": operator.neg,
    "Not": get("_npi_logical_not"),
    "Round": get("_round_even"),
    "Softplus": _softplus,
}


def _number_for(x: Value, other: Value) -> float | None:
    """Return an operand as a number, if the other one's operator for numbers would give the same result."""
    return number_in(x) if other.dtype.is_float and x.ndim <= other.ndim else None


def _arithmetic(function: Callable[[Any, Any], Value]) -> Binary:
    def compute(a: Value, b: Value) -> Value:
        if (number := _number_for(b, a)) is not None:
            return function(a, number)
        if (number := _number_for(a, b)) is not None:
            return function(number, b)
        return function(*numeric(a, b))

    return compute


def _power(a: Value, b: Value) -> Value:
    if _number_for(b, a) == 2:
        return square(a)
    if a.dtype.is_float and not b.dtype.is_float:
        b = in_dtype(b, a.dtype)
    return in_dtype(_arithmetic(operator.pow)(precise(a) if b.dtype.is_float else a, b), a.dtype)


def _on_bits(name: str, prepare: Unary = lambda x: x) -> Binary:
    return lambda a, b: get(f"_npi_bitwise_{name}")(prepare(a), prepare(b))


_BINARY: dict[str, Binary] = {
    "Add": _arithmetic(operator.add),
    "Sub": _arithmetic(operator.sub),
    "Mul": _arithmetic(operator.mul),
    "Div": _arithmetic(operator.truediv),
    "Pow": _power,
    **{name: get(f"_npi_{name.lower()}") for name in ("Equal", "Greater", "Less")},
    **{f"{name}OrEqual": get(f"_npi_{name.lower()}_equal") for name in ("Greater", "Less")},
    **{name: _on_bits(name.lower(), _truth) for name in ("And", "Or", "Xor")},
    **{f"Bitwise{name}": _on_bits(name.lower()) for name in ("And", "Or", "Xor")},
}
_VARIADIC: dict[str, Binary] = {"Sum": operator.add, "Mean": operator.add, "Min": minimum, "Max": maximum}


def _unary(function: Unary) -> Unary:
    def rule(x: Value) -> Value:
        return function(x)

    return rule


def _binary(function: Binary) -> Callable[..., Value]:
    def rule(a: Value, b: Value, *, broadcast: int = 0, axis: int | None = None) -> Value:
        if broadcast and axis is not None:  # Before opset 7, `axis` said where the axes of b begin.
            b = reshaped(b, b.shape + (1,) * (a.ndim - normalize_axis(axis, a.ndim) - b.ndim))
        return function(a, b)

    return rule


def _variadic(function: Binary, is_mean: bool = False) -> Callable[..., Value]:
    def rule(*xs: Value) -> Value:
        total = functools.reduce(function, numeric(*xs))
        return total / len(xs) if is_mean else total

    return rule


for _name, _of_one in _UNARY.items():
    imports(_name)(_unary(_of_one))
for _name, _of_two in _BINARY.items():
    imports(_name)(_binary(_of_two))
for _name, _of_two in _VARIADIC.items():
    imports(_name)(_variadic(_of_two, _name == "Mean"))


def _in_one_shape(a: Value, b: Value) -> list[Value]:
    return [broadcast(x, broadcast_shapes(a.shape, b.shape)) for x in alike(a, b)]


@imports("Mod")
def _mod(a: Value, b: Value, *, fmod: int = 0) -> Value:
    if a.dtype.is_float:
        return float_remainder(*_in_one_shape(a, b), truncated=bool(fmod))
    a, b = alike(a, b)
    return a - a / b * b if fmod else get("broadcast_mod")(a, b)


@imports("BitShift")
def _bit_shift(x: Value, counts: Value, *, direction: Literal["LEFT", "RIGHT"], node: Context) -> Value:
    x, counts = _in_one_shape(x, counts)
    shifted = shift_bits(x, counts, left=direction == "LEFT")
    if direction == "LEFT" or node.operation.input_types[0] != "uint64":
        return shifted
    copies_of_sign = shift_bits(full(x, x.shape, -1), 64 - counts, left=True)
    return get("_npi_bitwise_and")(shifted, get("_npi_bitwise_not")(copies_of_sign))


@imports("IsInf")
def _is_inf(x: Value, *, detect_negative: int = 1, detect_positive: int = 1) -> Value:
    if detect_negative == detect_positive:
        return get("_npi_isinf")(x) if detect_negative else full(x, x.shape, 0, dtypes.bool_)
    return get("_npi_isneginf" if detect_negative else "_npi_isposinf")(x)


@imports("Where")
def where(condition: Value, x: Value, y: Value) -> Value:
    """Choose from `x` where the condition holds, and from `y` elsewhere."""
    return np_where(condition, *alike(x, y))


@imports("Clip")
def clipped(x: Value, min: Any = None, max: Any = None) -> Value:
    """Limit `x`. If the bounds cross, the upper one wins."""
    low, high = single(min), single(max)
    if not x.dtype.is_float:  # As floats, the bounds of an int64 would be rounded.
        x = x if low is None else maximum(x, constant(x, low))
        return x if high is None else minimum(x, constant(x, high))
    low, high = -math.inf if low is None else low, math.inf if high is None else high
    return clip(x, a_min=high if low > high else low, a_max=high)


@imports("Cast")
def _cast(x: Value, *, to: int | str, saturate: int = 1, round_mode: str = "up", node: Context) -> Value:
    """The last two attributes concern only 8-bit floats."""
    return converted(x, node.operation.output_types[0])


@imports("CastLike")
def _cast_like(x: Value, other: Value, *, saturate: int = 1, round_mode: str = "up", node: Context) -> Value:
    return in_dtype(x, other.dtype) if other.dtype.is_float else converted(x, node.operation.output_types[0])


# Activations.


@imports("LeakyRelu")
def _leaky_relu(x: Value, *, alpha: float = 0.01) -> Value:
    return leaky_relu(x, slope=alpha)[0]


@imports("Elu")
def _elu(x: Value, *, alpha: float = 1.0) -> Value:
    return leaky_relu(x, act_type="elu", slope=alpha)[0]


@imports("Selu")
def _selu(x: Value, *, alpha: float = 1.6732632423543772, gamma: float = 1.0507009873554805) -> Value:
    return gamma * _elu(x, alpha=alpha)


@imports("Celu")
def _celu(x: Value, *, alpha: float = 1.0) -> Value:
    positive = relu(x)
    return positive + alpha * (exp((x - positive) / alpha) - 1)


@imports("HardSigmoid")
def _hard_sigmoid(x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return hard_sigmoid(x, alpha=alpha, beta=beta)


@imports("Swish")
def _swish(x: Value, *, alpha: float = 1.0) -> Value:
    return x * sigmoid(alpha * x)


@imports("ThresholdedRelu")
def _thresholded_relu(x: Value, *, alpha: float = 1.0) -> Value:
    return np_where(x > alpha, x, constant(x, 0))


@imports("Shrink")
def _shrink(x: Value, *, bias: float = 0.0, lambd: float = 0.5) -> Value:
    x = precise(x)
    return np_where(absolute(x) > lambd, x - bias * get("sign")(x), constant(x, 0))


@imports("Gelu")
def _gelu(x: Value, *, approximate: Literal["none", "tanh"] = "none") -> Value:
    if approximate == "none":
        return leaky_relu(x, act_type="gelu")[0]
    return 0.5 * x * (1 + tanh(math.sqrt(2 / math.pi) * (x * (1 + 0.044715 * square(x)))))


@imports("PRelu")
def _prelu(x: Value, slope: Value, *, node: Context) -> Value:
    if node.opset < 7 and slope.ndim == 1 and x.ndim > 2:  # There was one slope for each channel.
        slope = reshaped(slope, slope.shape + (1,) * (x.ndim - 2))
    x, slope = alike(x, slope)
    return prelu(broadcast(x, broadcast_shapes(x.shape, slope.shape)), slope)


def _hardmax(x: Value, axis: int) -> Value:
    places = counting(x, x.shape[axis], axis, x.ndim)
    return in_dtype(get("_npi_equal")(get("_npi_argmax")(x, axis=axis, keepdims=True), places), x.dtype)


def _softmax_family(function: Callable[..., Value]) -> Callable[..., Value]:
    def rule(x: Value, *, axis: int | None = None, node: Context) -> Value:
        axis = normalize_axis((1 if node.opset < 13 else -1) if axis is None else axis, x.ndim)
        if node.opset >= 13 or axis == x.ndim - 1:
            return function(x, axis=axis)
        rows = reshaped(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))
        return reshaped(function(rows, axis=1), x.shape)

    return rule


imports("Softmax")(_softmax_family(softmax))
imports("LogSoftmax")(_softmax_family(log_softmax))
imports("Hardmax")(_softmax_family(_hardmax))


# Products.


def _is_dense_layer(a: Value, b: Value) -> bool:
    return b.ndim == 2 and a.ndim >= 2 and a.dtype.is_float and bool(a.spec.size and b.spec.size)


@imports("MatMul")
def product(a: Value, b: Value) -> Value:
    """Multiply as NumPy does. A matrix on the right is taken for a layer's weights, which the compiler can prepare."""
    a, b = numeric(a, b)
    if _is_dense_layer(a, b):
        return fully_connected(a, transpose(b), num_hidden=b.shape[1], no_bias=True, flatten=False)
    return np_matmul(a, b)


@imports("Gemm")
def _gemm(
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    broadcast: int = 0,  # Before opset 7, this allowed what is now always allowed.
    node: Context,
) -> Value:
    if node.opset < 7 and a.ndim > 2:  # As Caffe2, which wrote those files, did.
        a = reshaped(a, (a.shape[0], math.prod(a.shape[1:])))
    operands = numeric(a, b, *([c] if c and beta else []))
    a, b, *terms = operands if (alpha, beta) == (1, 1) else map(precise, operands)
    a = get("SwapAxis")(a, dim1=a.ndim - 2, dim2=a.ndim - 1) if transA else a
    if not _is_dense_layer(a, b):
        y = np_matmul(a, transpose(b) if transB else b)
    else:
        weight = b if transB else transpose(b)
        is_bias = (alpha, beta) == (1, 1) and [term.shape for term in terms] == [weight.shape[:1]]
        bias = terms.pop() if is_bias else None
        y = fully_connected(a, weight, bias, num_hidden=weight.shape[0], no_bias=not is_bias, flatten=False)
    y = y if alpha == 1 else y * alpha
    return y + (terms[0] if beta == 1 else terms[0] * beta) if terms else y


@imports("Einsum")
def _einsum(*xs: Value, equation: str) -> Value:
    return get("_npi_einsum")(*numeric(*xs), subscripts=equation.replace(" ", ""))


@imports("Det")
def _determinant(x: Value) -> Value:
    wide = in_dtype(x, dtypes.float32) if x.dtype.is_half else x
    return in_dtype(reshaped(get("_linalg_det")(wide), x.shape[:-2]), x.dtype)
