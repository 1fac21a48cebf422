"""The inputs on which a model is traced and verified, and which of their axes may vary."""

import contextlib
import itertools
import math
import re
import warnings
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence

import numpy as np

from relight._core.runtime.array import Array
from relight._core.system.caching import cached_property
from relight._core.types import dtypes
from relight._core.types.errors import ArgumentError, MXNetError
from relight._core.types.shapes import UNKNOWN, Shape
from relight._core.types.specs import Facts, Spec
from relight._export.conditions import Axis, Condition
from relight._export.model import Model
from relight._graph.graph import Entry, Node

Shapes = dict[str, Shape]
Group = tuple[Axis, ...]
Range = tuple[int, int]

#: A trial may make an array of this many elements, or of a few times as many as the example's largest.
_AFFORDABLE = 1 << 22
_ROUND_SIZES = sorted({factor << shift for factor in (1, 3) for shift in range(17)})
_DIVIDING = re.compile(r".*_((div|divide|mod)|r(div|true_divide|mod)_scalar)")


class Examples:
    """Makes inputs of several sizes. Varying axes that have one size in the example are taken to vary together."""

    def __init__(self, model: Model, inputs: Mapping[str, Spec | Array], varying: Collection[Axis]) -> None:
        self._model, self._given = model, {name: each for name, each in inputs.items() if isinstance(each, Array)}
        self._dtypes = {name: each.dtype for name, each in inputs.items()}
        self.shapes: Shapes = {name: each.shape for name, each in inputs.items()}
        for name, shape in self.shapes.items():
            if min(shape, default=1) < 1:
                raise ArgumentError(f"an example needs positive sizes, but the shape of {name!r} is {shape}.")
        self._room = max(_AFFORDABLE, 5 * max(self._counts(self.shapes), default=0))
        for axis in varying:
            if not 0 <= axis.number < len(self.shapes[axis.input]):
                raise ArgumentError(f"there is no {axis}, whose shape is {self.shapes[axis.input]}.")
        #: Why the model itself takes only one size, for each of the axes that were to vary and cannot.
        self.fixed: dict[Axis, str] = {}
        self._groups = list(self._grouped(varying))

    @property
    def varying(self) -> list[Axis]:
        """The axes along which the model takes other sizes."""
        return [axis for group in self._groups for axis in group]

    def for_tracing(self) -> dict[str, Array]:
        """Return inputs in which no varying size is 1, since PyTorch's tracer takes that for a constant."""
        shapes = self.shapes
        for group in self._groups:
            shapes = _resized(shapes, group, max(self._size(group), 2))
        return self._drawn(shapes, {})

    def trials(self, conditions: Sequence[Condition], thorough: bool) -> Iterator[tuple[Group, Shapes]]:
        """Yield axes, and shapes in which only those differ from the example's, until each condition was broken.

        If `thorough`, also yield the next size, the smallest and a much larger one. The model takes them all.
        """
        # Axes that can vary apart come first, so that a fault is blamed on as few as possible.
        groups = dict.fromkeys(group for key in self._keys()[::-1] for group in _split(self.varying, key))
        for group in filter(self._can_vary, groups):
            size = self._size(group)
            sizes = dict.fromkeys(self._usual_sizes(group) if thorough else ())
            waiting = [each for each in conditions if not set(group).isdisjoint(each.axes.values())]
            for other in *sizes, *_nearest_first(size):
                shapes = _resized(self.shapes, group, other)
                unbroken = [each for each in waiting if each.holds(shapes)]
                if len(unbroken) < len(waiting) and self._takes(shapes):
                    waiting, sizes[other] = unbroken, None
            yield from ((group, _resized(self.shapes, group, other)) for other in sizes)

    def _usual_sizes(self, group: Group) -> Iterator[int]:
        size = self._size(group)
        # An odd step shows up rounding that was right only by chance, but not every model can take one.
        near = [max(size + 1, 3), 2 * size]
        small = [each for each in (*_ROUND_SIZES, size - 1) if 0 < each < size]
        large = [each for factor in (16, 8, 4, 2) for each in (factor * size + 3, factor * size)]
        for sizes in near, small, large:
            yield from itertools.islice((each for each in sizes if self._takes(_resized(self.shapes, group, each))), 1)

    def _keys(self) -> list[Callable[[Axis], Hashable]]:
        """Return ways to group axes, from the coarsest to the finest, since sizes can be equal by chance."""
        return [lambda axis: self._size([axis]), lambda axis: (self._size([axis]), axis.number), lambda axis: axis]

    def _grouped(self, axes: Collection[Axis]) -> Iterator[Group]:
        waiting = list(dict.fromkeys(axes))
        for key in self._keys():
            for group in _split(waiting, key):
                if fault := self._fault(_resized(self.shapes, group, 2 * self._size(group))):
                    self.fixed |= dict.fromkeys(group, fault)
                else:
                    yield group
                    waiting = [axis for axis in waiting if axis not in group]
        self.fixed = {axis: self.fixed[axis] for axis in waiting}

    def _can_vary(self, group: Group) -> bool:
        return self._fault(_resized(self.shapes, group, 2 * self._size(group))) is None

    def _takes(self, shapes: Shapes) -> bool:
        """Return whether the model takes these shapes, with no array that is empty or too large for a trial."""
        try:
            return all(0 < count <= self._room for count in self._counts(shapes))
        except MXNetError:
            return False

    def _counts(self, shapes: Shapes) -> list[int]:
        facts = self._infer(shapes)  # A hidden output may be empty at every size, as an RNN's dropout masks are.
        counts = (math.prod(facts[x].shape or ()) for node in self._model.graph.nodes for x in node.visible_outputs)
        return [count for count in counts if count is not UNKNOWN]

    def ranks(self, shapes: Shapes) -> list[int]:
        """Return how many axes each array of the model has on inputs of these shapes."""
        facts = self._infer(shapes)
        return [len(facts[x].shape or ()) for node in self._model.graph.nodes for x in node.visible_outputs]

    def _size(self, group: Sequence[Axis]) -> int:
        return self.shapes[group[0].input][group[0].number]

    def _infer(self, shapes: Shapes) -> dict[Entry, Facts]:
        return self._model.infer({name: Facts(shape, self._dtypes[name]) for name, shape in shapes.items()})

    def _fault(self, shapes: Shapes) -> str | None:
        try:
            self._infer(shapes)
        except MXNetError as error:
            return str(error).splitlines()[0]
        return None

    def arrays(self, shapes: Shapes) -> dict[str, Array]:
        """Return inputs of these shapes: random ones that the model takes, or the given ones cut or repeated."""
        return self._drawn(shapes, self._constants)

    @cached_property
    def _constants(self) -> dict[str, int]:
        """Find inputs that must not be random, as one from which an index is computed, and a number for each."""
        names = [name for name in self.shapes if name not in self._given]
        choices = [[], *([name] for name in names), names]
        for constants in (dict.fromkeys(chosen, number) for chosen in choices for number in (0, 1)[: len(chosen) + 1]):
            with contextlib.suppress(MXNetError):
                self._model.run(self._drawn(self.shapes, constants))
                for name, number in constants.items():
                    note = f"the model refuses random values of {name!r}, so it is compared where that is all {number}."
                    warnings.warn(f"{note} A sample of real inputs would show more.", stacklevel=2)
                return constants
        return {}

    def _drawn(self, shapes: Shapes, constants: Mapping[str, int]) -> dict[str, Array]:
        generator, ranges, arrays = np.random.default_rng(0), _whole_ranges(self._model, self._infer(shapes)), {}
        for name, shape in shapes.items():
            dtype = self._dtypes[name]
            if name in self._given:
                values = self._given[name].to_numpy()
                values = values[np.ix_(*(np.arange(new) % old for new, old in zip(shape, values.shape, strict=True)))]
            elif name in constants:
                values = np.full(shape, constants[name])
            elif name in ranges or not dtype.is_float:
                low, high = ranges.get(name, (0, 256 if dtype is dtypes.uint8 else 2))
                values = generator.integers(low, min(high, int(dtype.largest_count) + 1), shape)
            else:
                values = generator.random(shape)
            arrays[name] = Array.from_numpy(values, dtype)
        return arrays


