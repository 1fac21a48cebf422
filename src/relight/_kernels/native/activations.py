"""Native float32 gradients of GELU and of `clip`. For the activations themselves, ATen is as fast."""

from collections.abc import Callable

import torch
from torch import Tensor

from relight._kernels.conditions import has_native_floats
from relight._kernels.native import abi
from relight._kernels.native.abi import addresses
from relight._kernels.native.layers import laid_out
from relight._ops.elementwise.activations import gelu_backward
from relight._ops.elementwise.unary import keep_where_equal

_MIN_COMPARED = 1 << 12  # A smaller array does not repay the call.


def _map(function: Callable[..., None], out_grad: Tensor, data: Tensor, *others: Tensor) -> Tensor:
    out = torch.empty_like(data)  # It is dense, with its axes in the order of the data's.
    inputs = [laid_out(tensor, out.stride()) for tensor in (out_grad, data, *others)]
    function(out.numel(), *addresses(*inputs, out), torch.get_num_threads())
    return out


@gelu_backward.faster(when=has_native_floats)
def _(out_grad: Tensor, data: Tensor) -> Tensor:
    return _map(abi.loaded().relight_gelu_backward, out_grad, data)


@keep_where_equal.faster(when=lambda inputs, out: out.size >= _MIN_COMPARED and has_native_floats(inputs))
def _(out_grad: Tensor, first: Tensor, second: Tensor) -> Tensor:
    return _map(abi.loaded().relight_keep_where_equal, out_grad, first, second)
