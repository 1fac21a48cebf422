"""Operators on bounding boxes. Only `box_nms` passes gradients on."""

import math
from typing import Any

import torch
from torch import Tensor

from relight._core.ops.call import numbered_outputs
from relight._core.ops.operator import op
from relight._core.ops.value import Value
from relight._core.system.exporting import has_values
from relight._core.types import dtypes
from relight._core.types.devices import tensor_beside
from relight._core.types.errors import ArgumentError, ShapeError
from relight._core.types.shapes import UNKNOWN
from relight._core.types.specs import Slot, Spec, same_dtype, same_shape
from relight._ops.internal.casts import first_input_dtype
from relight._ops.internal.derived import derive_gradient
from relight._ops.nn.common import all_same_float, check_float, check_min_ndim, wide_tensor
from relight._ops.tensor.lookup import check_range
from relight._ops.vision import box_math
from relight._ops.vision.box_math import Format, Suppress, best_first, converted, picked, single

#: The properties of an operator whose outputs are targets or detections, and so carry no gradient.
DECISION: dict[str, Any] = {"dtype": all_same_float, "no_gradient": True, "widen": "always"}
#: An operator with this property asks for its suppression kernel, so that a faster one can be handed in.
SUPPRESSING: dict[str, Any] = {"derived": {"suppress": lambda: box_math.suppress}}


def _nms_shape(data: Slot, outs: list[Slot], coord_start: int, score_index: int, id_index: int) -> None:
    same_shape(data, outs[0])
    check_min_ndim(data, 2)
    columns = [*range(coord_start, coord_start + 4), score_index, *[id_index] * (id_index >= 0)]
    if len(set(columns)) < len(columns):
        raise ArgumentError(f"the coordinates, score and id need separate columns, but are in {columns}.")
    if min(columns) < 0 or max(columns) >= data.shape[-1]:
        raise ShapeError(f"the coordinates, score and id are in columns {columns}, but rows have {data.shape[-1]}.")
    outs[1].has_shape((*data.shape[:-1], 1))


def _nms_dtype(data: Slot, outs: list[Slot]) -> None:
    outs[1].has_dtype(dtypes.int64)
    same_dtype(data, outs[0])
    check_float(data)


@op(
    "_contrib_box_nms",
    "_contrib_box_non_maximum_suppression",
    shape=_nms_shape,
    dtype=_nms_dtype,
    outputs=numbered_outputs(2),
    visible=1,
    fresh=True,
    **SUPPRESSING,
)
def box_nms(
    data: Tensor,
    *,
    overlap_thresh: float = 0.5,
    valid_thresh: float = 0.0,
    topk: int = -1,
    coord_start: int = 2,
    score_index: int = 1,
    id_index: int = -1,
    background_id: int = -1,
    force_suppress: bool = False,
    in_format: Format = "corner",
    out_format: Format = "corner",
    suppress: Suppress,
) -> list[Tensor]:
    """Sort each matrix's rows by score, drop each box that overlaps a better one, and fill up with rows of -1.

    Only the `topk` best with a score above `valid_thresh` and an id other than `background_id` take part.
    Boxes of different ids leave each other alone, unless `force_suppress`. A `topk` of 0 keeps every row in place.
    """
    batch, (count, width) = math.prod(data.shape[:-2]), data.shape[-2:]
    rows, coordinates = data.reshape(batch, count, width), slice(coord_start, coord_start + 4)
    if topk == 0:
        order = torch.arange(count, device=data.device).expand(batch, count)
        kept = torch.ones_like(order, dtype=torch.bool)
    else:
        scores = rows[..., score_index].contiguous()
        valid = scores > single(valid_thresh)
        if id_index >= 0:
            valid &= rows[..., id_index].contiguous() != background_id
        order, valid = best_first(scores, valid, count if topk < 0 else topk)
        best = wide_tensor(picked(rows, order))
        classes = torch.zeros_like(order) if id_index < 0 or force_suppress else best[..., id_index].long()
        boxes = converted(best[..., coordinates], in_format, "corner")
        kept = suppress(boxes, classes, valid, single(overlap_thresh), count)
    images, ranks = torch.where(kept)
    sources, places = order[images, ranks], box_math.ranks_within(images, batch)[0]
    found = rows[images, sources]
    found[:, coordinates] = converted(wide_tensor(found[:, coordinates]), in_format, out_format)
    out = rows.new_full(rows.shape, -1).index_put_((images, places), found)
    record = order.new_full((batch, count), -1).index_put_((images, places), sources + images * count)
    return [out.view(data.shape), record.view(*data.shape[:-1], 1)]


@op(
    "_backward_box_nms",
    internal=True,
    shape=lambda out_grad, out: same_shape(out_grad, out),
    dtype=first_input_dtype,
    no_gradient=["record"],
    widen="always",
    needs_blas=True,
)
def _restore_rows(out_grad: Tensor, record: Tensor, *, start: int, in_format: Format, out_format: Format) -> Tensor:
    """Take the gradient of each row that was kept back to the row's old place and format."""
    rows, sources = out_grad.flatten(0, -2), record.flatten()
    kept = rows[sources >= 0]
    if in_format != out_format:
        conversion = converted(torch.eye(4, dtype=out_grad.dtype, device=out_grad.device), in_format, out_format)
        kept = torch.cat([kept[:, :start], kept[:, start : start + 4] @ conversion.T, kept[:, start + 4 :]], 1)
    return rows.new_zeros(rows.shape).index_put((sources[sources >= 0],), kept).view(out_grad.shape)


