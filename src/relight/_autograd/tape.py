"""Gradients of what was recorded."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, cast, get_args

from relight._autograd.listeners import Announcer, listeners
from relight._autograd.walk import ancestry, backpropagate
from relight._core.ops.rules import Gradients, conform, filled
from relight._core.runtime import deferred, dispatch
from relight._core.runtime.array import Array, shares_memory, write_all
from relight._core.runtime.records import Record, Source
from relight._core.state.modes import switched
from relight._core.system import torch_modes
from relight._core.types.devices import Device
from relight._core.types.dtypes import DType
from relight._core.types.errors import ArgumentError, MXNetError, ShapeError
from relight._core.types.specs import Slot, Spec
from relight._ops.elementwise.binary import add
from relight._ops.internal.casts import copy, reshaped
from relight._ops.tensor.reshaping import identity_like

GradReq = Literal["write", "add", "null"]


class Variable(Record):
    """The start of an array's history, and where its gradient goes."""

    __slots__ = ("fresh", "grad", "req")

    def __init__(self, array: Array, grad: Array, req: GradReq) -> None:
        super().__init__((), (array.spec,), needed=req != "null")
        self.grad, self.req = grad, req
        #: Whether a backward pass has written the gradient since a trainer last used it.
        self.fresh = False

    def release(self) -> None:
        """A variable outlives the computations that use it, unless it wants no gradient: MXNet forgets those."""
        self.released = not self.needed


def mark_variable(array: Array, grad: Array, req: str) -> None:
    """Make backward passes write or add the array's gradient to `grad`."""
    Slot("the gradient buffer", grad.spec.as_facts()).has_shape(array.shape)
    array.source = Variable(array, grad, as_grad_req(req)), 0


def variable_of(array: Array) -> Variable | None:
    """Return what `mark_variable` attached to the array."""
    start = array.source and array.source[0]
    return start if isinstance(start, Variable) and not start.released else None


def as_grad_req(req: str) -> GradReq:
    """Check a `grad_req`."""
    if req not in get_args(GradReq):
        raise ArgumentError(f"grad_req must be 'write', 'add' or 'null', not {req!r}.")
    return cast(GradReq, req)


def deliver(
    gradients: list[Array | None],
    targets: Sequence[tuple[Array, GradReq]],
    output_grads: Sequence[Array | None],
    announcer: Announcer | None = None,
) -> None:
    """Write or add each gradient to its buffer, which keeps its identity. `None` is zero.

    The list is emptied, so that a gradient which nothing else holds can hand its memory to the buffer.
    """
    if announcer:
        with announcer.delivering(gradients):
            return deliver(gradients, targets, output_grads)
    given = [grad.tensor for grad in output_grads if grad]
    if given and any(shares_memory(buffer.tensor, given) for buffer, _ in targets):
        gradients[:] = [grad and copy(grad) for grad in gradients]  # Some may be views of that buffer.
    if len(targets) > 1 and targets[0][0].spec.device.is_gpu:
        targets = _deliver_together(gradients, targets)
    gradients.reverse()
    for buffer, req in targets:
        if req == "write" and gradients[-1] is not None:
            buffer.take_over(cast(list[Array], gradients))
        elif (gradient := gradients.pop()) is not None:
            dispatch.invoke(add.bind(), [buffer, conform(gradient, buffer.spec)], [buffer])
        elif req == "write":
            deferred.in_turn(buffer.tensor.zero_, [], [buffer.tensor])
            buffer.mark_written()


def _deliver_together(
    gradients: list[Array | None], targets: Sequence[tuple[Array, GradReq]]
) -> Sequence[tuple[Array, GradReq]]:
    """Deliver dense gradients in a launch for each dtype and device. Keep the others, and return their targets."""
    if deferred.tasks or len({buffer.storage for buffer, _ in targets}) < len(targets):
        return targets  # The order of the writes matters.
    groups: dict[tuple[GradReq, DType, Device], list[tuple[Array, Array]]] = {}
    others = []
    for gradient, (buffer, req) in zip(gradients, targets, strict=True):
        if gradient is not None and (spec := gradient.spec) is buffer.spec and spec.stype == "default":
            groups.setdefault((req, spec.dtype, spec.device), []).append((buffer, gradient))
        else:
            others.append((gradient, (buffer, req)))
    for (req, _, _), pairs in groups.items():
        buffers, values = zip(*pairs, strict=True)
        write_all(buffers, values, add=req == "add")
    gradients[:] = [gradient for gradient, _ in others]
    return [target for _, target in others]


@torch_modes.excluded
def backward(
    outputs: Sequence[Array], output_grads: Sequence[Array | None], retain_graph: bool, training: bool
) -> None:
    """Deliver the gradient of `outputs` to every variable that they depend on."""
    with switched(recording=False, training=training):
        steps, seeds = _steps_and_seeds(outputs, output_grads)
        announcer, on_total = _announcer_for(steps) if listeners else (None, None)
        # A rule may read a gradient buffer, so none is overwritten before all rules have run.
        found: dict[Any, Any] = backpropagate(steps, seeds, not retain_graph, on_total)
        del seeds  # One may be a variable's gradient, which hands its memory over only if nothing else holds it.
        variables = list(found)
        targets = [(each.grad, each.req) for each in variables]
        deliver([found.pop(variable) for variable in variables], targets, output_grads, announcer)
    for variable in variables:
        variable.fresh = True


