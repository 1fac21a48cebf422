"""Augmenters: the functions on images, as objects that hold their settings."""

import json
import math
import random
from collections.abc import Sequence
from typing import Any

import numpy as np

from mxnet import ndarray as nd
from mxnet._errors import ValueAssertionError
from mxnet._kinds import classic_code
from mxnet._settings import plain
from mxnet.image import _functions
from mxnet.image._functions import Size
from mxnet.ndarray import NDArray
from relight._engine.operators import COLOUR_AXES, COLOUR_SPREADS, LUMA

_IMAGENET = {"mean": (123.68, 116.28, 103.53), "std": (58.395, 57.12, 57.375)}
_TO_YIQ = np.array([LUMA, (0.596, -0.274, -0.321), (0.211, -0.523, 0.311)])
_FROM_YIQ = np.array([(1, 0.956, 0.621), (1, -0.272, -0.647), (1, -1.107, 1.705)])


class Described:
    """Something that can write its settings as JSON."""

    def __init__(self, **kwargs: Any) -> None:
        self._kwargs = plain(kwargs)

    def dumps(self) -> Any:
        """Return the name of the class in lower case, and the settings."""
        return json.dumps([type(self).__name__.lower(), self._kwargs])

    def _configure(self, **settings: Any) -> None:
        """Keep the settings, also as attributes."""
        Described.__init__(self, **settings)
        vars(self).update(settings)


class Augmenter(Described):
    """The base class of augmenters. A subclass passes its settings to `__init__`, and defines `__call__`."""

    def __call__(self, src: Any) -> Any:
        """Return the changed image. Those that change colours do so in place."""
        raise NotImplementedError(f"{type(self).__name__} must define __call__.")


class SequentialAug(Augmenter):
    """Applies augmenters in order."""

    def __init__(self, ts: list[Any]) -> None:
        super().__init__()
        self.ts = ts

    def dumps(self) -> Any:
        """Return a list of the name of the class, and what the augmenters dump."""
        return [type(self).__name__.lower(), [each.dumps() for each in self.ts]]

    def __call__(self, src: Any) -> Any:
        for augment in self.ts:
            src = augment(src)
        return src


class RandomOrderAug(SequentialAug):
    """Applies augmenters in random order."""

    def __call__(self, src: Any) -> Any:
        random.shuffle(self.ts)
        return super().__call__(src)


class _Sizing(Augmenter):
    size: Any
    interp: int

    def __init__(self, size: Any, interp: int = 2) -> None:
        self._configure(size=size, interp=interp)


class ResizeAug(_Sizing):
    """Resizes in proportion, so that the shorter side is `size`."""

    def __call__(self, src: Any) -> Any:
        return _functions.resize_short(src, self.size, self.interp)


class ForceResizeAug(_Sizing):
    """Resizes to (width, height)."""

    def __call__(self, src: Any) -> Any:
        return _functions._resize(src, self.size, self.interp)


class RandomCropAug(_Sizing):
    """Applies `random_crop`."""

    def __call__(self, src: Any) -> Any:
        return _functions.random_crop(src, self.size, self.interp)[0]


class CenterCropAug(_Sizing):
    """Applies `center_crop`."""

    def __call__(self, src: Any) -> Any:
        return _functions.center_crop(src, self.size, self.interp)[0]


class RandomSizedCropAug(_Sizing):
    """Applies `random_size_crop`."""

    area: Any
    ratio: Sequence[float]

    def __init__(self, size: Size, area: Any, ratio: Sequence[float], interp: int = 2, **kwargs: Any) -> None:
        self._configure(size=size, area=_functions._area_argument(area, kwargs), ratio=ratio, interp=interp)

    def __call__(self, src: Any) -> Any:
        return _functions.random_size_crop(src, self.size, self.area, self.ratio, self.interp)[0]


def _mixed(src: NDArray, matrix: Any) -> NDArray:
    """Multiply each pixel, as a row, by a matrix."""
    return nd.dot(src, nd.array(matrix, src.context, src.dtype if np.dtype(src.dtype).kind == "f" else None))


def _grey(src: NDArray) -> NDArray:
    return _mixed(src, np.reshape(LUMA, (3, 1)))


def _blend(src: NDArray, limit: float, neutral: NDArray | None) -> NDArray:
    """Move an image a random way from or towards another, which by default is black."""
    factor = 1 + random.uniform(-limit, limit)
    src *= factor
    if neutral is not None:
        src += neutral * (1 - factor)
    return src


class BrightnessJitterAug(Augmenter):
    """Multiplies by 1, give or take `brightness`."""

    brightness: float

    def __init__(self, brightness: float) -> None:
        self._configure(brightness=brightness)

    @classic_code
    def __call__(self, src: Any) -> Any:
        return _blend(src, self.brightness, None)


class ContrastJitterAug(Augmenter):
    """Scales each pixel's distance from the mean grey by 1, give or take `contrast`."""

    contrast: float

    def __init__(self, contrast: float) -> None:
        self._configure(contrast=contrast)

    @classic_code
    def __call__(self, src: Any) -> Any:
        return _blend(src, self.contrast, _grey(src).mean())


class SaturationJitterAug(Augmenter):
    """Scales each pixel's distance from its own grey by 1, give or take `saturation`."""

    saturation: float

    def __init__(self, saturation: float) -> None:
        self._configure(saturation=saturation)

    @classic_code
    def __call__(self, src: Any) -> Any:
        return _blend(src, self.saturation, _grey(src))


