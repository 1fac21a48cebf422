"""A graph compiled for one set of input specs: with gradients, or without."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from relight._autograd.symbolic import differentiate
from relight._compiler.passes.matching import cut
from relight._compiler.passes.order import order_effects
from relight._compiler.pipeline import Stage, run_passes
from relight._compiler.runtime.interpreter import interpret
from relight._compiler.runtime.program import Program
from relight._compiler.runtime.replays import Kept, Replayer, own_results, take_replayer
from relight._compiler.runtime.templates import Replannable
from relight._compiler.runtime.weights import PreparedWeights, Recipe
from relight._core.runtime.array import Array, tensor_of
from relight._core.runtime.records import OnGradient
from relight._core.runtime.steps import picker
from relight._core.state.modes import Mode
from relight._core.system import heap, torch_modes
from relight._core.system.caching import cached_property
from relight._core.types.errors import UnsupportedError
from relight._core.types.specs import Spec
from relight._graph.graph import Entry, Graph, Node

#: The output gradients that a backward pass is compiled for: whether each is given, or its spec if that is not its
#: output's.
Pattern = tuple[Spec | bool, ...]


class Variant(Replannable):
    """What both kinds share: running a forward program on arrays."""

    planned: tuple[str, ...] = "inputs", "outputs", "_program"
    #: With any, repeated calls are replayed as CUDA graphs. Each serves one call at a time.
    replayers: Sequence[Replayer] = ()

    def __init__(self, graph: Graph, variables: Sequence[Node]) -> None:
        self.inputs = [variable.specs[0] for variable in variables]
        self.outputs = [output.spec for output in graph.outputs]
        self.is_random = any(node.plan.is_random for node in graph.nodes if node.plan)
        written = {node.inputs[at].node for node in graph.nodes if node.plan for at in node.plan.writes}
        self._written = [position for position, variable in enumerate(variables) if variable in written]

    def _compile(self, graph: Graph, variables: Sequence[Node], extra: Sequence[Node] = ()) -> None:
        """Make the forward program. It is not handed the inputs that it never reads, such as folded weights."""
        read = set(graph.variables)
        self._pick = picker([position for position, variable in enumerate(variables) if variable in read])
        self._program = Program(order_effects(graph), [*self._pick(variables), *extra])

    def _run(
        self, inputs: Sequence[Array], extra: Sequence[Tensor], replayer: Replayer | None
    ) -> tuple[list[Array], list[Tensor]]:
        program, values, count = self._program, [*map(tensor_of, self._pick(inputs)), *extra], len(self.outputs)
        try:
            results = replayer.run(program, values, count) if replayer else own_results(program, program(values), count)
        finally:
            for position in self._written:
                inputs[position].mark_written()
        heap.trim_if_grown()
        return list(map(Array, results, self.outputs)), results[count:]


class InferenceProgram(Variant):
    """Computes outputs only, which leaves it free to fuse layers and to fold their weights."""

    planned = *Variant.planned, "_recipes"

    def __init__(self, graph: Graph, variables: Sequence[Node], mode: Mode, weights: PreparedWeights) -> None:
        super().__init__(graph, variables)
        graph = run_passes(graph, Stage.INFERENCE, mode)
        graph, prepared = cut(graph, lambda node: node.call is not None and node.call.op.prepares_weights)
        positions = {variable: position for position, variable in enumerate(variables)}
        layers = list(dict.fromkeys(entry.node for entry in prepared.values()))
        standing_for = {entry: variable for variable, entry in prepared.items()}
        extra = [standing_for.get(entry) or Node("unread") for layer in layers for entry in layer.outputs]
        known: dict[Node, Recipe] = {}
        self._weights, self._recipes = weights, [Recipe(layer, positions, known) for layer in layers]
        self._compile(graph, variables, extra)

    @torch_modes.excluded
    def __call__(self, inputs: Sequence[Array]) -> list[Array]:
        prepared, replayer = self._weights.get(self._recipes, inputs), take_replayer(self.replayers)
        try:
            return self._run(inputs, prepared, replayer)[0]
        finally:
            if replayer:
                replayer.lock.release()


class TrainingProgram(Variant):
    """Computes outputs and keeps what the gradients of the wanted inputs need."""

    planned = *Variant.planned, "_backwards"
    #: Is told when a backward pass has had to be compiled for a new pattern.
    on_pattern: Callable[[Pattern], None] | None = None

    def __init__(
        self,
        graph: Graph,
        variables: Sequence[Node],
        mode: Mode,
        wanted: Sequence[bool],
        patterns: Sequence[Pattern] = (),
    ) -> None:
        """The backward passes for `patterns` are compiled at once, as is the one for all outputs."""
        super().__init__(graph, variables)
        self._mode, self._wanted = mode, wanted
        self._compiled = graph = run_passes(graph, Stage.TRAINING, mode)
        self._variables = variables
        # Random draws are kept even if no rule reads them, so that `replay` can repeat the forward pass.
        drawn = [entry for node in graph.nodes if node.plan and node.plan.is_random for entry in node.outputs]
        whole = self._backward(everything := (True,) * len(self.outputs))
        self._places = {entry: place for place, entry in enumerate(dict.fromkeys([*whole.reads, *drawn]))}
        self._backwards: dict[Pattern, tuple[_Backward, Callable[[Kept], Sequence[Tensor]]]] = {}
        self._remember(everything, whole)
        for pattern in patterns:
            self._remember(pattern, self._backward(pattern))
        self._compile(run_passes(Graph([*graph.outputs, *self._places]), Stage.FORWARD, mode), variables)
        del self._typed  # A copy for another shape has its own.

    @cached_property
    def _typed(self) -> tuple[Graph, Sequence[Node], dict[Entry, Entry]]:
        """The graph that is differentiated, its variables, and the entry of `_compiled` that each of its own is."""
        graph, variables = self._compiled, self._variables
        if self.resized is None:
            return graph, variables, {}
        nodes = list(dict.fromkeys([*variables, *graph.nodes]))
        twins: dict[Node, Node] = {}
        for node, (plan, specs) in zip(nodes, self.resized([(node.plan, node.specs) for node in nodes]), strict=True):
            twins[node] = node.with_inputs(twins[entry.node].output(entry.index) for entry in node.inputs)
            twins[node].plan, twins[node].specs, twins[node].call = plan, specs, plan and plan.call
        originals = {new: old for node in nodes for old, new in zip(node.outputs, twins[node].outputs, strict=True)}
        outputs = [twins[entry.node].output(entry.index) for entry in graph.outputs]
        return Graph(outputs), [twins[node] for node in variables], originals

    @torch_modes.excluded
    def forward(self, inputs: Sequence[Array]) -> tuple[list[Array], Kept]:
        """Return the outputs, and what `backward` needs."""
        kept = Kept(take_replayer(self.replayers))
        outputs, kept[:] = self._run(inputs, (), kept.replayer)
        return outputs, kept

    @torch_modes.excluded
    def backward(
        self,
        kept: Kept,
        output_grads: Sequence[Array | None],
        last: bool = False,
        on_gradient: OnGradient | None = None,
    ) -> list[Array | None]:
        """Return the gradient of each input. `None` is zero. The `last` pass frees what was kept as it goes."""
        # Outputs without a gradient are left out, not given zeros: zero times infinity would be NaN.
        pattern = self._pattern(output_grads)
        if (found := self._backwards.get(pattern)) is None:
            found = self._remember(pattern, self._backward(pattern))
            if self.on_pattern:
                self.on_pattern(pattern)
        backward, pick = found
        tensors = [*pick(kept), *[grad and grad.tensor for grad in output_grads]]
        if last:
            kept.clear()
        if on_gradient is not None:
            return backward.run_announcing(tensors, on_gradient)
        return backward(tensors, kept.replayer and kept.replayer.backward)

    def replay(self, inputs: Sequence[Array], kept: Kept, output_grads: Sequence[Array | None]) -> list[Array | None]:
        """Do what `backward` does, call by call on the tape, so that the gradients can be differentiated."""
        graph, variables, _ = self._typed
        if any(node.plan and node.plan.is_collective for node in graph.nodes):
            raise UnsupportedError("a gradient that passes between devices in SyncBatchNorm cannot be differentiated.")
        if self.is_random and kept.replayer:
            kept.replayer.forget()  # The tape will hold the draws for longer than `kept` lives.
        gradients, placeholders = self._gradients(self._pattern(output_grads))
        pairs = zip([*variables, *placeholders], [*inputs, *output_grads], strict=True)
        arrays = {variable: array for variable, array in pairs if array is not None}
        draws = {
            node: self._picker_for(node.outputs)(kept) for node in graph.nodes if node.plan and node.plan.is_random
        }
        found = iter(interpret(Graph(filter(None, gradients)), arrays, draws))
        return [next(found) if entry else None for entry in gradients]

    def _pattern(self, output_grads: Sequence[Array | None]) -> Pattern:
        pairs = zip(output_grads, self.outputs, strict=True)
        return tuple([grad is not None and (grad.spec is spec or grad.spec) for grad, spec in pairs])

    def _backward(self, pattern: Pattern) -> "_Backward":
        return _Backward(self._typed[0], *self._gradients(pattern), self._mode)

    def _remember(
        self, pattern: Pattern, backward: "_Backward"
    ) -> tuple["_Backward", Callable[[Kept], Sequence[Tensor]]]:
        found = backward, self._picker_for(backward.reads)
        self._backwards = {**dict(list(self._backwards.items())[-_MAX_BACKWARDS:]), pattern: found}
        return found

    def _picker_for(self, entries: Sequence[Entry]) -> Callable[[Kept], Sequence[Tensor]]:
        originals = self._typed[2]
        return picker([self._places[originals.get(entry, entry)] for entry in entries])

    def _gradients(self, pattern: Pattern) -> tuple[list[Entry | None], list[Node]]:
        """Return each input's gradient, and the variables that stand for the output gradients."""
        graph, variables, _ = self._typed
        specs = [given if isinstance(given, Spec) else spec for given, spec in zip(pattern, self.outputs, strict=True)]
        placeholders = [Node.placeholder("output gradient", spec, self._mode) for spec in specs]
        seeds = [Entry(node) if given else None for node, given in zip(placeholders, pattern, strict=True)]
        wanted = [variable for variable, wants in zip(variables, self._wanted, strict=True) if wants]
        found = dict(zip(wanted, differentiate(graph, seeds, wanted), strict=True))
        return [found.get(variable) for variable in variables], placeholders


