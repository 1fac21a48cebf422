"""Rates that follow a schedule."""

from typing import Any

import numpy as np

from singa import tensor
from singa._checks import require
from singa.singa_wrap._tensor import constant
from singa.tensor import Tensor


class DecayScheduler:
    """A rate as a function of the step. A subclass writes `call`, from and to tensors of shape (1,)."""

    def __init__(self, init_value: float) -> None:
        self.init_value = init_value

    def __call__(self, step: Tensor) -> Tensor:
        require(isinstance(step, Tensor), f"the step must be a Tensor, not a {type(step).__name__}.")
        return self.call(step)

    def call(self, step: Tensor) -> Tensor:
        """Return the rate."""
        raise NotImplementedError(f"{type(self).__name__} has no call.")


class Constant(DecayScheduler):
    """Stays at `init_value`."""

    def call(self, step: Tensor) -> Tensor:
        """Return the rate."""
        return Tensor(data=constant([float(self.init_value)], step.device))


class ExponentialDecay(DecayScheduler):
    """Is multiplied by `decay_rate` over every `decay_steps`: smoothly or, with `staircase`, at their end."""

    def __init__(self, init_value: float, decay_steps: int, decay_rate: float, staircase: bool = False) -> None:
        super().__init__(init_value)
        self.decay_steps, self.decay_rate, self.staircase = decay_steps, decay_rate, staircase

    def call(self, step: Tensor) -> Tensor:
        """Return the rate."""
        periods = step // self.decay_steps if self.staircase else step / self.decay_steps
        return tensor.pow(Constant(self.decay_rate)(step), periods) * self.init_value


class Rate:
    """An optimizer's attribute that holds a schedule. Assigning it also sets the tensor of its current value."""

    def __init__(self, value_name: str) -> None:
        self.value_name = value_name

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, optimizer: Any, owner: type) -> Any:
        return self if optimizer is None else vars(optimizer)[self.name]

    def __set__(self, optimizer: Any, rate: "float | DecayScheduler") -> None:
        if isinstance(rate, int | float | np.number):
            if not rate >= 0:
                raise ValueError(f"{self.name} must not be negative, but is {rate}.")
            rate = Constant(float(rate))
        if not isinstance(rate, DecayScheduler):
            raise TypeError(f"{self.name} must be a number or a DecayScheduler, not a {type(rate).__name__}.")
        vars(optimizer)[self.name], optimizer._rates[self.name] = rate, self.value_name
        setattr(optimizer, self.value_name, rate(optimizer.step_counter).clone())
