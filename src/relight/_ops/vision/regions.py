"""Pooling regions of interest to a fixed size. No gradient flows to the regions themselves."""

import math
from typing import Any

import torch
from torch import Tensor

from relight._core.ops.call import numbered_outputs
from relight._core.ops.operator import op
from relight._core.ops.value import Value
from relight._core.types.errors import ArgumentError, ShapeError
from relight._core.types.shapes import UNKNOWN, Shape
from relight._core.types.specs import Slot, Spec
from relight._ops.internal.casts import given_shape, gives_int64, reshaped
from relight._ops.internal.derived import derive_gradient
from relight._ops.nn.common import all_same_float
from relight._ops.tensor.lookup import check_range, sum_rows
from relight._ops.tensor.slicing import slice_, unslice
from relight._ops.vision.bilinear import PIECE, counting, crossed, linear_taps, sample, table_of
from relight._ops.vision.region_bins import (
    Aligned,
    Binning,
    Covering,
    Rotated,
    Snapped,
    maxima,
    places_of_maxima,
    pool,
    spread,
)

_POOL: dict[str, Any] = {"dtype": all_same_float, "no_gradient": ["rois"], "widen": "always", "fresh": True}
_INTERNAL: dict[str, Any] = _POOL | {"internal": True, "shape": given_shape}


def _check_bins(name: str, bins: Shape) -> None:
    if len(bins) != 2 or min(bins) < 1:
        raise ArgumentError(f"{name} needs a positive height and width, but is {bins}.")


def _state_pooled(data: Slot, rois: Slot, out: Slot, bins: Shape, spatial_scale: float, columns: int = 5) -> None:
    """State all but the output's channels."""
    _check_bins("pooled_size", bins)
    if not 0 <= spatial_scale < math.inf:
        raise ArgumentError(f"spatial_scale must be finite and not negative, but is {spatial_scale}.")
    data.has_ndim(4)
    rois.has_shape((UNKNOWN, columns))
    out.has_shape((rois.shape[0], UNKNOWN, *bins))


def _has_channels(out: Slot, channels: int) -> None:
    out.has_shape((UNKNOWN, channels, UNKNOWN, UNKNOWN))


@op("_pool_regions", **_INTERNAL)
def _pool(data: Tensor, rois: Tensor, *, binning: Binning, shape: Shape) -> Tensor:
    return pool(data, rois, binning)


@op("_backward_pool_regions", **_INTERNAL)
def _spread(out_grad: Tensor, rois: Tensor, *, binning: Binning, shape: Shape) -> Tensor:
    return spread(out_grad, rois, binning, shape)


@_spread.gradient("out_grad")
def _(grad: Value, out_grad: Spec, rois: Value, binning: Binning) -> Value:
    return _pool(grad, rois, binning=binning, shape=out_grad.shape)


