"""The backward pass of `RNN` and of unrolled cells, which PyTorch derives from a `Trace` of the forward pass.

The trace holds oneDNN's, cuDNN's or our own workspace, so nothing is computed twice. It is saved in the operator's
context. It reads the other outputs, so an operator that saves one must not be `fresh`.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from relight._core.ops.call import numbered_outputs
from relight._core.ops.operator import op
from relight._core.runtime.saved_context import save, saved
from relight._core.types.specs import Slot, same_dtype
from relight._ops.internal.derived import Trace, derive_gradient
from relight._ops.rnn.cells import Network

_Function = Callable[..., Sequence[Tensor]]

#: The options of an operator that may run ATen's RNN kernels.
KERNEL: dict[str, Any] = {"widen": "always", "needs_blas": True, "cudnn": "heuristic"}


def run_and_save(
    function: _Function, inputs: Sequence[Tensor], smooth: int, training: bool
) -> tuple[Sequence[Tensor], Tensor]:
    """Return a function's results, and a float32 context for the gradients of its first `smooth` inputs."""
    context = inputs[0].new_zeros(1, dtype=torch.float32)
    if not training:
        with torch.no_grad():  # Otherwise oneDNN fills a workspace.
            return function(*inputs), context
    trace = Trace(function, inputs, of=range(smooth))
    return [result.data for result in trace.results], save(context, trace)


def _shape(data: list[Slot], outs: list[Slot], of: range) -> None:
    for out, position in zip(outs, of, strict=True):
        out.has_shape(data[1 + position].shape)


@op(
    "_backward_RNN",
    internal=True,
    shape=_shape,
    dtype=lambda data, outs: same_dtype(data[1], *outs),
    outputs=lambda of: numbered_outputs(len(of)),
    **KERNEL,
)
def rnn_backward(*data: Tensor, plain: _Function, network: Network, count: int, of: range) -> Sequence[Tensor]:
    """Map a context, `count` inputs and the outputs' gradients to the gradients of the inputs at the positions `of`.

    A pass in prediction mode saves no trace, and fused kernels have no second derivative. In both cases the forward
    pass runs again, as `plain(network, *inputs)`.
    """
    context, inputs, out_grads = data[0], data[1 : 1 + count], data[1 + count :]
    nested = any(tensor.requires_grad for tensor in data[1:])
    trace: Trace | None = None if nested else saved(context)
    return (trace or Trace(partial(plain, network), inputs, range(of.stop))).gradients(out_grads, nested, of.start)


derive_gradient(rnn_backward, "data")
