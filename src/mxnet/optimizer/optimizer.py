"""The built-in optimizers. State files name them by this module."""

import itertools
import math
import sys
from typing import Any

from mxnet import ndarray as nd
from mxnet.ndarray import NDArray
from mxnet.optimizer._base import MISSING, Index, Optimizer
from mxnet.optimizer._updater import Updater, get_updater

__all__ = [
    "SGD",
    "AdaGrad",
    "Adam",
    "Ftrl",
    "Optimizer",
    "Test",
    "Updater",
    "ccSGD",
    "create",
    "get_updater",
    "register",
]

register, create = Optimizer.register, Optimizer.create_optimizer


@register
class SGD(Optimizer):
    """Stochastic gradient descent: `state = momentum * state - lr * (grad + wd * weight); weight += state`.

    With `lazy_update`, a row_sparse gradient changes only its own rows of the weight and the state.
    """

    def __init__(self, momentum: float = 0.0, lazy_update: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.momentum, self.lazy_update = momentum, lazy_update
        self.aggregate_num = 4  # For subclasses, and for MXNet when it loads this object: its kernels have a limit.

    def create_state(self, index: Index, weight: NDArray) -> Any:
        """Return the velocity, if there is momentum."""
        return self._zeros_like(weight, self.lazy_update) if self.momentum else None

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
        name = f"{'mp_' if multi_precision else ''}sgd{'_mom' if self.momentum else ''}_update"
        self._update_count(indices)
        dense = []
        for row in zip(zip(*columns, strict=True), self._get_lrs(indices), self._get_wds(indices), strict=True):
            arrays, lr, wd = row
            if arrays[0].handle.spec.stype == arrays[1].handle.spec.stype == "default":
                dense.append(row)
            else:
                getattr(nd, name)(*arrays, lr=lr, wd=wd, lazy_update=self.lazy_update, out=arrays[0], **settings)
        if dense:
            groups, lrs, wds = zip(*dense, strict=True)
            settings.update(lrs=lrs, wds=wds, num_weights=len(groups), out=[group[0] for group in groups])
            getattr(nd, f"multi_{name}")(*itertools.chain.from_iterable(groups), **settings)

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

    With `lazy_update`, a row_sparse gradient changes only its own rows of the weight and the state.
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
        return self._zeros_like(weight, self.lazy_update), self._zeros_like(weight, self.lazy_update)

    def update(self, index: Index, weight: NDArray, grad: NDArray, state: Any) -> None:
        """Update a weight and its running means."""
        settings, steps = self._begin_update(index), self._index_update_count[index]
        # Both means start at 0. The rate makes up for that bias.
        settings["lr"] *= math.sqrt(1 - self.beta2**steps) / (1 - self.beta1**steps)
        settings.update(beta1=self.beta1, beta2=self.beta2, epsilon=self.epsilon, lazy_update=self.lazy_update)
        nd.adam_update(weight, grad, *state, out=weight, **settings)


@register
class AdaGrad(Optimizer):
    """AdaGrad (Duchi et al., 2011): `history += grad ** 2; weight -= lr * (grad / sqrt(history + eps) + wd * weight)`.

    A row_sparse gradient changes only its own rows, and allows no weight decay.
    """

    def __init__(self, eps: float = 1e-7, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.float_stable_eps = eps

    def create_state(self, index: Index, weight: NDArray) -> Any:
        """Return the sum of the squared gradients."""
        return self._zeros_like(weight)

    def update(self, index: Index, weight: NDArray, grad: NDArray, state: Any) -> None:
        """Update a weight and its history."""
        settings = self._begin_update(index)
        if settings["wd"] and grad.stype != "row_sparse":
            weight *= 1 - settings["lr"] * settings.pop("wd")
        nd.sparse.adagrad_update(weight, grad, state, epsilon=self.float_stable_eps, out=weight, **settings)


@register
class Ftrl(Optimizer):
    """FTRL-Proximal (McMahan et al., 2013). `lamda1` weighs the L1 penalty, and `wd` the L2 penalty.

    If the weight and the gradient are both row_sparse, only the gradient's rows change.
    """

    def __init__(self, lamda1: float = 0.01, learning_rate: float = 0.1, beta: float = 1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.lr = learning_rate  # Set here, so that a scheduler keeps its own base_lr, as it did in MXNet.
        self.lamda1, self.beta = lamda1, beta

    def create_state(self, index: Index, weight: NDArray) -> Any:
        """Return the paper's sums `z` and `n`."""
        return self._zeros_like(weight), self._zeros_like(weight)

    def update(self, index: Index, weight: NDArray, grad: NDArray, state: Any) -> None:
        """Update a weight and its sums."""
        settings = self._begin_update(index)
        nd.ftrl_update(weight, grad, *state, lamda1=self.lamda1, beta=self.beta, out=weight, **settings)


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
