"""How layers are described to the native kernels, and how those are called."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from relight._core.ops.operator import Activation
from relight._core.types.shapes import Shape
from relight._kernels.native import abi
from relight._kernels.native.abi import addresses
from relight._ops.nn.convolution import Geometry

Kernel = Callable[..., Tensor]


def native_activation(activation: Activation) -> Any:
    """Return the struct that describes an activation."""
    return abi.loaded().Activation(low=activation.low, high=activation.high, slope=activation.slope)


class Descriptions(dict[Shape, Any]):
    """A kernel's first argument, by the strides of its input. Those are all that a plan leaves open."""

    def __init__(self, data: Shape, out: Shape, geometry: Geometry, activation: Activation) -> None:
        self._struct = abi.loaded().Layer
        self._fields: dict[str, Any] = {"groups": geometry.groups, "activation": native_activation(activation)}
        fields = self._fields
        fields["batch"], fields["channels"], fields["height"], fields["width"] = data
        _, fields["filters"], fields["out_height"], fields["out_width"] = out
        fields["kernel_h"], fields["kernel_w"] = geometry.kernel
        fields["stride_h"], fields["stride_w"] = geometry.stride
        fields["pad_h"], fields["pad_w"] = geometry.pad
        fields["dilate_h"], fields["dilate_w"] = geometry.dilate
        #: The strides of the output, which is channels-last.
        self.strides = strides_with_last(out)

    def __missing__(self, strides: Shape) -> Any:
        batch, channel, row, column = strides
        layer = self._struct(
            batch_stride=batch, channel_stride=channel, row_stride=row, column_stride=column, **self._fields
        )
        return self.setdefault(strides, layer)


def dense_strides(shape: Shape) -> Shape:
    """Return the strides of C order."""
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def strides_with_last(shape: Shape, axis: int = 1) -> Shape:
    """Return the strides of C order, had this axis been the last. By default that is channels-last."""
    axis %= len(shape)
    *others, _ = dense_strides((*shape[:axis], *shape[axis + 1 :], shape[axis]))
    return *others[:axis], 1, *others[axis:]


def is_laid_out(tensor: Tensor, strides: Shape) -> bool:
    """Whether a tensor's elements lie where these strides would put them."""
    actual = tensor.stride()
    return actual == strides or all(n == 1 or a == b for n, a, b in zip(tensor.shape, actual, strides, strict=True))


def laid_out(tensor: Tensor, strides: Shape) -> Tensor:
    """Return a tensor, or if its elements lie otherwise, a copy of it that has these strides."""
    return tensor if is_laid_out(tensor, strides) else tensor.new_empty_strided(tensor.shape, strides).copy_(tensor)


def layer_kernel(
    function: Callable[..., int],
    arrange: Callable[[Tensor, Tensor], tuple[Any, Tensor, Tensor]],
    shape: Shape,
    strides: Shape,
) -> Kernel:
    """Return a kernel for a native function of a description, two operands, a bias, a residual and an output.

    `arrange` returns the first three. The kernel suits `Plan.followed_by`.
    """

    def kernel(
        first: Tensor,
        second: Tensor,
        bias: Tensor | None = None,
        *,
        residual: Tensor | None = None,
        reuse: bool = False,
    ) -> Tensor:
        description, first, second = arrange(first, second)
        bias = bias if bias is None else bias.contiguous()
        residual = residual if residual is None else laid_out(residual, strides)
        out = residual if reuse and residual is not None else first.new_empty_strided(shape, strides)
        abi.check(function(description, *addresses(first, second, bias, residual, out), torch.get_num_threads()))
        return out

    return kernel
