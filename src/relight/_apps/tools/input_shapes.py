"""Finding shapes that a model's inputs can have. Files seldom say, but the weights narrow them or fix them."""

import contextlib
import math
from collections.abc import Iterator, Mapping

from relight._apps.tools.checkpoints import Checkpoint
from relight._apps.tools.labels import operator_of
from relight._core.types.errors import MXNetError
from relight._core.types.shapes import UNKNOWN, Shape, is_known
from relight._core.types.specs import Facts
from relight._graph.graph import Entry, Graph, Node

_SIDES = 224, 32, 28, 299, 227, 112, 96, 64, 128, 256, 416, 512
_SMALL_SIDES = tuple(range(63, 0, -1))
_HEIGHTS = 112, 32, 64, 48, 28, 128, 1  # Of faces, lines of text, people and signals.
_LENGTHS = 32, 16, *range(1, 129)
_LONGEST = 1 << 16
#: How many nodes a search may visit, which takes a few seconds.
_EFFORT, _FEWEST_TRIES = 250_000, 30

_Inputs = dict[str, Facts]
#: A shape in which every `UNKNOWN` stands for the same size, and the usual values of that size.
_Pattern = tuple[Shape, tuple[int, ...]]


def unknown_inputs(model: Checkpoint, facts: Mapping[Entry, Facts]) -> list[str]:
    """Return the inputs with data whose shapes inference has not found."""
    unknown = {node.name for node in model.graph.variables if not is_known(facts[Entry(node)].shape)}
    return [name for name in model.named("data") if name in unknown]


def guess(model: Checkpoint, given: Mapping[str, Facts], names: list[str]) -> _Inputs:
    """Return shapes for some inputs that fit the model and what is given, the likeliest first, or else nothing."""
    if not names:
        return {}
    search = _Search(model, given, names)
    for pattern, sizes in _patterns(model, names[0]):
        for others in search.ways_for_others:
            if found := search.run(pattern, sizes, others):
                return found
    return {}


def are_fixed(model: Checkpoint, given: Mapping[str, Facts], guessed: Mapping[str, Facts]) -> bool:
    """Whether the guessed inputs are rows, of the only width that the weights allow."""
    for name, (shape, _, _) in guessed.items():
        if shape is None or len(shape) != 2:
            return False
        for width in shape[1] + 1, shape[1] * 2:
            wider = {each: Facts((1, width)) for each in guessed if guessed[each] == guessed[name]}
            with contextlib.suppress(MXNetError):
                model.infer({**given, **guessed, **wider})
                return False
    return bool(guessed)


class _Search:
    """Tries sizes for the first of some inputs.

    The weights of dense and recurrent layers are left out of each try. Inference then says how large they would have to
    be, and so whether the size was too large or too small, which halves the sizes that are left.
    """

    def __init__(self, model: Checkpoint, given: Mapping[str, Facts], names: list[str]) -> None:
        self._model, self._given, self._names = model, given, names
        self._effort_left = max(_EFFORT, _FEWEST_TRIES * len(model.graph.nodes))
        layer = _first_layer(model, names[0])[0]
        #: Most wrong shapes fail by the first layer, so each is tried on that part first.
        self._parts = [Graph(layer.outputs), model.graph] if layer else [model.graph]
        layers = [node for node in model.graph.nodes if operator_of(node) in ("FullyConnected", "RNN")]
        weights, variables = model.weights, [node.inputs[1].node for node in layers]
        self._left_out = {each: weights[each.name].shape for each in variables if each.name in weights}
        #: The other inputs may follow from the first, be like it, have one number for each sample, or go their own way.
        self.ways_for_others = ["follow", "same", "number", "own"] if names[1:] else ["follow"]
        if names[1:] and all(_declared(model, name) for name in names):  # Their open axes likely vary together.
            self.ways_for_others = ["in step", "own"]
        self._own = {name: next(_patterns(model, name)) for name in names[1:]}

    def run(self, pattern: Shape, usual: tuple[int, ...], others: str) -> _Inputs:
        low, high, waiting = 0, _LONGEST, list(usual)
        is_ordered = False  # Whether any try has said which way to go.
        while self._effort_left > 0 and low + 1 < high:
            likely = usual[: len(_SIDES)] if is_ordered else usual  # To halve is quicker than to go through many.
            waiting = [size for size in waiting if low < size < high and size in likely]
            if not (waiting or is_ordered):
                break
            size = waiting[0] if waiting else _roundest(low, high)
            inputs = self._inputs(pattern, size, others)
            excess = self._excess(inputs)
            if excess == 0 and self._fits(inputs):
                return inputs
            if is_known(pattern):
                break
            if excess:
                low, high, is_ordered = *((low, size) if excess > 0 else (size, high)), True
            elif waiting:
                del waiting[0]
            else:
                low = size  # Most layers that refuse a size need a larger one.
        return {}

    def _inputs(self, pattern: Shape, size: int, others: str) -> _Inputs:
        shape = _filled(pattern, size)
        inputs = {self._names[0]: Facts(shape)}
        for name, (own, usual) in self._own.items() if others != "follow" else ():
            ways = {"same": shape, "number": shape[:1], "own": _filled(own, usual[0]), "in step": _filled(own, size)}
            inputs[name] = Facts(ways[others])
        return inputs

    def _excess(self, inputs: _Inputs) -> int | None:
        """Return by how much the first weight that does not fit is too small for the inputs, or `None` on an error."""
        unsaid = {node.name: Facts((UNKNOWN,) * len(shape)) for node, shape in self._left_out.items()}
        try:
            for part in self._parts:
                self._effort_left -= len(part.nodes)
                facts = self._model.infer_on(part, {**self._given, **unsaid, **inputs})
        except MXNetError:
            return None
        for node, shape in self._left_out.items():
            needed = facts[Entry(node)].shape
            if needed is not None and is_known(needed) and needed != shape:
                return math.prod(needed) - math.prod(shape)
        return None if unknown_inputs(self._model, facts) else 0

    def _fits(self, inputs: _Inputs) -> bool:
        with contextlib.suppress(MXNetError):
            return not unknown_inputs(self._model, self._model.infer({**self._given, **inputs}))
        return False


