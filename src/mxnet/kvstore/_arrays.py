"""Sorting a store's arguments by key, and moving arrays between devices."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from mxnet import ndarray as nd
from mxnet.base import integer_types
from mxnet.context import Context
from mxnet.ndarray import NDArray

Key = int | str


def by_key(keys: Any, arrays: Any) -> dict[Key, list[NDArray]]:
    """Return the arrays of each key. One key takes an array or a list of them; a list of keys takes a list of those."""
    groups: dict[Key, list[NDArray]] = {}
    for key, array in _pairs(keys, arrays):
        groups.setdefault(key, []).append(array)
    return groups


def _pairs(keys: Any, arrays: Any) -> Iterator[tuple[Key, NDArray]]:
    if isinstance(keys, list | tuple):
        if not isinstance(arrays, list | tuple) or len(keys) != len(arrays):
            raise AssertionError(f"{len(keys)} keys need a list of {len(keys)} arrays, or of lists of arrays.")
        for key, group in zip(keys, arrays, strict=True):
            yield from _pairs(key, group)
        return
    if not isinstance(keys, (str, *integer_types)):
        raise AssertionError(f"a key must be an int or a str, not {type(keys).__name__}.")
    for array in arrays if isinstance(arrays, list | tuple) else [arrays]:
        if not isinstance(array, NDArray):
            raise AssertionError(f"the key {keys!r} needs NDArrays, but got {type(array).__name__}.")
        yield keys if isinstance(keys, str) else int(keys), array


def total(terms: Sequence[NDArray], context: Context) -> NDArray:
    """Return the sum on a device. A lone term that is there already is not copied."""
    moved = [term.as_in_context(context) for term in terms]
    return moved[0] if len(moved) == 1 else nd.add_n(*moved)


def spread(source: NDArray, targets: Iterable[NDArray]) -> None:
    """Copy an array into others."""
    for target in targets:
        if target.handle is not source.handle:
            source.copyto(target)
