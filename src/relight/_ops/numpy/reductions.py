"""NumPy's reductions. Unlike the classic ones they can leave no axes, and an empty `axis` reduces nothing."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from relight._core.ops.operator import Op, op
from relight._core.ops.plan import convert
from relight._core.ops.value import Value
from relight._core.types import dtypes
from relight._core.types.dtypes import DType
from relight._core.types.errors import ArgumentError, ShapeError
from relight._core.types.shapes import Shape, normalize_axes
from relight._core.types.specs import Slot, Spec
from relight._ops.elementwise.unary import keep_where_equal, logical_not
from relight._ops.internal.casts import gives_int64, in_dtype, reshaped, scalar_tensor
from relight._ops.internal.derived import derive_gradient
from relight._ops.numpy.binary import as_dtype_of, common_dtype, floating
from relight._ops.numpy.unary import gives_bool
from relight._ops.tensor.reductions import (
    Reducer,
    accumulator_dtype,
    kept_shape,
    product_over,
    reduce_over,
    reduced_shape,
    spread,
    sum_over,
)


def axes_of(ndim: int, axis: Shape | None) -> Shape:
    """Return the axes that `axis` names. `None` means all of them, and so do 0 and -1 if there are none."""
    return tuple(range(ndim)) if axis is None or (not ndim and axis in ((0,), (-1,))) else normalize_axes(axis, ndim)


def count_over(shape: Shape, axis: Shape | None) -> int:
    """Return how many elements go into each result."""
    return math.prod(shape[each] for each in axes_of(len(shape), axis))


def reduced(reducer: Reducer, a: Tensor, axis: Shape | None, keepdims: bool) -> Tensor:
    """Reduce with NumPy's conventions."""
    axes = axes_of(a.ndim, axis)
    return reduce_over(reducer, a, axes, keepdims).reshape(reduced_shape(a.shape, axes, keepdims))


def _shape(inputs: list[Slot], out: Slot, axis: Shape | None, keepdims: bool) -> None:
    out.has_shape(reduced_shape(inputs[0].shape, axes_of(inputs[0].ndim, axis), keepdims))


def _terms(a: Tensor, dtype: DType | None) -> Tensor:
    """Convert to the dtype in which results are wanted, unless that is too narrow to accumulate in."""
    return a if dtype is None or dtype.is_half else convert(a, dtype.torch)


@op("_np_sum", shape=_shape, dtype=accumulator_dtype, widen="always", fresh=True)
def np_sum(
    a: Tensor,
    *,
    axis: Shape | None = None,
    dtype: DType | None = None,
    keepdims: bool = False,
    initial: float | None = None,
) -> Tensor:
    """Return the sum over `axis`, with NumPy's conventions."""
    sums = reduced(sum_over, _terms(a, dtype), axis, keepdims)
    return sums if initial is None else sums + scalar_tensor(initial, sums.dtype)


@np_sum.gradient("a")
def _(grad: Value, a: Spec, axis: Shape | None) -> Value:
    return spread(grad, a.shape, axes_of(a.ndim, axis))


@op("_np_prod", "_np_product", shape=_shape, dtype=accumulator_dtype, widen="always", fresh=True)
def np_prod(
    a: Tensor,
    *,
    axis: Shape | None = None,
    dtype: DType | None = None,
    keepdims: bool = False,
    initial: float | None = None,
) -> Tensor:
    """Return the product over `axis`, with NumPy's conventions."""
    products = reduced(product_over, _terms(a, dtype), axis, keepdims)
    return products if initial is None else products.double() * initial


derive_gradient(np_prod, "a")


def _average_dtype(a: Slot, out: Slot, dtype: DType | None) -> None:
    out.has_dtype(dtype or floating(a.dtype))


def _mean_shape(a: Slot, out: Slot, axis: Shape | None, keepdims: bool, initial: float | None) -> None:
    if initial is not None:
        raise ArgumentError("a mean has no initial value.")
    _shape([a], out, axis, keepdims)


def _fractional(a: Tensor, dtype: DType | None) -> Tensor:
    return a if a.is_floating_point() and dtype is not dtypes.float64 else a.double()


@op("_npi_mean", shape=_mean_shape, dtype=_average_dtype, widen="always", fresh=True)
def np_mean(
    a: Tensor,
    *,
    axis: Shape | None = None,
    dtype: DType | None = None,
    keepdims: bool = False,
    initial: float | None = None,
) -> Tensor:
    """Return the mean over `axis`. That of integers is a float32, unless `dtype` says otherwise."""
    count = torch.sym_max(count_over(a.shape, axis), 1)  # A loss over a mask that keeps nothing is 0 in MXNet.
    if dtype is None or dtype.is_float:
        return reduced(torch.sum, _fractional(a, dtype), axis, keepdims) / count
    sums = reduced(sum_over, _terms(a, dtype), axis, keepdims).to(dtype.torch)
    return sums.long().div(count, rounding_mode="trunc")


