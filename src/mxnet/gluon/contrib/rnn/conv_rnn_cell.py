"""Recurrent cells whose gates are convolutions (Shi et al., 2015).

`input_shape` is that of one step of one sample. `h2h_kernel` must be odd, so that padding keeps the state's size.
"""

from collections.abc import Sequence
from typing import Any

from mxnet import _recurrence
from mxnet._pickled import from_mxnet
from mxnet.gluon.nn._windows import Sizes, exactly
from mxnet.gluon.parameter import ParameterDict
from mxnet.gluon.rnn import _base

__all__ = [
    "Conv1DGRUCell",
    "Conv1DLSTMCell",
    "Conv1DRNNCell",
    "Conv2DGRUCell",
    "Conv2DLSTMCell",
    "Conv2DRNNCell",
    "Conv3DGRUCell",
    "Conv3DLSTMCell",
    "Conv3DRNNCell",
]


class _BaseConvRNNCell(_base.WeightedCell):
    def __init__(
        self,
        input_shape: Sequence[int],
        hidden_channels: int,
        i2h_kernel: Sizes,
        h2h_kernel: Sizes,
        i2h_pad: Sizes,
        i2h_dilate: Sizes,
        h2h_dilate: Sizes,
        i2h_weight_initializer: Any,
        h2h_weight_initializer: Any,
        i2h_bias_initializer: Any,
        h2h_bias_initializer: Any,
        dims: int,
        conv_layout: str,
        activation: Any,
        prefix: str | None = None,
        params: ParameterDict | None = None,
    ) -> None:
        super().__init__(prefix=prefix, params=params)
        if len(input_shape) != dims + 1 or len(conv_layout) != dims + 2:
            raise AssertionError(f"input_shape {input_shape} and layout {conv_layout!r} need {dims} spatial axes.")
        self._hidden_channels, self._input_shape, self._activation = hidden_channels, input_shape, activation
        self._conv_layout, self._channel_axis = conv_layout, conv_layout.index("C")

        def window(source: str, **settings: Sizes) -> dict[str, Any]:
            return {key: tuple(exactly(f"{source}_{key}", sizes, dims)) for key, sizes in settings.items()}

        def with_channels(sizes: Sequence[int], channels: int) -> tuple[int, ...]:
            return (*sizes[: self._channel_axis - 1], channels, *sizes[self._channel_axis - 1 :])

        i2h = window("i2h", kernel=i2h_kernel, pad=i2h_pad, dilate=i2h_dilate)
        h2h = window("h2h", kernel=h2h_kernel, dilate=h2h_dilate)
        self._windows = {"i2h": i2h, "h2h": h2h | {"pad": _recurrence.same_padding(**h2h)}}
        space = list(input_shape)
        in_channels, rows = space.pop(self._channel_axis - 1), self._gates * hidden_channels
        axes = zip(space, *i2h.values(), strict=True)
        space = [size and size + 2 * pad - dilate * (kernel - 1) for size, kernel, pad, dilate in axes]
        self._state_shape = with_channels(space, hidden_channels)
        self._add_parameters(
            i2h_weight=((rows, *with_channels(i2h["kernel"], in_channels)), i2h_weight_initializer),
            h2h_weight=((rows, *with_channels(h2h["kernel"], hidden_channels)), h2h_weight_initializer),
            i2h_bias=((rows,), i2h_bias_initializer),
            h2h_bias=((rows,), h2h_bias_initializer),
        )

    _windows = from_mxnet(_recurrence.pickled_windows)

    def __repr__(self) -> str:
        sizes = _base.mapping(self.i2h_weight.shape[self._channel_axis], self.i2h_weight.shape[0])
        return f"{type(self).__name__}({sizes}, {self._activation}, {self._conv_layout})"

    def state_info(self, batch_size: int = 0) -> _base.StateInfo:
        """Return the `shape` and the `__layout__` of each state."""
        shape = (batch_size, *self._state_shape)
        return [{"shape": shape, "__layout__": self._conv_layout} for _ in range(self._states)]

    def _share(self, F: Any, source: str, *operands: Any, name: str) -> Any:
        rows = self._gates * self._hidden_channels
        return F.Convolution(*operands, num_filter=rows, layout=self._conv_layout, name=name, **self._windows[source])


