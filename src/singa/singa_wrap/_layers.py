"""Handles, which hold a layer's settings, and the raw functions of those layers.

The tensors' device chooses the kernel, so each `Cpu` function and its `Gpu` twin do the same. A handle notes the sizes
of the input that it was made for, but serves any others too.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

from relight._engine import Shape, Value
from relight._engine.operators import batch_norm_backward, reshaped, rsqrt
from singa._checks import require
from singa._formulas import networks, shapes
from singa._formulas.elementwise import Formula
from singa._tracing import current
from singa.singa_wrap._tensor import Tensor, differentiated, evaluate, evaluate_all

Pair = Sequence[int]


class _WindowHandle:
    def __init__(self, input: Tensor, kernel_size: Pair, stride: Pair, padding: Pair) -> None:
        require(input.nDim() == 4, f"images need 4 axes, but the input has shape {input.shape()}.")
        self.batchsize, self.channels, self.height, self.width = input.shape()
        self.kernel_h, self.kernel_w = shapes.integers(kernel_size)
        self.stride_h, self.stride_w = shapes.integers(stride)
        self.pad_h, self.pad_w = shapes.integers(padding)
        if self.stride_h == 0 and self.kernel_h == 1:  # So SINGA spelled a window along one axis.
            self.stride_h = 1
        window = self._window()
        require(min(window["kernel"] + window["stride"]) > 0, f"kernels and strides must be positive, in {window}.")

    def _window(self) -> dict[str, Shape]:
        return {
            "kernel": (self.kernel_h, self.kernel_w),
            "stride": (self.stride_h, self.stride_w),
            "pad": (self.pad_h, self.pad_w),
        }


class ConvHandle(_WindowHandle):
    """The settings of a 2-D convolution. `dilation`, kept as `dilation_h` and `dilation_w`, is Relight's addition."""

    def __init__(
        self,
        input: Tensor,
        kernel_size: Pair,
        stride: Pair,
        padding: Pair,
        in_channels: int,
        out_channels: int,
        bias: bool,
        groups: int = 1,
        *,
        dilation: Pair = (1, 1),
    ) -> None:
        super().__init__(input, kernel_size, stride, padding)
        require(in_channels == self.channels, f"in_channels is {in_channels}, but the input has {self.channels}.")
        self.num_filters, self.bias_term, self.group = int(out_channels), bool(bias), int(groups)
        self.dilation_h, self.dilation_w = shapes.integers(dilation)


class CudnnConvHandle(ConvHandle):
    """A `ConvHandle`. Any arguments after `groups` are hints for cuDNN's choice of algorithm."""

    def __init__(self, *args: Any, workspace_byte_limit: int = 0, prefer: str = "fastest", **kwargs: Any) -> None:
        super().__init__(*args[:8], **kwargs)


class PoolingHandle(_WindowHandle):
    """The settings of 2-D pooling."""

    def __init__(self, input: Tensor, kernel_size: Pair, stride: Pair, padding: Pair, is_max: bool = True) -> None:
        super().__init__(input, kernel_size, stride, padding)
        self.is_max_pooling = bool(is_max)
        self.pooled_height = (self.height + 2 * self.pad_h - self.kernel_h) // self.stride_h + 1
        self.pooled_width = (self.width + 2 * self.pad_w - self.kernel_w) // self.stride_w + 1


class CudnnPoolingHandle(PoolingHandle):
    """A `PoolingHandle`."""


class BatchNormHandle:
    """The settings of batch normalisation. `momentum`, kept as `factor`, is the weight of each new batch."""

    def __init__(self, momentum: float, input: Tensor) -> None:
        require(input.nDim() >= 2, f"a batch and a channel axis are needed, but the input has shape {input.shape()}.")
        self.factor, (self.batchsize, self.channels) = float(momentum), input.shape()[:2]

    def _track(
        self, x: Tensor, running: Sequence[Tensor], found: Sequence[Tensor], eps: float = networks.EPSILON
    ) -> None:
        """Update the running mean and variance from what `networks.batch_norm` found in `x`."""
        blend = partial(networks.blended_statistics, rate=self.factor, shape=x.shape(), eps=eps)
        blended = evaluate_all(blend, *running, *found)
        for statistic, values in zip(running, blended, strict=True):
            statistic._assign(values)


class CudnnBatchNormHandle(BatchNormHandle):
    """A `BatchNormHandle`."""


def _gradients_of(formula: Formula, heads: Sequence[Tensor], inputs: Sequence[Tensor], *others: Tensor) -> list[Tensor]:
    """Return the gradient of each of `inputs`, in `formula(*inputs, *others)`."""
    current.observer.object("calls a raw backward function")
    return differentiated(formula, inputs, others)[1](heads)


