"""What is printed: modules whose `forward` is a list of steps, and the layers that they hold."""

import re
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from torch import Tensor

from relight._core.types import dtypes
from relight._core.types.shapes import Shape

#: A `unit` is a convolution with its normalisation, and a `fork` has branches that join. A `run` is a series of steps
#: that repeats, a `branch` has twins beside it, and a `body` belongs to a loop or a condition.
Role = Literal["model", "unit", "fork", "run", "branch", "body"]


class Code(str):
    """An argument that is printed as it is, and not as a string."""


@dataclass(eq=False)
class Weight:
    """One of the model's arrays. Layers that hold the same object are tied."""

    name: str
    tensor: Tensor
    kind: Literal["trained", "frozen", "buffer"]
    lr_mult: float = 1
    wd_mult: float = 1
    #: Whether different layers read it, so that none of them may rearrange it.
    is_tied: bool = False


@dataclass(eq=False)
class Value:
    """A tensor in `forward`. In a template's f-string it stands for that tensor."""

    token: str = ""
    #: What to call it, if it needs a name of its own.
    hint: str = ""
    #: Its shape on the example, and then on each of the other sizes that were tried.
    shapes: Sequence[Shape] = ((),)
    dtype: dtypes.DType = dtypes.float32
    #: Set if it is one of the model's arrays, which a step reads as an attribute.
    weight: Weight | None = None
    #: The number that it is filled with, if that is known.
    fill: float | None = None
    #: The booleans or positions that it is a conversion of.
    exact: "Value | None" = None
    #: An earlier value of the same shape and dtype, for readers that need no more than those.
    twin: "Value | None" = None
    #: The value that it is with the first two axes exchanged.
    swapped: "Value | None" = None
    #: The value that it is a reshaping of.
    unshaped: "Value | None" = None
    #: Whether it stands for a list of tensors, one for each step of a sequence.
    is_list: bool = False

    @property
    def shape(self) -> Shape:
        """The shape on the example. A template may print a size of it only if a weight settles that size."""
        return self.shapes[0]

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    def sizes(self, axis: int) -> Shape:
        """Return the size of an axis on each of the inputs that were tried."""
        return tuple(shape[axis] for shape in self.shapes)

    def __format__(self, _: str) -> str:
        return self.token


@dataclass(eq=False)
class Layer:
    """A module of `torch.nn` or of the helpers, or one of the kinds below."""

    kind: str
    args: dict[str, Any]
    #: By the attribute that holds each. A parameter or a buffer is its own, under the empty name.
    weights: dict[str, Weight] = field(default_factory=dict)
    name: str = ""
    #: A helper that is applied to the new layer.
    wrapper: str = ""
    token: str = ""

    def __format__(self, _: str) -> str:
        return self.token


#: Any activation without settings. Its class is its argument, so that blocks which differ only in that are one class.
ACTIVATION = "activation"
PARAMETER, BUFFER = "parameter", "buffer"
#: A tensor that is computed when the module is made, and not saved.
CONSTANT = "constant"
#: A setting that `forward` reads.
SWITCH = "switch"
#: The text of a step that applies each module of a list in turn starts with this.
LOOP = "_each"


@dataclass(eq=False)
class Step:
    """One expression. In its text `_i0` is the first input, and `_m0` the first member."""

    text: str
    inputs: list[Value]
    members: list["Member"]
    outputs: list[Value]
    name: str = ""
    #: How the outputs are unpacked, if not flat.
    targets: str = ""

    @classmethod
    def calling(cls, member: "Member", inputs: Sequence[Value], outputs: Sequence[Value]) -> "Step":
        """Return the step that applies a module."""
        text = f"_m0({', '.join(f'_i{at}' for at in range(len(inputs)))})"
        return cls(text, list(inputs), [member], list(outputs), member.name)

    @property
    def module(self) -> "Member | None":
        """The module that the step applies to its inputs, if it does no more than that."""
        return self.members[0] if re.fullmatch(r"_m0\(_i0(, _i\d+)*\)", self.text) and len(self.outputs) == 1 else None

    def rewired(self, values: Mapping[Value, Value]) -> "Step":
        """Return a copy in which other values stand for some of its own."""
        inputs, outputs = ([values.get(each, each) for each in group] for group in (self.inputs, self.outputs))
        return replace(self, inputs=inputs, outputs=outputs, members=list(self.members))


