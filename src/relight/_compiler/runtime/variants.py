"""A graph compiled for one set of input specs: with gradients, or without."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from relight._autograd.symbolic import differentiate
from relight._compiler.passes.fusion import fuse
from relight._compiler.passes.layers import join_layers, prepare_layers, use_channels_last
from relight._compiler.passes.patterns import recognize
from relight._compiler.passes.simplify import cut, drop_identities, merge_duplicates, order_effects
from relight._compiler.passes.statistics import gather_statistics
from relight._compiler.runtime.interpreter import interpret
from relight._compiler.runtime.program import Program
from relight._compiler.runtime.replays import Kept, Replayer, own_results, take_replayer
from relight._compiler.runtime.weights import PreparedWeights, Recipe
from relight._core.runtime.array import Array, tensor_of
from relight._core.runtime.records import OnGradient
from relight._core.runtime.steps import picker
from relight._core.state.modes import state
from relight._core.system import heap, torch_modes
from relight._core.types.errors import UnsupportedError
from relight._core.types.specs import Spec
from relight._graph.graph import Entry, Graph, Node

#: The output gradients that a backward pass is compiled for. One may be absent, or stored unlike its output.
_Heads = tuple[Spec | None, ...]


class Variant:
    """What both kinds share: running a forward program on arrays."""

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
        graph = gather_statistics(graph) if state.mode.tuned else graph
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

    def __init__(self, graph: Graph, variables: Sequence[Node], weights: PreparedWeights) -> None:
        super().__init__(graph, variables)
        graph = merge_duplicates(drop_identities(graph, for_gradient=False))
        if state.mode.tuned:
            graph = fuse(use_channels_last(prepare_layers(recognize(graph))))
        graph, prepared = cut(graph, lambda node: node.call is not None and node.call.op.prepares_weights)
        positions = {variable: position for position, variable in enumerate(variables)}
        layers = list(dict.fromkeys(entry.node for entry in prepared.values()))
        standing_for = {entry: variable for variable, entry in prepared.items()}
        extra = [standing_for.get(entry) or Node("unread") for layer in layers for entry in layer.outputs]
        self._weights, self._recipes = weights, [Recipe(layer, positions) for layer in layers]
        self._compile(join_layers(graph), variables, extra)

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

    def __init__(self, graph: Graph, variables: Sequence[Node], wanted: Sequence[bool]) -> None:
        super().__init__(graph, variables)
        graph = merge_duplicates(drop_identities(graph, for_gradient=True))
        self._graph = use_channels_last(recognize(graph)) if state.mode.tuned else graph
        self._variables, self._wanted = variables, wanted
        # Random draws are kept even if no rule reads them, so that `replay` can repeat the forward pass.
        drawn = [entry for node in self._graph.nodes if node.plan and node.plan.is_random for entry in node.outputs]
        everything: _Heads = tuple(self.outputs)
        whole = _Backward(self._graph, *self._gradients(everything))
        self._kept = list(dict.fromkeys([*whole.reads, *drawn]))
        self._backwards = {everything: (whole, self._picker_for(whole))}
        self._compile(fuse(Graph([*self._graph.outputs, *self._kept])), variables)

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
        outputs = tuple([grad.spec if grad else None for grad in output_grads])
        found = self._backwards.get(outputs)
        if found is None:
            backward = _Backward(self._graph, *self._gradients(outputs))
            found = backward, self._picker_for(backward)
            self._backwards = {**dict(list(self._backwards.items())[-_MAX_BACKWARDS:]), outputs: found}
        backward, pick = found
        tensors = [*pick(kept), *[grad and grad.tensor for grad in output_grads]]
        if last:
            kept.clear()
        if on_gradient is not None:
            return backward.run_announcing(tensors, on_gradient)
        return backward(tensors, kept.replayer and kept.replayer.backward)

    def replay(self, inputs: Sequence[Array], kept: Kept, output_grads: Sequence[Array | None]) -> list[Array | None]:
        """Do what `backward` does, call by call on the tape, so that the gradients can be differentiated."""
        if any(node.plan and node.plan.is_collective for node in self._graph.nodes):
            raise UnsupportedError("a gradient that passes between devices in SyncBatchNorm cannot be differentiated.")
        if self.is_random and kept.replayer:
            kept.replayer.forget()  # The tape will hold the draws for longer than `kept` lives.
        gradients, placeholders = self._gradients(tuple(grad.spec if grad else None for grad in output_grads))
        pairs = zip([*self._variables, *placeholders], [*inputs, *output_grads], strict=True)
        arrays = {variable: array for variable, array in pairs if array is not None}
        values = dict(zip(self._kept, kept, strict=True))
        draws = {
            node: [values[entry] for entry in node.outputs]
            for node in self._graph.nodes
            if node.plan and node.plan.is_random
        }
        found = iter(interpret(Graph(filter(None, gradients)), arrays, draws))
        return [next(found) if entry else None for entry in gradients]

    def _picker_for(self, backward: "_Backward") -> Callable[[list[Tensor]], Sequence[Tensor]]:
        places = {entry: place for place, entry in enumerate(self._kept)}
        return picker([places[entry] for entry in backward.reads])

    def _gradients(self, outputs: _Heads) -> tuple[list[Entry | None], list[Node]]:
        """Return each input's gradient, and the variables that stand for the output gradients."""
        specs = zip(outputs, self.outputs, strict=True)
        placeholders = [Node.placeholder("output gradient", result or output) for result, output in specs]
        seeds = [Entry(node) if result else None for node, result in zip(placeholders, outputs, strict=True)]
        wanted = [variable for variable, wants in zip(self._variables, self._wanted, strict=True) if wants]
        found = dict(zip(wanted, differentiate(self._graph, seeds, wanted), strict=True))
        return [found.get(variable) for variable in self._variables], placeholders


_MAX_BACKWARDS = 8


class _Backward:
    """The part of a gradient graph that lies beyond its forward graph."""

    def __init__(self, forward: Graph, gradients: Sequence[Entry | None], output_grads: Sequence[Node]) -> None:
        # Outputs are computed in order. From the last layer's on, each uses what is still in the cache, and frees it.
        last_first = Graph(entry for entry in reversed(gradients) if entry is not None)
        graph, origins = cut(last_first, set(forward.nodes).__contains__)
        graph = fuse(merge_duplicates(drop_identities(graph, for_gradient=False)))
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
