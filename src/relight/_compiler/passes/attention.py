"""Joining the two products of an attention and the softmax between them. The result has no gradient."""

from relight._compiler.passes.matching import calls
from relight._core.ops.registry import get
from relight._graph.graph import Entry, Graph, Node
from relight._kernels.conditions import has_native_floats, is_usual_temperature
from relight._ops.elementwise.binary import broadcast_add
from relight._ops.internal.attention import attention
from relight._ops.linalg.products import matmul
from relight._ops.nn.attention import cross_context, cross_scores, self_context, self_scores
from relight._ops.nn.softmax import softmax

_TIMES, _OVER = get("_mul_scalar"), get("_div_scalar")
_MIN_SIDE = 4  # With fewer queries or keys, packing a factor costs more than the product.


def join_attention(graph: Graph) -> Graph:
    """Make one call of products of queries and keys that are scaled, perhaps biased, and only weigh some values."""
    if not any(calls(node, softmax) for node in graph.nodes):
        return graph
    became: dict[Entry, Entry] = {}

    def join(node: Node, inputs: tuple[Entry, ...]) -> list[Entry] | None:
        became.update(zip(node.inputs, inputs, strict=True))
        found = _joined(graph, node, became) if node.plan and len(inputs) == 2 else None
        if found is None:
            return None
        found.node.name = node.name
        return [found]

    return graph.rewrite(join)


def _is_product(node: Node, transpose_b: bool) -> bool:
    if not (node.call and calls(node, matmul)):
        return False
    return (node.call.attrs["transpose_a"], node.call.attrs["transpose_b"]) == (False, transpose_b)


def _joined(graph: Graph, node: Node, became: dict[Entry, Entry]) -> Entry | None:
    def is_private(entry: Entry) -> bool:
        return len(graph.readers[entry]) == 1

    is_interleaved = calls(node, self_context) or calls(node, cross_context)
    if not (is_interleaved or _is_product(node, transpose_b=False)):
        return None
    weights, values = node.inputs[::-1] if is_interleaved else node.inputs
    if not (weights.node.call and calls(weights.node, softmax) and is_private(weights)):
        return None
    attrs, (scores, *lengths) = weights.node.call.attrs, weights.node.inputs
    is_usual = attrs["axis"] in (-1, scores.ndim - 1) and attrs["temperature"] in (None, 1)
    if not (is_usual and min(scores.shape[-2:]) >= _MIN_SIDE and scores.ndim > 2):
        return None
    bias, scale = None, 1.0
    if calls(scores.node, broadcast_add) and is_private(scores):
        scores, bias = sorted(scores.node.inputs, key=lambda entry: entry.shape != weights.shape)
    if scores.node.call and (calls(scores.node, _TIMES) or calls(scores.node, _OVER)) and is_private(scores):
        scale = scores.node.call.attrs["scalar"] or -1
        scores, scale = scores.node.inputs[0], scale if calls(scores.node, _TIMES) else 1 / scale
    product = scores.node
    if not (product.call and node.call and is_private(scores) and scores.shape == weights.shape):
        return None
    if is_interleaved:
        is_alike = calls(product, self_scores if calls(node, self_context) else cross_scores)
        if not (is_alike and product.call.attrs == node.call.attrs):
            return None
    elif not _is_product(product, transpose_b=True):
        return None
    factors = [product.inputs[0], product.inputs[-1], values]
    if not (is_usual_temperature(scale) and has_native_floats(x.spec for x in (*factors, weights, bias or scores))):
        return None
    parts = (3, 3, 3) if calls(node, self_context) else (1, 2, 2) if is_interleaved else ()
    return attention(
        *[entry and became[entry] for entry in (*factors, bias, *lengths)],
        scale=scale,
        heads=node.call.attrs.get("heads", 0),
        parts=parts,
        has_bias=bias is not None,
        use_length=bool(lengths),
        shape=node.specs[0].shape,
    )
