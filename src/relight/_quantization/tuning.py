"""Quantising a model from samples, with as few layers left in float32 as a tolerance allows."""

import bisect
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from relight._compiler.runtime.staged import compile_graph
from relight._core.ops.attributes import to_text
from relight._core.runtime.array import Array
from relight._core.state.modes import switched
from relight._core.system.text import distinct
from relight._core.types.devices import CPU
from relight._core.types.dtypes import int8
from relight._graph.build import make_node
from relight._graph.fused import FusedCall, unfused
from relight._graph.graph import Entry, Graph, Node
from relight._ops.elementwise.binary import broadcast_mul
from relight._ops.elementwise.unary import clip
from relight._ops.internal.casts import cast
from relight._ops.quantized.canonical import saturate
from relight._ops.quantized.fused import fused_convolution, fused_dense
from relight._ops.quantized.ranges import LEVELS, greatest
from relight._quantization.converting import (
    LAYER_RANGE,
    Options,
    Range,
    calibrate,
    chosen,
    is_layer,
    quantize,
    quantized_inputs,
    revised,
)
from relight._quantization.folding import for_int8
from relight._quantization.histograms import extremes

Item = TypeVar("Item")
#: An array for each of a model's inputs.
Batch = Mapping[str, Array]
#: Is told of a task, how many of its steps are done, and how many it has.
Progress = Callable[[str, int, int], object]

# New data exceeds the samples' extremes. On a trained ResNet-50, to clip those values did up to three times the harm of
# all rounding, and this much room added a tenth.
_HEADROOM = 1.3
# In int8 these would lose bits and be no faster than in the float32 step between two layers.
_LEFT_IN_FLOAT = {
    *("Activation", "BatchNorm", "Embedding", "elemwise_mul"),
    *("_sg_mkldnn_selfatt_qk", "_sg_mkldnn_selfatt_valatt"),
}


class Network(NamedTuple):
    """A graph and its weights."""

    graph: Graph
    weights: Mapping[str, Array]
    np_shape: bool

    def predictor(self) -> Callable[[Batch], list[Array]]:
        """Return it as a function."""
        compiled = compile_graph(self.graph)

        def predict(batch: Batch) -> list[Array]:
            arrays = {**self.weights, **batch}
            with switched(recording=False, training=False, np_shape=self.np_shape):
                return compiled([arrays[variable.name] for variable in self.graph.variables], CPU)

        return predict


class Tuned(NamedTuple):
    """What a search has found."""

    network: Network
    #: The error when each layer is the only one in int8, the largest first.
    harms: dict[str, float]
    #: The layers that stay in float32 for the sake of the tolerance.
    spared: list[str]
    error: float


