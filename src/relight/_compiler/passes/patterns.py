"""Finding formulas that have an operator of their own. Those have gradients, so this comes before differentiation."""

from relight._compiler.passes.matching import calls
from relight._graph.graph import Entry, Graph, Node
from relight._kernels.native.softmax import suits_likelihood
from relight._ops.internal.fused import log_likelihood
from relight._ops.nn.normalization import layer_norm, layer_norm_with_inverse
from relight._ops.nn.softmax import log_softmax
from relight._ops.tensor.indexing import pick


def keep_inverses(graph: Graph) -> Graph:
    """Spare a GPU the two launches that invert a layer norm's deviation and invert it back."""

    def applies(node: Node) -> bool:
        return calls(node, layer_norm) and node.specs[0].device.is_gpu and len(node.visible_outputs) == 1

    def replace(node: Node, inputs: tuple[Entry, ...]) -> list[Entry] | None:
        if not (node.call and applies(node)):
            return None
        output = layer_norm_with_inverse(*inputs, axis=node.call.attrs["axis"], eps=node.call.attrs["eps"])
        output.node.name = node.name
        return [output]

    return graph.rewrite(replace) if any(map(applies, graph.nodes)) else graph


def pick_likelihoods(graph: Graph) -> Graph:
    """Let a cross-entropy find only the log-probabilities that it picks, if nothing else reads the others."""

    def replace(node: Node, inputs: tuple[Entry, ...]) -> list[Entry] | None:
        if not (node.call and calls(node, pick) and len(graph.readers[node.inputs[0]]) == 1):
            return None
        scores, attrs = inputs[0].node, node.call.attrs
        if not (scores.call and calls(scores, log_softmax)) or scores.call.attrs["temperature"] not in (None, 1):
            return None
        (data,) = scores.inputs
        axes = attrs["axis"], scores.call.attrs["axis"]
        if not all(suits_likelihood([data.spec, *scores.specs], axis or 0) for axis in axes):
            return None
        return [log_likelihood(data, inputs[1], mode=attrs["mode"], shape=node.specs[0].shape)]

    return graph.rewrite(replace)
