"""Running a graph with its steps on the tape, where a backward pass can follow whatever path was taken."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from relight._autograd.anomalies import Detector
from relight._autograd.walk import ancestry, backpropagate
from relight._compiler.passes.simplify import order_effects
from relight._compiler.passes.specialize import specialize
from relight._compiler.runtime.watched import run_node
from relight._core.runtime import dispatch
from relight._core.runtime.array import Array
from relight._core.runtime.records import Record, Source
from relight._core.state.modes import state, switched
from relight._core.types.devices import Device
from relight._graph.graph import Entry, Graph
from relight._ops.internal.casts import copy


def run_stepwise(graph: Graph, inputs: Sequence[Array], device: Device, detector: Detector) -> list[Array]:
    """Run each node as a single call would, without fusion, so that a detector can name it."""
    typed, variables = specialize(graph, [array.spec for array in inputs], device, state.mode)
    written = {twin: node.origin for twin, node in zip(typed.nodes, graph.nodes, strict=True)}
    arrays = dict(zip(map(Entry, variables), inputs, strict=True))
    is_recorded = dispatch.is_recorded(inputs)
    for node in order_effects(typed).nodes:
        if node.plan:
            operands = [arrays[entry] for entry in node.inputs]
            with detector.inside(node.name, written[node]):
                results = run_node(node, operands)
            if is_recorded:
                dispatch.record(node.plan, operands, results, [array.tensor for array in operands + results])
            arrays.update(zip(node.outputs, results, strict=True))
    return [copy(arrays[output]) for output in typed.outputs]  # Outputs share memory with nothing.


def forward_on_tape(
    run: Callable[[Sequence[Array], Device], list[Array]],
    inputs: Sequence[Array],
    device: Device,
    wanted: Sequence[bool],
) -> tuple[list[Array], Callable[[Sequence[Array]], list[Any]]]:
    """Run on a tape of its own. Return the outputs, and what maps their gradients to the inputs'."""
    starts = [Record((), (array.spec,), wants) for array, wants in zip(inputs, wanted, strict=True)]
    marked = [Array(a.tensor, a.spec, (start, 0), a.storage) for a, start in zip(inputs, starts, strict=True)]
    with switched(recording=True):
        outputs = run(marked, device)
    return outputs, partial(_backward, dispatch.sources_of(outputs)[0], starts)


def _backward(outputs: Sequence[Source], starts: Sequence[Record], output_grads: Sequence[Array]) -> list[Any]:
    found = dict(backpropagate(ancestry(outputs), zip(outputs, output_grads, strict=True)))
    return [found.get(start) for start in starts]
