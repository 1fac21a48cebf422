"""`Custom`: operators that users write in Python.

The registered operator only resolves: each `op_type` and set of arguments stands for an operator of
its own, which is built here from a `Definition` that a front end supplies.

User code is given copies, and what it computes is copied too. It may keep and change any of them,
and a compiled graph's values, which share and reuse memory, stay out of its reach. A change to an argument is
passed on only to an array that a front end has `offered`, which is one that the user's program holds.
"""

import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from relight._core.ops.attributes import REQUIRED, Attribute, to_text
from relight._core.ops.call import Call, numbered_outputs
from relight._core.ops.operator import Op, op
from relight._core.ops.value import Value
from relight._core.runtime.array import Array
from relight._core.runtime.saved_context import save, saved
from relight._core.state.modes import Mode, switched
from relight._core.types import dtypes
from relight._core.types.devices import Device
from relight._core.types.dtypes import DType
from relight._core.types.errors import ArgumentError, MXNetError, UnsupportedError
from relight._core.types.shapes import Shape, is_known, with_unknowns
from relight._core.types.sparse import Sparse, to_storage
from relight._core.types.specs import Facts, Slot, Spec, StorageType

T = TypeVar("T")
Stored = Tensor | Sparse


@dataclass(frozen=True)
class Operands(Generic[T]):
    """Something for each array that a backward pass may read."""

    grads: Sequence[T]
    arguments: Sequence[T]
    outputs: Sequence[T]
    state: Sequence[T]

    def flat(self) -> list[T]:
        """Return everything in one list."""
        return [*self.grads, *self.arguments, *self.outputs, *self.state]

    def regrouped(self, items: Sequence[Any]) -> "Operands[Any]":
        """Group other items in the same way: the inverse of `flat`."""
        rest = iter(items)
        return Operands(*[tuple([next(rest) for _ in group]) for group in vars(self).values()])


class Instance(Protocol):
    """The object that runs a forward pass, and then its backward pass. Both write to arrays of zeros."""

    def forward(self, training: bool, arguments: list[Array], state: list[Array], outputs: list[Array]) -> None:
        """Compute the outputs."""

    def backward(self, operands: Operands[Array | None], results: list[Array]) -> None:
        """Compute the arguments' gradients. An operand that the definition does not need is `None`."""


class Definition(Protocol):
    """A user's operator with its settings applied. It reports every fault as an `MXNetError`.

    Inference is told about the arguments, and answers for the arguments, the state and the outputs, in one list.
    """

    arguments: Sequence[str]
    state: Sequence[str]
    outputs: Sequence[str]
    #: Whether the backward pass reads each array. One that reads no gradient belongs to a loss layer.
    needs: Operands[bool]

    def shapes(self, known: Sequence[Shape | None]) -> list[Shape]:
        """Infer shapes, which come back as users write them."""

    def dtypes(self, known: Sequence[DType | None]) -> list[DType | None]:
        """Infer dtypes."""

    def storage(self, given: Sequence[StorageType]) -> list[StorageType]:
        """Choose the storage types of the forward pass."""

    def backward_storage(self, given: Operands[StorageType]) -> tuple[Operands[StorageType], list[StorageType]]:
        """Choose the storage types of the backward pass: of what it reads, and of the arguments' gradients."""

    def create(self, inputs: Sequence[Spec], device: Device) -> Instance:
        """Return a new instance for these arguments and state."""


Definer = Callable[[Mapping[str, str]], Definition]
_definers: dict[str, Definer] = {}
#: A weak reference to the array behind each tensor that was offered. Kernels get only the tensors.
_owners = WeakIdKeyDictionary()


def define(op_type: str, definer: Definer) -> None:
    """Make `op_type` stand, from now on, for what `definer` makes of a call's other attributes."""
    _definers[op_type] = definer


def offer(arrays: Iterable[Array]) -> None:
    """Let the operators that are about to read these arrays write to them too, in the forward and the backward pass."""
    for array in arrays:
        if array.spec.stype == "default":
            _owners[array.tensor] = weakref.ref(array)


def _resolve(attrs: Mapping[str, Any]) -> Call:
    settings = {key: to_text(value) for key, value in attrs.items()}
    op_type = settings.pop("op_type", None)
    if op_type is None:
        raise ArgumentError("Custom: op_type must be given.")
    if op_type not in _definers:
        raise ArgumentError(
            f"Custom: no operator is registered as {op_type!r:.100}. Import the module that registers it first."
        )
    return _call_for(op_type, _definers[op_type], tuple(settings.items()))


@op("Custom", "_npi_Custom", resolve=_resolve)
def custom(*data: Tensor, op_type: str) -> Tensor:
    """Apply an operator that is written in Python, and registered as `op_type` with `mx.operator.register`.

    The inputs are its arguments and then its auxiliary states. Other keywords go to its `CustomOpProp`, as strings.
    """
    raise NotImplementedError("every call is resolved to another operator")


