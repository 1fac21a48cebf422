"""Stopping at the first NaN or infinity."""

import contextlib
import math
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch

from relight._core.ops.plan import Plan
from relight._core.ops.rules import Gradients
from relight._core.runtime import deferred
from relight._core.runtime.array import Array
from relight._core.runtime.execution import Interceptor
from relight._core.runtime.records import OpRecord, Record
from relight._core.system import origins
from relight._core.system.origins import Origin
from relight._core.types.errors import AnomalyError, ArgumentError

#: Assignments compute nothing, and the rest of what they write to may be the garbage in a new `empty` array.
_FILLS = re.compile(r"_slice_assign|_scatter_set_nd|_npi_boolean_mask_assign")

#: The least and the greatest element of an array, both NaN if any is. Only floats have one.
_Range = tuple[float, float] | None


class _Site(NamedTuple):
    """Where a call was made."""

    running: Origin | None
    #: For a step of a graph: its name, and the line that added it to the graph.
    node: str = ""
    written: Origin | None = None

    @classmethod
    def here(cls, node: Any) -> "_Site":
        return cls(origins.caller(), node.name, node.origin) if node else cls(origins.caller())

    def __str__(self) -> str:
        lines = {"written at": self.written, "run at" if self.written else "at": self.running}
        return "".join(f"\n  {label} {origins.quoted(origin)}" for label, origin in lines.items() if origin)


class Detector(Interceptor):
    """Raises when a kernel or a gradient of its thread gives NaN, or turns finite numbers into infinite ones.

    Infinities that were already there are passed on in silence, since masks are made of them.
    """

    rank = 1

    def __init__(self, infinities: bool) -> None:
        self._infinities = infinities
        #: The site of the call whose rules are running. They may mask a NaN on the way, so only their results count.
        self._pulling: _Site | None = None
        self._sites: WeakKeyDictionary[Record, _Site] = WeakKeyDictionary()

    def intercept(self, plan: Plan, node: Any, run: Callable[..., Any], *tensors: Any, **into: Any) -> Any:
        call = plan.call
        if self._pulling or _FILLS.match(call.op.name) or call.op.prepares_weights:
            return run(*tensors, **into)
        names: Sequence[str] = [f"input {at}" for at in range(len(tensors))]
        with contextlib.suppress(ArgumentError):  # A backward pass that was compiled earlier has fused steps.
            names = call.input_names(len(tensors))
        read = dict(zip(names, map(_range_of, tensors), strict=True))
        results = run(*tensors, **into)
        outputs = zip(call.outputs[: call.visible], results if plan.many else [results], strict=False)
        made = {f"its {name}": each for name, each in outputs}
        made |= {f"its input {names[at]}": tensors[at] for at in plan.writes}
        settings = [each for each in call.attrs.values() if isinstance(each, float)]
        if fault := self._fault(made, read, may_be_infinite=any(map(math.isinf, settings))):
            raise AnomalyError(f"{fault}{_Site.here(node)}")
        return results

    def recorded(self, record: Record, node: Any) -> None:
        self._sites[record] = self._pulling or _Site.here(node)

    def pull(self, record: Record, run: Callable[[Gradients], Gradients], grads: Gradients) -> Gradients:
        plan, site = record.plan if isinstance(record, OpRecord) else None, self._sites.get(record, _Site(None))
        given = {f"the gradient of output {at}": each for at, each in enumerate(grads) if isinstance(each, Array)}
        read = {name if len(grads) > 1 else "the output's gradient": _range_of(a.tensor) for name, a in given.items()}
        outer = self._pulling
        if plan:  # A `Function` is the user's own code, in which each call is checked.
            self._pulling = site
        try:
            found = run(grads)
        finally:
            self._pulling = outer
        names = plan.call.input_names(len(found)) if plan else [f"input {at}" for at in range(len(found))]
        made = {f"the gradient of {n}": a.tensor for n, a in zip(names, found, strict=True) if isinstance(a, Array)}
        if fault := self._fault(made, read):
            name = (
                plan.call.op.name if plan else getattr(record, "name", "a step that was recorded before detect_anomaly")
            )
            node = f" (node {site.node!r})" if site.node else ""
            raise AnomalyError(f"{name}{node}: its backward pass {fault}{site}")
        return found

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
