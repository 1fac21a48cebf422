"""Optimizer steps. Each returns the new weight and updates its state in place; callers pass `out=weight`."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from relight._core import dtypes
from relight._core.call import numbered_outputs
from relight._core.errors import ArgumentError, UnsupportedError
from relight._core.operator import Op, op
from relight._core.specs import Slot, all_same_shape, same_dtype, same_shape

_STEP = {"no_gradient": True, "widen": "always"}


def _clipped(grad: Tensor, bound: float) -> Tensor:
    return grad.clamp_(-bound, bound) if bound >= 0 else grad


def _sgd(
    weight: Tensor,
    grad: Tensor,
    mom: Tensor | None,
    weight32: Tensor | None,
    settings: tuple[float, float, float, float, float],
    into: Tensor | None,
) -> Tensor:
    lr, wd, momentum, rescale_grad, clip_gradient = settings
    if weight32 is not None:
        weight = into = weight32
    step = _clipped(grad.to(weight.dtype) * rescale_grad, clip_gradient).add_(weight, alpha=wd).mul_(-lr)
    if mom is not None:
        step = mom.mul_(momentum).add_(step)
    updated = torch.add(weight, step, out=into)
    return updated if weight32 is None else updated.clone()


def _mixed_dtype(weight: Slot, grad: Slot, out: Slot, inputs: Sequence[Slot]) -> None:
    same_dtype(weight, grad, out)
    for state in inputs[2:]:
        state.has_dtype(dtypes.float32)


@op("sgd_update", **_STEP)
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
    return _sgd(weight, grad, None, None, (lr, wd, 0.0, rescale_grad, clip_gradient), into)


@op("sgd_mom_update", state=["mom"], **_STEP)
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
    return _sgd(weight, grad, mom, None, (lr, wd, momentum, rescale_grad, clip_gradient), into)


@op("mp_sgd_update", dtype=_mixed_dtype, state=["weight32"], **_STEP)
def mp_sgd_update(
    weight: Tensor,
    grad: Tensor,
    weight32: Tensor,
    *,
    lr: float,
    wd: float = 0.0,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
    lazy_update: bool = True,
) -> Tensor:
    """Apply `sgd_update` to a float32 copy of the weight."""
    return _sgd(weight, grad, None, weight32, (lr, wd, 0.0, rescale_grad, clip_gradient), None)


@op("mp_sgd_mom_update", dtype=_mixed_dtype, state=["mom", "weight32"], **_STEP)
def mp_sgd_mom_update(
    weight: Tensor,
    grad: Tensor,
    mom: Tensor,
    weight32: Tensor,
    *,
    lr: float,
    momentum: float = 0.0,
    wd: float = 0.0,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
    lazy_update: bool = True,
) -> Tensor:
    """Apply `sgd_mom_update` to a float32 copy of the weight."""
    return _sgd(weight, grad, mom, weight32, (lr, wd, momentum, rescale_grad, clip_gradient), None)


class _Group(NamedTuple):
    """What follows each weight and its gradient in the inputs of a multi-tensor step."""

    has_momentum: bool
    has_float32_copy: bool

    @property
    def size(self) -> int:
        return 2 + self.has_momentum + self.has_float32_copy

    def slots(self, data: list[Slot], outs: list[Slot]) -> list[tuple[list[Slot], Slot]]:
        if len(data) != self.size * len(outs):
            raise ArgumentError(f"{len(outs)} weights need {self.size * len(outs)} inputs, but got {len(data)}.")
        return [(data[at * self.size : (at + 1) * self.size], out) for at, out in enumerate(outs)]

    def shape(self, data: list[Slot], outs: list[Slot], lrs: Sequence[float], wds: Sequence[float]) -> None:
        if not len(lrs) == len(wds) == len(outs):
            raise ArgumentError(f"there are {len(outs)} weights, but {len(lrs)} lrs and {len(wds)} wds.")
        for inputs, out in self.slots(data, outs):
            same_shape(*inputs, out)

    def dtype(self, data: list[Slot], outs: list[Slot]) -> None:
        for inputs, out in self.slots(data, outs):
            if self.has_float32_copy:
                _mixed_dtype(inputs[0], inputs[1], out, inputs)
            else:
                same_dtype(*inputs, out)

    def state(self, num_weights: int) -> list[int]:
        return [position for position in range(num_weights * self.size) if position % self.size >= 2]


def _multi_sgd(name: str, group: _Group) -> Op:
    def kernel(
        *data: Tensor,
        lrs: tuple[float, ...],
        wds: tuple[float, ...],
        momentum: float = 0.0,
        rescale_grad: float = 1.0,
        clip_gradient: float = -1.0,
        num_weights: int = 1,
        into: Sequence[Tensor] | None = None,
    ) -> list[Tensor]:
        updated = []
        for at, (lr, wd) in enumerate(zip(lrs, wds, strict=True)):
            weight, grad, *state = data[at * group.size : (at + 1) * group.size]
            mom, weight32 = state[0] if group.has_momentum else None, state[-1] if group.has_float32_copy else None
            settings = lr, wd, momentum, rescale_grad, clip_gradient
            updated.append(_sgd(weight, grad, mom, weight32, settings, into[at] if into else None))
        return updated

    defined = Op(
        name,
        kernel,
        doc=f"Apply `{name.removeprefix('multi_')}` to many weights, each followed by its gradient and state.",
        shape=group.shape,
        dtype=group.dtype,
        outputs=lambda num_weights: numbered_outputs(num_weights),
        state=group.state,
        no_gradient=True,
        widen="always",
    )
    if not group.has_momentum:
        del defined.attributes["momentum"]
    return defined


multi_sgd_update = _multi_sgd("multi_sgd_update", _Group(has_momentum=False, has_float32_copy=False))
multi_sgd_mom_update = _multi_sgd("multi_sgd_mom_update", _Group(has_momentum=True, has_float32_copy=False))
_multi_sgd("multi_mp_sgd_update", _Group(has_momentum=False, has_float32_copy=True))
_multi_sgd("multi_mp_sgd_mom_update", _Group(has_momentum=True, has_float32_copy=True))


@op("adam_update", state=["mean", "var"], **_STEP)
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
    grad = _clipped((grad * rescale_grad).add_(weight, alpha=wd), clip_gradient)
    # Half-precision moments are used before they are rounded, since a small square would vanish.
    first, second = mean.to(grad.dtype), var.to(grad.dtype)
    mean.copy_(first.lerp_(grad, 1 - beta1))
    var.copy_(second.mul_(beta2).addcmul_(grad, grad, value=1 - beta2))
    return torch.addcdiv(weight, first, second.sqrt().add_(epsilon), value=-lr, out=into)


@op("ftrl_update", state=["z", "n"], **_STEP)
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
    grad = _clipped(grad * rescale_grad, clip_gradient)
    linear, squares = z.to(grad.dtype), n.to(grad.dtype)
    before = squares.sqrt()
    after = squares.addcmul_(grad, grad).sqrt()
    z.copy_(linear.add_(grad - (after - before) * weight / lr))
    n.copy_(squares)
    return torch.where(linear.abs() <= lamda1, 0, (linear.sign() * lamda1 - linear) / ((beta + after) / lr + wd))


def _adagrad_shape(inputs: list[Slot], outs: list[Slot], wd: float) -> None:
    if wd:
        raise UnsupportedError(f"sparse AdaGrad has no weight decay, but wd is {wd}.")
    all_same_shape(inputs, outs)


@op("_sparse_adagrad_update", shape=_adagrad_shape, state=["history"], **_STEP)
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
    grad = _clipped(grad * rescale_grad, clip_gradient)
    squares = history.to(grad.dtype).addcmul_(grad, grad)
    history.copy_(squares)
    return torch.addcdiv(weight, grad, (squares + epsilon).sqrt_(), value=-lr, out=into)
