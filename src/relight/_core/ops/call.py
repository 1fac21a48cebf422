"""An operator together with its parsed attributes, and inference for that one step."""

import contextlib
import itertools
import math
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from relight._core.ops.attributes import NOT_GIVEN, REQUIRED, Attribute
from relight._core.ops.hooks import ask
from relight._core.state.modes import Mode
from relight._core.system.caching import first_for
from relight._core.types.errors import ArgumentError, MXNetError
from relight._core.types.shapes import Shape
from relight._core.types.sparse import check_rank
from relight._core.types.specs import Facts, NotKnownYet, Slot, Spec, StorageType

if TYPE_CHECKING:
    from relight._core.ops.operator import Op

ASPECTS = ("shape", "dtype", "stype")
_MAX_OUTPUTS = 1 << 16
_PLAIN_MODE = Mode()
_NO_FACTS = itertools.repeat(Facts())
_facts_of = attrgetter("shape", "dtype", "stype")


class Call:
    """An operator and its attributes. Equal calls are usually one object, which makes a cheap key."""

    def __init__(self, op: "Op", attrs: dict[str, Any], count: int | None) -> None:
        self.op, self.attrs, self._count = op, attrs, count
        #: The inputs that these attributes call for. The last may be variadic.
        self.inputs = op.inputs
        #: What users call those inputs. They differ only where users chose names, which hooks must not depend on.
        self.labels = op.labels
        if op.uses:
            self.inputs = self.labels = tuple([name for name in op.inputs if ask(op.uses.get(name, True), attrs)])
        names = ("output",) if op.outputs is None else ask(op.outputs, attrs)
        self.outputs: tuple[str, ...] = tuple(names)
        self.visible: int = len(names) if op.visible is None else ask(op.visible, attrs)

    def input_names(self, count: int) -> tuple[str, ...]:
        """Return a name for each of `count` inputs, or raise if that is the wrong number."""
        if not self.op.variadic:
            if count != len(self.inputs):
                raise ArgumentError(f"takes {len(self.inputs)} inputs ({', '.join(self.labels)}), but got {count}.")
            return self.labels
        fixed = self.inputs[:-1]
        if count <= len(fixed):
            raise ArgumentError(f"takes at least {len(fixed) + 1} inputs, but got {count}.")
        if self._count not in (None, count):
            raise ArgumentError(f"{self.op.counted_by} is {self._count}, but there are {count} inputs.")
        if (needed := max(self.state_positions(), default=0) + 1) > count:
            raise ArgumentError(f"with these attributes it takes at least {needed} inputs, but got {count}.")
        return (*fixed, *(f"{self.inputs[-1]}[{index}]" for index in range(count - len(fixed))))

    def state_positions(self) -> tuple[int, ...]:
        """Return the positions of the inputs that are the operator's state."""
        if not (state := self.op.state):
            return ()
        return tuple(ask(state, self.attrs) if callable(state) else map(self.inputs.index, state))

    def with_values(self, values: Sequence[Any]) -> "Call":
        """Return this call with other values for its attributes, which are in order, and parsed."""
        return Call(self.op, dict(zip(self.attrs, values, strict=True)), self._count)

    def owned_by(self, owner: object) -> "Call":
        """Return the call for one node of an executor: itself, unless it remembers things from pass to pass."""
        return self

    def scope(self, inputs: Sequence[Any], outputs: Sequence[Any], mode: Mode) -> dict[str, Any]:
        """Return everything that a hook may ask for, by name."""
        names: dict[str, Any] = dict(zip(self.outputs, outputs, strict=True))
        if self.op.uses:
            names.update(dict.fromkeys(self.op.inputs))
        names.update(zip(self.inputs, inputs, strict=False))
        if self.op.variadic:
            names[self.inputs[-1]] = list(inputs[len(self.inputs) - 1 :])
        names["inputs"], names["outs"], names["out"] = list(inputs), list(outputs), outputs[0]
        names.update(self.attrs)
        names["call"], names["training"], names["np_shape"] = self, mode.training, mode.np_shape
        return names

    def sparse_kernel(self, stypes: Sequence[StorageType]) -> tuple[Callable[..., Any] | None, list[StorageType]]:
        """Return the sparse kernel for inputs of these storage types, if there is one, and the outputs' types."""
        dense: list[StorageType] = ["default"] * len(self.outputs)
        scope = self.scope(stypes, dense, _PLAIN_MODE) if self.op.sparse_kernels else {}
        for kernel, storage in self.op.sparse_kernels:
            if found := ask(storage, scope):
                return kernel, [found] * len(dense) if isinstance(found, str) else list(found)  # type: ignore[list-item]
        return None, dense

    def infer(
        self, inputs: Sequence[Facts], outputs: Sequence[Facts], mode: Mode, aspects: Iterable[str] = ASPECTS
    ) -> tuple[tuple[Facts, ...], tuple[Facts, ...]]:
        """Return the facts about the inputs and outputs, with all that the operator's rules add."""
        before, after = list(map(Slot, self.input_names(len(inputs)), inputs)), list(map(Slot, self.outputs, outputs))
        scope = self.scope(before, after, mode)
        for aspect in aspects:
            _apply(self.op.inference[aspect], scope)
        return tuple([slot.facts for slot in before]), tuple([slot.facts for slot in after])

    def output_shapes(self, inputs: Sequence[Spec], mode: Mode) -> list[Shape | None]:
        """Return what the shape rule alone says of the outputs."""
        facts: Any = map(_facts_of, inputs)
        before, after = list(map(Slot, self.input_names(len(inputs)), facts)), list(map(Slot, self.outputs, _NO_FACTS))
        _apply(self.op.shape, self.scope(before, after, mode))
        return [slot._shape for slot in after]

    @property
    def for_inference(self) -> "Call":
        """The first call that the shape and dtype rules cannot tell from this one. It stands for both in caches."""
        op = self.op
        if "call" in op.inferred_from:
            return self
        key = self.inputs, self.outputs, self._count, self.state_positions(), *map(self.attrs.get, op.inferred_from)
        return first_for((op, *key), lambda: self)

    def explain(self, error: Exception, inputs: Sequence[Facts], node: str = "") -> MXNetError:
        """Return the error as users should see it: with the operator, the node and the inputs."""
        if isinstance(error, MXNetError) and self.op.internal and not (self.op.registered or inputs):
            return error  # It is from one of the calls behind a folded constant, which has named itself.
        kind = type(error) if isinstance(error, MXNetError) else MXNetError
        message = f"{self.op.name}{f' (node {node!r})' if node else ''}: {error}"
        with contextlib.suppress(ArgumentError):
            rows = [f"{name}: {facts}" for name, facts in zip(self.input_names(len(inputs)), inputs, strict=True)]
            message += "\n  " * bool(rows) + "    ".join(rows[:12]) + " ..." * (len(rows) > 12)
        return kind(message)

    def __repr__(self) -> str:
        return f"{self.op.name}({', '.join(f'{name}={value!r}' for name, value in self.attrs.items())})"


