"""Reductions, running sums, and the largest elements."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from relight._core.ops.registry import get
from relight._core.ops.value import Value
from relight._core.types import dtypes
from relight._core.types.errors import ShapeError
from relight._core.types.shapes import Shape, normalize_axes, normalize_axis, with_size
from relight._onnx.constants import constant, full, known, sizes
from relight._onnx.rule import Context, Ints, imports, listed, single
from relight._onnx.rules.indexing import gather_elements
from relight._onnx.rules.shapes import cut, padded
from relight._onnx.types import precise, wide
from relight._ops.elementwise.unary import absolute, exp, log, sqrt, square
from relight._ops.internal.casts import in_dtype, reshaped, stop_gradient
from relight._ops.internal.onnx import cumprod
from relight._ops.numpy.binary import np_where
from relight._ops.numpy.reductions import np_mean, np_prod, np_sum
from relight._ops.tensor.ordering import topk
from relight._ops.tensor.reductions import cumsum

_Reducer = Callable[[Value, Shape], Value]


def total(x: Value, axes: Shape) -> Value:
    """Return the sum over some axes, which stay. So do they in the functions that follow."""
    return np_sum(x, axis=axes, keepdims=True) if axes else x


def mean(x: Value, axes: Shape) -> Value:
    """Return the mean. That of integers is rounded towards zero."""
    if x.dtype.is_float:
        return np_mean(x, axis=axes, keepdims=True) if axes else x
    sums = total(in_dtype(x, dtypes.int64), axes)
    return sums / constant(sums, math.prod(x.shape[axis] for axis in axes) or 1)


def _product(x: Value, axes: Shape) -> Value:
    if x.dtype is dtypes.int64 and len(axes) == x.ndim and (values := known(x)) is not None and values.dtype == object:
        return sizes(x, [math.prod(values.flat)], (1,) * x.ndim)  # A kernel would fix the sizes.
    return np_prod(x, axis=axes, keepdims=True) if axes else x


def _extreme(name: str) -> _Reducer:
    def reduce(x: Value, axes: Shape) -> Value:
        numbers = in_dtype(x, dtypes.uint8) if x.dtype is dtypes.bool_ else x
        return get(name)(numbers, axis=axes, keepdims=True) if axes else x

    return reduce


largest = _extreme("_np_max")


def _log_sum_exp(x: Value, axes: Shape) -> Value:
    x = wide(precise(x))
    top = stop_gradient(largest(x, axes))
    top = np_where(get("_npi_isfinite")(top), top, constant(x, 0))
    return log(total(exp(x - top), axes)) + top


_REDUCERS: dict[str, _Reducer] = {
    "ReduceSum": total,
    "ReduceMean": mean,
    "ReduceMax": largest,
    "ReduceMin": _extreme("_np_min"),
    "ReduceProd": _product,
    "ReduceL1": lambda x, axes: total(absolute(x), axes),
    "ReduceL2": lambda x, axes: sqrt(total(square(wide(precise(x))), axes)),
    "ReduceSumSquare": lambda x, axes: total(square(x), axes),
    "ReduceLogSum": lambda x, axes: log(total(precise(x), axes)),
    "ReduceLogSumExp": _log_sum_exp,
}


def _of_nothing(op_type: str, type: str) -> Any:
    """Return the result for an empty tensor, if the engine has none."""
    low, high = (0, 1) if type == "bool" else (-math.inf, math.inf)
    if "int" in type:
        low, high = np.iinfo(type).min, np.array(np.iinfo(type).max, type).astype(np.int64).item()
    return {"ReduceMax": low, "ReduceMin": high, "ReduceLogSumExp": low, "ReduceProd": 1}.get(op_type)


def _without(x: Value, axes: Ints) -> Value:
    return reshaped(x, tuple(size for axis, size in enumerate(x.shape) if axis not in axes))


@imports(*_REDUCERS)
def _reduce(
    x: Value, axes: Ints | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0, node: Context
) -> Value:
    op_type = node.operation.op_type
    over = normalize_axes(listed(axes), x.ndim) or tuple(range(0 if noop_with_empty_axes else x.ndim))
    if not x.spec.size and (empty := _of_nothing(op_type, node.operation.input_types[0])) is not None:
        y = full(x, tuple(1 if axis in over else size for axis, size in enumerate(x.shape)), empty)
    else:
        y = in_dtype(_REDUCERS[op_type](x, over), x.dtype)
    return y if keepdims else _without(y, over)


def _flipped(x: Value, axis: int) -> Value:
    return get("_npi_flip")(x, axis=(axis,))


@imports("ArgMax", "ArgMin")
def _position(x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0, node: Context) -> Value:
    axis, find = normalize_axis(axis, x.ndim), get(f"_npi_{node.operation.op_type.lower()}")
    found = in_dtype(find(_flipped(x, axis) if select_last_index else x, axis=axis, keepdims=True), dtypes.int64)
    found = x.shape[axis] - 1 - found if select_last_index else found
    return found if keepdims else _without(found, [axis])


@imports("CumSum", "CumProd")
def _running(x: Value, axis: Any, *, exclusive: int = 0, reverse: int = 0, node: Context) -> Value:
    axis, is_sum = normalize_axis(single(axis), x.ndim), node.operation.op_type == "CumSum"
    y = _flipped(x, axis) if reverse else x
    if exclusive and x.spec.size:
        widths = with_size((0,) * x.ndim, axis, 1)
        y = padded(y, widths, [-width for width in widths], 0 if is_sum else 1)
    y = in_dtype((cumsum if is_sum else cumprod)(y, axis=axis), x.dtype)
    return _flipped(y, axis) if reverse else y


@imports("TopK", outputs=2)
def _top_k(x: Value, k: Any, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> list[Value]:
    """The elements are always sorted, which is one of the orders that `sorted=0` allows."""
    axis, k = normalize_axis(axis, x.ndim), single(k)
    if not 0 <= k <= x.shape[axis]:
        raise ShapeError(f"k is {k}, but the axis has {x.shape[axis]} elements.")
    if not (k and x.spec.size):
        nothing = cut(x, axis, 0, k)
        return [nothing, in_dtype(nothing, dtypes.int64)]
    (places,) = topk(x, axis=axis, k=k, is_ascend=not largest, dtype=dtypes.int64)
    return [gather_elements(x, places, axis=axis), places]
