"""The backward pass, and the graph of creators that programs and the export follow."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from relight._engine import Array, Record, Source, ancestry, backpropagate, filled
from singa._tracing import current
from singa.autograd._operator import Number, Operator, OperatorRecord, called_twice
from singa.autograd._tape import Variable, fitted, source_of, unshared
from singa.singa_wrap import Tensor as Raw
from singa.singa_wrap._tensor import engine_mode
from singa.tensor._tensor import Tensor, new_tensor, operand

#: An operator, and the position of one of its outputs.
Output = tuple[Operator, int]


def infer_dependency(op: Operator) -> tuple[Counter[Operator], Counter[int]]:
    """Count how often each operator that `op` depends on is read, and each tensor, by its `id`."""
    operators: Counter[Operator] = Counter()
    tensors: Counter[int] = Counter()
    frontier = [op]
    while frontier:
        for source, tensor_id, _, _ in frontier.pop().src:
            frontier += [] if source in operators else [source]
            operators[source] += 1
            tensors[tensor_id] += 1
    return operators, tensors


def output_of(tensor: Tensor) -> Output:
    """Return the output that a tensor is."""
    return tensor.creator, tensor.creator.y_id2idx.get(id(tensor), 0)


def sources_of(step: Operator) -> list[Output]:
    """Return the output that each of an operator's inputs is."""
    for source, tensor_id, _, _ in step.src:
        if source._time >= step._time or tensor_id not in source.y_id2idx:
            raise called_twice(source)
    return [(source, source.y_id2idx[tensor_id]) for source, tensor_id, _, _ in step.src]


def backward(y: Tensor, dy: Tensor | float | None = None) -> Iterator[tuple[Tensor, Tensor]]:
    """Compute the gradients of a loss that was computed while `autograd.training` was true.

    Args:
        y: The loss, a tensor of one element.
        dy: A factor for all the gradients. The default is 1.

    Returns:
        An iterator of `(parameter, gradient)` pairs, for the tensors with `stores_grad` that `y` depends on. All
        gradients are complete before the first is yielded, so parameters may be updated in the loop.

    Example:
        >>> import numpy as np
        >>> from singa import autograd, tensor
        >>> autograd.training = True
        >>> w = tensor.Tensor(data=np.array([3], np.float32), stores_grad=True)
        >>> [tensor.to_numpy(grad).tolist() for _, grad in autograd.backward(autograd.mul(w, w))]
        [[6.0]]
    """
    if not isinstance(y, Tensor):
        raise AssertionError(f"backward starts from a Tensor, not from a {type(y).__name__}.")
    if y.size() != 1:
        raise AssertionError(f"backward starts from a single number, not from shape {y.shape}.")
    current.observer.object("calls autograd.backward")
    with engine_mode(training=True):
        seed = _seed(y.data._array, 1.0 if dy is None else operand(dy))
        start = source_of(y)
        totals = _totals(start, seed) if start else {}
        arrays = unshared([total or Array.zeros(each.outputs[0]) for each, total in totals.items()], [seed])
    for variable, array in zip(totals, arrays, strict=True):
        if (parameter := variable.tensor()) is not None and array:
            yield parameter, new_tensor(Raw._of(array), f"{parameter._first_name}_g", True, None, None)


def _seed(y: Array, dy: Raw | float) -> Array:
    if isinstance(dy, Raw):
        return fitted(dy, y.spec, "dy")
    number = float(dy)
    seed = Number(filled(y, y.spec, number if y.dtype.is_float else int(number)).tensor, y.spec)
    seed.number = number
    return seed


def _totals(start: Source, seed: Array) -> dict[Variable, Array | None]:
    """Return the gradient of each variable that has one, those that were read last first. `None` is zero."""
    steps = ancestry([start])
    found: dict[Any, Any] = backpropagate(steps, [(start, seed)])
    if not all(found.values()):
        reached = _reached(steps, start)
        found = {variable: total for variable, total in found.items() if (variable, 0) in reached}
    order = [start[0]] + [parent for step in steps for parent, _ in step.parents]
    return {variable: found[variable] for variable in order if variable in found}  # type: ignore[misc]


def _reached(steps: Sequence[Record], start: Source) -> set[Source]:
    """Return what has a gradient. To the walk, one of zero and none at all are alike; to weight decay they are not."""
    reached = {start}
    for step in steps:
        outputs = [(step, index) in reached for index in range(len(step.outputs))]
        if any(outputs):
            reached.update(step.reached_parents(outputs) if isinstance(step, OperatorRecord) else step.parents)
    return reached


class _ByParameter(dict[Any, Tensor]):
    """Keyed by `id(parameter)`, as in SINGA 5, but also found by the parameter itself, as in 2020."""

    def __missing__(self, key: Any) -> Tensor:
        if not isinstance(key, Tensor):
            raise KeyError(key)
        return self[id(key)]

    def __contains__(self, key: object) -> bool:
        return super().__contains__(id(key) if isinstance(key, Tensor) else key)

    def get(self, key: Any, default: Any = None) -> Any:
        return super().get(id(key) if isinstance(key, Tensor) else key, default)


def gradients(y: Tensor, dy: Tensor | float | None = None) -> dict[Any, Tensor]:
    """Return the gradient of `y` for each tensor that stores one, to be looked up by the tensor or by its `id`."""
    return _ByParameter((id(parameter), gradient) for parameter, gradient in backward(y, dy))
