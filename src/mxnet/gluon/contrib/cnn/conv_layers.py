"""Deformable convolutions, which learn where their windows read."""

import math
from typing import Any

from mxnet._kinds import classic_code
from mxnet.gluon.block import HybridBlock
from mxnet.gluon.nn._windows import Sizes, describe, per_axis, window
from mxnet.gluon.nn.activations import _activation_of
from mxnet.gluon.parameter import Parameter, ParameterDict

__all__ = ["DeformableConvolution", "ModulatedDeformableConvolution"]


class _Deformable(HybridBlock):
    """A plain convolution that predicts `per_place` values for each place in a window, and a deformable one."""

    deformable_conv_weight: Parameter
    act: HybridBlock | None
    _kwargs_offset: dict[str, Any]

    def _configure(
        self,
        per_place: int,
        channels: int,
        kernel_size: Sizes,
        spacing: dict[str, Sizes],
        groups: int,
        num_deformable_group: int,
        layout: str,
        in_channels: int,
        op_name: str,
        adj: Sizes | None,
    ) -> None:
        self._channels, self._in_channels, self._op_name = channels, in_channels, op_name
        kernel = window("kernel_size", kernel_size, layout, "NCHW", "NHWC")
        shared: dict[str, Any] = {"kernel": kernel, **{key: per_axis(sizes, 2) for key, sizes in spacing.items()}}
        shared |= {"num_group": groups, "layout": layout, **({"adj": adj} if adj else {})}
        self._kwargs_offset = shared | {"num_filter": per_place * num_deformable_group * math.prod(kernel)}
        self._kwargs_deformable_conv = shared | {"num_filter": channels, "num_deformable_group": num_deformable_group}

    def _parameters(
        self, name: str, attrs: dict[str, Any], use_bias: bool, weight_initializer: Any, bias_initializer: Any
    ) -> tuple[Parameter, Parameter | None]:
        """Make the weight and the bias of one of the two convolutions."""
        attrs["no_bias"] = not use_bias
        filters, depth, kernel = attrs["num_filter"], self._in_channels // attrs["num_group"], attrs["kernel"]
        shape = (filters, depth, *kernel) if attrs["layout"] == "NCHW" else (filters, *kernel, depth)
        weight = self.params.get(f"{name}_weight", shape=shape, init=weight_initializer, allow_deferred_init=True)
        if not use_bias:
            return weight, None
        bias = self.params.get(f"{name}_bias", shape=(filters,), init=bias_initializer, allow_deferred_init=True)
        return weight, bias

    def _deformation(self, F: Any, predicted: Any) -> list[Any]:
        """Return the inputs that tell the operator where and how to read."""
        return [predicted]

    @classic_code
    def hybrid_forward(
        self,
        F: Any,
        x: Any,
        offset_weight: Any,
        deformable_conv_weight: Any,
        offset_bias: Any = None,
        deformable_conv_bias: Any = None,
    ) -> Any:
        """Apply the layer."""
        predicted = F.Convolution(x, offset_weight, offset_bias, cudnn_off=True, **self._kwargs_offset)
        inputs = x, *self._deformation(F, predicted), deformable_conv_weight, deformable_conv_bias
        y = getattr(F.contrib, self._op_name)(*inputs, **self._kwargs_deformable_conv, name="fwd")
        return y if self.act is None else self.act(y)

    def __repr__(self) -> str:
        return describe(self, self._kwargs_deformable_conv, self.deformable_conv_weight.shape, self.act)


class DeformableConvolution(_Deformable):
    """A 2-D convolution in which each place of each window is moved by offsets that a second convolution predicts."""

    def __init__(
        self,
        channels: int,
        kernel_size: Sizes = (1, 1),
        strides: Sizes = (1, 1),
        padding: Sizes = (0, 0),
        dilation: Sizes = (1, 1),
        groups: int = 1,
        num_deformable_group: int = 1,
        layout: str = "NCHW",
        use_bias: bool = True,
        in_channels: int = 0,
        activation: str | None = None,
        weight_initializer: Any = None,
        bias_initializer: Any = "zeros",
        offset_weight_initializer: Any = "zeros",
        offset_bias_initializer: Any = "zeros",
        offset_use_bias: bool = True,
        op_name: str = "DeformableConvolution",
        adj: Sizes | None = None,
        prefix: str | None = None,
        params: ParameterDict | None = None,
    ) -> None:
        super().__init__(prefix, params)
        spacing = {"stride": strides, "dilate": dilation, "pad": padding}
        self._configure(
            2, channels, kernel_size, spacing, groups, num_deformable_group, layout, in_channels, op_name, adj
        )
        self.offset_weight, self.offset_bias = self._parameters(
            "offset", self._kwargs_offset, offset_use_bias, offset_weight_initializer, offset_bias_initializer
        )
        self.deformable_conv_weight, self.deformable_conv_bias = self._parameters(
            "deformable_conv", self._kwargs_deformable_conv, use_bias, weight_initializer, bias_initializer
        )
        self.act = _activation_of(self, activation)

    def _alias(self) -> str:
        return "deformable_conv"


class ModulatedDeformableConvolution(_Deformable):
    """A deformable convolution that also predicts a factor from 0 to 2 for each value that it reads."""

    def __init__(
        self,
        channels: int,
        kernel_size: Sizes = (1, 1),
        strides: Sizes = (1, 1),
        padding: Sizes = (0, 0),
        dilation: Sizes = (1, 1),
        groups: int = 1,
        num_deformable_group: int = 1,
        layout: str = "NCHW",
        use_bias: bool = True,
        in_channels: int = 0,
        activation: str | None = None,
        weight_initializer: Any = None,
        bias_initializer: Any = "zeros",
        offset_weight_initializer: Any = "zeros",
        offset_bias_initializer: Any = "zeros",
        offset_use_bias: bool = True,
        op_name: str = "ModulatedDeformableConvolution",
        adj: Sizes | None = None,
        prefix: str | None = None,
        params: ParameterDict | None = None,
    ) -> None:
        super().__init__(prefix, params)
        spacing = {"stride": strides, "dilate": dilation, "pad": padding}
        self._configure(
            3, channels, kernel_size, spacing, groups, num_deformable_group, layout, in_channels, op_name, adj
        )
        self.offset_split_index = self._kwargs_offset["num_filter"] // 3 * 2
        self.deformable_conv_weight, self.deformable_conv_bias = self._parameters(
            "deformable_conv", self._kwargs_deformable_conv, use_bias, weight_initializer, bias_initializer
        )
        self.offset_weight, self.offset_bias = self._parameters(
            "offset", self._kwargs_offset, offset_use_bias, offset_weight_initializer, offset_bias_initializer
        )
        self.act = _activation_of(self, activation)

    def _deformation(self, F: Any, predicted: Any) -> list[Any]:
        axis, split = self._kwargs_offset["layout"].index("C"), self.offset_split_index
        offset = F.slice_axis(predicted, axis=axis, begin=0, end=split)
        return [offset, F.sigmoid(F.slice_axis(predicted, axis=axis, begin=split, end=None)) * 2]

    def _alias(self) -> str:
        return "modulated_deformable_conv"
