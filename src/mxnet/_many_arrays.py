"""Clearing, scaling and measuring many arrays, such as a network's gradients, in a few calls for each device."""

from collections.abc import Iterable

from mxnet import autograd, ndarray
from mxnet.context import cpu
from mxnet.ndarray import NDArray
from relight._engine import Array, Device, dispatch
from relight._engine.operators import reset_arrays, scale_arrays, total_of_squares


def zero_all(arrays: Iterable[NDArray]) -> None:
    """Fill arrays with zeros, unseen by the tape."""
    dense, sparse = _by_device(arrays)
    with autograd.pause():
        for group in dense:
            reset_arrays(*group, num_arrays=len(group))
        for array in sparse:
            ndarray.zeros_like(array, out=array)


def scale_all(arrays: Iterable[NDArray], factor: NDArray | float) -> None:
    """Multiply arrays in place by a number, or by an array of one. Half precision is multiplied in float32."""
    dense, sparse = _by_device(arrays)
    number = factor if isinstance(factor, NDArray) else ndarray.array([factor], cpu(), "float64")
    for group in dense:
        for handle in group:
            dispatch.check_writable(handle)
        near = number.as_in_context(NDArray(group[0]).context) if number is factor else number
        scale_arrays(*group, near.handle, num_arrays=len(group))
    for array in sparse:
        wide = array.astype("float32") if array.handle.dtype.is_half else array
        (wide * number.asscalar()).copyto(array)


def global_norm(arrays: Iterable[NDArray]) -> NDArray:
    """Return the arrays' joint L2 norm, on the first one's device: in float32, unless one is float64."""
    dense, _ = _by_device(array if array.stype == "default" else array.data for array in arrays)
    first, *others = totals = [NDArray(total_of_squares(*group)) for group in dense]
    if others:
        dtype = max((total.dtype for total in totals), key=lambda each: each().itemsize)
        first = ndarray.add_n(*[total.astype(dtype, copy=False).as_in_context(first.context) for total in totals])
    return first.sqrt()


def _by_device(arrays: Iterable[NDArray]) -> tuple[Iterable[list[Array]], list[NDArray]]:
    """Return the dense arrays of each device, and the sparse ones."""
    dense: dict[Device, list[Array]] = {}
    sparse = []
    for array in arrays:
        handle = array.handle
        if handle.spec.stype == "default":
            dense.setdefault(handle.spec.device, []).append(handle)
        else:
            sparse.append(array)
    return dense.values(), sparse
