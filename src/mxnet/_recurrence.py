"""What the recurrent cells of `mx.rnn` and of Gluon share. It works on arrays and on symbols alike.

A sequence is a list of steps, or is merged into one tensor with a time axis.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from mxnet import ndarray, symbol
from mxnet._kinds import classic_code, like
from mxnet._settings import choose
from mxnet.base import _as_list
from mxnet.ndarray import NDArray
from mxnet.symbol import Symbol
from relight._engine import ShapeError
from relight._engine.operators import Network

#: A step's output, or a whole sequence of them, and the states that follow.
Result = tuple[Any, list[Any]]
#: Applies an activation to a tensor, and takes the name of the result.
Activate = Callable[..., Any]

#: What the names of each mode's gates end in, in the order of their rows in a weight.
GATE_NAMES = {"rnn_relu": [""], "rnn_tanh": [""], "lstm": ["_i", "_f", "_c", "_o"], "gru": ["_r", "_z", "_o"]}


def gates_of(mode: str) -> list[str]:
    """Return the names of a fused network's gates."""
    return choose("mode", mode, GATE_NAMES)


def namespace_of(sequence: Any) -> Any:
    """Return `mx.sym` or `mx.nd`, whichever suits a tensor or a list of them."""
    return symbol if isinstance(_as_list(sequence)[0], Symbol) else ndarray


def activation(function: str | Activate) -> Activate:
    """Return an activation that is given by its name, or is a function already."""
    if not isinstance(function, str):
        return function
    return lambda x, name=None: namespace_of(x).Activation(x, act_type=function, name=name)


# One step. `i2h` and `h2h` are the input's and the state's shares of all the gates, which lie along `axis`.

_TANH, _SIGMOID = activation("tanh"), activation("sigmoid")


def simple_step(i2h: Any, h2h: Any, states: Sequence[Any], name: str, squash: Activate, axis: int = 1) -> Result:
    """Take a step of an Elman cell."""
    output = squash(namespace_of(i2h).elemwise_add(i2h, h2h, name=name + "plus0"), name=name + "out")
    return output, [output]


def lstm_step(
    i2h: Any,
    h2h: Any,
    states: Sequence[Any],
    name: str,
    squash: Activate = _TANH,
    axis: int = 1,
    gate: Activate = _SIGMOID,
    output_name: str = "out",
) -> Result:
    """Take a step of an LSTM."""
    ops = namespace_of(i2h)
    parts = ops.split(ops.elemwise_add(i2h, h2h, name=name + "plus0"), num_outputs=4, axis=axis, name=name + "slice")
    admit, forget, candidate, emit = (
        (squash if letter == "c" else gate)(part, name=name + letter)
        for letter, part in zip("ifco", parts, strict=True)
    )
    kept = ops.elemwise_mul(forget, states[1], name=name + "mul0")
    cell = ops.elemwise_add(kept, ops.elemwise_mul(admit, candidate, name=name + "mul1"), name=name + "state")
    output = ops.elemwise_mul(emit, squash(cell, name=name + "activation0"), name=name + output_name)
    return output, [output, cell]


def gru_step(i2h: Any, h2h: Any, states: Sequence[Any], name: str, squash: Activate = _TANH, axis: int = 1) -> Result:
    """Take a step of a GRU. As in cuDNN, the reset gate applies after the state's product, not before it."""
    ops = namespace_of(i2h)
    seen = ops.split(i2h, num_outputs=3, axis=axis, name=name + "i2h_slice")
    recalled = ops.split(h2h, num_outputs=3, axis=axis, name=name + "h2h_slice")
    reset, update = (
        _SIGMOID(ops.elemwise_add(seen[at], recalled[at], name=f"{name}plus{at}"), name=f"{name}{letter}_act")
        for at, letter in enumerate("rz")
    )
    candidate = squash(seen[2] + reset * recalled[2], name=name + "h_act")
    output = ops.elemwise_add((1 - update) * candidate, update * states[0], name=name + "out")
    return output, [output]


def pickled_windows(cell: Any) -> dict[str, dict[str, Any]]:
    """Return the settings of both convolutions of a cell that MXNet pickled, which has an attribute for each."""
    saved = vars(cell)
    return {
        source: {"kernel": saved[f"_{source}_kernel"]}
        | {key: saved[f"_{source}_{key}"] for key in ("stride", "pad", "dilate") if f"_{source}_{key}" in saved}
        for source in ("i2h", "h2h")
    }


