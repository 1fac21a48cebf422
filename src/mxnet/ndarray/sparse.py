"""Sparse arrays: how to make them, and the operators that know their storage."""

import math
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from mxnet import _dtypes
from mxnet._arithmetic import arithmetic_function
from mxnet._errors import ValueAssertionError
from mxnet._naming import named as _named
from mxnet.base import _missing_attribute, integer_types
from mxnet.context import Context, _device_of
from mxnet.ndarray._sparse_arrays import ELEMENTWISE, BaseSparseNDArray, CSRNDArray, RowSparseNDArray
from mxnet.ndarray.ndarray import NDArray, _apply, _operators, _parse_shape, _storage_type
from relight._engine import Array, Shape, ShapeError, Spec, dtypes, sparse_parts

_ShapeLike = int | Sequence[int]

_functions = _operators.sparse_namespace(__name__)
globals().update(_functions)  # These hide some builtins, such as `sum` and `slice`.
if TYPE_CHECKING:
    from mxnet._stubs.ndarray_sparse import *  # noqa: F403
else:
    __all__ = [
        *_functions,
        "BaseSparseNDArray",
        "CSRNDArray",
        "RowSparseNDArray",
        "add",
        "array",
        "csr_matrix",
        "divide",
        "empty",
        "multiply",
        "row_sparse_array",
        "subtract",
        "zeros",
    ]
_MAX_UNPLANNED = 1 << 16


def csr_matrix(arg1: Any, shape: _ShapeLike | None = None, ctx: Context | None = None, dtype: Any = None) -> NDArray:
    """Make a csr matrix from `(data, indices, indptr)`, `(data, (row, col))`, a shape, or another matrix.

    The dtype is that of the values if they have one, and otherwise float32.
    """
    if not isinstance(arg1, tuple):
        return _converted(arg1, "csr", shape, ctx, dtype)
    if _is_shape(arg1):
        return zeros("csr", _agreed(arg1, shape), ctx, dtype)
    if len(arg1) == 3:
        values, (indices, indptr) = _part(arg1[0], ctx, dtype), _index_vectors(ctx, indices=arg1[1], indptr=arg1[2])
        if values.ndim != 1 or not indptr.shape[0]:
            raise ShapeError(
                f"data must be a vector and indptr not empty, but they are {values.shape}, {indptr.shape}."
            )
        size = (indptr.shape[0] - 1, _extent(indices)) if shape is None else _parse_shape(shape)
        return NDArray(sparse_parts.assemble(size, values, indices, indptr))
    if len(arg1) == 2 and isinstance(arg1[1], tuple | list) and len(arg1[1]) == 2:
        rows, columns = _index_vectors(ctx, row=arg1[1][0], col=arg1[1][1])
        size = (_extent(rows), _extent(columns)) if shape is None else _parse_shape(shape)
        # MXNet passed these through SciPy, so here a list of values gets NumPy's dtype.
        values = _part(arg1[0] if hasattr(arg1[0], "dtype") else np.asarray(arg1[0]), ctx, dtype)
        return NDArray(sparse_parts.from_coordinates(size, values, rows, columns))
    raise ValueError("a tuple for csr_matrix must be (data, indices, indptr), (data, (row, col)) or a shape.")


def row_sparse_array(
    arg1: Any, shape: _ShapeLike | None = None, ctx: Context | None = None, dtype: Any = None
) -> NDArray:
    """Make a row_sparse array from `(data, indices)`, a shape, or another array.

    The dtype is that of the values if they have one, and otherwise float32.
    """
    if not isinstance(arg1, tuple):
        return _converted(arg1, "row_sparse", shape, ctx, dtype)
    if _is_shape(arg1):
        return zeros("row_sparse", _agreed(arg1, shape), ctx, dtype)
    if len(arg1) != 2:
        raise ValueError("a tuple for row_sparse_array must be (data, indices) or a shape.")
    values, (indices,) = _part(arg1[0], ctx, dtype), _index_vectors(ctx, indices=arg1[1])
    size = (_extent(indices), *values.shape[1:]) if shape is None else _parse_shape(shape)
    if not values.spec.size and not indices.spec.size:
        return zeros("row_sparse", size, ctx, values.dtype)
    if values.ndim != len(size):
        raise ShapeError(f"data of shape {values.shape} cannot be rows of an array of shape {size}.")
    return NDArray(sparse_parts.assemble(size, values, indices))


def array(source_array: Any, ctx: Context | None = None, dtype: Any = None) -> NDArray:
    """Copy a sparse NDArray, or a SciPy sparse matrix of any format, which becomes csr."""
    if isinstance(source_array, BaseSparseNDArray):
        return _converted(source_array, source_array.stype, None, ctx, dtype)
    if not _is_scipy(source_array):
        raise ValueAssertionError(
            f"expected a sparse array, but got {type(source_array).__name__}. Use nd.array and tostype."
        )
    matrix = source_array.tocsr()
    made = csr_matrix((matrix.data, matrix.indices, matrix.indptr), matrix.shape, ctx, dtype)
    made.check_format(full_check=False)
    made.handle.tensor.flaw = ""  # SciPy allows any order, so that is no fault of the caller's.
    return made


