"""Numbers and settings as Python text."""

import math
import re
from typing import Any

import numpy as np

from relight._core.types.dtypes import DType
from relight._export.source.program import Code

_CASTS = {"float32": "float", "float64": "double", "float16": "half", "int32": "int", "int64": "long", "bool": "bool"}


def literal(value: Any) -> str:
    """Return the text of a setting."""
    match value:
        case Code():
            return value
        case DType():
            return f"torch.{value.name}"
        case str() if re.fullmatch(r"[A-Za-z_,.>-]*", value):
            return f'"{value}"'
        case tuple():
            return f"({', '.join(map(literal, value))}{',' * (len(value) == 1)})"
        case list():
            return f"[{', '.join(map(literal, value))}]"
        case float():
            return _decimal(value)
        case int() | None:
            return repr(value)
    raise ValueError(f"the setting {value!r:.100} cannot be written as a literal.")


def _decimal(number: float) -> str:
    if not math.isfinite(number):
        return f"{'-' * (number < 0)}torch.{abs(number)}"
    # MXNet wrote float32 settings with all their digits, so that 1e-5 became 9.999999747378752e-06.
    if abs(number) < 1e38 and len(repr(number)) > 12 and float(np.float32(number)) == number:
        return repr(float(str(np.float32(number))))
    return repr(number)


def number(value: float, beside: DType) -> str:
    """Return a number as the operand of a tensor. Beside integers it is truncated, as in MXNet."""
    if beside.name == "bool":
        return repr(bool(value))
    is_whole = math.isfinite(value) and (not beside.is_float or (value == int(value) and 0 < abs(value) < 1e9))
    return f"({literal(int(value) if is_whole or repr(value) == '0.0' else float(value))})"


def cast(operand: object, dtype: DType) -> str:
    """Return an expression converted to a dtype."""
    return f"({operand}).{_CASTS[dtype.name]}()" if dtype.name in _CASTS else f"({operand}).to({literal(dtype)})"


def per_axis(sizes: tuple[int, ...]) -> int | tuple[int, ...]:
    """Return a setting that has a value for each axis as one number, if they are all the same."""
    return sizes[0] if len(set(sizes)) == 1 else sizes


def listing(items: Any) -> str:
    """Join expressions with commas."""
    return ", ".join(map(format, items))


def keywords(**given: tuple[Any, Any]) -> str:
    """Return further arguments, each with a comma before it, for the pairs of a value and a default that differ."""
    return "".join(f", {name}={literal(value)}" for name, (value, default) in given.items() if value != default)
