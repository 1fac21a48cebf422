"""Quantised tensors. Their products are exact: in 8 bits with a matrix of int8, and otherwise as doubles."""

import numpy as np

from relight._core.ops.registry import get
from relight._core.ops.value import Value
from relight._core.types import dtypes
from relight._core.types.errors import UnsupportedError
from relight._core.types.shapes import normalize_axis, with_size
from relight._onnx.constants import full
from relight._onnx.rule import Context, Ints, check_room, imports
from relight._onnx.rules.arithmetic import product
from relight._onnx.rules.reductions import total
from relight._onnx.rules.shapes import cut, permuted
from relight._onnx.rules.windows import AutoPad, convolved
from relight._onnx.types import alike, precise, wide
from relight._ops.elementwise.unary import clip
from relight._ops.internal.casts import in_dtype, reshaped
from relight._ops.quantized.canonical import BYTES, integer_layer
from relight._ops.tensor.layout import repeat

#: The engine returns sums of products of bytes as float32, which holds any sum of this many exactly.
_EXACT_DEPTH = 512


def _beside(parameter: Value, x: Value, axis: int, block_size: int = 0) -> Value:
    """Return a scale or a zero point so that it broadcasts: it is one number, one for each slice, or for each block."""
    if block_size:
        axis = normalize_axis(axis, x.ndim)
        check_room([block_size, *parameter.shape])
        return cut(repeat(parameter, repeats=block_size, axis=axis), axis, 0, x.shape[axis])
    if parameter.spec.size == 1:
        return reshaped(parameter, ())
    return (
        reshaped(parameter, with_size((1,) * x.ndim, axis, parameter.spec.size)) if parameter.ndim == 1 else parameter
    )


def _rounded(steps: Value, zero: Value | None, node: Context) -> Value:
    """Return a number of steps from the zero point, in the output's type."""
    if "int" not in (type := node.operation.output_types[0]):
        raise UnsupportedError(f"quantising to {type} is not supported.")
    steps = get("_round_even")(wide(steps))
    steps = steps if zero is None else steps + in_dtype(zero, steps.dtype)
    return in_dtype(clip(steps, a_min=np.iinfo(type).min, a_max=np.iinfo(type).max), node.dtype)


@imports("QuantizeLinear")
def _quantize(
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    saturate: int = 1,  # This concerns only 8-bit floats.
    node: Context,
) -> Value:
    x, scale = alike(x, _beside(scale, x, axis, block_size))
    return _rounded(x / scale, zero and _beside(zero, x, axis, block_size), node)


def _centred(
    x: Value, zero: Value | None, axis: int, dtype: dtypes.DType = dtypes.float64, block_size: int = 0
) -> Value:
    x = in_dtype(x, dtype)
    return x if zero is None else x - in_dtype(_beside(zero, x, axis, block_size), dtype)


@imports("DequantizeLinear")
def _dequantize(
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    node: Context,
) -> Value:
    scale = wide(_beside(scale, x, axis, block_size))
    return in_dtype(_centred(x, zero, axis, scale.dtype, block_size) * scale, node.dtype)


def _byte_product(a: Value, b: Value) -> Value:
    """Multiply bytes by a matrix of int8, and return int32."""
    (depth, count), parts = b.shape, []
    factors = full(a, (count,), 1, dtypes.float32), full(a, (count,), 0, dtypes.float32)
    for start in range(0, depth, _EXACT_DEPTH):
        data = a if depth <= _EXACT_DEPTH else cut(a, a.ndim - 1, start, start + _EXACT_DEPTH)
        weight = permuted(cut(b, 0, start, start + _EXACT_DEPTH))
        sums = integer_layer(data, weight, *factors, geometry=None, shape=(*a.shape[:-1], count))
        parts.append(in_dtype(sums, dtypes.int32))
    return sum(parts[1:], parts[0])


@imports("MatMulInteger")
def _integer_product(a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None) -> Value:
    if not (b.ndim == 2 <= a.ndim and a.dtype in BYTES and b.dtype is dtypes.int8 and a.spec.size and b.spec.size):
        return product(_centred(a, a_zero, -2), _centred(b, b_zero, -1))
    # (a - p) (b - q) is a b - p (1 b) - q (a - p) 1, where 1 is a vector of ones. So the products stay in 8 bits.
    sums, depth = _byte_product(a, b), b.shape[0]
    if a_zero is not None:
        column_sums = _byte_product(full(a, (1, depth), 1), b)
        sums = sums - in_dtype(_beside(a_zero, a, -2), sums.dtype) * column_sums
    if b_zero is not None:
        row_sums = in_dtype(total(_centred(a, a_zero, -2, sums.dtype), (a.ndim - 1,)), sums.dtype)
        sums = sums - row_sums * in_dtype(_beside(b_zero, b, -1), sums.dtype)
    return sums


def _requantized(sums: Value, a_scale: Value, b_scale: Value, y_scale: Value, y_zero: Value, node: Context) -> Value:
    factors = in_dtype(wide(a_scale) * wide(b_scale) / wide(y_scale), dtypes.float64)
    return _rounded(precise(sums) * factors, y_zero, node)


@imports("QLinearMatMul")
def _quantized_product(
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    y_scale: Value,
    y_zero: Value,
    *,
    node: Context,
) -> Value:
    sums = _integer_product(a, b, a_zero, b_zero)
    scales = _beside(a_scale, a, -2), _beside(b_scale, b, -1), _beside(y_scale, sums, -2)
    return _requantized(sums, *scales, _beside(y_zero, sums, -2), node)


@imports("ConvInteger")
def _integer_convolution(
    x: Value,
    w: Value,
    x_zero: Value | None = None,
    w_zero: Value | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
    node: Context,
) -> Value:
    return convolved(_centred(x, x_zero, 1), _centred(w, w_zero, 0), **node.operation.attributes)


@imports("QLinearConv")
def _quantized_convolution(
    x: Value,
    x_scale: Value,
    x_zero: Value,
    w: Value,
    w_scale: Value,
    w_zero: Value,
    y_scale: Value,
    y_zero: Value,
    bias: Value | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
    node: Context,
) -> Value:
    sums = convolved(_centred(x, x_zero, 1), _centred(w, w_zero, 0), bias, **node.operation.attributes)
    x_scale, w_scale, y_scale, y_zero = (_beside(each, sums, 1) for each in (x_scale, w_scale, y_scale, y_zero))
    return _requantized(sums, x_scale, w_scale, y_scale, y_zero, node)
