"""Nodes that MXNet fused for oneDNN, each of which holds a small graph.

A float32 one is only another way to write that graph, and is replaced by it when it is loaded or compiled.
"""

from collections.abc import Mapping, Sequence

from relight._core.ops.call import Call
from relight._core.types.errors import ArgumentError
from relight._graph.graph import Entry, Graph, Node
from relight._ops.quantized.fused import OPERATORS, Steps


class FusedCall(Call):
    """A call whose first inputs are the variables of its graph, in order. Any others are their ranges."""

    def __init__(self, call: Call, subgraphs: Sequence[Graph]) -> None:
        if len(subgraphs) != 1:
            raise ArgumentError(f"needs 1 subgraph, but has {len(subgraphs)}.")
        (self.graph,) = subgraphs
        chain = [node for node in self.graph.nodes if node.call]
        steps = Steps.of([node.call for node in chain if node.call], OPERATORS[call.op.name][1])
        links = [*[node.inputs[0] for node in chain[1:]], *self.graph.outputs]
        if links != [node.output() for node in chain] or len(self.graph.variables) != steps.count:
            raise ArgumentError("its subgraph is not a chain in which each other input is a variable of its own.")
        super().__init__(call.op, call.attrs | {"steps": steps}, None)


def inlined(graph: Graph, name: str, inputs: Sequence[Entry]) -> Node:
    """Return the last node of a fused node's graph, with the fused node's name, as it reads that node's inputs."""
    if len(inputs) != len(graph.variables):
        raise ArgumentError(f"its subgraph has {len(graph.variables)} variables, but it has {len(inputs)} inputs.")
    given: Mapping[Node, Entry] = dict(zip(graph.variables, inputs, strict=True))
    copy = graph.rewrite(lambda node, reads: [given[node]] if node.is_variable else node.with_inputs(reads).outputs)
    output, *others = copy.outputs
    if others or output.index or graph.outputs[0].node.is_variable:
        raise ArgumentError("the only output of its subgraph must be the first of a call.")
    output.node.name = name
    return output.node


def unfused(graph: Graph) -> Graph:
    """Replace each float32 fused node by the calls inside it."""

    def replace(node: Node, inputs: tuple[Entry, ...]) -> list[Entry] | None:
        if isinstance(node.call, FusedCall) and not node.call.attrs["quantized"]:
            return inlined(node.call.graph, node.name, inputs).outputs
        return None

    return graph.rewrite(replace) if any(type(node.call) is FusedCall for node in graph.nodes) else graph
