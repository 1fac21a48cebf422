"""What passes share for finding nodes and replacing them."""

from collections.abc import Callable, Mapping, Sequence

from relight._core.ops.operator import Op
from relight._graph.graph import Entry, Graph, Node


def calls(node: Node, op: Op) -> bool:
    """Whether a node is a call of this operator on dense arrays."""
    return node.plan is not None and node.plan.call.op is op and node.plan.is_dense


#: Given what stands for each entry so far, returns what is to stand for the results of a group of nodes.
Builder = Callable[[Callable[[Entry], Entry]], Mapping[Entry, Entry]]


def replace_groups(graph: Graph, groups: Sequence[tuple[Sequence[Node], Node, Builder]]) -> Graph:
    """Replace each group of nodes by what its builder makes, which is called in the turn of the given member."""
    members = {node for nodes, _, _ in groups for node in nodes}
    builders = {node: build for _, node, build in groups}
    became: dict[Entry, Entry] = {}
    for node in graph.nodes:
        if node in builders:
            became.update(builders[node](lambda entry: became.get(entry, entry)))
        elif node.inputs and node not in members:
            inputs = tuple(map(became.get, node.inputs, node.inputs))
            if inputs != node.inputs:
                became.update(zip(node.outputs, node.with_inputs(inputs).outputs, strict=True))
    return Graph(map(became.get, graph.outputs, graph.outputs)) if groups else graph


def cut(graph: Graph, is_outside: Callable[[Node], bool]) -> tuple[Graph, dict[Node, Entry]]:
    """Replace the outputs of some nodes by variables. Also return the entry that each new variable stands for."""
    origins: dict[Node, Entry] = {}

    def replace(node: Node, inputs: tuple[Entry, ...]) -> list[Entry] | None:
        if not is_outside(node):
            return None
        variables = [Node.placeholder(entry.name, entry.spec, node.mode) for entry in node.outputs]
        origins.update(zip(variables, node.outputs, strict=True))
        return [Entry(variable) for variable in variables]

    inside = graph.rewrite(replace)
    return inside, {variable: origins[variable] for variable in inside.variables if variable in origins}
