"""The six events of a training loop. A handler inherits from the class of each event that it wants."""

from typing import Any

from mxnet.metric import CompositeEvalMetric, EvalMetric


class EventHandler:
    """The base of all handlers. They are called in the order of their `priority` attribute, which defaults to 0."""


class TrainBegin(EventHandler):
    """A handler of the start of training."""

    def train_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        """Act before the first epoch."""


class TrainEnd(EventHandler):
    """A handler of the end of training."""

    def train_end(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        """Act after the last epoch."""


class EpochBegin(EventHandler):
    """A handler of the start of each epoch."""

    def epoch_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        """Act before an epoch."""


class EpochEnd(EventHandler):
    """A handler of the end of each epoch."""

    def epoch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> bool | None:
        """Act after an epoch. Return true to end the training."""
        return False


class BatchBegin(EventHandler):
    """A handler of the start of each batch."""

    def batch_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        """Act before a batch, which comes as the keyword `batch`."""


class BatchEnd(EventHandler):
    """A handler of the end of each batch."""

    def batch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> bool | None:
        """Act on the keywords `batch`, `pred`, `label` and `loss`. Return true to end the epoch."""
        return False


def _check_event_handlers(handlers: Any) -> list[Any]:
    return _all_of(EventHandler, handlers)


def _check_metrics(metrics: Any) -> list[Any]:
    """Return a flat list of the metrics, with composite ones taken apart."""
    nested = [
        _check_metrics(m.metrics) if isinstance(m, CompositeEvalMetric) else [m] for m in _all_of(EvalMetric, metrics)
    ]
    return [metric for group in nested for metric in group]


def _all_of(kind: type, given: Any) -> list[Any]:
    listed = [] if given is None else list(given) if isinstance(given, list | tuple) else [given]
    if not all(isinstance(each, kind) for each in listed):
        raise ValueError(f"expected an {kind.__name__} or a list of them, but got {given!r}.")
    return listed
