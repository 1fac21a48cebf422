"""Passes that hold on every device. Each maps a typed graph to a new one."""

from collections.abc import Callable, Hashable
from operator import attrgetter

from relight._core.state.modes import state
from relight._graph.graph import Entry, Graph, Node
from relight._ops.internal.casts import amp_cast, amp_multicast


def drop_identities(graph: Graph, for_gradient: bool) -> Graph:
    """Skip calls that hand on their input, such as dropout outside training.

    One that stops gradients has to stay in a graph that is yet to be differentiated.
    """

    def skip(node: Node, inputs: tuple[Entry, ...]) -> list[Entry] | None:
        if node.call and node.call.op is amp_multicast and graph.state_variables.isdisjoint(x.node for x in inputs):
            pairs = zip(inputs, node.specs, strict=True)  # It hands on those inputs that have its dtype already.
            return [x if x.spec == spec else amp_cast(x, dtype=spec.dtype) for x, spec in pairs]
        if not (node.plan and node.plan.is_identity) or (for_gradient and node.plan.call.op.no_gradient):
            return None
        if inputs[0].spec != node.specs[0]:
            return None  # It changes the storage type.
        if inputs[0].node in graph.state_variables or any(entry in graph.readers for entry in node.outputs[1:]):
            return None  # A copy of state must keep its value when the state is updated.
        return [inputs[0]]

    return graph.rewrite(skip)


def merge_duplicates(graph: Graph) -> Graph:
    """Compute each repeated expression once.

    Only pure calls merge: two random draws must differ, an update of state must run as often as it
    was written, and two readings of state may fall on either side of an update.
    """
    if not state.mode.merging:
        return graph
    first: dict[Hashable, Node] = {}

    def merge(node: Node, inputs: tuple[Entry, ...]) -> list[Entry] | None:
        if not (node.plan and node.plan.is_pure) or any(entry.node in graph.state_variables for entry in inputs):
            return None
        return first.setdefault((node.plan, inputs), node.with_inputs(inputs)).outputs

    return graph.rewrite(merge)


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


def cut(graph: Graph, is_outside: Callable[[Node], bool]) -> tuple[Graph, dict[Node, Entry]]:
    """Replace the outputs of some nodes by variables. Also return the entry that each new variable stands for."""
    origins: dict[Node, Entry] = {}

    def replace(node: Node, inputs: tuple[Entry, ...]) -> list[Entry] | None:
        if not is_outside(node):
            return None
        variables = [Node.placeholder(entry.name, entry.spec) for entry in node.outputs]
        origins.update(zip(variables, node.outputs, strict=True))
        return [Entry(variable) for variable in variables]

    inside = graph.rewrite(replace)
    return inside, {variable: origins[variable] for variable in inside.variables if variable in origins}
