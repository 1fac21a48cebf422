"""Checks of values that lie on a GPU. Reading one would stall the host, so they wait until it has to stall anyway."""

from collections import deque
from collections.abc import Callable

from torch import Tensor

from relight._core.errors import MXNetError

_MAX_WAITING = 4096  # A program that never reads a result stalls once in this many checks.

_waiting: deque[tuple[Tensor, Callable[..., None]]] = deque()


def postpone(check: Callable[..., None], numbers: Tensor) -> None:
    """Arrange for `check` to be called with the elements of a short vector."""
    _waiting.append((numbers, check))
    if len(_waiting) > _MAX_WAITING:
        run()


def forget() -> None:
    """Drop the checks that are waiting."""
    _waiting.clear()


def run() -> None:
    """Make the checks that are waiting. The first that fails is raised, and the others are forgotten."""
    while _waiting:
        try:
            numbers, check = _waiting.popleft()
        except IndexError:  # Another thread took the last.
            return
        try:
            check(*numbers.tolist())
        except MXNetError as error:
            forget()
            advice = "To find the call, run on a CPU, or put mx.nd.waitall() after those that you suspect."
            raise type(error)(f"an earlier call on a GPU failed: {error} {advice}") from None
