"""Optimizer steps. Each works in float32, and returns the new weight followed by the new state."""

from relight._core.dtypes import float32
from relight._core.value import Value
from relight._ops.plumbing import in_dtype
from relight._ops.unary import rsqrt, square
from singa._formulas.elementwise import scaled


def _decayed(weight: Value, grad: Value, weight_decay: float) -> tuple[Value, Value]:
    weight, grad = in_dtype(weight, float32), in_dtype(grad, float32)
    return weight, grad + weight_decay * weight if weight_decay else grad


def sgd(
    weight: Value,
    grad: Value,
    velocity: Value | None = None,
    *,
    lr: float,
    momentum: float,
    dampening: float,
    weight_decay: float,
    nesterov: bool,
) -> list[Value]:
    """Descend, with or without momentum."""
    weight, grad = _decayed(weight, grad, weight_decay)
    if velocity is None:
        return [weight - lr * grad]
    velocity = momentum * velocity + scaled(grad, 1 - dampening)
    return [weight - lr * (grad + momentum * velocity if nesterov else velocity), velocity]


def by_root_of_squares(
    weight: Value,
    grad: Value,
    squares: Value,
    *,
    lr: float,
    epsilon: float,
    weight_decay: float,
    rho: float | None = None,
) -> list[Value]:
    """Divide the gradient by the root of its squares' sum or, given `rho`, of their moving average."""
    weight, grad = _decayed(weight, grad, weight_decay)
    squares = squares + square(grad) if rho is None else rho * squares + (1 - rho) * square(grad)
    return [weight - lr * grad * rsqrt(squares + epsilon), squares]
