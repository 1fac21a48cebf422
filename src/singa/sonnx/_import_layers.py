"""Importing convolution, pooling, normalisation and dropout."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from relight._engine import ShapeError, UnsupportedError, Value, normalize_axis
from relight._engine.onnx import check_room
from relight._engine.operators import batch_norm, convolution, normalization
from singa import autograd, tensor
from singa._formulas import networks
from singa.singa_wrap import BatchNormHandle, ConvHandle, PoolingHandle
from singa.sonnx._import_math import REDUCTIONS, in_dtype, in_shape
from singa.sonnx._import_shapes import pad
from singa.sonnx._rules import Context, Datum, Extra, Ints, imports, like, single
from singa.tensor import Tensor

AutoPad = Literal["NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"]


def _halves(total: int, auto_pad: str) -> tuple[int, int]:
    return (total // 2, total - total // 2) if auto_pad == "SAME_UPPER" else (total - total // 2, total // 2)


class _Window:
    """A window that slides along the axes after the second. `margins` has the padding before and after each."""

    def __init__(
        self, x: Tensor, kernel: Ints, strides: Ints | None, dilations: Ints | None, pads: Ints | None, auto_pad: str
    ) -> None:
        count = x.ndim() - 2
        self.sizes, self.kernel = x.shape[2:], tuple(kernel)
        self.strides, self.dilations = tuple(strides or [1] * count), tuple(dilations or [1] * count)
        pads, settings = pads or [0] * 2 * count, (self.kernel, self.strides, self.dilations)
        if count < 1 or {len(pads) / 2, *map(len, settings)} != {count} or min(map(min, settings)) < 1 or min(pads) < 0:
            raise ShapeError(f"kernel, strides and dilations {settings} and pads {pads} do not suit shape {x.shape}.")
        self.spans = [(size - 1) * gap + 1 for size, gap in zip(kernel, self.dilations, strict=True)]
        self.margins = list(zip(pads[:count], pads[count:], strict=True))
        if auto_pad.startswith("SAME"):
            axes = zip(self.sizes, self.spans, self.strides, strict=True)
            self.margins = [_halves(max(span - (size - 1) % step - 1, 0), auto_pad) for size, span, step in axes]
        check_room([*x.shape[:2], *(size + sum(pair) for size, pair in zip(self.sizes, self.margins, strict=True))])

    def overhangs(self) -> list[int]:
        """Return how far past the padding a last window would reach, if it starts before the padding does."""
        found = []
        for size, span, step, (before, after) in zip(self.sizes, self.spans, self.strides, self.margins, strict=True):
            room = before + size + after - span
            found.append(-room % step if room + -room % step < before + size else 0)
        return found

    def flat(self, values: Ints) -> tuple[int, ...]:
        """Return a setting for images, in which a sequence is a single row."""
        if len(values) > 2:
            raise UnsupportedError(f"pooling over {len(values)} axes is not supported.")
        return (1, *values)[-2:]

    def padding(self) -> tuple[Ints, Ints]:
        """Return the even padding of images, and what is added to it at the top, bottom, left and right."""
        margins = [(0, 0), *self.margins][-2:]
        return [min(pair) for pair in margins], [width - min(pair) for pair in margins for width in pair]

    def pads(self) -> list[int]:
        """Return the widths before all the axes of the input, and then those after them."""
        return [width for side in zip((0, 0), (0, 0), *self.margins, strict=True) for width in side]


def _on_images(function: Callable[..., Tensor], *xs: Tensor) -> Tensor:
    if xs[0].ndim() == 4:
        return function(*xs)
    return autograd.squeeze(function(*[autograd.unsqueeze(x, 2) for x in xs]), 2)


def _filter_shape(w: Tensor, kernel_shape: Ints | None) -> Ints:
    if kernel_shape and tuple(kernel_shape) != w.shape[2:]:
        raise ShapeError(f"kernel_shape is {kernel_shape}, but the weights have shape {w.shape}.")
    return w.shape[2:]


def _convolved(op_type: str, operands: Sequence[Tensor], window: _Window, group: int, filters: int) -> Tensor:
    """Apply the engine's convolution, or its transpose, without padding."""
    operator = convolution.convolution if op_type == "Conv" else convolution.deconvolution
    settings = {"kernel": window.kernel, "stride": window.strides, "dilate": window.dilations, "num_group": group}

    def formula(*values: Value) -> Value:
        return operator(*values, **settings, num_filter=filters, no_bias=len(values) < 3)

    return Extra(op_type, formula, strides=window.strides, dilations=window.dilations, group=group)(*operands)[0]


