"""Showing every value of a graph's forward and backward passes."""

from collections.abc import Callable, Sequence
from typing import Any
from weakref import WeakKeyDictionary

from relight._core.ops.plan import Plan
from relight._core.ops.rules import Gradients, Pullback, filled
from relight._core.ops.value import Value
from relight._core.runtime.array import Array
from relight._core.runtime.execution import Interceptor
from relight._core.runtime.records import OpRecord, Record
from relight._core.types.errors import UnsupportedError
from relight._graph.graph import Node


class Monitor(Interceptor):
    """A watcher that is shown each node's values, but not those of any graph that a kernel or it itself runs."""

    rank = 3

    def __init__(self) -> None:
        self._is_busy = False
        #: The inputs and outputs of the node that has just run, and those of each recorded one.
        self._latest: list[Array] = []
        self._recorded: WeakKeyDictionary[Record, tuple[Node, list[Array]]] = WeakKeyDictionary()

    def before(self, node: Node, inputs: Sequence[Array]) -> None:
        """Look at what a node is about to read."""

    def after(self, node: Node, outputs: Sequence[Array]) -> None:
        """Look at what a node has made, hidden outputs included."""

    def pulled(self, node: Node, gradients: Sequence[Value | None]) -> None:
        """Look at the gradient that a node gives each input. `None` was not computed."""

    def intercept(self, plan: Plan, node: Any, run: Callable[..., Any], *tensors: Any, **into: Any) -> Any:
        if node is None or self._is_busy:
            return run(*tensors, **into)
        self._is_busy = True
        try:
            inputs = list(map(Array, tensors, plan.inputs))
            self.before(node, inputs)
            results = run(*tensors, **into)
            made = [each.contiguous() for each in (results if plan.many else [results])]
            outputs = list(map(Array, made, (plan.settled(made) if plan.is_dynamic else plan).outputs))
            self.after(node, outputs)
        finally:
            self._is_busy = False
        self._latest = inputs + outputs
        return results

    def recorded(self, record: Record, node: Any) -> None:
        if node is not None and not self._is_busy:
            self._recorded[record], self._latest = (node, self._latest), []

    def pull(self, record: Record, run: Callable[[Gradients], Gradients], grads: Gradients) -> Gradients:
        if not (isinstance(record, OpRecord) and record in self._recorded and any(grads)):
            return run(grads)
        (node, values), inputs = self._recorded[record], record.plan.inputs
        needed = [parent.needed for parent, _ in record.parents]
        # The gradient of the data is worth a look even if nothing needs it. That of sparse data may not fit in memory.
        wanted = [need or spec.stype == "default" for need, spec in zip(needed, inputs, strict=True)]
        try:
            found = Pullback.of(record.plan, tuple(wanted))(grads, values)
        except UnsupportedError:
            found, wanted = run(grads), needed
        rows = zip(found, wanted, inputs, strict=True)
        self.pulled(node, [grad or (filled(values[0], spec, 0) if wants else None) for grad, wants, spec in rows])
        return [grad if need else None for grad, need in zip(found, needed, strict=True)]
