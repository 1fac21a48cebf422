"""Normalisations that keep no state: of a layer, a group, an instance, a vector's length and neighbouring channels."""

import functools
import math
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import functional

from relight._core.ops.call import Call
from relight._core.ops.operator import op
from relight._core.ops.value import Value
from relight._core.types import dtypes
from relight._core.types.errors import ArgumentError, ShapeError
from relight._core.types.shapes import Shape, normalize_axis, with_size
from relight._core.types.specs import Slot, Spec, same_dtype, same_shape
from relight._ops.internal.derived import derive_gradient
from relight._ops.nn.common import (
    check_float,
    check_min_ndim,
    gradients_dtype,
    gradients_shape,
    moved_axis,
    standardization_gradients,
    wide_dtype,
    wide_tensor,
)
from relight._ops.tensor.reductions import kept_shape

_aten = torch.ops.aten


def _normalization_dtype(inputs: list[Slot], outs: list[Slot], call: Call) -> None:
    """The statistics that only the gradient reads are kept in float32 beside half-precision data."""
    same_dtype(*inputs, *outs[: call.visible])
    check_float(inputs[0])
    for hidden in outs[call.visible :]:
        hidden.has_dtype(wide_dtype(inputs[0].dtype))


_STANDARDIZING: dict[str, Any] = {
    "dtype": _normalization_dtype,
    "outputs": ("output", "mean", "std"),
    "widen": "on_cpu",
    "fresh": True,
}
_STANDARDIZING_BACKWARD: dict[str, Any] = {
    "internal": True,
    "shape": gradients_shape,
    "dtype": gradients_dtype,
    "outputs": ("of_data", "of_gamma", "of_beta"),
    "no_gradient": ("mean", "std"),
    "widen": "on_cpu",
    "fresh": True,
}


def _with_statistics(output_mean_var: bool) -> int:
    return 3 if output_mean_var else 1


def _layer_shape(data: Slot, gamma: Slot, beta: Slot, out: Slot, mean: Slot, std: Slot, axis: int) -> None:
    same_shape(data, out)
    for parameter in gamma, beta:
        parameter.has_shape((data.shape[normalize_axis(axis, data.ndim)],))
    for statistic in mean, std:
        statistic.has_shape(with_size(data.shape, axis, 1))


@op("_layer_norm", internal=True, shape=_layer_shape, visible=1, **_STANDARDIZING)
def layer_norm_with_inverse(data: Tensor, gamma: Tensor, beta: Tensor, *, axis: int, eps: float) -> list[Tensor]:
    """A layer norm whose hidden `std` holds its inverse, which is what ATen gives and its gradient takes."""
    results = torch.native_layer_norm(moved_axis(data, axis, -1), gamma.shape, gamma, beta, eps)
    return [moved_axis(tensor, -1, axis) for tensor in results]


@op("LayerNorm", "_npx_layer_norm", shape=_layer_shape, visible=_with_statistics, **_STANDARDIZING)
def layer_norm(
    data: Tensor, gamma: Tensor, beta: Tensor, *, axis: int = -1, eps: float = 1e-5, output_mean_var: bool = False
) -> list[Tensor]:
    """Return `gamma * (data - mean) / std + beta` along `axis`, where `std` is `sqrt(variance + eps)`.

    `output_mean_var` also returns `mean` and `std`, through which no gradient flows.
    """
    output, mean, inverse_std = layer_norm_with_inverse.kernel(data, gamma, beta, axis=axis, eps=eps)
    return [output, mean, inverse_std.reciprocal_()]


def _layer_formula(
    out_grad: Tensor, data: Tensor, gamma: Tensor, mean: Tensor, std: Tensor, axis: int, eps: float, inverted: bool
) -> list[Tensor]:
    of_data, *others = standardization_gradients(out_grad.movedim(axis, -1), data.movedim(axis, -1), gamma, (-1,), eps)
    return [of_data.movedim(-1, axis), *others]


