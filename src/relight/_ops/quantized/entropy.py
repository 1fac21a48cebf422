"""Choosing a range by the divergence between a histogram and its quantised form."""

import numpy as np
import torch
from torch import Tensor

from relight._core.ops.operator import op
from relight._core.types.errors import ArgumentError, ShapeError
from relight._core.types.specs import Slot
from relight._ops.quantized.ranges import are_float, are_single


def smoothed(counts: np.ndarray, eps: float = 1e-4) -> np.ndarray | None:
    """Give each empty bin `eps`, which the others pay in equal parts. Return `None` if they cannot."""
    is_empty = counts == 0
    empty = int(is_empty.sum())
    if empty == len(counts) or (share := eps * empty / (len(counts) - empty)) >= 1:
        return None
    return np.where(is_empty, eps, counts - share)


def _divergence(counts: np.ndarray, start: int, stop: int, levels: int) -> float:
    """Compare the histogram clipped to some bins with those bins merged into `levels` and spread out again."""
    inside = counts[start:stop].copy()
    inside[0] = 0  # MXNet counts the first bin as clipped.
    clipped = inside.copy()
    clipped[0] += counts[: start + 1].sum()
    clipped[-1] += counts[stop:].sum()
    firsts = np.arange(levels) * (len(inside) // levels)
    totals, occupied = np.add.reduceat(inside, firsts), np.add.reduceat(inside != 0, firsts, dtype=np.int64)
    spread = np.repeat(totals / np.maximum(occupied, 1), np.diff(firsts, append=len(inside))) * (clipped != 0)
    p, q = smoothed(clipped), smoothed(spread)
    if p is None or q is None or min(p.min(), q.min()) <= 0:
        return np.inf
    return float(p @ np.log(p / q) / p.sum() + np.log(q.sum() / p.sum()))


def _shape(hist: Slot, hist_edges: Slot, outs: list[Slot], num_quantized_bins: int) -> None:
    are_single(*outs)
    hist.has_ndim(1)
    (bins,) = hist.known_shape
    hist_edges.has_shape((bins + 1,))
    if num_quantized_bins < 1 or num_quantized_bins % 2 == 0:
        raise ArgumentError(f"num_quantized_bins must be positive and odd, not {num_quantized_bins}.")
    if bins < num_quantized_bins or bins % 2 == 0:
        raise ShapeError(f"hist needs an odd number of bins, at least {num_quantized_bins}, but has {bins}.")


@op(
    "_contrib_calibrate_entropy",
    shape=_shape,
    dtype=lambda inputs, outs: are_float(*inputs, *outs),
    outputs=("threshold", "divergence"),
    no_gradient=True,
    capturable=False,
)
def calibrate_entropy(hist: Tensor, hist_edges: Tensor, *, num_quantized_bins: int = 255) -> list[Tensor]:
    """Return the magnitude at which clipping and quantising lose least of a histogram that is centred on zero.

    Also return what is lost, as a Kullback-Leibler divergence.
    """
    counts, middle = hist.detach().cpu().double().numpy(), len(hist) // 2
    radii = range(num_quantized_bins // 2, middle + 1)
    losses = [_divergence(counts, middle - radius, middle + radius + 1, num_quantized_bins) for radius in radii]
    best = int(np.argmin(losses))
    edge = middle + radii[best] + 1
    return [hist_edges[edge : edge + 1], torch.full_like(hist[:1], min(losses[best], torch.finfo(hist.dtype).max))]
