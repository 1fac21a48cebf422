"""Uniform draws whose bounds are worked out once, since that takes longer than a small draw does."""

from collections.abc import Callable

import torch
from torch import Generator, Tensor

from relight._core.ops import registry
from relight._core.types.specs import Spec
from relight._kernels.conditions import float32_on_cpu
from relight._ops.random.sampling import uniform_bounds


@registry.get("_random_uniform").faster(when=lambda out: float32_on_cpu([out]), staged=True)
def _(out: Spec, low: float, high: float) -> Callable[..., Tensor]:
    start, end = torch.tensor(low, dtype=torch.float32), torch.tensor(high, dtype=torch.float32)
    span, bounds = end - start, uniform_bounds(start, end)

    def kernel(*, generator: Generator) -> Tensor:
        draws = start.new_empty(out.shape).uniform_(generator=generator)
        return draws if (low, high) == (0, 1) else draws.mul_(span).add_(start).clamp_(*bounds)

    return kernel
