"""Passes that choose layouts, prepare weights and join layers. They apply only in tuned mode."""

from typing import NamedTuple

from relight._core.ops.plan import Plan
from relight._core.state.cuda_settings import prefers_channels_last
from relight._core.types.dtypes import DType, float32
from relight._core.types.shapes import Shape
from relight._graph.graph import Entry, Graph, Node
from relight._kernels.aten import halves
from relight._kernels.native import winograd
from relight._kernels.native.layer_chain import ChainedLayer, Layers, can_join, run_layers
from relight._ops.internal.casts import AMP_DTYPES, amp_cast, reshaped
from relight._ops.internal.fused import channels_last, prepare_layer, prepared_layer
from relight._ops.linalg.products import fully_connected
from relight._ops.nn.batch_norm import batch_norm
from relight._ops.nn.convolution import Geometry, convolution, convolution_v1, convolve, deconvolution

_POINTWISE = Geometry((1, 1), (1, 1), (0, 0), (1, 1), groups=1, channels_last=False)


def use_channels_last(graph: Graph) -> Graph:
    """Give 2-D convolutions their images channels-last, where that is the order in which they run fastest.

    The layers between them keep the order, so in a typical network only the first one copies.
    """

    def reorder(node: Node, inputs: tuple[Entry, ...]) -> list[Entry] | None:
        if not (node.plan and node.plan.call.op in (convolution, convolution_v1, deconvolution, convolve)):
            return None
        data = inputs[0].spec
        if (
            data.ndim != 4
            or data.dtype not in AMP_DTYPES
            or (data.device.is_gpu and not prefers_channels_last(data.dtype))
            or node.plan.scope["geometry"].channels_last
        ):
            return None
        return node.with_inputs([channels_last(inputs[0]), *inputs[1:]]).outputs

    return graph.rewrite(reorder)


class _Layer(NamedTuple):
    """A convolution or a dense layer, and the batch norm after it, if there is one."""

    name: str
    data: Entry
    weights: tuple[Entry, ...]  # The weight, then any bias, then any batch norm's four parameters.
    geometry: Geometry
    shape: Shape  # Of its output as an image, which a dense layer's is only in the kernel.
    has_bias: bool
    is_dense: bool = False
    eps: float | None = None
    fix_gamma: bool = False

    def build(self, shape: Shape) -> Entry | None:
        """Return the layer's output, or `None` if it is better left as it was written."""
        return self._build_for_gpu(shape) if self.data.spec.device.is_gpu else self._build_for_cpu(shape)

    def _prepared(self, dtype: DType, transforms: bool) -> list[Entry]:
        attrs = {"geometry": self.geometry, "has_bias": self.has_bias, "eps": self.eps, "fix_gamma": self.fix_gamma}
        return prepare_layer(*self.weights, dtype=dtype, winograd=transforms, **attrs)

    def _build_for_cpu(self, shape: Shape) -> Entry:
        given, transforms = self.data.dtype, winograd.pays(self.geometry, self.data.shape[1], self.shape)
        dtype = given if given is float32 or halves.multiplies(given) else float32
        data = self.data if dtype is given else amp_cast(self.data, dtype=dtype)
        attrs = {"geometry": self.geometry, "image": self.shape, "shape": shape, "winograd": transforms}
        result: Entry = prepared_layer(data, *self._prepared(dtype, transforms), **attrs)
        result.node.name = self.name
        return result if dtype is given else amp_cast(result, dtype=given)

    def _build_for_gpu(self, shape: Shape) -> Entry | None:
        """A convolution's bias is added by a call of its own, which can then be fused with what follows."""
        dtype = self.data.dtype
        is_rearranged = not self.is_dense and prefers_channels_last(dtype)
        if self.eps is None and self.weights[0].dtype is dtype and not is_rearranged:
            return None  # A second copy of the weights would gain nothing.
        filters, offsets = self._prepared(dtype, transforms=False)
        if self.is_dense:
            product: Entry = fully_connected(self.data, filters, offsets, num_hidden=self.shape[1])
            product.node.name = self.name
            return reshaped(product, shape)
        product = convolve(self.data, filters, geometry=self.geometry, shape=shape)
        product.node.name = self.name
        if self.eps is None and not self.has_bias:
            return product
        return product + reshaped(offsets, (-1, *[1] * len(self.geometry.kernel)))


