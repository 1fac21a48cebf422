"""Shapes, in which some sizes may not be known yet."""

from collections.abc import Iterable
from itertools import zip_longest
from typing import Any

from relight._core.types.errors import ShapeError

Shape = tuple[int, ...]


class _Unknown(int):
    """A size that inference has not found yet. It behaves like NaN.

    Arithmetic on it gives it back and every test of it is false, `!=` included. So a shape rule
    can be written once, as if all sizes were known: its formulas yield what can be known, and a
    check of the form `if wrong: raise` stays quiet until there is something to check.
    `min` and `max` keep it only as their first argument.
    """

    def _absorb(self, *_: object) -> Any:
        return self

    def _false(self, *_: object) -> bool:
        return False

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __neg__ = __abs__ = _absorb
    __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = __pow__ = __rpow__ = _absorb
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = __bool__ = _false
    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return "?"

    def __reduce__(self) -> str:
        return "UNKNOWN"


UNKNOWN: int = _Unknown(-1)


def is_known(shape: Shape | None) -> bool:
    """Whether the rank and every size are known."""
    return shape is not None and _Unknown not in map(type, shape)


def with_unknowns(shape: Shape | None, np_shape: bool) -> Shape | None:
    """Read a shape as users write it.

    Classically 0 is an unknown size and `()` an unknown rank. In NumPy shape mode both mean what
    they say, and -1 is the unknown size.
    """
    if shape is None or not (shape or np_shape):
        return None
    return tuple(UNKNOWN if size == -1 or (size == 0 and not np_shape) else size for size in shape)


def without_unknowns(shape: Shape | None, np_shape: bool) -> Shape | None:
    """Write a shape as users read it: the inverse of `with_unknowns`."""
    if shape is None:
        return None if np_shape else ()
    return tuple((-1 if np_shape else 0) if size is UNKNOWN else size for size in shape)


def normalize_axis(axis: int, ndim: int, name: str = "axis") -> int:
    """Return the axis counted from the front, or raise if there is no such axis."""
    if not -ndim <= axis < ndim:
        raise ShapeError(f"{name} {axis} is out of range for an array with {ndim} axes.")
    return axis % ndim


def normalize_axes(axes: Iterable[int], ndim: int, name: str = "axis") -> tuple[int, ...]:
    """Return distinct axes counted from the front, in the order given."""
    found = tuple(normalize_axis(axis, ndim, name) for axis in axes)
    if len(set(found)) < len(found):
        raise ShapeError(f"{name} names an axis twice: {found}.")
    return found


def with_size(shape: Shape, axis: int, size: int) -> Shape:
    """Return the shape with another size on one axis."""
    axis = normalize_axis(axis, len(shape))
    return (*shape[:axis], size, *shape[axis + 1 :])


def broadcast_shapes(first: Shape, second: Shape) -> Shape:
    """Return the shape that two shapes broadcast to."""
    sizes = []
    for a, b in zip_longest(reversed(first), reversed(second), fillvalue=1):
        if a != b and a != 1 and b != 1:
            raise ShapeError(f"shapes {first} and {second} cannot be broadcast together.")
        sizes.append(b if a == 1 or (a is UNKNOWN and b != 1) else a)
    return tuple(reversed(sizes))
