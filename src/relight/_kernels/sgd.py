"""The native SGD step: every weight of a network in one call."""

import math
from array import array
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from relight._core.specs import Spec
from relight._kernels import native
from relight._kernels.conditions import float32_on_cpu
from relight._ops.updates import multi_sgd_mom_update, multi_sgd_update


def _applies(inputs: list[Spec]) -> bool:
    return float32_on_cpu(inputs) and native.library() is not None


@multi_sgd_update.faster(when=_applies)
@multi_sgd_mom_update.faster(when=_applies)
def multi_sgd(
    *data: Tensor,
    lrs: tuple[float, ...],
    wds: tuple[float, ...],
    momentum: float = 0.0,
    rescale_grad: float,
    clip_gradient: float,
    num_weights: int,
    into: Sequence[Tensor] | None = None,
) -> Sequence[Tensor]:
    """Update the weights in one pass over each."""
    stride = len(data) // num_weights
    dense = [tensor.contiguous() for tensor in data]  # Only inside a graph is this ever a copy.
    outputs = into or [torch.empty_like(weight) for weight in dense[::stride]]
    tables: list[array[Any]] = [
        array("Q", map(Tensor.data_ptr, dense)),
        array("Q", map(Tensor.data_ptr, outputs)),
        array("q", map(Tensor.numel, outputs)),
        array("f", lrs),
        array("f", wds),
    ]
    addresses = [table.buffer_info()[0] for table in tables]
    bound = clip_gradient if clip_gradient >= 0 else math.inf
    native.loaded().relight_sgd(num_weights, stride, *addresses, momentum, rescale_grad, bound, torch.get_num_threads())
    if stride == 3:
        for velocity, updated in zip(data[2::3], dense[2::3], strict=True):
            if updated is not velocity:
                velocity.copy_(updated)
    return outputs
