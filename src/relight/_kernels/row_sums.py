"""The native scatter-add, which is the gradient of every lookup by index."""

import math

import torch
from torch import Tensor

from relight._core.shapes import Shape
from relight._core.specs import Spec
from relight._kernels import native
from relight._kernels.conditions import element_type, has_native_elements, is_countable
from relight._kernels.native import address
from relight._ops.indexing import scatter_add_nd
from relight._ops.rows import positions, row_numbers, sum_rows


def _applies(inputs: list[Spec], out: Spec) -> bool:
    return has_native_elements([inputs[0], out]) and inputs[1].stype == "default" and is_countable(*inputs, out)


@sum_rows.faster(when=_applies)
def scatter_add(head: Tensor, rows: Tensor, *, axes: int, shape: Shape) -> Tensor:
    """Add the rows of `head` to zeros of `shape`. The kernel checks the row numbers, which may count from the end."""
    head, rows = head.contiguous(), (rows if rows.dtype is torch.int32 else rows.long()).contiguous()
    out, count = head.new_empty(shape), math.prod(shape[:axes])
    elements = element_type(head)
    status = native.loaded().relight_scatter_add(
        rows.numel(),
        address(rows, rows.dtype),
        rows.dtype is torch.int64,
        elements is torch.float16,
        address(head, elements),
        out.numel() // count,
        address(out, elements),
        count,
        torch.get_num_threads(),
    )
    if status == native.BAD_INDEX:
        positions(rows, count, "python")  # This finds the index, and raises.
    native.check(status)
    return out


@scatter_add_nd.faster(when=_applies)
def _(data: Tensor, indices: Tensor, *, shape: Shape) -> Tensor:
    rows = indices if len(indices) == 1 else row_numbers(indices.unbind(), shape[: len(indices)])
    return scatter_add(data, rows, axes=len(indices), shape=shape)
