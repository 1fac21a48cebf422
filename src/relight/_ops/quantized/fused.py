"""The nodes that MXNet fused for oneDNN. Each holds a chain of float32 calls, its `steps`.

The kernels here are those of the quantised nodes. The others are replaced by their steps before they would run; see
`relight._graph.fused`.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from relight._core.ops import registry
from relight._core.ops.call import Call
from relight._core.ops.operator import Op, op
from relight._core.ops.value import Value
from relight._core.types.dtypes import DType, float32, int8, int32, uint8
from relight._core.types.errors import ArgumentError
from relight._core.types.specs import Slot, Spec, same_dtype, same_shape
from relight._ops.elementwise.activations import activation, leaky_relu, relu
from relight._ops.elementwise.binary import add
from relight._ops.elementwise.unary import absolute, clip, exp, sqrt, square
from relight._ops.internal.casts import copy
from relight._ops.linalg.products import fully_connected
from relight._ops.nn.attention import self_context, self_scores
from relight._ops.nn.batch_norm import batch_norm
from relight._ops.nn.common import wide_dtype
from relight._ops.nn.convolution import convolution
from relight._ops.nn.dropout import dropout
from relight._ops.quantized.canonical import saturate
from relight._ops.quantized.composite import Number, composite
from relight._ops.quantized.layers import scaled_sums
from relight._ops.quantized.ranges import (
    LARGEST_SCALE,
    LEVELS,
    WITH_RANGE,
    Quantized,
    Target,
    are_bytes,
    are_float,
    are_single,
    layer_dtype,
    over,
    reach_of_products,
    shaped_like,
    times,
)

ACTIVATIONS = activation, leaky_relu, clip, absolute, square, sqrt, exp


def is_idle(call: Call) -> bool:
    """Whether a call hands on its input outside training."""
    return call.op is copy or (call.op is dropout and call.attrs["mode"] == "training")


class Steps(NamedTuple):
    """The calls inside a fused node, in their order. Each reads the one before it as its first input."""

    layer: Call | None = None
    norm: Call | None = None
    before_sum: Call | None = None
    sum: Call | None = None
    activation: Call | None = None

    @classmethod
    def of(cls, calls: Sequence[Call], layer: Op) -> "Steps":
        """Give each call of a chain its role."""
        rest = [call for call in calls if not is_idle(call)]

        def take(*operators: Op) -> Call | None:
            return rest.pop(0) if rest and rest[0].op in operators else None

        steps = cls(take(layer))
        if layer is convolution:
            norm, before_sum, total = take(batch_norm), take(*ACTIVATIONS), take(add)
            steps = (
                cls(steps.layer, norm, before_sum, total, take(*ACTIVATIONS))
                if total
                else cls(steps.layer, norm, activation=before_sum)
            )
        elif layer is fully_connected:
            steps = steps._replace(activation=take(*ACTIVATIONS))
        if rest or steps.layer is None:
            raise ArgumentError(f"cannot hold {', '.join(call.op.name for call in calls)!s:.200}.")
        return steps

    @property
    def has_bias(self) -> bool:
        """Whether the layer has a bias."""
        return self.layer is not None and "bias" in self.layer.inputs

    @property
    def count(self) -> int:  # type: ignore[override]
        """The number of inputs, without any ranges."""
        return 1 + sum(len(call.inputs) - 1 for call in self if call)

    @property
    def is_never_negative(self) -> bool:
        """Whether the last activation gives nothing below zero, so that uint8 holds the output."""
        last = self.activation
        if last is None or last.op is leaky_relu:
            return last is not None and last.attrs["act_type"] == "leaky" and last.attrs["slope"] == 0
        if last.op is clip:
            return bool(last.attrs["a_min"] >= 0)
        return last.op is not activation or last.attrs["act_type"] in ("relu", "sigmoid", "softrelu")


#: What a call has until it is given its subgraph.
_NO_STEPS = Steps()
#: Each operator by name, and the layer that its steps begin with.
OPERATORS: dict[str, tuple[Op, Op]] = {}


def _fused(name: str, layer: Op, dtype: Callable[..., None], **properties: Any) -> Callable[[Callable[..., Any]], Op]:
    def define(formula: Callable[..., Any]) -> Op:
        operator = composite(name, internal=True, shape=_shape, dtype=dtype, **properties)(formula)
        OPERATORS[name] = operator, layer
        return operator

    return define


def _shape(inputs: list[Slot], outs: list[Slot], steps: Steps, np_shape: bool) -> None:
    are_single(*inputs[steps.count :], *outs[1:])
    assert steps.layer is not None
    count = len(steps.layer.inputs)
    if steps.sum:
        same_shape(inputs[steps.count - 1], outs[0])
    shaped_like(steps.layer, inputs[:count], outs[0], np_shape)
    if steps.norm:
        shaped_like(steps.norm, [outs[0], *inputs[count : count + 4]], outs[0], np_shape)


def _dtype(call: Call, inputs: list[Slot], outs: list[Slot], arrays: Sequence[Slot], weights: DType) -> None:
    """The dtype rule of a node whose `arrays` are quantised if it is, and whose weight and bias then have a dtype."""
    steps: Steps = call.attrs["steps"]
    assert steps.layer is not None
    count = len(steps.layer.inputs)
    if not call.attrs["quantized"]:
        same_dtype(*arrays, *inputs[:count], outs[0])
        for slot in inputs[count : count + 4] if steps.norm else ():
            slot.has_dtype(wide_dtype(outs[0].dtype))
        return
    for slot in inputs[:count]:
        if slot not in arrays:
            slot.has_dtype(weights)
    are_float(*[slot for slot in inputs[count:] if slot not in arrays], *outs[1:])
    outs[0].has_dtype(layer_dtype(call, uint8 if steps.is_never_negative else int8))
    are_bytes(*arrays)


def _outputs(quantized: bool, enable_float_output: bool) -> Sequence[str]:
    return WITH_RANGE if quantized and not enable_float_output else WITH_RANGE[:1]


def _is_quantized(quantized: bool) -> bool:
    return quantized


# Weights that are quantised when the layer first runs.


def _filters_shape(inputs: list[Slot], outs: list[Slot]) -> None:
    filters, *by_filter, reach = outs
    same_shape(inputs[0], filters)
    for slot in by_filter:
        slot.has_shape(filters.shape[:1])
    are_single(reach)


def _filters_dtype(inputs: list[Slot], outs: list[Slot]) -> None:
    outs[0].has_dtype(int8)
    are_float(*inputs, *outs[1:])


@op(
    "_quantize_filters",
    internal=True,
    shape=_filters_shape,
    dtype=_filters_dtype,
    outputs=("filters", "scales", "bias", "reach"),
    no_gradient=True,
)
def quantize_filters(
    *weights: Tensor, has_bias: bool, eps: float | None, fix_gamma: bool, by_filter: bool, data_scale: float | None
) -> list[Tensor]:
    """Fold any batch norm into a weight and its bias, and quantise the weight, as a whole or by filter.

    Return it, the scale of each filter, the float32 bias and the weight's reach. If the data's scale is given, a
    filter's own is kept so small that its bias would fit in an int32.
    """
    weight, *others = weights
    bias = others.pop(0) if has_bias else weight.new_zeros(len(weight))
    rows = weight.flatten(1)
    if eps is not None:
        gamma, beta, mean, variance = others
        # Each filter's largest weight lands on a tie, so its integer depends on the last bit of this.
        factors = ((torch.ones_like(gamma) if fix_gamma else gamma) / (variance.double() + eps).sqrt()).float()
        rows, bias = rows * factors[:, None], beta + factors * (bias - mean)
    reaches = rows.abs().amax(1)
    reach = reaches.amax(0, keepdim=True)
    reaches = reaches if by_filter else reach.expand_as(reaches)
    scales = torch.full_like(reaches, LEVELS[int8]).div(reaches).nan_to_num(posinf=LARGEST_SCALE)
    if by_filter and data_scale is not None:
        scales = scales.minimum(LEVELS[int32] / 2 / bias.abs() / data_scale)
    return [saturate.kernel(rows * scales[:, None], dtype=int8).reshape(weight.shape), scales, bias, reach]


class Filters(NamedTuple):
    """A layer's quantised weight, its scale or that of each filter, and the real values of its bias."""

    weight: Quantized
    scales: Number
    bias: Value | None

    @classmethod
    def of_floats(cls, steps: Steps, weights: Sequence[Value | None], data_scale: Number, by_filter: bool) -> "Filters":
        """Quantise a weight, which is followed by the bias and the batch norm's four parameters."""
        norm = steps.norm.attrs if steps.norm else {}
        integers, scales, bias, reach = quantize_filters(
            *weights,
            has_bias=steps.has_bias,
            eps=norm.get("eps"),
            fix_gamma=norm.get("fix_gamma", False),
            by_filter=by_filter,
            data_scale=None if isinstance(data_scale, Value) else data_scale,
        )
        return cls(Quantized(integers, reach, reach), scales, bias if steps.has_bias or norm else None)


