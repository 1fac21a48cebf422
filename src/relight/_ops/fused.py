"""The operators that compiler passes put in the place of several others."""

import torch
from torch import Tensor
from torch.nn import functional

from relight._core.operator import Activation, op
from relight._core.shapes import Shape
from relight._core.specs import Slot
from relight._ops.convolution import Geometry, convolve_tensors
from relight._ops.plumbing import given_shape, passes_through
from relight._ops.unary import clip


@op("_channels_last", internal=True)
def channels_last(data: Tensor) -> Tensor:
    """Return an image with its channels adjacent in memory. ATen's kernels keep that order in what they return."""
    return data.contiguous(memory_format=torch.channels_last)


channels_last.gradient("data")(passes_through)


def _prepared_shape(weight: Slot, outs: list[Slot]) -> None:
    outs[0].has_shape(weight.shape)
    outs[1].has_shape(weight.shape[:1])


_NORMALIZED = dict.fromkeys(["gamma", "beta", "mean", "variance"], lambda eps: eps is not None)


@op(
    "_prepare_layer",
    internal=True,
    shape=_prepared_shape,
    uses={"bias": lambda has_bias: has_bias, **_NORMALIZED},
    outputs=("filters", "offsets"),
    prepares_weights=True,
)
def prepare_layer(
    weight: Tensor,
    bias: Tensor | None = None,
    gamma: Tensor | None = None,
    beta: Tensor | None = None,
    mean: Tensor | None = None,
    variance: Tensor | None = None,
    *,
    geometry: Geometry,
    has_bias: bool,
    eps: float | None,
    fix_gamma: bool,
    winograd: bool,
) -> list[Tensor]:
    """Fold the batch norm that follows a layer, if `eps` is given, into its weight and bias.

    Only `_fused_layer` reads the results, so a faster pair of kernels may arrange them in any way.
    `winograd` is a hint to such a pair.
    """
    weight = weight.reshape(len(weight), -1, *geometry.kernel)
    bias = weight.new_zeros(len(weight)) if bias is None else bias
    if eps is not None:
        assert gamma is not None and beta is not None and mean is not None and variance is not None
        scale = (variance + eps).rsqrt() * (1 if fix_gamma else gamma)
        weight, bias = weight * scale.reshape(-1, *[1] * (weight.ndim - 1)), (bias - mean) * scale + beta
    return [weight, bias]


@op("_fused_layer", internal=True, shape=given_shape, uses={"residual": lambda has_residual: has_residual})
def fused_layer(
    data: Tensor,
    filters: Tensor,
    offsets: Tensor,
    residual: Tensor | None = None,
    *,
    geometry: Geometry,
    activation: Activation,
    has_residual: bool,
    shape: Shape,
    winograd: bool,
    into: Tensor | None = None,
) -> Tensor:
    """Convolve with prepared weights, add a residual, and apply an activation."""
    if data.shape[2:] == shape[2:] == geometry.kernel == (1, 1) and geometry.groups == 1 and not any(geometry.pad):
        result = functional.linear(data.flatten(1), filters.flatten(1), offsets).reshape(shape)
    else:
        layout = torch.channels_last if data.ndim == 4 else torch.contiguous_format
        result = convolve_tensors(data.contiguous(memory_format=layout), filters, offsets, geometry)
    if residual is not None:
        result += residual
    if activation.slope != 1:
        functional.leaky_relu_(result, activation.slope)
    if activation[:2] == Activation()[:2]:
        return result
    return clip.kernel(result, a_min=activation.low, a_max=activation.high, into=result)
