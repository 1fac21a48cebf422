"""Operators that move, pick or reduce elements. Most take the arguments of ONNX's opset 11."""

import builtins
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from relight._engine import Value, normalize_axis
from relight._engine.operators import creation, in_dtype, layout, reshaped
from singa._checks import require
from singa._formulas import shapes
from singa._formulas.shapes import integers
from singa.autograd._builtin import Builtin, raw_of
from singa.singa_wrap import Tensor as Raw
from singa.singa_wrap._tensor import constant, dtype_of
from singa.tensor import Tensor, int32

Axes = int | Sequence[int]


def _listed(given: Any, rounding: Callable[[Any], Any] = lambda numbers: numbers) -> Any:
    """Return an attribute of whole numbers as a list, or `None`."""
    if given is None:
        return None
    return list(integers(rounding(given.data._values() if isinstance(given, Tensor) else given)))


def _for_leading_axes(factors: Sequence[int], ndim: int) -> tuple[int, ...]:
    """Complete factors with ones. NumPy would give them to the last axes."""
    return *factors, *[1] * (ndim - len(factors))


class Reshape(Builtin):
    """The operator of `reshape`."""

    def __init__(self, shape: Sequence[int]) -> None:
        super().__init__()
        self.shape = _listed(shape)

    def _compute(self, x: Value) -> Value:
        return reshaped(x, shapes.resolved(x.shape, self.shape))


def reshape(x: Tensor, shape: Sequence[int]) -> Tensor:
    """Give `x` another shape, in which 0 keeps that axis's size and -1 stands for what is left."""
    return Reshape(shape)(x)[0]


class Flatten(Builtin):
    """The operator of `flatten`."""

    def __init__(self, axis: int = 1) -> None:
        super().__init__()
        self.axis = axis

    def _compute(self, x: Value) -> Value:
        return shapes.flatten(x, self.axis)


def flatten(x: Tensor, axis: int = 1) -> Tensor:
    """Join the axes before `axis` into rows, and the others into columns."""
    return Flatten(axis)(x)[0]


class Transpose(Builtin):
    """The operator of `transpose`."""

    def __init__(self, perm: Sequence[int] | None) -> None:
        super().__init__()
        self.perm = _listed(perm)

    def _compute(self, x: Value) -> Value:
        return shapes.transpose(x, self.perm)


def transpose(x: Tensor, shape: Sequence[int] | None) -> Tensor:
    """Put the axes in the order `shape`."""
    return Transpose(shape)(x)[0]


class Squeeze(Builtin):
    """The operator of `squeeze`."""

    def __init__(self, axis: Axes = ()) -> None:
        super().__init__()
        self.axis = _listed(axis) or []

    def _compute(self, x: Value) -> Value:
        squeezed = shapes.squeeze(x, tuple(self.axis))
        drops_all = x.spec.size == 1 and len(self.axis) in (0, x.ndim)
        return x if drops_all else squeezed


def squeeze(x: Tensor, axis: Axes = ()) -> Tensor:
    """Drop these axes, or all of size 1. If that would leave none, `x` keeps its shape."""
    return Squeeze(axis)(x)[0]


class Unsqueeze(Builtin):
    """The operator of `unsqueeze`."""

    def __init__(self, axis: Axes) -> None:
        super().__init__()
        self.axis = axis if isinstance(axis, int | np.integer) else _listed(axis)

    def _places(self, ndim: int) -> list[int]:
        """Return where the new axes are in the result."""
        if not isinstance(self.axis, list):
            return [int(self.axis)]
        is_new = [False] * ndim
        for axis in self.axis:
            is_new.insert(axis, True)
        return [place for place, new in enumerate(is_new) if new]

    def _compute(self, x: Value) -> Value:
        return shapes.unsqueeze(x, tuple(self._places(x.ndim)))


def unsqueeze(x: Tensor, axis: Axes = -1) -> Tensor:
    """Insert an axis of size 1 at a place in the result, or insert a list of them in turn, as `list.insert` does.

    So `-1` adds a last axis, and `[-1]` adds one before the last.
    """
    return Unsqueeze(axis)(x)[0]


