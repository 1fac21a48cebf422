"""Optimizer steps that follow the gradient, its momentum or its sign. `_steps.py` says what all steps share."""

import torch
from torch import Tensor

from relight._ops._steps import clipped, for_many, step, with_master


def _descent(weight: Tensor, grad: Tensor, wd: float, rescale_grad: float, clip_gradient: float) -> Tensor:
    """Here the decay is added after clipping."""
    return clipped(grad * rescale_grad, clip_gradient).add_(weight, alpha=wd)


@step("sgd_update")
def sgd_update(
    weight: Tensor,
    grad: Tensor,
    *,
    lr: float,
    wd: float = 0.0,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
    lazy_update: bool = True,
    into: Tensor | None = None,
) -> Tensor:
    """Return `weight - lr * (clip(rescale_grad * grad) + wd * weight)`. `lazy_update` concerns sparse gradients."""
    return torch.add(weight, _descent(weight, grad, wd, rescale_grad, clip_gradient).mul_(-lr), out=into)


@step("sgd_mom_update")
def sgd_mom_update(
    weight: Tensor,
    grad: Tensor,
    mom: Tensor,
    *,
    lr: float,
    momentum: float = 0.0,
    wd: float = 0.0,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
    lazy_update: bool = True,
    into: Tensor | None = None,
) -> Tensor:
    """Add SGD's step to `momentum * mom`, and return `weight + mom`."""
    mom.mul_(momentum).add_(_descent(weight, grad, wd, rescale_grad, clip_gradient).mul_(-lr))
    return torch.add(weight, mom, out=into)


mp_sgd_update = with_master("mp_sgd_update", sgd_update)
mp_sgd_mom_update = with_master("mp_sgd_mom_update", sgd_mom_update)

_RATES = {"lrs": "lr", "wds": "wd"}
multi_sgd_update = for_many("multi_sgd_update", sgd_update, _RATES)
multi_sgd_mom_update = for_many("multi_sgd_mom_update", sgd_mom_update, _RATES)
for _single in mp_sgd_update, mp_sgd_mom_update:
    for_many(f"multi_{_single.name}", _single, _RATES)
for _single in sgd_update, sgd_mom_update, mp_sgd_update, mp_sgd_mom_update:
    for_many(f"preloaded_multi_{_single.name}", _single, _RATES, preloaded=True)


@step("nag_mom_update")
def nag_mom_update(
    weight: Tensor,
    grad: Tensor,
    mom: Tensor,
    *,
    lr: float,
    momentum: float = 0.0,
    wd: float = 0.0,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
    into: Tensor | None = None,
) -> Tensor:
    """Add SGD's step to `momentum * mom`, and return the weight moved by that step and `momentum * mom` again.

    The decay that stays in `mom` is that of the new weight.
    """
    move = clipped(grad * rescale_grad, clip_gradient).mul_(-lr)
    mom.mul_(momentum).add_(move)
    move.add_(mom, alpha=momentum).sub_(weight, alpha=(1 + momentum) * lr * wd)
    updated = torch.add(weight, move, out=into)
    mom.sub_(updated, alpha=lr * wd)
    return updated


with_master("mp_nag_mom_update", nag_mom_update)


@step("signsgd_update")
def signsgd_update(
    weight: Tensor,
    grad: Tensor,
    *,
    lr: float,
    wd: float = 0.0,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
    into: Tensor | None = None,
) -> Tensor:
    """Return `weight - lr * (sign(grad) + wd * weight)`."""
    signs = clipped(grad * rescale_grad, clip_gradient).sign_()
    return torch.add(weight, signs.add_(weight, alpha=wd), alpha=-lr, out=into)


@step("signum_update")
def signum_update(
    weight: Tensor,
    grad: Tensor,
    mom: Tensor,
    *,
    lr: float,
    momentum: float = 0.0,
    wd: float = 0.0,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
    wd_lh: float = 0.0,
    into: Tensor | None = None,
) -> Tensor:
    """Keep the running mean of `-(grad + wd * weight)` in `mom`.

    Return `weight + lr * (sign(mom) - wd_lh * weight)`.
    """
    mom.mul_(momentum).sub_(_descent(weight, grad, wd, rescale_grad, clip_gradient), alpha=1 - momentum)
    return torch.add(weight, mom.sign().sub_(weight, alpha=wd_lh), alpha=lr, out=into)


@step("_dcasgd_update", internal=True)
def dcasgd_update(
    weight: Tensor,
    grad: Tensor,
    previous: Tensor,
    mom: Tensor,
    *,
    lr: float,
    momentum: float,
    lamda: float,
    wd: float,
    rescale_grad: float,
    clip_gradient: float,
) -> Tensor:
    """Take a momentum step along a late gradient, corrected for how the weight has moved since `previous`."""
    grad = clipped(grad * rescale_grad, clip_gradient)
    corrected = grad.addcmul(grad.square(), weight - previous, value=lamda).add_(weight, alpha=wd)
    previous.copy_(weight)
    return weight + mom.mul_(momentum).sub_(corrected, alpha=lr)