def _align_shape(
    data: Slot, rois: Slot, out: Slot, pooled_size: Shape, spatial_scale: float, position_sensitive: bool
) -> None:
    _state_pooled(data, rois, out, pooled_size, spatial_scale)
    parts = math.prod(pooled_size) if position_sensitive else 1
    if data.shape[1] % parts:
        raise ShapeError(f"{data.shape[1]} channels cannot be shared out among {parts} position-sensitive bins.")
    _has_channels(out, data.shape[1] // parts)


def _aligned(
    pooled_size: Shape, spatial_scale: float, sample_ratio: int, position_sensitive: bool, aligned: bool
) -> Binning:
    groups = pooled_size if position_sensitive else (1, 1)
    return Aligned(pooled_size, spatial_scale, groups, ratio=sample_ratio, centered=aligned)


@op("_contrib_ROIAlign", shape=_align_shape, derived={"binning": _aligned}, **_POOL)
def roi_align(
    data: Tensor,
    rois: Tensor,
    *,
    pooled_size: Shape,
    spatial_scale: float,
    sample_ratio: int = -1,
    position_sensitive: bool = False,
    aligned: bool = False,
    binning: Binning,
) -> Tensor:
    """Average bilinear samples over each bin of regions (image, x1, y1, x2, y2). A negative image gives zeros.

    A bin has `sample_ratio` samples a side, or by default about one for each pixel. If `position_sensitive`,
    each bin reads channels of its own. If `aligned`, pixels have their centres at halves.
    """
    return pool(data, rois, binning)


def _rotated_shape(data: Slot, rois: Slot, out: Slot, pooled_size: Shape, spatial_scale: float) -> None:
    _state_pooled(data, rois, out, pooled_size, spatial_scale, columns=6)
    _has_channels(out, data.shape[1])


def _rotated(pooled_size: Shape, spatial_scale: float, sampling_ratio: int) -> Binning:
    return Rotated(pooled_size, spatial_scale, ratio=sampling_ratio)


@op("_contrib_RROIAlign", shape=_rotated_shape, derived={"binning": _rotated}, **_POOL)
def rotated_roi_align(
    data: Tensor, rois: Tensor, *, pooled_size: Shape, spatial_scale: float, sampling_ratio: int = -1, binning: Binning
) -> Tensor:
    """Pool like `ROIAlign`, over turned regions (image, centre x, centre y, width, height, degrees)."""
    return pool(data, rois, binning)


def _sensitive_shape(
    data: Slot, rois: Slot, out: Slot, spatial_scale: float, output_dim: int, pooled_size: int, group_size: int
) -> None:
    _state_pooled(data, rois, out, (pooled_size, pooled_size), spatial_scale)
    if output_dim < 1 or group_size < 0:
        raise ArgumentError(f"output_dim and group_size must be positive, but are {output_dim} and {group_size}.")
    _has_channels(out, output_dim)
    if data.shape[1] < (needed := output_dim * (group_size or pooled_size) ** 2):
        raise ShapeError(f"data has {data.shape[1]} channels, but output_dim for each group of bins makes {needed}.")


def _covering(spatial_scale: float, pooled_size: int, group_size: int) -> Covering:
    return Covering((pooled_size,) * 2, spatial_scale, (group_size or pooled_size,) * 2)


@op("_contrib_PSROIPooling", shape=_sensitive_shape, derived={"binning": _covering}, **_POOL)
def ps_roi_pooling(
    data: Tensor,
    rois: Tensor,
    *,
    spatial_scale: float,
    output_dim: int,
    pooled_size: int,
    group_size: int = 0,
    binning: Binning,
) -> Tensor:
    """Average each bin of each region. Each of `group_size` by `group_size` blocks of bins has its own channels."""
    return pool(data[:, : output_dim * binning.parts], rois, binning)


@_pool.gradient("data")
@roi_align.gradient("data")
@rotated_roi_align.gradient("data")
@ps_roi_pooling.gradient("data")
def _(grad: Value, data: Spec, rois: Value, binning: Binning) -> Value:
    read = (data.shape[0], grad.shape[1] * binning.parts, *data.shape[2:])
    found = _spread(grad, rois, binning=binning, shape=read)
    return found if read == data.shape else unslice(found, shape=data.shape, begin=(0, 0), end=read[:2])


def _max_shape(data: Slot, rois: Slot, out: Slot, pooled_size: Shape, spatial_scale: float) -> None:
    _state_pooled(data, rois, out, pooled_size, spatial_scale)
    _has_channels(out, data.shape[1])


def _within_batch(rois: Tensor, data: Tensor) -> Tensor:
    return rois.masked_fill(rois[:, :1] >= len(data), -1)


@op("ROIPooling", "_npx_roi_pooling", shape=_max_shape, **_POOL)
def roi_pooling(data: Tensor, rois: Tensor, *, pooled_size: Shape, spatial_scale: float) -> Tensor:
    """Take the maximum of each bin of regions (image, x1, y1, x2, y2). Empty bins and absent images give zeros."""
    return pool(data, _within_batch(rois, data), Snapped(pooled_size, spatial_scale), maxima)


@op("_region_maxima", internal=True, shape=_max_shape, dtype=gives_int64, no_gradient=True, widen="always")
def _region_maxima(data: Tensor, rois: Tensor, *, pooled_size: Shape, spatial_scale: float) -> Tensor:
    return places_of_maxima(data, _within_batch(rois, data), Snapped(pooled_size, spatial_scale))


@roi_pooling.gradient("data")
def _(grad: Value, data: Value, rois: Value, pooled_size: Shape, spatial_scale: float) -> Value:
    places = _region_maxima(data, rois, pooled_size=pooled_size, spatial_scale=spatial_scale)
    sums = sum_rows(grad, places, axes=1, shape=(data.spec.size + 1,))
    return reshaped(slice_(sums, begin=(0,), end=(-1,)), data.shape)


def _deformable_shape(
    data: Slot,
    rois: Slot,
    trans: Slot | None,
    out: Slot,
    spatial_scale: float,
    output_dim: int,
    group_size: int,
    pooled_size: int,
    part_size: int,
    sample_per_part: int,
) -> None:
    if sample_per_part < 1 or part_size < 0:
        raise ArgumentError(f"sample_per_part and part_size must be positive, not {sample_per_part} and {part_size}.")
    _sensitive_shape(data, rois, out, spatial_scale, output_dim, pooled_size, group_size)
    if trans is not None:
        trans.has_shape((rois.shape[0], UNKNOWN, *(part_size or pooled_size,) * 2))
        if trans.shape[1] == 0 or trans.shape[1] % 2 or output_dim % (trans.shape[1] // 2):
            raise ShapeError(f"trans needs an x and a y for each class, and the classes must divide {output_dim}.")


@op(
    "_contrib_DeformablePSROIPooling",
    shape=_deformable_shape,
    uses={"trans": lambda no_trans: not no_trans},
    **_POOL,
)
def deformable_ps_roi_pooling(
    data: Tensor,
    rois: Tensor,
    trans: Tensor | None = None,
    *,
    spatial_scale: float,
    output_dim: int,
    group_size: int,
    pooled_size: int,
    part_size: int = 0,
    sample_per_part: int = 1,
    trans_std: float = 0.0,
    no_trans: bool = False,
) -> Tensor:
    """Pool like `PSROIPooling`, from bilinear samples, with bins moved by `trans * trans_std` of the region's size.

    `trans` holds an (x, y) for each class of output channels, on a grid of `part_size` a side.
    """
    binning, sizes = _covering(spatial_scale, pooled_size, group_size), data.shape[2:]
    check_range(rois[:, 0].long().clamp_min(0), 0, len(data) - 1, "image", f"a batch of {len(data)}")
    bins = counting(pooled_size, data)
    if trans is None:
        moves = data.new_zeros(len(rois), 2, pooled_size, pooled_size)
    else:
        parts = (bins / bins.new_tensor(pooled_size) * trans.shape[2]).long()
        moves = trans[:, :, parts[:, None], parts] * trans_std
    # Each class moves on its own, and so is an image of its own.
    classes = moves.shape[1] // 2
    table = table_of(data[:, : output_dim * binning.parts].unflatten(1, (classes, -1)).flatten(0, 1), binning.parts)
    points = counting(sample_per_part, data)

    def pooled(rois: Tensor, moves: Tensor) -> Tensor:
        start, extent = (part[:, :, None, None, None] for part in binning.frame(rois))
        axes = []
        for axis, (size, steps) in enumerate(zip(sizes, (bins[:, None], bins), strict=True)):
            width = extent[:, axis] / pooled_size
            edges = steps * width + (start[:, axis] - 0.5) + moves[:, 1 - axis :: 2] * extent[:, axis]
            at = edges[..., None] + points * (width[..., None] / sample_per_part)
            inside = (at >= -0.5) & (at <= size - 0.5) & (rois[:, 0] > -1).view(-1, 1, 1, 1, 1)
            axes.append(linear_taps(at, size, inside).merged(1).scaled(1 / inside.sum(-1).clamp_min(1).to(at.dtype)))
        images = rois[:, :1].long().clamp_min(0) * classes + torch.arange(classes, device=data.device)
        return sample(table, crossed(binning.images(images), axes[0], axes[1], sizes)).movedim(-1, 2).flatten(1, 2)

    step = PIECE // (4 * classes * (pooled_size * sample_per_part) ** 2) + 1
    return torch.cat([pooled(*piece) for piece in zip(rois.split(step), moves.split(step), strict=True)])


derive_gradient(deformable_ps_roi_pooling, "data", "trans", jointly=True)


def _mask_shape(
    rois: Slot,
    gt_masks: Slot,
    matches: Slot,
    cls_targets: Slot,
    outs: list[Slot],
    num_rois: int,
    num_classes: int,
    mask_size: Shape,
) -> None:
    _check_bins("mask_size", mask_size)
    rois.has_shape((UNKNOWN, num_rois, 4))
    gt_masks.has_shape((rois.shape[0], UNKNOWN, UNKNOWN, UNKNOWN))
    for each in matches, cls_targets:
        each.has_shape((gt_masks.shape[0], num_rois))
    for out in outs:
        out.has_shape((*matches.shape, num_classes, *mask_size))


@op(
    "_contrib_mrcnn_mask_target",
    shape=_mask_shape,
    dtype=all_same_float,
    outputs=numbered_outputs(2),
    no_gradient=True,
    widen="always",
)
def mrcnn_mask_target(
    rois: Tensor,
    gt_masks: Tensor,
    matches: Tensor,
    cls_targets: Tensor,
    *,
    num_rois: int,
    num_classes: int,
    mask_size: Shape,
    sample_ratio: int = 2,
    aligned: bool = False,
    result: Spec,
) -> list[Tensor]:
    """Return each region's matched mask, pooled as by `ROIAlign`, for every class; and ones for its own class."""
    batch, count, *sizes = gt_masks.shape
    check_range(matches.long().clamp_min(0), 0, count - 1, "match", f"{count} masks")
    numbers = torch.where(matches > -1, matches.trunc() + count * torch.arange(batch, device=rois.device)[:, None], -1)
    regions = torch.cat([numbers[..., None], rois], -1).flatten(0, 1)
    binning = Aligned(mask_size, 1, ratio=sample_ratio, centered=aligned)
    masks = pool(gt_masks.reshape(batch * count, 1, *sizes), regions, binning).unflatten(0, (batch, num_rois))
    is_own = cls_targets[..., None] == torch.arange(num_classes, device=rois.device)
    return [each.expand(result.shape).contiguous() for each in (masks, is_own.to(masks.dtype)[..., None, None])]
