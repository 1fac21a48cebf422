"""Recurrent layers. The usual ones are the engine's `RNN`, and the others are unrolled."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

from relight._core.ops.value import Value
from relight._core.types.errors import ShapeError, UnsupportedError
from relight._onnx.cells import ONNX_CELLS
from relight._onnx.constants import constant, full
from relight._onnx.rule import Context, imports
from relight._onnx.rules.arithmetic import product
from relight._onnx.rules.shapes import cut, joined, permuted
from relight._onnx.types import alike
from relight._ops.elementwise.activations import relu, sigmoid, tanh
from relight._ops.elementwise.unary import clip as clipped
from relight._ops.internal.casts import in_dtype, reshaped
from relight._ops.numpy.binary import np_where
from relight._ops.rnn.recurrent import rnn

_ACTIVATIONS = {"sigmoid": sigmoid, "tanh": tanh, "relu": relu}
_DEFAULTS = {"RNN": ["tanh"], "GRU": ["sigmoid", "tanh"], "LSTM": ["sigmoid", "tanh", "tanh"]}
_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def _parts(x: Value, axis: int, count: int) -> list[Value]:
    size = x.shape[axis] // count
    return [cut(x, axis, at * size, (at + 1) * size) for at in range(count)]


def _row(x: Value, at: int) -> Value:
    return reshaped(cut(x, 0, at, at + 1), x.shape[1:])


def _stacked(xs: Sequence[Value], axis: int) -> Value:
    return joined(*[reshaped(x, (*x.shape[:axis], 1, *x.shape[axis:])) for x in xs], axis=axis)


class _Cell(NamedTuple):
    """One direction of a layer. A step takes what the input adds to each gate and the states, and returns those."""

    recurrent: Value
    bias: Value
    peepholes: Value | None
    functions: Sequence[Callable[[Value], Value]]
    resets_after: bool
    limit: float | None

    def _from_state(self, h: Value, gates: int) -> list[Value]:
        return _parts(product(h, self.recurrent) + self.bias, 1, gates)

    def _activated(self, number: int, x: Value) -> Value:
        return self.functions[number](x if self.limit is None else clipped(x, a_min=-self.limit, a_max=self.limit))

    def rnn(self, given: Sequence[Value], h: Value) -> list[Value]:
        return [self._activated(0, given[0] + self._from_state(h, 1)[0])]

    def gru(self, given: Sequence[Value], h: Value) -> list[Value]:
        *gates, recalled = self._from_state(h, 3)
        update, reset = (self._activated(0, a + b) for a, b in zip(given, gates, strict=False))
        recalled = reset * recalled if self.resets_after else self._from_state(reset * h, 3)[2]
        candidate = self._activated(1, given[2] + recalled)
        return [candidate + update * (h - candidate)]

    def lstm(self, given: Sequence[Value], h: Value, c: Value) -> list[Value]:
        *gates, candidate = (a + b for a, b in zip(given, self._from_state(h, 4), strict=True))

        def opened(at: int, c: Value) -> Value:
            return self._activated(0, gates[at] + _parts(self.peepholes, 0, 3)[at] * c if self.peepholes else gates[at])

        c = opened(2, c) * c + opened(0, c) * self._activated(1, candidate)  # The gates are input, output, forget.
        return [opened(1, c) * self.functions[2](c), c]


def _unrolled(
    step: Callable[..., list[Value]],
    given: Value,
    gates: int,
    states: list[Value],
    lengths: Value | None,
    reverse: bool,
) -> list[Value]:
    """Return the output of all the steps, and the last states. A sequence that has ended gives zeros."""
    outputs = {}
    for time in sorted(range(given.shape[0]), reverse=reverse):
        found = step(_parts(_row(given, time), 1, gates), *states)
        outputs[time] = found[0]
        if lengths is not None:
            running = reshaped(lengths, (*lengths.shape, 1)) > time
            outputs[time] = np_where(running, found[0], constant(given, 0))
            found = [np_where(running, new, old) for new, old in zip(found, states, strict=True)]
        states = found
    return [_stacked([outputs[time] for time in sorted(outputs)], 0), *states]


def _fused(mode: str, x: Value, weights: Sequence[Value], starts: list[Value], lengths: Value | None) -> list[Value]:
    """Return the outputs, with an axis for the directions, and the last states."""
    (count, _, size), order = starts[0].shape, ONNX_CELLS[mode].gate_order

    def packed(rows: Value) -> list[Value]:
        gates = _parts(rows, 0, len(order))
        return [reshaped(gates[order.index(ours)], (gates[0].spec.size,)) for ours in range(len(order))]

    w, r, b = weights
    pieces = [piece for at in range(count) for each in (w, r) for piece in packed(_row(each, at))]
    pieces += [piece for at in range(count) for half in _parts(_row(b, at), 0, 2) for piece in packed(half)]
    settings = {"state_size": size, "num_layers": 1, "bidirectional": count == 2, "mode": mode, "state_outputs": True}
    y, *last = rnn(x, joined(*pieces, axis=0), *starts, lengths, **settings, use_sequence_length=lengths is not None)
    return [permuted(reshaped(y, (*y.shape[:2], count, size)), perm=(0, 2, 1, 3)), *last]


@imports(*_GATES, outputs=3)
def _layer(
    x: Value,
    w: Value,
    r: Value,
    b: Value | None = None,
    lengths: Value | None = None,
    h: Value | None = None,
    c: Value | None = None,
    peepholes: Value | None = None,
    *,
    hidden_size: int | None = None,
    direction: Literal["forward", "reverse", "bidirectional"] = "forward",
    activations: Sequence[str] | None = None,
    clip: float | None = None,
    layout: Literal[0, 1] = 0,
    linear_before_reset: int = 0,
    input_forget: Literal[0] = 0,
    output_sequence: int = 0,  # Before opset 7, this said whether the first output was wanted.
    node: Context,
) -> list[Value]:
    op_type, count, size = node.operation.op_type, 1 + (direction == "bidirectional"), hidden_size or r.shape[-1]
    gates, defaults = _GATES[op_type], _DEFAULTS[op_type]
    if x.ndim != 3 or w.shape != (count, gates * size, x.shape[2]) or r.shape != (count, gates * size, size):
        raise ShapeError(f"weights of shapes {w.shape} and {r.shape} do not suit {size} units and shape {x.shape}.")
    names = [name.lower() for name in activations or defaults * count][: len(defaults) * count]
    if len(names) < len(defaults) * count or not _ACTIVATIONS.keys() >= set(names):
        raise UnsupportedError(f"activations={activations} is not supported.")

    def by_layout(given: Value) -> Value:
        return permuted(given, perm=(1, 0, 2)) if layout else given

    x, w, r, b = alike(by_layout(x), w, r, b or full(w, (count, 2 * gates * size), 0))
    zeros = full(x, (count, x.shape[1], size), 0)
    starts = [in_dtype(by_layout(state), x.dtype) if state else zeros for state in (h, c)[: 1 + (op_type == "LSTM")]]
    mode = f"rnn_{names[0]}" if op_type == "RNN" else op_type.lower()
    is_usual = names == (names[:1] if op_type == "RNN" else defaults) * count and (
        op_type != "GRU" or linear_before_reset
    )
    if is_usual and mode in ONNX_CELLS and direction != "reverse" and not (peepholes or clip):
        y, *last = _fused(mode, x, [w, r, b], starts, lengths)
    else:
        passes = []
        for at in range(count):
            input_bias, state_bias = _parts(_row(b, at), 0, 2)
            functions: Any = [_ACTIVATIONS[name] for name in names[at * len(defaults) :]]
            peeping = peepholes and in_dtype(_row(peepholes, at), x.dtype)
            cell = _Cell(permuted(_row(r, at)), state_bias, peeping, functions, bool(linear_before_reset), clip)
            given, states = product(x, permuted(_row(w, at))) + input_bias, [_row(start, at) for start in starts]
            reverse = at == 1 or direction == "reverse"
            passes.append(_unrolled(getattr(cell, op_type.lower()), given, gates, states, lengths, reverse))
        y, *last = (_stacked(each, 0 if at else 1) for at, each in enumerate(zip(*passes, strict=True)))
    return [permuted(y, perm=(2, 0, 1, 3)) if layout else y, *map(by_layout, last)]
