"""Keeping the order in which a program's effects were written."""

from operator import attrgetter

from relight._graph.graph import Entry, Graph


def order_effects(graph: Graph) -> Graph:
    """Put random draws and uses of shared state back in the order that they had when the graph was typed.

    Nodes run depth first, so a pass that reorders a node's inputs reorders the branches behind them.
    """
    shared = {variable for variable in graph.state_variables if len(graph.readers[Entry(variable)]) > 1}
    effects = [
        node
        for node in graph.nodes
        if node.plan and (node.plan.is_random or any(entry.node in shared for entry in node.inputs))
    ]
    ordered = sorted(effects, key=attrgetter("serial"))
    return graph if ordered == effects else Graph(graph.outputs, first=ordered)