def _announcer_for(steps: Sequence[Record]) -> tuple[Announcer | None, Callable[[Record, Any], None] | None]:
    """Return the announcer of a walk through these steps, and what the walk calls, unless nobody listens."""
    variables = [step for step in steps if isinstance(step, Variable) and step.needed]
    if (announcer := Announcer.of([(each.grad, each.req) for each in variables])) is None:
        return None, None
    positions: dict[Record, int] = {variable: position for position, variable in enumerate(variables)}
    return announcer, lambda variable, total: announcer.announce(positions[variable], total)


def gradients(
    outputs: Sequence[Array],
    output_grads: Sequence[Array | None],
    arrays: Sequence[Array],
    retain_graph: bool,
    create_graph: bool,
    training: bool,
) -> list[Array]:
    """Return the gradient of `outputs` for some variables, leaving their buffers alone."""
    variables = [variable_of(array) for array in arrays]
    if not all(variable and variable.needed for variable in variables):
        raise MXNetError("gradients can be taken only for arrays on which attach_grad was called before recording.")
    with switched(recording=create_graph, training=training):
        found: dict[Any, Any] = backpropagate(*_steps_and_seeds(outputs, output_grads), release=not retain_graph)
        for position, variable in enumerate(variables):
            if variable not in found:
                raise MXNetError(f"the heads were not computed from variable {position} while recording.")
        # Each result is copied, because a rule may hand on the very array that it was given, and is tied to
        # its variable, so that even a constant gradient can be differentiated.
        pairs = zip(variables, arrays, strict=True)
        return [identity_like(found[variable] or filled(array, array.spec, 0), array) for variable, array in pairs]


def record_function(
    inputs: Sequence[Array],
    outputs: Sequence[Array],
    pull: Callable[[list[Array]], Sequence[Array]],
    name: str = "a function",
) -> None:
    """Put a step on the tape whose gradient is `pull`, which maps the outputs' gradients to the inputs'."""
    step = _FunctionRecord(inputs, outputs, pull)
    step.name = name
    dispatch.attach(step, outputs)


class _FunctionRecord(Record):
    __slots__ = ("_inputs", "_pull", "name")

    name: str

    def __init__(
        self, inputs: Sequence[Array], outputs: Sequence[Array], pull: Callable[[list[Array]], Sequence[Array]]
    ) -> None:
        parents, wanted = dispatch.sources_of(inputs)
        super().__init__(parents, [array.spec for array in outputs], any(wanted))
        self._inputs = [array.spec for array in inputs]
        self._pull: Callable[[list[Array]], Sequence[Array]] | None = pull

    def pull(self, grads: Gradients, last: bool = False) -> Gradients:
        given = next((grad for grad in grads if grad is not None), None)
        if given is None or self._pull is None:
            return [None] * len(self.parents)
        # The function gets arrays of its own, since it may change them.
        found = self._pull([copy(grad or filled(given, s, 0)) for grad, s in zip(grads, self.outputs, strict=True)])
        if len(found) != len(self.parents):
            raise MXNetError(f"backward returned {len(found)} gradients, but forward took {len(self.parents)} inputs.")
        return [
            fitted(grad, spec, "a gradient returned by backward") if parent.needed else None
            for grad, spec, (parent, _) in zip(found, self._inputs, self.parents, strict=True)
        ]

    def release(self) -> None:
        super().release()
        self._pull = None


def fitted(grad: Array, spec: Spec, role: str) -> Array:
    """Return a user's gradient in its array's shape. MXNet asks only for the right number of elements."""
    if grad.spec.size != spec.size:
        raise ShapeError(f"{role} has shape {grad.shape}, but the array that it belongs to has shape {spec.shape}.")
    return conform(reshaped(grad, spec.shape), spec)


def _steps_and_seeds(
    outputs: Sequence[Array], output_grads: Sequence[Array | None]
) -> tuple[list[Record], list[tuple[Source, Array]]]:
    if len(outputs) != len(output_grads):
        raise ArgumentError(f"there are {len(outputs)} heads, but {len(output_grads)} head gradients.")
    seeds = []
    for output, grad in zip(outputs, output_grads, strict=True):
        if output.source is None or output.source[0].released:
            raise MXNetError(
                "cannot differentiate an array that has no recorded history. Compute it under autograd.record(), "
                "from arrays on which attach_grad was called; to do so twice, pass retain_graph=True the first time."
            )
        seeds.append(
            (output.source, fitted(grad, output.spec, "a head gradient") if grad else filled(output, output.spec, 1))
        )
    if not any(source[0].needed for source, _ in seeds):
        raise MXNetError("nothing in this computation wants a gradient. Call attach_grad on its inputs first.")
    return ancestry(source for source, _ in seeds), seeds
