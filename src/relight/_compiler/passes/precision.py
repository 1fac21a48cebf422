"""Mixed precision on a CPU, where only large products are faster in bfloat16.

So a graph's bfloat16 values are kept as float32, which the other passes and the native kernels work on, and a layer
rounds its factors itself if that pays. The results are no less precise than what was written.
"""

import math
import re
from collections.abc import Sequence

from relight._compiler.passes.matching import calls, overwritten
from relight._core.types.dtypes import bfloat16, float32
from relight._core.types.errors import MXNetError
from relight._graph.graph import Entry, Graph, Node
from relight._kernels.aten.halves import has_matrix_unit
from relight._kernels.native import abi
from relight._ops.internal.casts import amp_cast, amp_multicast, reshaped
from relight._ops.linalg.products import fully_connected, rounded_matmul
from relight._ops.nn.convolution import convolution

_LAYERS = convolution, fully_connected
# These read the rounded values. What is equal in bfloat16 may differ if one side was rounded and the other was not.
_COMPARISON = re.compile(r"_(equal|greater|less|lesser)(_|$)")


def widen_bfloat16(graph: Graph, for_gradient: bool = False) -> Graph:
    """Skip the casts of mixed precision, and compute in float32 what follows them or a layer.

    A layer stays known as one that may round. For inference its weight is cast from bfloat16, which costs nothing once
    it is prepared. Otherwise a dense layer becomes a `rounded_matmul`.
    """
    if not any(spec.dtype is bfloat16 and not spec.device.is_gpu for node in graph.nodes for spec in node.specs):
        return graph
    if abi.library() is None or has_matrix_unit():
        return graph
    written = overwritten(graph)
    wide: dict[Entry, Entry] = {}  # For a value in bfloat16: what it is the rounding of.

    def widened(entry: Entry) -> Entry:
        return wide.get(entry) or (amp_cast(entry, dtype=float32) if entry.dtype is bfloat16 else entry)

    def widen(node: Node, inputs: tuple[Entry, ...]) -> list[Entry] | None:
        plan = node.plan
        if not (plan and inputs and plan.is_dense and plan.call.op.registered) or plan.outputs[0].device.is_gpu:
            return None
        if plan.is_collective or not written.isdisjoint(
            [x for x in (*node.inputs, *node.outputs) if x.dtype is bfloat16]
        ):
            return None
        if calls(node, amp_cast) or calls(node, amp_multicast):
            results = list(map(widened, inputs))
        elif plan.call.op in _LAYERS and inputs[0].dtype is bfloat16:
            data, weight, *bias = map(widened, inputs)
            weight = weight if for_gradient else amp_cast(inputs[1], dtype=float32)
            results = (
                [_dense(node, data, weight, bias)]
                if for_gradient and calls(node, fully_connected)
                else _again(node, [data, weight, *bias])
            )
        elif not (wide.keys().isdisjoint(inputs) or _COMPARISON.search(plan.call.op.name)):
            results = _again(node, list(map(widened, inputs)))
        else:
            return None
        expected = [spec._replace(dtype=float32) if spec.dtype is bfloat16 else spec for spec in node.specs]
        if [each.spec for each in results] != expected:
            return None  # The call names a dtype, or its shapes depend on one.
        narrow = [
            x if x.spec == spec else amp_cast(x, dtype=bfloat16) for x, spec in zip(results, node.specs, strict=True)
        ]
        wide.update({rounded: each for rounded, each in zip(narrow, results, strict=True) if rounded is not each})
        return narrow

    return graph.rewrite(widen)


def _again(node: Node, inputs: Sequence[Entry]) -> list[Entry]:
    """Make a node's call on other inputs, if it takes them. Return all its outputs, the hidden ones too."""
    assert node.call is not None
    try:
        made = inputs[0].apply(node.call, inputs)[0].node
    except MXNetError:
        return []
    made.name, made.origin, made.serial = node.name, node.origin, node.serial
    return made.outputs


def _dense(node: Node, data: Entry, weight: Entry, bias: Sequence[Entry]) -> Entry:
    shape = node.specs[0].shape
    product = rounded_matmul(reshaped(data, (math.prod(shape[:-1]), weight.shape[1])), weight, transpose_b=True)
    product.node.name = node.name
    return reshaped(product + reshaped(bias[0], shape[-1:]) if bias else product, shape)
