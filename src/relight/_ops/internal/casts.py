"""Copies, casts, and the exact reshaping and broadcasting that gradient rules are written with."""

import ctypes
import math
from typing import Literal

import torch
from torch import Tensor

from relight._core.ops.attributes import Scalar
from relight._core.ops.call import numbered_outputs
from relight._core.ops.operator import op
from relight._core.ops.plan import convert
from relight._core.ops.value import AnyValue, Value
from relight._core.system.exporting import has_values
from relight._core.types import dtypes
from relight._core.types.devices import Device
from relight._core.types.dtypes import DType
from relight._core.types.errors import ArgumentError, ShapeError
from relight._core.types.shapes import UNKNOWN, Shape, broadcast_shapes
from relight._core.types.specs import Slot, Spec, StorageType, same_dtype, same_shape


def passes_through(grad: Value) -> Value:
    """The gradient rule of an operator that only moves, casts or broadcasts; the engine undoes those."""
    return grad


def given_shape(out: Slot, shape: Shape) -> None:
    """The shape rule of an operator whose `shape` attribute is its output's exact shape."""
    out.has_shape(shape)


def given_dtype(out: Slot, dtype: DType) -> None:
    """The dtype rule of an operator whose `dtype` attribute is its output's dtype."""
    out.has_dtype(dtype)


def first_input_dtype(inputs: list[Slot], out: Slot) -> None:
    """The dtype rule of an operator whose other inputs, such as indices, may have any dtype."""
    same_dtype(inputs[0], out)


def gives_int64(outs: list[Slot]) -> None:
    """The dtype rule of an operator that gives positions or counts."""
    for out in outs:
        out.has_dtype(dtypes.int64)


@op("_copy", "identity", identity_when=True)
def copy(data: Tensor) -> Tensor:
    """Return a copy of `data`."""
    return data


@op("BlockGrad", "stop_gradient", no_gradient=True, identity_when=True)
def stop_gradient(data: Tensor) -> Tensor:
    """Return `data`, but let no gradient flow back through it."""
    return data


@op("_to_device", internal=True, foreign_inputs=1)
def to_device(data: Tensor, *, ctx: Device) -> Tensor:
    """Copy `data` to a device."""
    return ctx.receive(data)


@op("Cast", "cast", "_npi_cast", "_npx_cast", dtype=given_dtype, identity_when=lambda data, dtype: data.dtype is dtype)
def cast(data: Tensor, *, dtype: DType) -> Tensor:
    """Convert `data` to another dtype. Floats become integers by truncation."""
    return convert(data, dtype.torch)


def in_dtype(value: Value, dtype: DType) -> Value:
    """Return `value` in a dtype, without a step if it has it."""
    return value if value.dtype is dtype else cast(value, dtype=dtype)


#: Mixed precision casts among these, and leaves other dtypes as they are.
AMP_DTYPES = dtypes.float16, dtypes.bfloat16, dtypes.float32


def _amp_cast_dtype(data: Slot, out: Slot, dtype: DType) -> None:
    known = data.facts.dtype
    out.has_dtype(dtype if known is None or known in AMP_DTYPES else known)


@op("amp_cast", dtype=_amp_cast_dtype, identity_when=lambda data, out: data.dtype is out.dtype)
def amp_cast(data: Tensor, *, dtype: DType, result: Spec) -> Tensor:
    """Convert float32 or half-precision `data` to another dtype, and leave float64 and integers as they are."""
    return convert(data, result.dtype.torch)


for _each in copy, to_device, cast, amp_cast:
    _each.gradient("data")(passes_through)


def _paired(data: list[Slot], outs: list[Slot]) -> list[tuple[Slot, Slot]]:
    if len(data) != len(outs):
        raise ArgumentError(f"num_outputs is {len(outs)}, but there are {len(data)} inputs.")
    return list(zip(data, outs, strict=True))


def _multicast_shape(data: list[Slot], outs: list[Slot]) -> None:
    for source, out in _paired(data, outs):
        same_shape(source, out)


def _multicast_dtype(data: list[Slot], outs: list[Slot], cast_narrow: bool) -> None:
    floats = sorted((slot.dtype for slot in data if slot.dtype.is_float), key=lambda dtype: dtype.numpy.itemsize)
    for source, out in _paired(data, outs):
        out.has_dtype(floats[0 if cast_narrow else -1] if source.dtype.is_float else source.dtype)


@op(
    "amp_multicast",
    shape=_multicast_shape,
    dtype=_multicast_dtype,
    outputs=lambda num_outputs: ["output"] if num_outputs == 1 else numbered_outputs(num_outputs),
)
def amp_multicast(*data: Tensor, num_outputs: int, cast_narrow: bool = False) -> list[Tensor]:
    """Convert floating-point arrays to the widest dtype among them, or to the narrowest."""
    return list(data)  # Whenever dtypes differ, the engine gives each output the one that was inferred.


