"""Inserting, deleting and padding, as NumPy does them."""

import math
import re
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

from relight._core.ops.attributes import Scalar
from relight._core.ops.operator import op
from relight._core.types.errors import ArgumentError, BoundsError, DTypeError, ShapeError
from relight._core.types.shapes import UNKNOWN, Shape, normalize_axis, with_size
from relight._core.types.specs import Slot, same_dtype
from relight._ops.internal.casts import first_input_dtype, scalar_tensor
from relight._ops.internal.derived import derive_gradient
from relight._ops.tensor.lookup import check_range


def _edited(shape: Shape, axis: int | None) -> tuple[Shape, int]:
    """Return the shape that is edited, which is flat if there is no axis, and the axis counted from the front."""
    return ((math.prod(shape),), 0) if axis is None else (tuple(shape), normalize_axis(axis, len(shape)))


def _sliced(size: int, start: int | None, stop: int | None, step: int | None) -> range:
    if step == 0:
        raise ArgumentError("step must not be 0.")
    return range(size)[start:stop:step]


def _indexed_edit_dtype(arr: Slot, obj: Slot | None, out: Slot) -> None:
    same_dtype(arr, out)
    if obj is not None and (obj.dtype.is_float or obj.dtype.torch is torch.bool):
        raise DTypeError(f"obj must hold integers, not {obj.dtype}.")


def _delete_shape(arr: Slot, out: Slot, axis: int | None) -> None:
    out.has_shape(with_size(*_edited(arr.shape, axis), UNKNOWN))


@op(
    "_npi_delete",
    dynamic=True,
    shape=_delete_shape,
    dtype=_indexed_edit_dtype,
    uses={"obj": lambda step, int_ind: step is None and int_ind is None},
    no_gradient=["obj"],
    fresh=True,
)
def delete(
    arr: Tensor,
    obj: Tensor | None = None,
    *,
    start: int | None = None,
    stop: int | None = None,
    step: int | None = None,
    int_ind: int | None = None,
    axis: int | None = None,
) -> Tensor:
    """Remove the slices at one index, in a range, or at those indices in `obj` that lie between 0 and the size."""
    shape, axis = _edited(arr.shape, axis)
    size = shape[axis]
    kept = torch.ones(size, dtype=torch.bool, device=arr.device)
    if obj is not None:
        indices = obj.long()
        kept[indices[(indices >= 0) & (indices < size)]] = False
    elif int_ind is None:
        kept[_as_tensor(_sliced(size, start, stop, step), arr)] = False
    elif -size <= int_ind < size:
        kept[int_ind] = False
    else:
        raise BoundsError(f"index {int_ind} is out of range for an axis of size {size}.")
    return arr.reshape(shape).index_select(axis, kept.nonzero()[:, 0])


derive_gradient(delete, "arr")


def _as_tensor(indices: range, beside: Tensor) -> Tensor:
    return torch.arange(len(indices), device=beside.device) * indices.step + indices.start


def _insertion(shape: Shape, axis: int, places: Shape, values: Shape) -> tuple[Shape, Shape]:
    """Return the shape of the values as they are read, and that of the block which they fill.

    One place takes any number of slices. If it is a bare number, the values' first axis counts them.
    """
    if len(places) > 1:
        raise ShapeError(f"obj must be a number or a vector, but has shape {places}.")
    read = list((1,) * (len(shape) - len(values)) + values)
    if not places:
        read.insert(axis, read.pop(0))
    extra = len(read) - len(shape)
    block = with_size(shape, axis, read[extra + axis] if math.prod(places) == 1 else places[0])
    if any(size not in (1, wanted) for size, wanted in zip(read, (1,) * extra + block, strict=True)):
        raise ShapeError(f"values of shape {values} cannot fill a gap of shape {block}.")
    return tuple(read[extra:]), block


def _inserted_shape(arr: Slot, values: Slot | None, out: Slot, axis: int | None, places: Shape) -> None:
    shape, axis = _edited(arr.known_shape, axis)
    _, block = _insertion(shape, axis, places, () if values is None else values.known_shape)
    out.has_shape(with_size(shape, axis, shape[axis] + block[axis]))


def _inserted(arr: Tensor, values: Tensor | None, val: Scalar | None, axis: int | None, places: Tensor) -> Tensor:
    shape, axis = _edited(arr.shape, axis)
    size = shape[axis]
    if values is None:
        values = scalar_tensor(val or 0, arr.dtype).to(arr.device)
    read, block = _insertion(shape, axis, tuple(places.shape), tuple(values.shape))
    if not places.ndim:
        values = values.reshape((1,) * (len(shape) - values.ndim) + values.shape).movedim(0, axis)
    check_range(places, -size, size, "index", f"an axis of size {size}")
    places = torch.where(places < 0, places + size, places).expand(block[axis])
    # New slices come first, so a stable sort puts each before the old slice that has its index.
    order = torch.cat([places, torch.arange(size, device=arr.device)]).argsort(stable=True)
    joined = torch.cat([values.to(arr.dtype).reshape(read).expand(block), arr.reshape(shape)], axis)
    return joined.index_select(axis, order)


