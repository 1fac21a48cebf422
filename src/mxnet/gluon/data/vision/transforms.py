"""Blocks that prepare an image for a network. Apply them with `Dataset.transform_first`."""

import random
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from mxnet import image
from mxnet._kinds import classic_code
from mxnet._pickled import from_mxnet
from mxnet.base import _missing_attribute
from mxnet.gluon import nn
from mxnet.gluon.block import Block, HybridBlock

__all__ = [
    "Cast",
    "CenterCrop",
    "Compose",
    "CropResize",
    "Normalize",
    "RandomApply",
    "RandomBrightness",
    "RandomColorJitter",
    "RandomContrast",
    "RandomFlipLeftRight",
    "RandomFlipTopBottom",
    "RandomHue",
    "RandomLighting",
    "RandomResizedCrop",
    "RandomRotation",
    "RandomSaturation",
    "Resize",
    "Rotate",
    "ToTensor",
]
__getattr__ = _missing_attribute(__name__)

_Size = int | Sequence[int]


class Compose(nn.Sequential):
    """Applies several transforms in order. Pass it to `Dataset.transform_first`.

    Put the transforms that resize, crop or flip before `ToTensor`, and `Normalize` after it. Neighbours that are hybrid
    blocks are compiled together.

    Args:
        transforms: A list of blocks.

    Example:
        >>> from mxnet import nd
        >>> from mxnet.gluon.data.vision import transforms
        >>> prepare = transforms.Compose([transforms.Resize(8), transforms.ToTensor(), transforms.Normalize(0.5, 0.25)])
        >>> prepare(nd.zeros((40, 60, 3), dtype="uint8")).shape
        (3, 8, 8)
    """

    def __init__(self, transforms: Iterable[Block | None]) -> None:
        super().__init__()
        # MXNet appended a None to the caller's list, and so had to skip them.
        blocks = [each for each in transforms if each is not None]
        for hybrid, group in groupby(blocks, lambda each: isinstance(each, HybridBlock)):
            neighbours = list(group)
            self.add(*([_compiled(neighbours)] if hybrid and len(neighbours) > 1 else neighbours))


def _compiled(blocks: Sequence[Any]) -> Block:
    chain = nn.HybridSequential()
    chain.add(*blocks)
    chain.hybridize()
    return chain


class Cast(HybridBlock):
    """Converts to another dtype."""

    def __init__(self, dtype: Any = "float32") -> None:
        super().__init__()
        self._dtype = dtype

    @classic_code
    def hybrid_forward(self, F: Any, x: Any) -> Any:
        """Convert `x`."""
        return F.cast(x, dtype=self._dtype)


class ToTensor(HybridBlock):
    """Converts an image to what networks take: float32, divided by 255, with the channels first.

    Args:
        prefix: The start of the names of the block's parameters. By default one is generated, such as `"dense0_"`.
        params: A `ParameterDict` to share. Where it has a parameter that the block needs, the block uses that one.

    Shapes:
        input: `(height, width, channels)`, or a batch of those.
        output: `(channels, height, width)`, or a batch of those.

    Example:
        >>> from mxnet import nd
        >>> from mxnet.gluon.data.vision import transforms
        >>> image = nd.full((40, 60, 3), 255, dtype="uint8")
        >>> x = transforms.ToTensor()(image)
        >>> x.shape, float(x.max().asscalar())
        ((3, 40, 60), 1.0)
    """

    @classic_code
    def hybrid_forward(self, F: Any, x: Any) -> Any:
        """Convert an image, or a batch of them."""
        return F.image.to_tensor(x)


class Normalize(HybridBlock):
    """Computes `(x - mean) / std` for each channel of an image. It goes after `ToTensor`.

    Args:
        mean: One number, or one for each channel.
        std: One number, or one for each channel.

    Shapes:
        input, output: `(channels, height, width)`, or a batch of those.

    Example:
        >>> from mxnet import nd
        >>> from mxnet.gluon.data.vision import transforms
        >>> normalize = transforms.Normalize(mean=(0, 0.5, 1), std=0.5)
        >>> print(normalize(nd.ones((3, 1, 1))).asnumpy().ravel())
        [2. 1. 0.]
    """

    def __init__(self, mean: float | Sequence[float] = 0.0, std: float | Sequence[float] = 1.0) -> None:
        super().__init__()
        self._mean, self._std = mean, std

    @classic_code
    def hybrid_forward(self, F: Any, x: Any) -> Any:
        """Normalize an image, or a batch of them."""
        return F.image.normalize(x, mean=self._mean, std=self._std)


