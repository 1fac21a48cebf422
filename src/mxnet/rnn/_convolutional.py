"""Symbolic cells whose gates are convolutions (Shi et al., 2015)."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from mxnet import _recurrence, symbol
from mxnet._pickled import from_mxnet
from mxnet.rnn._base import RNNParams, WeightedCell
from mxnet.symbol import Symbol

_LEAKY_RELU = partial(symbol.LeakyReLU, act_type="leaky", slope=0.2)


class BaseConvRNNCell(WeightedCell):
    """A convolutional cell. `input_shape` is that of one step, with its batch axis, and `h2h_kernel` must be odd.

    The default prefix is the class's name without `Cell`, as in `ConvLSTM_`.
    """

    _default_prefix = ""
    _windows = from_mxnet(_recurrence.pickled_windows)
    _layout = from_mxnet(lambda self: self._conv_layout)

    def __init__(
        self,
        input_shape: Sequence[int],
        num_hidden: int,
        h2h_kernel: Sequence[int] = (3, 3),
        h2h_dilate: Sequence[int] = (1, 1),
        i2h_kernel: Sequence[int] = (3, 3),
        i2h_stride: Sequence[int] = (1, 1),
        i2h_pad: Sequence[int] = (1, 1),
        i2h_dilate: Sequence[int] = (1, 1),
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        activation: Any = _LEAKY_RELU,
        prefix: str | None = None,
        params: RNNParams | None = None,
        conv_layout: str = "NCHW",
    ) -> None:
        super().__init__(self._default_prefix if prefix is None else prefix, params)
        self._num_hidden, self._activation, self._layout = num_hidden, activation, conv_layout
        self._windows = {
            "i2h": {"kernel": i2h_kernel, "stride": i2h_stride, "pad": i2h_pad, "dilate": i2h_dilate},
            "h2h": {
                "kernel": h2h_kernel,
                "pad": _recurrence.same_padding(h2h_kernel, h2h_dilate),
                "dilate": h2h_dilate,
            },
        }
        probe = symbol.Convolution(
            symbol.var("data"), num_filter=num_hidden, layout=conv_layout, name="probe", **self._windows["i2h"]
        )
        self._state_shape = (0, *probe.infer_shape_partial(data=input_shape)[1][0][1:])
        self._add_variables(
            i2h_weight=i2h_weight_initializer,
            h2h_weight=h2h_weight_initializer,
            i2h_bias=i2h_bias_initializer,
            h2h_bias=h2h_bias_initializer,
        )

    def _shape_of_a_state(self) -> tuple[int, ...]:
        return self._state_shape

    def _share(self, source: str, *operands: Symbol, name: str) -> Symbol:
        rows = self._num_gates * self._num_hidden
        return symbol.Convolution(*operands, num_filter=rows, layout=self._layout, name=name, **self._windows[source])

    def _conv_forward(self, inputs: Symbol, states: Any, name: str) -> tuple[Symbol, Symbol]:
        """Return the input's and the state's shares of the gates, for a subclass with a step of its own."""
        return self._shares(inputs, states, name)


class ConvRNNCell(BaseConvRNNCell):
    """An Elman cell that convolves."""

    _default_prefix, _mode, _step = "ConvRNN_", "rnn_tanh", staticmethod(_recurrence.simple_step)


class ConvLSTMCell(BaseConvRNNCell):
    """An LSTM cell that convolves."""

    _default_prefix, _mode, _step = "ConvLSTM_", "lstm", staticmethod(_recurrence.lstm_step)


class ConvGRUCell(BaseConvRNNCell):
    """A GRU cell that convolves."""

    _default_prefix, _mode, _step = "ConvGRU_", "gru", staticmethod(_recurrence.gru_step)
