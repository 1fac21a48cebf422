"""The operators that compiler passes put in the place of several others."""

from typing import Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from relight._core.ops.operator import op
from relight._core.ops.value import Value
from relight._core.state.cuda_settings import prefers_channels_last
from relight._core.system.layouts import in_order
from relight._core.types.dtypes import DType
from relight._core.types.shapes import Shape, with_size
from relight._core.types.specs import Slot, same_dtype, same_shape
from relight._ops.elementwise.activations import relu_backward
from relight._ops.internal.casts import given_shape, passes_through
from relight._ops.internal.derived import derive_gradient
from relight._ops.nn.batch_norm import batch_norm_backward
from relight._ops.nn.common import gradients_dtype, gradients_shape
from relight._ops.nn.convolution import Geometry, convolve_tensors
from relight._ops.tensor.lookup import Overflow, positions
from relight._ops.tensor.storage import like_first_input


@op("_snapshot", internal=True, fresh=True)
def snapshot(data: Tensor) -> Tensor:
    """Return `data` in new memory."""
    return data.clone()


snapshot.gradient("data")(passes_through)
snapshot.sparse(like_first_input)(snapshot.kernel)


#: What a prepared layer is. The last three are direct convolutions, with a hint at the fastest kernel.
Method = Literal["dense", "transposed", "direct", "narrow", "thin", "winograd"]


@op("_channels_last", internal=True)
def channels_last(data: Tensor) -> Tensor:
    """Return an image with its channels adjacent in memory. ATen's kernels keep that order in what they return."""
    is_done = data.is_cuda or data.is_contiguous(memory_format=torch.channels_last)
    return (data if is_done else in_order(data, (0, 2, 3, 1))).contiguous(memory_format=torch.channels_last)


channels_last.gradient("data")(passes_through)


