"""The tape's record of a call, and the kernel calls that its rules come to.

Rules see specs but never values, so for output gradients of the same specs they always make the same calls. Unless the
backward pass is itself recorded, they are therefore run once, on stand-ins, and from then on only those calls are made.
"""

from collections.abc import Callable, Sequence
from typing import Any

from relight._core.ops.call import Call
from relight._core.ops.plan import Plan, plan_for
from relight._core.ops.rules import Gradients, Pullback
from relight._core.ops.value import Value
from relight._core.runtime.array import Array
from relight._core.runtime.records import OpRecord
from relight._core.runtime.steps import Step, run_steps
from relight._core.state.modes import state
from relight._core.system.heap import LARGE_BYTES
from relight._core.system.layouts import in_c_order
from relight._core.types.specs import Spec

_MAX_TRACES = 16  # For each pullback. Only one with many outputs can meet more patterns of absent gradients.

#: A plan, the registers that it reads, and the first of its own.
LoggedCall = tuple[Plan, list[int], int]
#: Each may return one plan that makes some registers as some calls do, and the registers that it reads.
joiners: list[Callable[[list[LoggedCall], list[int]], tuple[Plan, list[int]] | None]] = []


class TapeRecord(OpRecord):
    """Keeps tensors, not arrays: an output array points at its record, so keeping it would make a cycle."""

    __slots__ = ()

    def pull(self, grads: Any, last: bool = False) -> Gradients:
        """Return a gradient for each parent. They may be views of `grads`, and of each other."""
        pullback = self.pullback
        if state.recording or pullback.plan.is_dynamic:
            return pullback(grads, self._kept_arrays())
        key: tuple[Any, ...] = (state.mode,)
        registers = self.kept.copy()
        for grad in grads:
            key += (grad and grad.spec,)
            registers.append(grad and grad.tensor)
        trace: _Trace = pullback.traces.get(key) or _remembered(pullback, key)
        registers += trace.blank
        run_steps(trace.steps, registers)
        found = trace.zeros.copy()
        for position, register, spec in trace.results:
            found[position] = Array(
                in_c_order(registers[register]) if spec.host_bytes >= LARGE_BYTES else registers[register].contiguous(),
                spec,
            )
        return found

    def _kept_arrays(self) -> dict[int, Array]:
        specs = self.plan.inputs + self.plan.outputs
        sources = [*self.parents, *[(self, index) for index in range(len(self.outputs))]]
        return {place: Array(self.kept[place], specs[place], sources[place]) for place in self.pullback.keeps}


def _remembered(pullback: Pullback, key: tuple[Any, ...]) -> "_Trace":
    if len(pullback.traces) >= _MAX_TRACES:
        pullback.traces.clear()
    trace = pullback.traces[key] = _Trace(pullback, key[1:])
    return trace


class _Trace:
    """Steps whose registers are the call's inputs and outputs, then the output gradients, and then what is made."""

    __slots__ = ("blank", "results", "steps", "zeros")

    def __init__(self, pullback: Pullback, out_grads: Sequence[Spec | None]) -> None:
        plan, log = pullback.plan, _Log()
        kept = [log.stand_in(spec) for spec in plan.inputs + plan.outputs]
        grads: Gradients = [_StandIn(log, at, spec) if spec else None for at, spec in enumerate(out_grads, log.size)]
        log.size += len(out_grads)
        found = pullback(grads, kept)
        results = [(at, each.register, each.spec) for at, each in enumerate(found) if isinstance(each, _StandIn)]
        moved = log.keep_for([register for _, register, _ in results])
        self.results = [(at, moved.get(register, register), spec) for at, register, spec in results]
        self.blank = [None] * (log.size - len(kept) - len(grads))
        self.zeros: Gradients = [None] * len(found)
        self.steps = log.steps_for({register for _, register, _ in self.results})


class _Log:
    """The calls that were made on some stand-ins."""

    def __init__(self) -> None:
        self.size = 0
        self.calls: list[LoggedCall] = []

    def stand_in(self, spec: Spec) -> "_StandIn":
        self.size += 1
        return _StandIn(self, self.size - 1, spec)

    def keep_for(self, results: list[int]) -> dict[int, int]:
        """Drop the calls that the results do not need, and try to join the rest. Return the results that have moved."""
        live, needed = set(results), list[LoggedCall]()
        for plan, reads, first in reversed(self.calls):
            if not (plan.is_pure and live.isdisjoint(range(first, first + len(plan.outputs)))):
                needed.insert(0, (plan, reads, first))
                live.update(reads)
        self.calls, made = needed, [first for _, _, first in needed if first in results]
        for join in joiners if len(needed) > 1 else ():
            if joined := join(needed, made):
                self.calls = [(*joined, self.size)]
                return {old: self.stand_in(spec).register for old, spec in zip(made, joined[0].outputs, strict=True)}
        return {}

    def steps_for(self, results: set[int]) -> list[Step]:
        """Return the calls as steps. Each but the last frees the values that no later one reads."""
        steps: list[Step] = []
        live = set(results)
        for plan, reads, first in reversed(self.calls):
            made = range(first, first + len(plan.outputs))
            steps.append(Step.of(plan, reads, first, {*reads, *made} - live if steps else ()))
            live.update(reads)
        return steps[::-1]


class _StandIn(Value):
    __slots__ = ("_log", "register", "spec")

    def __init__(self, log: _Log, register: int, spec: Spec) -> None:
        self._log, self.register, self.spec = log, register, spec

    def apply(self, call: Call, inputs: Sequence["_StandIn"]) -> list["_StandIn"]:
        plan, log = plan_for(call, tuple([value.spec for value in inputs]), state.mode), self._log
        log.calls.append((plan, [value.register for value in inputs], log.size))
        return [log.stand_in(spec) for spec in plan.outputs][: call.visible]