@lru_cache(256)
def _call_for(op_type: str, definer: Definer, settings: tuple[tuple[str, str], ...]) -> Call:
    definition = definer(dict(settings))
    count = len(definition.arguments)
    names = tuple(f"input{position}" for position in range(count + len(definition.state)))
    forward = Op(
        "Custom",
        _forward,
        resolve=_resolve,
        registered=False,
        shape=_shape,
        dtype=_dtype,
        derived={"layout": _layout},
        outputs=(*definition.outputs, "context"),
        visible=len(definition.outputs),
        state=names[count:],
        no_gradient=names[count:],
        capturable=False,
        fresh=True,
    )
    attrs: dict[str, Any] = {"op_type": op_type, **dict(settings)}
    # To the engine, `ctx` says where to run. Inputs say so too, and come first.
    if (ctx := attrs.pop("ctx", None)) and not names:
        attrs["ctx"] = Attribute.from_annotation("ctx", Device, None).parse(ctx)
    forward.inputs, forward.labels, forward.variadic = names, names, False
    forward.attributes = {key: Attribute.from_annotation(key, str, REQUIRED) for key in attrs}
    forward.sparse(_storage)(_forward)
    if count:
        forward.gradient(*names[:count])(_gradient if any(definition.needs.grads) else _loss_gradient)
    return _CustomCall(forward, attrs, definition)


class _CustomCall(Call):
    def __init__(self, op: Op, attrs: dict[str, Any], definition: Definition) -> None:
        super().__init__(op, attrs, None)
        self.definition = definition
        self.labels = (*definition.arguments, *definition.state)
        #: In an executor, holds the instance that serves every pass. Elsewhere each forward pass has a new one.
        self._lasting: list[Instance] | None = None

    def owned_by(self, owner: object) -> Call:
        call = _CustomCall(self.op, self.attrs, self.definition)
        call._lasting = []
        weakref.finalize(owner, call._lasting.clear)  # Cached plans keep the call alive for longer.
        return call

    def instance(self, inputs: Sequence[Spec], device: Device) -> Instance:
        if self._lasting is None:
            return self.definition.create(inputs, device)
        if not self._lasting:
            self._lasting.append(self.definition.create(inputs, device))
        return self._lasting[0]

    def scope(self, inputs: Sequence[Any], outputs: Sequence[Any], mode: Mode) -> dict[str, Any]:
        """Leave out every name that the user chose, and add `kept`: what the backward pass reads, and the context."""
        needs, count = self.definition.needs, len(self.definition.arguments)
        pairs = zip([*inputs[:count], *outputs[:-1], *inputs[count:]], needs.flat()[len(needs.grads) :], strict=True)
        return {
            **dict(zip(self.inputs, inputs, strict=True)),
            "inputs": list(inputs),
            "outs": list(outputs),
            "kept": [*[each for each, needed in pairs if needed], outputs[-1]],
            "call": self,
            **mode._asdict(),
        }


# Inference.


def _shape(call: _CustomCall, inputs: list[Slot], outs: list[Slot], np_shape: bool) -> None:
    outs[-1].has_shape((1,))
    known = [slot.facts.shape for slot in inputs[: len(call.definition.arguments)]]
    try:
        found = call.definition.shapes(known)
    except MXNetError:
        if known and not is_known(known[0]):
            return  # Hooks take the first shape for granted.
        raise
    # Outside NumPy shape mode 0 and () mean unknown, unless an argument really has such a shape.
    literal = np_shape or any(shape is not None and (not shape or 0 in shape) for shape in known)
    for slot, shape in zip([*inputs, *outs], found, strict=False):
        if shape or None not in known:
            if not all(map(is_known, known)):
                shape = tuple(max(size, -1) for size in shape)  # Arithmetic on the -1 of an unknown size.
            slot.has_shape(with_unknowns(shape, literal))


def _dtype(call: _CustomCall, inputs: list[Slot], outs: list[Slot]) -> None:
    outs[-1].has_dtype(dtypes.uint8)
    known = [slot.facts.dtype for slot in inputs[: len(call.definition.arguments)]]
    try:
        found = call.definition.dtypes(known)
    except MXNetError:
        if known and known[0] is None:
            return
        raise
    for slot, dtype in zip([*inputs, *outs], found, strict=False):
        slot.has_dtype(dtype)


def _storage(call: _CustomCall, inputs: list[StorageType]) -> list[StorageType] | None:
    chosen = call.definition.storage(inputs[: len(call.definition.arguments)])
    return None if set(chosen) == {"default"} else [*chosen[len(inputs) :], "default"]


# The forward pass.


class _Layout(NamedTuple):
    """A call, and the arrays that its user's code sees."""

    call: _CustomCall
    inputs: tuple[Spec, ...]
    outputs: tuple[Spec, ...]


def _layout(call: _CustomCall, inputs: list[Spec], outs: list[Spec]) -> _Layout:
    chosen = call.definition.storage([spec.stype for spec in inputs[: len(call.definition.arguments)]])
    return _Layout(call, tuple(_stored_as(inputs, chosen)), tuple(outs[:-1]))


