"""Reading and writing `array[key]`.

Elements that lie side by side are read and written through a view, which needs no operator unless the tape must
see it. Nor do other regular slices in main memory, while nothing watches. So a loop over ever new indices stays
quick, and out of the cache of plans.
"""

from typing import Any

import numpy as np

from mxnet.ndarray._keys import Box, Lookup, offset_of, position, select
from relight._engine import Array, Shape, ShapeError, Spec, dispatch, dtypes, registry, state, switched
from relight._engine.operators import (
    cast,
    cast_storage,
    np_broadcast_to,
    np_reshape,
    put_rows,
    rows_at,
    scalar_tensor,
    slice_,
    slice_assign,
    slice_assign_scalar,
    take_rows,
    to_device,
)

_INTEGERS = (int, np.integer)
_PLAIN = frozenset([int, slice, type(...)])
_MAX_UNPLANNED = 1 << 20  # Bytes. The engine manages the memory for larger copies.
_NUMBERS = (*_INTEGERS, float, np.floating, np.bool_)


def read(array: Array, key: Any) -> Array:
    """Return `array[key]`: a view if the elements lie side by side, and otherwise a copy."""
    if is_whole(key):
        return array
    if not state.recording and (view := _leading_view(array, key)) is not None:
        return view
    if (part := _strided(array, key)) is not None:
        spec, is_number = array.spec, not part.ndim and array.shape and not state.mode.np_shape
        part = part[None] if is_number else part
        shape = tuple(part.shape)
        if not part.is_contiguous():
            if part.nbytes <= _MAX_UNPLANNED:
                return Array(part.contiguous(), Spec(shape, spec.dtype, spec.device))
        elif is_number or min(shape, default=2) > 1:  # Shorter axes could have any stride.
            return array.on_same_memory(part, Spec(shape, spec.dtype, spec.device))
    chosen = select(array, key)
    shape = _visible(chosen.shape) if array.shape else chosen.shape
    if isinstance(chosen, Lookup):
        return take_rows(array, _rows(array, chosen), axes=len(chosen.indices), shape=shape)
    offset = offset_of(chosen.runs, array.shape)
    if offset is None:
        return _reshaped(slice_(array, **chosen.bounds), shape)
    if not state.recording:
        return array.view(shape, offset)
    return _reshaped(dispatch.invoke_view(slice_.bind(**chosen.bounds), array, offset), shape)


def write(array: Array, key: Any, value: Any) -> None:
    """Carry out `array[key] = value`."""
    if not state.recording:
        _write_unrecorded(array, key, value)
        return
    dispatch.check_writable(array)
    if _wants_gradient(value):
        _assign(array, select(array, key), value)
    else:  # The array stays a constant, which may be written again.
        with switched(recording=False):
            _write_unrecorded(array, key, value)


def is_whole(key: Any) -> bool:
    """Whether the key is `[:]` or `[()]`."""
    if type(key) is slice:
        return key.start is None and key.stop is None and key.step is None
    return type(key) is tuple and not key


def _visible(shape: Shape) -> Shape:
    return shape if shape or state.mode.np_shape else (1,)


def _leading_view(array: Array, key: Any) -> Array | None:
    """Return `array[i]` or `array[i:j]`, and `None` for any other key."""
    spec = array.spec
    shape = spec.shape
    if not shape:
        return None
    if isinstance(key, _INTEGERS):
        at, shape = position(int(key), shape[0]), shape[1:]
        tensor, shape = (array.tensor[at], shape) if shape or state.mode.np_shape else (array.tensor[at, None], (1,))
    elif type(key) is slice and key.step is None:
        run = range(shape[0])[key]
        tensor, shape = array.tensor[run.start : run.stop], (len(run), *shape[1:])
    else:
        return None
    return array.on_same_memory(tensor, Spec(shape, spec.dtype, spec.device))  # Array.view takes twice as long.


def _strided(array: Array, key: Any) -> Any:
    """Return the tensor's own view for a key of integers and rising slices, or `None` if `select` must read it."""
    items = key if type(key) is tuple else (key,)
    if not (_PLAIN.issuperset(map(type, items)) and items.count(...) < 2 and dispatch.needs_no_operator(array)):
        return None
    try:
        return array.tensor[items]
    except (IndexError, TypeError, ValueError, RuntimeError):
        return None


def _rows(array: Array, chosen: Lookup) -> Array:
    return rows_at(*chosen.indices, sizes=array.shape[: len(chosen.indices)])


def _reshaped(array: Array, shape: Shape) -> Array:
    """Return a view in another shape, which the tape sees."""
    if array.shape == shape:
        return array
    return dispatch.invoke_view(np_reshape.bind(newshape=shape), array) if state.recording else array.view(shape)


