"""Comparing arrays, with tolerances that follow their dtypes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray as NumpyArray

from mxnet.ndarray import NDArray
from relight._engine import dtypes

__all__ = [
    "almost_equal",
    "assert_allclose",
    "assert_almost_equal",
    "assert_almost_equal_ignore_nan",
    "assert_almost_equal_with_err",
    "checkShapes",
    "compare_ndarray_tuple",
    "default_atols",
    "default_numeric_eps",
    "default_rtols",
    "effective_dtype",
    "get_atol",
    "get_etol",
    "get_rtol",
    "get_tolerance",
    "get_tols",
    "locationError",
    "same",
    "same_array",
]

Values = NumpyArray[Any]
ByDType = dict[np.dtype[Any], float]
Tolerance = float | Mapping[Any, float] | None

_EXACT: ByDType = {np.dtype(name): 0 for name in "bool int8 uint8 int16 uint16 int32 uint32 int64 uint64".split()}
_FLOATS = [dtype.numpy for dtype in (dtypes.bfloat16, dtypes.float16, dtypes.float32, dtypes.float64)]
_FLOAT64 = dtypes.float64.numpy


def default_rtols() -> ByDType:
    """Return the relative tolerance for each dtype."""
    return _EXACT | dict(zip(_FLOATS, (4e-2, 1e-2, 1e-4, 1e-5), strict=True))


def default_atols() -> ByDType:
    """Return the absolute tolerance for each dtype."""
    return _EXACT | dict(zip(_FLOATS, (1e-1, 1e-1, 1e-3, 1e-20), strict=True))


def default_numeric_eps() -> ByDType:
    """Return the step of finite differences for each dtype."""
    return dict(zip(_FLOATS, (2.0**-3, 2.0**-6, 2.0**-9, 2.0**-14), strict=True))


def effective_dtype(dat: Any) -> np.dtype[Any]:
    """Return the dtype whose tolerances suit an array. That is its own, since float32 is never computed as TF32."""
    return np.dtype(dat.dtype) if hasattr(dat, "dtype") else np.asarray(dat).dtype


def get_tolerance(dat: Any, tol: Tolerance, default_tol: Mapping[Any, float]) -> float:
    """Return `tol` if it is a number, or else the entry for the array's dtype in `tol` or in `default_tol`."""
    if tol is not None and not isinstance(tol, Mapping):
        return tol
    table = {np.dtype(dtype): value for dtype, value in (*default_tol.items(), *(tol or {}).items())}
    return table[effective_dtype(dat)]


def get_tols(x: Any, y: Any, rtol: Tolerance, atol: Tolerance) -> tuple[float, float]:
    """Return the relative and absolute tolerances for comparing two arrays: those of the less precise."""
    return (
        max(get_tolerance(each, rtol, default_rtols()) for each in (x, y)),
        max(get_tolerance(each, atol, default_atols()) for each in (x, y)),
    )


def get_rtol(rtol: float | None = None, dtype: Any = _FLOAT64) -> float:
    """Return `rtol`, or the dtype's default."""
    return rtol if rtol is not None else default_rtols()[np.dtype(dtype)]


def get_atol(atol: float | None = None, dtype: Any = _FLOAT64) -> float:
    """Return `atol`, or the dtype's default."""
    return atol if atol is not None else default_atols()[np.dtype(dtype)]


def get_etol(etol: float | None = None) -> float:
    """Return the share of elements that may be wrong: `etol`, or none."""
    return etol or 0


def same(a: Any, b: Any) -> bool:
    """Return whether two arrays have the same shape and elements."""
    return np.array_equal(values_of(a), values_of(b))


def same_array(array1: NDArray, array2: NDArray) -> bool:
    """Return whether two NDArrays are the same memory, so that a change to one is a change to the other."""
    original = array1.copy()
    if array1.shape != array2.shape or original.asnumpy().tobytes() != array2.asnumpy().tobytes():
        return False
    array1.detach()[...] = values_of(original) == 0  # Differs from the original everywhere.
    shared = same(array1, array2)
    array1.detach()[...] = original.detach()
    return shared


def checkShapes(a: Any, b: Any) -> None:  # noqa: N802
    """Assert that two arrays have the same shape."""
    if np.shape(a) != np.shape(b):
        raise AssertionError(f"the shapes {np.shape(a)} and {np.shape(b)} differ.")


def almost_equal(
    a: Any,
    b: Any,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    use_broadcast: bool = True,
) -> bool:
    """Return whether `|a - b| <= atol + rtol * |b|` everywhere. The defaults are float64's, whatever the dtypes."""
    if not use_broadcast:
        checkShapes(a, b)
    return bool(_agreement(values_of(a), values_of(b), get_rtol(rtol), get_atol(atol), equal_nan).all())