def _forward(*data: Stored, layout: _Layout, training: bool, generator: torch.Generator) -> list[Stored]:
    # Taking `generator` tells the compiler that the call can be neither merged with another nor repeated.
    call, specs, device = layout.call, layout.inputs, layout.outputs[0].device
    count = len(call.definition.arguments)
    arguments = [_copied(*pair) for pair in zip(data[:count], specs, strict=False)]
    state = [_lent(*pair) for pair in zip(data[count:], specs[count:], strict=True)]
    outputs = [Array.zeros(spec) for spec in layout.outputs]
    versions = _versions(arguments)
    with switched(recording=False, training=training):
        instance = call.instance(specs, device)
        instance.forward(training, arguments, state, outputs)
    _hand_back(state, data[count:])
    written = _pass_on(arguments, versions, data)
    return [*[array.tensor.clone() for array in outputs], save(torch.zeros(1, dtype=torch.uint8), (instance, written))]


def _versions(arguments: Sequence[Array | None]) -> list[int | None]:
    return [array.storage.version if array else None for array in arguments]


def _pass_on(arguments: Sequence[Any], versions: Sequence[int | None], data: Sequence[Any]) -> dict[int, Stored]:
    """Write the arguments that have changed to the arrays that they are copies of. Return them by position."""
    pairs = enumerate(zip(_versions(arguments), versions, strict=True))
    written = {at: arguments[at].tensor.clone() for at, (now, before) in pairs if now != before}
    for at, values in written.items():
        if isinstance(data[at], Tensor) and data[at] in _owners and (owner := _owners[data[at]]()):
            owner.write(values)
    return written


def _stored_as(specs: Sequence[Spec], stypes: Sequence[StorageType]) -> list[Spec]:
    return [spec._replace(stype=stype) for spec, stype in zip(specs, stypes, strict=False)]


def _copied(data: Stored, spec: Spec) -> Array:
    return Array(to_storage(data, spec.stype).clone(memory_format=torch.contiguous_format), spec)


def _lent(data: Stored, spec: Spec) -> Array:
    """Return state as an array, which shares its memory if that is in the right form."""
    return Array(to_storage(data, spec.stype).contiguous(), spec)


def _hand_back(arrays: Sequence[Array], state: Sequence[Stored]) -> None:
    for array, data in zip(arrays, state, strict=True):
        if array.tensor is not data:
            data.copy_(to_storage(array.tensor, "default") if isinstance(data, Tensor) else array.tensor)


# The backward pass.


def _gradient(grads: list[Value], call: _CustomCall, kept: list[Value], layout: _Layout) -> Any:
    needs, count = call.definition.needs, len(call.definition.arguments)
    out_grads = [grad.spec for grad in grads] or layout.outputs
    given = Operands(out_grads, layout.inputs[:count], layout.outputs, layout.inputs[count:])
    reads, results = call.definition.backward_storage(given.regrouped([spec.stype for spec in given.flat()]))
    specs = [
        spec if needed else None
        for spec, needed in zip(_stored_as(given.flat(), reads.flat()), needs.flat(), strict=True)
    ]
    found = _backward(
        *[grad for grad, needed in zip(grads, needs.grads, strict=False) if needed],
        *kept,
        reads=given.regrouped(specs),
        results=tuple(_stored_as(given.arguments, results)),
    )
    return found if count > 1 else found[0]


def _loss_gradient(call: _CustomCall, kept: list[Value], layout: _Layout) -> Any:
    return _gradient([], call, kept, layout)


def _like_results(outs: list[Slot], results: Sequence[Spec]) -> None:
    for out, spec in zip(outs, results, strict=True):
        out.has_facts(Facts(spec.shape, spec.dtype))


@op(
    "_backward_Custom",
    internal=True,
    shape=_like_results,
    dtype=_like_results,
    outputs=lambda results: numbered_outputs(len(results)),
    capturable=False,
)
def _backward(*data: Stored, reads: Operands[Spec | None], results: Sequence[Spec]) -> list[Stored]:
    """Run a Python operator's backward pass, on the operands that it needs and the context that holds its instance."""
    (instance, written), given = saved(data[-1]), iter(data)
    stored = reads.regrouped([spec and next(given) for spec in reads.flat()])
    latest = replace(stored, arguments=[written.get(at, each) for at, each in enumerate(stored.arguments)])
    first_state, pairs = len(reads.flat()) - len(reads.state), zip(latest.flat(), reads.flat(), strict=True)
    arrays = [spec and (_copied if at < first_state else _lent)(each, spec) for at, (each, spec) in enumerate(pairs)]
    operands, gradients = reads.regrouped(arrays), [Array.zeros(spec) for spec in results]
    versions = _versions(operands.arguments)
    with switched(recording=False):
        instance.backward(operands, gradients)
    _pass_on(operands.arguments, versions, stored.arguments)
    _hand_back(operands.state, data[-1 - len(reads.state) : -1])
    return [array.tensor.clone() for array in gradients]


# The kernel converts what it reads by itself, so it suits every combination of storage types.
_backward.sparse(lambda results: [spec.stype for spec in results])(_backward.kernel)


@_backward.gradient("data")
def _(grads: list[Value]) -> None:
    raise UnsupportedError(
        "Custom: the backward pass of a Python operator cannot be differentiated. "
        "For higher derivatives, write the computation in other operators."
    )
