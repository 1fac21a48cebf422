"""Devices."""

import functools
from typing import Any

from relight._engine import UnsupportedError, devices, random


class Device:
    """The host, whose id is -1, or a CUDA device. There is one object for each."""

    def __init__(self, number: int) -> None:
        self._number, self._graph_enabled = number, False
        self._place = devices.CPU if number < 0 else devices.Device("gpu", number)
        #: How often `RunGraph` was called since calls were last to be held back, if any were.
        self._graph_runs: int | None = None
        self._seeds_used: set[int] = set()

    def id(self) -> int:
        """Return -1 for the host, and otherwise the GPU's number."""
        return self._number

    def host(self) -> "Device":
        """Return the host."""
        return device_numbered(-1)

    def SetRandSeed(self, seed: int) -> None:
        """Restart this device's random numbers."""
        random.seed(int(seed), self._place)
        self._seeds_used.clear()

    def _seed_once(self, seed: int) -> None:
        """Restart the random numbers from an operator's seed, unless that would repeat its draws."""
        if seed not in self._seeds_used:
            random.seed(seed, self._place)
            self._seeds_used.add(seed)

    def Sync(self) -> None:
        """Wait for queued work."""
        devices.synchronize()

    def EnableGraph(self, enable: bool) -> None:
        """Set the flag that `graph_enabled` reports. Calls run at once either way: graphs belong to models."""
        self._graph_enabled = bool(enable)
        self._graph_runs = 0 if enable else self._graph_runs

    def graph_enabled(self) -> bool:
        """Return what `EnableGraph` was last given."""
        return self._graph_enabled

    def RunGraph(self, serial: bool = False) -> None:
        """Wait for the calls made so far. They were never held back, so asking to repeat them is an error."""
        if self._graph_runs and not self._graph_enabled:
            raise UnsupportedError("a device cannot repeat its calls. Use Model.compile(inputs, use_graph=True).")
        self._graph_runs = None if self._graph_runs is None else self._graph_runs + 1
        self.Sync()

    def ResetGraph(self) -> None:
        """Forget that calls were made while the graph was enabled."""
        self._graph_runs = 0 if self._graph_enabled else None

    def Reset(self) -> None:
        """Wait for queued work, and clear the graph flag."""
        self.Sync()
        self._graph_enabled, self._graph_runs = False, None

    def SetVerbosity(self, verbosity: int) -> None:
        """Accept a hint for SINGA's profiler, which Relight lacks."""

    def SetSkipIteration(self, skip_iteration: int) -> None:
        """Accept a hint for SINGA's profiler, which Relight lacks."""

    def PrintTimeProfiling(self) -> None:
        """Print nothing, as SINGA does at verbosity 0."""

    def __reduce__(self) -> tuple[Any, ...]:
        return device_numbered, (self._number,)

    def __repr__(self) -> str:
        return f"<singa device {self._place}>"


@functools.cache
def device_numbered(number: int) -> Device:
    """Return the one object for a device."""
    return Device(number)


def device_at(place: devices.Device) -> Device:
    """Return the object for one of the engine's devices."""
    return device_numbered(place.id if place.kind == "gpu" else -1)
