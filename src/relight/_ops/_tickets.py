"""Keeping a forward pass's `Trace` for its backward pass, which then repeats nothing.

A trace has oneDNN's, cuDNN's or our own workspace inside. That has no shape, so a hidden output of one element, the
ticket, stands for it. The trace reads the other outputs, so an operator that keeps one must not be `fresh`.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from relight._ops.derived import Trace

_Function = Callable[..., Sequence[Tensor]]

#: The trace that each ticket stands for. It goes when the ticket does.
_traces = WeakIdKeyDictionary()


def run_with_ticket(
    function: _Function, inputs: Sequence[Tensor], smooth: int, training: bool
) -> tuple[Sequence[Tensor], Tensor]:
    """Return a function's results, and a float32 ticket for the gradients of its first `smooth` inputs."""
    ticket = inputs[0].new_zeros(1, dtype=torch.float32)
    if not training:
        with torch.no_grad():  # Otherwise oneDNN fills a workspace.
            return function(*inputs), ticket
    trace = _traces[ticket] = Trace(function, inputs, of=range(smooth))
    return [result.data for result in trace.results], ticket


def redeem(
    ticket: Tensor, plain: _Function, inputs: Sequence[Tensor], smooth: int, heads: Sequence[Tensor], skip: int = 0
) -> Sequence[Tensor]:
    """Return the gradients that a ticket is for, without the first `skip`.

    A pass in prediction mode has left no trace, and fused kernels have no second derivative. Then the `plain` form of
    the function runs again.
    """
    nested = any(tensor.requires_grad for tensor in (*inputs, *heads))
    trace: Trace | None = None if nested else _traces.get(ticket)
    return (trace or Trace(plain, inputs, of=range(smooth))).gradients(heads, nested, skip)
