"""Convolutions, pools and padding."""

from collections.abc import Sized
from typing import Any

from mxnet import symbol
from mxnet._kinds import classic_code
from mxnet._naming import adopt as _adopt
from mxnet.gluon.block import HybridBlock
from mxnet.gluon.nn import _pooling
from mxnet.gluon.nn._pooling import (
    AvgPool1D,
    AvgPool2D,
    AvgPool3D,
    GlobalAvgPool1D,
    GlobalAvgPool2D,
    GlobalAvgPool3D,
    GlobalMaxPool1D,
    GlobalMaxPool2D,
    GlobalMaxPool3D,
    MaxPool1D,
    MaxPool2D,
    MaxPool3D,
    _Pooling,
)
from mxnet.gluon.nn._windows import Sizes, describe, exactly, per_axis, window
from mxnet.gluon.nn.activations import _activation_of
from mxnet.gluon.parameter import ParameterDict
from mxnet.util import np_shape

__all__ = [
    "AvgPool1D",
    "AvgPool2D",
    "AvgPool3D",
    "Conv1D",
    "Conv1DTranspose",
    "Conv2D",
    "Conv2DTranspose",
    "Conv3D",
    "Conv3DTranspose",
    "GlobalAvgPool1D",
    "GlobalAvgPool2D",
    "GlobalAvgPool3D",
    "GlobalMaxPool1D",
    "GlobalMaxPool2D",
    "GlobalMaxPool3D",
    "MaxPool1D",
    "MaxPool2D",
    "MaxPool3D",
    "ReflectionPad2D",
]

_adopt(__name__, _Pooling, *[getattr(_pooling, name) for name in __all__ if "Pool" in name])


def _infer_weight_shape(op_name: str, data_shape: Any, kwargs: dict[str, Any]) -> list[tuple[int, ...]]:
    """Return the shapes of an operator's inputs, as far as they follow from its data's."""
    return getattr(symbol, op_name)(symbol.var("data", shape=data_shape), **kwargs).infer_shape_partial()[0]


class _Conv(HybridBlock):
    """A convolution to `channels` channels, or with `op_name="Deconvolution"` its transpose."""

    def __init__(
        self,
        channels: int,
        kernel_size: Any,
        strides: Sizes,
        padding: Sizes,
        dilation: Sizes,
        groups: int,
        layout: str,
        in_channels: int = 0,
        activation: str | None = None,
        use_bias: bool = True,
        weight_initializer: Any = None,
        bias_initializer: Any = "zeros",
        op_name: str = "Convolution",
        adj: Sizes | None = None,
        prefix: str | None = None,
        params: ParameterDict | None = None,
    ) -> None:
        super().__init__(prefix, params)
        self._channels, self._in_channels, self._op_name = channels, in_channels, op_name
        spacing = {"stride": strides, "dilate": dilation, "pad": padding}
        self._kwargs = {
            "kernel": kernel_size,
            **{key: per_axis(sizes, len(kernel_size)) for key, sizes in spacing.items()},
            "num_filter": channels,
            "num_group": groups,
            "no_bias": not use_bias,
            "layout": layout,
            **({} if adj is None else {"adj": adj}),
        }
        data_shape = tuple(max(in_channels, 0) if axis == "C" else 0 for axis in layout)
        with self.name_scope(), np_shape(False):  # For a layer, 0 means unknown in either mode.
            weight_shape = _infer_weight_shape(op_name, data_shape, self._kwargs)[1]
        self.weight = self.params.get("weight", shape=weight_shape, init=weight_initializer, allow_deferred_init=True)
        self.bias = None
        if use_bias:
            self.bias = self.params.get("bias", shape=(channels,), init=bias_initializer, allow_deferred_init=True)
        self.act = _activation_of(self, activation)

    def __repr__(self) -> str:
        return describe(self, self._kwargs, self.weight.shape, self.act)

    @classic_code
    def hybrid_forward(self, F: Any, x: Any, weight: Any, bias: Any = None) -> Any:
        """Apply the layer."""
        y = getattr(F, self._op_name)(x, weight, bias, **self._kwargs, name="fwd")
        return y if self.act is None else self.act(y)

    def _alias(self) -> str:
        return "conv"


