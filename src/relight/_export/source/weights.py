"""Which of a model's arrays train, and joining those that the graph only rearranges."""

import contextlib
from collections import defaultdict
from collections.abc import Collection, Hashable

from relight._export.model import Model
from relight._export.source import names
from relight._export.source.program import Weight
from relight._graph.graph import Entry, Graph, Node

#: These move elements and no more, so training their result is training their inputs.
_REARRANGING = set(
    """Reshape _np_reshape _npx_reshape Flatten expand_dims squeeze _np_squeeze transpose _np_transpose SwapAxis
    Concat _rnn_param_concat _npi_concatenate stack _npi_stack _copy""".split()
)


def settled(model: Model, frozen: Collection[str], constant: Collection[str]) -> tuple[Model, dict[str, Weight]]:
    """Return the model with its rearranged weights as arrays of their own, and a description of each weight.

    Gluon packs a recurrent layer's weights at every call, and GluonNLP an attention's three projections.
    """
    graph = _merged(model.graph, model.weights.keys())
    weights = {
        node.name: _described(node, model, graph, frozen, constant)
        for node in graph.variables
        if node.name in model.weights
    }
    arrays, sources = dict(model.weights), _rearrangements(graph, weights)

    def join(node: Node, _: tuple[Entry, ...]) -> list[Entry] | None:
        if node.is_variable or node not in sources or all(each in sources for each in graph.readers[Entry(node)]):
            return None
        parts, key = sources[node], f"joined {len(arrays)}"
        while key in arrays or key in model.inputs:
            key += "'"
        (arrays[key],) = Model(Graph(node.visible_outputs), model.weights, model.mode.np_shape).run({})
        name = parts[0].name if len(parts) == 1 else _joint_name([part.name for part in parts])
        weights[key] = Weight(name, arrays[key].tensor, parts[0].kind, parts[0].lr_mult, parts[0].wd_mult)
        return Node(key).outputs

    result = Model(graph.rewrite(join), arrays, model.mode.np_shape)
    for node in result.graph.variables:
        if node.name in weights:
            uses = {_use(reader, weights) for reader in result.graph.readers[Entry(node)]}
            weights[node.name].is_tied = len(uses) > 1
    return result, weights


def _merged(graph: Graph, weights: Collection[str]) -> Graph:
    """Make one node of variables that have one name, and of equal rearrangements of weights."""
    first: dict[Hashable, Node] = {}
    of_weights: set[Node] = set()

    def merge(node: Node, inputs: tuple[Entry, ...]) -> list[Entry] | None:
        if node.call is None:
            kept = first.setdefault(node.name, node)
            of_weights.update([kept] * (node.name in weights))
        elif node.call.op.name in _REARRANGING and of_weights.issuperset(entry.node for entry in inputs):
            kept = first.setdefault((repr(node.call), inputs), node.with_inputs(inputs))
            of_weights.add(kept)
        else:
            return None
        return kept.outputs

    return graph.rewrite(merge)


def _described(node: Node, model: Model, graph: Graph, frozen: Collection[str], constant: Collection[str]) -> Weight:
    array, lr_mult = model.weights[node.name], _multiplier(node, "__lr_mult__")
    # Files do not say which parameters are Gluon's constants, but each of those has an initializer of its own.
    is_constant = node.name in constant or node.text.get("__init__", "").lower().startswith("constant_")
    if is_constant or node in graph.state_variables or not array.dtype.is_float:
        return Weight(node.name, array.tensor, "buffer")
    if node.name in frozen or not lr_mult:
        return Weight(node.name, array.tensor, "frozen")
    return Weight(node.name, array.tensor, "trained", lr_mult, _multiplier(node, "__wd_mult__"))


def _multiplier(node: Node, key: str) -> float:
    with contextlib.suppress(ValueError):  # Prediction never reads it, so it need not be a number.
        return float(node.text.get(key, 1))
    return 1


def _rearrangements(graph: Graph, weights: dict[str, Weight]) -> dict[Node, list[Weight]]:
    """Return the weights that each node rearranges, if they train alike and nothing else reads them."""
    sources: dict[Node, list[Weight]] = defaultdict(list)
    for node in graph.nodes:
        if node.call is None:
            if node.name in weights:
                sources[node] = [weights[node.name]]
        elif node.call.op.name in _REARRANGING and all(
            entry.node in sources and len(graph.readers[entry]) == 1 for entry in node.inputs
        ):
            parts = [part for entry in node.inputs for part in sources[entry.node]]
            if len({(part.kind, part.lr_mult, part.wd_mult) for part in parts}) == 1:
                sources[node] = parts
    return dict(sources)


def _joint_name(parts: list[str]) -> str:
    start = names.shared_start(parts)
    if start[-1:] == ["l0"]:  # Gluon's name for a recurrent layer's first, and here only, layer.
        return "_".join(start[:-1])
    rest = [names.words(part)[len(start) :] for part in parts]
    return "_".join([*start, "qkv"] if [each[:1] for each in rest] == [["query"], ["key"], ["value"]] else start)


def _use(reader: Node | None, weights: dict[str, Weight]) -> Hashable:
    """Return what two calls have in common if they are one layer."""
    return reader and (repr(reader.call), *(entry.node for entry in reader.inputs if entry.node.name in weights))
