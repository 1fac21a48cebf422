"""Native L2 normalisation and its gradient, for float32 and float16."""

import math

import torch
from torch import Tensor

from relight._core.types.shapes import Shape
from relight._kernels.conditions import element_type, has_native_elements
from relight._kernels.native import abi
from relight._kernels.native.abi import address, addresses
from relight._ops.nn.normalization import l2_normalization, l2_normalization_backward


def _extents(shape: Shape, mode: str) -> tuple[int, int, int]:
    """Return the number of elements before, along and after the axes of a vector."""
    first, last = {"instance": (1, len(shape)), "channel": (1, 2), "spatial": (2, len(shape))}[mode]
    return math.prod(shape[:first]), math.prod(shape[first:last]), math.prod(shape[last:])


@l2_normalization.faster(when=lambda data: has_native_elements([data]))
def _(data: Tensor, *, eps: float, mode: str) -> list[Tensor]:
    data = data.contiguous()
    kept = {"instance": (0,), "channel": (0, *range(2, data.ndim)), "spatial": (0, 1)}[mode]
    out = torch.empty_like(data)
    norm = data.new_empty([size if axis in kept else 1 for axis, size in enumerate(data.shape)], dtype=torch.float32)
    abi.loaded().relight_l2_normalize(
        *_extents(data.shape, mode),
        data.dtype is torch.float16,
        *addresses(data, out, dtype=element_type(data)),
        address(norm),
        eps,
        torch.get_num_threads(),
    )
    return [out, norm]


@l2_normalization_backward.faster(when=lambda out_grad, data: has_native_elements([out_grad, data]))
def _(out_grad: Tensor, data: Tensor, norm: Tensor, *, mode: str) -> Tensor:
    out_grad, data, norm = out_grad.contiguous(), data.contiguous(), norm.float().contiguous()
    out = torch.empty_like(data)
    abi.loaded().relight_l2_backward(
        *_extents(data.shape, mode),
        data.dtype is torch.float16,
        *addresses(out_grad, data, out, dtype=element_type(data)),
        address(norm),
        torch.get_num_threads(),
    )
    return out
