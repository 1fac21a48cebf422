"""Joining the two products of an attention and the softmax between them. The result has no gradient."""

from relight._compiler.passes.constants import is_zero
from relight._compiler.passes.matching import calls
from relight._core.ops.registry import get
from relight._graph.graph import Entry, Graph, Node
from relight._kernels.conditions import has_native_floats, is_usual_temperature
from relight._ops.elementwise.binary import broadcast_add
from relight._ops.internal.attention import attention
from relight._ops.internal.casts import np_reshape
from relight._ops.linalg.products import matmul
from relight._ops.nn.attention import cross_context, cross_scores, self_context, self_scores
from relight._ops.nn.softmax import softmax
from relight._ops.numpy.binary import np_where
from relight._ops.tensor.layout import axis_order, transpose

_TIMES, _OVER = get("_mul_scalar"), get("_div_scalar")
_IS_NAN = get("_npi_isnan")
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


def _is_product(node: Node, *plain: str) -> bool:
    """Whether a node is a product whose first factor is not transposed, and that has none of these flags either."""
    return bool(node.call and calls(node, matmul) and not any(map(node.call.attrs.get, ("transpose_a", *plain))))


def _before_dropping_nan(graph: Graph, weights: Entry) -> Entry | None:
    """Return `x` if the weights are `where(isnan(x), 0, x)`, as PyTorch exports them, and nothing else reads it."""
    if not calls(weights.node, np_where):
        return None
    marks, zero, x = weights.node.inputs
    is_private = len(graph.readers[marks]) == 1 and len(graph.readers[x]) == 2 and x.shape == weights.shape
    return x if calls(marks.node, _IS_NAN) and marks.node.inputs[0] is x and is_private and is_zero(zero) else None


def _unscaled(graph: Graph, factor: Entry, became: dict[Entry, Entry]) -> tuple[Entry, float]:
    """Return what a factor of the scores has become, without a positive number that multiplies it, and that number."""
    views, entry = [], factor
    while len(graph.readers[entry]) == 1 and (calls(entry.node, np_reshape) or calls(entry.node, transpose)):
        views.append(entry.node)
        entry = entry.node.inputs[0]
    number = entry.node.call.attrs["scalar"] if entry.node.call and calls(entry.node, _TIMES) else 0
    if not (len(graph.readers[entry]) == 1 and number > 0 and is_usual_temperature(number)):
        return became[factor], 1.0
    entry = became[entry.node.inputs[0]]
    for view in reversed(views):
        entry = view.with_inputs([entry]).output()
    return entry, number


def _transposed(stack: Entry) -> Entry:
    """Swap the last two axes. PyTorch's exports do that to a 3-D view, which is undone."""
    if calls(stack.node, np_reshape) and (swap := stack.node.inputs[0].node).call and calls(swap, transpose):
        view = swap.inputs[0].node
        if swap.call.attrs["axes"] == (0, 2, 1) and calls(view, np_reshape):
            source, swapped = view.inputs[0], (*stack.shape[:-2], stack.shape[-1], stack.shape[-2])
            if source.shape == swapped and source.shape[-2:] == swap.inputs[0].shape[-2:]:
                return source
    order = tuple(range(stack.ndim))
    if (call := stack.node.call) and calls(stack.node, transpose):
        stack, order = stack.node.inputs[0], axis_order(call.attrs["axes"], stack.ndim)
    return transpose(stack, axes=(*order[:-2], order[-1], order[-2]))


def _joined(graph: Graph, node: Node, became: dict[Entry, Entry]) -> Entry | None:
    def is_private(entry: Entry) -> bool:
        return len(graph.readers[entry]) == 1

    is_interleaved = calls(node, self_context) or calls(node, cross_context)
    if not (is_interleaved or _is_product(node, "transpose_b")):
        return None
    weights, values = node.inputs[::-1] if is_interleaved else node.inputs
    if not is_private(weights):
        return None
    with_nan = _before_dropping_nan(graph, weights)
    weights = with_nan or weights
    if not (weights.node.call and calls(weights.node, softmax)):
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
    elif not _is_product(product):
        return None
    factors = [product.inputs[0], product.inputs[-1], values]
    if not has_native_floats(x.spec for x in (*factors, weights, bias or scores)):
        return None
    queries, keys = became[factors[0]], became[factors[1]]
    if not is_interleaved:
        (queries, first), (keys, second) = (_unscaled(graph, each, became) for each in factors[:2])
        keys, scale = keys if product.call.attrs["transpose_b"] else _transposed(keys), scale * first * second
    if not is_usual_temperature(scale):
        return None
    parts = (3, 3, 3) if calls(node, self_context) else (1, 2, 2) if is_interleaved else ()
    return attention(
        queries,
        keys,
        *[entry and became[entry] for entry in (values, bias, *lengths)],
        scale=scale,
        heads=node.call.attrs.get("heads", 0),
        parts=parts,
        has_bias=bias is not None,
        use_length=bool(lengths),
        shape=node.specs[0].shape,
        drops_nan=with_nan is not None,
    )
