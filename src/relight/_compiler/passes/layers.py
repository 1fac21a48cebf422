"""Passes that choose layouts and prepare weights."""

import math
from typing import NamedTuple

from relight._compiler.passes.matching import calls
from relight._compiler.passes.weights import fixed_weights
from relight._core.ops.plan import Plan
from relight._core.state.cuda_settings import prefers_channels_last
from relight._core.types.dtypes import DType, bfloat16, float32
from relight._core.types.shapes import Shape
from relight._graph.graph import Entry, Graph, Node
from relight._kernels.aten import halves
from relight._kernels.conditions import has_native_floats
from relight._kernels.native import abi, winograd
from relight._kernels.native.convolution import gathers_well, is_narrow, is_thin, rounding_pays
from relight._kernels.native.layers import POINTWISE
from relight._kernels.native.matmul import is_left_to_accelerate
from relight._ops.elementwise.binary import broadcast_add
from relight._ops.internal.casts import AMP_DTYPES, amp_cast, np_reshape, reshaped, sum_to
from relight._ops.internal.fused import Method, channels_last, prepare_layer, prepare_norm, prepared_layer
from relight._ops.linalg.products import fully_connected, matmul
from relight._ops.nn.batch_norm import batch_norm
from relight._ops.nn.convolution import Geometry, convolution, convolve, deconvolution

_PREPARED = convolution, deconvolution, fully_connected, matmul, batch_norm


