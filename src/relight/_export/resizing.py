"""Resizing images whose height or width varies. The plain kernels work out their windows and sizes in Python."""

from fractions import Fraction
from typing import Any

import numpy as np
import torch
from torch import Tensor

from relight._core.ops.call import Call
from relight._core.types.shapes import Shape
from relight._export.lowerings import lowering
from relight._ops.nn.common import wide_tensor

_SIDES = np.arange(1, 1 << 16)


def _sides_vary(data: Any) -> bool:
    return not all(isinstance(size, int) for size in data.shape[2:])


@lowering("_contrib_AdaptiveAvgPooling2D", when=lambda data: _sides_vary(data), target="onnx")
def _adaptive_average(data: Tensor, *, output_size: Shape) -> Tensor:
    for axis, count in zip((2, 3), (output_size or (1,)) * 2, strict=False):
        data = data.mean(axis, keepdim=True) if count == 1 else _window_means(data, axis, count)
    return data


def _window_means(data: Tensor, axis: int, count: int) -> Tensor:
    """Average `count` windows that cover an axis. Each is read as if it were the widest, and then masked."""
    size, numbers = data.shape[axis], torch.arange(count)[:, None]
    starts, ends = numbers * size // count, ((numbers + 1) * size + count - 1) // count
    places = starts + torch.arange(size // count + 2)
    windows = data.movedim(axis, -1)[..., places.minimum(ends - 1)]
    return (windows.where(places < ends, 0).sum(-1) / (ends - starts)[:, 0]).movedim(-1, axis)


@lowering("_contrib_BilinearResize2D", when=lambda data, like: _sides_vary(data) or _sides_vary(like or data))
def _bilinear_resize(data: Tensor, like: Tensor | None = None, *, call: Call, mode: str, align_corners: bool) -> Tensor:
    out = wide_tensor(data)
    for axis, name in (3, "width"), (2, "height"):
        wanted, scale = call.attrs[name], call.attrs[f"scale_{name}"]
        size = _new_size(data.shape[axis], mode, wanted, scale) if like is None else like.shape[axis]
        out = _interpolated(out, axis, size, align_corners)
    return out


def _interpolated(data: Tensor, axis: int, size: int, align_corners: bool) -> Tensor:
    """Resize one axis. PyTorch's own translation divides by zero where that leaves one pixel, which is the first."""
    old, new = (torch.scalar_tensor(each, dtype=data.dtype) for each in (data.shape[axis], size))
    steps = torch.arange(size).to(data.dtype)
    if align_corners:
        places = (old - 1) / (new - 1).clamp_min(1) * steps
    else:
        places = (old / new * (steps + 0.5) - 0.5).clamp_min(0) * (new > 1)
    below = places.floor().minimum(old - 1)
    first, second = (data.index_select(axis, each.long()) for each in (below, (below + 1).minimum(old - 1)))
    weights = places - below if axis == 3 else (places - below)[:, None]
    return first * (1 - weights) + second * weights


def _new_size(size: int, mode: str, wanted: int, scale: float | None) -> int:
    """Do what the operator's shape rule does, without a branch on the size."""
    if mode.startswith("to_"):
        misfit = (size + ("odd" in mode)) % 2
        return size + misfit if mode.endswith("up") else size - misfit
    if scale is None:
        return wanted
    odd = size % 2 if mode == "odd_scale" else 0
    return _scaled(size - odd, np.float32(scale)) + odd


def _scaled(size: int, scale: np.float32) -> int:
    """Return the whole part of a product that is rounded to float32."""
    exact, products = Fraction(float(scale)), (scale * _SIDES.astype(np.float32)).astype(np.int64)
    for ratio in exact.limit_denominator(1000), exact:
        if np.array_equal(_SIDES * ratio.numerator // ratio.denominator, products):
            return size * ratio.numerator // ratio.denominator
    return int(scale * np.float32(int(size)))  # No ratio rounds as this scale does, so the size is fixed.
