"""Sums, products, extremes and norms over axes."""

import math
from collections.abc import Callable
from functools import lru_cache, reduce
from typing import Any, Literal

import torch
from torch import Tensor

from relight._core.ops.operator import Op, op
from relight._core.ops.value import Value
from relight._core.types import dtypes
from relight._core.types.dtypes import DType
from relight._core.types.errors import ArgumentError, ShapeError
from relight._core.types.shapes import Shape, normalize_axes, normalize_axis
from relight._core.types.specs import Slot, Spec, same_dtype, same_shape
from relight._ops.elementwise.binary import is_worth_pieces
from relight._ops.elementwise.unary import keep_where_equal, logical_not, sign
from relight._ops.internal.casts import broadcast, in_dtype, reshaped
from relight._ops.internal.derived import derive_gradient
from relight._ops.internal.elementwise_gradients import scaled

Reducer = Callable[[Tensor, Shape], Tensor]

_SLABS = 32


@lru_cache(1024)
def reduced_axes(ndim: int, axis: Shape | None, exclude: bool = False) -> Shape:
    """Return the axes that a classic reduction removes. No `axis` means all of them."""
    if not axis:
        return tuple(range(ndim))
    named = normalize_axes(axis, ndim)
    return tuple(each for each in range(ndim) if (each in named) != exclude)


def kept_shape(shape: Shape, axes: Shape) -> Shape:
    """Return the shape with size 1 on the reduced axes."""
    return tuple([1 if axis in axes else size for axis, size in enumerate(shape)])


def reduced_shape(shape: Shape, axes: Shape, keepdims: bool) -> Shape:
    """Return the shape that is left, which may have no axes."""
    return kept_shape(shape, axes) if keepdims else tuple([n for axis, n in enumerate(shape) if axis not in axes])


def _classic_shape(data: Slot, out: Slot, axis: Shape | None, keepdims: bool, exclude: bool) -> None:
    out.has_shape(reduced_shape(data.shape, reduced_axes(data.ndim, axis, exclude), keepdims) or (1,))


def spread(reduced: Value, shape: Shape, axes: Shape) -> Value:
    """Repeat a reduced array along the axes that were removed."""
    return broadcast(reshaped(reduced, kept_shape(shape, axes)), shape)


def reduce_over(reducer: Reducer, data: Tensor, axes: Shape, keepdims: bool) -> Tensor:
    """Reduce over exactly these axes. The result has at least one axis."""
    # PyTorch reads "no axes" as "all axes", so reduce over a new one.
    result = reducer(data, axes) if axes else reducer(data.unsqueeze(0), (0,))
    if keepdims or not result.ndim:
        return result.reshape(reduced_shape(tuple(data.shape), axes, keepdims) or (1,))
    return result


def _reduction(name: str, reducer: Reducer, doc: str, *aliases: str, **properties: Any) -> Op:
    def kernel(data: Tensor, *, axis: Shape | None = None, keepdims: bool = False, exclude: bool = False) -> Tensor:
        return reduce_over(reducer, data, reduced_axes(data.ndim, axis, exclude), keepdims)

    doc = f"Return {doc} over `axis`, or with `exclude` over the other axes."
    return Op(name, kernel, aliases=aliases, doc=doc, shape=_classic_shape, fresh=True, **properties)


def sum_over(data: Tensor, axes: Shape) -> Tensor:
    """Sum as PyTorch does, which would first widen all integers to int64 if it were given them at once."""
    if not is_worth_pieces(data) or data.dtype is torch.int64:
        return data.sum(axes)
    longest = max(range(data.ndim), key=data.size)
    slabs = data.chunk(_SLABS, longest)
    wide = slabs[0].new_empty(slabs[0].shape, dtype=torch.int64)  # One for all, or the heap fills with their holes.
    sums = (wide.narrow(longest, 0, slab.shape[longest]).copy_(slab).sum(axes, keepdim=True) for slab in slabs)
    return (reduce(Tensor.add_, sums) if longest in axes else torch.cat(list(sums), longest)).squeeze(axes)


def _mean(data: Tensor, axes: Shape) -> Tensor:
    if data.is_floating_point():
        return data.mean(axes)
    return sum_over(data, axes).div(math.prod(data.shape[axis] for axis in axes), rounding_mode="trunc")


