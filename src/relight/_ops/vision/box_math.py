"""The mechanics of detection: overlaps, offsets, ranking, suppression and matching.

A box is four numbers along the last axis: its corners (x1, y1, x2, y2), or its centre and size.
"""

import math
from collections.abc import Callable
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from relight._core.system.exporting import has_values

Format = Literal["corner", "center"]
#: `suppress`, or a kernel that does the same.
Suppress = Callable[[Tensor, Tensor, Tensor, float, int], Tensor]

_PAIRS_AT_ONCE = 1 << 20


def single(number: float) -> float:
    """Round a threshold to float32, as MXNet holds it."""
    with np.errstate(over="ignore"):
        return float(np.float32(number))


def converted(boxes: Tensor, source: Format, target: Format) -> Tensor:
    """Return boxes in another format."""
    if source == target:
        return boxes
    first, second = boxes[..., :2], boxes[..., 2:]
    if target == "center":
        return torch.cat([(first + second) / 2, second - first], -1)
    return torch.cat([first - second / 2, first + second / 2], -1)


def overlaps(first: Tensor, second: Tensor) -> Tensor:
    """Return the intersection over union of boxes given by corners. Their leading axes broadcast."""
    # ATen is vectorised only over adjacent elements, so each coordinate gets an array of its own.
    (ax1, ay1, ax2, ay2), (bx1, by1, bx2, by2) = (boxes.movedim(-1, 0).contiguous() for boxes in (first, second))
    shared = ax2.minimum(bx2).sub_(ax1.maximum(bx1)).clamp_min_(0)
    shared *= ay2.minimum(by2).sub_(ay1.maximum(by1)).clamp_min_(0)
    union = ((ax2 - ax1) * (ay2 - ay1) + (bx2 - bx1) * (by2 - by1)).sub_(shared)
    # Only boxes without area have a union that is not positive, and they share nothing.
    return shared.div_(union.clamp_min_(torch.finfo(union.dtype).tiny))


def offsets_between(anchors: Tensor, boxes: Tensor) -> Tensor:
    """Return how far `boxes` are from `anchors`, in the anchors' sizes, and the logarithms of their relative sizes."""
    anchors, boxes = converted(anchors, "corner", "center"), converted(boxes, "corner", "center")
    sizes = anchors[..., 2:]
    return torch.cat([(boxes[..., :2] - anchors[..., :2]) / sizes, (boxes[..., 2:] / sizes).log()], -1)


def moved_by(anchors: Tensor, offsets: Tensor, format: Format = "corner") -> Tensor:
    """Undo `offsets_between`, for anchors in `format`. The result has corners."""
    x, y, width, height = converted(anchors, format, "center").movedim(-1, 0).contiguous()
    right, down, wider, taller = offsets.movedim(-1, 0).contiguous()
    x, y, width, height = right * width + x, down * height + y, wider.exp() * width / 2, taller.exp() * height / 2
    return torch.stack([x - width, y - height, x + width, y + height], -1)


def picked(rows: Tensor, order: Tensor) -> Tensor:
    """Return `rows[image, order[image]]` for each image."""
    return rows[torch.arange(rows.shape[0], device=rows.device)[:, None], order]


def ranks_within(images: Tensor, batch: int) -> tuple[Tensor, Tensor]:
    """For items that are sorted by image, return each one's place among its image's, and each image's count."""
    if has_values(images):
        counts = images.bincount(minlength=batch)
    else:
        counts = (images == torch.arange(batch, device=images.device)[:, None]).sum(1)
    return torch.arange(images.shape[0], device=images.device) - (counts.cumsum(0) - counts)[images], counts


