"""Symbolic cells that are made of other cells."""

from collections.abc import Callable, Mapping
from functools import partial, reduce
from typing import Any

from mxnet import _recurrence, symbol
from mxnet._pickled import from_mxnet
from mxnet._recurrence import Result, in_form, is_merged, time_axis
from mxnet.ndarray import NDArray
from mxnet.rnn._base import Arrays, BaseRNNCell, RNNParams, StateInfo
from mxnet.symbol import Symbol


class _Group(BaseRNNCell):
    """A cell whose states and weights are those of its members."""

    def __init__(self, params: RNNParams | None = None) -> None:
        super().__init__(params=params)
        self._cells: list[Any] = []

    @property
    def state_info(self) -> StateInfo:
        """The `shape` and the `__layout__` of each state."""
        return [info for cell in self._cells for info in cell.state_info]

    def begin_state(self, *args: Any, **kwargs: Any) -> list[Any]:
        """Return the first states of all the cells, each of which is given the arguments."""
        _recurrence.check_unmodified(self)
        return [state for cell in self._cells for state in cell.begin_state(*args, **kwargs)]

    def unpack_weights(self, args: Mapping[str, NDArray]) -> Arrays:
        """Unpack the weights of every cell."""
        return reduce(lambda arrays, cell: cell.unpack_weights(arrays), self._cells, dict(args))

    def pack_weights(self, args: Mapping[str, NDArray]) -> Arrays:
        """Pack the weights of every cell."""
        return reduce(lambda arrays, cell: cell.pack_weights(arrays), self._cells, dict(args))

    def _admit(self, cell: BaseRNNCell) -> None:
        if not self._own_params:
            if not cell._own_params:
                raise AssertionError(f"give params to the {type(self).__name__} or to its cells, but not to both.")
            cell.params._params |= self.params._params
        self.params._params |= cell.params._params
        self._cells.append(cell)

    def _shares(self, states: Any) -> list[Any]:
        return _recurrence.shares(states, [len(cell.state_info) for cell in self._cells])


class SequentialRNNCell(_Group):
    """A stack of cells, each of which reads the output of the one before."""

    def add(self, cell: BaseRNNCell) -> None:
        """Put a cell on top."""
        self._admit(cell)

    def __call__(self, inputs: Symbol, states: Any) -> Result:
        """Take one step through all the cells."""
        self._counter += 1
        return _recurrence.through_layers(self._cells, inputs, self._shares(states))

    def unroll(
        self, length: int, inputs: Any, begin_state: Any = None, layout: str = "NTC", merge_outputs: bool | None = None
    ) -> Result:
        """Unroll each cell over the outputs of the one below. The arguments are those of `BaseRNNCell.unroll`."""
        self.reset()
        layers = [partial(cell.unroll, length, layout=layout) for cell in self._cells]
        layers[-1:] = [partial(top, merge_outputs=merge_outputs) for top in layers[-1:]]
        return _recurrence.through_layers(layers, inputs, self._shares(self._first_states(begin_state)))

    @property
    def _can_step(self) -> bool:
        return all(cell._can_step for cell in self._cells)


class BidirectionalCell(_Group):
    """Runs `l_cell` forwards and `r_cell` backwards, and joins their outputs. It can only be unrolled."""

    def __init__(
        self, l_cell: BaseRNNCell, r_cell: BaseRNNCell, params: RNNParams | None = None, output_prefix: str = "bi_"
    ) -> None:
        super().__init__(params)
        self._output_prefix = output_prefix
        self._admit(l_cell)
        self._admit(r_cell)

    def __call__(self, inputs: Symbol, states: Any) -> Result:
        """Refuse to take a single step."""
        raise NotImplementedError("a BidirectionalCell needs the whole sequence, so it cannot step. Use unroll.")

    def unroll(
        self, length: int, inputs: Any, begin_state: Any = None, layout: str = "NTC", merge_outputs: bool | None = None
    ) -> Result:
        """Unroll both cells, as `BaseRNNCell.unroll` does. The last states come as a list for each direction."""
        self.reset()
        axis, (left, right), states = time_axis(layout), self._cells, self._shares(self._first_states(begin_state))
        steps = in_form(inputs, False, length, axis)
        ahead, last_ahead = left.unroll(length, steps, states[0], layout, merge_outputs)
        back, last_back = right.unroll(length, steps[::-1], states[1], layout, merge_outputs)
        merged = is_merged(ahead) and is_merged(back)
        back = symbol.reverse(back, axis=axis) if is_merged(back) else back[::-1]
        return _recurrence.side_by_side(ahead, back, merged, length, axis, self._output_prefix), [last_ahead, last_back]

    @property
    def _can_step(self) -> bool:
        return False