def product_over(data: Tensor, axes: Shape) -> Tensor:
    """Multiply over several axes, which PyTorch does not."""
    return data.movedim(axes, tuple(range(len(axes)))).flatten(0, len(axes) - 1).prod(0)


total = _reduction("sum", sum_over, "the sum", "sum_axis", widen="on_cpu")
mean = _reduction("mean", _mean, "the mean", widen="on_cpu")
nansum = _reduction("nansum", torch.nansum, "the sum of what is not NaN", widen="on_cpu")
prod = _reduction("prod", product_over, "the product", widen="always")
nanprod = _reduction(
    "nanprod",
    lambda data, axes: product_over(torch.where(data.isnan(), 1, data), axes),
    "the product of what is not NaN",
    widen="always",
)
maximum = _reduction("max", torch.amax, "the largest element", "max_axis")
minimum = _reduction("min", torch.amin, "the smallest element", "min_axis")

# Dividing the product by each factor would fail at zeros.
derive_gradient(prod, "data")
derive_gradient(nanprod, "data")


@total.gradient("data")
def _(grad: Value, data: Spec, axis: Shape | None, exclude: bool) -> Value:
    return spread(grad, data.shape, reduced_axes(data.ndim, axis, exclude))


@mean.gradient("data")
def _(grad: Value, data: Spec, axis: Shape | None, exclude: bool) -> Value:
    axes = reduced_axes(data.ndim, axis, exclude)
    return spread(grad / math.prod(data.shape[each] for each in axes), data.shape, axes)


@nansum.gradient("data")
def _(grad: Value, data: Value, axis: Shape | None, exclude: bool) -> Value:
    return keep_where_equal(spread(grad, data.shape, reduced_axes(data.ndim, axis, exclude)), data, data)


@maximum.gradient("data")
@minimum.gradient("data")
def _(grad: Value, data: Value, out: Value, axis: Shape | None, exclude: bool) -> Value:
    # Every tie gets the whole gradient, as in MXNet.
    axes = reduced_axes(data.ndim, axis, exclude)
    return keep_where_equal(spread(grad, data.shape, axes), data, spread(out, data.shape, axes))


def _norm_shape(data: Slot, out: Slot, ord: int, axis: Shape | None, keepdims: bool) -> None:
    if ord not in (1, 2):
        raise ArgumentError(f"ord must be 1 or 2, not {ord}.")
    _classic_shape(data, out, axis, keepdims, exclude=False)


@op(
    "norm",
    shape=_norm_shape,
    dtype=lambda data, out, out_dtype: out.has_dtype(out_dtype) if out_dtype else same_dtype(data, out),
    widen="always",
    fresh=True,
)
def norm(
    data: Tensor, *, ord: int = 2, axis: Shape | None = None, out_dtype: DType | None = None, keepdims: bool = False
) -> Tensor:
    """Return the L1 or L2 norm of the elements along `axis`."""

    def reducer(values: Tensor, axes: Shape) -> Tensor:
        # In float64, the squares of float32 values can neither overflow nor vanish.
        return torch.linalg.vector_norm(values.double(), ord, axes)

    result = reduce_over(reducer, data, reduced_axes(data.ndim, axis), keepdims)
    wanted = out_dtype.torch if out_dtype else data.dtype
    return result.to(wanted) if wanted.is_floating_point else result


@norm.gradient("data")
def _(grad: Value, data: Value, out: Value, ord: int, axis: Shape | None) -> Value:
    shape = kept_shape(data.shape, reduced_axes(data.ndim, axis))
    data = in_dtype(data, out.dtype)
    if ord == 1:
        return scaled(sign(data), reshaped(grad, shape))
    length = reshaped(out + logical_not(out), shape)
    # The reciprocal of a tiny length can overflow, so it is taken only where dividing would give a dense result.
    direction = data / length if data.spec.stype != "row_sparse" else scaled(data, 1 / length)
    return scaled(direction, reshaped(grad, shape))


def _moments_shape(data: Slot, outs: list[Slot], axes: Shape | None, keepdims: bool) -> None:
    for out in outs:
        _classic_shape(data, out, axes, keepdims, exclude=False)


