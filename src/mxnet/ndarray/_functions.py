"""The functions of `mx.nd` that are more than one operator under its own name."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mxnet import _dtypes
from mxnet._arithmetic import SPELLINGS, arithmetic_function
from mxnet._errors import NotArrayLikeError, ShapeAssertionError
from mxnet._namespaces import histogram_bins
from mxnet.context import Context, _device_of
from mxnet.ndarray import sparse
from mxnet.ndarray.ndarray import NDArray, _apply, _parse_shape
from relight._engine import Array, DTypeError, ShapeError, normalize_axes, wait_for_all

_ShapeLike = int | Sequence[int]

__all__ = [
    *SPELLINGS,
    "arange",
    "array",
    "concatenate",
    "empty",
    "eye",
    "from_dlpack",
    "from_numpy",
    "full",
    "histogram",
    "linspace",
    "moveaxis",
    "onehot_encode",
    "ones",
    "split_v2",
    "to_dlpack_for_read",
    "to_dlpack_for_write",
    "true_divide",
    "waitall",
    "zeros",
]

_arithmetic = {name: arithmetic_function(name, "mxnet.ndarray") for name in SPELLINGS}
globals().update(_arithmetic)
true_divide = _arithmetic["divide"]


def array(source_array: Any, ctx: Context | None = None, dtype: Any = None) -> NDArray:
    """Make an NDArray by copying data.

    Args:
        source_array: A nested list, a NumPy array, an NDArray or a SciPy sparse matrix.
        ctx: The device. The default is the current context.
        dtype: A NumPy dtype, or its name. An NDArray or a sparse matrix keeps its own by default. Everything else
            becomes float32, even a NumPy array of integers or of float64.

    Example:
        >>> import numpy as np
        >>> from mxnet import nd
        >>> nd.array(np.arange(3)).dtype
        <class 'numpy.float32'>
        >>> nd.array([[1, 2], [3, 4]], dtype="int64").asnumpy().tolist()
        [[1, 2], [3, 4]]
    """
    if isinstance(source_array, NDArray):
        converted = source_array.astype(source_array.dtype if dtype is None else dtype)
        return converted.as_in_context(Context(*_device_of(ctx)))
    if sparse._is_scipy(source_array):
        return sparse.array(source_array, ctx, dtype)
    if source_array is None:  # NumPy would make it NaN.
        raise TypeError("cannot make an array from None.")
    dtype, device = _dtypes.to_engine(dtype), _device_of(ctx)
    try:
        return NDArray(Array.from_numpy(source_array, dtype, device))
    except ValueError as error:
        raise NotArrayLikeError(f"cannot make an array from this {type(source_array).__name__}: {error}") from None


def empty(shape: _ShapeLike, ctx: Context | None = None, dtype: Any = None, stype: str | None = None) -> NDArray:
    """Return an array whose values have not been set."""
    return sparse.empty(stype or "default", shape, ctx, dtype)


def zeros(
    shape: _ShapeLike, ctx: Context | None = None, dtype: Any = None, stype: str | None = None, **kwargs: Any
) -> NDArray:
    """Make an array of zeros.

    Args:
        shape: The size of each axis, or one number for a vector.
        ctx: The device. The default is the current context.
        dtype: A NumPy dtype, or its name. The default is float32.
        stype: The storage type: `"default"` (dense), `"row_sparse"` or `"csr"`.
        **kwargs: `out`, an existing array to fill.

    Example:
        >>> from mxnet import nd
        >>> nd.zeros((1, 2)).asnumpy().tolist()
        [[0.0, 0.0]]
    """
    return sparse.zeros(stype or "default", shape, ctx, dtype, **kwargs)


def ones(shape: _ShapeLike, ctx: Context | None = None, dtype: Any = None, **kwargs: Any) -> NDArray:
    """Make an array of ones.

    Args:
        shape: The size of each axis, or one number for a vector.
        ctx: The device. The default is the current context.
        dtype: A NumPy dtype, or its name. The default is float32.
        **kwargs: `out`, an existing array to fill.

    Example:
        >>> from mxnet import nd
        >>> nd.ones(3, dtype="int32").asnumpy().tolist()
        [1, 1, 1]
    """
    return sparse._filled("_ones", 1, shape, ctx, dtype, kwargs)


def full(
    shape: _ShapeLike, val: Any, ctx: Context | None = None, dtype: Any = np.float32, out: NDArray | None = None
) -> NDArray:
    """Make an array in which every element has one value.

    Args:
        shape: The size of each axis, or one number for a vector.
        val: The value.
        ctx: The device. The default is the current context.
        dtype: A NumPy dtype, or its name. The default is float32.
        out: An existing array to fill and return. It keeps its own shape, device and dtype.

    Example:
        >>> from mxnet import nd
        >>> nd.full(2, 0.5).asnumpy().tolist()
        [0.5, 0.5]
    """
    out = empty(shape, ctx, dtype) if out is None else out
    out[...] = val
    return out


def arange(
    start: float,
    stop: float | None = None,
    step: float = 1.0,
    repeat: int = 1,
    infer_range: bool | None = None,
    ctx: Context | None = None,
    dtype: Any = np.float32,
    **kwargs: Any,
) -> NDArray:
    """Make a vector that counts in equal steps.

    Args:
        start: The first value. If `stop` is not given, this is the end, and the count starts at 0.
        stop: The end, which is left out.
        step: The difference between neighbouring values.
        repeat: How many times each value appears.
        infer_range: Is meant for symbols, whose length can be inferred. Leave it out.
        ctx: The device. The default is the current context.
        dtype: A NumPy dtype, or its name. The default is float32, even if the bounds are integers.
        **kwargs: `out`, an existing array to fill.

    Example:
        >>> from mxnet import nd
        >>> print(nd.arange(3).asnumpy(), nd.arange(2, 6, 2, repeat=2).asnumpy())
        [0. 1. 2.] [2. 2. 4. 4.]
    """
    attrs = {"step": step, "repeat": repeat, "infer_range": infer_range, "ctx": ctx, "dtype": _as_numpy_reads(dtype)}
    return _apply("_arange", start=start, stop=stop, **attrs, **kwargs)


def linspace(
    start: float, stop: float, num: int, endpoint: bool = True, ctx: Context | None = None, dtype: Any = np.float32
) -> NDArray:
    """Return `num` evenly spaced values from `start` to `stop`."""
    return _apply(
        "_linspace", start=start, stop=stop, num=num, endpoint=endpoint, ctx=ctx, dtype=_as_numpy_reads(dtype)
    )


def _as_numpy_reads(dtype: Any) -> Any:
    """MXNet handed the dtype of a range to NumPy, for which `None` is float64."""
    return np.float64 if dtype is None else dtype


def eye(N: int, M: int = 0, k: int = 0, ctx: Context | None = None, dtype: Any = None, **kwargs: Any) -> NDArray:
    """Return an `N` by `M` matrix with ones on diagonal `k`. `M` is `N` unless it is given."""
    return _apply("_eye", N=N, M=M, k=k, ctx=ctx, dtype=dtype, **kwargs)


def concatenate(arrays: Sequence[NDArray], axis: int = 0, always_copy: bool = True) -> NDArray:
    """Join arrays along an axis. A lone array is returned as it is, unless `always_copy`."""
    try:
        return arrays[0] if len(arrays) == 1 and not always_copy else _apply("Concat", *arrays, dim=axis)
    except (ShapeError, DTypeError) as error:
        raise ShapeAssertionError(*error.args) from None


def moveaxis(tensor: NDArray, source: _ShapeLike, destination: _ShapeLike) -> NDArray:
    """Move some axes to new positions, and keep the others in order."""
    moved, places = (normalize_axes(_parse_shape(axes), tensor.ndim) for axes in (source, destination))
    if len(moved) != len(places):
        raise ShapeError(f"source has {len(moved)} axes, but destination has {len(places)}.")
    arrivals, others = dict(zip(places, moved, strict=True)), (a for a in range(tensor.ndim) if a not in moved)
    return tensor.transpose([arrivals[place] if place in arrivals else next(others) for place in range(tensor.ndim)])


def split_v2(ary: NDArray, indices_or_sections: _ShapeLike, axis: int = 0, squeeze_axis: bool = False) -> Any:
    """Split along an axis into equal sections, or at the given indices."""
    return ary.split_v2(indices_or_sections, axis, squeeze_axis)


def histogram(a: NDArray, bins: int | NDArray = 10, range: Sequence[float] | None = None) -> Any:
    """Return how many elements fall in each bin, and the bins' edges.

    `bins` is the edges, or a number of equal bins over `range`. By default that is the range of the data,
    and then both results are float32; otherwise the counts are int64.
    """
    if isinstance(bins, NDArray) or range is not None:
        return _apply("_histogram", a, **histogram_bins(bins, range, NDArray))
    a = a if np.dtype(a.dtype).kind == "f" else a.astype("float64")
    found = histogram(a, bins, (a.min().asscalar(), a.max().asscalar()) if a.size else (0, 1))
    return tuple(each.astype("float32") for each in found)


def onehot_encode(indices: NDArray, out: NDArray) -> NDArray:
    """Fill each row of `out` with zeros, and a one at that row's index."""
    return _apply("one_hot", indices, depth=out.shape[-1], dtype=out.dtype, out=out)


