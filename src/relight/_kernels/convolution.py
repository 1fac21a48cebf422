"""Native kernels for the fused layers of a compiled graph.

oneDNN's fused convolution is not used, for three reasons: its ReLU turns NaN into zero, its packed
weights depend on the size of the input, and each call costs more than a small layer's arithmetic.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from relight._core.operator import Activation
from relight._core.shapes import Shape
from relight._core.specs import Spec
from relight._kernels import native
from relight._kernels.conditions import float32_on_cpu
from relight._kernels.layers import Descriptions
from relight._kernels.winograd import transform
from relight._ops.convolution import Geometry
from relight._ops.fused import fused_layer, prepare_layer


def _applies(weight: Spec, geometry: Geometry) -> bool:
    """Both kernels must decide alike, so this looks only at what both of them see."""
    return len(geometry.kernel) == 2 and float32_on_cpu([weight]) and native.library() is not None


def _is_depthwise(channels: int, filters: int, geometry: Geometry) -> bool:
    return channels == filters == geometry.groups


@prepare_layer.faster(when=_applies)
def pack_layer(*tensors: Tensor, geometry: Geometry, winograd: bool, **arguments: Any) -> list[Tensor]:
    """Fold, and then lay the weights out in the order in which the native kernel reads them."""
    weight, bias = prepare_layer.kernel(*tensors, geometry=geometry, winograd=winograd, **arguments)
    groups, width = geometry.groups, native.loaded().relight_panel_width()
    if _is_depthwise(weight.shape[1] * groups, len(weight), geometry):
        return [weight.flatten(1).T.contiguous(), bias.contiguous()]

    def in_panels(values: Tensor) -> Tensor:
        values = values.reshape(groups, len(values) // groups, values.shape[1:2].numel(), -1)
        if missing := -values.shape[1] % width:
            values = functional.pad(values, (0, 0, 0, 0, 0, missing))
        return values.reshape(-1, width, *values.shape[2:]).permute(0, 3, 2, 1).contiguous()

    return [in_panels(transform(weight) if winograd else weight), in_panels(bias)]


@fused_layer.faster(when=lambda filters, geometry: _applies(filters, geometry), staged=True)
def _(data: Spec, geometry: Geometry, activation: Activation, shape: Shape, winograd: bool) -> Callable[..., Tensor]:
    library, layers = native.loaded(), Descriptions(data.shape, shape, geometry, activation)
    kernel = library.relight_convolve_winograd if winograd else library.relight_convolve
    kernel = library.relight_convolve_depthwise if _is_depthwise(data.shape[1], shape[1], geometry) else kernel

    def convolve(
        data: Tensor, filters: Tensor, offsets: Tensor, residual: Tensor | None = None, *, into: Tensor | None = None
    ) -> Tensor:
        """Run the whole layer in one pass, over the residual's memory if that is free."""
        if residual is not None:
            residual = residual.contiguous(memory_format=torch.channels_last)
        if into is None or into is not residual or into is data:
            into = data.new_empty_strided(shape, layers.strides)
        added = None if residual is None else residual.data_ptr()
        pointers = data.data_ptr(), filters.data_ptr(), offsets.data_ptr(), added, into.data_ptr()
        native.check(kernel(layers[data.stride()], *pointers, torch.get_num_threads()))
        return into

    return convolve