def _roundest(low: int, high: int) -> int:
    """Return the number between two others that has the most factors of two. A wide gap is crossed by doubling."""
    high = min(high, 4 * low + 64)
    step = 1 << ((low ^ (high - 1)).bit_length() - 1)
    return (high - 1) // step * step


def _filled(pattern: Shape, size: int) -> Shape:
    return tuple(size if each is UNKNOWN else each for each in pattern)


def _declared(model: Checkpoint, name: str) -> Shape | None:
    variable = next(Entry(node) for node in model.graph.variables if node.name == name)
    return model.infer_on(Graph([variable]), {})[variable].shape


def _patterns(model: Checkpoint, name: str) -> Iterator[_Pattern]:
    """Yield what an input's shape may look like, going by the files and by the first layer with weights after it."""
    declared = _declared(model, name)
    if declared and is_known(declared):
        yield declared, (1,)
    elif declared:
        pattern = (1 if declared[0] is UNKNOWN else declared[0], *declared[1:])
        yield pattern, _SIDES if len(pattern) > 3 else _LENGTHS
        if len(pattern) == 4 and pattern[1] is UNKNOWN:
            yield (pattern[0], 3, *pattern[2:]), _SIDES
    layer, weight = _first_layer(model, name)
    operator, attrs = (operator_of(layer), layer.call.attrs) if layer and layer.call else ("", {})
    if not operator:
        yield from [((1, 3, 224, 224), (1,)), ((1, UNKNOWN), (16, *_LENGTHS))]
    elif operator in ("Convolution", "Deconvolution"):
        sides = [UNKNOWN] * len(attrs["kernel"])
        if weight is None or len(weight) < 3:
            counts = [3, 1]
        elif operator == "Deconvolution":
            counts = [weight[0]]
        else:
            counts = [weight[-1 if (attrs["layout"] or "").endswith("C") else 1] * attrs["num_group"]]
        # GluonCV's exports take their channels last, and transpose for themselves.
        squares = [*((1, count, *sides) for count in counts), (1, *sides, counts[0])]
        yield from ((shape, _SIDES) for shape in squares)
        yield from (((1, counts[0], height, UNKNOWN), (height * 4, 256)) for height in _HEIGHTS if len(sides) == 2)
        yield from ((shape, _SMALL_SIDES) for shape in squares)
        yield (1, UNKNOWN), (784, 1024, 3072)  # It may reshape rows.
        yield (1, 3, *sides), _SIDES  # It may move pixels to the channels.
    elif operator == "RNN":
        yield (1, 1, UNKNOWN), (1,)
    else:
        widths = [] if weight is None or operator == "Embedding" else list(weight)
        for width in dict.fromkeys(
            widths[-1:] if operator == "FullyConnected" else sorted(widths, key=lambda w: w == 1)
        ):
            yield from [((1, width), (1,)), ((1, UNKNOWN, width), (1, *_LENGTHS))]
        yield (1, UNKNOWN), _LENGTHS
        yield (1, 3, UNKNOWN, UNKNOWN), _SIDES
        yield (UNKNOWN,), (1,)


def _first_layer(model: Checkpoint, name: str) -> tuple[Node | None, Shape | None]:
    """Return the first node after an input whose weight limits its shape, and that weight's shape if it was saved."""
    reached, weights = {node for node in model.graph.variables if node.name == name}, model.weights
    fallback: tuple[Node | None, Shape | None] = None, None
    for node in model.graph.nodes:
        if node.call and any(entry.node in reached for entry in node.inputs):
            reached.add(node)
            reads = [entry.node for entry in node.inputs]
            reads += [each.inputs[0].node for each in reads if len(each.inputs) == 1]  # A weight may be transposed.
            saved = [weights[each.name].shape for each in reads if each.is_variable and each.name in weights]
            if operator_of(node) in ("Convolution", "Deconvolution", "FullyConnected", "Embedding", "RNN"):
                return node, next(iter(saved), None)
            if saved and operator_of(node).endswith(("dot", "matmul", "gemm2")):
                return node, saved[0]
            if saved and fallback[0] is None:
                fallback = node, saved[0]
    return fallback
