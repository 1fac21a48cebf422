"""A graph tied to arrays for its inputs, outputs and gradients."""

import contextlib
import warnings
from collections.abc import Callable, Mapping, Sequence

from relight._autograd.symbolic import differentiate
from relight._autograd.tape import GradReq, deliver, fitted
from relight._compiler.specialize import specialize
from relight._compiler.staged import Compiled, StagedGraph, compile_graph
from relight._compiler.watched import WatchedPass, Watcher
from relight._core.array import Array
from relight._core.devices import Device
from relight._core.errors import UnsupportedError
from relight._core.modes import state, switched
from relight._core.rules import filled
from relight._core.specs import Slot, Spec, StorageType
from relight._graph.build import owned_by
from relight._graph.graph import Entry, Graph, Node


def gradient_storage(
    graph: Graph, specs: Mapping[Node, Spec], wanted: Sequence[Node], device: Device
) -> dict[Node, StorageType]:
    """Return the storage type of each wanted variable's gradient, if head gradients are stored as the outputs are."""
    found: Sequence[Entry | None] = [None] * len(wanted)
    if wanted and not graph.is_dynamic:
        with switched(recording=False, training=True):
            typed, twins = specialize(graph, [specs[variable] for variable in graph.variables], device, state.mode)
            twin_of = dict(zip(graph.variables, twins, strict=True))
            seeds = [Entry(Node.placeholder("head gradient", head.spec)) for head in typed.heads]
            with contextlib.suppress(UnsupportedError):  # A missing gradient matters only to a backward pass.
                found = differentiate(typed, seeds, [twin_of[variable] for variable in wanted])
    return {node: entry.spec.stype if entry else "default" for node, entry in zip(wanted, found, strict=True)}


class BoundGraph:
    """Runs forward and backward passes in place. The tape plays no part."""

    def __init__(
        self,
        compiled: Compiled,
        arrays: Mapping[Node, Array],
        grads: Mapping[Node, tuple[Array, GradReq]],
        device: Device,
    ) -> None:
        graph = owned_by(compiled.graph, self)
        self.compiled = compiled if graph.heads == compiled.graph.heads else compile_graph(graph)
        self._device = device
        self._inputs = [arrays[variable] for variable in graph.variables]
        self._np_shape = state.mode.np_shape
        grads = {variable: pair for variable, pair in grads.items() if pair[1] != "null"}
        for variable, (buffer, _) in grads.items():
            Slot(f"the gradient of {variable.name}", buffer.spec.as_facts()).has_shape(arrays[variable].shape)
        self._grads = [grads.get(variable) for variable in graph.variables]
        specs = self.compiled.outputs([array.spec for array in self._inputs], device)
        self.outputs = [Array.zeros(spec) for spec in specs]
        #: The backward pass of the last forward pass, with all that it kept.
        self._last: Callable[[Sequence[Array]], list[Array | None]] | None = None

    def forward(self, training: bool, watcher: Watcher | None = None) -> None:
        """Compute `outputs`. A watcher is shown every value of this pass, and of its backward pass."""
        self._last = None
        with switched(recording=False, training=training, np_shape=self._np_shape):
            if watcher is not None:
                results = self._forward_watched(watcher)
            elif any(self._grads) and (training or not self._is_repeatable()):
                results = self._forward_and_keep()
            else:
                results = self.compiled(self._inputs, self._device)
        self._publish(results)

    def backward(self, head_grads: Sequence[Array], training: bool) -> None:
        """Deliver the gradients of the last forward pass. Outputs beyond `head_grads` get ones."""
        if len(head_grads) > len(self.outputs):
            # MXNet never looked at the surplus, so working programs pass some.
            warnings.warn(f"there are {len(self.outputs)} outputs, but {len(head_grads)} head gradients.", stacklevel=3)
        if not any(self._grads):
            return
        with switched(recording=False, training=False, np_shape=self._np_shape):
            if self._last is None:
                results = self._forward_and_keep()  # Prediction keeps nothing, since a gradient seldom follows it.
                if self.compiled.graph.is_dynamic:
                    self._publish(results)  # The head gradients must fit these.
        assert self._last is not None
        with switched(recording=False, training=training, np_shape=self._np_shape):
            seeds = [fitted(g, out.spec, "a head gradient") for g, out in zip(head_grads, self.outputs, strict=False)]
            seeds += [filled(out, out.spec, 1) for out in self.outputs[len(seeds) :]]
            gradients = self._last(seeds)
        written = set()
        for gradient, target in zip(gradients, self._grads, strict=True):
            if target is not None:
                buffer, req = target
                deliver(gradient, buffer, "add" if buffer in written else req)  # Variables may share a name.
                written.add(buffer)

    def release(self) -> None:
        """Let go of what the last forward pass kept for its backward pass."""
        self._last = None

    def _is_repeatable(self) -> bool:
        """Whether `backward` can repeat a pass that kept nothing. Random draws cannot be, and stages may hide some."""
        compiled = self.compiled
        return not (isinstance(compiled, StagedGraph) or compiled.predictor(self._inputs, self._device).is_random)

    def _publish(self, results: Sequence[Array]) -> None:
        for output, result in zip(self.outputs, results, strict=True):
            if output.shape == result.shape:
                output.write(result.tensor)
            else:
                output.become(result)

    def _forward_watched(self, watcher: Watcher) -> list[Array]:
        if self.compiled.graph.is_dynamic:
            raise UnsupportedError("a graph with control flow, or shapes that depend on values, cannot be monitored.")
        typed = specialize(self.compiled.graph, [array.spec for array in self._inputs], self._device, state.mode)
        watched = WatchedPass(*typed, self._inputs, tuple(map(bool, self._grads)), watcher)
        self._last = watched.backward if any(self._grads) else None
        return watched.outputs

    def _forward_and_keep(self) -> list[Array]:
        results, self._last = self.compiled.forward(self._inputs, self._device, tuple(map(bool, self._grads)))
        return results