def use_channels_last(graph: Graph) -> Graph:
    """Give 2-D convolutions their images channels-last, where that is the order in which they run fastest.

    The layers between them keep the order, so in a typical network only the first one copies.
    """

    def reorder(node: Node, inputs: tuple[Entry, ...]) -> list[Entry] | None:
        if not (node.plan and node.plan.call.op in (convolution, deconvolution, convolve)):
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
    #: Whether the weight has its channels first. A convolution whose weight has is a transposed one.
    is_transposed: bool = False
    eps: float | None = None
    fix_gamma: bool = False
    #: Whether it was written in bfloat16, and so may be multiplied in that.
    was_bfloat16: bool = False

    def build(self, shape: Shape) -> Entry | None:
        """Return the layer's output, or `None` if it is better left as it was written."""
        return self._build_for_gpu(shape) if self.data.spec.device.is_gpu else self._build_for_cpu(shape)

    def _prepared(self, dtype: DType, method: Method, may_round: bool = False) -> list[Entry]:
        attrs = {"geometry": self.geometry, "has_bias": self.has_bias, "eps": self.eps, "fix_gamma": self.fix_gamma}
        return prepare_layer(
            *self.weights, is_transposed=self.is_transposed, dtype=dtype, method=method, may_round=may_round, **attrs
        )

    def _method(self) -> Method:
        if self.is_dense or self.is_transposed:
            return "dense" if self.is_dense else "transposed"
        if len(self.shape) != 4 or abi.library() is None:
            return "direct"
        if is_thin(self.shape[1], self.data.shape[1], self.geometry):
            return "thin"
        if is_narrow(self.shape[1], self.data.shape[1], self.geometry):
            return "narrow"
        return "winograd" if winograd.pays(self.geometry, self.data.shape[1], self.shape) else "direct"

    def _build_for_cpu(self, shape: Shape) -> Entry:
        given, method = self.data.dtype, self._method()
        dtype = given if given is float32 or halves.multiplies(given) else float32
        data = self.data if dtype is given else amp_cast(self.data, dtype=dtype)
        channels = data.spec.size // self.shape[0] if self.is_dense else data.shape[1]
        is_product = method in ("dense", "direct") and len(self.shape) == 4 and dtype is float32
        may_round = self.was_bfloat16 and is_product and rounding_pays(channels, self.shape, self.geometry)
        attrs = {"geometry": self.geometry, "image": self.shape, "shape": shape, "method": method}
        result: Entry = prepared_layer(data, *self._prepared(dtype, method, may_round), may_round=may_round, **attrs)
        result.node.name = self.name
        return result if dtype is given else amp_cast(result, dtype=given)

    def _build_for_gpu(self, shape: Shape) -> Entry | None:
        """A convolution's bias is added by a call of its own, which can then be fused with what follows."""
        dtype = self.data.dtype
        is_rearranged = not self.is_dense and prefers_channels_last(dtype)
        if self.eps is None and self.weights[0].dtype is dtype and not is_rearranged:
            return None  # A second copy of the weights would gain nothing.
        filters, offsets = self._prepared(dtype, "direct")
        if self.is_dense:
            product: Entry = fully_connected(
                reshaped(self.data, (self.shape[0], -1)), filters, offsets, num_hidden=self.shape[1]
            )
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
    `fixed_weights` says that they stay the same. The result has no gradient.
    """
    are_fixed = fixed_weights(graph)
    layers: dict[Entry, _Layer] = {}
    norms: dict[Entry, tuple[Plan, Entry, tuple[Entry, ...]]] = {}

    def prepare(node: Node, inputs: tuple[Entry, ...]) -> list[Entry] | None:
        plan, layer = node.plan, None
        if plan is None or plan.call.op not in _PREPARED or not plan.is_dense:
            return None
        if any(spec.dtype not in AMP_DTYPES or not spec.size for spec in plan.inputs):
            return None
        data, weights = inputs[0], tuple(map(_as_stored, inputs[1:]))
        if not are_fixed(data, weights):
            return None
        if plan.writes or any(entry in graph.readers for entry in node.outputs[1:]):
            return None
        if plan.call.op is fully_connected and node.inputs[0] in norms and len(graph.readers[node.inputs[0]]) == 1:
            data, weights = _after_norm(*norms[node.inputs[0]], weights) or (data, weights)
        if plan.call.op is not batch_norm:
            layer = _start(node, data, weights) if plan.call.op is not matmul or _adds_a_bias(graph, node) else None
            layer = layer and layer._replace(was_bfloat16=_is_widened(inputs[1]) and abi.library() is not None)
        elif node.inputs[0] in layers and len(graph.readers[node.inputs[0]]) == 1:
            layer = _with_batch_norm(layers[node.inputs[0]], plan, weights)
        if layer is None and plan.call.op is batch_norm:
            norms[Entry(node)] = plan, data, weights
        if layer is None:
            return _elementwise_norm(node, data, weights) if plan.call.op is batch_norm else None
        layers[Entry(node)] = layer
        output = layer.build(node.specs[0].shape)
        return None if output is None else [output]

    return graph.rewrite(prepare)


def _as_stored(weight: Entry) -> Entry:
    """Look through the axis that lowering adds to a 1-D filter, and the cast that mixed precision puts after it."""
    is_filter = calls(weight.node, np_reshape) and weight.ndim == 4 and not weight.spec.device.is_gpu
    if is_filter and weight.node.inputs[0].shape == weight.shape[:2] + weight.shape[3:]:
        weight = weight.node.inputs[0]
    node = weight.node.inputs[0].node if _is_widened(weight) else weight.node
    return node.inputs[0] if calls(node, amp_cast) and node.inputs[0].dtype is float32 else weight


def _is_widened(weight: Entry) -> bool:
    return calls(weight.node, amp_cast) and weight.dtype is float32 and weight.node.inputs[0].dtype is bfloat16


def _adds_a_bias(graph: Graph, product: Node) -> bool:
    """Whether a product is the first half of a dense layer. The second factor of any other may well be data."""
    (reader, *others), out = graph.readers[product.output()], product.specs[0]
    if others or out.ndim != 2 or out.device.is_gpu or not (reader and calls(reader, broadcast_add)):
        return False
    bias = reader.inputs[1].node
    bias = bias.inputs[0].node if calls(bias, np_reshape) else bias
    return bias.is_variable and bias.specs[0].size == out.shape[1]


def _start(node: Node, data: Entry, weights: tuple[Entry, ...]) -> _Layer | None:
    assert node.plan is not None
    call, out = node.plan.call, node.specs[0]
    if call.op is convolution:
        geometry = node.plan.scope["geometry"]
        return (
            None if geometry.channels_last else _Layer(node.name, data, weights, geometry, out.shape, len(weights) == 2)
        )
    if call.op is deconvolution:
        geometry = node.plan.scope["geometry"]
        is_native = out.ndim == 4 and not geometry.channels_last and has_native_floats(node.plan.inputs)
        if not (is_native and gathers_well(data.shape, out.shape, geometry)):
            return None
        return _Layer(node.name, data, weights, geometry, out.shape, len(weights) == 2, is_transposed=True)
    if call.attrs.get("transpose_a") or any(bias.ndim > 1 for bias in weights[1:]):
        return None
    if calls(data.node, np_reshape) and not data.node.inputs[0].node.is_variable:  # The layer reshapes by itself.
        data = data.node.inputs[0]
    image, is_transposed = (math.prod(out.shape[:-1]), out.shape[-1], 1, 1), call.attrs.get("transpose_b") is False
    if not out.device.is_gpu and is_left_to_accelerate(image[0], data.spec.size // image[0], image[1]):
        return None
    return _Layer(node.name, data, weights, POINTWISE, image, len(weights) == 2, True, is_transposed)


def _elementwise_norm(node: Node, data: Entry, parameters: tuple[Entry, ...]) -> list[Entry] | None:
    """Spell a batch norm that follows no layer as arithmetic, which can be fused."""
    assert node.call is not None
    if not has_native_floats([data.spec]):
        return None
    attrs = node.call.attrs
    shape = (parameters[0].shape[0], *[1] * (data.ndim - 1 - attrs["axis"] % data.ndim))
    means, scales, offsets = prepare_norm(*parameters, eps=attrs["eps"], fix_gamma=attrs["fix_gamma"], shape=shape)
    result = (data - means) * scales + offsets
    result.node.name = node.name
    return [result]


def _after_norm(
    norm: Plan, data: Entry, parameters: tuple[Entry, ...], weights: tuple[Entry, ...]
) -> tuple[Entry, tuple[Entry, ...]] | None:
    """Fold a batch norm of rows into the dense layer that reads it. Return that layer's data and weights."""
    attrs = norm.call.attrs
    if data.ndim != 2 or attrs["axis"] % 2 != 1 or not has_native_floats(x.spec for x in (data, *weights)):
        return None
    if not _follows_a_layer(data):
        return None
    gamma, beta, mean, variance = parameters
    scales = (variance + attrs["eps"]) ** -0.5
    scales = scales if attrs["fix_gamma"] else scales * gamma
    shifts = reshaped(sum_to(weights[0] * (beta - mean * scales), shape=(weights[0].shape[0], 1)), (-1,))
    return data, (weights[0] * scales, shifts + reshaped(weights[1], (-1,)) if weights[1:] else shifts)


def _follows_a_layer(data: Entry) -> bool:
    """Whether data is a layer's activated output, which has been rounded as much as a folded norm would round it.

    A raw feature, such as a year, may be far larger than its spread. Its mean must be subtracted before the product.
    """
    node = data.node
    while node.call and node.call.op.fusible and len(node.inputs) == 1:
        node = node.inputs[0].node
    return calls(node, prepared_layer)


def _with_batch_norm(layer: _Layer, plan: Plan, parameters: tuple[Entry, ...]) -> _Layer | None:
    if layer.eps is not None:
        return None
    data = plan.inputs[0]
    filter_axis = 1 if data.shape == layer.shape else data.ndim - 1
    if plan.call.attrs["axis"] % data.ndim != filter_axis or data.shape[filter_axis] != layer.shape[1]:
        return None
    attrs = plan.call.attrs
    return layer._replace(weights=layer.weights + parameters, eps=attrs["eps"], fix_gamma=attrs["fix_gamma"])
