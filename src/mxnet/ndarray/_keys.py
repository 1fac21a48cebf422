"""What the key in `array[key]` selects."""

from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from relight._engine import Array, BoundsError, Shape, ShapeError, broadcast_shapes, dtypes

_ADVANCED = (Array, np.ndarray, list, tuple, range)
_WHOLE = slice(None)


class Box(NamedTuple):
    """What a basic key selects: a run of positions on each axis."""

    runs: tuple[range, ...]
    #: The shape of the result, which lacks the axes of integers and has one for each `None`.
    shape: Shape
    #: The same, without the axes of `None`s.
    bare_shape: Shape

    @property
    def sizes(self) -> Shape:
        """How much of each axis is selected."""
        return tuple(map(len, self.runs))

    @property
    def bounds(self) -> dict[str, tuple[int | None, ...]]:
        """The attributes of the slicing operators."""
        runs = [run or range(0) for run in self.runs]
        return {
            "begin": tuple(run.start for run in runs),
            "end": tuple(run.stop if run.stop >= 0 else None for run in runs),  # -1 would count from the end.
            "step": tuple(run.step for run in runs),
        }


class Lookup(NamedTuple):
    """What an advanced key selects: indices for the leading axes, which broadcast together, and all of the rest."""

    indices: list[Array]
    shape: Shape


def position(index: int, size: int, axis: int = 0) -> int:
    """Return an integer index counted from the front."""
    if not -size <= index < size:
        raise BoundsError(f"index {index} is out of bounds for axis {axis} with size {size}.")
    return index % size


def offset_of(runs: Sequence[range], shape: Shape) -> int | None:
    """Return where the selected elements begin if they lie side by side, in order, and otherwise `None`."""
    if not all(runs):
        return 0
    offset, stride, selected = 0, 1, 1
    for run, size in zip(reversed(runs), reversed(shape), strict=True):
        if len(run) > 1 and (run.step != 1 or stride != selected):
            return None
        offset, stride, selected = offset + run.start * stride, stride * size, selected * len(run)
    return offset


def select(array: Array, key: Any) -> Box | Lookup:
    """Read a key by NumPy's rules."""
    items = key if isinstance(key, tuple) else (key,)
    ellipses = [at for at, item in enumerate(items) if item is Ellipsis]
    if len(ellipses) > 1:
        raise BoundsError("a key can hold only one ellipsis (...).")
    count = sum(item is not None for item in items) - len(ellipses)
    if count > array.ndim:
        raise BoundsError(f"too many indices ({count}) for an array with {array.ndim} axes.")
    at = ellipses[0] if ellipses else len(items)
    items = (*items[:at], *[_WHOLE] * (array.ndim - count), *items[at + 1 :])
    for item in items:
        if not (item is None or isinstance(item, (int, np.integer, slice, *_ADVANCED))):
            raise ValueError(f"an NDArray cannot be indexed with {item!r:.100}, which is a {type(item).__name__}.")
    return _lookup(array, items) if any(isinstance(item, _ADVANCED) for item in items) else _box(array.shape, items)


def _box(sizes: Shape, items: Sequence[Any]) -> Box:
    runs: list[range] = []
    shape, bare_shape = [], []
    for item in items:
        if item is None:
            shape.append(1)
        elif isinstance(item, slice):
            runs.append(range(sizes[len(runs)])[item])
            shape.append(len(runs[-1]))
            bare_shape.append(len(runs[-1]))
        else:
            start = position(int(item), sizes[len(runs)], len(runs))
            runs.append(range(start, start + 1))
    return Box(tuple(runs), tuple(shape), tuple(bare_shape))


def _lookup(array: Array, items: Sequence[Any]) -> Lookup:
    # Whole axes at the end need no indices: they are the columns of the rows that are looked up.
    items = list(items)
    while isinstance(items[-1], slice) and items[-1] == _WHOLE:
        items.pop()
    advanced = {
        at: _index_array(item, array) for at, item in enumerate(items) if not isinstance(item, slice | type(None))
    }
    try:
        block = reduce(broadcast_shapes, [index.shape for index in advanced.values()])
    except ShapeError as error:
        raise ShapeError(f"the index arrays do not match: {error}") from None
    # The arrays' axes replace them if they are neighbours in the key, and otherwise come first.
    before = min(advanced) if max(advanced) - min(advanced) + 1 == len(advanced) else 0
    ndim = len(items) - len(advanced) + len(block)

    indices: list[Array] = []
    sizes: list[int] = []  # Of the axes that slices and Nones give.
    for at, item in enumerate(items):
        if at in advanced:
            indices.append(advanced[at].view(advanced[at].shape + (1,) * (ndim - before - len(block))))
        elif item is None:
            sizes.append(1)
        else:
            steps = np.arange(*item.indices(array.shape[len(indices)]))
            axis = len(sizes) + (len(block) if len(sizes) >= before else 0)
            indices.append(_index_array(steps.reshape(steps.shape + (1,) * (ndim - axis - 1)), array))
            sizes.append(len(steps))
    return Lookup(indices, (*sizes[:before], *block, *sizes[before:], *array.shape[len(indices) :]))


def _index_array(item: Any, array: Array) -> Array:
    """Return one item of an advanced key as an array without history, on the device of `array`."""
    if isinstance(item, Array):
        if item.dtype is dtypes.bool_:
            raise ValueError("an NDArray cannot be indexed with a boolean mask; use mx.nd.where, or positions.")
        if item.spec.device == array.spec.device:
            return item.detach()
    values = np.asarray(_numbers(item))
    if values.dtype.kind not in "biuf":
        raise BoundsError(f"indices must be numbers, not {item!r:.100}.")
    return Array.from_numpy(values, dtypes.int64, array.spec.device)


def _numbers(item: Any) -> Any:
    """NumPy can read NDArrays, but not the engine's arrays that tuples hold in their place."""
    if isinstance(item, Array):
        return item.to_numpy()
    return [_numbers(each) for each in item] if isinstance(item, tuple) else item
