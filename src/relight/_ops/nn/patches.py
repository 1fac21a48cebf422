"""Operators on the patches under a sliding window: laying them out as columns, and comparing them."""

import math
from collections.abc import Iterator
from itertools import product
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from relight._core.ops.call import Call
from relight._core.ops.operator import op
from relight._core.ops.value import Value
from relight._core.types.errors import ArgumentError, ShapeError
from relight._core.types.shapes import Shape
from relight._core.types.specs import Slot, Spec, same_shape
from relight._ops.internal.derived import derive_gradient
from relight._ops.nn.common import all_same_float
from relight._ops.nn.convolution import Geometry


def _margins(geometry: Geometry, sign: int = 1) -> list[int]:
    return [sign * pad for pad in reversed(geometry.pad) for _ in range(2)]


def _windows(padded: Tensor, geometry: Geometry) -> Tensor:
    """View padded images with the axes (batch, channel, *place in the window, *place of the window)."""
    rank = len(geometry.kernel)
    for axis, (span, stride, gap) in enumerate(zip(geometry.spans, geometry.stride, geometry.dilate, strict=True), 2):
        padded = padded.unfold(axis, span, stride)[..., ::gap]
    return padded.movedim(tuple(range(-rank, 0)), tuple(range(2, 2 + rank)))


def _im2col_shape(data: Slot, out: Slot, call: Call, kernel: Shape) -> None:
    geometry = Geometry.of(call)
    data.has_ndim(len(kernel) + 2)
    batch, channels, sizes = geometry.split(data.shape)
    out.has_shape((batch, channels * math.prod(kernel), math.prod(geometry.output_sizes(sizes))))


@op("im2col", shape=_im2col_shape, derived={"geometry": Geometry.of})
def im2col(
    data: Tensor,
    *,
    kernel: Shape,
    stride: Shape = (),
    dilate: Shape = (),
    pad: Shape = (),
    geometry: Geometry,
    result: Spec,
) -> Tensor:
    """Copy what each place of a convolution's window covers into a column."""
    return _windows(functional.pad(data, _margins(geometry)), geometry).reshape(result.shape)


