"""The mathematics of a stack of recurrent layers, and how its weights are packed into one vector."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import linear

from relight._core.types.errors import ArgumentError, ShapeError
from relight._core.types.shapes import Shape
from relight._ops.tensor.sequences import sequence_reverse

CellKind = Literal["gru", "lstm", "rnn_relu", "rnn_tanh"]
#: The gates are input, forget, candidate and output in an LSTM, and reset, update and candidate in a GRU.
GATES = {"rnn_relu": 1, "rnn_tanh": 1, "gru": 3, "lstm": 4}


class Weights(NamedTuple):
    """The weights of one direction of one layer. The rows of each gate lie together."""

    i2h: Tensor
    h2h: Tensor
    i2h_bias: Tensor
    h2h_bias: Tensor
    projection: Tensor | None = None


#: Runs one direction of one layer from the first step to the last. It takes the network, the steps, the weights,
#: the first states and the sequences' lengths, and returns each step's output followed by the last states.
RnnPass = Callable[["Network", Tensor, Weights, Sequence[Tensor], Tensor | None], Sequence[Tensor]]


def _views(vector: Tensor, shapes: list[Shape]) -> list[Tensor]:
    pieces = vector.split([math.prod(shape) for shape in shapes])
    return [piece.view(shape) for piece, shape in zip(pieces, shapes, strict=True)]


@dataclass(frozen=True)
class Network:
    """The attributes of `RNN`, and what follows from them."""

    mode: CellKind
    state_size: int
    num_layers: int
    bidirectional: bool
    p: float = 0
    state_outputs: bool = False
    projection_size: int | None = None
    lstm_state_clip_min: float | None = None
    lstm_state_clip_max: float | None = None
    lstm_state_clip_nan: bool = False
    use_sequence_length: bool = False

    def __post_init__(self) -> None:
        for name in ("state_size", "num_layers", "projection_size"):
            if (size := getattr(self, name)) is not None and size < 1:
                raise ArgumentError(f"{name} must be at least 1, not {size}.")
        if not 0 <= self.p <= 1:
            raise ArgumentError(f"p must be between 0 and 1, not {self.p}.")
        low, high = self.lstm_state_clip_min, self.lstm_state_clip_max
        if (low is None) != (high is None):
            raise ArgumentError("lstm_state_clip_min and lstm_state_clip_max must be given together.")
        if low is not None and high is not None and not low <= high:
            raise ArgumentError(f"lstm_state_clip_min is {low}, which is above lstm_state_clip_max, {high}.")
        if self.mode != "lstm" and not self.is_basic:
            raise ArgumentError(f"projection and state clipping need mode 'lstm', not {self.mode!r}.")

    @property
    def is_basic(self) -> bool:
        """Whether it has neither projection nor clipping."""
        return self.projection_size is None and self.lstm_state_clip_min is None

    @property
    def directions(self) -> int:
        """The number of passes over the sequence in each layer."""
        return 1 + self.bidirectional

    @property
    def state_sizes(self) -> Shape:
        """The size of the hidden state, which is also each step's output, and of an LSTM's cell state."""
        return (self.projection_size or self.state_size, self.state_size)[: 1 + (self.mode == "lstm")]

    @property
    def output_size(self) -> int:
        """The size of one step of a layer's output."""
        return self.directions * self.state_sizes[0]

    def parameter_count(self, input_size: int) -> int:
        """Return the length of the packed vector."""
        first, later = (sum(map(math.prod, self._matrices(size))) for size in (input_size, self.output_size))
        return self.directions * (first + (self.num_layers - 1) * later + 2 * self.num_layers * self._rows)

    def input_size(self, parameter_count: int) -> int:
        """Return the size of the input that a packed vector is for."""
        size, extra = divmod(parameter_count - self.parameter_count(0), self.directions * self._rows)
        if size < 0 or extra:
            raise ShapeError(f"parameters has {parameter_count} elements, which suits no size of input.")
        return size

    def unpack(
        self, parameters: Any, input_size: int, split: Callable[[Any, list[Shape]], list[Any]] = _views
    ) -> list[Weights]:
        """Return the weights of each layer and direction. All matrices are packed before all biases."""
        sizes = [input_size] * self.directions + [self.output_size] * (self.directions * (self.num_layers - 1))
        shapes = [shape for size in sizes for shape in self._matrices(size)] + [(self._rows,)] * (2 * len(sizes))
        views = split(parameters, shapes)
        matrices, biases = iter(views), iter(views[-2 * len(sizes) :])
        return [
            Weights(next(matrices), next(matrices), next(biases), next(biases), next(matrices) if projects else None)
            for projects in [self.projection_size] * len(sizes)
        ]

    def run(self, rnn_pass: RnnPass, masks: Tensor, data: Tensor, parameters: Tensor, *rest: Tensor) -> list[Tensor]:
        """Return the visible outputs, given all of the operator's inputs and the dropout masks, if there are any."""
        states, lengths = (rest[:-1], rest[-1].long()) if self.use_sequence_length else (rest, None)
        rnn_passes = zip(self.unpack(parameters, data.shape[2]), *states, strict=True)
        data, last = _without_padding(data, lengths), []
        for layer in range(self.num_layers):
            if layer and len(masks):
                data = data * masks[layer - 1]
            outputs = []
            for backwards in range(self.directions):
                weights, *first = next(rnn_passes)
                steps = _reversed(data, lengths) if backwards else data
                output, *final = (
                    rnn_pass(self, steps, weights, first, lengths)
                    if math.prod(data.shape[:2])
                    else self._idle(data, first)
                )
                outputs.append(_reversed(output, lengths) if backwards else output)
                last.append(final)
            data = _without_padding(torch.cat(outputs, 2) if self.bidirectional else outputs[0], lengths)
        return [data, *map(torch.stack, zip(*last, strict=True))] if self.state_outputs else [data]

    @property
    def _rows(self) -> int:
        return GATES[self.mode] * self.state_size

    def _matrices(self, input_size: int) -> list[Shape]:
        shapes: list[Shape] = [(self._rows, input_size), (self._rows, self.state_sizes[0])]
        return [*shapes, (self.projection_size, self.state_size)] if self.projection_size else shapes

    def _idle(self, data: Tensor, states: Sequence[Tensor]) -> list[Tensor]:
        """Return what an `RnnPass` would give for no steps or no sequences."""
        return [data.new_zeros((*data.shape[:2], self.state_sizes[0])), *states]