@np_mean.gradient("a")
def _(grad: Value, a: Spec, axis: Shape | None) -> Value:
    share = in_dtype(grad, common_dtype(grad.dtype, a.dtype)) / max(count_over(a.shape, axis), 1)
    return spread(share, a.shape, axes_of(a.ndim, axis))


def _dispersion(name: str, finish: Callable[[Tensor], Tensor], doc: str) -> Op:
    def kernel(
        a: Tensor, *, axis: Shape | None = None, dtype: DType | None = None, ddof: int = 0, keepdims: bool = False
    ) -> Tensor:
        values = _fractional(a, dtype)
        squares = (values - reduced(torch.mean, values, axis, keepdims=True)).square_()
        return finish(reduced(torch.sum, squares, axis, keepdims) / max(count_over(a.shape, axis) - ddof, 0))

    doc = f"Return the {doc} over `axis`. The divisor is the number of elements less `ddof`."
    return Op(name, kernel, doc=doc, shape=_shape, dtype=_average_dtype, widen="always", fresh=True)


np_var = _dispersion("_npi_var", lambda variance: variance, "variance")
np_std = _dispersion("_npi_std", torch.sqrt, "standard deviation")


@np_var.gradient("a")
def _variance_rule(grad: Value, a: Value, axis: Shape | None, ddof: int) -> Value:
    values = as_dtype_of(grad, a) if common_dtype(grad.dtype, a.dtype) is grad.dtype else a
    out_grad = reshaped(as_dtype_of(values, grad), kept_shape(a.shape, axes_of(a.ndim, axis)))
    deviations = values - np_mean(values, axis=axis, dtype=values.dtype, keepdims=True)
    return deviations * out_grad * 2 / max(count_over(a.shape, axis) - ddof, 0)


@np_std.gradient("a")
def _(grad: Value, a: Value, out: Value, axis: Shape | None, ddof: int) -> Value:
    # Where all elements are equal the deviations are zero, and so is the gradient.
    return _variance_rule(grad / (2 * out + logical_not(out)), a, axis, ddof)


def check_not_empty(data: Slot, axis: Shape | None) -> None:
    """Refuse to choose among no elements."""
    if count_over(data.shape, axis) == 0:
        raise ShapeError(f"there is no element to choose: {data.name} has shape {data.shape}, and axis is {axis}.")


def _extreme_shape(a: Slot, out: Slot, axis: Shape | None, keepdims: bool, initial: float | None) -> None:
    if initial is not None:
        raise ArgumentError("initial is not supported; compare the result with it instead.")
    _shape([a], out, axis, keepdims)
    check_not_empty(a, axis)


def _extreme_rule(grad: Value, a: Value, out: Value, axis: Shape | None) -> Value:
    # Every tie gets the whole gradient, as in MXNet.
    axes = axes_of(a.ndim, axis)
    return keep_where_equal(spread(grad, a.shape, axes), a, spread(out, a.shape, axes))


def _extreme(name: str, alias: str, reducer: Reducer, which: str) -> None:
    def kernel(a: Tensor, *, axis: Shape | None = None, keepdims: bool = False, initial: float | None = None) -> Tensor:
        return reduced(reducer, a, axis, keepdims)

    doc = f"Return the {which} element over `axis`, with NumPy's conventions."
    Op(name, kernel, aliases=[alias], doc=doc, shape=_extreme_shape, fresh=True).gradient("a")(_extreme_rule)


_extreme("_np_max", "_np_amax", torch.amax, "largest")
_extreme("_np_min", "_np_amin", torch.amin, "smallest")


def _quantifier(name: str, reducer: Reducer, doc: str, *aliases: str) -> None:
    def kernel(data: Tensor, *, axis: Shape | None = None, keepdims: bool = False) -> Tensor:
        return reduced(reducer, data, axis, keepdims)

    Op(name, kernel, aliases=aliases, doc=doc, shape=_shape, dtype=gives_bool, no_gradient=True, fresh=True)


_quantifier("_np_all", torch.all, "Return whether no element over `axis` is zero.")
_quantifier("_np_any", torch.any, "Return whether some element over `axis` is not zero.", "_np_sometrue")


def _position_shape(data: Slot, out: Slot, axis: int | None, keepdims: bool) -> None:
    axes = None if axis is None else (axis,)
    _shape([data], out, axes, keepdims)
    check_not_empty(data, axes)


def _position_of(name: str, find: Callable[..., Tensor], which: str) -> Op:
    def kernel(data: Tensor, *, axis: int | None = None, keepdims: bool = False, result: Spec) -> Tensor:
        return find(data.byte() if data.dtype is torch.bool else data, axis).reshape(result.shape)

    doc = f"Return the position of the first {which} element along `axis`, or in the flattened array, as an int64."
    return Op(name, kernel, doc=doc, shape=_position_shape, dtype=gives_int64, no_gradient=True, fresh=True)


np_argmax = _position_of("_npi_argmax", torch.argmax, "largest")
np_argmin = _position_of("_npi_argmin", torch.argmin, "smallest")
