"""Replacing float32 calls by quantised ones, with conversions where the two meet, and giving those their ranges."""

import warnings
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from relight._core.ops import registry
from relight._core.ops.call import Call
from relight._core.ops.operator import Op
from relight._core.types.dtypes import float32
from relight._core.types.errors import ArgumentError
from relight._graph.build import held_graphs, make_node
from relight._graph.fused import FusedCall
from relight._graph.graph import Entry, Graph, Node
from relight._ops.elementwise.activations import activation
from relight._ops.elementwise.binary import add
from relight._ops.linalg.products import fully_connected
from relight._ops.nn.batch_norm import batch_norm
from relight._ops.nn.convolution import convolution
from relight._ops.nn.pooling import pooling
from relight._ops.quantized import arrays, layers
from relight._ops.quantized.conversions import OutType, dequantize, quantize_v2, requantize
from relight._ops.quantized.fused import fused_convolution, fused_dense
from relight._ops.tensor.indexing import embedding
from relight._ops.tensor.joining import concat
from relight._ops.tensor.reshaping import flatten
from relight._quantization.fusing import is_on_images

Range = tuple[float, float]
_PREFIX = "quantized_"
#: What is added to a weight's name for its integers, and for the ends of their range.
STORED_SUFFIXES = "_quantize", "_quantize_min", "_quantize_max"

#: A fused node's annotation for the range of its values before any sum or activation.
LAYER_RANGE = "__layer_range__"

#: Each operator's quantised form, and which of its calls have one.
COUNTERPARTS: dict[Op, tuple[Op, Callable[[Call], bool]]] = {
    convolution: (layers.quantized_conv, lambda call: is_on_images(call) and call.attrs["num_group"] == 1),
    fully_connected: (layers.quantized_fully_connected, lambda call: True),
    pooling: (arrays.quantized_pooling, lambda call: is_on_images(call) and call.attrs["pool_type"] in ("avg", "max")),
    activation: (arrays.quantized_act, lambda call: call.attrs["act_type"] == "relu"),
    flatten: (arrays.quantized_flatten, lambda call: True),
    concat: (arrays.quantized_concat, lambda call: call.attrs["dim"] > 0),
    add: (arrays.quantized_elemwise_add, lambda call: True),
    registry.get("elemwise_mul"): (arrays.quantized_elemwise_mul, lambda call: True),
    batch_norm: (arrays.quantized_batch_norm, lambda call: call.attrs["axis"] == 1 and call.visible == 1),
    embedding: (arrays.quantized_embedding, lambda call: call.attrs["dtype"] is float32),
}
#: The quantised operators whose outputs are int32 until they are calibrated, as those of fused nodes are.
_WIDENING = (
    *(layers.quantized_conv, layers.quantized_fully_connected),
    *(arrays.quantized_elemwise_add, arrays.quantized_elemwise_mul),
)


@dataclass(frozen=True)
class Options:
    """What to quantise, and how."""

    dtype: OutType = "auto"
    #: `smart` takes a call that is no layer only if it lies between quantised layers.
    mode: Literal["full", "smart"] = "smart"
    #: Whether each row of a fused dense layer has its own scale, as each filter of a fused convolution has.
    by_row: bool = False
    #: A fused node is also left out if one inside it is named.
    excluded_names: Collection[str] = ()
    excluded_operators: Collection[str] = ()
    #: The weights that will be stored as integers, if their layers take those.
    stored: Collection[str] = ()


def is_layer(node: Node) -> bool:
    """Whether a node sums products, which is what integers make faster."""
    return isinstance(node.call, FusedCall) or (
        node.call is not None and node.call.op in (convolution, fully_connected)
    )


def _can_quantize(node: Node, options: Options) -> bool:
    call = node.call
    if call is None or node.name in options.excluded_names or call.op.name in options.excluded_operators:
        return False
    if isinstance(call, FusedCall):
        is_named = any(each.name in options.excluded_names for each in call.graph.nodes if each.call)
        return not (call.attrs["quantized"] or is_named)
    return call.op in COUNTERPARTS and COUNTERPARTS[call.op][1](call)


def chosen(graph: Graph, options: Options) -> set[Node]:
    """Return the nodes that are to be quantised. Hidden outputs would be lost, so nothing may read those."""
    possible = [
        node
        for node in graph.nodes
        if _can_quantize(node, options) and not any(map(graph.readers.get, node.outputs[1:]))
    ]
    if options.mode == "full":
        return set(possible)
    after_layer: set[Node] = set()
    before_layer: set[Node] = set()
    for node in possible:
        if is_layer(node) or any(entry.node in after_layer for entry in node.inputs):
            after_layer.add(node)
    for node in reversed(possible):
        if is_layer(node) or not before_layer.isdisjoint(graph.readers.get(node.output(), ())):
            before_layer.add(node)
    return after_layer & before_layer


