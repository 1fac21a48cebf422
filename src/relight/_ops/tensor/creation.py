"""Operators that make arrays from attributes, or from another array's shape."""

import math

import torch
from torch import Tensor

from relight._core.ops.attributes import Scalar
from relight._core.ops.operator import op
from relight._core.ops.plan import convert
from relight._core.types import dtypes
from relight._core.types.devices import Device, tensor_beside
from relight._core.types.dtypes import DType, float32
from relight._core.types.errors import ArgumentError
from relight._core.types.shapes import Shape, normalize_axis, with_unknowns
from relight._core.types.specs import Slot, Spec
from relight._ops.internal.casts import given_dtype, gives_int64, scalar_tensor


def requested_shape(out: Slot, shape: Shape | None, np_shape: bool) -> None:
    """The shape rule of an operator whose `shape` may leave sizes for its readers to settle."""
    out.has_shape(with_unknowns(shape, np_shape))


def _filled(spec: Spec, value: Scalar) -> Tensor:
    blank = torch.empty(spec.shape, dtype=spec.dtype.torch, device=spec.device.to_torch())
    return blank.fill_(scalar_tensor(value, blank.dtype))


@op("_zeros", shape=requested_shape, dtype=given_dtype, fresh=True)
def zeros(*, shape: Shape = (), ctx: Device | None = None, dtype: DType = float32, result: Spec) -> Tensor:
    """Return an array of zeros."""
    return _filled(result, 0)


@op("_ones", shape=requested_shape, dtype=given_dtype, fresh=True)
def ones(*, shape: Shape = (), ctx: Device | None = None, dtype: DType = float32, result: Spec) -> Tensor:
    """Return an array of ones."""
    return _filled(result, 1)


@op("_full", "_npi_full", shape=requested_shape, dtype=given_dtype, fresh=True)
def full(
    *, shape: Shape | None = None, ctx: Device | None = None, dtype: DType = float32, value: Scalar, result: Spec
) -> Tensor:
    """Return an array filled with `value`."""
    return _filled(result, value)


def _optional_dtype(out: Slot, dtype: int) -> None:
    if dtype != -1 and dtype not in dtypes.BY_CODE:
        raise ArgumentError(f"{dtype} is not the code of a dtype.")
    out.has_dtype(dtypes.BY_CODE.get(dtype))


@op("_zeros_without_dtype", shape=requested_shape, dtype=_optional_dtype, fresh=True)
def zeros_without_dtype(
    *, shape: Shape | None = None, ctx: Device | None = None, dtype: int = -1, result: Spec
) -> Tensor:
    """Return zeros in the dtype that their readers need."""
    return _filled(result, 0)


@op("zeros_like", no_gradient=True, fresh=True)
def zeros_like(data: Tensor) -> Tensor:
    """Return zeros in the shape and dtype of `data`."""
    return torch.zeros_like(data)


@op("ones_like", no_gradient=True, fresh=True)
def ones_like(data: Tensor) -> Tensor:
    """Return ones in the shape and dtype of `data`."""
    return torch.ones_like(data)


def _steps(spec: Spec, start: Scalar, step: Scalar, repeat: int) -> Tensor:
    counts = torch.arange(spec.size, device=spec.device.to_torch()) // repeat
    if not spec.dtype.is_float:  # As in NumPy, the start and the step are truncated, and not each value.
        start, step = int(start), int(step)
    exact = isinstance(start, int) and isinstance(step, int)
    return convert(start + step * (counts if exact else counts.double()), spec.dtype.torch).reshape(spec.shape)


def _check_repeat(repeat: int) -> None:
    if repeat < 1:
        raise ArgumentError(f"repeat must be positive, not {repeat}.")


def _arange_shape(out: Slot, start: Scalar, stop: Scalar | None, step: Scalar, repeat: int, infer_range: bool) -> None:
    _check_repeat(repeat)
    out.has_ndim(1)
    if stop is None and infer_range:
        return
    first, last = (0, start) if stop is None else (start, stop)
    if step == 0 or not 0 <= (last - first) / step < math.inf:
        raise ArgumentError(f"steps of {step} do not lead from {first} to {last}.")
    out.has_shape((math.ceil((last - first) / step) * repeat,))


@op("_arange", shape=_arange_shape, dtype=given_dtype, fresh=True)
def arange(
    *,
    start: Scalar,
    stop: Scalar | None = None,
    step: Scalar = 1,
    repeat: int = 1,
    infer_range: bool = False,
    ctx: Device | None = None,
    dtype: DType = float32,
    result: Spec,
) -> Tensor:
    """Count from `start` to just before `stop`. With `infer_range`, the array's readers say how far."""
    return _steps(result, 0 if stop is None and not infer_range else start, step, repeat)


def _arange_like_shape(data: Slot, out: Slot, repeat: int, axis: int | None) -> None:
    _check_repeat(repeat)
    out.has_shape(data.shape if axis is None else (data.shape[normalize_axis(axis, data.ndim)],))


@op("_contrib_arange_like", "_npx_arange_like", shape=_arange_like_shape, no_gradient=True, fresh=True)
def arange_like(
    data: Tensor,
    *,
    start: Scalar = 0,
    step: Scalar = 1,
    repeat: int = 1,
    ctx: Device | None = None,
    axis: int | None = None,
    result: Spec,
) -> Tensor:
    """Count through the elements of `data`, or along one of its axes."""
    return _steps(result, start, step, repeat)


@op("_linspace", "_npi_linspace", shape=lambda out, num: out.has_shape((num,)), dtype=given_dtype, fresh=True)
def linspace(
    *,
    start: float,
    stop: float,
    num: int,
    endpoint: bool = True,
    ctx: Device | None = None,
    dtype: DType = float32,
    result: Spec,
) -> Tensor:
    """Return `num` evenly spaced values from `start` to `stop`."""
    values = torch.linspace(start, stop, num + (not endpoint), dtype=torch.float64, device=result.device.to_torch())
    return convert(values[:num], dtype.torch)


@op("_eye", shape=lambda out, N, M: out.has_shape((N, M or N)), dtype=given_dtype, fresh=True)
def eye(*, N: int, M: int = 0, k: int = 0, ctx: Device | None = None, dtype: DType = float32, result: Spec) -> Tensor:
    """Return an `N` by `M` matrix with ones on diagonal `k`."""
    matrix = _filled(result, 0)
    matrix.diagonal(k).fill_(1)
    return matrix


@op(
    "shape_array",
    "_npx_shape_array",
    shape=lambda data, out: out.has_shape((data.ndim,)),
    dtype=gives_int64,
    no_gradient=True,
    fresh=True,
)
def shape_array(data: Tensor) -> Tensor:
    """Return the shape of `data`."""
    return tensor_beside(data, data.shape, torch.int64)


@op("size_array", shape=lambda out: out.has_shape((1,)), dtype=gives_int64, no_gradient=True, fresh=True)
def size_array(data: Tensor) -> Tensor:
    """Return the number of elements in `data`."""
    return tensor_beside(data, [data.numel()], torch.int64)