class _Operator(HybridBlock):
    """Applies one function of `F.image`, with fixed arguments."""

    _function: str
    _args: tuple[Any, ...] = ()

    @classic_code
    def hybrid_forward(self, F: Any, x: Any) -> Any:
        """Transform an image."""
        return getattr(F.image, self._function)(x, *self._args)


class Resize(_Operator):
    """Resizes an image.

    Args:
        size: `(width, height)`, or one number for a square.
        keep_ratio: Whether one number sets only the shorter side, so that the image keeps its proportions.
        interpolation: 0 for nearest, 1 for bilinear, 2 for bicubic, 3 for area or 4 for Lanczos.

    Shapes:
        input, output: `(height, width, channels)`, or a batch of those.

    Example:
        >>> from mxnet import nd
        >>> from mxnet.gluon.data.vision import transforms
        >>> image = nd.full((40, 60, 3), 255, dtype="uint8")
        >>> transforms.Resize(20, keep_ratio=True)(image).shape
        (20, 30, 3)
    """

    _function = "resize"
    _args = from_mxnet(lambda self: (self._size, self._keep, self._interpolation))

    def __init__(self, size: _Size, keep_ratio: bool = False, interpolation: int = 1) -> None:
        super().__init__()
        self._args = size, keep_ratio, interpolation


class CropResize(_Operator):
    """Cuts a rectangle out of an image, or a batch, and resizes it if `size` is given."""

    _function = "crop"
    _args = from_mxnet(lambda self: (self._x, self._y, self._width, self._height))

    def __init__(
        self, x: int, y: int, width: int, height: int, size: _Size | None = None, interpolation: int | None = None
    ) -> None:
        super().__init__()
        self._args = x, y, width, height
        self._size, self._interpolation = size, interpolation

    @classic_code
    def hybrid_forward(self, F: Any, x: Any) -> Any:
        """Crop, and then resize."""
        part = super().hybrid_forward(F, x)
        return F.image.resize(part, size=self._size, interp=self._interpolation) if self._size else part


class RandomFlipLeftRight(_Operator):
    """Mirrors an image from left to right, with probability 0.5. It goes before `ToTensor`.

    Args:
        prefix: The start of the names of the block's parameters. By default one is generated, such as `"dense0_"`.
        params: A `ParameterDict` to share. Where it has a parameter that the block needs, the block uses that one.

    Shapes:
        input, output: `(height, width, channels)`.

    Example:
        >>> from mxnet import nd
        >>> from mxnet.gluon.data.vision import transforms
        >>> row = nd.array([[[1], [2]]])
        >>> transforms.RandomFlipLeftRight()(row).asnumpy().ravel().tolist() in ([1, 2], [2, 1])
        True
    """

    _function = "random_flip_left_right"


class RandomFlipTopBottom(_Operator):
    """Swaps top and bottom, half of the time."""

    _function = "random_flip_top_bottom"


def _around_one(limit: float) -> tuple[float, float]:
    return max(1 - limit, 0), 1 + limit


class RandomBrightness(_Operator):
    """Multiplies by 1, give or take `brightness`."""

    _function = "random_brightness"

    def __init__(self, brightness: float) -> None:
        super().__init__()
        self._args = _around_one(brightness)


class RandomContrast(_Operator):
    """Scales each pixel's distance from the mean grey by 1, give or take `contrast`."""

    _function = "random_contrast"

    def __init__(self, contrast: float) -> None:
        super().__init__()
        self._args = _around_one(contrast)


class RandomSaturation(_Operator):
    """Scales each pixel's distance from its own grey by 1, give or take `saturation`."""

    _function = "random_saturation"

    def __init__(self, saturation: float) -> None:
        super().__init__()
        self._args = _around_one(saturation)


class RandomHue(_Operator):
    """Turns the hue either way, by up to `hue` of the full circle."""

    _function = "random_hue"

    def __init__(self, hue: float) -> None:
        super().__init__()
        self._args = _around_one(hue)


class RandomColorJitter(_Operator):
    """Jitters brightness, contrast, saturation and hue, in random order."""

    _function = "random_color_jitter"

    def __init__(self, brightness: float = 0, contrast: float = 0, saturation: float = 0, hue: float = 0) -> None:
        super().__init__()
        self._args = brightness, contrast, saturation, hue


