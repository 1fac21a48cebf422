"""Branches and loops. Each body is compiled once. A branch that shapes alone choose takes its node's place."""

import itertools
from collections.abc import Sequence
from typing import Any

from relight._compiler.runtime.staged import compile_graph
from relight._core.ops.value import Value
from relight._core.runtime.array import Array
from relight._core.types import dtypes
from relight._core.types.errors import ShapeError
from relight._core.types.shapes import normalize_axis
from relight._graph.graph import Entry, Node
from relight._onnx.constants import constant, full, read
from relight._onnx.graphs import graph_of, needed_for
from relight._onnx.operations import Body
from relight._onnx.operators import expand
from relight._onnx.rule import Context, Ints, imports, single
from relight._onnx.rules.shapes import cut, joined
from relight._onnx.types import holder_of
from relight._ops.internal.casts import reshaped


def _run(body: Body, inputs: Sequence[Value], node: Context) -> list[Any]:
    """Return a body's outputs, given its own inputs followed by the values that it captures."""
    values: dict[str, Any] = dict(zip([*body.inputs, *body.captured], inputs, strict=True))
    if isinstance(node.anchor, Array):
        if "compiled" not in body.cache:
            variables = {name: Entry(Node(name)) for name in values}
            body.cache["compiled"] = compile_graph(graph_of(body.operations, variables, body.outputs))
        compiled = body.cache["compiled"]
        return compiled([values[variable.name] for variable in compiled.graph.variables], node.anchor.spec.device)
    for operation in needed_for(body.operations, body.outputs):
        found = expand(operation, [values[name] for name in operation.inputs if name], node.anchor, node.training)
        values.update(zip(filter(None, operation.outputs), found, strict=True))
    return [values[name] for name in body.outputs]


@imports("If", outputs=None, follows_from="neither")
def _branch(condition: Any, *captured: Value, then_branch: Body, else_branch: Body, node: Context) -> list[Value]:
    return _run(then_branch if single(condition) else else_branch, captured, node)


def _stack(rows: Sequence[Value], axis: int, type: str, node: Context) -> Value:
    """Return the outputs of the steps as one. After no step, nothing says what shape they would have had."""
    if not rows:
        return full(node.anchor, (0,), 0, holder_of(type))
    axis = normalize_axis(axis, rows[0].ndim + 1)
    return joined(*[reshaped(row, (*row.shape[:axis], 1, *row.shape[axis:])) for row in rows], axis=axis)


@imports("Loop", outputs=None, dynamic=True)
def _loop(most: Any = None, condition: Any = None, *inputs: Value, body: Body, node: Context) -> list[Value]:
    count, goes_on = len(body.inputs) - 2, condition is None or single(condition)
    states, captured, steps = list(inputs[:count]), inputs[count:], []
    for number in itertools.count() if most is None else range(single(most)):
        if not goes_on:
            break
        counters = constant(node.anchor, number, dtypes.int64), constant(node.anchor, True, dtypes.bool_)
        verdict, *found = _run(body, [*counters, *states, *captured], node)
        goes_on, states = condition is None or single(read(verdict)), found[:count]
        steps.append(found[count:])
    types = body.output_types[1 + count :]
    return states + [_stack([step[at] for step in steps], 0, type, node) for at, type in enumerate(types)]


@imports("Scan", outputs=None, dynamic=True)
def _scan(
    *inputs: Value,
    body: Body,
    num_scan_inputs: int,
    scan_input_axes: Ints | None = None,
    scan_input_directions: Ints | None = None,
    scan_output_axes: Ints | None = None,
    scan_output_directions: Ints | None = None,
    node: Context,
) -> list[Value]:
    count = len(body.inputs) - num_scan_inputs
    states, data, captured = list(inputs[:count]), inputs[count : len(body.inputs)], inputs[len(body.inputs) :]
    sequences = []
    for at, x in enumerate(data):
        axis = normalize_axis(scan_input_axes[at] if scan_input_axes else 0, x.ndim)
        rows = [
            reshaped(cut(x, axis, row, row + 1), x.shape[:axis] + x.shape[axis + 1 :]) for row in range(x.shape[axis])
        ]
        sequences.append(rows[::-1] if scan_input_directions and scan_input_directions[at] else rows)
    if len(lengths := set(map(len, sequences))) > 1:
        raise ShapeError(f"the inputs must have one length, but have the lengths {sorted(lengths)}.")
    steps = []
    for rows in zip(*sequences, strict=True):  # type: ignore[assignment]
        found = _run(body, [*states, *rows, *captured], node)
        states = found[:count]
        steps.append(found[count:])
    for at, type in enumerate(body.output_types[count:]):
        rows = [step[at] for step in steps][:: -1 if scan_output_directions and scan_output_directions[at] else 1]
        states.append(_stack(rows, scan_output_axes[at] if scan_output_axes else 0, type, node))
    return states
