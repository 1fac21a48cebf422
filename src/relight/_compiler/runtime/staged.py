"""Graphs in which values decide shapes, or what runs.

No program can be made for such a graph as a whole. It is split at each dynamic node, and the stretches between
them are compiled as graphs of their own, for whatever shapes reach them. The stages run on arrays, so the tape
differentiates whatever path was taken, to any order.
"""

import itertools
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from operator import attrgetter
from typing import Any, NamedTuple

from relight._autograd.vjp import vjp
from relight._compiler.runtime.compiled import CompiledGraph
from relight._compiler.runtime.control_flow import Runner, control_runner, stand_in
from relight._compiler.runtime.replays import Capturing
from relight._compiler.runtime.variants import InferenceProgram
from relight._compiler.runtime.weights import PreparedWeights
from relight._core.ops.call import Call
from relight._core.ops.plan import plan_for
from relight._core.ops.rules import Gradients
from relight._core.runtime import deferred, dispatch
from relight._core.runtime.array import Array
from relight._core.runtime.records import Record, Source
from relight._core.state.modes import Mode, state
from relight._core.types.devices import Device
from relight._core.types.errors import ArgumentError, MXNetError
from relight._core.types.shapes import is_known
from relight._core.types.specs import Facts, Spec
from relight._graph.build import extract
from relight._graph.control import ControlCall
from relight._graph.expansion import settled_nodes
from relight._graph.graph import Entry, Graph, Node
from relight._graph.inference import infer


def compile_graph(graph: Graph, capturing: Capturing = "default") -> "Compiled":
    """Return a graph as a function of arrays, which are in the order of its variables."""
    return StagedGraph(graph, capturing) if graph.is_dynamic else CompiledGraph(graph, capturing)


class _Stage(NamedTuple):
    run: Runner
    reads: Sequence[Entry]
    writes: Sequence[Entry]


class StagedGraph:
    """Runs a dynamic graph a stage at a time, in the order of its nodes."""

    def __init__(self, graph: Graph, capturing: Capturing = "default") -> None:
        self.graph = graph
        unsettled = [node for node in graph.nodes if _is_unsettled(node)]
        self._given = [*map(Entry, graph.variables), *(entry for node in unsettled for entry in node.outputs)]
        self._constants = lru_cache(64)(partial(_settle, graph, unsettled)) if unsettled else None
        given = {entry.node for entry in self._given}
        self._stages = _split(graph, [node for node in graph.nodes if node not in given], capturing)
        last_reader = {entry: number for number, stage in enumerate(self._stages) for entry in stage.reads}
        self._frees = [
            {entry for entry in stage.reads if last_reader[entry] == number}.difference(graph.outputs)
            for number, stage in enumerate(self._stages)
        ]

    def __call__(self, inputs: Sequence[Array], device: Device) -> list[Array]:
        """Run the graph. If the tape is on, each stage goes on it."""
        if len(inputs) != len(self.graph.variables):
            raise ArgumentError(f"the graph has {len(self.graph.variables)} inputs, but got {len(inputs)}.")
        constants = []
        if self._constants is not None:
            constants = self._constants(tuple([array.spec for array in inputs]), device, state.mode)([])
        values = dict(zip(self._given, [*inputs, *constants], strict=True))
        for (run, reads, writes), frees in zip(self._stages, self._frees, strict=True):
            values.update(zip(writes, run([values[entry] for entry in reads], device), strict=True))
            for entry in frees:
                del values[entry]
        return _handed_out([values[output] for output in self.graph.outputs], inputs)

    def outputs(self, specs: Sequence[Spec], device: Device) -> list[Spec]:
        """Return what is known of the outputs before a run. A size that only values can tell is 0."""
        facts = _facts(self.graph, specs, state.mode)
        return [stand_in(facts[output], device) for output in self.graph.outputs]

    def forward(
        self, inputs: Sequence[Array], device: Device, wanted: Sequence[bool]
    ) -> tuple[list[Array], Callable[[Sequence[Array]], list[Any]]]:
        """Run on a tape of its own. Return the outputs, and what maps their gradients to the inputs'."""
        return vjp(partial(self, device=device), inputs, wanted)


Compiled = CompiledGraph | StagedGraph


