"""The loss layers of symbolic models, and cross-entropy.

A loss layer outputs a prediction. Its gradient is that of a loss that it never computes, so its rule asks
for no output gradient. The rules start again from `data`: if they read the output, a second derivative
would flow back into the layer and be ignored too.
"""

import math
from collections.abc import Callable
from typing import Any, Literal

import torch
from torch import Tensor

from relight._core.ops.call import Call
from relight._core.ops.operator import Op, op
from relight._core.ops.rules import filled
from relight._core.ops.value import Value
from relight._core.types.errors import ShapeError
from relight._core.types.shapes import Shape, is_known
from relight._core.types.specs import Slot, same_dtype, same_shape
from relight._ops.elementwise.activations import sigmoid
from relight._ops.elementwise.unary import logical_not
from relight._ops.internal.casts import broadcast, first_input_dtype, in_dtype, reshaped, sum_to
from relight._ops.internal.derived import derive_gradient
from relight._ops.nn.common import all_same_float, check_float, check_min_ndim, wide_value
from relight._ops.nn.softmax import softmax
from relight._ops.tensor.lookup import within

Normalization = Literal["batch", "null", "valid"]


def _classifier_dtype(data: Slot, label: Slot, out: Slot) -> None:
    """Classes may come in any dtype, since half precision cannot count past 2048. By default it is the data's."""
    same_dtype(data, out)
    check_float(data)
    if label.facts.dtype is None:
        label.has_dtype(data.dtype)


def _fits(first: Shape, second: Shape) -> bool:
    return len(first) == len(second) and not any(a != b for a, b in zip(first, second, strict=True))


def _label_has_one_of(label: Slot, *shapes: Shape) -> None:
    """State that the label has one of these shapes: the first, if nothing else is known."""
    fitting = [shape for shape in shapes if not label.ranked or _fits(label.shape, shape)]
    if not fitting:
        raise ShapeError(f"label has shape {label.shape}, but needs {' or '.join(map(str, dict.fromkeys(shapes)))}.")
    label.has_shape(fitting[0])


_CLASSIFIER: dict[str, Any] = {"dtype": _classifier_dtype, "no_gradient": ["label"]}
_SLOPE: dict[str, Any] = {
    "internal": True,
    "shape": lambda inputs, out: same_shape(inputs[0], out),
    "dtype": first_input_dtype,
    "no_gradient": ["label"],
    "widen": "always",
    "fresh": True,
}


@op("_cross_entropy_slope", **_SLOPE)
def _cross_entropy_slope(
    probabilities: Tensor,
    label: Tensor,
    *,
    scale: float = 1,
    smoothing: float = 0,
    ignore_label: int = -1,
    use_ignore: bool = False,
    per_valid: bool = False,
) -> Tensor:
    """Return `scale * (probabilities - one_hot(label))`, with the classes on axis 1. Other labels mark no class."""
    count = probabilities.shape[1]
    classes = label.long().reshape(len(probabilities), 1, *probabilities.shape[2:])
    weight = probabilities.new_full((), scale)
    if per_valid:
        weight = weight / (classes != ignore_label).sum().clamp_min(1)
    share = smoothing / max(count - 1, 1)
    slope = (probabilities - share if share else probabilities) * weight
    if count:
        nearest = classes.clamp(0, count - 1)
        slope.scatter_add_(1, nearest, (nearest == classes) * weight * (smoothing + share - 1))
    return slope.masked_fill_(classes == ignore_label, 0) if use_ignore else slope


derive_gradient(_cross_entropy_slope, "probabilities")


def _cross_entropy_shape(data: Slot, label: Slot, out: Slot) -> None:
    out.has_shape((1,))
    data.has_ndim(2)
    label.has_shape(data.shape[:1])


@op("softmax_cross_entropy", shape=_cross_entropy_shape, widen="always", fresh=True, **_CLASSIFIER)
def softmax_cross_entropy(data: Tensor, label: Tensor) -> Tensor:
    """Return the sum over the rows of `-log(softmax(row)[label])`."""
    return summed_loss(data.log_softmax(1), label)


def summed_loss(logs: Tensor, label: Tensor) -> Tensor:
    """Return the sum over the rows of `-row[label]`."""
    classes = within(label.long(), 0, logs.shape[1] - 1, "label", f"{logs.shape[1]} classes")
    return -logs.gather(1, classes[:, None]).sum(0)


