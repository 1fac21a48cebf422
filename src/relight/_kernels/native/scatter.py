"""The native scatter-add, which is the gradient of every lookup by index."""

import math

import torch
from torch import Tensor

from relight._core.types.shapes import Shape
from relight._core.types.specs import Spec
from relight._kernels.conditions import element_type, has_native_elements, is_countable
from relight._kernels.native import abi
from relight._kernels.native.abi import address
from relight._ops.tensor.indexing import scatter_add_nd
from relight._ops.tensor.lookup import positions, row_numbers, sum_rows


def _applies(inputs: list[Spec], out: Spec) -> bool:
    return has_native_elements([inputs[0], out]) and inputs[1].stype == "default" and is_countable(*inputs, out)


@sum_rows.faster(when=_applies)
def scatter_add(out_grad: Tensor, rows: Tensor, *, axes: int, shape: Shape) -> Tensor:
    """Add the rows of `out_grad` to zeros of `shape`. The kernel checks the rows, which may count from the end."""
    out_grad, rows = out_grad.contiguous(), (rows if rows.dtype is torch.int32 else rows.long()).contiguous()
    out, count = out_grad.new_empty(shape), math.prod(shape[:axes])
    elements = element_type(out_grad)
    status = abi.loaded().relight_scatter_add(
        rows.numel(),
        address(rows, rows.dtype),
        rows.dtype is torch.int64,
        elements is torch.float16,
        address(out_grad, elements),
        out.numel() // count,
        address(out, elements),
        count,
        torch.get_num_threads(),
    )
    if status == abi.loaded().Status.BAD_INDEX:
        positions(rows, count, "python")  # This finds the index, and raises.
    abi.check(status)
    return out


@scatter_add_nd.faster(when=_applies)
def _(data: Tensor, indices: Tensor, *, shape: Shape) -> Tensor:
    rows = indices if len(indices) == 1 else row_numbers(indices.unbind(), shape[: len(indices)])
    return scatter_add(data, rows, axes=len(indices), shape=shape)