def to_dlpack_for_read(data: NDArray) -> Any:
    """Return a DLPack capsule that shares the array's memory."""
    return data.to_dlpack_for_read()


def to_dlpack_for_write(data: NDArray) -> Any:
    """Return a DLPack capsule through which the array may be changed."""
    return data.to_dlpack_for_write()


def from_dlpack(dlpack: Any) -> NDArray:
    """Return an array that shares the memory behind a DLPack capsule."""
    return NDArray(Array.from_dlpack(dlpack))


def from_numpy(ndarray: np.ndarray[Any, Any], zero_copy: bool = True) -> NDArray:
    """Return an array in a NumPy array's dtype. With `zero_copy` it takes the memory over, leaving it read-only."""
    if not zero_copy:
        return array(ndarray, dtype=ndarray.dtype)
    if not ndarray.flags.c_contiguous:
        raise ValueError("only a C-contiguous array can be shared; pass zero_copy=False to copy it.")
    shared = NDArray(Array.share_numpy(ndarray))
    ndarray.flags.writeable = False
    return shared


def waitall() -> None:
    """Wait until all queued work has ended, and raise any error that it met.

    GPU work runs in the background, so call this before you read a clock. A call on a CPU has ended when it returns.

    Example:
        >>> from mxnet import nd
        >>> product = nd.dot(nd.ones((8, 8)), nd.ones((8, 8)))
        >>> nd.waitall()
    """
    wait_for_all()
