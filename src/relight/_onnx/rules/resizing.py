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
from relight._onnx.constants import constant
from relight._onnx.rule import Context, Ints, check_room, imports
from relight._onnx.types import alike
from relight._ops.internal.casts import in_dtype
from relight._ops.internal.onnx import grid_sample
from relight._ops.numpy.binary import np_where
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
        old, new, scale = int(self.old), int(self.new), float(self.scale)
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


def _picked(x: Value, axis: int, places: NDArray[Any]) -> Value:
    """Places outside the axis give the element at its edge."""
    return take(x, constant(x, places, dtypes.int64), axis=axis)


def _along(x: Value, axis: int, values: NDArray[Any]) -> NDArray[Any]:
    return values.reshape(with_size((1,) * x.ndim, axis, len(values)))


def _interpolated(
    x: Value, axis: int, places: NDArray[Any], cubic: float | None, stretch: float, exclude_outside: int
) -> Value:
    """Sum the neighbours of each place, by a filter that is widened by `stretch`."""
    reach = math.ceil(stretch * (1 if cubic is None else 2))
    check_room([2 * reach, 4 * len(places)])
    neighbours = np.floor(places) + np.arange(1 - reach, reach + 1)[:, None]
    distances = abs(neighbours - places) / stretch
    weights = np.maximum(1 - distances, 0) if cubic is None else _cubic(distances, cubic)
    if exclude_outside:
        weights *= (neighbours >= 0) & (neighbours < int(x.shape[axis]))
    weights /= np.where(weights.any(0), weights.sum(0), 1)
    # A neighbour without weight must not be read, since it may be infinite.
    neighbours = np.where(weights == 0, neighbours[weights.argmax(0), np.arange(len(places))], neighbours)
    terms = [
        _picked(x, axis, row) * constant(x, _along(x, axis, each))
        for row, each in zip(neighbours, weights, strict=True)
    ]
    return sum(terms[1:], terms[0])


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
    inside = np.ones((), bool)
    for axis in resized:
        if axis.scale == 1 and (axis.start, axis.end) == (0, 1):
            continue
        if mode == "nearest" and (transformation, nearest_mode) in _REPEATING and axis.scale % 1 == 0:
            x = repeat(x, repeats=int(axis.scale), axis=axis.number)
            continue
        places = axis.places(transformation)
        if crops:
            inside = inside & _along(x, axis.number, (places >= 0) & (places <= int(axis.old) - 1))
        if mode == "nearest":
            x = _picked(x, axis.number, _ROUNDINGS[nearest_mode or ("floor" if axis.scale > 1 else "ceil")](places))
        else:
            stretch = max(1 / float(axis.scale), 1) if antialias else 1
            x = _interpolated(
                x, axis.number, places, cubic_coeff_a if mode == "cubic" else None, stretch, exclude_outside
            )
    return x if inside.all() else np_where(constant(x, inside, dtypes.bool_), x, constant(x, extrapolation_value))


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
