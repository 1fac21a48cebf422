"""Helpers for iterators over arrays, under the private names that libraries import."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from mxnet import ndarray as nd
from mxnet._errors import ValueAssertionError
from mxnet.ndarray import NDArray
from mxnet.ndarray.sparse import _is_scipy

_Named = list[tuple[str, Any]]


def _is_on_disk(value: Any) -> bool:
    h5py = sys.modules.get("h5py")  # Whoever has such a data set has imported it.
    return h5py is not None and isinstance(value, h5py.Dataset)


def _init_data(data: Any, allow_empty: bool, default_name: str) -> _Named:
    """Return `(name, array)` pairs, from one array, a list of them, or a dict, which is sorted by name."""
    if isinstance(data, np.ndarray | NDArray) or _is_on_disk(data) or _is_scipy(data):
        data = [data]
    if data is None:
        named = []
    elif isinstance(data, Mapping):
        named = [(name, data[name]) for name in sorted(data)]
    elif isinstance(data, list | tuple):
        named = [(default_name if len(data) == 1 else f"_{i}_{default_name}", each) for i, each in enumerate(data)]
    else:
        raise TypeError(f"{default_name} must be an array, or a list or a dict of arrays, not {type(data).__name__}.")
    if not named and not allow_empty:
        raise ValueAssertionError(f"{default_name} must hold at least one array.")
    return [(name, _as_source(name, each)) for name, each in named]


def _as_source(name: str, value: Any) -> Any:
    if isinstance(value, NDArray) or _is_on_disk(value):
        return value
    try:
        return nd.array(value)
    except (TypeError, ValueError) as error:
        raise TypeError(f"cannot make an array of {name!r}, which is a {type(value).__name__}: {error}") from None


def _has_instance(data: _Named, dtype: type) -> bool:
    """Whether any of the named arrays is of a class."""
    return any(isinstance(array, dtype) for _, array in data)


def _take(array: NDArray, positions: Any, axis: int = 0) -> NDArray:
    return nd.take(array, nd.array(positions, array.context, np.int64), axis=axis)


def _getdata_by_idx(data: _Named, idx: Any) -> _Named:
    """Reorder the rows of the named arrays that are in memory."""
    return [(name, array if _is_on_disk(array) else _take(array, idx)) for name, array in data]
