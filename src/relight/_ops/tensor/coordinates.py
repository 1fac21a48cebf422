"""The contributed operators that write by index, or make indices."""

import torch
from torch import Tensor

from relight._core.ops.operator import op
from relight._core.ops.value import Value
from relight._core.types.shapes import Shape, normalize_axis
from relight._core.types.specs import Slot, Spec, same_dtype, same_shape
from relight._ops.internal.casts import gives_int64
from relight._ops.nn.common import check_min_ndim
from relight._ops.tensor.lookup import (
    destination,
    gradient_of_overwritten,
    gradient_of_written,
    overwrite_rows,
    positions,
    rows_at,
)


def _index_copy_shape(old_tensor: Slot, index_vector: Slot, new_tensor: Slot, out: Slot) -> None:
    same_shape(old_tensor, out)
    index_vector.has_ndim(1)
    check_min_ndim(old_tensor, 1)
    new_tensor.has_shape(index_vector.shape + old_tensor.shape[1:])


@op(
    "_contrib_index_copy",
    shape=_index_copy_shape,
    dtype=lambda old_tensor, new_tensor, out: same_dtype(old_tensor, new_tensor, out),
    no_gradient=["index_vector"],
    exact_dtypes=True,
)
def index_copy(old_tensor: Tensor, index_vector: Tensor, new_tensor: Tensor, *, into: Tensor | None = None) -> Tensor:
    """Return `old_tensor` with row `index_vector[i]` replaced by `new_tensor[i]`. The last of repeats stays."""
    rows = positions(index_vector, old_tensor.shape[0], "raise")
    return overwrite_rows(destination(old_tensor, into), new_tensor, rows, 1)


@index_copy.gradient("old_tensor")
def _(grad: Value, index_vector: Value, new_tensor: Spec) -> Value:
    return gradient_of_overwritten(grad, new_tensor, rows_at(index_vector, sizes=grad.shape[:1]), 1)


@index_copy.gradient("new_tensor")
def _(grad: Value, index_vector: Value, new_tensor: Spec) -> Value:
    return gradient_of_written(grad, new_tensor, rows_at(index_vector, sizes=grad.shape[:1]), 1)


def _chosen_axes(axes: Shape | None, ndim: int) -> list[int]:
    return [normalize_axis(axis, ndim) for axis in (range(ndim) if axes is None else axes)]


@op(
    "_contrib_index_array",
    shape=lambda data, out, axes: out.has_shape((*data.shape, len(_chosen_axes(axes, data.ndim)))),
    dtype=gives_int64,
    no_gradient=True,
    fresh=True,
)
def index_array(data: Tensor, *, axes: Shape | None = None, result: Spec) -> Tensor:
    """Return each element's own position along `axes`, or along all axes, on a new last axis."""
    counts = [torch.arange(size, device=data.device) for size in data.shape]
    grids = torch.meshgrid(counts, indexing="ij") if counts else ()
    columns = [grids[axis] for axis in _chosen_axes(axes, data.ndim)]
    return torch.stack(columns, -1) if columns else data.new_empty(result.shape, dtype=torch.int64)
