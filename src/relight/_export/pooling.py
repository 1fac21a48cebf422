"""Pooling as the standard layers of other runtimes, on sizes that may vary."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from relight._core.ops.call import Call
from relight._core.types.shapes import Shape
from relight._export.lowerings import lowering
from relight._ops.nn.pooling import Settings


@lowering("Pooling", "Pooling_v1")
def _pool(data: Tensor, *, call: Call, pool_type: str, p_value: int | None = None) -> Tensor:
    settings = Settings.of(call, data.ndim)
    data = data.movedim(-1, 1) if settings.channels_last else data
    if pool_type == "lp" and p_value:
        sums = _reduced(data**p_value, settings, "sum")
        out = sums.sign() * sums.abs() ** (1 / p_value)
    else:
        out = _reduced(data, settings, pool_type)
    return out.movedim(1, -1) if settings.channels_last else out


def _reduced(data: Tensor, settings: Settings, kind: str) -> Tensor:
    """Return the maximum, the mean or the sum of each window."""
    if not settings.kernel:
        reduce: Any = {"max": torch.amax, "avg": torch.mean, "sum": torch.sum}[kind]
        return reduce(data, tuple(range(2, data.ndim)), keepdim=True)
    placement = settings.kernel, settings.stride, settings.pad
    axes = zip(data.shape[2:], *placement, strict=True)
    windows = _Windows(*placement, tuple(_overhang(size, k, s, p, settings.convention) for size, k, s, p in axes))
    if kind == "max":
        return windows.maxima(data, settings.zeros_compete)
    if kind == "sum":
        return windows.means(data) * math.prod(settings.kernel)
    if settings.divisor == "kernel":
        return windows.means(data)
    return windows.averages(data, counts_padding=settings.divisor == "padded")


def _overhang(size: int, kernel: int, stride: int, pad: int, convention: str) -> int:
    """Return how much more padding at the end lets the last window fit. For a size that varies, the most it can be."""
    if convention == "valid":
        return 0
    if convention == "same":
        return kernel - 1
    return (kernel - size - 2 * pad) % stride if isinstance(size, int) else stride - 1


def _max_pool1d(data: Tensor, kernel: Shape, stride: Shape, pad: Shape = (0,)) -> Tensor:
    """Pool a sequence as an image of one row, since tracing PyTorch's own function would fix its length."""
    return functional.max_pool2d(data.unsqueeze(2), (1, *kernel), (1, *stride), (0, *pad)).squeeze(2)


_MAX_POOLS: tuple[Callable[..., Tensor], ...] = _max_pool1d, functional.max_pool2d, functional.max_pool3d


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
        pool, lowest = _MAX_POOLS[len(self.kernel) - 1], torch.finfo(data.dtype).min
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
