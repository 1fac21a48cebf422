"""Taking `RNN` apart for inference, so that its weights are prepared once and its directions run side by side."""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from relight._compiler.passes.matching import calls
from relight._compiler.passes.weights import fixed_weights
from relight._core.types.shapes import Shape
from relight._graph.graph import Entry, Graph, Node
from relight._kernels.conditions import has_native_floats
from relight._ops.internal.casts import reshaped
from relight._ops.linalg.products import fully_connected
from relight._ops.rnn.cells import Network
from relight._ops.rnn.prepared import prepare_recurrence, recurrence
from relight._ops.rnn.recurrent import rnn
from relight._ops.tensor.joining import concat, rnn_param_concat, split, stack
from relight._ops.tensor.slicing import slice_axis


def split_rnns(graph: Graph) -> Graph:
    """Make a dense layer and a recurrence of each layer of a plain RNN whose weights are fixed."""
    if not any(calls(node, rnn) for node in graph.nodes):
        return graph
    are_fixed = fixed_weights(graph)

    def take_apart(node: Node, inputs: tuple[Entry, ...]) -> list[Entry] | None:
        if not (node.plan and calls(node, rnn) and node.plan.is_pure and has_native_floats(node.plan.inputs)):
            return None
        network: Network = node.plan.scope["network"]
        is_read_inside = any(entry in graph.readers for entry in node.outputs[node.plan.call.visible :])
        if not network.is_basic or network.use_sequence_length or is_read_inside:
            return None
        return _layers(network, node.name, *inputs) if are_fixed(inputs[0], inputs[1:2]) else None

    return graph.rewrite(take_apart)


def _layers(network: Network, name: str, data: Entry, parameters: Entry, *states: Entry) -> list[Entry]:
    weights: Sequence[Any] = network.unpack(parameters, data.shape[2], _pieces)
    count, last = network.num_layers, []
    firsts = [split(state, num_outputs=count, axis=0) if count > 1 else [state] for state in states]
    for layer, first in enumerate(zip(*firsts, strict=True)):
        own = weights[layer * network.directions :][: network.directions]
        i2h, h2h, i2h_bias, h2h_bias, _ = zip(*own, strict=True)
        given = [concat(*i2h, dim=0), concat(*i2h_bias, dim=0), stack(*h2h), stack(*h2h_bias)]
        for entry in given:
            entry.node.name = f"{name}_l{layer}"
        gates = fully_connected(data, *given[:2], num_hidden=given[0].shape[0], flatten=False)
        data, *final = recurrence(gates, *prepare_recurrence(*given[2:], mode=network.mode), *first, mode=network.mode)
        gates.node.name = data.node.name = name
        last.append(final)
    return [data, *[concat(*each, dim=0) for each in zip(*last, strict=True)]]


def _pieces(vector: Entry, shapes: list[Shape]) -> list[Entry]:
    parts = vector.node.inputs if calls(vector.node, rnn_param_concat) or calls(vector.node, concat) else ()
    if [part.spec.size for part in parts] == list(map(math.prod, shapes)):  # Gluon has only just joined them.
        return list(map(reshaped, parts, shapes))
    ends = accumulate(map(math.prod, shapes))
    return [
        reshaped(slice_axis(vector, axis=0, begin=end - math.prod(shape), end=end), shape)
        for shape, end in zip(shapes, ends, strict=True)
    ]
