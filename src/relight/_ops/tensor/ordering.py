"""Sorting and selection. Equal elements keep their order, and NaN counts as the largest value."""

import math
from typing import Literal

import torch
from torch import Tensor

from relight._core.ops.operator import op
from relight._core.ops.value import Value
from relight._core.system.exporting import has_values
from relight._core.types import dtypes
from relight._core.types.dtypes import DType
from relight._core.types.errors import DTypeError, ShapeError
from relight._core.types.shapes import Shape, normalize_axis, with_size
from relight._core.types.specs import Slot, Spec, same_dtype, same_shape
from relight._ops.internal.casts import first_input_dtype, given_dtype, given_shape, new_zeros, reshaped

Returned = Literal["both", "indices", "mask", "value"]

# Whatever returns values also has a hidden, exact copy of their positions for the gradient.
_TOPK_OUTPUTS = {
    "value": ("output0", "positions"),
    "both": ("output0", "output1", "positions"),
    "indices": ("output",),
    "mask": ("output",),
}


def _ranked(data: Tensor, axis: int | None, is_ascend: bool, k: int = 0) -> tuple[Tensor, Tensor]:
    """Return the first `k` values of the sorted order and their positions, or all of them if `k` is not positive."""
    data, axis = (data.flatten(), 0) if axis is None else (data, axis)
    size = data.shape[axis]
    if has_values(data) and 0 < k <= size // 4:
        candidates = _select(data.movedim(axis, -1), k, is_ascend).movedim(-1, axis)
        values, order = _ranked(data.gather(axis, candidates), axis, is_ascend)
        return values, candidates.gather(axis, order)
    values, positions = data.sort(dim=axis, descending=not is_ascend, stable=True)
    return (values.narrow(axis, 0, k), positions.narrow(axis, 0, k)) if k > 0 else (values, positions)


def _select(rows: Tensor, k: int, is_ascend: bool) -> Tensor:
    """Return, from left to right, the positions of the `k` elements of each row that would be sorted first."""
    values, positions = rows.topk(k + 1, largest=not is_ascend)
    chosen, last = positions[..., :k], values[..., k - 1 : k]
    if _ties(values[..., k:], last).any():
        # The cut goes through equal elements, of which PyTorch takes any. Swap those for the leftmost ones.
        tied, size = _ties(values[..., :k], last), rows.shape[-1]
        places = torch.where(_ties(rows, last), torch.arange(size, device=rows.device), size)
        leftmost = places.topk(k, largest=False).values
        chosen = torch.where(tied, leftmost.gather(-1, (tied.cumsum(-1) - 1).clamp(min=0)), chosen)
    return chosen.sort().values


def _ties(first: Tensor, second: Tensor) -> Tensor:
    return (first == second) | (first.isnan() & second.isnan())


def as_indices(positions: Tensor, dtype: DType, data: Tensor) -> Tensor:
    """Convert positions within `data`, but never to a number that names another element."""
    indices = positions.to(dtype.torch)
    if has_values(data) and data.numel() > dtype.largest_count and not torch.equal(indices.long(), positions):
        raise DTypeError(f"{dtype} cannot hold positions as large as {int(positions.max())}. Pass dtype='int64'.")
    return indices


def _ranked_shape(data: Slot, axis: int | None, k: int = 0) -> Shape:
    shape, axis = ((math.prod(data.shape),), 0) if axis is None else (data.shape, normalize_axis(axis, data.ndim))
    if k > shape[axis]:
        raise ShapeError(f"k is {k}, but there are only {shape[axis]} elements to choose from.")
    return with_size(shape, axis, k) if k > 0 else shape


def _sort_shape(data: Slot, outs: list[Slot], axis: int | None) -> None:
    if axis is not None:
        same_shape(data, *outs)
    for out in outs:
        out.has_shape(_ranked_shape(data, axis))


def _sort_dtype(data: Slot, out: Slot, positions: Slot) -> None:
    same_dtype(data, out)
    positions.has_dtype(dtypes.int64)


@op("sort", "_npi_sort", shape=_sort_shape, dtype=_sort_dtype, outputs=("output0", "positions"), visible=1, fresh=True)
def sort(data: Tensor, *, axis: int | None = -1, is_ascend: bool = True) -> tuple[Tensor, Tensor]:
    """Sort along `axis`, or sort the flattened array."""
    return _ranked(data, axis, is_ascend)


