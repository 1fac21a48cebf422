"""Symbolic recurrent cells. Each maps a step's input and a list of states to an output and the next states."""

from collections.abc import Mapping, Sequence
from typing import Any

from mxnet import _recurrence, initializer, ndarray, symbol
from mxnet._naming import adopt as _adopt
from mxnet._pickled import from_mxnet
from mxnet._recurrence import Result
from mxnet.base import numeric_types
from mxnet.ndarray import NDArray
from mxnet.rnn import _base
from mxnet.rnn._base import BaseRNNCell, RNNParams
from mxnet.rnn._composite import BidirectionalCell, ModifierCell, ResidualCell, SequentialRNNCell, ZoneoutCell
from mxnet.rnn._convolutional import BaseConvRNNCell, ConvGRUCell, ConvLSTMCell, ConvRNNCell
from mxnet.symbol import Symbol
from relight._engine import ShapeError

__all__ = [
    "BaseConvRNNCell",
    "BaseRNNCell",
    "BidirectionalCell",
    "ConvGRUCell",
    "ConvLSTMCell",
    "ConvRNNCell",
    "DropoutCell",
    "FusedRNNCell",
    "GRUCell",
    "LSTMCell",
    "ModifierCell",
    "RNNCell",
    "RNNParams",
    "ResidualCell",
    "SequentialRNNCell",
    "ZoneoutCell",
]

_adopt(__name__, RNNParams, BaseRNNCell, BaseConvRNNCell, ConvGRUCell, ConvLSTMCell, ConvRNNCell)
_adopt(__name__, BidirectionalCell, ModifierCell, ResidualCell, SequentialRNNCell, ZoneoutCell)


class RNNCell(_base.WeightedCell):
    """An Elman cell: `activation(i2h(input) + h2h(state))` is both its output and its state."""

    _mode, _step = "rnn_tanh", staticmethod(_recurrence.simple_step)

    def __init__(
        self, num_hidden: int, activation: Any = "tanh", prefix: str = "rnn_", params: RNNParams | None = None
    ) -> None:
        super().__init__(prefix, params)
        self._num_hidden, self._activation = num_hidden, activation
        self._add_variables()


class LSTMCell(_base.WeightedCell):
    """A long short-term memory cell. The bias of its forget gate is initialised to `forget_bias`."""

    _mode, _step = "lstm", staticmethod(_recurrence.lstm_step)

    def __init__(
        self, num_hidden: int, prefix: str = "lstm_", params: RNNParams | None = None, forget_bias: float = 1.0
    ) -> None:
        super().__init__(prefix, params)
        self._num_hidden = num_hidden
        self._add_variables(i2h_bias=initializer.LSTMBias(forget_bias))


class GRUCell(_base.WeightedCell):
    """A gated recurrent unit. As in cuDNN, the reset gate applies after the state's product, not before it."""

    _mode, _step = "gru", staticmethod(_recurrence.gru_step)

    def __init__(self, num_hidden: int, prefix: str = "gru_", params: RNNParams | None = None) -> None:
        super().__init__(prefix, params)
        self._num_hidden = num_hidden
        self._add_variables()


class DropoutCell(BaseRNNCell):
    """Applies dropout to its input. It has no states."""

    def __init__(self, dropout: float, prefix: str = "dropout_", params: RNNParams | None = None) -> None:
        if not isinstance(dropout, numeric_types):
            raise AssertionError(f"dropout must be a number, not {type(dropout).__name__}.")
        super().__init__(prefix, params)
        self.dropout = dropout

    @property
    def state_info(self) -> _base.StateInfo:
        """An empty list."""
        return []

    def __call__(self, inputs: Symbol, states: Any) -> Result:
        """Take one step."""
        return symbol.Dropout(inputs, p=self.dropout) if self.dropout > 0 else inputs, states

    def unroll(
        self, length: int, inputs: Any, begin_state: Any = None, layout: str = "NTC", merge_outputs: bool | None = None
    ) -> Result:
        """Apply dropout to a whole sequence."""
        inputs = _recurrence.in_form(inputs, merge_outputs, length, _recurrence.time_axis(layout))
        return self(inputs, []) if isinstance(inputs, Symbol) else super().unroll(length, inputs, begin_state, layout)


