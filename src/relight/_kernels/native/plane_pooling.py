"""Native pooling of sequences and images whose channels come first. See native/conv/plane_pooling.cc."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from relight._core.types.shapes import Shape
from relight._core.types.specs import Spec
from relight._kernels.conditions import has_native_floats
from relight._kernels.native import abi
from relight._kernels.native.abi import address
from relight._ops.nn.pooling import Pool, average_backward
from relight._ops.vision.resizing import adaptive_average, spread_adaptively

_MIN_PLANES = 8  # Fewer would leave a vector nearly empty.
_MAX_PIXELS = 1 << 18  # A thread holds a vector for each.
_MIN_ELEMENTS = 1 << 12


class _Axis(NamedTuple):
    """Along one axis of `size` inputs: where each output's span begins and ends, and what its sum is divided by."""

    size: int
    begins: np.ndarray[Any, Any]
    ends: np.ndarray[Any, Any]
    divisors: np.ndarray[Any, Any]

    def spans(self, transposed: bool) -> Any:
        """Return the native struct. In the transpose, each input sums the outputs whose spans hold it."""
        begins, ends, factors, divisors = self.begins, self.ends, np.ones(self.size), np.maximum(self.divisors, 1)
        if transposed:
            places, factors, divisors = np.arange(self.size), 1 / divisors, factors
            begins, ends = np.searchsorted(self.ends, places, "right"), np.searchsorted(self.begins, places, "right")
        arrays: dict[str, Any] = {"begins": begins.astype(np.int64), "ends": ends.astype(np.int64)}
        arrays |= {"input_factors": factors.astype(np.float32), "divisors": divisors.astype(np.float32)}
        pointers = {name: array.ctypes.data for name, array in arrays.items()}
        spans = abi.loaded().Spans(inputs=len(factors), outputs=len(divisors), **pointers)
        spans.arrays = arrays  # They must live as long as it does.
        return spans


def _axes_of(pool: Pool) -> list[_Axis]:
    windows, axes = pool.windows, []
    for size, kernel, stride, pad, count in windows.axes:
        starts = np.arange(count) * stride - pad
        begins, ends = starts.clip(0, size), (starts + kernel).clip(0, size)
        padded = np.minimum(starts + kernel, size + pad) - starts
        divisors = {"one": np.ones(count), "kernel": np.full(count, kernel), "inside": ends - begins, "padded": padded}
        axes.append(_Axis(size, begins, ends, divisors[windows.divisor]))
    return axes


def _adaptive_axes(sizes: Shape, counts: Shape) -> list[_Axis]:
    axes = []
    for size, count in zip(sizes, counts, strict=True):
        begins, ends = np.arange(count) * size // count, -(-np.arange(1, count + 1) * size // count)
        axes.append(_Axis(size, begins, ends, ends - begins))
    return axes


def _suits(*specs: Spec) -> bool:
    planes, largest = math.prod(specs[0].shape[:2]), max(spec.size for spec in specs)
    is_sized = planes >= _MIN_PLANES and _MIN_ELEMENTS <= largest <= planes * _MAX_PIXELS
    return is_sized and specs[0].ndim <= 4 and has_native_floats(specs)


def _kernel(axes: list[_Axis], shape: Shape, transposed: bool = False) -> Callable[[Tensor, bool, bool], list[Tensor]]:
    function, (down, across) = abi.loaded().relight_pool_planes, [axis.spans(transposed) for axis in axes]

    def kernel(data: Tensor, sums: bool, has_places: bool) -> list[Tensor]:
        results = [data.new_empty(shape), *[data.new_empty(shape, dtype=torch.int64) for _ in range(has_places)]]
        places = address(results[1], torch.int64) if has_places else None
        planes, threads = shape[0] * shape[1], torch.get_num_threads()
        abi.check(function(down, across, sums, address(data), planes, address(results[0]), places, threads))
        return results

    return kernel


def plane_pooling(
    data: Spec, out: Spec, pool: Pool, pool_type: str
) -> Callable[[Tensor, bool, bool], list[Tensor]] | None:
    """Return a kernel for C-contiguous data, if one pays. It is told whether to sum, and whether to give places."""
    windows = pool.windows
    applies = windows.native if pool_type == "max" else pool_type != "lp" and not windows.is_global
    return _kernel(_axes_of(pool), out.shape) if applies and not pool.channels_last and _suits(data, out) else None


def _summing(
    axes: list[_Axis], out: Spec, transposed: bool, plain: Callable[[Tensor], Tensor]
) -> Callable[..., Tensor]:
    kernel = _kernel(axes, out.shape, transposed)
    return lambda data: kernel(data, True, False)[0] if data.is_contiguous() else plain(data)


@average_backward.faster(when=lambda out_grad, out, pool: not pool.channels_last and _suits(out_grad, out), staged=True)
def _(out: Spec, pool: Pool) -> Callable[..., Tensor]:
    return _summing(_axes_of(pool), out, True, lambda grad: average_backward.kernel(grad, pool=pool))


@adaptive_average.faster(when=lambda data, out: _suits(data, out), staged=True)
def _(data: Spec, out: Spec) -> Callable[..., Tensor]:
    axes = _adaptive_axes(data.shape[2:], out.shape[2:])
    return _summing(axes, out, False, lambda data: adaptive_average.kernel(data, result=out))


@spread_adaptively.faster(when=lambda out_grad, out: _suits(out_grad, out), staged=True)
def _(out_grad: Spec, out: Spec) -> Callable[..., Tensor]:
    kernel = _kernel(_adaptive_axes(out.shape[2:], out_grad.shape[2:]), out.shape, transposed=True)
    return lambda out_grad: kernel(out_grad.contiguous(), True, False)[0]
