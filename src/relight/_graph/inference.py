"""Shapes, dtypes and storage types for a whole graph, from whatever is known of it."""

import itertools
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from typing import Any

from relight._core.ops.attributes import Attribute
from relight._core.ops.call import ASPECTS, Call
from relight._core.state.modes import Mode
from relight._core.types import dtypes
from relight._core.types.devices import CPU
from relight._core.types.errors import ArgumentError, MXNetError
from relight._core.types.shapes import Shape, is_known, with_unknowns
from relight._core.types.specs import STORAGE_CODES, Facts, Slot, Spec
from relight._graph.expansion import expanded
from relight._graph.graph import Entry, Graph, Node

_STORAGE_TYPES = {code: name for name, code in STORAGE_CODES.items()}
_NOTHING = Facts()
#: A node with more inputs and outputs than this is *wide*, like one that stacks the steps of an unrolled loop.
_WIDE = 32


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
    facts: defaultdict[Entry, Facts] = defaultdict(itertools.repeat(_NOTHING).__next__)
    for variable, entry in zip(graph.variables, graph.inputs, strict=True):
        found = declared_facts(variable, mode)
        if variable in given:
            shape, dtype, stype = given[variable]
            found = Facts(found.shape if shape is None else shape, dtype or found.dtype, stype or found.stype)
        facts[entry] = found
    for output, known in zip(graph.outputs, outputs, strict=False):
        facts[output] = _merged(output, facts[output], known)
    _propagate(graph, facts, mode, tuple(aspects))
    facts.default_factory = None
    return facts


def declared_facts(variable: Node, mode: Mode) -> Facts:
    """Return what a variable's annotations say about it. It is dense unless they say not."""
    text = variable.text
    try:
        return _declared(text.get("__shape__"), text.get("__dtype__"), text.get("__storage_type__"), mode.np_shape)
    except MXNetError as error:
        raise type(error)(f"variable {variable.name!r}: {error}") from None


@lru_cache(1024)
def _declared(shape_text: str | None, dtype_text: str | None, stype_text: str | None, np_shape: bool) -> Facts:
    def read(name: str, kind: object, text: str | None) -> Any:
        return Attribute.from_annotation(name, kind, None).parse(text)

    shape, dtype = read("__shape__", Shape, shape_text), read("__dtype__", int, dtype_text)
    stype = read("__storage_type__", int, stype_text)
    if dtype not in (None, -1, *dtypes.BY_CODE) or stype not in (None, -1, *_STORAGE_TYPES):
        raise ArgumentError(f"there is no dtype {dtype} or no storage type {stype}.")
    slot = Slot("__shape__", Facts(None, dtypes.BY_CODE.get(dtype), _STORAGE_TYPES.get(stype, "default")))
    slot.has_shape(with_unknowns(shape, np_shape))
    return slot.facts


def _propagate(graph: Graph, facts: dict[Entry, Facts], mode: Mode, aspects: tuple[str, ...]) -> None:
    """Apply each node's rules in order, and again for a node whose neighbour has learnt something since.

    Usually facts flow forwards, or to a weight from its first reader, and then each node is visited once.
    """
    waiting = deque([node for node in graph.nodes if not node.is_variable])
    # A wide node waits for the others to settle, or it would be redone for each step of the chain that it joins.
    wide: deque[Node] = deque()
    done: set[Node] = set()
    readers, facts_of = graph.readers, facts.__getitem__
    learn_for_this_graph = cache(_learn)
    typed: dict[Entry, Entry] = {}

    def revisit(node: Node | None) -> None:
        if node is not None and node in done:
            done.remove(node)
            (wide if len(node.inputs) + len(node.outputs) > _WIDE else waiting).append(node)

    while waiting or wide:
        node = (waiting or wide).popleft()
        call, inputs = node.call, node.inputs
        assert call is not None
        entries = (*inputs, *node.outputs)
        before = tuple(map(facts_of, entries))
        reads_one_twice = len(inputs) > 1 and len(set(inputs)) < len(inputs)
        # Other kinds of call hold subgraphs or users' objects, which no cache may keep alive.
        learn = _learn_for_any_graph if type(call) is Call and len(entries) <= _WIDE else learn_for_this_graph
        try:
            learnt = learn(call, before, mode, aspects)
            if call.op.expansion and "shape" in aspects and not call.op.dynamic:
                learnt = _with_expanded_shapes(node, before, learnt, typed, mode)
            for position, found in learnt:
                entry = entries[position]
                facts[entry] = _merged(entry, facts[entry], found) if reads_one_twice else found
                if entry.node in done or not done.isdisjoint(readers.get(entry, ())):
                    for neighbour in (entry.node, *readers.get(entry, ())):
                        revisit(neighbour)
        except MXNetError as error:
            raise call.explain(error, before[: len(inputs)], node.name) from None
        done.add(node)
        if reads_one_twice and learnt:  # The rules have yet to see in each place what the other has learnt.
            revisit(node)


def _learn(call: Call, known: tuple[Facts, ...], mode: Mode, aspects: tuple[str, ...]) -> list[tuple[int, Facts]]:
    """Apply one call's rules until they add nothing to what is known of its inputs, followed by its outputs.

    Return each position at which they added something, with all that is now known there.
    """
    count = len(known) - len(call.outputs)
    facts = known[:count], known[count:]
    goes_forwards = facts[1].count(_NOTHING) == len(call.outputs)
    while (refined := call.infer(*facts, mode, aspects)) != facts:
        facts = refined
        if goes_forwards and _are_complete(facts[0] + facts[1], aspects):
            break  # All followed from the inputs, so a second round would only confirm it.
    pairs = zip(known, facts[0] + facts[1], strict=True)
    return [(position, new) for position, (old, new) in enumerate(pairs) if new != old]


def _with_expanded_shapes(
    node: Node, before: tuple[Facts, ...], learnt: list[tuple[int, Facts]], typed: dict[Entry, Entry], mode: Mode
) -> list[tuple[int, Facts]]:
    """Add the outputs' shapes to what was learnt, by expanding the node. `typed` carries settings to later nodes."""
    assert node.call is not None
    count, found = len(node.inputs), dict(learnt)
    if not all(is_known(facts.shape) for facts in before[:count]):
        return learnt
    given = node.call.infer(before[:count], [_NOTHING] * len(node.outputs), mode, ["dtype"])[0]
    inputs = [
        typed.get(entry) or Entry(Node.placeholder(entry.name, Spec(shape or (), dtype or dtypes.float32), mode))
        for entry, (shape, dtype, _) in zip(node.inputs, given, strict=True)
    ]
    for position, (entry, result) in enumerate(
        zip(node.outputs, expanded(node, inputs, CPU, mode), strict=True), count
    ):
        typed[entry], old = result, found.get(position, before[position])
        if (new := _merged(entry, old, Facts(result.shape))) != old:
            found[position] = new
    return list(found.items())


# Repeated layers and the steps of an unrolled loop ask the same questions, and so do graphs with the same layers.
_learn_for_any_graph = lru_cache(4096)(_learn)


def _are_complete(facts: Sequence[Facts], aspects: tuple[str, ...]) -> bool:
    shapes, types, stypes = zip(*facts, strict=True)
    return (
        ("shape" not in aspects or all(map(is_known, shapes)))
        and ("dtype" not in aspects or all(types))
        and ("stype" not in aspects or all(stypes))
    )


def _merged(entry: Entry, first: Facts, second: Facts) -> Facts:
    slot = Slot(entry.name, first)
    slot.has_facts(second)
    return slot.facts
