"""Pieces of expressions that many templates need."""

from collections.abc import Iterable, Mapping

from relight._core.types import dtypes
from relight._core.types.dtypes import DType
from relight._export.source.literals import cast, listing, literal
from relight._export.source.program import Value
from relight._export.source.translation import Translator


def in_dtype(value: Value, dtype: DType) -> str:
    """Return a value in a dtype, from the booleans or positions that it was made of if there are such."""
    value = value.exact if value.exact and value.exact.dtype is dtype else value
    return f"{value}" if value.dtype is dtype else cast(value, dtype)


def truth(value: Value) -> str:
    """Return where a value is not zero."""
    return in_dtype(value, dtypes.bool_)


def positions(value: Value) -> str:
    """Return a value as indices. MXNet takes those in any dtype."""
    return in_dtype(value, dtypes.int64)


def bounded(indices: Value, data: Value, axis: int, mode: str) -> str:
    """Return indices into an axis, with those outside it clipped or wrapped as MXNet does."""
    size = data.shape[axis] if data.weight else f"{data}.size({axis})"
    if mode == "clip":
        return f"{positions(indices)}.clamp(0, {size - 1 if isinstance(size, int) else f'{size} - 1'})"
    return f"({positions(indices)} % {size})" if mode == "wrap" else positions(indices)


def converted(code: Translator, text: str, source: DType, out: Value, hint: str = "") -> Value:
    """Return booleans or positions in the dtype that MXNet gives them. Readers that need none skip the conversion."""
    exact = code.emit(text, hint, dtype=source, shapes=out.shapes)
    return exact if out.dtype is source else code.emit(cast(exact, out.dtype), hint, exact=exact)


def shape_of(value: Value) -> Value:
    """Return the value to ask for this one's sizes."""
    return value.twin or value


def sliced(data: object, ndim: int, keys: Mapping[int, str]) -> str:
    """Return a subscript that has these keys on some axes, which are counted from the front."""
    keys = {axis: key for axis, key in keys.items() if key != ":"}
    if not keys:
        return f"{data}"
    if min(keys) > 1 and ndim - min(keys) <= min(keys):
        return f"({data})[..., {listing(keys.get(axis, ':') for axis in range(min(keys), ndim))}]"
    return f"({data})[{listing(keys.get(axis, ':') for axis in range(max(keys) + 1))}]"


def span(begin: object, end: object, step: int | None = None) -> str:
    """Return the text of a slice."""
    return f"{begin or ''}:{'' if end is None else end}{f':{step}' if step not in (None, 1) else ''}"


def axes_text(axes: Iterable[int]) -> str:
    """Return one axis as a number, and several as a tuple."""
    axes = tuple(axes)
    return literal(axes[0] if len(axes) == 1 else axes)


def with_rank(text: str, ndim: int, out: Value) -> str:
    """Give an axis to a result that has none, where MXNet's classic operators do."""
    return f"({text}).reshape({listing([1] * out.ndim)})" if not ndim and out.ndim else text