@box_nms.gradient("data")
def _(grad: Value, output1: Value, coord_start: int, in_format: Format, out_format: Format) -> Value:
    return _restore_rows(grad, output1, start=coord_start, in_format=in_format, out_format=out_format)


derive_gradient(_restore_rows, "out_grad")


def _iou_shape(lhs: Slot, rhs: Slot, out: Slot) -> None:
    for boxes in lhs, rhs:
        check_min_ndim(boxes, 2)
        boxes.has_shape((*boxes.shape[:-1], 4))
    out.has_shape((*lhs.shape[:-1], *rhs.shape[:-1]))


@op("_contrib_box_iou", shape=_iou_shape, **DECISION)
def box_iou(lhs: Tensor, rhs: Tensor, *, format: Format = "corner", result: Spec) -> Tensor:
    """Return the intersection over union of every box of `lhs` with every box of `rhs`."""
    first, second = (converted(boxes.reshape(-1, 4), format, "corner") for boxes in (lhs, rhs))
    # ATen's inner loop runs along the last axis, so that should be the longer.
    if has_values(first) and len(first) > len(second):
        return box_math.overlaps(first, second[:, None]).T.reshape(result.shape)
    return box_math.overlaps(first[:, None], second).reshape(result.shape)


def _matching_shape(data: Slot, outs: list[Slot]) -> None:
    check_min_ndim(data, 2)
    outs[0].has_shape(data.shape[:-1])
    outs[1].has_shape((*data.shape[:-2], data.shape[-1]))


@op("_contrib_bipartite_matching", shape=_matching_shape, outputs=numbered_outputs(2), **DECISION)
def bipartite_matching(data: Tensor, *, is_ascend: bool = False, threshold: float, topk: int = -1) -> list[Tensor]:
    """Pair the rows and columns of each matrix greedily, while scores are above `threshold`, or below if `is_ascend`.

    Return each row's column and each column's row, or -1. A positive `topk` stops after `topk + 1` pairs.
    """
    sign = -1 if is_ascend else 1
    scores = sign * data.reshape(math.prod(data.shape[:-2]), *data.shape[-2:])
    of_rows, of_columns = box_math.match_greedily(scores, sign * single(threshold))
    if 0 < topk < min(scores.shape[1:]):
        matched = scores.gather(2, of_rows.clamp_min(0)[..., None])[..., 0]
        order, filled = best_first(matched, of_rows >= 0, scores.shape[1])
        images, ranks = torch.where(filled[:, topk + 1 :])
        rows = order[images, ranks + topk + 1]
        of_columns[images, of_rows[images, rows]] = -1
        of_rows[images, rows] = -1
    leading = data.shape[:-2]
    return [found.to(data.dtype).view(*leading, found.shape[1]) for found in (of_rows, of_columns)]


def _encode_shape(
    samples: Slot, matches: Slot, anchors: Slot, refs: Slot, means: Slot, stds: Slot, outs: list[Slot]
) -> None:
    means.has_shape((4,))
    stds.has_shape((4,))
    anchors.has_shape((UNKNOWN, UNKNOWN, 4))
    same_shape(anchors, *outs)
    refs.has_shape((anchors.shape[0], UNKNOWN, 4))
    samples.has_shape(anchors.shape[:2])
    if matches.ndim < 2 or math.prod(matches.shape) != math.prod(samples.shape):
        raise ShapeError(f"matches has shape {matches.shape}, but needs a value for each of {samples.shape} samples.")


@op("_contrib_box_encode", shape=_encode_shape, outputs=numbered_outputs(2), **DECISION)
def box_encode(
    samples: Tensor, matches: Tensor, anchors: Tensor, refs: Tensor, means: Tensor, stds: Tensor
) -> list[Tensor]:
    """Return the standardised offsets from anchors to the `refs` that they match, and a mask of positive samples."""
    positive = torch.where(samples > 0.5)
    numbers = matches.reshape(samples.shape)[positive].long()
    check_range(numbers, 0, refs.shape[1] - 1, "match", f"{refs.shape[1]} refs")
    targets, mask = anchors.new_zeros(anchors.shape), anchors.new_zeros(anchors.shape)
    targets[positive] = (box_math.offsets_between(anchors[positive], refs[positive[0], numbers]) - means) / stds
    mask[positive] = 1
    return [targets, mask]


def _decode_shape(data: Slot, anchors: Slot, out: Slot) -> None:
    data.has_shape((UNKNOWN, UNKNOWN, 4))
    same_shape(data, out)
    anchors.has_shape((UNKNOWN, data.shape[1], 4))
    if anchors.shape[0] != 1 and anchors.shape[0] != data.shape[0]:
        raise ShapeError(f"there are {anchors.shape[0]} sets of anchors; give one, or one for each of {data.shape[0]}.")


@op("_contrib_box_decode", shape=_decode_shape, **DECISION)
def box_decode(
    data: Tensor,
    anchors: Tensor,
    *,
    std0: float = 1.0,
    std1: float = 1.0,
    std2: float = 1.0,
    std3: float = 1.0,
    clip: float = -1.0,
    format: Format = "center",
) -> Tensor:
    """Return the corners of `anchors` moved by the offsets `data * std`. A positive `clip` bounds the log of growth."""
    offsets = data.movedim(-1, 0).contiguous() * tensor_beside(data, [std0, std1, std2, std3]).view(4, 1, 1)
    if clip > 0:
        offsets[2:].clamp_max_(clip)
    return box_math.moved_by(anchors, offsets.movedim(0, -1), format)
