"""Settings that a `with` block changes for its own thread."""

import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar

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


def class_property(stack: str) -> Any:
    """Return a property for a metaclass, which reads and sets the top of the class's stack of that name."""
    return property(lambda cls: getattr(cls, stack).value, lambda cls, top: setattr(getattr(cls, stack), "value", top))


class HasCurrent(type):
    """The type of a class whose `current` is its innermost scope."""

    current = class_property("_current")