def _write_unrecorded(array: Array, key: Any, value: Any) -> None:
    view = array if is_whole(key) else _leading_view(array, key)
    chosen = None
    if view is None and (part := _strided(array, key)) is not None:  # Only here may an array not be contiguous.
        view = array.on_same_memory(part, Spec(tuple(part.shape), array.spec.dtype, array.spec.device))
    if view is None:
        chosen = select(array, key)
        offset = offset_of(chosen.runs, array.shape) if isinstance(chosen, Box) else None
        if offset is None:
            _assign(array, chosen, value)
            return
        view = array.view(chosen.shape, offset)
    if isinstance(value, _NUMBERS):
        view.write(scalar_tensor(_number(value), array.dtype.torch))
    elif isinstance(value, Array) and value.spec == view.spec:
        view.write(value.tensor)
    else:
        view.write(_prepared(value, array, view.shape, chosen).tensor)


def _assign(array: Array, chosen: Box | Lookup, value: Any) -> None:
    """Write through an operator."""
    if isinstance(chosen, Box) and isinstance(value, _NUMBERS):
        dispatch.invoke(slice_assign_scalar.bind(scalar=_number(value), **chosen.bounds), [array], [array])
        return
    values = _prepared(value, array, chosen.shape, chosen)
    if values.shape != chosen.shape or values.storage is array.storage:
        # This copies, which spares the dispatcher from copying all of an array that overlaps its new values.
        values = np_broadcast_to(values, shape=chosen.shape)
    if isinstance(chosen, Box):
        dispatch.invoke(slice_assign.bind(**chosen.bounds), [array, _reshaped(values, chosen.sizes)], [array])
    else:
        dispatch.invoke(put_rows.bind(axes=len(chosen.indices)), [array, values, _rows(array, chosen)], [array])


def _number(value: Any) -> int | float:
    return float(value) if isinstance(value, float | np.floating) else int(value)


def _prepared(value: Any, array: Array, shape: Shape, chosen: Box | Lookup | None) -> Array:
    """Return `value` in the dtype and on the device of `array`, and in a shape that broadcasts to `shape`."""
    values = _as_array(value, array)
    given = values.shape
    has_numbers = isinstance(value, list | tuple) and not state.mode.np_shape and _arrays_in(value)
    if has_numbers and shape[-1:] == (1,) and given[-1:] != (1,):
        given = (*given, 1)  # The arrays of one element in the list were rows after all.
    while len(given) > len(shape) and given[0] == 1:
        given = given[1:]
    if _broadcasts(given, shape):
        return _reshaped(values, given)
    if isinstance(chosen, Box) and _broadcasts(given, chosen.bare_shape):
        # MXNet lets a value leave out the axes that the key adds with None. They have size 1, so skip all such.
        padded = (1,) * (len(chosen.bare_shape) - len(given)) + given
        sizes = iter([size for size, bare in zip(padded, chosen.bare_shape, strict=True) if bare != 1])
        return _reshaped(values, tuple(1 if size == 1 else next(sizes) for size in shape))
    raise ShapeError(f"a value of shape {values.shape} cannot be broadcast to the selected shape {shape}.")


def _broadcasts(given: Shape, shape: Shape) -> bool:
    return len(given) <= len(shape) and all(a in (1, b) for a, b in zip(given[::-1], shape[::-1], strict=False))


def _as_array(value: Any, like: Array) -> Array:
    dtype, device = like.dtype, like.spec.device
    if (array := _engine_array(value)) is not None:
        array = array if array.spec.stype == "default" else cast_storage(array, stype="default")
        array = array if array.dtype is dtype else cast(array, dtype=dtype)
        return array if array.spec.device == device else to_device(array, ctx=device)
    if _arrays_in(value):
        # An array in the shape that MXNet gives for one element stands, in a list, for a number.
        parts, one = [_as_array(item, like) for item in value], _visible(())
        scalars = [
            part.shape == one and _engine_array(item) is not None for item, part in zip(value, parts, strict=True)
        ]
        return registry.get("stack")(*[_reshaped(p, ()) if s else p for p, s in zip(parts, scalars, strict=True)])
    numbers = np.asarray(value)
    if numbers.dtype.kind not in "biuf" and not (numbers.dtype == dtype.numpy and dtype is dtypes.bfloat16):
        raise TypeError(f"an NDArray can be assigned only numbers and arrays of them, not {value!r:.100}.")
    return Array.from_numpy(numbers, dtype, device)


def _engine_array(value: Any) -> Array | None:
    """Return the array behind a value. Inside lists, NDArrays arrive as they are."""
    array = getattr(value, "handle", value)
    return array if isinstance(array, Array) else None


def _arrays_in(value: Any) -> list[Array]:
    """Return the arrays that a value is, or holds in nested lists."""
    if isinstance(value, list | tuple):
        return [array for item in value if not isinstance(item, _NUMBERS) for array in _arrays_in(item)]
    array = _engine_array(value)
    return [] if array is None else [array]


def _wants_gradient(value: Any) -> bool:
    steps = [array.source[0] for array in _arrays_in(value) if array.source]
    return any(step.needed and not step.released for step in steps)