class _ConvRNNCell(_BaseConvRNNCell):
    _kind, _gates, _step = "conv_rnn", 1, staticmethod(_recurrence.simple_step)


class _ConvLSTMCell(_BaseConvRNNCell):
    _kind, _gates, _states, _step = "conv_lstm", 4, 2, staticmethod(_recurrence.lstm_step)


class _ConvGRUCell(_BaseConvRNNCell):
    _kind, _gates, _step = "conv_gru", 3, staticmethod(_recurrence.gru_step)


class _Over1D(_BaseConvRNNCell):
    def __init__(
        self,
        input_shape: Sequence[int],
        hidden_channels: int,
        i2h_kernel: Sizes,
        h2h_kernel: Sizes,
        i2h_pad: Sizes = (0,),
        i2h_dilate: Sizes = (1,),
        h2h_dilate: Sizes = (1,),
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        conv_layout: str = "NCW",
        activation: Any = "tanh",
        prefix: str | None = None,
        params: ParameterDict | None = None,
    ) -> None:
        shape = input_shape, hidden_channels, i2h_kernel, h2h_kernel, i2h_pad, i2h_dilate, h2h_dilate
        initializers = i2h_weight_initializer, h2h_weight_initializer, i2h_bias_initializer, h2h_bias_initializer
        super().__init__(*shape, *initializers, 1, conv_layout, activation, prefix, params)


class _Over2D(_BaseConvRNNCell):
    def __init__(
        self,
        input_shape: Sequence[int],
        hidden_channels: int,
        i2h_kernel: Sizes,
        h2h_kernel: Sizes,
        i2h_pad: Sizes = (0, 0),
        i2h_dilate: Sizes = (1, 1),
        h2h_dilate: Sizes = (1, 1),
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        conv_layout: str = "NCHW",
        activation: Any = "tanh",
        prefix: str | None = None,
        params: ParameterDict | None = None,
    ) -> None:
        shape = input_shape, hidden_channels, i2h_kernel, h2h_kernel, i2h_pad, i2h_dilate, h2h_dilate
        initializers = i2h_weight_initializer, h2h_weight_initializer, i2h_bias_initializer, h2h_bias_initializer
        super().__init__(*shape, *initializers, 2, conv_layout, activation, prefix, params)


class _Over3D(_BaseConvRNNCell):
    def __init__(
        self,
        input_shape: Sequence[int],
        hidden_channels: int,
        i2h_kernel: Sizes,
        h2h_kernel: Sizes,
        i2h_pad: Sizes = (0, 0, 0),
        i2h_dilate: Sizes = (1, 1, 1),
        h2h_dilate: Sizes = (1, 1, 1),
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        conv_layout: str = "NCDHW",
        activation: Any = "tanh",
        prefix: str | None = None,
        params: ParameterDict | None = None,
    ) -> None:
        shape = input_shape, hidden_channels, i2h_kernel, h2h_kernel, i2h_pad, i2h_dilate, h2h_dilate
        initializers = i2h_weight_initializer, h2h_weight_initializer, i2h_bias_initializer, h2h_bias_initializer
        super().__init__(*shape, *initializers, 3, conv_layout, activation, prefix, params)


class Conv1DRNNCell(_Over1D, _ConvRNNCell):
    """An Elman cell that convolves over one spatial axis."""


class Conv2DRNNCell(_Over2D, _ConvRNNCell):
    """An Elman cell that convolves over two spatial axes."""


class Conv3DRNNCell(_Over3D, _ConvRNNCell):
    """An Elman cell that convolves over three spatial axes."""


class Conv1DLSTMCell(_Over1D, _ConvLSTMCell):
    """An LSTM cell that convolves over one spatial axis."""


class Conv2DLSTMCell(_Over2D, _ConvLSTMCell):
    """An LSTM cell that convolves over two spatial axes."""


class Conv3DLSTMCell(_Over3D, _ConvLSTMCell):
    """An LSTM cell that convolves over three spatial axes."""


class Conv1DGRUCell(_Over1D, _ConvGRUCell):
    """A GRU cell that convolves over one spatial axis."""


class Conv2DGRUCell(_Over2D, _ConvGRUCell):
    """A GRU cell that convolves over two spatial axes."""


class Conv3DGRUCell(_Over3D, _ConvGRUCell):
    """A GRU cell that convolves over three spatial axes."""
