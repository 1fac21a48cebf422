"""The native steps of SGD, NAG, Adam and FTRL: every weight of a network in one call."""

import math
from array import array
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from relight._core.state.modes import state
from relight._core.types.dtypes import float32
from relight._core.types.specs import Spec
from relight._kernels.conditions import has_native_floats
from relight._kernels.native import abi
from relight._kernels.native.abi import address
from relight._ops.optim.adaptive_updates import adam_update, ftrl_update
from relight._ops.optim.formulas import Updates
from relight._ops.optim.layerwise_updates import TRUST_STEPS, TrustStep
from relight._ops.optim.tensor_lists import sums_of_squares
from relight._ops.optim.update_op import UpdateOp
from relight._ops.optim.updates import nag_mom_update, sgd_mom_update, sgd_update

_Columns = Sequence[Sequence[Tensor]]


def _works_in_float32(outs: list[Spec]) -> bool:
    """Whether there is a native library, and all weights are in main memory and in half or single precision."""
    is_narrow = all(spec.dtype is float32 or spec.dtype.is_half for spec in outs)
    return is_narrow and not outs[0].device.is_gpu and abi.library() is not None


def _sgd(columns: _Columns, settings: dict[str, Any], outputs: Sequence[Tensor] | None = None) -> None:
    _update(abi.loaded().relight_sgd, columns, outputs or columns[0], settings, settings.get("momentum", 0.0))


def _nag(columns: _Columns, settings: dict[str, Any], outputs: Sequence[Tensor] | None = None) -> None:
    _update(abi.loaded().relight_nag, columns, outputs or columns[0], settings, settings["momentum"])


def _adam(columns: _Columns, settings: dict[str, Any], outputs: Sequence[Tensor] | None = None) -> None:
    numbers = 1 - settings["beta1"], 1 - settings["beta2"], settings["epsilon"]
    _update(abi.loaded().relight_adam, columns, outputs or columns[0], settings, *numbers)


def _ftrl(columns: _Columns, settings: dict[str, Any], outputs: Sequence[Tensor] | None = None) -> None:
    _update(abi.loaded().relight_ftrl, columns, outputs or columns[0], settings, settings["lamda1"], settings["beta"])


def _trusting(step: TrustStep, columns: _Columns, settings: dict[str, Any]) -> None:
    vectors = {name: np.array(value) for name, value in settings.items() if isinstance(value, list | tuple)}
    weight_norms, grad_norms = (sums_of_squares(column).sqrt_() for column in columns[:2])
    _sgd(columns, settings | {"lr": step.for_sgd(weight_norms, grad_norms, settings | vectors)["lr"].tolist()})


def _for_many(kernel: Callable[[_Columns, dict[str, Any]], None], updates: Updates) -> None:
    if updates.has_only(torch.float32) and updates.varying.keys() <= {"lr", "wd", "adapts"}:
        kernel(updates.columns, updates.shared | updates.varying)
    else:  # Half precision is widened for one weight at a time.
        updates.apply_in_turn(lambda *tensors, **settings: kernel([[each] for each in tensors], settings))


def _for_one(kernel: Callable[..., None], *data: Tensor, into: Tensor | None = None, **settings: Any) -> Tensor:
    result = torch.empty_like(data[0]) if into is None else into
    kernel([[each] for each in data], settings, [result])
    return result


_KERNELS = {sgd_update: _sgd, sgd_mom_update: _sgd, nag_mom_update: _nag, adam_update: _adam, ftrl_update: _ftrl}
for _step, _kernel in _KERNELS.items():
    _step.faster_for_many(when=_works_in_float32)(partial(_for_many, _kernel))
for _step in adam_update, ftrl_update:
    _step.faster(when=has_native_floats)(partial(_for_one, _KERNELS[_step]))
for _step in TRUST_STEPS:
    _step.faster_for_many(when=_works_in_float32)(partial(_for_many, partial(_trusting, _step)))


def step_in_place(step: UpdateOp, tensors: Sequence[Tensor], settings: dict[str, Any]) -> None:
    """Apply a step to a weight, its gradient and its state: natively, if it and they allow that."""
    is_plain = all(each.is_cpu and each.dtype is torch.float32 for each in tensors)
    if step in _KERNELS and is_plain and state.mode.tuned and abi.library():
        _KERNELS[step]([[each] for each in tensors], settings)
    else:
        step.kernel(*tensors, into=tensors[0], **settings)


def _update(
    function: Callable[..., None],
    columns: _Columns,
    outputs: Sequence[Tensor],
    settings: dict[str, Any],
    *numbers: float,
) -> None:
    """Apply a native step to the weights, their gradients and each kind of state."""
    count, stride, clip = len(outputs), len(columns), settings["clip_gradient"]
    dense = [list(map(Tensor.contiguous, column)) for column in columns]  # Only inside a graph is this ever a copy.
    results = dense[0] if outputs is columns[0] else list(map(Tensor.contiguous, outputs))
    inputs = array("Q", bytes(8 * count * stride))
    for at, column in enumerate(dense):
        inputs[at::stride] = array("Q", map(address, column))
    rates, decays = (each if isinstance(each, list | tuple) else [each] * count for each in map(settings.get, _RATES))
    tables: dict[str, array[Any]] = {
        "inputs": inputs,
        "outputs": inputs[::stride] if results is dense[0] else array("Q", map(address, results)),
        "sizes": array("q", map(Tensor.numel, results)),
        "rates": array("f", rates),
        "decays": array("f", decays),
    }
    starts = {name: table.buffer_info()[0] for name, table in tables.items()}
    rescale, clip = settings["rescale_grad"], clip if clip >= 0 else math.inf
    weights = abi.loaded().Weights(count=count, stride=stride, rescale=rescale, clip=clip, **starts)
    function(weights, *numbers, torch.get_num_threads())
    for targets, updated in zip([outputs, *columns[2:]], [results, *dense[2:]], strict=True):
        for target, values in zip(targets, updated, strict=True):
            if values is not target:
                target.copy_(values)


_RATES = "lr", "wd"