# The layers.


def _commutes(step: Call | None, scale: Number) -> bool:
    """Whether `_activated` can apply an activation to numbers that have been multiplied by a scale."""
    if step is None or step.op is absolute or step.attrs.get("act_type") in ("relu", "leaky"):
        return True
    return step.op is clip and not isinstance(scale, Value)


def _activated(step: Call | None, data: Value, scale: Any) -> Value:
    if step is None:
        return data
    if step.op is clip:
        return clip(data, a_min=times(step.attrs["a_min"], scale), a_max=times(step.attrs["a_max"], scale))
    return relu(data) if step.attrs.get("act_type") == "relu" else data.apply(step, [data])[0]


def _layer(call: Call, data: Quantized, filters: Filters, residual: Quantized | None, result: Spec) -> list[Number]:
    steps: Steps = call.attrs["steps"]
    assert steps.layer is not None
    own_scales = times(filters.scales, data.scale)
    reach = reach_of_products(data, filters.weight) if result.dtype is int32 else 0.0
    target = Target.of(
        call, result.dtype, times(filters.weight.scale, data.scale) if result.dtype is int32 else 1.0, reach
    )
    is_folded = _commutes(steps.before_sum, target.scale) and _commutes(steps.activation, target.scale)
    scale = target.scale if is_folded else 1.0
    whole = filters.bias and registry.get("round")(filters.bias * own_scales)
    scales = over(over(scale, data.scale), filters.scales)
    values = scaled_sums(steps.layer, data.integers, filters.weight.integers, whole, scales, result)
    if residual is not None:
        values = _activated(steps.before_sum, values, scale) + residual.rescaled(scale)
    values = _activated(steps.activation, values, scale)
    return target.outputs(values if is_folded else values * target.scale)


