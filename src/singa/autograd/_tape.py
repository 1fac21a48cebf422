"""How SINGA's tensors and operators lie on the engine's tape.

History belongs to a `Tensor` and not to its data, which a tensor without history may share. So no raw tensor's array
holds any, and a formula gets arrays of its own that carry the sources of the tensors.
"""

import copy as shallow
import weakref
from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from relight._engine import Array, Mode, Record, ShapeError, Source, Spec, backpropagate, conform, state
from relight._engine.operators import broadcast, copy, reshaped
from singa._formulas.elementwise import Formula, full_like
from singa.singa_wrap import Tensor as Raw
from singa.singa_wrap._tensor import arrays_of, engine_mode, own_outputs

if TYPE_CHECKING:
    from singa.tensor import Tensor

#: A gradient for each input or output. `None` is zero.
Gradients = list[Array | None]
#: A place on the tape for each input or output. It is `None` for one whose gradient is not wanted.
Sources = Sequence[Source | None]
#: The source of each raw output. It holds no history, but makes a write leave the tape's values as they are.
_ON_THE_TAPE = Record((), (), needed=False), 0
#: For each mode that a thread was in, the engine's modes for evaluation and for training.
_modes: dict[Mode, list[Mode]] = {}
_time_of = attrgetter("time")


class Variable(Record):
    """Where the gradient of a tensor that stores one ends up. The tensor holds this, so this holds it weakly."""

    __slots__ = ("tensor",)

    def __init__(self, tensor: "Tensor") -> None:
        super().__init__((), (tensor.data._array.spec,), needed=True)
        self.tensor = weakref.ref(tensor)


class Link(Record):
    """A step that computes nothing, and hands its gradient to each of its parents."""

    __slots__ = ()

    def __init__(self, parents: Sequence[Source], spec: Spec) -> None:
        super().__init__(parents, (spec,), needed=True)

    def pull(self, grads: Any, last: bool = False) -> Any:
        return [grads[0] and fitted(grads[0], parent.outputs[index], "dy") for parent, index in self.parents]


def source_of(tensor: "Tensor") -> Source | None:
    """Return the place on the tape that gets a tensor's gradient, unless that could reach no parameter."""
    source, spec = tensor._source, tensor.data._array.spec
    if tensor.stores_grad:
        variable = tensor._variable
        if variable is None or variable.outputs[0] is not spec:
            variable = tensor._variable = Variable(tensor)
        return (variable if source is None else Link([source, (variable, 0)], spec)), 0
    if source is None or source[0].outputs[source[1]] is spec:
        return source
    return Link([source], spec), 0  # The tensor has got another shape, dtype or device since it was made.


class Segment:
    """The steps that one formula put on the tape: those between its inputs' sources and its outputs'."""

    __slots__ = ("ends", "output_specs", "starts", "training")
    ends: list[Source | None]
    output_specs: list[Spec]
    starts: dict[Source, Spec]
    training: bool

    def record(
        self, formula: Formula, xs: Sequence[Raw], parents: Sources, constants: Sequence[Raw], training: bool
    ) -> tuple[list[Raw], Sources]:
        """Apply a formula to `xs` and `constants`. Return its outputs, and where their gradients go.

        A program may ask an operator for the gradient of any input. So all inputs are recorded as wanted, which keeps
        what their gradients need. Then the steps are told which of them lead to a parameter.
        """
        starts: dict[Source, Spec] = {}
        operands, unwanted = [], []
        for position, raw in enumerate(xs):
            array, source = raw._array, parents[position]
            spec = array.spec
            if source is None:
                source = Record((), (spec,), True), 0
                unwanted.append(source[0])
            elif source in starts:  # A tensor that is given twice has a gradient for each position.
                source = Link([source], spec), 0
            starts[source] = spec
            operands.append(Array(array.tensor, spec, source))
        if constants:
            operands += [array.detach() for array in arrays_of(constants)]

        # This is `engine_mode` with the tape on, at a fraction of its cost.
        recording, mode = state.recording, state.mode
        state.recording, state.mode = True, (_modes.get(mode) or _find_modes())[training]
        try:
            results = own_outputs(formula(*operands), operands)
        finally:
            state.recording, state.mode = recording, mode

        outputs, ends, specs = [], [], []
        for array in results:
            outputs.append(Raw._of(array))
            ends.append(array.source)
            specs.append(array.spec)
            array.source = _ON_THE_TAPE
        self.starts, self.ends, self.output_specs, self.training = starts, ends, specs, training
        if len(unwanted) == len(xs):
            return outputs, [None] * len(ends)
        if unwanted:
            for record in unwanted:
                record.needed = False
            for step in self._steps():
                step.follow_parents()
        return outputs, ends

    def gradients(self, dys: Gradients) -> Gradients:
        """Return the gradient of each input, whether or not it leads to a parameter.

        The walk goes through copies of the steps, which begin at the inputs and want all of them.
        """
        inputs = [Record((), (spec,), needed=True) for spec in self.starts.values()]
        moved = {start: (record, 0) for start, record in zip(self.starts, inputs, strict=True)}
        twins = list(inputs)
        for step in self._steps():
            twin = shallow.copy(step)
            twin.parents = [moved[parent] for parent in step.parents]
            twin.follow_parents()
            moved.update({(step, index): (twin, index) for index in range(len(step.outputs))})
            twins.append(twin)
        seeds = [(moved[end], dy) for end, dy in zip(self.ends, dys, strict=False) if end and dy]
        found = backpropagate(twins[::-1], seeds)
        return [found[record] for record in inputs]

    def _steps(self) -> list[Record]:
        """Return the steps, the earliest first."""
        found, frontier = set(), self.ends.copy()
        while frontier:
            source = frontier.pop()
            if source and source not in self.starts and source[0] not in found:
                found.add(source[0])
                frontier += source[0].parents
        return sorted(found, key=_time_of) if len(found) > 1 else list(found)


def _find_modes() -> list[Mode]:
    found = []
    for training in False, True:
        with engine_mode(training):
            found.append(state.mode)
    return _modes.setdefault(state.mode, found)


def fitted(gradient: Array | Raw | float, spec: Spec, role: str) -> Array:
    """Return a gradient, which may be a number, in the shape and dtype of the tensor that it belongs to."""
    array: Any = gradient._array if isinstance(gradient, Raw) else gradient
    if not isinstance(array, Array):
        return full_like(Array.empty(spec), float(array))  # type: ignore[return-value]
    if array.spec.size not in (1, spec.size):
        raise ShapeError(f"{role} has shape {array.shape}, but its tensor has shape {spec.shape}.")
    array = reshaped(array, spec.shape) if array.spec.size == spec.size else broadcast(reshaped(array, ()), spec.shape)
    return conform(array, spec)


def unshared(gradients: Iterable[Array | None], others: Iterable[Array | None]) -> Gradients:
    """Copy each gradient that shares memory with an earlier one or with `others`, since users may write to it."""
    taken = {array.allocation for array in others if array}
    results: Gradients = []
    for gradient in gradients:
        if gradient:
            allocation = gradient.allocation
            gradient = copy(gradient) if allocation in taken else gradient
            taken.add(allocation)
        results.append(gradient)
    return results
