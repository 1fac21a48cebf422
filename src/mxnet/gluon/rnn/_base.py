"""The base classes of Gluon's recurrent cells."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mxnet import _recurrence, ndarray
from mxnet._kinds import as_classic, as_current, classic_code, like
from mxnet._recurrence import Result, in_form, is_merged, masked, namespace_of, time_axis
from mxnet.gluon.block import Block, HybridBlock
from mxnet.gluon.parameter import Parameter, ParameterDict
from mxnet.util import is_np_shape

StateInfo = list[dict[str, Any]]


def unknown_size() -> int:
    """Return how a shape spells a size that is left to inference."""
    return -1 if is_np_shape() else 0


def _format_sequence(
    length: int | None, inputs: Any, layout: str, merge: bool | None, in_layout: str | None = None
) -> tuple[Any, int, Any, int]:
    """Return a sequence in the form asked for, its time axis, its namespace, and its batch size if known."""
    axis, given_axis = time_axis(layout), time_axis(in_layout or layout)
    sequence = in_form(inputs, merge, length, given_axis if is_merged(inputs) else axis)
    ops = namespace_of(sequence)
    if is_merged(inputs) and is_merged(sequence) and axis != given_axis:
        sequence = like(ops.swapaxes(sequence, dim1=axis, dim2=given_axis), sequence)
    if ops is not ndarray:
        return sequence, axis, ops, unknown_size()
    return sequence, axis, ops, sequence.shape[layout.index("N")] if is_merged(sequence) else len(sequence[0])


def _get_begin_state(cell: "RecurrentCell", F: Any, begin_state: Any, inputs: Any, batch_size: int) -> Any:
    """Return `begin_state`, or else zeros on the context of the inputs."""
    if begin_state is not None:
        return begin_state
    if F is not ndarray:
        return like(as_classic(cell.begin_state(func=F.zeros, batch_size=batch_size)), inputs)
    first = inputs if is_merged(inputs) else inputs[0]
    with first.context:
        states = like(as_classic(cell.begin_state(func=F.zeros, batch_size=batch_size)), inputs)
    # A subclass's begin_state need not take a dtype. Inputs that are integers say nothing about the states.
    is_other_float = first.dtype != np.float32 and np.dtype(first.dtype).kind not in "iub"
    return [state.astype(first.dtype) for state in states] if is_other_float else states


def _mask_sequence_variable_length(
    F: Any, data: Any, length: int, valid_length: Any, time_axis: int, merge: bool
) -> Any:
    """Return a sequence with zeros beyond each valid length."""
    return in_form(masked(data, valid_length, time_axis), bool(merge), length, time_axis)


def mapping(*sizes: int) -> str:
    """Spell the sizes that a layer's repr shows. One that is not known yet is `None`."""
    return " -> ".join(str(size or None) for size in sizes)


