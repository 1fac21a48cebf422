"""Operators that move, pick or reduce elements. Most take the arguments of ONNX's opset 11."""

import builtins
from collections.abc import Sequence
from typing import Any

import numpy as np

from relight._core.shapes import normalize_axis
from relight._core.value import Value
from relight._ops import creation, layout
from relight._ops.plumbing import in_dtype, reshaped
from singa._checks import require
from singa._formulas import shapes
from singa._formulas.shapes import integers
from singa.autograd._operator import Builtin, raw_of
from singa.singa_wrap import Tensor as Raw
from singa.singa_wrap._tensor import constant, dtype_of
from singa.tensor import Tensor, int32

Axes = int | Sequence[int]


def _listed(given: Any) -> Any:
    """Return an attribute of whole numbers as a list, or `None`."""
    return None if given is None else list(integers(given.data._values() if isinstance(given, Tensor) else given))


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
        return shapes.squeeze(x, tuple(self.axis))


def squeeze(x: Tensor, axis: Axes = ()) -> Tensor:
    """Drop these axes, or all of size 1."""
    return Squeeze(axis)(x)[0]


class Unsqueeze(Builtin):
    """The operator of `unsqueeze`."""

    def __init__(self, axis: Axes) -> None:
        super().__init__()
        self.axis = _listed(axis)

    def _compute(self, x: Value) -> Value:
        return shapes.unsqueeze(x, tuple(self.axis))


def unsqueeze(x: Tensor, axis: Axes = -1) -> Tensor:
    """Insert axes of size 1, at these places in the result."""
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
        return shapes.split(x, self.axis, tuple(self.parts))


def split(x: Tensor, axis: int, parts: Sequence[int] | None, num_output: int | None = None) -> tuple[Tensor, ...]:
    """Cut an axis into parts of these sizes, or into `num_output` equal ones."""
    return Split(axis, parts, num_output)(x)


class Slice(Builtin):
    """The operator of `slice`."""

    def __init__(self, starts: Axes, ends: Axes, axes: Axes | None = None, steps: Axes | None = None) -> None:
        super().__init__()
        self.starts, self.ends = _listed(starts), _listed(ends)
        self.axes = _listed(axes) or list(range(len(self.starts)))
        self.steps = _listed(steps) or [1] * len(self.starts)
        lengths = {len(each) for each in (self.starts, self.ends, self.axes, self.steps)}
        require(len(lengths) == 1, "starts, ends, axes and steps must be equally long.")

    def _compute(self, x: Value) -> Value:
        return shapes.sliced(x, zip(self.axes, map(builtins.slice, self.starts, self.ends, self.steps), strict=True))


def slice(x: Tensor, starts: Axes, ends: Axes, axes: Axes | None = None, steps: Axes | None = None) -> Tensor:
    """Apply `start:end:step` to each of `axes`, which by default are the first ones."""
    return Slice(starts, ends, axes, steps)(x)[0]


class Gather(Builtin):
    """The operator of `gather`."""

    def __init__(self, axis: int, indices: Any) -> None:
        super().__init__()
        self.axis, self.indices = axis, indices

    def _constants(self, *xs: Raw) -> list[Raw]:
        return [raw_of(self.indices, xs[0])]

    def _compute(self, x: Value, indices: Value) -> Value:
        return shapes.gather(x, indices, self.axis)


def gather(x: Tensor, axis: int, indices: Any) -> Tensor:
    """Take slices along an axis, as `numpy.take` does. `indices` is a tensor, an array or a list."""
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
        return layout.tile(x, reps=tuple(self.repeats))


def tile(x: Tensor, repeats: Axes) -> Tensor:
    """Repeat the whole tensor along each axis, as `numpy.tile` does."""
    return Tile(repeats)(x)[0]


class Expand(Builtin):
    """The operator of `expand`."""

    def __init__(self, shape: Sequence[int]) -> None:
        super().__init__()
        self.shape = _listed(shape)

    def _compute(self, x: Value) -> Value:
        return shapes.expand(x, tuple(self.shape))


def expand(x: Tensor, shape: Sequence[int]) -> Tensor:
    """Broadcast `x` against a shape."""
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
        self.mode, self.scales = mode.lower(), _listed(scales)

    def _compute(self, x: Value) -> Value:
        return shapes.upsample(x, tuple(self.scales))


def upsample(x: Tensor, mode: str, scales: Sequence[float]) -> Tensor:
    """Enlarge each axis by a whole factor, repeating elements."""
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
        return shapes.reduce(x, self.axes, bool(self.keepdims))


def reduce_sum(x: Tensor, axes: Axes | None = None, keepdims: int = 1) -> Tensor:
    """Sum over some axes, or over all."""
    return ReduceSum(axes, keepdims)(x)[0]


class ReduceMean(_Reduction):
    """The operator of `reduce_mean`."""

    def _compute(self, x: Value) -> Value:
        return shapes.reduce(x, self.axes, bool(self.keepdims), average=True)


def reduce_mean(x: Tensor, axes: Axes | None = None, keepdims: int = 1) -> Tensor:
    """Average over some axes, or over all."""
    return ReduceMean(axes, keepdims)(x)[0]


class OneHot(Builtin):
    """The operator of `onehot`."""

    def __init__(self, axis: int, depth: int, values: Sequence[float]) -> None:
        super().__init__()
        self.axis, self.depth, self.values = axis, _listed(depth)[0], values

    def _compute(self, indices: Value) -> Value:
        return shapes.one_hot(indices, self.axis, self.depth, *map(float, self.values))


def onehot(axis: int, indices: Tensor, depth: int, values: Sequence[float]) -> Tensor:
    """Add an axis of size `depth` that holds `values[1]` at each index, and `values[0]` elsewhere."""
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
        sizes = integers(xs[0]._values())
        require(min(sizes, default=0) >= 0, f"{sizes} is no shape.")
        return [Tensor(sizes, xs[0].device()).set_value(self.value).data]


def constant_of_shape(x: Tensor, value: float = 0) -> Tensor:
    """Return a float32 tensor full of `value`, whose shape is the elements of `x`."""
    return ConstantOfShape(value)(x)[0]