@op("argsort", "_npi_argsort", shape=_sort_shape, dtype=given_dtype, no_gradient=True, fresh=True)
def argsort(data: Tensor, *, axis: int | None = -1, is_ascend: bool = True, dtype: DType = dtypes.float32) -> Tensor:
    """Return the positions that would sort `data` along `axis`, or sort the flattened array."""
    return as_indices(_ranked(data, axis, is_ascend)[1], dtype, data)


def _topk_shape(data: Slot, outs: list[Slot], axis: int | None, k: int, ret_typ: Returned) -> None:
    shape = _ranked_shape(data, axis, k)
    for out in outs:
        out.has_shape(data.shape if ret_typ == "mask" else shape)


def _topk_dtype(data: Slot, outs: list[Slot], ret_typ: Returned, dtype: DType) -> None:
    if ret_typ in ("indices", "both"):
        outs[1 if ret_typ == "both" else 0].has_dtype(dtype)
    if ret_typ in ("value", "both"):
        _sort_dtype(data, outs[0], outs[-1])
    if ret_typ == "mask":
        same_dtype(data, outs[0])


@op(
    "topk",
    "_npx_topk",
    shape=_topk_shape,
    dtype=_topk_dtype,
    outputs=lambda ret_typ: _TOPK_OUTPUTS[ret_typ],
    optional_outputs=["positions"],
    visible=lambda ret_typ: 2 if ret_typ == "both" else 1,
    fresh=True,
)
def topk(
    data: Tensor,
    *,
    axis: int | None = -1,
    k: int = 1,
    ret_typ: Returned = "indices",
    is_ascend: bool = False,
    dtype: DType = dtypes.float32,
) -> list[Tensor]:
    """Find the `k` largest elements along `axis`, or the smallest with `is_ascend`. A `k` below 1 takes all.

    Return their positions, their values, both (values first), or a mask that is 1 where they are.
    """
    return topk_outputs(data, *_ranked(data, axis, is_ascend, k), axis, ret_typ, dtype)


def topk_outputs(
    data: Tensor, values: Tensor, positions: Tensor, axis: int | None, ret_typ: Returned, dtype: DType
) -> list[Tensor]:
    """Return what `ret_typ` asks for, given what was chosen from `data`."""
    if ret_typ == "mask":
        zeros = data.new_zeros(data.numel() if axis is None else data.shape)
        return [zeros.scatter_(axis or 0, positions, 1).reshape(data.shape)]
    if ret_typ == "value":
        return [values, positions]
    indices = as_indices(positions, dtype, data)
    # Fresh outputs share no memory with each other either.
    return [indices] if ret_typ == "indices" else [values, indices, positions.clone()]


@op("_backward_topk", internal=True, shape=given_shape, dtype=first_input_dtype, no_gradient=("positions",), fresh=True)
def put_along(out_grad: Tensor, positions: Tensor, *, axis: int, shape: Shape) -> Tensor:
    """Return zeros of `shape`, with `out_grad` at distinct positions along `axis`."""
    return new_zeros(out_grad, shape).scatter_(axis, positions, out_grad)


@op(
    "_backward_backward_topk",
    internal=True,
    shape=lambda positions, out: same_shape(positions, out),
    dtype=first_input_dtype,
    no_gradient=("positions",),
    fresh=True,
)
def take_along(out_grad: Tensor, positions: Tensor, *, axis: int) -> Tensor:
    """Return the elements of `out_grad` at distinct positions along `axis`."""
    return out_grad.gather(axis, positions)


@sort.gradient("data")
@topk.gradient("data", when=lambda call: "positions" in call.outputs)
def _(grad: Value, data: Spec, positions: Value, axis: int | None) -> Value:
    shape = (data.size,) if axis is None else data.shape
    return reshaped(put_along(grad, positions, axis=axis or 0, shape=shape), data.shape)


@topk.gradient("data", when=lambda call: "positions" not in call.outputs)
def _() -> None:
    return None  # Positions and masks change only in steps.


@put_along.gradient("out_grad")
def _(grad: Value, positions: Value, axis: int) -> Value:
    return take_along(grad, positions, axis=axis)


@take_along.gradient("out_grad")
def _(grad: Value, out_grad: Spec, positions: Value, axis: int) -> Value:
    return put_along(grad, positions, axis=axis, shape=out_grad.shape)
