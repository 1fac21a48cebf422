"""Optimizer steps that follow the gradient, its momentum or its sign. `update_op.py` says what all steps share."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from relight._core.types import dtypes
from relight._core.types.errors import ArgumentError
from relight._core.types.specs import Slot, Spec, same_dtype
from relight._ops.optim.tensor_lists import empty_like
from relight._ops.optim.update_op import add_decay, clipped, for_many, step, with_master
from relight._ops.random.sampling import Source


def _descent(weight: Tensor, grad: Tensor, wd: float, rescale_grad: float, clip_gradient: float) -> Tensor:
    """Here the decay is added after clipping."""
    return add_decay(clipped(grad * rescale_grad, clip_gradient), weight, wd)


def _descend(
    target: Tensor, weight: Tensor, grad: Tensor, lr: Any, wd: float, rescale_grad: float, clip_gradient: float
) -> Tensor:
    """Subtract `lr` times the descent from `target`, which may be the weight."""
    if clip_gradient >= 0 or isinstance(lr, Tensor):
        return target.sub_(_descent(weight, grad, wd, rescale_grad, clip_gradient).mul_(lr))
    return add_decay(target, weight, -lr * wd).add_(grad, alpha=-lr * rescale_grad)  # This needs no temporary.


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
) -> None:
    """Return `weight - lr * (clip(rescale_grad * grad) + wd * weight)`. `lazy_update` concerns sparse gradients."""
    _descend(weight, weight, grad, lr, wd, rescale_grad, clip_gradient)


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
) -> None:
    """Add SGD's step to `momentum * mom`, and return `weight + mom`."""
    weight.add_(_descend(mom.mul_(momentum), weight, grad, lr, wd, rescale_grad, clip_gradient))


mp_sgd_update = with_master("mp_sgd_update", sgd_update)
mp_sgd_mom_update = with_master("mp_sgd_mom_update", sgd_mom_update)

_RATES = {"lrs": "lr", "wds": "wd"}
for _single in sgd_update, sgd_mom_update, mp_sgd_update, mp_sgd_mom_update:
    for_many(f"multi_{_single.name}", _single, _RATES)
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
) -> None:
    """Add SGD's step to `momentum * mom`, and return the weight moved by that step and `momentum * mom` again.

    The decay that stays in `mom` is that of the new weight.
    """
    move = clipped(grad * rescale_grad, clip_gradient).mul_(-lr)
    mom.mul_(momentum).add_(move)
    weight.add_(add_decay(move.add_(mom, alpha=momentum), weight, -(1 + momentum) * lr * wd))
    add_decay(mom, weight, -lr * wd)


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
) -> None:
    """Return `weight - lr * (sign(grad) + wd * weight)`."""
    signs = clipped(grad * rescale_grad, clip_gradient).sign_()
    weight.sub_(add_decay(signs, weight, wd), alpha=lr)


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
) -> None:
    """Keep the running mean of `-(grad + wd * weight)` in `mom`.

    Return `weight + lr * (sign(mom) - wd_lh * weight)`.
    """
    mom.mul_(momentum).sub_(_descent(weight, grad, wd, rescale_grad, clip_gradient), alpha=1 - momentum)
    weight.add_(add_decay(mom.sign(), weight, -wd_lh), alpha=lr)


def _compensated(
    weight: Tensor, grad: Tensor, previous: Tensor, lamda: float, wd: float, rescale_grad: float, clip_gradient: float
) -> Tensor:
    """Return the descent for a late gradient, corrected for how the weight has moved since `previous`."""
    grad = clipped(grad * rescale_grad, clip_gradient)
    grad.addcmul_((weight - previous).mul_(grad), grad, value=lamda)
    previous.copy_(weight)
    return add_decay(grad, weight, wd)


@step("_dcasgd_update", internal=True)
def dcasgd_update(
    weight: Tensor,
    grad: Tensor,
    previous: Tensor,
    *,
    lr: float,
    lamda: float,
    wd: float,
    rescale_grad: float,
    clip_gradient: float,
) -> None:
    """Take SGD's step along a delay-compensated gradient."""
    weight.sub_(_compensated(weight, grad, previous, lamda, wd, rescale_grad, clip_gradient), alpha=lr)


@step("_dcasgd_mom_update", internal=True)
def dcasgd_mom_update(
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
) -> None:
    """Take a momentum step along a delay-compensated gradient."""
    descent = _compensated(weight, grad, previous, lamda, wd, rescale_grad, clip_gradient)
    weight.add_(mom.mul_(momentum).sub_(descent, alpha=lr))


@step("_sgld_update", internal=True)
def sgld_update(
    weight: Tensor,
    grad: Tensor,
    *,
    lr: float,
    wd: float,
    rescale_grad: float,
    clip_gradient: float,
    generator: torch.Generator,
) -> None:
    """Take half of SGD's step, and add normal noise of variance `lr`."""
    if np.any(lr < 0):
        raise ArgumentError(f"lr is the variance of the noise, so it must not be negative, but is {np.min(lr)}.")
    _descend(weight, weight, grad, lr / 2, wd, rescale_grad, clip_gradient)
    if isinstance(weight, Tensor) and weight.is_cpu:  # A seed gives the noise that `nd.random.normal` would draw.
        noise = Source(Spec(tuple(weight.shape), dtypes.BY_TORCH[weight.dtype]), generator).normal()
    else:
        noise = empty_like(weight).normal_(generator=generator)
    weight.add_(noise, alpha=lr**0.5)


@step("_accumulate_gradient", internal=True)
def accumulate_gradient(weight: Tensor, grad: Tensor, total: Tensor) -> None:
    """Add the gradient to `total`, and leave the weight as it is."""
    total.add_(grad)


def _any_state_dtype(weight: Slot, grad: Slot, out: Slot) -> None:
    same_dtype(weight, grad, out)


@step("_ascent_update", dtype=_any_state_dtype, internal=True)
def ascent_update(weight: Tensor, grad: Tensor, copy: Tensor, *, rescale_grad: float) -> None:
    """Add the rescaled gradient to the weight, and keep a copy of the result."""
    copy.copy_(weight.add_(grad, alpha=rescale_grad))
