"""Timing each kernel."""

import time
from collections.abc import Callable
from typing import Any

from relight._core.ops.plan import Plan
from relight._core.runtime.execution import Interceptor, install
from relight._core.types import devices


class Timer(Interceptor):
    """Times the kernels of all threads. It waits for the GPUs before and after each."""

    _calls = False

    def select(self, calls: bool, steps: bool) -> None:
        """Say whether single calls, and the steps of graphs, are to be timed from now on."""
        self._calls, self.sees_layers = calls, steps
        install(self, calls or steps)

    def timed(self, plan: Plan, node: str, start: int, end: int) -> None:
        """Hear when a kernel began and ended, by `time.perf_counter_ns`. A single call has no node's name."""
        raise NotImplementedError

    def intercept(self, plan: Plan, node: Any, run: Callable[..., Any], *tensors: Any, **into: Any) -> Any:
        if not (self.sees_layers if node else self._calls):
            return run(*tensors, **into)
        devices.synchronize()
        start = time.perf_counter_ns()
        results = run(*tensors, **into)
        devices.synchronize()
        self.timed(plan, node.name if node else "", start, time.perf_counter_ns())
        return results
