"""Nodes that have no kernel, and are spelled in other operators once their inputs' specs are known."""

from collections.abc import Sequence

from relight._core.state.modes import Mode, state
from relight._core.types.devices import Device
from relight._core.types.dtypes import float32
from relight._core.types.specs import Spec
from relight._graph.graph import Entry, Graph, Node, made_since, serials


def expanded(node: Node, inputs: Sequence[Entry], device: Device, mode: Mode) -> list[Entry]:
    """Return what stands for a node's outputs, given typed entries for its inputs."""
    assert node.call is not None and node.call.op.expansion is not None
    anchor = Node.placeholder(node.name, Spec((), float32, inputs[0].spec.device if inputs else device), mode)
    first = next(serials)
    results: list[Entry] = node.call.op.expansion(node.call, inputs, Entry(anchor), mode.training)
    for each in made_since(first, results):
        each.name, each.origin = node.name, node.origin
    return results


def settled_nodes(graph: Graph) -> set[Node]:
    """Return the nodes whose outputs are known when the graph is specialised: they follow from shapes and constants."""
    found: set[Node] = set()
    for node in graph.nodes:
        if node.call and node.call.op.expansion and not node.call.op.dynamic:
            source = node.call.op.follows_from
            if source == "shapes" or (source == "values" and all(entry.node in found for entry in node.inputs)):
                found.add(node)
    return found


def inlined(graph: Graph, inputs: Sequence[Entry], device: Device) -> list[Entry]:
    """Return the outputs of a graph of such nodes, given a typed entry for each of its variables."""
    given = dict(zip(graph.variables, inputs, strict=True))

    def replace(node: Node, inputs: tuple[Entry, ...]) -> list[Entry]:
        return [given[node]] if node.is_variable else expanded(node, inputs, device, state.mode)

    return list(graph.rewrite(replace).outputs)
