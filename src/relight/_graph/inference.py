"""Shapes, dtypes and storage types for a whole graph, from whatever is known of it."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any

from relight._core.ops.attributes import Attribute
from relight._core.ops.call import ASPECTS, Call
from relight._core.state.modes import Mode
from relight._core.types import dtypes
from relight._core.types.errors import ArgumentError, MXNetError
from relight._core.types.shapes import Shape, with_unknowns
from relight._core.types.specs import STORAGE_CODES, Facts, Slot
from relight._graph.graph import Entry, Graph, Node

_STORAGE_TYPES = {code: name for name, code in STORAGE_CODES.items()}


def infer(
    graph: Graph,
    given: Mapping[Node, Facts],
    mode: Mode,
    aspects: Sequence[str] = ASPECTS,
    outputs: Sequence[Facts] = (),
) -> dict[Entry, Facts]:
    """Return all that follows for each entry from what is given for some variables, and for the outputs.

    Each operator's rules run in both directions, and again whenever a neighbour learns something, so
    a weight gets its shape from the data and a start state from the layer that reads it.
    What is given overrides a variable's own annotations, and a variable is dense unless one of them says not.
    """
    facts = {entry: Facts() for node in graph.nodes for entry in node.outputs}
    for variable in graph.variables:
        declared, known = declared_facts(variable, mode), given.get(variable, Facts())
        shape = declared.shape if known.shape is None else known.shape
        facts[Entry(variable)] = Facts(shape, known.dtype or declared.dtype, known.stype or declared.stype or "default")
    for output, known in zip(graph.outputs, outputs, strict=False):
        slot = Slot(output.name, facts[output])
        slot.has_facts(known)
        facts[output] = slot.facts

    waiting = deque(node for node in graph.nodes if not node.is_variable)
    # A node that joins every step of a long chain waits for the chain to settle, or it would be redone for each step.
    wide: deque[Node] = deque()
    queued = set(waiting)
    # The steps of an unrolled loop ask the same questions, and so do repeated layers.
    apply_rules = cache(partial(Call.infer, mode=mode, aspects=aspects))
    while waiting or wide:
        node = (waiting or wide).popleft()
        queued.remove(node)
        for entry in _refine(node, facts, apply_rules):
            for neighbour in (entry.node, *graph.readers.get(entry, ())):
                if neighbour is not None and not neighbour.is_variable and neighbour not in queued:
                    queued.add(neighbour)
                    (wide if _is_wide(neighbour) else waiting).append(neighbour)
    return facts


def declared_facts(variable: Node, mode: Mode) -> Facts:
    """Return what a variable's annotations say about it."""

    def read(name: str, kind: object) -> Any:
        return Attribute.from_annotation(name, kind, None).parse(variable.text.get(name))

    try:
        shape, dtype, stype = read("__shape__", Shape), read("__dtype__", int), read("__storage_type__", int)
        if dtype not in (None, -1, *dtypes.BY_CODE) or stype not in (None, -1, *_STORAGE_TYPES):
            raise ArgumentError(f"there is no dtype {dtype} or no storage type {stype}.")
        slot = Slot("__shape__", Facts(None, dtypes.BY_CODE.get(dtype), _STORAGE_TYPES.get(stype)))
        slot.has_shape(with_unknowns(shape, mode.np_shape))
    except MXNetError as error:
        raise type(error)(f"variable {variable.name!r}: {error}") from None
    return slot.facts


def _is_wide(node: Node) -> bool:
    return node.call is not None and len(node.inputs) + len(node.call.outputs) > 32


def _refine(node: Node, facts: dict[Entry, Facts], apply_rules: Callable[..., Any]) -> list[Entry]:
    """Apply one node's rules, and return the entries about which something was learnt."""
    assert node.call is not None
    outputs = node.outputs
    before = tuple(facts[entry] for entry in node.inputs)
    changed = []
    try:
        found = apply_rules(node.call, before, tuple(facts[entry] for entry in outputs))
        for entry, learnt in zip((*node.inputs, *outputs), found[0] + found[1], strict=True):
            if learnt != facts[entry]:
                slot = Slot(entry.name, facts[entry])  # An entry that is read twice may have learnt two things.
                slot.has_facts(learnt)
                facts[entry] = slot.facts
                changed.append(entry)
    except MXNetError as error:
        raise node.call.explain(error, before, node.name) from None
    return changed