class FusedRNNCell(BaseRNNCell):
    """A whole stack as one `RNN` operator, with all its weights in one vector. It can only be unrolled.

    `mode` is "lstm", "gru", "rnn_tanh" or "rnn_relu". The last states are returned only with `get_next_state`.
    """

    _network = from_mxnet(_recurrence.pickled_packing)

    def __init__(
        self,
        num_hidden: int,
        num_layers: int = 1,
        mode: str = "lstm",
        bidirectional: bool = False,
        dropout: float = 0.0,
        get_next_state: bool = False,
        forget_bias: float = 1.0,
        prefix: str | None = None,
        params: RNNParams | None = None,
    ) -> None:
        super().__init__(f"{mode}_" if prefix is None else prefix, params)
        self._network = _recurrence.packing(mode, num_hidden, num_layers, bidirectional)
        self._mode, self._num_hidden, self._num_layers = mode, num_hidden, num_layers
        self._bidirectional, self._dropout, self._get_next_state = bidirectional, dropout, get_next_state
        init = initializer.FusedRNN(None, num_hidden, num_layers, mode, bidirectional, forget_bias)
        self._parameter = self.params.get("parameters", init=init)

    @property
    def state_info(self) -> _base.StateInfo:
        """The `shape` and the `__layout__` of each state. A state has a row for each layer and direction."""
        rows = self._network.directions * self._num_layers
        return [{"shape": (rows, 0, size), "__layout__": "LNC"} for size in self._network.state_sizes]

    def __call__(self, inputs: Symbol, states: Any) -> Result:
        """Refuse to take a single step."""
        raise NotImplementedError("a FusedRNNCell cannot step. Use unroll, or unfuse it.")

    def unpack_weights(self, args: Mapping[str, NDArray]) -> _base.Arrays:
        """Return a copy of `args` with an array for each gate, which the cells of `unfuse` can pack."""
        arrays = dict(args)
        views = _recurrence.gate_views(self._network, arrays.pop(str(self._parameter.name)))
        return arrays | {self._prefix + name: view.copy() for name, view in views.items()}

    def pack_weights(self, args: Mapping[str, NDArray]) -> _base.Arrays:
        """Undo `unpack_weights`."""
        arrays = dict(args)
        first = arrays[f"{self._prefix}l0_i2h{self._gate_names[0]}_weight"]
        packed = ndarray.empty((self._network.parameter_count(first.shape[1]),), first.context, first.dtype)
        for name, view in _recurrence.gate_views(self._network, packed).items():
            part = arrays.pop(self._prefix + name)
            if part.shape != view.shape:
                raise ShapeError(f"{self._prefix}{name} has shape {part.shape}, but needs shape {view.shape}.")
            view[...] = part
        return arrays | {str(self._parameter.name): packed}

    def unroll(
        self, length: int, inputs: Any, begin_state: Any = None, layout: str = "NTC", merge_outputs: bool | None = None
    ) -> Result:
        """Run the stack, as `BaseRNNCell.unroll` does. The layout "TNC" saves two transposes."""
        if (axis := _recurrence.time_axis(layout)) > 1:
            raise AssertionError(f"layout must be 'TNC' or 'NTC', not {layout!r}.")

        def swapped(x: Symbol) -> Symbol:
            return symbol.swapaxes(x, dim1=0, dim2=1) if axis else x

        self.reset()
        outputs, *states = symbol.RNN(
            swapped(_recurrence.in_form(inputs, True, length, axis)),
            self._parameter,
            *self._first_states(begin_state)[: len(self.state_info)],
            mode=self._mode,
            state_size=self._num_hidden,
            num_layers=self._num_layers,
            bidirectional=self._bidirectional,
            p=self._dropout,
            state_outputs=self._get_next_state,
            name=self._prefix + "rnn",
        )
        for state in states:
            state._set_attr(__layout__="LNC")
        return _recurrence.in_form(swapped(outputs), merge_outputs, length, axis), states

    def unfuse(self) -> SequentialRNNCell:
        """Return an equal stack of cells that can step. Move weights to it with `unpack_weights` and `pack_weights`."""
        kind: Any = {"lstm": LSTMCell, "gru": GRUCell}.get(self._mode, RNNCell)
        settings = {"activation": self._mode.removeprefix("rnn_")} if kind is RNNCell else {}
        stack, sides = SequentialRNNCell(), "lr"[: self._network.directions]
        for layer in range(self._num_layers):
            if layer and self._dropout:
                stack.add(DropoutCell(self._dropout, prefix=f"{self._prefix}_dropout{layer - 1}_"))
            cell, *other = (
                kind(self._num_hidden, prefix=f"{self._prefix}{side}{layer}_", **settings) for side in sides
            )
            stack.add(BidirectionalCell(cell, other[0], output_prefix=f"{self._prefix}bi_l{layer}_") if other else cell)
        return stack

    @property
    def _gate_names(self) -> Sequence[str]:
        return _recurrence.gates_of(self._mode)

    @property
    def _can_step(self) -> bool:
        return False