def _roles(node: Node, options: Options) -> list[Literal["data", "weight", "float"]]:
    """Say which of a node's inputs are quantised as data, and which as weights. The others stay as they are."""
    call, count = node.call, len(node.inputs)
    assert call is not None
    if call.op is fused_convolution:
        return ["data" if name in ("data", "sum") else "float" for name in call.inputs]
    if call.op is batch_norm or (call.op is fused_dense and options.by_row):
        return ["data", *["float"] * (count - 1)]  # type: ignore[list-item]
    if call.op is embedding:
        return ["float", "weight"]
    is_weighted = call.op in (convolution, fully_connected, fused_dense)
    return ["data", *["weight" if is_weighted else "data"] * (count - 1)]  # type: ignore[list-item]


def quantized_inputs(node: Node, options: Options) -> list[Entry]:
    """Return the inputs that a node reads as integers once it is quantised."""
    return [entry for entry, role in zip(node.inputs, _roles(node, options), strict=True) if role != "float"]


def quantize(graph: Graph, options: Options) -> Graph:
    """Return the graph with quantised calls. Its outputs stay float32, and ranges follow the data until `calibrate`."""
    replaced = chosen(graph, options)
    integers: dict[tuple[Entry, str], Sequence[Entry]] = {}

    def as_integers(entry: Entry, role: str) -> Sequence[Entry]:
        if (entry, role) not in integers:
            if role == "weight" and entry.node.is_variable and entry.name in options.stored:
                integers[entry, role] = [Node(entry.name + suffix).output() for suffix in STORED_SUFFIXES]
            else:
                text = {"out_type": "int8" if role == "weight" else options.dtype}
                integers[entry, role] = make_node(quantize_v2, f"{entry.name}_quantize", text, [entry]).outputs
        return integers[entry, role]

    def replace(node: Node, inputs: tuple[Entry, ...]) -> list[Entry] | None:
        if node not in replaced:
            return None
        roles = _roles(node, options)
        parts = [[x] if role == "float" else as_integers(x, role) for x, role in zip(inputs, roles, strict=True)]
        made = _counterpart(node, [*[part[0] for part in parts], *[end for part in parts for end in part[1:]]], options)
        if isinstance(made.call, FusedCall) or (made.call and made.call.op in _WIDENING):
            made = make_node(requantize, f"requantize_{node.name}", {"out_type": options.dtype}, made.outputs)
        real = make_node(dequantize, f"{node.name}_dequantize", {}, made.outputs).output()
        integers[real, "data"] = made.outputs
        return [real]

    return graph.rewrite(replace)


def _counterpart(node: Node, inputs: Sequence[Entry], options: Options) -> Node:
    call, text = node.call, dict(node.text)
    assert call is not None
    if isinstance(call, FusedCall):
        text["quantized"] = "true" if call.op is fused_convolution else "True"
        if call.op is fused_dense and options.by_row:
            text["channel_wise_quantize"] = "True"
    elif call.op is concat:
        text["num_args"] = str(len(node.inputs))
    operator = call.op if isinstance(call, FusedCall) else COUNTERPARTS[call.op][0]
    return make_node(operator, _PREFIX + node.name, text, inputs, subgraphs=held_graphs(node))


# Calibration.


def _measured(node: Node) -> str | None:
    """Return the name of the float32 graph's value whose range a node needs, if it needs one."""
    operator = node.call and node.call.op
    if operator is quantize_v2:
        source = node.inputs[0]
        if source.node.call and source.node.call.op is dequantize:  # A layer's output that serves as a weight.
            return f"{source.node.name.removesuffix('_dequantize')}_output"
        return source.name
    if operator is requantize or operator is arrays.quantized_batch_norm:
        layer = node.inputs[0].node if operator is requantize else node
        return f"{layer.name.removeprefix(_PREFIX)}_output"
    return None


def names_to_measure(graph: Graph) -> list[str]:
    """Return the names of the float32 graph's values whose ranges a quantised graph needs."""
    return list(dict.fromkeys(filter(None, map(_measured, graph.nodes))))


def range_text(bounds: Iterable[float]) -> dict[str, str]:
    """Return a range as attributes, with all the digits of float32."""
    low, high = (repr(float(f"{end:.9g}")) for end in bounds)
    return {"min_calib_range": low, "max_calib_range": high}


def revised(node: Node, inputs: Sequence[Entry], changes: Mapping[str, str]) -> Node:
    """Return a copy of a node with other inputs, and some other attributes."""
    assert node.call is not None
    return make_node(node.call.op, node.name, node.text | dict(changes), inputs, subgraphs=held_graphs(node))


def calibrate(graph: Graph, ranges: Mapping[str, Range]) -> Graph:
    """Fix the ranges of a quantised graph, given those of the float32 graph's values by name."""

    def replace(node: Node, inputs: tuple[Entry, ...]) -> list[Entry] | None:
        if (name := _measured(node)) is None or name not in ranges:
            return None
        low, high = ranges[name]
        if not np.isfinite([low, high]).all():
            raise ArgumentError(f"cannot calibrate {name!r}, because it has values that are not finite.")
        if low < 0 and node.text.get("out_type") == "uint8" and node.call and node.call.op is quantize_v2:
            warnings.warn(f"{name!r} has negative values, which uint8 makes zeros. Use 'auto'.", stacklevel=2)
        return revised(node, inputs, range_text((low, high))).outputs

    return graph.rewrite(replace)
