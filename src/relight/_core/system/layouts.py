"""Copying a tensor into another order in memory."""

import math

import torch
from torch import Tensor

from relight._core.system.exporting import has_values

_MIN_ELEMENTS = 1 << 14  # Fewer do not repay the views.
_GAIN = 6  # Over ATen's own copy, on one thread. Threads share the matrices of a stack, but none shares a matrix.


def in_c_order(tensor: Tensor) -> Tensor:
    """Do what `tensor.contiguous()` does.

    Most such copies transpose a stack of matrices, which ATen does an element at a time. Its shuffle of channels that
    come last does the same with vectors.
    """
    if type(tensor) is not Tensor or tensor.is_contiguous() or tensor.numel() < _MIN_ELEMENTS:
        return tensor.contiguous()
    if not (tensor.dtype is torch.float32 and tensor.is_cpu and has_values(tensor)) or tensor.requires_grad:
        return tensor.contiguous()
    axes = [axis for axis, size in enumerate(tensor.shape) if size > 1]
    order = sorted(axes, key=tensor.stride, reverse=True)
    first = next((at for at, axis in enumerate(axes) if order[at] != axis), 0)
    middle = axes.index(order[first])
    count, columns = (math.prod(tensor.shape[axis] for axis in part) for part in (axes[:first], axes[middle:]))
    stored = tensor.squeeze().permute([axes.index(axis) for axis in order])
    is_transposed = order == axes[:first] + axes[middle:] + axes[first:middle] and stored.is_contiguous()
    if not is_transposed or _GAIN * count < torch.get_num_threads():
        return tensor.contiguous()
    shuffled = torch.channel_shuffle(stored.view(count, 1, 1, -1).permute(0, 3, 1, 2), columns)
    return shuffled.reshape(tensor.shape)


def in_order(tensor: Tensor, order: tuple[int, ...]) -> Tensor:
    """Return a tensor, or a copy of it, whose axes lie densely in this order, the outermost first."""
    return in_c_order(tensor.permute(order)).permute([order.index(axis) for axis in range(len(order))])
