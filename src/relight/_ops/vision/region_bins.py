"""Cutting regions of images into bins, and reducing each bin to a value.

A region is a row that starts with the number of its image; if that is negative, it gives zeros.
Regions whose bins need equally many taps are handled together, so a large one does not slow the rest.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from relight._core.types.errors import ArgumentError
from relight._core.types.shapes import Shape
from relight._ops.elementwise.unary import round_half_away
from relight._ops.tensor.lookup import check_range
from relight._ops.vision.bilinear import (
    PIECE,
    Taps,
    add_samples,
    counting,
    crossed,
    images_of,
    linear_taps,
    sample,
    table_of,
)
from relight._ops.vision.box_math import single

#: A region may be sampled at this many points along an axis, or at twice the image's size if that is more.
_MAX_POINTS = 4096


def _corners(rois: Tensor) -> tuple[Tensor, Tensor]:
    """Return the (y, x) of the first and the last corner."""
    return rois[:, 1:3].flip(1), rois[:, 3:5].flip(1)


@dataclass(frozen=True)
class Binning:
    """A way to cut regions into `bins`. With `groups`, each block of bins reads channels of its own."""

    bins: Shape
    spatial_scale: float
    groups: Shape = (1, 1)

    @property
    def scale(self) -> float:
        """The scale in float32, as MXNet has it, which decides where a bin's edge falls."""
        return single(self.spatial_scale)

    @property
    def parts(self) -> int:
        """The number of blocks of bins."""
        return math.prod(self.groups)

    def counts(self, rois: Tensor, sizes: Shape) -> Tensor:
        """Return how many points the bins of each region need along each axis."""
        raise NotImplementedError

    def taps(self, rois: Tensor, counts: Shape, sizes: Shape) -> Taps:
        """Return the taps of each bin of regions that have these counts."""
        raise NotImplementedError

    def images(self, numbers: Tensor) -> Tensor:
        """Return the image of the table that each bin reads, given the number of each region's image."""
        down, across = (
            torch.arange(count, device=numbers.device) * blocks // count
            for count, blocks in zip(self.bins, self.groups, strict=True)
        )
        return numbers.long()[..., None, None] * self.parts + down[:, None] * self.groups[1] + across

    def pieces(self, rois: Tensor, shape: Shape) -> Iterator[tuple[Tensor | slice, Taps]]:
        """Yield some regions' numbers and their taps, until all that have an image in data of `shape` are done."""
        batch, channels, *sizes = shape
        (used,) = torch.where(rois[:, 0] > -1)
        check_range(rois[used, 0].long(), 0, batch - 1, "image", f"a batch of {batch}")
        counts = self.counts(rois[used], tuple(sizes)).nan_to_num(1).clamp_min(1)
        limit = max(_MAX_POINTS, 2 * max(sizes))
        if len(used) and (counts * counts.new_tensor(self.bins)).max() > limit + max(self.bins):
            raise ArgumentError(f"a region would be sampled at over {limit} points a side, in images of {shape[2:]}.")
        kinds, order = (counts[:, 0].long() * 2**32 + counts[:, 1].long()).sort(stable=True)
        kinds, totals = kinds.unique_consecutive(return_counts=True)
        for kind, alike in zip(kinds.tolist(), used[order].split(totals.tolist()), strict=False):
            count = divmod(kind, 2**32)
            cost = math.prod(self.bins) * self._cost(math.prod(count), channels // self.parts)
            for numbers in alike.split(PIECE // cost + 1):
                first, last = int(numbers[0]), int(numbers[-1])
                which = slice(first, last + 1) if last - first + 1 == len(numbers) else numbers
                yield which, self.taps(rois[which], count, tuple(sizes))

    def _cost(self, points: int, channels: int) -> int:
        return 16 * points + channels

    def _crossed(self, rois: Tensor, axes: list[Taps], sizes: Shape) -> Taps:
        down, across = Taps(*(part[:, :, None] for part in axes[0])), Taps(*(part[:, None] for part in axes[1]))
        return crossed(self.images(rois[:, 0]), down, across, sizes)


@dataclass(frozen=True, kw_only=True)
class Aligned(Binning):
    """Bins are not rounded. Each is the mean of `ratio` points a side, or of about one for each pixel."""

    ratio: int
    centered: bool = False

    def frame(self, rois: Tensor) -> tuple[Tensor, Tensor]:
        """Return where each region starts, and its size."""
        start, end = (corner * self.scale - 0.5 * self.centered for corner in _corners(rois))
        return start, end - start if self.centered else (end - start).clamp_min(1)

    def counts(self, rois: Tensor, sizes: Shape) -> Tensor:
        extent = self.frame(rois)[1]
        return torch.full_like(extent, self.ratio) if self.ratio > 0 else (extent / rois.new_tensor(self.bins)).ceil()

    def taps(self, rois: Tensor, counts: Shape, sizes: Shape) -> Taps:
        axes = zip(self._points(rois, counts), counts, sizes, strict=True)
        return self._crossed(rois, [self._near(at, size).merged(1).scaled(1 / n) for at, n, size in axes], sizes)

    def _points(self, rois: Tensor, counts: Shape) -> list[Tensor]:
        """Return, for each axis, positions with the axes (region, bin, point)."""
        start, extent = (part[:, :, None, None] for part in self.frame(rois))
        found = []
        for axis, (bins, count) in enumerate(zip(self.bins, counts, strict=True)):
            width = extent[:, axis] / bins
            edges = start[:, axis] + counting(bins, rois)[:, None] * width
            found.append(edges + (counting(count, rois) + 0.5) * width / count)
        return found

    @staticmethod
    def _near(positions: Tensor, size: int) -> Taps:
        return linear_taps(positions, size, (positions >= -1) & (positions <= size))


@dataclass(frozen=True, kw_only=True)
class Rotated(Aligned):
    """Regions are (image, x, y, width, height, degrees), and are turned about their centres."""

    def frame(self, rois: Tensor) -> tuple[Tensor, Tensor]:
        extent = (_corners(rois)[1] * self.scale).clamp_min(1)
        return -extent / 2, extent

    def taps(self, rois: Tensor, counts: Shape, sizes: Shape) -> Taps:
        down, across = self._points(rois, counts)
        down, across = down[:, :, None, :, None], across[:, None, :, None, :]
        _, x, y, _, _, degrees = rois[:, :, None, None, None, None].unbind(1)
        cos, sin = degrees.deg2rad().cos(), degrees.deg2rad().sin()
        rows = self._near(down * cos - across * sin + y * self.scale, sizes[0])
        columns = self._near(across * cos + down * sin + x * self.scale, sizes[1])
        return (
            crossed(self.images(rois[:, 0])[..., None, None], rows, columns, sizes)
            .merged(2)
            .scaled(1 / math.prod(counts))
        )


class Covering(Binning):
    """Each bin is the mean of the whole pixels that it touches."""

    def frame(self, rois: Tensor) -> tuple[Tensor, Tensor]:
        """Return where each region starts, and its size."""
        start, end = map(round_half_away, _corners(rois))
        return start * self.scale, ((end + 1) * self.scale - start * self.scale).clamp_min(0.1)

    def counts(self, rois: Tensor, sizes: Shape) -> Tensor:
        return torch.stack([lengths.amax(1) for _, lengths in self._runs(rois, sizes)], 1)

    def taps(self, rois: Tensor, counts: Shape, sizes: Shape) -> Taps:
        axes = []
        for (firsts, lengths), count, size in zip(self._runs(rois, sizes), counts, sizes, strict=True):
            steps, lengths = counting(count, rois), lengths[..., None]
            # A short run repeats its last pixel without weight, which changes neither a mean nor a maximum.
            places = torch.where(lengths > 0, firsts[..., None] + steps.minimum(lengths - 1), size).long()
            axes.append(Taps(places, (steps < lengths) / lengths.clamp_min(1)))
        return self._crossed(rois, axes, sizes)

    def _edges(self, start: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
        return (start + offsets).floor(), (start + offsets).ceil()

    def _runs(self, rois: Tensor, sizes: Shape) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield, for each axis, the first pixel of each bin and how many it has."""
        start, extent = self.frame(rois)
        width = extent / rois.new_tensor(self.bins)
        for axis, (bins, size) in enumerate(zip(self.bins, sizes, strict=True)):
            edges = self._edges(start[:, axis, None], counting(bins + 1, rois) * width[:, axis, None])
            below, above = (each.clamp(0, size) for each in edges)
            yield below[:, :-1], above[:, 1:] - below[:, :-1]


class Snapped(Covering):
    """Regions are rounded to whole pixels after scaling. Their bins' pixels are gathered, to find the largest."""

    def frame(self, rois: Tensor) -> tuple[Tensor, Tensor]:
        start, end = (round_half_away(corner * self.scale) for corner in _corners(rois))
        return start, (end - start + 1).clamp_min(1)

    def _edges(self, start: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
        return start + offsets.floor(), start + offsets.ceil()

    def _cost(self, points: int, channels: int) -> int:
        return points * (channels + 4)


def pool(data: Tensor, rois: Tensor, binning: Binning, reduce: Callable[[Tensor, Taps], Tensor] = sample) -> Tensor:
    """Reduce the bins of each region. The result has its channels last in memory if `data` has."""
    table = table_of(data, binning.parts)
    shape = len(rois), table.shape[1], *binning.bins
    out = (
        data.new_empty(shape) if data.is_contiguous() else data.new_empty(shape[0], *shape[2:], shape[1]).movedim(-1, 1)
    )
    out[~(rois[:, 0] > -1)] = 0
    for which, taps in binning.pieces(rois, data.shape):
        out[which] = reduce(table, taps).movedim(-1, 1)
    return out


def spread(out_grad: Tensor, rois: Tensor, binning: Binning, shape: Shape) -> Tensor:
    """Return the transpose of `pool`, for data of `shape`."""
    table = out_grad.new_zeros(shape[0] * binning.parts * (shape[2] + 1) * (shape[3] + 1), out_grad.shape[1])
    for which, taps in binning.pieces(rois, shape):
        add_samples(table, taps, out_grad[which].movedim(1, -1))
    return images_of(table, shape, binning.parts)


def maxima(table: Tensor, taps: Taps) -> Tensor:
    """Return the largest value under each bin's taps."""
    return functional.embedding(taps.places, table).amax(-2)


def places_of_maxima(data: Tensor, rois: Tensor, binning: Binning) -> Tensor:
    """Return where each bin's first maximum is in `data`, flattened. An empty bin's is just past the end."""
    batch, channels, height, width = data.shape
    table, area = table_of(data), height * width
    # For each row of the table, where its first channel is in `data`.
    starts = torch.arange(batch, device=data.device)[:, None] * channels * area + torch.arange(area, device=data.device)
    starts = functional.pad(starts.view(batch, height, width), (0, 1, 0, 1), value=data.numel()).flatten()
    found = starts.new_full((len(rois), *binning.bins, channels), data.numel())
    for which, taps in binning.pieces(rois, data.shape):
        found[which] = starts[taps.places].gather(-1, functional.embedding(taps.places, table).max(-2).indices)
    return found.add_(torch.arange(channels, device=data.device), alpha=area).clamp_max_(data.numel()).movedim(-1, 1)
