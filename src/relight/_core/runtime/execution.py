"""The one place where a plan's kernel runs, and the one way to step in between."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from operator import attrgetter
from typing import Any

from relight._core.ops.plan import KERNEL_ERRORS, Plan
from relight._core.ops.rules import Gradients
from relight._core.runtime.records import Record
from relight._core.system.locks import fork_safe_lock


class Interceptor:
    """Stands between the engine and every kernel, for as long as it is installed.

    A `node` is the graph's node that a kernel runs for, or `None` for a single call.
    """

    #: Those of a higher rank see a call first.
    rank = 0
    #: If this is set, it is a watcher: it sees only this thread, whose graphs then run unfused, node by node, on the
    #: tape. Only watchers have the last two methods called.
    thread: int | None = None
    #: Whether it needs each layer of a graph to be a step of its own, and not part of a chain.
    sees_layers = False

    def intercept(self, plan: Plan, node: Any, run: Callable[..., Any], *tensors: Any, **into: Any) -> Any:
        """Return what `run` does. It may overwrite `into`, which may be withheld."""
        return run(*tensors, **into)

    def recorded(self, record: Record, node: Any) -> None:
        """Hear of a step that has just gone on the tape."""

    def pull(self, record: Record, run: Callable[[Gradients], Gradients], grads: Gradients) -> Gradients:
        """Return what `run` does, which is the backward pass of a step."""
        return run(grads)


#: All that are installed, by rank. While there are none, a kernel pays one look at this name.
interceptors: tuple[Interceptor, ...] = ()
_changing = fork_safe_lock()


def execute(plan: Plan, tensors: Sequence[Any], node: Any = None, into: Any = None) -> Any:
    """Run a plan's kernel. The caller has shut out PyTorch's modes."""
    try:
        run = _intercepted(plan, node) if interceptors else plan.run
        return run(*tensors) if into is None else run(*tensors, into=into)
    except KERNEL_ERRORS as error:
        raise plan.explain(error, node.name if node else "") from error.__cause__


def _intercepted(plan: Plan, node: Any) -> Callable[..., Any]:
    run = plan.run
    for each in interceptors:
        if each.thread in (None, threading.get_ident()):
            run = partial(each.intercept, plan, node, run)
    return run


def install(interceptor: Interceptor, installed: bool = True) -> None:
    """Add an interceptor, or remove it."""
    global interceptors
    with _changing:
        others = [each for each in interceptors if each is not interceptor]
        interceptors = tuple(sorted([*others, interceptor] if installed else others, key=attrgetter("rank")))


@contextlib.contextmanager
def watched_by(watcher: Interceptor) -> Iterator[None]:
    """Install a watcher of this thread for the length of a `with` block."""
    watcher.thread = threading.get_ident()
    install(watcher)
    try:
        yield
    finally:
        install(watcher, False)


def watchers() -> Sequence[Interceptor]:
    """Return this thread's watchers."""
    return interceptors and [each for each in interceptors if each.thread == threading.get_ident()]
