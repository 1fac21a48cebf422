"""`RNN` as the target's own recurrent layers, or where those cannot serve, as a scan over its steps."""

from collections.abc import Sequence

import torch
from torch import Tensor

from relight._export.control import scan
from relight._export.lowerings import Target, lowering
from relight._onnx.cells import ONNX_CELLS
from relight._ops.rnn.cells import GATES, Network, RnnPass, Weights, step_by_step


@lowering("RNN")
def _rnn(
    data: Tensor,
    parameters: Tensor,
    state: Tensor,
    state_cell: Tensor | None = None,
    sequence_length: Tensor | None = None,
    *,
    network: Network,
    target: Target,
) -> list[Tensor]:
    rnn_pass: RnnPass = _scanned_pass
    if target == "onnx" and network.is_basic:
        rnn_pass = _onnx_pass
    elif target == "torch" and network.is_basic and sequence_length is None and isinstance(data.shape[0], int):
        rnn_pass = _torch_pass  # Tracing it would fix the number of steps.
    optional = [each for each in (state_cell, sequence_length) if each is not None]
    return network.run(rnn_pass, torch.empty(0), data, parameters, state, *optional)


def _onnx_pass(
    network: Network, data: Tensor, weights: Weights, states: Sequence[Tensor], lengths: Tensor | None
) -> list[Tensor]:
    cell = ONNX_CELLS[network.mode]

    def reordered(packed: Tensor) -> Tensor:
        gates = packed.chunk(GATES[network.mode])
        return torch.cat([gates[at] for at in cell.gate_order])[None]

    i2h, h2h, *biases = map(reordered, weights[:4])
    firsts, (steps, batch, _) = [state[None] for state in states], data.shape
    output, *lasts = torch.onnx.ops.symbolic_multi_out(
        cell.op_type,
        [data, i2h, h2h, torch.cat(biases, 1), None if lengths is None else lengths.int(), *firsts],
        cell.attributes(network.state_size),
        dtypes=[data.dtype] * (1 + len(states)),
        shapes=[[steps, 1, batch, network.state_size], *[[1, batch, network.state_size]] * len(states)],
    )
    if lengths is not None:  # ONNX gives an empty sequence zeros, and not its first states.
        lasts = [last.where(lengths[:, None] > 0, first) for last, first in zip(lasts, firsts, strict=True)]
    return [output.squeeze(1), *(last.squeeze(0) for last in lasts)]


def _torch_pass(
    network: Network, data: Tensor, weights: Weights, states: Sequence[Tensor], lengths: Tensor | None
) -> list[Tensor]:
    firsts, matrices = [state[None] for state in states], list(weights[:4])
    settings = {"has_biases": True, "num_layers": 1, "dropout": 0.0, "bidirectional": False, "batch_first": False}
    layer = getattr(torch, network.mode)
    output, *lasts = layer(data, firsts if network.mode == "lstm" else firsts[0], matrices, train=False, **settings)
    return [output, *(last.squeeze(0) for last in lasts)]


def _scanned_pass(
    network: Network, data: Tensor, weights: Weights, states: Sequence[Tensor], lengths: Tensor | None
) -> list[Tensor]:
    count = len(states)

    def step(rows: Sequence[Tensor], carried: Sequence[Tensor], matrices: Sequence[Tensor]) -> list[Tensor]:
        left = None if lengths is None else carried[count]
        output, *new = step_by_step(network, rows[0][None], Weights(*matrices), carried[:count], left)
        return [output[0], *new, *([] if left is None else [left - 1])]

    firsts = [*states, *([] if lengths is None else [lengths])]
    return scan(step, [data], firsts, [each for each in weights if each is not None])[: 1 + count]
