"""Non-maximum suppression as a loop that the tracer can follow. Kernels get it in place of their own."""

from typing import Any

import torch
from torch import Tensor
from torch._higher_order_ops.while_loop import while_loop_op

from relight._export.control import copies
from relight._ops.vision.box_math import overlaps


def suppress(boxes: Tensor, classes: Tensor, valid: Tensor, threshold: float, limit: int) -> Tensor:
    """Do what `box_math.suppress` does: keep each image's best open box, close those that it beats, and repeat.

    ONNX's NonMaxSuppression would take a box with swapped corners for a real one, and ATen has no such operator.
    """

    def any_open(is_open: Tensor, *_: Tensor) -> Tensor:
        return is_open.sum() > 0

    def settle(is_open: Tensor, kept: Tensor, boxes: Tensor, classes: Tensor) -> tuple[Tensor, Tensor]:
        best = is_open.argmax(1, keepdim=True)
        chosen = (torch.arange(is_open.shape[1]) == best).int() * is_open
        beats = overlaps(boxes.gather(1, best[..., None].expand(-1, -1, 4)), boxes) > threshold
        return (is_open - chosen) * (~(beats & (classes.gather(1, best) == classes))).int(), kept + chosen

    start: Any = valid.int().contiguous(), torch.zeros(valid.shape, dtype=torch.int32)
    kept = while_loop_op(any_open, settle, start, tuple(copies([boxes, classes])))[1]
    return (kept > 0) & (kept.cumsum(1) <= limit)
