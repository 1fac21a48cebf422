"""Resizing, and sampling at given points."""

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from relight._core.ops.value import Value
from relight._core.types import dtypes
from relight._core.types.errors import ShapeError, UnsupportedError
from relight._core.types.shapes import normalize_axes, with_size
from relight._core.types.sizes import computed
from relight._onnx.constants import constant, tabulated
from relight._onnx.rule import Context, Ints, check_room, imports
from relight._onnx.types import alike
from relight._ops.internal.casts import in_dtype
from relight._ops.internal.onnx import grid_sample
from relight._ops.numpy.binary import np_where
from relight._ops.numpy.reductions import np_sum
from relight._ops.tensor.indexing import take
from relight._ops.tensor.layout import repeat
from relight._ops.vision.resizing import bilinear_resize

Transformation = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
]
Rounding = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil", None]
_ROUNDINGS: dict[str, Any] = {
    "round_prefer_floor": lambda places: np.ceil(places - 0.5),
    "round_prefer_ceil": lambda places: np.floor(places + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}
#: With these, nearest neighbours at a whole scale are plain repeats.
_REPEATING = {("asymmetric", "floor"), ("asymmetric", None), ("half_pixel", "round_prefer_floor")}


class _Axis(NamedTuple):
    """An axis that is resized, and the part of it that `tf_crop_and_resize` keeps."""

    number: int
    old: int
    new: int
    scale: float
    start: float = 0.0
    end: float = 1.0

    def places(self, transformation: Transformation) -> NDArray[Any]:
        """Return where, along the input, each element of the output lies."""
        old, new, scale = self.old, self.new, self.scale
        steps = np.arange(new)
        if transformation == "asymmetric":
            places = steps / scale
        elif transformation in ("align_corners", "tf_crop_and_resize"):
            fractions = steps / (new - 1) if new > 1 else np.full(new, 0.5 * (transformation != "align_corners"))
            places = (self.start + fractions * (self.end - self.start)) * (old - 1)
        elif transformation == "pytorch_half_pixel" and new == 1:
            places = np.zeros(1)
        else:
            places = (steps + 0.5) / scale - (0 if transformation == "tf_half_pixel_for_nn" else 0.5)
            places += (old - new / scale) / 2 if transformation == "half_pixel_symmetric" else 0
        return places.round(9)  # This keeps a whole place from falling just below itself.


def _cubic(distances: NDArray[Any], a: float) -> NDArray[Any]:
    """Return the weights of Keys's cubic convolution."""
    near = ((a + 2) * distances - (a + 3)) * distances**2 + 1
    far = a * (((distances - 5) * distances + 8) * distances - 4)
    return np.where(distances <= 1, near, np.where(distances < 2, far, 0))


def _nearest(axis: _Axis, transformation: Transformation, rounding: Rounding) -> NDArray[Any]:
    return _ROUNDINGS[rounding or ("floor" if axis.scale > 1 else "ceil")](axis.places(transformation))


def _inside(axis: _Axis, transformation: Transformation) -> NDArray[Any]:
    places = axis.places(transformation)
    return (places >= 0) & (places <= axis.old - 1)


class _Filter(NamedTuple):
    """How neighbours are weighed. Without a `cubic` coefficient that is linear. `stretch` widens the filter."""

    cubic: float | None
    stretch: float
    exclude_outside: int

    @property
    def reach(self) -> int:
        """How many neighbours on each side may count."""
        return math.ceil(self.stretch * (1 if self.cubic is None else 2))


def _taps(axis: _Axis, transformation: Transformation, weigher: _Filter, part: int) -> NDArray[Any]:
    """Return, with a column for each element of the output, its neighbours (part 0) or their weights (part 1)."""
    places = axis.places(transformation)
    neighbours = np.floor(places) + np.arange(1 - weigher.reach, weigher.reach + 1)[:, None]
    distances = abs(neighbours - places) / weigher.stretch
    weights = np.maximum(1 - distances, 0) if weigher.cubic is None else _cubic(distances, weigher.cubic)
    if weigher.exclude_outside:
        weights *= (neighbours >= 0) & (neighbours < axis.old)
    if part:
        return weights / np.where(weights.any(0), weights.sum(0), 1)
    # A neighbour without weight must not be read, since it may be infinite.
    return np.where(weights == 0, neighbours[weights.argmax(0), np.arange(len(places))], neighbours)


def _interpolated(x: Value, axis: _Axis, transformation: Transformation, weigher: _Filter) -> Value:
    """`take` gives the element at the edge for a neighbour that lies outside."""
    shape, later = (2 * weigher.reach, axis.new), (1,) * (x.ndim - 1 - axis.number)
    check_room([16, *shape])
    check_room([shape[0], *with_size(x.shape, axis.number, axis.new)])
    neighbours = tabulated(x, shape, dtypes.int64, _taps, axis, transformation, weigher, 0)
    weights = tabulated(x, shape + later, x.dtype, _taps, axis, transformation, weigher, 1)
    return np_sum(take(x, neighbours, axis=axis.number) * weights, axis=(axis.number,))


def _scaled(size: int, scale: float) -> int:
    return int(np.float32(size * scale))  # Runtimes multiply in float32, in which 10 * 0.7 is 7.


def _axes(x: Value, over: Ints, scales: Any, sizes: Any, policy: str, roi: Any) -> list[_Axis]:
    if len(sizes or scales or ()) != len(over) or min(sizes or scales or [1]) <= 0:
        raise ShapeError(f"each of {len(over)} axes needs a positive scale or size, but got {sizes or scales}.")
    olds = [x.shape[axis] for axis in over]
    if sizes:
        scales = [new / old for new, old in zip(sizes, olds, strict=True)]
    if sizes and policy != "stretch":
        scales = [(min if policy == "not_larger" else max)(scales)] * len(over)
        sizes = [int(scales[0] * old + 0.5) for old in olds]
    news = sizes or [computed(_scaled, old, scale) for old, scale in zip(olds, scales, strict=True)]
    parts = [roi[: len(over)], roi[len(over) :]] if roi else []
    return [_Axis(*each) for each in zip(over, olds, news, scales, *parts, strict=True)]


def _is_bilinear(x: Value, axes: Sequence[_Axis], transformation: Transformation) -> bool:
    """Whether the engine's operator for images gives the same."""
    if x.ndim != 4 or not x.spec.size or any(each.number < 2 and each.scale != 1 for each in axes):
        return False
    fits = all(each.new > 1 and each.new / each.old == each.scale for each in axes if each.number >= 2)
    return fits and transformation in ("half_pixel", "pytorch_half_pixel", "align_corners")


@imports("Resize")
def _resize(
    x: Value,
    roi: Any = None,
    scales: Sequence[float] | None = None,
    sizes: Ints | None = None,
    *,
    mode: Literal["nearest", "linear", "cubic"] = "nearest",
    coordinate_transformation_mode: Transformation = "half_pixel",
    nearest_mode: Rounding = "round_prefer_floor",
    axes: Ints | None = None,
    antialias: int = 0,
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    node: Context,
) -> Value:
    if node.opset < 11:  # The scales came second.
        return _upsample(x, roi, mode=mode, node=node)
    if mode != "nearest" and not x.dtype.is_float:
        raise UnsupportedError("integers cannot be interpolated.")
    transformation, over = coordinate_transformation_mode, normalize_axes(axes, x.ndim) if axes else range(x.ndim)
    crops = transformation == "tf_crop_and_resize"
    resized, shape = _axes(x, over, scales, sizes, keep_aspect_ratio_policy, roi if crops else None), list(x.shape)
    for axis in resized:
        shape[axis.number] = axis.new
        check_room([2, *shape])
    if mode == "linear" and not antialias and _is_bilinear(x, resized, transformation):
        return bilinear_resize(x, height=shape[2], width=shape[3], align_corners=transformation == "align_corners")
    for axis in resized:
        if axis.scale == 1 and (axis.start, axis.end) == (0, 1):
            continue
        if mode == "nearest" and (transformation, nearest_mode) in _REPEATING and axis.scale % 1 == 0:
            x = repeat(x, repeats=int(axis.scale), axis=axis.number)
            continue
        if mode == "nearest":
            places = tabulated(x, (axis.new,), dtypes.int64, _nearest, axis, transformation, nearest_mode)
            x = take(x, places, axis=axis.number)
        else:
            stretch = max(1 / axis.scale, 1) if antialias else 1
            weigher = _Filter(cubic_coeff_a if mode == "cubic" else None, stretch, exclude_outside)
            x = _interpolated(x, axis, transformation, weigher)
    for axis in resized if crops else ():
        inside = tabulated(
            x, with_size((1,) * x.ndim, axis.number, axis.new), dtypes.bool_, _inside, axis, transformation
        )
        x = np_where(inside, x, constant(x, extrapolation_value))
    return x


@imports("Upsample")
def _upsample(
    x: Value, scales: Sequence[float], *, mode: Literal["nearest", "linear", "cubic"] = "nearest", node: Context
) -> Value:
    node = node._replace(operation=node.operation._replace(opset=11))
    # Before opset 11, the rounding followed from the scale.
    return _resize(
        x, scales=scales, mode=mode, coordinate_transformation_mode="asymmetric", nearest_mode=None, node=node
    )


@imports("GridSample")
def _grid_sample(
    x: Value,
    grid: Value,
    *,
    align_corners: int = 0,
    mode: Literal["linear", "bilinear", "nearest", "cubic", "bicubic"] = "linear",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
) -> Value:
    if x.ndim not in (4, 5) or (x.ndim == 5 and mode.endswith("cubic")):
        raise UnsupportedError(f"mode={mode!r} is not supported on {x.ndim - 2} axes.")
    kind = mode if mode == "nearest" else f"bi{mode.removeprefix('bi')}"
    return in_dtype(
        grid_sample(*alike(x, grid), mode=kind, padding=padding_mode, align_corners=bool(align_corners)), x.dtype
    )
