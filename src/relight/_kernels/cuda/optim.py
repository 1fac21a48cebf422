"""SGD and Adam on a GPU through PyTorch's fused kernels, which make one pass where the formulas make several."""

from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor

from relight._core.types.specs import Spec
from relight._ops.optim.adaptive_updates import adam_update, penalized
from relight._ops.optim.formulas import Formula, Updates
from relight._ops.optim.tensor_lists import TensorList
from relight._ops.optim.updates import sgd_update

#: A call has one learning rate and one decay. With more pairs of those than this, the formula takes fewer calls.
_MAX_PAIRS = 4
#: After so many steps PyTorch's Adam no longer corrects for bias, which our caller has done already.
_ENDLESS = 1e30


def _sgd(formula: Formula, weight: Any, grad: Any, **settings: Any) -> None:
    """This is without momentum. PyTorch's velocity, unlike MXNet's, does not hold the learning rate."""
    rescale = settings["rescale_grad"]
    parts = _by_rates(settings, weight, grad) if settings["clip_gradient"] < 0 and rescale else None
    if parts is None:
        return formula(weight, grad, **settings)
    fixed: dict[str, Any] = {"momentum": 0, "dampening": 0, "nesterov": False, "maximize": False}
    for lr, wd, weights, grads in parts:
        torch._fused_sgd_(weights, grads, [], weight_decay=wd / rescale, lr=lr * rescale, is_first_step=False, **fixed)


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


sgd_update.faster_for_many(when=_on_gpu)(partial(_run, _sgd, sgd_update.formula))
adam_update.faster_for_many(when=_on_gpu)(partial(_run, _adam, adam_update.formula))