class RandomLighting(_Operator):
    """Adds noise of deviation `alpha` along the principal components of ImageNet's colours."""

    _function = "random_lighting"
    _args = from_mxnet(lambda self: (self._alpha,))

    def __init__(self, alpha: float) -> None:
        super().__init__()
        self._args = (alpha,)


def _width_and_height(size: Any) -> tuple[int, ...]:
    return tuple(size) if np.iterable(size) else (size, size)


class CenterCrop(Block):
    """Cuts out the centre of an image. If the image is too small, a smaller part is cut out and enlarged.

    Args:
        size: The result's `(width, height)`, or one number for a square.
        interpolation: 0 for nearest, 1 for bilinear, 2 for bicubic, 3 for area or 4 for Lanczos.

    Shapes:
        input, output: `(height, width, channels)`.

    Example:
        >>> from mxnet import nd
        >>> from mxnet.gluon.data.vision import transforms
        >>> image = nd.full((40, 60, 3), 255, dtype="uint8")
        >>> transforms.CenterCrop((32, 24))(image).shape
        (24, 32, 3)
    """

    def __init__(self, size: _Size, interpolation: int = 1) -> None:
        super().__init__()
        self._args = _width_and_height(size), interpolation

    def forward(self, x: Any) -> Any:
        """Crop an image."""
        return image.center_crop(x, *self._args)[0]


class RandomResizedCrop(Block):
    """Cuts out a part of an image of random size and proportions, and resizes it to a fixed size.

    If ten random parts do not fit in the image, it crops the centre. The choices come from Python's `random`.

    Args:
        size: The result's `(width, height)`, or one number for a square.
        scale: The least and the greatest share of the image's area that the part covers.
        ratio: The least and the greatest ratio of the part's width to its height.
        interpolation: 0 for nearest, 1 for bilinear, 2 for bicubic, 3 for area or 4 for Lanczos.

    Shapes:
        input, output: `(height, width, channels)`.

    Example:
        >>> from mxnet import nd
        >>> from mxnet.gluon.data.vision import transforms
        >>> image = nd.full((40, 60, 3), 255, dtype="uint8")
        >>> transforms.RandomResizedCrop(16, scale=(0.5, 1))(image).shape
        (16, 16, 3)
    """

    def __init__(
        self,
        size: _Size,
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        interpolation: int = 1,
    ) -> None:
        super().__init__()
        self._args = _width_and_height(size), scale, ratio, interpolation

    def forward(self, x: Any) -> Any:
        """Crop an image."""
        return image.random_size_crop(x, *self._args)[0]


class Rotate(Block):
    """Rotates what `ToTensor` gives; see `mx.image.imrotate`."""

    def __init__(self, rotation_degrees: Any, zoom_in: bool = False, zoom_out: bool = False) -> None:
        super().__init__()
        self._args = rotation_degrees, zoom_in, zoom_out

    def forward(self, x: Any) -> Any:
        """Rotate an image, or a batch of them."""
        return image.imrotate(x, *self._args)


class RandomRotation(Block):
    """With probability `rotate_with_proba`, applies `Rotate` with an angle between two limits."""

    _chance = from_mxnet(lambda self: self._rotate_with_proba)

    def __init__(
        self,
        angle_limits: Sequence[float],
        zoom_in: bool = False,
        zoom_out: bool = False,
        rotate_with_proba: float = 1.0,
    ) -> None:
        super().__init__()
        if len(angle_limits) != 2 or angle_limits[0] >= angle_limits[1]:
            raise ValueError(f"angle_limits must be a lower and a higher angle, not {angle_limits}.")
        if not 0 <= rotate_with_proba <= 1:
            raise ValueError(f"rotate_with_proba must be between 0 and 1, not {rotate_with_proba}.")
        self._args, self._chance = (angle_limits, zoom_in, zoom_out), rotate_with_proba

    def forward(self, x: Any) -> Any:
        """Rotate an image, or each of a batch."""
        return image.random_rotate(x, *self._args) if np.random.random() < self._chance else x


class RandomApply(nn.Sequential):
    """With probability `p`, applies a transform, or a list of them."""

    def __init__(self, transforms: Any, p: float = 0.5) -> None:
        super().__init__()
        self.transforms = Compose(transforms) if isinstance(transforms, list | tuple) else transforms
        self.p = p

    def forward(self, x: Any) -> Any:
        """Transform an image, or return it as it is."""
        return self.transforms(x) if random.random() < self.p else x
