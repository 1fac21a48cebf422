"""A graph that can be called on arrays of any shape. Hybridized blocks and executors both run on this."""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from typing import Any, TypeVar

from relight._autograd.symbolic import GraphRecord
from relight._autograd.vjp import vjp
from relight._compiler.passes.order import order_effects
from relight._compiler.passes.specialize import specialize
from relight._compiler.runtime.interpreter import interpret
from relight._compiler.runtime.replays import Capturing, Kept, Replayer
from relight._compiler.runtime.templates import Replanner
from relight._compiler.runtime.variants import InferenceProgram, Pattern, TrainingProgram
from relight._compiler.runtime.weights import PreparedWeights
from relight._core.ops.rules import Gradients
from relight._core.runtime import dispatch, execution
from relight._core.runtime.array import Array, spec_of, tensor_of
from relight._core.runtime.records import OnGradient, Record, Source
from relight._core.state.cuda_settings import allows_graphs
from relight._core.state.modes import Mode, state, switched
from relight._core.system import heap, torch_modes
from relight._core.types.devices import Device, has_streams
from relight._core.types.errors import ArgumentError
from relight._core.types.specs import Spec
from relight._graph.graph import Graph
from relight._ops.internal.casts import copy

_MAX_VARIANTS = 64  # Bucketing and detection see many shapes; the least recently used are forgotten.
T = TypeVar("T")
_MAX_PATTERNS = 4
_MAX_REPLAYERS = 4  # So many passes can await their backward passes, or run in threads, and all be replayed.


class CompiledGraph:
    """Compiles its graph for each new set of input specs. Inputs are in the order of the graph's variables."""

    def __init__(self, graph: Graph, capturing: Capturing = "default") -> None:
        """`capturing` says when a GPU replays the launches for the usual shapes as a CUDA graph."""
        self.graph = graph
        self._not_state = [at for at, variable in enumerate(graph.variables) if variable not in graph.state_variables]
        self._weights = PreparedWeights()
        # It takes no lock, which a fork could inherit. Threads that race to a new shape each compile it.
        compilers = cache(partial(_Compiler, graph, self._weights, capturing))
        self._variants = lru_cache(_MAX_VARIANTS)(lambda specs, *use: compilers(*use).compile(specs))
        self._outputs = cache(lambda device, mode: _replanner(graph, partial(_output_specs, graph, device, mode)))

    def __call__(self, inputs: Sequence[Array], device: Device) -> list[Array]:
        """Run the graph. If the tape is on, the whole graph goes on it as one step."""
        if len(inputs) != len(self.graph.variables):
            raise ArgumentError(f"the graph has {len(self.graph.variables)} inputs, but got {len(inputs)}.")
        if is_recorded := dispatch.is_recorded(inputs):
            inputs = list(inputs)
            for at in self._not_state:
                if (storage := inputs[at]._storage) and storage.arrays:
                    inputs[at] = inputs[at].for_the_tape()
        if execution.watchers():
            typed, variables = specialize(self.graph, list(map(spec_of, inputs)), device, state.mode)
            outputs = interpret(order_effects(typed), dict(zip(variables, inputs, strict=True)))
            return list(map(copy, outputs))  # Outputs share memory with nothing.
        if not is_recorded:
            return self.for_inference(inputs, device)(inputs)
        parents, wanted = dispatch.sources_of(inputs)
        if any(wanted):
            program = self.for_training(inputs, device, wanted)
            outputs, kept = program.forward(inputs)
            step: Record = _GraphRecord(self.graph, program, parents, inputs, kept)
        else:
            outputs = self.for_inference(inputs, device)(inputs)
            step = GraphRecord(self.graph, parents, [array.spec for array in outputs], needed=False)
        dispatch.attach(step, outputs)
        return outputs

    def outputs(self, specs: Sequence[Spec], device: Device) -> list[Spec]:
        """Return the specs of the outputs, without compiling."""
        return self._outputs(device, state.mode)(tuple(specs))

    def forward(
        self, inputs: Sequence[Array], device: Device, wanted: tuple[bool, ...]
    ) -> tuple[list[Array], Callable[[Sequence[Array]], list[Array | None]]]:
        """Run without the tape. Return the outputs, and what maps their gradients to the wanted inputs'."""
        if execution.watchers():
            return vjp(partial(self, device=device), inputs, wanted)
        program = self.for_training(inputs, device, wanted)
        outputs, kept = program.forward(inputs)
        return outputs, CompiledBackward(program, kept)

    def for_inference(self, inputs: Sequence[Array], device: Device) -> InferenceProgram:
        """Return the program for these inputs, in the current mode, when no gradient is wanted."""
        if execution.interceptors and any(each.sees_layers for each in execution.interceptors):
            with switched(joining=False):
                return self._variant(inputs, device, None)
        return self._variant(inputs, device, None)

    def for_training(self, inputs: Sequence[Array], device: Device, wanted: tuple[bool, ...]) -> TrainingProgram:
        """Return the programs for these inputs, in the current mode, and for the wanted ones' gradients."""
        return self._variant(inputs, device, wanted)

    def _variant(self, inputs: Sequence[Array], device: Device, wanted: tuple[bool, ...] | None) -> Any:
        return self._variants(tuple(map(spec_of, inputs)), device, state.mode, wanted)


