"""The loops that train and evaluate."""

import copy
import logging
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from mxnet import metric
from mxnet.context import Context, cpu, gpu, num_gpus
from mxnet.gluon.contrib.estimator import event_handler as events
from mxnet.gluon.contrib.estimator._events import _check_event_handlers, _check_metrics
from mxnet.gluon.contrib.estimator.batch_processor import BatchProcessor
from mxnet.gluon.data import DataLoader
from mxnet.gluon.loss import Loss, SoftmaxCrossEntropyLoss
from mxnet.gluon.trainer import Trainer
from relight._engine import devices

__all__ = ["Estimator"]

_EVENTS = events.TrainBegin, events.EpochBegin, events.BatchBegin, events.BatchEnd, events.EpochEnd, events.TrainEnd


class Estimator:
    """Trains a network with a loss, and tells event handlers of each step.

    The metrics default to the loss, with the accuracy for a softmax loss, and their names gain "training" or
    "validation". `val_net` and `val_loss` default to those for training. `logger` writes to standard output.
    """

    def __init__(
        self,
        net: Any,
        loss: Loss,
        train_metrics: Any = None,
        val_metrics: Any = None,
        initializer: Any = None,
        trainer: Trainer | None = None,
        context: Context | Sequence[Context] | None = None,
        val_net: Any = None,
        val_loss: Loss | None = None,
        batch_processor: Any = None,
    ) -> None:
        self.net, self.val_net = net, net if val_net is None else val_net
        self.loss, self.val_loss = loss, loss if val_loss is None else val_loss
        self.batch_processor = BatchProcessor() if batch_processor is None else batch_processor
        if not (isinstance(self.loss, Loss) and isinstance(self.val_loss, Loss)):
            raise ValueError(f"the losses must be gluon.loss.Loss blocks, not {loss!r} and {self.val_loss!r}.")
        if not isinstance(trainer, Trainer | None):
            raise ValueError(f"trainer must be a gluon.Trainer, not {trainer!r}.")
        if not all(callable(getattr(self.batch_processor, name, None)) for name in ("fit_batch", "evaluate_batch")):
            raise ValueError("a batch processor needs the methods fit_batch and evaluate_batch.")
        self._train_metrics = _check_metrics(train_metrics) or _default_metrics(loss)
        # A metric that is given for both is copied, or validation would wipe out the training's figures.
        self._val_metrics = [
            copy.deepcopy(each) if each in self._train_metrics else each
            for each in _check_metrics(val_metrics) or self._train_metrics
        ]
        for phase, metrics in ("training ", self._train_metrics), ("validation ", self._val_metrics):
            for each in metrics:
                each.name = phase + each.name.removeprefix("training ").removeprefix("validation ")

        self.logger = logging.Logger("Estimator", logging.INFO)
        self.logger.addHandler(logging.StreamHandler(sys.stdout))
        self.context = _contexts(context)
        self._initialize(initializer)
        if trainer is None:
            warnings.warn("No trainer specified, so SGD is used, with a learning rate of 0.001.", stacklevel=2)
        self.trainer = trainer or Trainer(net.collect_params(), "sgd", {"learning_rate": 0.001})
        self.max_epoch: int | None = None
        self.max_batch: int | None = None
        self.batch_axis = 0

    @property
    def train_metrics(self) -> list[metric.EvalMetric]:
        """The metrics that `fit` keeps up to date."""
        return self._train_metrics

    @property
    def val_metrics(self) -> list[metric.EvalMetric]:
        """The metrics that `evaluate` keeps up to date."""
        return self._val_metrics

    def fit(
        self,
        train_data: DataLoader,
        val_data: DataLoader | None = None,
        epochs: int | None = None,
        event_handlers: Any = None,
        batches: int | None = None,
        batch_axis: int = 0,
    ) -> None:
        """Train for a number of either epochs or batches.

        Handlers that update the weights, keep metrics, validate and log are added, unless given ones do that.
        """
        _require_loader(train_data)
        if bool(epochs) == bool(batches) or (epochs or batches or 0) < 0:
            raise ValueError(f"give a positive number of either epochs or batches, not {epochs} and {batches}.")
        self.max_epoch, self.max_batch, self.batch_axis = epochs, batches, batch_axis
        handlers = self._prepare_default_handlers(val_data, event_handlers)
        starters, *during, finishers = self._categorize_handlers(handlers)
        for handler in starters:
            handler.train_begin(self)
        while not self._run_epoch(train_data, self.batch_processor.fit_batch, batch_axis, during, training=True):
            pass
        for handler in finishers:
            handler.train_end(self)

    def evaluate(self, val_data: DataLoader, batch_axis: int = 0, event_handlers: Any = None) -> None:
        """Go through the data once, and leave the results in `val_metrics`."""
        _require_loader(val_data)
        for each in self.val_metrics:
            each.reset()
        _, *during, _ = self._categorize_handlers(self._prepare_default_validation_handlers(event_handlers))
        self._run_epoch(val_data, self.batch_processor.evaluate_batch, batch_axis, during, training=False)

    def _run_epoch(self, data: DataLoader, process: Any, axis: int, handlers: Sequence[Any], training: bool) -> bool:
        """Return whether a handler wants the training to end. Every handler hears of an event, even so."""
        epoch_begin, batch_begin, batch_end, epoch_end = handlers
        for handler in epoch_begin:
            handler.epoch_begin(self)
        batch = None
        for batch in data:
            for handler in batch_begin:
                handler.batch_begin(self, batch=batch)
            _, label, pred, loss = process(self, batch, axis)
            votes = [handler.batch_end(self, batch=batch, pred=pred, label=label, loss=loss) for handler in batch_end]
            if training and any(votes):
                break
        if training and batch is None:
            raise ValueError("train_data has no batches.")
        votes = [handler.epoch_end(self) for handler in epoch_end]
        return any(votes)

    def _initialize(self, initializer: Any) -> None:
        waiting = [each for each in self.net.collect_params().values() if not (each._data or each._deferred_init)]
        if waiting:
            self.net.initialize(ctx=self.context, **({"init": initializer} if initializer else {}))
        elif initializer:
            warnings.warn("Network already fully initialized, so the initializer is not used.", stacklevel=3)

    def _prepare_default_handlers(self, val_data: DataLoader | None, event_handlers: Any) -> list[Any]:
        defaults = [events.GradientUpdateHandler(), events.MetricHandler(self.train_metrics)]
        if val_data is not None:
            _require_loader(val_data)
            defaults.append(events.ValidationHandler(val_data, self.evaluate))
        defaults.append(events.LoggingHandler(metrics=self.train_metrics))
        # It comes after the given handlers, since one that resumes from a checkpoint lowers the limits.
        handlers = [*_check_event_handlers(event_handlers), events.StoppingHandler(self.max_epoch, self.max_batch)]
        return _completed(handlers, defaults, self.train_metrics + self.val_metrics)

    def _prepare_default_validation_handlers(self, event_handlers: Any) -> list[Any]:
        defaults = [events.MetricHandler(self.val_metrics), events.LoggingHandler(metrics=self.val_metrics)]
        return _completed(_check_event_handlers(event_handlers), defaults, self.val_metrics)

    def _categorize_handlers(self, event_handlers: Sequence[Any]) -> tuple[list[Any], ...]:
        return tuple([handler for handler in event_handlers if isinstance(handler, event)] for event in _EVENTS)


