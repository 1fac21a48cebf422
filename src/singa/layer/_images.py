"""Convolution, pooling and batch normalisation."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from relight._engine import Shape
from singa import autograd, singa_wrap, utils
from singa._checks import require
from singa._formulas.shapes import integers
from singa.layer._base import Layer, Weighted, parameter
from singa.tensor import Tensor, ones, zeros

Sizes = int | Sequence[int]


def _pair(name: str, given: Any) -> Shape:
    pair = (given, given) if isinstance(given, int | np.integer) else given
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise TypeError(f"{name} must be an integer or a pair of them, not {given!r}.")
    return integers(pair)


class _Windowed(Layer):
    """A layer that slides a window over images."""

    def _set_window(self, kernel_size: Sizes, stride: Sizes, padding: Sizes, pad_mode: str) -> None:
        self.kernel_size, self.stride = _pair("kernel_size", kernel_size), _pair("stride", stride)
        require(pad_mode in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"), f"{pad_mode!r} is no pad_mode.")
        self.pad_mode = pad_mode
        if isinstance(padding, tuple | list) and len(padding) == 4:
            top, bottom, left, right = integers(padding)
            rows, columns = min(top, bottom), min(left, right)
            self.padding: Shape = rows, columns
            self.odd_padding: Shape = top - rows, bottom - rows, left - columns, right - columns
        else:
            self.padding, self.odd_padding = _pair("padding", padding), (0, 0, 0, 0)

    def _padding_for(self, x: Tensor, dilation: Shape = (1, 1)) -> tuple[Shape, Shape]:
        """Return the padding that is the same on both sides of each axis, and the rest for each side."""
        require(x.ndim() == 4, f"images need 4 axes, but the input has shape {x.shape}.")
        if not self.pad_mode.startswith("SAME"):
            return self.padding, self.odd_padding
        reach = [(size - 1) * step + 1 for size, step in zip(self.kernel_size, dilation, strict=True)]
        even, odd = utils.get_padding_shape(self.pad_mode, x.shape[2:], reach, self.stride)
        return tuple(even[::2]), tuple(odd)


def _conv_arguments(args: Sequence[Any], given: dict[str, Any], later: str) -> dict[str, Any]:
    """Name the arguments of `(nb_kernels, kernel_size)`, or of `(in_channels, out_channels, kernel_size, ...)`."""
    if "out_channels" in given:
        given["nb_kernels"] = given.pop("out_channels")
    named = sum(name in given for name in ("nb_kernels", "kernel_size"))
    declares_input = len(args) + named > 2 and "in_channels" not in given
    names = ["in_channels"] * declares_input + ["nb_kernels", "kernel_size", *later.split()]
    positional = dict(zip(names, args, strict=False))
    found = positional | given
    if len(found) < len(args) + len(given) or not {"nb_kernels", "kernel_size"} <= found.keys():
        raise TypeError("a convolution takes (nb_kernels, kernel_size) or (in_channels, out_channels, kernel_size).")
    return found


class Conv2d(_Windowed, Weighted):
    """A convolution over images.

    Sizes are one number, or a pair `(height, width)`.

    Args:
        *args: `(nb_kernels, kernel_size)`, or `(in_channels, out_channels, kernel_size)`. The second form has its
            parameters at once, and may go on with the next six arguments, in order.
        stride: The step from one window to the next, 1 by default.
        padding: How many zeros are added on each side, 0 by default. Four numbers are `(top, bottom, left, right)`.
        dilation: The distance between the kernel's elements, 1 by default.
        group: Into how many independent groups the channels are split, 1 by default.
        bias: Whether to add a learnt bias, as it does by default.
        pad_mode: `"SAME_UPPER"` and `"SAME_LOWER"` choose the padding so that a stride of 1 keeps the image's size.
        activation: `"RELU"` applies a ReLU to the output.
        **kwargs: Any of these by name. `nb_kernels` and `out_channels` both mean the number of output channels.

    Shapes:
        input: `(batch, in_channels, height, width)`.
        output: `(batch, out_channels, new height, new width)`.
        W: `(out_channels, in_channels / group, kernel height, kernel width)`.

    Example:
        >>> from singa import layer, tensor
        >>> layer.Conv2d(3, 8, 3, stride=2, padding=1)(tensor.ones((2, 3, 16, 16))).shape
        (2, 8, 8, 8)
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()
        self._configure(**_conv_arguments(args, kwargs, "stride padding dilation group bias pad_mode"))

    def _configure(
        self,
        nb_kernels: int,
        kernel_size: Sizes,
        in_channels: int | None = None,
        stride: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        group: int = 1,
        bias: bool = True,
        pad_mode: str = "NOTSET",
        activation: str = "NOTSET",
        cudnn_prefer: str = "fastest",
        workspace_MB_limit: int = 1024,
    ) -> None:
        require(activation in ("NOTSET", "RELU"), f"the only activation is 'RELU', not {activation!r}.")
        self._set_window(kernel_size, stride, padding, pad_mode)
        self.nb_kernels, self.in_channels, self.dilation = nb_kernels, in_channels, _pair("dilation", dilation)
        self.group, self.bias, self.activation = group, bias, activation
        if in_channels is not None:
            self._create(in_channels, None)

    def _create(self, in_channels: int, like: Tensor | None) -> None:
        divides = self.group >= 1 and not (in_channels % self.group or self.nb_kernels % self.group)
        require(divides, f"{self.group} groups do not divide {in_channels} channels and {self.nb_kernels} kernels.")
        self.in_channels = in_channels
        shape = self.nb_kernels, in_channels // self.group, *self.kernel_size
        self.W = parameter(shape, like).gaussian(0, math.sqrt(2 / (math.prod(shape[1:]) + shape[0])))
        self.b = parameter(shape[:1], like) if self.bias else None

    def _handle_for(self, x: Tensor) -> tuple[singa_wrap.ConvHandle, Shape]:
        padding, odd = self._padding_for(x, self.dilation)
        sizes = self.W.shape[1] * self.group, self.nb_kernels
        window = self.kernel_size, self.stride, padding
        return singa_wrap.ConvHandle(x.data, *window, *sizes, self.bias, self.group, dilation=self.dilation), odd

    def initialize(self, x: Tensor) -> None:
        """Make the parameters, unless they fit the input already."""
        require(x.ndim() == 4, f"images need 4 axes, but the input has shape {x.shape}.")
        if self.in_channels != x.shape[1]:
            self._create(x.shape[1], x)
        self.handle = self._handle_for(x)[0]

    def forward(self, x: Tensor) -> Tensor:
        """Convolve images of any size."""
        self._follow_dtype(x)
        handle, odd = self._handle_for(x)
        y = autograd.conv2d(handle, x, self.W, self.b, odd)
        return autograd.relu(y) if self.activation == "RELU" else y


