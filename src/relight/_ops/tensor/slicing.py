"""Reading and replacing regular slices."""

from typing import Any, NamedTuple

from torch import Tensor

from relight._core.ops.attributes import Scalar
from relight._core.ops.operator import op
from relight._core.ops.value import Value
from relight._core.runtime.array import shares_memory
from relight._core.types.errors import ArgumentError, BoundsError, ShapeError
from relight._core.types.shapes import UNKNOWN, Shape, normalize_axis, with_size
from relight._core.types.sizes import computed
from relight._core.types.specs import Slot, Spec, same_shape
from relight._ops.internal.casts import first_input_dtype, given_shape, new_zeros, scalar_tensor
from relight._ops.tensor.lookup import destination

Bounds = tuple[int | None, ...]


def _slices(ndim: int, begin: Bounds, end: Bounds, step: Bounds) -> list[slice]:
    step = () if step == (None,) else step  # This is how `step=None` is parsed.
    if len(begin) != len(end) or len(step) not in (0, len(begin)):
        raise ArgumentError(f"begin {begin}, end {end} and step {step}, if given, must have the same length.")
    if len(begin) > ndim:
        raise ShapeError(f"begin and end address {len(begin)} axes, but the array has only {ndim}.")
    if 0 in step:
        raise ArgumentError(f"a step cannot be 0, but step is {step}.")
    return [slice(*bounds) for bounds in zip(begin, end, step or (None,) * len(begin), strict=True)]


def _sliced_shape(shape: Shape, begin: Bounds, end: Bounds, step: Bounds) -> Shape:
    pairs = zip(shape, _slices(len(shape), begin, end, step), strict=False)
    sizes = [size if size is UNKNOWN else computed(_length, size, p.start, p.stop, p.step) for size, p in pairs]
    return (*sizes, *shape[len(begin) :])


def _length(size: int, begin: int | None, end: int | None, step: int | None) -> int:
    return len(range(size)[begin:end:step])


def _lowest(size: int, begin: int | None, end: int | None, step: int) -> int:
    return run[-1] if (run := range(size)[begin:end:step]) else 0


class _Window(NamedTuple):
    """A slice in PyTorch's terms. It has no negative steps, so those become an ascending slice and a flip."""

    key: tuple[slice, ...]
    flipped: Shape

    @classmethod
    def of(cls, shape: Shape, begin: Bounds, end: Bounds, step: Bounds) -> "_Window":
        key, flipped = _slices(len(shape), begin, end, step), []
        for axis, part in enumerate(key):
            if (part.step or 1) < 0:
                flipped.append(axis)
                first = computed(_lowest, shape[axis], part.start, part.stop, part.step)
                count = computed(_length, shape[axis], part.start, part.stop, part.step)
                key[axis] = slice(first, first - count * part.step, -part.step)
        return cls(tuple(key), tuple(flipped))

    def read(self, data: Tensor) -> Tensor:
        return data[self.key].flip(self.flipped) if self.flipped else data[self.key]

    def write(self, target: Tensor, values: Tensor) -> Tensor:
        if self.flipped:
            values = values.flip(self.flipped)
        target[self.key].copy_(values.clone() if shares_memory(values, [target]) else values)
        return target


_OF_INPUT = {"window": lambda data, begin, end, step: _Window.of(data.shape, begin, end, step)}
_OF_OUTPUT = {"window": lambda out, begin, end, step: _Window.of(out.shape, begin, end, step)}


def _slice_shape(data: Slot, out: Slot, begin: Bounds, end: Bounds, step: Bounds) -> None:
    out.has_shape(_sliced_shape(data.shape, begin, end, step))


@op(
    "slice",
    "crop",
    "_npi_slice",
    "_npx_slice",
    shape=_slice_shape,
    derived=_OF_INPUT,
    arguments=("begin", "end", "step", "window"),
)
def slice_(data: Tensor, *, begin: Bounds, end: Bounds, step: Bounds = (), window: _Window) -> Tensor:
    """Return `data[begin[0]:end[0]:step[0], begin[1]:end[1]:step[1], ...]`, by Python's rules."""
    return window.read(data)


@op("_backward_slice", internal=True, shape=given_shape, derived=_OF_OUTPUT, fresh=True)
def unslice(
    out_grad: Tensor, *, shape: Shape, begin: Bounds, end: Bounds, step: Bounds = (), window: _Window
) -> Tensor:
    """Return zeros of `shape`, with `out_grad` in one slice of them."""
    return window.write(new_zeros(out_grad, shape), out_grad)


