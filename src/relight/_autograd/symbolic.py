"""Between the tape and graphs: its rules and its walk applied to a graph's entries, and its history as a graph."""

from collections.abc import Sequence

from relight._autograd.tape import Variable
from relight._autograd.walk import ancestry, backpropagate
from relight._core.ops.attributes import to_text
from relight._core.ops.rules import Gradients, Pullback
from relight._core.runtime.array import Array
from relight._core.runtime.records import ConstantRecord, OpRecord, Record, Source
from relight._core.types.errors import MXNetError, UnsupportedError
from relight._core.types.specs import Spec
from relight._graph.graph import Entry, Graph, Node, made_since, serials


def differentiate(graph: Graph, output_grads: Sequence[Entry | None], wanted: Sequence[Node]) -> list[Entry | None]:
    """Return entries for the gradients of the wanted variables. `None` is zero, here and in `output_grads`.

    The entries are typed too, so a graph of them can be differentiated again.
    """
    records: dict[Node, Record] = {variable: Record((), variable.specs, needed=True) for variable in wanted}
    for node in graph.nodes:
        parents = [(records[entry.node], entry.index) for entry in node.inputs]
        needed = tuple(parent.needed for parent, _ in parents)
        if node.plan and any(needed):
            records[node] = _NodeRecord(node, Pullback.of(node.plan, needed), parents)
        elif node not in records:
            records[node] = Record((), node.specs, needed=False)
    pairs = zip(graph.outputs, output_grads, strict=True)
    seeds = [((records[output.node], output.index), grad) for output, grad in pairs if grad is not None]
    found = backpropagate(list(records.values())[::-1], seeds)
    return [found[records[variable]] for variable in wanted]


class _NodeRecord(OpRecord):
    """Names the calls of a node's gradient after it, for profiles and errors."""

    __slots__ = ("_name",)

    def __init__(self, node: Node, pullback: Pullback, parents: Sequence[Source]) -> None:
        super().__init__(pullback, parents, [*node.inputs, *node.outputs])
        self._name = f"{node.name}_backward"

    def pull(self, grads: Gradients, last: bool = False) -> Gradients:
        first, found = next(serials), super().pull(grads, last)
        for node in made_since(first, [each for each in found if isinstance(each, Entry)]):
            node.name = self._name
        return found


class GraphRecord(Record):
    """A call of a whole graph, with a parent for each of its variables."""

    __slots__ = ("graph",)

    def __init__(self, graph: Graph, parents: Sequence[Source], outputs: Sequence[Spec], needed: bool) -> None:
        super().__init__(parents, outputs, needed)
        self.graph = graph


def recorded_graph(array: Array) -> Graph:
    """Return the calls that the tape holds for an array.

    What they started from become variables, named `var...` if they have a gradient buffer and `null...` if not.
    """
    if array.source is None:
        raise MXNetError("this array has no recorded history. Compute it under autograd.record().")
    nodes: dict[Record, list[Entry]] = {}
    for number, step in enumerate(reversed(ancestry([array.source]))):
        inputs = [nodes[parent][index] for parent, index in step.parents]
        if not inputs:
            name = f"{'var' if isinstance(step, Variable) else 'null'}{number}"
            nodes[step] = [Entry(Node(f"{name}_{index}" if index else name)) for index in range(len(step.outputs))]
        elif isinstance(step, GraphRecord):
            nodes[step] = _inlined(step.graph, inputs, f"node_{number}_")
        elif isinstance(step, OpRecord | ConstantRecord) and not step.plan.call.op.internal:
            call = step.plan.call
            text = {
                key: to_text(value) for key, value in call.attrs.items() if value != call.op.attributes[key].default
            }
            text |= {call.op.counted_by: str(len(inputs))} if call.op.counted_by else {}
            nodes[step] = Node(f"node_{number}", call, inputs, text).outputs
        else:
            raise UnsupportedError("a history that holds a Function or a gradient is no symbol.")
    return Graph([nodes[array.source[0]][array.source[1]]])


def _inlined(graph: Graph, inputs: Sequence[Entry], prefix: str) -> list[Entry]:
    """Return the outputs of a copy of a graph that reads `inputs`. The prefix tells the nodes of two copies apart."""
    given = dict(zip(graph.variables, inputs, strict=True))

    def copy(node: Node, reads: tuple[Entry, ...]) -> list[Entry]:
        return [given[node]] if node.is_variable else Node(prefix + node.name, node.call, reads, node.text).outputs

    return list(graph.rewrite(copy).outputs)
