"""What `mx.np` adds to indexing an array: boolean masks."""

from typing import Any

import numpy as onp

from mxnet.ndarray import _indexing
from mxnet.ndarray.ndarray import NDArray
from relight._engine import Array, BoundsError, Shape, dispatch, dtypes, state, switched
from relight._engine.operators import fill_masked, nonzero

#: The types of the items of a key that needs no array.
BASIC = frozenset([int, onp.int64, onp.int32, slice, type(None), type(...)])


def read(array: Array, key: Any) -> Array:
    """Return `array[key]`."""
    if not state.mode.np_shape:
        with switched(np_shape=True):
            return read(array, key)
    shape, key = _without_masks(array, key)
    return _indexing.read(_indexing._reshaped(array, shape), key)


def write(array: Array, key: Any, value: Any) -> None:
    """Carry out `array[key] = value`."""
    if not state.mode.np_shape:
        with switched(np_shape=True):
            write(array, key, value)
        return
    if isinstance(value, int | float) and not state.recording and (mask := _as_mask(key, array)) is not None:
        dispatch.invoke(fill_masked.bind(value=value), [array, mask], [array])
        return
    shape, key = _without_masks(array, key)
    if shape == array.shape:
        _indexing.write(array, key, value)
    else:
        dispatch.check_writable(array)
        view = array.view(shape)
        _indexing.write(view, key, value)
        array.source = _indexing._reshaped(view, array.shape).source or array.source


def _without_masks(array: Array, key: Any) -> tuple[Shape, Any]:
    """Return a key that has positions for masks, and the shape it is for, in which each mask's axes are one."""
    items = key if isinstance(key, tuple) else (key,)
    if BASIC.issuperset(map(type, items)):
        return array.shape, key
    masks = [_as_mask(item, array) for item in items]
    widths = [
        int(item is not None and item is not ...) if m is None else m.ndim for item, m in zip(items, masks, strict=True)
    ]
    if sum(widths) > array.ndim:
        raise BoundsError(f"too many indices ({sum(widths)}) for an array with {array.ndim} axes.")
    shape, rest = [], list(array.shape)
    plain: list[Any] = []
    for at, (item, mask, width) in enumerate(zip(items, masks, widths, strict=True)):
        width = len(rest) - sum(widths[at:]) if item is ... else width
        sizes, rest = rest[:width], rest[width:]
        if mask is None:
            shape += sizes
            plain.append(_checked(item))
        elif mask.shape != tuple(sizes):
            raise BoundsError(f"a mask of shape {mask.shape} does not match the axes that it indexes: {tuple(sizes)}.")
        else:
            shape.append(mask.spec.size)
            found = nonzero(mask.view((mask.spec.size,)))
            plain.append(found.view(found.shape[:1]))
    return (*shape, *rest), tuple(plain)


def _as_mask(item: Any, array: Array) -> Array | None:
    """Return an item of a key as a mask on the array's device, or `None` if it is not boolean."""
    if isinstance(item, NDArray):
        if item.handle.dtype is not dtypes.bool_:
            return None
        if item.handle.spec.device == array.spec.device:
            return item.handle.detach()
    elif not isinstance(item, bool | onp.bool_ | list | onp.ndarray):
        return None
    values = onp.asarray(item)
    return Array.from_numpy(values, dtypes.bool_, array.spec.device) if values.dtype == bool else None


def _checked(item: Any) -> Any:
    if isinstance(item, NDArray):
        return item.handle
    if isinstance(item, float | str):
        raise BoundsError(f"an index must be an integer, a slice, None, ... or an array, not {item!r:.100}.")
    return item