class ModifierCell(BaseRNNCell):
    """A cell that wraps another and changes how it steps. From then on, use only the wrapper."""

    _cells = from_mxnet(lambda self: [self.base_cell])

    def __init__(self, base_cell: BaseRNNCell) -> None:
        super().__init__()
        self.base_cell, self._cells = base_cell, [base_cell]
        base_cell._modified = True

    @property
    def params(self) -> RNNParams:
        """The variables of the wrapped cell."""
        return self.base_cell.params

    @property
    def state_info(self) -> StateInfo:
        """Describes the states of the wrapped cell."""
        return self.base_cell.state_info

    def begin_state(self, init_sym: Callable[..., Any] = symbol.zeros, **kwargs: Any) -> list[Any]:  # type: ignore[override]
        """Return the first states of the wrapped cell. `init_sym` may also be called `func`, as in other cells."""
        _recurrence.check_unmodified(self)
        with _recurrence.unmodified(self.base_cell) as cell:
            return cell.begin_state(kwargs.pop("func", init_sym), **kwargs)

    def unpack_weights(self, args: Mapping[str, NDArray]) -> Arrays:
        """Unpack the weights of the wrapped cell."""
        return self.base_cell.unpack_weights(args)

    def pack_weights(self, args: Mapping[str, NDArray]) -> Arrays:
        """Pack the weights of the wrapped cell."""
        return self.base_cell.pack_weights(args)

    @property
    def _can_step(self) -> bool:
        return self.base_cell._can_step


class ZoneoutCell(ModifierCell):
    """In training, outputs and states keep their previous values with these probabilities (Krueger et al., 2016)."""

    def __init__(self, base_cell: BaseRNNCell, zoneout_outputs: float = 0.0, zoneout_states: float = 0.0) -> None:
        if not base_cell._can_step:
            raise AssertionError("zoneout needs a cell that can step. Unfuse it, or wrap each direction on its own.")
        super().__init__(base_cell)
        self.zoneout_outputs, self.zoneout_states = zoneout_outputs, zoneout_states

    def reset(self) -> None:
        """Forget the previous output."""
        super().reset()
        self.prev_output: Any = None

    def __call__(self, inputs: Symbol, states: Any) -> Result:
        """Take one step."""
        output, following = self.base_cell(inputs, states)
        self.prev_output = _recurrence.zone_out(self.zoneout_outputs, output, self.prev_output)
        pairs = zip(following, states, strict=True)
        return self.prev_output, [_recurrence.zone_out(self.zoneout_states, new, old) for new, old in pairs]


class ResidualCell(ModifierCell):
    """Adds a cell's input to its output."""

    def __call__(self, inputs: Symbol, states: Any) -> Result:
        """Take one step."""
        output, states = self.base_cell(inputs, states)
        return _plus(output, inputs), states

    def unroll(
        self, length: int, inputs: Any, begin_state: Any = None, layout: str = "NTC", merge_outputs: bool | None = None
    ) -> Result:
        """Unroll the wrapped cell, which need not be able to step. The arguments are those of `BaseRNNCell.unroll`."""
        self.reset()
        with _recurrence.unmodified(self.base_cell) as cell:
            outputs, states = cell.unroll(length, inputs, begin_state, layout, merge_outputs)
        inputs = in_form(inputs, is_merged(outputs), length, time_axis(layout))
        return _plus(outputs, inputs) if is_merged(outputs) else list(map(_plus, outputs, inputs)), states


def _plus(output: Symbol, inputs: Symbol) -> Symbol:
    return symbol.elemwise_add(output, inputs, name=f"{output.name}_plus_residual")
