"""Counting a run's steps, and judging whether a metric has got better."""

import math
import warnings
from typing import Any

import numpy as np

from mxnet.gluon.contrib.estimator._events import BatchEnd, EpochEnd, TrainBegin
from mxnet.metric import CompositeEvalMetric, EvalMetric

#: Parts of the names of metrics that are better when higher.
_SCORES = ("acc", "f1", "mcc", "pcc", "pearson", "auc", "map", "iou")
#: Parts of the names of the others, which win: "heatmap loss" is a loss.
_ERRORS = ("loss", "error", "mape")


class Periodic(TrainBegin, BatchEnd, EpochEnd):
    """Counts batches and epochs, and acts every `batch_period` of the one and `epoch_period` of the other."""

    def __init__(self, epoch_period: int | None, batch_period: int | None) -> None:
        self.epoch_period, self.batch_period = epoch_period, batch_period
        self.current_epoch = self.current_batch = 0

    def train_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        """Count from 0."""
        self.current_epoch = self.current_batch = 0

    def batch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        """Act if a period ends with this batch."""
        if self.batch_period and (self.current_batch + 1) % self.batch_period == 0:
            self._act(estimator)
        self.current_batch += 1

    def epoch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        """Act if a period ends with this epoch."""
        if self.epoch_period and (self.current_epoch + 1) % self.epoch_period == 0:
            self._act(estimator)
        self.current_epoch += 1

    def _act(self, estimator: Any) -> None:
        raise NotImplementedError


class Judging:
    """Keeps the best value so far of the metric `monitor`."""

    best = math.nan  # MXNet sets it only as training begins.

    def _watch(self, monitor: Any, mode: str) -> None:
        if not isinstance(monitor, EvalMetric) or isinstance(monitor, CompositeEvalMetric):
            raise ValueError(f"monitor must be one of the estimator's train_metrics or val_metrics, not {monitor!r}.")
        if mode not in ("auto", "min", "max"):
            warnings.warn(
                f"mode must be 'min', 'max' or 'auto', so {mode!r} counts as 'auto'.", RuntimeWarning, stacklevel=3
            )
        if mode not in ("min", "max"):
            name = monitor.name.lower()
            is_score = any(part in name for part in _SCORES) and not any(part in name for part in _ERRORS)
            mode = "max" if is_score else "min"
        self.monitor: Any = monitor
        self.monitor_op = np.greater if mode == "max" else np.less
        self._forget_best()

    def _forget_best(self) -> None:
        self.best = -math.inf if self.monitor_op is np.greater else math.inf

    def _has_improved(self, margin: float = 0) -> bool | None:
        """Take a reading, and say whether it beats the best by more than `margin`. `None` means that there is none."""
        name, value = self.monitor.get()
        if math.isnan(value):
            warnings.warn(
                f"{name} is NaN or was never updated, so it cannot be compared.", RuntimeWarning, stacklevel=2
            )
            return None
        handicapped = value - margin if self.monitor_op is np.greater else value + margin
        improved = bool(self.monitor_op(handicapped, self.best))
        if improved:
            self.best = value
        return improved