@softmax_cross_entropy.gradient("data")
def _(grad: Value, data: Value, label: Value) -> Value:
    return _cross_entropy_slope(softmax(wide_value(data)), label) * wide_value(grad)


def class_shape(shape: Shape, multi_output: bool, preserve_shape: bool) -> Shape:
    """Return the shape in which SoftmaxOutput sees its data, with the classes on axis 1."""
    if multi_output:
        return *shape[:2], math.prod(shape[2:])
    return (math.prod(shape[:-1]), shape[-1]) if preserve_shape else (shape[0], math.prod(shape[1:]))


def _softmax_output_shape(data: Slot, label: Slot, out: Slot, multi_output: bool, preserve_shape: bool) -> None:
    same_shape(data, out)
    check_min_ndim(data, 2 if multi_output else 1)
    shape, batch, places = data.shape, data.shape[0], data.shape[2:]
    if multi_output:
        _label_has_one_of(label, (batch, math.prod(places)), (batch, *places), (batch, 1, *places), shape)
    else:
        _label_has_one_of(label, shape[:-1] or shape, shape, *[(batch,)] * (not preserve_shape))


@op("SoftmaxOutput", "Softmax", shape=_softmax_output_shape, widen="on_cpu", fresh=True, **_CLASSIFIER)
def softmax_output(
    data: Tensor,
    label: Tensor,
    *,
    grad_scale: float = 1,
    ignore_label: float = -1,
    multi_output: bool = False,
    use_ignore: bool = False,
    preserve_shape: bool = False,
    normalization: Normalization = "null",
    out_grad: bool = False,
    smooth_alpha: float = 0,
) -> Tensor:
    """Return the softmax of `data`. The gradient is that of the cross-entropy with `label`, times `grad_scale`.

    The softmax is over each whole sample, over the last axis with `preserve_shape`, or over axis 1 with
    `multi_output`, which also averages the gradient over the places in a sample. `normalization` divides it
    by the batch size, or by the number of labels other than `ignore_label`; `use_ignore` gives those none.
    `smooth_alpha` shares that much of the target among the other classes, except with `multi_output`.
    A label in the shape of `data` holds probabilities, and then only `grad_scale` applies.
    The output gradient is a further factor with `out_grad`, and is otherwise ignored.
    """
    return data.reshape(class_shape(data.shape, multi_output, preserve_shape)).softmax(1).reshape(data.shape)


def _softmax_output_slope(data: Value, label: Value, call: Call) -> Value:
    attrs = call.attrs
    shape = class_shape(data.shape, attrs["multi_output"], attrs["preserve_shape"])
    probabilities = softmax(reshaped(wide_value(data), shape), axis=1)
    if label.shape == data.shape:
        return (reshaped(probabilities, data.shape) - in_dtype(label, probabilities.dtype)) * attrs["grad_scale"]
    places = math.prod(shape[2:])
    if label.spec.size != shape[0] * places:
        raise ShapeError(
            f"SoftmaxOutput: the softmax is over each of {shape[0]} whole samples, but label has shape {label.shape}. "
            "Set preserve_shape=True for a softmax over the last axis, or multi_output=True for one over axis 1."
        )
    divisor = {"null": places, "batch": shape[0] * places, "valid": 1}[attrs["normalization"]]
    slope = _cross_entropy_slope(
        probabilities,
        label,
        scale=attrs["grad_scale"] / max(divisor, 1),
        smoothing=0 if attrs["multi_output"] else attrs["smooth_alpha"],
        ignore_label=int(attrs["ignore_label"]),
        use_ignore=attrs["use_ignore"],
        per_valid=attrs["normalization"] == "valid",
    )
    return reshaped(slope, data.shape)


softmax_output.gradient("data", when=lambda out_grad: not out_grad)(_softmax_output_slope)


@softmax_output.gradient("data", when=lambda out_grad: out_grad)
def _(grad: Value, data: Value, label: Value, call: Call) -> Value:
    return wide_value(grad) * _softmax_output_slope(data, label, call)


def _svm_shape(data: Slot, label: Slot, out: Slot) -> None:
    same_shape(data, out)
    check_min_ndim(data, 2)
    label.has_shape(data.shape[:-1])


