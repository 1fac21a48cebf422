"""Native kernels for a 2-D convolution whose weights may change at every call, and for its two gradients."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from relight._core.ops.plan import Plan
from relight._core.types.shapes import Shape
from relight._core.types.specs import Spec
from relight._kernels.conditions import has_native_floats, is_pointwise
from relight._kernels.native import abi, winograd
from relight._kernels.native.abi import address
from relight._kernels.native.convolution import (
    MIN_GROUP_FILTERS,
    by_partner,
    by_tap,
    gathers_well,
    is_narrow,
    is_thin,
    packed_bias,
    packed_weight,
)
from relight._kernels.native.layers import (
    CHANNELS_LAST,
    Descriptions,
    Kernel,
    arranging_kernel,
    image_epilogue,
    layer_kernel,
)
from relight._kernels.native.matmul import Factor, product_kernel
from relight._kernels.native.strides import laid_out, strides_with_last
from relight._ops.internal.fused import swap_sides
from relight._ops.nn.convolution import Geometry, convolution, convolve, data_gradient, weight_gradient

_MIN_PLANE = 48  # Fewer pixels would not fill a tile.


def _applies(inputs: list[Spec], geometry: Geometry) -> bool:
    is_plain = len(geometry.kernel) == 2 and geometry.groups == 1 and not geometry.channels_last
    return is_plain and has_native_floats(inputs)


def _as_rows(image: Shape, transposed: bool = False) -> Factor:
    return Factor((1, image[0] * image[2] * image[3], image[1]), transposed)


def _sliding(function: Any, data: Shape, out: Shape, geometry: Geometry, epilogue: Plan | None) -> Kernel:
    layers = Descriptions(data, out, geometry, image_epilogue(epilogue, out))
    return layer_kernel(
        function, lambda data, weight: (layers[data.stride()], data, weight.contiguous()), layers.epilogue
    )


def _is_thin(inputs: list[Spec], data: Spec, out: Spec, geometry: Geometry) -> bool:
    return _applies(inputs, geometry) and is_thin(out.shape[1], data.shape[1], geometry)


@convolution.faster(when=_is_thin, staged=True)
@convolve.faster(when=_is_thin, staged=True)
def _(data: Spec, out: Spec, geometry: Geometry, epilogue: Plan | None) -> Kernel:
    function = abi.loaded().relight_convolve_thin
    return arranging_kernel(function, data.shape, out.shape, geometry, epilogue, by_tap)


@convolution.faster(when=_applies, staged=True)
@convolve.faster(when=_applies, staged=True)
def _(data: Spec, out: Spec, geometry: Geometry, epilogue: Plan | None) -> Kernel:
    library, transforms = abi.loaded(), winograd.pays(geometry, data.shape[1], out.shape)
    function = library.relight_convolve_unpacked_winograd if transforms else library.relight_convolve_unpacked
    kernel = _sliding(function, data.shape, out.shape, geometry, epilogue)
    return _by_planes(kernel, data, out) if is_pointwise(geometry) and epilogue is None else kernel


def _by_planes(otherwise: Kernel, data: Spec, out: Spec) -> Kernel:
    """Let a pointwise layer multiply images in C order where they lie, so that its result is in C order too."""
    (batch, channels, *sizes), filters = data.shape, out.shape[1]
    if math.prod(sizes) < _MIN_PLANE or channels == 1:
        return otherwise
    factors = Factor((batch, filters, channels)), Factor((batch, channels, math.prod(sizes)))
    product = product_kernel(*factors, out.shape)

    def kernel(data: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        if not data.is_contiguous():
            return otherwise(data, weight, bias)
        result = product(weight.reshape(filters, channels).expand(batch, -1, -1), data)
        return result if bias is None else result.add_(bias.reshape(-1, 1, 1))

    return kernel


def _transforms_back(geometry: Geometry, out_grad: Spec, shape: Shape) -> bool:
    return winograd.pays(geometry, out_grad.shape[1], shape) and geometry.turned is not None


def _applies_to_data(inputs: list[Spec], out_grad: Spec, shape: Shape, geometry: Geometry) -> bool:
    if not _applies(inputs, geometry):
        return False
    is_shared = shape[0] >= torch.get_num_threads()  # Its kernel gives each thread whole images.
    by_images = geometry.dilate == (1, 1) and (is_shared or not gathers_well(out_grad.shape, shape, geometry))
    return by_images or is_pointwise(geometry) or _transforms_back(geometry, out_grad, shape)


@data_gradient.faster(when=_applies_to_data, staged=True)
def _(out_grad: Spec, weight: Spec, shape: Shape, geometry: Geometry, epilogue: Plan | None) -> Kernel:
    library, strides = abi.loaded(), strides_with_last(shape)
    if (turned := geometry.turned) and _transforms_back(geometry, out_grad, shape):
        return _sliding(library.relight_data_gradient_winograd, out_grad.shape, shape, turned, epilogue)
    if is_pointwise(geometry):
        product = product_kernel(
            _as_rows(out_grad.shape), Factor((1, *weight.shape[:2])), shape, epilogue, CHANNELS_LAST
        )
        return lambda out_grad, weight, operands=(), into=None: product(
            out_grad.permute(CHANNELS_LAST), weight, operands=operands, into=None if into is out_grad else into
        )
    layers = Descriptions(shape, out_grad.shape, geometry, image_epilogue(epilogue, shape))

    def arrange(out_grad: Tensor, weight: Tensor) -> tuple[Any, Tensor, Tensor]:
        return layers[strides], laid_out(out_grad, layers.strides), weight.contiguous()

    return layer_kernel(library.relight_data_gradient, arrange, layers.epilogue)


def _is_narrow(inputs: list[Spec], out: Spec, geometry: Geometry) -> bool:
    return _applies(inputs, geometry._replace(groups=1)) and is_narrow(out.shape[1], inputs[0].shape[1], geometry)


@convolution.faster(when=_is_narrow, staged=True)
@convolve.faster(when=_is_narrow, staged=True)
def _(data: Spec, out: Spec, geometry: Geometry, epilogue: Plan | None) -> Kernel:
    return arranging_kernel(abi.loaded().relight_convolve_narrow, data.shape, out.shape, geometry, epilogue, by_partner)


@data_gradient.faster(
    when=lambda inputs, out, geometry: _is_narrow(inputs, out, geometry) and geometry.turned, staged=True
)
def _(out_grad: Spec, shape: Shape, geometry: Geometry, epilogue: Plan | None) -> Kernel:
    def arrange(weight: Tensor) -> Tensor:
        return by_partner(swap_sides(weight, geometry.groups).flip(2, 3))

    assert geometry.turned
    function = abi.loaded().relight_convolve_narrow
    return arranging_kernel(function, out_grad.shape, shape, geometry.turned, epilogue, arrange)


def _has_wide_groups(inputs: list[Spec], out: Spec, geometry: Geometry) -> bool:
    is_wide = geometry.groups == 1 or out.shape[1] >= MIN_GROUP_FILTERS * geometry.groups
    return is_wide and _applies(inputs, geometry._replace(groups=1))


def _packing(
    function: Any, data: Spec, out: Spec, geometry: Geometry, epilogue: Plan | None, sides: Callable[[Tensor], Tensor]
) -> Kernel:
    """Return a kernel that packs the weights as a prepared layer's are, at each call."""
    of_weight, of_bias = (partial(pack, groups=geometry.groups) for pack in (packed_weight, packed_bias))
    return arranging_kernel(function, data.shape, out.shape, geometry, epilogue, lambda x: of_weight(sides(x)), of_bias)


