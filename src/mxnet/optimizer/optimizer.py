"""The built-in optimizers. State files name them by this module."""

from typing import Any

from mxnet import ndarray as nd
from mxnet.ndarray import NDArray
from mxnet.optimizer._adaptive import FTML, LAMB, AdaDelta, AdaGrad, Adam, Adamax, Ftrl, Nadam, RMSProp
from mxnet.optimizer._base import Index, Optimizer, built_in
from mxnet.optimizer._batch import Batch
from mxnet.optimizer._batched import BatchedOptimizer
from mxnet.optimizer._momentum import DCASGD, LARS, LBSGD, NAG, SGD, SGLD, Signum, ccSGD
from mxnet.optimizer._updater import Updater, get_updater
from relight._engine.operators import ascent_update

__all__ = [
    "DCASGD",
    "FTML",
    "LAMB",
    "LARS",
    "LBSGD",
    "NAG",
    "SGD",
    "SGLD",
    "AdaDelta",
    "AdaGrad",
    "Adam",
    "Adamax",
    "Ftrl",
    "NDabs",
    "Nadam",
    "Optimizer",
    "RMSProp",
    "Signum",
    "Test",
    "Updater",
    "ccSGD",
    "create",
    "get_updater",
    "register",
]

register, create = Optimizer.register, Optimizer.create_optimizer
# MXNet exported it, and custom optimizers that import * use it.
NDabs = nd.abs  # type: ignore[has-type, unused-ignore]


@built_in
class Test(BatchedOptimizer):
    """Adds the rescaled gradient to the weight, which makes the machinery around an optimizer easy to check."""

    def create_state(self, index: Index, weight: NDArray) -> Any:
        """Return room for a copy of the weight."""
        return nd.zeros(weight.shape, weight.context)

    def _update_batch(self, batch: Batch) -> None:
        batch.apply(ascent_update, [batch.states], rescale_grad=self.rescale_grad)
