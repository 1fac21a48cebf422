"""The operators that come with SINGA. The engine records their formulas, and differentiates them."""

from collections.abc import Sequence
from typing import Any, ClassVar

from relight._engine import Array, MXNetError
from singa._tracing import IDLE, Rehearsal, current
from singa.autograd._operator import Operator
from singa.autograd._tape import Segment, Sources, fitted, unshared
from singa.singa_wrap import Tensor as Raw
from singa.singa_wrap._tensor import arrays_of, constant, engine_mode, with_own_outputs
from singa.tensor._tensor import Tensor, operand

#: The value of `autograd.training`.
training = False


def is_training() -> bool:
    """Whether dropout and batch normalisation should act as in training. They never do in `Model.compile`."""
    return bool(training) and not isinstance(current.observer, Rehearsal)


class Builtin(Operator):
    """An operator whose `_compute` is a formula of the engine's operators, and whose gradient follows from theirs."""

    _random: ClassVar[bool] = False
    #: Whether this is a program's subclass. Its `backward` is then called, as that of any `Operator` is.
    _is_customized: ClassVar[bool] = False
    _segment: Segment | None = None

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls._is_customized = not cls.__module__.startswith("singa.")

    def _compute(self, *operands: Any) -> Any:
        """Return the outputs, from the values of the inputs followed by those of `_constants`."""
        raise NotImplementedError

    def _constants(self, *xs: Raw) -> list[Raw]:
        """Return the further operands, which are attributes of the operator and get no gradient."""
        return []

    def forward(self, *xs: Raw) -> Any:
        """Return the raw output, or a tuple of them."""
        arrays_of(xs)  # It names the mistake, if these are no raw tensors.
        outputs = self._run(xs, [None] * len(xs), ())[0]
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def backward(self, *dys: Any) -> Any:
        """Return the raw gradient of each input: bare if there is one. A `dy` may be a number, and defaults to 1."""
        if (segment := self._segment) is None:
            raise MXNetError(f"{type(self).__name__}.backward was called before forward.")
        with engine_mode(segment.training):
            pairs = zip(dys or (1.0,), segment.output_specs, strict=False)
            given = [None if dy is None else fitted(operand(dy), spec, "dy") for dy, spec in pairs]
            found = unshared(segment.gradients(given), given)
        dxs = [Raw._of(dx or Array.zeros(spec)) for dx, spec in zip(found, segment.starts.values(), strict=True)]
        return dxs[0] if len(dxs) == 1 else tuple(dxs)

    def _forward_on_tape(
        self, xs: Sequence[Raw], parents: Sources, tensors: Sequence[Tensor]
    ) -> tuple[Sequence[Raw], Sources]:
        return (
            super()._forward_on_tape(xs, parents, tensors) if self._is_customized else self._run(xs, parents, tensors)
        )

    def _output_sources(self) -> Sources:
        return super()._output_sources() if self._is_customized or self._segment is None else self._segment.ends

    def _run(self, xs: Sequence[Raw], parents: Sources, tensors: Sequence[Tensor]) -> tuple[list[Raw], Sources]:
        """Do what `_forward_on_tape` does, by the formula."""
        self._segment = segment = Segment()
        formula, constants, observer = self._compute, self._constants(*xs), current.observer
        trains = bool(training) if observer is IDLE else is_training()
        found = segment.record(formula, xs, parents, constants, trains)
        self._output_specs = segment.output_specs
        if observer is not IDLE:
            with engine_mode(trains):
                observer.computed(with_own_outputs(formula), [*xs, *constants], found[0], tensors, self._random)
        return found


def raw_of(given: Any, like: Raw) -> Raw:
    """Return an operator's attribute, which may be a tensor, a raw tensor, an array or a list, as a raw tensor."""
    given = operand(given)
    return given if isinstance(given, Raw) else constant(given, like.device())
