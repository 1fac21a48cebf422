"""Operators that change the colours of an image, which is (height, width, channels) and RGB or grey."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from relight._core.ops.operator import op
from relight._core.ops.value import Value
from relight._core.types.dtypes import float32
from relight._core.types.errors import ArgumentError, ShapeError
from relight._core.types.specs import Slot, same_dtype, same_shape
from relight._ops.internal.casts import passes_through
from relight._ops.internal.derived import first_gradient
from relight._ops.vision.opencv_calls import COLOUR_AXES, COLOUR_SPREADS, LUMA

_Adjustment = Callable[[Tensor, float], Tensor]


def _image_shape(data: Slot, out: Slot) -> None:
    same_shape(data, out)
    if data.ndim != 3 or (data.shape[2] != 1 and data.shape[2] != 3):
        raise ShapeError(f"data must be (height, width, channels) with 1 or 3 channels, but is {data.shape}.")


def _adjusted(data: Tensor, adjust: _Adjustment, amount: float) -> Tensor:
    """Compute in floats. Bytes saturate instead of wrapping around."""
    if data.is_floating_point():
        return adjust(data, amount)
    values = adjust(data.float(), amount)
    # The way to uint8 through int16 is three times as fast.
    return (values.clamp_(0, 255).short() if data.dtype is torch.uint8 else values).to(data.dtype)


def _brightness(image: Tensor, factor: float) -> Tensor:
    return image * factor


def _contrast(image: Tensor, factor: float) -> Tensor:
    means = image.mean(0).mean(0)  # One axis at a time is much faster when the last is so short.
    grey = means @ image.new_tensor(LUMA) if image.shape[2] == 3 else means[0]
    return torch.add((1 - factor) * grey, image, alpha=factor)


def _saturation(image: Tensor, factor: float) -> Tensor:
    if image.shape[2] == 1:
        return image.clone()
    grey = image @ (image.new_tensor(LUMA) * (1 - factor))
    return torch.add(grey.unsqueeze(2), image, alpha=factor)


def _hue(image: Tensor, turns: float) -> Tensor:
    """Turning the hue keeps each pixel's highest and lowest channel, and moves the channels between them."""
    if image.shape[2] == 1:
        return image.clone()
    planes = image.movedim(2, 0).contiguous()
    (red, green, blue), high = planes, planes.amax(0)
    spread = high - planes.amin(0)
    sixths = torch.where(
        high == red, green - blue, torch.where(high == green, blue - red + 2 * spread, red - green + 4 * spread)
    ) / torch.where(spread > 0, spread, 1)
    phase = sixths + image.new_tensor([6 * turns + start for start in (5, 3, 1)]).reshape(3, 1, 1)
    phase = phase - 6 * (phase / 6).floor()
    return (high - spread * torch.minimum(phase, 4 - phase).clamp(0, 1)).movedim(0, 2)


_ADJUSTMENTS: list[_Adjustment] = [_brightness, _contrast, _saturation, _hue]


def _follow(data: Tensor, recipe: Tensor) -> Sequence[Tensor]:
    """Each row of a recipe is an adjustment's position in the list, or -1 for none, and its amount."""
    for position, amount in recipe.tolist():
        if position >= 0:
            data = _adjusted(data, _ADJUSTMENTS[int(position)], amount)
    return [data]


def _jitter(data: Tensor, ranges: dict[_Adjustment, tuple[float, float]], generator: torch.Generator) -> list[Tensor]:
    """Make these adjustments in random order, by random amounts. The recipe is kept for the gradient."""
    draws = torch.rand(len(ranges), 2, generator=generator, device=data.device).tolist()
    steps = sorted(
        (turn, _ADJUSTMENTS.index(adjust), low + share * (high - low))
        for (turn, share), (adjust, (low, high)) in zip(draws, ranges.items(), strict=True)
    )
    rows = [step[1:] for step in steps] + [(-1, 0)] * (len(_ADJUSTMENTS) - len(steps))
    recipe = data.new_tensor(rows, dtype=torch.float32)
    return [*_follow(data, recipe), recipe]


