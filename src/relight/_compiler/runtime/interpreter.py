"""Running a typed graph node by node, as single calls would run: unfused, and on the tape if that is on."""

from collections.abc import Mapping, Sequence
from typing import Any

from relight._core.runtime import dispatch
from relight._core.runtime.array import Array, tensor_of
from relight._core.runtime.execution import execute
from relight._core.system import torch_modes
from relight._graph.graph import Entry, Graph, Node


@torch_modes.excluded
def interpret(
    graph: Graph, inputs: Mapping[Node, Array], draws: Mapping[Node, Sequence[Any]] | None = None
) -> list[Array]:
    """Return the graph's outputs, which may share memory with its inputs and with each other.

    With `draws`, it repeats a pass that has run: those are the results of its random nodes, and no state is updated.
    """
    arrays = {Entry(variable): array for variable, array in inputs.items()}
    is_recorded = dispatch.is_recorded(list(inputs.values()))
    for node in graph.nodes:
        if (plan := node.plan) is None:
            continue
        operands = [arrays[entry] for entry in node.inputs]
        tensors = list(map(tensor_of, operands))
        for at in plan.writes:
            if draws is None:
                operands[at].mark_written()
            else:
                tensors[at] = tensors[at].clone()
        if draws is not None and plan.is_random:
            results = draws[node]
        else:
            results = execute(plan, tensors, node) if plan.many else [execute(plan, tensors, node)]
        outputs = [Array(result.contiguous(), spec) for result, spec in zip(results, node.specs, strict=True)]
        if is_recorded:
            dispatch.record(plan, operands, outputs, [*tensors, *map(tensor_of, outputs)], node)
        arrays.update(zip(node.outputs, outputs, strict=True))
    return [arrays[output] for output in graph.outputs]
