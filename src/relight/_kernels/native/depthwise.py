"""Native kernels for a depthwise convolution whose weights may change at every call, and for its two gradients."""

from collections.abc import Callable

import torch
from torch import Tensor

from relight._core.ops.plan import Plan
from relight._core.types.shapes import Shape
from relight._core.types.specs import Spec
from relight._kernels.conditions import has_native_floats
from relight._kernels.native import abi
from relight._kernels.native.abi import addresses
from relight._kernels.native.convolution import is_depthwise
from relight._kernels.native.layers import Descriptions, Kernel, arranging_kernel, image_epilogue
from relight._kernels.native.strides import laid_out, strides_with_last
from relight._ops.nn.convolution import Geometry, convolution, convolve, data_gradient, weight_gradient

_MIN_CHANNELS = 8  # Fewer would leave a vector nearly empty.


def _applies(inputs: list[Spec], out: Spec, geometry: Geometry) -> bool:
    if len(geometry.kernel) != 2 or geometry.channels_last or geometry.groups < _MIN_CHANNELS:
        return False
    # Of the three arrays, the two images have a channel for each group, and the weight has one in all.
    channels = sorted(spec.shape[1] for spec in (*inputs[:2], out))
    return is_depthwise(channels[1], channels[2], geometry) and has_native_floats(inputs)


def _by_tap(weight: Tensor) -> Tensor:
    return weight.flatten(1).T.contiguous()


def _sliding(
    data: Shape, out: Shape, geometry: Geometry, epilogue: Plan | None, arranged: Callable[[Tensor], Tensor]
) -> Kernel:
    return arranging_kernel(abi.loaded().relight_convolve_depthwise, data, out, geometry, epilogue, arranged)


@convolution.faster(when=_applies, staged=True)
@convolve.faster(when=_applies, staged=True)
def _(data: Spec, out: Spec, geometry: Geometry, epilogue: Plan | None) -> Kernel:
    return _sliding(data.shape, out.shape, geometry, epilogue, _by_tap)


@data_gradient.faster(
    when=lambda inputs, out, geometry: _applies(inputs, out, geometry) and geometry.turned, staged=True
)
def _(out_grad: Spec, shape: Shape, geometry: Geometry, epilogue: Plan | None) -> Kernel:
    assert geometry.turned
    return _sliding(out_grad.shape, shape, geometry.turned, epilogue, lambda weight: _by_tap(weight).flip(0))


@data_gradient.faster(when=_applies, staged=True)
def _(out_grad: Spec, shape: Shape, geometry: Geometry) -> Kernel:
    layers, strides = (
        Descriptions(shape, out_grad.shape, geometry, image_epilogue(None, shape)),
        strides_with_last(shape),
    )
    function = abi.loaded().relight_depthwise_data_gradient

    def kernel(out_grad: Tensor, weight: Tensor) -> Tensor:
        tensors = laid_out(out_grad, layers.strides), _by_tap(weight), out_grad.new_empty_strided(shape, strides)
        abi.check(function(layers[strides], *addresses(*tensors), torch.get_num_threads()))
        return tensors[2]

    return kernel


@weight_gradient.faster(when=_applies, staged=True)
def _(out_grad: Spec, data: Spec, shape: Shape, geometry: Geometry) -> Kernel:
    layers = Descriptions(data.shape, out_grad.shape, geometry, image_epilogue(None, out_grad.shape))
    function = abi.loaded().relight_depthwise_weight_gradient

    def kernel(out_grad: Tensor, data: Tensor) -> Tensor:
        tensors = data, laid_out(out_grad, layers.strides), data.new_empty(*shape[2:], shape[0], 1)
        abi.check(function(layers[data.stride()], *addresses(*tensors), torch.get_num_threads()))
        return tensors[2].permute(2, 3, 0, 1)

    return kernel