class SeparableConv2d(Layer):
    """A convolution of each channel by itself, then a 1x1 convolution. The sizes are given as for `Conv2d`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()
        self._configure(**_conv_arguments(args, kwargs, "stride padding bias"))

    def _configure(
        self,
        nb_kernels: int,
        kernel_size: Sizes,
        in_channels: int | None = None,
        stride: Sizes = 1,
        padding: Sizes = 0,
        bias: bool = False,
    ) -> None:
        self.nb_kernels, self.kernel_size, self.in_channels = nb_kernels, kernel_size, in_channels
        self.stride, self.padding, self.bias = stride, padding, bias
        if in_channels is not None:
            self._create(in_channels)

    def _create(self, channels: int) -> None:
        self.in_channels = channels
        window = self.kernel_size, self.stride, self.padding
        self.depthwise_conv = Conv2d(channels, channels, *window, group=channels, bias=self.bias)
        self.point_conv = Conv2d(channels, self.nb_kernels, 1, bias=self.bias)

    def initialize(self, x: Tensor) -> None:
        """Make the two convolutions, unless they fit the input already."""
        if self.in_channels != x.shape[1]:
            self._create(x.shape[1])

    def forward(self, x: Tensor) -> Tensor:
        """Apply both convolutions."""
        return self.point_conv(self.depthwise_conv(x))


class BatchNorm2d(Weighted):
    """Normalises each channel: by the batch's statistics in training, and by running statistics otherwise.

    Its parameters, `scale` and `bias`, stay float32 beside float16 inputs.

    Args:
        num_features: The number of channels. If it is given, the parameters exist at once.
        momentum: The weight of each new batch in the running statistics.

    Shapes:
        input, output: `(batch, channels, height, width)`.

    Example:
        >>> from singa import layer, tensor
        >>> norm = layer.BatchNorm2d()
        >>> norm(tensor.ones((2, 3, 4, 4))).shape, norm.running_mean.shape
        ((2, 3, 4, 4), (3,))
    """

    _parameters, _statistics = ("scale", "bias"), ("running_mean", "running_var")

    def __init__(self, num_features: int | None = None, momentum: float = 0.9) -> None:
        super().__init__()
        require(0 <= momentum <= 1, f"momentum must be between 0 and 1, not {momentum}.")
        self.channels, self.momentum = num_features, momentum
        if num_features is not None:
            self._create(num_features)

    def _create(self, channels: int) -> None:
        self.channels = channels
        self.scale, self.bias = parameter([channels]).set_value(1), parameter([channels])
        self.running_mean, self.running_var = zeros([channels]), ones([channels])
        self.running_mean.requires_grad = self.running_var.requires_grad = False

    def initialize(self, x: Tensor) -> None:
        """Make the parameters, unless they fit the input already."""
        self.handle = singa_wrap.BatchNormHandle(self.momentum, x.data)
        if self.channels != x.shape[1]:
            self._create(x.shape[1])

    def forward(self, x: Tensor) -> Tensor:
        """Normalise along axis 1."""
        require(x.shape[1:2] == (self.channels,), f"this layer takes {self.channels} channels, not shape {x.shape}.")
        self._follow(x)
        handle = singa_wrap.BatchNormHandle(self.momentum, x.data)
        return autograd.batchnorm_2d(handle, x, self.scale, self.bias, self.running_mean, self.running_var)


class Pooling2d(_Windowed):
    """Takes the maximum or the average of each window, leaving padding out. The stride defaults to the kernel."""

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        is_max: bool = True,
        pad_mode: str = "NOTSET",
    ) -> None:
        super().__init__()
        self._set_window(kernel_size, kernel_size if stride is None else stride, padding, pad_mode)
        self.is_max = is_max

    def _handle_for(self, x: Tensor) -> tuple[singa_wrap.PoolingHandle, Shape]:
        padding, odd = self._padding_for(x)
        return singa_wrap.PoolingHandle(x.data, self.kernel_size, self.stride, padding, self.is_max), odd

    def initialize(self, x: Tensor) -> None:
        """Make the handle."""
        self.handle = self._handle_for(x)[0]

    def forward(self, x: Tensor) -> Tensor:
        """Pool images of any size."""
        handle, odd = self._handle_for(x)
        return autograd.pooling_2d(handle, x, odd)


class MaxPool2d(Pooling2d):
    """Takes the maximum of each window of an image, channel by channel.

    Args:
        kernel_size: The size of a window: one number, or `(height, width)`.
        stride: The step from one window to the next. The default is `kernel_size`.
        padding: How far windows may reach beyond each edge. Four numbers are `(top, bottom, left, right)`.
        pad_mode: `"SAME_UPPER"` and `"SAME_LOWER"` choose the padding so that a stride of 1 keeps the image's size.

    Shapes:
        input: `(batch, channels, height, width)`.
        output: `(batch, channels, new height, new width)`.

    Example:
        >>> from singa import layer, tensor
        >>> layer.MaxPool2d(2)(tensor.ones((1, 3, 8, 6))).shape
        (1, 3, 4, 3)
    """

    def __init__(
        self, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0, pad_mode: str = "NOTSET"
    ) -> None:
        super().__init__(kernel_size, stride, padding, True, pad_mode)


class AvgPool2d(Pooling2d):
    """Takes the average of each window."""

    def __init__(
        self, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0, pad_mode: str = "NOTSET"
    ) -> None:
        super().__init__(kernel_size, stride, padding, False, pad_mode)


class MaxPool1d(Pooling2d):
    """Takes maxima along the last of four axes."""

    def __init__(self, kernel_size: int, stride: int | None = None, padding: int = 0, pad_mode: str = "NOTSET") -> None:
        super().__init__((1, kernel_size), (1, stride or kernel_size), (0, padding), True, pad_mode)


class AvgPool1d(Pooling2d):
    """Takes averages along the last of four axes."""

    def __init__(self, kernel_size: int, stride: int | None = None, padding: int = 0, pad_mode: str = "NOTSET") -> None:
        super().__init__((1, kernel_size), (1, stride or kernel_size), (0, padding), False, pad_mode)
