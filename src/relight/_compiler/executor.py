"""A graph tied to arrays for its inputs, outputs and gradients."""

import contextlib
from collections.abc import Mapping, Sequence

from torch import Tensor

from relight._autograd.symbolic import differentiate
from relight._autograd.tape import GradReq, deliver, fitted
from relight._compiler.compiled import CompiledGraph
from relight._compiler.specialize import specialize
from relight._compiler.variants import Learner
from relight._core.array import Array
from relight._core.devices import Device
from relight._core.errors import ArgumentError, UnsupportedError
from relight._core.modes import state, switched
from relight._core.rules import filled
from relight._core.specs import Slot, Spec, StorageType
from relight._graph.graph import Entry, Graph, Node


def gradient_storage(
    graph: Graph, specs: Mapping[Node, Spec], wanted: Sequence[Node], device: Device
) -> dict[Node, StorageType]:
    """Return the storage type of each wanted variable's gradient, if head gradients are stored as the outputs are."""
    found: Sequence[Entry | None] = [None] * len(wanted)
    if wanted:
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
        self, graph: Graph, arrays: Mapping[Node, Array], grads: Mapping[Node, tuple[Array, GradReq]], device: Device
    ) -> None:
        self._compiled, self._device = CompiledGraph(graph), device
        self._inputs = [arrays[variable] for variable in graph.variables]
        self._np_shape = state.mode.np_shape
        grads = {variable: pair for variable, pair in grads.items() if pair[1] != "null"}
        for variable, (buffer, _) in grads.items():
            Slot(f"the gradient of {variable.name}", buffer.spec.as_facts()).has_shape(arrays[variable].shape)
        self._grads = [grads.get(variable) for variable in graph.variables]
        typed, _ = specialize(graph, [array.spec for array in self._inputs], device, state.mode)
        self.outputs = [Array.zeros(head.spec) for head in typed.heads]
        self._last: tuple[Learner, dict[Entry, Tensor]] | None = None

    def forward(self, training: bool) -> None:
        """Compute `outputs`."""
        self._last = None
        with switched(recording=False, training=training, np_shape=self._np_shape):
            # Without training, `backward` repeats the pass if it has to; but random draws cannot be repeated.
            if any(self._grads) and (training or self._compiled.predictor(self._inputs, self._device).is_random):
                results = self._forward_and_keep()
            else:
                results = self._compiled.predictor(self._inputs, self._device)(self._inputs)
        for output, result in zip(self.outputs, results, strict=True):
            output.write(result.tensor)

    def backward(self, head_grads: Sequence[Array], training: bool) -> None:
        """Deliver the gradients of the last forward pass. Outputs beyond `head_grads` get ones."""
        if len(head_grads) > len(self.outputs):
            raise ArgumentError(f"there are {len(self.outputs)} outputs, but {len(head_grads)} head gradients.")
        if not any(self._grads):
            return
        with switched(recording=False, training=False, np_shape=self._np_shape):
            if self._last is None:
                self._forward_and_keep()  # Prediction keeps nothing, since a gradient seldom follows it.
        assert self._last is not None
        learner, kept = self._last
        with switched(recording=False, training=training, np_shape=self._np_shape):
            seeds = [fitted(g, out.spec, "a head gradient") for g, out in zip(head_grads, self.outputs, strict=False)]
            seeds += [filled(out, out.spec, 1) for out in self.outputs[len(seeds) :]]
            gradients = learner.backward(kept, seeds)
        written = set()
        for gradient, target in zip(gradients, self._grads, strict=True):
            if target is not None:
                buffer, req = target
                deliver(gradient, buffer, "add" if buffer in written else req)  # Variables may share a name.
                written.add(buffer)

    def _forward_and_keep(self) -> list[Array]:
        learner = self._compiled.learner(self._inputs, self._device, tuple(map(bool, self._grads)))
        results, kept = learner.forward(self._inputs)
        self._last = learner, kept
        return results
