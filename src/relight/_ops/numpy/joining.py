"""NumPy's ways to join and split arrays. Most are a concatenation of arrays that were first given more axes."""

import math
from collections.abc import Callable, Sequence
from itertools import accumulate

import torch
from torch import Tensor

from relight._core.ops.call import numbered_outputs
from relight._core.ops.operator import op
from relight._core.ops.value import Value
from relight._core.types.errors import ArgumentError, ShapeError
from relight._core.types.shapes import Shape, normalize_axis, with_size
from relight._core.types.specs import Facts, Slot, Spec, same_dtype
from relight._ops.internal.casts import reshaped
from relight._ops.tensor.joining import concat, concatenated, part_sizes, split_at, stack

#: Gives a shape the axes that it lacks.
_Lift = Callable[[Shape], Shape]

stack.respelled("_npi_stack")


def _flat(shape: Shape) -> Shape:
    return (math.prod(shape),)


def _at_least_1d(shape: Shape) -> Shape:
    return shape or (1,)


def _at_least_2d(shape: Shape) -> Shape:
    return (1,) * (2 - len(shape)) + shape


def _at_least_3d(shape: Shape) -> Shape:
    return shape if len(shape) > 2 else (*_at_least_2d(shape), 1)


def _as_columns(shape: Shape) -> Shape:
    return shape + (1,) * (2 - len(shape))


def _lifted(data: list[Slot], lift: _Lift) -> list[Slot]:
    return [Slot(part.name, Facts(lift(part.shape))) for part in data]


def _parts_of(grad: Value, data: list[Spec], lift: _Lift, axis: int) -> list[Value]:
    starts = accumulate((lift(part.shape)[axis] for part in data[:-1]), initial=0)
    parts = split_at(grad, indices=tuple(starts), axis=axis)
    return [reshaped(part, spec.shape) for part, spec in zip(parts, data, strict=True)]


def _concatenate_shape(data: list[Slot], out: Slot, axis: int | None) -> None:
    concatenated(_lifted(data, _flat) if axis is None else data, out, axis or 0, alike=1)


@op("_npi_concatenate", shape=_concatenate_shape, counted_by="num_args", fresh=True)
def concatenate(*data: Tensor, axis: int | None = 0) -> Tensor:
    """Join arrays along an existing axis, or join the flattened arrays."""
    return torch.cat([part.reshape(-1) for part in data]) if axis is None else torch.cat(data, axis)


@concatenate.gradient("data")
def _(grad: Value, data: list[Spec], axis: int | None) -> list[Value]:
    return _parts_of(grad, data, _flat if axis is None else tuple, axis or 0)


def _define_stacking(name: str, lift: _Lift, axis: int, doc: str) -> None:
    """Define a concatenation of lifted arrays. Those that have no such `axis` are joined along their last."""

    def shape(data: list[Slot], out: Slot) -> None:
        parts = _lifted(data, lift)
        concatenated(parts, out, min(axis, parts[0].ndim - 1), alike=0)

    @op(name, shape=shape, counted_by="num_args", doc=doc, fresh=True)
    def stacking(*data: Tensor, result: Spec) -> Tensor:
        return torch.cat([part.reshape(lift(tuple(part.shape))) for part in data], min(axis, result.ndim - 1))

    @stacking.gradient("data")
    def _(grad: Value, data: list[Spec]) -> list[Value]:
        return _parts_of(grad, data, lift, min(axis, grad.ndim - 1))


_define_stacking("_npi_vstack", _at_least_2d, 0, "Join arrays along the first axis. A vector is a row.")
_define_stacking("_npi_hstack", _at_least_1d, 1, "Join arrays along the second axis, or join vectors.")
_define_stacking("_npi_dstack", _at_least_3d, 2, "Join arrays along the third axis.")
_define_stacking("_npi_column_stack", _as_columns, 1, "Join arrays along the second axis. A vector is a column.")


def _define_lifting(ndim: int, lift: _Lift) -> None:
    def shape(arys: list[Slot], outs: list[Slot]) -> None:
        if len(arys) != len(outs):
            raise ArgumentError(f"num_args is {len(outs)}, but there are {len(arys)} inputs.")
        for each, out in zip(arys, outs, strict=True):
            out.has_shape(lift(each.shape))

    def dtype(arys: list[Slot], outs: list[Slot]) -> None:
        for pair in zip(arys, outs, strict=False):
            same_dtype(*pair)

    @op(
        f"_np_atleast_{ndim}d",
        shape=shape,
        dtype=dtype,
        outputs=lambda num_args: numbered_outputs(num_args),
        doc=f"Add axes of size 1 to each array that has fewer than {ndim}.",
    )
    def lifting(*arys: Tensor, num_args: int) -> list[Tensor]:
        return [each.reshape(lift(tuple(each.shape))) for each in arys]

    @lifting.gradient("arys")
    def _(grads: list[Value], arys: list[Spec]) -> list[Value]:
        return [reshaped(grad, each.shape) for grad, each in zip(grads, arys, strict=True)]


_define_lifting(1, _at_least_1d)
_define_lifting(2, _at_least_2d)
_define_lifting(3, _at_least_3d)


def _define_splitting(name: str, least_ndim: int, doc: str) -> None:
    """Define a split along `axis`, or along the only axis of a vector."""

    def along(data: Slot | Spec, axis: int) -> int:
        if data.ndim < least_ndim:
            raise ShapeError(f"data has {data.ndim} axes, but needs at least {least_ndim}.")
        return normalize_axis(axis, data.ndim) if data.ndim > 1 else 0

    def shape(data: Slot, outs: list[Slot], indices: Shape, axis: int, squeeze_axis: bool, sections: int) -> None:
        if squeeze_axis:
            raise ArgumentError("squeeze_axis is not supported.")
        axis = along(data, axis)
        for out, size in zip(outs, part_sizes(data.shape[axis], indices, sections, np_shape=True), strict=True):
            out.has_shape(with_size(data.shape, axis, size))

    @op(name, shape=shape, outputs=split_at.outputs, derived={"at": along}, doc=doc)
    def splitting(
        data: Tensor, *, indices: Shape, axis: int = 1, squeeze_axis: bool = False, sections: int = 0, at: int
    ) -> Sequence[Tensor]:
        return data.tensor_split(sections or indices[1:], at)

    @splitting.gradient("data")
    def _(grads: list[Value], at: int) -> Value:
        return concat(*grads, dim=at)


_define_splitting("_npi_hsplit", 1, "Split into columns that start at `indices`, or into `sections` even parts.")
_define_splitting("_npi_dsplit", 3, "Split into layers that start at `indices`, or into `sections` even parts.")
