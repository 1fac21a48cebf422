"""Which canonical operator each spelling of a layer, a product or a change of shape stands for.

Elementwise operators, and those that are `respelled`, say so where they are defined.
"""

from collections.abc import Callable
from typing import Any

from relight._core.ops.call import Call
from relight._core.ops.rules import filled
from relight._core.ops.value import Value
from relight._core.types.shapes import Shape, normalize_axes
from relight._core.types.specs import Spec
from relight._ops.internal.casts import broadcast, copy, reshaped
from relight._ops.linalg.products import as_matrix, batch_dot, dot, matmul
from relight._ops.nn.batch_norm import batch_norm, batch_norm_v1
from relight._ops.nn.convolution import Geometry, convolution
from relight._ops.nn.pooling import Pool, pooling
from relight._ops.numpy import creation as np_creation
from relight._ops.numpy import extension as np_extension
from relight._ops.numpy import layout as np_layout
from relight._ops.numpy.joining import concatenate
from relight._ops.numpy.products import np_dot, np_matmul
from relight._ops.numpy.reductions import np_mean
from relight._ops.quantized.canonical import integer_layer
from relight._ops.tensor import creation, reshaping
from relight._ops.tensor.joining import concat, split, split_at
from relight._ops.tensor.layout import swap_axes, transpose
from relight._ops.tensor.reductions import mean, reduced_axes
from relight._ops.vision.resizing import adaptive_average

# Shapes.

for _op in (
    *(reshaping.reshape, reshaping.flatten, reshaping.expand_dims, reshaping.squeeze, reshaping.reshape_like),
    *(np_layout.np_squeeze, np_extension.reshape),
):
    _op.lowers(lambda inputs, out: reshaped(inputs[0], out.shape) if inputs[0].shape != out.shape else copy(inputs[0]))
for _op in reshaping.broadcast_to, reshaping.broadcast_axis, reshaping.broadcast_like:
    _op.lowers(lambda inputs, out: broadcast(inputs[0], out.shape) if inputs[0].shape != out.shape else copy(inputs[0]))
np_creation.np_copy.lowers(lambda a: copy(a))
creation.zeros_like.lowers(lambda data, out: filled(data, out, 0))
creation.ones_like.lowers(lambda data, out: filled(data, out, 1))
np_layout.np_transpose.lowers(lambda a, axes: transpose(a, axes=axes or ()))
concatenate.lowers(lambda data, axis: None if axis is None else concat(*data, dim=axis))


@swap_axes.lowers
def _(data: Value, dim1: int, dim2: int) -> Value | None:
    order = list(range(data.ndim))
    if order:
        order[dim1], order[dim2] = order[dim2], order[dim1]
    return transpose(data, axes=tuple(order)) if order else None


@split_at.lowers
def _(data: Value, outs: list[Spec], axis: int, squeeze_axis: bool, sections: int) -> list[Value] | None:
    is_even = sections > 1 and outs[0].ndim and outs[0].size and data.shape[axis] % sections == 0
    return split(data, num_outputs=sections, axis=axis, squeeze_axis=squeeze_axis) if is_even else None


# Products.


def _are_floats(*values: Value) -> bool:
    return all(value.dtype is values[0].dtype and value.dtype.is_float and value.spec.size for value in values)


batch_dot.lowers(
    lambda lhs, rhs, transpose_a, transpose_b: matmul(lhs, rhs, transpose_a=transpose_a, transpose_b=transpose_b)
)


@dot.lowers
def _dot(lhs: Value, rhs: Value, out: Spec, transpose_a: bool, transpose_b: bool) -> Value | None:
    if not _are_floats(lhs, rhs):
        return None
    left, right = reshaped(lhs, as_matrix(lhs.shape, transpose_a)), reshaped(rhs, as_matrix(rhs.shape, not transpose_b))
    return reshaped(matmul(left, right, transpose_a=transpose_a, transpose_b=transpose_b), out.shape)


