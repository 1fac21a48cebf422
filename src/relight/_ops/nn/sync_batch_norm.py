"""Batch normalisation of a batch that is split among devices. Only sums for each channel pass between them."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from relight._core.ops.operator import op
from relight._core.ops.value import Value
from relight._core.runtime import deferred
from relight._core.types.errors import ArgumentError
from relight._core.types.specs import Spec
from relight._ops.nn.batch_norm import PROPERTIES, batch_norm_v1, gradients_by_variance, uses_batch
from relight._ops.nn.common import gradients_dtype, gradients_shape, wide_tensor


def _is_shared(ndev: int, training: bool, use_global_stats: bool) -> bool:
    if ndev < 1:
        raise ArgumentError(f"ndev must be at least 1, not {ndev}.")
    return ndev > 1 and uses_batch(training, use_global_stats)


def _by_channel(vector: Tensor, data: Tensor) -> Tensor:
    return vector.to(data.device).reshape(-1, *[1] * (data.ndim - 2))


def _channel_sums(data: Tensor) -> Tensor:
    return wide_tensor(data).sum([0, *range(2, data.ndim)])


def _mean_over_devices(sums: Sequence[Tensor], parts: Sequence[Tensor]) -> Tensor:
    """Parts may differ in size, so this is no mean of means."""
    count = sum(part.numel() // part.shape[1] for part in parts)
    return torch.stack([each.to(sums[0].device) for each in sums]).sum(0) / max(count, 1)


def _forward(members: list[Sequence[Tensor]], eps: float, momentum: float, fix_gamma: bool) -> list[list[Tensor]]:
    parts = [data for data, *_ in members]
    mean = _mean_over_devices([_channel_sums(part) for part in parts], parts)
    centred = [part - _by_channel(mean, part) for part in parts]
    variance = _mean_over_devices([_channel_sums(part.square()) for part in centred], parts)
    results = []
    for part, (_, gamma, beta, moving_mean, moving_var) in zip(centred, members, strict=True):
        own_mean, own_variance = mean.to(part.device), variance.to(part.device)
        moving_mean.lerp_(own_mean, 1 - momentum)
        moving_var.lerp_(own_variance, 1 - momentum)
        scale = (own_variance + eps).rsqrt_() * (1 if fix_gamma else gamma)
        results.append([part.mul_(_by_channel(scale, part)).add_(_by_channel(beta, part)), own_mean, own_variance])
    return results


@op(
    "_contrib_SyncBatchNorm",
    shape=batch_norm_v1.shape,
    is_collective=_is_shared,
    derived={"specs": lambda outs: outs},
    **PROPERTIES,
)
def sync_batch_norm(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    moving_mean: Tensor,
    moving_var: Tensor,
    *,
    eps: float = 1e-3,
    momentum: float = 0.9,
    fix_gamma: bool = True,
    use_global_stats: bool = False,
    output_mean_var: bool = False,
    ndev: int = 1,
    key: str,
    training: bool,
    specs: list[Spec],
) -> list[Tensor]:
    """`BatchNorm_v1` by the statistics of all the `ndev` devices whose calls share `key`."""
    inputs = data, gamma, beta, moving_mean, moving_var
    settings: dict[str, Any] = {"eps": eps, "momentum": momentum, "fix_gamma": fix_gamma}
    if _is_shared(ndev, training, use_global_stats):
        return deferred.join_collective(
            f"SyncBatchNorm {key!r}", ndev, partial(_forward, **settings), inputs, inputs[3:], specs
        )
    return batch_norm_v1.kernel(*inputs, **settings, use_global_stats=use_global_stats, training=training)


def _backward(members: list[Sequence[Tensor]], eps: float, fix_gamma: bool) -> list[list[Tensor]]:
    # With n = (x - mean) / std, dx = gamma / std * (dy - mean(dy) - n * mean(dy * n)), with means over all devices.
    out_grads = [wide_tensor(out_grad) for out_grad, *_ in members]
    inverse_stds = [(variance + eps).rsqrt_() for *_, variance in members]
    normalized = [
        (data - _by_channel(mean, data)).mul_(_by_channel(inverse_std, data))
        for (_, data, _, mean, _), inverse_std in zip(members, inverse_stds, strict=True)
    ]
    of_betas = [_channel_sums(out_grad) for out_grad in out_grads]
    of_gammas = [_channel_sums(out_grad * part) for out_grad, part in zip(out_grads, normalized, strict=True)]
    shift, slope = _mean_over_devices(of_betas, out_grads), _mean_over_devices(of_gammas, out_grads)
    results = []
    for at, (out_grad, part, (_, _, gamma, _, _)) in enumerate(zip(out_grads, normalized, members, strict=True)):
        of_data = out_grad - part.mul_(_by_channel(slope, part)).add_(_by_channel(shift, part))
        scale = inverse_stds[at] * (1 if fix_gamma else gamma)
        results.append([of_data.mul_(_by_channel(scale, part)), of_gammas[at], of_betas[at]])
    return results


@op(
    "_backward_SyncBatchNorm",
    internal=True,
    shape=gradients_shape,
    dtype=gradients_dtype,
    outputs=("of_data", "of_gamma", "of_beta"),
    is_collective=True,
    derived={"specs": lambda outs: outs},
    fresh=True,
)
def _sync_backward(
    out_grad: Tensor,
    data: Tensor,
    gamma: Tensor,
    mean: Tensor,
    var: Tensor,
    *,
    eps: float,
    fix_gamma: bool,
    ndev: int,
    key: str,
    specs: list[Spec],
) -> list[Tensor]:
    """Return the gradient of this device's data, and its share of those of gamma and beta."""
    kernel = partial(_backward, eps=eps, fix_gamma=fix_gamma)
    return deferred.join_collective(
        f"the gradient of SyncBatchNorm {key!r}", ndev, kernel, (out_grad, data, gamma, mean, var), (), specs
    )


@sync_batch_norm.gradient("data", "gamma", "beta", when=_is_shared)
def _(
    grad: Value, data: Value, gamma: Value, mean: Value, var: Value, eps: float, fix_gamma: bool, ndev: int, key: str
) -> tuple[Value, Value | None, Value]:
    found = _sync_backward(grad, data, gamma, mean, var, eps=eps, fix_gamma=fix_gamma, ndev=ndev, key=key)
    return found[0], None if fix_gamma else found[1], found[2]


sync_batch_norm.gradient(
    "data",
    "gamma",
    "beta",
    when=lambda ndev, training, use_global_stats: not _is_shared(ndev, training, use_global_stats),
)(gradients_by_variance)