@slice_.gradient("data")
def _(grad: Value, data: Spec, begin: Bounds, end: Bounds, step: Bounds) -> Value:
    return unslice(grad, shape=data.shape, begin=begin, end=end, step=step)


def _axis_shape(data: Slot, out: Slot, axis: int, begin: int, end: int | None) -> None:
    size = data.shape[normalize_axis(axis, data.ndim)]
    if size:  # An axis that is empty or not known stays so.
        start, stop = (bound + size if bound < 0 else bound for bound in (begin, size if end is None else end))
        if not 0 <= start < stop <= size:
            raise BoundsError(f"begin {begin} and end {end} do not enclose a part of an axis of size {size}.")
        size = stop - start
    out.has_shape(with_size(data.shape, axis, size))


@op("slice_axis", shape=_axis_shape, arguments=("begin", "end"))
def slice_axis(data: Tensor, *, axis: int, begin: int, end: int | None, result: Spec) -> Tensor:
    """Return the part of one axis from `begin` up to `end`. It may be neither empty nor out of range."""
    return data.narrow(axis, begin if data.shape[axis] else 0, result.shape[axis])


@slice_axis.gradient("data")
def unslice_axis(grad: Value, data: Spec, axis: int, begin: int, end: int | None) -> Value:
    """Return zeros like `data`, with `grad` in a part of one axis."""
    whole = (None,) * (axis % data.ndim)
    return unslice(grad, shape=data.shape, begin=(*whole, begin), end=(*whole, end))


def _like_shape(data: Slot, shape_like: Slot, out: Slot, axes: Shape) -> None:
    if not axes:
        shape_like.has_ndim(data.ndim)
    shape = data.shape
    for named in axes or range(data.ndim):
        axis = normalize_axis(named, data.ndim)  # Also for shape_like, it counts from the end of data.
        size = shape_like.shape[normalize_axis(axis, shape_like.ndim, "in shape_like, axis")]
        if size > shape[axis]:
            raise ShapeError(f"shape_like is larger than data on axis {axis}: {size} against {shape[axis]}.")
        shape = with_size(shape, axis, size)
    out.has_shape(shape)


@op("slice_like", shape=_like_shape, dtype=first_input_dtype, no_gradient=["shape_like"])
def slice_like(data: Tensor, shape_like: Tensor, *, axes: Shape = (), result: Spec) -> Tensor:
    """Cut `data` down to the sizes of `shape_like` on `axes`, or on all axes."""
    return data[tuple(map(slice, result.shape))]


@slice_like.gradient("data")
def _(grad: Value, data: Spec) -> Value:
    return unslice(grad, shape=data.shape, begin=(0,) * data.ndim, end=grad.shape)


def _assign_shape(inputs: list[Slot], out: Slot, begin: Bounds, end: Bounds, step: Bounds) -> None:
    same_shape(inputs[0], out)
    shape = _sliced_shape(out.shape, begin, end, step)
    for values in inputs[1:]:
        values.has_shape(shape)


_ASSIGNING: dict[str, Any] = {"shape": _assign_shape, "derived": _OF_OUTPUT, "exact_dtypes": True}


@op("_slice_assign", "_crop_assign", "_npi_slice_assign", **_ASSIGNING)
def slice_assign(
    lhs: Tensor,
    rhs: Tensor,
    *,
    begin: Bounds,
    end: Bounds,
    step: Bounds = (),
    window: _Window,
    result: Spec,
    into: Tensor | None = None,
) -> Tensor:
    """Return `lhs` with one slice replaced by `rhs`."""
    return window.write(destination(lhs, into), rhs)


@op("_slice_assign_scalar", "_crop_assign_scalar", "_npi_slice_assign_scalar", **_ASSIGNING)
def slice_assign_scalar(
    data: Tensor,
    *,
    scalar: Scalar = 0,
    begin: Bounds,
    end: Bounds,
    step: Bounds = (),
    window: _Window,
    result: Spec,
    into: Tensor | None = None,
) -> Tensor:
    """Return `data` with one slice filled with `scalar`."""
    target = destination(data, into)
    target[window.key].fill_(scalar_tensor(scalar, result.dtype.torch))
    return target


@slice_assign.gradient("lhs")
@slice_assign_scalar.gradient("data")
def _(grad: Value, begin: Bounds, end: Bounds, step: Bounds) -> Value:
    return slice_assign_scalar(grad, scalar=0, begin=begin, end=end, step=step)


@slice_assign.gradient("rhs")
@unslice.gradient("out_grad")
def _(grad: Value, begin: Bounds, end: Bounds, step: Bounds) -> Value:
    return slice_(grad, begin=begin, end=end, step=step)
