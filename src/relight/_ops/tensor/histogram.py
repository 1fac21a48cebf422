"""Counting values into bins."""

import math

import torch
from torch import Tensor

from relight._core.ops.operator import op
from relight._core.types import dtypes
from relight._core.types.errors import ArgumentError, ShapeError
from relight._core.types.specs import Slot, same_dtype, same_shape


def _histogram_shape(bins: Slot | None, outs: list[Slot], bin_cnt: int | None, range: tuple[float, ...] | None) -> None:
    if (bin_cnt is None) != (range is None):
        raise ArgumentError("give either bin_cnt and range, or an array of bins.")
    if bin_cnt is not None and range is not None:
        if bin_cnt < 1:
            raise ArgumentError(f"bin_cnt must be positive, not {bin_cnt}.")
        if len(range) != 2 or not 0 <= range[1] - range[0] < math.inf:
            raise ArgumentError(f"range must be a finite lower and upper bound, in that order, not {range}.")
        outs[1].has_shape((bin_cnt + 1,))
    outs[1].has_ndim(1)
    same_shape(outs[1], bins)
    if outs[1].shape[0] < 2:
        raise ShapeError(f"bins needs at least 2 edges, but has {outs[1].shape[0]}.")
    outs[0].has_shape((outs[1].shape[0] - 1,))


def _histogram_dtype(data: Slot, bins: Slot | None, outs: list[Slot]) -> None:
    outs[0].has_dtype(dtypes.int64)
    same_dtype(bins or data, outs[1])


@op(
    "_histogram",
    "_npi_histogram",
    shape=_histogram_shape,
    dtype=_histogram_dtype,
    uses={"bins": lambda bin_cnt: bin_cnt is None},
    outputs=("output0", "output1"),
    no_gradient=True,
)
def histogram(
    data: Tensor, bins: Tensor | None = None, *, bin_cnt: int | None = None, range: tuple[float, ...] | None = None
) -> list[Tensor]:
    """Return how many elements fall in each bin, and the bins' edges. Only the last bin includes its upper edge.

    The edges are `bins`, or else they divide `range` into `bin_cnt` equal parts.
    """
    bins = bin_edges(data, bins, bin_cnt, range)
    values, edges = data.flatten().double(), bins.double().contiguous()
    inside = values[(values >= edges[0]) & (values <= edges[-1])]
    return [torch.bucketize(inside, edges[1:-1], right=True).bincount(minlength=len(edges) - 1), bins]


def bin_edges(data: Tensor, bins: Tensor | None, bin_cnt: int | None, range: tuple[float, ...] | None) -> Tensor:
    """Make the edges of a histogram, or check the ones that are given."""
    if bins is None:
        assert range is not None
        assert bin_cnt is not None
        low, high = range if range[0] < range[1] else (range[0] - 0.5, range[1] + 0.5)
        steps = torch.arange(bin_cnt + 1, dtype=torch.float64, device=data.device)
        bins = (high * steps + low * (bin_cnt - steps)) / bin_cnt
        bins = bins.to(data.dtype) if data.is_floating_point() else bins  # Counts must agree with the edges shown.
    elif not (bins[:-1] <= bins[1:]).all():
        raise ArgumentError("the edges in bins must be in ascending order.")
    return bins
