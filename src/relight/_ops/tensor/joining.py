"""Joining arrays along an axis, and splitting them again. Each is the other's gradient."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import torch
from torch import Tensor

from relight._core.ops.call import numbered_outputs
from relight._core.ops.operator import op
from relight._core.ops.value import Value
from relight._core.types.errors import ArgumentError, ShapeError
from relight._core.types.shapes import UNKNOWN, Shape, normalize_axis, with_size
from relight._core.types.sizes import computed
from relight._core.types.specs import NotKnownYet, Slot, Spec, same_shape


def _same_but_for(axis: int, slots: Sequence[Slot], name: str = "axis") -> None:
    """State that the slots have one shape, apart from their sizes along `axis`."""
    first = next((slot for slot in slots if slot.ranked), None)
    if first is None:
        raise NotKnownYet
    axis = normalize_axis(axis, first.ndim, name)
    for slot in slots:
        slot.has_shape(with_size(first.shape, axis, UNKNOWN))
        first.has_shape(with_size(slot.shape, axis, UNKNOWN))
    for slot in slots:
        slot.has_shape(with_size(first.shape, axis, UNKNOWN))


def _has_size(slot: Slot, axis: int, size: int) -> None:
    slot.has_shape(with_size(slot.shape, axis, size))


def concatenated(parts: Sequence[Slot], whole: Slot, dim: int, alike: int) -> None:
    """State that the parts make up the whole. Up to `alike` parts of unknown size share what is left equally."""
    _same_but_for(dim, [*parts, whole], "dim")
    unknown = [part for part in parts if part.shape[dim] is UNKNOWN]
    if 0 < len(unknown) <= alike:
        left = whole.shape[dim] - sum(part.shape[dim] for part in parts if part not in unknown)
        for part in unknown:
            _has_size(part, dim, left // len(unknown))
    _has_size(whole, dim, sum(part.shape[dim] for part in parts))


def _stacked(parts: Sequence[Slot], whole: Slot, axis: int) -> None:
    """State that the parts are the slices of the whole along `axis`."""
    if whole.ranked:
        at = normalize_axis(axis, whole.ndim)
        parts[0].has_shape(whole.shape[:at] + whole.shape[at + 1 :])
    same_shape(*parts)
    shape = parts[0].shape
    at = normalize_axis(axis, len(shape) + 1)
    whole.has_shape((*shape[:at], len(parts), *shape[at:]))


@op(
    "Concat",
    "concat",
    shape=lambda data, out, dim: concatenated(data, out, dim, alike=1),
    counted_by="num_args",
    fresh=True,
)
def concat(*data: Tensor, dim: int = 1) -> Tensor:
    """Join arrays along an existing axis."""
    return torch.cat(data, dim)


# The first layer's input weights, one for each direction, are what waits for the size of the data.
@op(
    "_rnn_param_concat",
    "_npi_rnn_param_concat",
    shape=lambda data, out, dim: concatenated(data, out, dim, alike=2),
    counted_by="num_args",
    fresh=True,
)
def rnn_param_concat(*data: Tensor, dim: int = 1) -> Tensor:
    """Join the parameters of a recurrent layer. Two of unknown size are taken to be equally large."""
    return torch.cat(data, dim)


@concat.gradient("data")
@rnn_param_concat.gradient("data")
def _(grad: Value, data: list[Spec], dim: int) -> list[Value]:
    starts = accumulate((part.shape[dim] for part in data[:-1]), initial=0)
    return split_at(grad, indices=tuple(starts), axis=dim)


@op("stack", shape=lambda data, out, axis: _stacked(data, out, axis), counted_by="num_args", fresh=True)
def stack(*data: Tensor, axis: int = 0) -> Tensor:
    """Join arrays of one shape along a new axis."""
    return torch.stack(data, axis)


@stack.gradient("data")
def _(grad: Value, axis: int) -> list[Value]:
    return split(grad, num_outputs=grad.shape[axis], axis=axis, squeeze_axis=True)


def _check_squeezable(sizes: Sequence[int]) -> None:
    for size in sizes:
        if size != 1:
            raise ShapeError(f"squeeze_axis needs parts of size 1 along the axis, but one has size {size}.")


def _split_shape(data: Slot, outs: list[Slot], num_outputs: int, axis: int, squeeze_axis: bool) -> None:
    if data.ranked:
        size = data.shape[normalize_axis(axis, data.ndim)]
        if size % num_outputs:
            raise ShapeError(f"axis {axis} has size {size}, so it cannot be split into {num_outputs} equal parts.")
        _check_squeezable([size // num_outputs] if squeeze_axis else [])
    if squeeze_axis:
        _stacked(outs, data, axis)
    else:
        _same_but_for(axis, [data, outs[0]] if data.ranked else [*outs, data])
        _has_size(outs[0], axis, data.shape[axis] // num_outputs)
        same_shape(*outs)
        data.has_shape(with_size(outs[0].shape, axis, outs[0].shape[axis] * num_outputs))


@op("SliceChannel", "split", shape=_split_shape, outputs=lambda num_outputs: numbered_outputs(num_outputs))
def split(data: Tensor, *, num_outputs: int, axis: int = 1, squeeze_axis: bool = False) -> Sequence[Tensor]:
    """Split `data` into equal parts along `axis`. With `squeeze_axis`, parts of size 1 lose that axis."""
    return data.unbind(axis) if squeeze_axis else data.tensor_split(num_outputs, axis)


def _part_names(indices: Shape, sections: int) -> list[str]:
    count = sections or len(indices)
    return ["output"] if count == 1 else numbered_outputs(count)


def _clamped(index: int, size: int) -> int:
    return slice(index, None).indices(size)[0]


def part_sizes(size: int, indices: Shape, sections: int, np_shape: bool) -> list[int]:
    """Return the sizes of the parts of an axis. In NumPy shape mode, indices are read as a slice's bounds are."""
    if sections:
        return [(size + sections - 1 - part) // sections for part in range(sections)]
    if indices[0] != 0:
        raise ArgumentError(f"indices holds the start of each part, so it must begin with 0, not {indices[0]}.")
    if np_shape:
        if size is UNKNOWN:
            return [UNKNOWN] * len(indices)
        indices = tuple([computed(_clamped, index, size) for index in indices])
    sizes = [end - start for start, end in pairwise((*indices, size))]
    if any(each < 0 for each in sizes):
        raise ShapeError(f"the split points {indices[1:]} must be in order, and between 0 and {size}.")
    return sizes


def _split_at_shape(
    data: Slot, outs: list[Slot], indices: Shape, axis: int, squeeze_axis: bool, sections: int, np_shape: bool
) -> None:
    size = data.shape[normalize_axis(axis, data.ndim)] if data.ranked else UNKNOWN
    sizes = part_sizes(size, indices, sections, np_shape)
    if squeeze_axis:
        _check_squeezable(sizes)
        _stacked(outs, data, axis)
    else:
        _same_but_for(axis, [data, *outs])
        for out, each in zip(outs, sizes, strict=True):
            _has_size(out, axis, each)
        _has_size(data, axis, sum(out.shape[axis] for out in outs))


@op("_split_v2", "_npi_split", shape=_split_at_shape, outputs=_part_names)
def split_at(
    data: Tensor, *, indices: Shape, axis: int = 1, squeeze_axis: bool = False, sections: int = 0
) -> Sequence[Tensor]:
    """Split `data` into parts that start at `indices`, or into `sections` parts that are as equal as can be."""
    if squeeze_axis:
        return data.unbind(axis)
    return data.tensor_split(sections, axis) if sections else data.tensor_split(indices[1:], axis)


@split.gradient("data")
@split_at.gradient("data")
def _(grads: list[Value], axis: int, squeeze_axis: bool) -> Value:
    return stack(*grads, axis=axis) if squeeze_axis else concat(*grads, dim=axis)
