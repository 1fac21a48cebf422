"""Variational dropout, the projected LSTM, and unrolling with a loop in the graph."""

from functools import partial
from typing import Any

from mxnet import _recurrence
from mxnet._kinds import as_classic, classic_code, like
from mxnet._recurrence import Result, in_form, masked
from mxnet.base import _as_list
from mxnet.gluon.parameter import ParameterDict
from mxnet.gluon.rnn import ModifierCell, _base, _composite

__all__ = ["LSTMPCell", "VariationalDropoutCell", "dynamic_unroll"]


class VariationalDropoutCell(ModifierCell):
    """Applies one dropout mask at every step (Gal and Ghahramani, 2016). Of the states, only the first is masked.

    `unroll` draws new masks; if you take steps yourself, call `reset` before each sequence.
    """

    drop_inputs_mask: Any
    drop_states_mask: Any
    drop_outputs_mask: Any

    def __init__(
        self, base_cell: Any, drop_inputs: float = 0.0, drop_states: float = 0.0, drop_outputs: float = 0.0
    ) -> None:
        if drop_states:
            _composite.check_can_step(base_cell, "drop_states")
        super().__init__(base_cell)
        self.drop_inputs, self.drop_states, self.drop_outputs = drop_inputs, drop_states, drop_outputs

    def __repr__(self) -> str:
        return f"{type(self).__name__}(p_out = {self.drop_outputs}, p_state = {self.drop_states})"

    def reset(self) -> None:
        """Forget the masks."""
        super().reset()
        self.drop_inputs_mask = self.drop_states_mask = self.drop_outputs_mask = None

    def hybrid_forward(self, F: Any, inputs: Any, states: Any) -> Result:
        """Take one step."""

        def dropped(role: str, x: Any) -> Any:
            if not (rate := getattr(self, role)):
                return x
            if getattr(self, f"{role}_mask") is None:
                setattr(self, f"{role}_mask", like(F.Dropout(F.ones_like(x), p=rate), x))
            return x * getattr(self, f"{role}_mask")

        states = [*[dropped("drop_states", first) for first in states[:1]], *states[1:]]
        output, states = self.base_cell(dropped("drop_inputs", inputs), states)
        return dropped("drop_outputs", output), states

    def unroll(
        self,
        length: int,
        inputs: Any,
        begin_state: Any = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
        valid_length: Any = None,
    ) -> Result:
        """Unroll with new masks. The arguments are those of `RecurrentCell.unroll`."""
        if self.drop_states:
            return super().unroll(length, inputs, begin_state, layout, merge_outputs, valid_length)
        # The wrapped cell can then unroll in its own way, as a bidirectional one must.
        self.reset()
        whole, axis, ops, batch_size = _base._format_sequence(length, inputs, layout, True)
        states = _base._get_begin_state(self, ops, begin_state, whole, batch_size)
        whole = _dropped_alike(whole, self.drop_inputs, axis)
        outputs, states = self.base_cell.unroll(length, whole, states, layout, True, valid_length=valid_length)
        outputs = masked(_dropped_alike(outputs, self.drop_outputs, axis), valid_length, axis)
        return in_form(outputs, merge_outputs, length, axis), states

    def _alias(self) -> str:
        return "vardrop"


@classic_code
def _dropped_alike(sequence: Any, rate: float, axis: int) -> Any:
    """Apply one dropout mask to every step of a merged sequence."""
    return _recurrence.namespace_of(sequence).Dropout(sequence, p=rate, axes=(axis,)) if rate else sequence


class LSTMPCell(_base.WeightedCell):
    """An LSTM cell whose output, and so its first state, is projected to `projection_size` (Sak et al., 2014)."""

    _kind, _gates, _step = "lstmp", 4, staticmethod(partial(_recurrence.lstm_step, output_name="hidden"))

    def __init__(
        self,
        hidden_size: int,
        projection_size: int,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        h2r_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        input_size: int = 0,
        prefix: str | None = None,
        params: ParameterDict | None = None,
    ) -> None:
        super().__init__(prefix=prefix, params=params)
        self._input_size, self._hidden_size, self._projection_size = input_size, hidden_size, projection_size
        rows = self._gates * hidden_size
        self._add_parameters(
            i2h_weight=((rows, input_size), i2h_weight_initializer),
            h2h_weight=((rows, projection_size), h2h_weight_initializer),
            h2r_weight=((projection_size, hidden_size), h2r_weight_initializer),
            i2h_bias=((rows,), i2h_bias_initializer),
            h2h_bias=((rows,), h2h_bias_initializer),
        )

    def __repr__(self) -> str:
        return f"{type(self).__name__}({_base.mapping(*self.i2h_weight.shape[::-1], self._projection_size)})"

    def state_info(self, batch_size: int = 0) -> _base.StateInfo:
        """Return the `shape` and the `__layout__` of the projected output and of the cell state."""
        return [
            {"shape": (batch_size, size), "__layout__": "NC"} for size in (self._projection_size, self._hidden_size)
        ]

    @classic_code
    def hybrid_forward(  # type: ignore[override]
        self,
        F: Any,
        inputs: Any,
        states: Any,
        i2h_weight: Any,
        h2h_weight: Any,
        h2r_weight: Any,
        i2h_bias: Any,
        h2h_bias: Any,
    ) -> Result:
        """Return the step's output and the next states."""
        name = f"t{self._counter}_"
        hidden, (_, cell) = super().hybrid_forward(F, inputs, states, i2h_weight, h2h_weight, i2h_bias, h2h_bias)
        output = F.FullyConnected(hidden, h2r_weight, num_hidden=self._projection_size, no_bias=True, name=name + "out")
        return output, [output, cell]


def dynamic_unroll(
    cell: Any,
    inputs: Any,
    begin_state: Any,
    drop_inputs: float = 0,
    drop_outputs: float = 0,
    layout: str = "TNC",
    valid_length: Any = None,
) -> Result:
    """Unroll a cell with `foreach`, so that one graph serves sequences of any length. Return outputs and states.

    Dropout uses one mask for all steps. `valid_length` is as in `RecurrentCell.unroll`.
    """
    whole, axis, ops, _ = _base._format_sequence(None, as_classic(inputs), layout, True)
    begin_state, valid_length = as_classic([begin_state, valid_length])

    def plain_step(step: Any, states: Any) -> Result:
        return as_classic(cell(*like([step, states], inputs)))

    def swapped(x: Any) -> Any:
        return ops.swapaxes(x, dim1=0, dim2=axis) if axis else x

    def counted_step(step: Any, carried: list[Any]) -> Result:
        *states, time = carried
        output, following = plain_step(step, states)
        is_valid = ops.broadcast_greater(ops.cast(valid_length, dtype="float32"), time)
        return output, [*[ops.where(is_valid, new, old) for new, old in zip(following, states, strict=True)], time + 1]

    steps = _dropped_alike(swapped(whole), drop_inputs, 0)
    if valid_length is None:
        outputs, states = ops.contrib.foreach(plain_step, steps, begin_state)
    else:
        start = ops.cast(ops.zeros_like(valid_length), dtype="float32")
        outputs, (*states, _) = ops.contrib.foreach(counted_step, steps, [*_as_list(begin_state), start])
    return like((swapped(masked(_dropped_alike(outputs, drop_outputs, 0), valid_length, 0)), states), inputs)
