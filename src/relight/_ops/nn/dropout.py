"""Dropout."""

from typing import Literal

import torch
from torch import Tensor

from relight._core.ops.operator import op
from relight._core.types.errors import ArgumentError
from relight._core.types.shapes import Shape, normalize_axes
from relight._core.types.specs import Slot, same_shape
from relight._ops.internal.casts import passes_through
from relight._ops.nn.common import all_same_float
from relight._ops.tensor.reductions import kept_shape


def _drops(p: float, mode: str, training: bool) -> bool:
    return p > 0 and (training or mode == "always")


def _drops_nothing(p: float, mode: str, training: bool) -> bool:
    return not _drops(p, mode, training)


def _mask_shape(shape: Shape, axes: Shape) -> Shape:
    return kept_shape(shape, normalize_axes(axes, len(shape)))


def _dropout_shape(data: Slot, out: Slot, mask: Slot, p: float, axes: Shape) -> None:
    if not 0 <= p <= 1:
        raise ArgumentError(f"p must be between 0 and 1, not {p}.")
    same_shape(data, out)
    mask.has_shape(_mask_shape(data.shape, axes))


@op(
    "Dropout",
    "_npx_dropout",
    shape=_dropout_shape,
    dtype=all_same_float,
    outputs=("output", "mask"),
    visible=1,
    random_when=_drops,
    identity_when=_drops_nothing,
)
def dropout(
    data: Tensor,
    *,
    p: float = 0.5,
    mode: Literal["always", "training"] = "training",
    axes: Shape = (),
    cudnn_off: bool | None = False,
    training: bool,
    generator: torch.Generator,
) -> list[Tensor]:
    """In training, or in mode `always`, zero each element with probability `p` and divide all by `1 - p`.

    One draw serves all the elements along `axes`. As in MXNet, `p=1` divides zero by zero and gives NaN.
    """
    shape = _mask_shape(data.shape, axes)
    if not _drops(p, mode, training):
        return [data, data.new_ones(()).expand(shape)]
    # The mask is row-major whatever the layout of data, so a seed drops the same elements in a compiled graph.
    if data.is_cuda:
        mask = torch.bernoulli(data.new_empty(shape) if axes else data, 1 - p, generator=generator)
    else:  # On a CPU, this is several times as fast.
        mask = torch.rand(shape, generator=generator, device=data.device).lt_(1 - p).to(data.dtype)
    return [data * mask.div_(1 - p), mask]


dropout.gradient("data", when=_drops)(lambda grad, mask: grad * mask)
dropout.gradient("data", when=_drops_nothing)(passes_through)
