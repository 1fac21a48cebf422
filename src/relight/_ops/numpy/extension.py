"""What `mx.np` arrays need beyond the classic operators: masks, reshaping by codes, and checks."""

import math
from functools import partial
from typing import Literal

import torch
from torch import Tensor

from relight._core.ops.attributes import Scalar
from relight._core.ops.operator import op
from relight._core.ops.rules import filled
from relight._core.ops.value import Value
from relight._core.runtime.array import shares_memory
from relight._core.types import dtypes
from relight._core.types.errors import ArgumentError, BoundsError, ConstraintError, ShapeError
from relight._core.types.shapes import UNKNOWN, Shape
from relight._core.types.specs import Slot, Spec, same_dtype, same_shape
from relight._ops.internal.casts import (
    first_input_dtype,
    given_shape,
    gives_int64,
    reshaped,
    scalar_tensor,
    with_inferred,
)
from relight._ops.tensor.lookup import destination
from relight._ops.tensor.reshaping import check_code_count

# The sizes with a special meaning to npx.reshape.
_INFER, _COPY, _DROP, _COPY_REST, _MERGE, _SPLIT = -1, -2, -3, -4, -5, -6


def _decoded(source: Shape, codes: Shape) -> Shape:
    """Return the shape that the codes ask for. Each uses up the next axes of `source`."""
    check_code_count(codes)
    sizes: list[int] = []
    rest = source
    while codes:
        code, codes = codes[0], codes[1:]
        count = {_COPY_REST: len(rest), _MERGE: 2}.get(code, 1)
        axes, rest = rest[:count], rest[count:]
        if code >= _INFER:
            sizes.append(code)
        elif code < _SPLIT:
            raise ArgumentError(f"{code} is neither a size nor one of the codes -1 to -6.")
        elif len(axes) < count:
            raise ShapeError(f"the code {code} refers to an axis that a does not have.")
        elif code == _DROP:
            if axes != (1,):
                raise ShapeError(f"an axis of size {axes[0]} cannot be dropped.")
        elif code == _SPLIT:
            if len(codes) < 2:
                raise ArgumentError("-6 needs two sizes after it.")
            sizes += with_inferred(codes[:2], axes[0])
            codes = codes[2:]
        else:
            sizes += [math.prod(axes)] if code == _MERGE else axes
    return with_inferred(tuple(sizes), math.prod(source))


def _reshape_shape(a: Slot, out: Slot, newshape: Shape, reverse: bool) -> None:
    step = -1 if reverse else 1
    out.has_shape(_decoded(a.known_shape[::step], newshape[::step])[::step])


@op("_npx_reshape", "_npi_reshape", shape=_reshape_shape, identity_when=lambda a, out: a.shape == out.shape)
def reshape(a: Tensor, *, newshape: Shape, reverse: bool = False, order: Literal["C"] = "C", result: Spec) -> Tensor:
    """Give `a` a new shape, in which these codes may stand for sizes.

    -1 is whatever is left over, -2 copies a size, -3 drops an axis of size 1, -4 copies all remaining sizes, -5
    merges two axes, and -6 splits an axis into the two sizes after it. With `reverse`, shapes are read from the end.
    """
    return a.reshape(result.shape)


@reshape.gradient("a")
def _(grad: Value, a: Spec) -> Value:
    return reshaped(grad, a.shape)


@op(
    "_npx_nonzero",
    "_npi_nonzero",
    dynamic=True,
    shape=lambda x, out: out.has_shape((UNKNOWN, max(x.ndim, 1))),
    dtype=gives_int64,
    no_gradient=True,
    fresh=True,
)
def nonzero(x: Tensor) -> Tensor:
    """Return a row for each element that is not zero, which holds its position."""
    return torch.atleast_1d(x).nonzero()


def _masked_shape(data: Slot, mask: Slot, out: Slot, start_axis: int) -> None:
    same_shape(data, out)
    covered = data.shape[start_axis : start_axis + mask.ndim]
    if start_axis < 0 or len(covered) < mask.ndim or any(a != b for a, b in zip(covered, mask.shape, strict=True)):
        raise BoundsError(f"a mask of shape {mask.shape} does not match the axes of data from {start_axis} on.")


def _mask_key(mask: Tensor, start_axis: int) -> tuple[slice | Tensor, ...]:
    return *[slice(None)] * start_axis, mask.bool()


_assigning = partial(op, shape=_masked_shape, no_gradient=["mask"], exact_dtypes=True)


@_assigning("_npi_boolean_mask_assign_scalar", dtype=first_input_dtype)
def fill_masked(
    data: Tensor, mask: Tensor, *, value: Scalar, start_axis: int = 0, into: Tensor | None = None
) -> Tensor:
    """Return `data` with `value` wherever `mask`, which covers the axes from `start_axis` on, is set."""
    spread = mask.reshape(mask.shape + (1,) * (data.ndim - start_axis - mask.ndim))
    return destination(data, into).masked_fill_(spread.to(torch.bool, copy=True), scalar_tensor(value, data.dtype))


@_assigning("_npi_boolean_mask_assign_tensor", dtype=lambda data, value, out: same_dtype(data, value, out))
def assign_masked(
    data: Tensor, mask: Tensor, value: Tensor, *, start_axis: int = 0, into: Tensor | None = None
) -> Tensor:
    """Return `data` with `value` broadcast to what `mask`, which covers the axes from `start_axis` on, selects."""
    target = destination(data, into)
    target[_mask_key(mask, start_axis)] = value.clone() if shares_memory(value, [target]) else value
    return target


@op(
    "_backward_mask_assign",
    internal=True,
    shape=given_shape,
    dtype=first_input_dtype,
    no_gradient=["mask"],
    widen="always",
)
def _sum_masked(out_grad: Tensor, mask: Tensor, *, start_axis: int, shape: Shape) -> Tensor:
    """Sum what `mask` selects over the axes along which `shape` was broadcast to it."""
    selected = out_grad[_mask_key(mask, start_axis)]
    return selected.sum_to_size(shape[max(len(shape) - selected.ndim, 0) :]).reshape(shape)


@fill_masked.gradient("data")
@assign_masked.gradient("data")
def _(grad: Value, mask: Value, start_axis: int) -> Value:
    return fill_masked(grad, mask, value=0, start_axis=start_axis)


@assign_masked.gradient("value")
def _(grad: Value, mask: Value, value: Spec, start_axis: int) -> Value:
    return _sum_masked(grad, mask, start_axis=start_axis, shape=value.shape)


@_sum_masked.gradient("out_grad")
def _(grad: Value, out_grad: Spec, mask: Value, start_axis: int) -> Value:
    return assign_masked(filled(grad, out_grad, 0), mask, grad, start_axis=start_axis)


_verdict = partial(
    op, shape=lambda out: out.has_shape(()), dtype=lambda out: out.has_dtype(dtypes.bool_), no_gradient=True, fresh=True
)


@_verdict("_npx_constraint_check")
def constraint_check(input: Tensor, *, msg: str = "Constraint violated.") -> Tensor:
    """Return `True` if every element is true, and otherwise raise a `ValueError` that says `msg`."""
    holds = input.bool().all()
    if not holds:
        raise ConstraintError(msg)
    return holds


@_verdict("_npi_share_memory")
def share_memory(a: Tensor, b: Tensor) -> Tensor:
    """Return whether any element of `a` lies in the same memory as one of `b`."""
    start, end = max(a.data_ptr(), b.data_ptr()), min(a.data_ptr() + a.nbytes, b.data_ptr() + b.nbytes)
    return torch.tensor(a.device == b.device and start < end, device=a.device)
