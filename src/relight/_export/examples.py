"""The inputs on which a model is traced and verified, and which of their axes may vary."""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from relight._core import dtypes
from relight._core.array import Array
from relight._core.errors import ArgumentError, MXNetError
from relight._core.shapes import Shape
from relight._core.specs import Facts, Spec
from relight._export.model import Model
from relight._graph.graph import Entry

Shapes = dict[str, Shape]


class Axis(NamedTuple):
    """One axis of one input."""

    input: str
    number: int

    def __str__(self) -> str:
        return f"axis {self.number} of {self.input!r}"


class Examples:
    """Makes inputs of several sizes. Varying axes that have one size in the example are taken to vary together."""

    def __init__(self, model: Model, inputs: Mapping[str, Spec | Array], varying: Collection[Axis]) -> None:
        self._model, self._given = model, {name: each for name, each in inputs.items() if isinstance(each, Array)}
        self._dtypes = {name: each.dtype for name, each in inputs.items()}
        self.shapes: Shapes = {name: each.shape for name, each in inputs.items()}
        for name, shape in self.shapes.items():
            if min(shape, default=1) < 1:
                raise ArgumentError(f"an example needs positive sizes, but the shape of {name!r} is {shape}.")
        self._infer(self.shapes)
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
        return self._arrays(shapes)

    def for_verifying(self, varying: Collection[Axis]) -> Iterator[dict[str, Array]]:
        """Yield inputs of the example's shapes, and of another size for each group of the axes that do vary."""
        yield self._arrays(self.shapes)
        for group in self._groups:
            if set(group) <= set(varying):
                size = self._size(group)
                # An odd step shows up rounding that was right only by chance, but not every model can take one.
                sizes = [3, 2] if size == 1 else [size + 1, size * 2] if size > 2 else [3, 4]
                others = (_resized(self.shapes, group, each) for each in sizes)
                yield self._arrays(next(shapes for shapes in others if self._fault(shapes) is None))

    def _grouped(self, axes: Collection[Axis]) -> Iterator[list[Axis]]:
        waiting = list(dict.fromkeys(axes))
        # Sizes can be equal by chance, so what cannot vary together is tried in smaller groups.
        for key in lambda axis: self._size([axis]), lambda axis: (self._size([axis]), axis.number), lambda axis: axis:
            groups = [[axis for axis in waiting if key(axis) == each] for each in dict.fromkeys(map(key, waiting))]
            for group in groups:
                if fault := self._fault(_resized(self.shapes, group, 2 * self._size(group))):
                    self.fixed |= dict.fromkeys(group, fault)
                else:
                    yield group
                    waiting = [axis for axis in waiting if axis not in group]
        self.fixed = {axis: self.fixed[axis] for axis in waiting}

    def _size(self, group: list[Axis]) -> int:
        return self.shapes[group[0].input][group[0].number]

    def _infer(self, shapes: Shapes) -> dict[Entry, Facts]:
        return self._model.infer({name: Facts(shape, self._dtypes[name]) for name, shape in shapes.items()})

    def _fault(self, shapes: Shapes) -> str | None:
        try:
            self._infer(shapes)
        except MXNetError as error:
            return str(error).splitlines()[0]
        return None

    def _arrays(self, shapes: Shapes) -> dict[str, Array]:
        generator, ranges, arrays = np.random.default_rng(0), _index_ranges(self._model, self._infer(shapes)), {}
        for name, shape in shapes.items():
            dtype = self._dtypes[name]
            if name in self._given:
                values = self._given[name].to_numpy()
                values = values[np.ix_(*(np.arange(new) % old for new, old in zip(shape, values.shape, strict=True)))]
            elif name in ranges or not dtype.is_float:
                low, high = ranges.get(name, (0, 256 if dtype is dtypes.uint8 else 2))
                values = generator.integers(low, min(high, int(dtype.largest_count) + 1), shape)
            else:
                values = generator.random(shape)
            arrays[name] = Array.from_numpy(values, dtype)
        return arrays


def _resized(shapes: Shapes, group: Collection[Axis], size: int) -> Shapes:
    return {
        name: tuple(size if Axis(name, number) in group else old for number, old in enumerate(shape))
        for name, shape in shapes.items()
    }


def _index_ranges(model: Model, facts: Mapping[Entry, Facts]) -> dict[str, tuple[int, int]]:
    """Return the whole numbers to draw from, for the variables that are read as words or as lengths."""
    ranges: dict[str, tuple[int, int]] = {}
    for node in model.graph.nodes:
        for label, entry in zip(node.call.labels if node.call else (), node.inputs, strict=False):
            assert node.call is not None
            if label == "data" and "input_dim" in node.call.attrs:
                low, high = 0, node.call.attrs["input_dim"]
            elif label.endswith("length"):
                steps = (facts[node.inputs[0]].shape or (1, 1))[node.call.attrs.get("axis", 0)]
                low, high = 1, max(int(steps), 1) + 1
            elif label == "rhs" and "less" in node.call.op.name:  # As in a mask, `positions < lengths`.
                low, high = 1, 9
            else:
                continue
            while len(entry.node.inputs) == 1:
                entry = entry.node.inputs[0]
            ranges[entry.name] = min(ranges.get(entry.name, (low, high)), (low, high), key=lambda each: each[1])
    return ranges
