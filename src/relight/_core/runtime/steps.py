"""Kernel calls that were planned ahead. They read and write registers, which are the places of a list."""

from collections.abc import Callable, Iterable, Sequence
from operator import itemgetter
from typing import Any

from relight._core.ops.plan import KERNEL_ERRORS, Plan
from relight._core.runtime import deferred, profiling
from relight._core.system import torch_modes


class Step:
    """One kernel call, which writes its outputs to the registers from `first` on, and then empties `frees`."""

    __slots__ = ("frees", "into", "name", "plan", "read", "run", "writes")

    def __init__(
        self,
        plan: Plan,
        reads: Sequence[int],
        first: int,
        frees: Iterable[int],
        into: int | None = None,
        name: str = "",
    ) -> None:
        """`into` is a register whose tensor the kernel may overwrite. `name` is the node's, for errors."""
        self.plan, self.read, self.frees, self.into, self.name = plan, picker(reads), tuple(frees), into, name
        self.run = plan.run
        self.writes: Any = slice(first, first + len(plan.outputs)) if plan.many else first


def run_steps(steps: Sequence[Step], registers: list[Any], listeners: profiling.Listeners | None) -> None:
    """Run the steps in order, and tell the listeners of each."""
    if torch_modes.are_set():
        with torch_modes.shut_out():
            return run_unguarded(steps, registers, listeners)
    run_unguarded(steps, registers, listeners)


def run_unguarded(steps: Sequence[Step], registers: list[Any], listeners: profiling.Listeners | None) -> None:
    """Do what `run_steps` does, for a caller that has shut out PyTorch's modes once for many short runs."""
    for step in steps:
        read, run = step.read, step.run if listeners is None else profiling.timed(step.plan, listeners, step.name)
        if deferred.tasks:
            run = deferred.deferring(step.plan, run)
        try:
            if step.into is None:
                registers[step.writes] = run(*read(registers))
            else:
                registers[step.writes] = run(*read(registers), into=registers[step.into])
        except KERNEL_ERRORS as error:
            raise step.plan.explain(error, step.name) from error.__cause__
        for register in step.frees:
            registers[register] = None


def picker(places: Sequence[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    """Return a quick function that picks the items at these places."""
    if len(places) > 1:
        return itemgetter(*places)
    return itemgetter(slice(places[0], places[0] + 1) if places else slice(0))
