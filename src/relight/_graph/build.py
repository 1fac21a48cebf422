"""Making nodes from attributes in text form, as symbols and their files do, and making graphs from graphs."""

from collections.abc import Mapping, Sequence

from relight._core.ops.operator import Op
from relight._core.system.origins import caller
from relight._core.types.errors import ArgumentError
from relight._graph.control import subgraphs_of, with_subgraphs
from relight._graph.fused import FusedCall
from relight._graph.graph import Entry, Graph, Node
from relight._ops.quantized.fused import OPERATORS as FUSED

#: Annotations that users may spell without the double underscores.
SHORTHANDS = ("ctx_group", "lr_mult", "wd_mult", "force_mirroring", "mirror_stage")


def annotation_key(key: str) -> str:
    """Return the key under which an attribute is stored."""
    return f"__{key}__" if key in SHORTHANDS else key


def is_annotation(key: str) -> bool:
    """Whether a key is a note for other tools, and not a setting of the operator."""
    return len(key) > 4 and key.startswith("__") and key.endswith("__")


def make_node(
    op: Op,
    name: str,
    text: Mapping[str, str],
    inputs: Sequence[Entry],
    named: Mapping[str, Entry] | None = None,
    subgraphs: Sequence[Graph] = (),
) -> Node:
    """Return a call on the inputs that are given by position and by name. Each missing one becomes a variable."""
    if text.keys() & SHORTHANDS:
        text = {annotation_key(key): value for key, value in text.items()}
    if op.name in FUSED and "steps" in text:
        raise ArgumentError(f"{op.name}: there is no attribute 'steps'; those follow from the subgraph.")
    call = op.bind(**{key: value for key, value in text.items() if key in op.attributes or not is_annotation(key)})
    op, named = call.op, dict(named or ())
    entries = list(inputs)
    try:
        call = FusedCall(call, subgraphs) if op.name in FUSED else with_subgraphs(call, subgraphs)
    except ArgumentError as error:
        raise call.explain(error, [], name) from None
    if op.variadic:
        entries += [named.pop(key) for key in list(named)]
    else:
        for missing in call.labels[len(entries) :]:
            entries.append(named.pop(missing) if missing in named else Entry(Node(f"{name}_{missing}", text=text)))
    try:
        if named:
            raise ArgumentError(f"there is no free input named {', '.join(named)}; it takes {', '.join(call.labels)}.")
        names = call.input_names(len(entries))
    except ArgumentError as error:
        raise call.explain(error, [], name) from None
    for input_name, entry in zip(names, entries, strict=True) if op.initializers else ():
        if input_name in op.initializers and entry.node.is_variable:
            entry.node.text.setdefault("__init__", op.initializers[input_name])
    node = Node(name, call, entries, text)
    node.origin = caller()
    return node


def held_graphs(node: Node) -> list[Graph]:
    """Return the subgraphs that a node was made with: those of control flow, or of a fused node."""
    return [node.call.graph] if isinstance(node.call, FusedCall) else subgraphs_of(node)


def extract(nodes: Sequence[Node], outputs: Sequence[Entry]) -> tuple[Graph, list[Entry]]:
    """Copy some calls, which are in order, into a graph of their own. All else that they read becomes a variable.

    Also return the entry that each of its variables stands for.
    """
    twins: dict[Entry, Entry] = {}
    origins: dict[Node, Entry] = {}

    def twin(entry: Entry) -> Entry:
        if entry not in twins:
            twins[entry] = Entry(Node(entry.name))
            origins[twins[entry].node] = entry
        return twins[entry]

    for node in nodes:
        twins.update(zip(node.outputs, node.with_inputs(map(twin, node.inputs)).outputs, strict=True))
    graph = Graph(map(twin, outputs))
    return graph, [origins[variable] for variable in graph.variables]


def owned_by(graph: Graph, owner: object) -> Graph:
    """Return the graph as an executor runs it: each Python operator has one object for as long as `owner` lives."""

    def own(node: Node, inputs: tuple[Entry, ...]) -> list[Entry] | None:
        call = node.call and node.call.owned_by(owner)
        if call is node.call:
            return None
        twin = node.with_inputs(inputs)
        twin.call = call
        return twin.outputs

    return graph.rewrite(own)
