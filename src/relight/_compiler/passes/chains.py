"""Joining native layers into chains, each of which is one call."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial

from relight._compiler.passes.matching import Builder, calls, replace_groups
from relight._compiler.passes.order import effects_of, order_effects
from relight._compiler.passes.regions import as_one_call, formula_length
from relight._core.types.shapes import Shape
from relight._graph.graph import Entry, Graph, Node
from relight._kernels.native.layer_chain import (
    ChainedLayer,
    Layers,
    gather_weights,
    is_dense_layer,
    is_native_step,
    run_layers,
)
from relight._kernels.regions import fused
from relight._ops.internal.casts import np_reshape
from relight._ops.internal.fused import prepare_norm, prepare_operand, prepared_layer, take_channels

_MAX_PLANES = 8


def join_layers(graph: Graph) -> Graph:
    """Make one call of each connected set of native steps between which nothing else must run.

    Steps are prepared layers, pooling, and elementwise calls on images or picks of their channels. A step's *level* is
    the number of chains that must end before it can start. Steps of one level that read each other make a chain.
    An effect is on no lower level than the one before it, or a chain might make that one wait for it.
    """
    if not any(calls(node, prepared_layer) for node in graph.nodes):
        return graph
    graph = order_effects(graph)
    effects, effect_turn = set(effects_of(graph)), 0
    steps: dict[Node, Node] = {}  # Each has the native form of its call.
    turns: dict[Node, int] = {}  # Twice the level. A step's is one more.
    links: dict[tuple[Node, Entry], Node] = {}  # For a step and one of its inputs: the step whose result that is.
    chains: dict[Node, list[Node]] = {}
    for node in graph.nodes:
        turn = max([turns[entry.node] + turns[entry.node] % 2 for entry in node.inputs], default=0)
        if node in effects:
            turn = effect_turn = max(turn, effect_turn)
        elif node.plan and (step := _as_step(graph, node)) and not _starts_from_planes(step, steps):
            steps[node], chains[node] = step, [node]
            sources = {entry: _source(entry, step, steps) for entry in node.inputs}
            turn = max(turns[source or entry.node] + (0 if source else 1) for entry, source in sources.items()) | 1
            for entry, source in sources.items():
                if source and turns[source] == turn:
                    links[node, entry] = source
                    _merge(chains, source, node)
        turns[node] = turn
    order = sorted(graph.nodes, key=turns.__getitem__)
    members: defaultdict[int, list[Node]] = defaultdict(list)
    for node in filter(steps.__contains__, order):
        members[id(chains[node])].append(node)
    groups: list[tuple[list[Node], Builder]] = [
        (nodes, partial(_chain, graph, {node: steps[node] for node in nodes}, links))
        for nodes in members.values()
        if any(calls(node, take_channels) or (calls(node, prepared_layer) and len(nodes) > 1) for node in nodes)
    ]
    return replace_groups(graph, groups, order)


def _merge(chains: dict[Node, list[Node]], first: Node, second: Node) -> None:
    small, large = sorted([chains[first], chains[second]], key=len)
    if small is not large:
        large += small
        chains.update(dict.fromkeys(small, large))


def _as_step(graph: Graph, node: Node) -> Node | None:
    if any(entry in graph.readers for entry in node.outputs[1:]):
        return None
    if node.specs[0].ndim == 4 and formula_length(node):
        node = as_one_call([node], node.outputs, lambda entry: entry)[node.output()].node
    return node if node.plan and is_native_step(node.plan) else None


def _starts_from_planes(step: Node, steps: Mapping[Node, Node]) -> bool:
    """Whether a step is no layer, and reads a picture's few channels from outside. A layer reads those faster."""
    data = step.inputs[0]
    return calls(step, fused) and data.node not in steps and data.shape[1] <= _MAX_PLANES


def _source(entry: Entry, reader: Node, steps: Mapping[Node, Node]) -> Node | None:
    """Return the step whose result an entry is, perhaps in another shape, if that lies as its reader needs it.

    Dense layers and reshapes read and write C order. The other steps read and write channels-last.
    """
    is_reshaped = calls(entry.node, np_reshape)
    source = entry.node.inputs[0].node if is_reshaped else entry.node
    if source not in steps or not (plan := steps[source].plan) or not reader.plan:
        return None
    if not (is_reshaped or is_dense_layer(plan) or is_dense_layer(reader.plan)):
        return source
    is_written = is_dense_layer(plan) or _has_one_layout(source.specs[0].shape)
    return source if is_written and (is_dense_layer(reader.plan) or _has_one_layout(entry.shape)) else None


def _has_one_layout(shape: Shape) -> bool:
    return len(shape) <= 2 or (len(shape) <= 4 and (shape[-3] == 1 or math.prod(shape[-2:]) == 1))


def _chain(
    graph: Graph,
    steps: Mapping[Node, Node],
    links: Mapping[tuple[Node, Entry], Node],
    current: Callable[[Entry], Entry],
) -> dict[Entry, Entry]:
    """Values are numbered from the steps' results on. Each use of an input has a number of its own, after those."""
    numbers, inputs = {node: number for number, node in enumerate(steps)}, list[Entry]()
    weights: list[Entry] = []

    def number(reader: Node, entry: Entry) -> int:
        if (reader, entry) in links:
            return numbers[links[reader, entry]]
        if calls(entry.node, prepare_norm) or calls(
            entry.node, prepare_operand
        ):  # It is always an operand, and lies as it must.
            weights.append(entry)
            return ~(len(weights) - 1)
        inputs.append(current(entry))
        return len(steps) + len(inputs) - 1

    def is_read_outside(entry: Entry) -> bool:
        return any(
            is_read_outside(reader.output()) if reader and calls(reader, np_reshape) else (reader, entry) not in links
            for reader in graph.readers[entry]
        )

    chain = []
    for node, step in steps.items():
        assert step.plan is not None
        own = step.inputs[1:3] if calls(step, prepared_layer) else ()
        reads = tuple([number(node, entry) for entry in step.inputs[:1] + step.inputs[1 + len(own) :]])
        chain.append(ChainedLayer(step.plan, reads, tuple(range(len(weights), len(weights) + len(own)))))
        weights += own
    outputs = [node for node in steps if is_read_outside(node.output())]
    layers = Layers(tuple(chain), tuple([numbers[node] for node in outputs]))
    table = [gather_weights(*map(current, weights))] if weights else []
    results: list[Entry] = run_layers(*inputs, *table, layers=layers)
    results[0].node.name = outputs[-1].name
    return dict(zip(map(Node.output, outputs), results, strict=True))