def _completed(given: list[Any], defaults: Sequence[Any], known: Sequence[metric.EvalMetric]) -> list[Any]:
    """Add each default whose kind is not given, and sort. No handler may read a metric that nothing updates."""
    handlers = given + [each for each in defaults if not any(isinstance(other, type(each)) for other in given)]
    updated = [*known, *(m for each in handlers if isinstance(each, events.MetricHandler) for m in each.metrics)]
    for handler in given:
        held = getattr(handler, "metrics", None)
        for each in held if isinstance(held, list) else [held]:
            if isinstance(each, metric.EvalMetric) and each not in updated:
                raise ValueError(
                    f"the {type(handler).__name__} reads the metric {each.name!r}, which this estimator does not "
                    "update. Use those in its train_metrics and val_metrics."
                )
    return sorted(handlers, key=lambda handler: getattr(handler, "priority", 0))


def _default_metrics(loss: Loss) -> list[metric.EvalMetric]:
    own = metric.Loss(loss.name.rstrip("0123456789"))
    return [metric.Accuracy(), own] if isinstance(loss, SoftmaxCrossEntropyLoss) else [own]


def _contexts(given: Any) -> list[Context]:
    contexts = list(given) if isinstance(given, list | tuple) else [given] if given else []
    if not all(isinstance(each, Context) for each in contexts):
        raise ValueError(f"context must be a Context, such as mx.cpu(), or a list of them, not {given!r}.")
    if absent := [each for each in contexts if each.device_type == "gpu" and not devices.has_gpu(each.device_id)]:
        raise AssertionError(f"this machine has {num_gpus()} GPUs, so {absent} cannot be used.")
    return contexts or [gpu() if num_gpus() else cpu()]


def _require_loader(data: Any) -> None:
    if not isinstance(data, DataLoader):
        raise ValueError(f"an Estimator takes its data from a gluon.data.DataLoader, not a {type(data).__name__}.")
