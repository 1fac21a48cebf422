"""Optimizer steps that give each element a rate of its own, from the history of its gradient."""

import math

import torch
from torch import Tensor

from relight._core.errors import ArgumentError, ShapeError, UnsupportedError
from relight._core.specs import Slot, same_shape
from relight._ops._steps import clipped, for_many, step, with_master


def _penalized(weight: Tensor, grad: Tensor, wd: float, rescale_grad: float, clip_gradient: float) -> Tensor:
    """Here the decay is added before clipping."""
    return clipped((grad * rescale_grad).add_(weight, alpha=wd), clip_gradient)


def _track_squares(var: Tensor, grad: Tensor, decay: float) -> Tensor:
    return var.mul_(decay).addcmul_(grad, grad, value=1 - decay)


def track_moments(mean: Tensor, var: Tensor, grad: Tensor, beta1: float, beta2: float) -> None:
    """Update the running means of a gradient and of its square."""
    mean.lerp_(grad, 1 - beta1)
    _track_squares(var, grad, beta2)


def share_seen(decay: float, t: int) -> float:
    """Return the total weight of `t` terms in a running mean that started at 0. Dividing by it removes the bias."""
    if t < 1 or decay == 1:
        raise ArgumentError(f"bias correction needs a step count from 1 and a beta below 1, not {t} and {decay}.")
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
    into: Tensor | None = None,
) -> Tensor:
    """Update Adam's moments and return `weight - lr * mean / (sqrt(var) + epsilon)`. The caller corrects for bias."""
    track_moments(mean, var, _penalized(weight, grad, wd, rescale_grad, clip_gradient), beta1, beta2)
    return torch.addcdiv(weight, mean, var.sqrt().add_(epsilon), value=-lr, out=into)


# Adam's rates change at every step. As inputs they need no new plan.
multi_adam_update = for_many(
    "_multi_adam_update", adam_update, {"lrs": "lr", "wds": "wd"}, preloaded=True, internal=True, foreign_inputs=2
)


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
    into: Tensor | None = None,
) -> Tensor:
    """Update Adam's moments and return `weight - eta * (lr * mean / (sqrt(var) + epsilon) + wd * weight)`.

    If `rescale_grad` is 0, infinite or NaN, nothing changes: that is how loss scaling skips a step.
    """
    scale = rescale_grad.item()
    if not scale or not math.isfinite(scale):
        return weight.clone() if into is None else into.copy_(weight)
    track_moments(mean, var, clipped(grad * scale, clip_gradient), beta1, beta2)
    return torch.addcdiv(weight * (1 - eta * wd), mean, var.sqrt().add_(epsilon), value=-eta * lr, out=into)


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
) -> Tensor:
    """Step along the gradient's running mean, divided by its fading largest magnitude."""
    grad = _penalized(weight, grad, wd, rescale_grad, clip_gradient)
    mean.lerp_(grad, 1 - beta1)
    torch.maximum(peak.mul_(beta2), grad.abs_(), out=peak)
    # An element that has never had a gradient stays where it is.
    return weight.add(torch.where(peak == 0, 0, mean / peak), alpha=-lr / share_seen(beta1, t))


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
) -> Tensor:
    """Take Adam's step, along `of_grad * grad + of_mean * mean`."""
    grad = _penalized(weight, grad, wd, rescale_grad, clip_gradient)
    track_moments(mean, var, grad, beta1, beta2)
    spread = (var / share_seen(beta2, t)).sqrt_().add_(epsilon)
    return weight.addcdiv(grad.mul_(of_grad).add_(mean, alpha=of_mean), spread, value=-lr)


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
    into: Tensor | None = None,
) -> Tensor:
    """Update `n`, the running mean of the gradient's square, and return `weight - lr * grad / sqrt(n + epsilon)`."""
    grad = _penalized(weight, grad, wd, rescale_grad, clip_gradient)
    spread = (_track_squares(n, grad, gamma1) + epsilon).sqrt_()
    return clipped(torch.addcdiv(weight, grad, spread, value=-lr, out=into), clip_weights)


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
    into: Tensor | None = None,
) -> Tensor:
    """Take Graves's form of RMSProp's step: divided by the gradient's deviation, and with momentum `gamma2`."""
    grad = _penalized(weight, grad, wd, rescale_grad, clip_gradient)
    track_moments(g, n, grad, gamma1, gamma1)
    # Under a steady gradient, rounding can take the variance below 0.
    spread = n.addcmul(g, g, value=-1).clamp_(min=0).add_(epsilon).sqrt_()
    delta.mul_(gamma2).addcdiv_(grad, spread, value=-lr)
    return clipped(torch.add(weight, delta, out=into), clip_weights)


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
) -> Tensor:
    """Step along the gradient, at the ratio between the sizes of recent steps and of recent gradients."""
    grad = clipped(grad * rescale_grad, clip_gradient)
    move = (move_squares + epsilon).div_(_track_squares(grad_squares, grad, rho) + epsilon).sqrt_().mul_(grad)
    _track_squares(move_squares, move, rho)
    return weight - move.add_(weight, alpha=wd)


def _adagrad_shape(inputs: list[Slot], out: Slot, wd: float) -> None:
    if wd:
        raise UnsupportedError(f"sparse AdaGrad has no weight decay, but wd is {wd}.")
    same_shape(*inputs, out)


@step("_sparse_adagrad_update", shape=_adagrad_shape)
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
    into: Tensor | None = None,
) -> Tensor:
    """Add the gradient's square to `history`, and return `weight - lr * grad / sqrt(history + epsilon)`."""
    grad = clipped(grad * rescale_grad, clip_gradient)
    return torch.addcdiv(weight, grad, (history.addcmul_(grad, grad) + epsilon).sqrt_(), value=-lr, out=into)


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
    into: Tensor | None = None,
) -> Tensor:
    """Take AdaGrad's step with one `history` for each row, which grows by the mean of that row's squares."""
    grad = clipped(grad * rescale_grad, clip_gradient)
    history.add_(grad.square().unsqueeze(-1).flatten(1).mean(1).view(history.shape))
    spread = (history + epsilon).sqrt_().reshape(len(grad), *[1] * (grad.ndim - 1))
    return torch.addcdiv(weight, grad, spread, value=-lr, out=into)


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
) -> Tensor:
    """Update the sums of FTRL-Proximal, and return the weight that they imply. It is zero where `|z| <= lamda1`."""
    grad = clipped(grad * rescale_grad, clip_gradient)
    before = n.sqrt()
    after = n.addcmul_(grad, grad).sqrt()
    z.add_(grad - (after - before) * weight / lr)
    return torch.where(z.abs() <= lamda1, 0, (z.sign() * lamda1 - z) / ((beta + after) / lr + wd))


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
) -> Tensor:
    """Update the sums of Follow the Moving Leader, for step `t`, and return the weight `-z / d` that they imply."""
    grad = _penalized(weight, grad, wd, rescale_grad, clip_grad)
    spread = (_track_squares(v, grad, beta2) / share_seen(beta2, t)).sqrt_().add_(epsilon)
    if not lr:  # The limit, which a warm-up from 0 asks for. The formula would leave NaN in the sums for ever.
        return weight.clone()
    new_d = spread.mul_(share_seen(beta1, t) / lr)
    z.lerp_(grad, 1 - beta1).addcmul_(new_d.sub(d, alpha=beta1), weight, value=-1)
    return (z / d.copy_(new_d)).neg_()
