"""The heads of SSD and of region proposal networks: anchors, training targets and detections."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from relight._core.ops.call import Call
from relight._core.ops.operator import Op, op
from relight._core.types import dtypes
from relight._core.types.devices import exact_divisor, tensor_beside
from relight._core.types.errors import ArgumentError, ShapeError
from relight._core.types.shapes import UNKNOWN
from relight._core.types.specs import Slot
from relight._ops.nn.common import check_min_ndim
from relight._ops.vision import box_math
from relight._ops.vision.box_math import Suppress, best_first, picked, single
from relight._ops.vision.boxes import DECISION, SUPPRESSING

_Numbers = tuple[float, ...]
_VARIANCES = (0.1, 0.1, 0.2, 0.2)


def _check_count(name: str, values: _Numbers, count: int) -> None:
    if len(values) != count:
        raise ArgumentError(f"{name} needs {count} values, but is {values}.")


def _check_positive(name: str, values: _Numbers) -> None:
    if not values or not all(0 < value < math.inf for value in values):
        raise ArgumentError(f"{name} needs one or more positive values, but is {values}.")


def _tiled(boxes: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Return a copy of `boxes` around each place of a grid, row by row."""
    # Whole rows of the grid are added at once, since a sum along an axis of 4 is slow.
    is_y = tensor_beside(boxes, (0, 1, 0, 1))
    first = torch.addcmul(boxes, columns.view(-1, 1, 1), 1 - is_y)
    return torch.addcmul(first.flatten(), rows[:, None], is_y.expand_as(first).flatten()).view(-1, 4)


def _prior_shape(data: Slot, out: Slot, sizes: _Numbers, ratios: _Numbers, steps: _Numbers, offsets: _Numbers) -> None:
    if not sizes:
        raise ArgumentError("sizes needs one or more values.")
    _check_positive("ratios", ratios)
    _check_count("steps", steps, 2)
    _check_count("offsets", offsets, 2)
    if steps[0] * steps[1] < 0 or not all(0 <= offset <= 1 for offset in offsets):
        raise ArgumentError(f"give both steps or neither, and offsets from 0 to 1, not {steps} and {offsets}.")
    check_min_ndim(data, 4)
    out.has_shape((1, data.shape[2] * data.shape[3] * (len(sizes) + len(ratios) - 1), 4))


@op("_contrib_MultiBoxPrior", "_npx_multibox_prior", shape=_prior_shape, **DECISION)
def multibox_prior(
    data: Tensor,
    *,
    sizes: _Numbers = (1.0,),
    ratios: _Numbers = (1.0,),
    clip: bool = False,
    steps: _Numbers = (-1.0, -1.0),
    offsets: _Numbers = (0.5, 0.5),
) -> Tensor:
    """Return anchors around each pixel of `data`, in an image that spans 0 to 1.

    There is one for each size with the first ratio, and one for each other ratio with the first size.
    `steps` and `offsets` are (y, x); by default, the steps spread the pixels over the image.
    """
    height, width = data.shape[2:4]
    if not (height and width):
        return data.new_empty(1, 0, 4)
    kinds = [(size, ratios[0]) for size in sizes] + [(sizes[0], ratio) for ratio in ratios[1:]]
    halves = [(size * height / width * ratio**0.5 / 2, size / ratio**0.5 / 2) for size, ratio in kinds]
    rows, columns = (
        (torch.arange(count, dtype=data.dtype, device=data.device) + offset) * (step if min(steps) > 0 else 1 / count)
        for count, offset, step in zip((height, width), offsets, steps, strict=True)
    )
    anchors = _tiled(tensor_beside(data, [(-x, -y, x, y) for x, y in halves]), rows, columns)[None]
    return anchors.clamp_(0, 1) if clip else anchors


def _state_anchors(anchor: Slot, scores: Slot, variances: _Numbers) -> tuple[int, int]:
    """State the shapes of anchors and of the classes' scores for them, and return the batch and their number."""
    _check_count("variances", variances, 4)
    scores.has_ndim(3)
    anchor.has_shape((1, scores.shape[2], 4))
    scores.has_shape((UNKNOWN, UNKNOWN, anchor.shape[1]))
    return scores.shape[0], anchor.shape[1]


