"""Giving the layers of a quantised graph their native kernels."""

from relight._compiler.passes.matching import calls
from relight._compiler.passes.weights import fixed_weights
from relight._core.ops.plan import Plan
from relight._core.ops.registry import get
from relight._core.ops.rules import filled
from relight._graph.graph import Entry, Graph, Node
from relight._kernels.conditions import has_native_floats
from relight._kernels.native.byte_pooling import pool_bytes, pools_bytes
from relight._kernels.native.integer_layers import attributes_for, has_native_kernel, pack_integers
from relight._kernels.regions import is_conversion
from relight._ops.internal.casts import cast, reshaped
from relight._ops.internal.fused import prepare_operand, prepared_layer
from relight._ops.nn.pooling import pooling
from relight._ops.quantized.canonical import BYTES, integer_layer, saturate


def prepare_integer_layers(graph: Graph) -> Graph:
    """Pack the weights of integer layers, and make one call of pooling and the conversions around it.

    The parameters of the steps between the layers, such as a batch norm's factors, are computed once too.
    """
    if not any(calls(node, saturate) or calls(node, integer_layer) for node in graph.nodes):
        return graph
    are_fixed = fixed_weights(graph)

    def prepare(node: Node, inputs: tuple[Entry, ...]) -> list[Entry] | None:
        plan, result = node.plan, None
        if plan and calls(node, integer_layer) and plan.ask(has_native_kernel) and are_fixed(inputs[0], inputs[1:2]):
            result = _prepared(plan, inputs, are_fixed(inputs[0], inputs[2:]))
        elif calls(node, saturate) and node.specs[0].dtype in BYTES:
            result = _pooled(inputs[0], node)
        elif plan and plan.call.op.fusible and len(inputs) == 2 and _is_computed_parameter(inputs[1], inputs[0]):
            is_fixed = are_fixed(inputs[0], inputs[1:])
            result = (
                node.with_inputs([inputs[0], prepare_operand(inputs[1])]).output()
                if is_fixed and len(node.specs) == 1
                else None
            )
        if result is None:
            return None
        result.node.name = node.name
        return [result]

    return graph.rewrite(prepare)


def widen_for_each_reader(graph: Graph) -> Graph:
    """Give each elementwise call its own cast of 8-bit integers, and its own scaling of that.

    Each can then be fused with its reader, which so reads bytes, and no float32 copy is kept for them to share.
    """
    if not any(_widens(node) for node in graph.nodes):
        return graph

    def own(entry: Entry) -> Entry:
        node = entry.node
        if _widens(node):
            return node.with_inputs(node.inputs).output()
        is_scaling = calls(node, get("_mul_scalar")) and _widens(node.inputs[0].node)
        return node.with_inputs(map(own, node.inputs)).output() if is_scaling else entry

    def separate(node: Node, inputs: tuple[Entry, ...]) -> list[Entry] | None:
        return node.with_inputs(map(own, inputs)).outputs if node.call and node.call.op.fusible else None

    return graph.rewrite(separate)


def _widens(node: Node) -> bool:
    return node.plan is not None and calls(node, cast) and is_conversion(node.plan) and not node.specs[0].device.is_gpu


def _prepared(plan: Plan, inputs: tuple[Entry, ...], are_fixed: bool) -> Entry:
    """Scales and offsets that follow the data's range, as an uncalibrated model's do, are left to the epilogue."""
    data, weight, scales, offsets = inputs
    packing, attrs = attributes_for(data.spec, **plan.call.attrs)
    constants = (scales, offsets) if are_fixed else [filled(scales, scales.spec, value) for value in (1, 0)]
    sums: Entry = prepared_layer(data, *pack_integers(weight, *constants, **packing), **attrs)
    by_filter = (-1,) if plan.call.attrs["geometry"] is None else (-1, 1, 1)
    return sums if are_fixed else sums * reshaped(scales, by_filter) + reshaped(offsets, by_filter)


def _is_computed_parameter(operand: Entry, image: Entry) -> bool:
    """Whether an operand has a float32 for each channel of an image, and is no variable."""
    is_by_channel = image.ndim == 4 and (1, *operand.shape)[-4:] == (1, image.shape[1], 1, 1)
    return is_by_channel and has_native_floats([operand.spec]) and bool(operand.node.inputs)


def _pooled(entry: Entry, rounding: Node) -> Entry | None:
    """Return what `rounding` makes of an entry, if that is the pooling of widened bytes of the same dtype."""
    plan = entry.node.plan
    if not (plan and calls(entry.node, pooling) and calls(widening := entry.node.inputs[0].node, cast)):
        return None
    if widening.inputs[0].dtype is not rounding.specs[0].dtype or entry.index or not pools_bytes(plan):
        return None
    pooled: Entry = pool_bytes(widening.inputs[0], pooling=plan.call, shape=entry.shape)
    return pooled
