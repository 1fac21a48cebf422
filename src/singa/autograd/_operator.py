"""Operators: what a program sees of the steps of a recorded computation."""

import itertools
from collections.abc import Container, Sequence
from typing import Any

from relight._engine import Array, MXNetError, Record, Source, Spec
from relight._engine.operators import copy
from singa._checks import require
from singa._tracing import IDLE, current
from singa.autograd._tape import Gradients, Sources, fitted, source_of
from singa.singa_wrap import Tensor as Raw
from singa.singa_wrap._tensor import arrays_of
from singa.tensor._tensor import Tensor, new_tensor, operand

Input = tuple["Operator", int, Tensor | None, bool]
_numbers, _clock = itertools.count(), itertools.count()


class Operator:
    """One step. A subclass writes `forward` and `backward` on raw tensors; calling an instance gives a tuple.

    `y_id2idx` maps the `id` of each output to its position.
    """

    name: str
    requires_grad = False
    y_id2idx: dict[int, int]
    #: For each input: its creator or else the tensor, its `id`, the tensor if it stores a gradient, and its spec.
    _origins: Sequence[tuple[Any, int, Tensor | None, Spec]] = ()
    _src: list[Input] | None = None
    #: Where on the tape the gradient of each input goes.
    _input_sources: Sources = ()
    _output_specs: list[Spec]
    #: The positions of the inputs for which `backward` last gave `None`.
    _without_gradient: Container[int] = ()
    _time = -1

    def __init__(self, name: str | None = None) -> None:
        self.name = f"{type(self).__name__}#{next(_numbers)}" if name is None else name

    def __call__(self, *xs: Tensor) -> tuple[Tensor, ...]:
        """Run `forward`, and record the step."""
        return self._do_forward(*xs)

    @property
    def src(self) -> list[Input]:
        """For each input: its creator, its `id`, the tensor itself if it stores a gradient, and whether it does."""
        if self._src is None:  # Few programs look, so a call does not make the dummies.
            self._src = [
                (origin._as_dummy() if isinstance(origin, Tensor) else origin, tensor_id, stored, stored is not None)
                for origin, tensor_id, stored, _ in self._origins
            ]
        return self._src

    @src.setter
    def src(self, src: list[Input]) -> None:
        self._src = src

    def forward(self, *xs: Raw) -> Any:
        """Return a raw tensor, or a tuple of them."""
        raise NotImplementedError(f"{type(self).__name__} has no forward.")

    def backward(self, *dys: Any) -> Any:
        """Return the gradient of each input, given that of each output."""
        raise NotImplementedError(f"{type(self).__name__} has no backward.")

    def output_name(self, idx: int) -> str:
        """Return the name of an output."""
        return f"{self.name}:{idx}"

    def grad_name(self, idx: int) -> str:
        """Return the name of an output's gradient."""
        return f"{self.output_name(idx)}_g"

    def get_params(self) -> list[Tensor]:
        """Return no parameters: those are an operator's inputs."""
        return []

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_input_sources": ()}  # A copy is on no tape.

    def __setstate__(self, saved: dict[str, Any]) -> None:
        vars(self).update(saved)
        if "src" in saved:  # Release 8e0910d pickled it as a plain attribute.
            self._src = vars(self).pop("src")

    @property
    def _input_specs(self) -> list[Spec]:
        return [spec for _, _, _, spec in self._origins]

    def _do_forward(self, *xs: Tensor) -> tuple[Tensor, ...]:
        # Every call takes this path, so one loop stands in for several comprehensions, which cost more.
        inputs, data, parents, requires_grad = [], [], [], False
        for x in xs:
            if not isinstance(x, Tensor):
                raise AssertionError(f"{type(self).__name__} takes only Tensors, but got a {type(x).__name__}.")
            raw = x.data
            inputs.append((x._creator or x, id(x), x if x.stores_grad else None, raw._array.spec))
            data.append(raw)
            parents.append(source_of(x))
            if x.requires_grad:
                requires_grad = True
        if not requires_grad:
            parents = [None] * len(xs)
        if not hasattr(self, "name"):
            Operator.__init__(self)
        self._origins, self._input_sources, self._src = inputs, parents, None
        self.requires_grad, self._time = requires_grad, next(_clock)
        raws, sources = self._forward_on_tape(data, parents, xs if requires_grad else ())
        ys: list[Tensor] = []
        self.y_id2idx = positions = {}
        for index, raw in enumerate(raws):
            source = sources[index]
            y = new_tensor(
                raw, self.output_name(index), requires_grad, self, source if source and source[0].needed else None
            )
            positions[id(y)] = index
            ys.append(y)
        if current.observer is not IDLE:
            current.observer.operated(ys)
        return tuple(ys)

    def _forward_on_tape(
        self, xs: Sequence[Raw], parents: Sources, tensors: Sequence[Tensor]
    ) -> tuple[Sequence[Raw], Sources]:
        """Return the raw outputs and their `_output_sources`. `tensors` hold `xs`, unless none requires a gradient."""
        raws = self._forward_from(xs)
        self._output_specs = [array.spec for array in arrays_of(raws)]
        return raws, self._output_sources()

    def _forward_from(self, xs: Sequence[Raw]) -> Sequence[Raw]:
        current.observer.object(f"uses the Python operator {type(self).__name__}")
        found = self.forward(*xs)
        return found if isinstance(found, tuple | list) else [found]

    def _output_sources(self) -> Sources:
        """Return where on the tape the gradient of each output goes."""
        step = OperatorRecord(self) if any(self._input_sources) else None
        return [(step, index) if step else None for index in range(len(self._output_specs))]

    def _pull(self, grads: Gradients) -> Gradients:
        """Return at least the wanted inputs' gradients. `grads` may be shared, and must stay as they are."""
        dys = [
            grad.number if isinstance(grad, Number) else Raw._of(copy(grad) if grad else Array.zeros(spec))
            for grad, spec in zip(grads, self._output_specs, strict=True)
        ]
        found = self.backward(*dys)
        dxs = found if isinstance(found, tuple | list) else [found]
        kind, count = type(self).__name__, len(self._origins)
        require(len(dxs) == count, f"{kind} has {count} inputs, but gave {len(dxs)} gradients.")
        self._without_gradient = {position for position, dx in enumerate(dxs) if dx is None}
        # The operator may have returned a tensor that it keeps.
        return [
            copy(fitted(operand(dx), spec, f"a gradient from {kind}.backward")) if parent and dx is not None else None
            for dx, spec, parent in zip(dxs, self._input_specs, self._input_sources, strict=True)
        ]

    def _reached_inputs(self, outputs: Sequence[bool]) -> list[bool]:
        """Return whether each input has a gradient, if only one of zero, given which of the outputs have."""
        return [any(outputs) and position not in self._without_gradient for position in range(len(self._origins))]


