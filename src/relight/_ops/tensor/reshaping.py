"""Operators that change an array's shape and leave its elements in order: reshapes and broadcasts."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor

from relight._core.ops.operator import Op, op
from relight._core.ops.value import Value
from relight._core.types.errors import ArgumentError, ShapeError
from relight._core.types.shapes import UNKNOWN, Shape, normalize_axes, normalize_axis
from relight._core.types.specs import MAX_RANK, Slot, Spec
from relight._ops.internal.casts import first_input_dtype, passes_through, reshaped

# The sizes with a special meaning to Reshape.
_COPY, _INFER, _COPY_REST, _MERGE, _SPLIT = 0, -1, -2, -3, -4


def _keeps_shape(inputs: list[Spec], out: Spec) -> bool:
    return inputs[0].shape == out.shape


def reshape_back(grad: Value, inputs: list[Spec]) -> Value:
    """The gradient rule of an operator that only changes the shape."""
    return reshaped(grad, inputs[0].shape)


def shape_changer(
    gradient: Callable[..., Value], *names: str, shape: Callable[..., None]
) -> Callable[[Callable[..., Any]], Op]:
    """Define an operator that gives its first input a new shape. Any other input only lends its sizes."""

    def define(kernel: Callable[..., Any]) -> Op:
        defined = op(*names, shape=shape, dtype=first_input_dtype, identity_when=_keeps_shape)(kernel)
        defined.gradient(defined.inputs[0])(gradient)
        defined.no_gradient = defined.inputs[1:]
        return defined

    return define


def _same_count(data: Slot, out: Slot) -> None:
    """State that no element is gained or lost, which settles a single unknown size."""
    for slot, other in (data, out), (out, data):
        known = math.prod(size for size in slot.shape if size is not UNKNOWN)
        if known and slot.shape.count(UNKNOWN) == 1:
            slot.has_shape(tuple(math.prod(other.shape) // known if n is UNKNOWN else n for n in slot.shape))
    if math.prod(data.shape) != math.prod(out.shape):
        raise ShapeError(f"the {math.prod(data.shape)} elements of {data.name} cannot be given the shape {out.shape}.")


def _factors(size: int, given: Shape) -> Shape:
    """Return the two sizes into which the code -4 splits an axis."""
    if len(given) < 2 or max(given) < 1 or any(factor < 1 and factor != _INFER for factor in given):
        raise ArgumentError(f"-4 needs two positive sizes after it, of which one may be -1, but has {given}.")
    factors = tuple(size // max(given) if factor == _INFER else factor for factor in given)
    if math.prod(factors) != size:
        raise ShapeError(f"an axis of size {size} cannot be split into {given}.")
    return factors


def check_code_count(codes: Shape) -> None:
    """Refuse more codes than any reshaping needs, since decoding them takes quadratic time."""
    if len(codes) > 4 * MAX_RANK:
        raise ArgumentError(f"the new shape has {len(codes)} items, but an array can have only {MAX_RANK} axes.")


def _decoded(source: Shape, codes: Shape) -> Shape:
    """Return the shape that Reshape's codes ask for. Each code uses up the next axes of `source`."""
    check_code_count(codes)
    sizes: list[int] = []
    # The axes that no code carries over are shared between the plain sizes and -1. Leaving the
    # others out of the division gives -1 a value even if the batch size is zero or unknown.
    shared, plain, inferred = 1, 1, []
    while codes:
        code, codes = codes[0], codes[1:]
        count = {_COPY_REST: len(source), _MERGE: 2}.get(code, 1)
        axes, source = source[:count], source[count:]
        if code > 0 or code == _INFER:
            inferred += [len(sizes)] if code == _INFER else []
            shared, plain = shared * math.prod(axes), plain * abs(code)
            sizes.append(code)
        elif code < _SPLIT:
            raise ArgumentError(f"{code} is neither a size nor one of the codes 0, -1, -2, -3 and -4.")
        elif len(axes) < count:
            raise ShapeError(f"the code {code} refers to an axis that data does not have.")
        elif code == _SPLIT:
            sizes += _factors(axes[0], codes[:2])
            codes = codes[2:]
        else:
            sizes += [math.prod(axes)] if code == _MERGE else axes
    if len(inferred) > 1:
        raise ArgumentError("only one size can be left to be inferred.")
    if inferred:
        shared *= math.prod(source)
        if shared % plain:
            raise ShapeError(f"one size cannot be inferred, because {plain} does not divide {shared}.")
        sizes[inferred[0]] = shared // plain
    return tuple(sizes)


