"""Arrays made from a few numbers, or in another array's shape."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as onp

from mxnet.context import Context
from mxnet.numpy._calls import Operand, apply, is_operand, like_an_operator
from mxnet.numpy._checks import check_order

__all__ = [
    "arange",
    "blackman",
    "copy",
    "empty_like",
    "eye",
    "full",
    "full_like",
    "hamming",
    "hanning",
    "identity",
    "indices",
    "linspace",
    "logspace",
    "ones",
    "ones_like",
    "zeros",
    "zeros_like",
]

_Shape = int | Sequence[int]


def zeros(shape: _Shape, dtype: Any = None, order: str = "C", ctx: Context | None = None) -> Any:
    """Return zeros, by default float32."""
    check_order(order)
    return apply("_npi_zeros", shape=_sizes(shape), dtype=dtype, ctx=ctx)


def ones(shape: _Shape, dtype: Any = onp.float32, order: str = "C", ctx: Context | None = None) -> Any:
    """Return ones, by default float32."""
    check_order(order)
    return apply("_npi_ones", shape=_sizes(shape), dtype=dtype, ctx=ctx)


def full(
    shape: _Shape,
    fill_value: Any,
    dtype: Any = None,
    order: str = "C",
    ctx: Context | None = None,
    out: Operand | None = None,
) -> Any:
    """Return a number or an array broadcast to a shape. By default a number gives float32, and a bool gives bool."""
    check_order(order)
    if is_operand(fill_value):
        source = fill_value if dtype is None else fill_value.astype(dtype)
        source = source if ctx is None else source.as_in_ctx(ctx)
        return apply("_npi_broadcast_to", source, shape=_sizes(shape), out=out)
    if dtype is None and isinstance(fill_value, bool | onp.bool_):
        dtype = "bool"
    return apply("_npi_full", shape=_sizes(shape), value=_number(fill_value), dtype=dtype, ctx=ctx, out=out)


def full_like(
    a: Operand,
    fill_value: Any,
    dtype: Any = None,
    order: str = "C",
    ctx: Context | None = None,
    out: Operand | None = None,
) -> Any:
    """Return a number in the shape of `a`, and by default in its dtype and on its device."""
    check_order(order, "CKA")
    return apply("_npi_full_like", a, fill_value=_number(fill_value), dtype=dtype, ctx=ctx, out=out)


def zeros_like(
    a: Operand, dtype: Any = None, order: str = "C", ctx: Context | None = None, out: Operand | None = None
) -> Any:
    """Return zeros in the shape of `a`."""
    return full_like(a, 0, dtype, order, ctx, out)


def ones_like(
    a: Operand, dtype: Any = None, order: str = "C", ctx: Context | None = None, out: Operand | None = None
) -> Any:
    """Return ones in the shape of `a`."""
    return full_like(a, 1, dtype, order, ctx, out)


def empty_like(prototype: Operand, dtype: Any = None, order: str = "C", subok: bool = False, shape: None = None) -> Any:
    """Return an array in the shape of `prototype`, whose values are not to be relied on."""
    if subok or shape is not None:
        raise NotImplementedError("empty_like supports neither subok=True nor shape.")
    return zeros_like(prototype, dtype, order)


@like_an_operator
def copy(a: Operand, out: Operand | None = None) -> Any:
    """Return a copy."""
    return apply("_np_copy", a, out=out)


def arange(
    start: float, stop: float | None = None, step: float | None = 1, dtype: Any = None, ctx: Context | None = None
) -> Any:
    """Count from `start` to just before `stop`, by default in float32. Given one bound, count from 0."""
    if start is None and stop is None:
        raise ValueError("arange needs a bound.")
    if step == 0:
        raise ZeroDivisionError("step cannot be 0.")
    start, stop = (0, start) if stop is None else (start, stop)
    step = 1 if step is None else step
    return apply("_npi_arange", start=_number(start), stop=_number(stop), step=_number(step), dtype=dtype, ctx=ctx)


def linspace(
    start: float,
    stop: float,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
    ctx: Context | None = None,
) -> Any:
    """Return `num` evenly spaced values from `start` to `stop`, and with `retstep` also their spacing."""
    start, stop = _bounds(start, stop, axis)
    values = apply("_npi_linspace", start=start, stop=stop, num=num, endpoint=endpoint, dtype=dtype, ctx=ctx)
    steps = num - bool(endpoint)
    return (values, (stop - start) / steps if steps > 0 else onp.nan) if retstep else values


def logspace(
    start: float,
    stop: float,
    num: int = 50,
    endpoint: bool = True,
    base: float = 10.0,
    dtype: Any = None,
    axis: int = 0,
    ctx: Context | None = None,
) -> Any:
    """Return `base` to the power of each of `num` evenly spaced values from `start` to `stop`."""
    start, stop = _bounds(start, stop, axis)
    return apply("_npi_logspace", start=start, stop=stop, num=num, endpoint=endpoint, base=base, dtype=dtype, ctx=ctx)


def eye(
    N: int, M: int | None = None, k: int = 0, dtype: Any = onp.float32, order: str = "C", ctx: Context | None = None
) -> Any:
    """Return an `N` by `M` matrix with ones on diagonal `k`. `M` is `N` unless it is given."""
    check_order(order)
    return apply("_npi_eye", N=N, M=M, k=k, dtype=dtype, ctx=ctx)


def identity(n: int, dtype: Any = None, ctx: Context | None = None) -> Any:
    """Return the identity matrix of `n` rows."""
    if operator.index(n) < 0:
        raise ValueError(f"n must not be negative, but is {n}.")
    return apply("_npi_identity", shape=(n, n), dtype=dtype, ctx=ctx)


def indices(dimensions: Sequence[int], dtype: Any = onp.int32, ctx: Context | None = None) -> Any:
    """Return, for each axis of a grid, every point's position on that axis."""
    if not isinstance(dimensions, tuple | list):
        raise ValueError(f"dimensions must be a sequence of sizes, not {dimensions!r:.100}.")
    return apply("_npi_indices", dimensions=_sizes(dimensions), dtype=dtype, ctx=ctx)


def hanning(M: int, dtype: Any = onp.float32, ctx: Context | None = None) -> Any:
    """Return the Hann window of `M` points."""
    return apply("_npi_hanning", M=M, dtype=dtype, ctx=ctx)


def hamming(M: int, dtype: Any = onp.float32, ctx: Context | None = None) -> Any:
    """Return the Hamming window of `M` points."""
    return apply("_npi_hamming", M=M, dtype=dtype, ctx=ctx)


def blackman(M: int, dtype: Any = onp.float32, ctx: Context | None = None) -> Any:
    """Return the Blackman window of `M` points."""
    return apply("_npi_blackman", M=M, dtype=dtype, ctx=ctx)


def _number(value: Any) -> Any:
    """Return a Python number for an array of one element, and for a bool, which a saved graph cannot spell."""
    number = value.item() if hasattr(value, "item") else value
    return int(number) if isinstance(number, bool) else number


def _sizes(shape: Any) -> tuple[int, ...]:
    return tuple(map(_number, shape if onp.iterable(shape) else [shape]))


def _bounds(start: Any, stop: Any, axis: int) -> tuple[float, float]:
    if onp.iterable(start) or onp.iterable(stop) or axis not in (0, -1):
        raise NotImplementedError("start and stop must be numbers, so the only axis is 0.")
    return _number(start), _number(stop)
