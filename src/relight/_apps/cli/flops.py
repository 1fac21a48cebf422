"""Floating-point operations, by the usual convention: two for each multiply-add of a product, and none for the rest."""

import math
from collections.abc import Callable, Mapping

from relight._core.ops.hooks import ask
from relight._core.types.shapes import Shape, is_known
from relight._core.types.specs import Facts
from relight._graph.graph import Entry, Node

_size = math.prod


def _of_contraction(inputs: list[Shape], out: Shape) -> int:
    """The operands have m k and k n elements and the result m n, whatever their axes."""
    return math.isqrt(_size(inputs[0]) * _size(inputs[1]) * _size(out))


def _of_stacks(inputs: list[Shape], out: Shape, attrs: Mapping[str, int]) -> int:
    axis = attrs.get("axis", -2) if attrs.get("transpose_a") else -1
    return _size(out) * inputs[0][axis]


#: Hooks that count multiply-adds, for groups of operators.
_COUNTERS: dict[str, Callable[..., int]] = {
    "FullyConnected Convolution Convolution_v1 _contrib_DeformableConvolution "
    "_contrib_quantized_conv _contrib_quantized_fully_connected _sg_mkldnn_conv _sg_mkldnn_fully_connected "
    "_contrib_ModulatedDeformableConvolution": lambda out, weight: _size(out) * _size(weight[1:]),
    "Deconvolution": lambda data, weight: _size(data) * _size(weight[1:]),
    "RNN": lambda data, parameters: _size(data[:2]) * _size(parameters),
    "dot _np_dot _npi_tensordot _npi_tensordot_int_axes": _of_contraction,
    "batch_dot _npi_matmul _linalg_gemm _linalg_gemm2": _of_stacks,
    "_contrib_interleaved_matmul_selfatt_qk": lambda inputs, out: out[-1] * _size(inputs[0]) // 3,
    "_contrib_interleaved_matmul_encdec_qk": lambda inputs, out: out[-1] * _size(inputs[0]),
    "_contrib_interleaved_matmul_selfatt_valatt _contrib_interleaved_matmul_encdec_valatt": lambda inputs, out: (
        _size(out) * inputs[1][-1]
    ),
    "_onnx_Conv _onnx_ConvInteger": lambda inputs, out: _size(out) * _size(inputs[1][1:]),
    "_onnx_ConvTranspose": lambda inputs: _size(inputs[0]) * _size(inputs[1][1:]),
    "_onnx_QLinearConv": lambda inputs, out: _size(out) * _size(inputs[3][1:]),
    "_onnx_Gemm": _of_contraction,
    "_onnx_MatMul _onnx_MatMulInteger _onnx_QLinearMatMul": lambda inputs, out: _size(out) * inputs[0][-1],
    "_onnx_RNN _onnx_GRU _onnx_LSTM": lambda inputs: _size(inputs[0][:2]) * (_size(inputs[1]) + _size(inputs[2])),
}
_BY_OPERATOR = {name: counter for names, counter in _COUNTERS.items() for name in names.split()}


def flops_of(node: Node, facts: Mapping[Entry, Facts]) -> int | None:
    """Return a node's count, or `None` if it depends on a shape that is not known."""
    counter = node.call and (node.call.op.registered or node.call.op.expansion) and _BY_OPERATOR.get(node.call.op.name)
    if not (node.call and counter):
        return 0
    out, *inputs = shapes = [facts[entry].shape for entry in (Entry(node), *node.inputs)]
    if not all(map(is_known, shapes)):
        return None
    named = dict(zip(node.call.inputs, inputs, strict=False))
    return 2 * ask(counter, named | {"inputs": inputs, "out": out, "attrs": node.call.attrs})
