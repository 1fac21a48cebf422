"""Kernels that stand in for plain ones in a conversion.

Nearly every plain kernel is traced as it is. One is replaced only where its choices suit a CPU and not a file: where
it hides a standard layer from other runtimes, or works out in Python what must follow a varying size.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from relight._core.ops import registry
from relight._core.ops.hooks import ask
from relight._core.ops.operator import Function, Op
from relight._ops.tensor.joining import part_sizes
from relight._ops.tensor.slicing import Bounds

Target = Literal["onnx", "torch"]


class _Lowering(NamedTuple):
    kernel: Callable[..., Any]
    when: Callable[..., bool] | bool
    target: Target | None


_LOWERINGS: dict[Callable[..., Any], list[_Lowering]] = defaultdict(list)


def lowering(
    *names: str, when: Callable[..., bool] | bool = True, target: Target | None = None
) -> Callable[[Function], Function]:
    """Register a kernel for the calls that `when` accepts. It names the keywords that it needs, `call` or `target`."""

    def register(kernel: Function) -> Function:
        for name in names:  # By the plain kernel, so that other spellings of the operator get it too.
            _LOWERINGS[registry.get(name).kernel].append(_Lowering(kernel, when, target))
        return kernel

    return register


def kernel_for(op: Op, target: Target, scope: Mapping[str, Any]) -> Callable[..., Any]:
    """Return the kernel that is traced for a call."""
    suitable = (each for each in _LOWERINGS.get(op.kernel, ()) if each.target in (None, target))
    return next((each.kernel for each in suitable if ask(each.when, scope)), op.kernel)


# Standard layers, which runtimes recognise and fuse.


@lowering("relu", when=lambda data: data.dtype.is_float)
@lowering("Activation", when=lambda data, act_type: act_type == "relu" and data.dtype.is_float)
def _relu(data: Tensor) -> Tensor:
    return data.relu()


@lowering("LeakyReLU", when=lambda data, gamma: gamma is not None and gamma.ndim == 1 < data.ndim)
def _prelu(data: Tensor, gamma: Tensor) -> Tensor:
    return data.prelu(gamma)


@lowering(
    "BatchNorm",
    "BatchNorm_v1",
    "_contrib_SyncBatchNorm",
    when=lambda data, output_mean_var: data.ndim > 1 and not output_mean_var,
)
def _batch_norm(
    data: Tensor, gamma: Tensor, beta: Tensor, mean: Tensor, var: Tensor, *, eps: float, fix_gamma: bool, axis: int = 1
) -> Tensor:
    scale = torch.ones_like(beta) if fix_gamma else gamma
    channels_first = data.to(beta.dtype) if data.dtype is not beta.dtype else data
    if axis == 1:
        return functional.batch_norm(channels_first, mean, var, scale, beta, eps=eps)
    return functional.batch_norm(channels_first.movedim(axis, 1), mean, var, scale, beta, eps=eps).movedim(1, axis)


@lowering("UpSampling", when=lambda data: len(data) == 1)
def _upsampling(data: Tensor, *, scale: int) -> Tensor:
    return functional.interpolate(data, scale_factor=scale, mode="nearest")


# Slices whose bounds count from the end of an axis, whatever its size.


@lowering("slice", when=lambda step: all(each is None or each > 0 for each in step))
def _slice(data: Tensor, *, begin: Bounds, end: Bounds, step: Bounds) -> Tensor:
    steps = step if len(step) == len(begin) else (None,) * len(begin)
    return data[tuple(map(slice, begin, end, steps))]


@lowering("slice_axis")
def _slice_axis(data: Tensor, *, axis: int, begin: int, end: int | None) -> Tensor:
    return data[(*[slice(None)] * (axis % data.ndim), slice(begin, end))]


@lowering("_split_v2", when=lambda sections, squeeze_axis: sections > 0 and not squeeze_axis)
def _split_in_sections(data: Tensor, *, axis: int, sections: int) -> Any:
    return data.split_with_sizes(part_sizes(data.shape[axis], (), sections, np_shape=False), axis)
