"""Gradient graphs: the tape's rules and walk, applied to the entries of a typed graph."""

from collections.abc import Mapping, Sequence

from relight._autograd.walk import backpropagate
from relight._core.records import OpRecord, Record
from relight._core.value import Value
from relight._graph.graph import Entry, Graph, Node


def differentiate(graph: Graph, head_grads: Sequence[Entry | None], wanted: Sequence[Node]) -> list[Entry | None]:
    """Return entries for the gradients of the wanted variables. `None` is zero, here and in `head_grads`.

    The entries are typed too, so a graph of them can be differentiated again.
    """
    records: dict[Node, Record] = {variable: Record((), variable.specs, needed=True) for variable in wanted}
    for node in graph.nodes:
        parents = [(records[entry.node], entry.index) for entry in node.inputs]
        if node.plan and any(parent.needed for parent, _ in parents):
            records[node] = OpRecord(node.plan, parents, [*node.inputs, *node.outputs])
        elif node not in records:
            records[node] = Record((), node.specs, needed=False)
    pairs = zip(graph.heads, head_grads, strict=True)
    seeds = [((records[head.node], head.index), grad) for head, grad in pairs if grad is not None]
    found: Mapping[Record, Value | None] = dict(backpropagate(list(records.values())[::-1], seeds))
    return [found[records[variable]] for variable in wanted]  # type: ignore[misc]
