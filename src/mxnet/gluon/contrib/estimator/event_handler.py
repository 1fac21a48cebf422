"""The handlers that come with `Estimator`, and the events from which others are made."""

import math
import time
from collections.abc import Callable
from typing import Any

from mxnet import metric
from mxnet.base import _as_list
from mxnet.gluon.contrib.estimator._checkpointing import CheckpointHandler
from mxnet.gluon.contrib.estimator._events import (
    BatchBegin,
    BatchEnd,
    EpochBegin,
    EpochEnd,
    TrainBegin,
    TrainEnd,
    _check_metrics,
)
from mxnet.gluon.contrib.estimator._events import EventHandler as EventHandler
from mxnet.gluon.contrib.estimator._progress import Judging, Periodic

__all__ = [
    "BatchBegin",
    "BatchEnd",
    "CheckpointHandler",
    "EarlyStoppingHandler",
    "EpochBegin",
    "EpochEnd",
    "GradientUpdateHandler",
    "LoggingHandler",
    "MetricHandler",
    "StoppingHandler",
    "TrainBegin",
    "TrainEnd",
    "ValidationHandler",
]


class GradientUpdateHandler(BatchEnd):
    """Has the trainer take a step after each batch. Give `fit` a subclass to accumulate or clip gradients."""

    def __init__(self, priority: float = -2000) -> None:
        self.priority = priority

    def batch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        """Update the weights."""
        estimator.trainer.step(sum(loss.shape[0] for loss in _as_list(kwargs["loss"])))


class MetricHandler(EpochBegin, BatchEnd):
    """Keeps metrics up to date over each epoch. A `metric.Loss` gets the losses, and others the predictions."""

    def __init__(self, metrics: Any, priority: float = -1000) -> None:
        self.metrics, self.priority = _check_metrics(metrics), priority

    def epoch_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        """Reset the metrics."""
        for each in self.metrics:
            each.reset()

    def batch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        """Update the metrics."""
        for each in self.metrics:
            each.update(kwargs["label"], kwargs["loss" if isinstance(each, metric.Loss) else "pred"])


class ValidationHandler(Periodic):
    """Calls `eval_fn`, usually `Estimator.evaluate`, every so many epochs and batches."""

    event_handlers: Any = None

    def __init__(
        self,
        val_data: Any,
        eval_fn: Callable[..., Any],
        epoch_period: int | None = 1,
        batch_period: int | None = None,
        priority: float = -1000,
        event_handlers: Any = None,
    ) -> None:
        super().__init__(epoch_period, batch_period)
        self.val_data, self.eval_fn, self.priority, self.event_handlers = val_data, eval_fn, priority, event_handlers

    def _act(self, estimator: Any) -> None:
        self.eval_fn(val_data=self.val_data, batch_axis=estimator.batch_axis, event_handlers=self.event_handlers)


class StoppingHandler(TrainBegin, BatchEnd, EpochEnd):
    """Ends the training after the epochs or batches that `fit` was given."""

    def __init__(self, max_epoch: int | None = None, max_batch: int | None = None) -> None:
        self._restart(max_epoch, max_batch)

    def train_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        """Take the limits from the estimator."""
        self._restart(estimator.max_epoch, estimator.max_batch)

    def batch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> bool:
        """Count a batch, and say whether it was the last."""
        self.current_batch += 1
        self.stop_training |= self.current_batch >= (self.max_batch or math.inf)
        return self.stop_training

    def epoch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> bool:
        """Count an epoch, and say whether it was the last."""
        self.current_epoch += 1
        self.stop_training |= self.current_epoch >= (self.max_epoch or math.inf)
        return self.stop_training

    def _restart(self, max_epoch: int | None, max_batch: int | None) -> None:
        self.max_epoch, self.max_batch = max_epoch, max_batch
        self.current_epoch: int = 0
        self.current_batch: int = 0
        self.stop_training: bool = False


