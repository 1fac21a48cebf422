"""Batches of padded sequences. Time is axis 0 or 1, and the batch is the other of the two."""

from typing import Any

import torch
from torch import Tensor

from relight._core.ops.attributes import Scalar
from relight._core.ops.operator import op
from relight._core.ops.value import Value
from relight._core.types import dtypes
from relight._core.types.devices import moved_beside
from relight._core.types.errors import ArgumentError, ShapeError
from relight._core.types.shapes import with_size
from relight._core.types.specs import Slot, Spec, same_dtype, same_shape
from relight._ops.internal.casts import cast, reshaped, scalar_tensor
from relight._ops.tensor.lookup import rows_along, sum_rows, within
from relight._ops.tensor.slicing import unslice_axis


def _check_batch(data: Slot, sequence_length: Slot | None, axis: int) -> None:
    if axis not in (0, 1):
        raise ArgumentError(f"axis must be 0 or 1, not {axis}.")
    if data.ndim < 2:
        raise ShapeError(f"data needs axes for time and for the batch, but has shape {data.shape}.")
    if sequence_length is not None:
        sequence_length.has_shape((data.shape[1 - axis],))


def _unchanged_shape(data: Slot, sequence_length: Slot | None, out: Slot, axis: int) -> None:
    same_shape(data, out)
    _check_batch(data, sequence_length, axis)


def _dtype(data: Slot, sequence_length: Slot | None, out: Slot) -> None:
    same_dtype(data, out)
    if sequence_length is not None:
        sequence_length.has_dtype(sequence_length.facts.dtype or data.dtype)


_SHARED: dict[str, Any] = {
    "uses": {"sequence_length": lambda use_sequence_length: use_sequence_length},
    "dtype": _dtype,
    "no_gradient": ["sequence_length"],
}


def _lengths(sequence_length: Tensor, data: Tensor, axis: int, shortest: int | None = None) -> Tensor:
    """Return the lengths, ready to broadcast against `data`. Given `shortest`, check that they fit it."""
    lengths, steps = sequence_length.long(), data.shape[axis]
    if shortest is not None:
        lengths = within(lengths, shortest, steps, "sequence_length", f"sequences of {shortest} to {steps} steps")
    return lengths.reshape(with_size((1,) * data.ndim, 1 - axis, lengths.numel()))


def _times(data: Tensor, axis: int) -> Tensor:
    """Return the number of each step, ready to broadcast against `data`."""
    return torch.arange(data.shape[axis], device=data.device).view(with_size((1,) * data.ndim, axis, data.shape[axis]))


def inside_sequences(data: Tensor, sequence_length: Tensor, axis: int) -> Tensor:
    """Return whether each step comes before the end of its sequence, ready to broadcast against `data`."""
    return _times(data, axis) < _lengths(sequence_length, data, axis)


@op("SequenceMask", "_npx_sequence_mask", shape=_unchanged_shape, **_SHARED)
def sequence_mask(
    data: Tensor,
    sequence_length: Tensor | None = None,
    *,
    use_sequence_length: bool = False,
    value: Scalar = 0,
    axis: int = 0,
) -> Tensor:
    """Set the steps beyond the end of each sequence to `value`."""
    if sequence_length is None:
        return data
    inside = inside_sequences(data, sequence_length, axis)
    return torch.where(inside, data, moved_beside(data, scalar_tensor(value, data.dtype)))


@sequence_mask.gradient("data")
def _(grad: Value, sequence_length: Value | None, axis: int) -> Value:
    return (
        grad if sequence_length is None else sequence_mask(grad, sequence_length, use_sequence_length=True, axis=axis)
    )


def _last_shape(data: Slot, sequence_length: Slot | None, out: Slot, axis: int) -> None:
    _check_batch(data, sequence_length, axis)
    out.has_shape((data.shape[1 - axis], *data.shape[2:]))


@op("SequenceLast", shape=_last_shape, **_SHARED)
def sequence_last(
    data: Tensor, sequence_length: Tensor | None = None, *, use_sequence_length: bool = False, axis: int = 0
) -> Tensor:
    """Return the last step of each sequence, or zeros for an empty one. As in `SequenceMask`, it may be cut short."""
    if sequence_length is None:
        return data.select(axis, -1)
    lengths = _lengths(sequence_length.long().clamp_max(data.shape[axis]), data, axis, shortest=0)
    last = data.gather(axis, (lengths - 1).clamp_min(0).expand(with_size(data.shape, axis, 1)))
    return last.masked_fill(lengths == 0, 0).squeeze(axis)


@sequence_last.gradient("data")
def _(grad: Value, data: Spec, sequence_length: Value | None, axis: int) -> Value:
    if sequence_length is None:
        return unslice_axis(reshaped(grad, with_size(data.shape, axis, 1)), data, axis, begin=-1, end=None)
    rows = rows_along(cast(sequence_length, dtype=dtypes.int64) - 1, sizes=data.shape[:2], axis=axis, mode="clip")
    unless_empty = sequence_mask(reshaped(grad, (1, *grad.shape)), sequence_length, use_sequence_length=True)
    return sum_rows(reshaped(unless_empty, grad.shape), rows, axes=2, shape=data.shape)


@op("SequenceReverse", shape=_unchanged_shape, fresh=True, **_SHARED)
def sequence_reverse(
    data: Tensor, sequence_length: Tensor | None = None, *, use_sequence_length: bool = False, axis: int = 0
) -> Tensor:
    """Reverse each sequence, and leave its padding where it is."""
    if sequence_length is None:
        return data.flip(axis)
    times, lengths = _times(data, axis), _lengths(sequence_length, data, axis, shortest=0)
    return data.gather(axis, torch.where(times < lengths, lengths - 1 - times, times).expand(data.shape))


@sequence_reverse.gradient("data")
def _(grad: Value, sequence_length: Value | None, use_sequence_length: bool, axis: int) -> Value:
    return sequence_reverse(grad, sequence_length, use_sequence_length=use_sequence_length, axis=axis)
