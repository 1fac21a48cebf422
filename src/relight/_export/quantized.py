"""Quantised graphs in ONNX's QDQ form: float32 layers between conversions, which a runtime joins into integer kernels.

All activations become uint8, with a zero point of 128 for int8, since ONNX Runtime joins only like with like.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from relight._compiler.runtime.staged import compile_graph
from relight._core.ops.attributes import Attribute
from relight._core.ops.call import Call
from relight._core.ops.operator import op
from relight._core.runtime.array import Array
from relight._core.state.modes import Mode, switched
from relight._core.types.devices import CPU
from relight._core.types.dtypes import float32, int8, int32, uint8
from relight._core.types.errors import UnsupportedError
from relight._core.types.specs import same_shape
from relight._export.lowerings import lowering
from relight._graph.fused import FusedCall
from relight._graph.graph import Entry, Graph, Node
from relight._graph.inference import infer
from relight._ops.elementwise.binary import broadcast_add
from relight._ops.elementwise.unary import clip
from relight._ops.internal.casts import copy
from relight._ops.linalg.products import fully_connected
from relight._ops.nn.convolution import convolution
from relight._ops.numpy.products import np_matmul
from relight._ops.quantized.canonical import BYTES, saturate
from relight._ops.quantized.composite import call_like
from relight._ops.quantized.conversions import dequantize, quantize_v2, requantize
from relight._ops.quantized.fused import Steps, quantize_filters
from relight._ops.quantized.ranges import LEVELS, reach_of, scale_for
from relight._ops.tensor.indexing import embedding
from relight._quantization.converting import COUNTERPARTS, LAYER_RANGE, Range
from relight._quantization.folding import fixed_ranges

_FLOAT_FORMS = {quantized: plain for plain, (quantized, _) in COUNTERPARTS.items()}
_FLOAT_FORMS |= dict.fromkeys([quantize_v2, requantize, dequantize], copy)
_CONVERSION: dict[str, Any] = {"internal": True, "no_gradient": True, "shape": lambda data, out: same_shape(data, out)}


@op("_quantize_linear", dtype=lambda out: out.has_dtype(uint8), **_CONVERSION)
def quantize_linear(data: Tensor, step: Tensor, zero: Tensor) -> Tensor:
    """Count the steps from a zero point."""
    return saturate.kernel((data / step).round() + zero, dtype=uint8)


@op("_dequantize_linear", dtype=lambda out: out.has_dtype(float32), **_CONVERSION)
def dequantize_linear(data: Tensor, step: Tensor, zero: Tensor, *, axis: int = 0) -> Tensor:
    """Undo `quantize_linear`. There may be a step and a zero point for each index of an axis."""
    shape = (-1, *[1] * (data.ndim - axis - 1)) if step.ndim else ()
    return (data.float() - zero.reshape(shape)) * step.reshape(shape)


@lowering("_quantize_linear", target="onnx")
def _(data: Tensor, step: Tensor, zero: Tensor) -> Tensor:
    return torch.onnx.ops.symbolic("QuantizeLinear", [data, step, zero], dtype=torch.uint8, shape=data.shape)


@lowering("_dequantize_linear", target="onnx")
def _(data: Tensor, step: Tensor, zero: Tensor, *, axis: int) -> Tensor:
    inputs = [data, step, zero]
    return torch.onnx.ops.symbolic("DequantizeLinear", inputs, {"axis": axis}, dtype=torch.float32, shape=data.shape)


def _is_quantized(node: Node) -> bool:
    return isinstance(node.call, FusedCall) or (node.call is not None and node.call.op in _FLOAT_FORMS)


def in_qdq_form(graph: Graph, weights: Mapping[str, Array], mode: Mode) -> tuple[Graph, Mapping[str, Array]]:
    """Return a graph without MXNet's quantised operators, and its weights. It must have no float32 fused nodes."""
    if not any(map(_is_quantized, graph.nodes)):
        return graph, weights
    rewriter = _Rewriter(graph, weights, mode)
    return graph.rewrite(rewriter.replace), rewriter.weights


class _Grid(NamedTuple):
    """The real numbers that 256 integers stand for."""

    step: float
    zero: int

    @classmethod
    def over(cls, bounds: Range) -> "_Grid":
        low, high = min(bounds[0], 0), max(bounds[1], 0)
        step = 1 / scale_for(255, high - low)
        return cls(step, round(-low / step))

    @property
    def bounds(self) -> Range:
        return -self.zero * self.step, (255 - self.zero) * self.step