def _jitter_shape(data: Slot, out: Slot, recipe: Slot) -> None:
    recipe.has_shape((len(_ADJUSTMENTS), 2))
    _image_shape(data, out)


def _jitter_dtype(data: Slot, out: Slot, recipe: Slot) -> None:
    recipe.has_dtype(float32)
    same_dtype(data, out)


def _jitter_rule(grad: Value, data: Value, recipe: Value) -> Value:
    return first_gradient(_follow, [data, recipe], grad)


def _jittering(name: str, kernel: Callable[..., list[Tensor]], doc: str = "") -> None:
    names = f"_image_random_{name}", f"_npx__image_random_{name}"
    hidden: dict[str, Any] = {"outputs": ("output", "recipe"), "visible": 1}
    defined = op(*names, shape=_jitter_shape, dtype=_jitter_dtype, widen="always", needs_blas=True, doc=doc, **hidden)(
        kernel
    )
    defined.gradient("data")(_jitter_rule)


def _single(adjust: _Adjustment) -> Callable[..., list[Tensor]]:
    def kernel(data: Tensor, *, min_factor: float, max_factor: float, generator: torch.Generator) -> list[Tensor]:
        return _jitter(data, {adjust: (min_factor, max_factor)}, generator)

    return kernel


def _color_jitter(
    data: Tensor, *, brightness: float, contrast: float, saturation: float, hue: float, generator: torch.Generator
) -> list[Tensor]:
    """In random order, scale brightness, contrast and saturation by 1 give or take so much, and turn the hue."""
    limits = zip(_ADJUSTMENTS, (1, 1, 1, 0), (brightness, contrast, saturation, hue), strict=True)
    return _jitter(data, {adjust: (usual - by, usual + by) for adjust, usual, by in limits if by > 0}, generator)


_jittering("brightness", _single(_brightness), "Multiply an image by a random factor.")
_jittering("contrast", _single(_contrast), "Scale each pixel's distance from the mean grey by a random factor.")
_jittering("saturation", _single(_saturation), "Scale each pixel's distance from its own grey by a random factor.")
_jittering("hue", _single(_hue), "Turn an image's hue by a random share of the full circle.")
_jittering("color_jitter", _color_jitter)


def _lit(data: Tensor, alpha: Sequence[float]) -> Tensor:
    if data.shape[2] == 1:
        return data
    shift = COLOUR_AXES @ (COLOUR_SPREADS * alpha)
    # Adding a whole row is much faster than broadcasting three numbers.
    return _adjusted(data, lambda image, _: image + image.new_tensor(shift).repeat(image.shape[1], 1), 0)


def _lighting_shape(data: Slot, out: Slot, alpha: tuple[float, ...]) -> None:
    if len(alpha) != 3:
        raise ArgumentError(f"alpha needs 3 values, but has {len(alpha)}.")
    _image_shape(data, out)


@op("_image_adjust_lighting", "_npx__image_adjust_lighting", shape=_lighting_shape, widen="always")
def adjust_lighting(data: Tensor, *, alpha: tuple[float, ...]) -> Tensor:
    """Add so much of each principal component of ImageNet's colours, as AlexNet did."""
    return _lit(data, alpha)


@op("_image_random_lighting", "_npx__image_random_lighting", shape=_image_shape, widen="always")
def random_lighting(data: Tensor, *, alpha_std: float = 0.05, generator: torch.Generator) -> Tensor:
    """Apply `adjust_lighting` with normally distributed `alpha`."""
    return _lit(data, (torch.randn(3, generator=generator, device=data.device) * alpha_std).tolist())


adjust_lighting.gradient("data")(passes_through)
random_lighting.gradient("data")(passes_through)
