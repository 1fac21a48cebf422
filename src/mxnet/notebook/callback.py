"""Collecting a module's progress in pandas tables."""

import datetime
import importlib
import math
import time
from typing import Any

from mxnet._pickled import from_mxnet
from mxnet.model import BatchEndParam
from relight._engine import UnsupportedError

__all__ = ["LiveBokehChart", "LiveLearningCurve", "LiveTimeSeries", "PandasLogger", "args_wrapper"]


class PandasLogger:
    """Keeps a row for every `frequent` batches, each evaluation and each epoch. Use `fit(**logger.callback_args())`."""

    _rows: dict[str, list[dict[str, Any]]] = from_mxnet(
        lambda self: {name: table.to_dict("records") for name, table in self._dataframes.items()}
    )
    _pandas = property(lambda self: importlib.import_module("pandas"))  # A module cannot be pickled.

    def __init__(self, batch_size: int, frequent: int = 50) -> None:
        importlib.import_module("pandas")
        self.batch_size, self.frequent = batch_size, frequent
        self._rows = {"train": [], "eval": [], "epoch": []}
        self.start_time = self.last_epoch_time = datetime.datetime.now()
        self.last_time = time.time()

    @property
    def train_df(self) -> Any:
        """The metrics and the speed during training."""
        return self._pandas.DataFrame(self._rows["train"])

    @property
    def eval_df(self) -> Any:
        """The metrics of each evaluation."""
        return self._pandas.DataFrame(self._rows["eval"])

    @property
    def epoch_df(self) -> Any:
        """The time that each epoch took."""
        return self._pandas.DataFrame(self._rows["epoch"])

    @property
    def all_dataframes(self) -> dict[str, Any]:
        """The tables "train", "eval" and "epoch"."""
        return {name: self._pandas.DataFrame(rows) for name, rows in self._rows.items()}

    def elapsed(self) -> datetime.timedelta:
        """Return the time since this logger was made."""
        return datetime.datetime.now() - self.start_time

    def append_metrics(self, metrics: dict[str, Any], df_name: str) -> None:
        """Add a row to one of the tables."""
        self._rows[df_name].append(dict(metrics))

    def train_cb(self, param: BatchEndParam) -> None:
        """Note the end of a training batch."""
        if param.nbatch % self.frequent == 0:
            self._note(param, "train", self.frequent if param.nbatch else 1)

    def eval_cb(self, param: BatchEndParam) -> None:
        """Note the end of an evaluation."""
        self._note(param, "eval", param.nbatch)

    def epoch_cb(self, *_: Any) -> None:
        """Note the end of an epoch."""
        began, self.last_epoch_time = self.last_epoch_time, datetime.datetime.now()
        self.append_metrics({"elapsed": self.elapsed(), "epoch_time": self.last_epoch_time - began}, "epoch")
        self.last_time = time.time()

    def callback_args(self) -> dict[str, Any]:
        """Return the keywords for `fit`."""
        return {
            "batch_end_callback": self.train_cb,
            "eval_end_callback": self.eval_cb,
            "epoch_end_callback": self.epoch_cb,
        }

    def _note(self, param: BatchEndParam, table: str, batches: int) -> None:
        began, self.last_time = self.last_time, time.time()
        speed = batches / (self.last_time - began) if self.last_time > began else math.inf
        row = {}
        if param.eval_metric is not None:
            row.update(param.eval_metric.get_name_value())
            if table == "train":
                param.eval_metric.reset_local()
        row.update(batches_per_sec=speed, records_per_sec=speed * self.batch_size, elapsed=self.elapsed())
        self.append_metrics({**row, "minibatch_count": param.nbatch, "epoch": param.epoch}, table)


class LiveBokehChart:
    """Not supported: these charts were written for Bokeh 0.12."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise UnsupportedError(f"{type(self).__name__} is not supported. Plot a PandasLogger's tables instead.")


class LiveTimeSeries(LiveBokehChart):
    """Not supported."""


class LiveLearningCurve(LiveBokehChart):
    """Not supported."""


def args_wrapper(*args: Any) -> dict[str, list[Any]]:
    """Return the keywords that give `fit` the callbacks of several loggers."""
    merged: dict[str, list[Any]] = {}
    for logger in args:
        for keyword, callback in logger.callback_args().items():
            merged.setdefault(keyword, []).append(callback)
    return merged
