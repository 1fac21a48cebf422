"""SGD and Adam on a GPU. Each line is one launch for many weights, where the plain kernels make one for each."""

from collections.abc import Sequence

import torch
from torch import Tensor

from relight._core import registry
from relight._core.dtypes import float32, float64
from relight._core.specs import Spec
from relight._ops.adaptive_updates import multi_adam_update
from relight._ops.updates import multi_sgd_mom_update, multi_sgd_update

_Tensors = Sequence[Tensor]


def _is_dense_on_gpu(inputs: list[Spec]) -> bool:
    return inputs[0].device.is_gpu and all(spec.stype == "default" and spec.dtype.is_float for spec in inputs)


def _applies(inputs: list[Spec]) -> bool:
    """Half precision is left to the plain kernels, which widen it."""
    return _is_dense_on_gpu(inputs) and all(spec.dtype in (float32, float64) for spec in inputs)


def _clip(grads: _Tensors, bound: float) -> None:
    if bound >= 0:
        torch._foreach_clamp_min_(list(grads), -bound)
        torch._foreach_clamp_max_(list(grads), bound)


def _add_decay(grads: _Tensors, weights: _Tensors, wds: Sequence[float]) -> None:
    if any(wds):
        torch._foreach_add_(list(grads), torch._foreach_mul(list(weights), list(wds)))


def _destinations(weights: _Tensors, into: _Tensors | None) -> list[Tensor]:
    """Return the weights, in memory that may be changed."""
    is_offered = into is not None and all(target is weight for target, weight in zip(into, weights, strict=True))
    return list(weights) if is_offered else [weight.clone() for weight in weights]


def _descend(
    weights: list[Tensor],
    grads: _Tensors,
    moms: _Tensors,
    lrs: Sequence[float],
    wds: Sequence[float],
    momentum: float,
    rescale_grad: float,
    clip_gradient: float,
) -> None:
    steps = list(torch._foreach_mul(list(grads), rescale_grad))
    _clip(steps, clip_gradient)
    _add_decay(steps, weights, wds)
    torch._foreach_mul_(steps, [-lr for lr in lrs])
    if moms:
        torch._foreach_mul_(list(moms), momentum)
        torch._foreach_add_(list(moms), steps)
    torch._foreach_add_(weights, list(moms or steps))


@multi_sgd_update.faster(when=_applies)
@multi_sgd_mom_update.faster(when=_applies)
def _(
    *data: Tensor,
    lrs: tuple[float, ...],
    wds: tuple[float, ...],
    momentum: float = 0.0,
    rescale_grad: float,
    clip_gradient: float,
    into: _Tensors | None = None,
) -> _Tensors:
    stride = len(data) // len(lrs)
    weights, moms = _destinations(data[::stride], into), data[2::3] if stride == 3 else ()
    _descend(weights, data[1::stride], moms, lrs, wds, momentum, rescale_grad, clip_gradient)
    return weights


@registry.get("multi_mp_sgd_update").faster(when=_is_dense_on_gpu)
@registry.get("multi_mp_sgd_mom_update").faster(when=_is_dense_on_gpu)
def _(
    *data: Tensor,
    lrs: tuple[float, ...],
    wds: tuple[float, ...],
    momentum: float = 0.0,
    rescale_grad: float,
    clip_gradient: float,
) -> _Tensors:
    stride = len(data) // len(lrs)
    masters, moms = list(data[stride - 1 :: stride]), data[2::4] if stride == 4 else ()
    grads, weights = [torch.empty_like(each) for each in masters], [torch.empty_like(each) for each in data[::stride]]
    torch._foreach_copy_(grads, list(data[1::stride]))
    _descend(masters, grads, moms, lrs, wds, momentum, rescale_grad, clip_gradient)
    torch._foreach_copy_(weights, masters)
    return weights


@multi_adam_update.faster(when=_applies)
def _(
    *data: Tensor,
    beta1: float,
    beta2: float,
    epsilon: float,
    rescale_grad: float,
    clip_gradient: float,
    into: _Tensors | None = None,
) -> _Tensors:
    *arrays, lrs, wds = data
    weights, means, variances = _destinations(arrays[::4], into), arrays[2::4], arrays[3::4]
    grads = list(torch._foreach_mul(arrays[1::4], rescale_grad))
    _add_decay(grads, weights, wds.tolist())
    _clip(grads, clip_gradient)
    torch._foreach_lerp_(means, grads, 1 - beta1)
    torch._foreach_mul_(variances, beta2)
    torch._foreach_addcmul_(variances, grads, grads, 1 - beta2)
    spreads = torch._foreach_sqrt(variances)
    torch._foreach_add_(spreads, epsilon)
    torch._foreach_addcdiv_(weights, means, spreads, lrs.neg().tolist())
    return weights
