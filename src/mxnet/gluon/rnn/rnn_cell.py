"""Recurrent cells. Each maps a step's input and a list of states to an output and the next states."""

from collections.abc import Sequence
from typing import Any

from mxnet import _recurrence
from mxnet._kinds import classic_code
from mxnet._naming import adopt as _adopt
from mxnet._recurrence import Result
from mxnet.base import numeric_types
from mxnet.gluon.parameter import ParameterDict
from mxnet.gluon.rnn import _base
from mxnet.gluon.rnn._base import (  # noqa: F401 - Cells that users write import the private helpers from here.
    HybridRecurrentCell,
    RecurrentCell,
    _format_sequence,
    _get_begin_state,
    _mask_sequence_variable_length,
)
from mxnet.gluon.rnn._composite import (
    BidirectionalCell,
    HybridSequentialRNNCell,
    ModifierCell,
    ResidualCell,
    SequentialRNNCell,
    ZoneoutCell,
)

__all__ = [
    "BidirectionalCell",
    "DropoutCell",
    "GRUCell",
    "HybridRecurrentCell",
    "HybridSequentialRNNCell",
    "LSTMCell",
    "ModifierCell",
    "RNNCell",
    "RecurrentCell",
    "ResidualCell",
    "SequentialRNNCell",
    "ZoneoutCell",
]

_adopt(__name__, RecurrentCell, HybridRecurrentCell, SequentialRNNCell, HybridSequentialRNNCell)
_adopt(__name__, BidirectionalCell, ModifierCell, ResidualCell, ZoneoutCell)


class _DenseCell(_base.WeightedCell):
    """A cell whose inputs and states are batches of vectors."""

    def __init__(
        self,
        hidden_size: int,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        input_size: int = 0,
        prefix: str | None = None,
        params: ParameterDict | None = None,
    ) -> None:
        super().__init__(prefix=prefix, params=params)
        self._hidden_size, self._input_size, rows = hidden_size, input_size, self._gates * hidden_size
        self._add_parameters(
            i2h_weight=((rows, input_size), i2h_weight_initializer),
            h2h_weight=((rows, hidden_size), h2h_weight_initializer),
            i2h_bias=((rows,), i2h_bias_initializer),
            h2h_bias=((rows,), h2h_bias_initializer),
        )

    def __repr__(self) -> str:
        return f"{type(self).__name__}({_base.mapping(*self.i2h_weight.shape[::-1])})"

    def state_info(self, batch_size: int = 0) -> _base.StateInfo:
        """Return the `shape` and the `__layout__` of each state."""
        return [{"shape": (batch_size, self._hidden_size), "__layout__": "NC"} for _ in range(self._states)]


class RNNCell(_DenseCell):
    """An Elman cell: `activation(i2h(input) + h2h(state))` is both its output and its state."""

    _kind, _gates, _step = "rnn", 1, staticmethod(_recurrence.simple_step)

    def __init__(
        self,
        hidden_size: int,
        activation: Any = "tanh",
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        input_size: int = 0,
        prefix: str | None = None,
        params: ParameterDict | None = None,
    ) -> None:
        initializers = i2h_weight_initializer, h2h_weight_initializer, i2h_bias_initializer, h2h_bias_initializer
        super().__init__(hidden_size, *initializers, input_size, prefix, params)
        self._activation = activation

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]}, {self._activation})"


class LSTMCell(_DenseCell):
    """One step of a long short-term memory layer. For whole sequences, use `unroll` or `gluon.rnn.LSTM`.

    `cell(x, states)` returns the output and the next states. The states are a list of two, the output and the cell
    state, and `begin_state(batch_size)` makes the first.

    Args:
        hidden_size: The number of features in a state.
        i2h_weight_initializer: The initializer of the weight that multiplies the input. The default for weights is the
            one that is given to `initialize`.
        h2h_weight_initializer: The initializer of the weight that multiplies the last output.
        i2h_bias_initializer: The initializer of the input's bias.
        h2h_bias_initializer: The initializer of the state's bias.
        input_size: The number of input features. If it is 0, the first batch decides it.
        prefix: The start of the names of the block's parameters. By default one is generated, such as `"dense0_"`.
        params: A `ParameterDict` to share. Where it has a parameter that the block needs, the block uses that one.
        activation: The function for the candidate and the cell state: a name that `nn.Activation` takes, or a block.
        recurrent_activation: The function for the three gates.

    Shapes:
        input: `(batch, input_size)`.
        output, each state: `(batch, hidden_size)`.

    Example:
        >>> from mxnet import gluon, nd
        >>> cell = gluon.rnn.LSTMCell(16)
        >>> cell.initialize()
        >>> output, states = cell(nd.ones((3, 8)), cell.begin_state(batch_size=3))
        >>> output.shape, len(states)
        ((3, 16), 2)
    """

    _kind, _gates, _states, _step = "lstm", 4, 2, staticmethod(_recurrence.lstm_step)

    def __init__(
        self,
        hidden_size: int,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        input_size: int = 0,
        prefix: str | None = None,
        params: ParameterDict | None = None,
        activation: Any = "tanh",
        recurrent_activation: Any = "sigmoid",
    ) -> None:
        initializers = i2h_weight_initializer, h2h_weight_initializer, i2h_bias_initializer, h2h_bias_initializer
        super().__init__(hidden_size, *initializers, input_size, prefix, params)
        self._activation, self._recurrent_activation = activation, recurrent_activation

    def _activations(self, F: Any) -> dict[str, _recurrence.Activate]:
        return super()._activations(F) | {"gate": self._applying(F, self._recurrent_activation)}


class GRUCell(_DenseCell):
    """A gated recurrent unit. As in cuDNN, the reset gate applies after the state's product, not before it."""

    _kind, _gates, _step = "gru", 3, staticmethod(_recurrence.gru_step)


class DropoutCell(HybridRecurrentCell):
    """Applies dropout to its input, with one draw for all the elements along `axes`. It has no states."""

    def __init__(
        self, rate: float, axes: Sequence[int] = (), prefix: str | None = None, params: ParameterDict | None = None
    ) -> None:
        if not isinstance(rate, numeric_types):
            raise AssertionError(f"rate must be a number, not {type(rate).__name__}.")
        super().__init__(prefix=prefix, params=params)
        self._rate, self._axes = rate, axes

    def __repr__(self) -> str:
        return f"{type(self).__name__}(rate={self._rate}, axes={self._axes})"

    def state_info(self, batch_size: int = 0) -> _base.StateInfo:
        """Return an empty list."""
        return []

    @classic_code
    def hybrid_forward(self, F: Any, inputs: Any, states: Any) -> Result:
        """Take one step."""
        if self._rate > 0:
            return F.Dropout(inputs, p=self._rate, axes=self._axes, name=f"t{self._counter}_fwd"), states
        return inputs, states

    def unroll(
        self,
        length: int,
        inputs: Any,
        begin_state: Any = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
        valid_length: Any = None,
    ) -> Result:
        """Apply dropout to a whole sequence. If that is merged, `axes` counts its time axis. Padding passes through."""
        inputs, _, ops, _ = _format_sequence(length, inputs, layout, merge_outputs)
        if not _recurrence.is_merged(inputs):
            return super().unroll(length, inputs, begin_state, layout, merge_outputs)
        self.reset()
        return self.hybrid_forward(ops, inputs, begin_state or [])

    def _alias(self) -> str:
        return "dropout"