class Concat(Builtin):
    """The operator of `cat`."""

    def __init__(self, axis: int = 0) -> None:
        super().__init__()
        self.axis = axis

    def _compute(self, *xs: Value) -> Value:
        require(xs, "there are no tensors to join.")
        return shapes.concatenate(xs, self.axis)


def cat(xs: Sequence[Tensor], axis: int = 0) -> Tensor:
    """Join tensors along an axis."""
    return Concat(axis)(*xs)[0]


class Split(Builtin):
    """The operator of `split`."""

    def __init__(self, axis: int, parts: Sequence[int] | None, num_output: int | None = None) -> None:
        super().__init__()
        self.axis, self.parts, self.num_output = axis, _listed(parts), num_output
        require(self.parts or num_output, "split needs the sizes of the parts, or their number.")

    def _compute(self, x: Value) -> list[Value]:
        if self.num_output and not self.parts:
            self.parts = [x.shape[normalize_axis(self.axis, x.ndim)] // self.num_output] * self.num_output
        rest = x.shape[normalize_axis(self.axis, x.ndim)] - sum(self.parts)
        return shapes.split(x, self.axis, (*self.parts, *[rest] * (rest > 0)))[: len(self.parts)]


def split(x: Tensor, axis: int, parts: Sequence[int] | None, num_output: int | None = None) -> tuple[Tensor, ...]:
    """Cut an axis into parts of these sizes, or into `num_output` equal ones. What is left over is dropped."""
    return Split(axis, parts, num_output)(x)


class Slice(Builtin):
    """The operator of `slice`."""

    def __init__(self, starts: Axes, ends: Axes, axes: Axes | None = None, steps: Axes | None = None) -> None:
        super().__init__()
        self.starts, self.ends = _listed(starts), _listed(ends)
        self.axes = list(range(len(self.starts))) if axes is None else _listed(axes)
        self.steps = _listed(steps) or [1] * len(self.axes)
        count = len(self.axes)
        require(min(map(len, (self.starts, self.ends, self.steps))) >= count, "an axis lacks its start, end or step.")
        del self.starts[count:], self.ends[count:], self.steps[count:]

    def _compute(self, x: Value) -> Value:
        return shapes.sliced(x, zip(self.axes, map(builtins.slice, self.starts, self.ends, self.steps), strict=True))


def slice(x: Tensor, starts: Axes, ends: Axes, axes: Axes | None = None, steps: Axes | None = None) -> Tensor:
    """Apply `start:end:step` to each of `axes` in turn, which by default are the first ones."""
    return Slice(starts, ends, axes, steps)(x)[0]


class Gather(Builtin):
    """The operator of `gather`."""

    def __init__(self, axis: int, indices: Any) -> None:
        super().__init__()
        self.axis, self.indices = axis, indices

    def _constants(self, *xs: Raw) -> list[Raw]:
        return [raw_of(self._wrapped(xs[0].shape()), xs[0])]

    def _wrapped(self, shape: Sequence[int]) -> Any:
        if isinstance(self.indices, Tensor | Raw):
            return self.indices
        return np.mod(self.indices, shape[normalize_axis(self.axis, len(shape))] or 1).astype(np.int32)

    def _compute(self, x: Value, indices: Value) -> Value:
        return shapes.gather(x, indices, self.axis)


def gather(x: Tensor, axis: int, indices: Any) -> Tensor:
    """Take slices along an axis. Indices in a list or an array wrap round; those in a tensor must be in range."""
    return Gather(axis, indices)(x)[0]


class ScatterElements(Builtin):
    """The operator of `scatter_elements`."""

    def __init__(self, indices: Any, updates: Any, axis: int = 0) -> None:
        super().__init__()
        self.indices, self.updates, self.axis = indices, updates, axis

    def _constants(self, *xs: Raw) -> list[Raw]:
        return [raw_of(self.indices, xs[0]), raw_of(self.updates, xs[0])]

    def _compute(self, x: Value, indices: Value, updates: Value) -> Value:
        return shapes.scatter(x, indices, updates, self.axis)


def scatter_elements(x: Tensor, indices: Any, updates: Any, axis: int = 0) -> Tensor:
    """Return `x` with `updates` put at `indices` along an axis. Only `x` gets a gradient."""
    return ScatterElements(indices, updates, axis)(x)[0]


class Tile(Builtin):
    """The operator of `tile`."""

    def __init__(self, repeats: Axes) -> None:
        super().__init__()
        self.repeats = _listed(repeats)

    def _compute(self, x: Value) -> Value:
        return layout.tile(x, reps=_for_leading_axes(self.repeats, x.ndim))


def tile(x: Tensor, repeats: Axes) -> Tensor:
    """Repeat the whole tensor along its first axes. With more `repeats` than axes, it gets new ones in front."""
    return Tile(repeats)(x)[0]


class Expand(Builtin):
    """The operator of `expand`."""

    def __init__(self, shape: Sequence[int]) -> None:
        super().__init__()
        self.shape = _listed(shape)

    def _repeats(self, shape: Sequence[int]) -> list[int]:
        """Return how often each axis is tiled. One of size 1 is left to broadcasting."""
        if len(shape) != len(self.shape):
            return []
        repeats = [new // old if 1 < old < new else 1 for old, new in zip(shape, self.shape, strict=True)]
        return repeats if any(1 < old < new for old, new in zip(shape, self.shape, strict=True)) else []

    def _compute(self, x: Value) -> Value:
        if not (repeats := self._repeats(x.shape)):
            return shapes.expand(x, tuple(self.shape))
        sizes = tuple(new if old == 1 else 1 for old, new in zip(x.shape, self.shape, strict=True))
        return shapes.expand(layout.tile(x, reps=tuple(repeats)), sizes)


def expand(x: Tensor, shape: Sequence[int]) -> Tensor:
    """Broadcast `x` against a shape. If that has as many axes, a longer one gets as many whole copies as fit."""
    return Expand(shape)(x)[0]


class Pad(Builtin):
    """The operator of `pad`."""

    def __init__(self, mode: str, pads: Sequence[int], constant: float = 0.0) -> None:
        super().__init__()
        require(mode in ("constant", "reflect", "edge"), f"mode must be constant, reflect or edge, not {mode!r}.")
        self.mode, self.pads, self.constant = mode, _listed(pads), constant

    def _compute(self, x: Value) -> Value:
        count, odd = divmod(len(self.pads), 2)
        require(count <= x.ndim and not odd, f"{self.pads} are no starts and ends for shape {x.shape}.")
        margins = list(zip(self.pads[:count], self.pads[count:], strict=True))
        return shapes.pad(x, margins, self.mode, float(self.constant))


def pad(x: Tensor, mode: str, pads: Sequence[int], constant: float = 0.0) -> Tensor:
    """Pad in mode "constant", "reflect" or "edge". `pads` lists the width before each axis, then after each."""
    return Pad(mode, pads, constant)(x)[0]


class UpSample(Builtin):
    """The operator of `upsample`."""

    def __init__(self, mode: str, scales: Sequence[float]) -> None:
        super().__init__()
        require(mode.lower() == "nearest", f"the only mode is 'nearest', not {mode!r}.")
        self.mode, self.scales = mode.lower(), _listed(scales, np.trunc)

    def _compute(self, x: Value) -> Value:
        return shapes.upsample(x, _for_leading_axes(self.scales, x.ndim))


def upsample(x: Tensor, mode: str, scales: Sequence[float]) -> Tensor:
    """Enlarge the first axes by the whole parts of `scales`, repeating elements."""
    return UpSample(mode, scales)(x)[0]


class _Blocks(Builtin):
    def __init__(self, blocksize: int, mode: str = "DCR") -> None:
        super().__init__()
        require(mode.upper() in ("DCR", "CRD"), f"mode must be DCR or CRD, not {mode!r}.")
        self.blocksize, self.mode = blocksize, mode.upper()


class DepthToSpace(_Blocks):
    """The operator of `depth_to_space`."""

    def _compute(self, x: Value) -> Value:
        return shapes.depth_to_space(x, self.blocksize, channel_major=self.mode == "CRD")


def depth_to_space(x: Tensor, blocksize: int, mode: str = "DCR") -> Tensor:
    """Move blocks of channels into squares of pixels. In mode "CRD", a square's channels are neighbours."""
    return DepthToSpace(blocksize, mode)(x)[0]


class SpaceToDepth(_Blocks):
    """The operator of `space_to_depth`."""

    def _compute(self, x: Value) -> Value:
        return shapes.space_to_depth(x, self.blocksize, channel_major=self.mode == "CRD")


def space_to_depth(x: Tensor, blocksize: int, mode: str = "DCR") -> Tensor:
    """Undo `depth_to_space`."""
    return SpaceToDepth(blocksize, mode)(x)[0]


class _Reduction(Builtin):
    def __init__(self, axes: Axes | None = None, keepdims: int = 1) -> None:
        super().__init__()
        self.axes, self.keepdims = _listed(axes), keepdims


class ReduceSum(_Reduction):
    """The operator of `reduce_sum`."""

    def _compute(self, x: Value) -> Value:
        return x if self.axes == [] else shapes.reduce(x, self.axes, bool(self.keepdims))


def reduce_sum(x: Tensor, axes: Axes | None = None, keepdims: int = 1) -> Tensor:
    """Sum over some axes: over all for `None`, and over none for an empty list."""
    return ReduceSum(axes, keepdims)(x)[0]


class ReduceMean(_Reduction):
    """The operator of `reduce_mean`."""

    def _compute(self, x: Value) -> Value:
        return x if self.axes == [] else shapes.reduce(x, self.axes, bool(self.keepdims), average=True)


def reduce_mean(x: Tensor, axes: Axes | None = None, keepdims: int = 1) -> Tensor:
    """Average over some axes: over all for `None`, and over none for an empty list."""
    return ReduceMean(axes, keepdims)(x)[0]


class OneHot(Builtin):
    """The operator of `onehot`."""

    def __init__(self, axis: int, depth: int, values: Sequence[float]) -> None:
        super().__init__()
        self.axis, self.depth, self.values = axis, _listed(depth)[0], values

    def _compute(self, indices: Value) -> Value:
        return shapes.one_hot(indices, self.axis, self.depth, *map(float, self.values))


def onehot(axis: int, indices: Tensor, depth: int, values: Sequence[float]) -> Tensor:
    """Add an axis of size `depth` that holds `values[1]` at each index, and `values[0]` elsewhere. Indices wrap."""
    return OneHot(axis, depth, values)(indices)[0]


class Shape(Builtin):
    """The operator of `shape`."""

    def _compute(self, x: Value) -> Value:
        return in_dtype(creation.shape_array(x), dtype_of(int32))

    def backward(self, *dys: Any) -> list[int]:
        """Return the shape of `dy`, as SINGA does. `autograd.backward` does not call this: a shape has no gradient."""
        return list(dys[0].shape())


def shape(x: Tensor) -> Tensor:
    """Return the shape, as a tensor of integers."""
    return Shape()(x)[0]


class _ShapedByValues(Builtin):
    """An operator whose output's shape depends on its input's values, so that no graph can hold it."""

    def _compute(self, x: Value, result: Value) -> Value:
        return result


class NonZero(_ShapedByValues):
    """The operator of `nonzero`."""

    def _constants(self, *xs: Raw) -> list[Raw]:
        return [constant(np.argwhere(xs[0]._values()).T, xs[0].device())]


def nonzero(x: Tensor) -> Tensor:
    """Return the positions of the elements that are not zero, with one row for each axis."""
    return NonZero()(x)[0]


class ConstantOfShape(_ShapedByValues):
    """The operator of `constant_of_shape`."""

    def __init__(self, value: float = 0.0) -> None:
        super().__init__()
        self.value = value

    def _constants(self, *xs: Raw) -> list[Raw]:
        sizes = integers(np.trunc(xs[0]._values()))
        require(min(sizes, default=0) >= 0, f"{sizes} is no shape.")
        return [Tensor(sizes, xs[0].device()).set_value(self.value).data]


def constant_of_shape(x: Tensor, value: float = 0) -> Tensor:
    """Return a float32 tensor full of `value`, whose shape is the elements of `x`."""
    return ConstantOfShape(value)(x)[0]
