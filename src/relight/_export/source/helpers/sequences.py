"""Padded sequences, attention, recurrence and loops."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def mask_padding(x: Tensor, lengths: Tensor, dim: int = 0, value: float = 0) -> Tensor:
    """Fill the steps after each sequence's end. Time is axis `dim`, which is 0 or 1."""
    steps = torch.arange(x.size(dim), device=x.device)
    padding = (steps[:, None] >= lengths.long()).movedim(0, dim)
    return x.masked_fill(padding.reshape(padding.shape + (1,) * (x.ndim - 2)), value)


def last_steps(x: Tensor, lengths: Tensor) -> Tensor:
    """Return the last step of each sequence, or zeros if it has none. Time is first."""
    x = torch.cat([torch.zeros_like(x[:1]), x])
    batch = torch.arange(x.size(1), device=x.device)
    return x[lengths.long().clamp(max=x.size(0) - 1), batch]


def reverse_sequences(x: Tensor, lengths: Tensor) -> Tensor:
    """Reverse each sequence, and leave its padding where it is. Time is first."""
    steps, lengths = torch.arange(x.size(0), device=x.device)[:, None], lengths.long()
    batch = torch.arange(x.size(1), device=x.device)
    return x[torch.where(steps < lengths, lengths - 1 - steps, steps), batch]


def masked_softmax(x: Tensor, lengths: Tensor, dim: int = -1) -> Tensor:
    """Take the softmax of the first `lengths` elements of each row. Others give 0."""
    x = x.movedim(dim, -1)
    steps = torch.arange(x.size(-1), device=x.device)
    padding = steps >= lengths.reshape(*x.shape[:-1], 1)
    x = x.masked_fill(padding, torch.finfo(x.dtype).min).softmax(-1)
    return x.masked_fill(padding, 0).movedim(-1, dim)


def split_heads(x: Tensor, heads: int) -> Tensor:
    """Turn (length, batch, heads * size) into (batch * heads, length, size)."""
    return x.reshape(x.size(0), x.size(1) * heads, -1).transpose(0, 1)


def merge_heads(x: Tensor, heads: int) -> Tensor:
    """Turn (batch * heads, length, size) into (length, batch, heads * size)."""
    return x.transpose(0, 1).reshape(x.size(1), -1, heads * x.size(2))


def ctc_loss(
    scores: Tensor,
    labels: Tensor,
    steps: Tensor | None = None,
    lengths: Tensor | None = None,
    blank_last: bool = False,
) -> Tensor:
    """Return each sequence's CTC loss. Labels end at 0, or at -1 if `blank_last`."""
    blank, end = (scores.size(2) - 1, -1) if blank_last else (0, 0)
    if steps is None:
        steps = torch.full(scores.shape[1:2], scores.size(0))
    if lengths is None:
        lengths = (labels != end).cumprod(1).sum(1)
    return F.ctc_loss(
        scores.log_softmax(2),
        labels.long().clamp(min=0),
        steps.long(),
        lengths.long(),
        blank,
        reduction="none",
        zero_infinity=True,
    )


def run_padded(
    rnn: nn.Module,
    x: Tensor,
    lengths: Tensor,
    state: Tensor | tuple[Tensor, ...] | None = None,
) -> tuple[Tensor, Tensor | tuple[Tensor, ...]]:
    """Run a recurrent layer on padded sequences. An empty one keeps its state."""
    steps, is_used = lengths.long().clamp(min=1).cpu(), lengths[:, None] >= 1
    packed = nn.utils.rnn.pack_padded_sequence(x, steps, enforce_sorted=False)
    packed, last = rnn(packed, state)
    output, _ = nn.utils.rnn.pad_packed_sequence(packed, total_length=x.size(0))
    if isinstance(last, tuple):
        pairs = zip(last, (0, 0) if state is None else state, strict=True)
        return output * is_used, tuple(new.where(is_used, old) for new, old in pairs)
    return output * is_used, last.where(is_used, 0 if state is None else state)


