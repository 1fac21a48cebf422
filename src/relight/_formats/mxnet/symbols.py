"""Symbol JSON: written as MXNet 1.9.1 writes it, and read from any version."""

import functools
import itertools
import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from relight._core.ops import registry
from relight._core.ops.attributes import to_text
from relight._core.ops.call import numbered_outputs
from relight._core.ops.operator import Op
from relight._core.state.modes import Mode
from relight._core.types.errors import ArgumentError, FormatError, MXNetError, UnsupportedError
from relight._core.types.shapes import without_unknowns
from relight._formats.mxnet import version_2
from relight._formats.saving.files import guess_contents
from relight._graph import control, fused
from relight._graph.build import SHORTHANDS, annotation_key, held_graphs, make_node
from relight._graph.graph import Entry, Graph, Node
from relight._graph.inference import declared_facts

_VERSION = 10901
_UNSTAMPED_VERSION = 800
_LONGEST_NAME = 4096  # The name of each of a node's outputs repeats it.


def graph_to_json(graph: Graph, np_shape: bool) -> str:
    """Return the graph's JSON text."""
    stamps = {"is_np_shape": ["int", 1]} if np_shape else {}
    document = _describe(graph) | {"attrs": {**stamps, "mxnet_version": ["int", _VERSION]}}
    # A node to a line. No string can hold this separator, since its quotes would be escaped.
    nodes = _dumps(document.pop("nodes"))[1:-1].replace('}, {"op": ', '},\n    {"op": ')
    lines = ",\n".join(f'  "{key}": {_dumps(value)}' for key, value in document.items())
    return f'{{\n  "nodes": [\n    {nodes}\n  ],\n{lines}\n}}'


def _describe(graph: Graph) -> dict[str, Any]:
    numbers = {node: number for number, node in enumerate(graph.nodes)}
    updates = dict.fromkeys(graph.state_variables, 0)

    def describe(node: Node) -> dict[str, Any]:
        # The third number of an edge counts how often its variable has been updated so far.
        edges = [[numbers[entry.node], entry.index, 0] for entry in node.inputs]
        for position in node.call.state_positions() if node.call and node.call.op.state else ():
            if (variable := node.inputs[position].node) in updates:
                edges[position][2] = updates[variable] = updates[variable] + 1
        attrs = {"attrs": dict(sorted(node.text.items()))} if node.text else {}
        inner = {"subgraphs": list(map(_describe, graphs))} if (graphs := held_graphs(node)) else {}
        return {"op": node.call.op.name if node.call else "null", "name": node.name, **attrs, "inputs": edges, **inner}

    return {
        "nodes": [describe(node) for node in graph.nodes],
        "arg_nodes": [numbers[variable] for variable in graph.variables],
        "node_row_ptr": list(itertools.accumulate(map(_count_outputs, graph.nodes), initial=0)),
        "heads": [[numbers[output.node], output.index, 0] for output in graph.outputs],
    }


def _count_outputs(node: Node) -> int:
    return len(node.call.outputs) if node.call else 1


def _dumps(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, check_circular=False)  # MXNet cannot read \u escapes.


def graph_from_json(source: str | bytes, np_shape: bool) -> Graph:
    """Read a graph for use in or outside NumPy shape mode, upgrading what older versions of MXNet wrote."""
    document = _parse(source)
    respell_shapes = np_shape and not _is_np_shape(document)
    return _read_graph(document, _Setting(_version_of(document), respell_shapes, _Allowance(len(source))))


class Survey(NamedTuple):
    """A graph as its writer saw it."""

    graph: Graph
    #: The writer's version, such as 10901. Before 0.9 files did not say.
    version: int | None
    np_shape: bool
    #: The nodes that cannot run, each with the reason. Their calls only stand in, and infer nothing.
    unsupported: dict[Node, str]


def survey(source: str | bytes) -> Survey:
    """Read a graph in the shape mode that it was written in, even if Relight lacks some of its operators."""
    document = _parse(source)
    version = _version_of(document)
    unsupported: dict[Node, str] = {}
    graph = _read_graph(document, _Setting(version, False, _Allowance(len(source)), unsupported=unsupported))
    return Survey(graph, None if version == _UNSTAMPED_VERSION else version, _is_np_shape(document), unsupported)


