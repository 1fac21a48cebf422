"""What passes share for finding nodes and replacing them."""

from collections.abc import Callable, Mapping, Sequence

from relight._core.ops.operator import Op
from relight._graph.graph import Entry, Graph, Node


def calls(node: Node, op: Op) -> bool:
    """Whether a node is a call of this operator on dense arrays."""
    return node.plan is not None and node.plan.call.op is op and node.plan.is_dense


def overwritten(graph: Graph) -> set[Entry]:
    """Return the entries whose memory a step may write to: state, what a user's operator is given, and their bases."""
    found: set[Entry] = set()
    for node in reversed(graph.nodes):
        if plan := node.plan:
            if not plan.call.op.registered or (found and not plan.fresh and not found.isdisjoint(node.outputs)):
                found.update(node.inputs)
            elif plan.writes:
                found.update([node.inputs[at] for at in plan.writes])
    return found


#: Given what stands for each entry so far, returns what is to stand for the results of a group of nodes.
Builder = Callable[[Callable[[Entry], Entry]], Mapping[Entry, Entry]]


def replace_groups(graph: Graph, groups: Sequence[tuple[Sequence[Node], Builder]], order: Sequence[Node] = ()) -> Graph:
    """Replace each group of nodes by what its builder makes, which is called in the turn of its last member.

    The nodes take their turns in `order`, if that is given.
    """
    members = {node for nodes, _ in groups for node in nodes}
    builders = {nodes[-1]: build for nodes, build in groups}
    became: dict[Entry, Entry] = {}
    for node in order or graph.nodes:
        if node in builders:
            became.update(builders[node](lambda entry: became.get(entry, entry)))
        elif node.inputs and node not in members:
            inputs = tuple(map(became.get, node.inputs, node.inputs))
            if inputs != node.inputs:
                became.update(zip(node.outputs, node.with_inputs(inputs).outputs, strict=True))
    return Graph(map(became.get, graph.outputs, graph.outputs)) if groups else graph


def cut(graph: Graph, is_outside: Callable[[Node], bool]) -> tuple[Graph, dict[Node, Entry]]:
    """Replace the outputs of some nodes by variables. Also return the entry that each new variable stands for."""
    became: dict[Entry, Entry] = {}
    origins: dict[Node, Entry] = {}

    def current(entry: Entry) -> Entry:
        if entry not in became and is_outside(entry.node):
            became[entry] = Node.placeholder(entry.node.name, entry.spec, entry.node.mode).output()
            origins[became[entry].node] = entry
        return became.get(entry, entry)

    for node in graph.nodes:
        if node.inputs and not is_outside(node) and (inputs := tuple(map(current, node.inputs))) != node.inputs:
            became.update(zip(node.outputs, node.with_inputs(inputs).outputs, strict=True))
    return Graph(map(current, graph.outputs)), origins
