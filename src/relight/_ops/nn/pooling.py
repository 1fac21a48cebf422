"""Pooling over 1 to 3 axes."""

import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from relight._core.ops.call import Call
from relight._core.ops.operator import op
from relight._core.ops.value import Value
from relight._core.types import dtypes
from relight._core.types.errors import ArgumentError, ShapeError
from relight._core.types.shapes import Shape
from relight._core.types.specs import Slot, Spec, same_dtype
from relight._ops.elementwise.unary import logical_not
from relight._ops.internal.casts import broadcast, first_input_dtype, gives_int64
from relight._ops.nn.common import check_float, wide_tensor, wide_value
from relight._ops.nn.windows import (
    Divisor,
    Windows,
    averages,
    gather_from_maxima,
    maxima,
    maxima_with_indices,
    scatter_to_maxima,
    spread_over_windows,
)

Layout = Literal["NCDHW", "NCHW", "NCW", "NDHWC", "NHWC", "NWC"]


class Pool(NamedTuple):
    """A pooling layer, worked out for one shape of data."""

    windows: Windows
    channels_last: bool
    data_shape: Shape
    out_shape: Shape

    def run(self, function: Callable[..., Any], *tensors: Tensor, **settings: Any) -> Any:
        """Call a function of windows.py, which wants the channels on axis 1 and at least 2 axes after them."""
        is_1d = len(self.data_shape) == 3

        def enter(tensor: Tensor) -> Tensor:
            tensor = tensor.movedim(-1, 1) if self.channels_last else tensor
            return tensor.unsqueeze(2) if is_1d else tensor

        def leave(tensor: Tensor) -> Tensor:
            tensor = tensor.squeeze(2) if is_1d else tensor
            return tensor.movedim(1, -1) if self.channels_last else tensor

        found = function(*map(enter, tensors), self.windows, **settings)
        return leave(found) if isinstance(found, Tensor) else [leave(tensor) for tensor in found]


def _per_axis(name: str, given: Shape, count: int, least: int) -> Shape:
    """Return an attribute's value for each pooled axis. As in MXNet, there may be more values than axes."""
    values = given or (least,) * count
    if len(values) < count or min(values) < least:
        raise ArgumentError(f"{name} needs a value of at least {least} for each of {count} axes, but is {given}.")
    return values[:count]


