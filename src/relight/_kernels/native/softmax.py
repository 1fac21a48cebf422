"""Native float32 kernels that sum along the last axis: softmax and its relatives, and layer normalisation."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from relight._core.types.shapes import Shape
from relight._core.types.specs import Spec
from relight._kernels.conditions import has_native_floats, is_usual_temperature
from relight._kernels.native import abi
from relight._kernels.native.abi import address
from relight._ops.internal.fused import log_likelihood, log_likelihood_backward
from relight._ops.nn.normalization import layer_norm, layer_norm_backward
from relight._ops.nn.softmax import check_lengths, log_softmax, log_softmax_backward, softmax, softmax_backward
from relight._ops.tensor.lookup import Overflow, positions

# Shorter rows would leave a vector nearly empty, and a smaller array does not repay the call.
_MIN_COLUMNS, _MIN_SIZE = 8, 1 << 12


def suits_likelihood(specs: Sequence[Spec], axis: int) -> bool:
    """Whether a cross-entropy's kernels are the faster. They stand for several calls, so a small array repays them."""
    return _can_take(specs, axis) and (specs[0].size < _MIN_SIZE or specs[0].shape[-1] >= _MIN_COLUMNS)


def _suits_rows(specs: Sequence[Spec], axis: int) -> bool:
    return _can_take(specs, axis) and specs[0].size >= _MIN_SIZE and specs[0].shape[-1] >= _MIN_COLUMNS


def _can_take(specs: Sequence[Spec], axis: int) -> bool:
    rank = specs[0].ndim
    return rank > 0 and axis in (-1, rank - 1) and has_native_floats(specs)


def _suits_softmax(data: Spec, out: Spec, axis: int, temperature: float | None) -> bool:
    return _suits_rows([data, out], axis) and is_usual_temperature(temperature)


def _run(
    function: Callable[..., Any],
    shape: Shape,
    inputs: Sequence[Tensor | None],
    outputs: Sequence[Shape],
    *numbers: float,
    index_at: int | None = None,
) -> list[Tensor]:
    """Call a native function of the rows of an array of `shape`, and return its new outputs.

    The input at `index_at` holds an int64 for each row.
    """
    dense = [tensor if tensor is None else tensor.contiguous() for tensor in inputs]
    results = [torch.empty(each, dtype=torch.float32, device="cpu") for each in outputs]
    sizes = math.prod(shape[:-1]), shape[-1]
    pointers = [
        tensor if tensor is None else address(tensor, torch.int64 if at == index_at else torch.float32)
        for at, tensor in enumerate([*dense, *results])
    ]
    if status := function(*sizes, *pointers, *numbers, torch.get_num_threads()):
        abi.check(status)
    return results


@softmax.faster(when=_suits_softmax)
def _(data: Tensor, length: Tensor | None = None, *, temperature: float | None) -> Tensor:
    if length is not None:
        check_lengths(length, data.shape[-1])
        length = length.long()
    scale = 1 / (temperature or 1)
    return _run(abi.loaded().relight_softmax, data.shape, [data, length], [data.shape], scale, index_at=1)[0]


@log_softmax.faster(when=_suits_softmax)
def _(data: Tensor, *, temperature: float | None) -> Tensor:
    return _run(abi.loaded().relight_log_softmax, data.shape, [data], [data.shape], 1 / (temperature or 1))[0]


@softmax_backward.faster(when=lambda inputs, axis: _suits_rows(inputs, axis))
def _(out_grad: Tensor, activated: Tensor) -> Tensor:
    return _run(abi.loaded().relight_softmax_backward, out_grad.shape, [out_grad, activated], [out_grad.shape])[0]


@log_softmax_backward.faster(when=lambda inputs, axis: _suits_rows(inputs, axis))
def _(out_grad: Tensor, activated: Tensor) -> Tensor:
    return _run(abi.loaded().relight_log_softmax_backward, out_grad.shape, [out_grad, activated], [out_grad.shape])[0]


@log_likelihood.faster(when=lambda data: suits_likelihood([data], -1))
def _(data: Tensor, index: Tensor, *, mode: Overflow, shape: Shape) -> list[Tensor]:
    inputs = data, positions(index, data.shape[-1], mode)
    return _run(abi.loaded().relight_log_likelihood, data.shape, inputs, [shape, (*data.shape[:-1], 2)], index_at=1)


@log_likelihood_backward.faster(when=lambda data: suits_likelihood([data], -1))
def _(out_grad: Tensor, data: Tensor, index: Tensor, normalizers: Tensor, *, mode: Overflow) -> Tensor:
    inputs = out_grad, data, positions(index, data.shape[-1], mode), normalizers
    return _run(abi.loaded().relight_log_likelihood_backward, data.shape, inputs, [data.shape], index_at=2)[0]


@layer_norm.faster(when=lambda inputs, axis: _suits_rows(inputs, axis))
def _(data: Tensor, gamma: Tensor, beta: Tensor, *, eps: float) -> list[Tensor]:
    outputs = [data.shape, *[(*data.shape[:-1], 1)] * 2]
    return _run(abi.loaded().relight_layer_norm, data.shape, [data, gamma, beta], outputs, eps)


@layer_norm_backward.faster(when=lambda inputs, axis: _suits_rows(inputs, axis))
def _(out_grad: Tensor, data: Tensor, gamma: Tensor, mean: Tensor, std: Tensor) -> list[Tensor]:
    inputs, outputs = (out_grad, data, gamma, mean, std), (data.shape, gamma.shape, gamma.shape)
    return _run(abi.loaded().relight_layer_norm_backward, data.shape, inputs, outputs)