def prepare_layers(graph: Graph) -> Graph:
    """Give each layer weights that are prepared for its kernel, with any batch norm after it folded in.

    A norm is folded only if nothing else reads what it is given, and weights are prepared only if
    they are inputs that the graph does not write. The result has no gradient.
    """
    written = {node.inputs[at].node for node in graph.nodes if node.plan for at in node.plan.writes}
    layers: dict[Entry, _Layer] = {}

    def are_fixed(entries: tuple[Entry, ...]) -> bool:
        return all(entry.node.is_variable and entry.node not in written for entry in entries)

    def prepare(node: Node, inputs: tuple[Entry, ...]) -> list[Entry] | None:
        plan, layer = node.plan, None
        if plan is None or any(
            spec.dtype not in AMP_DTYPES or spec.stype != "default" or not spec.size for spec in plan.inputs
        ):
            return None
        inputs = *inputs[:1], *map(_before_rounding, inputs[1:])
        if not are_fixed(inputs[1:]) or any(entry in graph.readers for entry in node.outputs[1:]):
            return None
        if plan.call.op in (convolution, convolution_v1, fully_connected):
            layer = _start(node.name, plan, inputs)
        elif plan.call.op is batch_norm and node.inputs[0] in layers and len(graph.readers[node.inputs[0]]) == 1:
            layer = _with_batch_norm(layers[node.inputs[0]], plan, inputs[1:])
        if layer is None:
            return None
        layers[Entry(node)] = layer
        output = layer.build(node.specs[0].shape)
        return None if output is None else [output]

    return graph.rewrite(prepare)


def _before_rounding(weight: Entry) -> Entry:
    """Look through the cast that mixed precision puts after a float32 weight, so that it is done only once."""
    node = weight.node
    is_cast = node.call and node.call.op is amp_cast and node.inputs[0].dtype is float32
    return node.inputs[0] if is_cast and node.inputs[0].spec.stype == "default" else weight


def _start(name: str, plan: Plan, inputs: tuple[Entry, ...]) -> _Layer | None:
    data, weights, out = inputs[0], inputs[1:], plan.outputs[0]
    if plan.call.op is fully_connected:
        if any(bias.spec.ndim > 1 for bias in weights[1:]):
            return None
        filters, features = weights[0].shape
        rows = out.size // filters
        data = reshaped(data, (rows, features, 1, 1))
        return _Layer(name, data, weights, _POINTWISE, (rows, filters, 1, 1), has_bias=len(weights) == 2, is_dense=True)
    geometry = plan.scope["geometry"]
    return None if geometry.channels_last else _Layer(name, data, weights, geometry, out.shape, len(weights) == 2)


def _with_batch_norm(layer: _Layer, plan: Plan, parameters: tuple[Entry, ...]) -> _Layer | None:
    if plan.writes or layer.eps is not None:
        return None
    data = plan.inputs[0]
    filter_axis = 1 if data.shape == layer.shape else data.ndim - 1
    if plan.call.attrs["axis"] % data.ndim != filter_axis or data.shape[filter_axis] != layer.shape[1]:
        return None
    attrs = plan.call.attrs
    return layer._replace(weights=layer.weights + parameters, eps=attrs["eps"], fix_gamma=attrs["fix_gamma"])


def join_layers(graph: Graph) -> Graph:
    """Make one call of each run of native layers whose results, but for the last, nothing else reads.

    It computes them when the last was due, so none of them may read state that the graph updates.
    """

    def is_joinable(node: Node) -> bool:
        return (
            node.plan is not None
            and node.plan.mode.joining
            and can_join(node.plan)
            and graph.state_variables.isdisjoint(entry.node for entry in node.inputs)
        )

    runs: dict[Node, list[Node]] = {}  # By the last of each.
    run: list[Node] = []
    members: set[Node | None] = set()
    for node in filter(is_joinable, reversed(graph.nodes)):
        if not members.issuperset(graph.readers[Entry(node)]):
            run, members = runs.setdefault(node, []), set()
        run.append(node)
        members.add(node)
    rewritten: dict[Node, tuple[Entry, ...]] = {}

    def join(node: Node, inputs: tuple[Entry, ...]) -> list[Entry] | None:
        rewritten[node] = inputs
        nodes = runs.get(node, [])[::-1]
        if len(nodes) < 2:
            return None
        inside = {Entry(each): at for at, each in enumerate(nodes)}
        outside = {
            old: new
            for each in nodes
            for old, new in zip(each.inputs, rewritten[each], strict=True)
            if old not in inside
        }
        places = {entry: place for place, entry in enumerate([*outside, *inside])}
        steps = [ChainedLayer(each.plan, tuple(places[entry] for entry in each.inputs)) for each in nodes if each.plan]
        return [run_layers(*outside.values(), layers=Layers(steps, len(outside)))]

    return graph.rewrite(join)
