"""Running a typed graph just as it was written, so that someone can look at every value on the way."""

from collections.abc import Sequence
from typing import Protocol

from relight._autograd.walk import backpropagate
from relight._core.ops.plan import KERNEL_ERRORS
from relight._core.ops.rules import Gradients, Pullback, filled
from relight._core.ops.value import Value
from relight._core.runtime import deferred, profiling
from relight._core.runtime.array import Array
from relight._core.runtime.records import OpRecord, Record, Source
from relight._core.types.errors import UnsupportedError
from relight._graph.graph import Entry, Graph, Node


class Watcher(Protocol):
    """Is shown each node's values."""

    def before(self, node: Node, inputs: Sequence[Array]) -> None:
        """Look at what a node is about to read."""

    def after(self, node: Node, outputs: Sequence[Array]) -> None:
        """Look at what a node has made, hidden outputs included."""

    def pulled(self, node: Node, gradients: Sequence[Value | None]) -> None:
        """Look at the gradient that a node gives each input. `None` was not computed."""


class WatchedPass:
    """One forward pass without fusion or reuse of memory, and the backward passes that follow it."""

    def __init__(
        self, graph: Graph, variables: Sequence[Node], inputs: Sequence[Array], wanted: Sequence[bool], watcher: Watcher
    ) -> None:
        arrays = {Entry(variable): array for variable, array in zip(variables, inputs, strict=True)}
        records = {
            variable: Record((), variable.specs, wants) for variable, wants in zip(variables, wanted, strict=True)
        }
        for node in graph.nodes:
            if node.plan:
                operands = [arrays[entry] for entry in node.inputs]
                watcher.before(node, operands)
                results = run_node(node, operands)
                watcher.after(node, results)
                arrays.update(zip(node.outputs, results, strict=True))
                parents = [(records[entry.node], entry.index) for entry in node.inputs]
                if any(parent.needed for parent, _ in parents):
                    records[node] = _WatchedRecord(node, parents, operands + results, watcher)
                else:
                    records[node] = Record((), node.specs, needed=False)
        self.outputs = [arrays[output] for output in graph.outputs]
        self._heads = [(records[output.node], output.index) for output in graph.outputs]
        self._variables, self._steps = [records[variable] for variable in variables], list(records.values())[::-1]

    def backward(self, output_grads: Sequence[Array]) -> list[Array | None]:
        """Return the gradient of each input. `None` is zero."""
        found = dict(backpropagate(self._steps, zip(self._heads, output_grads, strict=True)))
        return [found.get(variable) for variable in self._variables]  # type: ignore[misc]


class _WatchedRecord(OpRecord):
    __slots__ = ("_node", "_watcher")

    def __init__(self, node: Node, parents: Sequence[Source], values: Sequence[Array], watcher: Watcher) -> None:
        assert node.plan is not None
        super().__init__(Pullback.of(node.plan, tuple(parent.needed for parent, _ in parents)), parents, list(values))
        self._node, self._watcher, self.kept = node, watcher, list(values)

    def pull(self, grads: Gradients, last: bool = False) -> Gradients:
        if not any(grads):
            return [None] * len(self.parents)
        needed = [parent.needed for parent, _ in self.parents]
        # The gradient of the data is worth a look even if nothing needs it. That of sparse data may not fit in memory.
        wanted = [need or spec.stype == "default" for need, spec in zip(needed, self.plan.inputs, strict=True)]
        try:
            found = Pullback.of(self.plan, tuple(wanted))(grads, self.kept)
        except UnsupportedError:
            found, wanted = super().pull(grads), needed
        rows = zip(found, wanted, self.plan.inputs, strict=True)
        shown = [grad or (filled(self.kept[0], spec, 0) if wants else None) for grad, wants, spec in rows]
        self._watcher.pulled(self._node, shown)
        return [grad if need else None for grad, need in zip(found, needed, strict=True)]


def run_node(node: Node, operands: Sequence[Array]) -> list[Array]:
    """Run a typed node, and return all of its outputs."""
    plan = node.plan
    assert plan is not None
    run = plan.run if profiling.on_step is None else profiling.timed(plan, profiling.on_step, node.name)
    if deferred.tasks:
        run = deferred.deferring(plan, run)
    try:
        results = run(*[array.tensor for array in operands])
    except KERNEL_ERRORS as error:
        raise plan.explain(error, node.name) from error.__cause__
    finally:
        for position in plan.writes:
            operands[position].mark_written()
    return [
        Array(each.contiguous(), spec)
        for each, spec in zip(results if plan.many else [results], node.specs, strict=True)
    ]
