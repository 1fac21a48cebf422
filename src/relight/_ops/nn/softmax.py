"""Softmax and its relatives."""

from typing import Literal

import torch
from torch import Tensor

from relight._core.ops.operator import op
from relight._core.ops.value import Value
from relight._core.types.dtypes import DType
from relight._core.types.errors import ArgumentError, UnsupportedError
from relight._core.types.shapes import normalize_axis
from relight._core.types.specs import Slot, same_dtype, same_shape
from relight._ops.elementwise.unary import exp
from relight._ops.internal.casts import first_input_dtype, sum_to
from relight._ops.nn.common import all_same_float, check_float, check_min_ndim, wide_tensor
from relight._ops.tensor.lookup import within

_aten = torch.ops.aten


def _softmax_shape(data: Slot, length: Slot | None, out: Slot, axis: int, temperature: float | None) -> None:
    if temperature == 0:
        raise ArgumentError("temperature must not be 0.")
    same_shape(data, out)
    axis = normalize_axis(axis, max(data.ndim, 1))
    if length is not None:
        others = data.shape[:axis] + data.shape[axis + 1 :]
        length.has_shape(others if others or length.facts.shape == () else (1,))


def _unmasked_shape(data: Slot, out: Slot, axis: int, temperature: float | None, use_length: bool | None) -> None:
    if use_length:
        raise UnsupportedError("only softmax takes a length, so use_length must be False.")
    _softmax_shape(data, None, out, axis, temperature)


def _softmax_dtype(data: Slot, out: Slot, dtype: DType | None) -> None:
    if dtype is None:
        same_dtype(data, out)
    out.has_dtype(dtype)
    check_float(data)
    check_float(out)


def _logits(data: Tensor, temperature: float | None, dtype: DType | None) -> Tensor:
    """Return `data / temperature`, with at least the precision of the output."""
    if dtype is not None:
        data = data.to(torch.promote_types(data.dtype, dtype.torch))
    return data if temperature in (None, 1) else wide_tensor(data) / temperature


def _cooled(gradient: Value, temperature: float | None) -> Value:
    return gradient if temperature is None or temperature == 1 else gradient / temperature


def check_lengths(length: Tensor, size: int) -> None:
    """Raise unless each row's length fits its axis."""
    within(length.long(), 0, size, "length", f"an axis of size {size}")


def _beyond(data: Tensor, length: Tensor, axis: int) -> Tensor:
    """Return whether each element of `data` lies past the length of its row."""
    rows = data.movedim(axis, -1)
    lengths = length.long().reshape(*rows.shape[:-1], 1)
    return (torch.arange(rows.shape[-1], device=data.device) >= lengths).movedim(-1, axis)


@op(
    "softmax",
    "_npx_softmax",
    shape=_softmax_shape,
    dtype=_softmax_dtype,
    uses={"length": lambda use_length: bool(use_length)},
    no_gradient=["length"],
    widen="on_cpu",
    fresh=True,
)
def softmax(
    data: Tensor,
    length: Tensor | None = None,
    *,
    axis: int = -1,
    temperature: float | None = None,
    dtype: DType | None = None,
    use_length: bool | None = False,
) -> Tensor:
    """Return `exp(data / temperature)`, scaled to sum to one along `axis`.

    With `use_length`, only the first `length` elements of each row take part, and the others give zero.
    """
    logits = _logits(data, temperature, dtype)
    if length is None:
        return logits.softmax(axis)
    check_lengths(length, data.shape[axis])
    beyond = _beyond(data, length, axis)
    return logits.masked_fill(beyond, -torch.inf).softmax(axis).masked_fill_(beyond, 0)  # An empty row gave NaN.


@op("softmin", shape=_unmasked_shape, dtype=_softmax_dtype, widen="on_cpu", fresh=True)
def softmin(
    data: Tensor,
    *,
    axis: int = -1,
    temperature: float | None = None,
    dtype: DType | None = None,
    use_length: bool | None = False,
) -> Tensor:
    """Return the softmax of `-data`."""
    return _logits(data, -(temperature or 1), dtype).softmax(axis)