class EarlyStoppingHandler(TrainBegin, EpochEnd, TrainEnd, Judging):
    """Ends the training once `monitor` has gone `patience` epochs without beating its best by `min_delta`.

    `mode` says whether "min" or "max" is best; by default the metric's name does. `baseline` is the first best.
    """

    wait: int
    current_epoch: int
    stop_training: bool

    def __init__(
        self, monitor: Any, min_delta: float = 0, patience: int = 0, mode: str = "auto", baseline: float | None = None
    ) -> None:
        self._watch(monitor, mode)
        self.min_delta, self.patience, self.baseline = min_delta, patience, baseline
        self._restart()

    def train_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        """Start afresh."""
        self._restart()

    def epoch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> bool:
        """Say whether patience has run out."""
        improved = self._has_improved(self.min_delta)
        if improved is not None:
            self.wait = 0 if improved else self.wait + 1
            if not improved and self.wait >= self.patience:
                self.stop_training, self.stopped_epoch = True, self.current_epoch
        self.current_epoch += 1
        return self.stop_training

    def train_end(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        """Log why the training ended, if it was for this reason."""
        if self.stop_training:
            estimator.logger.info(
                "[Epoch %d] Stopped early: %s is not improving.", self.stopped_epoch, self.monitor.name
            )

    def _restart(self) -> None:
        self.wait = self.current_epoch = self.stopped_epoch = 0
        self.stop_training = False
        self._forget_best()
        if self.baseline is not None:
            self.best = self.baseline


class LoggingHandler(TrainBegin, TrainEnd, EpochBegin, EpochEnd, BatchBegin, BatchEnd):
    """Logs times and metrics after each epoch and, if `log_interval` is a number, every so many batches.

    Scripts parse these lines, so they are MXNet's to the letter.
    """

    current_epoch: int
    batch_index: int
    processed_samples: int
    log_interval_time: float
    train_start = epoch_start = batch_start = 0.0  # MXNet pickled only those that had begun.

    def __init__(self, log_interval: int | str = "epoch", metrics: Any = None, priority: float = math.inf) -> None:
        if log_interval != "epoch" and not (isinstance(log_interval, int) and log_interval > 0):
            raise ValueError(f"log_interval must be 'epoch' or a positive integer, not {log_interval!r}.")
        self.log_interval, self.metrics, self.priority = log_interval, _check_metrics(metrics), priority
        self._restart()

    def train_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        """Log the optimizer and the length of the run."""
        self._restart()
        optimizer, rate = type(estimator.trainer.optimizer).__name__, estimator.trainer.learning_rate
        length = f"{estimator.max_epoch} epochs" if estimator.max_epoch else f"{estimator.max_batch} batches"
        estimator.logger.info(f"Training begin: using optimizer {optimizer} with current learning rate {rate:.4f} ")
        estimator.logger.info(f"Train for {length}.")

    def train_end(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        """Log the totals."""
        seconds = int(time.time() - self.train_start)
        self._log(estimator, f"Train finished using total {seconds}s with {self.current_epoch} epochs. ")

    def epoch_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        """Log the learning rate, unless the metrics are those for validation."""
        self.epoch_start = time.time()
        if self.metrics and not any("training" in each.name for each in self.metrics):
            estimator.logger.info("Validation Begin")
        else:
            rate = estimator.trainer.learning_rate
            estimator.logger.info(f"[Epoch {self.current_epoch}] Begin, current learning rate: {rate:.4f}")

    def epoch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        """Log the epoch."""
        self._log(estimator, f"[Epoch {self.current_epoch}] Finished in {time.time() - self.epoch_start:.3f}s, ")
        self.current_epoch, self.batch_index = self.current_epoch + 1, 0

    def batch_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        """Start the batch's clock."""
        self.batch_start = time.time()

    def batch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        """Log the batch, if an interval ends with it."""
        if isinstance(self.log_interval, int):
            self.processed_samples += kwargs["batch"][0].shape[0]
            self.log_interval_time += time.time() - self.batch_start
            if self.batch_index % self.log_interval == 0:
                place = f"[Epoch {self.current_epoch}][Batch {self.batch_index}][Samples {self.processed_samples}]"
                self._log(estimator, f"{place} time/interval: {self.log_interval_time:.3f}s ")
                self.log_interval_time = 0
        self.batch_index += 1

    def _restart(self) -> None:
        self.current_epoch = self.batch_index = self.processed_samples = 0
        self.log_interval_time = 0
        self.train_start = self.epoch_start = self.batch_start = time.time()

    def _log(self, estimator: Any, opening: str) -> None:
        values = [f"{name}: {value:.4f}" for each in self.metrics for name, value in each.get_name_value()]
        estimator.logger.info((opening + ", ".join(values)).rstrip(", "))
