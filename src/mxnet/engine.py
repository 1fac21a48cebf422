"""Bulk execution. Relight runs each call at once and has no queue to batch for, so the size is only remembered."""

import operator
import threading
from collections.abc import Iterator
from contextlib import contextmanager

__all__ = ["bulk", "set_bulk_size"]


class _Setting(threading.local):
    size = 0


_setting = _Setting()


def set_bulk_size(size: int) -> int:
    """Set how many operators this thread may run as one, and return what that was."""
    previous, _setting.size = _setting.size, operator.index(size)
    return previous


@contextmanager
def bulk(size: int) -> Iterator[None]:
    """Set the bulk size for the length of a `with` block."""
    previous = set_bulk_size(size)
    try:
        yield
    finally:
        set_bulk_size(previous)
