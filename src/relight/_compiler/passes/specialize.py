"""Turning a symbol's graph into a typed one."""

from collections.abc import Mapping, Sequence

from relight._core.ops.plan import plan_for
from relight._core.state.modes import Mode
from relight._core.types.devices import Device
from relight._core.types.errors import MXNetError
from relight._core.types.specs import Facts, Spec
from relight._graph.expansion import expanded
from relight._graph.fused import unfused
from relight._graph.graph import Entry, Graph, Node
from relight._graph.inference import infer
from relight._ops.internal.casts import to_device


def specialize(graph: Graph, specs: Sequence[Spec], device: Device, mode: Mode) -> tuple[Graph, list[Node]]:
    """Return the typed graph, and the typed twin of each variable. What `device` can read counts as its own."""
    device = device.computing
    pairs = list(zip(graph.variables, specs, strict=True))
    graph = unfused(graph)
    twins = {
        variable: Node.placeholder(
            variable.name, spec._replace(device=device if spec.device.shares_memory_with(device) else None), mode
        )
        for variable, spec in pairs
    }
    try:
        # Going forwards is nearly always enough, and plans are cached, so repeated layers cost nothing.
        typed = _typed(graph, twins, device, mode, None)
    except MXNetError:
        facts = infer(graph, {variable: spec.as_facts() for variable, spec in pairs}, mode)
        typed = _typed(graph, twins, device, mode, facts)
    return typed, list(twins.values())


def _typed(
    graph: Graph, twins: Mapping[Node, Node], device: Device, mode: Mode, facts: Mapping[Entry, Facts] | None
) -> Graph:
    def plan(node: Node, inputs: tuple[Entry, ...]) -> list[Entry]:
        if node.call is None:
            return twins[node].outputs
        if node.call.op.expansion:
            try:
                return expanded(node, inputs, device, mode)
            except MXNetError as error:
                raise node.call.explain(error, [entry.spec.as_facts() for entry in inputs], node.name) from None
        expected = None if facts is None else tuple(facts[entry] for entry in node.outputs)
        specs = tuple(entry.spec for entry in inputs)
        # A `ctx` attribute says where the graph's writer ran, except in the copies that `place` adds.
        home = None if node.call.op is to_device else specs[0].device if specs else device
        typed = Node.planned(node.name, plan_for(node.call, specs, mode, home, expected), inputs)
        typed.origin = node.origin
        return typed.outputs

    return graph.rewrite(plan)
