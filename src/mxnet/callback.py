"""Callbacks for `Module.fit`. Scripts parse their log lines, so those are MXNet's to the letter."""

import logging
import math
import time
from collections.abc import Callable
from typing import Any

from mxnet.module._checkpoints import save_checkpoint
from mxnet.module.base_module import BatchEndParam
from relight._engine.formats import Path

__all__ = [
    "LogValidationMetricsCallback",
    "ProgressBar",
    "Speedometer",
    "do_checkpoint",
    "log_train_metric",
    "module_checkpoint",
]


def module_checkpoint(
    mod: Any, prefix: Path, period: int = 1, save_optimizer_states: bool = False
) -> Callable[..., None]:
    """Return an `epoch_end_callback` that has a module save itself every `period` epochs."""

    def save(iter_no: int, sym: Any = None, arg: Any = None, aux: Any = None) -> None:
        if _is_due(iter_no, period):
            mod.save_checkpoint(prefix, iter_no + 1, save_optimizer_states)

    return save


def do_checkpoint(prefix: Path, period: int = 1) -> Callable[..., None]:
    """Return an `epoch_end_callback` for `Module.fit`, which saves the symbol and the parameters.

    Args:
        prefix: The start of the file names. The first epoch writes `PREFIX-symbol.json` and `PREFIX-0001.params`.
        period: How many epochs pass from one checkpoint to the next.

    Example:
        >>> import os
        >>> import numpy as np
        >>> import mxnet as mx
        >>> batches = mx.io.NDArrayIter(np.array([[-1.0], [1.0]] * 4), np.array([0, 1] * 4), batch_size=4)
        >>> scores = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=2, name="fc")
        >>> module = mx.mod.Module(mx.sym.SoftmaxOutput(scores, name="softmax"))
        >>> module.fit(batches, num_epoch=3, epoch_end_callback=mx.callback.do_checkpoint("run", period=2))
        >>> [name for name in os.listdir() if name.startswith("run-0")]
        ['run-0002.params']
    """

    def save(iter_no: int, sym: Any, arg: Any, aux: Any) -> None:
        if _is_due(iter_no, period):
            save_checkpoint(prefix, iter_no + 1, sym, arg, aux)

    return save


def log_train_metric(period: int, auto_reset: bool = False) -> Callable[[BatchEndParam], None]:
    """Return a `batch_end_callback` that logs the metric every `period` batches, and may then start it afresh."""

    def log(param: BatchEndParam) -> None:
        if param.nbatch % period == 0:
            for name, value in _readings(param, auto_reset):
                logging.info("Iter[%d] Batch[%d] Train-%s=%f", param.epoch, param.nbatch, name, value)

    return log


class Speedometer:
    """A `batch_end_callback` for `Module.fit`, which logs the samples per second and the training metric.

    It logs at the level `INFO`, so call `logging.basicConfig(level=logging.INFO)` to see its lines.

    Args:
        batch_size: The number of samples in a batch, from which the speed is computed.
        frequent: How many batches pass from one line to the next.
        auto_reset: Whether each line's metric covers only the batches since the line before. Otherwise it covers the
            epoch so far.

    Example:
        >>> import numpy as np
        >>> import mxnet as mx
        >>> batches = mx.io.NDArrayIter(np.array([[-1.0], [1.0]] * 4), np.array([0, 1] * 4), batch_size=4)
        >>> scores = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=2, name="fc")
        >>> module = mx.mod.Module(mx.sym.SoftmaxOutput(scores, name="softmax"))
        >>> module.fit(batches, num_epoch=1, batch_end_callback=mx.callback.Speedometer(4, frequent=1))
    """

    def __init__(self, batch_size: int, frequent: int = 50, auto_reset: bool = True) -> None:
        self.batch_size, self.frequent, self.auto_reset = batch_size, frequent, auto_reset
        self.init, self.tic, self.last_count = False, 0.0, 0

    def __call__(self, param: BatchEndParam) -> None:
        """Note that a batch has ended."""
        timing = self.init and param.nbatch >= self.last_count  # A new epoch starts the clock again.
        self.init, self.last_count = True, param.nbatch
        if timing:
            if param.nbatch % self.frequent:
                return
            self._log(param, time.time() - self.tic)
        self.tic = time.time()

    def _log(self, param: BatchEndParam, seconds: float) -> None:
        speed = f"Speed: {self.frequent * self.batch_size / seconds if seconds else math.inf:.2f} samples/sec"
        if param.eval_metric is None:
            logging.info("Iter[%d] Batch [%d]\t%s", param.epoch, param.nbatch, speed)
            return
        first = param.nbatch - self.frequent if self.auto_reset else 0
        values = "".join(f"\t{name}={value:f}" for name, value in _readings(param, self.auto_reset))
        logging.info("Epoch[%d] Batch [%d-%d]\t%s%s", param.epoch, first, param.nbatch, speed, values)


class ProgressBar:
    """Logs a bar of `length` characters, which is full after `total` batches."""

    def __init__(self, total: int, length: int = 80) -> None:
        self.total, self.bar_len = total, length

    def __call__(self, param: BatchEndParam) -> None:
        """Note that a batch has ended."""
        bar = "=" * round(self.bar_len * param.nbatch / self.total)
        logging.info("[%s] %d%%\r", bar.ljust(self.bar_len, "-"), math.ceil(100 * param.nbatch / self.total))


class LogValidationMetricsCallback:
    """An `eval_end_callback` that logs the metric."""

    def __call__(self, param: BatchEndParam) -> None:
        """Note that an evaluation has ended."""
        for name, value in _readings(param, reset=False):
            logging.info("Epoch[%d] Validation-%s=%f", param.epoch, name, value)


def _is_due(epoch: int, period: int) -> bool:
    return (epoch + 1) % max(int(period), 1) == 0


def _readings(param: BatchEndParam, reset: bool) -> list[tuple[str, float]]:
    if param.eval_metric is None:
        return []
    readings = param.eval_metric.get_name_value()
    if reset:
        param.eval_metric.reset_local()
    return readings
