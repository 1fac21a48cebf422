"""NumPy's ways to make an array. Unlike the classic operators, these read `()` and 0 in a shape literally."""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from relight._core.ops.attributes import Scalar
from relight._core.ops.operator import op
from relight._core.ops.plan import convert
from relight._core.types import dtypes
from relight._core.types.devices import Device
from relight._core.types.dtypes import DType, float32
from relight._core.types.errors import ArgumentError, ShapeError
from relight._core.types.shapes import Shape
from relight._core.types.specs import Slot, Spec
from relight._ops.internal.casts import given_dtype, given_shape, passes_through
from relight._ops.tensor import creation

_creator = partial(op, dtype=given_dtype, fresh=True)


def _shape_as_given(out: Slot, shape: Shape) -> None:
    creation.requested_shape(out, shape, np_shape=True)


zeros = _creator("_npi_zeros", shape=_shape_as_given)(creation.zeros.kernel)
ones = _creator("_npi_ones", shape=_shape_as_given)(creation.ones.kernel)


@op("_np_copy", identity_when=True)
def np_copy(a: Tensor) -> Tensor:
    """Return a copy of `a`."""
    return a


np_copy.gradient("a")(passes_through)


@op("_npi_full_like", dtype=lambda a, out, dtype: out.has_dtype(dtype or a.dtype), no_gradient=True, fresh=True)
def full_like(
    a: Tensor, *, fill_value: Scalar, ctx: Device | None = None, dtype: DType | None = None, result: Spec
) -> Tensor:
    """Return `fill_value` in the shape of `a`, and by default in its dtype."""
    return creation.full.kernel(value=fill_value, result=result)


def _arange_shape(out: Slot, start: Scalar, stop: Scalar | None, step: Scalar, repeat: int) -> None:
    first, last = (0, start) if stop is None else (start, stop)
    if repeat != 1:
        raise ArgumentError(f"repeat must be 1, not {repeat}.")
    if step == 0 or not math.isfinite((last - first) / step):
        raise ArgumentError(f"steps of {step} do not lead from {first} to {last}.")
    out.has_shape((max(math.ceil((last - first) / step), 0),))


#: It differs from the classic one in that a step away from `stop` gives an empty array.
arange = _creator("_npi_arange", shape=_arange_shape)(creation.arange.kernel)


@_creator("_npi_logspace", shape=lambda out, num: out.has_shape((num,)))
def logspace(
    *,
    start: float,
    stop: float,
    num: int,
    endpoint: bool = True,
    base: float = 10,
    ctx: Device | None = None,
    dtype: DType = float32,
    result: Spec,
) -> Tensor:
    """Return `base` to the power of each of `num` evenly spaced values from `start` to `stop`."""
    settings = {"start": start, "stop": stop, "num": num, "endpoint": endpoint}
    return convert(base ** creation.linspace.kernel(**settings, dtype=dtypes.float64, result=result), dtype.torch)


@_creator("_npi_eye", shape=lambda out, N, M: out.has_shape((N, N if M is None else M)))
def eye(
    *, N: int, M: int | None = None, k: int = 0, ctx: Device | None = None, dtype: DType = float32, result: Spec
) -> Tensor:
    """Return an `N` by `M` matrix with ones on diagonal `k`."""
    return creation.eye.kernel(N=N, k=k, result=result)


def _square_shape(out: Slot, shape: Shape) -> None:
    if len(shape) != 2 or shape[0] != shape[1]:
        raise ShapeError(f"an identity matrix is square, and cannot have the shape {shape}.")
    given_shape(out, shape)


@_creator("_npi_identity", shape=_square_shape)
def identity(*, shape: Shape = (), ctx: Device | None = None, dtype: DType = float32, result: Spec) -> Tensor:
    """Return an identity matrix."""
    return creation.eye.kernel(N=shape[0], result=result)


@_creator("_npi_indices", shape=lambda out, dimensions: out.has_shape((len(dimensions), *dimensions)))
def indices(*, dimensions: Shape, dtype: DType = dtypes.int32, ctx: Device | None = None, result: Spec) -> Tensor:
    """Return, for each axis of a grid, every point's position on that axis."""
    grid = creation.zeros.kernel(result=result)
    for axis, size in enumerate(dimensions):
        grid[axis].movedim(axis, -1).copy_(torch.arange(size, device=grid.device))
    return grid


def _define_window(name: str, window: Callable[..., Tensor]) -> None:
    def kernel(*, M: int, ctx: Device | None = None, dtype: DType = float32, result: Spec) -> Tensor:
        values = window(result.size, periodic=False, dtype=torch.float64, device=result.device.to_torch())
        return convert(values, dtype.torch)

    doc = f"Return the {name.capitalize()} window of `M` points."
    _creator(f"_npi_{name}", shape=lambda out, M: out.has_shape((max(M, 0),)), doc=doc)(kernel)


_define_window("hanning", torch.hann_window)
_define_window("hamming", torch.hamming_window)
_define_window("blackman", torch.blackman_window)