def _target_shape(anchor: Slot, label: Slot, cls_pred: Slot, outs: list[Slot], variances: _Numbers) -> None:
    batch, count = _state_anchors(anchor, cls_pred, variances)
    label.has_shape((batch, UNKNOWN, UNKNOWN))
    if label.shape[2] < 5:
        raise ShapeError(f"a label is a class and four coordinates, but these have {label.shape[2]} values.")
    for out, width in zip(outs, (4 * count, 4 * count, count), strict=True):
        out.has_shape((label.shape[0], width))


@op(
    "_contrib_MultiBoxTarget",
    "_npx_multibox_target",
    shape=_target_shape,
    outputs=["loc_target", "loc_mask", "cls_target"],
    **DECISION,
)
def multibox_target(
    anchor: Tensor,
    label: Tensor,
    cls_pred: Tensor,
    *,
    overlap_threshold: float = 0.5,
    ignore_label: float = -1.0,
    negative_mining_ratio: float = -1.0,
    negative_mining_thresh: float = 0.5,
    minimum_negative_samples: int = 0,
    variances: _Numbers = _VARIANCES,
) -> list[Tensor]:
    """Return each anchor's offsets to its object, a mask of those that have one, and its class; 0 is background.

    Labels are rows of (class, x1, y1, x2, y2), up to the first class of -1. Each gets its best anchor, and then any
    that overlaps it by more than `overlap_threshold`. With a `negative_mining_ratio`, only so many others for each
    are background: those that overlap less than `negative_mining_thresh` and that `cls_pred` gets most wrong.
    The rest, and all anchors of an image without objects, get `ignore_label`.
    """
    anchors, batch, count = anchor[0], len(label), anchor.shape[1]
    offsets, mask = label.new_zeros(batch, count, 4), label.new_zeros(batch, count, 4)
    classes = label.new_full((batch, count), ignore_label)
    present = (label[..., 0] == -1).cumsum(1) == 0
    if not (count and (most := int(present.any(0).sum()))):
        return [offsets.flatten(1), mask.flatten(1), classes]

    overlaps = box_math.overlaps(anchors, label[:, :most, None, 1:5]).masked_fill_(~present[:, :most, None], -1)
    best, nearest = overlaps.max(1)
    objects = box_math.match_greedily(overlaps.mT, single(1e-6))[0]
    if overlap_threshold > 0:
        objects = torch.where((objects < 0) & (best > single(overlap_threshold)), nearest, objects)

    negative = (objects < 0) & present[:, :1]
    if negative_mining_ratio > 0:
        wanted = ((objects >= 0).sum(1).float() * negative_mining_ratio).clamp(minimum_negative_samples, count).long()
        negative &= best < single(negative_mining_thresh)
        order, filled = best_first(-cls_pred.softmax(1)[:, 0], negative, int(wanted.max()))
        images, ranks = torch.where(filled & (filled.cumsum(1) <= wanted[:, None]))
        classes[images, order[images, ranks]] = 0
    else:
        classes.masked_fill_(negative, 0)

    images, places = positive = torch.where(objects >= 0)
    matched = label[images, objects[positive]]
    offsets[positive] = box_math.offsets_between(anchors[places], matched[:, 1:5]) / tensor_beside(label, variances)
    mask[positive], classes[positive] = 1, matched[:, 0] + 1
    return [offsets.flatten(1), mask.flatten(1), classes]


def _detection_shape(
    cls_prob: Slot, loc_pred: Slot, anchor: Slot, out: Slot, background_id: int, variances: _Numbers
) -> None:
    batch, count = _state_anchors(anchor, cls_prob, variances)
    if background_id >= cls_prob.shape[1]:
        raise ShapeError(f"background_id is {background_id}, but there are only {cls_prob.shape[1]} classes.")
    loc_pred.has_shape((batch, 4 * count))
    out.has_shape((loc_pred.shape[0], count, 6))