class _Allowance:
    """Keeps a graph's outputs in proportion to its file, in which a few bytes can ask for tens of thousands."""

    def __init__(self, size: int) -> None:
        self._limit = self._left = (1 << 17) + size // 16

    def spend_on(self, node: Node) -> None:
        self._left -= _count_outputs(node)
        if self._left < 0:
            raise FormatError(f"the nodes have more than {self._limit} outputs, which is far more than the file uses.")


class _Setting(NamedTuple):
    """How to read one of a file's graphs."""

    version: int
    #: Whether its writer's 0 was an unknown size, and would now be an empty axis.
    respell_shapes: bool
    allowance: _Allowance
    #: How many control-flow nodes it is inside of.
    depth: int = 0
    #: Where to note the nodes that cannot run. Without it, the first of them is an error.
    unsupported: dict[Node, str] | None = None


def _read_graph(document: Any, setting: _Setting) -> Graph:
    control.check_depth(setting.depth)
    nodes: list[Node] = []
    outputs_read = functools.cache(lambda: _outputs_read(document))
    for number, description in enumerate(_field(document, "nodes", list)):
        try:
            node = _read_node(description, nodes, setting)
        except MXNetError as error:
            if setting.unsupported is None or not isinstance(error, UnsupportedError | ArgumentError):
                name = description.get("name") if isinstance(description, dict) else None
                raise type(error)(f"node {number}{f' ({name!r:.100})' if name else ''}: {error}") from None
            node = _stand_in(description, nodes, outputs_read().get(number, 1))
            setting.unsupported[node] = str(error)
        setting.allowance.spend_on(node)
        nodes.append(node)
    heads = [_read_edge(edge, nodes) for edge in _field(document, "heads", list)]
    if not heads:
        raise FormatError("the graph has no outputs.")
    graph = Graph(heads)
    for variable in graph.variables if setting.respell_shapes else ():
        if "__shape__" in variable.text:
            shape = declared_facts(variable, Mode()).shape
            variable.text["__shape__"] = to_text(without_unknowns(shape, np_shape=True))
    return graph


def _outputs_read(document: Any) -> dict[int, int]:
    """Return how many outputs each node must have for the edges that read it."""
    counts: dict[int, int] = {}
    for edges in [_field(document, "heads", list), *(_field(each, "inputs", list, []) for each in document["nodes"])]:
        for edge in edges:
            match edge:
                case [int(number), int(index), *_]:
                    counts[number] = max(counts.get(number, 1), index + 1)
    return counts


def _stand_in(description: Any, earlier: Sequence[Node], count: int) -> Node:
    """Return a node as a call that only has its name, its inputs and `count` outputs."""
    inputs = [_read_edge(edge, earlier) for edge in _field(description, "inputs", list, [])]
    op = Op(
        description["op"],
        (lambda *data: None) if inputs else (lambda: None),
        registered=False,
        shape=lambda: None,
        dtype=lambda: None,
        outputs=numbered_outputs(count) if count > 1 else None,
    )
    return Node(description["name"], op.bare, inputs)


def _parse(source: str | bytes) -> Any:
    try:
        text = source if isinstance(source, str) else source.decode(json.detect_encoding(source))
        document = json.loads(text.removeprefix("\ufeff").rstrip("\0 \t\r\n"), strict=False)
    except RecursionError:
        raise FormatError("this is not a symbol: its brackets are nested too deeply.") from None
    except ValueError as error:
        start = source[:64] if isinstance(source, bytes) else source[:64].encode(errors="replace")
        guess = "" if start.lstrip().startswith(b"{") else guess_contents(start)
        raise FormatError(f"this is not valid symbol JSON ({error}).{guess}") from None
    _field(document, "nodes", list)
    return document


def _field(parent: Any, key: str, kind: type, default: Any = None) -> Any:
    value = parent.get(key, default) if isinstance(parent, dict) else None
    if not isinstance(value, kind):
        raise FormatError(f"this is not a valid symbol: {key!r} is missing, or is not a {kind.__name__}.")
    return value


def _is_np_shape(document: Any) -> bool:
    return _field(document, "attrs", dict, {}).get("is_np_shape", ["int", 0]) != ["int", 0]