def CpuConvForward(x: Tensor, W: Tensor, b: Tensor, ch: ConvHandle) -> Tensor:
    """Convolve. `b` is read only if the handle has a bias."""
    return evaluate(lambda *operands: networks.conv(ch, *operands), x, W, *[b] * ch.bias_term)


def CpuConvBackwardx(dy: Tensor, W: Tensor, x: Tensor, ch: ConvHandle) -> Tensor:
    """Return the gradient of a convolution's input."""
    return _gradients_of(lambda data, weight: networks.conv(ch, data, weight), [dy], [x], W)[0]


def CpuConvBackwardW(dy: Tensor, x: Tensor, W: Tensor, ch: ConvHandle) -> Tensor:
    """Return the gradient of a convolution's weight."""
    return _gradients_of(lambda weight, data: networks.conv(ch, data, weight), [dy], [W], x)[0]


def CpuConvBackwardb(dy: Tensor, b: Tensor, ch: ConvHandle) -> Tensor:
    """Return the gradient of a convolution's bias."""
    return evaluate(lambda head: reshaped(shapes.reduce(head, (0, 2, 3)), b.shape()), dy)


def CpuPoolingForward(ph: PoolingHandle, x: Tensor) -> Tensor:
    """Pool."""
    return evaluate(lambda data: networks.pool(ph, data), x)


def CpuPoolingBackward(ph: PoolingHandle, dy: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """Return the gradient of a pooling layer's input."""
    return _gradients_of(lambda data: networks.pool(ph, data), [dy], [x])[0]


def CpuBatchNormForwardInference(
    bnh: BatchNormHandle, x: Tensor, bnScale: Tensor, bnBias: Tensor, running_mean: Tensor, running_var: Tensor
) -> Tensor:
    """Normalise by the running statistics."""
    inputs = x, bnScale, bnBias, running_mean, running_var
    return evaluate(lambda *operands: networks.batch_norm(*operands, training=False), *inputs)


def GpuBatchNormForwardTraining(
    bnh: BatchNormHandle, x: Tensor, bnScale: Tensor, bnBias: Tensor, running_mean: Tensor, running_var: Tensor
) -> tuple[Tensor, ...]:
    """Normalise by the batch and update the running statistics. Return y, the mean and 1 / standard deviation."""
    inputs = x, bnScale, bnBias, running_mean, running_var
    y, *found = evaluate_all(lambda *operands: networks.batch_norm(*operands, training=True), *inputs, training=True)
    bnh._track(x, [running_mean, running_var], found)
    return y, *[evaluate(lambda each: reshaped(each, running_mean.shape()), statistic) for statistic in found]


def CpuBatchNormForwardTraining(
    bnh: BatchNormHandle, x: Tensor, bnScale: Tensor, bnBias: Tensor, running_mean: Tensor, running_var: Tensor
) -> tuple[Tensor, ...]:
    """Normalise by the batch and update the running statistics. Return y, the mean and the variance."""
    y, mean, inverse_std = GpuBatchNormForwardTraining(bnh, x, bnScale, bnBias, running_mean, running_var)
    return y, mean, evaluate(lambda each: each**-2 - networks.EPSILON, inverse_std)


def GpuBatchNormBackward(
    bnh: BatchNormHandle, dy: Tensor, x: Tensor, bnScale: Tensor, mean: Tensor, var: Tensor
) -> tuple[Tensor, ...]:
    """Return the gradients of x, scale and bias, from what `GpuBatchNormForwardTraining` returned."""

    def formula(head: Value, data: Value, scale: Value, *statistics: Value) -> list[Value]:
        settings = {"axis": 1, "eps": networks.EPSILON, "from_batch": True}
        of_data, *others = batch_norm_backward(head, data, *networks.per_channel(scale, *statistics), **settings)
        return [of_data, *[reshaped(each, scale.shape) for each in others]]

    return tuple(evaluate_all(formula, dy, x, bnScale, mean, var))


def CpuBatchNormBackwardx(
    bnh: BatchNormHandle, y: Tensor, dy: Tensor, x: Tensor, bnScale: Tensor, bnBias: Tensor, mean: Tensor, var: Tensor
) -> tuple[Tensor, ...]:
    """Return the gradients of x, scale and bias, from what `CpuBatchNormForwardTraining` returned."""
    return GpuBatchNormBackward(bnh, dy, x, bnScale, mean, evaluate(lambda each: rsqrt(each + networks.EPSILON), var))


GpuConvForward, GpuConvBackwardx = CpuConvForward, CpuConvBackwardx
GpuConvBackwardW, GpuConvBackwardb = CpuConvBackwardW, CpuConvBackwardb
GpuPoolingForward, GpuPoolingBackward = CpuPoolingForward, CpuPoolingBackward
GpuBatchNormForwardInference = CpuBatchNormForwardInference