class Tuner:
    """Holds a float32 model, and the ranges of its values.

    The *error* of a quantised model is taken at its last layers, since what follows those, such as a softmax or the
    suppression of boxes, would hide or inflate it. It is the root mean square of the differences, as a share of the
    standard deviation of the original values, in the worst of those layers.
    """

    def __init__(self, network: Network, excluded: Collection[str], progress: Progress) -> None:
        self._output_names = [entry.node.name for entry in network.graph.outputs]
        graph, self._excluded = _named_apart(network.graph, excluded)
        self._network, self._progress = network._replace(graph=graph), progress
        self._graph = for_int8(graph).rewrite(_named_as_before)
        layers = [node for node in self._graph.nodes if node.call and node.call.op in (fused_convolution, fused_dense)]
        #: The names of the layers that can be quantised. Each stands for what is fused with it too.
        self.layers = [
            _inner(node)[0].name for node in layers if self._excluded.isdisjoint(n.name for n in _inner(node))
        ]
        self.layers = list(dict.fromkeys(self.layers))
        # The mean of a whole image is far smaller than its elements, and in their range would keep few bits.
        self._excluded.update(
            node.name for node in self._graph.nodes if node.call and node.call.attrs.get("global_pool")
        )
        earlier = set(Graph([entry for node in layers for entry in node.inputs]).nodes)
        self._last_layers = Graph([node.output() for node in layers if node not in earlier])
        self._ranges: dict[str, Range] = {}
        self._stored: dict[str, Array] = {}
        self._restored: dict[str, Entry] = {}

    def calibrate(self, batches: Sequence[Batch]) -> None:
        """Find the range of each value that may be quantised."""
        wanted: set[str] = set()
        for node in chosen(self._graph, self._options(())):  # Any may come to be the first or the last in int8.
            wanted.update(entry.name for entry in [*quantized_inputs(node, self._options(())), node.output()])
            if isinstance(node.call, FusedCall):
                wanted.add(_before_activation(node))
        entries = [
            entry for node in self._network.graph.nodes for entry in node.visible_outputs if entry.name in wanted
        ]
        predict = self._network._replace(graph=Graph(entries)).predictor()
        seen: dict[str, Range] = {}
        for batch in self._counted("calibrating", batches):
            for entry, array in zip(entries, predict(batch), strict=True):
                seen[entry.name] = extremes(entry.name, array, seen.get(entry.name))
        self._ranges = {name: (low * _HEADROOM, high * _HEADROOM) for name, (low, high) in seen.items()}
        for entry in entries:  # A clip needs none. Fused, MXNet leaves it to saturation, and so must have none.
            if entry.node.call and entry.node.call.op is clip:
                self._ranges[entry.name] = seen[entry.name]

    def search(self, batches: Sequence[Batch], few: int, tolerance: float) -> Tuned | None:
        """Spare the most harmful layers until the error on some batches is tolerable, or return `None` if it never is.

        Each layer's harm is measured on the first `few` batches.
        """
        predict = self._network._replace(graph=self._last_layers).predictor()
        expected = [predict(batch) for batch in batches]
        for arrays in expected:
            for entry, array in zip(self._last_layers.outputs, arrays, strict=True):
                extremes(entry.name, array)  # It refuses what is not finite, of which no error can be taken.

        def error(spared: Collection[str], count: int = len(batches)) -> float:
            predict = self._quantized(self._last_layers, spared).predictor()
            return _relative_error(expected[:count], [predict(batch) for batch in batches[:count]])

        layers = set(self.layers)
        harms = {name: error(layers - {name}, few) for name in self._counted("measuring each layer", self.layers)}
        order = sorted(harms, key=harms.__getitem__, reverse=True)
        errors: dict[int, float] = {}

        def is_enough(count: int) -> bool:
            self._progress("choosing the layers", len(errors), len(order).bit_length() + 1)
            errors[count] = error(order[:count])
            return errors[count] <= tolerance

        count = 0 if is_enough(0) else bisect.bisect_left(range(len(order)), True, lo=1, key=is_enough)
        if count == len(order):
            return None
        network = self._quantized(self._graph, order[:count])
        for name, entry in zip(self._output_names, network.graph.outputs, strict=True):
            entry.node.name = name
        return Tuned(network, {name: harms[name] for name in order}, order[:count], errors[count])

    def _counted(self, task: str, items: Sequence[Item]) -> Iterator[Item]:
        for done, item in enumerate(items):
            self._progress(task, done, len(items))
            yield item

    def _options(self, spared: Collection[str]) -> Options:
        return Options("auto", "smart", True, self._excluded.union(spared), _LEFT_IN_FLOAT)

    def _quantized(self, graph: Graph, spared: Collection[str]) -> Network:
        graph = unfused(for_int8(calibrate(quantize(graph, self._options(spared)), self._ranges)))
        graph = graph.rewrite(self._finished)
        weights = {**self._network.weights, **self._stored}
        used = {variable.name: weights[variable.name] for variable in graph.variables if variable.name in weights}
        return Network(graph, used, self._network.np_shape)

    def _finished(self, node: Node, inputs: tuple[Entry, ...]) -> list[Entry] | None:
        """Give a layer a weight that is stored in 8 bits, and a note for conversions to ONNX."""
        if not isinstance(node.call, FusedCall):
            return None
        data, weight, *others = inputs
        if weight.node.is_variable and weight.name in self._network.weights:
            weight = self._in_bytes(weight.name)
        return revised(
            node, [data, weight, *others], {LAYER_RANGE: to_text(self._ranges[_before_activation(node)])}
        ).outputs

    def _in_bytes(self, name: str) -> Entry:
        """Return a float32 weight, as fused nodes take it, that is computed from the integers which they make of it."""
        if name in self._restored:  # Layers that share a weight must share its variables too.
            return self._restored[name]
        names = f"{name}_int8", f"{name}_steps"
        self._stored.update(zip(names, map(Array.wrap, _split(self._network.weights[name].tensor)), strict=True))
        specs = [self._stored[each].spec for each in names]
        integers, steps = (
            Node(each, text={"__shape__": to_text(spec.shape), "__dtype__": str(spec.dtype.code)}).output()
            for each, spec in zip(names, specs, strict=True)
        )
        floats = make_node(cast, f"{name}_cast", {"dtype": "float32"}, [integers]).output()
        self._restored[name] = make_node(broadcast_mul, f"{name}_scaled", {}, [floats, steps]).output()
        return self._restored[name]


