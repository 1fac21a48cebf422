"""Operators that turn images into the input of a network."""

import torch
from torch import Tensor

from relight._core.ops.operator import op
from relight._core.ops.value import Value
from relight._core.types.devices import tensor_beside
from relight._core.types.dtypes import float32
from relight._core.types.errors import ShapeError
from relight._core.types.specs import Slot, same_shape
from relight._ops.tensor.layout import transpose


def check_image_rank(data: Slot, layout: str) -> None:
    """Refuse what is neither an image nor a batch of them."""
    if data.ndim not in (3, 4):
        raise ShapeError(f"data must be an image of shape ({layout}) or a batch of them, but has {data.ndim} axes.")


def _to_tensor_shape(data: Slot, out: Slot) -> None:
    check_image_rank(data, "height, width, channels")
    *batch, height, width, channels = data.shape
    out.has_shape((*batch, channels, height, width))


@op(
    "_image_to_tensor",
    "_npx__image_to_tensor",
    shape=_to_tensor_shape,
    dtype=lambda out: out.has_dtype(float32),
    fresh=True,
)
def to_tensor(data: Tensor) -> Tensor:
    """Turn (height, width, channels) images from 0 to 255 into float32 (channels, height, width) from 0 to 1."""
    return data.movedim(-1, -3).to(torch.float32, memory_format=torch.contiguous_format, copy=True).div_(255)


@to_tensor.gradient("data")
def _(grad: Value) -> Value:
    return transpose(grad, axes=(1, 2, 0) if grad.ndim == 3 else (0, 2, 3, 1)) / 255


def _normalize_shape(data: Slot, out: Slot, mean: tuple[float, ...], std: tuple[float, ...]) -> None:
    same_shape(data, out)
    check_image_rank(data, "channels, height, width")
    channels = data.shape[-3]
    for name, values in ("mean", mean), ("std", std):
        if not values or (len(values) != 1 and len(values) != channels):
            raise ShapeError(
                f"{name} needs one value, or one for each of the {channels} channels, but has {len(values)}. "
                "Channels come before height and width here, as to_tensor leaves them."
            )


@op("_image_normalize", "_npx__image_normalize", shape=_normalize_shape, widen="always", fresh=True)
def normalize(data: Tensor, *, mean: tuple[float, ...] = (0.0,), std: tuple[float, ...] = (1.0,)) -> Tensor:
    """Return `(data - mean) / std` for (channels, height, width) images, with one value or one for each channel."""
    values = data if data.is_floating_point() else data.double()
    return (values - tensor_beside(values, mean).reshape(-1, 1, 1)).div_(tensor_beside(values, std).reshape(-1, 1, 1))


@normalize.gradient("data")
def _(grad: Value, std: tuple[float, ...]) -> Value:
    return normalize(grad, std=std)