_MAX_BACKWARDS = 8


class _Backward(Replannable):
    """The part of a gradient graph that lies beyond its forward graph."""

    planned = "_specs", "_program"

    def __init__(
        self, forward: Graph, gradients: Sequence[Entry | None], output_grads: Sequence[Node], mode: Mode
    ) -> None:
        # Outputs are computed in order. From the last layer's on, each uses what is still in the cache, and frees it.
        last_first = Graph(entry for entry in reversed(gradients) if entry is not None)
        graph, origins = cut(last_first, set(forward.nodes).__contains__)
        graph = run_passes(graph, Stage.BACKWARD, mode)
        #: The entries of the forward graph that it reads.
        self.reads = list(origins.values())
        self._specs = [entry.spec if entry else None for entry in gradients]
        self._program = Program(graph, [*origins, *output_grads])

    def __call__(self, tensors: list[Any], replayer: Replayer | None) -> list[Array | None]:
        """Run on the values of `reads`, followed by the output gradients. The list is used up."""
        if replayer and replayer.lock.acquire(blocking=False):
            try:
                results = replayer.run(self._program, tensors, len(self._program.private))
            finally:
                replayer.lock.release()
        else:
            results = self._program(tensors)
        return [Array(results.pop().contiguous(), spec) if spec else None for spec in self._specs]

    def run_announcing(self, tensors: list[Any], on_gradient: OnGradient) -> list[Array | None]:
        """Do what a call does, and announce each gradient as soon as it is computed."""
        gradients: list[Array | None] = [None] * len(self._specs)
        results = [(position, spec) for position, spec in enumerate(self._specs) if spec][::-1]
        for position, spec in enumerate(self._specs):
            if spec is None:
                on_gradient(position, None)

        def on_result(number: int, tensor: Tensor) -> None:
            position, spec = results[number]
            gradients[position] = Array(tensor.contiguous(), spec)
            on_gradient(position, gradients[position])

        self._program.run_announcing(tensors, on_result)
        return gradients
