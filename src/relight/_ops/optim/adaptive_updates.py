"""Optimizer steps that give each element a rate of its own, from the history of its gradient."""

import math
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from relight._core.types.devices import tensor_beside
from relight._core.types.errors import ArgumentError, ShapeError, UnsupportedError
from relight._core.types.specs import Slot, same_shape
from relight._ops.optim.tensor_lists import along_rows, row_means
from relight._ops.optim.update_op import UpdateOp, add_decay, clipped, for_many, step, with_master


def penalized(weight: Tensor, grad: Tensor, wd: float, rescale_grad: float, clip_gradient: float) -> Tensor:
    """Here the decay is added before clipping."""
    return clipped(add_decay(grad * rescale_grad, weight, wd), clip_gradient)


def _track_squares(var: Tensor, grad: Tensor, decay: float) -> Tensor:
    return var.mul_(decay).addcmul_(grad, grad, value=1 - decay)


def track_moments(mean: Tensor, var: Tensor, grad: Tensor, beta1: float, beta2: float) -> None:
    """Update the running means of a gradient and of its square."""
    mean.lerp_(grad, 1 - beta1)
    _track_squares(var, grad, beta2)


def share_seen(decay: float, t: int) -> float:
    """Return the total weight of `t` terms in a running mean that started at 0. Dividing by it removes the bias."""
    first = t.min() if isinstance(t, np.ndarray) else t
    if first < 1 or decay == 1:
        raise ArgumentError(f"bias correction needs a step count from 1 and a beta below 1, not {first:g} and {decay}.")
    return 1 - decay**t


@step("adam_update")
def adam_update(
    weight: Tensor,
    grad: Tensor,
    mean: Tensor,
    var: Tensor,
    *,
    lr: float,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    wd: float = 0.0,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
    lazy_update: bool = True,
) -> None:
    """Update Adam's moments and return `weight - lr * mean / (sqrt(var) + epsilon)`. The caller corrects for bias."""
    track_moments(mean, var, penalized(weight, grad, wd, rescale_grad, clip_gradient), beta1, beta2)
    weight.addcdiv_(mean, var.sqrt().add_(epsilon), value=-lr)


def _unless(skipped: Tensor | None, dtype: torch.dtype, number: Any, otherwise: float) -> Any:
    """Return a number, or `otherwise` if a flag on a GPU turns out to be set."""
    if skipped is None:
        return number
    if isinstance(number, np.ndarray):
        return tensor_beside(skipped, number, dtype).masked_fill_(skipped, otherwise)
    return skipped.new_full((), number, dtype=dtype).masked_fill_(skipped, otherwise)


@step("_adamw_update")
def adamw_update(
    weight: Tensor,
    grad: Tensor,
    mean: Tensor,
    var: Tensor,
    rescale_grad: Tensor,
    *,
    lr: float,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    wd: float = 0.0,
    eta: float,
    clip_gradient: float = -1.0,
) -> None:
    """Update Adam's moments and return `weight - eta * (lr * mean / (sqrt(var) + epsilon) + wd * weight)`.

    If `rescale_grad` is 0, infinite or NaN, nothing changes: that is how loss scaling skips a step.
    """
    if rescale_grad.is_cuda:  # The host would wait to read it, so a skipped step is one whose terms change nothing.
        skipped = (rescale_grad / rescale_grad).isnan()
        grad = (grad * rescale_grad).masked_fill_(skipped, 0)
    elif (scale := rescale_grad.item()) and math.isfinite(scale):
        skipped, grad = None, grad * scale
    else:
        return
    clipped(grad, clip_gradient)
    unless_skipped = partial(_unless, skipped, weight.dtype)
    mean.mul_(unless_skipped(beta1, 1)).add_(grad, alpha=1 - beta1)
    var.mul_(unless_skipped(beta2, 1)).addcmul_(grad, grad, value=1 - beta2)
    if np.any(wd):
        weight.mul_(unless_skipped(1 - eta * wd, 1))
    weight.addcdiv_(mean, var.sqrt().add_(unless_skipped(epsilon, math.inf)), value=-eta * lr)