@op("_contrib_MultiBoxDetection", "_npx_multibox_detection", shape=_detection_shape, **DECISION, **SUPPRESSING)
def multibox_detection(
    cls_prob: Tensor,
    loc_pred: Tensor,
    anchor: Tensor,
    *,
    clip: bool = True,
    threshold: float = 0.01,
    background_id: int = 0,
    nms_threshold: float = 0.5,
    force_suppress: bool = False,
    variances: _Numbers = _VARIANCES,
    nms_topk: int = -1,
    suppress: Suppress,
) -> Tensor:
    """Return rows of (class, score, x1, y1, x2, y2), best first, for the anchors that score at least `threshold`.

    Classes are numbered without the background. A row that is suppressed, or not among the `nms_topk`
    best, has the class -1. An `nms_threshold` outside (0, 1] turns sorting and suppression off.
    """
    batch, _, count = cls_prob.shape
    out = cls_prob.new_full((batch, count, 6), -1)
    if background_id >= 0:
        before, after = cls_prob[:, :background_id], cls_prob[:, background_id + 1 :]
        cls_prob = torch.cat([before, after], 1) if background_id else after
    if not cls_prob.numel():
        return out
    scores = cls_prob.amax(1)
    valid = scores >= single(threshold)
    images, places = torch.where(valid)
    offsets = loc_pred.reshape(batch, count, 4)[images, places] * tensor_beside(out, variances)
    boxes = box_math.moved_by(anchor[0, places], offsets)
    # ATen's argmax over an outer axis is several times as slow as finding the first class that has the best score.
    countdown = torch.arange(cls_prob.shape[1], 0, -1, dtype=torch.float32, device=out.device)[:, None]
    is_best = (cls_prob - scores[:, None]).nan_to_num_(0).sign_().add_(1)
    classes = len(countdown) - (is_best * countdown).amax(1)[images, places, None].to(out.dtype)
    ranks, counts = box_math.ranks_within(images, batch)
    out[images, ranks] = torch.cat([classes, scores[images, places, None], boxes.clamp_(0, 1) if clip else boxes], 1)
    if not 0 < nms_threshold <= 1:
        return out

    valid = torch.arange(count, device=out.device) < counts[:, None]
    order, valid = best_first(out[..., 1], valid, nms_topk if nms_topk > 0 else count)
    best = picked(out, order).masked_fill_(~valid[..., None], -1)
    # Here an overlap that equals the threshold suppresses too.
    bound = float(np.nextafter(single(nms_threshold), 0, dtype=dtypes.BY_TORCH[out.dtype].numpy))
    kept = suppress(best[..., 2:], best[..., 0].long() * (not force_suppress), valid, bound, count)
    out[..., 0] = -1
    best[..., 0].masked_fill_(~kept, -1)
    out[:, : best.shape[1]] = best
    return out


def _proposal_shape(cls_prob: Slot, bbox_pred: Slot, im_info: Slot, outs: list[Slot], call: Call) -> None:
    attrs = call.attrs
    for name in "scales", "ratios":
        _check_positive(name, attrs[name])
    if min(attrs["feature_stride"], attrs["rpn_post_nms_top_n"]) < 1:
        raise ArgumentError("feature_stride and rpn_post_nms_top_n must be positive.")
    cls_prob.has_ndim(4)
    batch, channels, *sizes = cls_prob.shape
    if channels != 2 * (kinds := len(attrs["scales"]) * len(attrs["ratios"])):
        raise ShapeError(f"cls_prob has {channels} channels, but needs two for each of {kinds} scales and ratios.")
    if 0 in sizes:
        raise ShapeError("cls_prob has no pixels to propose regions at.")
    bbox_pred.has_shape((batch, 4 * kinds, *sizes))
    im_info.has_shape((batch, 3))
    if call.op is proposal:
        if batch != 1:
            raise ShapeError(f"takes one image, but got {batch}. MultiProposal takes a batch.")
        batch = 1
    for out, width in zip(outs, (5, 1), strict=True):
        out.has_shape((batch * attrs["rpn_post_nms_top_n"], width))


