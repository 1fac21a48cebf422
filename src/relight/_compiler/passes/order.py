"""Keeping the order in which a program's effects were written."""

from operator import attrgetter

from relight._graph.graph import Entry, Graph, Node
from relight._ops.internal.fused import snapshot


def snapshot_state(graph: Graph) -> Graph:
    """Give each reader of state that the graph updates a copy, which is made in the reader's turn.

    A view would see later updates, and so would a call that a pass delays, or a gradient. After this, only the copies
    and the updates have an order to keep.
    """
    updated = {node.inputs[at] for node in graph.nodes if node.plan for at in node.plan.writes}

    def copied(entry: Entry, reader: Node) -> Entry:
        if entry not in updated or not entry.node.is_variable:
            return entry
        copy: Entry = snapshot(entry)
        copy.node.serial = reader.serial
        return copy

    def protect(node: Node, inputs: tuple[Entry, ...]) -> list[Entry] | None:
        writes = node.plan.writes if node.plan else ()
        reads = tuple([entry if at in writes else copied(entry, node) for at, entry in enumerate(inputs)])
        return None if reads == inputs else node.with_inputs(reads).outputs

    return graph.rewrite(protect) if any(len(graph.readers[entry]) > 1 for entry in updated) else graph


def effects_of(graph: Graph) -> list[Node]:
    """Return the nodes whose order matters: random draws, and uses of shared state."""
    shared = {variable for variable in graph.state_variables if len(graph.readers[Entry(variable)]) > 1}
    return [
        node
        for node in graph.nodes
        if node.plan and (node.plan.is_random or any(entry.node in shared for entry in node.inputs))
    ]


def order_effects(graph: Graph) -> Graph:
    """Put random draws and uses of shared state back in the order that they had when the graph was typed.

    Nodes run depth first, so a pass that reorders a node's inputs reorders the branches behind them.
    """
    effects = effects_of(graph)
    ordered = sorted(effects, key=attrgetter("serial"))
    return graph if ordered == effects else Graph(graph.outputs, first=ordered)
