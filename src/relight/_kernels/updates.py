"""The native steps of SGD and Adam: every weight of a network in one call."""

import ctypes
import math
from array import array
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from relight._kernels import native
from relight._kernels.conditions import has_native_floats
from relight._ops.adaptive_updates import adam_update, multi_adam_update
from relight._ops.updates import multi_sgd_mom_update, multi_sgd_update


class _Weights(ctypes.Structure):
    """Mirrors `Weights` in native/updates.cc."""

    _fields_ = (("sizes", ctypes.c_int64 * 2), ("tables", ctypes.c_void_p * 5), ("numbers", ctypes.c_float * 2))


@multi_sgd_update.faster(when=has_native_floats)
@multi_sgd_mom_update.faster(when=has_native_floats)
def _(
    *data: Tensor,
    lrs: tuple[float, ...],
    wds: tuple[float, ...],
    momentum: float = 0.0,
    rescale_grad: float,
    clip_gradient: float,
    into: Sequence[Tensor] | None = None,
) -> Sequence[Tensor]:
    return _update(native.loaded().relight_sgd, data, into, lrs, wds, rescale_grad, clip_gradient, momentum)


@multi_adam_update.faster(when=has_native_floats)
def _(
    *data: Tensor,
    beta1: float,
    beta2: float,
    epsilon: float,
    rescale_grad: float,
    clip_gradient: float,
    into: Sequence[Tensor] | None = None,
) -> Sequence[Tensor]:
    settings = data[-2].tolist(), data[-1].tolist(), rescale_grad, clip_gradient, 1 - beta1, 1 - beta2, epsilon
    return _update(native.loaded().relight_adam, data[:-2], into, *settings)


@adam_update.faster(when=has_native_floats)
def _(
    *data: Tensor,
    lr: float,
    beta1: float,
    beta2: float,
    epsilon: float,
    wd: float,
    rescale_grad: float,
    clip_gradient: float,
    into: Tensor | None = None,
) -> Tensor:
    settings = [lr], [wd], rescale_grad, clip_gradient, 1 - beta1, 1 - beta2, epsilon
    outputs = [into] if into is not None and into.is_contiguous() else None
    (result,) = _update(native.loaded().relight_adam, data, outputs, *settings)
    return result


def _update(
    function: Callable[..., None],
    data: Sequence[Tensor],
    into: Sequence[Tensor] | None,
    rates: Sequence[float],
    decays: Sequence[float],
    rescale: float,
    clip: float,
    *numbers: float,
) -> Sequence[Tensor]:
    """Apply a native step to weights that are each followed by their gradient and state."""
    stride = len(data) // len(rates)
    dense = [tensor.contiguous() for tensor in data]  # Only inside a graph is this ever a copy.
    outputs = into or [torch.empty_like(weight) for weight in dense[::stride]]
    tables: list[array[Any]] = [
        array("Q", map(Tensor.data_ptr, dense)),
        array("Q", map(Tensor.data_ptr, outputs)),
        array("q", map(Tensor.numel, outputs)),
        array("f", rates),
        array("f", decays),
    ]
    addresses = tuple([table.buffer_info()[0] for table in tables])
    weights = _Weights((len(rates), stride), addresses, (rescale, clip if clip >= 0 else math.inf))
    function(ctypes.byref(weights), *numbers, torch.get_num_threads())
    for first in range(2, stride):
        for state, updated in zip(data[first::stride], dense[first::stride], strict=True):
            if updated is not state:
                state.copy_(updated)
    return outputs
