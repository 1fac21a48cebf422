"""The step-by-step part of one recurrent layer, as a compiled graph runs it for inference."""

import torch
from torch import Tensor
from torch.nn.functional import linear

from relight._core.ops.operator import op
from relight._core.types.specs import Slot, same_shape
from relight._ops.rnn.cells import CellKind, Network, cell_step


def _prepared_shape(inputs: list[Slot], outs: list[Slot]) -> None:
    for given, out in zip(inputs, outs, strict=True):
        same_shape(given, out)


@op("_prepare_recurrence", internal=True, shape=_prepared_shape, outputs=("weight", "bias"), prepares_weights=True)
def prepare_recurrence(weight: Tensor, bias: Tensor, *, mode: CellKind) -> list[Tensor]:
    """Take the h2h weights and biases of all directions. A faster pair of kernels may arrange them in any way."""
    return [weight, bias]


def _recurrence_shape(gates: Slot, hidden: Slot, outs: list[Slot]) -> None:
    directions, batch, size = hidden.shape
    outs[0].has_shape((gates.shape[0], batch, directions * size))
    same_shape(hidden, *outs[1:])


@op(
    "_recurrence",
    internal=True,
    shape=_recurrence_shape,
    uses={"cell": lambda mode: mode == "lstm"},
    outputs=lambda mode: ["output", "last_hidden", "last_cell"][: 2 + (mode == "lstm")],
)
def recurrence(
    gates: Tensor, weight: Tensor, bias: Tensor, hidden: Tensor, cell: Tensor | None = None, *, mode: CellKind
) -> list[Tensor]:
    """`gates` holds the input's share of each step, with the directions side by side, as the output has them."""
    network, outputs, last = Network(mode, hidden.shape[2], num_layers=1, bidirectional=False), [], []
    for at, given in enumerate(gates.chunk(len(hidden), 2)):
        states, steps = [each[at] for each in (hidden, cell) if each is not None], []
        for i2h in given.flip(0) if at else given:
            states = cell_step(network, i2h, linear(states[0], weight[at], bias[at]), states)
            steps.append(states[0])
        outputs.append(torch.stack(steps[::-1] if at else steps))
        last.append(states)
    return [torch.cat(outputs, 2), *map(torch.stack, zip(*last, strict=True))]
