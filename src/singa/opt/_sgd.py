"""Stochastic gradient descent."""

from collections.abc import Sequence
from typing import Any

from relight._engine.operators import momentum_update, sgd_mom_update, sgd_update
from singa import tensor
from singa.opt._base import BatchedOptimizer, Update, take_step
from singa.opt._rates import DecayScheduler, Rate
from singa.tensor import Tensor

#: Below this learning rate, a velocity that is multiplied by it could underflow.
_LEAST_FOLDED_RATE = 1e-12


class SGD(BatchedOptimizer):
    """Stochastic gradient descent, with optional momentum.

    Call the optimizer on a loss to compute the gradients and update every parameter that the loss depends on. Each rate
    may be a number or a `DecayScheduler`.

    For a weight `w` with gradient `g`, a step is `g += weight_decay * w`, `b = momentum * b + (1 - dampening) * g` and
    `w -= lr * b`. Without momentum it subtracts `lr * g`.

    Args:
        lr: The learning rate.
        momentum: The share of the velocity `b` that each step keeps.
        dampening: The share of the gradient that is left out of the velocity.
        weight_decay: The factor of an L2 penalty.
        nesterov: Whether to subtract `lr * (g + momentum * b)` instead. It needs momentum, and no dampening.
        dtype: A hint. Each parameter keeps its own dtype.

    Example:
        >>> import numpy as np
        >>> from singa import autograd, opt, tensor
        >>> autograd.training = True
        >>> w = tensor.Tensor(data=np.array([3], np.float32), stores_grad=True)
        >>> opt.SGD(lr=0.25)(autograd.mul(w, w))
        >>> print(tensor.to_numpy(w))
        [1.5]
    """

    momentum, dampening, weight_decay = Rate("mom_value"), Rate("dam_value"), Rate("decay_value")
    _buffers = ("moments",)

    def __init__(
        self,
        lr: float | DecayScheduler = 0.1,
        momentum: float | DecayScheduler = 0,
        dampening: float | DecayScheduler = 0,
        weight_decay: float | DecayScheduler = 0,
        nesterov: bool = False,
        dtype: int = tensor.float32,
    ) -> None:
        super().__init__(lr, dtype)
        self.momentum, self.dampening, self.weight_decay, self.nesterov = momentum, dampening, weight_decay, nesterov
        if nesterov and (self._settings()["momentum"] <= 0 or self._settings()["dampening"]):
            raise ValueError("Nesterov's method needs momentum, and no dampening.")

    # The engine's one-pass update keeps `-lr * b` where SINGA keeps `b`. So each velocity is stored with the factor
    # that it holds, which is divided out only when someone asks to see it.

    @property
    def moments(self) -> dict[Any, Tensor]:
        """The velocity `b` of each parameter, by name."""
        for name in list(self._factors):
            self._unfold(name)
        return self._velocities

    @moments.setter
    def moments(self, velocities: dict[Any, Tensor]) -> None:
        self._velocities = velocities
        self._factors: dict[Any, float] = {}

    def _unfold(self, name: Any) -> None:
        if name in self._factors:
            self._velocities[name] /= self._factors.pop(name)

    def _update_all(self, updates: Sequence[Update], settings: dict[str, Any]) -> None:
        lr, momentum, dampening, wd = map(settings.__getitem__, ["lr", "momentum", "dampening", "weight_decay"])
        names, nesterov = [name for name, _, _ in updates], settings.get("nesterov", self.nesterov)
        # What a schedule may change at every step goes as a list, which needs no new plan.
        rates = {"lr": [lr] * len(names), "wd": [wd] * len(names)}
        if not (momentum or self.momentum.init_value):
            take_step(sgd_update, updates, [], **rates)
        elif nesterov or abs(lr) < _LEAST_FOLDED_RATE:
            for name in names:
                self._unfold(name)
            rates["momentum"] = [momentum] * len(names)
            take_step(momentum_update, updates, [self._velocities], dampening=dampening, nesterov=nesterov, **rates)
        else:
            rates["lr"] = [lr * (1 - dampening)] * len(names)
            rates["momentum"] = [momentum * -lr / self._factors.get(name, 1.0) for name in names]
            take_step(sgd_mom_update, updates, [self._velocities], **rates)
            self._factors.update(dict.fromkeys(names, -lr))
