"""Letting an attention read its heads where a dense layer has left them. The result has no gradient."""

from collections.abc import Callable, Iterable, Sequence

from relight._compiler.passes.matching import calls
from relight._compiler.passes.simplify import simplify
from relight._compiler.passes.weights import fixed_weights
from relight._graph.graph import Entry, Graph, Node
from relight._ops.internal.attention import attention, multi_head_attention
from relight._ops.internal.casts import np_reshape, reshaped
from relight._ops.linalg.products import fully_connected
from relight._ops.tensor.joining import concat
from relight._ops.tensor.layout import transpose

#: Swaps the axes of time and of the heads.
_BY_HEAD = 0, 2, 1, 3


def absorb_heads(graph: Graph) -> Graph:
    """Drop the steps that split an attention's heads and join them again, and make one layer of its projections."""
    if not any(calls(node, attention) for node in graph.nodes):
        return graph
    are_fixed = fixed_weights(graph)
    became: dict[Entry, Entry] = {}

    def absorb(node: Node, inputs: tuple[Entry, ...]) -> list[Entry] | None:
        became.update(zip(node.inputs, inputs, strict=True))
        if not (node.call and calls(node, attention)) or node.call.attrs["use_length"]:
            return None
        sources = [source for entry in node.inputs[:3] if (source := _before_splitting(entry))]
        if (
            len(sources) < 3
            or node.call.attrs["heads"]
            or any(each.shape[2] != sources[0].shape[2] for each in sources)
        ):
            return None
        batch, heads, count, size = node.specs[0].shape
        factors, starts = [became[each] for each in sources], (0, 0, 0)
        if _are_projections(graph, sources, are_fixed):
            factors, starts = [_joined([each.node for each in factors])] * 3, (0, heads * size, 2 * heads * size)
        settings = {name: node.call.attrs[name] for name in ("scale", "has_bias", "drops_nan")}
        result = multi_head_attention(
            *factors, *inputs[3:], **settings, heads=heads, starts=starts, shape=sources[0].shape
        )
        result.node.name = node.name
        return [transpose(reshaped(result, (batch, count, heads, size)), axes=_BY_HEAD)]

    absorbed = graph.rewrite(absorb)
    return graph if absorbed is graph else simplify(absorbed)


def _before_splitting(stack: Entry) -> Entry | None:
    """Return the array, with axes for the batch, time and the features, of which a stack of heads is a view."""
    if not (stack.node.call and calls(stack.node, transpose) and stack.node.call.attrs["axes"] == _BY_HEAD):
        return None
    split = stack.node.inputs[0]
    whole = split.node.inputs[0] if calls(split.node, np_reshape) else None
    return whole if whole and whole.ndim == 3 and whole.shape[:2] == split.shape[:2] else None


def _are_projections(
    graph: Graph, sources: Sequence[Entry], are_fixed: Callable[[Entry, Iterable[Entry]], bool]
) -> bool:
    """Whether these are dense layers of the same data, whose weights can be joined once and for all."""
    first = sources[0].node
    return all(
        calls(layer, fully_connected)
        and len(graph.readers[layer.output()]) == 1
        and layer.plan is first.plan
        and layer.inputs[0] is first.inputs[0]
        and are_fixed(layer.inputs[0], layer.inputs[1:])
        for layer in (each.node for each in sources)
    )


def _joined(layers: Sequence[Node]) -> Entry:
    first = layers[0]
    assert first.call is not None
    weights = [concat(*each, dim=0) for each in zip(*[layer.inputs[1:] for layer in layers], strict=True)]
    result: Entry = fully_connected(first.inputs[0], *weights, **first.call.attrs | {"num_hidden": weights[0].shape[0]})
    result.node.name, result.node.origin = first.name, first.origin
    return result
