"""Running a converted model beside the original."""

import math
import re
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import torch

from relight._core.ops.hooks import ask
from relight._core.runtime.array import Array
from relight._core.system.caching import cached_property
from relight._core.types import dtypes
from relight._core.types.errors import MXNetError, UnsupportedError
from relight._core.types.shapes import Shape
from relight._export.model import Model
from relight._graph.build import extract
from relight._graph.control import subgraphs_of
from relight._graph.graph import Entry, Graph, Node

Inputs = Mapping[str, Array]
Runner = Callable[[Inputs], list[Array]]

# Operators whose answer can change altogether with the last bit of an input.
_DECIDING = re.compile(
    r".*(sort|topk|argm(ax|in)|nms|Detection|Proposal|matching|floor|ceil|round|rint|fix|trunc|greater|less|equal).*"
    r"|.*(?<![a-z])sign|_quantize_linear"
)
#: Rounding errors grow with the size of an array, so a layer may differ this many times more at another size.
_SLACK = 10
#: Runtimes differ in how they round what is about to underflow.
_NEGLIGIBLE = 1e-30
#: How often the inputs are rounded otherwise, to see how far that moves an output.
_NUDGES = 4


class DisagreementError(MXNetError):
    """A converted model that does not compute what the original does."""


class GuardError(UnsupportedError):
    """A converted model that checks its inputs' sizes, and does not take these."""


class Comparison(NamedTuple):
    """How far one output is from the original's, on one set of inputs."""

    inputs: dict[str, Shape]
    output: str
    shape: Shape
    #: The largest difference, and that as a share of the original's largest magnitude.
    difference: float
    relative: float
    #: Why this output need not agree, if it does not. Each layer was then checked on its own.
    excuse: str | None = None


def default_tolerance(model: Model, inputs: Iterable[dtypes.DType]) -> float:
    """Return the share of an output's largest magnitude by which it may differ."""
    used: set[object] = {*inputs, *(array.dtype for array in model.weights.values())}
    used |= {node.call.attrs.get("dtype") for node in model.graph.nodes if node.call}
    return 5e-2 if dtypes.bfloat16 in used else 1e-2 if dtypes.float16 in used else 1e-4


class Verifier:
    """Compares a converted model with the original. `convert` can convert another model.

    Random draws never agree, and two scores that rounding puts in the other order change all that follows. Such an
    output passes if every layer agrees when it is given the converted model's own values.
    """

    def __init__(self, model: Model, converted: Runner, tolerance: float, convert: Callable[[Model], Runner]) -> None:
        self._model, self._converted, self._tolerance, self._convert = model, converted, tolerance, convert

    def on_example(self, inputs: Inputs) -> list[Comparison]:
        """Compare every output, and raise unless they agree."""
        return self._compare(inputs, self._model.run(inputs), None)

    def at_other_size(self, inputs: Inputs) -> list[Comparison]:
        """Do the same on inputs that we made up. The original may refuse them, or round far more on them."""
        try:
            expected = self._model.run(inputs)
        except MXNetError:
            return []
        return self._compare(inputs, expected, "rounding errors add up at another size")

    def _compare(self, inputs: Inputs, expected: Sequence[Array], last_excuse: str | None) -> list[Comparison]:
        model, tolerance = self._model, self._tolerance
        found: list[Comparison] = []
        shapes = {name: array.shape for name, array in inputs.items()}
        pairs = zip(model.outputs, model.graph.outputs, expected, self._converted(inputs), strict=True)
        for name, output, ours, theirs in pairs:
            difference, relative = _distance(ours, theirs)
            if not last_excuse and theirs.spec.size and theirs.tensor.isnan().all() and not difference:
                warnings.warn(f"{name!r} is all NaN on these inputs, so its agreement shows little.", stacklevel=2)
            excuse = None
            if relative > tolerance:
                excuse = _excuse(output) or (last_excuse if relative < math.inf else None)
                if not excuse and relative < math.inf and _is_noise(difference, model, inputs, len(found)):
                    excuse = "it is so near zero that rounding its inputs moves it as far"
            found.append(Comparison(shapes, name, ours.shape, difference, relative, excuse))
        if failed := [each for each in found if each.relative > tolerance]:
            fault = self._audit.first_fault(inputs, tolerance * (_SLACK if last_excuse else 1))
            if worst := next((each for each in failed if fault or not each.excuse), None):
                raise DisagreementError(
                    f"the converted model disagrees with the original on {', '.join(map(str, shapes.values()))}: "
                    f"{worst.output!r} differs {_how(worst, tolerance)}. "
                    f"{fault or 'Each layer agrees on its own, so rounding errors have added up.'}"
                )
        return found

    @cached_property
    def _audit(self) -> "_Audit":
        return _Audit(self._model, self._convert)


def _how(comparison: Comparison, tolerance: float) -> str:
    if comparison.relative < math.inf:
        return f"by {comparison.relative:.2g} of its largest value, and {tolerance:g} is allowed"
    return f"by {comparison.difference:g}" if comparison.difference < math.inf else "in its shape, or in a NaN"