def _prepared_shape(weight: Slot, outs: list[Slot], geometry: Geometry, is_transposed: bool) -> None:
    first, second, *taps = weight.shape
    outs[0].has_shape((second * geometry.groups, first // geometry.groups, *taps) if is_transposed else weight.shape)
    outs[1].has_shape(outs[0].shape[:1])


def swap_sides(weight: Tensor, groups: int) -> Tensor:
    """Swap the filters and the channels of each group of a weight."""
    return weight.unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1)


def _prepared_dtype(outs: list[Slot], dtype: DType) -> None:
    for out in outs:
        out.has_dtype(dtype)


_NORMALIZED = dict.fromkeys(["gamma", "beta", "mean", "variance"], lambda eps: eps is not None)


@op(
    "_prepare_layer",
    internal=True,
    shape=_prepared_shape,
    dtype=_prepared_dtype,
    uses={"bias": lambda has_bias: has_bias, **_NORMALIZED},
    outputs=("filters", "offsets"),
    prepares_weights=True,
)
def prepare_layer(
    weight: Tensor,
    bias: Tensor | None = None,
    gamma: Tensor | None = None,
    beta: Tensor | None = None,
    mean: Tensor | None = None,
    variance: Tensor | None = None,
    *,
    geometry: Geometry,
    has_bias: bool,
    is_transposed: bool,
    eps: float | None,
    fix_gamma: bool,
    dtype: DType,
    method: Method,
    may_round: bool = False,
) -> list[Tensor]:
    """Fold the batch norm that follows a layer, if `eps` is given, into its weight and bias, and round to `dtype`.

    On a CPU only `_prepared_layer` reads the results, so a faster pair of kernels may arrange them in any way.
    `method` is a hint to such a pair, and `may_round` lets it multiply in bfloat16.
    """
    weight = swap_sides(weight, geometry.groups) if is_transposed else weight
    weight = weight.float() if weight.is_cuda else weight.float().reshape(len(weight), -1, *geometry.kernel)
    bias = weight.new_zeros(len(weight)) if bias is None else bias
    if eps is not None:
        assert gamma is not None and beta is not None and mean is not None and variance is not None
        scale = _scales(gamma, variance, eps, fix_gamma)
        weight, bias = weight * scale.reshape(-1, *[1] * (weight.ndim - 1)), (bias - mean) * scale + beta
    is_channels_last = weight.is_cuda and weight.ndim == 4 and prefers_channels_last(dtype)
    layout = torch.channels_last if is_channels_last else torch.preserve_format
    return [weight.to(dtype.torch, memory_format=layout), bias.to(dtype.torch)]


def _layer_dtype(filters: Slot, out: Slot) -> None:
    out.has_dtype(filters.dtype)


@op(
    "_prepared_layer",
    internal=True,
    shape=given_shape,
    dtype=_layer_dtype,
    exact_dtypes=True,
    fresh=True,
    takes_epilogue=True,
)
def prepared_layer(
    data: Tensor,
    filters: Tensor,
    offsets: Tensor,
    *,
    geometry: Geometry,
    image: Shape,
    shape: Shape,
    method: Method,
    may_round: bool = False,
) -> Tensor:
    """Convolve with prepared weights. The result is an `image`, which for a dense layer is then given its `shape`.

    Only the native kernel takes 8-bit data, with the weights that `pack_integers` makes.
    """
    if method == "transposed":
        extra = [
            size - covered for size, covered in zip(shape[2:], geometry.covered_sizes(data.shape[2:]), strict=True)
        ]
        return convolve_tensors(data, swap_sides(filters, geometry.groups), offsets, geometry, tuple(extra))
    if method == "dense":
        return functional.linear(data.reshape(image[0], -1), filters.flatten(1), offsets).reshape(shape)
    layout = torch.channels_last if data.ndim == 4 else torch.contiguous_format
    return convolve_tensors(data.contiguous(memory_format=layout), filters, offsets, geometry)


class Picks(NamedTuple):
    """The place of each channel among those of several images, as int64. As bytes, thousands are quick to hash."""

    places: bytes

    def as_array(self) -> NDArray[np.int64]:
        """Return the places."""
        return np.frombuffer(self.places, np.int64)


def _taken_shape(data: list[Slot], out: Slot, picks: Picks) -> None:
    out.has_shape(with_size(data[0].shape, 1, len(picks.as_array())))


@op("_take_channels", internal=True, shape=_taken_shape, fresh=True, takes_epilogue=True)
def take_channels(*data: Tensor, picks: Picks) -> Tensor:
    """Join images along their channels, and pick some of those."""
    return torch.cat(data, 1)[:, picks.as_array().tolist()]


def _prepared_norm_shape(outs: list[Slot], shape: Shape) -> None:
    for out in outs:
        out.has_shape(shape)


@op(
    "_prepare_norm",
    internal=True,
    shape=_prepared_norm_shape,
    outputs=("means", "scales", "offsets"),
    prepares_weights=True,
)
def prepare_norm(
    gamma: Tensor, beta: Tensor, mean: Tensor, variance: Tensor, *, eps: float, fix_gamma: bool, shape: Shape
) -> list[Tensor]:
    """Return, in a `shape` that broadcasts, the operands of a batch norm as `(data - means) * scales + offsets`."""
    return [each.reshape(shape).clone() for each in (mean, _scales(gamma, variance, eps, fix_gamma), beta)]


@op("_prepare_operand", internal=True, prepares_weights=True)
def prepare_operand(data: Tensor) -> Tensor:
    """Return a dense copy of an elementwise call's operand."""
    return data.clone(memory_format=torch.contiguous_format)


def _scales(gamma: Tensor, variance: Tensor, eps: float, fix_gamma: bool) -> Tensor:
    return (variance + eps).rsqrt() * (1 if fix_gamma else gamma)


@op(
    "_backward_relu_BatchNorm",
    internal=True,
    shape=gradients_shape,
    dtype=gradients_dtype,
    outputs=batch_norm_backward.outputs,
    fresh=True,
)
def relu_batch_norm_backward(
    out_grad: Tensor,
    data: Tensor,
    gamma: Tensor,
    mean: Tensor,
    inverse_std: Tensor,
    activated: Tensor,
    *,
    axis: int,
    eps: float,
    from_batch: bool,
    cudnn_off: bool,
) -> list[Tensor]:
    """Return a batch norm's gradients from the gradient of the ReLU after it, whose output is `activated`."""
    out_grad = relu_backward.kernel(out_grad, activated)
    attrs = {"axis": axis, "eps": eps, "from_batch": from_batch, "cudnn_off": cudnn_off}
    return batch_norm_backward.kernel(out_grad, data, gamma, mean, inverse_std, **attrs)


def _summed_shape(data: Slot, outs: list[Slot], shape: Shape) -> None:
    outs[0].has_shape(data.shape)
    outs[1].has_shape(shape)


@op("_relu_backward_and_sum", internal=True, shape=_summed_shape, outputs=("passed", "sums"), fresh=True)
def relu_backward_and_sum(data: Tensor, activated: Tensor, *, shape: Shape) -> list[Tensor]:
    """Return what a ReLU passes back of the gradient `data`, and that summed for a bias of a smaller `shape`."""
    passed = relu_backward.kernel(data, activated)
    return [passed, passed.sum_to_size(shape)]


def _likelihood_shape(data: Slot, out: Slot, normalizers: Slot, shape: Shape) -> None:
    out.has_shape(shape)
    normalizers.has_shape((*data.shape[:-1], 2))


@op(
    "_log_likelihood",
    internal=True,
    shape=_likelihood_shape,
    dtype=lambda data, outs: same_dtype(data, *outs),
    outputs=("output", "normalizers"),
    visible=1,
    no_gradient=["index"],
    fresh=True,
)
def log_likelihood(data: Tensor, index: Tensor, *, mode: Overflow, shape: Shape) -> list[Tensor]:
    """Pick from the `log_softmax` along the last axis. A row's normalizers are the two numbers that it subtracts."""
    top = data.amax(-1, keepdim=True)
    log_sum = (data - top).exp_().sum(-1, keepdim=True).log_()
    picked = data.gather(-1, _classes(data, index, mode)) - top - log_sum
    return [picked.reshape(shape), torch.cat([top, log_sum], -1)]


def _classes(data: Tensor, index: Tensor, mode: Overflow) -> Tensor:
    return positions(index, data.shape[-1], mode).reshape(*data.shape[:-1], 1)


def _likelihood_slope(out_grad: Tensor, probabilities: Tensor, index: Tensor, mode: Overflow) -> Tensor:
    classes = _classes(probabilities, index, mode)
    out_grad = out_grad.reshape(classes.shape)
    return (probabilities * -out_grad).scatter_add(-1, classes, out_grad)


@op(
    "_backward_log_likelihood",
    internal=True,
    shape=lambda data, out: same_shape(data, out),
    dtype=lambda out_grad, data, out: same_dtype(out_grad, data, out),
    no_gradient=["index", "normalizers"],
    fresh=True,
)
def log_likelihood_backward(
    out_grad: Tensor, data: Tensor, index: Tensor, normalizers: Tensor, *, mode: Overflow
) -> Tensor:
    """Return `out_grad * (one_hot(index) - softmax(data))`."""
    return _likelihood_slope(out_grad, (data - normalizers[..., :1] - normalizers[..., 1:]).exp_(), index, mode)


def _likelihood_formula(out_grad: Tensor, data: Tensor, index: Tensor, normalizers: Tensor, mode: Overflow) -> Tensor:
    return _likelihood_slope(out_grad, data.softmax(-1), index, mode)


derive_gradient(log_likelihood_backward, "out_grad", "data", formula=_likelihood_formula)


@log_likelihood.gradient("data")
def _(grad: Value, data: Value, index: Value, normalizers: Value, mode: str) -> Value:
    return log_likelihood_backward(grad, data, index, normalizers, mode=mode)
