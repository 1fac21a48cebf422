"""What a program can add to its own profile."""

import time
from typing import Self

from mxnet.profiler._control import profiler
from relight._engine import ArgumentError, MXNetError, devices

_SCOPES = {"global": "g", "process": "p", "thread": "t", "task": "t", "marker": "t"}


class _Named:
    def __init__(self, name: str) -> None:
        self.name = name

    def __str__(self) -> str:
        return self.name


class Domain(_Named):
    """A heading under which tasks, frames, counters and markers are listed."""

    def new_task(self, name: str) -> "Task":
        """Return a task in this domain."""
        return Task(self, name)

    def new_frame(self, name: str) -> "Frame":
        """Return a frame in this domain."""
        return Frame(self, name)

    def new_counter(self, name: str, value: int | None = None) -> "Counter":
        """Return a counter in this domain."""
        return Counter(self, name, value)

    def new_marker(self, name: str) -> "Marker":
        """Return a marker in this domain."""
        return Marker(self, name)


class _Member(_Named):
    def __init__(self, domain: Domain, name: str) -> None:
        super().__init__(name)
        self.domain = domain


class _Span(_Member):
    _start: int | None = None

    def start(self) -> None:
        """Begin timing."""
        self._start = _now()

    def stop(self) -> None:
        """End timing."""
        if self._start is None:
            raise MXNetError(f"{self.name} was stopped without being started.")
        profiler.note_span(self.domain.name, self.name, self._start, _now())
        self._start = None


def _now() -> int:
    if profiler.running:
        devices.synchronize()
    return time.perf_counter_ns()


class Task(_Span):
    """A piece of work that is timed from `start` to `stop`."""


class Frame(_Span):
    """One turn of a loop, timed from `start` to `stop`."""


class Event(_Span):
    """A stretch of time that belongs to no domain."""

    def __init__(self, name: str) -> None:
        super().__init__(Domain("event"), name)


class Counter(_Member):
    """A whole number that is plotted over time."""

    def __init__(self, domain: Domain, name: str, value: int | None = None) -> None:
        super().__init__(domain, name)
        self._value = 0
        if value is not None:
            self.set_value(value)

    def set_value(self, value: int) -> None:
        """Set the number."""
        self._value = int(value)
        if profiler.running:
            profiler.recording.add_event("C", self.domain.name, self.name, _now(), args={self.name: self._value})
            profiler.recording.tally("Counter", self.domain.name, self.name, self._value)

    def increment(self, delta: int = 1) -> None:
        """Add to the number."""
        self.set_value(self._value + int(delta))

    def decrement(self, delta: int = 1) -> None:
        """Subtract from the number."""
        self.increment(-delta)

    def __iadd__(self, delta: int) -> Self:
        self.increment(delta)
        return self

    def __isub__(self, delta: int) -> Self:
        self.decrement(delta)
        return self


class Marker(_Member):
    """Flags moments in the trace."""

    def mark(self, scope: str = "process") -> None:
        """Flag this moment, with a line across the whole trace ("global"), the "process" or the "thread"."""
        if scope not in _SCOPES:
            raise ArgumentError(f"scope must be one of {', '.join(_SCOPES)}, not {scope!r}.")
        if profiler.running:
            profiler.recording.add_event("i", self.domain.name, self.name, _now(), s=_SCOPES[scope])
