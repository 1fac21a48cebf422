"""Faster kernels for `RNN` and unrolled cells: the native one, or else ATen's, which is cuDNN's on a GPU."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from relight._core.types.devices import tensor_beside
from relight._core.types.specs import Spec
from relight._kernels.conditions import float32_on_cpu
from relight._kernels.native import abi
from relight._kernels.native.rnn import native_pass
from relight._ops.rnn import unrolled
from relight._ops.rnn.cells import Network, RnnPass, Weights, is_inside
from relight._ops.rnn.recurrent import forward, rnn

#: The signs of the inputs that make a cell's gates hold its state. The other cells have no such gates.
_HOLDING = {"lstm": (-1, 1, 0, 0), "gru": (0, 1, 0)}


def _best_pass(network: Network, data: Spec) -> RnnPass | None:
    if not (network.is_basic and (data.size > 0 if data.device.is_gpu else float32_on_cpu([data]))):
        return None
    if not data.device.is_gpu and data.shape[:2] == (1, 1):
        return None  # Packing a weight that is used once costs more than using it.
    if not data.device.is_gpu and abi.library() is not None:
        return native_pass
    return _aten_pass if network.mode in _HOLDING or not network.use_sequence_length else None


@rnn.faster(when=lambda network, data: _best_pass(network, data) is not None, staged=True)
def _(network: Network, data: Spec, masks: Spec) -> Callable[..., list[Tensor]]:
    rnn_pass = _best_pass(network, data)
    assert rnn_pass is not None
    is_one_call = data.device.is_gpu and not (network.use_sequence_length or masks.size)
    run = partial(_whole_network, network) if is_one_call else partial(network.run, rnn_pass)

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
        return forward(network, run, [data, parameters, state, state_cell, sequence_length], training, generator)

    return kernel


def has_native_pass(inputs: list[Spec]) -> bool:
    """Whether an unrolled cell that reads these has a native kernel."""
    return float32_on_cpu(inputs) and abi.library() is not None


@unrolled.unrolled.faster(when=has_native_pass)
def _(*data: Tensor, network: Network, training: bool) -> list[Tensor]:
    return unrolled.forward(_masked_native_pass, *data, network=network, training=training)


def _masked_native_pass(
    network: Network, data: Tensor, weights: Weights, states: Sequence[Tensor], masks: Tensor | None
) -> Sequence[Tensor]:
    return native_pass(network, data, weights, states, None, masks)


def _aten_pass(
    network: Network, data: Tensor, weights: Weights, states: Sequence[Tensor], lengths: Tensor | None
) -> Sequence[Tensor]:
    if lengths is None:
        return _whole_pass(network, data, weights, states)
    # One more feature marks the padding. Its weights saturate the gates, so an LSTM's cell state passes through
    # exactly. Its hidden state does not, and is read from the outputs.
    column = tensor_beside(data, _HOLDING[network.mode]).repeat_interleave(network.state_size)[:, None]
    marked = weights._replace(i2h=torch.cat([weights.i2h, column * (torch.finfo(data.dtype).max / 8)], 1))
    output, _, *cell = _whole_pass(network, torch.cat([data, ~is_inside(data, lengths)], 2), marked, states)
    last = output[lengths - 1, torch.arange(len(lengths), device=data.device)]
    return [output, last.where(lengths[:, None] > 0, states[0]), *cell]


def _whole_pass(network: Network, data: Tensor, weights: Weights, states: Sequence[Tensor]) -> Sequence[Tensor]:
    tensors = [*weights[:4]]
    if not data.is_cpu:  # cuDNN wants one buffer, and warns if it has to make it.
        pieces = torch.cat([each.flatten() for each in tensors]).split([each.numel() for each in tensors])
        tensors = [piece.view_as(each) for piece, each in zip(pieces, tensors, strict=True)]
    output, *last = _aten_layers(network, data, tensors, [state[None] for state in states], 1, bidirectional=False)
    return [output, *[state[0] for state in last]]


def _whole_network(network: Network, _masks: Tensor, data: Tensor, packed: Tensor, *states: Tensor) -> Sequence[Tensor]:
    """cuDNN packs weights as MXNet does, so it reads them where they lie, if they begin their block of memory."""
    if packed.storage_offset() or not packed.is_contiguous():
        packed = packed.clone(memory_format=torch.contiguous_format)
    weights = [tensor for each in network.unpack(packed, data.shape[2]) for tensor in each[:4]]
    results = _aten_layers(network, data, weights, states, network.num_layers, network.bidirectional)
    return results if network.state_outputs else results[:1]


def _aten_layers(
    network: Network, data: Tensor, weights: list[Tensor], states: Sequence[Tensor], layers: int, bidirectional: bool
) -> Sequence[Tensor]:
    first = [state.contiguous() for state in states]
    return getattr(torch, network.mode)(
        data.contiguous(),
        first if network.mode == "lstm" else first[0],
        weights,
        has_biases=True,
        num_layers=layers,
        dropout=0,
        train=torch.is_grad_enabled(),
        bidirectional=bidirectional,
        batch_first=False,
    )
