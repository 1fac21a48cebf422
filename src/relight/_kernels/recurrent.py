"""Faster sweeps for `RNN` and unrolled cells: the native one, or else ATen's, which is cuDNN's on a GPU."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from relight._core.devices import tensor_beside
from relight._core.specs import Spec
from relight._kernels import native
from relight._kernels.conditions import float32_on_cpu
from relight._kernels.sweeps import native_sweep
from relight._ops import unrolled
from relight._ops._recurrence import Network, Sweep, Weights, is_inside
from relight._ops.recurrent import forward, rnn

#: The signs of the inputs that make a cell's gates hold its state. The other cells have no such gates.
_HOLDING = {"lstm": (-1, 1, 0, 0), "gru": (0, 1, 0)}


def _best_sweep(network: Network, data: Spec) -> Sweep | None:
    if not (network.is_basic and (data.size > 0 if data.device.is_gpu else float32_on_cpu([data]))):
        return None
    if not data.device.is_gpu and data.shape[:2] == (1, 1):
        return None  # Packing a weight that is used once costs more than using it.
    if not data.device.is_gpu and native.library() is not None:
        return native_sweep
    return _aten_sweep if network.mode in _HOLDING or not network.use_sequence_length else None


@rnn.faster(when=lambda network, data: _best_sweep(network, data) is not None, staged=True)
def _(network: Network, data: Spec) -> Callable[..., list[Tensor]]:
    sweep = _best_sweep(network, data)
    assert sweep is not None

    def kernel(
        data: Tensor,
        parameters: Tensor,
        state: Tensor,
        state_cell: Tensor | None = None,
        sequence_length: Tensor | None = None,
        *,
        training: bool,
        generator: torch.Generator,
    ) -> list[Tensor]:
        return forward(network, sweep, [data, parameters, state, state_cell, sequence_length], training, generator)

    return kernel


def sweeps_natively(inputs: list[Spec]) -> bool:
    """Whether an unrolled cell that reads these has a native kernel."""
    return float32_on_cpu(inputs) and native.library() is not None


@unrolled.unrolled.faster(when=sweeps_natively)
def _(*data: Tensor, network: Network, training: bool) -> list[Tensor]:
    return unrolled.forward(_masked_native_sweep, *data, network=network, training=training)


def _masked_native_sweep(
    network: Network, data: Tensor, weights: Weights, states: Sequence[Tensor], masks: Tensor | None
) -> Sequence[Tensor]:
    return native_sweep(network, data, weights, states, None, masks)


def _aten_sweep(
    network: Network, data: Tensor, weights: Weights, states: Sequence[Tensor], lengths: Tensor | None
) -> Sequence[Tensor]:
    if lengths is None:
        return _whole_sweep(network, data, weights, states)
    # One more feature marks the padding. Its weights saturate the gates, so an LSTM's cell state passes through
    # exactly. Its hidden state does not, and is read from the outputs.
    column = tensor_beside(data, _HOLDING[network.mode]).repeat_interleave(network.state_size)[:, None]
    marked = weights._replace(i2h=torch.cat([weights.i2h, column * (torch.finfo(data.dtype).max / 8)], 1))
    output, _, *cell = _whole_sweep(network, torch.cat([data, ~is_inside(data, lengths)], 2), marked, states)
    last = output[lengths - 1, torch.arange(len(lengths), device=data.device)]
    return [output, last.where(lengths[:, None] > 0, states[0]), *cell]


def _whole_sweep(network: Network, data: Tensor, weights: Weights, states: Sequence[Tensor]) -> Sequence[Tensor]:
    tensors = [*weights[:4]]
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
