"""Reading images between their pixels: the sampler behind deformable layers and region pooling.

Images become a table with a row for each pixel and a column for each channel. A sample is then a
weighted sum of a few rows, its taps, which ATen's bag lookup computes without ever storing the
terms. Each image gains a row and a column of zeros, to which the taps that fall outside it point.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from relight._core.system.exporting import has_values
from relight._core.types.shapes import Shape

#: Work is cut into pieces whose temporary arrays have about this many elements.
PIECE = 1 << 22


class Taps(NamedTuple):
    """Along the last axis, the places that make up each sample, and their weights."""

    places: Tensor
    weights: Tensor

    def merged(self, axes: int) -> "Taps":
        """Make one sample of the sum of those along the last `axes` axes of samples."""
        return Taps(*(part.flatten(-1 - axes) for part in self))

    def scaled(self, factors: Tensor | float) -> "Taps":
        """Multiply each sample by its factor."""
        return Taps(self.places, self.weights * (factors[..., None] if isinstance(factors, Tensor) else factors))


def counting(count: int, like: Tensor) -> Tensor:
    """Return the numbers below `count`, with the dtype and the device of a tensor."""
    return torch.arange(count, dtype=like.dtype, device=like.device)


def linear_taps(positions: Tensor, size: int, inside: Tensor | None = None) -> Taps:
    """Return the two pixels around each position on an axis.

    By default the axis continues with zeros. Otherwise it continues with its end pixels, and
    positions that are not `inside` read zero.
    """
    before = positions.detach().floor()
    fraction = positions - before
    pair = torch.stack([before, before + 1], -1)
    valid = (pair >= 0) & (pair < size) if inside is None else inside[..., None]
    places = torch.where(valid, pair.clamp(0, size - 1), size).long()
    return Taps(places, torch.stack([1 - fraction, fraction], -1))


def crossed(images: Tensor, down: Taps, across: Taps, sizes: Shape) -> Taps:
    """Combine an image's number and taps along each of its axes, all broadcasting, into taps of the table."""
    starts = (images[..., None] * (sizes[0] + 1) + down.places) * (sizes[1] + 1)
    places = starts[..., :, None] + across.places[..., None, :]
    weights = down.weights[..., :, None] * across.weights[..., None, :]
    return Taps(places, weights.expand(places.shape)).merged(1)


def table_of(data: Tensor, parts: int = 1) -> Tensor:
    """Lay images out as a table. With `parts`, channel `c` of image `n` goes to image `n * parts + c % parts`."""
    batch, channels, height, width = data.shape
    table = data.new_zeros(batch, parts, height + 1, width + 1, channels // parts)
    table[:, :, :height, :width] = data.unflatten(1, (channels // parts, parts)).movedim(1, -1)
    return table.flatten(0, -2)


def images_of(table: Tensor, shape: Shape, parts: int = 1) -> Tensor:
    """Undo `table_of`."""
    batch, _, height, width = shape
    images = table.view(batch, parts, height + 1, width + 1, table.shape[1])
    return images[:, :, :height, :width].movedim(-1, 1).flatten(1, 2)


def sample(table: Tensor, taps: Taps) -> Tensor:
    """Return the samples, with the channels last. PyTorch can differentiate this to any order."""
    if not has_values(table):  # ONNX has no bags of embeddings, and would get a loop over the samples.
        return (functional.embedding(taps.places, table) * taps.weights[..., None]).sum(-2)
    places, weights = (part.flatten(0, -2) for part in taps)
    return _Sample.apply(table, weights, places).view(*taps.places.shape[:-1], table.shape[1])


def add_samples(table: Tensor, taps: Taps, samples: Tensor) -> Tensor:
    """Share each sample out among its taps, in place. This is the transpose of `sample`."""
    places, order = taps.places.flatten().sort(stable=True)
    rows, counts = places.unique_consecutive(return_counts=True)
    sums = functional.embedding_bag(
        order // taps.places.shape[-1],
        samples.flatten(0, -2).contiguous(),
        counts.cumsum(0) - counts,
        mode="sum",
        per_sample_weights=taps.weights.flatten()[order],
    )
    return table.index_add_(0, rows, sums)


# `sum(out_grad * sample(table, weights))` is linear in each of its three arrays. These are its gradients for
# them, so the gradients of each are the other two. The bag lookup's own gradient has no gradient.


class _Sample(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, weights: Tensor, places: Tensor) -> Tensor:
        ctx.save_for_backward(table, weights, places)
        return functional.embedding_bag(places, table.detach(), mode="sum", per_sample_weights=weights.detach())

    @staticmethod
    def backward(ctx: Any, out_grad: Tensor) -> tuple[Tensor | None, ...]:
        table, weights, places = ctx.saved_tensors
        of_table = _TableGradient.apply(out_grad, weights, places, len(table)) if ctx.needs_input_grad[0] else None
        return of_table, _WeightGradient.apply(out_grad, table, places) if ctx.needs_input_grad[1] else None, None


class _TableGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, out_grad: Tensor, weights: Tensor, places: Tensor, rows: int) -> Tensor:
        ctx.save_for_backward(out_grad, weights, places)
        return add_samples(out_grad.new_zeros(rows, out_grad.shape[1]), Taps(places, weights), out_grad)

    @staticmethod
    def backward(ctx: Any, table: Tensor) -> tuple[Tensor | None, ...]:
        out_grad, weights, places = ctx.saved_tensors
        return _Sample.apply(table, weights, places), _WeightGradient.apply(out_grad, table, places), None, None


class _WeightGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, out_grad: Tensor, table: Tensor, places: Tensor) -> Tensor:
        ctx.save_for_backward(out_grad, table, places)
        step = PIECE // max(places.shape[1] * out_grad.shape[1], 1) + 1
        pieces = zip(out_grad.split(step), places.split(step), strict=True)
        return torch.cat([functional.embedding(rows, table).mul_(part[:, None]).sum(2) for part, rows in pieces])

    @staticmethod
    def backward(ctx: Any, weights: Tensor) -> tuple[Tensor | None, ...]:
        out_grad, table, places = ctx.saved_tensors
        return _Sample.apply(table, weights, places), _TableGradient.apply(out_grad, weights, places, len(table)), None
