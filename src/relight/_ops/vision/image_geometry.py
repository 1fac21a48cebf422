"""Operators that crop, flip, resize and frame images, which are (height, width, channels)."""

from typing import Literal

import numpy as np
import torch
from torch import Tensor

from relight._core.ops.operator import op
from relight._core.ops.value import Value
from relight._core.system.exporting import has_values
from relight._core.types.errors import ArgumentError, ShapeError
from relight._core.types.shapes import Shape, is_known
from relight._core.types.specs import Slot, Spec, same_shape
from relight._ops.internal.derived import derive_gradient
from relight._ops.tensor.layout import reverse
from relight._ops.tensor.slicing import unslice
from relight._ops.vision import opencv_calls
from relight._ops.vision.image import check_image_rank

_OPENCV_DTYPES = (torch.uint8, torch.float32, torch.float64)


def _suits_opencv(data: Tensor) -> bool:
    return (
        data.is_cpu and has_values(data) and data.dtype in _OPENCV_DTYPES and data.shape[-1] <= 4 and data.numel() > 0
    )


def _one_image(data: Slot) -> None:
    if data.ndim != 3:
        raise ShapeError(f"{data.name} must be one image of shape (height, width, channels), but is {data.shape}.")


def _with_size(data: Slot, out: Slot, height: int, width: int) -> None:
    if height < 1 or width < 1:
        raise ArgumentError(f"the new width and height must be at least 1, but are {width} and {height}.")
    check_image_rank(data, "height, width, channels")
    out.has_shape((*data.shape[:-3], height, width, data.shape[-1]))


def _crop_shape(data: Slot, out: Slot, x: int, y: int, width: int, height: int) -> None:
    _with_size(data, out, height, width)
    rows, columns = data.shape[-3:-1]
    if x < 0 or y < 0 or x + width > columns or y + height > rows:
        raise ShapeError(f"{width} by {height} pixels at ({x}, {y}) do not lie within an image of {columns} by {rows}.")


@op("_image_crop", "_npx__image_crop", shape=_crop_shape)
def crop(data: Tensor, *, x: int, y: int, width: int, height: int) -> Tensor:
    """Cut out the rectangle whose top left corner is at (`x`, `y`), from an image or a batch of them."""
    return data[..., y : y + height, x : x + width, :]


@crop.gradient("data")
def _(grad: Value, data: Spec, x: int, y: int, width: int, height: int) -> Value:
    batch = (None,) * (data.ndim - 3)
    return unslice(grad, shape=data.shape, begin=(*batch, y, x), end=(*batch, y + height, x + width))


def _flip_shape(data: Slot, out: Slot) -> None:
    same_shape(data, out)
    _one_image(data)


def _random_flip_shape(data: Slot, out: Slot, flipped: Slot) -> None:
    flipped.has_shape((1,))
    _flip_shape(data, out)


def _flips(name: str, axis: int) -> None:
    def flip(data: Tensor) -> Tensor:
        if _suits_opencv(data):  # PyTorch takes ten times as long over such short runs of elements.
            return torch.from_numpy(opencv_calls.with_channels(opencv_calls.opencv().flip(data.numpy(), axis)))
        return data.flip(axis)

    def random_flip(data: Tensor, *, generator: torch.Generator) -> list[Tensor]:
        flipped = torch.rand(1, generator=generator, device=data.device) < 0.5
        return [flip(data) if flipped else data, flipped.to(data.dtype)]

    sides = name.replace("_", " and ")
    always = op(f"_image_flip_{name}", f"_npx__image_flip_{name}", shape=_flip_shape, doc=f"Swap an image's {sides}.")
    always(flip).gradient("data")(lambda grad: reverse(grad, axis=axis))
    sometimes = op(
        f"_image_random_flip_{name}",
        f"_npx__image_random_flip_{name}",
        shape=_random_flip_shape,
        outputs=("output", "flipped"),
        visible=1,
        doc=f"Swap an image's {sides}, half of the time.",
    )
    sometimes(random_flip).gradient("data")(
        lambda grad, flipped: reverse(grad, axis=axis) * flipped + grad * (1 - flipped)
    )


_flips("top_bottom", 0)
_flips("left_right", 1)


def _resized(data: Tensor, height: int, width: int, interp: int) -> Tensor:
    if not _suits_opencv(data):
        exact = _resized_by_products(data if data.is_floating_point() else data.double(), height, width, interp)
        limits = None if data.is_floating_point() else torch.iinfo(data.dtype)
        return exact if limits is None else exact.round_().clamp_(limits.min, limits.max)
    if data.ndim == 4:
        return torch.stack([_resized(image, height, width, interp) for image in data])
    return torch.from_numpy(opencv_calls.resized(data.numpy(), height, width, interp))


def _resized_by_products(data: Tensor, height: int, width: int, interp: int) -> Tensor:
    """Resizing is linear along each axis, so OpenCV's weights are what it makes of an identity matrix."""
    rows, columns = map(int, data.shape[-3:-1])  # In an export, this fixes them.
    # It averages areas only if neither axis grows. Doubling the other axis tells it that one does, and loses nothing.
    other = 2 if interp == opencv_calls.AREA and (height > rows or width > columns) else 1

    def weights(old: int, new: int) -> Tensor:
        return data.new_tensor(opencv_calls.resized(np.eye(old), new, old * other, interp)[:, ::other, 0])

    return torch.einsum(
        "xw,...ywc->...yxc", weights(columns, width), torch.einsum("yh,...hwc->...ywc", weights(rows, height), data)
    )


