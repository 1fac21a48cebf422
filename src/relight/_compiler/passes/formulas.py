"""Finding layers that are spelled out in arithmetic, as in ONNX files. Their operators have the same gradients."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from relight._compiler.passes.matching import calls
from relight._core.ops.operator import Op
from relight._core.ops.registry import get
from relight._graph.graph import Entry, Graph, Node
from relight._ops.elementwise.activations import leaky_relu
from relight._ops.elementwise.binary import broadcast_add, broadcast_mul, broadcast_sub
from relight._ops.elementwise.unary import erf, sqrt, square
from relight._ops.linalg.products import fully_connected
from relight._ops.nn.normalization import layer_norm
from relight._ops.numpy.reductions import np_mean

_PLUS, _TIMES, _OVER, _QUOTIENT = map(get, ("_plus_scalar", "_mul_scalar", "_div_scalar", "broadcast_div"))


def find_formulas(graph: Graph) -> Graph:
    """Make one call of each dense layer with its bias, each layer norm and each GELU."""
    matcher = _Matcher(graph)
    finders: dict[Op, Sequence[Callable[[Node], Entry | None]]] = {
        broadcast_add: (matcher.dense_layer, matcher.layer_norm),
        broadcast_mul: (matcher.gelu,),
        _TIMES: (matcher.gelu,),
    }

    def replace(node: Node, inputs: tuple[Entry, ...]) -> list[Entry] | None:
        matcher.became.update(zip(node.inputs, inputs, strict=True))
        is_candidate = node.plan and node.plan.is_dense and node.specs[0].dtype.is_float
        for find in finders.get(node.call.op, ()) if node.call and is_candidate else ():
            if found := find(node):
                found.node.name, found.node.origin = node.name, node.origin
                return [found]
        return None

    return graph.rewrite(replace) if any(node.call and node.call.op in finders for node in graph.nodes) else graph


class _Matcher:
    """Each public method is given the last node of a formula, and returns what is to stand for it, if it is one."""

    def __init__(self, graph: Graph) -> None:
        self._readers = graph.readers
        self.became: dict[Entry, Entry] = {}

    def _inputs(self, entry: Entry | None, operator: Op, count: int = 1, readers: int = 1) -> Sequence[Any]:
        """Return the inputs of the call that made an entry, or `None`s if it is another call or has more readers."""
        is_match = entry and calls(entry.node, operator) and len(self._readers[entry]) == readers
        return entry.node.inputs if entry and is_match else [None] * count

    def _operand(self, entry: Entry | None, operator: Op, number: float) -> Any:
        """Return the input of a call with a number, if that is this one as nearly as float32 has it."""
        (x,) = self._inputs(entry, operator)
        given = entry.node.call.attrs["scalar"] if x and entry and entry.node.call else None
        return x if type(given) in (int, float) and math.isclose(given or 0, number, rel_tol=1e-7) else None

    def dense_layer(self, last: Node) -> Entry | None:
        """Match a dense layer without a bias, plus a vector."""
        for product, bias in last.inputs, last.inputs[::-1]:
            data, *weights = self._inputs(product, fully_connected)
            if product.node.call and len(weights) == 1 and bias.node.is_variable and bias.shape == product.shape[-1:]:
                operands = [self.became[each] for each in (data, *weights, bias)]
                return fully_connected(*operands, **product.node.call.attrs | {"no_bias": False})
        return None

    def layer_norm(self, last: Node) -> Entry | None:
        """Match `d / sqrt(mean(d ** 2) + eps) * gamma + beta`, where `d` is `x - mean(x)` along the last axis."""
        scaled, beta = last.inputs
        quotient, gamma = self._inputs(scaled, broadcast_mul, 2)
        centred, deviation = self._inputs(quotient, _QUOTIENT, 2)
        (shifted,) = self._inputs(deviation, sqrt)
        (variance,) = self._inputs(shifted, _PLUS)
        x, mean = self._inputs(centred, broadcast_sub, 2, readers=2)
        if not x or self._averaged(mean) is not x or self._inputs(self._averaged(variance), square)[0] is not centred:
            return None
        if not (gamma.shape == beta.shape == x.shape[-1:] and x.spec.size):
            return None
        return layer_norm(*[self.became[each] for each in (x, gamma, beta)], eps=shifted.node.call.attrs["scalar"])

    def _averaged(self, entry: Any) -> Any:
        (terms,) = self._inputs(entry, np_mean)
        is_along_last = terms and entry.ndim == terms.ndim and entry.node.call.attrs["axis"] == (terms.ndim - 1,)
        return terms if is_along_last else None

    def gelu(self, last: Node) -> Entry | None:
        """Match `x * (erf(x / sqrt(2)) + 1) * 0.5`, where the half may multiply either factor instead."""
        if last.specs[0].dtype.name == "float64" or not last.call:  # Its root of 2 may have fewer digits than it needs.
            return None
        if last.call.op is _TIMES:
            pairs = [self._inputs(last.inputs[0], broadcast_mul, 2)] if last.call.attrs["scalar"] == 0.5 else []
        else:
            pairs = [(self._operand(a, _TIMES, 0.5), b) for a, b in (last.inputs, last.inputs[::-1])]
        for x, gate in (order for pair in pairs for order in (pair, pair[::-1])):
            (scaled,) = self._inputs(self._operand(gate, _PLUS, 1), erf)
            if x and x in (self._operand(scaled, _OVER, math.sqrt(2)), self._operand(scaled, _TIMES, math.sqrt(0.5))):
                return leaky_relu(self.became[x], act_type="gelu")[0]
        return None
