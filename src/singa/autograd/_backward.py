"""The walk back through recorded operators."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from relight._engine import Array, MXNetError
from relight._engine.operators import add, copy
from singa._checks import require
from singa._tracing import current
from singa.autograd._operator import Operator, fitted
from singa.singa_wrap import Tensor as Raw
from singa.singa_wrap._tensor import engine_mode
from singa.tensor import Tensor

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
            raise MXNetError(f"the operator {source.name} was called twice. Make a new one for each call.")
    return [(source, source.y_id2idx[tensor_id]) for source, tensor_id, _, _ in step.src]


def steps_to(last: Operator) -> list[Operator]:
    """Return the operators through which a gradient flows from `last` to a parameter, the latest first."""
    found = {last} if last._reaches_parameter else set()
    frontier = list(found)
    while frontier:
        for source, _ in sources_of(frontier.pop()):
            if source._reaches_parameter and source not in found:
                found.add(source)
                frontier.append(source)
    return sorted(found, key=lambda step: step._time, reverse=True)


def backward(y: Tensor, dy: Tensor | float | None = None) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield each tensor that stores a gradient, with the gradient of `y`, which has one element.

    All gradients are complete before the first is yielded, so parameters may be updated in the loop.
    """
    require(isinstance(y, Tensor), f"backward starts from a Tensor, not from a {type(y).__name__}.")
    require(y.size() == 1, f"backward starts from a single number, not from shape {y.shape}.")
    current.observer.object("calls autograd.backward")
    start = output_of(y)
    seed = fitted(1.0 if dy is None else dy, y.data._array.spec, "dy")
    # The operator that comes last gets a number as a number. Any other `dy` is copied, since it may be overwritten.
    totals: dict[Output, Any] = {start: _copy(seed) if isinstance(dy, Tensor | Raw) else float(1 if dy is None else dy)}
    parameters: dict[Output, Tensor] = {}
    gradients = {start: _copy(seed)} if y.stores_grad else {}
    for step in steps_to(y.creator):
        outputs = [(step, index) for index in range(len(step._output_specs))]
        gradients.update({each: _copy(totals[each]) for each in outputs if each in parameters})
        heads = [totals.pop(each, None) for each in outputs]
        if any(head is not None for head in heads):
            for (source, tensor_id, parameter, _), gradient in zip(step.src, step._pull(heads), strict=True):
                if gradient is not None:
                    output = source, source.y_id2idx[tensor_id]
                    with engine_mode():
                        totals[output] = add(totals[output], gradient) if output in totals else gradient
                    if parameter is not None:
                        parameters[output] = parameter
    if y.stores_grad:
        parameters = {start: y, **parameters}
    for output, parameter in parameters.items():
        gradient = gradients.pop(output, None) or totals.pop(output)
        yield parameter, Tensor(data=Raw._of(gradient), name=output[0].grad_name(output[1]))


def _copy(array: Array) -> Array:
    with engine_mode():
        return copy(array)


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