def _base_anchors(stride: int, scales: _Numbers, ratios: _Numbers) -> list[list[float]]:
    """Return the anchors of the first pixel. Each ratio keeps about the area of a cell, in whole pixels."""
    anchors, center = [], (stride - 1) / 2
    for ratio in map(np.float32, ratios):
        width = math.floor(math.sqrt(math.floor(np.float32(stride**2) / ratio)) + 0.5)
        height = math.floor(np.float32(width) * ratio + np.float32(0.5))
        for scale in scales:
            x, y = (width * scale - 1) / 2, (height * scale - 1) / 2
            anchors.append([center - x, center - y, center + x, center + y])
    return anchors


def _propose(
    cls_prob: Tensor,
    bbox_pred: Tensor,
    im_info: Tensor,
    *,
    rpn_pre_nms_top_n: int = 6000,
    rpn_post_nms_top_n: int = 300,
    threshold: float = 0.7,
    rpn_min_size: int = 16,
    scales: _Numbers = (4.0, 8.0, 16.0, 32.0),
    ratios: _Numbers = (0.5, 1.0, 2.0),
    feature_stride: int = 16,
    output_score: bool = False,
    iou_loss: bool = False,
    suppress: Suppress,
) -> list[Tensor]:
    """Return `rpn_post_nms_top_n` regions (image, x1, y1, x2, y2) for each image, repeating them if too few survive.

    Anchors are moved by `bbox_pred`, which holds plain shifts of their corners if `iou_loss`. `im_info` has each
    image's height, width and scale. Boxes from outside the image, or below `rpn_min_size`, score -1.
    """
    batch, channels, height, width = cls_prob.shape
    kinds, count = channels // 2, channels // 2 * height * width
    rows, columns = (torch.arange(size, dtype=cls_prob.dtype, device=cls_prob.device) for size in (height, width))
    base = tensor_beside(cls_prob, _base_anchors(feature_stride, scales, ratios))
    anchors = _tiled(base, rows * feature_stride, columns * feature_stride)
    offsets = bbox_pred.movedim(1, -1).reshape(batch, count, 4)
    # These boxes include their last pixel, so they reach one further than their corners say.
    reach = tensor_beside(anchors, [0, 0, 1, 1])
    boxes = anchors + offsets if iou_loss else box_math.moved_by(anchors + reach, offsets) - reach
    boxes = boxes.minimum(im_info[:, None, [1, 0, 1, 0]] - 1).clamp_min_(0)

    used = (im_info[:, :2, None, None, None] / exact_divisor(im_info, feature_stride)).trunc()
    outside = (rows[:, None, None] >= used[:, 0]) | (columns[:, None] >= used[:, 1])
    scores = cls_prob[:, kinds:].movedim(1, -1).masked_fill(outside, -1).reshape(batch, count)
    least = rpn_min_size * im_info[:, 2:]
    small = (boxes[..., 2] - boxes[..., 0] + 1 < least) | (boxes[..., 3] - boxes[..., 1] + 1 < least)
    scores = scores.masked_fill(small, -1)

    order, valid = best_first(scores, torch.ones_like(small), rpn_pre_nms_top_n if rpn_pre_nms_top_n > 0 else count)
    boxes = picked(boxes, order) + (picked(small, order) * least)[..., None] * (reach - 0.5)
    kept = suppress(boxes + reach, torch.zeros_like(order), valid, single(threshold), rpn_post_nms_top_n)
    counts = kept.sum(1, keepdim=True)
    turns = torch.arange(rpn_post_nms_top_n, device=kept.device) % counts
    chosen = torch.where(kept)[1][counts.cumsum(0) - counts + turns]
    images = torch.arange(batch, device=kept.device).view(batch, 1, 1).expand(-1, rpn_post_nms_top_n, 1)
    rois = torch.cat([images, picked(boxes, chosen)], -1)
    return [rois.flatten(0, 1), picked(scores, picked(order, chosen)).reshape(-1, 1)]


_PROPOSAL: dict[str, Any] = {
    "shape": _proposal_shape,
    "outputs": ["output", "score"],
    "visible": lambda output_score: 1 + output_score,
    **DECISION,
    **SUPPRESSING,
}
proposal = Op("_contrib_Proposal", _propose, **_PROPOSAL)
multi_proposal = Op("_contrib_MultiProposal", _propose, **_PROPOSAL)
