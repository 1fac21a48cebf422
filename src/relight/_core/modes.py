"""The switches that change what an operator call does. Each thread has its own."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple


class Mode(NamedTuple):
    """The switches that take part in choosing and preparing a kernel."""

    training: bool = False
    np_shape: bool = False
    tuned: bool = os.environ.get("RELIGHT_TUNED", "1") != "0"  # Off: plain kernels only, and no fusion.
    merging: bool = True  # Off: a graph computes a repeated expression each time.


class _State(threading.local):
    recording = False
    mode = Mode()


state = _State()


def set_recording(recording: bool) -> bool:
    """Turn the tape on or off, and return what it was."""
    previous, state.recording = state.recording, recording
    return previous


def set_mode(**switches: bool) -> Mode:
    """Change some of this thread's switches, and return the mode as it was."""
    previous = state.mode
    state.mode = previous._replace(**switches)
    return previous


def set_default_mode(**switches: bool) -> None:
    """Change the switches that every thread starts with."""
    _State.mode = _State.mode._replace(**switches)


@contextmanager
def switched(*, recording: bool | None = None, **switches: bool) -> Iterator[None]:
    """Change some switches for the length of a `with` block."""
    was_recording = set_recording(state.recording if recording is None else recording)
    previous = set_mode(**switches)
    try:
        yield
    finally:
        state.recording, state.mode = was_recording, previous