class RecurrentCell(Block):
    """A block that maps one step's input and a list of states to an output and the next states."""

    def __init__(self, prefix: str | None = None, params: ParameterDict | None = None) -> None:
        super().__init__(prefix=prefix, params=params)
        self._modified = False
        self.reset()

    def reset(self) -> None:
        """Forget the sequence so far, before another."""
        self._counter = self._init_counter = -1
        for child in self._children.values():
            if isinstance(child, RecurrentCell):
                child.reset()

    def state_info(self, batch_size: int = 0) -> StateInfo:
        """Return the `shape` and the `__layout__` of each state."""
        raise NotImplementedError(f"{type(self).__name__} must define state_info.")

    def begin_state(self, batch_size: int = 0, func: Callable[..., Any] = ndarray.zeros, **kwargs: Any) -> list[Any]:
        """Return the first states. Each is made by `func`, from a name, its `state_info` and `kwargs`."""
        _recurrence.check_unmodified(self)
        states = []
        for info in self.state_info(batch_size):
            self._init_counter += 1
            states.append(func(name=f"{self.prefix}begin_state_{self._init_counter}", **(info or {}) | kwargs))
        return as_current(states)

    def unroll(
        self,
        length: int,
        inputs: Any,
        begin_state: Any = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
        valid_length: Any = None,
    ) -> Result:
        """Run the cell over a whole sequence.

        Args:
            length: The number of steps.
            inputs: A list with an array `(batch, features)` for each step, or one array in `layout`. Symbols work too.
            begin_state: The list of first states. The default is zeros.
            layout: The axes of a whole sequence, `"NTC"` or `"TNC"`: N is the batch, T is time and C is the features.
            merge_outputs: Whether the outputs are one array in `layout`, or a list of steps. `None` gives whichever is
                less work.
            valid_length: `(batch,)`, the length of each sequence. Outputs beyond it are zero, and the states are those
                after the last valid step.

        Returns:
            The outputs, and the list of last states.

        Example:
            >>> from mxnet import gluon, nd
            >>> cell = gluon.rnn.GRUCell(16)
            >>> cell.initialize()
            >>> outputs, states = cell.unroll(5, nd.ones((3, 5, 8)), merge_outputs=True)
            >>> outputs.shape, states[0].shape
            ((3, 5, 16), (3, 16))
        """
        self.reset()
        steps, axis, ops, batch_size = _format_sequence(length, inputs, layout, False)
        states = _get_begin_state(self, ops, begin_state, steps, batch_size)
        outputs, states = _recurrence.step_through(self, steps, states, valid_length)
        return in_form(masked(outputs, valid_length, axis), merge_outputs, length, axis), states

    def forward(self, inputs: Any, states: Any) -> Any:
        """Take one step."""
        self._counter += 1
        return super().forward(inputs, states)

    def _get_activation(self, F: Any, inputs: Any, activation: Any, **kwargs: Any) -> Any:
        """Apply an activation that is given as a name, a block or a function."""
        if isinstance(activation, str):
            return like(F.Activation(inputs, act_type=activation, **kwargs), inputs)
        return activation(inputs) if isinstance(activation, Block) else activation(inputs, **kwargs)


class HybridRecurrentCell(RecurrentCell, HybridBlock):
    """A recurrent cell that can be compiled. Subclass it, and write `state_info` and `hybrid_forward`."""


class WeightedCell(HybridRecurrentCell):
    """A cell whose gates each get a share from the input and one from the first state."""

    #: The word that starts a default prefix, and the numbers of gates and of states.
    _kind: str
    _gates: int
    _states = 1
    #: The mathematics of a step, from `mxnet._recurrence`.
    _step: Callable[..., Result]
    _activation: Any = "tanh"
    _channel_axis = 1
    _hidden_size: int
    i2h_weight: Parameter

    @classic_code
    def hybrid_forward(
        self, F: Any, inputs: Any, states: Any, i2h_weight: Any, h2h_weight: Any, i2h_bias: Any, h2h_bias: Any
    ) -> Result:
        """Return the step's output and the next states."""
        name = f"t{self._counter}_"
        i2h = self._share(F, "i2h", inputs, i2h_weight, i2h_bias, name=name + "i2h")
        h2h = self._share(F, "h2h", states[0], h2h_weight, h2h_bias, name=name + "h2h")
        return self._step(i2h, h2h, states, name, axis=self._channel_axis, **self._activations(F))

    def _alias(self) -> str:
        return self._kind

    def _add_parameters(self, **parameters: tuple[Sequence[int], Any]) -> None:
        """Give the cell parameters with these shapes and initializers."""
        for name, (shape, init) in parameters.items():
            setattr(self, name, self.params.get(name, shape=tuple(shape), init=init, allow_deferred_init=True))

    def _share(self, F: Any, source: str, *operands: Any, name: str) -> Any:
        return F.FullyConnected(*operands, num_hidden=self._gates * self._hidden_size, name=name)

    def _activations(self, F: Any) -> dict[str, _recurrence.Activate]:
        return {"squash": self._applying(F, self._activation)}

    def _applying(self, F: Any, activation: Any) -> _recurrence.Activate:
        if isinstance(activation, str):
            return lambda x, name: self._get_activation(F, x, activation, name=name)
        return lambda x, name: as_classic(self._get_activation(F, as_current(x), activation, name=name))
