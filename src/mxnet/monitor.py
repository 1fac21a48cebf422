"""Statistics of a network's outputs, gradients and weights, for debugging. Also known as `mx.mon`."""

import logging
import math
import re
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from mxnet._watching import Reporter
from mxnet.base import _as_list
from mxnet.executor import Executor
from mxnet.ndarray import NDArray

__all__ = ["Monitor"]


class Monitor:
    """Every `interval` batches, applies `stat_func` to each array whose name starts with a match of `pattern`.

    The default statistic is the root mean square. `monitor_all` adds operators' inputs, and `sort` orders
    the results by name. The batches in between run at full speed.
    """

    def __init__(
        self,
        interval: int,
        stat_func: Callable[[NDArray], Any] | None = None,
        pattern: str = ".*",
        sort: bool = False,
        monitor_all: bool = False,
    ) -> None:
        self.interval, self.stat_func = interval, stat_func or _root_mean_square
        self.re_prog, self.sort, self.monitor_all = re.compile(pattern), sort, monitor_all
        self.step, self.activated = 0, False
        self.queue: list[tuple[int, str, Any]] = []
        self.exes: list[Executor] = []

    def install(self, exe: Executor) -> None:
        """Watch an executor."""
        reference = weakref.ref(self)  # Otherwise the executor's arrays would be part of a cycle.

        def note(name: bytes, array: NDArray) -> None:
            if monitor := reference():
                monitor.stat_helper(name, array)

        def watcher() -> Reporter | None:
            monitor = reference()
            return Reporter(note, monitor.monitor_all) if monitor and monitor.activated else None

        exe._watcher = watcher
        if exe not in self.exes:
            self.exes.append(exe)

    def stat_helper(self, name: bytes, array: NDArray) -> None:
        """Take the statistic of one array, if it is wanted. This is the executors' callback."""
        if self.activated and self.re_prog.match(name.decode()):
            self.queue.append((self.step, name.decode(), self.stat_func(array)))

    def tic(self) -> None:
        """Begin a batch."""
        if self.step % self.interval == 0:
            self.queue, self.activated = [], True
        self.step += 1

    def toc(self) -> list[tuple[int, str, str]]:
        """End a batch. If it was watched, return its number with each name and statistic, as text."""
        if not self.activated:
            return []
        for exe in self.exes:
            names = exe._symbol.list_arguments() + exe._symbol.list_auxiliary_states()
            for name, array in zip(names, exe.arg_arrays + exe.aux_arrays, strict=True):
                self.stat_helper(name.encode(), array)
        rows, self.queue, self.activated = self.queue, [], False
        if self.sort:
            rows.sort(key=lambda row: row[1])
        return [(step, name, "".join(f"{_plain(each)!s}\t" for each in _as_list(stats))) for step, name, stats in rows]

    def toc_print(self) -> None:
        """End a batch, and log its statistics."""
        for row in self.toc():
            logging.info("Batch: %7d %-30s %s", *row)


def _root_mean_square(array: NDArray) -> NDArray:
    wide = array if array.dtype is np.float64 else array.astype("float32", copy=False)
    return wide.norm() / math.sqrt(max(array.size, 1))


def _plain(statistic: Any) -> Any:
    if not isinstance(statistic, NDArray):
        return statistic
    return statistic.asscalar() if statistic.shape == (1,) else statistic.asnumpy()
