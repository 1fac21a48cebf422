"""Inference, in the terms in which Symbol's methods take and return it."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from mxnet import _dtypes
from mxnet.ndarray.ndarray import _storage_type
from relight._engine import (
    ArgumentError,
    Entry,
    Facts,
    Graph,
    Node,
    Shape,
    ShapeError,
    Spec,
    dtypes,
    infer,
    is_known,
    state,
    with_unknowns,
    without_unknowns,
)

Inferred = tuple[Any, Any, Any]


def shapes(graph: Graph, args: Sequence[Any], kwargs: Mapping[str, Any], partial: bool) -> Inferred:
    """Return the shapes of the arguments, the outputs and the auxiliary states."""
    given = {node: Facts(shape=_read_shape(node, value)) for node, value in _by_node(graph, args, kwargs).items()}
    facts = infer(graph, given, state.mode, ["shape"])
    found = [facts[entry].shape for entry in _ends(graph)]
    if not all(map(is_known, found)):
        if not partial:
            unknown = _unknown([*graph.inputs, *graph.outputs], lambda entry: is_known(facts[entry].shape))
            warnings.warn(f"cannot infer the shapes of {unknown}; give more shapes.", stacklevel=3)
            return None, None, None
        found = [without_unknowns(shape, state.mode.np_shape) for shape in found]
    return _grouped(graph, found)


def types(graph: Graph, args: Sequence[Any], kwargs: Mapping[str, Any], partial: bool) -> Inferred:
    """Return the dtypes of the arguments, the outputs and the auxiliary states."""
    given = {node: Facts(dtype=dtypes.as_dtype(value)) for node, value in _by_node(graph, args, kwargs).items()}
    facts = infer(graph, given, state.mode, ["dtype"])
    if not partial and (unknown := _unknown([*graph.inputs, *graph.outputs], lambda entry: facts[entry].dtype)):
        warnings.warn(f"cannot infer the dtypes of {unknown}; give more dtypes.", stacklevel=3)
        return None, None, None
    return _grouped(graph, [(dtype := facts[entry].dtype) and _dtypes.to_user(dtype) for entry in _ends(graph)])


def input_specs(
    graph: Graph, shapes: Mapping[str, Any], types: Mapping[str, Any], stypes: Mapping[str, str]
) -> dict[Node, Spec]:
    """Return a complete spec for every variable. A dtype that nothing settles is float32."""
    given = {}
    for node in graph.variables:
        shape, dtype, stype = shapes.get(node.name), types.get(node.name), stypes.get(node.name)
        if shape is not None or dtype is not None or stype:
            given[node] = Facts(
                _read_shape(node, shape),
                None if dtype is None else dtypes.as_dtype(dtype),
                _storage_type(stype) if stype else None,
            )
    typed = facts = infer(graph, given, state.mode)
    needed = graph.inputs if graph.is_dynamic else [*graph.inputs, *graph.outputs]
    if unknown := _unknown(needed, lambda entry: is_known(facts[entry].shape)):
        raise ShapeError(f"cannot infer the shapes of {unknown}; give more shapes.")
    # One at a time, since the data's dtype may settle the weights' in a way that only it can start.
    for entry in graph.inputs:
        if typed[entry].dtype is None:
            given[entry.node] = given.get(entry.node, Facts())._replace(dtype=dtypes.float32)
            typed = infer(graph, given, state.mode, ["dtype"])
    return {
        entry.node: Spec(
            facts[entry].shape or (), typed[entry].dtype or dtypes.float32, stype=facts[entry].stype or "default"
        )
        for entry in graph.inputs
    }


def _by_node(graph: Graph, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[Node, Any]:
    if args and kwargs:
        raise ValueError("give what is known either all by position or all by name.")
    named = {node: kwargs[node.name] for node in graph.variables if node.name in kwargs}
    if len(args) > len(graph.arguments) or (unexpected := kwargs.keys() - {node.name for node in named}):
        surplus = f"{len(args)} values" if args else ", ".join(sorted(unexpected))
        names = ", ".join(node.name for node in graph.variables)
        raise ArgumentError(f"got {surplus}, but the symbol's inputs are {names:.500}.")
    pairs = zip(graph.arguments, args, strict=False) if args else named.items()
    return {node: value for node, value in pairs if value is not None}


def _read_shape(node: Node, shape: Any) -> Shape | None:
    if shape is None:
        return None
    if not isinstance(shape, tuple | list) or not all(hasattr(size, "__index__") and size >= -1 for size in shape):
        raise TypeError(f"the shape of {node.name} must be a tuple of sizes, not {shape!r}.")
    return with_unknowns(tuple(map(int, shape)), state.mode.np_shape)


def _unknown(entries: Sequence[Entry], is_settled: Callable[[Entry], object]) -> str:
    names = [entry.name for entry in dict.fromkeys(entries) if not is_settled(entry)]
    return ", ".join(names[:10]) + (f" and {len(names) - 10} more" if len(names) > 10 else "")


def _ends(graph: Graph) -> list[Entry]:
    """Return the arguments, the outputs and the auxiliary states, in one list."""
    return [*map(Node.output, graph.arguments), *graph.outputs, *map(Node.output, graph.auxiliaries)]


def _grouped(graph: Graph, values: list[Any]) -> Inferred:
    """Split a value for each of `_ends` into the three lists."""
    first_output = len(graph.arguments)
    first_state = first_output + len(graph.outputs)
    return values[:first_output], values[first_output:first_state], values[first_state:]
