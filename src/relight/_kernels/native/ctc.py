"""The native float32 CTC loss and its gradient. ATen's kernel takes one logarithm at a time."""

import torch
from torch import Tensor

from relight._core.types.specs import Spec
from relight._kernels.conditions import has_native_floats
from relight._kernels.native import abi
from relight._kernels.native.abi import addresses
from relight._ops.nn.ctc import Blank, Labelling, ctc_loss, ctc_loss_backward


def _run(data: Tensor, batch: Labelling, out_grad: Tensor | None, out: Tensor) -> Tensor:
    scores = data.log_softmax(2).contiguous()
    integers = [each.contiguous() for each in (batch.labels, batch.steps, batch.counts)]
    pointers = *addresses(scores), *addresses(*integers, dtype=torch.int64), *addresses(out_grad, out)
    sizes = *data.shape, batch.labels.shape[1]
    abi.check(abi.loaded().relight_ctc(*sizes, batch.blank, *pointers, torch.get_num_threads()))
    return out


@ctc_loss.faster(when=lambda data: has_native_floats([data]))
def _(
    data: Tensor,
    label: Tensor,
    data_lengths: Tensor | None = None,
    label_lengths: Tensor | None = None,
    *,
    blank_label: Blank,
    result: Spec,
) -> list[Tensor]:
    batch = Labelling(data, label, data_lengths, label_lengths, blank_label)
    return [_run(data, batch, None, data.new_empty(result.shape))]


@ctc_loss_backward.faster(when=lambda out_grad, data: has_native_floats([out_grad, data]))
def _(
    out_grad: Tensor,
    data: Tensor,
    label: Tensor,
    data_lengths: Tensor | None = None,
    label_lengths: Tensor | None = None,
    *,
    blank_label: Blank,
) -> Tensor:
    batch = Labelling(data, label, data_lengths, label_lengths, blank_label)
    return _run(data, batch, out_grad.contiguous(), data.new_empty(data.shape))
