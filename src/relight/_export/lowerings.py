"""Kernels that stand in for plain ones in a conversion.

Nearly every plain kernel is traced as it is. One is replaced only where its choices suit a CPU and not a file: where
it hides a standard layer from other runtimes, or works out in Python what must follow a varying size.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from relight._core import registry
from relight._core.hooks import ask
from relight._core.operator import Function, Op
from relight._core.shapes import Shape
from relight._ops.slicing import Bounds

Target = Literal["onnx", "torch"]


class _Lowering(NamedTuple):
    kernel: Callable[..., Any]
    when: Callable[..., bool] | bool
    target: Target | None


_LOWERINGS: dict[Callable[..., Any], list[_Lowering]] = defaultdict(list)


def lowering(
    *names: str, when: Callable[..., bool] | bool = True, target: Target | None = None
) -> Callable[[Function], Function]:
    """Register a kernel for the calls that `when` accepts. It names only the keywords that it needs, or `target`."""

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


@lowering("Pooling")
def _pool(
    data: Tensor,
    *,
    kernel: Shape,
    pool_type: str,
    global_pool: bool,
    pooling_convention: str,
    stride: Shape,
    pad: Shape,
    p_value: int | None = None,
    count_include_pad: bool | None = None,
    layout: str | None = None,
    is_v1: bool = False,
) -> Tensor:
    is_last = layout is not None and layout.endswith("C")
    data = data.movedim(-1, 1) if is_last else data
    rank, terms = data.ndim - 2, data**p_value if pool_type == "lp" and p_value else data
    if global_pool:
        reduce: Any = {"max": torch.amax, "avg": torch.mean}.get(pool_type, torch.sum)
        out = reduce(terms, tuple(range(2, data.ndim)), keepdim=True)
    else:
        stride, pad = (stride or (1,) * rank)[:rank], (pad or (0,) * rank)[:rank]
        axes = zip(data.shape[2:], kernel, stride, pad, strict=True)
        windows = _Windows(kernel, stride, pad, tuple(_overhang(*axis, pooling_convention) for axis in axes))
        if pool_type == "max":
            out = windows.maxima(data, zeros_compete=is_v1)
        elif pool_type == "avg" and not is_v1:
            out = windows.averages(data, count_include_pad is not False)
        else:
            out = windows.means(terms) if pool_type == "avg" else windows.means(terms) * math.prod(kernel)
    if pool_type == "lp" and p_value:
        out = out.sign() * out.abs() ** (1 / p_value)
    return out.movedim(1, -1) if is_last else out


lowering("Pooling_v1")(partial(_pool, is_v1=True))


def _overhang(size: int, kernel: int, stride: int, pad: int, convention: str) -> int:
    """Return how much more padding at the end lets the last window fit. For a size that varies, the most it can be."""
    if convention == "valid":
        return 0
    if convention == "same":
        return kernel - 1
    return (kernel - size - 2 * pad) % stride if isinstance(size, int) else stride - 1


class _Windows(NamedTuple):
    """Pooling without `ceil_mode`, on whose last window PyTorch, ONNX's versions and MXNet all disagree."""

    kernel: Shape
    stride: Shape
    pad: Shape
    overhang: Shape

    @property
    def is_usual(self) -> bool:
        return not any(self.overhang) and all(2 * p <= k for p, k in zip(self.pad, self.kernel, strict=True))

    def maxima(self, data: Tensor, zeros_compete: bool) -> Tensor:
        pool, lowest = getattr(functional, f"max_pool{len(self.kernel)}d"), torch.finfo(data.dtype).min
        if zeros_compete and any(self.pad):
            # ONNX Runtime would merge plain zero padding into the pooling, where it no longer competes.
            inside = self._padded(torch.ones_like(data[:1, :1]), 0, 0) > 0
            nothing = self._padded(torch.zeros_like(data[:1, :1]), 0, lowest)
            return pool(torch.where(inside, self._padded(data, 0, 0), nothing), self.kernel, self.stride)
        if self.is_usual:
            return pool(data, self.kernel, self.stride, self.pad)
        return pool(self._padded(data, lowest, lowest), self.kernel, self.stride)

    def means(self, data: Tensor, border: float = 0) -> Tensor:
        """Return each window's sum, divided by the size of the kernel."""
        return self._average(self._padded(data, border, 0), self.kernel, self.stride)

    def averages(self, data: Tensor, counts_padding: bool) -> Tensor:
        # In three dimensions, PyTorch refuses a kernel that fits only with the padding.
        if self.is_usual and not (len(self.kernel) == 3 and any(self.pad)):
            return self._average(data, self.kernel, self.stride, self.pad, count_include_pad=counts_padding)
        shares = self.means(data.new_ones(1, 1, *data.shape[2:]), float(counts_padding))
        return self.means(data) / shares.clamp_min(1 / math.prod(self.kernel))

    @property
    def _average(self) -> Callable[..., Tensor]:
        return getattr(functional, f"avg_pool{len(self.kernel)}d")

    def _padded(self, data: Tensor, border: float, beyond: float) -> Tensor:
        if any(self.pad):
            data = functional.pad(data, [p for p in self.pad[::-1] for _ in range(2)], value=border)
        if any(self.overhang):
            data = functional.pad(data, [each for extra in self.overhang[::-1] for each in (0, extra)], value=beyond)
        return data


# Slices whose bounds count from the end of an axis, whatever its size.


@lowering("slice", when=lambda step: all(each is None or each > 0 for each in step))
def _slice(data: Tensor, *, begin: Bounds, end: Bounds, step: Bounds) -> Tensor:
    steps = step if len(step) == len(begin) else (None,) * len(begin)
    return data[tuple(map(slice, begin, end, steps))]


@lowering("slice_axis")
def _slice_axis(data: Tensor, *, axis: int, begin: int, end: int | None) -> Tensor:
    return data[(*[slice(None)] * (axis % data.ndim), slice(begin, end))]