@convolution.faster(when=_has_wide_groups, staged=True)
@convolve.faster(when=_has_wide_groups, staged=True)
def _(data: Spec, out: Spec, geometry: Geometry, epilogue: Plan | None) -> Kernel:
    return _packing(abi.loaded().relight_convolve, data, out, geometry, epilogue, lambda weight: weight)


@data_gradient.faster(when=_has_wide_groups, staged=True)
def _(out_grad: Spec, out: Spec, geometry: Geometry, epilogue: Plan | None) -> Kernel:
    function, swapped = abi.loaded().relight_convolve_transposed, partial(swap_sides, groups=geometry.groups)
    return _packing(function, out_grad, out, geometry, epilogue, swapped)


@weight_gradient.faster(when=_applies, staged=True)
def _(out_grad: Spec, data: Spec, shape: Shape, geometry: Geometry) -> Kernel:
    if is_pointwise(geometry):
        product = product_kernel(_as_rows(out_grad.shape, transposed=True), _as_rows(data.shape), shape)
        return lambda out_grad, data: product(out_grad.permute(0, 2, 3, 1), data.permute(0, 2, 3, 1))
    library, layers = (
        abi.loaded(),
        Descriptions(data.shape, out_grad.shape, geometry, image_epilogue(None, out_grad.shape)),
    )
    transforms = winograd.pays(geometry, data.shape[1], out_grad.shape) and geometry.dilate == (1, 1)
    function = library.relight_weight_gradient_winograd if transforms else library.relight_weight_gradient

    def kernel(out_grad: Tensor, data: Tensor) -> Tensor:
        out_grad, out = laid_out(out_grad, layers.strides), out_grad.new_empty(shape)
        abi.check(
            function(layers[data.stride()], address(data), address(out_grad), address(out), torch.get_num_threads())
        )
        return out

    return kernel
