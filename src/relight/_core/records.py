"""The steps of a computation, as the reverse walk sees them."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from relight._core.plan import Plan
from relight._core.rules import Gradients, Pullback
from relight._core.specs import Spec
from relight._core.value import Value

_clock = itertools.count()


class Record:
    """One step. This base class is a value that came from nowhere: a constant or a variable.

    Records point only at earlier records and never at the arrays that point at them, so there are
    no cycles and memory is freed as soon as the last array of a computation goes.
    """

    __slots__ = ("needed", "outputs", "parents", "released", "time")

    def __init__(self, parents: Sequence["Source"], outputs: Sequence[Spec], needed: bool) -> None:
        self.parents, self.outputs = parents, outputs
        #: Whether a variable that wants a gradient can be reached from here.
        self.needed = needed
        self.released = False
        self.time = next(_clock)

    def pull(self, grads: Gradients) -> Gradients:
        """Return a gradient for each parent, given one for each output."""
        return []

    def pull_last(self, grads: Gradients) -> Gradients:
        """Do `pull` for the last time, so that a long step need not wait for `release` to free memory."""
        return self.pull(grads)

    def release(self) -> None:
        """Let go of what was kept. From now on the step's outputs are plain arrays."""
        self.parents, self.released = (), True


#: Where a value came from: a step, and which of its outputs.
Source = tuple[Record, int]


class ConstantRecord(Record):
    """An operator call that no gradient will pass through, so that it keeps no values."""

    __slots__ = ("plan",)

    def __init__(self, plan: Plan, parents: Sequence[Source]) -> None:
        Record.__init__(self, parents, plan.outputs, False)
        self.plan = plan


class OpRecord(Record):
    """One operator call, with the values that its rules read."""

    __slots__ = ("kept", "plan", "pullback")

    def __init__(self, plan: Plan, parents: Sequence[Source], values: Sequence[Any]) -> None:
        """`values` are all the inputs followed by all the outputs."""
        wanted = tuple([record.needed for record, _ in parents])
        Record.__init__(self, parents, plan.outputs, True)
        self.plan, self.pullback = plan, Pullback.of(plan, wanted)
        self.kept: dict[int, Any] = {place: values[place] for place in self.pullback.keeps}

    def pull(self, grads: Gradients) -> Gradients:
        return self.pullback(grads, self.kept_values())

    def kept_values(self) -> Mapping[int, Value]:
        """Return what was kept, in the form that rules compute with."""
        return self.kept

    def release(self) -> None:
        self.parents, self.released, self.kept = (), True, {}
