"""The steps of a computation, as the reverse walk sees them."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from relight._core.ops.plan import Plan
from relight._core.ops.rules import Gradients, Pullback
from relight._core.types.specs import Spec

_clock = itertools.count()
#: How many steps have gone on the tape.
recorded = 0

#: Is called with a position among some inputs, and that input's gradient, as soon as it is computed. `None` is zero.
OnGradient = Callable[[int, Any], None]


class Record:
    """One step. This base class is a value that came from nowhere: a constant or a variable.

    Records point only at earlier records and never at the arrays that point at them, so there are
    no cycles and memory is freed as soon as the last array of a computation goes.
    """

    __slots__ = ("__weakref__", "needed", "outputs", "parents", "released", "time")

    def __init__(self, parents: Sequence["Source"], outputs: Sequence[Spec], needed: bool) -> None:
        self.parents, self.outputs = parents, outputs
        #: Whether a variable that wants a gradient can be reached from here.
        self.needed = needed
        self.released = False
        self.time = next(_clock)

    def pull(self, grads: Gradients, last: bool = False) -> Gradients:
        """Return a gradient for each parent, given one for each output.

        If this is the `last` time, a long step need not wait for `release` to free memory.
        """
        return []

    def pull_announcing(self, grads: Gradients, last: bool, on_gradient: OnGradient) -> Gradients:
        """Do what `pull` does, and announce each parent's gradient. A long step does so while it runs."""
        found = self.pull(grads, last)
        for position, gradient in enumerate(found):
            on_gradient(position, gradient)
        return found

    def follow_parents(self) -> None:
        """Give gradients to just the parents that are needed now. The step must have kept enough for them."""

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

    __slots__ = ("kept", "pullback")

    def __init__(self, pullback: Pullback, parents: Sequence[Source], values: list[Any]) -> None:
        """`values` are all the inputs followed by all the outputs. The record takes the list over."""
        for place in pullback.drops:
            values[place] = None
        self.pullback, self.kept = pullback, values
        # Every recorded call makes one of these, so it is spared the call of the base class.
        self.parents, self.outputs = parents, pullback.plan.outputs
        self.needed, self.released, self.time = True, False, next(_clock)

    @property
    def plan(self) -> Plan:
        """The plan of the call."""
        return self.pullback.plan

    def pull(self, grads: Gradients, last: bool = False) -> Gradients:
        return self.pullback(grads, self.kept)

    def follow_parents(self) -> None:
        wanted = tuple([parent.needed for parent, _ in self.parents])
        self.needed, self.pullback = True in wanted, Pullback.of(self.pullback.plan, wanted)

    def release(self) -> None:
        self.parents, self.released, self.kept = (), True, []
