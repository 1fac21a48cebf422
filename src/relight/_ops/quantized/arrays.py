"""Quantised operators that have no sums of products: pooling, joining, looking up and elementwise arithmetic."""

import math
from functools import reduce
from typing import Any

from relight._core.ops import registry
from relight._core.ops.call import Call
from relight._core.ops.operator import Op
from relight._core.ops.value import Value
from relight._core.types.dtypes import float32, int8, uint8
from relight._core.types.errors import ArgumentError
from relight._core.types.shapes import normalize_axis, with_size
from relight._core.types.specs import Slot, Spec, same_shape
from relight._ops.elementwise.activations import activation, relu
from relight._ops.elementwise.unary import rsqrt
from relight._ops.internal.casts import in_dtype, reshaped
from relight._ops.nn.batch_norm import PROPERTIES, batch_norm
from relight._ops.nn.pooling import pooling
from relight._ops.quantized.canonical import saturate
from relight._ops.quantized.composite import Number, call_like, composite
from relight._ops.quantized.ranges import (
    LEVELS,
    WITH_RANGE,
    Quantized,
    Target,
    are_bytes,
    are_float,
    are_single,
    calibrated,
    has_float_output,
    known,
    larger,
    layer_dtype,
    over,
    reach_of,
    reach_of_products,
    scale_for,
    shaped_like,
    single,
    times,
)
from relight._ops.tensor.indexing import embedding
from relight._ops.tensor.joining import concat, concatenated
from relight._ops.tensor.reshaping import flatten


def _like(operator: Op) -> dict[str, Any]:
    """Return the properties of an operator that has the shapes of a float32 one, and whose last inputs are a range."""

    def shape(inputs: list[Slot], outs: list[Slot], call: Call, np_shape: bool) -> None:
        are_single(*inputs[-2:], *outs[1:])
        shaped_like(call_like(operator, call), inputs[:-2], outs[0], np_shape)

    return {"like": operator, "shape": shape, "outputs": WITH_RANGE}


def _keeps_dtype(inputs: list[Slot], outs: list[Slot]) -> None:
    are_float(*inputs[1:], *outs[1:])
    are_bytes(inputs[0])
    outs[0].has_dtype(inputs[0].dtype)


def _pooling_dtype(inputs: list[Slot], outs: list[Slot], pool_type: str) -> None:
    if pool_type not in ("avg", "max"):
        raise ArgumentError(f"pool_type must be 'avg' or 'max', not {pool_type!r}.")
    _keeps_dtype(inputs, outs)


@composite("_contrib_quantized_pooling", dtype=_pooling_dtype, **_like(pooling))
def quantized_pooling(data: Value, min_data: Value, max_data: Value, *, call: Call) -> list[Number]:
    """Take the maximum or the rounded mean of each window of quantised data, as `Pooling` does. The range stays."""
    pooled = pooling(in_dtype(data, float32), **call.attrs)[0]
    return [saturate(pooled, dtype=data.dtype), min_data, max_data]


def _act_dtype(inputs: list[Slot], outs: list[Slot], act_type: str) -> None:
    if act_type != "relu":
        raise ArgumentError(f"act_type must be 'relu', not {act_type!r}.")
    _keeps_dtype(inputs, outs)


@composite("_contrib_quantized_act", dtype=_act_dtype, **_like(activation))
def quantized_act(data: Value, min_data: Value, max_data: Value) -> list[Number]:
    """Apply a ReLU to quantised data. The dtype and the range stay."""
    return [data if data.dtype is uint8 else saturate(relu(in_dtype(data, float32)), dtype=int8), min_data, max_data]


@composite("_contrib_quantized_flatten", dtype=_keeps_dtype, **_like(flatten))
def quantized_flatten(data: Value, min_data: Value, max_data: Value, *, result: Spec) -> list[Number]:
    """Join all axes of quantised data but the first. The range stays."""
    return [reshaped(data, result.shape), min_data, max_data]


def _embedding_dtype(data: Slot, weight: Slot, inputs: list[Slot], outs: list[Slot]) -> None:
    are_float(*inputs[2:], *outs[1:])
    weight.has_dtype(int8)
    outs[0].has_dtype(int8)


@composite("_contrib_quantized_embedding", dtype=_embedding_dtype, **_like(embedding))
def quantized_embedding(
    data: Value, weight: Value, min_weight: Value, max_weight: Value, *, call: Call
) -> list[Number]:
    """Look up a row of an int8 `weight` for each index in `data`. The range is the weight's."""
    return [embedding(data, weight, **call.attrs), min_weight, max_weight]


def _batch_norm_dtype(inputs: list[Slot], outs: list[Slot]) -> None:
    are_float(*inputs[1:], *outs[1:])
    outs[0].has_dtype(int8)
    are_bytes(inputs[0])