@amp_multicast.gradient("data")
def _(grads: list[Value]) -> list[Value]:
    return grads


def scalar_tensor(value: Scalar, dtype: torch.dtype) -> Tensor:
    """Return a number as a tensor, wrapped or overflowed as a cast would leave it."""
    if isinstance(value, int) and -(2**63) <= value < 2**63:
        return convert(torch.scalar_tensor(value, dtype=torch.int64, device="cpu"), dtype)
    return convert(torch.scalar_tensor(float(value), dtype=torch.float64, device="cpu"), dtype)


def new_zeros(like: Tensor, shape: Shape, dtype: torch.dtype | None = None) -> Tensor:
    """Do what `like.new_zeros` does. C's `memset` is twice as fast on a large block, but has only one thread."""
    if not (like.is_cpu and has_values(like) and math.prod(shape) >= 1 << 18 and torch.get_num_threads() <= 2):
        return like.new_zeros(shape, dtype=dtype)
    zeros = like.new_empty(shape, dtype=dtype)
    ctypes.memset(zeros.data_ptr(), 0, zeros.nbytes)
    return zeros


@op("_constant", internal=True, shape=given_shape, dtype=given_dtype, fresh=True)
def constant(*, shape: Shape, dtype: DType, ctx: Device, stype: StorageType, value: Scalar) -> Tensor:
    """Return an array of exactly this shape, filled with `value`. Only zeros can be sparse."""
    return torch.full(shape, value, dtype=dtype.torch, device=ctx.to_torch())


def _check_sizes(sizes: Shape) -> None:
    if sizes.count(-1) > 1 or any(size < -1 for size in sizes):
        raise ShapeError(f"of the sizes {sizes}, one may be -1, and no other can be negative.")


def with_inferred(sizes: Shape, count: int) -> Shape:
    """Return sizes that hold `count` elements. One of those given may be -1."""
    _check_sizes(sizes)
    others = math.prod(size for size in sizes if size != -1)
    found = tuple(count // max(others, 1) if size == -1 else size for size in sizes)
    if math.prod(found) != count:
        raise ShapeError(f"{count} elements cannot be given the shape {sizes}.")
    return found


def _np_reshape_shape(a: Slot, out: Slot, newshape: Shape) -> None:
    _check_sizes(newshape)
    out.has_shape(tuple(UNKNOWN if size == -1 else size for size in newshape))
    out.has_shape(with_inferred(newshape, math.prod(a.known_shape)))


@op("_np_reshape", shape=_np_reshape_shape)
def np_reshape(a: Tensor, *, newshape: Shape, order: Literal["C"] = "C", result: Spec) -> Tensor:
    """Give `a` a new shape, as NumPy does: one size may be -1, and 0 means an empty axis."""
    return a.reshape(result.shape)


@np_reshape.gradient("a")
def _(grad: Value, a: Spec) -> Value:
    return reshaped(grad, a.shape)


def reshaped(value: AnyValue, shape: Shape) -> AnyValue:
    """Return `value` in exactly this shape. `Reshape` would read a 0 as a code."""
    return value if value.shape == shape else np_reshape(value, newshape=shape)


def _check_broadcast(small: Shape, large: Shape) -> None:
    if len(small) > len(large) or any(a != b for a, b in zip(broadcast_shapes(small, large), large, strict=True)):
        raise ShapeError(f"shape {small} does not broadcast to {large}.")


def _np_broadcast_shape(array: Slot, out: Slot, shape: Shape) -> None:
    out.has_shape(tuple(UNKNOWN if size == -2 else size for size in shape))
    own = (-2,) * (len(shape) - array.ndim) + array.shape[max(array.ndim - len(shape), 0) :]
    out.has_shape(tuple(kept if size == -2 else size for size, kept in zip(shape, own, strict=True)))
    _check_broadcast(array.shape, out.shape)


@op("_npi_broadcast_to", shape=_np_broadcast_shape)
def np_broadcast_to(array: Tensor, *, shape: Shape = (), result: Spec) -> Tensor:
    """Broadcast `array` to a shape, as NumPy does. A size of -2 keeps that of the array."""
    return array.expand(result.shape)


np_broadcast_to.gradient("array")(passes_through)


def broadcast(value: Value, shape: Shape) -> Value:
    """Return `value` broadcast to exactly this shape."""
    return value if value.shape == shape else np_broadcast_to(value, shape=shape)


def _sum_to_shape(data: Slot, out: Slot, shape: Shape) -> None:
    out.has_shape(shape)
    _check_broadcast(shape, data.shape)


@op("_sum_to", internal=True, shape=_sum_to_shape, widen="always")
def sum_to(data: Tensor, *, shape: Shape) -> Tensor:
    """Sum over the axes along which `shape` was broadcast to `data`."""
    return data.sum_to_size(shape)


@sum_to.gradient("data")
def _(grad: Value, data: Spec) -> Value:
    return broadcast(grad, data.shape)
