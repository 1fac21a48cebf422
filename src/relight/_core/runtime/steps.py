"""Kernel calls that were planned ahead. They read and write registers, which are the places of a list."""

from collections.abc import Callable, Iterable, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

from relight._core.ops.plan import Plan
from relight._core.runtime.execution import execute


class Step(NamedTuple):
    """One kernel call."""

    plan: Plan
    #: Picks the inputs from the registers.
    read: Callable[[Sequence[Any]], Sequence[Any]]
    #: The register of the output, or a slice for several.
    writes: Any
    #: The registers that are emptied afterwards.
    frees: tuple[int, ...]
    #: A register whose tensor the kernel may overwrite.
    into: int | None
    node: Any

    @classmethod
    def of(
        cls,
        plan: Plan,
        reads: Sequence[int],
        first: int,
        frees: Iterable[int],
        into: int | None = None,
        node: Any = None,
    ) -> "Step":
        """Return a step whose outputs go to the registers from `first` on."""
        writes = slice(first, first + len(plan.outputs)) if plan.many else first
        return cls(plan, picker(reads), writes, tuple(frees), into, node)


def run_steps(steps: Iterable[Step], registers: list[Any]) -> None:
    """Run the steps in order. The caller has shut out PyTorch's modes."""
    for plan, read, writes, frees, into, node in steps:
        registers[writes] = execute(plan, read(registers), node, None if into is None else registers[into])
        for register in frees:
            registers[register] = None


def picker(places: Sequence[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    """Return a quick function that picks the items at these places."""
    if len(places) > 1:
        return itemgetter(*places)
    return itemgetter(slice(places[0], places[0] + 1) if places else slice(0))