def zeros(stype: str, shape: _ShapeLike, ctx: Context | None = None, dtype: Any = None, **kwargs: Any) -> NDArray:
    """Return an array of zeros in a storage type. A sparse one stores nothing."""
    if _storage_type(stype) == "default":
        return _filled("_zeros", 0, shape, ctx, dtype, kwargs)
    made = empty(stype, shape, ctx, dtype)
    return _apply("zeros_like", made, **kwargs) if kwargs else made


def _filled(
    op_name: str, value: int, shape: _ShapeLike, ctx: Context | None, dtype: Any, kwargs: dict[str, Any]
) -> NDArray:
    """Call an operator that fills a new array, unless that is so small and plain that planning would be most of it."""
    sizes: Any = (shape,) if type(shape) is int else shape
    device = _device_of(ctx)
    is_plain = type(sizes) is tuple and set(map(type, sizes)) == {int} and device.kind == "cpu" and not kwargs
    if is_plain and min(sizes) > 0 and math.prod(sizes) <= _MAX_UNPLANNED and len(sizes) <= 8:
        return NDArray(Array.full(Spec(sizes, _dtypes.to_engine(dtype), device), value))
    return _apply(op_name, shape=shape, ctx=ctx, dtype=dtype, **kwargs)


def empty(stype: str, shape: _ShapeLike, ctx: Context | None = None, dtype: Any = None) -> NDArray:
    """Return an array whose values have not been set. A sparse one stores nothing."""
    spec = Spec(_parse_shape(shape), _dtypes.to_engine(dtype), _device_of(ctx), _storage_type(stype))
    return NDArray(Array.empty(spec))


def _arithmetic(name: str) -> Callable[[Any, Any], Any]:
    broadcasting = arithmetic_function(name, __name__)

    def function(lhs: Any, rhs: Any) -> Any:
        if isinstance(lhs, NDArray) and isinstance(rhs, NDArray) and lhs.shape == rhs.shape:
            return _apply(ELEMENTWISE[name].of_arrays, lhs, rhs)
        return broadcasting(lhs, rhs)

    return _named(function, __name__, name, f"{broadcasting.__doc__} The result is sparse where that is possible.")


add, subtract, multiply, divide = map(_arithmetic, ("add", "subtract", "multiply", "divide"))


def _is_scipy(value: Any) -> bool:
    module = sys.modules.get("scipy.sparse")  # Whoever has such a matrix has imported it.
    return module is not None and module.issparse(value)


def _is_shape(items: tuple[Any, ...]) -> bool:
    return all(isinstance(item, integer_types) for item in items)


def _agreed(found: _ShapeLike, shape: _ShapeLike | None) -> Shape:
    if shape is not None and _parse_shape(shape) != _parse_shape(found):
        raise ShapeError(f"shape is {shape}, but the first argument has shape {found}.")
    return _parse_shape(found)


def _converted(source: Any, stype: str, shape: _ShapeLike | None, ctx: Context | None, dtype: Any) -> NDArray:
    """Return a copy of a whole array of any kind."""
    if _is_scipy(source):
        source = array(source, ctx, dtype)
    elif not isinstance(source, NDArray):
        source = NDArray(_part(source, ctx, dtype))
    _agreed(source.shape, shape)
    cast = source if dtype is None else source.astype(dtype, copy=False)
    return cast.tostype(stype).as_in_context(Context(*_device_of(ctx)))


def _part(source: Any, ctx: Context | None, dtype: Any) -> Array:
    """Return a dense copy that nobody else holds."""
    if source is None:  # NumPy would make it NaN.
        raise TypeError("cannot make an array from None.")
    dtype = _dtypes.to_engine(getattr(source, "dtype", None) if dtype is None else dtype)
    if isinstance(source, NDArray):
        copy = source.detach().astype(dtype, copy=False).tostype("default")
        return copy.as_in_context(Context(*_device_of(ctx))).handle
    return Array.from_numpy(source, dtype, _device_of(ctx))


def _index_vectors(ctx: Context | None, **sources: Any) -> list[Array]:
    vectors = [_part(source, ctx, dtypes.int64) for source in sources.values()]
    for name, vector in zip(sources, vectors, strict=True):
        if vector.ndim != 1:
            raise ShapeError(f"{name} must be a vector, but has shape {vector.shape}.")
    return vectors


def _extent(indices: Array) -> int:
    """Return the smallest size of an axis that has these positions."""
    if not indices.spec.size:
        raise ShapeError("nothing is stored, so the shape cannot be inferred; pass shape.")
    return max(int(indices.to_numpy().max()) + 1, 0)


__getattr__ = _missing_attribute(__name__)
