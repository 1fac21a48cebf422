"""The steps of LAMB and LARS, which scale each weight's rate by norms, and other operators on many arrays at once."""

import torch
from torch import Tensor

from relight._core import dtypes
from relight._core.errors import ArgumentError
from relight._core.operator import op
from relight._core.specs import Slot, same_dtype, same_shape
from relight._ops._layers import wide_tensor
from relight._ops._steps import clipped, for_many, one_number, step, with_master
from relight._ops.adaptive_updates import share_seen, track_moments


def _sum_of_squares(data: Tensor) -> Tensor:
    flat = (wide_tensor(data) if data.is_floating_point() else data.double()).reshape(-1)
    return flat.dot(flat)


@step("lamb_update_phase1")
def lamb_direction(
    weight: Tensor,
    grad: Tensor,
    mean: Tensor,
    var: Tensor,
    *,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-6,
    t: int,
    bias_correction: bool = True,
    wd: float,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
) -> Tensor:
    """Update Adam's moments, for step `t`, and return the direction `mean / (sqrt(var) + epsilon) + wd * weight`."""
    seen1, seen2 = (share_seen(beta1, t), share_seen(beta2, t)) if bias_correction else (1, 1)
    track_moments(mean, var, clipped(grad * rescale_grad, clip_gradient), beta1, beta2)
    return (weight * wd).addcdiv_(mean, (var / seen2).sqrt_().add_(epsilon), value=1 / seen1)


def _mp_direction_dtype(weight: Slot, grad: Slot, inputs: list[Slot], out: Slot) -> None:
    same_dtype(weight, grad)
    for slot in *inputs[2:], out:
        slot.has_dtype(dtypes.float32)


@op("mp_lamb_update_phase1", dtype=_mp_direction_dtype, state=["mean", "var"], no_gradient=True)
def mp_lamb_direction(
    weight: Tensor,
    grad: Tensor,
    mean: Tensor,
    var: Tensor,
    weight32: Tensor,
    *,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-6,
    t: int,
    bias_correction: bool = True,
    wd: float,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
) -> Tensor:
    """Apply `lamb_update_phase1` to a float32 copy of the weight."""
    moments = {"beta1": beta1, "beta2": beta2, "epsilon": epsilon, "t": t, "bias_correction": bias_correction}
    scaling = {"wd": wd, "rescale_grad": rescale_grad, "clip_gradient": clip_gradient}
    return lamb_direction.kernel(weight32, grad.float(), mean, var, **moments, **scaling)


def _move_shape(weight: Slot, g: Slot, r1: Slot, r2: Slot, inputs: list[Slot], out: Slot) -> None:
    same_shape(weight, g, *inputs[4:], out)
    one_number(r1)
    one_number(r2)


@op("lamb_update_phase2", shape=_move_shape, no_gradient=True, widen="always")
def lamb_move(
    weight: Tensor,
    g: Tensor,
    r1: Tensor,
    r2: Tensor,
    *,
    lr: float,
    lower_bound: float = -1.0,
    upper_bound: float = -1.0,
    into: Tensor | None = None,
) -> Tensor:
    """Return `weight - lr * r1 / r2 * g`, for the norms `r1` of the weight, within bounds, and `r2` of `g`."""
    r1 = r1.clamp(min=lower_bound) if lower_bound >= 0 else r1
    r1 = r1.clamp(max=upper_bound) if upper_bound >= 0 else r1
    trust = torch.where((r1 == 0) | (r2 == 0), 1, r1 / r2).reshape(())
    return torch.addcmul(weight, g, trust, value=-lr, out=into)


def _mp_move_dtype(weight: Slot, inputs: list[Slot], out: Slot) -> None:
    same_dtype(weight, out)
    for slot in inputs[1:]:
        slot.has_dtype(dtypes.float32)


@op("mp_lamb_update_phase2", shape=_move_shape, dtype=_mp_move_dtype, state=["weight32"], no_gradient=True)
def mp_lamb_move(
    weight: Tensor,
    g: Tensor,
    r1: Tensor,
    r2: Tensor,
    weight32: Tensor,
    *,
    lr: float,
    lower_bound: float = -1.0,
    upper_bound: float = -1.0,
) -> Tensor:
    """Apply `lamb_update_phase2` to a float32 copy of the weight."""
    lamb_move.kernel(weight32, g, r1, r2, lr=lr, lower_bound=lower_bound, upper_bound=upper_bound, into=weight32)
    return weight32.to(weight.dtype, copy=True)


