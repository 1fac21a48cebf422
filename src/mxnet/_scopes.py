"""Settings that a `with` block changes for its own thread."""

import threading
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class ScopeStack(threading.local, Generic[T]):
    """A stack for each thread. Its top is `value`, which MXNet's programs also read and set directly."""

    def __init__(self, default: Callable[[], T]) -> None:
        self.value = default()
        self._outer: list[T] = []

    def push(self, value: T) -> None:
        """Enter a scope."""
        self._outer.append(self.value)
        self.value = value

    def pop(self) -> None:
        """Leave the innermost scope."""
        self.value = self._outer.pop()
