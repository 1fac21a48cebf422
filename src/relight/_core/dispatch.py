"""The one way in which an operator runs on arrays."""

from collections.abc import Mapping, Sequence

from torch import Tensor

from relight._core import heap, profiling
from relight._core.array import Array, shares_memory
from relight._core.call import Call
from relight._core.errors import ArgumentError, MXNetError
from relight._core.modes import state
from relight._core.plan import KERNEL_ERRORS, Plan, plan_for
from relight._core.records import ConstantRecord, OpRecord, Record, Source
from relight._core.specs import Facts, Slot


def invoke(call: Call, inputs: Sequence[Array], out: Sequence[Array] | None = None) -> list[Array]:
    """Run a call and return its visible outputs: new arrays, or `out` after writing to it."""
    plan = plan_for(call, tuple([array.spec for array in inputs]), state.mode)
    tensors = [array.tensor for array in inputs]
    if out is not None:
        _check_destinations(plan, out)
        if state.recording:  # The rules must see an input as it was before `out` overwrote it.
            written = [array.tensor for array in out]
            tensors = [t.clone() if shares_memory(t, written) else t for t in tensors]
    run = plan.run if profiling.on_call is None else profiling.timed(plan, profiling.on_call)
    try:
        if out is not None and plan.takes_into and _may_write_directly(plan, inputs, out):
            results = run(*tensors, into=[array.tensor for array in out] if plan.many else out[0].tensor)
        else:
            results = run(*tensors)
    except KERNEL_ERRORS as error:
        raise plan.explain(error) from error.__cause__
    for position in plan.writes:
        inputs[position].mark_written()
    if plan.is_large:
        heap.trim_if_grown()

    results = list(results) if plan.many else [results]
    if plan.is_dynamic:
        plan = plan.settled(results)
        if out is not None:
            _check_destinations(plan, out)
    outputs = []
    for index in range(call.visible):
        if out is None:
            tensor = results[index].contiguous()
            if not plan.fresh and shares_memory(tensor, tensors + results[:index]):
                tensor = tensor.clone()
            outputs.append(Array(tensor, plan.outputs[index]))
        else:
            out[index].write(results[index])
            outputs.append(out[index])
        results[index] = outputs[index].tensor
    if is_recorded(inputs):
        record(plan, inputs, outputs, tensors + results)
    return outputs


def invoke_view(call: Call, array: Array, offset: int = 0) -> Array:
    """Return the call's output as a view, for a call that picks one run of elements from `offset` on."""
    plan = plan_for(call, (array.spec,), state.mode)
    view = array.view(plan.outputs[0].shape, offset)
    if is_recorded([array]):
        record(plan, [array], [view], [array.tensor, view.tensor])
    return view


def is_recorded(inputs: Sequence[Array]) -> bool:
    """Whether a call on these arrays goes on the tape. One on constants does not, so its results stay writable."""
    if state.recording:
        for array in inputs:
            if array.source is not None and not array.source[0].released:
                return True
    return False


def record(plan: Plan, inputs: Sequence[Array], outputs: Sequence[Array], tensors: Sequence[Tensor]) -> None:
    """Put a call on the tape. `tensors` are what it read, followed by all that it made, hidden outputs too."""
    parents = sources_of(inputs)
    if True in [parent.needed for parent, _ in parents]:
        step: Record = _TapeRecord(plan, parents, tensors)
    else:
        step = ConstantRecord(plan, parents)
    for index, array in enumerate(outputs):
        array.source = step, index


def sources_of(arrays: Sequence[Array]) -> list[Source]:
    """Return where each array came from. One with no history gets an empty one, which guards it from writes."""
    sources = []
    for array in arrays:
        if array.source is None or array.source[0].released:
            array.source = Record((), (array.spec,), needed=False), 0
        sources.append(array.source)
    return sources


def check_writable(array: Array) -> None:
    """Refuse a write that would spoil the gradients being recorded."""
    if state.recording and array.source is not None and not array.source[0].released:
        raise MXNetError(
            "an array that is part of a recorded computation cannot be changed in place (+=, -=, x[:] = ..., out=) "
            "while recording. Write `x = x + y` instead, or make the change under autograd.pause()."
        )


class _TapeRecord(OpRecord):
    """Keeps tensors, not arrays: an output array points at its record, so keeping it would make a cycle."""

    __slots__ = ()

    def kept_values(self) -> Mapping[int, Array]:
        count, inputs = len(self.parents), self.plan.inputs
        return {
            place: Array(tensor, inputs[place], self.parents[place])
            if place < count
            else Array(tensor, self.outputs[place - count], (self, place - count))
            for place, tensor in self.kept.items()
        }


def _check_destinations(plan: Plan, out: Sequence[Array]) -> None:
    try:
        if len(out) != plan.call.visible:
            raise ArgumentError(f"out has {len(out)} arrays, but there are {plan.call.visible} outputs.")
        for array, spec in zip(out, plan.outputs, strict=False):
            if array.spec != spec:
                Slot("out", array.spec.as_facts()).has_facts(Facts(spec.shape, spec.dtype))
            check_writable(array)
    except MXNetError as error:
        raise plan.explain(error) from None


def _may_write_directly(plan: Plan, inputs: Sequence[Array], out: Sequence[Array]) -> bool:
    """Whether each destination has its output's very spec, and overlaps an input exactly or not at all."""
    if any(array.spec != spec for array, spec in zip(out, plan.outputs, strict=False)):
        return False
    written = {array.storage: array.tensor for array in out}
    return len(written) == len(out) and all(written.get(a.storage, a.tensor) is a.tensor for a in inputs)
