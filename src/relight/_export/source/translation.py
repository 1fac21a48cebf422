"""Turning a graph into steps, with a template for each operator."""

import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from torch import Tensor

from relight._core.ops.hooks import ask
from relight._core.state.modes import Mode
from relight._core.types import dtypes
from relight._core.types.errors import UnsupportedError
from relight._core.types.specs import Facts
from relight._export.model import LayerError
from relight._export.source import names
from relight._export.source.program import (
    ACTIVATION,
    BUFFER,
    CONSTANT,
    PARAMETER,
    Block,
    Code,
    Layer,
    Step,
    Value,
    Weight,
    needed,
)
from relight._export.source.registry import template_for
from relight._graph.control import subgraphs_of
from relight._graph.graph import Entry, Graph, Node

_TOKEN = re.compile(r"\b_t\d+\b")
#: What is known of each entry, on the example and then on inputs of other sizes.
Trials = Sequence[Mapping[Entry, Facts]]


def check_supported(graph: Graph) -> None:
    """Raise an error that names every operator which has no template."""
    lacking: dict[str, Node] = {}
    graphs = [graph]
    while graphs:
        for node in graphs.pop().nodes:
            graphs += subgraphs_of(node)
            if node.call and not template_for(node.call.op):
                lacking.setdefault(node.call.op.name, node)
    if lacking:
        first, *others = lacking
        more = f" Nor is there one for {', '.join(others)}." if others else ""
        raise LayerError(lacking[first], f"there is no template that writes it as PyTorch source.{more}")


