"""Drawing candidate classes for a sampled softmax, where frequent classes have low numbers."""

import math

import torch
from torch import Generator, Tensor

from relight._core.ops.operator import op
from relight._core.types.devices import Device
from relight._core.types.errors import ArgumentError
from relight._core.types.shapes import Shape
from relight._core.types.specs import Slot, Spec
from relight._ops.internal.casts import gives_int64


def _unique_shape(outs: list[Slot], range_max: int, shape: Shape) -> None:
    if len(shape) != 2:
        raise ArgumentError(f"shape must be (rows, classes for each row), not {shape}.")
    if shape[1] > range_max or range_max < 1:
        raise ArgumentError(f"{shape[1]} different classes cannot be drawn from {range_max}.")
    outs[0].has_shape(shape)
    outs[1].has_shape(shape[:1])


def _is_first(values: Tensor) -> Tensor:
    """Mark the first appearance of each value in its row."""
    ordered, order = values.sort(dim=1, stable=True)
    first = torch.ones_like(values, dtype=torch.bool)
    return first.scatter_(1, order[:, 1:], ordered.diff(dim=1) != 0)


@op("_sample_unique_zipfian", shape=_unique_shape, dtype=gives_int64, outputs=("output0", "output1"), fresh=True)
def unique_zipfian(
    *, range_max: int, shape: Shape, ctx: Device | None = None, result: Spec, generator: Generator
) -> list[Tensor]:
    """Draw different classes below `range_max` for each row, from a log-uniform distribution.

    Also return how many draws each row took, counting the repeats that were rejected.
    """
    (rows, wanted), device = shape, result.device.to_torch()
    classes = torch.full(shape, -1, device=device)
    found, tries = classes.new_zeros(rows, 1), classes.new_zeros(rows)
    while (found < wanted).any():
        logs = torch.rand(rows, 2 * wanted, dtype=torch.float64, device=device, generator=generator)
        draws = logs.mul_(math.log(range_max)).exp_().round_().long() - 1
        is_new = _is_first(torch.cat([classes, draws], 1))[:, wanted:]
        before = found + is_new.cumsum(1) - is_new.long()
        kept = is_new & (before < wanted)
        classes[kept.nonzero()[:, 0], before[kept]] = draws[kept]
        tries += (before < wanted).sum(1)
        found += kept.sum(1, keepdim=True)
    return [classes, tries]
