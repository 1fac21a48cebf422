"""Recognising one step of an LSTM or a GRU, as the cells of Gluon and of `mx.rnn` spell it, here or in MXNet."""

from collections.abc import Collection
from dataclasses import dataclass

from relight._compiler.passes.matching import calls
from relight._core.ops import registry
from relight._core.ops.operator import Op
from relight._graph.graph import Entry, Graph, Node
from relight._kernels.aten.recurrent import has_native_pass
from relight._ops.elementwise.activations import sigmoid, tanh
from relight._ops.elementwise.binary import broadcast_add, broadcast_mul, broadcast_sub
from relight._ops.internal.casts import constant
from relight._ops.linalg.products import fully_connected
from relight._ops.rnn.cells import GATES, CellKind
from relight._ops.tensor.indexing import where
from relight._ops.tensor.joining import split

_ONE_MINUS = registry.get("_rminus_scalar")


@dataclass
class CellStep:
    """What a step reads and gives. Nothing outside it reads its other results."""

    mode: CellKind
    data: Entry
    weights: tuple[Entry, ...]  # In the order of `Weights`.
    before: list[Entry]  # The states.
    after: list[Entry]
    masks: list[Entry | None]  # For each state, where zoneout lets it change.
    output: Entry
    nodes: set[Node]


class _MismatchError(Exception):
    """The graph is not what was looked for."""


def find_steps(graph: Graph) -> list[CellStep]:
    """Return the steps that a native RNN pass can take."""
    fixed: set[Node] = set()  # No input has a bearing on these, so they can be masks.
    for node in graph.nodes:
        if node.call and all(entry.node in fixed for entry in node.inputs):
            fixed.add(node)
    return [step for node in graph.nodes if node not in fixed and (step := _step_ending_at(graph, node, fixed))]


def _step_ending_at(graph: Graph, node: Node, fixed: Collection[Node]) -> CellStep | None:
    read = {broadcast_mul: _Reader.lstm, broadcast_add: _Reader.gru}.get(node.call.op) if node.call else None
    try:
        step = read and read(_Reader(), Entry(node))
    except _MismatchError:
        return None
    if step is None or not has_native_pass([entry.spec for entry in (step.data, *step.weights, *step.before)]):
        return None
    for at in range(len(step.after)):
        _take_in_zoneout(graph, step, at, fixed)
    results = {step.output, *step.after}
    inner = (entry for each in step.nodes for entry in each.outputs if entry not in results)
    return step if all(step.nodes.issuperset(graph.readers.get(entry, ())) for entry in inner) else None


def _take_in_zoneout(graph: Graph, step: CellStep, at: int, fixed: Collection[Node]) -> None:
    new, old = step.after[at], step.before[at]
    for reader in graph.readers[new]:
        if reader and calls(reader, where) and reader.inputs[1:] == (new, old):
            mask = reader.inputs[0]
            if mask.node in fixed and mask.spec == new.spec:
                step.after[at], step.masks[at] = Entry(reader), None if is_ones(mask) else mask
                step.nodes.add(reader)
                return


class _Reader:
    """Walks back from a step's output, and remembers the nodes that it has passed."""

    def __init__(self) -> None:
        self._nodes: set[Node] = set()

    def lstm(self, output: Entry) -> CellStep:
        emit, squashed = self._operands(output, broadcast_mul)
        cell = self._activated(squashed, tanh)
        kept, admitted = self._operands(cell, broadcast_add)
        forget, old_cell = self._operands(kept, broadcast_mul)
        admit, candidate = self._operands(admitted, broadcast_mul)
        gates = zip([admit, forget, candidate, emit], [sigmoid, sigmoid, tanh, sigmoid], strict=True)
        i2h, h2h = self._operands(self._whole([self._activated(*gate) for gate in gates]), broadcast_add)
        return self._step("lstm", i2h, h2h, [old_cell], [output, cell])

    def gru(self, output: Entry) -> CellStep:
        admitted, kept = self._operands(output, broadcast_add)
        complement, candidate = self._operands(admitted, broadcast_mul)
        update, old = self._operands(kept, broadcast_mul)
        seen, gated = self._operands(self._activated(candidate, tanh), broadcast_add)
        reset, recalled = self._operands(gated, broadcast_mul)
        shares = [self._operands(self._activated(gate, sigmoid), broadcast_add) for gate in (reset, update)]
        i2h, h2h = map(self._whole, zip(*shares, (seen, recalled), strict=True))
        step = self._step("gru", i2h, h2h, [], [output])
        _require(self._taken_from_one(complement) == update and step.before == [old])
        return step

    def _step(self, mode: CellKind, i2h: Entry, h2h: Entry, others: list[Entry], after: list[Entry]) -> CellStep:
        seen, recalled = self._operands(i2h, fully_connected), self._operands(h2h, fully_connected)
        _require([entry.spec.ndim for entry in (*seen, *recalled)] == [2, 2, 1] * 2)
        _require(recalled[0].spec == after[0].spec and i2h.shape[1] == GATES[mode] * after[0].shape[1])
        weights = seen[1], recalled[1], seen[2], recalled[2]
        before = [recalled[0], *others]
        return CellStep(mode, seen[0], weights, before, after, [None] * len(after), after[0], self._nodes)

    def _operands(self, entry: Entry, op: Op, **attrs: object) -> tuple[Entry, ...]:
        call, inputs = entry.node.call, entry.node.inputs
        _require(call is not None and call.op is op and attrs.items() <= call.attrs.items())
        _require(not op.elementwise or all(each.spec == entry.spec or is_ones(each) for each in inputs))
        self._nodes.add(entry.node)
        return inputs

    def _activated(self, entry: Entry, op: Op) -> Entry:
        return self._operands(entry, op)[0]

    def _whole(self, parts: Collection[Entry]) -> Entry:
        """Return the matrix whose columns were split into these parts."""
        first = next(iter(parts))
        _require(first.node.outputs == list(parts))
        return self._operands(first, split, squeeze_axis=False)[0]

    def _taken_from_one(self, entry: Entry) -> Entry:
        if calls(entry.node, _ONE_MINUS):
            return self._operands(entry, _ONE_MINUS, scalar=1)[0]
        ones, taken = self._operands(entry, broadcast_sub)
        _require(is_ones(ones))
        return taken


def is_ones(entry: Entry) -> bool:
    """Whether an entry is a constant full of ones."""
    call = entry.node.call
    return call is not None and call.op is constant and call.attrs["value"] == 1


def _require(condition: bool) -> None:
    if not condition:
        raise _MismatchError
