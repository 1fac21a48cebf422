"""Sorting a store's arguments by key, and moving arrays between devices."""

from collections.abc import Iterable, Sequence
from typing import Any

from mxnet import ndarray as nd
from mxnet.base import integer_types
from mxnet.context import Context
from mxnet.ndarray import NDArray

Key = int | str
_KEY_TYPES = (str, *integer_types)


def by_key(keys: Any, arrays: Any) -> dict[Key, list[NDArray]]:
    """Return the arrays of each key. One key takes an array or a list of them; a list of keys takes a list of those."""
    if isinstance(keys, list | tuple):
        if not isinstance(arrays, list | tuple) or len(keys) != len(arrays):
            raise AssertionError(f"{len(keys)} keys need a list of {len(keys)} arrays, or of lists of arrays.")
        groups: dict[Key, list[NDArray]] = {}
        for part in map(by_key, keys, arrays):
            for key, group in part.items():
                groups.setdefault(key, []).extend(group)
        return groups
    if not isinstance(keys, _KEY_TYPES):
        raise AssertionError(f"a key must be an int or a str, not {type(keys).__name__}.")
    group = list(arrays) if isinstance(arrays, (list, tuple)) else [arrays]
    for array in group:
        if not isinstance(array, NDArray):
            raise AssertionError(f"the key {keys!r} needs NDArrays, but got {type(array).__name__}.")
    return {keys if isinstance(keys, str) else int(keys): group} if group else {}


def total(terms: Sequence[NDArray], context: Context) -> NDArray:
    """Return the sum on a device. A lone term that is there already is not copied."""
    first = terms[0].as_in_context(context)
    home = first.handle.spec.device
    others = [each if home.shares_memory_with(each.handle.spec.device) else each.copyto(context) for each in terms[1:]]
    if len(others) == 1 and first.handle.spec.stype == others[0].handle.spec.stype == "default":
        return nd.elemwise_add(first, others[0])  # It is the cheaper call.
    return nd.add_n(first, *others) if others else first


def spread(source: NDArray, targets: Iterable[NDArray]) -> None:
    """Copy an array into others."""
    for target in targets:
        if target.handle is not source.handle:
            source.copyto(target)
