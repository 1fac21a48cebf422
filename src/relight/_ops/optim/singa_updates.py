"""The optimizer steps in which SINGA differs from MXNet."""

from torch import Tensor

from relight._ops.optim.adaptive_updates import adagrad_update, penalized
from relight._ops.optim.update_op import step


@step("_singa_momentum_update", internal=True)
def momentum_update(
    weight: Tensor,
    grad: Tensor,
    velocity: Tensor,
    *,
    lr: float,
    momentum: float,
    dampening: float,
    wd: float,
    nesterov: bool,
) -> None:
    """Take a momentum step whose velocity is a sum of gradients, and so holds no learning rate."""
    grad = penalized(weight, grad, wd, 1, -1)
    velocity.mul_(momentum).add_(grad, alpha=1 - dampening)
    weight.sub_(grad.add_(velocity, alpha=momentum) if nesterov else velocity, alpha=lr)


@step("_singa_adagrad_update", internal=True)
def penalized_adagrad_update(
    weight: Tensor, grad: Tensor, history: Tensor, *, lr: float, epsilon: float, wd: float
) -> None:
    """Take AdaGrad's step, with the decay added to the gradient."""
    adagrad_update.formula(weight, penalized(weight, grad, wd, 1, -1), history, lr=lr, epsilon=epsilon)