def _split(axes: Sequence[Axis], key: Callable[[Axis], Hashable]) -> list[Group]:
    return [tuple(axis for axis in axes if key(axis) == each) for each in dict.fromkeys(map(key, axes))]


def _nearest_first(size: int) -> list[int]:
    """Return the sizes at which to look for one that breaks a condition."""
    sizes = {*range(max(size - 4, 1), size + 5), 2 * size, *_ROUND_SIZES, *(each + 1 for each in _ROUND_SIZES)}
    return sorted(sizes - {size}, key=lambda each: max(each / size, size / each))


def _resized(shapes: Shapes, group: Collection[Axis], size: int) -> Shapes:
    return {
        name: tuple(size if Axis(name, number) in group else old for number, old in enumerate(shape))
        for name, shape in shapes.items()
    }


def _whole_ranges(model: Model, facts: Mapping[Entry, Facts]) -> dict[str, Range]:
    """Return the whole numbers to draw from, for the variables that are read as indices, lengths or divisors."""
    ranges: dict[str, Range] = {}
    for node in model.graph.nodes:
        for label, entry in zip(node.call.labels if node.call else (), node.inputs, strict=False):
            if found := _range_for(node, label, entry, facts):
                while len(entry.node.inputs) == 1:
                    entry = entry.node.inputs[0]
                ranges[entry.name] = min(ranges.get(entry.name, found), found, key=lambda each: each[1])
    return ranges


def _range_for(node: Node, label: str, entry: Entry, facts: Mapping[Entry, Facts]) -> Range | None:
    """Return the values that suit one input of an operator, if not all do."""
    assert node.call is not None
    name, attrs, dtype = node.call.op.name, node.call.attrs, facts[entry].dtype
    shape = [1 if size is UNKNOWN else max(size, 1) for size in facts[node.inputs[0]].shape or (1, 1)]
    if label == "data" and "input_dim" in attrs:
        return 0, attrs["input_dim"]
    if label.endswith("length"):
        return 1, shape[attrs.get("axis", 0)] + 1
    if label == "rhs" and "less" in name:  # As in a mask, `positions < lengths`.
        return 1, 9
    if label in ("index", "indices") and entry != node.inputs[0]:
        sizes = attrs["shape"] if attrs.get("shape") else shape
        return 0, max(min(sizes), 1) if attrs.get("axis") is None else shape[attrs["axis"]]
    if entry == node.inputs[-1] and _DIVIDING.fullmatch(name) and dtype and not dtype.is_float:
        return 1, 9  # Other runtimes stop at a whole number divided by zero.
    return None
