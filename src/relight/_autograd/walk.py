"""The reverse walk."""

from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter

from relight._autograd import anomalies
from relight._core.errors import MXNetError
from relight._core.records import Record, Source
from relight._core.rules import Gradients, conform
from relight._core.specs import Spec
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
    unfitted: set[Record] = set()  # The steps whose totals may not have their outputs' specs.

    def collect(source: Source, grad: Value) -> None:
        record, index = source
        grads = totals.setdefault(record, [None] * len(record.outputs))
        total = grads[index]
        # A value with many readers sums many gradients, and half precision would soon stop counting.
        grads[index] = grad if total is None else add(wide_value(total), wide_value(grad))
        unfitted.add(record)

    detector = anomalies.current.detector
    for source, seed in seeds:
        collect(source, seed)
    for step in steps:
        if step.needed:
            grads = totals.pop(step, None) or [None] * len(step.outputs)
            if step in unfitted:
                grads = list(map(_fitted, grads, step.outputs))
            parents = step.parents
            if not parents:
                yield step, grads[0]
            parts = detector.pull(step, grads, release) if detector else step.pull(grads, release)
            for at, part in enumerate(parts):
                if part is not None:
                    parent = parents[at][0]
                    if parent not in totals and parent.outputs == (part.spec,):  # By far the commonest case.
                        totals[parent] = [part]
                    else:
                        collect(parents[at], part)
        if release:
            step.release()


def _fitted(grad: Value | None, spec: Spec) -> Value | None:
    return None if grad is None else conform(grad, spec)
