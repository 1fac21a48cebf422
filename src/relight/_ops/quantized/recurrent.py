"""An LSTM whose inputs, hidden states and weights have 8 bits."""

from collections.abc import Sequence
from functools import partial
from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import linear

from relight._core.ops.call import Call
from relight._core.ops.operator import op
from relight._core.state.modes import Mode
from relight._core.types.dtypes import int8, uint8
from relight._core.types.errors import ArgumentError
from relight._core.types.specs import Facts, Slot
from relight._ops.quantized.canonical import saturate
from relight._ops.quantized.composite import call_like
from relight._ops.quantized.ranges import LARGEST_SCALE, are_float, are_single, greatest
from relight._ops.rnn.cells import Network, Weights, cell_step
from relight._ops.rnn.recurrent import rnn


def _shape(inputs: list[Slot], outs: list[Slot], call: Call, np_shape: bool) -> None:
    if call.attrs["projection_size"] or call.attrs["use_sequence_length"] or not call.attrs["quantized"]:
        raise ArgumentError("it is always quantised, and takes no projection_size or use_sequence_length. Use RNN.")
    are_single(*inputs[4:])
    known = [slot.facts for slot in inputs[:4]], [*[slot.facts for slot in outs], Facts(), Facts()]
    before, after = call_like(rnn, call).infer(*known, Mode(np_shape=np_shape), ["shape"])
    for slot, facts in zip([*inputs[:4], *outs], [*before, *after], strict=False):
        slot.has_shape(facts.shape)


def _dtype(inputs: list[Slot], outs: list[Slot]) -> None:
    inputs[0].has_dtype(uint8)
    are_float(*inputs[1:], *outs)


@op(
    "_contrib_quantized_rnn",
    shape=_shape,
    dtype=_dtype,
    derived={"network": Network},
    outputs=lambda state_outputs: ("output", "state_output", "statecell_ouput")[: 1 + 2 * state_outputs],  # Sic.
    no_gradient=True,
    needs_blas=True,
)
def quantized_rnn(
    data: Tensor,
    parameters: Tensor,
    state: Tensor,
    state_cell: Tensor,
    data_scale: Tensor,
    data_shift: Tensor,
    *,
    state_size: int,
    num_layers: int,
    bidirectional: bool = False,
    mode: Literal["lstm"],
    p: float = 0,
    state_outputs: bool = False,
    projection_size: int | None = None,
    lstm_state_clip_min: float | None = None,
    lstm_state_clip_max: float | None = None,
    lstm_state_clip_nan: bool = False,
    use_sequence_length: bool = False,
    quantized: bool = True,
    network: Network,
) -> list[Tensor]:
    """Run `RNN`'s LSTM for inference, on uint8 data that is `real * data_scale + data_shift`. The outputs are float32.

    Hidden states are quantised as the data is. The weights become int8, with one scale for each row of each gate.
    """
    matrices = [matrix for each in network.unpack(parameters, data.shape[2]) for matrix in each[:2]]
    scales = (greatest(int8) / torch.cat(matrices, 1).abs().amax(1, keepdim=True)).nan_to_num(posinf=LARGEST_SCALE)
    real = (data.float() - data_shift) / data_scale
    rnn_pass = partial(_quantized_pass, scales, data_scale, data_shift)
    return network.run(rnn_pass, real.new_empty(0), real, parameters, state, state_cell)


def _quantized_pass(
    scales: Tensor,
    data_scale: Tensor,
    data_shift: Tensor,
    network: Network,
    data: Tensor,
    weights: Weights,
    states: Sequence[Tensor],
    lengths: Tensor | None,
) -> list[Tensor]:
    def rounded(hidden: Tensor) -> Tensor:
        return (saturate.kernel(hidden * data_scale + data_shift, dtype=uint8).float() - data_shift) / data_scale

    i2h, h2h = (saturate.kernel(each * scales, dtype=int8) / scales for each in weights[:2])
    hidden, cell = rounded(states[0]), states[1]
    outputs = []
    for share in linear(data, i2h, weights.i2h_bias):
        hidden, cell = cell_step(network, share, linear(hidden, h2h, weights.h2h_bias), [hidden, cell])
        hidden = rounded(hidden)
        outputs.append(hidden)
    return [torch.stack(outputs), hidden, cell]
