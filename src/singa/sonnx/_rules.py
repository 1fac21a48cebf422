"""How an ONNX operator is imported: by a function whose signature is its schema.

A node's inputs are passed by position and its attributes by name, so one parameter serves a setting that was an
attribute in old opsets and is an input in new ones. Annotations say the rest. A `Tensor` is an operand, and anything
else is read into Python's numbers. A `Literal` lists the values that we support. `node` receives the `Context`.
"""

import inspect
import typing
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

import numpy as np
from numpy.typing import NDArray

from relight._engine import UnsupportedError
from singa import tensor
from singa._formulas.elementwise import Formula
from singa.autograd._builtin import Builtin
from singa.singa_wrap import Device
from singa.singa_wrap._tensor import constant
from singa.sonnx._types import DType, holder_of, type_of
from singa.tensor import Tensor

Ints = Sequence[int]
#: What flows along an edge. An array is a constant, or follows from constants and shapes alone.
Datum = Tensor | NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])
_OPERANDS = Tensor, Tensor | None


@dataclass(frozen=True)
class Context:
    """What a rule may need besides its inputs and attributes."""

    opset: int
    output_count: int
    training: bool
    #: The type of each input in the file. That of an input which is left out is `None`.
    types: Sequence[DType | None] = ()


class Rule:
    """The function for one operator, and how many of its outputs that computes."""

    def __init__(self, function: Callable[..., Any], outputs: int | None) -> None:
        self.function, self.outputs, self._signature = function, outputs, inspect.signature(function)
        self._parameters = self._signature.parameters
        self._takes_context = "node" in self._parameters

    def check(self, input_count: int, attributes: dict[str, Any], output_count: int) -> None:
        """Refuse a node that has anything which the function would not honour."""
        for name, value in attributes.items():
            if name not in self._parameters or name == "node":
                raise UnsupportedError(f"the attribute {name!r} is not supported.")
            annotation = self._parameters[name].annotation
            if typing.get_origin(annotation) is Literal and value not in typing.get_args(annotation):
                raise UnsupportedError(f"{name}={value!r} is not supported.")
        if self.outputs is not None and output_count > self.outputs:
            raise UnsupportedError(f"only the first {self.outputs} of its outputs can be computed.")
        try:
            self._bound([None] * input_count, attributes, None)
        except TypeError as error:
            raise UnsupportedError(f"this form is not supported: {error}.") from None

    def operands(self, names: Sequence[str]) -> list[str]:
        """Return those of a node's inputs that are computed with, and not read as settings."""
        found: list[str] = []
        for name, given in self._signature.bind_partial(*names).arguments.items():
            if self._parameters[name].annotation in _OPERANDS:
                found += given if isinstance(given, tuple) else [given]
        return found

    def __call__(
        self, inputs: Sequence[Datum | None], attributes: dict[str, Any], context: Context, device: Device
    ) -> Sequence[Datum]:
        def converted(given: Any, annotation: Any) -> Any:
            if given is None or annotation in (Datum, Datum | None):
                return given
            if annotation in _OPERANDS:
                return as_tensor(given, device)
            given = tensor.to_numpy(given) if isinstance(given, Tensor) else given
            return given.tolist() if isinstance(given, np.ndarray) else given

        bound = self._bound(inputs, attributes, context)
        for name, given in bound.arguments.items():
            parameter = self._parameters[name]
            if parameter.kind is parameter.VAR_POSITIONAL:
                bound.arguments[name] = tuple(converted(each, parameter.annotation) for each in given)
            else:
                bound.arguments[name] = converted(given, parameter.annotation)
        found = self.function(*bound.args, **bound.kwargs)
        return found if isinstance(found, list | tuple) else [found]

    def _bound(self, inputs: Sequence[Any], attributes: dict[str, Any], context: Any) -> inspect.BoundArguments:
        return self._signature.bind(*inputs, **attributes, **({"node": context} if self._takes_context else {}))


RULES: dict[str, Rule] = {}


def imports(*op_types: str, outputs: int | None = 1) -> Callable[[Function], Function]:
    """Register a function as the rule of some operators. It computes this many outputs, or any number if `None`."""

    def register(function: Function) -> Function:
        RULES.update(dict.fromkeys(op_types, Rule(function, outputs)))
        return function

    return register


def as_tensor(given: Any, device: Device, dtype: int | None = None) -> Tensor:
    """Return a tensor as it is, and anything else as a constant that a traced graph can keep."""
    if isinstance(given, Tensor):
        return given
    values = np.asarray(given)
    return Tensor(
        data=constant(values, device, holder_of(values.dtype) if dtype is None else dtype), requires_grad=False
    )


def like(x: Tensor, values: Any) -> Tensor:
    """Return a constant with the device and the dtype of `x`."""
    return as_tensor(values, x.device, x.dtype)


def is_float(x: Tensor) -> bool:
    """Return whether a tensor holds floats."""
    return type_of(x).kind == "f"


def single(given: Any) -> Any:
    """Return the number in a setting that has one element, whatever its shape."""
    return np.asarray(given).item()


class Extra(Builtin):
    """One of the engine's operators that `autograd` has no function for. It knows the node that exports it."""

    def __init__(self, op_type: str, formula: Formula, **attributes: Any) -> None:
        super().__init__()
        self.op_type, self._formula, self.attributes = op_type, formula, attributes

    def _compute(self, *operands: Any) -> Any:
        return self._formula(*operands)
