"""The reverse walk."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

from relight._core.ops.rules import conform
from relight._core.ops.value import Value
from relight._core.runtime import execution
from relight._core.runtime.records import Record, Source
from relight._core.system import torch_modes
from relight._core.types.errors import MXNetError
from relight._core.types.specs import Spec
from relight._ops.elementwise.binary import add
from relight._ops.nn.common import wide_value


def ancestry(sources: Iterable[Source]) -> list[Record]:
    """Return every step that the sources depend on, the latest first."""
    found = {record for record, _ in sources}
    frontier = list(found)
    while frontier:
        record = frontier.pop()
        if record.released and record.needed:
            raise MXNetError(
                "part of this computation was freed by an earlier backward pass. "
                "Pass retain_graph=True to that one, or detach the array that the two share."
            )
        for parent, _ in record.parents:
            if parent not in found:
                found.add(parent)
                frontier.append(parent)
    return sorted(found, key=attrgetter("time"), reverse=True)


@torch_modes.excluded
def backpropagate(
    steps: Sequence[Record],
    seeds: Iterable[tuple[Source, Value]],
    release: bool = False,
    on_total: Callable[[Record, Any], None] | None = None,
) -> dict[Record, Any]:
    """Carry gradients back through `steps`, and return the total of each variable.

    `None` is a gradient of zero. With `release`, each step lets go of what it kept once it has been used.
    `on_total` hears of most totals as soon as they are known.
    """
    totals: dict[Record, list[Any]] = {}
    unfitted: set[Record] = set()  # The steps whose totals may not have their outputs' specs.

    def collect(source: Source, grad: Value) -> None:
        record, index = source
        grads = totals.setdefault(record, [None] * len(record.outputs))
        grads[index] = _plus(grads[index], grad)
        unfitted.add(record)

    def announce(variables: dict[int, Record], position: int, part: Value | None) -> None:
        if on_total and (variable := variables.get(position)):
            earlier = totals[variable][0] if variable in totals else None
            on_total(variable, _fitted(earlier if part is None else _plus(earlier, part), variable.outputs[0]))

    completed = _completed_by(steps) if on_total else None
    watchers = execution.watchers()
    found: dict[Record, Any] = {}
    for source, seed in seeds:
        collect(source, seed)
    for step in steps:
        if step.needed:
            grads = totals.pop(step, None) or [None] * len(step.outputs)
            if step in unfitted:
                grads = list(map(_fitted, grads, step.outputs))
            parents = step.parents
            if not parents:
                found[step] = grads[0]
            if watchers:
                run = partial(step.pull, last=release)
                for watcher in watchers:
                    run = partial(watcher.pull, step, run)
                parts = run(grads)
            elif completed and step in completed:
                parts = step.pull_announcing(grads, release, partial(announce, completed[step]))
            else:
                parts = step.pull(grads, release)
            for at, part in enumerate(parts):
                if part is not None:
                    parent = parents[at][0]
                    if parent not in totals and parent.outputs == (part.spec,):  # By far the commonest case.
                        totals[parent] = [part]
                    else:
                        collect(parents[at], part)
        if release:
            step.release()
    return found


def _completed_by(steps: Sequence[Record]) -> dict[Record, dict[int, Record]]:
    """Return, for each step, the variables to which it gives the last part of their gradient, by their positions.

    One that gets several parts from that step is left out, since those must be added in their usual order.
    """
    last_reads: dict[Record, tuple[Record, int | None]] = {}
    for step in steps:
        for position, (parent, _) in enumerate(step.parents if step.needed else ()):
            if parent.needed and not parent.parents:
                is_repeated = parent in last_reads and last_reads[parent][0] is step
                last_reads[parent] = step, None if is_repeated else position
    completed: dict[Record, dict[int, Record]] = {}
    for variable, (step, at) in last_reads.items():
        if at is not None:
            completed.setdefault(step, {})[at] = variable
    return completed


class _Pair(NamedTuple):
    """Two gradients in half precision. If no third comes, their sum is rounded once, and need not be widened."""

    first: Value
    second: Value

    def wide_sum(self) -> Value:
        return add(wide_value(self.first), wide_value(self.second))


def _plus(total: Value | _Pair | None, part: Value) -> Value | _Pair:
    if total is None:
        return part
    if isinstance(total, Value) and total.dtype.is_half and total.dtype is part.dtype:
        return _Pair(total, part)
    # A value with many readers sums many gradients, and half precision would soon stop counting.
    return add(total.wide_sum() if isinstance(total, _Pair) else wide_value(total), wide_value(part))


def _fitted(grad: Value | _Pair | None, spec: Spec) -> Value | None:
    if isinstance(grad, _Pair):
        grad = add(*grad) if grad.first.dtype is spec.dtype else grad.wide_sum()
    return None if grad is None else conform(grad, spec)
