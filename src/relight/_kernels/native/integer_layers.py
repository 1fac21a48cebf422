"""Native kernels for layers of 8-bit data. See native/conv/quantized.cc."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from relight._core.ops.operator import op
from relight._core.ops.plan import plan_for
from relight._core.state.modes import Mode
from relight._core.types.dtypes import float32, int8
from relight._core.types.shapes import Shape
from relight._core.types.specs import Slot, Spec
from relight._kernels.conditions import has_native_floats_or_bytes
from relight._kernels.native.convolution import in_words, is_depthwise, packed_bias, packed_weight
from relight._kernels.native.layers import POINTWISE
from relight._ops.internal.fused import prepared_layer
from relight._ops.nn.convolution import Geometry
from relight._ops.quantized.canonical import integer_layer

_MAX_TERMS = 2**31 // (255 * 128)  # Their sum fits an int32.
_MAX_DEPTHWISE_TERMS = 2**24 // (255 * 128)  # Their sum is exact in float32.


def has_native_kernel(inputs: list[Spec], out: Spec, geometry: Geometry | None) -> bool:
    """Whether an `integer_layer` can be a prepared one."""
    if not has_native_floats_or_bytes([*inputs, out]):
        return False
    terms = math.prod(inputs[1].shape[1:])
    if geometry is None:
        return terms <= _MAX_TERMS
    if len(geometry.kernel) != 2 or geometry.channels_last:
        return False
    if is_depthwise(inputs[0].shape[1], out.shape[1], geometry):
        return (
            terms <= _MAX_DEPTHWISE_TERMS
            and geometry.pad[0] < geometry.spans[0]
            and geometry.dilate[0] <= inputs[0].shape[2]
        )
    return terms <= _MAX_TERMS


def attributes_for(data: Spec, shape: Shape, geometry: Geometry | None) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the attributes of `pack_integers` and of `prepared_layer` that together make an `integer_layer`."""
    image, method = ((math.prod(shape[:-1]), shape[-1], 1, 1), "dense") if geometry is None else (shape, "direct")
    geometry = geometry or POINTWISE
    layer = {"geometry": geometry, "image": image, "shape": shape, "method": method}
    return {"geometry": geometry, "is_signed": data.dtype is int8}, layer


def _packed_shape(weight: Slot, outs: list[Slot]) -> None:
    outs[0].has_shape(weight.shape)
    outs[1].has_shape(weight.shape[:1])


def _packed_dtype(outs: list[Slot]) -> None:
    for out in outs:
        out.has_dtype(float32)


@op(
    "_pack_integers",
    internal=True,
    shape=_packed_shape,
    dtype=_packed_dtype,
    outputs=("filters", "constants"),
    exact_dtypes=True,
    prepares_weights=True,
)
def pack_integers(
    weight: Tensor, scales: Tensor, offsets: Tensor, *, geometry: Geometry, is_signed: bool
) -> list[Tensor]:
    """Lay out the operands of an `integer_layer` as its native kernel reads them, as words that pass for float32."""
    count, groups = len(weight), geometry.groups
    weight = weight.reshape(count, -1, math.prod(geometry.kernel))
    constants = [each.reshape(-1).expand(count) for each in (scales, offsets)]
    if is_depthwise(weight.shape[1] * groups, count, geometry):
        return [weight.flatten(1).T.float().contiguous(), torch.cat([scales.new_zeros(count), *constants])]
    # The kernel adds 128 to signed data, so the sums start from what cancels that.
    starts = weight.sum((1, 2), dtype=torch.int32) * (-128 * is_signed)
    padded = [packed_bias(each, groups)[:-1] for each in (starts.view(torch.float32), *constants)]
    return [packed_weight(in_words(weight), groups), torch.cat(padded)]


@integer_layer.faster(when=has_native_kernel, staged=True)
def _(data: Spec, weight: Spec, shape: Shape, geometry: Geometry | None) -> Callable[..., Tensor]:
    packing, layer = attributes_for(data, shape, geometry)
    specs = data, weight._replace(dtype=float32), Spec(weight.shape[:1], float32, weight.device)
    run = plan_for(prepared_layer.bind(**layer), specs, Mode(tuned=True)).run
    return lambda data, *weights: run(data, *pack_integers.kernel(*weights, **packing))