def assert_almost_equal(
    a: Any,
    b: Any,
    rtol: Tolerance = None,
    atol: Tolerance = None,
    names: Sequence[str] = ("a", "b"),
    equal_nan: bool = False,
    use_broadcast: bool = True,
    mismatches: tuple[int, int] = (10, 10),
) -> None:
    """Assert that `|a - b| <= atol + rtol * |b|` everywhere, and list the worst `mismatches[0]` elements if not.

    A tolerance is a number, a dict by dtype, or `None` for the default of the less precise array.
    """
    if not use_broadcast:
        checkShapes(a, b)
    assert_almost_equal_with_err(a, b, rtol, atol, 0, names, equal_nan, mismatches)


def assert_almost_equal_with_err(
    a: Any,
    b: Any,
    rtol: Tolerance = None,
    atol: Tolerance = None,
    etol: float | None = None,
    names: Sequence[str] = ("a", "b"),
    equal_nan: bool = False,
    mismatches: tuple[int, int] = (10, 10),
) -> None:
    """Like `assert_almost_equal`, but let the share `etol` of the elements be wrong."""
    rtol, atol = get_tols(a, b, rtol, atol)
    a, b = values_of(a), values_of(b)
    try:
        a, b = np.broadcast_arrays(a, b)
    except ValueError:
        raise AssertionError(f"{names[0]} has shape {a.shape}, but {names[1]} has shape {b.shape}.") from None
    if a.dtype == b.dtype == bool:
        rtol = atol = 0
    wrong = np.flatnonzero(~_agreement(a, b, rtol, atol, equal_nan))
    if len(wrong) <= get_etol(etol) * a.size:
        return
    left, right = (each.ravel()[wrong].astype(np.float64) for each in (a, b))
    with np.errstate(all="ignore"):
        excess = np.abs(left - right) / (atol + rtol * np.abs(right))
    worst = wrong[np.argsort(excess)[::-1][: mismatches[0]]]  # NaN sorts last, so it comes first.
    lines = [locationError(a, b, tuple(map(int, np.unravel_index(at, a.shape))), names) for at in worst]
    summary = f"{names[0]} and {names[1]} differ in {len(wrong)} of {a.size} elements (rtol={rtol}, atol={atol})."
    raise AssertionError("\n  ".join([summary, *lines]))


def assert_allclose(a: Any, b: Any, rtol: Tolerance = 1e-07, atol: Tolerance = 0, equal_nan: bool = True) -> None:
    """Like `assert_almost_equal`, with the defaults of `numpy.testing.assert_allclose`."""
    assert_almost_equal(a, b, rtol, atol, equal_nan=equal_nan)


def assert_almost_equal_ignore_nan(
    a: Any, b: Any, rtol: Tolerance = None, atol: Tolerance = None, names: Sequence[str] = ("a", "b")
) -> None:
    """Like `assert_almost_equal`, but skip the positions where either array is NaN."""
    rtol, atol = get_tols(a, b, rtol, atol)
    a, b = values_of(a), values_of(b)
    skipped = np.isnan(a) | np.isnan(b)
    assert_almost_equal(np.where(skipped, 0, a), np.where(skipped, 0, b), rtol, atol, names)


def compare_ndarray_tuple(t1: Any, t2: Any, rtol: Tolerance = None, atol: Tolerance = None) -> None:
    """Assert that two arrays, or nested tuples of them, are almost equal. `None` on either side is skipped."""
    if isinstance(t1, tuple) and t2 is not None:
        for pair in zip(t1, t2, strict=False):
            compare_ndarray_tuple(*pair, rtol, atol)
    elif t1 is not None and t2 is not None:
        assert_almost_equal(t1, t2, rtol, atol)


def locationError(a: Any, b: Any, index: Any, names: Sequence[str], maxError: bool = False) -> str:  # noqa: N802
    """Describe the two arrays' elements at one position."""
    return f"{'worst ' if maxError else ''}at {index}: {names[0]} = {a[index]}, {names[1]} = {b[index]}"


def values_of(array: Any) -> Values:
    """Return anything array-like as a dense NumPy array that can be computed with."""
    if isinstance(array, NDArray):
        return array._printable()
    return np.asarray(array.toarray() if hasattr(array, "toarray") else array)


def _agreement(a: Values, b: Values, rtol: float, atol: float, equal_nan: bool) -> Values:
    if rtol == 0 and atol < 1 and {a.dtype.kind, b.dtype.kind} <= set("biu"):
        return np.asarray(a == b)  # isclose would round large integers to float64.
    with np.errstate(over="ignore", invalid="ignore"):
        return np.asarray(np.isclose(a, b, rtol, atol, equal_nan))
