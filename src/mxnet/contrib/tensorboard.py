"""Logging a module's metrics for TensorBoard."""

import importlib
import importlib.util
from typing import Any

__all__ = ["LogMetricsCallback"]


class LogMetricsCallback:
    """A callback for the ends of batches or evaluations, which writes each metric against the epoch.

    It needs tensorboardX, or mxboard, which is no longer maintained.
    """

    def __init__(self, logging_dir: str, prefix: str | None = None) -> None:
        library = next(filter(importlib.util.find_spec, ("tensorboardX", "mxboard")), None)
        if library is None:
            raise ImportError("LogMetricsCallback needs a writer of event files: pip install tensorboardX")
        self.prefix, self.summary_writer = prefix, importlib.import_module(library).SummaryWriter(logging_dir)

    def __call__(self, param: Any) -> None:
        """Write the metrics of a `BatchEndParam`."""
        if param.eval_metric is None:
            return
        for name, value in param.eval_metric.get_name_value():
            tag = name if self.prefix is None else f"{self.prefix}-{name}"
            self.summary_writer.add_scalar(tag, value, global_step=param.epoch)
