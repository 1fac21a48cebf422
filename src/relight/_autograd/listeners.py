"""Telling listeners of each gradient as soon as it is complete, while the backward pass still runs.

A rule may read a gradient buffer, so buffers are written only at the end of a pass. A listener is therefore told
twice: early, what a buffer is going to hold, and at the end, that it now does.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Protocol
from weakref import WeakValueDictionary

from relight._core.ops.rules import conform
from relight._core.runtime import deferred
from relight._core.runtime.array import Array
from relight._ops.elementwise.binary import add


class Listener(Protocol):
    """Follows some gradient buffers. It is called in the thread that runs the backward pass."""

    def gradient_complete(self, buffer: Array, contents: Callable[[], Array]) -> None:
        """Hear that `contents()` is what the buffer will hold after this pass. It may be read until the pass ends."""

    def gradient_delivered(self, buffer: Array) -> None:
        """Hear that the buffer holds what was announced. If anything came between the two, this is not called."""


#: The listener of each gradient buffer that has one.
listeners: WeakValueDictionary[Array, Listener] = WeakValueDictionary()


class Announcer:
    """Announces the gradients of one backward pass. Its targets are the pass's buffers, each with its `grad_req`."""

    def __init__(self, targets: Sequence[tuple[Array, str]]) -> None:
        # What a buffer will hold is not known early if two gradients go to the same memory.
        writers = Counter(buffer.storage for buffer, _ in targets)
        self._waiting = {
            position: (listener, buffer, req)
            for position, (buffer, req) in enumerate(targets)
            if (listener := listeners.get(buffer)) is not None and writers[buffer.storage] == 1
        }
        self._announced: list[tuple[Listener, Array, int]] = []

    @classmethod
    def of(cls, targets: Sequence[tuple[Array, str]]) -> "Announcer | None":
        """Return an announcer, unless nobody listens to these buffers."""
        return cls(targets) if any(buffer in listeners for buffer, _ in targets) else None

    def announce(self, position: int, gradient: Array | None) -> None:
        """Say that a target's gradient is complete. `None` is zero."""
        if position in self._waiting and not deferred.tasks:  # A deferred kernel's result has no values yet.
            listener, buffer, req = self._waiting.pop(position)
            self._announced.append((listener, buffer, buffer.storage.version))
            listener.gradient_complete(buffer, partial(_contents_after, buffer, req, gradient))

    @contextmanager
    def delivering(self, gradients: Sequence[Array | None]) -> Iterator[None]:
        """Surround the writing of the buffers. Gradients that have not been announced yet are announced first."""
        for position in list(self._waiting):
            self.announce(position, gradients[position])
        # A user's `Function` may have written to a buffer since its announcement, or run a backward pass of its own.
        kept = [(each, buffer) for each, buffer, version in self._announced if buffer.storage.version == version]
        yield
        for listener, buffer in kept:
            listener.gradient_delivered(buffer)


def _contents_after(buffer: Array, req: str, gradient: Array | None) -> Array:
    if gradient is None:
        return Array.zeros(buffer.spec) if req == "write" else buffer
    if req == "add":
        return add(buffer, conform(gradient, buffer.spec))
    if gradient.spec == buffer.spec:
        return gradient
    converted = Array.empty(buffer.spec)
    converted.write(gradient.tensor)
    return converted
