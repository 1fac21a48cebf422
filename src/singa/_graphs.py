"""A model's `forward` as a compiled graph.

The first call with some shapes runs eagerly and is traced. Later ones run the graph as a single operator, for as long
as the attributes of the model's layers stay as they were.
"""

import warnings
import weakref
from collections.abc import Callable, Hashable, Sequence
from types import EllipsisType
from typing import Any

import numpy as np

from relight._engine import Array, CompiledGraph, Entry, Graph, MXNetError, Node, nested
from relight._engine.operators import stop_gradient
from singa._tracing import IDLE, Observer, Trace, observed_by
from singa.autograd._builtin import is_training
from singa.autograd._operator import Operator
from singa.autograd._tape import Gradients, fitted, unshared
from singa.layer import Layer
from singa.singa_wrap import Tensor as Raw
from singa.singa_wrap._tensor import arrays_of, engine_mode
from singa.tensor._tensor import Tensor, operand

_CONSTANTS = (bool, int, float, str, bytes, type(None), np.number, np.bool_)
_LEAVES = Tensor, *_CONSTANTS
_MAX_TRACES = 64
#: How many traces in a row may go stale unused before the model is taken to change at every call.
_MAX_WASTED = 3


class _NoLayoutError(Exception):
    """Something is neither a tensor, a constant nor a plain container of those."""


def _layout(given: Any) -> Hashable:
    """Describe nested containers: all that they hold but the tensors."""
    return nested.map_leaves(_leaf_layout, given, build=_container_layout)


def _leaf_layout(leaf: Any) -> Any:
    if not isinstance(leaf, _LEAVES):
        raise _NoLayoutError(f"takes or returns a {type(leaf).__name__}")
    return Tensor if isinstance(leaf, Tensor) else (type(leaf), leaf)


def _container_layout(container: Any, items: list[Any]) -> Any:
    kind = type(container)
    if kind not in nested.CONTAINERS:
        raise _NoLayoutError(f"takes or returns a {kind.__name__}")
    keys = list(container) if kind is dict else None
    if keys and nested.leaves(keys, Tensor):
        raise _NoLayoutError("takes or returns a dict with a tensor as a key")
    return kind, _layout(keys) if keys else None, tuple(items)


def _traits(tensor: Tensor) -> Hashable:
    return tensor.data._array.spec, tensor.requires_grad, tensor._takes_gradient()


class _Attributes:
    """The attributes that a model's layers had at one moment."""

    def __init__(self, model: Layer) -> None:
        # The model holds this object, so neither the model nor its graphs are held in return.
        self._rows = [
            (weakref.ref(layer), name, value)
            for layer in model._tree()
            for name, value in vars(layer).items()
            if not isinstance(value, Graphs)
        ]
        self.count = len(self._rows)

    def keep_only(self, read: Callable[[Raw], bool]) -> list[Tensor]:
        """Forget the tensors whose data was not read, and return the others."""
        self._rows = [row for row in self._rows if not isinstance(row[2], Tensor) or read(row[2].data)]
        return [value for _, _, value in self._rows if isinstance(value, Tensor)]

    def changed(self) -> str | None:
        """Return the name of one that differs now."""
        for reference, name, before in self._rows:
            now = self if (layer := reference()) is None else vars(layer).get(name, self)
            if now is not before and not (isinstance(now, _CONSTANTS) and type(now) is type(before) and now == before):
                return name
        return None


