"""How `ImageRecordIter` turns a decoded image, which is uint8 BGR, into one of the shape that was asked for."""

import math
from dataclasses import dataclass
from random import Random
from typing import Any

import numpy as np

from mxnet.io._settings import require
from relight._engine import Shape, ShapeError, cached_property
from relight._engine.operators import Pixels, opencv, opencv_calls, with_channels

_NO_LIMIT = 1e10
_MOST_PIXELS = 1 << 27


@dataclass(frozen=True)
class Augmentation:
    """The arguments that classification and detection share, and the steps that use only those."""

    data_shape: Shape
    resize: int = -1
    inter_method: int = 1
    fill_value: int = 255

    def __post_init__(self) -> None:
        shape, methods = self.data_shape, opencv_calls.INTERPOLATIONS
        require(
            len(shape) == 3 and shape[0] in (1, 3, 4) and min(shape) > 0,
            f"data_shape must be (channels, height, width) with 1, 3 or 4 channels, but is {shape}.",
        )
        require(self.inter_method in methods, f"inter_method must be one of {methods}, not {self.inter_method}.")

    def __call__(self, image: Pixels, label: Any, rng: Random) -> tuple[Pixels, Any]:
        """Return an image that is no larger than `data_shape`, and its label."""
        raise NotImplementedError

    def _method(self, image: Pixels, height: int, width: int, rng: Random) -> int:
        return opencv_calls.interpolation(self.inter_method, (*image.shape[:2], height, width), rng.randint)

    def _resized(self, image: Pixels, height: int, width: int, rng: Random) -> Pixels:
        if image.shape[:2] == (height, width):
            return image
        if height * width > max(_MOST_PIXELS, image.size):  # An image that is a thin line grows without bound.
            raise ShapeError(f"an image of {image.shape[:2]} would have to be enlarged to {height, width}.")
        return opencv_calls.resized(image, max(height, 1), max(width, 1), self._method(image, height, width, rng))

    def _rescaled(self, image: Pixels, rng: Random) -> Pixels:
        if self.resize <= 0:
            return image
        return self._resized(image, *opencv_calls.with_short_side(image.shape[0], image.shape[1], self.resize), rng)

    def _padded(self, image: Pixels, top: int, bottom: int, left: int, right: int) -> Pixels:
        cv2 = opencv()
        return with_channels(cv2.copyMakeBorder(image, top, bottom, left, right, 0, value=(self.fill_value,) * 3))


def shift_hls(image: Pixels, hue: int, lightness: int, saturation: int) -> Pixels:
    """Add to the three channels of HLS, within their ranges. Hue runs to 180."""
    cv2 = opencv()
    if image.shape[2] == 1:
        return with_channels(cv2.add(image, (lightness, 0, 0, 0)))
    table = np.clip(np.arange(256)[:, None, None] + (hue, lightness, saturation), 0, (180, 255, 255))
    shifted = cv2.LUT(cv2.cvtColor(image[:, :, :3], cv2.COLOR_BGR2HLS), table.astype(np.uint8))
    return _keeping_alpha(cv2.cvtColor(shifted, cv2.COLOR_HLS2BGR), image)


def blend(image: Pixels, weight: float, other: Pixels | float) -> Pixels:
    """Return `weight * image + (1 - weight) * other`, within the range of a byte."""
    colours = image[:, :, :3]
    if isinstance(other, np.ndarray):
        mixed = opencv().addWeighted(colours, weight, other, 1 - weight, 0)
    else:
        mixed = opencv().addWeighted(colours, weight, colours, 0, (1 - weight) * other)
    return _keeping_alpha(with_channels(mixed), image)


def _keeping_alpha(colours: Pixels, original: Pixels) -> Pixels:
    return np.dstack([colours, original[:, :, 3]]) if original.shape[2] == 4 else colours


