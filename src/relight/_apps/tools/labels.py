"""Finding the labels of a graph that was saved for training, and cutting off the layers that need them."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator

from relight._export.model import without_labels
from relight._graph.graph import Entry, Graph, Node

#: A head, such as `SoftmaxOutput`, predicts. Only its gradient reads the label.
_HEAD = re.compile(r"(Softmax|SVM|\w+Regression)Output")
_LOSSES = "MakeLoss", "make_loss", "CTCLoss", "softmax_cross_entropy", "_contrib_MultiBoxTarget"
_LABEL_NAME = re.compile(
    r".*label(?!l?ed).*|(.*_)?(gt_.*|bbox_(\w+_)?(target|weight).*|sample_weights?)", re.IGNORECASE
)
_RESHAPES = "Reshape", "Flatten", "transpose", "SwapAxis"

#: The operators that read a node, each with its name for that input.
Uses = dict[Node, set[tuple[str, str]]]


def operator_of(node: Node) -> str:
    """Return the name of a node's operator. It is empty for a stand-in, which may lack its inputs and attributes."""
    return node.call.op.name if node.call and (node.call.op.registered or node.call.op.expansion) else ""


def uses_in(graph: Graph) -> Uses:
    """Return how each node is used. Reshaping is seen through."""
    uses: Uses = defaultdict(set)
    for output in graph.outputs:
        uses[output.node].add(("", "output"))
    for node in reversed(graph.nodes):
        if operator_of(node) in _RESHAPES:
            uses[node.inputs[0].node] |= uses[node]
        elif node.call:
            for name, entry in _named_inputs(node):
                uses[entry.node].add((node.call.op.name, name))
    return uses


def is_only_for_heads(uses: Collection[tuple[str, str]]) -> bool:
    """Whether a label that has these uses changes no prediction."""
    return bool(uses) and all(use == "label" and _HEAD.fullmatch(op) for op, use in uses)


def is_named_like_a_label(name: str) -> bool:
    """Whether training scripts use such a name for a target, or for its weight in the loss."""
    return bool(_LABEL_NAME.fullmatch(name))


def find_labels(graph: Graph, inputs: Collection[str], weights: Collection[str], unknown: Collection[str]) -> set[str]:
    """Return those of the inputs that only training has. `unknown` are the operators that Relight lacks.

    Data goes through layers with weights, and on to a prediction. A label does neither, though one that a loss or its
    name calls a label may do one of the two, as in a margin loss or a centre loss.
    """
    reaches_layer: set[Node] = set()
    reaches_prediction = {output.node for output in graph.outputs}
    for node in reversed(graph.nodes):
        read = [entry.node for name, entry in _named_inputs(node) if name != "label"]
        if node in reaches_layer or _has_weights(node, weights):
            reaches_layer.update(read)
        if node in reaches_prediction and not _is_loss(node):
            reaches_prediction.update(read)
    has_loss = any(_is_loss(node) or _HEAD.fullmatch(operator_of(node)) for node in graph.nodes)
    uses, labels = uses_in(graph), set()
    for node in graph.variables:
        is_named, is_called_label = is_named_like_a_label(node.name), any(use == "label" for _, use in uses[node])
        signs = (node not in reaches_layer) + (node not in reaches_prediction) + (is_named or is_called_label)
        is_for_unknown_loss = is_named and all(use == "label" or op in unknown for op, use in uses[node])
        if node.name in inputs and node.name != "data" and ((has_loss and signs >= 2) or is_for_unknown_loss):
            labels.add(node.name)
    return labels if labels != set(inputs) else set()


def for_prediction(graph: Graph, labels: Collection[str], weights: Collection[str]) -> Graph:
    """Return a graph that reads no label. What a loss judged becomes an output, unless one follows from it."""
    graph = without_labels(graph)
    needs_label: set[Node] = set()
    reads_data: set[Node] = set()
    #: The last layer with weights that each node depends on, as a position in the graph.
    last_layer: dict[Node, int] = {}
    for position, node in enumerate(graph.nodes):
        read = [entry.node for entry in node.inputs]
        if node.name in labels if node.is_variable else not needs_label.isdisjoint(read):
            needs_label.add(node)
        if node.name not in weights if node.is_variable else not reads_data.isdisjoint(read):
            reads_data.add(node)
        is_layer = node in reads_data and _has_weights(node, weights)
        last_layer[node] = position if is_layer else max(map(last_layer.__getitem__, read), default=-1)
    outputs = [output for output in graph.outputs if output.node not in needs_label]
    # What the losses read, grouped by the layer that it comes from: `log(p)` and `log(1 - p)` are one prediction.
    judged: dict[int, dict[Entry, None]] = defaultdict(dict)
    for node in graph.nodes:
        for entry in node.inputs if node in needs_label else ():
            if entry.node not in needs_label and last_layer[entry.node] >= 0:
                judged[last_layer[entry.node]][entry] = None
    kept, added = set(Graph(outputs).nodes), []
    for position in sorted(judged, reverse=True):
        if graph.nodes[position] not in kept:
            added.append(_before_logarithm(_common_source(list(judged[position]))))
            kept.update(Graph(added[-1:]).nodes)
    return Graph([*outputs, *reversed(added)]) if outputs or added else graph


def _is_loss(node: Node) -> bool:
    """`MakeLoss` without a gradient is how scripts keep a prediction among a Module's outputs."""
    return node.call is not None and operator_of(node) in _LOSSES and node.call.attrs.get("grad_scale") != 0


def _common_source(entries: list[Entry]) -> Entry:
    """Return the latest entry that all of these depend on. There is one, since they come from the same layer."""
    behind = [[*(read for node in Graph([entry]).nodes for read in node.inputs), entry] for entry in entries]
    common = set(behind[0]).intersection(*behind[1:])
    return next((entry for entry in reversed(behind[0]) if entry in common and entry.node.call), entries[0])


def _before_logarithm(entry: Entry) -> Entry:
    """Return `p` for the `log(p)` or `log(p + 1e-8)` of a cross-entropy that was written by hand."""
    if operator_of(entry.node) == "log":
        entry = entry.node.inputs[0]
        if operator_of(entry.node) in ("_plus_scalar", "_maximum_scalar", "clip"):
            entry = entry.node.inputs[0]
    return entry


def _named_inputs(node: Node) -> Iterator[tuple[str, Entry]]:
    return zip(node.call.input_names(len(node.inputs)) if node.call else (), node.inputs, strict=True)


def _has_weights(node: Node, weights: Collection[str]) -> bool:
    """Whether a node reads a weight, perhaps one that was first normalised or transposed."""
    reads = [entry.node for entry in node.inputs]
    reads += [each.inputs[0].node for each in reads if len(each.inputs) == 1]
    return any(each.is_variable and each.name in weights for each in reads)