@op("moments", shape=_moments_shape, outputs=("output0", "output1"), widen="always", fresh=True)
def moments(data: Tensor, *, axes: Shape | None = None, keepdims: bool = False) -> list[Tensor]:
    """Return the mean and the biased variance over `axes`."""
    over = reduced_axes(data.ndim, axes)
    squares = (data - reduce_over(_mean, data, over, keepdims=True)).square()
    return [reduce_over(_mean, data, over, keepdims), reduce_over(_mean, squares, over, keepdims)]


@moments.gradient("data")
def _(grads: list[Value], data: Value, output0: Value, axes: Shape | None) -> Value:
    over = reduced_axes(data.ndim, axes)
    shape, count = kept_shape(data.shape, over), math.prod(data.shape[axis] for axis in over)
    of_mean, of_variance = (reshaped(grad, shape) / count for grad in grads)
    return of_mean + 2 * of_variance * (data - reshaped(output0, shape))


def _position_shape(data: Slot, out: Slot, axis: int | None, keepdims: bool) -> None:
    _classic_shape(data, out, None if axis is None else (axis,), keepdims, exclude=False)


def _position_of(name: str, find: Callable[..., Tensor], which: Literal["largest", "smallest"]) -> Op:
    def kernel(data: Tensor, *, axis: int | None = None, keepdims: bool = False, result: Spec) -> Tensor:
        return find(data, axis).reshape(result.shape).to(data.dtype)

    doc = f"Return the position of the first {which} element along `axis`, in the dtype of `data`."
    return Op(name, kernel, doc=doc, shape=_position_shape, no_gradient=True, fresh=True)


argmax = _position_of("argmax", torch.argmax, "largest")
argmin = _position_of("argmin", torch.argmin, "smallest")


def _channel_shape(data: Slot, out: Slot) -> None:
    if data.ndim < 2:
        raise ShapeError(f"data needs at least 2 axes, but has {data.ndim}.")
    _position_shape(data, out, 1, keepdims=False)


@op("argmax_channel", shape=_channel_shape, no_gradient=True, fresh=True)
def argmax_channel(data: Tensor) -> Tensor:
    """Return the position of the first largest element along axis 1."""
    return data.argmax(1).to(data.dtype)


def accumulator_dtype(a: Slot, out: Slot, dtype: DType | None) -> None:
    """The dtype rule of NumPy's sums and products, which count booleans in int64."""
    if dtype is None and a.facts.dtype is not dtypes.bool_:
        same_dtype(a, out)
    else:
        out.has_dtype(dtype or dtypes.int64)


def _cumsum_shape(a: Slot, out: Slot, axis: int | None) -> None:
    if axis is not None:
        normalize_axis(axis, max(a.ndim, 1))
    out.has_shape((math.prod(a.shape),) if axis is None or not a.ndim else a.shape)


@op("_np_cumsum", "cumsum", shape=_cumsum_shape, dtype=accumulator_dtype, widen="always", fresh=True)
def cumsum(a: Tensor, *, axis: int | None = None, dtype: DType | None = None, result: Spec) -> Tensor:
    """Return the running sum along `axis`, or along the flattened array."""
    terms = a if result.dtype.is_half else a.to(result.dtype.torch)
    return terms.reshape(result.shape).cumsum(axis or 0)


@op("_backward_np_cumsum", internal=True, widen="always", fresh=True)
def cumsum_from_end(out_grad: Tensor, *, axis: int) -> Tensor:
    """Return the running sum from the far end of `axis`."""
    return out_grad.flip(axis).cumsum(axis).flip(axis)


@cumsum.gradient("a")
def _(grad: Value, a: Spec, axis: int | None) -> Value:
    return reshaped(cumsum_from_end(grad, axis=axis or 0), a.shape)


cumsum_from_end.gradient("out_grad")(lambda grad, axis: cumsum(grad, axis=axis))


def _allclose_shape(a: Slot, b: Slot, out: Slot) -> None:
    out.has_shape(())
    same_shape(a, b)


def _allclose_dtype(a: Slot, b: Slot, out: Slot) -> None:
    out.has_dtype(dtypes.uint8)
    same_dtype(a, b)


@op("_contrib_allclose", shape=_allclose_shape, dtype=_allclose_dtype, no_gradient=True, widen="always", fresh=True)
def allclose(a: Tensor, b: Tensor, *, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = True) -> Tensor:
    """Return 1 if `|a - b| <= atol + rtol * |b|` everywhere, and otherwise 0."""
    return torch.isclose(a, b, rtol, atol, equal_nan).all()
