"""Contributed optimizers."""

from typing import Any

from mxnet import ndarray as nd
from mxnet.ndarray import NDArray
from mxnet.optimizer._base import Index, Optimizer

__all__ = ["GroupAdaGrad"]

register = Optimizer.register


@register
class GroupAdaGrad(Optimizer):
    """AdaGrad with one rate for each row of a matrix, such as an embedding. It allows no weight decay.

    A row_sparse gradient changes only its own rows.
    """

    def __init__(self, eps: float = 1e-5, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.float_stable_eps = eps

    def create_state(self, index: Index, weight: NDArray) -> Any:
        """Return the sum, for each row, of the mean squares of its gradients."""
        if weight.ndim != 2:
            raise AssertionError(f"GroupAdaGrad updates only matrices, but weight {index!r} has shape {weight.shape}.")
        return nd.zeros((len(weight), 1), weight.context, weight.dtype, weight.stype)

    def update(self, index: Index, weight: NDArray, grad: NDArray, state: Any) -> None:
        """Update a weight and its history."""
        settings = self._begin_update(index)
        if wd := settings.pop("wd"):
            raise AssertionError(f"GroupAdaGrad has no weight decay, but wd is {wd}.")
        nd.contrib.group_adagrad_update(weight, grad, state, epsilon=self.float_stable_eps, out=weight, **settings)
