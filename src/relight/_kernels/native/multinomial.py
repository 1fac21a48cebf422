"""Native draws from float32 distributions. They are the ones that the plain kernel makes."""

import math

import torch
from torch import Generator, Tensor

from relight._core.types.shapes import Shape
from relight._core.types.specs import Spec
from relight._kernels.conditions import has_native_floats, is_countable
from relight._kernels.native import abi
from relight._kernels.native.abi import address, addresses
from relight._ops.random.sampling import multinomial, outcomes_at


@multinomial.faster(when=lambda data: has_native_floats([data]) and is_countable(data))
def _(data: Tensor, *, shape: Shape, get_prob: bool, result: Spec, generator: Generator) -> list[Tensor]:
    data, outcomes = data.contiguous(), data.shape[-1]
    points = data.new_empty(result.shape, dtype=torch.float64).uniform_(generator=generator)
    drawn = torch.empty_like(points, dtype=torch.int32)
    logs = torch.empty_like(points, dtype=torch.float32) if get_prob else None
    if abi.loaded().relight_multinomial(
        data.numel() // outcomes,
        outcomes,
        math.prod(shape),
        address(data),
        address(points, torch.float64),
        address(drawn, torch.int32),
        *addresses(logs),
        torch.get_num_threads(),
    ):
        return outcomes_at(data, points, shape, get_prob, result)  # This forgives some distributions, and raises.
    indices = drawn.to(result.dtype.torch)
    return [indices] if logs is None else [indices, logs]