for _single in adamw_update, with_master("_mp_adamw_update", adamw_update):
    for_many(f"_multi{_single.name}", _single, {"lrs": "lr", "wds": "wd", "etas": "eta"})


@step("_adamax_update", internal=True)
def adamax_update(
    weight: Tensor,
    grad: Tensor,
    mean: Tensor,
    peak: Tensor,
    *,
    lr: float,
    beta1: float,
    beta2: float,
    t: int,
    wd: float,
    rescale_grad: float,
    clip_gradient: float,
) -> None:
    """Step along the gradient's running mean, divided by its fading largest magnitude."""
    grad = penalized(weight, grad, wd, rescale_grad, clip_gradient)
    mean.lerp_(grad, 1 - beta1)
    peak.mul_(beta2).clamp_min_(grad.abs_())
    # An element that has never had a gradient stays where it is.
    weight.sub_((mean / peak).masked_fill_(peak.eq(0), 0), alpha=lr / share_seen(beta1, t))


@step("_nadam_update", internal=True)
def nadam_update(
    weight: Tensor,
    grad: Tensor,
    mean: Tensor,
    var: Tensor,
    *,
    lr: float,
    beta1: float,
    beta2: float,
    epsilon: float,
    t: int,
    of_grad: float,
    of_mean: float,
    wd: float,
    rescale_grad: float,
    clip_gradient: float,
) -> None:
    """Take Adam's step, along `of_grad * grad + of_mean * mean`."""
    grad = penalized(weight, grad, wd, rescale_grad, clip_gradient)
    track_moments(mean, var, grad, beta1, beta2)
    spread = (var / share_seen(beta2, t)).sqrt_().add_(epsilon)
    weight.addcdiv_(grad.mul_(of_grad).add_(mean, alpha=of_mean), spread, value=-lr)


@step("rmsprop_update")
def rmsprop_update(
    weight: Tensor,
    grad: Tensor,
    n: Tensor,
    *,
    lr: float,
    gamma1: float = 0.95,
    epsilon: float = 1e-8,
    wd: float = 0.0,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
    clip_weights: float = -1.0,
) -> None:
    """Update `n`, the running mean of the gradient's square, and return `weight - lr * grad / sqrt(n + epsilon)`."""
    grad = penalized(weight, grad, wd, rescale_grad, clip_gradient)
    spread = (_track_squares(n, grad, gamma1) + epsilon).sqrt_()
    clipped(weight.addcdiv_(grad, spread, value=-lr), clip_weights)


@step("rmspropalex_update")
def rmspropalex_update(
    weight: Tensor,
    grad: Tensor,
    n: Tensor,
    g: Tensor,
    delta: Tensor,
    *,
    lr: float,
    gamma1: float = 0.95,
    gamma2: float = 0.9,
    epsilon: float = 1e-8,
    wd: float = 0.0,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
    clip_weights: float = -1.0,
) -> None:
    """Take Graves's form of RMSProp's step: divided by the gradient's deviation, and with momentum `gamma2`."""
    grad = penalized(weight, grad, wd, rescale_grad, clip_gradient)
    track_moments(g, n, grad, gamma1, gamma1)
    # Under a steady gradient, rounding can take the variance below 0.
    spread = n.clone().addcmul_(g, g, value=-1).clamp_min_(0).add_(epsilon).sqrt_()
    delta.mul_(gamma2).addcdiv_(grad, spread, value=-lr)
    clipped(weight.add_(delta), clip_weights)


@step("_adadelta_update", internal=True)
def adadelta_update(
    weight: Tensor,
    grad: Tensor,
    grad_squares: Tensor,
    move_squares: Tensor,
    *,
    rho: float,
    epsilon: float,
    wd: float,
    rescale_grad: float,
    clip_gradient: float,
) -> None:
    """Step along the gradient, at the ratio between the sizes of recent steps and of recent gradients."""
    grad = clipped(grad * rescale_grad, clip_gradient)
    move = (move_squares + epsilon).div_(_track_squares(grad_squares, grad, rho) + epsilon).sqrt_().mul_(grad)
    _track_squares(move_squares, move, rho)
    weight.sub_(add_decay(move, weight, wd))


