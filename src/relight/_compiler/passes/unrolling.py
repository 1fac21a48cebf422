"""Undoing the unrolling of recurrent cells, whose many small calls cost far more than their arithmetic.

The results have gradients, so this comes before differentiation.
"""

from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter

from relight._compiler.passes.cells import CellStep, find_steps, is_ones
from relight._compiler.passes.matching import calls
from relight._core.ops.rules import filled
from relight._graph.graph import Entry, Graph, Node
from relight._ops.internal.casts import reshaped
from relight._ops.nn.dropout import dropout
from relight._ops.rnn.cells import Network
from relight._ops.rnn.unrolled import unrolled
from relight._ops.tensor.joining import split, stack

# A RNN pass packs its weights at each call, which only several steps, or a large batch, repay.
_MIN_STEPS = 4


def roll_up(graph: Graph) -> Graph:
    """Make one RNN pass of the steps of each unrolled LSTM or GRU."""
    if not any(calls(node, split) for node in graph.nodes):  # Each step splits its gates.
        return graph
    return _join_steps(_draw_masks_together(graph))


def _draw_masks_together(graph: Graph) -> Graph:
    """Make one call of successive dropouts of ones. A CPU's generator gives that call the same numbers."""
    draws = sorted((node for node in graph.nodes if node.plan and node.plan.is_random), key=attrgetter("serial"))
    replaced: dict[Node, list[Entry]] = {}
    for _, alike in groupby(draws, attrgetter("plan", "inputs")):
        first, *_ = nodes = list(alike)
        if not (first.call and calls(first, dropout) and is_ones(ones := first.inputs[0])):
            continue
        if len(nodes) > 1 and not (first.call.attrs["axes"] or ones.spec.device.is_gpu):
            masks = dropout(filled(ones, ones.spec._replace(shape=(len(nodes), *ones.shape)), 1), **first.call.attrs)
            masks.node.serial = first.serial
            parts = split(masks, num_outputs=len(nodes), axis=0, squeeze_axis=True)
            replaced.update((node, [part]) for node, part in zip(nodes, parts, strict=True))
    return graph.rewrite(lambda node, inputs: replaced.get(node)) if replaced else graph


@dataclass
class _Run:
    """Successive steps of one cell. All that they read comes from runs of lower levels, so runs make no cycle."""

    level: int
    steps: list[CellStep]

    @property
    def reads(self) -> list[Entry]:
        first = self.steps[0]
        return [*first.weights, *first.before, *(x for step in self.steps for x in (step.data, *step.masks) if x)]

    @property
    def gives(self) -> list[Entry]:
        return [*(step.output for step in self.steps), *self.steps[-1].after]

    @property
    def pays(self) -> bool:
        batch, size = self.steps[0].output.shape
        return len(self.steps) >= _MIN_STEPS or batch >= size

    def goes_on_with(self, step: CellStep, graph: Graph) -> bool:
        """Whether a step takes over the last one's states, and is alone in reading those that a pass would hide."""
        last = self.steps[-1]
        readers = {reader for state in last.after if state != last.output for reader in graph.readers[state]}
        is_alike = (step.mode, step.weights, step.before) == (last.mode, last.weights, last.after)
        return is_alike and readers <= last.nodes | step.nodes

    def build(self, became: dict[Entry, Entry]) -> list[Entry]:
        """Return what stands for `gives`, from what stands for `reads`."""
        first, count = self.steps[0], len(self.steps)
        inputs = [stack(*[became[step.data] for step in self.steps])]
        inputs += [became[entry] for entry in (*first.weights, *first.before)]
        masks = [mask for step in self.steps for mask in step.masks]
        if any(masks):
            everywhere = filled(first.output, first.output.spec, 1)
            stacked = stack(*[became[mask] if mask else everywhere for mask in masks])
            inputs.append(reshaped(stacked, (count, len(first.masks), *first.output.shape)))
        network = Network(first.mode, first.output.shape[1], num_layers=1, bidirectional=False)
        outputs, *last = unrolled(*inputs, network=network)
        outputs.node.name = first.output.node.name
        return [*split(outputs, num_outputs=count, axis=0, squeeze_axis=True), *last]


def _find_runs(graph: Graph) -> list[_Run]:
    steps = {entry.node: step for step in find_steps(graph) for entry in (step.output, *step.after)}
    levels: dict[Node, int] = {}
    runs: list[_Run] = []
    by_last_state: dict[Entry, _Run] = {}
    for node in graph.nodes:
        if (step := steps.get(node)) is None:
            levels[node] = max((levels[entry.node] for entry in node.inputs), default=0)
        elif node not in levels:
            run = by_last_state.pop(step.before[0], None)
            if not (run and levels[step.data.node] < run.level and run.goes_on_with(step, graph)):
                run = _Run(1 + max(levels[entry.node] for entry in (step.data, *step.weights, *step.before)), [])
                runs.append(run)
            run.steps.append(step)
            by_last_state[step.after[0]] = run
            levels.update((entry.node, run.level) for entry in (step.output, *step.after))
    return sorted((run for run in runs if run.pays), key=attrgetter("level"))


def _join_steps(graph: Graph) -> Graph:
    if not (runs := _find_runs(graph)):
        return graph
    waiting = {entry.node: run for run in runs for entry in run.gives}
    became: dict[Entry, Entry] = {}

    def join(node: Node, inputs: tuple[Entry, ...]) -> list[Entry]:
        if node not in waiting:
            became.update(zip(node.outputs, (node.with_inputs(inputs) if inputs else node).outputs, strict=True))
        elif Entry(node) not in became:
            became.update(zip(waiting[node].gives, waiting[node].build(became), strict=True))
        return [became[entry] for entry in node.outputs]

    # In this order, all that a run reads has been rewritten before any of its results is met.
    return Graph(graph.outputs, first=[entry.node for run in runs for entry in run.reads]).rewrite(join)