class Conv1D(_Conv):
    """A convolution over sequences.

    Args:
        channels: The number of output channels.
        kernel_size: The length of the kernel.
        strides: The step from one window to the next.
        padding: How many zeros are added at both ends of each spatial axis.
        dilation: The distance between the kernel's elements.
        groups: Into how many independent groups the input and output channels are split. As many groups as input
            channels make a depthwise convolution.
        layout: Must be `"NCW"`: batch, channels, width.
        activation: The name of an `Activation` to apply to the output, such as `"relu"`. By default there is none.
        use_bias: Whether to add a learnt bias.
        weight_initializer: The weight's initializer, or its name. The default is the one that is given to `initialize`.
        bias_initializer: The bias's initializer, or its name.
        in_channels: The number of input channels. If it is 0, the first batch decides it.
        **kwargs: `prefix` and `params`, as for any `Block`.

    Shapes:
        input: `(batch, in_channels, width)`.
        output: `(batch, channels, (width + 2 * padding - dilation * (kernel_size - 1) - 1) // strides + 1)`.
        weight: `(channels, in_channels / groups, kernel_size)`.

    Example:
        >>> from mxnet import nd
        >>> from mxnet.gluon import nn
        >>> conv = nn.Conv1D(8, kernel_size=3)
        >>> conv.initialize()
        >>> conv(nd.ones((2, 4, 10))).shape
        (2, 8, 8)
    """

    def __init__(
        self,
        channels: int,
        kernel_size: Sizes,
        strides: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        layout: str = "NCW",
        activation: str | None = None,
        use_bias: bool = True,
        weight_initializer: Any = None,
        bias_initializer: Any = "zeros",
        in_channels: int = 0,
        **kwargs: Any,
    ) -> None:
        kernel = window("kernel_size", kernel_size, layout, "NCW")
        geometry = channels, kernel, strides, padding, dilation, groups, layout, in_channels
        super().__init__(*geometry, activation, use_bias, weight_initializer, bias_initializer, **kwargs)


class Conv2D(_Conv):
    """A convolution over images.

    `kernel_size`, `strides`, `padding` and `dilation` are each one number, or a pair `(height, width)`.

    Args:
        channels: The number of output channels.
        kernel_size: The size of the kernel.
        strides: The step from one window to the next.
        padding: How many zeros are added at both ends of each spatial axis.
        dilation: The distance between the kernel's elements.
        groups: Into how many independent groups the input and output channels are split. As many groups as input
            channels make a depthwise convolution.
        layout: `"NCHW"`, or `"NHWC"` for channels last.
        activation: The name of an `Activation` to apply to the output, such as `"relu"`. By default there is none.
        use_bias: Whether to add a learnt bias.
        weight_initializer: The weight's initializer, or its name. The default is the one that is given to `initialize`.
        bias_initializer: The bias's initializer, or its name.
        in_channels: The number of input channels. If it is 0, the first batch decides it.
        **kwargs: `prefix` and `params`, as for any `Block`.

    Shapes:
        input: `(batch, in_channels, height, width)` in the default layout.
        output: `(batch, channels, new height, new width)`. Each size becomes
            `(size + 2 * padding - dilation * (kernel_size - 1) - 1) // strides + 1`.
        weight: `(channels, in_channels / groups, kernel height, kernel width)`.

    Example:
        >>> from mxnet import nd
        >>> from mxnet.gluon import nn
        >>> conv = nn.Conv2D(16, kernel_size=3, strides=2, padding=1)
        >>> conv.initialize()
        >>> conv(nd.ones((2, 3, 32, 32))).shape
        (2, 16, 16, 16)
        >>> conv.weight.shape
        (16, 3, 3, 3)
    """

    def __init__(
        self,
        channels: int,
        kernel_size: Sizes,
        strides: Sizes = (1, 1),
        padding: Sizes = (0, 0),
        dilation: Sizes = (1, 1),
        groups: int = 1,
        layout: str = "NCHW",
        activation: str | None = None,
        use_bias: bool = True,
        weight_initializer: Any = None,
        bias_initializer: Any = "zeros",
        in_channels: int = 0,
        **kwargs: Any,
    ) -> None:
        kernel = window("kernel_size", kernel_size, layout, "NCHW", "NHWC")
        geometry = channels, kernel, strides, padding, dilation, groups, layout, in_channels
        super().__init__(*geometry, activation, use_bias, weight_initializer, bias_initializer, **kwargs)


class Conv3D(_Conv):
    """A convolution over volumes. If `in_channels` is 0, the first batch decides it."""

    def __init__(
        self,
        channels: int,
        kernel_size: Sizes,
        strides: Sizes = (1, 1, 1),
        padding: Sizes = (0, 0, 0),
        dilation: Sizes = (1, 1, 1),
        groups: int = 1,
        layout: str = "NCDHW",
        activation: str | None = None,
        use_bias: bool = True,
        weight_initializer: Any = None,
        bias_initializer: Any = "zeros",
        in_channels: int = 0,
        **kwargs: Any,
    ) -> None:
        kernel = window("kernel_size", kernel_size, layout, "NCDHW", "NDHWC")
        geometry = channels, kernel, strides, padding, dilation, groups, layout, in_channels
        super().__init__(*geometry, activation, use_bias, weight_initializer, bias_initializer, **kwargs)