def _reshape_shape(data: Slot, out: Slot, shape: Shape, reverse: bool, target_shape: Shape, keep_highest: bool) -> None:
    if shape:
        step = -1 if reverse else 1
        out.has_shape(_decoded(data.shape[::step], shape[::step])[::step])
    elif target_shape:
        codes = tuple(size or _INFER for size in target_shape)
        out.has_shape(_decoded(data.shape, (_COPY, *codes[1:]) if keep_highest else codes))
    else:
        raise ArgumentError("shape must be given.")
    _same_count(data, out)


@shape_changer(reshape_back, "Reshape", "reshape", shape=_reshape_shape)
def reshape(
    data: Tensor,
    *,
    shape: Shape = (),
    reverse: bool = False,
    target_shape: Shape = (),
    keep_highest: bool = False,
    result: Spec,
) -> Tensor:
    """Give `data` a new shape, in which these codes may stand for sizes.

    0 copies a size, -1 is whatever is left over, -2 copies all remaining sizes, -3 merges two axes,
    and -4 splits an axis into the two sizes after it. With `reverse`, both shapes are read from the end.
    In `target_shape`, the older spelling, 0 is what is left over and `keep_highest` copies the first size.
    """
    return data.reshape(result.shape)


def _flatten_shape(data: Slot, out: Slot) -> None:
    if not data.ndim:
        raise ShapeError("data needs at least one axis.")
    out.has_shape((data.shape[0], math.prod(data.shape[1:])))
    _same_count(data, out)


@shape_changer(reshape_back, "Flatten", "flatten", "_npx_batch_flatten", shape=_flatten_shape)
def flatten(data: Tensor, *, result: Spec) -> Tensor:
    """Merge all axes but the first."""
    return data.reshape(result.shape)


def plus_unit_axes(narrow: Slot, wide: Slot, axes: Shape) -> None:
    """State that `wide` has the shape of `narrow`, with more axes of size 1 at `axes`."""
    ndim = wide.ndim if wide.ranked else narrow.ndim + len(axes)
    axes = normalize_axes(axes, ndim)
    if wide.ranked:
        narrow.has_shape(tuple(size for axis, size in enumerate(wide.shape) if axis not in axes))
    sizes = iter(narrow.shape)
    wide.has_shape(tuple(1 if axis in axes else next(sizes) for axis in range(ndim)))


@shape_changer(
    reshape_back, "expand_dims", "_npi_expand_dims", shape=lambda data, out, axis: plus_unit_axes(data, out, (axis,))
)
def expand_dims(data: Tensor, *, axis: int) -> Tensor:
    """Insert an axis of size 1."""
    return data.unsqueeze(axis)


def _squeeze_shape(data: Slot, out: Slot, axis: Shape | None) -> None:
    if axis is None:
        axis = tuple(each for each, size in enumerate(data.known_shape) if size == 1)
    for each in normalize_axes(axis, data.ndim):
        if data.shape[each] != 1:
            raise ShapeError(f"axis {each} has size {data.shape[each]}, so it cannot be removed.")
    if len(axis) < data.ndim:
        plus_unit_axes(out, data, axis)
    else:
        data.has_shape((1,) * data.ndim)
        out.has_shape((1,))


@shape_changer(reshape_back, "squeeze", shape=_squeeze_shape)
def squeeze(data: Tensor, *, axis: Shape | None = None, result: Spec) -> Tensor:
    """Remove the given axes of size 1, or all of them. The result keeps at least one axis."""
    return data.reshape(result.shape)


def _axis_range(slot: Slot, begin: int | None, end: int | None) -> tuple[int, int]:
    """Return the bounds of a run of axes, counted from the front."""
    bounds = begin or 0, slot.ndim if end is None else end
    first, last = (bound + slot.ndim if bound < 0 else bound for bound in bounds)
    if not 0 <= first <= last <= slot.ndim:
        raise ShapeError(f"{slot.name} has {slot.ndim} axes, so there are none from {bounds[0]} to {bounds[1]}.")
    return first, last


def _reshape_like_shape(
    lhs: Slot,
    rhs: Slot,
    out: Slot,
    lhs_begin: int | None,
    lhs_end: int | None,
    rhs_begin: int | None,
    rhs_end: int | None,
) -> None:
    first, last = _axis_range(lhs, lhs_begin, lhs_end)
    borrowed = rhs.shape[slice(*_axis_range(rhs, rhs_begin, rhs_end))]
    out.has_shape(lhs.shape[:first] + borrowed + lhs.shape[last:])
    _same_count(lhs, out)


