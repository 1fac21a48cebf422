"""The native float32 gradient of GELU. For GELU itself, ATen is as fast."""

import torch
from torch import Tensor

from relight._kernels import native
from relight._kernels.conditions import float32_on_cpu
from relight._kernels.layers import addresses, laid_out
from relight._ops.activations import gelu_backward


@gelu_backward.faster(when=lambda inputs: float32_on_cpu(inputs) and native.library() is not None)
def _(head: Tensor, data: Tensor) -> Tensor:
    out = torch.empty_like(data)  # It is dense, with its axes in the order of the data's.
    head, data = laid_out(head, out.stride()), laid_out(data, out.stride())
    native.loaded().relight_gelu_backward(out.numel(), *addresses(head, data, out), torch.get_num_threads())
    return out
