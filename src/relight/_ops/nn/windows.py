"""The windows of a pooling layer, and the reductions over them with their transposes.

Everything here takes tensors with the channels on axis 1, in any memory layout.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import functional

from relight._core.system.caching import cached_property
from relight._core.types.shapes import Shape

_aten = torch.ops.aten
_MAX = {2: _aten.max_pool2d_with_indices.default, 3: _aten.max_pool3d_with_indices.default}
_MAX_BACKWARD = {2: _aten.max_pool2d_with_indices_backward.default, 3: _aten.max_pool3d_with_indices_backward.default}
_AVERAGE = {2: _aten.avg_pool2d.default, 3: _aten.avg_pool3d.default}
_AVERAGE_BACKWARD = {2: _aten.avg_pool2d_backward.default, 3: _aten.avg_pool3d_backward.default}
_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}

#: ATen's CPU kernels are vectorised only along the channels, so they need this many to be fast.
_VECTOR_CHANNELS = 16
#: A longer window is reduced in one call, and not one element at a time.
_SHORT_WINDOW = 16

#: What a window's sum is divided by: the kernel's size, or the window's within the padding or within the data.
Divisor = Literal["one", "kernel", "padded", "inside"]


@dataclass(frozen=True)
class Windows:
    """`counts` windows along each of 2 or 3 axes of these `sizes`. The last may reach past the padding."""

    sizes: Shape
    kernel: Shape
    stride: Shape
    pad: Shape
    counts: Shape
    divisor: Divisor = "one"
    #: Whether the padding takes part in a maximum, as zeros.
    zeros_compete: bool = False

    @property
    def is_global(self) -> bool:
        """Whether there is one window, and it is exactly the data."""
        return self.kernel == self.sizes and not any(self.margins)

    @cached_property
    def overhang(self) -> Shape:
        """How far the last window reaches past the padding."""
        return tuple(max(0, (count - 1) * s + k - size - 2 * p) for size, k, s, p, count in self.axes)

    @cached_property
    def native(self) -> bool:
        """Whether ATen can place these windows. If not, the padding is written out."""
        if self.zeros_compete and any(self.pad):
            return False
        # ATen pads by at most half a kernel, and drops a last window that starts in the padding or is not needed.
        return all(
            2 * p <= k <= size and (count - 1) * s < size + p and extra < s
            for (size, k, s, p, count), extra in zip(self.axes, self.overhang, strict=True)
        )

    @cached_property
    def placement(self) -> tuple[Shape, Shape, Shape]:
        """The kernel, stride and padding that ATen is given."""
        return self.kernel, self.stride, self.pad if self.native else (0,) * len(self.pad)

    @property
    def ceil_mode(self) -> bool:
        """ATen's name for a last window that may overhang."""
        return self.native and any(self.overhang)

    @cached_property
    def margins(self) -> Shape:
        """The padding with the overhang, in the order that `functional.pad` takes."""
        pairs = zip(reversed(self.pad), reversed(self.overhang), strict=True)
        return tuple(margin for p, extra in pairs for margin in (p, p + extra))

    @property
    def axes(self) -> list[tuple[int, int, int, int, int]]:
        """The size, kernel, stride, padding and count of each axis."""
        return list(zip(self.sizes, self.kernel, self.stride, self.pad, self.counts, strict=True))

    def divisors(self, like: Tensor) -> Tensor | int:
        """Return the number that each window's sum is divided by. An empty window's is 1."""
        if self.divisor == "one":
            return 1
        if self.divisor == "kernel" or not any(self.margins if self.divisor == "inside" else self.overhang):
            return math.prod(self.kernel)
        product = torch.ones((), dtype=torch.int64, device=like.device)
        for size, k, s, p, count in self.axes:
            low, high = (0, size) if self.divisor == "inside" else (-p, size + p)
            starts = torch.arange(count, device=like.device) * s - p
            product = product[..., None] * ((starts + k).clamp(low, high) - starts.clamp(low, high))
        return product.clamp_min_(1).to(like.dtype)


def _format_of(tensor: Tensor) -> torch.memory_format:
    return (
        _CHANNELS_LAST[tensor.ndim] if tensor.stride(1) == 1 and not tensor.is_contiguous() else torch.contiguous_format
    )


def _is_wide(tensor: Tensor) -> bool:
    return tensor.shape[1] >= _VECTOR_CHANNELS


def _suits_aten(data: Tensor) -> bool:
    return not data.is_cpu or (data.stride(1) == 1 and _is_wide(data))


def _padded(data: Tensor, windows: Windows, fill: float) -> Tensor:
    return functional.pad(data, windows.margins, value=fill) if any(windows.margins) else data


def _padded_for_maximum(data: Tensor, windows: Windows, lowest: float) -> Tensor:
    if not windows.zeros_compete:
        return _padded(data, windows, lowest)
    border = [p for p in reversed(windows.pad) for _ in range(2)]
    overhang = [margin - p for margin, p in zip(windows.margins, border, strict=True)]
    return functional.pad(functional.pad(data, border), overhang, value=lowest)


