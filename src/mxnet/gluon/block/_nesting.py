"""Nested arguments and results, as a flat list and a format.

The format is saved with models. It mirrors the nesting in lists, and each leaf is a number: 0 for an
array, -1 for `None`, and n for a symbol with n outputs.
"""

from collections.abc import Iterable, Sequence
from itertools import islice, zip_longest
from typing import Any

from mxnet._errors import ValueAssertionError
from mxnet._kinds import is_numpy
from mxnet.ndarray import NDArray
from mxnet.symbol import Symbol
from relight._engine import nested

_ONE, _NONE = 0, -1
_END = object()
_TENSORS = NDArray, Symbol


def _flatten(args: Any, inout_str: str) -> tuple[list[Any], Any]:
    """Return the leaves, `None`s included, and the format. `inout_str` says what they are, for errors."""
    return nested.leaves(args, object, nested.SEQUENCES), flatten_present(args, inout_str)[1]


def _regroup(args: Sequence[Any], fmt: Any) -> Any:
    """Undo `_flatten`."""
    return regroup_present(args, fmt, has_nones=True)


def flatten_present(args: Any, role: str) -> tuple[list[Any], Any]:
    """Return the leaves that are not `None`, and the format."""
    flat: list[Any] = []

    def collect(leaf: Any) -> int:
        if isinstance(leaf, NDArray):
            flat.append(leaf)
            return _ONE
        if isinstance(leaf, Symbol):
            flat.append(leaf)
            return count if (count := len(leaf.handle.outputs)) > 1 else _ONE
        if leaf is None:
            return _NONE
        raise ValueError(
            f"the {role} of a block that is traced may hold only arrays, symbols, None and lists of them, "
            f"but it has the {type(leaf).__name__} {leaf!r:.100}."
        )

    return flat, nested.map_leaves(collect, args, nested.SEQUENCES, None)


def regroup_present(leaves: Iterable[Any], fmt: Any, has_nones: bool = False) -> Any:
    """Undo `flatten_present`, or `_flatten` if the leaves include the `None`s."""
    remaining = iter(leaves)

    def take(count: int) -> Any:
        if count == _ONE and (leaf := next(remaining, _END)) is not _END:
            return leaf
        if count == _NONE:
            if has_nones and next(remaining, None) is not None:
                raise ValueError("a value was given where the format has None.")
            return None
        if count < _NONE:
            raise ValueError(f"{count} is not a format.")
        taken = list(islice(remaining, count))
        if len(taken) < (count or 1):
            raise ValueError("there are fewer values than the format describes.")
        return taken

    return nested.map_leaves(take, fmt, nested.SEQUENCES, None)


def flatten_like(args: Sequence[Any], expected: Any) -> list[Any]:
    """Return the leaves that are not `None` of arguments that must have a format, but for `None`s at the end."""
    if len(args) == 1 and isinstance(args[0], NDArray) and expected == [_ONE]:
        return [args[0]]
    leaves, fmt = flatten_present(args, "input")
    if fmt != expected and any(ours != theirs for ours, theirs in zip_longest(fmt, expected, fillvalue=_NONE)):
        raise ValueAssertionError(
            f"the block's graph takes arguments nested as {expected}, but these are nested as {fmt} "
            "(0 is an array, and -1 is None). Call hybridize() to have the block traced again."
        )
    return leaves


def tensors_in(args: Sequence[Any]) -> list[Any]:
    """Return the arrays and symbols among arguments that may also hold anything else."""
    return nested.leaves(args, _TENSORS, nested.SEQUENCES)


def check_one_kind(results: Any, block_name: str) -> None:
    """Refuse outputs of which only some belong to `mx.np`."""
    if isinstance(results, list | tuple) and len(set(map(is_numpy, tensors_in(results)))) > 1:
        raise TypeError(
            f"the outputs of {block_name!r} mix classic arrays with those of mx.np. "
            "Convert some with as_np_ndarray() or as_nd_ndarray()."
        )
