"""The base classes of symbolic recurrent cells."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from mxnet import _recurrence, ndarray, symbol
from mxnet._recurrence import Result, in_form, time_axis
from mxnet.ndarray import NDArray
from mxnet.symbol import Symbol

Arrays = dict[str, NDArray]
StateInfo = list[dict[str, Any]]


class RNNParams:
    """Variables by name. Cells that are given the same one share their weights."""

    def __init__(self, prefix: str = "") -> None:
        self._prefix = prefix
        self._params: dict[str, Symbol] = {}

    def get(self, name: str, **kwargs: Any) -> Symbol:
        """Return the variable with the prefix and this name, having made it from `kwargs` if it is new."""
        full_name = self._prefix + name
        if full_name not in self._params:
            self._params[full_name] = symbol.var(full_name, **kwargs)
        return self._params[full_name]


class BaseRNNCell:
    """Maps the symbols of one step's input and a list of states to an output and the next states."""

    def __init__(self, prefix: str = "", params: RNNParams | None = None) -> None:
        self._prefix, self._params = prefix, RNNParams(prefix) if params is None else params
        self._own_params, self._modified = params is None, False
        self.reset()

    def reset(self) -> None:
        """Start counting steps again, before another graph is built."""
        self._counter = self._init_counter = -1
        for cell in getattr(self, "_cells", ()):
            cell.reset()

    def __call__(self, inputs: Symbol, states: Any) -> Result:
        """Take one step."""
        raise NotImplementedError(f"{type(self).__name__} must define __call__.")

    @property
    def params(self) -> RNNParams:
        """The cell's variables."""
        return self._params

    @property
    def state_info(self) -> StateInfo:
        """The `shape` and the `__layout__` of each state. The size of the batch is 0, for unknown."""
        raise NotImplementedError(f"{type(self).__name__} must define state_info.")

    @property
    def state_shape(self) -> list[tuple[int, ...]]:
        """The shape of each state."""
        return [info["shape"] for info in self.state_info]

    def begin_state(self, func: Callable[..., Any] = symbol.zeros, **kwargs: Any) -> list[Any]:
        """Return the first states. Each is made by `func`, from a name, its `state_info` and `kwargs`."""
        _recurrence.check_unmodified(self)
        states = []
        for info in self.state_info:
            self._init_counter += 1
            states.append(func(name=f"{self._prefix}begin_state_{self._init_counter}", **kwargs | (info or {})))
        return states

    def unpack_weights(self, args: Mapping[str, NDArray]) -> Arrays:
        """Return a copy of `args` with an array for each gate, which is the form that all kinds of cell share."""
        arrays = dict(args)
        for whole, parts in self._packing().items():
            packed = arrays.pop(whole)
            size = len(packed) // len(parts)
            arrays |= {name: packed[at * size : (at + 1) * size].copy() for at, name in enumerate(parts)}
        return arrays

    def pack_weights(self, args: Mapping[str, NDArray]) -> Arrays:
        """Undo `unpack_weights`."""
        arrays = dict(args)
        for whole, parts in self._packing().items():
            arrays[whole] = ndarray.concat(*map(arrays.pop, parts), dim=0)
        return arrays

    def unroll(
        self, length: int, inputs: Any, begin_state: Any = None, layout: str = "NTC", merge_outputs: bool | None = None
    ) -> Result:
        """Run the cell over `length` steps, and return the outputs and the last states.

        `inputs` is a list of steps, or one symbol whose axes `layout` names. The outputs are one symbol or a list as
        `merge_outputs` says, or for `None` whichever is less work.
        """
        self.reset()
        axis = time_axis(layout)
        steps = in_form(inputs, False, length, axis)
        outputs, states = _recurrence.step_through(self, steps, self._first_states(begin_state))
        return in_form(outputs, merge_outputs, length, axis), states

    @property
    def _gate_names(self) -> Sequence[str]:
        return ()

    @property
    def _can_step(self) -> bool:
        return True

    def _packing(self) -> dict[str, list[str]]:
        """Return the name of each of the cell's arrays, with the names of its gates' parts."""
        return {
            f"{self._prefix}{source}_{role}": [f"{self._prefix}{source}{gate}_{role}" for gate in self._gate_names]
            for source in ("i2h", "h2h")
            for role in ("weight", "bias")
            if self._gate_names
        }

    def _first_states(self, begin_state: Any) -> Any:
        return self.begin_state() if begin_state is None else begin_state

    def _get_activation(self, inputs: Symbol, activation: Any, **kwargs: Any) -> Symbol:
        """Apply an activation that is given as a name or a function."""
        return _recurrence.activation(activation)(inputs, **kwargs)


class WeightedCell(BaseRNNCell):
    """A cell whose gates each get a share from the input and one from the first state."""

    #: The fused mode with the same gates, and the mathematics of a step, from `mxnet._recurrence`.
    _mode = "lstm"
    _step: Callable[..., Result]
    _num_hidden: int
    _activation: Any = "tanh"
    _layout = "NC"

    def __call__(self, inputs: Symbol, states: Any) -> Result:
        """Take one step."""
        self._counter += 1
        name, squash = f"{self._prefix}t{self._counter}_", partial(self._get_activation, activation=self._activation)
        return self._step(*self._shares(inputs, states, name), states, name, squash, self._layout.index("C"))

    @property
    def state_info(self) -> StateInfo:
        """The `shape` and the `__layout__` of each state."""
        count = 2 if self._mode == "lstm" else 1
        return [{"shape": self._shape_of_a_state(), "__layout__": self._layout} for _ in range(count)]

    @property
    def _gate_names(self) -> Sequence[str]:
        return _recurrence.gates_of(self._mode)

    @property
    def _num_gates(self) -> int:
        return len(self._gate_names)

    def _add_variables(self, **initializers: Any) -> None:
        names = "i2h_weight", "h2h_weight", "i2h_bias", "h2h_bias"
        self._iW, self._hW, self._iB, self._hB = (self.params.get(name, init=initializers.get(name)) for name in names)

    def _shape_of_a_state(self) -> tuple[int, ...]:
        return 0, self._num_hidden

    def _shares(self, inputs: Symbol, states: Any, name: str) -> tuple[Symbol, Symbol]:
        i2h = self._share("i2h", inputs, self._iW, self._iB, name=name + "i2h")
        return i2h, self._share("h2h", states[0], self._hW, self._hB, name=name + "h2h")

    def _share(self, source: str, *operands: Symbol, name: str) -> Symbol:
        return symbol.FullyConnected(*operands, num_hidden=self._num_gates * self._num_hidden, name=name)