def _window_count(size: int, kernel: int, stride: int, pad: int, convention: str) -> int:
    if convention == "same":
        return -(-size // stride)
    room = size + 2 * pad - kernel
    if room < 0:
        raise ShapeError(f"a kernel of size {kernel} does not fit an axis of size {size} padded to {size + 2 * pad}.")
    return 1 + (room // stride if convention == "valid" else -(-room // stride))


class Settings(NamedTuple):
    """What the attributes of either pooling operator say, whatever the sizes of the data."""

    channels_last: bool
    divisor: Divisor
    zeros_compete: bool
    convention: str
    #: These have a value for each pooled axis, or none if the pooling is global.
    kernel: Shape = ()
    stride: Shape = ()
    pad: Shape = ()

    @classmethod
    def of(cls, call: Call, ndim: int) -> "Settings":
        """Read and check the attributes, for data with `ndim` axes."""
        attrs, count, is_v1 = call.attrs, ndim - 2, call.op is pooling_v1
        layout, convention = attrs.get("layout"), attrs["pooling_convention"]
        if not 1 <= count <= 3:
            raise ShapeError(f"data needs a batch axis, a channel axis and 1 to 3 others, but has {ndim} in all.")
        if layout is not None and len(layout) != ndim:
            raise ShapeError(f"layout is {layout}, but data has {ndim} axes.")
        settings = cls(layout is not None and layout.endswith("C"), _divisor(call), is_v1, convention)
        if attrs["global_pool"]:
            return settings
        if len(kernel := attrs["kernel"]) != count:
            raise ShapeError(f"kernel is {kernel}, but data has {count} axes besides the batch and the channels.")
        if convention == "same" and (count > 1 or any(attrs["pad"])):
            raise ArgumentError("pooling_convention 'same' is for pooling along one axis, without pad.")
        return settings._replace(
            kernel=_per_axis("kernel", kernel, count, least=1),
            stride=_per_axis("stride", attrs["stride"], count, least=1),
            pad=_per_axis("pad", attrs["pad"], count, least=0),
        )


def _divisor(call: Call) -> Divisor:
    if call.attrs["pool_type"] != "avg":
        return "one"
    if call.op is pooling_v1:
        return "kernel"
    return "inside" if call.attrs["count_include_pad"] is False else "padded"


def _pool_of(call: Call, data: Slot | Spec) -> Pool:
    shape, settings = data.shape, Settings.of(call, data.ndim)
    sizes = shape[1:-1] if settings.channels_last else shape[2:]
    if any(size == 0 for size in sizes):
        raise ShapeError(f"an empty axis cannot be pooled, but the sizes are {sizes}.")
    if settings.kernel:
        kernel, stride, pad = settings.kernel, settings.stride, settings.pad
        axes = zip(sizes, kernel, stride, pad, strict=True)
        counts = tuple(_window_count(*axis, settings.convention) for axis in axes)
    else:
        kernel, stride, pad, counts = sizes, (1,) * len(sizes), (0,) * len(sizes), (1,) * len(sizes)
    out_shape = (shape[0], *counts, shape[-1]) if settings.channels_last else (*shape[:2], *counts)
    if len(sizes) == 1:  # A sequence is pooled as an image of one row.
        sizes, kernel, stride, pad, counts = (1, *sizes), (1, *kernel), (1, *stride), (0, *pad), (1, *counts)
    windows = Windows(sizes, kernel, stride, pad, counts, settings.divisor, settings.zeros_compete)
    return Pool(windows, settings.channels_last, shape, out_shape)


def _pooling_shape(data: Slot, outs: list[Slot], call: Call) -> None:
    if call.attrs["pool_type"] == "lp" and call.attrs["p_value"] not in (1, 2, 3):
        raise ArgumentError(f"pool_type 'lp' needs a p_value of 1, 2 or 3, not {call.attrs['p_value']}.")
    for out in outs:
        out.has_shape(_pool_of(call, data).out_shape)


def _pooling_dtype(data: Slot, outs: list[Slot]) -> None:
    same_dtype(data, outs[0])
    for indices in outs[1:]:
        indices.has_dtype(dtypes.int64)
    check_float(data)


def _max_pool(data: Tensor, pool: Pool, result: Spec, training: bool) -> list[Tensor]:
    lowest = torch.finfo(result.dtype.torch).min
    if training and result.size:
        return pool.run(maxima_with_indices, data, lowest=lowest)
    output = pool.run(maxima, data, lowest=lowest) if result.size else data.new_empty(result.shape)
    return [output, data.new_zeros((), dtype=torch.int64).expand(result.shape)]


def _lp_pool(data: Tensor, pool: Pool, power: int) -> Tensor:
    sums = _average.kernel(wide_tensor(data) ** power, pool=pool)
    return sums.sqrt_() if power == 2 else sums.abs().pow_(1 / power).copysign_(sums)


def pool_tensor(data: Tensor, pool: Pool, kind: str, power: int | None, training: bool, result: Spec) -> list[Tensor]:
    """Return the outputs of either pooling operator."""
    if kind == "max":
        return _max_pool(data, pool, result, training)
    return [_lp_pool(data, pool, power) if kind == "lp" and power else _average.kernel(data, pool=pool)]


_PROPERTIES: dict[str, Any] = {
    "shape": _pooling_shape,
    "dtype": _pooling_dtype,
    "derived": {"pool": _pool_of},
    # The workspace says where each maximum is. It is filled in only in training.
    "outputs": lambda pool_type: ("output", "workspace") if pool_type == "max" else ("output",),
    "optional_outputs": ["workspace"],
    "visible": 1,
    "widen": "on_cpu",
    "fresh": True,
}


@op("Pooling", "_npx_pooling", **_PROPERTIES)
def pooling(
    data: Tensor,
    *,
    kernel: Shape = (),
    pool_type: Literal["avg", "lp", "max", "sum"] = "max",
    global_pool: bool = False,
    cudnn_off: bool = False,
    pooling_convention: Literal["full", "same", "valid"] = "valid",
    stride: Shape = (),
    pad: Shape = (),
    p_value: int | None = None,
    count_include_pad: bool | None = None,
    layout: Layout | None = None,
    pool: Pool,
    training: bool,
    result: Spec,
) -> list[Tensor]:
    """Reduce each window of `data` to its maximum, mean, sum or `sum(x ** p_value) ** (1 / p_value)`.

    An axis gets `1 + (size + 2 * pad - kernel) / stride` windows, rounded down by the convention `valid` and up
    by `full`; `same` gives it `size / stride`, rounded up. `global_pool` makes one window of all the data.
    A mean counts the padding unless `count_include_pad` is False, and never what lies past the padding.
    """
    return pool_tensor(data, pool, pool_type, p_value, training, result)


@op("Pooling_v1", **_PROPERTIES)
def pooling_v1(
    data: Tensor,
    *,
    kernel: Shape = (),
    pool_type: Literal["avg", "max", "sum"] = "max",
    global_pool: bool = False,
    pooling_convention: Literal["full", "valid"] = "valid",
    stride: Shape = (),
    pad: Shape = (),
    pool: Pool,
    training: bool,
    result: Spec,
) -> list[Tensor]:
    """The `Pooling` of old checkpoints. Its padding is zeros even in a maximum, and a mean divides by the kernel."""
    return pool_tensor(data, pool, pool_type, None, training, result)


# Given the places of the maxima, pooling is linear. Each pair below is a map and its transpose.

_LINEAR: dict[str, Any] = {
    "internal": True,
    "dtype": first_input_dtype,
    "widen": "on_cpu",
    "fresh": True,
}


def _pooled_shape(out: Slot, pool: Pool) -> None:
    out.has_shape(pool.out_shape)


def _unpooled_shape(out: Slot, pool: Pool) -> None:
    out.has_shape(pool.data_shape)


@op("_average_pool", shape=_pooled_shape, **_LINEAR)
def _average(data: Tensor, *, pool: Pool) -> Tensor:
    """Return each window's sum, divided by its divisor."""
    return pool.run(averages, data) if data.numel() else data.new_empty(pool.out_shape)


@op("_backward_average_pool", shape=_unpooled_shape, **_LINEAR)
def average_backward(out_grad: Tensor, *, pool: Pool) -> Tensor:
    """Share each window's value among its elements."""
    return pool.run(spread_over_windows, out_grad) if out_grad.numel() else out_grad.new_empty(pool.data_shape)


@op("_take_maxima", shape=_pooled_shape, no_gradient=["indices"], **_LINEAR)
def _take_maxima(data: Tensor, indices: Tensor, *, pool: Pool) -> Tensor:
    """Read `data` at the place of each window's maximum."""
    return pool.run(gather_from_maxima, data, indices)


@op("_backward_max_pool", shape=_unpooled_shape, no_gradient=["indices"], **_LINEAR)
def _max_backward(out_grad: Tensor, indices: Tensor, *, pool: Pool) -> Tensor:
    """Add each window's value to the place of its maximum."""
    return pool.run(scatter_to_maxima, out_grad, indices) if out_grad.numel() else out_grad.new_empty(pool.data_shape)


_average.gradient("data")(lambda grad, pool: average_backward(grad, pool=pool))
average_backward.gradient("out_grad")(lambda grad, pool: _average(grad, pool=pool))
_take_maxima.gradient("data")(lambda grad, indices, pool: _max_backward(grad, indices, pool=pool))
_max_backward.gradient("out_grad")(lambda grad, indices, pool: _take_maxima(grad, indices, pool=pool))


@op(
    "_find_maxima",
    internal=True,
    shape=_pooled_shape,
    dtype=gives_int64,
    no_gradient=True,
    widen="on_cpu",
    fresh=True,
)
def _find_maxima(data: Tensor, *, pool: Pool) -> Tensor:
    """Return the workspace that max pooling leaves out when it is not training."""
    return _max_pool(data, pool, Spec(pool.out_shape, dtypes.BY_TORCH[data.dtype]), training=True)[1]


@pooling.gradient("data", when=lambda pool_type, training: pool_type == "max" and training)
@pooling_v1.gradient("data", when=lambda pool_type, training: pool_type == "max" and training)
def _(grad: Value, workspace: Value, pool: Pool) -> Value:
    return _max_backward(grad, workspace, pool=pool)


@pooling.gradient("data", when=lambda pool_type, training: pool_type == "max" and not training)
@pooling_v1.gradient("data", when=lambda pool_type, training: pool_type == "max" and not training)
def _(grad: Value, data: Value, pool: Pool) -> Value:
    return _max_backward(grad, _find_maxima(data, pool=pool), pool=pool)


@pooling.gradient(
    "data", when=lambda pool_type, p_value: pool_type in ("avg", "sum") or (pool_type, p_value) == ("lp", 1)
)
@pooling_v1.gradient("data", when=lambda pool_type: pool_type != "max")
def _(grad: Value, data: Spec, pool: Pool, pool_type: str) -> Value:
    if pool.windows.is_global:  # In a compiled graph this stays a view, which suits every layout.
        return broadcast(grad / math.prod(pool.windows.kernel) if pool_type == "avg" else grad, data.shape)
    return average_backward(grad, pool=pool)


@pooling.gradient("data", when=lambda pool_type, p_value: pool_type == "lp" and p_value != 1)
def _(grad: Value, data: Value, out: Value, pool: Pool, p_value: int) -> Value:
    # The slope is (data / out) ** (p - 1). Where out is zero it has none, and zero is used.
    grad, data, out = map(wide_value, (grad, data, out))
    is_zero = logical_not(out)
    shares = grad * (1 - is_zero) / (out + is_zero) ** (p_value - 1)
    return average_backward(shares, pool=pool) * data ** (p_value - 1)
