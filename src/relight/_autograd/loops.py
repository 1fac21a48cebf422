"""What a loop does with arrays between its steps. Each gradient costs one pass over the data, whatever the length."""

import math
from collections.abc import Sequence

from relight._autograd.tape import record_function
from relight._core.runtime import dispatch
from relight._core.runtime.array import Array
from relight._core.state.modes import switched
from relight._core.types.errors import ShapeError
from relight._graph.control import row_shape
from relight._ops.tensor.joining import concat, stack


def rows_of(array: Array, count: int | None = None) -> list[Array]:
    """Return a view of each slice along the first axis, or of only the first `count`."""
    shape, length = row_shape(array.shape), array.shape[0]
    rows = [array.view(shape, step * math.prod(shape)) for step in range(length if count is None else count)]
    if dispatch.is_recorded([array]):
        record_function([array], rows, lambda grads: [_stack(grads, length)])
    return rows


def stacked(steps: Sequence[Sequence[Array]], length: int) -> list[Array]:
    """Stack the first output of every step, then the second, and so on. Zeros fill each stack up to `length`."""
    first = [array.spec.as_facts()._replace(stype=None) for array in steps[0]]
    for number, outputs in enumerate(steps):
        if len(outputs) != len(first):
            raise ShapeError(f"step {number} of the loop has {len(outputs)} outputs, but step 0 has {len(first)}.")
        for at, (array, facts) in enumerate(zip(outputs, first, strict=True)):
            if (array.shape, array.dtype) != (facts.shape, facts.dtype):
                raise ShapeError(f"output {at} is {facts} in step 0, but {array.spec.as_facts()} in step {number}.")
    return [_stack(column, length) for column in zip(*steps, strict=True)]


def is_true(condition: Array) -> bool:
    """Return whether the one element of a condition is not zero."""
    if condition.spec.size != 1:
        raise ShapeError(f"a condition must have one element, but this one has shape {condition.shape}.")
    condition.settle()
    return bool(condition.tensor if condition.spec.stype == "default" else condition.tensor.to_dense())


def _stack(rows: Sequence[Array], length: int) -> Array:
    count = len(rows)
    with switched(recording=False):
        whole: Array = stack(*rows)
        if count < length:
            whole = concat(whole, Array.zeros(whole.spec._replace(shape=(length - count, *whole.shape[1:]))), dim=0)
    if dispatch.is_recorded(rows):  # The operator's own gradient is a split, which has a limit on its outputs.
        record_function(rows, [whole], lambda grads: rows_of(grads[0], count))
    return whole