def same_padding(kernel: Sequence[int], dilate: Sequence[int]) -> tuple[int, ...]:
    """Return the padding with which a convolution keeps the size of a state."""
    if not all(size % 2 for size in kernel):
        raise AssertionError(f"h2h_kernel must have odd sizes, so that the state keeps its shape, but is {kernel}.")
    return tuple(step * (size // 2) for size, step in zip(kernel, dilate, strict=True))


@classic_code
def zone_out(rate: float, new: Any, old: Any) -> Any:
    """In training, keep each old element with probability `rate`. An `old` of `None` is zero."""
    if not rate:
        return new
    ops = namespace_of(new)
    return ops.where(ops.Dropout(ops.ones_like(new), p=rate), new, ops.zeros_like(new) if old is None else old)


# Sequences.


def is_merged(sequence: Any) -> bool:
    """Whether a sequence is one tensor."""
    return isinstance(sequence, NDArray | Symbol)


def time_axis(layout: str) -> int:
    """Return the axis of a merged sequence that is time."""
    if "T" not in layout:
        raise ValueError(f"layout must mark the time axis with T, as 'NTC' and 'TNC' do, but is {layout!r}.")
    return layout.index("T")


@classic_code
def in_form(sequence: Any, merged: bool | None, length: int | None, axis: int) -> Any:
    """Return a sequence of `length` steps merged, or as a list, or for `None` as it is."""
    if sequence is None:
        raise AssertionError("inputs must be given: make the input variables before you unroll.")
    if isinstance(sequence, Symbol):
        if len(sequence.list_outputs()) != 1:
            raise AssertionError("a group of symbols is not a sequence. Pass list(inputs), or one merged symbol.")
        found = length
    else:
        found = sequence.shape[axis] if is_merged(sequence) else len(sequence)
    if merged is None or (merged and is_merged(sequence)):
        return sequence
    if length not in (None, found):
        raise AssertionError(f"length is {length}, but the sequence has {found} steps.")
    if not is_merged(sequence):
        return namespace_of(sequence).stack(*sequence, axis=axis) if merged else list(sequence)
    steps = namespace_of(sequence).split(sequence, axis=axis, num_outputs=found, squeeze_axis=True)
    return [steps] if isinstance(steps, NDArray) else list(steps)


@classic_code
def masked(sequence: Any, valid_length: Any, axis: int) -> Any:
    """Return a sequence with zeros beyond each valid length, and then merged. Without lengths, return it as it is."""
    if valid_length is None:
        return sequence
    whole = in_form(sequence, True, None, axis)
    return namespace_of(whole).SequenceMask(whole, valid_length, use_sequence_length=True, axis=axis)


@classic_code
def backwards(steps: list[Any], valid_length: Any = None) -> list[Any]:
    """Reverse a list of steps, and leave any padding at its end."""
    if valid_length is None:
        return steps[::-1]
    whole = namespace_of(steps).SequenceReverse(in_form(steps, True, None, 0), valid_length, use_sequence_length=True)
    return in_form(whole, False, len(steps), 0)


@classic_code
def side_by_side(left: Any, right: Any, merged: bool, length: int, axis: int, prefix: str) -> Any:
    """Join the features of two sequences."""
    ops = namespace_of(left)
    left, right = (in_form(each, merged, length, axis) for each in (left, right))
    if merged:
        return ops.concat(left, right, dim=2, name=prefix + "out")
    return [
        ops.concat(*pair, dim=1, name=f"{prefix}t{time}") for time, pair in enumerate(zip(left, right, strict=True))
    ]


def step_through(cell: Callable[..., Result], steps: Iterable[Any], states: Any, valid_length: Any = None) -> Result:
    """Call a cell on each step. Return the outputs, and the states after each sequence's last valid step."""
    outputs, history = [], []
    for step in steps:
        output, states = cell(step, states)
        outputs.append(output)
        if valid_length is not None:
            history.append(states)
    if history:
        ops = namespace_of(outputs)
        stacks = [ops.stack(*each, axis=0) for each in zip(*history, strict=True)]
        states = like([ops.SequenceLast(each, valid_length, use_sequence_length=True) for each in stacks], states)
    return outputs, states


# Cells that are made of others.


def shares(states: Sequence[Any], counts: Sequence[int]) -> list[Any]:
    """Deal out a flat list of states to cells that have these numbers of them."""
    if len(states) < sum(counts):
        raise ValueError(f"these cells have {sum(counts)} states in all, but were given {len(states)}.")
    return [states[start:end] for start, end in itertools.pairwise(itertools.accumulate(counts, initial=0))]


def through_layers(layers: Iterable[Callable[..., Result]], inputs: Any, states: Iterable[Any]) -> Result:
    """Give each layer the output of the one before, and its share of the states."""
    following: list[Any] = []
    for layer, share in zip(layers, states, strict=True):
        inputs, share = layer(inputs, share)
        following += share
    return inputs, following


def check_unmodified(cell: Any) -> None:
    """Refuse to make the states of a cell that a modifier has wrapped."""
    if cell._modified:
        raise AssertionError(f"this {type(cell).__name__} is wrapped in a modifier cell. Use that cell instead.")


@contextmanager
def unmodified(cell: Any) -> Iterator[Any]:
    """Let a modifier use the cell that it wraps."""
    cell._modified = False
    try:
        yield cell
    finally:
        cell._modified = True


# The vector of a fused network.


def packing(mode: str, size: int, layers: int, bidirectional: bool) -> Network:
    """Return the engine's description of a fused network, which knows the length of its vector."""
    gates_of(mode)
    return Network(mode, size, layers, bool(bidirectional))  # type: ignore[arg-type]


def pickled_packing(owner: Any) -> Any:
    """Return the `packing` of a fused cell or initializer that MXNet pickled."""
    return packing(owner._mode, owner._num_hidden, owner._num_layers, owner._bidirectional)


def gate_views(network: Network, packed: NDArray) -> dict[str, NDArray]:
    """Return a view of each gate's weights and biases in a fused network's vector, by a name like `l0_i2h_f_bias`."""
    if packed.ndim != 1:
        raise ShapeError(f"the parameters of a fused network are a vector, but have shape {packed.shape}.")
    size, features = network.state_size, network.input_size(packed.size)
    views, start = {}, 0
    for role, layer, side, source, gate in itertools.product(
        ["weight", "bias"],
        range(network.num_layers),
        "lr"[: network.directions],
        ["i2h", "h2h"],
        gates_of(network.mode),
    ):
        columns = 1 if role == "bias" else size if source == "h2h" else network.output_size if layer else features
        view = packed[start : start + size * columns]
        views[f"{side}{layer}_{source}{gate}_{role}"] = view if role == "bias" else view.reshape((size, columns))
        start += view.size
    return views
