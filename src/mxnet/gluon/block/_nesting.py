"""Nested arguments and results, as a flat list and a format.

The format is saved with models. It mirrors the nesting in lists, and each leaf is a number: 0 for an
array, -1 for `None`, and n for a symbol with n outputs.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, zip_longest
from typing import Any

from mxnet._errors import ValueAssertionError
from mxnet._kinds import is_numpy
from mxnet.ndarray import NDArray
from mxnet.symbol import Symbol

_ONE, _NONE = 0, -1
_TENSORS = NDArray, Symbol


def _flatten(args: Any, inout_str: str) -> tuple[list[Any], Any]:
    """Return the leaves, `None`s included, and the format. `inout_str` says what they are, for errors."""
    flat: list[Any] = []
    return flat, _collect(args, flat, inout_str)


def _regroup(args: Sequence[Any], fmt: Any) -> Any:
    """Undo `_flatten`."""
    return _take(iter(args), fmt, has_nones=True)


def flatten_present(args: Any, role: str) -> tuple[list[Any], Any]:
    """Return the leaves that are not `None`, and the format."""
    flat, fmt = _flatten(args, role)
    return [leaf for leaf in flat if leaf is not None], fmt


def regroup_present(leaves: Iterable[Any], fmt: Any) -> Any:
    """Undo `flatten_present`."""
    return _take(iter(leaves), fmt, has_nones=False)


def flatten_like(args: Sequence[Any], expected: Any) -> list[Any]:
    """Return the leaves that are not `None` of arguments that must have a format, but for `None`s at the end."""
    leaves, fmt = flatten_present(args, "input")
    if fmt != expected and any(ours != theirs for ours, theirs in zip_longest(fmt, expected, fillvalue=_NONE)):
        raise ValueAssertionError(
            f"the block's graph takes arguments nested as {expected}, but these are nested as {fmt} "
            "(0 is an array, and -1 is None). Call hybridize() to have the block traced again."
        )
    return leaves


def tensors_in(args: Sequence[Any]) -> list[Any]:
    """Return the arrays and symbols among arguments that may also hold anything else."""
    found = []
    for arg in args:
        if isinstance(arg, _TENSORS):
            found.append(arg)
        elif isinstance(arg, list | tuple):
            found += tensors_in(arg)
    return found


def check_one_kind(results: Any, block_name: str) -> None:
    """Refuse outputs of which only some belong to `mx.np`."""
    if isinstance(results, list | tuple) and len(set(map(is_numpy, tensors_in(results)))) > 1:
        raise TypeError(
            f"the outputs of {block_name!r} mix classic arrays with those of mx.np. "
            "Convert some with as_np_ndarray() or as_nd_ndarray()."
        )


def _collect(value: Any, flat: list[Any], role: str) -> Any:
    if isinstance(value, NDArray):
        fmt = _ONE
    elif isinstance(value, list | tuple):
        return [_collect(item, flat, role) for item in value]
    elif isinstance(value, Symbol):
        fmt = count if (count := len(value.handle.outputs)) > 1 else _ONE
    elif value is None:
        fmt = _NONE
    else:
        raise ValueError(
            f"the {role} of a block that is traced may hold only arrays, symbols, None and lists of them, "
            f"but it has the {type(value).__name__} {value!r:.100}."
        )
    flat.append(value)
    return fmt


def _take(leaves: Iterator[Any], fmt: Any, has_nones: bool) -> Any:
    if not isinstance(fmt, int):
        return [_take(leaves, part, has_nones) for part in fmt]
    if fmt == _NONE:
        if has_nones and next(leaves, None) is not None:
            raise ValueError("a value was given where the format has None.")
        return None
    if fmt < _NONE:
        raise ValueError(f"{fmt} is not a format.")
    taken = list(islice(leaves, fmt or 1))
    if len(taken) < (fmt or 1):
        raise ValueError("there are fewer values than the format describes.")
    return taken if fmt else taken[0]
