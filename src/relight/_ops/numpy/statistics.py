"""NumPy's averages, percentiles, counts, differences and polynomials."""

import math
from typing import Literal

import torch
from torch import Tensor

from relight._core.ops.call import numbered_outputs
from relight._core.ops.operator import op
from relight._core.ops.value import Value
from relight._core.types import dtypes
from relight._core.types.errors import ArgumentError, ShapeError
from relight._core.types.shapes import UNKNOWN, Shape, normalize_axis, with_size
from relight._core.types.specs import Slot, same_dtype, same_shape
from relight._ops.internal.derived import derive_gradient
from relight._ops.numpy.binary import floating, promoted_dtype
from relight._ops.numpy.reductions import axes_of, check_not_empty, reduced
from relight._ops.numpy.unary import check_integers
from relight._ops.tensor.indexing import take
from relight._ops.tensor.reductions import reduced_shape

Interpolation = Literal["linear", "lower", "higher", "midpoint", "nearest"]


def _average_shape(a: Slot, weights: Slot | None, outs: list[Slot], axis: Shape | None) -> None:
    axes = axes_of(a.ndim, axis)
    for out in outs:
        out.has_shape(reduced_shape(a.shape, axes, keepdims=False))
    if weights is None:
        return
    if weights.ndim == a.ndim:
        same_shape(a, weights)
    elif weights.ndim == 1 and len(axes) == 1:
        weights.has_shape((a.shape[axes[0]],))
    else:
        raise ShapeError(f"weights must have the shape of a, {a.shape}, or be a vector along the one axis given.")


def _average_dtype(a: Slot, weights: Slot | None, outs: list[Slot]) -> None:
    both = Slot("output", a.facts._replace(dtype=None))
    promoted_dtype([a, weights or a], both)
    for out in outs:
        out.has_dtype(floating(both.dtype))


@op(
    "_npi_average",
    shape=_average_shape,
    dtype=_average_dtype,
    uses={"weights": lambda weighted: weighted},
    outputs=lambda returned: numbered_outputs(1 + returned),
    widen="always",
    fresh=True,
)
def average(
    a: Tensor,
    weights: Tensor | None = None,
    *,
    axis: Shape | None = None,
    returned: bool = False,
    weighted: bool = True,
) -> list[Tensor]:
    """Return the weighted mean over `axis` and, with `returned`, the sum of the weights."""
    a = a if a.is_floating_point() else a.double()
    if weights is None:
        weights = a.new_ones(())
    elif weights.ndim < a.ndim:
        weights = weights.reshape(with_size((1,) * a.ndim, axes_of(a.ndim, axis)[0], -1))
    total = reduced(torch.sum, weights.expand(a.shape), axis, keepdims=False)
    return [reduced(torch.sum, a * weights, axis, keepdims=False) / total, total][: 1 + returned]


derive_gradient(average, "a", "weights")


def _percentile_shape(a: Slot, q: Slot | None, out: Slot, axis: Shape | None, keepdims: bool) -> None:
    check_not_empty(a, axis)
    out.has_shape((q.shape if q else ()) + reduced_shape(a.shape, axes_of(a.ndim, axis), keepdims))


def _interpolated(ranked: Tensor, places: Tensor, interpolation: Interpolation) -> Tensor:
    """Return the rows of `ranked` at places that may lie between two."""
    if interpolation in ("lower", "higher", "nearest"):
        # Halfway between two, MXNet takes the higher one, where NumPy takes the one at an even place.
        snapped = {"lower": places, "higher": places.ceil(), "nearest": places + 0.5}[interpolation]
        return ranked[snapped.long()].double()
    below, above = ranked[places.floor().long()].double(), ranked[places.ceil().long()].double()
    share = (places.frac() if interpolation == "linear" else places.frac().sign() / 2)[:, None]
    # An infinite element must not meet a share of zero.
    return torch.where(share == 0, below, below * (1 - share) + above * share)


