"""The steps of an unrolled recurrent cell as one operator, which the compiler puts in their place."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from relight._core.ops.call import numbered_outputs
from relight._core.ops.operator import op
from relight._core.ops.value import Value
from relight._core.types.specs import Slot, same_shape
from relight._ops.rnn.backward import rnn_backward, run_and_save
from relight._ops.rnn.cells import Network, Weights, step_by_step

#: Like an `RnnPass`, but takes masks for zoneout, by step and state, in place of lengths. Where a mask is zero, that
#: element of the state keeps its value. A step's output is its hidden state before the mask is applied.
MaskedRnnPass = Callable[[Network, Tensor, Weights, Sequence[Tensor], Tensor | None], Sequence[Tensor]]

_FIRST_STATE = 5  # Among the inputs, after the steps and the four weights.


def _masked_steps(
    network: Network, data: Tensor, weights: Weights, states: Sequence[Tensor], masks: Tensor | None
) -> list[Tensor]:
    if masks is None:
        return step_by_step(network, data, weights, states, None)
    outputs = []
    for step, moves in zip(data, masks.bool(), strict=True):
        output, *new = step_by_step(network, step[None], weights, states, None)
        states = list(map(torch.where, moves, new, states))
        outputs.append(output)
    return [torch.cat(outputs), *states]


def _smooth_inputs(network: Network) -> int:
    return _FIRST_STATE + len(network.state_sizes)


def _run(network: Network, *data: Tensor, rnn_pass: MaskedRnnPass = _masked_steps) -> Sequence[Tensor]:
    end = _smooth_inputs(network)
    masks = data[end] if data[end:] else None
    return rnn_pass(network, data[0], Weights(*data[1:_FIRST_STATE]), data[_FIRST_STATE:end], masks)


def forward(rnn_pass: MaskedRnnPass, *data: Tensor, network: Network, training: bool) -> list[Tensor]:
    """Return all the outputs of `unrolled`, computed by `rnn_pass`."""
    outputs, context = run_and_save(partial(_run, network, rnn_pass=rnn_pass), data, _smooth_inputs(network), training)
    return [*outputs, context]


def _unrolled_shape(data: list[Slot], outs: list[Slot], network: Network) -> None:
    output, *last, context = outs
    output.has_shape((*data[0].shape[:2], network.state_size))
    same_shape(data[_FIRST_STATE], *last)
    context.has_shape((1,))


@op(
    "_unrolled",
    internal=True,
    shape=_unrolled_shape,
    outputs=lambda network: [*numbered_outputs(1 + len(network.state_sizes)), "context"],
    optional_outputs=["context"],
    visible=lambda network: 1 + len(network.state_sizes),
)
def unrolled(*data: Tensor, network: Network, training: bool) -> list[Tensor]:
    """Map the steps, a cell's `Weights`, its first states and any masks to its outputs and its last states."""
    return forward(_masked_steps, *data, network=network, training=training)


@unrolled.gradient("data")
def _(grads: list[Value], context: Value, data: list[Value], network: Network) -> list[Value | None]:
    of = range(_smooth_inputs(network))
    found = rnn_backward(context, *data, *grads, plain=_run, network=network, count=len(data), of=of)
    return [*found, None][: len(data)]