class _Recording:
    """A traced call, and what must hold for its graph to stand in for another."""

    def __init__(self, trace: Trace, arguments: list[Tensor], result: Any, attributes: _Attributes) -> None:
        outputs = nested.leaves(result, Tensor)
        #: What the call returned, with `...` in place of each tensor.
        self._pattern = nested.map_instances(lambda _: ..., result, Tensor)
        self.output_count, self.updated = len(outputs), list(trace.updated)
        graph, self.skipped = _in_order_of_drawing(trace, [trace.entry(each.data, each) for each in outputs])
        self.graph = CompiledGraph(graph)
        self.device = next((head.spec.device for head in graph.outputs), None)
        raws = {node: raw for raw, node in trace.variables.items()}
        positions = {each.data: position for position, each in enumerate(arguments)}
        #: For each variable: the position of an argument, or a tensor, or a raw tensor that gets no gradient.
        self.variables = [
            positions.get(raw, trace.owners.get(raw, raw)) for raw in map(raws.__getitem__, graph.variables)
        ]
        self.reaches = _reaches(graph)[self.skipped :]
        self._attributes = attributes
        held = [each for each in self.variables if isinstance(each, Tensor)]
        held += attributes.keep_only(trace.variables.__contains__)
        self._held = [(each, each.data, _traits(each)) for each in dict.fromkeys(held)]
        self.latest: Callable[[], CompiledForward | None] = lambda: None

    def result_from(self, outputs: Sequence[Tensor]) -> Any:
        """Return the graph's outputs, nested as the call returned its own."""
        remaining = iter(outputs)
        return nested.map_instances(lambda _: next(remaining), self._pattern, EllipsisType)

    def staleness(self) -> str | None:
        """Return what has changed since the call, if anything has."""
        for tensor, data, traits in self._held:
            if tensor.data is not data or _traits(tensor) != traits:
                return f"the tensor {tensor.name!r}"
        name = self._attributes.changed()
        return name and f"the attribute {name!r}"


def _in_order_of_drawing(trace: Trace, outputs: list[Entry]) -> tuple[Graph, int]:
    """Return a graph that draws random numbers in the order that the call did, and how many heads it has for that."""

    def draws(graph: Graph) -> list[Node]:
        return [node for node in graph.nodes if node.plan and node.plan.is_random]

    heads = [*outputs, *trace.updated.values()]
    plain, ordered = Graph(heads), Graph([*trace.draws, *heads])
    return (plain, 0) if draws(plain) == draws(ordered) else (ordered, len(trace.draws))


def _reaches(graph: Graph) -> list[int]:
    """Return, for each head, a bit for each variable to which its gradient flows."""
    bits = {variable: 1 << position for position, variable in enumerate(graph.variables)}
    for node in graph.nodes:
        if node.call:
            bits[node] = 0
            for entry in node.inputs if node.call.op is not stop_gradient else ():
                bits[node] |= bits[entry.node]
    return [bits[head.node] for head in graph.outputs]


class CompiledForward(Operator):
    """A model's whole `forward`, as one operator. Its inputs are the arguments and the parameters."""

    def __init__(self, recording: _Recording, arguments: list[Tensor], rerun: Callable[[], Any]) -> None:
        super().__init__()
        self._recording, self._rerun, self._training = recording, rerun, is_training()
        variables = [arguments[each] if isinstance(each, int) else each for each in recording.variables]
        self._places = [place for place, each in enumerate(variables) if isinstance(each, Tensor)]
        self.inputs = [each for each in variables if isinstance(each, Tensor)]
        self._arrays = arrays_of([each.data if isinstance(each, Tensor) else each for each in variables])
        self._kept: Any = None
        self._pulled = False

    def unfolded(self) -> list[Tensor]:
        """Run the same call eagerly, and return its outputs in the order of ours, so that each step can be seen."""
        with observed_by(Observer()):
            return nested.leaves(self._rerun(), Tensor)

    def _forward_from(self, xs: Sequence[Raw]) -> list[Raw]:
        recording = self._recording
        # The last step's activations would otherwise live, through its loss, until this step has made its own.
        if (previous := recording.latest()) is not None and previous._pulled:
            previous._kept = None
        recording.latest = weakref.ref(self)
        with engine_mode(self._training):
            if self._training and any(self._input_sources):
                results, self._kept = self._learner().forward(self._arrays)
            else:
                results = recording.graph(self._arrays, recording.device)  # type: ignore[arg-type]
        raws = [Raw._of(array) for array in results[recording.skipped :]]
        for target, values in zip(recording.updated, raws[recording.output_count :], strict=True):
            target._assign(values)
        return raws[: recording.output_count]

    def _learner(self) -> Any:
        places = {place for place, parent in zip(self._places, self._input_sources, strict=True) if parent}
        wanted = tuple([place in places for place in range(len(self._arrays))])
        return self._recording.graph.for_training(self._arrays, self._recording.device, wanted)  # type: ignore[arg-type]

    def backward(self, *dys: Any) -> tuple[Raw | None, ...]:
        """Return the raw gradient of each input that leads to a parameter, and `None` for the others."""
        dys += (None,) * (len(self._output_specs) - len(dys))
        with engine_mode():
            pairs = zip(dys, self._output_specs, strict=True)
            given = [None if dy is None else fitted(operand(dy), spec, "dy") for dy, spec in pairs]
            found = unshared(self._pull(given), given)
        reached = self._reached_inputs([each is not None for each in given])
        return tuple(
            Raw._of(dx or Array.zeros(spec)) if parent and is_reached else None
            for dx, spec, parent, is_reached in zip(found, self._input_specs, self._input_sources, reached, strict=True)
        )

    def _pull(self, grads: Gradients) -> Gradients:
        recording = self._recording
        with engine_mode(self._training):
            learner = self._learner()
            if self._kept is None:
                if self._pulled or learner.is_random or recording.updated:
                    raise MXNetError("what this gradient needs is gone, since the model's graph has run again.")
                self._kept = learner.forward(self._arrays)[1]  # Outside training, nothing was kept.
            found = learner.backward(self._kept, [None] * recording.skipped + grads + [None] * len(recording.updated))
        self._pulled = True
        reached = self._reached_inputs([each is not None for each in grads])
        return [found[place] if is_reached else None for place, is_reached in zip(self._places, reached, strict=True)]

    def _reached_inputs(self, outputs: Sequence[bool]) -> list[bool]:
        reached = 0
        for is_given, bits in zip(outputs, self._recording.reaches, strict=False):
            reached |= bits if is_given else 0
        return [bool(reached >> place & 1) for place in self._places]


