"""Pooling layers."""

from typing import Any

from mxnet._kinds import classic_code
from mxnet.gluon.block import HybridBlock
from mxnet.gluon.nn._windows import Sizes, per_axis, window


class _Pooling(HybridBlock):
    """Windows are `strides` apart, by default their own size. With `ceil_mode`, the last may overhang the input."""

    def __init__(
        self,
        pool_size: Any,
        strides: Sizes | None,
        padding: Sizes,
        ceil_mode: bool,
        global_pool: bool,
        pool_type: str,
        layout: str,
        count_include_pad: bool | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._kwargs = {
            "kernel": pool_size,
            "stride": pool_size if strides is None else per_axis(strides, len(pool_size)),
            "pad": per_axis(padding, len(pool_size)),
            "global_pool": global_pool,
            "pool_type": pool_type,
            "layout": layout,
            "pooling_convention": "full" if ceil_mode else "valid",
            **({} if count_include_pad is None else {"count_include_pad": count_include_pad}),
        }

    def __repr__(self) -> str:
        held = self._kwargs
        shown = {"size": held["kernel"], "stride": held["stride"], "padding": held["pad"]}
        shown["ceil_mode"] = held["pooling_convention"] == "full"
        shown |= {key: held.get(key) for key in ("global_pool", "pool_type", "layout")}
        return f"{type(self).__name__}({', '.join(f'{key}={value}' for key, value in shown.items())})"

    @classic_code
    def hybrid_forward(self, F: Any, x: Any) -> Any:
        """Apply the layer."""
        return F.Pooling(x, **self._kwargs, name="fwd")

    def _alias(self) -> str:
        return "pool"


class MaxPool1D(_Pooling):
    """The maximum of each window of sequences."""

    def __init__(
        self,
        pool_size: Sizes = 2,
        strides: Sizes | None = None,
        padding: Sizes = 0,
        layout: str = "NCW",
        ceil_mode: bool = False,
        **kwargs: Any,
    ) -> None:
        size = window("pool_size", pool_size, layout, "NCW", "NWC")
        super().__init__(size, strides, padding, ceil_mode, False, "max", layout, **kwargs)


class MaxPool2D(_Pooling):
    """Takes the maximum of each window of an image, channel by channel.

    Args:
        pool_size: The size of a window: one number, or `(height, width)`.
        strides: The step from one window to the next. The default is `pool_size`.
        padding: How far windows may reach beyond each edge.
        layout: `"NCHW"`, or `"NHWC"` for channels last.
        ceil_mode: Whether the output's size is rounded up, so that a last window may overhang the input.
        **kwargs: `prefix` and `params`, as for any `Block`.

    Shapes:
        input: `(batch, channels, height, width)` in the default layout.
        output: The same axes. The height and the width each become `(size + 2 * padding - pool_size) // strides + 1`.

    Example:
        >>> from mxnet import nd
        >>> from mxnet.gluon import nn
        >>> nn.MaxPool2D(2)(nd.array([[[[1, 2, 5, 0], [3, 4, 1, 1]]]])).asnumpy().tolist()
        [[[[4.0, 5.0]]]]
    """

    def __init__(
        self,
        pool_size: Sizes = (2, 2),
        strides: Sizes | None = None,
        padding: Sizes = 0,
        layout: str = "NCHW",
        ceil_mode: bool = False,
        **kwargs: Any,
    ) -> None:
        size = window("pool_size", pool_size, layout, "NCHW", "NHWC")
        super().__init__(size, strides, padding, ceil_mode, False, "max", layout, **kwargs)


class MaxPool3D(_Pooling):
    """The maximum of each window of volumes."""

    def __init__(
        self,
        pool_size: Sizes = (2, 2, 2),
        strides: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        layout: str = "NCDHW",
        **kwargs: Any,
    ) -> None:
        size = window("pool_size", pool_size, layout, "NCDHW", "NDHWC")
        super().__init__(size, strides, padding, ceil_mode, False, "max", layout, **kwargs)


class AvgPool1D(_Pooling):
    """The mean of each window of sequences."""

    def __init__(
        self,
        pool_size: Sizes = 2,
        strides: Sizes | None = None,
        padding: Sizes = 0,
        layout: str = "NCW",
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        **kwargs: Any,
    ) -> None:
        size = window("pool_size", pool_size, layout, "NCW", "NWC")
        super().__init__(size, strides, padding, ceil_mode, False, "avg", layout, count_include_pad, **kwargs)


class AvgPool2D(_Pooling):
    """Takes the mean of each window of an image, channel by channel.

    Args:
        pool_size: The size of a window: one number, or `(height, width)`.
        strides: The step from one window to the next. The default is `pool_size`.
        padding: How far windows may reach beyond each edge.
        ceil_mode: Whether the output's size is rounded up, so that a last window may overhang the input.
        layout: `"NCHW"`, or `"NHWC"` for channels last.
        count_include_pad: Whether padding counts as zeros in the mean. Otherwise it is left out.
        **kwargs: `prefix` and `params`, as for any `Block`.

    Shapes:
        input: `(batch, channels, height, width)` in the default layout.
        output: The same axes. The height and the width each become `(size + 2 * padding - pool_size) // strides + 1`.

    Example:
        >>> from mxnet import nd
        >>> from mxnet.gluon import nn
        >>> nn.AvgPool2D(2)(nd.array([[[[1, 2, 5, 1], [3, 4, 1, 1]]]])).asnumpy().tolist()
        [[[[2.5, 2.0]]]]
    """

    def __init__(
        self,
        pool_size: Sizes = (2, 2),
        strides: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        layout: str = "NCHW",
        count_include_pad: bool = True,
        **kwargs: Any,
    ) -> None:
        size = window("pool_size", pool_size, layout, "NCHW", "NHWC")
        super().__init__(size, strides, padding, ceil_mode, False, "avg", layout, count_include_pad, **kwargs)


class AvgPool3D(_Pooling):
    """The mean of each window of volumes."""

    def __init__(
        self,
        pool_size: Sizes = (2, 2, 2),
        strides: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        layout: str = "NCDHW",
        count_include_pad: bool = True,
        **kwargs: Any,
    ) -> None:
        size = window("pool_size", pool_size, layout, "NCDHW", "NDHWC")
        super().__init__(size, strides, padding, ceil_mode, False, "avg", layout, count_include_pad, **kwargs)


class _GlobalPooling(_Pooling):
    def __init__(self, pool_type: str, layout: str, *layouts: str, **kwargs: Any) -> None:
        super().__init__(window("pool_size", 1, layout, *layouts), None, 0, True, True, pool_type, layout, **kwargs)


class GlobalMaxPool1D(_GlobalPooling):
    """The maximum of each channel of sequences."""

    def __init__(self, layout: str = "NCW", **kwargs: Any) -> None:
        super().__init__("max", layout, "NCW", "NWC", **kwargs)


class GlobalMaxPool2D(_GlobalPooling):
    """The maximum of each channel of images."""

    def __init__(self, layout: str = "NCHW", **kwargs: Any) -> None:
        super().__init__("max", layout, "NCHW", "NHWC", **kwargs)


class GlobalMaxPool3D(_GlobalPooling):
    """The maximum of each channel of volumes."""

    def __init__(self, layout: str = "NCDHW", **kwargs: Any) -> None:
        super().__init__("max", layout, "NCDHW", "NDHWC", **kwargs)


class GlobalAvgPool1D(_GlobalPooling):
    """The mean of each channel of sequences."""

    def __init__(self, layout: str = "NCW", **kwargs: Any) -> None:
        super().__init__("avg", layout, "NCW", "NWC", **kwargs)


class GlobalAvgPool2D(_GlobalPooling):
    """Takes the mean of each channel of an image, whatever its size.

    Args:
        layout: `"NCHW"`, or `"NHWC"` for channels last.
        **kwargs: `prefix` and `params`, as for any `Block`.

    Shapes:
        input: `(batch, channels, height, width)` in the default layout.
        output: `(batch, channels, 1, 1)`.

    Example:
        >>> from mxnet import nd
        >>> from mxnet.gluon import nn
        >>> nn.GlobalAvgPool2D()(nd.ones((2, 8, 7, 5))).shape
        (2, 8, 1, 1)
    """

    def __init__(self, layout: str = "NCHW", **kwargs: Any) -> None:
        super().__init__("avg", layout, "NCHW", "NHWC", **kwargs)


class GlobalAvgPool3D(_GlobalPooling):
    """The mean of each channel of volumes."""

    def __init__(self, layout: str = "NCDHW", **kwargs: Any) -> None:
        super().__init__("avg", layout, "NCDHW", "NDHWC", **kwargs)