def _split(graph: Graph, calls: Sequence[Node], capturing: Capturing) -> list[_Stage]:
    grouped = itertools.groupby(calls, lambda node: node.call is not None and node.call.op.dynamic)
    groups, settled = [(is_dynamic, list(group)) for is_dynamic, group in grouped], settled_nodes(graph)
    members = [nodes if is_dynamic else _with_settled(nodes, settled) for is_dynamic, nodes in groups]
    crossing = set(graph.outputs)
    for (is_dynamic, _), inside in zip(groups, map(set, members), strict=True):
        crossing.update(entry for node in inside for entry in node.inputs if is_dynamic or entry.node not in inside)
    stages = []
    for (is_dynamic, own), nodes in zip(groups, members, strict=True):
        if is_dynamic:
            stages += [_Stage(_dynamic_runner(node, capturing), node.inputs, node.visible_outputs) for node in nodes]
        elif writes := [entry for node in own for entry in node.outputs if entry in crossing]:
            stretch, reads = extract(nodes, writes)
            stages.append(_Stage(CompiledGraph(stretch, capturing), reads, writes))
    return stages


def _with_settled(nodes: list[Node], settled: set[Node]) -> list[Node]:
    """A stage works out again the settings that it needs. Handed over as arrays, they would be data to it."""
    inside, earlier = set(nodes), []
    pending = [entry.node for node in nodes for entry in node.inputs] if settled else []
    while pending:
        if (node := pending.pop()) in settled and node not in inside:
            inside.add(node)
            earlier.append(node)
            pending += [entry.node for entry in node.inputs]
    return [*sorted(earlier, key=attrgetter("serial")), *nodes]


def _dynamic_runner(node: Node, capturing: Capturing) -> Runner:
    call = node.call
    assert call is not None
    if isinstance(call, ControlCall):
        return partial(_beside_inputs, control_runner(call, partial(compile_graph, capturing=capturing)))
    if call.op.expansion:
        return partial(_expand_on_arrays, call.with_values(list(call.attrs.values())), node.name)
    return lambda inputs, device: dispatch.invoke(call, inputs, node=node)


def _expand_on_arrays(call: Call, name: str, inputs: Sequence[Array], device: Device) -> list[Array]:
    """The call is this stage's own copy. It keeps the bodies that it compiles, which no cache may hold."""
    assert call.op.expansion is not None
    try:
        return call.op.expansion(call, inputs, inputs[0], state.mode.training)
    except MXNetError as error:
        raise call.explain(error, [array.spec.as_facts() for array in inputs], name) from None


def _beside_inputs(run: Runner, inputs: Sequence[Array], device: Device) -> list[Array]:
    """In a graph that is spread over devices, a body must make its constants where its inputs have been brought."""
    home = inputs[0].spec.device if inputs else device
    return run(inputs, device if home.shares_memory_with(device) else home)


def _is_unsettled(node: Node) -> bool:
    """Whether this is a constant such as `zeros((0, 5))`, which only its readers, in any stage, can complete."""
    if node.call is None or node.inputs or node.call.op.expansion:
        return False
    try:
        _, found = node.call.infer([], [Facts()] * len(node.outputs), Mode())
    except MXNetError:
        return True
    return not all(is_known(facts.shape) and facts.dtype for facts in found)


def _facts(graph: Graph, specs: Sequence[Spec], mode: Mode) -> dict[Entry, Facts]:
    return infer(graph, {node: spec.as_facts() for node, spec in zip(graph.variables, specs, strict=True)}, mode)


def _settle(
    graph: Graph, constants: Sequence[Node], specs: Sequence[Spec], device: Device, mode: Mode
) -> InferenceProgram:
    facts = _facts(graph, specs, mode)
    outputs = []
    for node in constants:
        assert node.call is not None
        plan = plan_for(node.call, (), mode, device, tuple(facts[entry] for entry in node.outputs))
        outputs += Node.planned(node.name, plan, ()).outputs
    return InferenceProgram(Graph(outputs), [], mode, PreparedWeights())


def _handed_out(results: Sequence[Array], inputs: Sequence[Array]) -> list[Array]:
    """Return the results as arrays that share memory with nothing, and whose history reaches every input."""
    step = _Exit(dispatch.sources_of([*results, *inputs])[0], results) if dispatch.is_recorded(inputs) else None
    outputs, taken = [], set(inputs)
    for index, array in enumerate(results):
        tensor = deferred.copy_of(array.tensor) if array in taken else array.tensor
        outputs.append(Array(tensor, array.spec, (step, index) if step else None))
        taken.add(array)
    return outputs


class _Exit(Record):
    """Passes gradients on. The inputs are parents too, so that one which this run did not use still gets its zero."""

    __slots__ = ()

    def __init__(self, parents: Sequence[Source], results: Sequence[Array]) -> None:
        super().__init__(parents, [array.spec for array in results], any(parent.needed for parent, _ in parents))

    def pull(self, grads: Gradients, last: bool = False) -> Gradients:
        return [*grads, *[None] * (len(self.parents) - len(grads))]
