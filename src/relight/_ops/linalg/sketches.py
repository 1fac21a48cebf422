"""The count sketch and the Fourier transform, of which compact bilinear pooling is made."""

import torch
from torch import Tensor

from relight._core.ops.operator import op
from relight._core.ops.value import Value
from relight._core.types.errors import ArgumentError, ShapeError
from relight._core.types.specs import Slot, same_dtype
from relight._ops.internal.casts import reshaped
from relight._ops.nn.common import all_same_float, check_min_ndim
from relight._ops.tensor.indexing import take
from relight._ops.tensor.lookup import positions


def _sketch_shape(data: Slot, h: Slot, s: Slot, out: Slot, out_dim: int) -> None:
    if out_dim < 1:
        raise ArgumentError(f"out_dim must be positive, not {out_dim}.")
    check_min_ndim(data, 1)
    out.has_shape((*data.shape[:-1], out_dim))
    for slot in h, s:
        slot.has_shape((1,) * (slot.ndim - 1) + data.shape[-1:])


@op(
    "_contrib_count_sketch",
    shape=_sketch_shape,
    dtype=lambda data, s, out: same_dtype(data, s, out),
    no_gradient=("h", "s"),
    widen="always",
    fresh=True,
)
def count_sketch(data: Tensor, h: Tensor, s: Tensor, *, out_dim: int, processing_batch_size: int = 32) -> Tensor:
    """Hash the last axis into `out_dim` sums: element `i` is multiplied by the sign `s[i]` and added to sum `h[i]`."""
    sums, terms = data.new_zeros(out_dim, *data.shape[:-1]), (data * s.flatten()).movedim(-1, 0)
    return sums.index_add_(0, positions(h.flatten(), out_dim, "raise"), terms).movedim(0, -1)


@count_sketch.gradient("data")
def _(grad: Value, h: Value, s: Value) -> Value:
    return take(grad, reshaped(h, h.shape[-1:]), axis=-1) * reshaped(s, s.shape[-1:])


def _fft_shape(data: Slot, out: Slot) -> None:
    check_min_ndim(data, 1)
    out.has_shape((*data.shape[:-1], 2 * data.shape[-1]))


@op("_contrib_fft", shape=_fft_shape, dtype=all_same_float, widen="always", fresh=True)
def fft(data: Tensor, *, compute_size: int = 128) -> Tensor:
    """Return the Fourier transform of the last axis, with real and imaginary parts alternating."""
    if not data.numel():
        return torch.cat([data, data], -1)
    return torch.view_as_real(torch.fft.fft(data)).flatten(-2)


def _ifft_shape(data: Slot, out: Slot) -> None:
    check_min_ndim(data, 1)
    if data.shape[-1] % 2:
        raise ShapeError(f"the last axis holds pairs of real and imaginary parts, but has size {data.shape[-1]}.")
    out.has_shape((*data.shape[:-1], data.shape[-1] // 2))


@op("_contrib_ifft", shape=_ifft_shape, dtype=all_same_float, widen="always", fresh=True)
def ifft(data: Tensor, *, compute_size: int = 128) -> Tensor:
    """Return the real part of the inverse transform. It is not normalised: `ifft(fft(x))` is `x` times its length."""
    if not data.numel():
        return data[..., ::2].clone()
    return torch.fft.ifft(torch.complex(data[..., ::2], data[..., 1::2]), norm="forward").real.contiguous()


# Without normalisation, each is the other's transpose.
fft.gradient("data")(lambda grad: ifft(grad))
ifft.gradient("data")(lambda grad: fft(grad))
