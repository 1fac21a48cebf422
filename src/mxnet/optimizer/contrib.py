"""Contributed optimizers."""

from typing import Any

from mxnet import ndarray as nd
from mxnet.ndarray import NDArray
from mxnet.optimizer._base import Index, Optimizer
from mxnet.optimizer._batch import Batch
from mxnet.optimizer._batched import BatchedOptimizer
from relight._engine.operators import group_adagrad_update

__all__ = ["GroupAdaGrad"]

register = Optimizer.register


@register
class GroupAdaGrad(BatchedOptimizer):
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

    def _update_batch(self, batch: Batch) -> None:
        settings = self._begin_updates(batch.indices)
        if wd := next(filter(None, settings.pop("wd")), 0):
            raise AssertionError(f"GroupAdaGrad has no weight decay, but wd is {wd}.")
        batch.apply(group_adagrad_update, [batch.states], epsilon=self.float_stable_eps, **settings)