@op("_backward_LayerNorm", **_STANDARDIZING_BACKWARD)
def layer_norm_backward(
    out_grad: Tensor, data: Tensor, gamma: Tensor, mean: Tensor, std: Tensor, *, axis: int, eps: float, inverted: bool
) -> list[Tensor]:
    """Return the gradients of data, gamma and beta. `inverted` says that `std` holds its inverse."""
    statistics = wide_tensor(mean), std if inverted else wide_tensor(std).reciprocal()
    out_grad, data, mean, inverse_std = (
        moved_axis(tensor, axis, -1).contiguous() for tensor in (out_grad, data, *statistics)
    )
    # Of beta, ATen reads only the shape and dtype.
    of_data, *others = _aten.native_layer_norm_backward.default(
        out_grad, data, gamma.shape, mean, inverse_std, gamma, gamma, [True] * 3
    )
    return [moved_axis(of_data, -1, axis), *others]


derive_gradient(layer_norm_backward, "out_grad", "data", "gamma", formula=_layer_formula)


@layer_norm.gradient("data", "gamma", "beta")
@layer_norm_with_inverse.gradient("data", "gamma", "beta")
def _(
    grad: Value, data: Value, gamma: Value, mean: Value, std: Value, axis: int, eps: float, call: Call
) -> list[Value]:
    inverted = call.op is layer_norm_with_inverse
    return layer_norm_backward(grad, data, gamma, mean, std, axis=axis, eps=eps, inverted=inverted)


def _state_groups(inputs: list[Slot], outs: list[Slot], groups: int) -> None:
    for parameter in inputs[1:]:
        parameter.has_shape((groups,))
    for statistic in outs[1:]:
        statistic.has_shape((inputs[0].shape[0], groups))


def _group_shape(data: Slot, out: Slot, inputs: list[Slot], outs: list[Slot], num_groups: int) -> None:
    if num_groups < 1:
        raise ArgumentError(f"num_groups must be positive, not {num_groups}.")
    same_shape(data, out)
    check_min_ndim(data, 3)
    if data.shape[1] % num_groups:
        raise ShapeError(f"{data.shape[1]} channels cannot be divided into {num_groups} groups.")
    _state_groups(inputs, outs, num_groups)


def _instance_shape(data: Slot, out: Slot, inputs: list[Slot], outs: list[Slot]) -> None:
    same_shape(data, out)
    check_min_ndim(data, 3)
    _state_groups(inputs, outs, data.shape[1])