class HueJitterAug(Augmenter):
    """Turns the hue, in YIQ, by up to `hue` half circles."""

    hue: float

    def __init__(self, hue: float) -> None:
        self._configure(hue=hue)

    @classic_code
    def __call__(self, src: Any) -> Any:
        angle = math.pi * random.uniform(-self.hue, self.hue)
        turn = [(1, 0, 0), (0, math.cos(angle), -math.sin(angle)), (0, math.sin(angle), math.cos(angle))]
        return _mixed(src, (_FROM_YIQ @ turn @ _TO_YIQ).T)


class ColorJitterAug(RandomOrderAug):
    """Jitters brightness, contrast and saturation in random order."""

    def __init__(self, brightness: float, contrast: float, saturation: float) -> None:
        limits = {BrightnessJitterAug: brightness, ContrastJitterAug: contrast, SaturationJitterAug: saturation}
        super().__init__([kind(limit) for kind, limit in limits.items() if limit > 0])


class LightingAug(Augmenter):
    """Adds normally distributed amounts of the columns of `eigvec`, each weighted by its `eigval`."""

    alphastd: float
    eigval: Any
    eigvec: Any

    def __init__(self, alphastd: float, eigval: Any, eigvec: Any) -> None:
        self._configure(alphastd=alphastd, eigval=eigval, eigvec=eigvec)

    @classic_code
    def __call__(self, src: Any) -> Any:
        amounts = np.random.normal(0, self.alphastd, 3) * np.asarray(self.eigval)
        src += nd.array(np.asarray(self.eigvec) @ amounts, src.context)
        return src


class ColorNormalizeAug(Augmenter):
    """Applies `color_normalize`."""

    def __init__(self, mean: Any, std: Any) -> None:
        super().__init__(mean=mean, std=std)
        self.mean, self.std = (
            each if each is None or isinstance(each, NDArray) else nd.array(np.atleast_1d(each)) for each in (mean, std)
        )

    def __call__(self, src: Any) -> Any:
        return _functions.color_normalize(src, self.mean, self.std)


class _Sometimes(Augmenter):
    p: float

    def __init__(self, p: float) -> None:
        self._configure(p=p)


class RandomGrayAug(_Sometimes):
    """With probability `p`, makes all three channels grey."""

    @classic_code
    def __call__(self, src: Any) -> Any:
        return _mixed(src, np.outer((0.21, 0.72, 0.07), np.ones(3))) if random.random() < self.p else src


class HorizontalFlipAug(_Sometimes):
    """With probability `p`, swaps left and right."""

    @classic_code
    def __call__(self, src: Any) -> Any:
        return nd.image.flip_left_right(src) if random.random() < self.p else src


class CastAug(Augmenter):
    """Converts to another dtype."""

    def __init__(self, typ: Any = "float32") -> None:
        super().__init__(type=typ)
        self.typ = typ

    def __call__(self, src: Any) -> Any:
        return src.astype(self.typ)


def channel_values(name: str, given: Any) -> Any:
    """Read `mean` or `std`, for which True stands for ImageNet's."""
    if given is None or isinstance(given, bool):
        return np.array(_IMAGENET[name]) if given else None
    values = np.atleast_1d(given)
    if len(values) not in (1, 3):
        raise ValueAssertionError(f"{name} must be True, or have 1 or 3 values, but has shape {values.shape}.")
    return values


def colour_augmenters(
    jitter: tuple[float, float, float], hue: float, pca_noise: float, rand_gray: float, mean: Any, std: Any
) -> list[Augmenter]:
    """Return what follows the changes of shape, for classification and detection alike."""
    mean, std = channel_values("mean", mean), channel_values("std", std)
    wanted = [
        (True, CastAug()),
        (any(jitter), ColorJitterAug(*jitter)),
        (bool(hue), HueJitterAug(hue)),
        (pca_noise > 0, LightingAug(pca_noise, COLOUR_SPREADS.copy(), COLOUR_AXES.copy())),
        (rand_gray > 0, RandomGrayAug(rand_gray)),
        (mean is not None or std is not None, ColorNormalizeAug(mean, std)),
    ]
    return [augmenter for is_wanted, augmenter in wanted if is_wanted]


def CreateAugmenter(  # noqa: N802
    data_shape: Sequence[int],
    resize: int = 0,
    rand_crop: bool = False,
    rand_resize: bool = False,
    rand_mirror: bool = False,
    mean: Any = None,
    std: Any = None,
    brightness: float = 0,
    contrast: float = 0,
    saturation: float = 0,
    hue: float = 0,
    pca_noise: float = 0,
    rand_gray: float = 0,
    inter_method: int = 2,
) -> list[Augmenter]:
    """List the augmenters that resize, crop to `data_shape`, mirror, cast, recolour and normalize, as asked."""
    if rand_resize and not rand_crop:
        raise ValueAssertionError("rand_resize is a kind of random crop, so it needs rand_crop=True.")
    size = data_shape[2], data_shape[1]
    crop: Augmenter = (RandomCropAug if rand_crop else CenterCropAug)(size, inter_method)
    return [
        *([ResizeAug(resize, inter_method)] if resize > 0 else []),
        RandomSizedCropAug(size, 0.08, (3 / 4, 4 / 3), inter_method) if rand_resize else crop,
        *([HorizontalFlipAug(0.5)] if rand_mirror else []),
        *colour_augmenters((brightness, contrast, saturation), hue, pca_noise, rand_gray, mean, std),
    ]
