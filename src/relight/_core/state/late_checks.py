"""Checks of values that lie on a GPU. Reading one would stall the host, so they wait until it has to stall anyway."""

import contextlib
import threading
from collections import deque
from collections.abc import Callable, Iterator

from torch import Tensor

from relight._core.types.errors import MXNetError

_MAX_WAITING = 4096  # A program that never reads a result stalls once in this many checks.

#: A function that may raise, and the single numbers that it is to be called with.
Check = tuple[Callable[..., None], tuple[Tensor, ...]]

_waiting: deque[Check] = deque()


class _Collector(threading.local):
    checks: list[Check] | None = None


_collector = _Collector()


def postpone(check: Callable[..., None], *numbers: Tensor) -> None:
    """Arrange for `check` to be called with the values of some tensors of one element."""
    if _collector.checks is not None:
        return _collector.checks.append((check, numbers))
    _waiting.append((check, numbers))
    if len(_waiting) > _MAX_WAITING:
        run()


@contextlib.contextmanager
def collected() -> Iterator[list[Check]]:
    """Put this thread's checks on a list instead. Those of a CUDA graph have no values until it is replayed."""
    _collector.checks = []
    try:
        yield _collector.checks
    finally:
        _collector.checks = None


def forget() -> None:
    """Drop the checks that are waiting."""
    _waiting.clear()


def run() -> None:
    """Make the checks that are waiting. The first that fails is raised, and the others are forgotten."""
    while _waiting:
        try:
            check, numbers = _waiting.popleft()
        except IndexError:  # Another thread took the last.
            return
        try:
            check(*[number.item() for number in numbers])
        except MXNetError as error:
            forget()
            advice = "To find the call, run on a CPU, or put mx.nd.waitall() after those that you suspect."
            raise type(error)(f"an earlier call on a GPU failed: {error} {advice}") from None