def _grouped(tensor: Tensor, groups: int) -> Tensor:
    """Return a row for each sample and group. MXNet has one gamma for each group, so that is ATen's channel."""
    return tensor.contiguous().view(tensor.shape[0], groups, math.prod(tensor.shape[1:]) // groups)


def _standardize_groups(data: Tensor, gamma: Tensor, beta: Tensor, eps: float) -> list[Tensor]:
    groups = len(gamma)
    if not data.numel():
        return [data.clone(), data.new_zeros(len(data), groups), data.new_ones(len(data), groups)]
    rows = _grouped(data, groups)
    output, mean, inverse_std = _aten.native_group_norm.default(
        rows, gamma.contiguous(), beta.contiguous(), *rows.shape, groups, eps
    )
    return [output.view(data.shape), mean, inverse_std.reciprocal_()]


@op("GroupNorm", shape=_group_shape, visible=_with_statistics, **_STANDARDIZING)
def group_norm(
    data: Tensor, gamma: Tensor, beta: Tensor, *, num_groups: int = 1, eps: float = 1e-5, output_mean_var: bool = False
) -> list[Tensor]:
    """Return `gamma * (data - mean) / std + beta` for each sample and group of channels.

    `gamma` and `beta` have one value for each group. `output_mean_var` also returns `mean` and
    `std = sqrt(variance + eps)`, through which no gradient flows.
    """
    return _standardize_groups(data, gamma, beta, eps)


@op("InstanceNorm", shape=_instance_shape, visible=1, **_STANDARDIZING)
def instance_norm(data: Tensor, gamma: Tensor, beta: Tensor, *, eps: float = 1e-3) -> list[Tensor]:
    """Return `gamma * (data - mean) / sqrt(variance + eps) + beta` for each sample and channel."""
    return _standardize_groups(data, gamma, beta, eps)


@op("_backward_GroupNorm", **_STANDARDIZING_BACKWARD)
def group_norm_backward(
    out_grad: Tensor, data: Tensor, gamma: Tensor, mean: Tensor, std: Tensor, *, eps: float
) -> list[Tensor]:
    """Return the gradients of data, gamma and beta."""
    if not data.numel():
        return [torch.zeros_like(like) for like in (data, gamma, gamma)]
    groups = len(gamma)
    rows = _grouped(data, groups)
    mean, inverse_std, gamma = (tensor.to(data.dtype).contiguous() for tensor in (mean, std.reciprocal(), gamma))
    of_data, *others = _aten.native_group_norm_backward.default(
        _grouped(out_grad, groups), rows, mean, inverse_std, gamma, *rows.shape, groups, [True] * 3
    )
    return [of_data.view(data.shape), *others]


def _group_formula(
    out_grad: Tensor, data: Tensor, gamma: Tensor, mean: Tensor, std: Tensor, eps: float
) -> list[Tensor]:
    out_grads, rows = _grouped(out_grad, len(gamma)), _grouped(data, len(gamma))
    of_data, *others = standardization_gradients(out_grads, rows, gamma[:, None], (2,), eps)
    return [of_data.reshape(data.shape), *others]


derive_gradient(group_norm_backward, "out_grad", "data", "gamma", formula=_group_formula)


@group_norm.gradient("data", "gamma", "beta")
@instance_norm.gradient("data", "gamma", "beta")
def _(grad: Value, data: Value, gamma: Value, mean: Value, std: Value, eps: float) -> list[Value]:
    return group_norm_backward(grad, data, gamma, mean, std, eps=eps)


_SCALING: dict[str, Any] = {"dtype": _normalization_dtype, "visible": 1, "widen": "always", "fresh": True}
_SCALING_BACKWARD: dict[str, Any] = {
    "internal": True,
    "shape": lambda out_grad, data, out: same_shape(out_grad, data, out),
    "dtype": lambda out_grad, data, out: same_dtype(out_grad, data, out),
    "no_gradient": ["norm"],
    "widen": "always",
    "fresh": True,
}


def _vector_axes(ndim: int, mode: str) -> Shape:
    return (1,) if mode == "channel" else tuple(range(1 if mode == "instance" else 2, ndim))


def _vector_sums(terms: Tensor, mode: str) -> Tensor:
    axes = _vector_axes(terms.ndim, mode)
    return terms.sum(axes, keepdim=True) if axes else terms  # PyTorch reads "no axes" as "all axes".


def _lengths(data: Tensor, eps: float, mode: str) -> Tensor:
    return (_vector_sums(data * data, mode) + eps).sqrt()


def _l2_shape(data: Slot, out: Slot, norm: Slot, mode: str) -> None:
    same_shape(data, out)
    check_min_ndim(data, {"instance": 1, "channel": 2, "spatial": 3}[mode])
    norm.has_shape(kept_shape(data.shape, _vector_axes(data.ndim, mode)))


@op("L2Normalization", shape=_l2_shape, outputs=("output", "norm"), **_SCALING)
def l2_normalization(
    data: Tensor, *, eps: float = 1e-10, mode: Literal["channel", "instance", "spatial"] = "instance", result: Spec
) -> list[Tensor]:
    """Return `data / sqrt(sum(data ** 2) + eps)`.

    The sum is over each sample (`instance`), over axis 1 (`channel`) or over the axes after it (`spatial`).
    """
    # bfloat16 has the range of float32, so its squares need a wider one.
    norm = _lengths(data.double() if result.dtype is dtypes.bfloat16 else data, eps, mode).to(data.dtype)
    return [data / norm, norm]


@op("_backward_L2Normalization", **_SCALING_BACKWARD)
def l2_normalization_backward(out_grad: Tensor, data: Tensor, norm: Tensor, *, eps: float, mode: str) -> Tensor:
    """Return the part of `out_grad` that is perpendicular to `data`, divided by `norm`."""
    unit = data / norm
    return torch.addcmul(out_grad, unit, _vector_sums(out_grad * unit, mode), value=-1).div_(norm)


def _l2_formula(out_grad: Tensor, data: Tensor, norm: Tensor, eps: float, mode: str) -> Tensor:
    return l2_normalization_backward.kernel(out_grad, data, _lengths(data, eps, mode), eps=eps, mode=mode)


derive_gradient(l2_normalization_backward, "out_grad", "data", formula=_l2_formula)


@l2_normalization.gradient("data")
def _(grad: Value, data: Value, norm: Value, eps: float, mode: str) -> Value:
    return l2_normalization_backward(grad, data, norm, eps=eps, mode=mode)


def _neighbour_sums(terms: Tensor, nsize: int) -> Tensor:
    """Sum over the `nsize` channels around each. This map is its own transpose."""
    channels = terms.shape[1]
    reach = min(nsize // 2, channels)
    padded = functional.pad(terms, (0, 0) * (terms.ndim - 2) + (reach, reach))
    return functools.reduce(torch.add, (padded.narrow(1, shift, channels) for shift in range(2 * reach + 1)))


def _local_norm(data: Tensor, alpha: float, knorm: float, nsize: int) -> Tensor:
    return _neighbour_sums(data * data, nsize).mul_(alpha / nsize).add_(knorm)


def _inverse_power(norm: Tensor, beta: float) -> Tensor:
    return norm.rsqrt() * norm.sqrt().rsqrt() if beta == 0.75 else norm**-beta  # Roots are far cheaper than a power.


def _lrn_shape(data: Slot, outs: list[Slot], nsize: int) -> None:
    if nsize < 1 or nsize % 2 == 0:
        raise ArgumentError(f"nsize must be odd and positive, not {nsize}.")
    same_shape(data, *outs)
    check_min_ndim(data, 2)


@op("LRN", shape=_lrn_shape, outputs=("output", "tmp_norm"), **_SCALING)
def lrn(data: Tensor, *, alpha: float = 1e-4, beta: float = 0.75, knorm: float = 2, nsize: int) -> list[Tensor]:
    """Return `data / (knorm + alpha / nsize * sum(data ** 2)) ** beta`, summing over the `nsize` nearest channels."""
    norm = _local_norm(data, alpha, knorm, nsize)
    return [data * _inverse_power(norm, beta), norm]


@op("_backward_LRN", **_SCALING_BACKWARD)
def lrn_backward(
    out_grad: Tensor, data: Tensor, norm: Tensor, *, alpha: float, beta: float, knorm: float, nsize: int
) -> Tensor:
    """Return the gradient of data: directly, and through the norms of its neighbours."""
    direct = out_grad * _inverse_power(norm, beta)
    return torch.addcmul(direct, data, _neighbour_sums(direct * data / norm, nsize), value=-2 * alpha * beta / nsize)


def _lrn_formula(
    out_grad: Tensor, data: Tensor, norm: Tensor, alpha: float, beta: float, knorm: float, nsize: int
) -> Tensor:
    norm = _local_norm(data, alpha, knorm, nsize)
    return lrn_backward.kernel(out_grad, data, norm, alpha=alpha, beta=beta, knorm=knorm, nsize=nsize)


derive_gradient(lrn_backward, "out_grad", "data", formula=_lrn_formula)
lrn.gradient("data")(lambda grad, data, tmp_norm, call: lrn_backward(grad, data, tmp_norm, **call.attrs))
