"""Convolutions and dense layers whose weights were quantised beforehand."""

from typing import Any

from relight._core.ops import registry
from relight._core.ops.call import Call
from relight._core.ops.operator import Op
from relight._core.ops.rules import filled
from relight._core.ops.value import Value
from relight._core.types.dtypes import float32, int8, int32
from relight._core.types.specs import Slot, Spec
from relight._ops.linalg.products import fully_connected
from relight._ops.nn.convolution import Geometry, convolution
from relight._ops.quantized.canonical import integer_layer, saturate
from relight._ops.quantized.composite import Number, call_like, composite
from relight._ops.quantized.ranges import (
    WITH_RANGE,
    Quantized,
    are_bytes,
    are_float,
    are_single,
    reach_of_products,
    shaped_like,
    times,
)


def scaled_sums(layer: Call, data: Value, weight: Value, bias: Value | None, scales: Number, result: Spec) -> Value:
    """Return `(sums + bias) * scales` of a convolution or a dense layer. The bias holds whole numbers."""
    by_filter = result._replace(shape=weight.shape[:1], dtype=float32)
    scales = (
        scales if isinstance(scales, Value) and scales.shape == by_filter.shape else filled(data, by_filter, 1) * scales
    )
    offsets = filled(data, by_filter, 0) if bias is None else bias * scales
    geometry = None if layer.op is fully_connected else Geometry.of(layer)
    return integer_layer(data, weight, scales, offsets, geometry=geometry, shape=result.shape)


def _layer(operator: Op) -> dict[str, Any]:
    """Return the properties of the quantised form of a layer."""

    def shape(inputs: list[Slot], outs: list[Slot], call: Call, np_shape: bool) -> None:
        count = len(inputs) // 3
        are_single(*inputs[count:], *outs[1:])
        shaped_like(call_like(operator, call), inputs[:count], outs[0], np_shape)

    def dtype(inputs: list[Slot], outs: list[Slot]) -> None:
        count = len(inputs) // 3
        are_float(*inputs[count:], *outs[1:])
        for slot in inputs[1:count]:
            slot.has_dtype(int8)
        outs[0].has_dtype(int32)
        are_bytes(inputs[0])

    uses = dict.fromkeys(["bias", "min_bias", "max_bias"], lambda no_bias: not no_bias)
    return {"like": operator, "shape": shape, "dtype": dtype, "uses": uses, "outputs": WITH_RANGE}


def _define(name: str, operator: Op, doc: str) -> Op:
    @composite(name, doc=doc, **_layer(operator))
    def layer(
        data: Value,
        weight: Value,
        bias: Value,
        min_data: Value,
        max_data: Value,
        min_weight: Value,
        max_weight: Value,
        min_bias: Value,
        max_bias: Value,
        *,
        call: Call,
        result: Spec,
    ) -> list[Number]:
        given, filters = Quantized(data, min_data, max_data), Quantized(weight, min_weight, max_weight)
        scale, reach = times(given.scale, filters.scale), reach_of_products(given, filters)
        whole = bias and registry.get("trunc")(Quantized(bias, min_bias, max_bias).rescaled(scale))
        sums = scaled_sums(call_like(operator, call), data, weight, whole, 1.0, result)
        return [saturate(sums, dtype=int32), -reach, reach]

    return layer


quantized_conv = _define(
    "_contrib_quantized_conv",
    convolution,
    "Convolve 8-bit data with an int8 weight, and add an int8 bias. Return the int32 sums and their range.",
)
quantized_fully_connected = _define(
    "_contrib_quantized_fully_connected",
    fully_connected,
    "Multiply 8-bit data by an int8 weight, and add an int8 bias. Return the int32 sums and their range.",
)
