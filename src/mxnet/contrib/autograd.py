"""The first autograd API, in which one switch stands for both recording and training."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from mxnet import autograd as _autograd
from mxnet.autograd import mark_variables as mark_variables
from mxnet.ndarray import NDArray, zeros_like

_Positions = int | Sequence[int] | None


def set_is_training(is_train: bool) -> bool:
    """Turn recording and training on or off together, and return whether training was on."""
    _autograd.set_recording(is_train)
    return _autograd.set_training(is_train)


class TrainingStateScope(_autograd._RecordingStateScope):
    """Sets recording and training together for the length of a `with` block."""

    def __init__(self, enter_state: bool) -> None:
        super().__init__(bool(enter_state), bool(enter_state))


def train_section() -> TrainingStateScope:
    """Return a scope that is recorded, and in which layers behave as in training."""
    return TrainingStateScope(True)


def test_section() -> TrainingStateScope:
    """Return a scope that is not recorded, and in which layers behave as in prediction."""
    return TrainingStateScope(False)


test_section.__test__ = False  # type: ignore[attr-defined]  # Test runners would collect it from a star import.


def backward(
    outputs: Sequence[NDArray], out_grads: Sequence[NDArray | None] | None = None, retain_graph: bool = False
) -> None:
    """Compute the gradient of the outputs for every marked variable that they were recorded from."""
    _autograd.backward(outputs, out_grads, retain_graph)


def compute_gradient(outputs: Sequence[NDArray]) -> None:
    """An older name for `backward`."""
    backward(outputs)


def grad_and_loss(func: Callable[..., Any], argnum: _Positions = None) -> Callable[..., tuple[list[NDArray], Any]]:
    """Return a function that gives the gradients of `func` and its result. `argnum` picks some of the arguments."""

    @functools.wraps(func)
    def differentiated(*args: Any) -> tuple[list[NDArray], Any]:
        positions = range(len(args)) if argnum is None else argnum if isinstance(argnum, Sequence) else [argnum]
        variables = [args[position] for position in positions]
        if wrong_types := [type(each).__name__ for each in variables if not isinstance(each, NDArray)]:
            raise AssertionError(
                f"only NDArrays have gradients, but got {wrong_types[0]}; pick the others with argnum."
            )
        with test_section():
            buffers = {variable.handle: zeros_like(variable) for variable in variables}  # One may be passed twice.
        grads = [buffers[variable.handle] for variable in variables]
        mark_variables(variables, grads)
        with train_section():
            result = func(*args)
        backward(result)
        return grads, result

    return differentiated


def grad(func: Callable[..., Any], argnum: _Positions = None) -> Callable[..., list[NDArray]]:
    """Return a function that gives the gradients of `func`. `argnum` picks some of the arguments."""
    both = grad_and_loss(func, argnum)
    return functools.wraps(func)(lambda *args: both(*args)[0])
