"""The one way in which an operator runs on arrays."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from relight._core.ops.call import Call
from relight._core.ops.plan import Plan, plan_for
from relight._core.ops.rules import Pullback
from relight._core.runtime import deferred, execution, records
from relight._core.runtime.array import Array, allocation_of, is_small_part, overlap_exactly, shares_memory, tensor_of
from relight._core.runtime.execution import execute
from relight._core.runtime.records import ConstantRecord, Record, Source
from relight._core.runtime.traces import TapeRecord
from relight._core.state.modes import state
from relight._core.system import heap, torch_modes
from relight._core.system.layouts import in_c_order
from relight._core.system.locks import write_lock
from relight._core.types.errors import ArgumentError, MXNetError
from relight._core.types.specs import Facts, Slot


def invoke(call: Call, inputs: Sequence[Array], out: Sequence[Array] | None = None, node: Any = None) -> list[Array]:
    """Run a call and return its visible outputs: new arrays, or `out` after writing to it.

    Every eager call takes this path, so it spells out what a helper or a comprehension would cost more for.
    """
    specs, tensors, storage = [], [], None
    for array in inputs:
        specs.append(array.spec)
        tensors.append(array.tensor)
        storage = storage or array._storage
    if torch_modes.are_set():
        return torch_modes.excluded(invoke)(call, inputs, out, node)
    plan = plan_for(call, tuple(specs), state.mode)
    if plan.is_huge and not heap.keeping_all.depth:
        with heap.keeping_all:
            return invoke(call, inputs, out, node)
    if storage and out is None and is_recorded(inputs):
        inputs = [array if at in plan.writes else array.for_the_tape() for at, array in enumerate(inputs)]
        tensors = list(map(tensor_of, inputs))
    if out is None and plan.is_simple:
        result = execute(plan, tensors, node)
        result = in_c_order(result) if plan.is_large else result.contiguous()
        tensors.append(result)
        outputs = [Array(result, plan.outputs[0])]
    elif (out is None and not plan.writes) or call.op.resolve:  # A user's operator may wait for a thread that writes.
        plan, outputs = _run(plan, inputs, tensors, out, node)
    else:
        with write_lock:
            plan, outputs = _run(plan, inputs, tensors, out, node)
    if plan.is_large:
        heap.trim_if_grown()
    if state.recording and is_recorded(inputs):
        record(plan, inputs, outputs, tensors, node)
    return outputs


def _run(
    plan: Plan, inputs: Sequence[Array], tensors: list[Any], out: Sequence[Array] | None, node: Any
) -> tuple[Plan, list[Array]]:
    """Return the plan with its outputs' real shapes, and the outputs. `tensors` gets all that was read and made."""
    into = None
    if out is not None:
        tensors[:], into = _aimed_at(out, plan, inputs)
    results = list(execute(plan, tensors, node, into)) if plan.many else [execute(plan, tensors, node, into)]
    for position in plan.writes:
        inputs[position].mark_written()
    if plan.is_dynamic:
        plan = plan.settled(results)
        if out is not None:
            _check_destinations(plan, out)
    outputs = _as_arrays(plan, results, tensors) if out is None else _written_to(out, results)
    tensors += results
    return plan, outputs


def invoke_view(call: Call, array: Array, offset: int = 0) -> Array:
    """Return the call's output as a view, for a call that picks one run of elements from `offset` on."""
    plan = plan_for(call, (array.spec,), state.mode)
    view = array.view(plan.outputs[0].shape, offset)
    if is_recorded([array]):
        record(plan, [array], [view], [array.tensor, view.tensor])
    return view


def needs_no_operator(*arrays: Array) -> bool:
    """Whether elements may simply be copied from or to arrays, since nothing would see an operator do it."""
    for array in arrays:
        if array.spec.stype != "default" or array.spec.device.kind != "cpu":
            return False
    return not (state.recording or execution.interceptors or deferred.tasks or torch_modes.are_set())


def is_recorded(inputs: Sequence[Array]) -> bool:
    """Whether a call on these arrays goes on the tape. One on constants does not, so its results stay writable."""
    if state.recording:
        for array in inputs:
            if array.source is not None and not array.source[0].released:
                return True
    return False


