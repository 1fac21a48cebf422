"""Reporting kernels to whoever asks. While nobody does, the cost is one look at a name for each call or graph."""

import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from relight._core.ops.plan import Plan
from relight._core.system.locks import fork_safe_lock
from relight._core.types import devices


class Run(NamedTuple):
    """A kernel that has run."""

    plan: Plan
    #: The name of its node, if it is a step of a graph.
    name: str
    results: Sequence[Any]
    #: When it began and ended, by `time.perf_counter_ns`.
    start: int
    end: int


class Listener:
    """Is told of the kernels that run, in all threads."""

    def before(self, plan: Plan, tensors: Sequence[Any]) -> Any:
        """Look at the inputs, which the kernel may overwrite. What this returns is passed to `after`."""

    def after(self, run: Run, noted: Any) -> None:
        """Look at the outcome."""


Listeners = tuple[Listener, ...]

#: Who listens to single calls, and who to the steps of compiled graphs.
on_call: Listeners | None = None
on_step: Listeners | None = None
_changing = fork_safe_lock()


def subscribe(listener: Listener, calls: bool, steps: bool) -> None:
    """Say what a listener is to be told of from now on, which may be nothing."""
    global on_call, on_step

    def changed(listeners: Listeners | None, listens: bool) -> Listeners | None:
        return (*(each for each in listeners or () if each is not listener), *[listener] * listens) or None

    with _changing:
        on_call, on_step = changed(on_call, calls), changed(on_step, steps)


def timed(plan: Plan, listeners: Listeners, name: str = "") -> Callable[..., Any]:
    """Return `plan.run`, made to wait for its device and report."""

    def run(*tensors: Any, **into: Any) -> Any:
        notes = [listener.before(plan, tensors) for listener in listeners]
        devices.synchronize()
        start = time.perf_counter_ns()
        results = plan.run(*tensors, **into)
        devices.synchronize()
        report = Run(plan, name, results if plan.many else [results], start, time.perf_counter_ns())
        for listener, noted in zip(listeners, notes, strict=True):
            listener.after(report, noted)
        return results

    return run