def _grey(image: Pixels) -> Pixels:
    return image if image.shape[2] == 1 else opencv().cvtColor(image, opencv().COLOR_BGR2GRAY)


@dataclass(frozen=True)
class Classification(Augmentation):
    """Resizes, warps, pads, crops and recolours, in that order."""

    max_rotate_angle: int = 0
    rotate: int = -1
    rotate_list: tuple[int, ...] = ()
    max_shear_ratio: float = 0
    max_aspect_ratio: float = 0
    min_aspect_ratio: float | None = None
    min_random_scale: float = 1
    max_random_scale: float = 1
    min_img_size: float = 0
    max_img_size: float = _NO_LIMIT
    pad: int = 0
    rand_crop: bool = False
    min_crop_size: int = -1
    max_crop_size: int = -1
    random_resized_crop: bool = False
    min_random_area: float = 1
    max_random_area: float = 1
    brightness: float = 0
    contrast: float = 0
    saturation: float = 0
    random_h: int = 0
    random_s: int = 0
    random_l: int = 0
    pca_noise: float = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        sizes = self.min_crop_size, self.max_crop_size
        require(sizes == (-1, -1) or 0 < sizes[0] <= sizes[1], f"min_crop_size and max_crop_size are {sizes}.")
        if self.random_resized_crop:
            require(
                not self.rand_crop and sizes == (-1, -1) and self.min_random_scale == self.max_random_scale == 1,
                "random_resized_crop takes the place of rand_crop, and of the limits on crop_size and random_scale.",
            )
            for name, (low, high) in ("random_area", self._areas), ("aspect_ratio", self._ratios):
                require(0 <= low <= high and high > 0, f"{name} cannot run from {low} to {high}.")

    def __call__(self, image: Pixels, label: Any, rng: Random) -> tuple[Pixels, Any]:
        image = self._rescaled(image, rng)
        if self._warps:
            image = self._warped(image, rng)
        if self.pad > 0:
            image = self._padded(image, self.pad, self.pad, self.pad, self.pad)
        return self._recoloured(self._cropped(image, rng), rng), label

    @cached_property
    def _ratios(self) -> tuple[float, float]:
        if self.min_aspect_ratio is None:
            return 1 - self.max_aspect_ratio, 1 + self.max_aspect_ratio
        return self.min_aspect_ratio, self.max_aspect_ratio

    @cached_property
    def _areas(self) -> tuple[float, float]:
        return self.min_random_area, self.max_random_area

    @cached_property
    def _warps(self) -> bool:
        return (
            max(self.max_rotate_angle, self.rotate, len(self.rotate_list), self.max_shear_ratio) > 0
            or (self.min_random_scale, self.max_random_scale) != (1, 1)
            or (self.min_img_size, self.max_img_size) != (0, _NO_LIMIT)
            or (self._ratios != (1, 1) and not self.random_resized_crop)
        )

    def _angle(self, rng: Random) -> int:
        if self.rotate_list:
            return rng.choice(self.rotate_list)
        return self.rotate if self.rotate > 0 else rng.randint(-abs(self.max_rotate_angle), abs(self.max_rotate_angle))

    def _warped(self, image: Pixels, rng: Random) -> Pixels:
        """Rotate, stretch and shear about the centre."""
        angle, shear = math.radians(self._angle(rng)), rng.uniform(-self.max_shear_ratio, self.max_shear_ratio)
        scale = rng.uniform(self.min_random_scale, self.max_random_scale)
        ratio = 1 if self.random_resized_crop else rng.uniform(*self._ratios)
        rotation = np.array([[math.cos(angle), math.sin(angle)], [-math.sin(angle), math.cos(angle)]])
        linear = np.array([[1, shear * ratio], [0, ratio]]) @ rotation * (2 * scale / (1 + ratio))
        old = np.array(image.shape[1::-1])
        new = np.clip(np.float32(scale) * old.astype(np.float32), max(self.min_img_size, 1), self.max_img_size)
        width, height = int(new[0]), int(new[1])
        matrix = np.column_stack([linear, (new - linear @ old) / 2])
        method, fill = self._method(image, height, width, rng), (self.fill_value,) * 3
        return with_channels(opencv().warpAffine(image, matrix, (width, height), flags=method, borderValue=fill))

    def _cropped(self, image: Pixels, rng: Random) -> Pixels:
        _, height, width = self.data_shape
        if self.random_resized_crop and (size := self._random_size(image, rng)):
            return self._resized(_window(image, *size, rng), height, width, rng)
        place = rng if self.rand_crop else None
        if self.max_crop_size > 0:
            if min(image.shape[:2]) < self.max_crop_size:
                raise ShapeError(f"the image is {image.shape[:2]}, less than max_crop_size, {self.max_crop_size}.")
            side = rng.randint(self.min_crop_size, self.max_crop_size)
            return self._resized(_window(image, side, side, place), height, width, rng)
        if image.shape[0] < height:
            image = self._resized(image, height, _in_proportion(height, image.shape[0], image.shape[1]), rng)
        if image.shape[1] < width:
            image = self._resized(image, _in_proportion(width, image.shape[1], image.shape[0]), width, rng)
        return _window(image, height, width, place)

    def _random_size(self, image: Pixels, rng: Random) -> tuple[int, int] | None:
        if self._areas == self._ratios == (1, 1):
            return None
        rows, columns, _ = image.shape
        for _ in range(10):
            area, ratio = rows * columns * rng.uniform(*self._areas), max(rng.uniform(*self._ratios), 1e-9)
            ratio = ratio if rng.random() < 0.5 else 1 / ratio
            height, width = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
            if 0 < height <= rows and 0 < width <= columns:
                return height, width
        return None

    def _recoloured(self, image: Pixels, rng: Random) -> Pixels:
        if self.brightness > 0 or self.contrast > 0 or self.saturation > 0:
            image = self._jittered(image, rng)
        if self.random_h or self.random_l or self.random_s:
            limits = self.random_h, self.random_l, self.random_s
            # The sum of two draws makes the extremes rarer.
            image = shift_hls(image, *(int((rng.uniform(-n, n) + 4 * rng.uniform(-n, n)) / 5) for n in limits))
        if self.pca_noise > 0 and image.shape[2] > 1:
            noise = [rng.gauss(0, self.pca_noise) for _ in range(3)]
            red, green, blue = np.floor(opencv_calls.COLOUR_AXES @ (opencv_calls.COLOUR_SPREADS * noise)).tolist()
            image = opencv().add(image, (blue, green, red, 0))
        return image

    def _jittered(self, image: Pixels, rng: Random) -> Pixels:
        """Move the image from or towards black, its mean grey and its own grey version, in any order."""
        cv2, saturation = opencv(), self.saturation if image.shape[2] > 1 else 0
        steps: list[tuple[float, Any]] = [
            (self.brightness, lambda image: 0.0),
            (self.contrast, lambda image: cv2.mean(_grey(image))[0]),
            (saturation, lambda image: cv2.cvtColor(_grey(image), cv2.COLOR_GRAY2BGR)),
        ]
        rng.shuffle(steps)
        for limit, neutral in steps:
            if limit > 0:
                image = blend(image, 1 + rng.uniform(-limit, limit), neutral(image))
        return image


def _in_proportion(new: int, old: int, other: int) -> int:
    return int(np.float32(new) / np.float32(old) * np.float32(other))  # The rounding is MXNet's.


def _window(image: Pixels, height: int, width: int, rng: Random | None) -> Pixels:
    """Return a part of the image: anywhere, given a generator, or else in the centre."""
    top, left = image.shape[0] - height, image.shape[1] - width
    top, left = (top // 2, left // 2) if rng is None else (rng.randint(0, top), rng.randint(0, left))
    return image[top : top + height, left : left + width]