def _check_flags(**flags: tuple[bool, Call | None]) -> None:
    for name, (flag, step) in flags.items():
        if flag != (step is not None):
            raise ArgumentError(f"{name} is {flag}, which does not agree with the subgraph.")


def _convolution_dtype(
    call: Call, inputs: list[Slot], outs: list[Slot], data: Slot, sum: Slot | None, steps: Steps
) -> None:
    attrs = call.attrs
    _check_flags(
        with_bn=(attrs["with_bn"], steps.norm),
        with_sum=(attrs["with_sum"], steps.sum),
        with_act=(attrs["with_act"] or attrs["with_relu"], steps.before_sum if steps.sum else steps.activation),
        with_postsum_act=(attrs["with_postsum_act"] or attrs["with_postsum_relu"], steps.sum and steps.activation),
    )
    _dtype(call, inputs, outs, [data, sum] if sum else [data], float32)


@_fused(
    "_sg_mkldnn_conv",
    convolution,
    _convolution_dtype,
    uses={
        "bias": lambda steps: steps.has_bias,
        **dict.fromkeys(["gamma", "beta", "mean", "var"], lambda steps: steps.norm is not None),
        "sum": lambda steps: steps.sum is not None,
        **dict.fromkeys(["data_min", "data_max"], _is_quantized),
        **dict.fromkeys(["sum_min", "sum_max"], lambda steps, quantized: quantized and steps.sum is not None),
    },
    outputs=lambda quantized: ("output", "output_min", "output_max") if quantized else ("output",),
    state=lambda steps: (4 + steps.has_bias, 5 + steps.has_bias) if steps.norm else (),
    updates_when=False,
)
def fused_convolution(
    data: Value,
    weight: Value,
    bias: Value | None,
    gamma: Value | None,
    beta: Value | None,
    mean: Value | None,
    var: Value | None,
    sum: Value | None,
    data_min: Value,
    data_max: Value,
    sum_min: Value,
    sum_max: Value,
    *,
    steps: Steps = _NO_STEPS,
    quantized: bool = False,
    with_bn: bool = False,
    with_act: bool = False,
    with_sum: bool = False,
    with_postsum_act: bool = False,
    with_relu: bool = False,
    with_postsum_relu: bool = False,
    min_calib_range: float | None = None,
    max_calib_range: float | None = None,
    call: Call,
    result: Spec,
) -> list[Number]:
    """A convolution, and any batch norm, sum and activation after it. Its weights are stored as float32.

    If the output is calibrated, each filter has a scale of its own. `relu` is MXNet 1.4's word for `act`.
    """
    given = Quantized(data, data_min, data_max)
    weights = weight, bias, gamma, beta, mean, var
    filters = Filters.of_floats(steps, weights, given.scale, by_filter=result.dtype is not int32)
    return _layer(call, given, filters, Quantized(sum, sum_min, sum_max) if sum else None, result)