class PackedRNN(nn.Module):
    """A recurrent layer that is given its weights, and may clip an LSTM's cell state.

    The weights are one vector: the matrices of each layer and direction, and then
    their biases. It returns the output and then the last states.
    """

    def __init__(
        self,
        mode: str,
        hidden_size: int,
        num_layers: int = 1,
        dropout: float = 0,
        bidirectional: bool = False,
        proj_size: int = 0,
        clip: tuple[float, float] | None = None,
        clip_nan: bool = False,
    ) -> None:
        super().__init__()
        self.mode, self.hidden_size, self.proj_size = mode, hidden_size, proj_size
        self.num_layers, self.directions = num_layers, 1 + bidirectional
        self.dropout, self.clip, self.clip_nan = nn.Dropout(dropout), clip, clip_nan

    def forward(
        self,
        x: Tensor,
        packed: Tensor,
        states: list[Tensor],
        lengths: Tensor | None = None,
    ) -> tuple[Tensor, ...]:
        if lengths is None:
            lengths = torch.full(x.shape[1:2], x.size(0), device=x.device)
        passes = zip(self.unpack(packed, x.size(2)), *states, strict=True)
        last = []
        for layer in range(self.num_layers):
            x, outputs = self.dropout(x) if layer else x, []
            for backwards in range(self.directions):
                weights, *state = next(passes)
                steps = []
                for time in range(x.size(0))[:: -1 if backwards else 1]:
                    new = self.step(x[time], state, weights)
                    inside = (time < lengths.long())[:, None]
                    state = [
                        a.where(inside, b) for a, b in zip(new, state, strict=True)
                    ]
                    steps.append(state[0].where(inside, 0))
                outputs.append(torch.stack(steps[::-1] if backwards else steps))
                last.append(state)
            x = torch.cat(outputs, dim=2)
        return x, *map(torch.stack, zip(*last, strict=True))

    def unpack(self, packed: Tensor, input_size: int) -> list[list[Tensor]]:
        """Return the three matrices and two biases of each layer and direction."""
        rows = {"lstm": 4, "gru": 3}.get(self.mode, 1) * self.hidden_size
        size = self.proj_size or self.hidden_size
        count = self.num_layers * self.directions
        shapes = []
        for at in range(count):
            inputs = input_size if at < self.directions else size * self.directions
            shapes += [(rows, inputs), (rows, size), (self.proj_size, self.hidden_size)]
        *pieces, rest = packed.split([a * b for a, b in shapes] + [2 * count * rows])
        matrices = [
            piece.view(shape) for piece, shape in zip(pieces, shapes, strict=True)
        ]
        biases = rest.view(count, 2, rows)
        return [[*matrices[3 * at : 3 * at + 3], *biases[at]] for at in range(count)]

    def step(
        self, x: Tensor, state: list[Tensor], weights: list[Tensor]
    ) -> list[Tensor]:
        """Return the states after one step."""
        weight_ih, weight_hh, weight_hr, bias_ih, bias_hh = weights
        ih, hh = F.linear(x, weight_ih, bias_ih), F.linear(state[0], weight_hh, bias_hh)
        if self.mode == "gru":
            reset, update, _ = torch.sigmoid(ih + hh).chunk(3, dim=1)
            new = torch.tanh(ih.chunk(3, dim=1)[2] + reset * hh.chunk(3, dim=1)[2])
            return [new.lerp(state[0], update)]
        if self.mode != "lstm":
            return [F.relu(ih + hh) if self.mode == "rnn_relu" else torch.tanh(ih + hh)]
        admit, forget, candidate, emit = (ih + hh).chunk(4, dim=1)
        cell = forget.sigmoid() * state[1] + admit.sigmoid() * candidate.tanh()
        if self.clip:
            cell = cell.nan_to_num(self.clip[0]) if self.clip_nan else cell
            cell = cell.clamp(*self.clip)
        hidden = emit.sigmoid() * cell.tanh()
        return [F.linear(hidden, weight_hr) if self.proj_size else hidden, cell]


def unroll(
    cell: nn.Module, steps: list[Tensor], state: Tensor | tuple[Tensor, ...]
) -> tuple[list[Tensor], Tensor | tuple[Tensor, ...]]:
    """Run a cell over the steps of a sequence. Return its outputs and last state."""
    outputs = []
    for step in steps:
        state = cell(step, state)
        outputs.append(state[0] if isinstance(state, tuple) else state)
    return outputs, state


def take_step(
    step: nn.Module, inputs: list[Tensor], states: int
) -> tuple[list[Tensor], list[Tensor]]:
    """Call the body of a loop. Return its outputs, and the states that follow them."""
    found = step(*inputs)
    results = list(found) if isinstance(found, tuple) else [found]
    return results[: len(results) - states], results[len(results) - states :]


def foreach(
    step: nn.Module, data: list[Tensor], states: list[Tensor], *others: Tensor
) -> list[Tensor]:
    """Call `step(*rows, *states, *others)` on each row. Return stacks, then states."""
    outputs = []
    for rows in zip(*data, strict=True):
        inputs = [*map(torch.atleast_1d, rows), *states, *others]
        output, states = take_step(step, inputs, len(states))
        outputs.append(output)
    return [*map(torch.stack, zip(*outputs, strict=True)), *states]


def while_loop(
    condition: nn.Module,
    step: nn.Module,
    limit: int,
    states: list[Tensor],
    *others: Tensor,
) -> list[Tensor]:
    """Call `step(*states, *others)` while `condition` holds, at most `limit` times.

    Return stacks of its outputs, filled up to `limit` rows with zeros, then the states.
    """
    outputs: list[list[Tensor]] = []
    while len(outputs) < limit and condition(*states, *others):
        output, states = take_step(step, [*states, *others], len(states))
        outputs.append(output)
    if not outputs:  # A step is taken all the same, to find the shapes.
        output, _ = take_step(step, [*states, *others], len(states))
    outputs += [list(map(torch.zeros_like, output))] * (limit - len(outputs))
    return [*map(torch.stack, zip(*outputs, strict=True)), *states]