class Translator:
    """Collects the steps of one `forward`. Templates ask for it as `code`."""

    def __init__(self, mode: Mode, outer: "Translator | None" = None) -> None:
        self.mode = mode
        #: How the written model differs from the original in training.
        self.notes: dict[str, None] = outer.notes if outer else {}
        self._tokens: dict[str, Any] = outer._tokens if outer else {}
        self._made: dict[Hashable, Any] = outer._made if outer else {}
        self._steps: list[Step] = []
        self._computed: dict[Hashable, list[Value]] = {}
        #: The values so far whose shapes are known, from the inputs on.
        self.values: list[Value] = []
        self._name, self._is_random = "", False

    def translate(self, graph: Graph, given: Mapping[Node, Value], inputs: Sequence[Value], trials: Trials) -> Block:
        """Return the module for a graph, given a value for each variable. `inputs` are those that it is called with."""
        values = {Entry(node): value for node, value in given.items()}
        self.values += inputs
        for node in graph.nodes:
            if node.call:
                try:
                    results = self._call(node, [values[entry] for entry in node.inputs], trials)
                except UnsupportedError as error:
                    raise error if isinstance(error, LayerError) else LayerError(node, str(error)) from None
                values.update(zip(node.outputs, results, strict=False))
                if any(entry in graph.readers for entry in node.outputs[len(results) :]):
                    raise LayerError(node, "only its first outputs can be written as PyTorch source.")
        outputs = [values[entry] for entry in graph.outputs]
        outputs = [self.emit(f"{value}.clone()") if self._is_held(value) else value for value in outputs]
        return self._registered(Block(needed(self._steps, outputs), list(inputs), outputs, "model"))

    def _call(self, node: Node, inputs: list[Value], trials: Trials) -> list[Value]:
        call = node.call
        assert call is not None
        self._name, self._is_random = node.name, "generator" in call.op.supplied
        outs = [self.argument([facts[entry] for facts in trials]) for entry in node.visible_outputs]
        hidden = [None] * (len(call.outputs) - len(outs))
        scope = call.scope(inputs, [*outs, *hidden], self.mode) | {"code": self, "outs": outs}
        result = ask(template_for(call.op), scope)
        if isinstance(result, str):
            result = self.emit_many(result, [""] * len(outs))
        results = [self.emit(each) if isinstance(each, str) else each for each in _as_list(result)]
        for value, out in zip(results, outs, strict=False):
            value.shapes, value.dtype = out.shapes, out.dtype
        self.values += [value for value in results if not self._is_held(value)]
        return results

    def argument(self, facts: Sequence[Facts], hint: str = "") -> Value:
        """Return a value that no step gives, from what is known of it in each trial."""
        shapes, dtype = [each.shape for each in facts], facts[0].dtype
        if shapes[0] is None or dtype is None:
            raise UnsupportedError("the number of its axes depends on the values of the inputs.")
        # At another size `squeeze` may leave other axes.
        known = [each if each is not None and len(each) == len(shapes[0]) else shapes[0] for each in shapes]
        return self._registered(Value(hint=hint, shapes=known, dtype=dtype))

    def of_weight(self, weight: Weight, described: Value) -> Value:
        """Return the value that reads a weight."""
        kind = BUFFER if weight.kind == "buffer" else PARAMETER
        args = {"shape": tuple(weight.tensor.shape), "dtype": _unusual(described.dtype)}
        return replace(
            described, weight=weight, token=self._registered(Layer(kind, args, {"": weight}, weight.name)).token
        )

    def _is_held(self, value: Value) -> bool:
        return isinstance(self._tokens[value.token], Layer)

    def _registered(self, thing: Any) -> Any:
        thing.token = f"_t{len(self._tokens)}"
        self._tokens[thing.token] = thing
        return thing

    # What templates use.

    def emit(self, text: str, hint: str = "", **known: Any) -> Value:
        """Add a step, and return its result. `known` are further fields of that."""
        (value,) = self.emit_many(text, [hint])
        vars(value).update(known)
        return value

    def emit_many(self, text: str, hints: Sequence[str], targets: str = "") -> list[Value]:
        """Add a step that has an output for each hint, unless the same one is there already."""
        used = [self._tokens[token] for token in dict.fromkeys(_TOKEN.findall(text))]
        inputs = [each for each in used if isinstance(each, Value)]
        members = [each for each in used if not isinstance(each, Value)]
        if text in self._computed and not self._is_random:
            return self._computed[text]
        holes = {
            each.token: f"_{kind}{at}"
            for kind, group in (("i", inputs), ("m", members))
            for at, each in enumerate(group)
        }
        outputs = [self._registered(Value(hint=hint)) for hint in hints]
        self._steps.append(
            Step(_TOKEN.sub(lambda found: holes[found[0]], text), inputs, members, outputs, self._name, targets)
        )
        if all(isinstance(each, Layer) and "" in each.weights for each in members):  # A layer may draw, or keep count.
            self._computed[text] = outputs
        return outputs

    def layer(
        self, kind: str, weights: Mapping[str, Weight | None] | None = None, wrapper: str = "", /, **args: Any
    ) -> Layer:
        """Return a layer, which is an earlier one if that has the same weights and settings."""
        held = {key: weight for key, weight in (weights or {}).items() if weight}
        if not held:
            return self._registered(Layer(kind, args, name=self._name))
        first = next(iter(held.values()))
        args["dtype"] = _unusual(dtypes.BY_TORCH[first.tensor.dtype])
        key = kind, wrapper, repr(args), *held.values()
        if key not in self._made:
            # A tied weight bears the name of just one of its layers.
            name = self._name if first.is_tied else names.of_layer(first.name) or self._name
            self._made[key] = self._registered(Layer(kind, args, held, name, wrapper))
        return self._made[key]

    def activation(self, kind: str, data: Value) -> str:
        """Return the call of an activation that has no settings."""
        return f"{self.layer(ACTIVATION, activation=Code(kind))}({data})"

    def constant(self, text: str) -> Value:
        """Return a tensor that the module computes once. As a buffer it follows the module to other devices."""
        return Value(self._registered(Layer(CONSTANT, {"value": Code(text)}, name=self._name)).token)

    def rearranged(self, weight: Weight, part: str, tensor: Tensor, **changes: Any) -> Weight:
        """Return a weight, or a part of it, as a PyTorch layer holds it."""
        assert not weight.is_tied
        return self._made.setdefault((weight, part), replace(weight, tensor=tensor, **changes))

    def note(self, text: str) -> None:
        """Say what could not be carried over."""
        self.notes[text] = None


def _as_list(result: Any) -> list[Any]:
    return [result] if isinstance(result, Value) else list(result)


def _unusual(dtype: dtypes.DType) -> dtypes.DType | None:
    return None if dtype is dtypes.float32 else dtype
