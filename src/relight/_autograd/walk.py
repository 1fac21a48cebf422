"""The reverse walk."""

from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter

from relight._autograd import anomalies
from relight._core.errors import MXNetError
from relight._core.records import Record, Source
from relight._core.rules import Gradients, conform
from relight._core.value import Value
from relight._ops._layers import wide_value
from relight._ops.binary import add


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


def backpropagate(
    steps: Sequence[Record], seeds: Iterable[tuple[Source, Value]], release: bool = False
) -> Iterator[tuple[Record, Value | None]]:
    """Carry gradients back through `steps`, and yield each variable with its total as soon as that is complete.

    `None` is a gradient of zero. With `release`, each step lets go of what it kept once it has been used.
    """
    totals: dict[Record, Gradients] = {}
    detector = anomalies.current.detector
    for source, seed in seeds:
        _add(totals, source, seed)
    for step in steps:
        if step.needed:
            grads = totals.pop(step, None) or [None] * len(step.outputs)
            for index, spec in enumerate(step.outputs):
                if (grad := grads[index]) is not None and grad.spec is not spec:
                    grads[index] = conform(grad, spec)
            parents = step.parents
            if not parents:
                yield step, grads[0]
            for index, part in enumerate(
                detector.pull(step, grads, release) if detector else step.pull(grads, release)
            ):
                if part is not None:
                    _add(totals, parents[index], part)
        if release:
            step.release()


def _add(totals: dict[Record, Gradients], source: Source, grad: Value) -> None:
    record, index = source
    grads = totals.get(record)
    if grads is None:
        grads = totals[record] = [None] * len(record.outputs)
    total = grads[index]
    # A value with many readers sums many gradients, and half precision would soon stop counting.
    grads[index] = grad if total is None else add(wide_value(total), wide_value(grad))
