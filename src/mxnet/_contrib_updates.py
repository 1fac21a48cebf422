"""The optimizer steps of `nd.contrib` and `sym.contrib`, which arrange their arguments for private operators."""

import itertools
from collections.abc import Sequence
from typing import Any

from mxnet._arithmetic import Arithmetic
from relight._engine import Array

_Arrays = Sequence[Any]
_Numbers = Sequence[float]


def adamw_update(
    weight: Any,
    grad: Any,
    mean: Any,
    var: Any,
    rescale_grad: Any,
    lr: float,
    eta: float,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    wd: float = 0,
    clip_gradient: float = -1,
    out: Any = None,
    name: str | None = None,
    **kwargs: Any,
) -> Any:
    """Update Adam's moments and return `weight - eta * (lr * mean / (sqrt(var) + epsilon) + wd * weight)`.

    `rescale_grad` is a number or an array of one. If it is 0, infinite or NaN, nothing changes.
    """
    kwargs.update(lr=lr, eta=eta, beta1=beta1, beta2=beta2, epsilon=epsilon, wd=wd, clip_gradient=clip_gradient)
    return _call("_adamw_update", [weight, grad, mean, var, _scale(rescale_grad, weight)], out, name=name, **kwargs)


def mp_adamw_update(
    weight: Any,
    grad: Any,
    mean: Any,
    var: Any,
    weight32: Any,
    rescale_grad: Any,
    lr: float,
    eta: float,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    wd: float = 0,
    clip_gradient: float = -1,
    out: Any = None,
    name: str | None = None,
    **kwargs: Any,
) -> Any:
    """Apply `adamw_update` to a float32 copy of the weight."""
    kwargs.update(lr=lr, eta=eta, beta1=beta1, beta2=beta2, epsilon=epsilon, wd=wd, clip_gradient=clip_gradient)
    inputs = [weight, grad, mean, var, weight32, _scale(rescale_grad, weight)]
    return _call("_mp_adamw_update", inputs, out, name=name, **kwargs)


def multi_adamw_update(
    weights: _Arrays,
    grads: _Arrays,
    mean: _Arrays,
    var: _Arrays,
    rescale_grad: Any,
    lrs: _Numbers,
    wds: _Numbers,
    etas: _Numbers,
    out: Any = None,
    name: str | None = None,
    size: int = 0,
    **kwargs: Any,
) -> Any:
    """Apply `adamw_update` to many weights."""
    kwargs.update(lrs=lrs, wds=wds, etas=etas, num_weights=size or len(weights), name=name)
    inputs = [*_interleaved(weights, grads, mean, var), _scale(rescale_grad, weights[0])]
    return _call("_multi_adamw_update", inputs, out, **kwargs)


def multi_mp_adamw_update(
    weights: _Arrays,
    grads: _Arrays,
    mean: _Arrays,
    var: _Arrays,
    weights32: _Arrays,
    rescale_grad: Any,
    lrs: _Numbers,
    wds: _Numbers,
    etas: _Numbers,
    out: Any = None,
    name: str | None = None,
    size: int = 0,
    **kwargs: Any,
) -> Any:
    """Apply `mp_adamw_update` to many weights."""
    kwargs.update(lrs=lrs, wds=wds, etas=etas, num_weights=size or len(weights), name=name)
    inputs = [*_interleaved(weights, grads, mean, var, weights32), _scale(rescale_grad, weights[0])]
    return _call("_multi_mp_adamw_update", inputs, out, **kwargs)


def multi_lamb_update(
    weights: _Arrays,
    grads: _Arrays,
    mean: _Arrays,
    var: _Arrays,
    step_count: Sequence[int],
    lrs: _Numbers,
    wds: _Numbers,
    out: Any = None,
    num_tensors: int = 0,
    **kwargs: Any,
) -> Any:
    """Apply both phases of LAMB to many weights."""
    kwargs.update(step_count=step_count, learning_rates=lrs, wds=wds, num_tensors=num_tensors or len(weights))
    return _call("_multi_lamb_update", _interleaved(weights, grads, mean, var), out, **kwargs)


def multi_mp_lamb_update(
    weights: _Arrays,
    grads: _Arrays,
    mean: _Arrays,
    var: _Arrays,
    weights32: _Arrays,
    step_count: Sequence[int],
    lrs: _Numbers,
    wds: _Numbers,
    out: Any = None,
    num_tensors: int = 0,
    **kwargs: Any,
) -> Any:
    """Apply `multi_lamb_update` to float32 copies of the weights."""
    kwargs.update(step_count=step_count, learning_rates=lrs, wds=wds, num_tensors=num_tensors or len(weights))
    return _call("_multi_mp_lamb_update", _interleaved(weights, grads, mean, var, weights32), out, **kwargs)


def _interleaved(*columns: _Arrays) -> list[Any]:
    lengths = [len(column) for column in columns]
    if len(set(lengths)) > 1 or not lengths[0]:
        raise ValueError(f"there must be weights, and as many gradients and states, but the lists have {lengths}.")
    return list(itertools.chain.from_iterable(zip(*columns, strict=True)))


def _scale(value: Any, weight: Any) -> Any:
    """Return a number as an array, or a symbol, that can go with the weight."""
    is_array = isinstance(weight.handle, Array)
    if not isinstance(value, Arithmetic):
        ctx = {"ctx": weight.context} if is_array else {}
        value = weight._apply("_full", shape=(1,), value=value, dtype="float32", **ctx)
    return value.as_in_context(weight.context) if is_array else value


def _call(op_name: str, inputs: _Arrays, out: Any, **attrs: Any) -> Any:
    return inputs[0]._apply(op_name, *inputs, **attrs, **({} if out is None else {"out": out}))