def _version_of(document: Any) -> int:
    match _field(document, "attrs", dict, {}).get("mxnet_version"):
        case None:
            return _UNSTAMPED_VERSION
        case ["int", int(version)]:
            return version
        case other:
            raise FormatError(f"mxnet_version is malformed: {other!r:.100}.")


def _read_edge(edge: Any, earlier: Sequence[Node]) -> Entry:
    match edge:
        case [int(number), int(index)] | [int(number), int(index), int()]:
            if not 0 <= number < len(earlier):
                raise FormatError(f"an edge refers to node {number}, but only {len(earlier)} nodes come before it.")
            node = earlier[number]
            if not 0 <= index < _count_outputs(node):
                raise FormatError(f"an edge refers to output {index} of {node.name!r}, which has no such output.")
            return node.output(index)
    raise FormatError(f"{edge!r:.100} is not an edge.")


def _read_node(description: Any, earlier: Sequence[Node], setting: _Setting) -> Node:
    name, op_name = _field(description, "name", str), _field(description, "op", str)
    if len(name) > _LONGEST_NAME:
        raise FormatError(f"a name may have {_LONGEST_NAME} characters, but this has {len(name)}.")
    inputs = [_read_edge(edge, earlier) for edge in _field(description, "inputs", list, [])]
    text = {}
    for section in ("param", "attr", "attrs"):  # Settings and annotations have moved twice.
        for key, value in _field(description, section, dict).items() if section in description else ():
            text[annotation_key(key)] = value if isinstance(value, str) else _as_text(key, value)
    if op_name == "null":
        if inputs:
            raise FormatError("a variable cannot have inputs.")
        return Node(name, text=text)

    if setting.version >= version_2.VERSION:
        op_name, text = version_2.respelled(op_name, text)
        if last := version_2.expanded(op_name, name, text, inputs):
            return last
    op, version = _find_operator(op_name), setting.version
    for_inputs = {split: text.pop(key) for key in list(text) if (split := _split_shorthand(key))}
    if version < 905 and op.name in ("argmax", "argmin") and text.get("axis") == "-1":
        del text["axis"]  # It meant the flattened array.
    inside = setting._replace(depth=setting.depth + 1)
    subgraphs = [_read_graph(each, inside) for each in _field(description, "subgraphs", list, [])]
    if (
        op.name in fused.OPERATORS
        and len(subgraphs) == 1
        and not op.attributes["quantized"].parse(text.get("quantized"))
    ):
        return fused.inlined(subgraphs[0], name, inputs)
    node = make_node(op, name, text, inputs, subgraphs=subgraphs)
    assert node.call is not None
    # Before 0.9, files left out auxiliary states, which `make_node` has now added.
    added = set(range(len(inputs), len(node.inputs)))
    if added and (version >= 900 or not added <= set(node.call.state_positions())):
        raise FormatError(f"{op.name} takes {len(node.inputs)} inputs, but has {len(inputs)}.")
    by_name = dict(zip(node.call.labels, node.inputs, strict=False))
    for (input_name, shorthand), value in for_inputs.items():
        target = by_name[input_name].node if input_name in by_name else None
        if target is not None and target.is_variable:
            target.text[annotation_key(shorthand)] = value
    return node


def _as_text(key: str, value: Any) -> str:
    """MXNet wrote every attribute as text, but other tools write numbers and lists."""
    try:
        return to_text(value)
    except RecursionError:
        raise FormatError(f"the brackets of {key!r:.100} are nested too deeply.") from None


def _split_shorthand(key: str) -> tuple[str, str] | None:
    """Split an old key such as `weight_lr_mult` into an input's name and an annotation."""
    if not key.endswith(SHORTHANDS):
        return None
    return next(((key.removesuffix(f"_{end}"), end) for end in SHORTHANDS if key.endswith(f"_{end}")), None)


def _find_operator(name: str) -> Op:
    if name in control.OPERATORS:
        return control.OPERATORS[name][0]
    if name in fused.OPERATORS:
        return fused.OPERATORS[name][0]
    if name.startswith("_onnx_"):
        from relight._onnx import find_operator  # Few programs need its rules, which take time to import.

        return find_operator(name)
    try:
        return registry.find(name)
    except MXNetError:
        if moved := registry.public().get(f"_contrib_{name}"):  # MXNet moved some operators and kept no alias.
            return moved
        raise
