"""When a convolution goes through Winograd's transform, and the weights' share of it. See native/conv/winograd.h."""

import math
import os

import torch
from torch import Tensor

from relight._core.types.shapes import Shape
from relight._kernels.native import abi
from relight._kernels.native.abi import address
from relight._ops.nn.convolution import Geometry

_ENABLED = os.environ.get("RELIGHT_WINOGRAD", "1") != "0"


def pays(geometry: Geometry, channels: int, out: Shape) -> bool:
    """Whether the products that it saves outweigh its transforms, and the reading of four times the weights."""
    suits = geometry.kernel == (3, 3) and geometry.stride == (1, 1) and geometry.groups == 1
    if not (_ENABLED and suits and geometry.dilate[0] == geometry.dilate[1]):
        return False
    (batch, filters, height, width), step = out, geometry.dilate[0]
    patches = batch * math.ceil(height / (4 * step)) * math.ceil(width / (4 * step)) * step**2
    return min(channels, filters) >= 16 and patches >= 16 and batch * height * width >= 9 * patches


def prepare(weight: Tensor) -> Tensor:
    """Take each 3x3 filter to the 6x6 points. The result holds the taps too, for outputs that are summed directly."""
    library, weight = abi.loaded(), weight.contiguous()
    prepared = weight.new_empty(library.relight_winograd_size(*weight.shape[:2]))
    library.relight_winograd_prepare(address(weight), *weight.shape[:2], address(prepared), torch.get_num_threads())
    return prepared
