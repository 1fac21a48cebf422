"""What the families of neural-network layers share."""

import torch
from torch import Tensor

from relight._core.ops.value import Value
from relight._core.types import dtypes
from relight._core.types.dtypes import DType
from relight._core.types.errors import DTypeError, ShapeError
from relight._core.types.shapes import Shape
from relight._core.types.specs import Slot, same_dtype
from relight._ops.internal.casts import in_dtype


def check_float(slot: Slot) -> None:
    """Refuse an array of integers."""
    if not slot.dtype.is_float:
        raise DTypeError(f"{slot.name} must be floating-point, not {slot.dtype}. Convert with astype or cast.")


def all_same_float(inputs: list[Slot], outs: list[Slot]) -> None:
    """The dtype rule of most layers."""
    same_dtype(*inputs, *outs)
    check_float(inputs[0])


def check_min_ndim(slot: Slot, ndim: int) -> None:
    """Refuse an array with too few axes."""
    if slot.ndim < ndim:
        raise ShapeError(f"{slot.name} needs at least {ndim} axes, but has {slot.ndim}.")


def wide_dtype(dtype: DType) -> DType:
    """Return the dtype in which sums over this one are kept."""
    return dtypes.float32 if dtype.is_half else dtype


def wide_value(value: Value) -> Value:
    """Return half precision as float32, and anything else as it is."""
    return in_dtype(value, wide_dtype(value.dtype))


def wide_tensor(tensor: Tensor) -> Tensor:
    """Return half precision as float32, and anything else as it is."""
    return tensor.float() if tensor.dtype in (torch.float16, torch.bfloat16) else tensor


def moved_axis(tensor: Tensor, source: int, target: int) -> Tensor:
    """Do what `movedim` does, without a call if the axis stays where it is."""
    return tensor if (source - target) % tensor.ndim == 0 else tensor.movedim(source, target)


def gradients_shape(data: Slot, gamma: Slot, outs: list[Slot]) -> None:
    """The shape rule of an operator that returns the gradients of a normalisation's data, gamma and beta."""
    for out, source in zip(outs, (data, gamma, gamma), strict=True):
        out.has_shape(source.shape)


def gradients_dtype(data: Slot, gamma: Slot, outs: list[Slot]) -> None:
    """The dtype rule that goes with `gradients_shape`."""
    for out, source in zip(outs, (data, gamma, gamma), strict=True):
        out.has_dtype(source.dtype)


def standardization_gradients(out_grad: Tensor, data: Tensor, gamma: Tensor, axes: Shape, eps: float) -> list[Tensor]:
    """Return the gradients of data, gamma and beta for `gamma * (data - mean) / std + beta`.

    `gamma` is shaped to broadcast. ATen's kernels take the mean and deviation over `axes` as given;
    this formula computes them, so that second derivatives can be derived from it.
    """
    centered = data - data.mean(axes, keepdim=True)
    inverse_std = (centered.square().mean(axes, keepdim=True) + eps).rsqrt()
    standard, scaled = centered * inverse_std, out_grad * gamma
    through_statistics = scaled.mean(axes, keepdim=True) + standard * (scaled * standard).mean(axes, keepdim=True)
    of_gamma, of_beta = (terms.sum_to_size(gamma.shape).flatten() for terms in (out_grad * standard, out_grad))
    return [(scaled - through_statistics) * inverse_std, of_gamma, of_beta]