@op(
    "_npi_percentile",
    shape=_percentile_shape,
    dtype=lambda a, out: out.has_dtype(a.dtype if a.dtype is dtypes.float64 else dtypes.float32),
    uses={"q": lambda q_scalar: q_scalar is None},
    no_gradient=["q"],
    fresh=True,
)
def percentile(
    a: Tensor,
    q: Tensor | None = None,
    *,
    axis: Shape | None = None,
    interpolation: Interpolation = "linear",
    keepdims: bool = False,
    q_scalar: float | None = None,
) -> Tensor:
    """Return the percentiles `q` or `q_scalar` over `axis`. The axes of `q` come first."""
    percents = a.new_tensor(q_scalar, dtype=torch.float64) if q is None else q.double()
    if not ((percents >= 0) & (percents <= 100)).all():
        raise ArgumentError("percentiles must be from 0 to 100, and quantiles from 0 to 1.")
    axes = axes_of(a.ndim, axis)
    count, shape = math.prod(a.shape[each] for each in axes), reduced_shape(a.shape, axes, keepdims)
    ranked = a.movedim(axes, tuple(range(len(axes)))).reshape(count, math.prod(shape)).sort(0).values
    found = _interpolated(ranked, percents.flatten() / 100 * (count - 1), interpolation)
    # NaN is sorted last, and spoils every percentile.
    found = found.masked_fill(ranked[-1].isnan(), math.nan).reshape((*percents.shape, *shape))
    return found if a.dtype is torch.float64 else found.float()


derive_gradient(percentile, "a")


def _bincount_shape(data: Slot, weights: Slot | None, out: Slot, minlength: int) -> None:
    if minlength < 0:
        raise ArgumentError(f"minlength must not be negative, but is {minlength}.")
    out.has_ndim(1)
    data.has_ndim(1)
    same_shape(data, weights)


def _bincount_dtype(data: Slot, weights: Slot | None, out: Slot) -> None:
    check_integers(data)
    # MXNet counts in the dtype of the data, even in one that is too small.
    out.has_dtype(weights.dtype if weights else dtypes.int32 if data.dtype is dtypes.int32 else dtypes.int64)


@op(
    "_npi_bincount",
    dynamic=True,
    shape=_bincount_shape,
    dtype=_bincount_dtype,
    uses={"weights": lambda has_weights: has_weights},
    no_gradient=["data"],
    widen="always",
    fresh=True,
)
def bincount(data: Tensor, weights: Tensor | None = None, *, minlength: int = 0, has_weights: bool = False) -> Tensor:
    """Return how often each number from zero up occurs in `data`, or the sum of its weights."""
    numbers = data.long()
    if (numbers < 0).any():
        raise ArgumentError(f"data must not be negative, but holds {int(numbers.min())}.")
    counts = numbers.bincount(minlength=minlength)
    return counts if weights is None else weights.new_zeros(counts.shape).index_add_(0, numbers, weights)


@bincount.gradient("weights")
def _(grad: Value, data: Value) -> Value | None:
    return take(grad, data) if data.spec.size else None


def _unique_outputs(return_index: bool, return_inverse: bool, return_counts: bool) -> list[str]:
    return numbered_outputs(1 + return_index + return_inverse + return_counts)


def _unique_shape(data: Slot, outs: list[Slot], axis: int | None) -> None:
    for out in outs[1:]:
        out.has_ndim(1)
    outs[0].has_shape((UNKNOWN,) if axis is None else with_size(data.shape, axis, UNKNOWN))


def _unique_dtype(data: Slot, outs: list[Slot]) -> None:
    for out in outs[1:]:
        out.has_dtype(dtypes.int64)
    same_dtype(data, outs[0])


def _groups(rows: Tensor) -> Tensor:
    """Number the distinct rows in lexical order, and return each row's number."""
    if rows.ndim == 1:
        return torch.unique(rows, return_inverse=True)[1]
    if not rows.numel():
        return rows.new_zeros(len(rows), dtype=torch.int64)
    # Ranks stand in for the elements, because NaN would break the comparison of rows.
    return torch.unique(_groups(rows.flatten()).reshape(len(rows), -1), dim=0, return_inverse=True)[1]


