"""The built-in optimizers. State files name them by this module."""

import itertools
import math
import sys
from typing import Any

from mxnet import ndarray as nd
from mxnet.ndarray import NDArray
from mxnet.optimizer._base import MISSING, Index, Optimizer
from mxnet.optimizer._updater import Updater, get_updater

__all__ = ["SGD", "Adam", "Optimizer", "Test", "Updater", "ccSGD", "create", "get_updater", "register"]

register, create = Optimizer.register, Optimizer.create_optimizer


@register
class SGD(Optimizer):
    """Stochastic gradient descent: `state = momentum * state - lr * (grad + wd * weight); weight += state`.

    `lazy_update` concerns only sparse gradients.
    """

    def __init__(self, momentum: float = 0.0, lazy_update: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.momentum, self.lazy_update = momentum, lazy_update
        self.aggregate_num = 4  # For subclasses, and for MXNet when it loads this object: its kernels have a limit.

    def create_state(self, index: Index, weight: NDArray) -> Any:
        """Return the velocity, if there is momentum."""
        return self._zeros_like(weight) if self.momentum else None

    def update(self, index: Any, weight: Any, grad: Any, state: Any) -> None:
        """Update a weight, or a sequence of weights of one dtype on one device."""
        self._update_impl(index, weight, grad, state)

    def update_multi_precision(self, index: Any, weight: Any, grad: Any, state: Any) -> None:
        """Like `update`, for states from `create_state_multi_precision`."""
        columns = _as_columns(index, weight, grad, state)
        if self._overrides("update"):
            for row in zip(*columns, strict=True):
                super().update_multi_precision(*row)
        else:
            self._update_impl(index, weight, grad, state, multi_precision=self._has_master(columns[1][0]))

    def _update_impl(self, indices: Any, weights: Any, grads: Any, states: Any, multi_precision: bool = False) -> None:
        indices, weights, grads, states = _as_columns(indices, weights, grads, states)
        velocities, *masters = zip(*states, strict=True) if multi_precision else [states]
        columns, settings = [weights, grads, *masters], self._gradient_settings()
        if self.momentum:
            if any(velocity is None for velocity in velocities):
                raise ValueError("momentum cannot be turned on for weights whose state was made without it.")
            columns.insert(2, velocities)
            settings["momentum"] = self.momentum
        operator = getattr(nd, f"multi{'_mp' if multi_precision else ''}_sgd{'_mom' if self.momentum else ''}_update")
        self._update_count(indices)
        operator(
            *itertools.chain.from_iterable(zip(*columns, strict=True)),
            lrs=tuple(self._get_lrs(indices)),
            wds=tuple(self._get_wds(indices)),
            num_weights=len(weights),
            out=weights,
            **settings,
        )

    def _master_first(self, pair: tuple[Any, Any]) -> tuple[Any, Any]:
        return pair[1], pair[0]

    def _group_size(self) -> int:
        # Our kernel takes any number of weights, but a subclass may count on `aggregate_num`.
        if self._overrides("update_multi_precision") or self._overrides("_update_impl"):
            return self.aggregate_num
        return sys.maxsize

    def _overrides(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(SGD, method)


@register
class ccSGD(SGD):  # noqa: N801
    """An old name for `SGD`."""


@register
class Adam(Optimizer):
    """Adam (Kingma and Ba, 2014). The weight decay is added to the gradient.

    `lazy_update` concerns only sparse gradients.
    """

    def __init__(
        self,
        learning_rate: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        lazy_update: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.beta1, self.beta2, self.epsilon, self.lazy_update = beta1, beta2, epsilon, lazy_update

    def create_state(self, index: Index, weight: NDArray) -> Any:
        """Return the running means of the gradient and of its square."""
        return self._zeros_like(weight), self._zeros_like(weight)

    def update(self, index: Index, weight: NDArray, grad: NDArray, state: Any) -> None:
        """Update a weight and its running means."""
        settings, steps = self._begin_update(index), self._index_update_count[index]
        # Both means start at 0. The rate makes up for that bias.
        settings["lr"] *= math.sqrt(1 - self.beta2**steps) / (1 - self.beta1**steps)
        settings.update(beta1=self.beta1, beta2=self.beta2, epsilon=self.epsilon, lazy_update=self.lazy_update)
        nd.adam_update(weight, grad, *state, out=weight, **settings)


@register
class Test(Optimizer):
    """Adds the rescaled gradient to the weight, which makes the machinery around an optimizer easy to check."""

    def create_state(self, index: Index, weight: NDArray) -> Any:
        """Return room for a copy of the weight."""
        return nd.zeros(weight.shape, weight.context)

    def update(self, index: Index, weight: NDArray, grad: NDArray, state: Any) -> None:
        """Update a weight, and copy it to the state."""
        weight += self.rescale_grad * grad
        weight.copyto(state)


def _as_columns(index: Any, *others: Any) -> tuple[Any, ...]:
    """Return the arguments for one weight, or for several, as sequences."""
    return (index, *others) if isinstance(index, list | tuple) else tuple([each] for each in (index, *others))


def __getattr__(name: str) -> Any:
    # An AttributeError either way, so that `hasattr` works.
    raise AttributeError(MISSING.get(name.lower(), f"module 'mxnet.optimizer' has no attribute {name!r}"))
