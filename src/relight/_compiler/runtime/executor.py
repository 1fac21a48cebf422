"""A graph tied to arrays for its inputs, outputs and gradients."""

import contextlib
import itertools
import os
import warnings
from collections.abc import Callable, Mapping, Sequence

from relight._autograd.listeners import Announcer, listeners
from relight._autograd.tape import GradReq, deliver, fitted
from relight._compiler import inspection
from relight._compiler.runtime.compiled import CompiledBackward
from relight._compiler.runtime.snapshots import Snapshot
from relight._compiler.runtime.staged import Compiled, StagedGraph, compile_graph
from relight._core.ops.rules import filled
from relight._core.runtime import records
from relight._core.runtime.array import Array
from relight._core.runtime.execution import Interceptor, watched_by
from relight._core.runtime.records import Record
from relight._core.state.modes import state, switched
from relight._core.system import torch_modes
from relight._core.types.devices import Device
from relight._core.types.specs import Slot, Spec
from relight._graph.build import owned_by
from relight._graph.graph import Graph, Node


class BoundGraph:
    """Runs forward and backward passes in place. The tape plays no part."""

    _watcher: Interceptor | None = None

    def __init__(
        self,
        compiled: Compiled,
        arrays: Mapping[Node, Array],
        grads: Mapping[Node, tuple[Array, GradReq]],
        device: Device,
    ) -> None:
        graph = owned_by(compiled.graph, self)
        self.compiled = compiled if graph.outputs == compiled.graph.outputs else compile_graph(graph)
        self._device = device
        self._inputs = [arrays[variable] for variable in graph.variables]
        merging = os.environ.get("MXNET_ELIMINATE_COMMON_EXPR") != "0"
        self._switches = {"np_shape": state.mode.np_shape, "merging": merging}
        grads = {variable: pair for variable, pair in grads.items() if pair[1] != "null"}
        for variable, (buffer, _) in grads.items():
            Slot(f"the gradient of {variable.name}", buffer.spec.as_facts()).has_shape(arrays[variable].shape)
        self._grads = [grads.get(variable) for variable in graph.variables]
        specs = self.compiled.outputs([array.spec for array in self._inputs], device)
        self.outputs = [Array.zeros(spec) for spec in specs]
        self._snapshot = Snapshot([variable.name for variable in graph.variables])
        #: While it lives, a write to an input leaves what the last forward pass has read.
        self._guard: Record | None = None
        #: The backward pass of the last forward pass, with all that it kept.
        self._last: Callable[[Sequence[Array]], list[Array | None]] | None = None

    @torch_modes.excluded
    def forward(self, training: bool, watcher: Interceptor | None = None) -> None:
        """Compute `outputs`. A watcher is shown every value of this pass, and of its backward pass."""
        self.release()
        self._watcher = watcher
        sampling = training and not any(self._grads)
        with switched(recording=False, training=training, sampling=sampling, **self._switches), self._watched():
            if any(self._grads) and (training or watcher or not self._is_repeatable()):
                self._snapshot.clear()
                results = self._forward_and_keep(self._guarded_inputs())
            else:
                if any(self._grads):
                    self._snapshot.take(self._inputs)
                results = self.compiled(self._inputs, self._device)
        self._publish(results)

    @torch_modes.excluded
    def backward(self, output_grads: Sequence[Array], training: bool) -> None:
        """Deliver the gradients of the last forward pass. Outputs beyond `output_grads` get ones."""
        self._guard = None  # The next batch may now be loaded without a copy.
        if len(output_grads) > len(self.outputs):
            # MXNet never looked at the surplus, so working programs pass some.
            warnings.warn(
                f"there are {len(self.outputs)} outputs, but {len(output_grads)} head gradients.", stacklevel=3
            )
        if not any(self._grads):
            return
        if self._last is None:
            with switched(recording=False, training=False, **self._switches):
                # Prediction keeps only its inputs, since a gradient seldom follows it.
                results = self._forward_and_keep(self._snapshot.recall(self._inputs))
                if self.compiled.graph.is_dynamic:
                    self._publish(results)  # The output gradients must fit these.
        targets: list[tuple[Array, GradReq]] = []
        written = set()
        for buffer, req in filter(None, self._grads):
            targets.append((buffer, "add" if buffer in written else req))  # Variables may share a name.
            written.add(buffer)
        announcer = Announcer.of(targets) if listeners else None
        with switched(recording=False, training=training, **self._switches), self._watched():
            given = zip(output_grads, self.outputs, strict=False)
            seeds = [fitted(grad, out.spec, "a head gradient") for grad, out in given]
            seeds += [filled(out, out.spec, 1) for out in self.outputs[len(seeds) :]]
            gradients = list(itertools.compress(self._gradients(seeds, announcer), self._grads))
        deliver(gradients, targets, output_grads, announcer)

    def release(self) -> None:
        """Let go of what the last forward pass kept for its backward pass."""
        self._last = self._guard = None

    def peak_bytes(self) -> int | None:
        """Return about how much memory a pass takes beside its inputs, or `None` if that depends on values."""
        graph = self.compiled.graph
        wanted = [variable for variable, grad in zip(graph.variables, self._grads, strict=True) if grad]
        with switched(**self._switches):
            return None if graph.is_dynamic else inspection.peak_bytes(graph, self._specs(), wanted, self._device)

    def without_duplicates(self) -> Graph:
        """Return the graph with each repeated expression merged. A dynamic one is returned as it is."""
        graph = self.compiled.graph
        with switched(**self._switches):
            return graph if graph.is_dynamic else inspection.without_duplicates(graph, self._specs(), self._device)

    def _gradients(self, seeds: Sequence[Array], announcer: Announcer | None) -> list[Array | None]:
        """Return the gradient of each input. Only a pass that was compiled as a whole announces them on its way."""
        assert self._last is not None
        if announcer is None or not isinstance(self._last, CompiledBackward):
            return self._last(seeds)
        wanted = [position for position, grad in enumerate(self._grads) if grad]
        targets = {position: target for target, position in enumerate(wanted)}

        def on_gradient(position: int, gradient: Array | None) -> None:
            if position in targets:
                announcer.announce(targets[position], gradient)

        return self._last(seeds, on_gradient)

    def _specs(self) -> dict[Node, Spec]:
        return {node: array.spec for node, array in zip(self.compiled.graph.variables, self._inputs, strict=True)}

    def _is_repeatable(self) -> bool:
        """Whether `backward` can repeat a pass that kept nothing. Random draws cannot be, and stages may hide some."""
        compiled = self.compiled
        return not (isinstance(compiled, StagedGraph) or compiled.for_inference(self._inputs, self._device).is_random)

    def _publish(self, results: Sequence[Array]) -> None:
        for output, result in zip(self.outputs, results, strict=True):
            if output.shape == result.shape:
                output.write(result.tensor)
            else:
                output.become(result)

    def _watched(self) -> contextlib.AbstractContextManager[None]:
        return watched_by(self._watcher) if self._watcher else contextlib.nullcontext()

    def _guarded_inputs(self) -> Sequence[Array]:
        self._guard, graph = Record((), (), needed=False), self.compiled.graph
        records.recorded += 1
        for variable, array in zip(graph.variables, self._inputs, strict=True):
            if variable not in graph.state_variables:
                array.storage.note(self._guard)
        return self._inputs

    def _forward_and_keep(self, inputs: Sequence[Array]) -> list[Array]:
        results, self._last = self.compiled.forward(inputs, self._device, tuple(map(bool, self._grads)))
        return results