@composite(
    "_contrib_quantized_batch_norm",
    dtype=_batch_norm_dtype,
    state=PROPERTIES["state"],
    updates_when=False,
    **_like(batch_norm),
)
def quantized_batch_norm(
    data: Value,
    gamma: Value,
    beta: Value,
    moving_mean: Value,
    moving_var: Value,
    min_data: Value,
    max_data: Value,
    *,
    call: Call,
) -> list[Number]:
    """Normalise quantised data by the moving statistics. The output is int8, in the calibrated range."""
    bounds, given = calibrated(call), Quantized(data, min_data, max_data)
    if bounds is None:  # Not in inference, which a graph goes through before it is calibrated.
        raise ArgumentError("quantized_batch_norm needs min_calib_range and max_calib_range. Calibrate the model.")
    if data.dtype is uint8:  # MXNet halves it first.
        given = given._replace(integers=saturate(given.floats * over(LEVELS[int8], LEVELS[uint8]), dtype=int8))
    factors = rsqrt(moving_var + call.attrs["eps"])
    factors = factors if call.attrs["fix_gamma"] else factors * gamma
    scale = scale_for(LEVELS[int8], reach_of(*bounds))
    by_channel = with_size((1,) * data.ndim, normalize_axis(call.attrs["axis"], data.ndim), factors.shape[0])
    # MXNet has oneDNN divide by the root of a variance of 1, to which that adds eps again.
    slopes = reshaped(factors * over(scale, given.scale) / math.sqrt(1 + call.attrs["eps"]), by_channel)
    offsets = reshaped((beta - moving_mean * factors) * scale, by_channel)
    return [saturate(given.floats * slopes + offsets, dtype=int8), *bounds]


def _count_arrays(data: list[Slot], num_args: int | None) -> int:
    count = len(data) // 3
    if len(data) % 3 or num_args not in (None, count):
        raise ArgumentError(
            f"takes num_args arrays, and then two ends of a range for each, but has {len(data)} inputs."
        )
    return count


def _concat_shape(data: list[Slot], outs: list[Slot], num_args: int | None, dim: int) -> None:
    count = _count_arrays(data, num_args)
    are_single(*data[count:], *outs[1:])
    concatenated(data[:count], outs[0], dim, alike=1)


def _concat_dtype(data: list[Slot], outs: list[Slot], num_args: int | None) -> None:
    count = _count_arrays(data, num_args)
    are_float(*data[count:], *outs[1:])
    are_bytes(*data[:count])
    outs[0].has_dtype(int8 if any(slot.dtype is int8 for slot in data[:count]) else uint8)


@composite("_contrib_quantized_concat", shape=_concat_shape, dtype=_concat_dtype, outputs=WITH_RANGE)
def quantized_concat(*data: Value, num_args: int | None = None, dim: int = 1, result: Spec) -> list[Number]:
    """Join quantised arrays in a range that holds all of theirs. The output is int8 if any of them is.

    The `num_args` arrays come first, and then the two ends of each one's range.
    """
    count = len(data) // 3
    parts = list(map(Quantized, data[:count], data[count::2], data[count + 1 :: 2]))
    low = -reduce(larger, [-known(part.low) for part in parts], 0.0)
    high = reduce(larger, [known(part.high) for part in parts], 0.0)
    scale = scale_for(LEVELS[result.dtype], reach_of(low, high))

    def fitted(part: Quantized) -> Value:
        fits = part.integers.dtype is result.dtype and isinstance(scale, float) and part.scale == scale
        return part.integers if fits else saturate(part.rescaled(scale), dtype=result.dtype)

    return [concat(*map(fitted, parts), dim=dim), low, high]


def _pair_shape(inputs: list[Slot], outs: list[Slot]) -> None:
    are_single(*inputs[2:], *outs[1:])
    same_shape(*inputs[:2], outs[0])


def _add_dtype(lhs: Slot, rhs: Slot, inputs: list[Slot], outs: list[Slot], call: Call) -> None:
    are_float(*inputs[2:], *outs[1:])
    are_bytes(lhs, rhs)
    outs[0].has_dtype(layer_dtype(call, lhs.dtype if lhs.dtype is rhs.dtype else int8))


@composite("_contrib_quantized_elemwise_add", shape=_pair_shape, dtype=_add_dtype, outputs=WITH_RANGE)
def quantized_elemwise_add(
    lhs: Value,
    rhs: Value,
    lhs_min: Value,
    lhs_max: Value,
    rhs_min: Value,
    rhs_max: Value,
    *,
    min_calib_range: float | None = None,
    max_calib_range: float | None = None,
    call: Call,
    result: Spec,
) -> list[Number]:
    """Add quantised arrays. The sum is int32, or in a calibrated range int8, or uint8 if both arrays are."""
    first, second = Quantized(lhs, lhs_min, lhs_max), Quantized(rhs, rhs_min, rhs_max)
    reach = single(first.reach + second.reach)
    target = Target.of(call, result.dtype, scale_for(LEVELS[result.dtype], reach), reach)
    return target.outputs(first.rescaled(target.scale) + second.rescaled(target.scale))


def _multiply_dtype(lhs: Slot, rhs: Slot, inputs: list[Slot], outs: list[Slot], call: Call) -> None:
    are_float(*inputs[2:], *outs[1:])
    outs[0].has_dtype(layer_dtype(call))
    are_bytes(lhs, rhs)


@composite("_contrib_quantized_elemwise_mul", shape=_pair_shape, dtype=_multiply_dtype, outputs=has_float_output)
def quantized_elemwise_mul(
    lhs: Value,
    rhs: Value,
    lhs_min: Value,
    lhs_max: Value,
    rhs_min: Value,
    rhs_max: Value,
    *,
    min_calib_range: float | None = None,
    max_calib_range: float | None = None,
    enable_float_output: bool = False,
    call: Call,
    result: Spec,
) -> list[Number]:
    """Multiply quantised arrays. The product is int32, or float32 on request, or truncated to a calibrated int8."""
    first, second = Quantized(lhs, lhs_min, lhs_max), Quantized(rhs, rhs_min, rhs_max)
    scale = times(first.scale, second.scale)
    target = Target.of(call, result.dtype, scale, reach_of_products(first, second))
    products = first.floats * second.floats * over(target.scale, scale)
    return target.outputs(registry.get("trunc")(products) if result.dtype is int8 else products)
