"""How layers are described to the native kernels, and how those are called."""

import ctypes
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


class _Layer(ctypes.Structure):
    """Mirrors `Layer` in native/conv/layer.h."""

    _fields_ = (("sizes", ctypes.c_int64 * 20), ("activation", ctypes.c_float * 3))


class Descriptions(dict[Shape, Any]):
    """A kernel's first argument, by the strides of its input. Those are all that a plan leaves open."""

    def __init__(self, data: Shape, out: Shape, geometry: Geometry, activation: Activation) -> None:
        _, filters, height, width = out
        self._data, self._activation = data, tuple(activation)
        self._rest = (
            filters,
            height,
            width,
            geometry.groups,
            *geometry.kernel,
            *geometry.stride,
            *geometry.pad,
            *geometry.dilate,
        )
        #: The strides of the output, which is channels-last.
        self.strides = strides_with_last(out)

    def __missing__(self, strides: Shape) -> Any:
        return self.setdefault(strides, ctypes.pointer(_Layer((*self._data, *strides, *self._rest), self._activation)))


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