@step("both phases of LAMB", registered=False)
def _lamb_update(
    weight: Tensor,
    grad: Tensor,
    mean: Tensor,
    var: Tensor,
    *,
    lr: float,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-6,
    t: int,
    bias_correction: bool = True,
    wd: float,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
    lower_bound: float = -1.0,
    upper_bound: float = -1.0,
    into: Tensor | None = None,
) -> Tensor:
    moments = {"beta1": beta1, "beta2": beta2, "epsilon": epsilon, "t": t, "bias_correction": bias_correction}
    scaling = {"wd": wd, "rescale_grad": rescale_grad, "clip_gradient": clip_gradient}
    direction = lamb_direction.kernel(weight, grad, mean, var, **moments, **scaling)
    norms = _sum_of_squares(weight).sqrt(), _sum_of_squares(direction).sqrt()
    bounds = {"lower_bound": lower_bound, "upper_bound": upper_bound}
    return lamb_move.kernel(weight, direction, *norms, lr=lr, **bounds, into=into)


_PER_WEIGHT = {"learning_rates": "lr", "wds": "wd", "step_count": "t"}
_mp_lamb_update = with_master("both phases of mixed-precision LAMB", _lamb_update, registered=False)
for_many("_multi_lamb_update", _lamb_update, _PER_WEIGHT, count="num_tensors")
for_many("_multi_mp_lamb_update", _mp_lamb_update, _PER_WEIGHT, count="num_tensors")


def _all_float32(inputs: list[Slot], out: Slot) -> None:
    for slot in *inputs, out:
        slot.has_dtype(dtypes.float32)


@op("multi_lars", dtype=_all_float32, no_gradient=True, fresh=True)
def multi_lars(
    lrs: Tensor,
    weights_sum_sq: Tensor,
    grads_sum_sq: Tensor,
    wds: Tensor,
    *,
    eta: float,
    eps: float,
    rescale_grad: float = 1.0,
) -> Tensor:
    """Multiply each rate by `eta * |weight| / (|grad| + wd * |weight| + eps)`, unless either norm is 0."""
    weight_norms = weights_sum_sq.sqrt()
    trust = eta * weight_norms / (grads_sum_sq.sqrt() * rescale_grad + wds * weight_norms + eps)
    return lrs * torch.where((weight_norms > 0) & (grads_sum_sq > 0), trust, 1)


_SUMMARY = {"dtype": lambda out: out.has_dtype(dtypes.float32), "no_gradient": True}


@op("multi_sum_sq", shape=lambda data, out: out.has_shape((len(data),)), counted_by="num_arrays", **_SUMMARY)
def multi_sum_sq(*data: Tensor) -> Tensor:
    """Return the sum of each array's squares, in float32."""
    return torch.stack([_sum_of_squares(array).float() for array in data])


def _one_result(out: Slot) -> None:
    out.has_shape((1,))


@op("multi_all_finite", shape=_one_result, counted_by="num_arrays", exact_dtypes=True, **_SUMMARY)
def multi_all_finite(*data: Tensor, init_output: bool = True, into: Tensor | None = None) -> Tensor:
    """Return 1 if no array holds an infinity or a NaN, and otherwise 0. Without `init_output`, a 0 in `out` stays."""
    # The extremes show every infinity and NaN, and finding them is ten times quicker than testing each element.
    extremes = [each for array in data if array.numel() and array.is_floating_point() for each in array.aminmax()]
    finite = torch.stack([data[0].new_zeros((), dtype=torch.float32), *extremes]).isfinite().all().reshape(1).float()
    earlier = not init_output and not any(into is array for array in data)
    return finite if into is None or not earlier else finite * into


@op("all_finite", shape=_one_result, exact_dtypes=True, **_SUMMARY)
def all_finite(data: Tensor, *, init_output: bool = True, into: Tensor | None = None) -> Tensor:
    """Do `multi_all_finite` on one array."""
    return multi_all_finite.kernel(data, init_output=init_output, into=into)


def _every_input(num_arrays: int) -> range:
    if num_arrays > 2**20:
        raise ArgumentError(f"num_arrays is {num_arrays}, which is more than a call can have.")
    return range(num_arrays)


def _reset_shape(data: list[Slot], out: Slot, num_arrays: int) -> None:
    if len(data) != num_arrays:
        raise ArgumentError(f"num_arrays is {num_arrays}, but there are {len(data)} inputs.")
    _one_result(out)


@op("reset_arrays", shape=_reset_shape, state=_every_input, **_SUMMARY)
def reset_arrays(*data: Tensor, num_arrays: int) -> Tensor:
    """Fill the arrays with zeros, in place. The output is one more zero, which lets a graph depend on the call."""
    for array in data:
        array.zero_()
    return data[0].new_zeros(1, dtype=torch.float32)
