"""Joining and splitting arrays, and inserting, deleting and padding."""

import operator
from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as onp

from mxnet.numpy._calls import Operand, apply, apply_many, is_operand, is_symbolic

__all__ = """
    append array_split column_stack concatenate delete dsplit dstack hsplit hstack insert pad row_stack split stack
    vsplit vstack
""".split()

_Cuts = int | Iterable[int]


def _joined(op_name: str, arrays: Iterable[Operand], **attrs: Any) -> Any:
    parts = list(arrays)
    if not parts:
        raise ValueError("there must be at least one array to join.")
    return apply(op_name, *parts, **attrs)


def concatenate(seq: Iterable[Operand], axis: int | None = 0, out: Operand | None = None) -> Any:
    """Join arrays along an existing axis, or join the flattened arrays."""
    return _joined("_npi_concatenate", seq, axis=axis, out=out)


def append(arr: Operand, values: Operand, axis: int | None = None) -> Any:
    """Put `values` after `arr` along an axis. By default both are flattened."""
    return concatenate([arr, values], axis)


def stack(arrays: Iterable[Operand], axis: int = 0, out: Operand | None = None) -> Any:
    """Join arrays of one shape along a new axis."""
    return _joined("_npi_stack", arrays, axis=axis, out=out)


def vstack(arrays: Iterable[Operand], out: Operand | None = None) -> Any:
    """Join arrays along the first axis. A vector is a row."""
    return _joined("_npi_vstack", arrays, out=out)


def row_stack(arrays: Iterable[Operand]) -> Any:
    """Another name for `vstack`."""
    return vstack(arrays)


def hstack(arrays: Iterable[Operand]) -> Any:
    """Join arrays along the second axis, or join vectors."""
    return _joined("_npi_hstack", arrays)


def dstack(arrays: Iterable[Operand]) -> Any:
    """Join arrays along the third axis."""
    return _joined("_npi_dstack", arrays)


def column_stack(tup: Iterable[Operand]) -> Any:
    """Join arrays along the second axis. A vector is a column."""
    return _joined("_npi_column_stack", tup)


def _parts(op_name: str, ary: Operand, cuts: _Cuts, axis: int) -> list[Any]:
    if isinstance(cuts, Iterable):
        indices, sections = (0, *map(operator.index, sorted(cuts) if isinstance(cuts, set) else cuts)), 0
    else:
        indices, sections = (), operator.index(cuts)
        if sections < 1:
            raise ValueError(f"the number of sections must be positive, not {sections}.")
    return apply_many(op_name, ary, indices=indices, axis=axis, squeeze_axis=False, sections=sections)


def array_split(ary: Operand, indices_or_sections: _Cuts, axis: int = 0) -> list[Any]:
    """Split before each of some indices, or into a number of parts that are as equal as can be."""
    return _parts("_npi_split", ary, indices_or_sections, axis)


def split(ary: Any, indices_or_sections: _Cuts, axis: int = 0) -> list[Any]:
    """Split before each of some indices, or into a number of equal parts."""
    return _equal_parts("_npi_split", ary, indices_or_sections, axis)


def _equal_parts(op_name: str, ary: Any, cuts: _Cuts, axis: int) -> list[Any]:
    parts = _parts(op_name, ary, cuts, axis)
    size = 0 if is_symbolic(ary) else ary.shape[axis]
    if size and not isinstance(cuts, Iterable) and size % len(parts):
        raise ValueError(f"an axis of size {size} cannot be split into {len(parts)} equal parts; use array_split.")
    return parts


def vsplit(ary: Any, indices_or_sections: _Cuts) -> list[Any]:
    """Split along the first of at least two axes."""
    if not is_symbolic(ary) and ary.ndim < 2:
        raise ValueError(f"vsplit needs at least 2 axes, but there are {ary.ndim}.")
    return split(ary, indices_or_sections, 0)


def hsplit(ary: Operand, indices_or_sections: _Cuts) -> list[Any]:
    """Split along the second axis, or split a vector. As in MXNet, the parts are only as equal as can be."""
    return _parts("_npi_hsplit", ary, indices_or_sections, 1)


def dsplit(ary: Operand, indices_or_sections: _Cuts) -> Any:
    """Split along the third axis. As in MXNet, a symbol's only part does not come in a list."""
    parts = _equal_parts("_npi_dsplit", ary, indices_or_sections, 2)
    return parts[0] if len(parts) == 1 and is_symbolic(ary) else parts


def _places(obj: Any) -> tuple[str, list[Any], dict[str, Any]]:
    """Return the kind of `obj`, and the inputs and attributes that stand for it."""
    if isinstance(obj, slice):
        return "slice", [], {"start": obj.start, "stop": obj.stop, "step": 1 if obj.step is None else obj.step}
    if isinstance(obj, Integral):
        return "scalar", [], {"int_ind": obj}
    if is_operand(obj):
        return "tensor", [obj], {}
    raise TypeError(f"obj must be an integer, a slice or an mx.np array of integers, not a {type(obj).__name__}.")


def insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> Any:
    """Insert values before the indices in `obj`, along an axis or in the flattened array."""
    kind, indices, attrs = _places(obj)
    if onp.isscalar(values):
        return apply(f"_npi_insert_{kind}", arr, *indices, val=values, **attrs, axis=axis)
    return apply(f"_npi_insert_{kind}", arr, values, *indices, **attrs, axis=axis)


def delete(arr: Operand, obj: Any, axis: int | None = None) -> Any:
    """Remove the slices at the indices in `obj`, along an axis or in the flattened array.

    If `obj` is an array, those of its indices that are negative or too large remove nothing.
    """
    _, indices, attrs = _places(obj)
    return apply("_npi_delete", arr, *indices, **attrs, axis=axis)


#: The setting that each mode of padding takes, and the value that it has by default.
_PAD_SETTINGS: dict[str, dict[str, Any]] = {
    "constant": {"constant_values": 0},
    "edge": {},
    "maximum": {"stat_length": None},
    "minimum": {"stat_length": None},
    "reflect": {"reflect_type": "even"},
    "symmetric": {"reflect_type": "even"},
}


def pad(x: Any, pad_width: Any = None, mode: str = "constant", **kwargs: Any) -> Any:
    """Surround an array, given the widths before and after each axis.

    `mode` is `"constant"` (which takes a number, `constant_values`), `"edge"`, `"maximum"`, `"minimum"`, `"reflect"`
    or `"symmetric"`.
    """
    if mode not in _PAD_SETTINGS:
        raise ValueError(f"mode must be one of {', '.join(_PAD_SETTINGS)}, not {mode!r}.")
    if unknown := kwargs.keys() - _PAD_SETTINGS[mode].keys():
        raise ValueError(f"{mode} padding does not take {', '.join(sorted(unknown))}.")
    constant = kwargs.pop("constant_values", 0)
    if any(value not in (None, _PAD_SETTINGS[mode][name]) for name, value in kwargs.items()):
        raise ValueError(f"{mode} padding supports only {_PAD_SETTINGS[mode]}.")
    widths = onp.atleast_2d(pad_width)
    if widths.dtype.kind not in "iu":
        raise TypeError(f"pad_width must hold integers, not {pad_width!r}.")
    pairs = onp.broadcast_to(widths, (len(widths) if is_symbolic(x) else x.ndim, 2))
    return apply("_npi_pad", x, pad_width=tuple(map(tuple, pairs.tolist())), mode=mode, constant_value=constant)