def _adagrad_shape(inputs: list[Slot], out: Slot, wd: float) -> None:
    if wd:
        raise UnsupportedError(f"sparse AdaGrad has no weight decay, but wd is {wd}.")
    same_shape(*inputs, out)


@step("_adagrad_update", internal=True)
def adagrad_update(
    weight: Tensor,
    grad: Tensor,
    history: Tensor,
    *,
    lr: float,
    epsilon: float = 1e-7,
    wd: float = 0.0,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
) -> None:
    """Add the gradient's square to `history`, and return `weight - lr * grad / sqrt(history + epsilon)`."""
    grad = clipped(grad * rescale_grad, clip_gradient)
    add_decay(weight, weight, -lr * wd).addcdiv_(grad, (history.addcmul_(grad, grad) + epsilon).sqrt_(), value=-lr)


sparse_adagrad_update = UpdateOp("_sparse_adagrad_update", adagrad_update.formula, shape=_adagrad_shape)


def _group_adagrad_shape(weight: Slot, grad: Slot, history: Slot, out: Slot) -> None:
    same_shape(weight, grad, out)
    if not weight.ndim:
        raise ShapeError("weight needs at least one axis.")
    history.has_shape(weight.shape[:1] + (1,) * (history.ndim - 1 if history.ranked else 1))


@step("_contrib_group_adagrad_update", shape=_group_adagrad_shape)
def group_adagrad_update(
    weight: Tensor,
    grad: Tensor,
    history: Tensor,
    *,
    lr: float,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
    epsilon: float = 1e-5,
) -> None:
    """Take AdaGrad's step with one `history` for each row, which grows by the mean of that row's squares."""
    grad = clipped(grad * rescale_grad, clip_gradient)
    history.add_(row_means(grad * grad, history))
    weight.addcdiv_(grad, along_rows((history + epsilon).sqrt_(), grad), value=-lr)


@step("ftrl_update")
def ftrl_update(
    weight: Tensor,
    grad: Tensor,
    z: Tensor,
    n: Tensor,
    *,
    lr: float,
    lamda1: float = 0.01,
    beta: float = 1.0,
    wd: float = 0.0,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
) -> None:
    """Update the sums of FTRL-Proximal, and return the weight that they imply. It is zero where `|z| <= lamda1`."""
    grad = clipped(grad * rescale_grad, clip_gradient)
    before = n.sqrt()
    after = n.addcmul_(grad, grad).sqrt()
    z.add_(before.sub_(after).mul_(weight).div_(lr).add_(grad))
    excess = z.clone().clamp_(-lamda1, lamda1).sub_(z) if lamda1 >= 0 else z.sign().mul_(lamda1).sub_(z)
    is_within = excess.eq(0)
    weight.copy_(excess.div_(after.add_(beta).div_(lr).add_(wd)).masked_fill_(is_within, 0))


@step("ftml_update")
def ftml_update(
    weight: Tensor,
    grad: Tensor,
    d: Tensor,
    v: Tensor,
    z: Tensor,
    *,
    lr: float,
    beta1: float = 0.6,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    t: int,
    wd: float = 0.0,
    rescale_grad: float = 1.0,
    clip_grad: float = -1.0,
) -> None:
    """Update the sums of Follow the Moving Leader, for step `t`, and return the weight `-z / d` that they imply."""
    grad = penalized(weight, grad, wd, rescale_grad, clip_grad)
    spread = (_track_squares(v, grad, beta2) / share_seen(beta2, t)).sqrt_().add_(epsilon)
    # A weight stays at a rate of 0, which a warm-up asks for. The formula would leave NaN in its sums for ever.
    if not np.all(lr):
        if not np.any(lr):
            return
        moving: Any = lr != 0
        weight, grad, d, z, spread = (each[moving] for each in (weight, grad, d, z, spread))
        lr, t = (np.broadcast_to(each, moving.shape)[moving] for each in (lr, t))
    new_d = spread.mul_(share_seen(beta1, t) / lr)
    z.lerp_(grad, 1 - beta1).addcmul_(d.mul_(-beta1).add_(new_d), weight, value=-1)
    weight.copy_(z).div_(d.copy_(new_d)).neg_()
