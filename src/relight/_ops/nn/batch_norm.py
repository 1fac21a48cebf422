"""Batch normalisation."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from relight._core.ops.call import Call
from relight._core.ops.operator import Op, op
from relight._core.ops.value import Value
from relight._core.types.shapes import normalize_axis
from relight._core.types.specs import Slot, same_dtype, same_shape
from relight._ops.elementwise.activations import relu_backward
from relight._ops.elementwise.unary import rsqrt
from relight._ops.internal.derived import derive_gradient
from relight._ops.nn.common import check_float, gradients_dtype, gradients_shape, standardization_gradients, wide_dtype
from relight._ops.tensor.creation import ones_like

_aten = torch.ops.aten
_Reshaper = Callable[[Tensor], Tensor]


def _folding(data: Tensor, axis: int) -> tuple[_Reshaper, _Reshaper]:
    """Return functions to and from a dense form that has the channels on axis 1, and is a view of `data` if possible.

    ATen is fast only if all its operands have the same dense layout.
    """
    last = data.movedim(axis, -1)
    if last.is_contiguous():
        return (
            lambda tensor: tensor.movedim(axis, -1).contiguous().view(-1, last.shape[-1]),
            lambda tensor: tensor.reshape(last.shape).movedim(-1, axis),
        )
    return (
        lambda tensor: tensor.contiguous().view(math.prod(data.shape[:axis]), data.shape[axis], -1),
        lambda tensor: tensor.reshape(data.shape),
    )


def _aten_batch_norm(data: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    """Return the output, the mean and the inverse deviation. On a GPU, ATen takes cuDNN's kernel where that applies."""
    if data.is_cuda:
        return _aten._batch_norm_impl_index(data, *rest, True)[:3]
    return torch.native_batch_norm(data, *rest)


class _Normalized(NamedTuple):
    """The output, and the statistics that were used for it."""

    output: Tensor
    mean: Tensor
    variance: Tensor
    inverse_std: Tensor


def _by_moving_statistics(
    data: Tensor, gamma: Tensor | None, beta: Tensor, moving_mean: Tensor, moving_var: Tensor, axis: int, eps: float
) -> _Normalized:
    if data.numel():
        fold, unfold = _folding(data, axis)
        output = unfold(_aten_batch_norm(fold(data), gamma, beta, moving_mean, moving_var, False, 0, eps)[0])
    else:
        output = data.clone()
    return _Normalized(output, moving_mean.clone(), moving_var.clone(), (moving_var + eps).rsqrt_())


def _by_batch_statistics(data: Tensor, gamma: Tensor | None, beta: Tensor, axis: int, eps: float) -> _Normalized:
    fold, unfold = _folding(data, axis)
    # ATen hands out the variance only as a running estimate, and unbiased. A momentum of 1 makes that this batch's.
    unused, unbiased = beta.new_zeros(2, len(beta))
    output, mean, inverse_std = _aten_batch_norm(fold(data), gamma, beta, unused, unbiased, True, 1, eps)
    count = data.numel() // len(beta)
    variance = unbiased.mul_((count - 1) / count) if count > 1 else unbiased.zero_()
    return _Normalized(unfold(output), mean, variance, inverse_std)


def _normalize(
    data: Tensor,
    gamma: Tensor | None,
    beta: Tensor,
    moving_mean: Tensor,
    moving_var: Tensor,
    axis: int,
    eps: float,
    momentum: float,
    from_batch: bool,
) -> _Normalized:
    if not (from_batch and data.numel()):
        return _by_moving_statistics(data, gamma, beta, moving_mean, moving_var, axis, eps)
    found = _by_batch_statistics(data, gamma, beta, axis, eps)
    moving_mean.lerp_(found.mean, 1 - momentum)
    moving_var.lerp_(found.variance, 1 - momentum)
    return found


def uses_batch(training: bool, use_global_stats: bool) -> bool:
    """Whether a call normalises by the batch's statistics, and updates the moving ones."""
    return training and not use_global_stats


def _batch_norm_shape(inputs: list[Slot], outs: list[Slot], axis: int) -> None:
    data = inputs[0]
    same_shape(data, outs[0])
    for slot in *inputs[1:], *outs[1:]:
        slot.has_shape((data.shape[normalize_axis(axis, data.ndim)],))


def _batch_norm_dtype(inputs: list[Slot], outs: list[Slot]) -> None:
    data = inputs[0]
    same_dtype(data, outs[0])
    check_float(data)
    for slot in *inputs[1:], *outs[1:]:
        slot.has_dtype(wide_dtype(data.dtype))


PROPERTIES: dict[str, Any] = {
    "dtype": _batch_norm_dtype,
    "outputs": ("output", "mean", "var"),
    "visible": lambda output_mean_var: 3 if output_mean_var else 1,
    "state": ("moving_mean", "moving_var"),
    "updates_when": uses_batch,
    "keeps_statistics": True,
    "initializers": {"moving_mean": '["zero", {}]', "moving_var": '["one", {}]'},
    "no_gradient": ("moving_mean", "moving_var"),
    "cudnn": lambda call: "off" if call.attrs.get("cudnn_off") else None,
    "fresh": True,
}


@op("BatchNorm", "_npx_batch_norm", shape=_batch_norm_shape, takes_epilogue=True, **PROPERTIES)
def batch_norm(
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
    axis: int = 1,
    cudnn_off: bool = False,
    min_calib_range: float | None = None,
    max_calib_range: float | None = None,
    training: bool,
) -> list[Tensor]:
    """Return `gamma * (data - mean) / sqrt(variance + eps) + beta`, for each channel along `axis`.

    In training, unless `use_global_stats`, the mean and the biased variance are the batch's, and each moving
    statistic becomes `momentum * itself + (1 - momentum) * the batch's`. Otherwise the moving ones are used.
    `output_mean_var` also returns the mean and `1 / sqrt(variance + eps)`, through which no gradient flows.
    """
    scale, from_batch = None if fix_gamma else gamma, uses_batch(training, use_global_stats)
    found = _normalize(data, scale, beta, moving_mean, moving_var, axis, eps, momentum, from_batch)
    return [found.output, found.mean, found.inverse_std]


