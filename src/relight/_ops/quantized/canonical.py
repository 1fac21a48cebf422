"""The two operators that, with float32 arithmetic and casts, spell every quantised one."""

import torch
from torch import Tensor
from torch.nn import functional

from relight._core.ops.operator import op
from relight._core.types.dtypes import DType, float32, int8, uint8
from relight._core.types.shapes import Shape
from relight._core.types.specs import Slot
from relight._ops.internal.casts import given_dtype, given_shape
from relight._ops.nn.convolution import Geometry, convolve_tensors

BYTES = uint8, int8


def limits_of(dtype: DType) -> tuple[int, int]:
    """Return the least and the greatest value of an integer dtype."""
    limits = torch.iinfo(dtype.torch)
    return limits.min, limits.max


@op("_saturate", internal=True, dtype=given_dtype, no_gradient=True, exact_dtypes=True, fresh=True)
def saturate(data: Tensor, *, dtype: DType) -> Tensor:
    """Round to the nearest value of an integer dtype, with ties to even. NaN becomes the least, as in oneDNN."""
    least, greatest = limits_of(dtype)
    data = data if dtype in BYTES else data.double()  # float32 cannot hold the greatest int32.
    return data.nan_to_num(least).clamp(least, greatest).round().to(dtype.torch)


def _integer_layer_dtype(weight: Slot, scales: Slot, offsets: Slot, out: Slot) -> None:
    weight.has_dtype(int8)
    for each in scales, offsets, out:
        each.has_dtype(float32)


@op(
    "_integer_layer",
    internal=True,
    shape=given_shape,
    dtype=_integer_layer_dtype,
    no_gradient=True,
    needs_blas=True,
    exact_dtypes=True,
    fresh=True,
)
def integer_layer(
    data: Tensor, weight: Tensor, scales: Tensor, offsets: Tensor, *, geometry: Geometry | None, shape: Shape
) -> Tensor:
    """Return `sums * scales + offsets`, where the sums are a convolution's of 8-bit data by an int8 weight.

    Without a geometry they are a dense layer's, whose data is taken as rows of the weight's width. There is a scale and
    an offset for each filter, or one for all.
    """
    data, weight = data.double(), weight.double()  # Sums are exact in float64, and every device multiplies it.
    if geometry is None:
        sums = functional.linear(data.reshape(-1, weight.shape[1]), weight).reshape(shape)
    else:
        sums = convolve_tensors(data, weight, None, geometry)
    by_filter = (-1,) if geometry is None or geometry.channels_last else (-1, *[1] * len(geometry.kernel))
    return sums.float() * scales.reshape(by_filter) + offsets.reshape(by_filter)
