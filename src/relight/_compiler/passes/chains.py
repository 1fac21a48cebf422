"""Joining native layers into chains, each of which is one call."""

import math
from collections.abc import Callable
from functools import partial

from relight._compiler.passes.matching import Builder, calls, replace_groups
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
from relight._ops.internal.casts import np_reshape
from relight._ops.internal.fused import prepared_layer


def join_layers(graph: Graph) -> Graph:
    """Make one call of each run of native steps whose results, but for the last, nothing else reads.

    Steps are prepared layers, pooling, elementwise calls on images, and changes of shape that move no element.
    """
    if not any(calls(node, prepared_layer) for node in graph.nodes):
        return graph
    runs: list[list[Node]] = []
    members: dict[Node | None, Node] = {}  # Each has the native form of its call.
    steps: dict[Node, Node] = {}
    for node in reversed(graph.nodes):
        if node.plan and (step := _as_step(graph, node)):
            readers = graph.readers[node.output()]
            if not all(reader in members and _suits(step, members[reader]) for reader in readers):
                if calls(node, np_reshape):
                    continue
                members = {}
                runs.append([])
            runs[-1].insert(0, node)
            members[node] = steps[node] = step
    chosen = [run for run in runs if len(run) > 1 and any(calls(node, prepared_layer) for node in run)]
    groups: list[tuple[list[Node], Builder]] = []
    for run in chosen:
        # Only a step's own result can be given another shape for free.
        inside = set()
        for node in run:
            if not calls(node, np_reshape) or node.inputs[0].node in inside:
                inside.add(node)
        nodes = [node for node in run if node in inside]
        groups.append((nodes, partial(_chain, [(node, steps[node]) for node in nodes])))
    return replace_groups(graph, groups)


def _as_step(graph: Graph, node: Node) -> Node | None:
    if calls(node, np_reshape):
        return node
    if any(entry in graph.readers for entry in node.outputs[1:]):
        return None
    if node.specs[0].ndim == 4 and formula_length(node):
        node = as_one_call([node], node.outputs, lambda entry: entry)[node.output()].node
    return node if node.plan and is_native_step(node.plan) else None


def _is_in_c_order(step: Node) -> bool:
    """Whether a step reads and writes C order. The others read and write channels-last."""
    return step.plan is not None and (step.plan.call.op is np_reshape or is_dense_layer(step.plan))


def _suits(step: Node, reader: Node) -> bool:
    """Whether a step's result lies as its reader needs it."""
    return _is_in_c_order(step) == _is_in_c_order(reader) or _has_one_layout(step.specs[0].shape)


def _has_one_layout(shape: Shape) -> bool:
    return len(shape) <= 2 or (len(shape) <= 4 and (shape[-3] == 1 or math.prod(shape[-2:]) == 1))


def _chain(steps: list[tuple[Node, Node]], current: Callable[[Entry], Entry]) -> dict[Entry, Entry]:
    """Values are numbered from the steps' results on. Each use of an input has a number of its own, after those."""
    layers = [(node, step) for node, step in steps if not calls(node, np_reshape)]
    numbers = {node.output(): number for number, (node, _) in enumerate(layers)}
    for node, _ in steps:
        numbers.setdefault(node.output(), numbers.get(node.inputs[0], 0))
    inputs: list[Entry] = []

    def number(entry: Entry) -> int:
        if entry in numbers:
            return numbers[entry]
        inputs.append(current(entry))
        return len(layers) + len(inputs) - 1

    chain, weights = [], list[Entry]()
    for _, step in layers:
        assert step.plan is not None
        own = step.inputs[1:3] if calls(step, prepared_layer) else ()
        reads = tuple(map(number, step.inputs[:1] + step.inputs[1 + len(own) :]))
        chain.append(ChainedLayer(step.plan, reads, tuple(range(len(weights), len(weights) + len(own)))))
        weights += own
    result: Entry = run_layers(gather_weights(*map(current, weights)), *inputs, layers=Layers(tuple(chain)))
    result.node.name = layers[-1][0].name
    return {layers[-1][0].output(): result}