@op("SVMOutput", shape=_svm_shape, **_CLASSIFIER)
def svm_output(
    data: Tensor, label: Tensor, *, margin: float = 1, regularization_coefficient: float = 1, use_linear: bool = False
) -> Tensor:
    """Return `data`. The gradient is that of a one-against-all hinge loss, which is squared unless `use_linear`."""
    return data


@op("_hinge_slope", **_SLOPE)
def _hinge_slope(
    data: Tensor, label: Tensor, *, margin: float, regularization_coefficient: float, use_linear: bool
) -> Tensor:
    """Return the slope of `max(0, margin - sign * data)` or of its square. The sign is 1 at the label, and else -1."""
    is_label = torch.arange(data.shape[-1], device=data.device) == label.long()[..., None]
    signs = is_label.to(data.dtype) * 2 - 1
    shortfall = (margin - signs * data).relu()
    return -regularization_coefficient * signs * (shortfall > 0 if use_linear else 2 * shortfall)


derive_gradient(_hinge_slope, "data")
svm_output.gradient("data")(lambda data, label, call: _hinge_slope(data, label, **call.attrs))


def _regression_shape(data: Slot, label: Slot, out: Slot) -> None:
    same_shape(data, out)
    check_min_ndim(data, 1)
    if not label.ranked:
        label.has_shape(data.shape[:1] if data.shape[1:] == (1,) else data.shape)
    elif label.ndim == data.ndim and not is_known(label.shape):
        label.has_shape(data.shape)
    check_min_ndim(label, 1)
    label.has_shape((data.shape[0], *label.shape[1:]))
    if math.prod(label.shape) != math.prod(data.shape):
        raise ShapeError(f"label has shape {label.shape}, but needs a value for each element of data, {data.shape}.")


def _regression(
    name: str, predict: Callable[[Tensor], Tensor], slope: Callable[[Value, Value], Value], doc: str
) -> None:
    def kernel(data: Tensor, label: Tensor, *, grad_scale: float = 1) -> Tensor:
        return predict(data)

    def rule(data: Value, label: Value, grad_scale: float) -> Value:
        factor = grad_scale / max(math.prod(data.shape[1:]), 1)
        return slope(wide_value(data), reshaped(wide_value(label), data.shape)) * factor

    doc = f"Return {doc}, averaged within each sample and times `grad_scale`."
    defined = Op(name, kernel, doc=doc, shape=_regression_shape, dtype=all_same_float, no_gradient=["label"])
    defined.gradient("data")(rule)


_regression(
    "LinearRegressionOutput",
    lambda data: data,
    lambda data, label: data - label,
    "`data`. The gradient is that of `(data - label) ** 2 / 2`",
)
_regression(
    "MAERegressionOutput",
    lambda data: data,
    lambda data, label: 2 * (data > label) - 1,
    "`data`. The gradient is that of `|data - label|`",
)
_regression(
    "LogisticRegressionOutput",
    torch.sigmoid,
    lambda data, label: sigmoid(data) - label,
    "the sigmoid of `data`. The gradient is that of the cross-entropy with `label`",
)


@op("MakeLoss")
def make_scaled_loss(
    data: Tensor, *, grad_scale: float = 1, valid_thresh: float = 0, normalization: Normalization = "null"
) -> Tensor:
    """Return `data`, and treat it as a loss: its gradient is `grad_scale`, whatever the output gradient.

    `normalization` divides that by the number of elements above `valid_thresh` (`valid`), or by the number of
    rows along the last axis (`batch`), which for a vector is one.
    """
    return data


@make_scaled_loss.gradient("data")
def _(data: Value, grad_scale: float, valid_thresh: float, normalization: str) -> Value:
    if normalization == "valid":
        count = sum_to(wide_value(data) > valid_thresh, shape=(1,) * data.ndim)
        return broadcast(grad_scale / (count + logical_not(count)), data.shape)
    rows = math.prod(data.shape[:-1]) if normalization == "batch" else 1
    return filled(data, data.spec, grad_scale / max(rows, 1))


@op("make_loss", outputs=("loss",))
def make_loss(data: Tensor) -> list[Tensor]:
    """Return `data`, and treat it as a loss: its gradient is one, whatever the output gradient."""
    return [data]


make_loss.gradient("data")(lambda data: filled(data, data.spec, 1))