def _apply(rule: Callable[..., None], scope: dict[str, Any]) -> None:
    try:
        ask(rule, scope)
    except NotKnownYet:
        pass
    except OverflowError as error:  # From a rule's arithmetic on sizes and attributes.
        raise ArgumentError(f"a number is out of range ({error}).") from None


def infer_storage(call: Call, inputs: list[Slot], outs: list[Slot]) -> None:
    """The storage rule of every operator."""
    for out, stype in zip(outs, call.sparse_kernel([slot.stype for slot in inputs])[1], strict=True):
        out.has_stype(stype)
        if out.ranked:
            check_rank(stype, out.shape)


def numbered_outputs(count: int) -> list[str]:
    """Return MXNet's names for the outputs of an operator whose attributes say how many it has."""
    if not 1 <= count <= _MAX_OUTPUTS:
        raise ArgumentError(f"the number of outputs must be between 1 and {_MAX_OUTPUTS}, not {count}.")
    return [f"output{index}" for index in range(count)]


def bind(op: "Op", attrs: Mapping[str, Any]) -> Call:
    """Check and parse attributes, given as Python values or as text."""
    cached = _bind_variadic if op.variadic else _bind_fixed
    try:
        items = tuple(attrs.items())
        hash(items)
    except TypeError:  # Lists and arrays become hashable by being parsed.
        attrs = _parse(op, attrs)
        items = tuple(attrs.items())
    signs: tuple[float, ...] = ()
    for value in attrs.values():
        if isinstance(value, float) and not value:  # Zeros of both signs are equal as keys, but not as operands.
            signs += (math.copysign(1, value),)
    return cached(op, items, signs)


def _bind(op: "Op", items: tuple[tuple[str, Any], ...], _signs: object) -> Call:
    given = _parse(op, dict(items))
    count = given.pop(op.counted_by, None) if op.counted_by else None
    attrs = {name: given.get(name, attribute.default) for name, attribute in op.attributes.items()}
    try:
        if missing := [name for name, value in attrs.items() if value is REQUIRED]:
            raise ArgumentError(f"{' and '.join(missing)} must be given.")
        return Call(op, attrs, count)
    except MXNetError as error:
        raise type(error)(f"{op.name}: {error}") from None


# A multi-tensor update under a learning-rate schedule makes a large new call at every step, so few of those are kept.
_bind_fixed, _bind_variadic = lru_cache(4096)(_bind), lru_cache(128)(_bind)


def _parse(op: "Op", attrs: Mapping[str, Any]) -> dict[str, Any]:
    parsed = {}
    for name, value in attrs.items():
        if value is NOT_GIVEN:
            continue
        attribute = Attribute.from_annotation(name, int, None) if name == op.counted_by else op.attributes.get(name)
        if attribute is not None:
            try:
                parsed[name] = attribute.parse(value)
            except ArgumentError as error:
                raise ArgumentError(f"{op.name}: {error}") from None
        elif op.attributes:
            raise ArgumentError(f"{op.name}: there is no attribute {name!r}; it takes {', '.join(op.attributes)}.")
        else:
            # MXNet never looked at what was passed to such an operator, so working programs do this.
            warnings.warn(f"{op.name} takes no attributes, so {name!r} has no effect.", stacklevel=5)
    return parsed
