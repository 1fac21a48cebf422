"""The switches that change what an operator call does. Each thread has its own."""

import os
import threading
from functools import cache
from typing import NamedTuple


class Mode(NamedTuple):
    """The switches that take part in choosing and preparing a kernel."""

    training: bool = False
    np_shape: bool = False
    sampling: bool = False  # Training's behaviour with no backward pass to follow, as in Monte Carlo dropout.
    tuned: bool = os.environ.get("RELIGHT_TUNED", "1") != "0"  # Off: plain kernels only, and no fusion.
    merging: bool = True  # Off: a graph computes a repeated expression each time.
    joining: bool = True  # Off: each native layer is a call of its own, which can be timed.


@cache
def _changed(mode: Mode, **switches: bool) -> Mode:
    return _shared(mode._replace(**switches))


@cache
def _shared(mode: Mode) -> Mode:
    """Return one object for all equal modes, which spares caches the comparison of their parts."""
    return mode


class _State(threading.local):
    recording = False
    mode = _shared(Mode())


state = _State()


def set_mode(**switches: bool) -> Mode:
    """Change some of this thread's switches, and return the mode as it was."""
    previous = state.mode
    state.mode = _changed(previous, **switches)
    return previous


def set_default_mode(**switches: bool) -> None:
    """Change the switches that every thread starts with."""
    _State.mode = _changed(_State.mode, **switches)


class switched:  # noqa: N801 - It reads as a function, but a generator would cost more.
    """Changes some switches for the length of a `with` block."""

    __slots__ = ("_before", "_recording", "_switches")

    def __init__(self, *, recording: bool | None = None, **switches: bool) -> None:
        if "training" in switches:  # The engine's own passes train whenever they say so, on the tape or not.
            switches.setdefault("sampling", False)
        self._recording, self._switches = recording, switches

    def __enter__(self) -> None:
        self._before = state.recording, set_mode(**self._switches)
        if self._recording is not None:
            state.recording = self._recording

    def __exit__(self, *exception: object) -> None:
        state.recording, state.mode = self._before
