"""Operators whose outputs' shapes depend on their inputs' values."""

from torch import Tensor

from relight._core.ops.operator import op
from relight._core.ops.value import Value
from relight._core.types.shapes import UNKNOWN, normalize_axis, with_size
from relight._core.types.specs import Slot, Spec
from relight._ops.internal.casts import first_input_dtype


def _masked_shape(whole: Slot, index: Slot, part: Slot, axis: int) -> None:
    index.has_ndim(1)
    part.has_shape(with_size(whole.shape, axis, UNKNOWN))
    index.has_shape((whole.shape[normalize_axis(axis, whole.ndim)],))


@op(
    "_contrib_boolean_mask",
    "_npi_boolean_mask",
    dynamic=True,
    shape=lambda data, index, out, axis: _masked_shape(data, index, out, axis),
    dtype=first_input_dtype,
    no_gradient=["index"],
    fresh=True,
)
def boolean_mask(data: Tensor, index: Tensor, *, axis: int = 0) -> Tensor:
    """Keep the slices of `data` along `axis` at which the vector `index` is not zero."""
    return data.index_select(axis, index.nonzero()[:, 0])


@op(
    "_backward_contrib_boolean_mask",
    internal=True,
    shape=lambda data, index, out, axis: out.has_shape(with_size(data.shape, axis, index.shape[0])),
    dtype=first_input_dtype,
    no_gradient=["index"],
    fresh=True,
)
def unmask(data: Tensor, index: Tensor, *, axis: int, result: Spec) -> Tensor:
    """Put the slices of `data` where `index` is not zero, among zeros."""
    return data.new_zeros(result.shape).index_copy_(axis, index.nonzero()[:, 0], data)


@boolean_mask.gradient("data")
def _(grad: Value, index: Value, axis: int) -> Value:
    return unmask(grad, index, axis=axis)


@unmask.gradient("data")
def _(grad: Value, index: Value, axis: int) -> Value:
    return boolean_mask(grad, index, axis=axis)
