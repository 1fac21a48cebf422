"""The operators of detectors."""

from typing import Any, Literal

import numpy as np

from relight._core.ops.registry import get
from relight._core.ops.value import Value
from relight._core.types import dtypes
from relight._core.types.errors import ShapeError, UnsupportedError
from relight._onnx.constants import constant, full
from relight._onnx.rule import Context, check_room, imports, single
from relight._onnx.rules.arithmetic import maximum, minimum
from relight._onnx.rules.shapes import counting, cut, joined
from relight._ops.elementwise.unary import absolute
from relight._ops.internal.casts import broadcast, in_dtype, reshaped
from relight._ops.numpy.extension import nonzero
from relight._ops.tensor.lookup import rows_at, take_rows


@imports("RoiAlign")
def _roi_align(
    x: Value,
    rois: Value,
    batch_indices: Value,
    *,
    coordinate_transformation_mode: Literal["half_pixel", "output_half_pixel", None] = None,
    mode: Literal["avg"] = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    node: Context,
) -> Value:
    check_room(shape := (rois.shape[0], x.shape[1], output_height, output_width))
    check_room([sampling_ratio, sampling_ratio, *shape])
    if not rois.spec.size:
        return full(x, shape, 0)
    images = reshaped(rows_at(batch_indices, sizes=x.shape[:1]), (rois.shape[0], 1))
    regions = joined(in_dtype(images, x.dtype), in_dtype(rois, x.dtype))
    is_aligned = node.opset >= 16 and coordinate_transformation_mode != "output_half_pixel"
    settings = {"spatial_scale": spatial_scale, "sample_ratio": sampling_ratio or -1, "aligned": is_aligned}
    return get("_contrib_ROIAlign")(x, regions, pooled_size=shape[2:], **settings)


@imports("NonMaxSuppression", dynamic=True)
def _suppress(
    boxes: Value,
    scores: Value,
    most: Any = None,
    overlap: Any = None,
    threshold: Any = None,
    *,
    center_point_box: int = 0,
) -> Value:
    (batch, _, count), most, threshold = scores.shape, single(most) or 0, single(threshold)
    if boxes.shape != (batch, count, 4):
        raise ShapeError(f"boxes of shape {boxes.shape} do not suit scores of shape {scores.shape}.")
    if count > dtypes.float32.largest_count:
        raise UnsupportedError(f"{count} boxes are too many.")
    if most <= 0 or not scores.spec.size:
        return constant(boxes, np.zeros((0, 3)), dtypes.int64)
    first, second = (reshaped(cut(boxes, 2, at, at + 2), (batch, 1, count, 2)) for at in (0, 2))
    if center_point_box:
        corners = [first - absolute(second) / 2, first + absolute(second) / 2]
    else:
        corners = [minimum(first, second), maximum(first, second)]
    columns = [counting(boxes, count, 2, 4), reshaped(scores, (*scores.shape, 1)), *corners]
    table = joined(*[broadcast(in_dtype(x, dtypes.float32), (*scores.shape, x.shape[3])) for x in columns], axis=3)
    limits = {"overlap_thresh": single(overlap) or 0, "valid_thresh": -np.inf if threshold is None else threshold}
    # The rows that are left come first, each with its box's number. The others are -1.
    numbers = cut(cut(get("_contrib_box_nms")(table, **limits), 2, 0, most), 3, 0, 1)
    places = nonzero(numbers >= 0)
    rows = rows_at(*[cut(places, 1, at, at + 1) for at in range(3)], sizes=numbers.shape[:3])
    kept = take_rows(numbers, rows, axes=3, shape=rows.shape)
    return joined(cut(places, 1, 0, 2), in_dtype(kept, dtypes.int64))
