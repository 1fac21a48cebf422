"""Optimizers that scale each element's step by the history of its gradient."""

import math
from typing import Any

from relight._core import dispatch, registry
from singa import tensor
from singa._formulas import updates
from singa._tracing import current
from singa.opt._base import Optimizer, buffer_for, check_gradient, number
from singa.opt._rates import DecayScheduler, Rate
from singa.singa_wrap._tensor import engine_mode, evaluate_all
from singa.tensor import Tensor

Schedule = float | DecayScheduler


class _BySquares(Optimizer):
    epsilon, weight_decay = Rate("epsilon_value"), Rate("decay_value")

    def apply(self, param_name: Any, param_value: Tensor, param_grad: Tensor) -> None:
        """Update one parameter."""
        check_gradient(param_value, param_grad)
        squares = buffer_for(getattr(self, self._buffers[0]), param_name, param_value)
        settings = self._settings(param_value)
        operands = param_value.data, param_grad.data, squares.data
        weight, total = evaluate_all(lambda *each: updates.by_root_of_squares(*each, **settings), *operands)
        param_value.data._assign(weight)
        squares.data._assign(total)


class RMSProp(_BySquares):
    """Subtracts `lr * g / sqrt(v + epsilon)`, where `v = rho * v + (1 - rho) * g ** 2` is kept in `running_average`."""

    rho = Rate("rho_value")
    _buffers = ("running_average",)

    def __init__(
        self, lr: Schedule = 0.1, rho: Schedule = 0.9, epsilon: Schedule = 1e-8, weight_decay: Schedule = 0
    ) -> None:
        super().__init__(lr)
        self.rho, self.epsilon, self.weight_decay = rho, epsilon, weight_decay


class AdaGrad(_BySquares):
    """Subtracts `lr * g / sqrt(v + epsilon)`, where `v`, the sum of all `g ** 2`, is kept in `history`."""

    _buffers = ("history",)

    def __init__(self, lr: Schedule = 0.1, epsilon: Schedule = 1e-8, weight_decay: Schedule = 0) -> None:
        super().__init__(lr)
        self.epsilon, self.weight_decay = epsilon, weight_decay


class Adam(Optimizer):
    """Subtracts `lr * m / (sqrt(v) + epsilon)`, where the moments `m` and `v` are corrected for their start at zero."""

    beta_1, beta_2 = Rate("beta_1_value"), Rate("beta_2_value")
    epsilon, weight_decay = Rate("epsilon_value"), Rate("decay_value")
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

    def apply(self, param_name: Any, param_value: Tensor, param_grad: Tensor) -> None:
        """Update one parameter."""
        check_gradient(param_value, param_grad)
        current.observer.object("updates parameters")
        rates, steps = self._settings(param_value), number(self.step_counter) + 1
        # The engine leaves the corrections to its caller, who can move them into the rate and into epsilon.
        first, second = 1 - rates["beta_1"] ** steps, math.sqrt(1 - rates["beta_2"] ** steps)
        call = registry.get("adam_update").bind(
            lr=rates["lr"] * second / first,
            epsilon=rates["epsilon"] * second,
            beta1=rates["beta_1"],
            beta2=rates["beta_2"],
            wd=rates["weight_decay"],
        )
        weight, grad = (
            t if t.dtype == tensor.float32 else t.as_type(tensor.float32) for t in (param_value, param_grad)
        )
        moments = [buffer_for(getattr(self, name), param_name, param_value) for name in self._buffers]
        with engine_mode():
            dispatch.invoke(call, [each.data._array for each in (weight, grad, *moments)], out=[weight.data._array])
        if weight is not param_value:
            param_value.copy_data(weight)
