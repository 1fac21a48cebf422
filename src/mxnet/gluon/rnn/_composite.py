"""Cells that are made of other cells."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from mxnet import _recurrence, symbol
from mxnet._kinds import like
from mxnet._recurrence import Result, backwards, in_form, is_merged, masked, namespace_of, time_axis
from mxnet.gluon.parameter import ParameterDict
from mxnet.gluon.rnn._base import HybridRecurrentCell, RecurrentCell, StateInfo, _format_sequence, _get_begin_state
from mxnet.gluon.utils import _indent


class _Group(RecurrentCell):
    """A cell whose states are those of its children, one after another."""

    def state_info(self, batch_size: int = 0) -> StateInfo:
        """Return the `shape` and the `__layout__` of each state."""
        return [info for cell in self._members() for info in cell.state_info(batch_size)]

    def begin_state(self, *args: Any, **kwargs: Any) -> list[Any]:
        """Return the first states of all the cells, each of which is given the arguments."""
        _recurrence.check_unmodified(self)
        # Modifiers take these two in the other order.
        kwargs |= dict(zip(["batch_size", "func"][: len(args)], args, strict=True))
        return [state for cell in self._members() for state in cell.begin_state(**kwargs)]

    def _members(self) -> list[Any]:
        return list(self._children.values())

    def _shares(self, states: Any) -> list[Any]:
        return _recurrence.shares(states, [len(cell.state_info()) for cell in self._members()])


class _Stack(_Group):
    def add(self, cell: RecurrentCell) -> None:
        """Put a cell on top."""
        self.register_child(cell)

    def __repr__(self) -> str:
        lines = "\n".join(f"({name}): {_indent(repr(cell), 2)}" for name, cell in self._children.items())
        return f"{type(self).__name__}(\n{lines}\n)"

    def __len__(self) -> int:
        return len(self._children)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._members())

    def __getitem__(self, i: int) -> Any:
        return self._members()[i]

    def __call__(self, inputs: Any, states: Any) -> Result:
        """Take one step through all the cells."""
        self._counter += 1
        return _recurrence.through_layers(self._members(), inputs, self._shares(states))

    def unroll(
        self,
        length: int,
        inputs: Any,
        begin_state: Any = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
        valid_length: Any = None,
    ) -> Result:
        """Unroll each cell over the outputs of the one below. The arguments are those of `RecurrentCell.unroll`."""
        self.reset()
        inputs, _, ops, batch_size = _format_sequence(length, inputs, layout, None)
        states = self._shares(_get_begin_state(self, ops, begin_state, inputs, batch_size))
        layers = [partial(cell.unroll, length, layout=layout, valid_length=valid_length) for cell in self._members()]
        layers[-1:] = [partial(top, merge_outputs=merge_outputs) for top in layers[-1:]]
        return _recurrence.through_layers(layers, inputs, states)

    @property
    def _bidirectional(self) -> bool:
        return any(getattr(cell, "_bidirectional", False) for cell in self._members())


class SequentialRNNCell(_Stack):
    """A stack of cells, each of which reads the output of the one before."""


class HybridSequentialRNNCell(_Stack, HybridRecurrentCell):
    """A stack of hybrid cells, each of which reads the output of the one before."""

    def hybrid_forward(self, F: Any, inputs: Any, states: Any) -> Result:
        """Take one step through all the cells."""
        return self(inputs, states)


class BidirectionalCell(_Group, HybridRecurrentCell):
    """Runs `l_cell` forwards and `r_cell` backwards, and joins their outputs. It can only be unrolled."""

    _bidirectional = True

    def __init__(self, l_cell: RecurrentCell, r_cell: RecurrentCell, output_prefix: str = "bi_") -> None:
        super().__init__(prefix="")
        self._output_prefix = output_prefix
        self.register_child(l_cell, "l_cell")
        self.register_child(r_cell, "r_cell")

    def __repr__(self) -> str:
        return "{}(forward={}, backward={})".format(type(self).__name__, *self._members())

    def __call__(self, inputs: Any, states: Any) -> Result:
        """Refuse to take a single step."""
        raise NotImplementedError("a BidirectionalCell needs the whole sequence, so it cannot step. Use unroll.")

    def unroll(
        self,
        length: int,
        inputs: Any,
        begin_state: Any = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
        valid_length: Any = None,
    ) -> Result:
        """Unroll both cells. The arguments are those of `RecurrentCell.unroll`."""
        self.reset()
        steps, axis, ops, batch_size = _format_sequence(length, inputs, layout, False)
        states = self._shares(_get_begin_state(self, ops, begin_state, steps, batch_size))
        (left, right), common = self._members(), {"layout": layout, "valid_length": valid_length}
        ahead, last_ahead = left.unroll(length, steps, states[0], merge_outputs=merge_outputs, **common)
        back, last_back = right.unroll(length, backwards(steps, valid_length), states[1], merge_outputs=False, **common)
        merged = is_merged(ahead)
        outputs = _recurrence.side_by_side(
            ahead, backwards(back, valid_length), merged, length, axis, self._output_prefix
        )
        return in_form(masked(outputs, valid_length, axis), merged, length, axis), [*last_ahead, *last_back]


class ModifierCell(HybridRecurrentCell):
    """A cell that wraps another and changes how it steps. From then on, use only the wrapper."""

    def __init__(self, base_cell: Any) -> None:
        if base_cell._modified:
            raise AssertionError(f"{base_cell.name} is already wrapped in a modifier. Wrap that modifier instead.")
        super().__init__(prefix=base_cell.prefix + self._alias())
        self.base_cell = base_cell
        base_cell._modified = True

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.base_cell})"

    @property
    def params(self) -> ParameterDict:
        """The parameters of the wrapped cell."""
        return self.base_cell.params

    def state_info(self, batch_size: int = 0) -> StateInfo:
        """Describe the states of the wrapped cell."""
        return self.base_cell.state_info(batch_size)

    def begin_state(self, func: Callable[..., Any] = symbol.zeros, **kwargs: Any) -> list[Any]:  # type: ignore[override]
        """Return the first states of the wrapped cell. They are symbols unless `func` makes arrays."""
        _recurrence.check_unmodified(self)
        with _recurrence.unmodified(self.base_cell) as cell:
            return cell.begin_state(func=func, **kwargs)

    @property
    def _bidirectional(self) -> bool:
        return getattr(self.base_cell, "_bidirectional", False)


def check_can_step(cell: RecurrentCell, purpose: str) -> None:
    """Refuse a cell that can only be unrolled."""
    if getattr(cell, "_bidirectional", False):
        raise AssertionError(f"a bidirectional cell cannot step, which {purpose} needs. Wrap the cells inside it.")


class ZoneoutCell(ModifierCell):
    """In training, outputs and states keep their previous values with these probabilities (Krueger et al., 2016)."""

    def __init__(self, base_cell: Any, zoneout_outputs: float = 0.0, zoneout_states: float = 0.0) -> None:
        check_can_step(base_cell, "zoneout")
        super().__init__(base_cell)
        self.zoneout_outputs, self.zoneout_states = zoneout_outputs, zoneout_states

    def __repr__(self) -> str:
        return f"{type(self).__name__}(p_out={self.zoneout_outputs}, p_state={self.zoneout_states}, {self.base_cell})"

    def reset(self) -> None:
        """Forget the previous output."""
        super().reset()
        self._prev_output: Any = None

    def hybrid_forward(self, F: Any, inputs: Any, states: Any) -> Result:
        """Take one step."""
        output, following = self.base_cell(inputs, states)
        self._prev_output = _recurrence.zone_out(self.zoneout_outputs, output, self._prev_output)
        pairs = zip(following, states, strict=True)
        return self._prev_output, [_recurrence.zone_out(self.zoneout_states, new, old) for new, old in pairs]

    def _alias(self) -> str:
        return "zoneout"


class ResidualCell(ModifierCell):
    """Adds a cell's input to its output."""

    def hybrid_forward(self, F: Any, inputs: Any, states: Any) -> Result:
        """Take one step."""
        output, states = self.base_cell(inputs, states)
        return like(F.elemwise_add(output, inputs, name=f"t{self._counter}_fwd"), output), states

    def unroll(
        self,
        length: int,
        inputs: Any,
        begin_state: Any = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
        valid_length: Any = None,
    ) -> Result:
        """Unroll the wrapped cell, which may be bidirectional. The arguments are those of `RecurrentCell.unroll`."""
        self.reset()
        with _recurrence.unmodified(self.base_cell) as cell:
            outputs, states = cell.unroll(length, inputs, begin_state, layout, merge_outputs, valid_length=valid_length)
        axis, add = time_axis(layout), namespace_of(outputs).elemwise_add
        inputs = in_form(masked(inputs, valid_length, axis), is_merged(outputs), length, axis)
        return like(add(outputs, inputs) if is_merged(outputs) else list(map(add, outputs, inputs)), outputs), states
