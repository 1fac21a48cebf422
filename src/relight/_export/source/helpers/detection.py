"""Anchors, boxes and regions."""

import torch
import torch.nn.functional as F
from torch import Tensor

from relight._export.source.helpers.tensors import round_half_away, sample_pixels


def to_corners(boxes: Tensor) -> Tensor:
    """Turn (x, y, width, height) into (left, top, right, bottom)."""
    centers, sizes = boxes.chunk(2, dim=-1)
    return torch.cat([centers - sizes / 2, centers + sizes / 2], dim=-1)


def to_centers(boxes: Tensor) -> Tensor:
    """Turn (left, top, right, bottom) into (x, y, width, height)."""
    starts, ends = boxes.chunk(2, dim=-1)
    return torch.cat([(starts + ends) / 2, ends - starts], dim=-1)


def box_decode(
    offsets: Tensor,
    anchors: Tensor,
    stds: tuple[float, ...] = (1.0, 1.0, 1.0, 1.0),
    clip: float | None = None,
) -> Tensor:
    """Move and scale anchors of (x, y, width, height), and return their corners."""
    moves, growth = (offsets * offsets.new_tensor(stds)).chunk(2, dim=-1)
    growth = growth if clip is None else growth.clamp(max=clip)
    centers, sizes = anchors.chunk(2, dim=-1)
    moved = torch.cat([moves * sizes + centers, growth.exp() * sizes], dim=-1)
    return to_corners(moved)


def box_iou(first: Tensor, second: Tensor) -> Tensor:
    """Return the intersection over union of boxes whose leading axes broadcast."""
    starts = torch.maximum(first[..., :2], second[..., :2])
    ends = torch.minimum(first[..., 2:], second[..., 2:])
    shared = (ends - starts).clamp(min=0).prod(-1)
    areas = [(boxes[..., 2:] - boxes[..., :2]).prod(-1) for boxes in (first, second)]
    union = areas[0] + areas[1] - shared
    return shared / union.clamp(min=torch.finfo(union.dtype).tiny)


def suppress(
    boxes: Tensor,
    classes: Tensor | None,
    threshold: float,
    limit: int | None = None,
) -> list[int]:
    """Return which boxes, given best first, overlap no kept one of their class."""
    kept: list[int] = []
    waiting = torch.arange(len(boxes), device=boxes.device)
    while len(waiting) and len(kept) != limit:
        best, waiting = int(waiting[0]), waiting[1:]
        kept.append(best)
        beaten = box_iou(boxes[best], boxes[waiting]) > threshold
        if classes is not None:
            beaten &= classes[waiting] == classes[best]
        waiting = waiting[~beaten]
    return kept


def box_nms(
    data: Tensor,
    overlap_thresh: float = 0.5,
    valid_thresh: float = 0.0,
    topk: int = -1,
    coord_start: int = 2,
    score_index: int = 1,
    id_index: int = -1,
    background_id: int = -1,
    force_suppress: bool = False,
    in_format: str = "corner",
    out_format: str = "corner",
) -> Tensor:
    """Sort each image's rows by score, drop overlapping ones, and fill up with -1."""
    images = data.reshape(-1, *data.shape[-2:])
    box = slice(coord_start, coord_start + 4)
    out = torch.full_like(images, -1)
    for image, rows in enumerate(images):
        if topk:
            rows = rows[rows[:, score_index] > valid_thresh]
            if id_index >= 0:
                rows = rows[rows[:, id_index] != background_id]
            order = rows[:, score_index].argsort(descending=True, stable=True)
            rows = rows[order[:topk] if topk > 0 else order]
            boxes = rows[:, box] if in_format == "corner" else to_corners(rows[:, box])
            by_class = id_index >= 0 and not force_suppress
            classes = rows[:, id_index].long() if by_class else None
            rows = rows[suppress(boxes.float(), classes, overlap_thresh)]
        out[image, : len(rows)] = rows
        if in_format != out_format:
            convert = to_corners if out_format == "corner" else to_centers
            out[image, : len(rows), box] = convert(rows[:, box])
    return out.reshape_as(data)


