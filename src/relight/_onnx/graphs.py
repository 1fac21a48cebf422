"""Making a graph of an ONNX model's nodes."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from relight._core.ops.attributes import to_text
from relight._core.runtime.array import Array
from relight._core.types.devices import CPU, Device
from relight._core.types.errors import ArgumentError, FormatError
from relight._graph.build import make_node
from relight._graph.graph import Entry, Graph, Node
from relight._onnx.constants import MAX_FOLDED, MAX_SETTING
from relight._onnx.operations import Operation, constant_operation
from relight._onnx.operators import find_operator, name_of, reads_signs, text_of
from relight._onnx.rule import RULES
from relight._onnx.types import held, holder_of

#: Attention masks shut a position out with this, or with anything lower. No learned weight is so low.
_MASKED = -1e4
_LONGEST_NAME = 1024  # A symbol's file could hold no node with a much longer one.


def find_weights(
    operations: Sequence[Operation], stored: Mapping[str, np.ndarray[Any, Any]], initializers: Iterable[str]
) -> dict[str, bool]:
    """Return the float initializers that have axes and are computed with, and whether each is to be trained.

    Running statistics are not, nor are masks, since decaying or squaring those would give NaN.
    """
    norms = [each for each in operations if each.op_type == "BatchNormalization"]
    statistics = {name for each in norms for name in each.inputs[3:]}
    operands = {name for each in operations for name in each.inputs}.difference(_settings(operations, stored))
    return {
        name: name not in statistics and bool(values.min(initial=0) > _MASKED and values.max(initial=0) < np.inf)
        for name in initializers
        if (values := stored[name]).dtype.kind == "f" and values.ndim and name in operands
    }


def import_graph(
    operations: Sequence[Operation],
    stored: Mapping[str, np.ndarray[Any, Any]],
    variables: Iterable[Node],
    outputs: Sequence[str],
    device: Device = CPU,
) -> tuple[Graph, dict[str, Array]]:
    """Return the graph that computes some values from the variables and from the stored values.

    A stored value that is small, or that a setting follows from, becomes part of the graph. Any other is a variable,
    whose array is returned too.
    """
    entries = {variable.name: Entry(variable) for variable in variables}
    stored = {name: values for name, values in stored.items() if name not in entries}
    operations = needed_for(operations, outputs)
    read = {*outputs, *(name for each in operations for name in each.inputs)}
    settings, constants, arrays = _settings(operations, stored), [], {}
    for name, values in stored.items():
        if name in read and (name in settings or values.size <= MAX_FOLDED):
            constants.append(constant_operation(name, values))
        elif name in read:
            entries[name], arrays[name] = (
                Entry(variable_for(name, values.dtype.name, values.shape, False)),
                held(values, device),
            )
    return graph_of([*constants, *operations], entries, outputs), arrays


def variable_for(name: str, type: str, axes: Sequence[int | str] | None, is_trained: bool = True) -> Node:
    """Return a variable that is annotated with what is known of it."""
    text = {"__dtype__": str(holder_of(type).code)} if type else {}
    if axes is not None:
        text["__shape__"] = to_text(tuple(-1 if isinstance(size, str) else size for size in axes))
    return Node(name, text=text if is_trained else text | {"__lr_mult__": "0.0", "__wd_mult__": "0.0"})


def needed_for(operations: Sequence[Operation], names: Iterable[str]) -> list[Operation]:
    """Return the nodes that some values depend on, in their order."""
    wanted, found = set(filter(None, names)), []
    for operation in reversed(operations):
        if not wanted.isdisjoint(operation.outputs):
            wanted.update(filter(None, operation.inputs))
            found.append(operation)
    return found[::-1]


def graph_of(operations: Sequence[Operation], given: Mapping[str, Entry], outputs: Sequence[str]) -> Graph:
    """Return the graph of some nodes. One that gives an output is named after that."""
    entries, taken, settled, wanted = dict(given), set(given), set[str](), set(outputs)
    for operation in operations:
        if missing := [name for name in operation.inputs if name and name not in entries]:
            raise FormatError(
                f"{operation.op_type} (node {operation.name!r}) reads {missing[0]!r}, which nothing gives."
            )
        name = next(filter(wanted.__contains__, operation.outputs), operation.name)[:_LONGEST_NAME]
        while name in taken:
            name += f"_{len(taken)}"
        taken.add(name)
        op = find_operator(name_of(operation.op_type, _is_dynamic(operation, settled)))
        node = make_node(op, name, text_of(operation), [entries[each] for each in operation.inputs if each])
        entries.update(zip(filter(None, operation.outputs), node.outputs, strict=True))
        _settle(operation, settled)
    if unknown := [name for name in outputs if name not in entries]:
        raise ArgumentError(f"the layers that are run give no value named {unknown[0]!r}.")
    return Graph(entries[name] for name in outputs)


def _settle(operation: Operation, settled: set[str]) -> None:
    """Add a node's outputs to the values that are known when the graph is specialised, if they are such."""
    source = RULES[operation.op_type].follows_from
    is_known = source == "shapes" or (source == "values" and settled.issuperset(filter(None, operation.inputs)))
    if is_known and not _is_dynamic(operation, settled):
        settled.update(operation.outputs)


def _is_dynamic(operation: Operation, settled: set[str]) -> bool:
    rule = RULES[operation.op_type]
    if rule.dynamic or reads_signs(operation) or not settled.issuperset(_own_settings(operation)):
        return True
    if operation.op_type != "If":
        return False
    # Its condition is known, so one branch can take its place, unless something in that is dynamic.
    for body in operation.attributes.values():
        inside = settled.intersection(body.captured)
        for each in body.operations:
            if _is_dynamic(each, inside):
                return True
            _settle(each, inside)
    return False


def _own_settings(operation: Operation) -> list[str]:
    is_setting = RULES[operation.op_type].is_setting
    return [name for at, name in enumerate(operation.inputs) if name and is_setting(at)]


def _settings(operations: Sequence[Operation], stored: Mapping[str, np.ndarray[Any, Any]]) -> Collection[str]:
    """Return the values from which, together with shapes, some node's setting follows."""
    settled = {name for name, values in stored.items() if values.size <= MAX_SETTING}
    for operation in operations:
        _settle(operation, settled)
    found: set[str] = set()
    for operation in reversed(operations):
        found.update(settled.intersection(_own_settings(operation)))
        if not found.isdisjoint(operation.outputs) and RULES[operation.op_type].follows_from == "values":
            found.update(filter(None, operation.inputs))
    return found
