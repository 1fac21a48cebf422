"""Operators that sum, check, scale or clear many arrays at once. On a GPU each takes a few calls for each dtype."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from relight._core.ops.operator import op
from relight._core.types import dtypes
from relight._core.types.errors import ArgumentError
from relight._core.types.specs import Slot, same_dtype, same_shape
from relight._ops.optim.formulas import Updates
from relight._ops.optim.tensor_lists import by_dtype, clone_all, sums_of_squares
from relight._ops.optim.update_op import one_number

_SUMMARY = {"dtype": lambda out: out.has_dtype(dtypes.float32), "no_gradient": True}


@op("multi_sum_sq", shape=lambda data, out: out.has_shape((len(data),)), counted_by="num_arrays", **_SUMMARY)
def multi_sum_sq(*data: Tensor) -> Tensor:
    """Return the sum of each array's squares, in float32."""
    return sums_of_squares(data).float()


def _one_result(out: Slot) -> None:
    out.has_shape((1,))


@op("multi_all_finite", shape=_one_result, counted_by="num_arrays", exact_dtypes=True, **_SUMMARY)
def multi_all_finite(*data: Tensor, init_output: bool = True, into: Tensor | None = None) -> Tensor:
    """Return 1 if no array holds an infinity or a NaN, and otherwise 0. Without `init_output`, a 0 in `out` stays."""
    # The extremes show every infinity and NaN, and finding them is ten times quicker than testing each element.
    floats = [array for array in data if array.numel() and array.is_floating_point()]
    if len(floats) > 1 and floats[0].is_cuda:
        groups = [[floats[at] for at in positions] for positions in by_dtype(floats).values()]
        # Stacking mixed dtypes would copy each tensor by itself.
        extremes = [torch.stack(torch._foreach_norm(group, math.inf)).max() for group in groups]
    else:
        extremes = [each for array in floats for each in array.aminmax()]
    finite = torch.stack([data[0].new_zeros((), dtype=torch.float32), *extremes]).isfinite().all().reshape(1).float()
    earlier = not init_output and not any(into is array for array in data)
    return finite if into is None or not earlier else finite * into


@op("all_finite", shape=_one_result, exact_dtypes=True, **_SUMMARY)
def all_finite(data: Tensor, *, init_output: bool = True, into: Tensor | None = None) -> Tensor:
    """Do `multi_all_finite` on one array."""
    return multi_all_finite.kernel(data, init_output=init_output, into=into)


def _every_input(num_arrays: int) -> range:
    if num_arrays > 2**20:
        raise ArgumentError(f"num_arrays is {num_arrays}, which is more than a call can have.")
    return range(num_arrays)


def _reset_shape(data: list[Slot], out: Slot, num_arrays: int) -> None:
    if len(data) != num_arrays:
        raise ArgumentError(f"num_arrays is {num_arrays}, but there are {len(data)} inputs.")
    _one_result(out)


@op("reset_arrays", shape=_reset_shape, state=_every_input, **_SUMMARY)
def reset_arrays(*data: Tensor, num_arrays: int) -> Tensor:
    """Fill the arrays with zeros, in place. The output is one more zero, which lets a graph depend on the call."""
    _zero_all(data)
    return data[0].new_zeros(1, dtype=torch.float32)


def _total_dtype(data: list[Slot], out: Slot) -> None:
    out.has_dtype(dtypes.float64 if any(slot.dtype is dtypes.float64 for slot in data) else dtypes.float32)


@op("_total_of_squares", shape=_one_result, dtype=_total_dtype, no_gradient=True, internal=True)
def total_of_squares(*data: Tensor) -> Tensor:
    """Return the sum of all the arrays' squares: in float32, unless one is float64."""
    return sums_of_squares(data).sum(0, keepdim=True)


def _scale_shape(data: list[Slot], out: Slot) -> None:
    one_number(data[-1])
    _one_result(out)


@op("_scale_arrays", shape=_scale_shape, state=_every_input, internal=True, foreign_inputs=1, **_SUMMARY)
def scale_arrays(*data: Tensor, num_arrays: int) -> Tensor:
    """Multiply the arrays, in place, by the one number in the last input, which may be in main memory."""
    *arrays, factor = data
    # Half precision is widened, since a small factor would vanish in it.
    updates = Updates([arrays], {"factor": factor.reshape(()) if factor.is_cuda else factor.item()})
    updates.apply(lambda array, factor: array.mul_(factor))
    return arrays[0].new_zeros(1, dtype=torch.float32)


def _each_shape(data: list[Slot], outs: list[Slot]) -> None:
    for pair in zip(data, outs, strict=True):
        same_shape(*pair)


def _each_dtype(data: list[Slot], outs: list[Slot]) -> None:
    for pair in zip(data, outs, strict=True):
        same_dtype(*pair)


@op(
    "_multi_zeros_like",
    shape=_each_shape,
    dtype=_each_dtype,
    outputs=lambda num_arrays: [f"output{at}" for at in range(num_arrays)],
    no_gradient=True,
    exact_dtypes=True,
    fresh=True,
    internal=True,
)
def multi_zeros_like(*data: Tensor, num_arrays: int) -> list[Tensor]:
    """Return zeros in the shape and dtype of each array."""
    # On a GPU, only a call that computes many tensors allocates many.
    zeros = clone_all(data) if data[0].is_cuda else [torch.empty_like(array) for array in data]
    _zero_all(zeros)
    return zeros


def _zero_all(tensors: Sequence[Tensor]) -> None:
    for positions in by_dtype(tensors).values():
        torch._foreach_zero_([tensors[at] for at in positions])