class _Audit:
    """A conversion whose outputs are all of the model's values."""

    def __init__(self, model: Model, convert: Callable[[Model], Runner]) -> None:
        self._model = model
        self._entries = [entry for node in model.graph.nodes if node.call for entry in node.visible_outputs]
        self._opened = Model(Graph(self._entries), model.weights, model.mode.np_shape)
        self._converted = convert(self._opened)

    def first_fault(self, inputs: Inputs, tolerance: float) -> str | None:
        """Return a sentence on the first layer that computes something else from the same values."""
        given = {**self._model.weights, **inputs}
        values = {Entry(variable): given[variable.name] for variable in self._model.graph.variables}
        values.update(zip(self._entries, self._converted(inputs), strict=True))
        originals = dict(zip(self._entries, self._opened.run(inputs), strict=True))
        for node in self._model.graph.nodes:
            if node.call is None:
                continue
            outputs = node.visible_outputs
            layer, arrays = self._alone(node, values)
            # Only the whole graph can tell the shape of some constants.
            expected = layer.run(arrays) if node.inputs else [originals[entry] for entry in outputs]
            for number, (ours, theirs) in enumerate(zip(expected, map(values.__getitem__, outputs), strict=True)):
                difference, relative = _distance(ours, theirs)
                agrees = relative <= tolerance or (ours.spec == theirs.spec and _is_random(node))
                may_cancel = node.inputs and relative < math.inf and not _decides(node)
                if not agrees and not (may_cancel and _is_noise(difference, layer, arrays, number)):
                    return f"The operator {node.call.op.name} (layer {node.name!r}) is converted wrongly."
        return None

    def _alone(self, node: Node, values: Mapping[Entry, Array]) -> tuple[Model, Inputs]:
        graph, reads = extract([node], node.visible_outputs)
        for number, variable in enumerate(graph.variables):
            variable.name = str(number)
        arrays = {str(number): values[entry] for number, entry in enumerate(reads)}
        return Model(graph, {}, self._model.mode.np_shape), arrays


def _is_noise(difference: float, model: Model, inputs: Inputs, output: int) -> bool:
    """Return whether an output moves about as far when the last bits of the inputs and the weights change.

    That is so where large terms cancel, and the output's own size is then no measure of its error.
    """
    generator, arrays = torch.Generator().manual_seed(0), {**model.weights, **inputs}

    def nudged(array: Array) -> Array:
        if not array.dtype.is_float:
            return array
        values = array.tensor
        steps = torch.randint(-1, 2, values.shape, generator=generator) * torch.finfo(values.dtype).eps
        is_whole = values == values.round()  # It may be an index.
        return Array.wrap(values.where(is_whole, values + (values * steps).to(values.dtype)))

    expected = model.run(inputs)[output]
    for _ in range(_NUDGES):
        moved = _distance(expected, model.run({name: nudged(array) for name, array in arrays.items()})[output])[0]
        if difference <= _SLACK * moved < math.inf:
            return True
    return False


def _distance(ours: Array, theirs: Array) -> tuple[float, float]:
    """Return the largest difference, and its share of the largest finite magnitude. Whole numbers must be equal."""
    if ours.spec._replace(stype="default") != theirs.spec:
        return math.inf, math.inf
    expected, found = (
        each.tensor if each.spec.stype == "default" else each.tensor.to_dense() for each in (ours, theirs)
    )
    differs = (expected != found) & ~(expected.isnan() & found.isnan())
    if not differs.any():
        return 0.0, 0.0
    gaps = (expected[differs].double() - found[differs].double()).abs()
    difference = float(gaps.nan_to_num(math.inf, math.inf).max())
    peak = float(torch.nan_to_num(expected.double(), 0, 0, 0).abs().max())
    return difference, difference / max(peak, _NEGLIGIBLE) if ours.dtype.is_float else math.inf


def _is_random(node: Node) -> bool:
    if node.call is None:
        return False
    if "generator" in node.call.op.supplied:
        return ask(node.call.op.random_when, {**node.call.attrs, "training": False})
    return any(_is_random(inner) for graph in subgraphs_of(node) for inner in graph.nodes)


def _excuse(output: Entry) -> str | None:
    nodes = Graph([output]).nodes
    if any(map(_is_random, nodes)):
        return "it is drawn at random"
    nodes += [inner for node in nodes for graph in subgraphs_of(node) for inner in graph.nodes]
    names = [node.call.op.name for node in nodes if node.call and _decides(node)]
    return f"rounding decides near-ties in {names[0]}" if names else None


def _decides(node: Node) -> bool:
    """Return whether an operator's answer can jump, as that of a cast to whole numbers does."""
    assert node.call is not None
    dtype = node.call.attrs.get("dtype")
    makes_whole = bool(node.inputs) and isinstance(dtype, dtypes.DType) and not dtype.is_float
    return makes_whole or _DECIDING.fullmatch(node.call.op.name) is not None
