"""`relight.detect_anomaly`."""

import contextlib
from collections.abc import Iterator

from relight._core.runtime.execution import watched_by
from relight._debug.anomalies import Detector


@contextlib.contextmanager
def detect_anomaly(*, infinities: bool = True) -> Iterator[None]:
    """Raise `AnomalyError` where this thread first makes a NaN or an infinity, in a `with` block or a function.

    The error names the operator and the line of your code, in forward and backward passes. Hybridized blocks and
    executors run unfused meanwhile, and every result is read once more, so this is slow. With `infinities=False`
    only NaN counts.
    """
    with watched_by(Detector(infinities)):
        yield