def best_first(scores: Tensor, valid: Tensor, limit: int) -> tuple[Tensor, Tensor]:
    """Return where the `limit` highest valid scores of each row are, in order, and which of those places are filled.

    Equal scores keep their order. The result is only as wide as its fullest row, unless it is being exported.
    """
    if not has_values(scores):
        order = _stable_top(scores.masked_fill(~valid, -math.inf), limit)
        return order, valid.gather(1, order)
    if 0 < limit < scores.shape[1] and valid.count_nonzero() > 2 * limit * len(scores):
        # A stable sort is slow, so first drop what is surely too low.
        lowest = scores.masked_fill(~valid, -math.inf).topk(limit, sorted=False).values.amin(1, keepdim=True)
        valid = valid & ~(scores < lowest)
    images, places = torch.where(valid)
    order = scores[images, places].argsort(descending=True, stable=True)
    if len(scores) > 1:
        order = order[images[order].argsort(stable=True)]
    ranks, counts = ranks_within(images, len(scores))
    width = int(counts.max()) if len(scores) else 0
    found = places.new_zeros(len(scores), width).index_put_((images, ranks), places[order])[:, :limit]
    return found, torch.arange(found.shape[1], device=scores.device) < counts[:, None]


def _stable_top(scores: Tensor, limit: int) -> Tensor:
    """Return where each row's `limit` highest scores are. No step ranks more: TensorRT ranks at most 3,840."""
    from torch.fx.experimental.symbolic_shapes import statically_known_true  # It is slow to import.

    count = scores.shape[1]
    if statically_known_true(limit >= count):
        return scores.sort(stable=True, descending=True).indices
    width = torch.sym_min(count, limit)
    lowest = scores.topk(width).values.amin(1, keepdim=True)
    # `topk` breaks ties as it likes, so it chooses by keys that have none.
    keys = ((scores > lowest).int() + (scores >= lowest).int()) * count - torch.arange(count, dtype=torch.int32)
    chosen = keys.topk(width).indices
    return chosen.gather(1, scores.gather(1, chosen).sort(stable=True, descending=True).indices)


def suppress(boxes: Tensor, classes: Tensor, valid: Tensor, threshold: float, limit: int) -> Tensor:
    """Mark the boxes that greedy non-maximum suppression keeps.

    Each row of `boxes` is an image's, best first. A valid box stays unless it overlaps an earlier one of
    its class that stayed by more than `threshold`, or `limit` have stayed already.
    """
    kept, count = valid.clone(), valid.shape[1]
    step = min(max(_PAIRS_AT_ONCE // max(valid.numel(), 1), 16), 512)
    for start in range(0, count, step):
        block, end = slice(start, start + step), min(start + step, count)
        beats = overlaps(boxes[:, block, None], boxes[:, None, start:]) > threshold
        beats = (beats & (classes[:, block, None] == classes[:, None, start:])).triu_(1)
        # Whether a box stays depends only on earlier ones, so each round settles at least one more of the block.
        standing, before = kept[:, block], None
        while before is None or not torch.equal(standing, before):
            standing, before = kept[:, block] & ~(beats[..., : end - start] & standing[..., None]).any(1), standing
        kept[:, start:] &= ~(beats & standing[..., None]).any(1)
        if (kept[:, :end].sum(1) >= limit).all():
            break
    return kept & (kept.cumsum(1) <= limit)


def match_greedily(scores: Tensor, threshold: float) -> tuple[Tensor, Tensor]:
    """Pair the rows and columns of each matrix, highest score first, while the score is above `threshold`.

    Return each row's column and each column's row, or -1. Of equal scores, the first goes first.
    """
    batch, height, width = scores.shape
    of_rows, of_columns = (torch.full((batch, size), -1, device=scores.device) for size in (height, width))
    free = scores.nan_to_num(-math.inf, math.inf, -math.inf)
    # A score that is the best of both its row and its column is sure to be taken, so each round takes all of those.
    while free.numel():
        best, rows = free.max(1)
        is_mutual = picked(free, rows).argmax(2) == torch.arange(width, device=scores.device)
        images, columns = torch.where(is_mutual & (best > threshold))
        rows = rows[images, columns]
        of_rows[images, rows], of_columns[images, columns] = columns, rows
        if not ((best > threshold) & ~is_mutual).any():
            break
        free[images, rows] = free[images, :, columns] = -math.inf
    return of_rows, of_columns