np_dot.lowers(lambda a, b, out: _dot(a, b, out, False, False) if a.ndim and b.ndim == 2 else None)


@np_matmul.lowers
def _(a: Value, b: Value, out: Spec) -> Value | None:
    if b.ndim == 2:
        return _dot(a, b, out, False, False)
    return matmul(a, b) if a.ndim == b.ndim > 2 and a.shape[:-2] == b.shape[:-2] and _are_floats(a, b) else None


# A sequence is an image of one row.


def _as_image(layer: Callable[..., Value], out: Spec, *sequences: Value) -> Value:
    return reshaped(layer(*[reshaped(each, (*each.shape[:2], 1, each.shape[2])) for each in sequences]), out.shape)


def _window(kernel: Shape, stride: Shape, pad: Shape) -> dict[str, Any]:
    return {"kernel": (1, kernel[-1]), "stride": (1, stride[-1]), "pad": (0, pad[-1]), "layout": None}


def _is_cpu_sequence(data: Value) -> bool:
    """cuDNN takes a sequence as it is, so on a GPU the views would only cost calls."""
    return data.ndim == 3 and data.spec.size > 0 and not data.spec.device.is_gpu


@convolution.lowers
def _(data: Value, weight: Value, bias: Value | None, out: Spec, geometry: Geometry, call: Call) -> Value | None:
    if not _is_cpu_sequence(data) or geometry.channels_last:
        return None
    attrs = call.attrs | _window(*geometry[:3]) | {"dilate": (1, *geometry.dilate)}
    return _as_image(lambda data, weight: convolution(data, weight, bias, **attrs), out, data, weight)


@integer_layer.lowers
def _(data: Value, weight: Value, scales: Value, offsets: Value, out: Spec, geometry: Geometry | None) -> Value | None:
    if geometry is None or not _is_cpu_sequence(data) or geometry.channels_last:
        return None
    window = _window(*geometry[:3])
    flat = Geometry(window["kernel"], window["stride"], window["pad"], (1, *geometry.dilate), geometry.groups, False)
    attrs = {"geometry": flat, "shape": (*out.shape[:2], 1, out.shape[2])}
    return _as_image(lambda data, weight: integer_layer(data, weight, scales, offsets, **attrs), out, data, weight)


@batch_norm.lowers
def _(inputs: list[Value], out: Spec, axis: int, output_mean_var: bool, call: Call) -> Value | None:
    if not _is_cpu_sequence(inputs[0]) or axis != 1 or output_mean_var:
        return None
    return _as_image(lambda data: batch_norm(data, *inputs[1:], **call.attrs), out, inputs[0])


batch_norm_v1.lowers(
    lambda inputs, call, output_mean_var: None if output_mean_var else batch_norm(*inputs, **call.attrs)
)


@pooling.lowers
def _(data: Value, out: Spec, pool: Pool, global_pool: bool, pooling_convention: str, call: Call) -> Value | None:
    if not _is_cpu_sequence(data) or pool.channels_last or pooling_convention == "same":
        return None
    windows = pool.windows
    attrs = call.attrs | ({"layout": None} if global_pool else _window(windows.kernel, windows.stride, windows.pad))
    return _as_image(lambda data: pooling(data, **attrs)[0], out, data)


# Each way to average whole images is global pooling.


def _global_average(data: Value, out: Spec, axes: Shape) -> Value | None:
    is_image = data.ndim == 4 and sorted(axes) == [2, 3] and data.dtype is out.dtype and _are_floats(data)
    if not is_image or data.spec.device.is_gpu:
        return None
    return reshaped(pooling(data, global_pool=True, pool_type="avg")[0], out.shape)


adaptive_average.lowers(lambda data, out: _global_average(data, out, (2, 3)) if out.shape[2:] == (1, 1) else None)
mean.lowers(lambda data, out, axis, exclude: _global_average(data, out, reduced_axes(data.ndim, axis, exclude)))
np_mean.lowers(lambda a, out, axis: _global_average(a, out, normalize_axes(axis or (), a.ndim)))
