"""Turning each spelling into the one canonical operator for its mathematics. Later passes see only those."""

from functools import partial

from relight._core.ops.hooks import ask
from relight._graph.graph import Entry, Graph, Node, made_since, serials


def lower(graph: Graph) -> Graph:
    """Apply each operator's `lowering`. An operator that has none is canonical.

    A lowering may drop an input of which only the shape counts. If that would lose a random draw or an update of
    state, none does.
    """
    lowered = graph.rewrite(partial(_lowered, graph))
    if lowered is graph or _count_effects(lowered) == _count_effects(graph):
        return lowered
    return graph.rewrite(partial(_lowered, graph, may_drop=False))


def _lowered(graph: Graph, node: Node, inputs: tuple[Entry, ...], may_drop: bool = True) -> list[Entry] | None:
    plan = node.plan
    if plan is None or plan.call.op.lowering is None or not plan.is_dense:
        return None
    scope, first = plan.call.scope(inputs, plan.outputs, plan.mode), next(serials)
    found = ask(plan.call.op.lowering, plan.scope | scope if plan.call.op.derived else scope)
    if found is None:
        return None
    results = found if isinstance(found, list) else [found]
    if len(results) < len(node.specs) and any(entry in graph.readers for entry in node.outputs[len(results) :]):
        return None  # A file may name a hidden output.
    last, made = results[0].node, made_since(first, results)
    if not made or not (may_drop or {entry for each in made for entry in each.inputs}.issuperset(inputs)):
        return None
    for each in made:
        each.name, each.origin, each.serial = node.name, node.origin, node.serial
    return _lowered(graph, last, last.inputs, may_drop) or results


def _count_effects(graph: Graph) -> int:
    return sum(not node.plan.is_pure for node in graph.nodes if node.plan)