def _split(weight: Tensor) -> tuple[Tensor, Tensor]:
    """Return integers, and a step for each filter."""
    reaches = weight.abs().amax(tuple(range(1, weight.ndim)), keepdim=True)
    steps = reaches / greatest(int8)
    # The layer takes the largest magnitude for 127.5 steps, and so would shrink a filter that ends at 127.
    return saturate.kernel((weight / steps).nan_to_num(0), dtype=int8), steps * (LEVELS[int8] / greatest(int8))


def _inner(node: Node) -> list[Node]:
    assert isinstance(node.call, FusedCall)
    return [each for each in node.call.graph.nodes if each.call]


def _before_activation(node: Node) -> str:
    """Return the name of a fused node's value after its layer and any batch norm."""
    assert node.call is not None
    return _inner(node)[bool(node.call.attrs["steps"].norm)].output().name


def _named_apart(graph: Graph, excluded: Collection[str]) -> tuple[Graph, set[str]]:
    """Give each call a name of its own, since ranges go by names. Also return the excluded calls' new names.

    The calls of a layer keep theirs, so that they are chosen and reported as one.
    """
    others = [node for node in graph.nodes if node.call and not is_layer(node)]
    taken = [node.name for node in set(graph.nodes).difference(others)]
    names = dict(zip(others, distinct([node.name for node in others], taken), strict=True))

    def rename(node: Node, inputs: tuple[Entry, ...]) -> list[Entry] | None:
        if node not in names:
            return None
        twin = node.with_inputs(inputs)
        twin.name = names[node]
        return twin.outputs

    return graph.rewrite(rename), {*excluded, *[name for node, name in names.items() if node.name in excluded]}


def _named_as_before(node: Node, inputs: tuple[Entry, ...]) -> list[Entry]:
    """Copy a node. A fused one gets the name of its last call, so that each value is named as in the original."""
    twin = node.with_inputs(inputs)
    twin.name = _inner(node)[-1].name if isinstance(node.call, FusedCall) else node.name
    return twin.outputs


def _relative_error(expected: Sequence[Sequence[Array]], found: Sequence[Sequence[Array]]) -> float:
    worst = 0.0
    for columns in zip(zip(*expected, strict=True), zip(*found, strict=True), strict=True):
        original, quantized = (torch.cat([array.tensor.flatten() for array in each]).double() for each in columns)
        difference = float((quantized - original).square().mean().sqrt())
        spread = float(original.std(correction=0)) or float(original.abs().max())
        worst = max(
            worst, difference / spread if spread and math.isfinite(difference) else math.inf if difference else 0
        )
    return worst