def record(plan: Plan, inputs: Sequence[Array], outputs: Sequence[Array], tensors: list[Any], node: Any = None) -> None:
    """Put a call on the tape. It takes over `tensors`: what the call read, and all that it made, hidden outputs too."""
    parents, wanted = sources_of(inputs)
    if True in wanted:
        step: Record = TapeRecord(plan.pullbacks.get(wanted) or Pullback.of(plan, wanted), parents, tensors)
    else:
        step = ConstantRecord(plan, parents)
    if len(outputs) == 1 and not execution.interceptors:
        outputs[0].source = step, 0
    else:
        attach(step, outputs, node)


def attach(step: Record, outputs: Sequence[Array], node: Any = None) -> None:
    """Make a new step the history of its outputs."""
    for index, array in enumerate(outputs):
        array.source = step, index
    for watcher in execution.watchers():
        watcher.recorded(step, node)


def sources_of(arrays: Sequence[Array]) -> tuple[list[Source], tuple[bool, ...]]:
    """Return where each array came from, and whether it needs a gradient.

    One with no history gets an empty one, which guards it from writes.
    """
    sources, needed = [], []
    records.recorded += 1
    for array in arrays:
        source = array.source
        if source is None or source[0].released:
            source = array.source = Record((), (array.spec,), needed=False), 0
        sources.append(source)
        needed.append(source[0].needed)
    return sources, tuple(needed)


def check_writable(array: Array) -> None:
    """Refuse a write that would spoil the gradients being recorded."""
    if state.recording and array.source is not None and not array.source[0].released:
        raise MXNetError(
            "an array that is part of a recorded computation cannot be changed in place (+=, -=, x[:] = ..., out=) "
            "while recording. Write `x = x + y` instead, or make the change under autograd.pause()."
        )


def _as_arrays(plan: Plan, results: list[Tensor], operands: list[Tensor]) -> list[Array]:
    """Give each visible result contiguous memory of its own, and return them as arrays."""
    arrays, taken = [], set() if plan.fresh else set(map(allocation_of, operands))
    for index in range(plan.call.visible):
        tensor = in_c_order(results[index])
        if (not plan.fresh and allocation_of(tensor) in taken) or is_small_part(tensor):
            tensor = tensor.clone()
        elif not plan.fresh:
            taken.add(allocation_of(tensor))
        results[index] = tensor
        arrays.append(Array(tensor, plan.outputs[index]))
    return arrays


def _written_to(out: Sequence[Array], results: list[Tensor]) -> list[Array]:
    """Write the visible results to `out`, whose tensors take their places."""
    for index, array in enumerate(out):
        array.write(results[index])
        results[index] = array.tensor
    return list(out)


def _aimed_at(out: Sequence[Array], plan: Plan, inputs: Sequence[Array]) -> tuple[list[Tensor], Any]:
    """Check `out`. Return the tensors that the kernel should read, and its `into` if it can write there."""
    is_exact = _check_destinations(plan, out)
    for array in out:
        array.spare_the_tape()
    tensors, written = list(map(tensor_of, inputs)), list(map(tensor_of, out))
    if state.recording:  # The rules must see an input as it was before `out` overwrote it.
        tensors = [deferred.copy_of(tensor) if shares_memory(tensor, written) else tensor for tensor in tensors]
    if is_exact and plan.kernel.takes_into and overlap_exactly(inputs, out):
        return tensors, written if plan.many else written[0]
    return tensors, None


def _check_destinations(plan: Plan, out: Sequence[Array]) -> bool:
    """Raise unless the outputs can be written to `out`. Return whether each has its output's very spec."""
    is_exact = True
    try:
        if len(out) != plan.call.visible:
            raise ArgumentError(f"out has {len(out)} arrays, but there are {plan.call.visible} outputs.")
        for index, array in enumerate(out):
            if array.spec != (spec := plan.outputs[index]):
                Slot("out", array.spec.as_facts()).has_facts(Facts(spec.shape, spec.dtype))
                is_exact = False
            check_writable(array)
    except MXNetError as error:
        raise plan.explain(error) from None
    return is_exact
