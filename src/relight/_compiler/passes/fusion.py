"""Joining steps of a backward graph that are more than elementwise. The results have no gradient."""

from relight._compiler.passes.matching import calls
from relight._graph.graph import Entry, Graph, Node
from relight._kernels.native.batch_norm import kept_axis
from relight._ops.elementwise.activations import relu_backward
from relight._ops.elementwise.binary import broadcast_add
from relight._ops.internal.casts import sum_to
from relight._ops.internal.fused import relu_backward_and_sum, relu_batch_norm_backward
from relight._ops.nn.attention import join_heads
from relight._ops.nn.batch_norm import batch_norm_backward


def join_parts_once(graph: Graph) -> Graph:
    """Build the gradient of an attention's projection at once, and not as a sum of arrays that are partly zeros."""
    if not any(calls(node, join_heads) for node in graph.nodes):
        return graph

    def join(node: Node, inputs: tuple[Entry, ...]) -> list[Entry] | None:
        terms = [entry.node for entry in inputs]
        if not (calls(node, broadcast_add) and all(calls(term, join_heads) for term in terms)):
            return None
        low, high = sorted(terms, key=lambda term: term.call.attrs["first"] if term.call else 0)
        assert low.call and high.call
        if high.call.attrs != low.call.attrs | {"first": low.call.attrs["first"] + len(low.inputs)}:
            return None
        return [join_heads(*low.inputs, *high.inputs, **low.call.attrs)]

    return graph.rewrite(join)


def absorb_relu_backward(graph: Graph) -> Graph:
    """Let the gradient of a batch norm or of a bias do the work of the ReLU's gradient before it, as it reads."""
    replaced: dict[Node, list[Entry]] = {}

    def absorb(node: Node, inputs: tuple[Entry, ...]) -> list[Entry] | None:
        if calls(node, relu_backward):
            readers = graph.readers[Entry(node)]
            for bias in (reader for reader in readers if reader and calls(reader, sum_to)):
                if kept_axis(node.specs[0], shape := bias.specs[0].shape) and shape != node.specs[0].shape:
                    passed, *replaced[bias] = relu_backward_and_sum(*inputs, shape=shape)
                    return [passed]
        elif node.call and calls(node, batch_norm_backward) and not node.specs[0].device.is_gpu:
            relu = inputs[0].node
            if calls(relu, relu_backward) and len(graph.readers[node.inputs[0]]) == 1:
                return relu_batch_norm_backward(relu.inputs[0], *inputs[1:], relu.inputs[1], **node.call.attrs)
        return replaced.get(node)

    return graph.rewrite(absorb)
