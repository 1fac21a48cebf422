"""Activation functions. The common ones have a backward operator of their own, which is twice as fast."""

import math
from collections.abc import Callable
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import functional

from relight._core.ops.operator import op
from relight._core.ops.value import Value
from relight._core.types.errors import ShapeError
from relight._core.types.shapes import Shape
from relight._core.types.specs import Slot, same_shape
from relight._ops.elementwise.unary import absolute, clip, exp, logical_not, unary
from relight._ops.internal.casts import reshaped, sum_to

_aten = torch.ops.aten
_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def _direct(overload: Any) -> Callable[..., Tensor]:
    """Skip the Python method around an ATen operator, which is a quarter of a small call's time."""
    return getattr(overload, "_op", overload)


_threshold_backward = _direct(_aten.threshold_backward.default)
_sigmoid_backward, _tanh_backward = _direct(_aten.sigmoid_backward.default), _direct(_aten.tanh_backward.default)


@op("_backward_relu", internal=True, fusible=True, no_gradient=["activated"])
def relu_backward(out_grad: Tensor, activated: Tensor, *, into: Tensor | None = None) -> Tensor:
    """Return `out_grad` where `activated` is positive."""
    if into is None:
        return _threshold_backward(out_grad, activated, 0)
    return _aten.threshold_backward.grad_input(out_grad, activated, 0, grad_input=into)


@op("_backward_sigmoid", internal=True, fusible=True, fresh=True)
def sigmoid_backward(out_grad: Tensor, activated: Tensor) -> Tensor:
    """Return `out_grad * activated * (1 - activated)`."""
    return _sigmoid_backward(out_grad, activated)


@op("_backward_tanh", internal=True, fusible=True, fresh=True)
def tanh_backward(out_grad: Tensor, activated: Tensor) -> Tensor:
    """Return `out_grad * (1 - activated ** 2)`."""
    return _tanh_backward(out_grad, activated)


@op("_backward_gelu", internal=True, fusible=True, fresh=True)
def gelu_backward(out_grad: Tensor, data: Tensor) -> Tensor:
    """Return `out_grad` times the slope of GELU at `data`."""
    return _aten.gelu_backward.default(out_grad, data)


relu_backward.gradient("out_grad")(lambda grad, activated: relu_backward(grad, activated))
sigmoid_backward.gradient("out_grad")(lambda grad, activated: sigmoid_backward(grad, activated))
sigmoid_backward.gradient("activated")(lambda grad, out_grad, activated: grad * out_grad * (1 - 2 * activated))
tanh_backward.gradient("out_grad")(lambda grad, activated: tanh_backward(grad, activated))
tanh_backward.gradient("activated")(lambda grad, out_grad, activated: grad * out_grad * (-2 * activated))
gelu_backward.gradient("out_grad")(lambda grad, data: gelu_backward(grad, data))


@gelu_backward.gradient("data")
def _(grad: Value, out_grad: Value, data: Value) -> Value:
    density = exp(-0.5 * data * data) / math.sqrt(2 * math.pi)
    return grad * out_grad * density * (2 - data * data)


def _relu(data: Tensor, out: Tensor | None = None) -> Tensor:
    return torch.clamp_min(data, 0, out=out)


def _softsign(data: Tensor) -> Tensor:
    return data / (1 + data.abs())


def _softsign_rule(grad: Value, data: Value) -> Value:
    denominator = 1 + absolute(data)
    return grad / denominator / denominator


@op("relu", elementwise=True)
def relu(data: Tensor, *, into: Tensor | None = None) -> Tensor:
    """Return `max(data, 0)`. NaN stays NaN."""
    return _relu(data, into)


relu.gradient("data")(lambda grad, out: relu_backward(grad, out))
relu.respelled("_npx_relu")
sigmoid = unary("sigmoid", torch.sigmoid, "1 / (1 + exp(-x))", lambda grad, out: sigmoid_backward(grad, out))
sigmoid.respelled("_npx_sigmoid")
tanh = unary("tanh", torch.tanh, "the hyperbolic tangent", lambda grad, out: tanh_backward(grad, out))
softsign = unary("softsign", _softsign, "x / (1 + |x|)", _softsign_rule, widen="always")