@op("BatchNorm_v1", shape=lambda inputs, outs: _batch_norm_shape(inputs, outs, axis=1), **PROPERTIES)
def batch_norm_v1(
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
    training: bool,
) -> list[Tensor]:
    """The `BatchNorm` of old checkpoints. Channels are on axis 1, and the third output is the variance itself."""
    scale, from_batch = None if fix_gamma else gamma, uses_batch(training, use_global_stats)
    found = _normalize(data, scale, beta, moving_mean, moving_var, 1, eps, momentum, from_batch)
    return [found.output, found.mean, found.variance]


@op(
    "_backward_BatchNorm",
    internal=True,
    shape=gradients_shape,
    dtype=gradients_dtype,
    outputs=("of_data", "of_gamma", "of_beta"),
    no_gradient=("mean", "inverse_std"),
    cudnn=PROPERTIES["cudnn"],
    fresh=True,
)
def batch_norm_backward(
    out_grad: Tensor,
    data: Tensor,
    gamma: Tensor,
    mean: Tensor,
    inverse_std: Tensor,
    *,
    axis: int,
    eps: float,
    from_batch: bool,
    cudnn_off: bool = False,
) -> list[Tensor]:
    """Return the gradients of data, gamma and beta. `from_batch` says whether the statistics depend on data."""
    if not data.numel():
        return [torch.zeros_like(like) for like in (data, gamma, gamma)]
    fold, unfold = _folding(data, axis)
    # The moving statistics may have moved on since the forward pass, so they are rebuilt from what it used.
    moving = (None, None) if from_batch else (mean, inverse_std**-2)
    gamma = gamma.contiguous()  # With the channels last, ATen ignores its stride (PyTorch 2.13).
    of_data, of_gamma, of_beta = _aten.native_batch_norm_backward.default(
        fold(out_grad), fold(data), gamma, *moving, mean, inverse_std, from_batch, 0, [True] * 3
    )
    return [unfold(of_data), of_gamma, of_beta]


def _backward_formula(
    out_grad: Tensor,
    data: Tensor,
    gamma: Tensor,
    mean: Tensor,
    inverse_std: Tensor,
    axis: int,
    eps: float,
    from_batch: bool,
    cudnn_off: bool,
) -> list[Tensor]:
    out_grad, data = (tensor.movedim(axis, -1).unsqueeze(0) for tensor in (out_grad, data))
    others = tuple(range(data.ndim - 1))
    if from_batch:
        of_data, of_gamma, of_beta = standardization_gradients(out_grad, data, gamma, others, eps)
    else:
        scaled = out_grad * inverse_std
        of_data, of_gamma, of_beta = scaled * gamma, (scaled * (data - mean)).sum(others), out_grad.sum(others)
    return [of_data[0].movedim(-1, axis), of_gamma, of_beta]


derive_gradient(batch_norm_backward, "out_grad", "data", "gamma", formula=_backward_formula)


@batch_norm.gradient("data", "gamma", "beta", rename={"inverse_std": "var"})
def _gradients(
    grad: Value,
    data: Value,
    gamma: Value,
    mean: Value,
    inverse_std: Value,
    axis: int,
    eps: float,
    fix_gamma: bool,
    use_global_stats: bool,
    training: bool,
    cudnn_off: bool = False,
) -> tuple[Value, Value | None, Value]:
    scale, from_batch = ones_like(gamma) if fix_gamma else gamma, uses_batch(training, use_global_stats)
    of_data, of_gamma, of_beta = batch_norm_backward(
        grad, data, scale, mean, inverse_std, axis=axis, eps=eps, from_batch=from_batch, cudnn_off=cudnn_off
    )
    return of_data, None if fix_gamma else of_gamma, of_beta


@batch_norm_v1.gradient("data", "gamma", "beta")
def gradients_by_variance(
    grad: Value,
    data: Value,
    gamma: Value,
    mean: Value,
    var: Value,
    eps: float,
    fix_gamma: bool,
    use_global_stats: bool,
    training: bool,
) -> tuple[Value, Value | None, Value]:
    """The rule of the operators whose third output is the variance itself."""
    return _gradients(grad, data, gamma, mean, rsqrt(var + eps), 1, eps, fix_gamma, use_global_stats, training)


@functools.wraps(batch_norm.kernel)
def _then_relu(*inputs: Tensor, **attrs: Any) -> list[Tensor]:
    output, *statistics = batch_norm.kernel(*inputs, **attrs)
    return [output.relu_(), *statistics]


batch_norm_relu = Op(
    "_contrib_BatchNormWithReLU",
    _then_relu,
    doc="`BatchNorm`, and then `relu`.",
    shape=_batch_norm_shape,
    **PROPERTIES,
)


@batch_norm_relu.gradient("data", "gamma", "beta")
def _(
    grad: Value, data: Value, gamma: Value, outs: list[Value], call: Call, training: bool
) -> tuple[Value, Value | None, Value]:
    settings = {name: call.attrs[name] for name in ("axis", "eps", "fix_gamma", "use_global_stats", "cudnn_off")}
    return _gradients(relu_backward(grad, outs[0]), data, gamma, outs[1], outs[2], **settings, training=training)
