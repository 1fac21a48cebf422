"""Connectionist temporal classification: the loss of labelling a sequence without saying where each label falls."""

from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import pad

from relight._core.ops.call import Call
from relight._core.ops.operator import op
from relight._core.ops.value import Value
from relight._core.types.errors import ShapeError
from relight._core.types.shapes import UNKNOWN
from relight._core.types.specs import Slot, same_dtype, same_shape
from relight._ops.internal.derived import Trace, derive_gradient
from relight._ops.nn.common import check_float
from relight._ops.rnn.cells import is_inside
from relight._ops.tensor.lookup import check_range

Blank = Literal["first", "last"]
#: The logarithm of an impossible path's probability. It is finite, so that derivatives are.
_IMPOSSIBLE = -1e30
_USES = {
    "data_lengths": lambda use_data_lengths: use_data_lengths,
    "label_lengths": lambda use_label_lengths: use_label_lengths,
}


class Labelling:
    """The checked labels and lengths of a batch, and two ways to find its losses."""

    def __init__(
        self, data: Tensor, label: Tensor, data_lengths: Tensor | None, label_lengths: Tensor | None, blank: Blank
    ) -> None:
        (steps, batch, classes), labels, width = data.shape, label.long(), label.shape[1]
        self.blank, padding = (0, 0) if blank == "first" else (classes - 1, -1)
        self.steps = labels.new_full((batch,), steps) if data_lengths is None else data_lengths.long()
        self.counts = (labels != padding).cumprod(1).sum(1) if label_lengths is None else label_lengths.long()
        check_range(self.steps, 0, steps, "data_lengths", f"sequences of up to {steps} steps")
        check_range(self.counts, 0, width, "label_lengths", f"rows of {width} labels")
        self._inside = torch.arange(width, device=data.device) < self.counts[:, None]
        self.labels = labels.where(self._inside, self.blank)
        check_range(self.labels, 0, classes - 1, "label", f"an alphabet of {classes}")

    def suits_aten(self, data: Tensor) -> bool:
        """ATen's gradient is wrong for a label that is the blank and for a score of -inf. It takes no empty arrays."""
        return data.numel() > 0 and not ((self._inside & (self.labels == self.blank)).any() or data.isneginf().any())

    def by_aten(self, data: Tensor) -> list[Tensor]:
        """Return the losses from ATen's kernel, which has no second derivative."""
        lengths = self.steps.tolist(), self.counts.tolist()
        return [
            torch.ctc_loss(
                self._log_probabilities(data), self.labels, *lengths, self.blank, reduction=0, zero_infinity=True
            )
        ]

    def by_formula(self, data: Tensor) -> list[Tensor]:
        """Return the losses from the recursion over paths through the labels, with a blank around each."""
        places = self.labels.new_full((len(self.labels), 2 * self.labels.shape[1] + 1), self.blank)
        places[:, 1::2] = self.labels
        width = places.shape[1]
        may_skip = (places != self.blank) & (places != pad(places, (2, 0), value=-1)[:, :width])
        # Before the first step, all paths are at the first blank.
        paths = pad(data.new_zeros(len(places), 1), (0, width - 1), value=_IMPOSSIBLE)
        for time, scores in enumerate(self._log_probabilities(data).gather(2, places.expand(len(data), -1, -1))):
            shifted = pad(paths, (2, 0), value=_IMPOSSIBLE)
            arrivals = torch.stack([paths, shifted[:, 1:-1], shifted[:, :-2].where(may_skip, _IMPOSSIBLE)])
            paths = (arrivals.logsumexp(0) + scores.clamp(min=_IMPOSSIBLE)).where(time < self.steps[:, None], paths)
        ends = 2 * self.counts[:, None] + torch.arange(2, device=data.device)
        total = pad(paths, (1, 0), value=_IMPOSSIBLE).gather(1, ends).logsumexp(1)
        return [(-total).masked_fill(total < _IMPOSSIBLE / 2, 0)]

    def _log_probabilities(self, data: Tensor) -> Tensor:
        # Padding may hold anything, and NaN there would reach its gradient.
        return data.where(is_inside(data, self.steps), 0).log_softmax(2)


def _ctc_shape(data: Slot, label: Slot, data_lengths: Slot | None, label_lengths: Slot | None, out: Slot) -> None:
    data.has_ndim(3)
    label.has_ndim(2)
    if data.shape[2] == 0:
        raise ShapeError("the last axis of data is empty, but needs at least a score for the blank.")
    out.has_shape((data.shape[1],))
    label.has_shape((*out.shape, UNKNOWN))
    out.has_shape(label.shape[:1])
    same_shape(out, data_lengths, label_lengths)
    data.has_shape((UNKNOWN, *out.shape, UNKNOWN))


def _ctc_dtype(data: Slot, inputs: list[Slot], out: Slot) -> None:
    same_dtype(data, out)
    check_float(data)
    for slot in inputs:
        slot.has_dtype(slot.facts.dtype or data.dtype)


@op(
    "CTCLoss",
    "ctc_loss",
    "_contrib_CTCLoss",
    "_contrib_ctc_loss",
    shape=_ctc_shape,
    dtype=_ctc_dtype,
    outputs=["output0"],
    uses=_USES,
    no_gradient=["label", *_USES],
    widen="always",
    fresh=True,
)
def ctc_loss(
    data: Tensor,
    label: Tensor,
    data_lengths: Tensor | None = None,
    label_lengths: Tensor | None = None,
    *,
    use_data_lengths: bool = False,
    use_label_lengths: bool = False,
    blank_label: Blank = "first",
) -> list[Tensor]:
    """Return each sequence's negative log-likelihood of its labels, summed over all alignments.

    `data` holds scores before softmax; its axes are time, the batch and the alphabet, which includes the blank.
    Without `label_lengths`, a row of `label` ends at its first 0, or at its first -1 if the blank is last.
    A sequence that is too short for its labels has no loss and no gradient.
    """
    batch = Labelling(data, label, data_lengths, label_lengths, blank_label)
    return (batch.by_aten if batch.suits_aten(data) else batch.by_formula)(data)


@op(
    "_backward_ctc_loss",
    internal=True,
    shape=lambda data, out: same_shape(data, out),
    dtype=lambda data, out: same_dtype(data, out),
    uses=_USES,
    no_gradient=["label", *_USES],
    widen="always",
    fresh=True,
)
def ctc_loss_backward(
    out_grad: Tensor,
    data: Tensor,
    label: Tensor,
    data_lengths: Tensor | None = None,
    label_lengths: Tensor | None = None,
    *,
    use_data_lengths: bool,
    use_label_lengths: bool,
    blank_label: Blank,
) -> Tensor:
    """Return the gradient of the scores."""
    batch = Labelling(data, label, data_lengths, label_lengths, blank_label)
    nested = out_grad.requires_grad or data.requires_grad
    losses = batch.by_aten if batch.suits_aten(data) and not nested else batch.by_formula
    return Trace(losses, [data], of=[0]).gradients([out_grad], nested)[0]


derive_gradient(ctc_loss_backward, "out_grad", "data")


@ctc_loss.gradient("data")
def _(grad: Value, inputs: list[Value], call: Call) -> Value:
    return ctc_loss_backward(grad, *inputs, **call.attrs)
