"""Stopping at the first NaN or infinity.

A detector listens to kernels, so calls pay nothing while there is none. A graph asks for it once for each pass, and
then runs node by node; so does the reverse walk, which hands it each step.
"""

import contextlib
import math
import re
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch

from relight._core.ops.plan import Plan
from relight._core.ops.rules import Gradients
from relight._core.runtime import deferred, profiling
from relight._core.runtime.array import Array
from relight._core.runtime.records import OpRecord, Record
from relight._core.state.modes import state
from relight._core.system import origins
from relight._core.system.origins import Origin
from relight._core.types.errors import AnomalyError, ArgumentError

_REMEMBERED = 100_000  # The recorded calls whose lines are kept for a backward pass.
#: Assignments compute nothing, and the rest of what they write to may be the garbage in a new `empty` array.
_FILLS = re.compile(r"_slice_assign|_scatter_set_nd|_npi_boolean_mask_assign")

#: The least and the greatest element of an array, both NaN if any is. Only floats have one.
_Range = tuple[float, float] | None


class _Current(threading.local):
    detector: "Detector | None" = None


current = _Current()


class _Site(NamedTuple):
    """Where a call was made."""

    running: Origin | None
    #: For a step of a graph: its name, and the line that added it to the graph.
    node: str = ""
    written: Origin | None = None

    def __str__(self) -> str:
        lines = {"written at": self.written, "run at" if self.written else "at": self.running}
        return "".join(f"\n  {label} {origins.quoted(origin)}" for label, origin in lines.items() if origin)


class Detector(profiling.Listener):
    """Raises when a kernel or a gradient of its thread gives NaN, or turns finite numbers into infinite ones.

    Infinities that were already there are passed on in silence, since masks are made of them.
    """

    def __init__(self, infinities: bool) -> None:
        self._infinities = infinities
        self._node: tuple[str, Origin | None] = "", None
        #: The site of the call whose rules are running. They may mask a NaN on the way, so only their results count.
        self._pulling: _Site | None = None
        #: For each recorded call, a time just before that of its record, what was called, and where.
        self._recorded: deque[tuple[int, str, _Site]] = deque(maxlen=_REMEMBERED)

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Watch this thread."""
        outer, current.detector = current.detector, self
        profiling.subscribe(self, calls=True, steps=True)
        try:
            yield
        finally:
            profiling.subscribe(self, calls=False, steps=False)
            current.detector = outer

    @contextlib.contextmanager
    def inside(self, node: str, written: Origin | None) -> Iterator[None]:
        """Put the calls in the block down to a node of a graph."""
        outer, self._node = self._node, (node, written)
        try:
            yield
        finally:
            self._node = outer

    def note_recording(self, name: str) -> None:
        """Remember the site of the step that is about to go on the tape."""
        site = self._pulling or _Site(origins.caller(), *self._node)
        self._recorded.append((Record((), (), needed=False).time, name, site))

    def before(self, plan: Plan, tensors: Sequence[Any]) -> tuple[Sequence[Any], list[_Range]] | None:
        op = plan.call.op
        is_checked = current.detector is self and not (self._pulling or op.prepares_weights or _FILLS.match(op.name))
        return (tensors, [_range_of(tensor) for tensor in tensors]) if is_checked else None

    def after(self, run: profiling.Run, noted: tuple[Sequence[Any], list[_Range]] | None) -> None:
        call = run.plan.call
        if noted is not None:
            tensors, ranges = noted
            names: Sequence[str] = [f"input {at}" for at in range(len(tensors))]
            with contextlib.suppress(ArgumentError):  # A fused step may have one more.
                names = call.input_names(len(tensors))
            read = dict(zip(names, ranges, strict=True))
            made = {f"its {name}": each for name, each in zip(call.outputs[: call.visible], run.results, strict=False)}
            made |= {f"its input {names[at]}": tensors[at] for at in run.plan.writes}
            settings = [each for each in call.attrs.values() if isinstance(each, float)]
            if fault := self._fault(made, read, may_be_infinite=any(map(math.isinf, settings))):
                raise AnomalyError(f"{fault}{_Site(origins.caller(), *self._node)}")
        if state.recording and current.detector is self:
            self.note_recording(call.op.name)

    def pull(self, step: Record, grads: Gradients, last: bool) -> Gradients:
        """Return what `step.pull` does, having checked it."""
        plan = step.plan if isinstance(step, OpRecord) else None
        given = {f"the gradient of output {at}": each for at, each in enumerate(grads) if isinstance(each, Array)}
        read = {name if len(grads) > 1 else "the output's gradient": _range_of(a.tensor) for name, a in given.items()}
        outer = self._pulling
        if plan:  # A `Function` is the user's own code, in which each call is checked.
            self._pulling = self._site_of(step)[1] if state.recording else _Site(None)
        try:
            found = step.pull(grads, last)
        finally:
            self._pulling = outer
        names = plan.call.input_names(len(found)) if plan else [f"input {at}" for at in range(len(found))]
        made = {f"the gradient of {n}": a.tensor for n, a in zip(names, found, strict=True) if isinstance(a, Array)}
        if fault := self._fault(made, read):
            name, site = self._site_of(step)
            node = f" (node {site.node!r})" if site.node else ""
            raise AnomalyError(f"{name}{node}: its backward pass {fault}{site}")
        return found

    def _site_of(self, step: Record) -> tuple[str, _Site]:
        name = step.plan.call.op.name if isinstance(step, OpRecord) else None
        for time, recorded, site in reversed(self._recorded):
            if time < step.time:
                if name in (None, recorded):
                    return recorded, site
                break
        return name or "a step that was recorded before detect_anomaly", _Site(None)

    def _fault(self, made: dict[str, Any], read: dict[str, _Range], may_be_infinite: bool = False) -> str | None:
        """Say what is wrong with the first of some tensors that is anomalous, given the ranges that it came from."""
        ends = [end for each in read.values() for end in each or ()]
        may_be_infinite = may_be_infinite or not self._infinities or any(map(math.isinf, ends))
        for name, tensor in made.items():
            low, high = _range_of(tensor) or (0, 0)
            if math.isnan(low):
                kind, wrong = "NaN", _values(tensor).isnan()
            elif not may_be_infinite and (math.isinf(low) or math.isinf(high)):
                kind, wrong = "an infinity", _values(tensor).isinf()
            else:
                continue
            where = f"{kind} in {name} ({int(wrong.sum())} of {wrong.numel()} elements)."
            if stale := [name for name, each in read.items() if each and math.isnan(each[0])]:
                return (
                    f"passed on {where} {stale[0]} held NaN already, from the data or from code that was not watched."
                )
            ranges = [f"{name} is from {each[0]:.4g} to {each[1]:.4g}" for name, each in read.items() if each]
            return f"made {where}" + (f"\n  {'; '.join(ranges[:12])}" if ranges else "")
        return None


def _values(tensor: Any) -> torch.Tensor:
    return tensor if isinstance(tensor, torch.Tensor) else tensor.values


def _range_of(tensor: Any) -> _Range:
    values = _values(tensor)
    if deferred.is_blank(tensor) or not (values.is_floating_point() and values.numel()):
        return None
    low, high = torch.aminmax(values)
    return float(low), float(high)
