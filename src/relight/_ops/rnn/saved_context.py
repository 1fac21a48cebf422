"""Keeping a forward pass's `Trace` for its backward pass, which then repeats nothing.

A trace has oneDNN's, cuDNN's or our own workspace inside. That has no shape, so a hidden output of one element, the
context, stands for it. The trace reads the other outputs, so an operator that keeps one must not be `fresh`.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from relight._ops.internal.derived import Trace

_Function = Callable[..., Sequence[Tensor]]

#: The trace that each context stands for. It goes when the context does.
_traces = WeakIdKeyDictionary()


def run_and_save(
    function: _Function, inputs: Sequence[Tensor], smooth: int, training: bool
) -> tuple[Sequence[Tensor], Tensor]:
    """Return a function's results, and a float32 context for the gradients of its first `smooth` inputs."""
    context = inputs[0].new_zeros(1, dtype=torch.float32)
    if not training:
        with torch.no_grad():  # Otherwise oneDNN fills a workspace.
            return function(*inputs), context
    trace = _traces[context] = Trace(function, inputs, of=range(smooth))
    return [result.data for result in trace.results], context


def saved_gradients(
    context: Tensor, plain: _Function, inputs: Sequence[Tensor], smooth: int, out_grads: Sequence[Tensor], skip: int = 0
) -> Sequence[Tensor]:
    """Return the gradients that a context is for, without the first `skip`.

    A pass in prediction mode has left no trace, and fused kernels have no second derivative. Then the `plain` form of
    the function runs again.
    """
    nested = any(tensor.requires_grad for tensor in (*inputs, *out_grads))
    trace: Trace | None = None if nested else _traces.get(context)
    return (trace or Trace(plain, inputs, of=range(smooth))).gradients(out_grads, nested, skip)