def tile_boxes(boxes: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Return a copy of some boxes around each place of a grid, row by row."""
    y, x = torch.meshgrid(rows, columns, indexing="ij")
    return (torch.stack([x, y, x, y], dim=-1)[:, :, None] + boxes).reshape(-1, 4)


def multibox_prior(
    features: Tensor,
    sizes: tuple[float, ...] = (1.0,),
    ratios: tuple[float, ...] = (1.0,),
    clip: bool = False,
    steps: tuple[float, ...] = (-1.0, -1.0),
    offsets: tuple[float, ...] = (0.5, 0.5),
) -> Tensor:
    """Return the corners of anchors around each pixel, in an image from 0 to 1."""
    height, width = features.shape[2:4]
    kinds = [(size, ratios[0]) for size in sizes] + [(sizes[0], r) for r in ratios[1:]]
    sides = [(s * height / width * r**0.5, s / r**0.5) for s, r in kinds]
    boxes = to_corners(features.new_tensor([(0, 0, *each) for each in sides]))
    steps = steps if min(steps) > 0 else (1 / height, 1 / width)
    rows = (torch.arange(height).to(features) + offsets[0]) * steps[0]
    columns = (torch.arange(width).to(features) + offsets[1]) * steps[1]
    anchors = tile_boxes(boxes, rows, columns).unsqueeze(0)
    return anchors.clamp(0, 1) if clip else anchors


def multibox_detection(
    probabilities: Tensor,
    offsets: Tensor,
    anchors: Tensor,
    clip: bool = True,
    threshold: float = 0.01,
    background_id: int = 0,
    nms_threshold: float = 0.5,
    force_suppress: bool = False,
    variances: tuple[float, ...] = (0.1, 0.1, 0.2, 0.2),
    nms_topk: int = -1,
) -> Tensor:
    """Return rows of (class, score, corners), best first. Class -1 marks no object."""
    objects = [at for at in range(probabilities.size(1)) if at != background_id]
    scores, classes = probabilities[:, objects].max(1)
    boxes = box_decode(offsets.unflatten(1, (-1, 4)), to_centers(anchors), variances)
    boxes = boxes.clamp(0, 1) if clip else boxes
    found = torch.cat([classes[..., None], scores[..., None], boxes], dim=-1).detach()
    out = torch.full_like(found, -1)
    for image, rows in enumerate(found):
        rows = rows[rows[:, 1] >= threshold]
        out[image, : len(rows)] = rows
        if 0 < nms_threshold <= 1:
            order = rows[:, 1].argsort(descending=True, stable=True)
            rows = rows[order[:nms_topk] if nms_topk > 0 else order]
            # Here an overlap of just the threshold suppresses too.
            bound = rows.new_tensor(nms_threshold).nextafter(rows.new_zeros(())).item()
            kept = suppress(rows[:, 2:], None if force_suppress else rows[:, 0], bound)
            out[image, : len(rows)] = rows
            out[image, :, 0] = -1
            out[image, kept, 0] = rows[kept, 0]
    return out


def propose_regions(
    probabilities: Tensor,
    offsets: Tensor,
    image_info: Tensor,
    pre_nms_top_n: int = 6000,
    post_nms_top_n: int = 300,
    threshold: float = 0.7,
    min_size: int = 16,
    scales: tuple[float, ...] = (4.0, 8.0, 16.0, 32.0),
    ratios: tuple[float, ...] = (0.5, 1.0, 2.0),
    feature_stride: int = 16,
    iou_loss: bool = False,
) -> tuple[Tensor, Tensor]:
    """Return Faster R-CNN's regions (image, corners), and their scores.

    Each image gets `post_nms_top_n`, repeated if too few are left. `image_info` holds
    each one's height, width and scale. A box includes its last row and column.
    """
    shapes = offsets.new_tensor(ratios)
    widths = ((feature_stride**2 / shapes).floor().sqrt() + 0.5).floor()
    sides = torch.stack([widths, (widths * shapes + 0.5).floor()], dim=-1)
    sides = (sides[:, None] * offsets.new_tensor(scales)[:, None]).flatten(0, 1)
    base = to_corners(F.pad(sides - 1, (2, 0), value=(feature_stride - 1) / 2))
    rows, columns = (torch.arange(size).to(offsets) for size in offsets.shape[2:])
    anchors = tile_boxes(base, rows * feature_stride, columns * feature_stride)
    reach = offsets.new_tensor([0, 0, 1, 1])
    regions, region_scores = [], []
    for image, (height, width, scale) in enumerate(image_info):
        moves = offsets[image].movedim(0, -1).reshape(-1, 4)
        if iou_loss:
            boxes = anchors + moves
        else:
            boxes = box_decode(moves, to_centers(anchors + reach)) - reach
        boxes = boxes.minimum(torch.stack([width, height] * 2) - 1).clamp(min=0)
        below = rows[:, None] >= (height / feature_stride).trunc()
        outside = below | (columns >= (width / feature_stride).trunc())
        scores = probabilities[image, len(base) :].masked_fill(outside, -1)
        small = (boxes[:, 2:] - boxes[:, :2] + 1 < min_size * scale).any(1)
        scores = scores.movedim(0, -1).flatten().masked_fill(small, -1)
        boxes = boxes + small[:, None] * min_size * scale * (reach - 0.5)
        order = scores.argsort(descending=True, stable=True)
        order = order[:pre_nms_top_n] if pre_nms_top_n > 0 else order
        order = order[suppress(boxes[order] + reach, None, threshold, post_nms_top_n)]
        order = order[torch.arange(post_nms_top_n) % len(order)]
        regions.append(F.pad(boxes[order], (1, 0), value=image))
        region_scores.append(scores[order, None])
    return torch.cat(regions).detach(), torch.cat(region_scores).detach()


def roi_align(
    images: Tensor,
    rois: Tensor,
    pooled_size: tuple[int, ...],
    spatial_scale: float,
    sample_ratio: int = -1,
    position_sensitive: bool = False,
    aligned: bool = False,
) -> Tensor:
    """Average bilinear samples over each bin of regions (image, corners)."""
    (height, width), (rows, columns) = images.shape[2:], pooled_size
    corners = rois.detach()[:, 1:] * spatial_scale - 0.5 * aligned
    sizes = corners[:, 2:] - corners[:, :2]
    sizes = sizes if aligned else sizes.clamp(min=1)
    counts = (sizes / sizes.new_tensor([columns, rows])).ceil().clamp(min=1).long()
    counts = counts.fill_(sample_ratio) if sample_ratio > 0 else counts
    out = images.new_zeros(len(rois), images.size(1), rows, columns)
    for at, image in enumerate(rois[:, 0].long().tolist()):
        if image < 0:
            continue
        across, down = counts[at].tolist()
        x = (torch.arange(columns * across).to(rois) + 0.5) / (columns * across)
        y = (torch.arange(rows * down).to(rois) + 0.5) / (rows * down)
        x, y = corners[at, 0] + x * sizes[at, 0], corners[at, 1] + y * sizes[at, 1]
        y, x = torch.meshgrid(y, x, indexing="ij")
        inside = (y >= -1) & (y <= height) & (x >= -1) & (x <= width)
        samples = sample_pixels(images[image, None], y[None], x[None], "border")
        out[at] = F.avg_pool2d(samples[0] * inside, (down, across))
    if position_sensitive:
        bins = out.flatten(2).unflatten(1, (-1, rows * columns))
        return bins.diagonal(0, 2, 3).unflatten(2, (rows, columns))
    return out


def bin_slices(starts: Tensor, ends: Tensor) -> list[slice]:
    """Return the pixels that each bin touches along one axis."""
    firsts, lasts = starts.floor().clamp(min=0), ends.ceil().clamp(min=0)
    return list(map(slice, firsts.int().tolist(), lasts.int().tolist()))


def roi_pool(
    images: Tensor, rois: Tensor, pooled_size: tuple[int, ...], spatial_scale: float
) -> Tensor:
    """Take the maximum of each bin of regions (image, corners). Empty bins give 0."""
    corners = round_half_away(rois.detach()[:, 1:] * spatial_scale)
    sizes = (corners[:, 2:] - corners[:, :2] + 1).clamp(min=1)
    out = images.new_zeros(len(rois), images.size(1), *pooled_size)
    for at, image in enumerate(rois[:, 0].long().tolist()):
        if not 0 <= image < len(images):
            continue
        axes = []
        for dim, bins in zip((1, 0), pooled_size, strict=True):
            edges = torch.arange(bins + 1).to(rois) * (sizes[at, dim] / bins)
            start = corners[at, dim]
            axes.append(
                bin_slices(start + edges[:-1].floor(), start + edges[1:].ceil())
            )
        for row, down in enumerate(axes[0]):
            for column, across in enumerate(axes[1]):
                pixels = images[image, :, down, across].flatten(1)
                if pixels.numel():
                    out[at, :, row, column] = pixels.max(1).values
    return out


def position_sensitive_pool(
    images: Tensor,
    rois: Tensor,
    spatial_scale: float,
    output_dim: int,
    pooled_size: int,
    group_size: int = 0,
) -> Tensor:
    """Average each bin of regions (image, corners), from channels of its own."""
    groups = group_size or pooled_size
    images = images[:, : output_dim * groups**2].unflatten(1, (-1, groups, groups))
    corners = round_half_away(rois.detach()[:, 1:])
    starts = corners[:, :2] * spatial_scale
    sizes = ((corners[:, 2:] + 1) * spatial_scale - starts).clamp(min=0.1)
    steps = torch.arange(pooled_size + 1).to(rois)[:, None]
    out = images.new_zeros(len(rois), output_dim, pooled_size, pooled_size)
    for at, image in enumerate(rois[:, 0].long().tolist()):
        x, y = (starts[at] + steps * (sizes[at] / pooled_size)).unbind(1)
        for row, down in enumerate(bin_slices(y[:-1], y[1:]) if image >= 0 else []):
            for column, across in enumerate(bin_slices(x[:-1], x[1:])):
                group = row * groups // pooled_size, column * groups // pooled_size
                pixels = images[image, :, group[0], group[1], down, across]
                if pixels.numel():
                    out[at, :, row, column] = pixels.mean((1, 2))
    return out