@op(
    "_npi_unique",
    dynamic=True,
    shape=_unique_shape,
    dtype=_unique_dtype,
    outputs=_unique_outputs,
    no_gradient=True,
    fresh=True,
)
def unique(
    data: Tensor,
    *,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
) -> list[Tensor]:
    """Return the distinct elements, or slices along `axis`, in ascending order.

    On request, also return where each first occurs, which of them each original is, and how often each occurs.
    """
    data, axis = (data.flatten(), 0) if axis is None else (data, axis)
    inverse = _groups(data.movedim(axis, 0))
    counts, order = inverse.bincount(), torch.arange(len(inverse), device=data.device)
    first = torch.empty_like(counts).scatter_reduce_(0, inverse, order, "amin", include_self=False)
    extras = zip((first, inverse, counts), (return_index, return_inverse, return_counts), strict=True)
    return [data.index_select(axis, first), *(extra for extra, wanted in extras if wanted)]


def _diff_shape(a: Slot, out: Slot, n: int, axis: int) -> None:
    if n < 0:
        raise ArgumentError(f"n must not be negative, but is {n}.")
    out.has_shape(with_size(a.shape, axis, max(a.shape[normalize_axis(axis, a.ndim)] - n, 0)))


@op("_npi_diff", shape=_diff_shape)
def diff(a: Tensor, *, n: int = 1, axis: int = -1) -> Tensor:
    """Return the differences of neighbours along `axis`, taken `n` times."""
    return a.diff(min(n, a.shape[axis]), axis)


derive_gradient(diff, "a")


def _ediff1d_shape(inputs: list[Slot], out: Slot, to_begin_scalar: float | None, to_end_scalar: float | None) -> None:
    out.has_ndim(1)
    size, *ends = (math.prod(slot.shape) for slot in inputs)
    out.has_shape((max(size - 1, 0) + sum(ends) + (to_begin_scalar is not None) + (to_end_scalar is not None),))


@op(
    "_npi_ediff1d",
    shape=_ediff1d_shape,
    uses={
        "input2": lambda to_begin_arr_given, to_end_arr_given: to_begin_arr_given or to_end_arr_given,
        "input3": lambda to_begin_arr_given, to_end_arr_given: to_begin_arr_given and to_end_arr_given,
    },
    fresh=True,
)
def ediff1d(
    input1: Tensor,
    input2: Tensor | None = None,
    input3: Tensor | None = None,
    *,
    to_begin_arr_given: bool = False,
    to_end_arr_given: bool = False,
    to_begin_scalar: float | None = None,
    to_end_scalar: float | None = None,
) -> Tensor:
    """Return the differences of neighbours in the flattened `input1`, between a given beginning and end."""
    begin, end = (input2, input3) if to_begin_arr_given else (None, input2)
    parts = to_begin_scalar, begin, input1.flatten().diff(), end, to_end_scalar
    present = [part for part in parts if part is not None]
    return torch.cat([part.flatten() if isinstance(part, Tensor) else input1.new_tensor([part]) for part in present])


derive_gradient(ediff1d, "input1", "input2", "input3")


def _polyval_shape(p: Slot, x: Slot, out: Slot) -> None:
    same_shape(x, out)
    p.has_ndim(1)


@op("_npi_polyval", shape=_polyval_shape, dtype=promoted_dtype, widen="always", fresh=True)
def polyval(p: Tensor, x: Tensor) -> Tensor:
    """Evaluate at `x` the polynomial whose coefficients are `p`, from the highest power down."""
    wide = torch.promote_types(p.dtype, x.dtype)
    value, x = torch.zeros_like(x, dtype=wide), x.to(wide)
    for coefficient in p.to(wide):
        value = value * x + coefficient
    return value


derive_gradient(polyval, "p", "x")