@shape_changer(reshape_back, "reshape_like", "_npx_reshape_like", shape=_reshape_like_shape)
def reshape_like(
    lhs: Tensor,
    rhs: Tensor,
    *,
    lhs_begin: int | None = None,
    lhs_end: int | None = None,
    rhs_begin: int | None = None,
    rhs_end: int | None = None,
    result: Spec,
) -> Tensor:
    """Give `lhs` the shape of `rhs`, or replace a run of its axes by a run of those of `rhs`."""
    return lhs.reshape(result.shape)


def _stretched(data: Slot, out: Slot, sizes: Mapping[int, int]) -> None:
    """State that `out` is `data` broadcast to these sizes on some axes."""
    shape = list(data.shape)
    for axis, size in sizes.items():
        if size < 0 or (shape[axis] != 1 and shape[axis] != size):
            raise ShapeError(f"axis {axis} has size {shape[axis]}, so it cannot be broadcast to {size}.")
        shape[axis] = shape[axis] if shape[axis] != 1 else size
    out.has_shape(tuple(shape))
    data.has_shape(tuple(UNKNOWN if axis in sizes else size for axis, size in enumerate(out.shape)))


def _broadcast_to_shape(data: Slot, out: Slot, shape: Shape) -> None:
    data.has_ndim(len(shape))
    _stretched(data, out, {axis: size for axis, size in enumerate(shape) if size})


@shape_changer(passes_through, "broadcast_to", shape=_broadcast_to_shape)
def broadcast_to(data: Tensor, *, shape: Shape = (), result: Spec) -> Tensor:
    """Repeat the axes of size 1 to fill `shape`, in which 0 keeps a size as it is."""
    return data.expand(result.shape)


def _broadcast_axis_shape(data: Slot, out: Slot, axis: Shape, size: Shape) -> None:
    if len(axis) != len(size):
        raise ArgumentError(f"axis {axis} and size {size} must have the same length.")
    _stretched(data, out, dict(zip(normalize_axes(axis, data.ndim), size, strict=True)))


@shape_changer(passes_through, "broadcast_axis", "broadcast_axes", shape=_broadcast_axis_shape)
def broadcast_axis(data: Tensor, *, axis: Shape = (), size: Shape = (), result: Spec) -> Tensor:
    """Repeat some axes of size 1, each to its `size`."""
    return data.expand(result.shape)


def _broadcast_like_shape(lhs: Slot, rhs: Slot, out: Slot, lhs_axes: Shape | None, rhs_axes: Shape | None) -> None:
    if lhs_axes is None or rhs_axes is None:
        lhs.has_ndim(rhs.ndim)
        lhs_axes = rhs_axes = tuple(range(rhs.ndim))
    elif len(lhs_axes) != len(rhs_axes) or not lhs_axes:
        raise ArgumentError(f"lhs_axes {lhs_axes} and rhs_axes {rhs_axes} must have the same length, and not be empty.")
    sizes = [rhs.shape[normalize_axis(axis, rhs.ndim, "rhs_axes")] for axis in rhs_axes]
    _stretched(lhs, out, dict(zip(normalize_axes(lhs_axes, lhs.ndim, "lhs_axes"), sizes, strict=True)))


@shape_changer(passes_through, "broadcast_like", shape=_broadcast_like_shape)
def broadcast_like(
    lhs: Tensor, rhs: Tensor, *, lhs_axes: Shape | None = None, rhs_axes: Shape | None = None, result: Spec
) -> Tensor:
    """Broadcast `lhs` to the shape of `rhs`; or, if both are given, only `lhs_axes` to the sizes of `rhs_axes`."""
    return lhs.expand(result.shape)


@op("_copyto", "_npi_copyto", identity_when=True)
def copy_to(data: Tensor) -> Tensor:
    """Return a copy of `data`, or write one to `out`."""
    return data


@op("_identity_with_attr_like_rhs", no_gradient=("rhs",), identity_when=True)
def identity_like(lhs: Tensor, rhs: Tensor) -> Tensor:
    """Return `lhs`, which is thereby known to have the shape and dtype of `rhs`."""
    return lhs


copy_to.gradient("data")(passes_through)
identity_like.gradient("lhs")(passes_through)