@op("log_softmax", "_npx_log_softmax", shape=_unmasked_shape, dtype=_softmax_dtype, widen="on_cpu", fresh=True)
def log_softmax(
    data: Tensor,
    *,
    axis: int = -1,
    temperature: float | None = None,
    dtype: DType | None = None,
    use_length: bool | None = False,
) -> Tensor:
    """Return the logarithm of the softmax, which stays finite where the softmax itself rounds to zero."""
    return _logits(data, temperature, dtype).log_softmax(axis)


def _activation_shape(data: Slot, out: Slot) -> None:
    same_shape(data, out)
    check_min_ndim(data, 2)


@op("SoftmaxActivation", shape=_activation_shape, dtype=all_same_float, widen="on_cpu", fresh=True)
def softmax_activation(data: Tensor, *, mode: Literal["channel", "instance"] = "instance") -> Tensor:
    """Return the softmax along the last axis, or in mode `channel` along axis 1."""
    return data.softmax(1 if mode == "channel" else -1)


@op("_backward_softmax", internal=True, widen="on_cpu", fresh=True)
def softmax_backward(out_grad: Tensor, activated: Tensor, *, axis: int) -> Tensor:
    """Return `activated * (out_grad - sum(out_grad * activated))`."""
    return _aten._softmax_backward_data.default(out_grad, activated, axis, out_grad.dtype)


@op("_backward_log_softmax", internal=True, widen="on_cpu", fresh=True)
def log_softmax_backward(out_grad: Tensor, activated: Tensor, *, axis: int) -> Tensor:
    """Return `out_grad - exp(activated) * sum(out_grad)`."""
    return _aten._log_softmax_backward_data.default(out_grad, activated, axis, out_grad.dtype)


@op(
    "_within_length",
    internal=True,
    shape=lambda out_grad, out: same_shape(out_grad, out),
    dtype=first_input_dtype,
    no_gradient=["length"],
    fresh=True,
)
def _within_length(out_grad: Tensor, length: Tensor, *, axis: int) -> Tensor:
    """Return `out_grad` with zeros past the length of each row, even where it is not finite."""
    return out_grad.masked_fill(_beyond(out_grad, length, axis), 0)


_within_length.gradient("out_grad")(lambda grad, length, axis: _within_length(grad, length, axis=axis))


@softmax.gradient("data")
def _(grad: Value, out: Value, length: Value | None, axis: int, temperature: float | None) -> Value:
    out_grad = grad if length is None else _within_length(grad, length, axis=axis)
    return _cooled(softmax_backward(out_grad, out, axis=axis), temperature)


@softmin.gradient("data")
def _(grad: Value, out: Value, axis: int, temperature: float | None) -> Value:
    return _cooled(softmax_backward(grad, out, axis=axis), -(temperature or 1))


@log_softmax.gradient("data")
def _(grad: Value, out: Value, axis: int, temperature: float | None) -> Value:
    return _cooled(log_softmax_backward(grad, out, axis=axis), temperature)


@softmax_activation.gradient("data")
def _(grad: Value, out: Value, mode: str) -> Value:
    return softmax_backward(grad, out, axis=1 if mode == "channel" else -1)


def _row_sums(value: Value, axis: int) -> Value:
    return sum_to(value, shape=tuple(1 if at == axis % value.ndim else size for at, size in enumerate(value.shape)))


softmax_backward.gradient("out_grad")(lambda grad, activated, axis: softmax_backward(grad, activated, axis=axis))


@softmax_backward.gradient("activated")
def _(grad: Value, out_grad: Value, activated: Value, axis: int) -> Value:
    return grad * (out_grad - _row_sums(out_grad * activated, axis)) - out_grad * _row_sums(grad * activated, axis)


@log_softmax_backward.gradient("out_grad", "activated")
def _(grad: Value, out_grad: Value, activated: Value, axis: int) -> tuple[Value, Value]:
    weighted = grad * exp(activated)
    return grad - _row_sums(weighted, axis), -weighted * _row_sums(out_grad, axis)
