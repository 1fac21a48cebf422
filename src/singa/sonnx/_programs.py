"""The engine's graphs for an imported model: one for each choice of inputs, outputs and mode."""

from collections.abc import Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import onnx
from numpy.typing import NDArray

from relight._engine import ArgumentError, Array, Compiled, Node, compile_graph, devices
from relight._engine.onnx import NodeReader, Operation, import_graph, needed_for

#: SINGA's layers and losses have no doubles, truth values or bytes. An int64 stays, since it may not fit an int32.
_FOR_SINGA = {"float64": "float32", "bool": "int32", "int8": "int32", "uint8": "int32"}


class Request(NamedTuple):
    """What a run asks for."""

    #: Each value that is given, and the type from which it must first be cast, if any.
    given: tuple[tuple[str, str], ...]
    wanted: tuple[str, ...]
    #: Whether the results are to be Tensors.
    for_singa: bool
    training: bool
    device: devices.Device


class Program(NamedTuple):
    """A compiled graph. After the wanted values, it returns a new one for each of the `updated` statistics."""

    compiled: Compiled
    #: For each variable, the name of an input or a state, or else a constant.
    variables: list[str | Array]
    updated: list[str]
    is_random: bool


class Programs:
    """A model's nodes as the engine reads them, and the programs that have been made of them."""

    def __init__(
        self,
        nodes: Sequence[onnx.NodeProto],
        opset: int,
        types: Mapping[str, str],
        constants: Mapping[str, NDArray[Any]],
        fixed: Mapping[str, NDArray[Any]],
    ) -> None:
        """`types` are those of the inputs and the stored values. The constants that are `fixed` cannot be given."""
        reader = NodeReader(types, fixed)
        self.operations = reader.read(nodes, opset)
        #: The type of every value.
        self.types = reader.types
        self.stored = {**constants, **reader.stored}
        self.get = lru_cache(16)(partial(_program, self.operations, self.types, self.stored))


def _cast(source: str, target: str, before: str, after: str) -> Operation:
    return Operation("Cast", target, 1, (source,), (target,), {"to": after}, (before,), (after,))


def _program(
    operations: Sequence[Operation],
    types: Mapping[str, str],
    constants: Mapping[str, NDArray[Any]],
    states: tuple[str, ...],
    request: Request,
) -> Program:
    if unknown := [name for name in request.wanted if not name or name not in types]:
        raise ArgumentError(f"the model has no value named {unknown[0]!r}.")
    variables = {name: name for name in states if name not in dict(request.given)}
    steps, outputs, updated = [], [], list[str]()
    for name, type in request.given:
        variables[f"{name} as given" if type else name] = name
        steps += [_cast(f"{name} as given", name, type, types[name])] if type else []
    for step in needed_for(operations, request.wanted):
        is_norm = step.op_type == "BatchNormalization" and len(step.outputs) == 1
        if request.training and is_norm and variables.keys() >= set(statistics := step.inputs[3:]):
            updated += statistics
            names = (*step.outputs, *(f"{name} after training" for name in statistics))
            output_types = (*step.output_types, *step.input_types[3:])
            step = step._replace(outputs=names, output_types=output_types, attributes=step.attributes | {"unbiased": 1})
        steps.append(step)
    for name in request.wanted:
        if request.for_singa and (type := _FOR_SINGA.get(types[name], "")):
            steps.append(_cast(name, f"{name} as returned", types[name], type))
            name = f"{name} as returned"
        outputs.append(name)
    outputs += [f"{name} after training" for name in updated]
    stored = {name: values for name, values in constants.items() if name not in dict(request.given)}
    graph, arrays = import_graph(steps, stored, map(Node, variables), outputs, request.device)
    sources: list[str | Array] = [variables.get(node.name) or arrays[node.name] for node in graph.variables]
    return Program(compile_graph(graph), sources, updated, any(step.op_type.startswith("Random") for step in steps))
