"""Native float32 kernels along an axis that is not the last, or is short, where ATen takes one element at a time."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from relight._core.ops.call import Call
from relight._core.types.shapes import Shape
from relight._core.types.specs import Spec
from relight._kernels.conditions import has_native_floats, is_countable, is_usual_temperature
from relight._kernels.native import abi
from relight._kernels.native.abi import address, addresses
from relight._ops.nn.losses import class_shape, softmax_cross_entropy, softmax_output, summed_loss
from relight._ops.nn.normalization import lrn
from relight._ops.nn.softmax import (
    log_softmax,
    log_softmax_backward,
    softmax,
    softmax_activation,
    softmax_backward,
    softmin,
)
from relight._ops.numpy.reductions import np_argmax, np_argmin
from relight._ops.tensor.reductions import argmax, argmax_channel, argmin, cumsum, cumsum_from_end


class _Limits(NamedTuple):
    """Where a kernel is faster than ATen, or than one that takes a row at a time."""

    #: Along the last axis.
    longest: int
    fewest_rows: int
    #: Along another.
    fewest_inner: int
    smallest: int


_SOFTMAX, _ARGMAX, _CUMSUM = _Limits(15, 128, 16, 1 << 14), _Limits(64, 256, 4, 1 << 12), _Limits(0, 0, 8, 1 << 13)


def _extents(shape: Sequence[int], axis: int) -> tuple[int, int, int]:
    """Return the number of elements before, along and after an axis."""
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis:][1:])


def _suits(specs: Sequence[Spec], shape: Shape, axis: int, limits: _Limits = _SOFTMAX) -> bool:
    if not (shape and has_native_floats(specs)):
        return False
    outer, length, inner = _extents(shape, axis)
    if inner == 1:
        return 1 < length <= limits.longest and outer >= limits.fewest_rows
    return inner >= limits.fewest_inner and specs[0].size >= limits.smallest


def _run(function: Callable[..., int], extents: Shape, inputs: Sequence[Tensor], *settings: Any) -> Tensor:
    dense = [tensor.contiguous() for tensor in inputs]
    out = torch.empty_like(dense[0])
    abi.check(function(*extents, *addresses(*dense, out), *settings, torch.get_num_threads()))
    return out


def _softmax(data: Tensor, extents: Shape, is_log: bool = False, temperature: float | None = None) -> Tensor:
    return _run(abi.loaded().relight_column_softmax, extents, [data], is_log, 1 / (temperature or 1))


def _suits_softmax(inputs: list[Spec], out: Spec, axis: int, temperature: float | None) -> bool:
    return len(inputs) == 1 and _suits([*inputs, out], out.shape, axis) and is_usual_temperature(temperature)


@softmax.faster(when=_suits_softmax, staged=True)
@log_softmax.faster(when=_suits_softmax, staged=True)
@softmin.faster(when=_suits_softmax, staged=True)
def _(call: Call, out: Spec, axis: int, temperature: float | None) -> Callable[..., Tensor]:
    extents, is_log = _extents(out.shape, axis), call.op is log_softmax
    return lambda data: _softmax(-data if call.op is softmin else data, extents, is_log, temperature)


@softmax_backward.faster(when=lambda inputs, out, axis: _suits(inputs, out.shape, axis), staged=True)
@log_softmax_backward.faster(when=lambda inputs, out, axis: _suits(inputs, out.shape, axis), staged=True)
def _(call: Call, out: Spec, axis: int) -> Callable[..., Tensor]:
    extents, is_log = _extents(out.shape, axis), call.op is log_softmax_backward
    return lambda *inputs: _run(abi.loaded().relight_column_softmax_backward, extents, inputs, is_log)


@softmax_activation.faster(when=lambda data, mode: _suits([data], data.shape, 1 if mode == "channel" else -1))
def _(data: Tensor, *, mode: str) -> Tensor:
    return _softmax(data, _extents(data.shape, 1 if mode == "channel" else -1))


def _suits_classifier(data: Spec, multi_output: bool, preserve_shape: bool) -> bool:
    return _suits([data], class_shape(data.shape, multi_output, preserve_shape), 1)


@softmax_output.faster(when=_suits_classifier)
def _(data: Tensor, label: Tensor, *, multi_output: bool, preserve_shape: bool) -> Tensor:
    return _softmax(data, _extents(class_shape(data.shape, multi_output, preserve_shape), 1))


@softmax_cross_entropy.faster(when=lambda data: _suits([data], data.shape, 1))
def _(data: Tensor, label: Tensor) -> Tensor:
    return summed_loss(_softmax(data, _extents(data.shape, 1), is_log=True), label)


def _suits_search(data: Spec, call: Call) -> bool:
    axis = call.attrs.get("axis", 1)
    return axis is not None and _suits([data], data.shape, axis, _ARGMAX) and is_countable(data)


def _search(data: Spec, out: Spec, call: Call) -> Callable[..., Tensor]:
    extents, sign = _extents(data.shape, call.attrs.get("axis", 1)), -1 if call.op in (argmin, np_argmin) else 1

    def kernel(data: Tensor) -> Tensor:
        data, found = data.contiguous(), data.new_empty(out.shape, dtype=torch.int32)
        pointers = address(data), address(found, torch.int32)
        abi.check(abi.loaded().relight_column_argmax(*extents, *pointers, sign, torch.get_num_threads()))
        return found.to(out.dtype.torch)

    return kernel


for _op in argmax, argmin, argmax_channel, np_argmax, np_argmin:
    _op.faster(when=_suits_search, staged=True)(_search)


@cumsum.faster(when=lambda a, out, axis: axis is not None and _suits([a, out], a.shape, axis, _CUMSUM))
def _cumsum(a: Tensor, *, axis: int) -> Tensor:
    return _run(abi.loaded().relight_column_cumsum, _extents(a.shape, axis), [a])


@cumsum_from_end.faster(when=lambda out, axis: _suits([out], out.shape, axis, _CUMSUM))
def _(out_grad: Tensor, *, axis: int) -> Tensor:
    return _cumsum(out_grad.flip(axis), axis=axis).flip(axis)


@lrn.faster(when=lambda data, alpha, beta, knorm: has_native_floats([data]) and min(alpha, beta, knorm) > 0)
def _(data: Tensor, *, alpha: float, beta: float, knorm: float, nsize: int) -> list[Tensor]:
    if data.movedim(1, -1).is_contiguous():
        extents = data.numel() // data.shape[1], data.shape[1], 1
    else:
        data, extents = data.contiguous(), _extents(data.shape, 1)
    out, norm = torch.empty_like(data), torch.empty_like(data)
    settings = min(nsize // 2, data.shape[1]), alpha / nsize, knorm, beta
    abi.check(abi.loaded().relight_lrn(*extents, *addresses(data, out, norm), *settings, torch.get_num_threads()))
    return [out, norm]
