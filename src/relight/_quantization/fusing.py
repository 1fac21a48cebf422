"""Wrapping each layer and the calls that follow it in one of MXNet's fused nodes, which is quantised as a whole."""

import itertools
from collections import Counter
from collections.abc import Callable, Sequence

from relight._core.ops.call import Call
from relight._graph.build import make_node
from relight._graph.graph import Entry, Graph, Node
from relight._ops.elementwise.activations import activation, leaky_relu
from relight._ops.elementwise.binary import add
from relight._ops.elementwise.unary import absolute, clip, exp, sqrt, square
from relight._ops.linalg.products import fully_connected
from relight._ops.nn.batch_norm import batch_norm
from relight._ops.nn.convolution import convolution
from relight._ops.quantized.fused import OPERATORS, is_idle

_FUSED = {layer: operator for operator, layer in OPERATORS.values()}


def is_on_images(call: Call) -> bool:
    """Whether a convolution or a pooling is over two or three axes after the channels, as MXNet's int8 ones are."""
    return len(call.attrs["kernel"]) in (2, 3) and not (call.attrs["layout"] or "").endswith("C")


def fuse(graph: Graph, for_int8: bool) -> Graph:
    """Fuse layers, and name the nodes as MXNet does. `for_int8` leaves out what MXNet computes wrongly in int8."""
    chains: dict[Node, tuple[list[Node], int]] = {}
    taken: set[Node] = set()
    numbers: Counter[object] = Counter()
    for node in graph.nodes:
        if node.call and node.call.op in _FUSED and (node.call.op is not convolution or is_on_images(node.call)):
            chain = _chain(graph, node, taken, for_int8)
            taken.update(chain)
            kind = node.call.op if node.call.op in (convolution, fully_connected) else "attention"
            chains[chain[-1]] = chain, numbers[kind]
            numbers[kind] += 1

    reads: dict[Node, tuple[Entry, ...]] = {}

    def replace(node: Node, inputs: tuple[Entry, ...]) -> list[Entry] | None:
        reads[node] = inputs
        return _wrapped(*chains[node], reads).outputs if node in chains else None

    return graph.rewrite(replace)


def _chain(graph: Graph, layer: Node, taken: set[Node], for_int8: bool) -> list[Node]:
    """Return a layer and what can be fused with it. Nothing else reads the values between those."""
    chain = [layer]

    def extend(accepts: Callable[[Call], bool]) -> bool:
        end = chain[-1].output()
        reader, *others = graph.readers.get(end, [None])
        if others or reader is None or reader.call is None or reader in taken or not accepts(reader.call):
            return False
        if (reader.inputs[0] is not end and reader.call.op is not add) or any(
            map(graph.readers.get, reader.outputs[1:])
        ):
            return False
        chain.append(reader)
        return True

    assert layer.call is not None
    if layer.call.op is convolution:
        extend(lambda call: call.op is batch_norm and call.attrs["axis"] == 1 and not call.attrs["output_mean_var"])
        has_sum = extend(lambda call: call.op is add)
        extend(lambda call: _follows_convolution(call, for_int8, has_sum))
    elif layer.call.op is fully_connected:
        extend(is_idle)  # MXNet drops it. Kept inside, it still does its work in training.
        if not extend(lambda call: _follows_dense(call, for_int8)):
            return chain[:1]
    return chain


def _is_common_activation(call: Call, for_int8: bool) -> bool:
    if call.op is activation:
        return call.attrs["act_type"] in (("relu",) if for_int8 else ("relu", "sigmoid", "softrelu", "tanh"))
    return call.op is clip and call.attrs["a_min"] == 0


def _follows_convolution(call: Call, for_int8: bool, has_sum: bool) -> bool:
    if call.op is leaky_relu:
        kind = call.attrs["act_type"]
        return (kind == "leaky" and not has_sum) if for_int8 else kind in ("leaky", "gelu")
    return _is_common_activation(call, for_int8) and not (for_int8 and has_sum and call.op is clip)


def _follows_dense(call: Call, for_int8: bool) -> bool:
    if call.op is leaky_relu:
        return call.attrs["act_type"] in (("elu", "gelu") if for_int8 else ("elu", "gelu", "leaky"))
    others = (absolute,) if for_int8 else (absolute, exp, sqrt, square)
    return call.op in others or _is_common_activation(call, for_int8)


def _wrapped(chain: Sequence[Node], number: int, reads: dict[Node, tuple[Entry, ...]]) -> Node:
    """Return the fused node of a chain, given what each of its nodes now reads."""
    inputs: list[Entry] = []

    def variable(entry: Entry) -> Entry:
        inputs.append(entry)
        return Node(f"{entry.name}{len(inputs) - 1}").output()

    inner = chain[0].with_inputs(map(variable, reads[chain[0]]))
    for before, node in itertools.pairwise(chain):
        others = [now for now, old in zip(reads[node], node.inputs, strict=True) if old.node is not before]
        inner = node.with_inputs([inner.output(), *map(variable, others)])
    layer, *rest = [node.call for node in chain if node.call]
    operator = _FUSED[layer.op]
    words, text = _described(layer, rest)
    name = "_".join([operator.name.removeprefix("_"), *words, str(number)])
    return make_node(operator, name, text, inputs, subgraphs=[Graph([inner.output()])])


def _described(layer: Call, rest: Sequence[Call]) -> tuple[list[str], dict[str, str]]:
    """Return the words in a fused node's name, and its attributes."""
    if layer.op is fully_connected:
        return (["eltwise"], {"with_eltwise": "True"}) if rest else ([], {})
    if layer.op is not convolution:
        return [], {"heads": str(layer.attrs["heads"]), "quantized": "False", "enable_float_output": "False"}
    words = ["bn" if call.op is batch_norm else "add" if call.op is add else "act" for call in rest]
    flags = {"bn": "with_bn", "add": "with_sum", "act": "with_postsum_act" if "add" in words else "with_act"}
    return words, {flags[word]: "true" for word in words}