def is_inside(data: Tensor, lengths: Tensor) -> Tensor:
    """Return whether each step belongs to its sequence, ready to broadcast against `data`."""
    return (torch.arange(data.shape[0], device=data.device)[:, None] < lengths)[..., None]


def _without_padding(data: Tensor, lengths: Tensor | None) -> Tensor:
    return data if lengths is None else data.where(is_inside(data, lengths), 0)


def _reversed(data: Tensor, lengths: Tensor | None) -> Tensor:
    return data.flip(0) if lengths is None else sequence_reverse.kernel(data, lengths)


def step_by_step(
    network: Network, data: Tensor, weights: Weights, states: Sequence[Tensor], lengths: Tensor | None
) -> list[Tensor]:
    """The `RnnPass` that defines the others. A sequence that has ended keeps its states."""
    inside = None if lengths is None else is_inside(data, lengths)
    outputs = []
    for time, i2h in enumerate(linear(data, weights.i2h, weights.i2h_bias)):
        new = cell_step(network, i2h, linear(states[0], weights.h2h, weights.h2h_bias), states)
        if weights.projection is not None:
            new[0] = linear(new[0], weights.projection)
        states = new if inside is None else [a.where(inside[time], b) for a, b in zip(new, states, strict=True)]
        outputs.append(states[0])
    return [torch.stack(outputs), *states]


def cell_step(network: Network, i2h: Tensor, h2h: Tensor, states: Sequence[Tensor]) -> list[Tensor]:
    """Return the next states, from the input's and the state's share of the gates."""
    if network.mode == "lstm":
        admit, forget, candidate, emit = (i2h + h2h).chunk(4, 1)
        cell = _clipped(network, forget.sigmoid() * states[1] + admit.sigmoid() * candidate.tanh())
        return [emit.sigmoid() * cell.tanh(), cell]
    if network.mode == "gru":
        split = 2 * network.state_size
        reset, update = (i2h[:, :split] + h2h[:, :split]).sigmoid().chunk(2, 1)
        return [(i2h[:, split:] + reset * h2h[:, split:]).tanh().lerp(states[0], update)]
    return [(i2h + h2h).relu() if network.mode == "rnn_relu" else (i2h + h2h).tanh()]


def _clipped(network: Network, cell: Tensor) -> Tensor:
    low, high = network.lstm_state_clip_min, network.lstm_state_clip_max
    if low is None:
        return cell
    return (cell.nan_to_num(low) if network.lstm_state_clip_nan else cell).clamp(low, high)
