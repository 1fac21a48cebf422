"""What can be told about a graph and its gradients without running them. The graph must not be dynamic."""

import contextlib
from collections.abc import Mapping, Sequence

from relight._autograd.symbolic import differentiate
from relight._compiler.passes.simplify import merge_duplicates, simplify
from relight._compiler.passes.specialize import specialize
from relight._compiler.runtime.memory import MemoryPlan
from relight._core.state.modes import state, switched
from relight._core.types.devices import Device
from relight._core.types.errors import UnsupportedError
from relight._core.types.specs import Spec, StorageType
from relight._graph.fused import unfused
from relight._graph.graph import Entry, Graph, Node
from relight._kernels.sparse.gradients import stays_dense
from relight._ops.elementwise.binary import add_n
from relight._ops.internal.casts import copy
from relight._ops.internal.elementwise_gradients import elementwise_backward
from relight._ops.tensor.storage import as_dense


def _differentiated(
    graph: Graph, specs: Mapping[Node, Spec], wanted: Sequence[Node], device: Device
) -> tuple[Graph, Sequence[Entry | None]]:
    """Return the typed graph for training, and the gradients if output gradients are stored as the outputs are."""
    with switched(recording=False, training=True):
        typed, twins = specialize(graph, [specs[variable] for variable in graph.variables], device, state.mode)
        twin_of = dict(zip(graph.variables, twins, strict=True))
        seeds = [Entry(Node.placeholder("output gradient", output.spec)) for output in typed.outputs]
        with contextlib.suppress(UnsupportedError):  # A missing gradient matters only to a backward pass.
            return typed, differentiate(typed, seeds, [twin_of[variable] for variable in wanted])
    return typed, [None] * len(wanted)


def _stands_for_dense(gradient: Entry) -> bool:
    """Whether a gradient, or a term or a factor of it, is sparse only to save work. Its optimizer must not be lazy."""
    pending, seen = [gradient], {gradient.node}
    while pending:
        node = pending.pop().node
        if node.call is None:
            continue
        if node.call.op is as_dense:
            return True
        # Any other operator, such as a product, chooses the stored entries afresh.
        if node.call.op.elementwise or node.call.op in (elementwise_backward, add_n, copy):
            inputs = [entry for entry in node.inputs if entry.spec.stype != "default" and entry.node not in seen]
            seen.update(entry.node for entry in inputs)
            pending += inputs
    return False


def _is_all_dense(graph: Graph, specs: Mapping[Node, Spec]) -> bool:
    """Whether nothing sparse can arise, which is much quicker to tell than the gradients are to build."""
    calls = {(node.call, len(node.inputs)) for node in graph.nodes if node.call}
    return all(spec.stype == "default" for spec in specs.values()) and all(stays_dense(*each) for each in calls)


def gradient_storage(
    graph: Graph, specs: Mapping[Node, Spec], wanted: Sequence[Node], device: Device
) -> dict[Node, StorageType]:
    """Return the storage type of each wanted variable's gradient buffer. A dynamic graph gets dense ones."""
    if not wanted or graph.is_dynamic or _is_all_dense(graph, specs):
        return dict.fromkeys(wanted, "default")

    def storage(variable: Spec, gradient: Entry | None) -> StorageType:
        if gradient is None:
            return variable.stype
        return "default" if _stands_for_dense(gradient) else gradient.spec.stype

    _, gradients = _differentiated(graph, specs, wanted, device)
    return {node: storage(specs[node], gradient) for node, gradient in zip(wanted, gradients, strict=True)}


def peak_bytes(graph: Graph, specs: Mapping[Node, Spec], wanted: Sequence[Node], device: Device) -> int:
    """Return the most that the dense values of a forward and a backward pass take at once, before any fusion."""
    typed, gradients = _differentiated(graph, specs, wanted, device)
    whole = merge_duplicates(simplify(Graph([*typed.outputs, *filter(None, gradients)])))
    memory, live, peak = MemoryPlan(whole), 0, 0

    def size(entry: Entry) -> int:
        counts = not entry.node.is_variable and entry.spec.stype == "default"
        return entry.spec.nbytes if counts else 0

    for node in whole.nodes:
        live += sum(map(size, node.outputs))
        reused = memory.reusable_input(node)
        peak = max(peak, live - (size(reused) if reused else 0))
        live -= sum(map(size, memory.dying_at(node)))
    return peak


def without_duplicates(graph: Graph, specs: Mapping[Node, Spec], device: Device) -> Graph:
    """Return a symbol's graph with the expressions merged that training computes only once."""
    graph = unfused(graph)
    typed, _ = _differentiated(graph, specs, [], device)
    for twin, node in zip(typed.nodes, graph.nodes, strict=True):
        twin.text = node.text
    typed = merge_duplicates(typed) if state.mode.merging else typed
    merged = typed.rewrite(lambda node, inputs: Node(node.name, node.call, inputs, node.text).outputs)
    outputs: list[Entry] = []
    for output in merged.outputs:  # Outputs never share memory.
        outputs.append(
            Entry(Node(f"{output.name}_copy{len(outputs)}", copy.bind(), [output])) if output in outputs else output
        )
    return Graph(outputs)
