"""Random NDArrays in any storage type. They come from NumPy's global stream."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mxnet import ndarray as nd
from mxnet.context import Context
from mxnet.ndarray import NDArray
from mxnet.test_utils._comparison import Values, values_of
from mxnet.test_utils._inputs import random_arrays
from mxnet.test_utils._references import assign_each

__all__ = [
    "create_sparse_array",
    "create_sparse_array_zd",
    "rand_ndarray",
    "rand_sparse_ndarray",
    "shuffle_csr_column_indices",
]

_Modifier = Callable[[Any], Any] | None


def rand_ndarray(
    shape: Sequence[int],
    stype: str = "default",
    density: float | None = None,
    dtype: Any = None,
    modifier_func: _Modifier = None,
    shuffle_csr_indices: bool = False,
    distribution: str | None = None,
    ctx: Context | None = None,
) -> NDArray:
    """Return a dense array of standard normal values, or a sparse one from `rand_sparse_ndarray`."""
    if stype == "default":
        return nd.array(random_arrays(shape), ctx, dtype)
    return rand_sparse_ndarray(
        shape, stype, density, dtype, distribution, None, None, modifier_func, shuffle_csr_indices, ctx
    )[0]


def rand_sparse_ndarray(
    shape: Sequence[int],
    stype: str,
    density: float | None = None,
    dtype: Any = None,
    distribution: str | None = None,
    data_init: float | None = None,
    rsp_indices: Any = None,
    modifier_func: _Modifier = None,
    shuffle_csr_indices: bool = False,
    ctx: Context | None = None,
) -> tuple[NDArray, tuple[Any, ...]]:
    """Return a random sparse array and its parts: NumPy's `(data, indices)`, or for csr `(indptr, indices, data)`.

    Stored values are `data_init`, or uniform in [0, 1). In a row_sparse array they then pass through `modifier_func`.
    With `distribution="powerlaw"`, each row of a csr array is twice as full as the last, while entries remain.
    """
    if (stype, distribution or "uniform") not in (("row_sparse", "uniform"), ("csr", "uniform"), ("csr", "powerlaw")):
        raise AssertionError(f"cannot draw a {stype!r} array with a {distribution or 'uniform'!r} distribution.")
    density = np.random.rand() if density is None else density
    dtype = np.float32 if dtype is None else dtype

    def stored(*sizes: int) -> Values:
        values = np.random.rand(*sizes)
        return (values if data_init is None else np.full(sizes, data_init)).astype(dtype)

    if stype == "row_sparse":
        rows = np.flatnonzero(np.random.rand(shape[0]) < density) if rsp_indices is None else values_of(rsp_indices)
        data = assign_each(stored(len(rows), *shape[1:]), modifier_func)
        return nd.sparse.row_sparse_array((data, rows), shape=shape, ctx=ctx, dtype=dtype), (data, rows)

    if len(shape) != 2 or min(shape) < 1 or not 0 <= density <= 1:
        raise ValueError(f"a csr array needs two positive sizes and a density in [0, 1], not {shape} and {density}.")
    height, width = shape
    positions = (_powerlaw_positions if distribution == "powerlaw" else _uniform_positions)(height, width, density)
    indptr, columns = np.searchsorted(positions, np.arange(height + 1) * width), positions % width
    if shuffle_csr_indices:
        _shuffle_within_rows(indptr, columns)
    csr = nd.sparse.csr_matrix((stored(len(columns)), columns, indptr), shape=shape, ctx=ctx, dtype=dtype)
    return csr, (csr.indptr, csr.indices, csr.data)


def create_sparse_array(
    shape: Sequence[int],
    stype: str,
    data_init: float | None = None,
    rsp_indices: Any = None,
    dtype: Any = None,
    modifier_func: _Modifier = None,
    density: float = 0.5,
    shuffle_csr_indices: bool = False,
) -> NDArray:
    """Return an array from `rand_sparse_ndarray`. `rsp_indices` may be in any order."""
    rows = None if rsp_indices is None else np.sort(values_of(rsp_indices))
    made, _ = rand_sparse_ndarray(
        shape, stype, density, dtype, None, data_init, rows, modifier_func, shuffle_csr_indices
    )
    return made


def create_sparse_array_zd(
    shape: Sequence[int],
    stype: str,
    density: float,
    data_init: float | None = None,
    rsp_indices: Any = None,
    dtype: Any = None,
    modifier_func: _Modifier = None,
    shuffle_csr_indices: bool = False,
) -> NDArray:
    """Like `create_sparse_array`, but a row_sparse array stores no rows besides `rsp_indices`."""
    density = density if stype == "csr" else 0
    return create_sparse_array(shape, stype, data_init, rsp_indices, dtype, modifier_func, density, shuffle_csr_indices)


def shuffle_csr_column_indices(csr: Any) -> None:
    """Shuffle the column indices in each row of a SciPy CSR matrix, in place."""
    _shuffle_within_rows(csr.indptr, csr.indices)


def _shuffle_within_rows(indptr: Values, columns: Values) -> None:
    for begin, end in itertools.pairwise(indptr):
        np.random.shuffle(columns[begin:end])


def _uniform_positions(height: int, width: int, density: float) -> Values:
    # Unlike the global stream, a Generator draws without listing every position first.
    generator = np.random.default_rng(np.random.randint(2**31))
    return np.sort(generator.choice(height * width, round(height * width * density), replace=False))


def _powerlaw_positions(height: int, width: int, density: float) -> Values:
    total = int(height * width * density)
    if total < 2 * height:
        raise ValueError(f"a power law needs two entries for each of {height} rows, but the density gives {total}.")
    # Every row has one entry, and the rest go to the first rows that have room.
    room = np.minimum(2 ** np.minimum(np.arange(height) + 1, 62), width) - 1
    if room.sum() < total - height:
        raise ValueError(f"a power law cannot fill shape {height, width} to a density of {density}.")
    lengths = 1 + np.diff(np.minimum(room.cumsum(), total - height), prepend=0)
    return np.concatenate([row * width + np.arange(length) for row, length in enumerate(lengths)])
