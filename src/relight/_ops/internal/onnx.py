"""The kernels that imported ONNX graphs need, and that no other operator provides."""

import math
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from relight._core.ops.operator import op
from relight._core.types.devices import Device
from relight._core.types.dtypes import DType
from relight._core.types.shapes import Shape
from relight._core.types.specs import Slot, same_dtype, same_shape
from relight._ops.internal.casts import given_dtype, given_shape
from relight._ops.internal.derived import derive_gradient


@op("_literal", internal=True, shape=given_shape, dtype=given_dtype, fresh=True)
def literal(*, elements: Any, shape: Shape, dtype: DType, ctx: Device) -> Tensor:
    """Return the array of some elements: their bytes, or a tuple of numbers."""
    numbers = np.frombuffer(elements, dtype.numpy).tolist() if isinstance(elements, bytes) else elements
    return torch.tensor(numbers, dtype=dtype.torch, device=ctx.to_torch()).reshape(shape)


@op("_table", internal=True, shape=given_shape, dtype=given_dtype, fresh=True)
def table(*, function: Any, numbers: Any, shape: Shape, dtype: DType, ctx: Device) -> Tensor:
    """Return `function(*numbers)`, which is a pure function that gives an array of NumPy's."""
    return torch.from_numpy(np.array(function(*numbers), dtype.numpy)).reshape(shape).to(ctx.to_torch())


@op(
    "_reduce_rows",
    internal=True,
    shape=lambda data, out: same_shape(data, out),
    dtype=lambda data, values, out: same_dtype(data, values, out),
    no_gradient=["rows"],
    fresh=True,
)
def reduce_rows(
    data: Tensor, values: Tensor, rows: Tensor, *, axes: int, reduction: Literal["sum", "prod", "amax", "amin"]
) -> Tensor:
    """Return `data` with `values` combined into some of its rows; see `relight._ops.tensor.lookup`."""
    width = math.prod(data.shape[axes:])
    table, values = data.reshape(math.prod(data.shape[:axes]), width), values.reshape(rows.numel(), width)
    return table.scatter_reduce(0, rows.long().reshape(-1, 1).expand_as(values), values, reduction).reshape(data.shape)


derive_gradient(reduce_rows, "data", "values")


@op("_cumprod", internal=True, widen="always", fresh=True)
def cumprod(data: Tensor, *, axis: int) -> Tensor:
    """Return the running products along an axis."""
    return data.cumprod(axis)


derive_gradient(cumprod, "data")


@op("_shift_bits", internal=True, no_gradient=True, fresh=True)
def shift_bits(data: Tensor, counts: Tensor, *, left: bool) -> Tensor:
    """Shift integers. To the right, their sign is kept."""
    return data << counts if left else data >> counts


def _sample_shape(data: Slot, grid: Slot, out: Slot) -> None:
    grid.has_ndim(data.ndim)
    grid.has_shape((data.shape[0], *grid.shape[1:-1], data.ndim - 2))
    out.has_shape((*data.shape[:2], *grid.shape[1:-1]))


@op("_grid_sample", internal=True, shape=_sample_shape, widen="always", fresh=True)
def grid_sample(data: Tensor, grid: Tensor, *, mode: str, padding: str, align_corners: bool) -> Tensor:
    """Interpolate images or volumes at the points of `grid`, whose coordinates run from -1 to 1."""
    return functional.grid_sample(data, grid, mode, padding, align_corners)


derive_gradient(grid_sample, "data", "grid", jointly=True)


@op("_float_remainder", internal=True, widen="always", fresh=True)
def float_remainder(lhs: Tensor, rhs: Tensor, *, truncated: bool) -> Tensor:
    """Return the remainder with the sign of `lhs`, or else of `rhs`. Unlike MXNet's, it is NaN if `rhs` is zero."""
    return lhs.fmod(rhs) if truncated else lhs.remainder(rhs)


derive_gradient(float_remainder, "lhs", "rhs")