class Dummy(Operator):
    """The creator of a tensor that no operator made. It answers for that tensor's attributes."""

    def __init__(self, tensor: Tensor, name: str | None = None) -> None:
        super().__init__(name)
        self.tensor, self.y_id2idx = tensor, {id(tensor): 0}

    def output_name(self, idx: int) -> str:
        """Return the operator's own name."""
        return self.name

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "tensor"), name)


class Number(Array):
    """The gradient that a backward pass starts from, if it was given as a number. An `Operator` gets that number."""

    __slots__ = ("number",)
    number: float


class OperatorRecord(Record):
    """The step on the tape of an operator that computes its own gradient."""

    __slots__ = ("_called_at", "_operator", "_positions")

    def __init__(self, operator: Operator) -> None:
        super().__init__([parent for parent in operator._input_sources if parent], operator._output_specs, needed=True)
        self._operator, self._called_at = operator, operator._time
        self._positions = [position for position, parent in enumerate(operator._input_sources) if parent]

    def pull(self, grads: Any, last: bool = False) -> Any:
        if not any(grads):
            return []
        if self._operator._time != self._called_at:
            raise called_twice(self._operator)
        found = self._operator._pull(grads)
        return [found[position] for position in self._positions]

    def reached_parents(self, outputs: Sequence[bool]) -> list[Source]:
        """Return the parents that have a gradient, if only one of zero, given which of the outputs have."""
        reached = self._operator._reached_inputs(outputs)
        return [parent for parent, position in zip(self.parents, self._positions, strict=True) if reached[position]]


def called_twice(operator: Operator) -> MXNetError:
    """Return the error for an operator whose later call has overwritten what is needed of an earlier one."""
    return MXNetError(f"the operator {operator.name} was called twice. Make a new one for each call.")
