"""Importing recurrent layers, which are unrolled into the functions of `autograd`."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal

import numpy as np

from relight._engine import ShapeError, UnsupportedError
from singa import autograd
from singa.autograd import add, mul
from singa.sonnx._import_shapes import where
from singa.sonnx._rules import imports, like
from singa.tensor import Tensor

_ACTIVATIONS = {"sigmoid": autograd.sigmoid, "tanh": autograd.tanh, "relu": autograd.relu}


class _Cell:
    """One direction of a layer. A step takes what the input adds to each gate and the states, and returns those."""

    def __init__(
        self, r: Tensor, bias: Tensor | None, peepholes: Tensor | None, functions: Sequence[Any], resets_after: bool
    ) -> None:
        self._r, self._bias, self._functions, self._resets_after = r, bias, functions, resets_after
        self._peepholes = autograd.split(peepholes, 0, None, 3) if peepholes else None

    def _from_state(self, h: Tensor, gates: int) -> Sequence[Tensor]:
        return autograd.split(autograd.gemm(h, self._r, self._bias, transB=1), 1, None, gates)

    def rnn(self, given: Sequence[Tensor], h: Tensor) -> list[Tensor]:
        return [self._functions[0](add(given[0], self._from_state(h, 1)[0]))]

    def gru(self, given: Sequence[Tensor], h: Tensor) -> list[Tensor]:
        gate, squash = self._functions
        *gates, recalled = self._from_state(h, 3)
        update, reset = map(gate, map(add, given, gates))
        recalled = mul(reset, recalled) if self._resets_after else self._from_state(mul(reset, h), 3)[2]
        candidate = squash(add(given[2], recalled))
        return [add(candidate, mul(update, autograd.sub(h, candidate)))]

    def lstm(self, given: Sequence[Tensor], h: Tensor, c: Tensor) -> list[Tensor]:
        gate, squash, squash_cell = self._functions
        *gates, candidate = map(add, given, self._from_state(h, 4))

        def opened(at: int, c: Tensor) -> Tensor:
            return gate(add(gates[at], mul(self._peepholes[at], c)) if self._peepholes else gates[at])

        c = add(mul(opened(2, c), c), mul(opened(0, c), squash(candidate)))  # The gates are input, output, forget.
        return [mul(opened(1, c), squash_cell(c)), c]


def _sweep(
    step: Callable[..., list[Tensor]], steps: Sequence[Any], states: list[Tensor], lengths: Tensor | None, reverse: bool
) -> list[Tensor]:
    """Return the output of all the steps, and the last states. A sequence that has ended gives zeros."""
    outputs = {}
    for time in sorted(range(len(steps)), reverse=reverse):
        found = step(steps[time], *states)
        outputs[time] = found[0]
        if lengths is not None:
            running = autograd.greater(lengths, like(lengths, time))
            outputs[time] = where(running, found[0], like(found[0], 0))
            found = [where(running, new, old) for new, old in zip(found, states, strict=True)]
        states = found
    return [_stacked([outputs[time] for time in range(len(steps))], 0), *states]


def _stacked(xs: Sequence[Tensor], axis: int) -> Tensor:
    return autograd.cat([autograd.unsqueeze(x, axis) for x in xs], axis)


def _unstacked(x: Tensor) -> list[Tensor]:
    return [autograd.squeeze(each, 0) for each in autograd.split(x, 0, None, x.shape[0])]


def _layer(step: Callable[..., list[Tensor]], gates: int, default_activations: list[str]) -> Callable[..., Any]:
    def rule(
        x: Tensor,
        w: Tensor,
        r: Tensor,
        b: Tensor | None = None,
        lengths: Tensor | None = None,
        h: Tensor | None = None,
        c: Tensor | None = None,
        peepholes: Tensor | None = None,
        *,
        hidden_size: int | None = None,
        direction: Literal["forward", "reverse", "bidirectional"] = "forward",
        activations: Sequence[str] | None = None,
        layout: Literal[0, 1] = 0,
        linear_before_reset: int = 0,
        input_forget: Literal[0] = 0,
        output_sequence: int = 0,  # Before opset 7, this said whether the first output was wanted.
    ) -> list[Tensor]:
        count, size, each = 1 + (direction == "bidirectional"), hidden_size or r.shape[-1], len(default_activations)
        if x.ndim() != 3 or w.shape != (count, gates * size, x.shape[2]) or r.shape != (count, gates * size, size):
            raise ShapeError(f"weights of shapes {w.shape} and {r.shape} do not suit {size} units and shape {x.shape}.")
        names = activations or default_activations * count
        if len(names) < each * count or any(name.lower() not in _ACTIVATIONS for name in names):
            raise UnsupportedError(f"activations={activations} is not supported.")

        def by_layout(given: Tensor) -> Tensor:
            return autograd.transpose(given, (1, 0, 2)) if layout else given

        x, lengths = by_layout(x), lengths and autograd.unsqueeze(lengths, 1)
        zeros = like(x, np.zeros((count, x.shape[1], size)))
        starts = [_unstacked(by_layout(state) if state else zeros) for state in (h, c)[: 1 + (gates == 4)]]
        weights: list[Any] = [_unstacked(given) if given else [None] * count for given in (w, r, b, peepholes)]
        sweeps = []
        for at, (of_input, of_state, biases, peeping) in enumerate(zip(*weights, strict=True)):
            input_bias, state_bias = autograd.split(biases, 0, None, 2) if biases else (None, None)
            functions = [_ACTIVATIONS[name.lower()] for name in names[at * each :][:each]]
            cell = _Cell(of_state, state_bias, peeping, functions, bool(linear_before_reset))
            given = autograd.matmul(x, autograd.transpose(of_input, None))
            given = add(given, input_bias) if input_bias else given
            steps = [autograd.split(one, 1, None, gates) for one in _unstacked(given)]
            states, reverse = [start[at] for start in starts], at == 1 or direction == "reverse"
            sweeps.append(_sweep(partial(step, cell), steps, states, lengths, reverse))
        outputs, *last = zip(*sweeps, strict=True)
        y = _stacked(outputs, 1)
        return [autograd.transpose(y, (2, 0, 1, 3)) if layout else y, *[_stacked(state, layout) for state in last]]

    return rule


imports("RNN", outputs=2)(_layer(_Cell.rnn, 1, ["Tanh"]))
imports("GRU", outputs=2)(_layer(_Cell.gru, 3, ["Sigmoid", "Tanh"]))
imports("LSTM", outputs=3)(_layer(_Cell.lstm, 4, ["Sigmoid", "Tanh", "Tanh"]))
