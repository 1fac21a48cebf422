"""SGD and Adam on a GPU through PyTorch's fused kernels, which make one pass where the formulas make several."""

from functools import cache, partial
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor

from relight._core.specs import Spec
from relight._ops._formulas import Formula, Updates
from relight._ops._tensor_lists import TensorList
from relight._ops.adaptive_updates import adam_update, penalized
from relight._ops.updates import sgd_mom_update, sgd_update

#: A call has one learning rate and one decay. With more pairs of those than this, the formula takes fewer calls.
_MAX_PAIRS = 4
#: The rate reaches the momentum kernel as `1 + rate`, in a double. A smaller one would lose float32's precision.
_LEAST_RATE = 2.0**-32
#: After so many steps PyTorch's Adam no longer corrects for bias, which our caller has done already.
_ENDLESS = 1e30


def _sgd(formula: Formula, weight: Any, grad: Any, *mom: Any, **settings: Any) -> None:
    rescale, momentum = settings["rescale_grad"], settings.get("momentum", 0.0)
    parts = _by_rates(settings, weight, grad, *mom) if settings["clip_gradient"] < 0 and rescale else None
    if parts and mom and not (momentum > 0 and all(abs(lr * rescale) >= _LEAST_RATE or not lr for lr, *_ in parts)):
        parts = None
    if parts is None:
        return formula(weight, grad, *mom, **settings)
    for lr, wd, weights, grads, *moms in parts:
        _fused_sgd(weights, grads, moms[0] if moms else [], lr * rescale, wd / rescale, momentum)


def _fused_sgd(weights: Any, grads: Any, moms: Any, rate: float, decay: float, momentum: float) -> None:
    # PyTorch computes `mom = momentum * mom + (1 - dampening) * (grad + decay * weight); weight -= lr * mom`.
    # Our velocity holds the rate, so that goes into the dampening.
    lr, dampening = (-1.0, 1 + rate) if moms else (rate, 0.0)
    flags: dict[str, Any] = {"nesterov": False, "maximize": False, "is_first_step": False}
    torch._fused_sgd_(weights, grads, moms, weight_decay=decay, momentum=momentum, lr=lr, dampening=dampening, **flags)


def _adam(formula: Formula, weight: Any, grad: Any, mean: Any, var: Any, **settings: Any) -> None:
    rescale, clip, betas = settings["rescale_grad"], settings["clip_gradient"], (settings["beta1"], settings["beta2"])
    if _by_rates(settings, weight) is None or not all(0 <= beta < 1 - 1e-6 for beta in betas):
        return formula(weight, grad, mean, var, **settings)
    if clip >= 0:
        grad = penalized(weight, grad, settings["wd"], rescale, clip)
        settings["wd"] = 0.0
    elif rescale != 1:
        grad = grad * rescale
    endless = weight.parts[0].new_full((), _ENDLESS, dtype=torch.float32)
    fixed = {"beta1": betas[0], "beta2": betas[1], "eps": settings["epsilon"], "amsgrad": False, "maximize": False}
    for lr, wd, weights, grads, means, variances in _by_rates(settings, weight, grad, mean, var) or ():
        steps = [endless] * len(weights)
        torch._fused_adam_(weights, grads, means, variances, [], steps, lr=lr, weight_decay=wd, **fixed)


def _by_rates(settings: dict[str, Any], *lists: Any) -> list[tuple[Any, ...]] | None:
    """Return each pair of a rate and a decay with the tensors that have it, or None if that does not serve."""
    lr, wd = settings["lr"], settings["wd"]
    varying = {name for name, value in settings.items() if isinstance(value, np.ndarray | Tensor)}
    if not isinstance(lists[0], TensorList) or varying - {"lr", "wd"} or Tensor in (type(lr), type(wd)):
        return None
    if not varying:
        return [(lr, wd, *[each.parts for each in lists])]
    lr, wd = np.broadcast_arrays(lr, wd)
    pairs = set(zip(lr.tolist(), wd.tolist(), strict=True))
    if len(pairs) > _MAX_PAIRS or np.isnan(lr + wd).any():
        return None
    return [(rate, decay, *[each[(lr == rate) & (wd == decay)].parts for each in lists]) for rate, decay in pairs]


def _run(fused: Formula, formula: Formula, updates: Updates) -> None:
    # The fused kernels refuse other layouts, which only a graph makes.
    updates.apply(partial(fused, formula) if all(map(Tensor.is_contiguous, chain(*updates.columns))) else formula)


def _on_gpu(outs: list[Spec]) -> bool:
    return outs[0].device.is_gpu and all(spec.size for spec in outs)


def _takes_small_rates(outs: list[Spec]) -> bool:
    return _on_gpu(outs) and _keeps_dampening_exact(outs[0].device.to_torch())


@cache
def _keeps_dampening_exact(device: torch.device) -> bool:
    """Whether the kernel subtracts the dampening from 1 before it rounds. PyTorch does not promise it, so try once."""
    weight, grad, mom = (torch.full((1,), value, dtype=torch.float32, device=device) for value in (0, 1, 0))
    _fused_sgd([weight], [grad], [mom], _LEAST_RATE, 0.0, 0.5)
    return weight.item() == -_LEAST_RATE


sgd_update.faster_for_many(when=_on_gpu)(partial(_run, _sgd, sgd_update.formula))
sgd_mom_update.faster_for_many(when=_takes_small_rates)(partial(_run, _sgd, sgd_mom_update.formula))
adam_update.faster_for_many(when=_on_gpu)(partial(_run, _adam, adam_update.formula))
