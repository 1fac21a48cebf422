"""Timing kernels for whoever asks. While nobody does, the cost is one look at a name for each call or graph."""

import time
from collections.abc import Callable
from typing import Any

from relight._core import devices
from relight._core.plan import Plan

#: Is told of a plan that ran, and when it began and ended by `time.perf_counter_ns`.
Listener = Callable[[Plan, int, int], None]

#: Who listens to single calls, and who to the steps of compiled graphs. Both serve all threads.
on_call: Listener | None = None
on_step: Listener | None = None


def timed(plan: Plan, listener: Listener) -> Callable[..., Any]:
    """Return `plan.run`, made to wait for its device and report."""

    def run(*tensors: Any, **into: Any) -> Any:
        devices.synchronize()
        start = time.perf_counter_ns()
        results = plan.run(*tensors, **into)
        devices.synchronize()
        listener(plan, start, time.perf_counter_ns())
        return results

    return run