def _dense_dtype(call: Call, inputs: list[Slot], outs: list[Slot], steps: Steps, channel_wise_quantize: bool) -> None:
    _check_flags(with_eltwise=(call.attrs["with_eltwise"] or call.attrs["with_relu"], steps.activation))
    _dtype(call, inputs, outs, inputs[:1], float32 if channel_wise_quantize else int8)


def _has_int8_weights(quantized: bool, channel_wise_quantize: bool | None) -> bool:
    return quantized and not channel_wise_quantize


@_fused(
    "_sg_mkldnn_fully_connected",
    fully_connected,
    _dense_dtype,
    uses={
        "bias": lambda steps: steps.has_bias,
        **dict.fromkeys(["min_data", "max_data"], _is_quantized),
        **dict.fromkeys(["min_weight", "max_weight"], _has_int8_weights),
        **dict.fromkeys(
            ["min_bias", "max_bias"],
            lambda steps, quantized, channel_wise_quantize: (
                steps.has_bias and _has_int8_weights(quantized, channel_wise_quantize)
            ),
        ),
    },
    outputs=_outputs,
)
def fused_dense(
    data: Value,
    weight: Value,
    bias: Value | None,
    min_data: Value,
    max_data: Value,
    min_weight: Value,
    max_weight: Value,
    min_bias: Value,
    max_bias: Value,
    *,
    steps: Steps = _NO_STEPS,
    quantized: bool = False,
    enable_float_output: bool = False,
    with_eltwise: bool = False,
    with_relu: bool = False,
    channel_wise_quantize: bool | None = None,
    min_calib_range: float | None = None,
    max_calib_range: float | None = None,
    call: Call,
    result: Spec,
) -> list[Number]:
    """A dense layer and any activation. Its weights are stored as int8, or as float32 if each row has its own scale."""
    given = Quantized(data, min_data, max_data)
    if channel_wise_quantize:
        filters = Filters.of_floats(steps, (weight, bias), given.scale, by_filter=result.dtype is not int32)
    else:
        stored = Quantized(weight, min_weight, max_weight)
        filters = Filters(stored, stored.scale, bias and Quantized(bias, min_bias, max_bias).rescaled(1.0))
    return _layer(call, given, filters, None, result)


# Self-attention. float32 holds its sums exactly, for heads of up to 1,024 elements and 512 positions.


def _product(call: Call, first: Quantized, second: Quantized, sums: Value, result: Spec) -> list[Number]:
    scale = times(first.scale, second.scale)
    target = Target.of(call, result.dtype, scale, reach_of_products(first, second))
    return target.outputs(sums * over(target.scale, scale))


def _attention_dtype(call: Call, inputs: list[Slot], outs: list[Slot], steps: Steps) -> None:
    _dtype(call, inputs, outs, inputs[: steps.count], float32)


@_fused(
    "_sg_mkldnn_selfatt_qk",
    self_scores,
    _attention_dtype,
    uses=dict.fromkeys(["min_qkv", "max_qkv"], _is_quantized),
    outputs=_outputs,
)
def fused_scores(
    queries_keys_values: Value,
    min_qkv: Value,
    max_qkv: Value,
    *,
    steps: Steps = _NO_STEPS,
    heads: int,
    quantized: bool = False,
    enable_float_output: bool = False,
    min_calib_range: float | None = None,
    max_calib_range: float | None = None,
    call: Call,
    result: Spec,
) -> list[Number]:
    """The scores of self-attention."""
    given = Quantized(queries_keys_values, min_qkv, max_qkv)
    return _product(call, given, given, self_scores(given.floats, heads=heads), result)


@_fused(
    "_sg_mkldnn_selfatt_valatt",
    self_context,
    _attention_dtype,
    uses=dict.fromkeys(["min_qkv", "max_qkv", "min_attention", "max_attention"], _is_quantized),
    outputs=_outputs,
)
def fused_context(
    queries_keys_values: Value,
    attention: Value,
    min_qkv: Value,
    max_qkv: Value,
    min_attention: Value,
    max_attention: Value,
    *,
    steps: Steps = _NO_STEPS,
    heads: int,
    quantized: bool = False,
    enable_float_output: bool = False,
    min_calib_range: float | None = None,
    max_calib_range: float | None = None,
    call: Call,
    result: Spec,
) -> list[Number]:
    """The values of self-attention, weighed."""
    given, weights = (
        Quantized(queries_keys_values, min_qkv, max_qkv),
        Quantized(attention, min_attention, max_attention),
    )
    return _product(call, given, weights, self_context(given.floats, weights.floats, heads=heads), result)