class _Rewriter:
    """Replaces each quantised node by float32 calls whose output has the real values of its integers."""

    def __init__(self, graph: Graph, weights: Mapping[str, Array], mode: Mode) -> None:
        self._graph, self._mode, self.weights = graph, mode, dict(weights)
        self._names = {variable.name for variable in graph.variables}
        known = {node: weights[node.name].spec.as_facts() for node in graph.variables if node.name in weights}
        self._facts = infer(graph, known, mode, ["dtype"])
        self._grids: dict[Node, _Grid] = {}
        for node, bounds in fixed_ranges(graph).items():
            if (dtype := self._facts[node.output()].dtype) in BYTES:
                self._grids[node] = _Grid(1 / scale_for(LEVELS[dtype], reach_of(*bounds)), 128 * (dtype is int8))
        #: The nodes that depend on weights alone.
        self._fixed = set(known)
        for node in graph.nodes:
            if node.call and self._fixed.issuperset(entry.node for entry in node.inputs):
                self._fixed.add(node)

    def replace(self, node: Node, inputs: tuple[Entry, ...]) -> list[Entry] | None:
        """Be the function of `Graph.rewrite`."""
        call = node.call
        if call is None or not _is_quantized(node) or (node in self._fixed and node not in self._grids):
            return None
        dtype = self._facts[node.output()].dtype
        readers = [reader for entry in node.outputs for reader in self._graph.readers.get(entry, ())]
        if dtype is not float32 and not all(reader and _is_quantized(reader) for reader in readers):
            raise _refusal(node, "its integers are read as they are. Only a model that dequantises them converts.")
        if call.op is quantize_v2 and self._facts[node.inputs[0]].dtype is not float32:
            raise _refusal(node, "its input has 8 bits already, and only a model of float32 inputs converts.")
        plain = _FLOAT_FORMS.get(call.op)
        if dtype in BYTES and node not in self._grids and plain is not embedding:
            raise _refusal(node, "its range depends on the data. Calibrate the model.")
        if isinstance(call, FusedCall):
            real = self._fused(node, call.attrs["steps"], inputs)
        elif plain in (convolution, fully_connected):
            real = self._stored_layer(node, call_like(plain, call), inputs[0])
        elif plain is embedding:
            table = self._constant(f"{node.name}_weight", *self._stored(node, 1, 2))
            real = Node(node.name, call_like(plain, call), [inputs[0], table]).output()
        else:
            assert plain is not None
            count = len(inputs) // 3 if plain.variadic else len(plain.inputs)
            for at in range(min(count, 2) if plain.state == () and call.op is not quantize_v2 else 0):
                self._check_source(node, at)
            real = Node(node.name, call_like(plain, call), inputs[:count]).output()
        return [self._rounded(real, node.name, self._grids[node]) if node in self._grids else real] * 3

    def _check_source(self, node: Node, position: int) -> None:
        source = node.inputs[position].node
        if not _is_quantized(source) or (source in self._fixed and source not in self._grids):
            raise _refusal(node, "its integers do not come from a calibrated quantize_v2.")

    def _fused(self, node: Node, steps: Steps, inputs: Sequence[Entry]) -> Entry:
        assert node.call is not None and steps.layer is not None
        self._check_source(node, 0)
        if steps.layer.op not in (convolution, fully_connected):
            return Node(node.name, steps.layer, inputs[: steps.count]).output()
        if "min_weight" in node.call.inputs:
            real = self._stored_layer(node, steps.layer, inputs[0])
        else:
            norm, grid = steps.norm.attrs if steps.norm else {}, self._grids.get(node.inputs[0].node)
            filters, scales, bias, _ = quantize_filters.kernel(
                *self._evaluated(node, node.inputs[1 : steps.count - bool(steps.sum)]),
                has_bias=steps.has_bias,
                eps=norm.get("eps"),
                fix_gamma=norm.get("fix_gamma", False),
                by_filter=True,
                data_scale=grid and 1 / grid.step,
            )
            real = self._layer(node, steps.layer, inputs[0], filters, 1 / scales, bias)
        if grid := self._inner_grid(node, steps):
            real = self._rounded(real, f"{node.name}_layer", grid)
        for step in filter(None, (steps.before_sum, steps.sum, steps.activation)):
            residual = [inputs[steps.count - 1]] if step is steps.sum else []
            real = Node(node.name, step, [real, *residual]).output()
        return real

    def _inner_grid(self, node: Node, steps: Steps) -> _Grid | None:
        """A runtime's integer layer ends in a conversion, so one is needed before a sum, and most activations."""
        last = steps.activation
        only_clamps = last is None or last.op is clip or last.attrs.get("act_type") == "relu"
        if only_clamps and not steps.sum:
            return None
        if LAYER_RANGE in node.text:
            ends = Attribute.from_annotation(LAYER_RANGE, tuple[float, ...], ()).parse(node.text[LAYER_RANGE])
            return _Grid.over((min(ends, default=0), max(ends, default=0)))
        total, residual = self._grids.get(node), self._grids.get(node.inputs[steps.count - 1].node)
        if not (only_clamps and total and residual) or steps.before_sum:
            return None
        # Whatever lies outside these bounds gives a sum that saturates.
        return _Grid.over((total.bounds[0] - residual.bounds[1], total.bounds[1] - residual.bounds[0]))

    def _stored_layer(self, node: Node, layer: Call, data: Entry) -> Entry:
        """Convert a layer whose weight and bias are int8. Their ranges follow that of the data."""
        self._check_source(node, 0)
        count = len(layer.inputs)
        filters, step = self._stored(node, 1, count + 2)
        bias = torch.mul(*self._stored(node, 2, count + 4)) if count == 3 else torch.zeros(len(filters))
        return self._layer(node, layer, data, filters, step.expand(len(filters)), bias)

    def _stored(self, node: Node, position: int, range_position: int) -> tuple[Tensor, Tensor]:
        """Return one of a node's int8 inputs, and its step."""
        ends = node.inputs[range_position : range_position + 2]
        integers, low, high = self._evaluated(node, [node.inputs[position], *ends])
        return integers, torch.tensor(1 / scale_for(LEVELS[int8], reach_of(float(low), float(high))))

    def _layer(self, node: Node, layer: Call, data: Entry, filters: Tensor, steps: Tensor, bias: Tensor) -> Entry:
        name = node.name
        if layer.op is fully_connected and not layer.attrs["flatten"]:  # It would be a product by a transposed weight.
            weight = self._constant(f"{name}_weight", filters.T, steps, axis=1)
            product = Node(name, np_matmul.bare, [data, weight]).output()
            return Node(name, broadcast_add.bare, [product, self._variable(f"{name}_bias", bias)]).output()
        if grid := self._grids.get(node.inputs[0].node):
            whole = saturate.kernel(bias / (steps * grid.step), dtype=int32)
            offsets = self._constant(f"{name}_bias", whole, steps * grid.step)
        else:
            offsets = self._variable(f"{name}_bias", bias)
        call = layer.op.bind(**layer.attrs | {"no_bias": False})
        return Node(name, call, [data, self._constant(f"{name}_weight", filters, steps), offsets]).output()

    def _rounded(self, real: Entry, name: str, grid: _Grid) -> Entry:
        step = self._variable(f"{name}_step", torch.tensor(grid.step))
        zero = self._variable(f"{name}_zero", torch.tensor(grid.zero, dtype=torch.uint8))
        integers = Node(name, quantize_linear.bare, [real, step, zero]).output()
        return Node(name, dequantize_linear.bare, [integers, step, zero]).output()

    def _constant(self, name: str, integers: Tensor, steps: Tensor, axis: int = 0) -> Entry:
        parts = {name: integers, f"{name}_step": steps, f"{name}_zero": torch.zeros_like(steps, dtype=integers.dtype)}
        return Node(name, dequantize_linear.bind(axis=axis), map(self._variable, parts, parts.values())).output()

    def _variable(self, name: str, tensor: Tensor) -> Entry:
        while name in self._names:
            name += "_"
        self._names.add(name)
        self.weights[name] = Array.wrap(tensor.contiguous())
        return Node(name).output()

    def _evaluated(self, node: Node, entries: Sequence[Entry]) -> list[Tensor]:
        if not self._fixed.issuperset(entry.node for entry in entries):
            raise _refusal(node, "its weights depend on the model's inputs.")
        graph = Graph(entries)
        with switched(recording=False, training=False, np_shape=self._mode.np_shape):
            found = compile_graph(graph)([self.weights[variable.name] for variable in graph.variables], CPU)
        return [array.tensor for array in found]


def _refusal(node: Node, reason: str) -> UnsupportedError:
    return UnsupportedError(f"cannot convert the quantised layer {node.name!r}: {reason}")