@dataclass(eq=False)
class Block:
    """An instance of a class that the file defines."""

    steps: list[Step]
    inputs: list[Value]
    outputs: list[Value]
    role: Role
    name: str = ""
    token: str = ""

    @property
    def members(self) -> list["Member"]:
        """What its steps use, once each."""
        return list(dict.fromkeys(member for step in self.steps for member in step.members))

    def __format__(self, _: str) -> str:
        return self.token


@dataclass(eq=False)
class Container:
    """Modules that are applied in turn. Those of a list take further inputs, so they need a loop."""

    kind: Literal["nn.Sequential", "nn.ModuleList"]
    members: list["Member"]
    name: str = ""


@dataclass(eq=False)
class Absent:
    """The place of a module that other instances of the class have, and this one does not."""

    like: "Member"

    @property
    def name(self) -> str:
        """What those call it."""
        return self.like.name


Member = Layer | Block | Container | Absent


def present(member: Member) -> Layer | Block | Container:
    """Return the member, or the one that it is the absence of."""
    return present(member.like) if isinstance(member, Absent) else member


def within(member: Member) -> Iterator[Member]:
    """Yield a member and all that it holds, at any depth. Inner ones come first."""
    if isinstance(member, Block | Container):
        for inner in member.members:
            yield from within(inner)
    yield member


def leaves(holder: Block | Container) -> Iterator[Layer | Block | Absent]:
    """Yield the modules that a class makes itself, in order."""
    for member in holder.members:
        if isinstance(member, Container):
            yield from leaves(member)
        else:
            yield member


def weighted_layers(member: Member) -> list[Layer]:
    """Return the layers with weights in a member, or in the one that it is the absence of."""
    return [each for each in within(present(member)) if isinstance(each, Layer) and each.weights]


def readers_of(steps: Sequence[Step], outputs: Sequence[Value]) -> dict[Value, list[Step | None]]:
    """Return the steps that read each value. `None` stands for being an output."""
    found: dict[Value, list[Step | None]] = {value: [] for step in steps for value in step.outputs}
    for step in steps:
        for value in dict.fromkeys(step.inputs):
            found.setdefault(value, []).append(step)
    for value in outputs:
        found.setdefault(value, []).append(None)
    return found


def makers_of(steps: Sequence[Step]) -> dict[Value, Step]:
    """Return the step that gives each value."""
    return {value: step for step in steps for value in step.outputs}


def needed(steps: Sequence[Step], outputs: Sequence[Value]) -> list[Step]:
    """Return the steps on which some outputs depend, in their order."""
    wanted, kept = set(outputs), []
    for step in reversed(steps):
        if not wanted.isdisjoint(step.outputs):
            wanted.update(step.inputs)
            kept.append(step)
    return kept[::-1]


def in_order(steps: Sequence[Step], wanted: Sequence[Step] | None = None, early: Collection[Value] = ()) -> list[Step]:
    """Return the `wanted` steps in turn, each after what it reads. Of a step's inputs, the `early` ones come first."""
    makers, order, seen = makers_of(steps), [], set()
    waiting = [(step, False) for step in reversed(steps if wanted is None else wanted)]
    while waiting:
        step, is_ready = waiting.pop()
        if is_ready:
            order.append(step)
        elif step not in seen:
            seen.add(step)
            inputs = sorted(step.inputs, key=lambda value: value not in early)
            waiting += [(step, True), *((makers[value], False) for value in inputs[::-1] if value in makers)]
    return order


def structure(member: Member) -> Hashable:
    """Return what members have in common if one class can make them all, given other arguments."""
    member = present(member)
    if isinstance(member, Layer):
        return member.kind, member.wrapper, tuple(member.args)
    if isinstance(member, Container):
        return member.kind, tuple(map(structure, member.members))
    return wiring(member.steps, member.inputs, member.outputs, {each: structure(each) for each in member.members})


def wiring(
    steps: Sequence[Step], inputs: Sequence[Value], outputs: Sequence[Value], structures: Mapping[Member, Hashable]
) -> Hashable:
    """Return the structure of a block, given those of its members."""
    numbers = {value: at for at, value in enumerate([*inputs, *(value for step in steps for value in step.outputs)])}
    slots: dict[Member, int] = {}
    rows = [
        (
            step.text,
            len(step.outputs),
            tuple(numbers[value] for value in step.inputs),
            tuple((slots.setdefault(each, len(slots)), structures[each]) for each in step.members),
        )
        for step in steps
    ]
    return len(inputs), tuple(rows), tuple(numbers[value] for value in outputs)
