"""Constant folding."""

from collections.abc import Callable
from typing import Any, NamedTuple

from relight._compiler.passes.matching import calls, overwritten
from relight._core.ops.call import Call
from relight._core.ops.operator import op
from relight._core.ops.plan import Plan
from relight._core.runtime.execution import execute
from relight._graph.graph import Entry, Graph, Node
from relight._ops.internal.casts import constant
from relight._ops.internal.onnx import literal

_MAX_FOLDED_BYTES = 1 << 20  # Each shape that a graph remembers keeps its own constants.


class _Constant(NamedTuple):
    """Calls that read no input. Each has the numbers of the values that it reads, and the last value is the result."""

    steps: tuple[tuple[Plan, tuple[int, ...], Node], ...]


@op("_folded", internal=True, registered=False)
def _folded(*, steps: _Constant) -> Any:
    """Compute a constant."""
    values: list[Any] = []
    for plan, reads, node in steps.steps:
        values.append(execute(plan, [values[number] for number in reads], node))
    return values[-1]


@_folded.faster(when=lambda: True, staged=True)
def _(steps: _Constant) -> Callable[[], Any]:
    value = _folded.kernel(steps=steps)
    return lambda: value


def is_zero(entry: Entry) -> bool:
    """Whether an entry is a folded constant that was written as zeros."""
    if not (entry.node.call and calls(entry.node, _folded)):
        return False
    call = entry.node.call.attrs["steps"].steps[-1][0].call
    return call.op is literal and isinstance(call.attrs["elements"], bytes) and not any(call.attrs["elements"])


def fold_constants(graph: Graph) -> Graph:
    """Compute what depends on no input only once for each shape, if it is small and nothing writes to it."""
    fixed: set[Node] = set()
    for node in graph.nodes:
        plan = node.plan
        if plan and (fixed or not node.inputs) and fixed.issuperset([entry.node for entry in node.inputs]):
            is_plain = plan.is_pure and plan.is_dense and not (plan.many or plan.is_collective)
            if is_plain and plan.call.op.registered and plan.call.op.capturable:
                fixed.add(node)
    if not fixed:
        return graph
    written = overwritten(graph)

    def fold(node: Node, inputs: tuple[Entry, ...]) -> list[Entry] | None:
        if node not in fixed or calls(node, constant) or fixed.issuperset(graph.readers[node.output()]):
            return None
        if node.specs[0].nbytes > _MAX_FOLDED_BYTES or node.output() in written:
            return None
        numbers = {each: number for number, each in enumerate(Graph(node.outputs).nodes)}
        steps = tuple((each.plan, tuple(numbers[x.node] for x in each.inputs), each) for each in numbers if each.plan)
        call = Call(_folded, {"steps": _Constant(steps)}, None)  # No cache may keep its plan, and so its value.
        return Node.planned(node.name, Plan(call, (), node.specs, steps[-1][0].mode), ()).outputs

    return graph.rewrite(fold)