def _slide(padded: Tensor, windows: Windows, pairwise: Callable[..., Tensor], reduce: Callable[..., Tensor]) -> Tensor:
    """Reduce one axis after another, by combining shifted views. This is vectorised in every layout."""
    for axis, (k, s) in enumerate(zip(windows.kernel, windows.stride, strict=True), start=2):
        taps = padded.unfold(axis, k, s)
        padded = functools.reduce(pairwise, taps.unbind(-1)) if k <= _SHORT_WINDOW else reduce(taps, -1)
    return padded if math.prod(windows.kernel) > 1 else padded.clone()


def _transposed(backward: Callable[[Tensor], Tensor], out_grad: Tensor, windows: Windows) -> Tensor:
    """Run one of ATen's backward kernels, which read only the shape and layout of the forward input."""
    padded = [size + 2 * p + extra for size, p, extra in zip(windows.sizes, windows.pad, windows.overhang, strict=True)]
    sizes = windows.sizes if windows.native else padded
    options: dict[str, Any] = {
        "dtype": out_grad.dtype,
        "device": out_grad.device,
        "memory_format": _format_of(out_grad),
    }
    gradient = backward(torch.empty((*out_grad.shape[:2], *sizes), **options))
    return gradient if windows.native else functional.pad(gradient, [-margin for margin in windows.margins])


def maxima(data: Tensor, windows: Windows, lowest: float) -> Tensor:
    """Return the largest element of each window, or `lowest` for an empty one."""
    if windows.is_global:
        return data.amax(tuple(range(2, data.ndim)), keepdim=True)
    if not data.is_cpu or (_suits_aten(data) and any(windows.margins)):  # Padding costs more than the indices.
        return maxima_with_indices(data, windows, lowest)[0]
    if windows.native and data.is_floating_point():  # No window is empty, and padding must not beat an infinity.
        lowest = -math.inf
    return _slide(_padded_for_maximum(data, windows, lowest), windows, torch.maximum, torch.amax)


def maxima_with_indices(data: Tensor, windows: Windows, lowest: float) -> tuple[Tensor, Tensor]:
    """Also return where each window's first maximum is."""
    if data.is_cpu and _is_wide(data):
        data = data.contiguous(memory_format=_CHANNELS_LAST[data.ndim])  # Even with the copy, 3 times as fast.
    if not windows.native:
        data = _padded_for_maximum(data, windows, lowest)
    return _MAX[data.ndim - 2](data, *windows.placement, 1, windows.ceil_mode)


def scatter_to_maxima(out_grad: Tensor, indices: Tensor, windows: Windows) -> Tensor:
    """Add each window's value to the place of its maximum."""
    out_grad = out_grad.contiguous(memory_format=_format_of(indices))
    backward, settings = _MAX_BACKWARD[out_grad.ndim - 2], (*windows.placement, 1, windows.ceil_mode, indices)
    return _transposed(lambda like: backward(out_grad, like, *settings), out_grad, windows)


def gather_from_maxima(data: Tensor, indices: Tensor, windows: Windows) -> Tensor:
    """Read `data` at the place of each window's maximum."""
    padded = data if windows.native else _padded(data, windows, 0)
    return padded.flatten(2).gather(2, indices.flatten(2)).reshape(indices.shape)


def _native_average(windows: Windows) -> tuple[Any, ...]:
    fixed = {"one": 1, "kernel": math.prod(windows.kernel)}.get(windows.divisor)
    return *windows.placement, windows.ceil_mode, windows.divisor != "inside", fixed


def averages(data: Tensor, windows: Windows) -> Tensor:
    """Return each window's sum, divided by its divisor."""
    if windows.is_global:
        return (data.sum if windows.divisor == "one" else data.mean)(tuple(range(2, data.ndim)), keepdim=True)
    if windows.native and _suits_aten(data):
        return _AVERAGE[data.ndim - 2](data, *_native_average(windows))
    sums = _slide(_padded(data, windows, 0), windows, torch.add, torch.sum)
    return sums if windows.divisor == "one" else sums.div_(windows.divisors(sums))


def spread_over_windows(out_grad: Tensor, windows: Windows) -> Tensor:
    """The transpose of `averages`."""
    if windows.native:
        settings = _native_average(windows)
        if out_grad.is_cuda and any(windows.pad):  # CUDA's channels-last kernel misplaces the padding (PyTorch 2.11).
            out_grad = out_grad.clone(memory_format=torch.contiguous_format) if out_grad.stride(1) == 1 else out_grad
    else:
        out_grad, settings = out_grad / windows.divisors(out_grad), (*windows.placement, False, True, 1)
    return _transposed(lambda like: _AVERAGE_BACKWARD[out_grad.ndim - 2](out_grad, like, *settings), out_grad, windows)