class Graphs:
    """The traced calls of one model."""

    def __init__(self) -> None:
        self._recordings: dict[Hashable, _Recording] = {}
        self._wasted = 0
        #: Whether the model has proved untraceable.
        self.refused = False

    def __reduce__(self) -> tuple[Any, ...]:
        return Graphs, ()

    def call(self, model: Layer, forward: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Return `forward(model, *args, **kwargs)`, from its graph if there is one."""

        def run() -> Any:
            return forward(model, *args, **kwargs)

        arguments = nested.leaves((args, kwargs), Tensor)
        try:
            layout = _layout((args, kwargs))
        except _NoLayoutError as error:
            self._refuse(model, str(error))
            return run()
        raws = [each.data for each in arguments]
        key = forward, layout, tuple(map(_traits, arguments)), tuple(map(raws.index, raws)), is_training()
        key += (getattr(model, "training", None),)  # type: ignore[assignment]
        recording = self._recordings.pop(key, None)
        if recording is not None:
            if (change := recording.staleness()) is None:
                self._recordings[key], self._wasted = recording, 0
                step = CompiledForward(recording, arguments, run)
                return recording.result_from(step(*step.inputs))
            self._waste(model, change)
        return run() if self.refused else self._trace(model, run, arguments, key)

    def _trace(self, model: Layer, run: Callable[[], Any], arguments: list[Tensor], key: Hashable) -> Any:
        trace, attributes = Trace(arguments), _Attributes(model)
        with observed_by(trace):
            result = run()
        if (name := attributes.changed()) or _Attributes(model).count != attributes.count:
            self._waste(model, f"the attribute {name!r}" if name else "the set of attributes")
            return result
        outputs = nested.leaves(result, Tensor)
        try:
            _layout(result)
            with observed_by(IDLE), engine_mode(is_training()):
                recording = None if trace.objection(outputs) else _Recording(trace, arguments, result, attributes)
        except _NoLayoutError as error:
            trace.object(str(error))
        if not outputs:
            trace.object("returns no tensor")
        if reason := trace.objection(outputs):
            self._refuse(model, reason)
        elif recording is not None:
            self._recordings[key] = recording
            if len(self._recordings) > _MAX_TRACES:
                del self._recordings[next(iter(self._recordings))]
        return result

    def _waste(self, model: Layer, change: str) -> None:
        self._wasted += 1
        if self._wasted > _MAX_WASTED:
            self._refuse(model, f"may depend on {change}, which changes at every call")

    def _refuse(self, model: Layer, reason: str) -> None:
        self.refused, self._recordings = True, {}
        message = f"{type(model).__name__} runs without a graph, since its forward {reason}. The results are the same."
        warnings.warn(message, RuntimeWarning, stacklevel=2)
