"""Optimizers that scale each element's step by the history of its gradient."""

import math
from collections.abc import Sequence
from typing import Any

from relight._engine.operators import adam_update, penalized_adagrad_update, rmsprop_update
from singa.opt._base import BatchedOptimizer, Update, number, take_step
from singa.opt._rates import DecayScheduler, Rate
from singa.tensor import Tensor

Schedule = float | DecayScheduler


class _BySquares(BatchedOptimizer):
    epsilon, weight_decay = Rate("epsilon_value"), Rate("decay_value")

    def _rates_of(self, updates: Sequence[Update], settings: dict[str, Any]) -> dict[str, Any]:
        """Return the settings that every step takes. As lists they need no new plan when they change."""
        rates = {"lr": settings["lr"], "epsilon": settings["epsilon"], "wd": settings["weight_decay"]}
        return {name: [rate] * len(updates) for name, rate in rates.items()}


class RMSProp(_BySquares):
    """Subtracts `lr * g / sqrt(v + epsilon)`, where `v = rho * v + (1 - rho) * g ** 2` is kept in `running_average`."""

    rho = Rate("rho_value")
    running_average: dict[Any, Tensor]
    _buffers = ("running_average",)

    def __init__(
        self, lr: Schedule = 0.1, rho: Schedule = 0.9, epsilon: Schedule = 1e-8, weight_decay: Schedule = 0
    ) -> None:
        super().__init__(lr)
        self.rho, self.epsilon, self.weight_decay = rho, epsilon, weight_decay

    def _update_all(self, updates: Sequence[Update], settings: dict[str, Any]) -> None:
        rates = self._rates_of(updates, settings)
        take_step(rmsprop_update, updates, [self.running_average], gamma1=settings["rho"], **rates)


class AdaGrad(_BySquares):
    """Subtracts `lr * g / sqrt(v + epsilon)`, where `v`, the sum of all `g ** 2`, is kept in `history`."""

    history: dict[Any, Tensor]
    _buffers = ("history",)

    def __init__(self, lr: Schedule = 0.1, epsilon: Schedule = 1e-8, weight_decay: Schedule = 0) -> None:
        super().__init__(lr)
        self.epsilon, self.weight_decay = epsilon, weight_decay

    def _update_all(self, updates: Sequence[Update], settings: dict[str, Any]) -> None:
        take_step(penalized_adagrad_update, updates, [self.history], **self._rates_of(updates, settings))


class Adam(_BySquares):
    """Adam: subtracts `lr * m / (sqrt(v) + epsilon)`, with running means `m` of the gradient and `v` of its square.

    Both means are corrected for having started at 0.

    Call the optimizer on a loss to compute the gradients and update every parameter that the loss depends on. Each rate
    may be a number or a `DecayScheduler`.

    Args:
        lr: The learning rate. The default is far above the 0.001 that is usual for Adam.
        beta_1: The share of `m` that each step keeps.
        beta_2: The share of `v` that each step keeps.
        epsilon: Avoids dividing by 0.
        weight_decay: The factor of an L2 penalty, which is added to the gradient.

    Example:
        >>> import numpy as np
        >>> from singa import autograd, opt, tensor
        >>> autograd.training = True
        >>> w = tensor.Tensor(data=np.array([3], np.float32), stores_grad=True)
        >>> opt.Adam(lr=0.5)(autograd.mul(w, w))
        >>> print(tensor.to_numpy(w).round(3))
        [2.5]
    """

    beta_1, beta_2 = Rate("beta_1_value"), Rate("beta_2_value")
    m: dict[Any, Tensor]
    v: dict[Any, Tensor]
    _buffers = "m", "v"

    def __init__(
        self,
        lr: Schedule = 0.1,
        beta_1: Schedule = 0.9,
        beta_2: Schedule = 0.999,
        epsilon: Schedule = 1e-8,
        weight_decay: Schedule = 0,
    ) -> None:
        super().__init__(lr)
        self.beta_1, self.beta_2, self.epsilon, self.weight_decay = beta_1, beta_2, epsilon, weight_decay
        if max(self._settings()["beta_1"], self._settings()["beta_2"]) >= 1:
            raise ValueError("beta_1 and beta_2 must be less than 1.")

    def _update_all(self, updates: Sequence[Update], settings: dict[str, Any]) -> None:
        beta1, beta2, steps = settings["beta_1"], settings["beta_2"], number(self.step_counter) + 1
        # The engine leaves the corrections to its caller, who can move them into the rate and into epsilon.
        first, second = 1 - beta1**steps, math.sqrt(1 - beta2**steps)
        corrected = settings | {"lr": settings["lr"] * second / first, "epsilon": settings["epsilon"] * second}
        take_step(
            adam_update, updates, [self.m, self.v], beta1=beta1, beta2=beta2, **self._rates_of(updates, corrected)
        )
