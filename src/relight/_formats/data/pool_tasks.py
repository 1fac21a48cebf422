"""Telling when a `multiprocessing.Pool` worker has left a task. A Pool has no hook for that, so its frame is read."""

import sys
import traceback
from types import FrameType


class PoolTask:
    """The task that a worker was in at some moment."""

    def __init__(self, worker: FrameType) -> None:
        self._worker = worker
        self._number = self._current_number()

    @classmethod
    def current(cls) -> "PoolTask | None":
        """Return the task of this thread, or None unless it is a worker process."""
        pool = sys.modules.get("multiprocessing.pool")
        for frame, _ in traceback.walk_stack(sys._getframe()) if pool else ():
            if pool and frame.f_code is pool.worker.__code__ and frame.f_locals.get("wrap_exception"):  # No thread has.
                return cls(frame)
        return None

    def is_over(self) -> bool:
        """Whether the worker has gone on to another task. The Pool's initializer is no task, so it is over at once."""
        return self._number is None or self._number != self._current_number()

    def _current_number(self) -> tuple[int, int] | None:
        names = self._worker.f_locals
        return (names["job"], names["i"]) if "job" in names else None
