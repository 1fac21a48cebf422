"""Batch norm on a GPU, in few launches, and through cuDNN wherever that applies."""

from typing import Any

import torch
from torch import Tensor

from relight._core.ops.operator import op
from relight._core.types.specs import Slot, Spec, same_dtype, same_shape
from relight._ops.nn.batch_norm import PROPERTIES, batch_norm, batch_norm_backward, uses_batch
from relight._ops.nn.common import moved_axis

_aten = torch.ops.aten
_MAX_CUDNN_BATCH = 65535


def applies(inputs: list[Spec], axis: int) -> bool:
    """Whether the data is dense and on a GPU, ATen can read it as it lies, and each channel has several elements."""
    data = inputs[0]
    if not (data.device.is_gpu and data.ndim >= 2 and all(spec.stype == "default" for spec in inputs)):
        return False
    is_image = axis % data.ndim == 1 or (data.ndim in (4, 5) and axis % data.ndim == data.ndim - 1)
    return is_image and data.size > data.shape[axis]


def _normalize(data: Tensor, gamma: Tensor, *rest: Any, axis: int, fix_gamma: bool) -> list[Tensor]:
    """Return the output, the mean and the inverse deviation. cuDNN does not take an absent gamma."""
    scale = torch.ones_like(gamma) if fix_gamma else gamma.contiguous()
    arguments: Any = *rest, True
    output, mean, inverse_std, *_ = torch._batch_norm_impl_index(moved_axis(data, axis, 1), scale, *arguments)
    return [moved_axis(output, 1, axis), mean, inverse_std]


@batch_norm.faster(
    when=lambda inputs, axis, training, use_global_stats: (
        uses_batch(training, use_global_stats) and applies(inputs, axis)
    )
)
def _(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    moving_mean: Tensor,
    moving_var: Tensor,
    *,
    eps: float,
    momentum: float,
    fix_gamma: bool,
    axis: int,
) -> list[Tensor]:
    decayed = moving_var * momentum
    moving = moving_mean, moving_var, True, 1 - momentum
    results = _normalize(data, gamma, beta.contiguous(), *moving, eps, axis=axis, fix_gamma=fix_gamma)
    # ATen added the unbiased variance to `decayed`. Of n elements, the biased one is less by an n-th.
    moving_var.lerp_(decayed, len(beta) / data.numel())
    return results


@batch_norm_backward.faster(when=lambda inputs, axis, from_batch: from_batch and applies(inputs, axis))
def _(
    out_grad: Tensor, data: Tensor, gamma: Tensor, mean: Tensor, inverse_std: Tensor, *, axis: int, eps: float
) -> Any:
    out_grad, data, gamma = moved_axis(out_grad, axis, 1), moved_axis(data, axis, 1), gamma.contiguous()
    if _suits_cudnn(data):
        no_reserve = data.new_empty(0, dtype=torch.uint8)
        found = _aten.cudnn_batch_norm_backward.default(
            data, out_grad, gamma, None, None, mean, inverse_std, eps, no_reserve
        )
    else:
        found = _aten.native_batch_norm_backward.default(
            out_grad, data, gamma, None, None, mean, inverse_std, True, eps, [True] * 3
        )
    return [moved_axis(found[0], 1, axis), *found[1:]]


def _suits_cudnn(data: Tensor) -> bool:
    is_dense = data.is_contiguous() or data.is_contiguous(memory_format=torch.channels_last)
    fits = data.ndim == 4 and len(data) <= _MAX_CUDNN_BATCH and data.numel() < 2**31
    return is_dense and fits and data.dtype is not torch.bfloat16 and torch.cudnn_is_acceptable(data)


# The three parts into which a compiled graph divides its batch norms.


def _by_batch_shape(data: Slot, gamma: Slot, outs: list[Slot]) -> None:
    same_shape(data, outs[0])
    same_shape(gamma, *outs[1:])


_PART: dict[str, Any] = {"internal": True, "cudnn": PROPERTIES["cudnn"], "fresh": True, "exact_dtypes": True}


@op(
    "_normalize_by_batch",
    shape=_by_batch_shape,
    dtype=PROPERTIES["dtype"],
    outputs=("output", "mean", "inverse_std"),
    **_PART,
)
def normalize_by_batch(
    data: Tensor, gamma: Tensor, beta: Tensor, *, eps: float, fix_gamma: bool, axis: int, cudnn_off: bool
) -> list[Tensor]:
    """Return the outputs of a batch norm in training, without updating its moving statistics."""
    return _normalize(data, gamma, beta.contiguous(), None, None, True, 0.0, eps, axis=axis, fix_gamma=fix_gamma)


@op(
    "_normalize_by_moving",
    shape=lambda data, out: same_shape(data, out),
    dtype=lambda data, out: same_dtype(data, out),
    **_PART,
)
def normalize_by_moving(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    eps: float,
    fix_gamma: bool,
    axis: int,
    cudnn_off: bool,
) -> Tensor:
    """Return the first output of a batch norm in prediction."""
    vectors = [vector.contiguous() for vector in (beta, mean, variance)]
    return _normalize(data, gamma, *vectors, False, 0.0, eps, axis=axis, fix_gamma=fix_gamma)[0]


@op(
    "_update_moving_statistics",
    internal=True,
    shape=lambda out: out.has_shape((0,)),
    state=lambda count: range(2 * count),
    exact_dtypes=True,
    fresh=True,
)
def update_moving_statistics(*data: Tensor, count: int, eps: float, momentum: float) -> Tensor:
    """Update `count` moving means, and as many variances, from the means and inverse deviations that follow them.

    A variance that is found in this way is as exact as its sum with `eps`, which is how it is used.
    """
    moving, means, inverse_stds = list(data[: 2 * count]), data[2 * count : 3 * count], list(data[3 * count :])
    variances = torch._foreach_pow(inverse_stds, -2)
    torch._foreach_sub_(variances, eps)
    torch._foreach_clamp_min_(variances, 0)
    torch._foreach_lerp_(moving, [*means, *variances], 1 - momentum)
    return data[0].new_empty(0)
