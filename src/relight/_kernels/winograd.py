"""When a convolution goes through Winograd's transform, and the weights' share of it. See native/winograd.cc."""

import math
import os

import torch
from torch import Tensor

from relight._core.shapes import Shape
from relight._ops.convolution import Geometry

_ENABLED = os.environ.get("RELIGHT_WINOGRAD", "1") != "0"
_POINTS = 0, 0.625, -0.625, 1.5, -1.5  # And infinity.


def pays(geometry: Geometry, channels: int, out: Shape) -> bool:
    """Whether the products that it saves outweigh its transforms, and the reading of four times the weights."""
    suits = geometry.kernel == (3, 3) and geometry.stride == geometry.dilate == (1, 1) and geometry.groups == 1
    if not (_ENABLED and suits):
        return False
    batch, filters, height, width = out
    patches = batch * math.ceil(height / 4) * math.ceil(width / 4)
    return min(channels, filters) >= 32 and patches >= 16 and batch * height * width >= 9 * patches


def transform(weight: Tensor) -> Tensor:
    """Take each 3x3 filter to the 6x6 points."""
    rows = [[p**power / math.prod(p - q for q in _POINTS if q != p) for power in range(3)] for p in _POINTS]
    along_one_axis = torch.tensor([*rows, [0, 0, 1]], dtype=torch.float64)
    return (weight.flatten(2) @ torch.kron(along_one_axis, along_one_axis).T.to(weight)).unflatten(2, (6, 6))
