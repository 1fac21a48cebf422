"""How an ONNX operator is imported: by a function whose signature is its schema.

A node's inputs are passed by position and its attributes by name, so one parameter serves a setting that was an
attribute in old opsets and is an input in new ones. Annotations say the rest. A `Value` is an operand, and anything
else is a *setting*, which is read into Python's numbers. A `Literal` lists the values that we support. `node` receives
the `Context`.
"""

import inspect
import math
import typing
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, NamedTuple, TypeVar

from relight._core.ops.value import Value
from relight._core.system import host
from relight._core.types.dtypes import DType
from relight._core.types.errors import FormatError, UnsupportedError
from relight._onnx.constants import read
from relight._onnx.operations import Operation
from relight._onnx.types import holder_of

Ints = Sequence[int]
Function = TypeVar("Function", bound=Callable[..., Any])
_OPERANDS = Value, Value | None


class Context(NamedTuple):
    """What a rule may need besides its inputs and attributes."""

    operation: Operation
    #: A value beside which constants are made: an array or a typed entry, on the right device.
    anchor: Value
    training: bool

    @property
    def opset(self) -> int:
        """The version of the operator."""
        return self.operation.opset

    @property
    def output_count(self) -> int:
        """How many outputs the node lists."""
        return len(self.operation.outputs)

    @property
    def dtype(self) -> DType:
        """The dtype that holds the first output, as the file has it."""
        return holder_of(self.operation.output_types[0])


@dataclass
class Rule:
    """The function for one operator."""

    function: Callable[..., Any]
    _: KW_ONLY
    #: How many outputs it computes, or `None` for any number.
    outputs: int | None = 1
    #: Whether the values of its operands decide the shapes of its outputs. It is then given only arrays.
    dynamic: bool = False
    #: Whether its outputs follow from its inputs' shapes, from their values, or from neither, as random numbers do.
    follows_from: Literal["shapes", "values", "neither"] = "values"

    def __post_init__(self) -> None:
        self._signature = inspect.signature(self.function)
        self._parameters = self._signature.parameters
        self._positional = [each for each in self._parameters.values() if each.kind is not each.KEYWORD_ONLY]

    def check(self, operation: Operation) -> None:
        """Refuse a node that has anything which the function would not honour."""
        for name, value in operation.attributes.items():
            if name not in self._parameters or name == "node":
                raise UnsupportedError(f"the attribute {name!r} is not supported.")
            annotation = self._parameters[name].annotation
            if typing.get_origin(annotation) is Literal and value not in typing.get_args(annotation):
                raise UnsupportedError(f"{name}={value!r} is not supported.")
        if self.outputs is not None and len(operation.outputs) > self.outputs:
            raise UnsupportedError(f"only the first {self.outputs} of its outputs can be computed.")
        try:
            self._signature.bind(*operation.inputs, **operation.attributes, **self._context(None))
        except TypeError as error:
            raise UnsupportedError(f"this form is not supported: {error}.") from None

    def is_setting(self, position: int) -> bool:
        """Return whether an input is read, and not computed with."""
        return self._positional[min(position, len(self._positional) - 1)].annotation not in _OPERANDS

    def __call__(self, inputs: Sequence[Value | None], context: Context) -> Sequence[Value]:
        given = [read(x) if x is not None and self.is_setting(at) else x for at, x in enumerate(inputs)]
        found = self.function(*given, **context.operation.attributes, **self._context(context))
        return found if isinstance(found, list | tuple) else [found]

    def _context(self, context: Context | None) -> dict[str, Any]:
        return {"node": context} if "node" in self._parameters else {}


RULES: dict[str, Rule] = {}


def imports(*op_types: str, **properties: Any) -> Callable[[Function], Function]:
    """Register a function as the rule of some operators. The properties are the fields of `Rule`."""

    def register(function: Function) -> Function:
        RULES.update(dict.fromkeys(op_types, Rule(function, **properties)))
        return function

    return register


def single(given: Any) -> Any:
    """Return the number in a setting that has one element, whatever its shape."""
    while isinstance(given, list):
        (given,) = given
    return given


def listed(given: Any) -> list[Any]:
    """Return a setting that is a number or a list as a list. One that is left out is empty."""
    return [] if given is None else list(given) if isinstance(given, list | tuple) else [given]


def check_room(shape: Sequence[int]) -> None:
    """Refuse a shape, which a few bytes of a file can ask for, if no array of it could fit in memory."""
    if 4 * math.prod(max(size, 1) for size in shape) > host.total_memory():
        raise FormatError(f"a tensor of shape {tuple(shape)} does not fit in this machine's memory.")
