"""Passes that remove work: algebra, and repeated expressions. They hold on every device."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from relight._compiler.passes.matching import calls, overwritten
from relight._core.ops.operator import Op
from relight._core.ops.plan import Plan
from relight._core.ops.registry import get
from relight._core.ops.rules import filled
from relight._core.types.shapes import broadcast_shapes
from relight._graph.graph import Entry, Graph, Node
from relight._ops.elementwise.binary import broadcast_mul, broadcast_shape
from relight._ops.elementwise.unary import negative
from relight._ops.internal.casts import amp_cast, amp_multicast, constant, np_broadcast_to, np_reshape, reshaped
from relight._ops.tensor.layout import axis_order, transpose

_Inputs = tuple[Entry, ...]
#: With these numbers they change no bit of a float. `x + 0` is not among them, since it loses the sign of a zero.
_NEUTRAL = {get("_mul_scalar"): 1, get("_div_scalar"): 1, get("_power_scalar"): 1}


def simplify(graph: Graph, for_gradient: bool = False) -> Graph:
    """Skip calls that hand on their input, such as dropout outside training or `x * 1`, and join changes of shape.

    Every value stays the same to the bit. A call that stops gradients stays if the graph is yet to be differentiated.
    """
    written = overwritten(graph)

    def simpler(node: Node, inputs: _Inputs) -> Sequence[Entry] | None:
        plan = node.plan
        if plan is None or (written and not written.isdisjoint(node.outputs)):
            return None  # The write would reach the call's input.
        operator = plan.call.op
        if operator is amp_multicast:  # It hands on those inputs that have its dtype already.
            pairs = zip(inputs, node.specs, strict=True)
            return [x if x.spec == spec else amp_cast(x, dtype=spec.dtype) for x, spec in pairs]
        if (operator.identity_when or operator in _NEUTRAL) and len(inputs) == 1 and _is_identity(plan):
            is_needed = (for_gradient and operator.no_gradient) or any(x in graph.readers for x in node.outputs[1:])
            return None if is_needed else [inputs[0]]
        rule = _RULES.get(operator) or (operator.fusible and _simpler_elementwise)
        return [result] if rule and plan.is_dense and (result := rule(graph, node, inputs)) else None

    return graph.rewrite(simpler)


def _is_identity(plan: Plan) -> bool:
    if (neutral := _NEUTRAL.get(plan.call.op)) is not None:
        return plan.call.attrs["scalar"] == neutral and plan.is_dense and plan.inputs[0].dtype is plan.outputs[0].dtype
    return plan.is_identity and plan.inputs[0] == plan.outputs[0]  # Otherwise it changes the storage type.


def _behind(entry: Entry, operator: Op) -> Entry | None:
    """Return the input of the call that made an entry, if that is a call of `operator`."""
    return entry.node.inputs[0] if calls(entry.node, operator) else None


def _simpler_reshape(graph: Graph, node: Node, inputs: _Inputs) -> Entry | None:
    source = _behind(inputs[0], np_reshape)
    return source and reshaped(source, node.specs[0].shape)


def _simpler_transpose(graph: Graph, node: Node, inputs: _Inputs) -> Entry | None:
    source, ndim = _behind(inputs[0], transpose), inputs[0].ndim
    if not (source and node.call and inputs[0].node.call):
        return None
    first, second = (axis_order(call.attrs["axes"], ndim) for call in (inputs[0].node.call, node.call))
    order = tuple([first[axis] for axis in second])
    return source if order == tuple(range(ndim)) else transpose(source, axes=order)


def _simpler_elementwise(graph: Graph, node: Node, inputs: _Inputs) -> Entry | None:
    assert node.plan is not None
    call, out = node.plan.call, node.specs[0]
    if call.op is negative and (source := _behind(inputs[0], negative)):
        return source
    if call.op.shape is broadcast_shape and inputs[0] is not inputs[1]:  # It broadcasts by itself.
        for this, other in inputs, inputs[::-1]:
            is_constant = this.node.call is not None and this.node.call.op is constant
            small = this if is_constant else _behind(this, np_broadcast_to)
            if small is None or broadcast_shapes(() if is_constant else small.shape, other.shape) != out.shape:
                continue
            if this.node.call and is_constant:
                if call.op is broadcast_mul and this.node.call.attrs["value"] == 1:
                    return other
                small = filled(this, this.spec._replace(shape=()), this.node.call.attrs["value"])
            return _like(node, [small if entry is this else entry for entry in inputs])
    # A change of shape comes last, which leaves the call beside the layer before it.
    sources = [_behind(entry, np_reshape) for entry in inputs]
    if not (all(sources) and len(node.specs) == 1 and node.plan.is_pure):
        return None
    for source, entry, written in zip(sources, inputs, node.inputs, strict=True):
        assert source is not None and sources[0] is not None
        is_alike = source.shape == sources[0].shape and entry.shape == out.shape
        if not is_alike or (len(inputs) == 1 and len(graph.readers[written]) > 1):
            return None
    return reshaped(_like(node, sources), out.shape)


def _like(node: Node, inputs: Sequence[Any]) -> Entry:
    """Make a node's call on other inputs."""
    result: Entry = inputs[0].apply(node.call, inputs)[0]
    result.node.name, result.node.origin = node.name, node.origin
    return result


_RULES: dict[Op, Callable[[Graph, Node, _Inputs], Entry | None]] = {
    np_reshape: _simpler_reshape,
    transpose: _simpler_transpose,
}


def merge_duplicates(graph: Graph) -> Graph:
    """Compute each repeated expression once.

    Only pure calls merge: two random draws must differ, an update of state must run as often as it
    was written, and two readings of state may fall on either side of an update.
    """
    first: dict[Hashable, Node] = {}
    states = graph.state_variables

    def merge(node: Node, inputs: tuple[Entry, ...]) -> list[Entry] | None:
        if not (node.plan and node.plan.is_pure) or (states and not states.isdisjoint([x.node for x in inputs])):
            return None
        if (twin := first.get((node.plan, inputs))) is None:
            twin = first[node.plan, inputs] = node if inputs == node.inputs else node.with_inputs(inputs)
        return None if twin is node else twin.outputs

    return graph.rewrite(merge)