@op("Activation", "_npx_activation", elementwise=True)
def activation(
    data: Tensor, *, act_type: Literal["relu", "sigmoid", "softrelu", "softsign", "tanh"], into: Tensor | None = None
) -> Tensor:
    """Apply an activation function. `softrelu` is `log(1 + exp(data))`."""
    match act_type:
        case "relu":
            return _relu(data, into)
        case "sigmoid":
            return torch.sigmoid(data, out=into)
        case "tanh":
            return torch.tanh(data, out=into)
        case "softrelu":
            return functional.softplus(data, threshold=40)
        case "softsign":
            return _softsign(data)


@activation.gradient("data", when=lambda act_type: act_type in ("relu", "sigmoid", "tanh"))
def _(grad: Value, out: Value, act_type: str) -> Value:
    return {"relu": relu_backward, "sigmoid": sigmoid_backward, "tanh": tanh_backward}[act_type](grad, out)


activation.gradient("data", when=lambda act_type: act_type == "softrelu")(lambda grad, data: grad * sigmoid(data))
activation.gradient("data", when=lambda act_type: act_type == "softsign")(_softsign_rule)
_BY_ACT_TYPE = {"relu": relu, "sigmoid": sigmoid, "softsign": softsign, "tanh": tanh}
activation.lowers(lambda data, act_type: _BY_ACT_TYPE[act_type](data) if act_type in _BY_ACT_TYPE else None)


def slope_shape(gamma: Shape, data: Shape) -> Shape:
    """Return the shape in which PReLU's slopes broadcast: a vector runs along the channels, a matrix by sample too."""
    leading = (1, *gamma) if len(gamma) == 1 < len(data) else gamma
    return (*leading, *[1] * (len(data) - len(leading)))


def _leaky_shape(data: Slot, gamma: Slot | None, outs: list[Slot]) -> None:
    same_shape(data, *outs)
    if gamma is None:
        return
    if not gamma.ranked:
        gamma.has_shape(data.shape[1:2] or (1,))
    slopes = slope_shape(gamma.shape, data.shape)
    if len(slopes) > data.ndim or any(a != 1 and a != b for a, b in zip(slopes[::-1], data.shape[::-1], strict=False)):
        raise ShapeError(f"gamma of shape {gamma.shape} does not give one slope for each channel of data.")


@op(
    "LeakyReLU",
    "_npx_leaky_relu",
    shape=_leaky_shape,
    uses={"gamma": lambda act_type: act_type == "prelu"},
    outputs=lambda act_type: ("output", "mask") if act_type == "rrelu" else ("output",),
    visible=1,
    initializers={"gamma": '["Constant", {"value": 0.25}]'},
    random_when=lambda act_type, training: act_type == "rrelu" and training,
    optional_outputs=["mask"],
    fusible=True,
    fresh=True,
)
def leaky_relu(
    data: Tensor,
    gamma: Tensor | None = None,
    *,
    act_type: Literal["elu", "gelu", "leaky", "prelu", "rrelu", "selu"] = "leaky",
    slope: float = 0.25,
    lower_bound: float = 0.125,
    upper_bound: float = 0.334,
    training: bool,
    generator: torch.Generator,
) -> list[Tensor]:
    """Apply an activation that is not flat below zero.

    There, `leaky` is `slope * x`, `prelu` is `gamma * x` and `elu` is `slope * (exp(x) - 1)`.
    `rrelu` draws each slope between the bounds in training, and uses their mean otherwise.
    """
    if gamma is not None:
        return [prelu.kernel(data, gamma.reshape(slope_shape(gamma.shape, data.shape)))]
    if act_type == "rrelu":
        slopes = data.new_full(data.shape, (lower_bound + upper_bound) / 2)
        if training:
            slopes.uniform_(lower_bound, upper_bound, generator=generator)
        return [prelu.kernel(data, slopes), slopes]
    if act_type == "leaky":
        return [functional.leaky_relu(data, slope)]
    if act_type == "elu":
        return [functional.elu(data, slope)]
    return [functional.gelu(data) if act_type == "gelu" else functional.selu(data)]


