"""Operator attributes: from Python values or from MXNet's text to typed values, and back to text.

An attribute's annotation chooses its parser. Text is never evaluated.
"""

import enum
import math
import numbers
import re
import types
import typing
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np

from relight._core.types.devices import KIND_CODES, Device
from relight._core.types.dtypes import DType, as_dtype
from relight._core.types.errors import ArgumentError, DTypeError
from relight._core.types.sizes import Size

Scalar = int | float  # A number that stays exact if it is whole, as int64 operands need.
REQUIRED: Any = object()


class _NotGiven(enum.Enum):
    """Stands for an argument that was left out. Unlike `None`, it never is a value. Copies of it are itself."""

    NULL = "_Null"

    def __repr__(self) -> str:
        return "_Null"


NOT_GIVEN: Any = _NotGiven.NULL

_INTEGER = re.compile(r"[+-]?\d+L?")  # Python 2 wrote an L after long integers.
_DEVICE = re.compile(r"(\w+)\((\d+)\)")
_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}


class Attribute(NamedTuple):
    """One typed setting of an operator."""

    name: str
    default: Any
    expected: str
    parser: Callable[[Any], Any]

    @classmethod
    def from_annotation(cls, name: str, annotation: Any, default: Any) -> "Attribute":
        """Describe a keyword-only parameter of a kernel."""
        return cls(name, default, *_parser_for(annotation))

    def parse(self, value: Any) -> Any:
        """Return the typed, hashable form of a value. `None` stands for the default."""
        try:
            return self.parser(value)
        except OverflowError:
            raise ArgumentError(f"{self.name} must be {self.expected}, but {value!r:.60} is out of range.") from None
        except (ValueError, TypeError, KeyError, DTypeError):
            if _is_none(value) and self.default is not REQUIRED:
                return self.default
            raise ArgumentError(f"{self.name} must be {self.expected}, not {value!r:.200}.") from None


def to_text(value: Any) -> str:
    """Spell a value as symbol JSON does. NumPy scalars are spelled like Python's."""
    if type(value) in (str, int, bool, float):
        return str(value)
    if isinstance(value, (np.ndarray, np.generic)):
        value = value.tolist()
    if isinstance(value, list):
        return f"[{', '.join(map(to_text, value))}]"
    if isinstance(value, tuple) and not isinstance(value, Device):
        return f"({', '.join(map(to_text, value))}{',' * (len(value) == 1)})"
    return str(value)


def _parser_for(annotation: Any) -> tuple[str, Callable[[Any], Any]]:
    if annotation in _SIMPLE:
        return _SIMPLE[annotation]
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Literal:
        return f"one of {', '.join(map(repr, arguments))}", {choice: choice for choice in arguments}.__getitem__
    if origin is tuple:
        expected, item = _parser_for(arguments[0])
        return f"a tuple in which each item is {expected}", lambda value: tuple(map(item, _items(value)))
    if origin in (types.UnionType, typing.Union):
        present = tuple(argument for argument in arguments if argument is not types.NoneType)
        expected, parser = _parser_for(typing.Union[present])  # noqa: UP007 - Built at run time.
        return f"{expected}, or None", lambda value: None if _is_none(value) else parser(value)
    return "a value made by the engine", lambda value: value


def _is_none(value: Any) -> bool:
    return value is None or (isinstance(value, str) and value.strip() in ("None", ""))


def _items(value: Any) -> list[Any]:
    if not isinstance(value, str):
        return list(value) if np.iterable(value) else [value]
    text = value.strip()
    if text[:1] + text[-1:] in ("()", "[]"):
        text = text[1:-1].strip()
    return text.removesuffix(",").split(",") if text else []


def _scalar(value: Any) -> Scalar:
    if type(value) in (float, int, Size):  # An update of many weights has hundreds.
        return value
    if isinstance(value, np.ndarray | np.generic):
        value = value.item()
    if isinstance(value, str):
        text = value.strip()
        return int(text.rstrip("L")) if _INTEGER.fullmatch(text) else float(text)
    return int(value) if isinstance(value, numbers.Integral) else float(value)


def _operand(value: Any) -> Scalar:
    """An integer that no tensor can hold, such as `10**20`, is as good as a float."""
    number = _scalar(value)
    return number if -(2**63) <= number < 2**63 else float(number)


def _float(value: Any) -> Any:
    return value.as_float() if type(value) is Size else float(_scalar(value))


def _integer(value: Any) -> Any:
    if type(value) is Size and type(value.example) is int:
        return value
    number = _scalar(value)
    if number != math.floor(number) or not -(2**63) <= number < 2**63:
        raise ValueError(number)
    return int(number)


def _boolean(value: Any) -> bool:
    return _BOOLEANS[str(value).strip().lower()]


def _dtype(value: Any) -> DType:
    if value is None:  # NumPy would read it as float64.
        raise TypeError(value)
    return as_dtype(value)


def _device(value: Any) -> Device:
    match = _DEVICE.fullmatch(str(value))
    if match is None or match[1] not in KIND_CODES:
        raise ValueError(value)
    return Device(match[1], int(match[2]))


_SIMPLE: dict[Any, tuple[str, Callable[[Any], Any]]] = {
    int: ("an integer", _integer),
    float: ("a number", _float),
    Scalar: ("a number", _operand),
    bool: ("True or False", _boolean),
    str: ("a string", str),
    DType: ("a dtype such as 'float32' or 'int64'", _dtype),
    Device: ("a context such as cpu(0)", _device),
}