class Conv1DTranspose(_Conv):
    """The transpose of a `Conv1D`. `output_padding` lengthens the far side of the output."""

    def __init__(
        self,
        channels: int,
        kernel_size: Sizes,
        strides: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        layout: str = "NCW",
        activation: str | None = None,
        use_bias: bool = True,
        weight_initializer: Any = None,
        bias_initializer: Any = "zeros",
        in_channels: int = 0,
        **kwargs: Any,
    ) -> None:
        kernel = window("kernel_size", kernel_size, layout, "NCW")
        self.outpad = exactly("output_padding", output_padding, 1)
        kwargs = {"op_name": "Deconvolution", "adj": self.outpad} | kwargs
        geometry = channels, kernel, strides, padding, dilation, groups, layout, in_channels
        super().__init__(*geometry, activation, use_bias, weight_initializer, bias_initializer, **kwargs)


class Conv2DTranspose(_Conv):
    """A transposed convolution over images, also called a deconvolution. It is mostly used to upsample.

    `kernel_size`, `strides`, `padding`, `output_padding` and `dilation` are each one number, or a pair
    `(height, width)`.

    Args:
        channels: The number of output channels.
        kernel_size: The size of the kernel.
        strides: How far apart neighbouring input pixels land in the output.
        padding: How much is cut from both ends of each spatial axis of the output.
        output_padding: How much is added to the bottom and the right of the output.
        dilation: The distance between the kernel's elements.
        groups: Into how many independent groups the input and output channels are split.
        layout: `"NCHW"`, or `"NHWC"` for channels last.
        activation: The name of an `Activation` to apply to the output, such as `"relu"`. By default there is none.
        use_bias: Whether to add a learnt bias.
        weight_initializer: The weight's initializer, or its name. The default is the one that is given to `initialize`.
        bias_initializer: The bias's initializer, or its name.
        in_channels: The number of input channels. If it is 0, the first batch decides it.
        **kwargs: `prefix` and `params`, as for any `Block`.

    Shapes:
        input: `(batch, in_channels, height, width)` in the default layout.
        output: `(batch, channels, new height, new width)`. Each size becomes `(size - 1) * strides - 2 * padding +
            dilation * (kernel_size - 1) + 1 + output_padding`.
        weight: `(in_channels, channels / groups, kernel height, kernel width)`.

    Example:
        >>> from mxnet import nd
        >>> from mxnet.gluon import nn
        >>> upsample = nn.Conv2DTranspose(3, kernel_size=4, strides=2, padding=1)
        >>> upsample.initialize()
        >>> upsample(nd.ones((1, 8, 5, 5))).shape, upsample.weight.shape
        ((1, 3, 10, 10), (8, 3, 4, 4))
    """

    def __init__(
        self,
        channels: int,
        kernel_size: Sizes,
        strides: Sizes = (1, 1),
        padding: Sizes = (0, 0),
        output_padding: Sizes = (0, 0),
        dilation: Sizes = (1, 1),
        groups: int = 1,
        layout: str = "NCHW",
        activation: str | None = None,
        use_bias: bool = True,
        weight_initializer: Any = None,
        bias_initializer: Any = "zeros",
        in_channels: int = 0,
        **kwargs: Any,
    ) -> None:
        kernel = window("kernel_size", kernel_size, layout, "NCHW", "NHWC")
        self.outpad = exactly("output_padding", output_padding, 2)
        kwargs = {"op_name": "Deconvolution", "adj": self.outpad} | kwargs
        geometry = channels, kernel, strides, padding, dilation, groups, layout, in_channels
        super().__init__(*geometry, activation, use_bias, weight_initializer, bias_initializer, **kwargs)


class Conv3DTranspose(_Conv):
    """The transpose of a `Conv3D`. `output_padding` lengthens the far side of the output."""

    def __init__(
        self,
        channels: int,
        kernel_size: Sizes,
        strides: Sizes = (1, 1, 1),
        padding: Sizes = (0, 0, 0),
        output_padding: Sizes = (0, 0, 0),
        dilation: Sizes = (1, 1, 1),
        groups: int = 1,
        layout: str = "NCDHW",
        activation: str | None = None,
        use_bias: bool = True,
        weight_initializer: Any = None,
        bias_initializer: Any = "zeros",
        in_channels: int = 0,
        **kwargs: Any,
    ) -> None:
        kernel = window("kernel_size", kernel_size, layout, "NCDHW", "NDHWC")
        self.outpad = exactly("output_padding", output_padding, 3)
        kwargs = {"op_name": "Deconvolution", "adj": self.outpad} | kwargs
        geometry = channels, kernel, strides, padding, dilation, groups, layout, in_channels
        super().__init__(*geometry, activation, use_bias, weight_initializer, bias_initializer, **kwargs)


class ReflectionPad2D(HybridBlock):
    """Pads images with their mirror images: by one width all round, or by a pair for each of the four axes."""

    def __init__(self, padding: Sizes = 0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        # One width is for both ends of the rows and the columns, and not for the batch or the channels.
        widths = padding if isinstance(padding, Sized) else (0,) * 4 + (padding,) * 4
        self._padding = exactly("padding", widths, 8)

    @classic_code
    def hybrid_forward(self, F: Any, x: Any) -> Any:
        """Apply the layer."""
        return F.pad(x, pad_width=self._padding, mode="reflect")
