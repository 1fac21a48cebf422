"""What an estimator does with one batch."""

from collections.abc import Sequence
from typing import Any

from mxnet import autograd
from mxnet.context import Context
from mxnet.gluon.utils import split_and_load

__all__ = ["BatchProcessor"]

#: The data, labels, predictions and losses, each with a part for each context.
_Results = tuple[list[Any], list[Any], list[Any], list[Any]]


class BatchProcessor:
    """Takes batches of `(data, label)`. For other inputs or losses, give the estimator a subclass."""

    def fit_batch(self, estimator: Any, train_batch: Any, batch_axis: int = 0) -> _Results:
        """Compute the gradients, and return the data, labels, predictions and losses."""
        data, labels = self._get_data_and_label(train_batch, estimator.context, batch_axis)
        with autograd.record():
            predictions, losses = _run(estimator.net, estimator.loss, data, labels)
        autograd.backward(losses)
        return data, labels, predictions, losses

    def evaluate_batch(self, estimator: Any, val_batch: Any, batch_axis: int = 0) -> _Results:
        """Return the data, labels, predictions and losses, from the network and loss for validation."""
        data, labels = self._get_data_and_label(val_batch, estimator.context, batch_axis)
        return data, labels, *_run(estimator.val_net, estimator.val_loss, data, labels)

    def _get_data_and_label(self, batch: Any, ctx: Sequence[Context], batch_axis: int = 0) -> tuple[Any, Any]:
        # An epoch's last batch seldom divides evenly among the contexts.
        data, labels = (split_and_load(batch[field], ctx, batch_axis, even_split=False) for field in range(2))
        return data, labels


def _run(net: Any, loss: Any, data: Sequence[Any], labels: Sequence[Any]) -> tuple[list[Any], list[Any]]:
    predictions = list(map(net, data))
    return predictions, list(map(loss, predictions, labels))