def _resizing_shape(data: Slot, out: Slot, height: int, width: int, interp: int) -> None:
    if not opencv_calls.NEAREST <= interp <= opencv_calls.LANCZOS:
        raise ArgumentError(
            f"interp must be 0 (nearest), 1 (linear), 2 (cubic), 3 (area) or 4 (Lanczos), not {interp}."
        )
    _with_size(data, out, height, width)
    if is_known(data.shape) and 0 in data.shape[-3:-1]:
        raise ShapeError("the image has no pixels.")


def _new_size(shape: Shape, size: Shape, keep_ratio: bool) -> tuple[int, int]:
    if len(size) == 1 and keep_ratio and 0 not in shape[-3:-1]:
        return opencv_calls.with_short_side(shape[-3], shape[-2], size[0])
    return size[-1], size[0]


def _resize_shape(data: Slot, out: Slot, size: Shape, keep_ratio: bool, interp: int) -> None:
    if len(size) not in (1, 2):
        raise ArgumentError(f"size must be one number, or (width, height), but is {size}.")
    check_image_rank(data, "height, width, channels")
    _resizing_shape(data, out, *_new_size(data.known_shape if keep_ratio else data.shape, size, keep_ratio), interp)


@op("_image_resize", "_npx__image_resize", shape=_resize_shape, widen="always", needs_blas=True, fresh=True)
def resize(data: Tensor, *, size: Shape = (), keep_ratio: bool = False, interp: int = 1) -> Tensor:
    """Resize an image, or a batch of them, to `size`, which is (width, height) or one number for both.

    With `keep_ratio`, one number is the shorter side. `interp` is OpenCV's number for the method.
    """
    return _resized(data, *_new_size(data.shape, size, keep_ratio), interp)


def _imresize_shape(src: Slot, out: Slot, w: int, h: int, interp: int) -> None:
    _one_image(src)
    _resizing_shape(src, out, h, w, interp)


@op("_cvimresize", "_npi_cvimresize", shape=_imresize_shape, widen="always", needs_blas=True, fresh=True)
def imresize(src: Tensor, *, w: int, h: int, interp: int = 1) -> Tensor:
    """Resize an image. `interp` is 0 (nearest), 1 (linear), 2 (cubic), 3 (area) or 4 (Lanczos)."""
    return _resized(src, h, w, interp)


derive_gradient(
    resize,
    "data",
    formula=lambda data, size, keep_ratio, interp: _resized_by_products(
        data, *_new_size(data.shape, size, keep_ratio), interp
    ),
)
derive_gradient(imresize, "src", formula=lambda src, w, h, interp: _resized_by_products(src, h, w, interp))

_ISOLATED = 16  # A flag of OpenCV's that means nothing for a whole image.
_BORDERS: dict[int, Literal["edge", "symmetric", "wrap", "reflect"]] = {
    1: "edge",
    2: "symmetric",
    3: "wrap",
    4: "reflect",
}


def _border_shape(src: Slot, out: Slot, top: int, bot: int, left: int, right: int, type: int) -> None:
    if min(top, bot, left, right) < 0:
        raise ArgumentError(f"margins must not be negative, but are {(top, bot, left, right)}.")
    if type & ~_ISOLATED not in (0, *_BORDERS):
        raise ArgumentError(f"type must be one of OpenCV's borders, from 0 to 4, not {type}.")
    _one_image(src)
    height, width, channels = map(int, src.shape)  # In an export, this fixes them.
    out.has_shape((top + height + bot, left + width + right, channels))


@op("_cvcopyMakeBorder", shape=_border_shape, fresh=True)
def make_border(
    src: Tensor,
    *,
    top: int,
    bot: int,
    left: int,
    right: int,
    type: int = 0,
    value: float = 0,
    values: tuple[float, ...] = (),
) -> Tensor:
    """Put margins around an image.

    By `type`, they are filled with `values`, one for each channel, or else `value` (0); with the edge (1);
    with a mirror image that repeats the edge (2) or does not (4); or with the opposite side (3).
    """
    height, width, channels = map(int, src.shape)  # In an export, this fixes them.
    if mode := _BORDERS.get(type & ~_ISOLATED):
        rows, columns = np.pad(np.arange(height), (top, bot), mode), np.pad(np.arange(width), (left, right), mode)
        return src[src.new_tensor(rows, dtype=torch.int64)][:, src.new_tensor(columns, dtype=torch.int64)]
    given = values if len(values) > 1 else (values or (value,)) * 3  # As in OpenCV, alpha is 0 unless it is given.
    colour = np.pad(given, (0, channels))[:channels]
    if not src.is_floating_point():
        colour = colour.round().clip(torch.iinfo(src.dtype).min, torch.iinfo(src.dtype).max)
    framed = src.new_tensor(colour).repeat(left + width + right, 1).repeat(top + height + bot, 1, 1)
    framed[top : top + height, left : left + width] = src
    return framed


derive_gradient(make_border, "src")
