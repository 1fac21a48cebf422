"""Starting, stopping and reading the profiler. There is one for the whole process."""

import atexit
import os
import warnings
from dataclasses import dataclass, fields, replace
from typing import Any, Literal

from mxnet.profiler._recording import COLUMNS, Recording, as_json, as_table
from relight._engine import REQUIRED, ArgumentError, Attribute, Plan, Timer, UnsupportedError, host, process


@dataclass(frozen=True)
class _Config:
    filename: str = "profile.json"
    profile_all: bool = False
    profile_symbolic: bool = True
    profile_imperative: bool = True
    profile_memory: bool = True
    profile_api: bool = True
    continuous_dump: bool = True
    dump_period: float = 1.0
    aggregate_stats: bool = False


class _Profiler(Timer):
    def __init__(self) -> None:
        self.config, self.recording = _Config(), Recording()
        self.running = False

    def switch(self, running: bool) -> None:
        self.running, config = running, self.config
        calls, steps = (config.profile_all or each for each in (config.profile_imperative, config.profile_symbolic))
        self.select(running and calls, running and steps)

    def note_span(self, category: str, name: str, start: int, end: int, **details: str) -> None:
        if self.running:
            self.recording.add_event("X", category, name, start, dur=(end - start) / 1e3, args=details)
            self.recording.tally("Time", category, name, (end - start) / 1e6)

    def after_fork(self) -> None:
        """A worker must neither gather events for ever nor overwrite its parent's file."""
        self.switch(False)
        self.recording = Recording()

    def save_if_continuous(self) -> None:
        if self.config.continuous_dump and self.recording.events:
            self.recording.save_trace(self.config.filename)

    def timed(self, plan: Plan, node: str, start: int, end: int) -> None:
        name = plan.call.op.name
        details = {"inputs": "; ".join(str(spec.as_facts()) for spec in plan.inputs)}
        if node:
            self.note_span("layer", node, start, end)
        self.note_span("operator", name, start, end, **details, **({"node": node} if node else {}))
        if self.config.profile_all or self.config.profile_memory:
            size = sum(spec.nbytes for spec in plan.outputs if spec.stype == "default")
            self.recording.tally("Memory", "operator outputs", name, size / 1e3)


profiler = _Profiler()
atexit.register(profiler.save_if_continuous)
host.at_fork(after_in_child=profiler.after_fork)
if (_mode := process.whole_number("MXNET_PROFILER_MODE")) is not None:
    _KINDS = "profile_symbolic", "profile_imperative", "profile_api", "profile_memory"
    profiler.config = replace(profiler.config, **{kind: bool(_mode >> bit & 1) for bit, kind in enumerate(_KINDS)})  # type: ignore[arg-type]
profiler.switch(os.environ.get("MXNET_PROFILER_AUTOSTART") == "1")


def _check_process(profile_process: str) -> None:
    if profile_process != "worker":
        raise UnsupportedError(f"only this process, the 'worker', can be profiled, not {profile_process!r}.")


def set_config(**kwargs: Any) -> None:
    """Say what to record. Settings that are left out go back to their defaults.

    filename: where `dump` writes; by default "profile.json".
    profile_imperative, profile_symbolic: time single calls, and the steps of compiled graphs; by default both.
    profile_memory: add up the sizes of each operator's dense outputs; by default on.
    profile_all: all of those. `profile_api` adds nothing, since there is no C API.
    continuous_dump: also write the file on stopping and at exit; by default on. `dump_period` is a hint.
    aggregate_stats: a hint, since `dumps` always has statistics.
    """
    _check_process(kwargs.pop("profile_process", "worker"))
    known = {each.name: Attribute.from_annotation(each.name, each.type, REQUIRED) for each in fields(_Config)}
    if unknown := kwargs.keys() - known.keys():
        raise ArgumentError(f"the profiler has no setting {min(unknown)!r}; it takes {', '.join(known)}.")
    profiler.config = _Config(**{name: known[name].parse(value) for name, value in kwargs.items()})
    profiler.switch(profiler.running)


def set_state(state: Literal["run", "stop"] = "stop", profile_process: str = "worker") -> None:
    """Start or stop recording."""
    _check_process(profile_process)
    if state not in ("run", "stop"):
        raise ArgumentError(f"state must be 'run' or 'stop', not {state!r}.")
    profiler.switch(state == "run")
    if state == "stop":
        profiler.save_if_continuous()


def pause(profile_process: str = "worker") -> None:
    """Record nothing until `resume`."""
    _check_process(profile_process)
    profiler.switch(False)


def resume(profile_process: str = "worker") -> None:
    """Go on recording."""
    set_state("run", profile_process)


def dump(finished: bool = True, profile_process: str = "worker") -> None:
    """Write the trace, which chrome://tracing and Perfetto can show. With `finished`, also stop and forget it."""
    _check_process(profile_process)
    if finished:
        profiler.switch(False)
    profiler.recording.save_trace(profiler.config.filename)
    if finished:
        profiler.recording.events.clear()


def dumps(reset: bool = False, format: str = "table", sort_by: str = "total", ascending: bool = False) -> str:
    """Return the statistics as a "table" or as "json", sorted by "total", "avg", "min", "max" or "count"."""
    formats = {"table": as_table, "json": as_json}
    if format not in formats or sort_by not in COLUMNS:
        raise ArgumentError(
            f"format must be in {list(formats)} and sort_by in {list(COLUMNS)}, not {format!r}, {sort_by!r}."
        )
    return formats[format](profiler.recording.statistics(COLUMNS[sort_by], ascending, reset))


def profiler_set_config(mode: str = "symbolic", filename: str = "profile.json") -> None:
    """The older form of `set_config`."""
    warnings.warn("profiler_set_config is now set_config.", DeprecationWarning, stacklevel=2)
    set_config(filename=filename, **{f"profile_{mode}": True})


def profiler_set_state(state: Literal["run", "stop"] = "stop") -> None:
    """The older name of `set_state`."""
    warnings.warn("profiler_set_state is now set_state.", DeprecationWarning, stacklevel=2)
    set_state(state)


def dump_profile() -> None:
    """The older name of `dump`."""
    warnings.warn("dump_profile is now dump.", DeprecationWarning, stacklevel=2)
    dump()
