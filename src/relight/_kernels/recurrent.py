"""Faster sweeps for `RNN`: cuDNN's on a GPU, and oneDNN's LSTM on a CPU.

On a CPU, ATen runs the other cells step by step on MKL, with a product for the weights' gradient at every step.
Here the steps share one packed weight, and whatever does not depend on the step before is done once, for all.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from relight._core.specs import Spec
from relight._kernels.conditions import float32_on_cpu
from relight._kernels.onednn import matrix_linear, repeated_linear
from relight._ops._recurrence import Network, Weights, is_inside
from relight._ops.recurrent import forward, rnn

#: The signs of the inputs that make a cell's gates hold its state. The other cells have no such gates.
_HOLDING = {"lstm": (-1, 1, 0, 0), "gru": (0, 1, 0)}


def _is_supported(network: Network, data: Spec) -> bool:
    has_kernel = data.size > 0 if data.device.is_gpu else float32_on_cpu([data])
    return has_kernel and network.is_basic and (network.mode in _HOLDING or not network.use_sequence_length)


@rnn.faster(when=_is_supported)
def _(
    data: Tensor,
    parameters: Tensor,
    state: Tensor,
    state_cell: Tensor | None = None,
    sequence_length: Tensor | None = None,
    *,
    network: Network,
    training: bool,
    generator: torch.Generator,
) -> list[Tensor]:
    return forward(network, _sweep, [data, parameters, state, state_cell, sequence_length], training, generator)


def _sweep(
    network: Network, data: Tensor, weights: Weights, states: Sequence[Tensor], lengths: Tensor | None
) -> Sequence[Tensor]:
    if lengths is None:
        return _whole_sweep(network, data, weights, states)
    # One more feature marks the padding. Its weights saturate the gates, so an LSTM's cell state passes through
    # exactly. Its hidden state does not, and is read from the outputs.
    column = data.new_tensor(_HOLDING[network.mode]).repeat_interleave(network.state_size)[:, None]
    marked = weights._replace(i2h=torch.cat([weights.i2h, column * (torch.finfo(data.dtype).max / 8)], 1))
    output, _, *cell = _whole_sweep(network, torch.cat([data, ~is_inside(data, lengths)], 2), marked, states)
    last = output[lengths - 1, torch.arange(len(lengths), device=data.device)]
    return [output, last.where(lengths[:, None] > 0, states[0]), *cell]


def _whole_sweep(network: Network, data: Tensor, weights: Weights, states: Sequence[Tensor]) -> Sequence[Tensor]:
    tensors = [*weights[:4]]
    if data.is_cpu and network.mode != "lstm":
        output = _SingleStateSweep.apply(network.mode, data, states[0], *tensors)
        return [output, output[-1]]
    if not data.is_cpu:  # cuDNN wants one buffer, and warns if it has to make it.
        pieces = torch.cat([each.flatten() for each in tensors]).split([each.numel() for each in tensors])
        tensors = [piece.view_as(each) for piece, each in zip(pieces, tensors, strict=True)]
    first = [state[None].contiguous() for state in states]
    output, *last = getattr(torch, network.mode)(
        data.contiguous(),
        first if network.mode == "lstm" else first[0],
        tensors,
        has_biases=True,
        num_layers=1,
        dropout=0,
        train=torch.is_grad_enabled(),
        bidirectional=False,
        batch_first=False,
    )
    return [output, *[state[0] for state in last]]


class _SingleStateSweep(Function):
    """A sweep of a GRU or of a simple cell, with its gradient."""

    @staticmethod
    def forward(ctx: Any, mode: str, data: Tensor, first: Tensor, *weights: Tensor) -> Tensor:
        i2h, h2h, i2h_bias, h2h_bias = weights
        (steps, batch, _), size = data.shape, first.shape[1]
        recur = repeated_linear(h2h, h2h_bias, batch, steps)
        # Each step turns its part of this from the input's share of the gates into the gates themselves.
        gates = matrix_linear(data.flatten(0, 1), i2h, i2h_bias).view(steps, batch, -1)
        state, recalled = first, []
        if mode == "gru":
            output = data.new_empty(steps, batch, size)
            for both, reset, update, candidate, out in zip(
                gates[..., : 2 * size], *gates.split(size, 2), output, strict=True
            ):
                of_both, of_candidate = recur(state).split_with_sizes((2 * size, size), 1)
                both.add_(of_both).sigmoid_()
                state = torch.lerp(candidate.addcmul_(reset, of_candidate).tanh_(), state, update, out=out)
                if any(ctx.needs_input_grad):
                    recalled.append(of_candidate)
        else:
            output, activate = gates, torch.relu_ if mode == "rnn_relu" else torch.tanh_
            for gate in gates:
                state = activate(gate.add_(recur(state)))
        ctx.mode = mode
        ctx.save_for_backward(data, first, i2h, h2h, output, gates, *recalled)
        return output

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        data, first, i2h, h2h, output, gates, *recalled = ctx.saved_tensors
        (steps, batch, size), is_gru = output.shape, ctx.mode == "gru"
        before = torch.cat([first[None], output[:-1]])
        # The gradient of each gate is the gradient of the step's output times a slope that is known by now.
        if is_gru:
            reset, update, candidate = gates.split(size, 2)
            slope = (1 - update) * (1 - candidate.square())
            to_reset, to_update = slope * torch.stack(recalled) * (1 - reset), (before - candidate) * (1 - update)
            of_h2h = torch.stack([to_reset * reset, to_update * update, slope * reset], 2)
        else:
            of_h2h = (output.sign() if ctx.mode == "rnn_relu" else 1 - output.square())[:, :, None]

        recur = repeated_linear(h2h.T, None, batch, steps)
        of_output, carried = grads[0].clone(memory_format=torch.contiguous_format), torch.zeros_like(first)
        for time in reversed(range(steps)):
            grad = of_output[time].add_(carried)
            carried = recur(of_h2h[time].mul_(grad[:, None]).view(batch, -1))
            if is_gru:
                carried.addcmul_(grad, update[time])

        of_gates = of_h2h.view(steps * batch, -1)
        of_recurrent, of_recurrent_bias = _weight_gradients(of_gates, before)
        if is_gru:  # The reset gate scales only the state's share of the candidate.
            torch.mul(slope, of_output, out=of_h2h[:, :, 2])
        of_input, of_input_bias = _weight_gradients(of_gates, data)
        of_data = matrix_linear(of_gates, i2h.T).view(data.shape)
        return None, of_data, carried, of_input, of_recurrent, of_input_bias, of_recurrent_bias


def _weight_gradients(of_gates: Tensor, read: Tensor) -> tuple[Tensor, Tensor]:
    return matrix_linear(of_gates.T, read.flatten(0, 1).T), of_gates.sum(0)
