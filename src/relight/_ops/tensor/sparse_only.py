"""Operators that exist for the sake of sparse arrays. Their plain kernels say what they mean for dense ones."""

import torch
from torch import Tensor

from relight._core.ops import registry
from relight._core.ops.operator import Op, op
from relight._core.ops.value import Value
from relight._core.types.shapes import Shape, normalize_axis
from relight._core.types.specs import Slot, same_shape
from relight._ops.internal.casts import first_input_dtype, gives_int64, reshaped
from relight._ops.internal.elementwise_gradients import scaled, scaled_rows
from relight._ops.tensor.lookup import positions
from relight._ops.tensor.reductions import kept_shape, reduced_axes, total


def _on_stored_only(name: str, ordinary: str) -> Op:
    base = registry.get(ordinary)
    doc = f"{base.doc} What a sparse first operand does not store stays zero."
    defined = Op(name, base.kernel, doc=doc, dtype=base.dtype, elementwise=True)
    defined.rules += base.rules
    return defined


scatter_plus_scalar = _on_stored_only("_scatter_plus_scalar", "_plus_scalar")
scatter_minus_scalar = _on_stored_only("_scatter_minus_scalar", "_minus_scalar")
scatter_div = _on_stored_only("_scatter_elemwise_div", "elemwise_div")


@op("_square_sum", shape=total.shape, widen="always", fresh=True)
def square_sum(data: Tensor, *, axis: Shape | None = None, keepdims: bool = False, exclude: bool = False) -> Tensor:
    """Return the sum of squares over `axis`, or with `exclude` over the other axes."""
    return total.kernel(data.square(), axis=axis, keepdims=keepdims, exclude=exclude)


@square_sum.gradient("data")
def _(grad: Value, data: Value, axis: Shape | None, exclude: bool) -> Value:
    axes = reduced_axes(data.ndim, axis, exclude)
    factor = reshaped(2 * grad, kept_shape(data.shape, axes))
    # Only the rows whose sums were used get a gradient, and so only those get a lazy update.
    is_by_row = 0 not in axes and factor.spec.stype == data.spec.stype == "row_sparse"
    return (scaled_rows if is_by_row else scaled)(data, factor)


def _retain_shape(data: Slot, out: Slot) -> None:
    same_shape(data, out)
    normalize_axis(0, data.ndim)


def retained_rows(indices: Tensor, count: int) -> Tensor:
    """Return the rows that `indices` names, in ascending order and each once."""
    return positions(indices, count, "raise").unique()


def _retain(data: Tensor, indices: Tensor) -> Tensor:
    """Keep the rows at `indices`, and make the others zero."""
    rows = retained_rows(indices, len(data))
    return torch.zeros_like(data).index_copy_(0, rows, data.index_select(0, rows))


# The second is the first with a row_sparse result whatever the input, as the gradient has.
retain, retain_as_sparse = (
    Op(name, _retain, internal=internal, shape=_retain_shape, dtype=first_input_dtype, no_gradient=["indices"])
    for name, internal in [("_sparse_retain", False), ("_backward_sparse_retain", True)]
)


@retain.gradient("data")
@retain_as_sparse.gradient("data")
def _(grad: Value, indices: Value) -> Value:
    return retain_as_sparse(grad, indices)


def _getnnz_shape(data: Slot, out: Slot, axis: int | None) -> None:
    data.has_ndim(2)
    out.has_shape((1 if axis is None else data.shape[1 - normalize_axis(axis, 2)],))


@op("_contrib_getnnz", shape=_getnnz_shape, dtype=gives_int64, no_gradient=True, fresh=True)
def getnnz(data: Tensor, *, axis: int | None = None) -> Tensor:
    """Count the values that a csr matrix stores, in all or along `axis`. Any other matrix counts its non-zeros."""
    return data.count_nonzero(axis).reshape(-1)


@op("_contrib_quadratic", elementwise=True, widen="always", fresh=True)
def quadratic(data: Tensor, *, a: float = 0.0, b: float = 0.0, c: float = 0.0) -> Tensor:
    """Return `a * data ** 2 + b * data + c`."""
    data = data if data.is_floating_point() else data.double()
    return data * (a * data + b) + c


quadratic.gradient("data")(lambda grad, data, a, b: grad * (2 * a * data + b))