def _col2im_shape(data: Slot, out: Slot, call: Call, output_size: Shape, kernel: Shape) -> None:
    geometry = Geometry.of(call)
    if len(output_size) != len(kernel) or min(output_size) < 1:
        raise ArgumentError(f"output_size needs {len(kernel)} positive sizes, as kernel has, but is {output_size}.")
    data.has_ndim(3)
    batch, height, _ = data.shape
    if height % math.prod(kernel):
        raise ShapeError(f"columns of {height} values do not hold whole windows of {kernel}.")
    data.has_shape((batch, height, math.prod(geometry.output_sizes(output_size))))
    out.has_shape((batch, height // math.prod(kernel), *output_size))


@op("col2im", shape=_col2im_shape, derived={"geometry": Geometry.of}, widen="always")
def col2im(
    data: Tensor,
    *,
    output_size: Shape,
    kernel: Shape,
    stride: Shape = (),
    dilate: Shape = (),
    pad: Shape = (),
    geometry: Geometry,
    result: Spec,
) -> Tensor:
    """Add each column to its window's place in images of `output_size`. This is the transpose of `im2col`."""
    padded = functional.pad(data.new_zeros(result.shape), _margins(geometry))
    windows = _windows(padded, geometry)
    columns = data.reshape(windows.shape)
    for place in product(*map(range, kernel)):  # Windows overlap, but one place in all of them does not.
        key: tuple[slice | int, ...] = (slice(None), slice(None), *place)
        windows[key].add_(columns[key])
    return functional.pad(padded, _margins(geometry, -1))


@im2col.gradient("data")
def _(grad: Value, data: Spec, call: Call) -> Value:
    return col2im(grad, output_size=data.shape[2:], **call.attrs)


@col2im.gradient("data")
def _(grad: Value, kernel: Shape, stride: Shape, dilate: Shape, pad: Shape) -> Value:
    return im2col(grad, kernel=kernel, stride=stride, dilate=dilate, pad=pad)


class _Search(NamedTuple):
    """Which patches a correlation compares."""

    kernel_size: int
    max_displacement: int
    stride1: int
    stride2: int
    pad_size: int
    is_multiply: bool

    @classmethod
    def of(cls, call: Call) -> "_Search":
        search = cls(**call.attrs)
        if search.kernel_size < 1 or search.kernel_size % 2 == 0:
            raise ArgumentError(f"kernel_size must be odd and positive, but is {search.kernel_size}.")
        if min(search.stride1, search.stride2) < 1 or min(search.max_displacement, search.pad_size) < 0:
            raise ArgumentError("the strides must be positive, and max_displacement and pad_size not negative.")
        return search

    @property
    def shifts(self) -> range:
        reach = self.max_displacement // self.stride2 * self.stride2
        return range(-reach, reach + 1, self.stride2)

    def padded(self, images: Tensor, sign: int = 1) -> Tensor:
        return functional.pad(images, [sign * self.pad_size] * 4)

    def shifted(self, padded: Tensor, down: int = 0, right: int = 0) -> Tensor:
        margin, (height, width) = self.max_displacement, padded.shape[2:]
        return padded[:, :, margin + down : height - margin + down, margin + right : width - margin + right]

    def all_shifted(self, padded: Tensor) -> Iterator[Tensor]:
        return (self.shifted(padded, down, right) for down, right in product(self.shifts, repeat=2))


def _correlation_shape(data1: Slot, data2: Slot, out: Slot, call: Call) -> None:
    search = _Search.of(call)
    data1.has_ndim(4)
    same_shape(data1, data2)
    room = [size + 2 * (search.pad_size - search.max_displacement) - search.kernel_size for size in data1.shape[2:]]
    if any(each < 0 for each in room):
        raise ShapeError(f"images of {data1.shape[2:]} are too small for kernel_size and max_displacement.")
    out.has_shape((data1.shape[0], len(search.shifts) ** 2, *(each // search.stride1 + 1 for each in room)))


_CORRELATION: dict[str, Any] = {"dtype": all_same_float, "widen": "always", "fresh": True}


@op("Correlation", shape=_correlation_shape, derived={"search": _Search.of}, **_CORRELATION)
def correlation(
    data1: Tensor,
    data2: Tensor,
    *,
    kernel_size: int = 1,
    max_displacement: int = 1,
    stride1: int = 1,
    stride2: int = 1,
    pad_size: int = 0,
    is_multiply: bool = True,
    search: _Search,
) -> Tensor:
    """Compare patches of `data1`, `stride1` apart, with those of `data2` at displacements `stride2` apart.

    Each displacement gives a channel of mean products, or of mean absolute differences.
    """
    first = search.shifted(search.padded(data1))
    seconds = search.all_shifted(search.padded(data2))
    scores = [(first * second if is_multiply else (first - second).abs_()).mean(1) for second in seconds]
    return functional.avg_pool2d(torch.stack(scores, 1), kernel_size, stride1)


def _gradients_shape(data1: Slot, outs: list[Slot]) -> None:
    same_shape(data1, *outs)


@op("_backward_correlation", internal=True, shape=_gradients_shape, outputs=["first", "second"], **_CORRELATION)
def _correlation_gradients(out_grad: Tensor, data1: Tensor, data2: Tensor, *, search: _Search) -> list[Tensor]:
    # Written out, because a derived gradient would keep an image-sized array for every displacement.
    padded1, padded2 = search.padded(data1), search.padded(data2)
    first, window = search.shifted(padded1), ([search.kernel_size] * 2, [search.stride1] * 2, [0, 0])
    like = out_grad.new_empty(*out_grad.shape[:2], *first.shape[2:])
    weights = torch.ops.aten.avg_pool2d_backward.default(out_grad / data1.shape[1], like, *window, False, True, None)
    of_first, of_padded2 = torch.zeros_like(first), torch.zeros_like(padded2)
    for weight, second, of_second in zip(
        weights.split(1, 1), search.all_shifted(padded2), search.all_shifted(of_padded2), strict=True
    ):
        if search.is_multiply:
            of_first.addcmul_(weight, second)
            of_second.addcmul_(weight, first)
        else:
            signed = torch.where(first >= second, weight, -weight)
            of_first.add_(signed)
            of_second.sub_(signed)
    of_padded1 = functional.pad(of_first, [search.max_displacement] * 4)
    return [search.padded(of_padded1, -1), search.padded(of_padded2, -1)]


@correlation.gradient("data1", "data2")
def _(grad: Value, data1: Value, data2: Value, search: _Search) -> list[Value]:
    return _correlation_gradients(grad, data1, data2, search=search)


derive_gradient(_correlation_gradients, "out_grad", "data1", "data2")
