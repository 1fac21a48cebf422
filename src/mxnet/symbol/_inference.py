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
    if not partial and (unknown := _unknown(graph, facts, lambda found: is_known(found.shape))):
        warnings.warn(f"cannot infer the shapes of {unknown}; give more shapes.", stacklevel=3)
        return None, None, None
    return _listed(graph, lambda entry: without_unknowns(facts[entry].shape, state.mode.np_shape))


def types(graph: Graph, args: Sequence[Any], kwargs: Mapping[str, Any], partial: bool) -> Inferred:
    """Return the dtypes of the arguments, the outputs and the auxiliary states."""
    given = {node: Facts(dtype=dtypes.as_dtype(value)) for node, value in _by_node(graph, args, kwargs).items()}
    facts = infer(graph, given, state.mode, ["dtype"])
    if not partial and (unknown := _unknown(graph, facts, lambda found: found.dtype is not None)):
        warnings.warn(f"cannot infer the dtypes of {unknown}; give more dtypes.", stacklevel=3)
        return None, None, None
    return _listed(graph, lambda entry: (dtype := facts[entry].dtype) and _dtypes.to_user(dtype))


def input_specs(
    graph: Graph, shapes: Mapping[str, Any], types: Mapping[str, Any], stypes: Mapping[str, str]
) -> dict[Node, Spec]:
    """Return a complete spec for every variable. A dtype that nothing settles is float32."""
    given = {}
    for node in graph.variables:
        dtype, stype = types.get(node.name), stypes.get(node.name)
        shape = _read_shape(node, shapes.get(node.name))
        given[node] = Facts(
            shape, None if dtype is None else dtypes.as_dtype(dtype), _storage_type(stype) if stype else None
        )
    facts = infer(graph, given, state.mode)
    needed = Graph(map(Entry, graph.variables)) if graph.is_dynamic else graph
    if unknown := _unknown(needed, facts, lambda found: is_known(found.shape)):
        raise ShapeError(f"cannot infer the shapes of {unknown}; give more shapes.")
    # One at a time, since the data's dtype may settle the weights' in a way that only it can start.
    while untyped := next((node for node in graph.variables if facts[Entry(node)].dtype is None), None):
        given[untyped] = given[untyped]._replace(dtype=dtypes.float32)
        typed = infer(graph, given, state.mode, ["dtype"])
        facts = {entry: found._replace(dtype=typed[entry].dtype) for entry, found in facts.items()}
    found = {node: facts[Entry(node)] for node in graph.variables}
    return {
        node: Spec(each.shape or (), each.dtype or dtypes.float32, stype=each.stype or "default")
        for node, each in found.items()
    }


def _by_node(graph: Graph, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[Node, Any]:
    if args and kwargs:
        raise ValueError("give what is known either all by position or all by name.")
    names = [node.name for node in graph.variables]
    if len(args) > len(graph.arguments) or (strays := kwargs.keys() - set(names)):
        surplus = f"{len(args)} values" if args else ", ".join(sorted(strays))
        raise ArgumentError(f"got {surplus}, but the symbol's inputs are {', '.join(names):.500}.")
    pairs = zip(graph.arguments, args, strict=False) if args else ((n, kwargs.get(n.name)) for n in graph.variables)
    return {node: value for node, value in pairs if value is not None}


def _read_shape(node: Node, shape: Any) -> Shape | None:
    if shape is None:
        return None
    if not isinstance(shape, tuple | list) or not all(hasattr(size, "__index__") and size >= -1 for size in shape):
        raise TypeError(f"the shape of {node.name} must be a tuple of sizes, not {shape!r}.")
    return with_unknowns(tuple(map(int, shape)), state.mode.np_shape)


def _unknown(graph: Graph, facts: Mapping[Entry, Facts], is_settled: Callable[[Facts], bool]) -> str:
    ends = dict.fromkeys([*map(Entry, graph.variables), *graph.outputs])
    names = [entry.name for entry in ends if not is_settled(facts[entry])]
    return ", ".join(names[:10]) + (f" and {len(names) - 10} more" if len(names) > 10 else "")


def _listed(graph: Graph, describe: Callable[[Entry], Any]) -> Inferred:
    groups = map(Entry, graph.arguments), graph.outputs, map(Entry, graph.auxiliaries)
    arguments, outputs, auxiliaries = ([describe(entry) for entry in group] for group in groups)
    return arguments, outputs, auxiliaries
