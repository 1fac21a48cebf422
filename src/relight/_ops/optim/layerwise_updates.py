"""The steps of LAMB, LARS and large-batch SGD, which scale each weight's rate by norms."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from relight._core.ops.operator import op
from relight._core.types import dtypes
from relight._core.types.specs import Slot, same_dtype, same_shape
from relight._ops.optim.adaptive_updates import share_seen, track_moments
from relight._ops.optim.tensor_lists import beside, norm
from relight._ops.optim.update_op import UpdateOp, clipped, for_many, one_number, signed, step, with_master
from relight._ops.optim.updates import sgd_mom_update, sgd_update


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
) -> None:
    """Update Adam's moments, for step `t`, and return the direction `mean / (sqrt(var) + epsilon) + wd * weight`."""
    seen1, seen2 = (share_seen(beta1, t), share_seen(beta2, t)) if bias_correction else (1, 1)
    track_moments(mean, var, clipped(grad * rescale_grad, clip_gradient), beta1, beta2)
    weight.mul_(wd).addcdiv_(mean, (var / seen2).sqrt_().add_(epsilon), value=1 / seen1)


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


def _lamb_trust(r1: Tensor, r2: Tensor, lower_bound: float, upper_bound: float) -> Tensor:
    if lower_bound >= 0 or upper_bound >= 0:
        r1 = r1.clamp(lower_bound if lower_bound >= 0 else None, upper_bound if upper_bound >= 0 else None)
    return (r1 / r2).masked_fill_(r1.logical_and(r2).logical_not_(), 1)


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
    return torch.addcmul(weight, g, _lamb_trust(r1, r2, lower_bound, upper_bound).reshape(()), value=-lr, out=into)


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


@step("_lamb_update", internal=True)
def lamb_update(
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
) -> None:
    """Apply both phases of LAMB."""
    moments = {"beta1": beta1, "beta2": beta2, "epsilon": epsilon, "t": t, "bias_correction": bias_correction}
    scaling = {"wd": wd, "rescale_grad": rescale_grad, "clip_gradient": clip_gradient}
    direction = weight.clone()
    lamb_direction.formula(direction, grad, mean, var, **moments, **scaling)
    weight.sub_(direction.mul_(_lamb_trust(norm(weight), norm(direction), lower_bound, upper_bound)), alpha=lr)


_PER_WEIGHT = {"learning_rates": "lr", "wds": "wd", "step_count": "t"}
_mp_lamb_update = with_master("_mp_lamb_update", lamb_update, internal=True)
for_many("_multi_lamb_update", lamb_update, _PER_WEIGHT, count="num_tensors")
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
    return _lars_rate(weights_sum_sq.sqrt(), grads_sum_sq.sqrt(), lrs, wds, rescale_grad, eta=eta, eps=eps, adapts=1)


class TrustStep(UpdateOp):
    """A step of SGD at a rate that depends on the norms of the weight and the gradient.

    `rate` takes those norms, `lr`, `wd` and `rescale_grad`, and then attributes of its own.
    """

    def __init__(self, name: str, sgd: UpdateOp, rate: Callable[..., Tensor]) -> None:
        self.sgd, self._rate = sgd, rate
        own = [each for each in inspect.signature(rate).parameters.values() if each.kind is each.KEYWORD_ONLY]
        self._own = [each.name for each in own]

        def formula(weight: Tensor, grad: Tensor, *state: Tensor, **settings: Any) -> None:
            sgd.formula(weight, grad, *state, **self.for_sgd(norm(weight), norm(grad), settings))

        parameters = [*inspect.signature(sgd.formula).parameters.values(), *own]
        super().__init__(name, signed(formula, parameters), internal=True)

    def for_sgd(self, weight_norm: Tensor, grad_norm: Tensor, settings: dict[str, Any]) -> dict[str, Any]:
        """Return the settings with which SGD takes this step."""
        others = dict(settings)
        own = {name: others.pop(name) for name in self._own}
        rate = self._rate(weight_norm, grad_norm, others["lr"], others["wd"], others["rescale_grad"], **own)
        return others | {"lr": rate}


def _lars_rate(
    weight_norm: Tensor,
    grad_norm: Tensor,
    lr: Any,
    wd: Any,
    rescale_grad: float,
    *,
    eta: float,
    eps: float,
    adapts: int,
) -> Tensor:
    """A weight for which `adapts` is 0 keeps its rate."""
    lr, wd, adapts = beside(weight_norm, lr, wd, adapts)
    trust = (weight_norm * eta).div_((weight_norm * wd).add_(grad_norm, alpha=rescale_grad).add_(eps))
    is_scaled = weight_norm.minimum(grad_norm).mul_(adapts).gt(0)
    return trust.masked_fill_(is_scaled.logical_not_(), 1).mul_(lr)


def _large_batch_rate(
    weight_norm: Tensor, grad_norm: Tensor, lr: Any, wd: Any, rescale_grad: float, *, batch_scale: float
) -> Tensor:
    """The gradient is a sum of `batch_scale` terms. The norm that counts is their mean's, before it is rescaled."""
    lr, wd = beside(weight_norm, lr, wd)
    of_weight = weight_norm * weight_norm
    total = (of_weight * wd).addcmul_(grad_norm, grad_norm, value=batch_scale**-2).add_(1e-18)
    return of_weight.div_(total).sqrt_().clamp_(0.01, 100).mul_(lr)


lars_update = TrustStep("_lars_update", sgd_update, _lars_rate)
lars_mom_update = TrustStep("_lars_mom_update", sgd_mom_update, _lars_rate)
large_batch_update = TrustStep("_large_batch_update", sgd_update, _large_batch_rate)
large_batch_mom_update = TrustStep("_large_batch_mom_update", sgd_mom_update, _large_batch_rate)
TRUST_STEPS = lars_update, lars_mom_update, large_batch_update, large_batch_mom_update