_INSERTING = {"uses": {"values": lambda val: val is None}, "fresh": True}


@op(
    "_npi_insert_scalar",
    shape=lambda arr, values, out, axis: _inserted_shape(arr, values, out, axis, ()),
    dtype=first_input_dtype,
    **_INSERTING,
)
def insert_at_index(
    arr: Tensor, values: Tensor | None = None, *, val: Scalar | None = None, int_ind: int, axis: int | None = None
) -> Tensor:
    """Insert `values`, or the number `val`, before one index."""
    return _inserted(arr, values, val, axis, torch.tensor(int_ind, device=arr.device))


def _insert_slice_shape(
    arr: Slot, values: Slot | None, out: Slot, start: int | None, stop: int | None, step: int | None, axis: int | None
) -> None:
    shape, along = _edited(arr.known_shape, axis)
    _inserted_shape(arr, values, out, axis, (len(_sliced(shape[along], start, stop, step)),))


@op("_npi_insert_slice", shape=_insert_slice_shape, dtype=first_input_dtype, **_INSERTING)
def insert_at_slice(
    arr: Tensor,
    values: Tensor | None = None,
    *,
    val: Scalar | None = None,
    start: int | None = None,
    stop: int | None = None,
    step: int | None = None,
    axis: int | None = None,
) -> Tensor:
    """Insert `values`, or the number `val`, before each index of a range."""
    shape, along = _edited(arr.shape, axis)
    return _inserted(arr, values, val, axis, _as_tensor(_sliced(shape[along], start, stop, step), arr))


@op(
    "_npi_insert_tensor",
    shape=lambda arr, values, obj, out, axis: _inserted_shape(arr, values, out, axis, obj.known_shape),
    dtype=_indexed_edit_dtype,
    no_gradient=["obj"],
    **_INSERTING,
)
def insert_at_indices(
    arr: Tensor,
    values: Tensor | None = None,
    obj: Tensor | None = None,
    *,
    val: Scalar | None = None,
    axis: int | None = None,
) -> Tensor:
    """Insert `values`, or the number `val`, before each index in `obj`."""
    assert obj is not None  # It has a default only because it follows an optional input.
    return _inserted(arr, values, val, axis, obj.long())


for _each in insert_at_index, insert_at_slice, insert_at_indices:
    derive_gradient(_each, "arr", "values", jointly=True)

_PadMode = Literal["constant", "edge", "maximum", "minimum", "reflect", "symmetric"]


def _margins(pad_width: str, ndim: int) -> list[tuple[int, int]]:
    """Read the widths before and after each axis. One pair serves all the axes."""
    words = re.findall(r"[^\s,()\[\]]+", pad_width)
    if len(words) not in (2, 2 * ndim) or not all(word.isdecimal() for word in words):
        raise ShapeError(f"pad_width needs two widths of 0 or more for each of {ndim} axes, not {pad_width:.200}.")
    widths = list(map(int, words * ndim if len(words) == 2 else words))
    return list(zip(widths[::2], widths[1::2], strict=True))


def _pad_shape(data: Slot, out: Slot, pad_width: str, mode: _PadMode) -> None:
    pairs = list(zip(data.shape, _margins(pad_width, data.ndim), strict=True))
    if mode != "constant" and any(size == 0 and any(widths) for size, widths in pairs):
        raise ShapeError(f"an empty axis has no values for {mode} padding.")
    out.has_shape(tuple(size + sum(widths) for size, widths in pairs))


def _padded_along(data: Tensor, axis: int, before: int, after: int, mode: _PadMode) -> Tensor:
    size = data.shape[axis]
    if mode in ("maximum", "minimum"):
        extreme = data.amax(axis, keepdim=True) if mode == "maximum" else data.amin(axis, keepdim=True)
        return torch.cat([extreme.repeat_interleave(before, axis), data, extreme.repeat_interleave(after, axis)], axis)
    places = torch.arange(-before, size + after, device=data.device)
    if mode == "edge" or size == 1:
        return data.index_select(axis, places.clamp(0, size - 1))
    repeats_edge = mode == "symmetric"
    period = 2 * (size - 1 + repeats_edge)
    places = places.remainder(period)
    return data.index_select(axis, places.minimum(period - repeats_edge - places))


@op("_npi_pad", shape=_pad_shape)
def np_pad(
    data: Tensor,
    *,
    pad_width: str,
    mode: _PadMode = "constant",
    constant_value: Scalar = 0,
    reflect_type: Literal["even"] = "even",
) -> Tensor:
    """Surround each axis with a constant, the edge, an extreme, or a mirror image without or with the edge."""
    margins = _margins(pad_width, data.ndim)
    if mode == "constant":
        return functional.pad(data, [width for pair in reversed(margins) for width in pair], value=constant_value)
    for axis, (before, after) in enumerate(margins):
        if before or after:
            data = _padded_along(data, axis, before, after, mode)
    return data


derive_gradient(np_pad, "data")
