"""Running control flow: plain loops over bodies that are compiled once. The tape sees each step."""

from collections.abc import Callable, Sequence
from functools import partial

from relight._autograd.loops import is_true, rows_of, stacked
from relight._core.runtime.array import Array
from relight._core.state.modes import state, switched
from relight._core.types.devices import Device
from relight._core.types.dtypes import float32
from relight._core.types.errors import ShapeError
from relight._core.types.shapes import without_unknowns
from relight._core.types.specs import Facts, Slot, Spec
from relight._graph.control import Cond, ControlCall, Foreach, Loop, WhileLoop, row_shape
from relight._graph.graph import Graph
from relight._ops.tensor.storage import cast_storage

#: A graph or a node, ready to be applied to arrays.
Runner = Callable[[Sequence[Array], Device], list[Array]]


def control_runner(call: ControlCall, compile_body: Callable[[Graph], Runner]) -> Runner:
    """Return what runs the call. Its outputs are dense, and may be some of its very inputs."""
    bodies = [partial(_run_body, compile_body(body.graph), body.reads) for body in call.bodies]
    if isinstance(call, Foreach):
        return partial(_foreach, call, bodies[0])
    if isinstance(call, WhileLoop):
        return partial(_while_loop, call, bodies[0], bodies[1])
    assert isinstance(call, Cond)
    return partial(_cond, bodies[0], bodies[1], bodies[2])


def stand_in(facts: Facts, device: Device) -> Spec:
    """Return a spec for an array that has not been computed. A size that only its values could tell is 0."""
    shape = (0,) if facts.shape is None else without_unknowns(facts.shape, np_shape=False)
    return Spec(shape or (), facts.dtype or float32, device, facts.stype or "default")


def _foreach(call: Foreach, body: Runner, inputs: Sequence[Array], device: Device) -> list[Array]:
    data = [rows_of(_dense(array)) for array in inputs[: call.sliced]]
    if len(lengths := {len(rows) for rows in data}) > 1:
        raise ShapeError(f"foreach: the data must have one length, but has the lengths {sorted(lengths)}.")
    current, steps = list(inputs), []
    for rows in zip(*data, strict=True):
        current[: call.sliced] = rows
        steps.append(_advance(call, body, current, device))
    if steps:
        return stacked(steps, len(steps)) + _states(call, current)
    specs = [array.spec for array in inputs]
    specs[: call.sliced] = [spec._replace(shape=row_shape(spec.shape)) for spec in specs[: call.sliced]]
    return _blank_stacks(call, specs, 0, device) + _states(call, current)


def _while_loop(
    call: WhileLoop, condition: Runner, body: Runner, inputs: Sequence[Array], device: Device
) -> list[Array]:
    limit, current = call.attrs["max_iterations"], list(inputs)
    steps: list[list[Array]] = []
    while len(steps) < limit and _holds(condition, current, device):
        steps.append(_advance(call, body, current, device))
    stacks = stacked(steps, limit) if steps else _blank_stacks(call, [array.spec for array in inputs], limit, device)
    return stacks + _states(call, current)


def _cond(condition: Runner, then: Runner, otherwise: Runner, inputs: Sequence[Array], device: Device) -> list[Array]:
    branch = then if _holds(condition, inputs, device) else otherwise
    return [_dense(array) for array in branch(inputs, device)]


def _run_body(compiled: Runner, reads: Sequence[int], inputs: Sequence[Array], device: Device) -> list[Array]:
    return compiled([inputs[at] for at in reads], device)


def _holds(condition: Runner, inputs: Sequence[Array], device: Device) -> bool:
    with switched(recording=False):
        return is_true(condition(inputs, device)[0])


def _advance(call: Loop, body: Runner, current: list[Array], device: Device) -> list[Array]:
    """Take one step: replace the states among `current`, and return the outputs that are to be stacked."""
    results = body(current, device)
    for at, array in zip(call.carried, results[call.stacked :], strict=True):
        current[at] = array
    return results[: call.stacked]


def _states(call: Loop, current: Sequence[Array]) -> list[Array]:
    return [_dense(current[at]) for at in call.carried]


def _blank_stacks(call: Loop, specs: Sequence[Spec], length: int, device: Device) -> list[Array]:
    """Return the stacks of a loop that took no step. Inference says what a step would have made."""
    if not call.stacked:
        return []
    inputs = [Slot(f"input {at}", spec.as_facts()) for at, spec in enumerate(specs)]
    outputs = call.bodies[-1].infer("shape", inputs, state.mode)
    call.bodies[-1].infer("dtype", inputs, state.mode, outputs)
    rows = [stand_in(output.facts, device) for output in outputs[: call.stacked]]
    return [Array.zeros(row._replace(shape=(length, *row.shape))) for row in rows]


def _dense(array: Array) -> Array:
    return array if array.spec.stype == "default" else cast_storage(array, stype="default")