@imports("Conv")
def _conv(
    x: Tensor,
    w: Tensor,
    b: Tensor | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    window = _Window(x, _filter_shape(w, kernel_shape), strides, dilations, pads, auto_pad)
    if x.ndim() > 4:
        return _convolved("Conv", [pad(x, window.pads()), w, *filter(None, [b])], window, group, w.shape[0])

    def convolve(x: Tensor, w: Tensor) -> Tensor:
        (even, odd), sizes = window.padding(), (x.shape[1], w.shape[0], b is not None, group)
        kernel, stride, gaps = map(window.flat, (window.kernel, window.strides, window.dilations))
        return autograd.conv2d(ConvHandle(x.data, kernel, stride, even, *sizes, dilation=gaps), x, w, b, odd)

    return _on_images(convolve, x, w)


def _per_channel(vector: Tensor, x: Tensor) -> Tensor:
    return in_shape(vector, (vector.size(),) + (1,) * (x.ndim() - 2))


@imports("ConvTranspose")
def _conv_transpose(
    x: Tensor,
    w: Tensor,
    b: Tensor | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    output_padding: Ints | None = None,
    output_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    window = _Window(x, _filter_shape(w, kernel_shape), strides, dilations, pads, "NOTSET")
    extras = output_padding or [0] * len(window.sizes)
    axes = list(zip(window.sizes, window.strides, window.spans, extras, strict=True))
    full = [(size - 1) * step + span + extra for size, step, span, extra in axes]
    check_room([x.shape[0], w.shape[1] * group, *full])
    if output_shape or auto_pad.startswith("SAME"):
        wanted = output_shape[-len(axes) :] if output_shape else [size * step for size, step, *_ in axes]
        surplus = [have - want for have, want in zip(full, wanted, strict=True)]
        window.margins = [_halves(each, auto_pad) if each > 0 else (0, each) for each in surplus]
    window.margins = [(-before, extra - after) for (before, after), extra in zip(window.margins, extras, strict=True)]
    y = pad(_convolved("ConvTranspose", [x, w], window, group, w.shape[1] * group), window.pads())
    return y if b is None else autograd.add(y, _per_channel(b, y))


def _pooling(is_max: bool) -> Callable[..., Tensor]:
    def rule(
        x: Tensor,
        *,
        kernel_shape: Ints,
        auto_pad: AutoPad = "NOTSET",
        ceil_mode: int = 0,
        count_include_pad: int = 0,
        dilations: Ints | None = None,
        pads: Ints | None = None,
        strides: Ints | None = None,
        storage_order: int = 0,  # This concerns only the output of indices, which is refused.
    ) -> Tensor:
        if set(dilations or [1]) != {1}:
            raise UnsupportedError(f"dilations={dilations} is not supported.")
        window = _Window(x, kernel_shape, strides, None, pads, auto_pad)
        kernel, stride = window.flat(window.kernel), window.flat(window.strides)
        overhangs = window.overhangs() if ceil_mode else [0] * len(window.sizes)
        if count_include_pad and any(window.pads()):
            x, window.margins = pad(x, window.pads()), [(0, 0)] * len(overhangs)
        window.margins = [(first, last + more) for (first, last), more in zip(window.margins, overhangs, strict=True)]
        even, odd = window.padding()
        y = _on_images(lambda x: autograd.pooling_2d(PoolingHandle(x.data, kernel, stride, even, is_max), x, odd), x)
        return in_dtype(y, x.dtype)

    return rule


imports("MaxPool")(_pooling(is_max=True))
imports("AveragePool")(_pooling(is_max=False))


@imports("GlobalAveragePool")
def _global_average_pool(x: Tensor) -> Tensor:
    return autograd.globalaveragepool(x)


@imports("GlobalMaxPool")
def _global_max_pool(x: Tensor) -> Tensor:
    return REDUCTIONS["ReduceMax"][1](x, list(range(2, x.ndim())))


class BatchNorm(autograd._BatchNorm2d):
    """Batch normalisation with any epsilon. The caller says whether this is training."""

    def __init__(self, handle: BatchNormHandle, mean: Tensor, var: Tensor, epsilon: float, training: bool) -> None:
        super().__init__(handle, mean, var)
        self.epsilon, self._training = epsilon, training

    def _compute(self, x: Value, *parameters: Value) -> Any:
        mode = {"use_global_stats": not self._training, "output_mean_var": self._training, "momentum": 1.0}
        return batch_norm.batch_norm(x, *networks.per_channel(*parameters), eps=self.epsilon, fix_gamma=False, **mode)


@imports("BatchNormalization")
def _batch_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    var: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: Literal[1] = 1,
    training_mode: Literal[0] = 0,
    is_test: int = 0,  # The mode that the file was written in. `autograd.training` chooses ours.
    node: Context,
) -> Tensor:
    handle = BatchNormHandle(1 - momentum, x.data)  # ONNX weights the old value, and SINGA the new batch.
    return BatchNorm(handle, mean, var, epsilon, node.training)(x, scale, bias)[0]


def _standardized(x: Tensor, axes: Ints, epsilon: float) -> list[Tensor]:
    """Return `(x - mean) / std`, the mean and `1 / std`. The statistics of halves are float32."""
    wide = in_dtype(x, tensor.float32) if x.dtype == tensor.float16 else x
    mean = autograd.reduce_mean(wide, axes)
    centred = autograd.sub(wide, mean)
    variance = autograd.reduce_mean(autograd.mul(centred, centred), axes)
    inverse = autograd.reciprocal(autograd.sqrt(autograd.add(variance, like(wide, epsilon))))
    return [in_dtype(autograd.mul(centred, inverse), x.dtype), mean, inverse]


@imports("InstanceNormalization")
def _instance_norm(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    y = _standardized(x, range(2, x.ndim()), epsilon)[0]
    return autograd.add(autograd.mul(y, _per_channel(scale, x)), _per_channel(bias, x))


@imports("LayerNormalization", outputs=3)
def _layer_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: Literal[1] = 1,
) -> list[Tensor]:
    y, *statistics = _standardized(x, range(normalize_axis(axis, x.ndim()), x.ndim()), epsilon)
    y = autograd.mul(y, scale)
    return [y if bias is None else autograd.add(y, bias), *statistics]


@imports("LRN")
def _lrn(x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Tensor:
    def formula(x: Value) -> Value:
        return normalization.lrn(x, alpha=alpha, beta=beta, knorm=bias, nsize=size)

    return Extra("LRN", formula, size=size, alpha=alpha, beta=beta, bias=bias)(x)[0]


@imports("Dropout", outputs=2)
def _dropout(
    x: Tensor,
    ratio: Any = None,
    training_mode: Any = None,
    *,
    seed: int = 0,
    is_test: int = 0,  # The mode that the file was written in. `autograd.training` chooses ours.
    node: Context,
) -> list[Datum]:
    ratio = 0.5 if ratio is None else single(ratio)
    if single(training_mode) and ratio and not node.training:
        raise UnsupportedError("training_mode=True needs Tensors as inputs, and autograd.training.")
    drops = node.training and single(training_mode) is not False
    if drops and seed:
        raise UnsupportedError("the attribute 'seed' is not supported in training. Seed the device instead.")
    if node.output_count == 1:
        return [autograd.dropout(x, ratio=ratio) if drops else x]
    ones = np.ones(x.shape, bool)
    if not drops:
        return [x, ones]
    factors = autograd.dropout(like(x, ones), ratio=ratio)
    return [autograd.mul(x, factors), autograd.sign(factors)]