class CompiledBackward:
    """The backward pass of one forward pass that ran without the tape."""

    def __init__(self, program: TrainingProgram, kept: Kept) -> None:
        self._program, self._kept = program, kept

    def __call__(self, output_grads: Sequence[Array], on_gradient: OnGradient | None = None) -> list[Array | None]:
        return self._program.backward(self._kept, output_grads, on_gradient=on_gradient)


def _replanner(graph: Graph, build: Callable[[Sequence[Spec]], T]) -> Callable[[tuple[Spec, ...]], T]:
    """The shape rules that users write must see plain numbers, so a graph that has some is compiled for each shape."""
    if any(node.call and node.call.op.resolve and not node.call.op.registered for node in graph.nodes):
        return build
    return Replanner(build)


def _output_specs(graph: Graph, device: Device, mode: Mode, specs: Sequence[Spec]) -> list[Spec]:
    return [output.spec for output in specialize(graph, specs, device, mode)[0].outputs]


class _Compiler:
    """Makes the programs of all shapes, for one device, mode and set of wanted gradients."""

    def __init__(
        self,
        graph: Graph,
        weights: PreparedWeights,
        capturing: Capturing,
        device: Device,
        mode: Mode,
        wanted: tuple[bool, ...] | None,
    ) -> None:
        self._patterns: list[Pattern] = []
        self._replanner = _replanner(graph, partial(_build, graph, weights, self._patterns, device, mode, wanted))
        is_captured = capturing != "never" and device.is_gpu and mode.tuned and has_streams() and allows_graphs()
        self._replayers = [Replayer(device, capturing == "static") for _ in range(_MAX_REPLAYERS * is_captured)]

    @torch_modes.excluded
    def compile(self, specs: tuple[Spec, ...]) -> InferenceProgram | TrainingProgram:
        with heap.without_collection():  # Passes make thousands of objects and no cycle, which it would search in vain.
            variant = self._replanner(specs)
        variant.replayers = self._replayers
        if isinstance(variant, TrainingProgram):
            variant.on_pattern = self._expect
        return variant

    def _expect(self, pattern: Pattern) -> None:
        """A program that leaves some outputs without a gradient will do so for its next shape too."""
        if Spec not in map(type, pattern) and pattern not in self._patterns and len(self._patterns) < _MAX_PATTERNS:
            self._patterns.append(pattern)
            if isinstance(self._replanner, Replanner):
                self._replanner.forget()


def _build(
    graph: Graph,
    weights: PreparedWeights,
    patterns: Sequence[Pattern],
    device: Device,
    mode: Mode,
    wanted: tuple[bool, ...] | None,
    specs: Sequence[Spec],
) -> InferenceProgram | TrainingProgram:
    typed = specialize(graph, specs, device, mode)
    return (
        InferenceProgram(*typed, mode, weights) if wanted is None else TrainingProgram(*typed, mode, wanted, patterns)
    )


class _GraphRecord(GraphRecord):
    __slots__ = ("_inputs", "_kept", "_program")

    def __init__(
        self, graph: Graph, program: TrainingProgram, parents: Sequence[Source], inputs: Sequence[Array], kept: Kept
    ) -> None:
        super().__init__(graph, parents, program.outputs, needed=True)
        self._program, self._kept = program, kept
        self._inputs = list(map(tensor_of, inputs))

    def pull(self, grads: Any, last: bool = False) -> Gradients:
        if not state.recording:
            self.released = last  # Even if a kernel fails, what was kept is gone.
            return list(self._program.backward(self._kept, grads, last))
        inputs = list(map(Array, self._inputs, self._program.inputs, self.parents))
        return list(self._program.replay(inputs, self._kept, grads))

    def pull_announcing(self, grads: Any, last: bool, on_gradient: OnGradient) -> Gradients:
        if state.recording:
            return super().pull_announcing(grads, last, on_gradient)
        self.released = last
        return list(self._program.backward(self._kept, grads, last, on_gradient))

    def release(self) -> None:
        super().release()
        self._kept, self._inputs = Kept(None), []
