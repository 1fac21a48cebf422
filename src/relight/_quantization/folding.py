"""Tidying a calibrated graph, so that each layer writes its output in the form in which the next one reads it."""

from collections.abc import Mapping

from relight._core.state.modes import state
from relight._core.types.dtypes import int8, uint8
from relight._graph.build import make_node
from relight._graph.fused import FusedCall
from relight._graph.graph import Entry, Graph, Node
from relight._graph.inference import infer
from relight._ops.elementwise.unary import clip
from relight._ops.quantized import arrays
from relight._ops.quantized.conversions import dequantize, quantize_v2, requantize
from relight._ops.quantized.fused import fused_convolution, is_idle
from relight._ops.quantized.ranges import LEVELS, calibrated
from relight._quantization.converting import Range, range_text, revised
from relight._quantization.fusing import fuse

_KEEPS_RANGE = arrays.quantized_pooling, arrays.quantized_act, arrays.quantized_flatten


def for_int8(graph: Graph) -> Graph:
    """Do what MXNet's backend `MKLDNN_QUANTIZE` does, which is applied both before quantising and after calibrating."""
    graph = fuse(graph.rewrite(_without_identity), for_int8=True)
    folded = {node.inputs[0].name for node in graph.nodes if _folds(graph, node)}
    return _aligned(_with_sums_that_mxnet_can_run(_folded(graph), folded)) if folded else _aligned(graph)


def _without_identity(node: Node, inputs: tuple[Entry, ...]) -> list[Entry] | None:
    is_identity = node.call and is_idle(node.call)
    return [inputs[0], *node.with_inputs(inputs).outputs[1:]] if is_identity and inputs[0].node.call else None


def _range_of(node: Node) -> Range | None:
    return calibrated(node.call) if node.call and "min_calib_range" in node.call.attrs else None


def _is_only_reader(graph: Graph, reader: Node) -> bool:
    """Whether a node reads the three outputs of another in their order, and nothing else reads those."""
    source = reader.inputs[0].node
    return list(reader.inputs) == source.outputs and all(graph.readers[entry] == [reader] for entry in reader.inputs)


def _folds(graph: Graph, node: Node) -> bool:
    """Whether a node is a calibrated `requantize` that the call before it can do itself."""
    if not (node.call and node.call.op is requantize and _range_of(node) and _is_only_reader(graph, node)):
        return False
    layer = node.inputs[0].node.call
    return isinstance(layer, FusedCall) or (
        layer is not None and layer.op in (arrays.quantized_elemwise_add, arrays.quantized_elemwise_mul)
    )


def _folded(graph: Graph) -> Graph:
    """Fold each calibrated `requantize` into the call before it, and a `dequantize` too if that call can do it."""
    unfolded: dict[Node, Node] = {}

    def replace(node: Node, inputs: tuple[Entry, ...]) -> list[Entry] | None:
        if _folds(graph, node):
            layer = unfolded[node] = inputs[0].node
            return revised(layer, layer.inputs, range_text(_range_of(node) or ())).outputs
        if node.call and node.call.op is dequantize and _is_only_reader(graph, node):
            source = unfolded.get(node.inputs[0].node)
            if source and source.call and "enable_float_output" in source.call.attrs:
                return revised(source, source.inputs, {"enable_float_output": "True"}).outputs
        return None

    return graph.rewrite(replace)


def fixed_ranges(graph: Graph) -> dict[Node, Range]:
    """Return the range of each quantised node's output, where calibration has settled it."""
    found: dict[Node, Range] = {}
    for node in graph.nodes:
        operator = node.call and node.call.op
        if operator is arrays.quantized_concat:
            parts = [found.get(entry.node) for entry in node.inputs[: len(node.inputs) // 3]]
            bounds = _union([part for part in parts if part]) if all(parts) else None
        else:
            bounds = found.get(node.inputs[0].node) if operator in _KEEPS_RANGE else _range_of(node)
        if bounds:
            found[node] = bounds
    return found


def _union(ranges: list[Range]) -> Range:
    return min(0.0, *[low for low, _ in ranges]), max(0.0, *[high for _, high in ranges])


def _with_sums_that_mxnet_can_run(graph: Graph, outputs: set[str]) -> Graph:
    """MXNet saturates a fused sum to its residual's dtype, and not its own. Make that harmless for some outputs."""
    facts, ranges = infer(graph, {}, state.mode, ["dtype"]), fixed_ranges(graph)

    def replace(node: Node, inputs: tuple[Entry, ...]) -> list[Entry] | None:
        call = node.call
        if not (call and call.op is fused_convolution and "sum" in call.inputs and node.output().name in outputs):
            return None
        at = call.inputs.index("sum")
        residual = node.inputs[at]
        dtypes = facts[residual].dtype, facts[node.output()].dtype
        if dtypes == (int8, uint8):  # Nothing that calibration saw then comes above 127.
            low, high = ranges[node]
            return revised(node, inputs, range_text((low, high * LEVELS[uint8] / LEVELS[int8]))).outputs
        if dtypes == (uint8, int8):
            real = make_node(dequantize, f"{node.name}_residual", {}, [inputs[at], *inputs[-2:]])
            text = {"out_type": "int8"} | (range_text(ranges[residual.node]) if residual.node in ranges else {})
            signed, *ends = make_node(quantize_v2, f"{node.name}_signed", text, real.outputs).outputs
            return node.with_inputs([*inputs[:at], signed, *inputs[at + 1 : -2], *ends]).outputs
        return None

    return graph.rewrite(replace)


def _aligned(graph: Graph) -> Graph:
    """Give one range to the calls whose outputs only a concatenation reads, so that it has nothing to rescale."""
    shared: dict[Node, Range] = {}
    passed: set[Node] = set()
    for node in reversed(graph.nodes):
        if node.call and node.call.op is arrays.quantized_concat and node not in passed:
            group, sources = _behind(graph, node)
            passed |= group
            bounds = _union(list(sources.values())) if sources else (0.0, 0.0)
            shared |= {source: bounds for source in sources if len(sources) > 1 and _may_reach(source, bounds[1])}

    def replace(node: Node, inputs: tuple[Entry, ...]) -> list[Entry] | None:
        return revised(node, inputs, range_text(shared[node])).outputs if node in shared else None

    return graph.rewrite(replace)


def _behind(graph: Graph, last: Node) -> tuple[set[Node], Mapping[Node, Range]]:
    """Return the concatenations and poolings that lead only to a node, and the calibrated calls behind them."""
    group, sources, pending = {last}, {}, [last]
    while pending:
        for source in dict.fromkeys(entry.node for entry in pending.pop().inputs):
            if source.call and source not in group and group.issuperset(graph.readers.get(source.output(), ())):
                if bounds := _range_of(source):
                    sources[source] = bounds
                elif source.call.op in (arrays.quantized_concat, arrays.quantized_pooling):
                    group.add(source)
                    pending.append(source)
    return group, sources


def _may_reach(node: Node, high: float) -> bool:
    """MXNet leaves a fused clip to saturation, so the range must end within it."""
    last = node.call.attrs["steps"].activation if isinstance(node.call, FusedCall) else None
    return last is None or last.op is not clip or high <= last.attrs["a_max"]
