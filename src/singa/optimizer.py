"""The one optimizer of SINGA's first API that programs written with `autograd` used."""

from typing import Any

from relight._engine import UnsupportedError
from singa import tensor
from singa.tensor import Tensor

__all__ = ["SGD"]


class SGD:
    """Descends by `h = momentum * h + lr * (grad + weight_decay * value)`, with one `h` for each name."""

    def __init__(
        self,
        lr: float | None = None,
        momentum: float | None = None,
        weight_decay: float | None = None,
        regularizer: Any = None,
        constraint: Any = None,
    ) -> None:
        if regularizer is not None or constraint is not None:
            raise UnsupportedError("Relight lacks the regularizers and constraints of SINGA's first API.")
        self.lr, self.momentum, self.weight_decay = lr, momentum, weight_decay
        self._history: dict[Any, Tensor] = {}

    def apply(self, epoch: int, grad: Tensor, value: Tensor, name: Any, step: int = -1) -> Tensor:
        """Update `value` in place and return it. Nothing here depends on `epoch` or `step`."""
        if self.lr is None:
            raise ValueError("this optimizer has no learning rate; give it one, or call apply_with_lr.")
        return self.apply_with_lr(epoch, self.lr, grad, value, name, step)

    def apply_with_lr(self, epoch: int, lr: float, grad: Tensor, value: Tensor, name: Any, step: int = -1) -> Tensor:
        """Do what `apply` does, at this learning rate."""
        change = (grad + value * self.weight_decay if self.weight_decay else grad) * lr
        if self.momentum:
            previous = self._history.get(name) or tensor.zeros_like(value)
            change = self._history[name] = previous * self.momentum + change
        value -= change
        return value