@op("_backward_leaky", internal=True, fusible=True, fresh=True, no_gradient=["data"])
def leaky_backward(out_grad: Tensor, data: Tensor, *, slope: float) -> Tensor:
    """Return `out_grad` where `data` is positive, and `slope * out_grad` elsewhere."""
    return _aten.leaky_relu_backward.default(out_grad, data, slope, False)


leaky_backward.gradient("out_grad")(lambda grad, data, slope: leaky_backward(grad, data, slope=slope))


def _two_slopes(grad: Value, data: Value, above: float, below: Value) -> Value:
    positive = data > 0
    return grad * (positive * above + logical_not(positive) * below)


@leaky_relu.gradient("data", when=lambda act_type: act_type in ("leaky", "gelu", "elu", "selu"))
def _(grad: Value, data: Value, act_type: str, slope: float) -> Value:
    if act_type == "leaky":
        return leaky_backward(grad, data, slope=slope)
    if act_type == "gelu":
        return gelu_backward(grad, data)
    alpha, scale = (slope, 1) if act_type == "elu" else (_SELU_ALPHA, _SELU_SCALE)
    return _two_slopes(grad, data, scale, scale * alpha * exp(data - relu(data)))


@leaky_relu.gradient("data", when=lambda act_type: act_type == "rrelu")
def _(grad: Value, data: Value, mask: Value) -> Value:
    return _two_slopes(grad, data, 1, mask)


@op("_prelu", internal=True, shape=lambda data, out: same_shape(data, out), fusible=True, fresh=True)
def prelu(data: Tensor, slopes: Tensor) -> Tensor:
    """Multiply what is not positive by slopes that broadcast."""
    return torch.where(data > 0, data, data * slopes)


@prelu.gradient("data", "slopes")
def _prelu_rule(grad: Value, data: Value, slopes: Value) -> tuple[Value, Value]:
    return _two_slopes(grad, data, 1, slopes), sum_to(grad * (data - relu(data)), shape=slopes.shape)


def _slopes(gamma: Value, data: Value) -> Value:
    return reshaped(gamma, slope_shape(gamma.shape, data.shape))


@leaky_relu.gradient("data", "gamma", when=lambda act_type: act_type == "prelu")
def _(grad: Value, data: Value, gamma: Value) -> tuple[Value, Value]:
    of_data, of_slopes = _prelu_rule(grad, data, _slopes(gamma, data))
    return of_data, reshaped(of_slopes, gamma.shape)


leaky_relu.lowers(lambda data, gamma: gamma and prelu(data, _slopes(gamma, data)))


@op("hard_sigmoid", fresh=True, fusible=True, widen="always")
def hard_sigmoid(data: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    """Return `alpha * data + beta`, limited to the range from 0 to 1."""
    return (alpha * data + beta).clamp_(0, 1)


hard_sigmoid.gradient("data")(lambda grad, out, alpha: grad * alpha * (out > 0) * (out < 1))


@op("smooth_l1", "_npx_smooth_l1", fresh=True, fusible=True, widen="always")
def smooth_l1(data: Tensor, *, scalar: float = 1.0) -> Tensor:
    """Return `(scalar * data) ** 2 / 2` where `|data| < 1 / scalar ** 2`, continued by straight lines."""
    knee = 1 / scalar**2 if scalar else math.inf
    return torch.where(data.abs() > knee, data.abs() - knee / 2, (scalar * data) ** 2 / 2)


smooth_l1.gradient("data")(lambda grad, data, scalar: grad * clip(scalar**2 * data, a_min=-1, a_max=1))
