"""Native non-maximum suppression, for every operator that needs it."""

from typing import Any

import torch
from torch import Tensor

from relight._core.ops.operator import Op
from relight._core.types.specs import Spec
from relight._kernels.conditions import float32_on_cpu
from relight._kernels.native import abi
from relight._kernels.native.abi import address
from relight._ops.vision.boxes import box_nms
from relight._ops.vision.detection import multi_proposal, multibox_detection, proposal


def suppress(boxes: Tensor, classes: Tensor, valid: Tensor, threshold: float, limit: int) -> Tensor:
    """Mark the boxes that stay. Each is compared only with those that have stayed, until one of them beats it."""
    boxes, classes = boxes.contiguous(), classes.int().contiguous()
    kept = valid.clone(memory_format=torch.contiguous_format)
    operands = address(boxes), address(classes, torch.int32), address(kept, torch.bool)
    abi.check(abi.loaded().relight_suppress(*kept.shape, *operands, threshold, limit, torch.get_num_threads()))
    return kept


def _applies(inputs: list[Spec]) -> bool:
    return float32_on_cpu(inputs) and abi.library() is not None


def _register(op: Op) -> None:
    @op.faster(when=_applies)
    def _(*inputs: Tensor, **settings: Any) -> Any:
        return op.kernel(*inputs, **settings | {"suppress": suppress})


for _op in box_nms, multibox_detection, proposal, multi_proposal:
    _register(_op)
