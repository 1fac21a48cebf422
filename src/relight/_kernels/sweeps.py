"""The native float32 sweep of every recurrent cell, and its gradient.

Whatever does not depend on the step before is one large product for all steps. native/recurrent.cc does the rest.
"""

import ctypes
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd import Function

from relight._kernels import native
from relight._kernels.layers import addresses
from relight._kernels.products import multiply
from relight._ops._recurrence import Network, Weights

_CELLS = ("rnn_relu", "rnn_tanh", "gru", "lstm")  # Mirrors `Cell` in native/recurrent.cc.
_MIN_SHARED_WORK = 1 << 19  # A native call with fewer multiplications is no faster on several threads.


class _Sweep(ctypes.Structure):
    """Mirrors `Sweep` in native/recurrent.cc."""

    _fields_ = (("sizes", ctypes.c_int64 * 4), ("arrays", ctypes.c_void_p * 5))


def native_sweep(
    network: Network,
    data: Tensor,
    weights: Weights,
    states: Sequence[Tensor],
    lengths: Tensor | None,
    masks: Tensor | None = None,
) -> Sequence[Tensor]:
    """A `Sweep` for a network that has neither projection nor clipping. `masks` are those of a `MaskedSweep`."""
    data = data.contiguous()
    given = _Given.apply(data.flatten(0, 1), weights.i2h.detach())
    moves = None if masks is None else masks.numpy() != 0
    results: Sequence[Tensor] = _NativeSweep.apply(
        network.mode, lengths, moves, given, data.detach(), *weights[:4], *states
    )
    return results


def _threads(h2h: Tensor, gates: Tensor) -> int:
    return torch.get_num_threads() if gates.stride(0) * h2h.shape[1] >= _MIN_SHARED_WORK else 1


def _row_addresses(tensor: Tensor) -> Iterator[int]:
    return itertools.count(tensor.data_ptr(), tensor.stride(0) * tensor.element_size())


def _describe(mode: str, h2h: Tensor, gates: Tensor, history: Tensor, lengths: Tensor | None) -> list[Any]:
    """Describe each stretch of steps that is one native call. `history` holds their states, from the first ones on."""
    count, _, states, batch, size = history.shape
    sizes = _CELLS.index(mode), states - 1, batch, size
    weight, ends = addresses(h2h, lengths)
    places = zip(*map(_row_addresses, [gates, history[:, 0], history[:, -1]]), strict=True)
    return [ctypes.byref(_Sweep(sizes, (weight, *place, ends))) for place in itertools.islice(places, count)]


class _Given(Function):
    """Stands for the data's share of the gates. As a step of its own, it is skipped if the data needs no gradient."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, i2h: Tensor) -> Tensor:
        ctx.i2h = i2h
        return rows.new_zeros(()).expand(len(rows), len(i2h))

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None]:
        return multiply(grads[0], ctx.i2h), None


class _NativeSweep(Function):
    """Without masks, all the steps are one stretch. With them each is its own, and NumPy mixes the states between."""

    @staticmethod
    def forward(
        ctx: Any, mode: str, lengths: Tensor | None, moves: Any, _: Tensor, data: Tensor, *tensors: Tensor
    ) -> tuple[Tensor, ...]:
        i2h, h2h, i2h_bias, h2h_bias, *first = (tensor.contiguous() for tensor in tensors)
        stretches = 1 if moves is None else len(data)
        rows = data.flatten(0, 1)
        gates = multiply(rows, i2h.T, i2h_bias).view(stretches, -1, len(h2h))
        history = data.new_empty(stretches, 1 + (mode in ("gru", "lstm")), 1 + len(data) // stretches, *first[0].shape)
        arrays = h2h, gates, history, lengths if lengths is None else lengths.contiguous()
        sweep, bias, threads = native.loaded().relight_sweep, h2h_bias.data_ptr(), _threads(h2h, gates)
        states = torch.stack(first).numpy()
        for at, (description, stretch) in enumerate(zip(_describe(mode, *arrays), history.numpy(), strict=True)):
            before, after = stretch[: len(first), 0], stretch[: len(first), -1]
            before[...] = states
            native.check(sweep(description, bias, threads))
            states = after.copy() if moves is None else np.where(moves[at], after, before)
        ctx.mode, ctx.moves = mode, moves
        ctx.save_for_backward(rows, *arrays)
        return history[:, 0, 1:].flatten(0, 1), *map(torch.from_numpy, states)

    @staticmethod
    @np.errstate(all="ignore")
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        rows, *arrays = ctx.saved_tensors
        h2h, gates, history, _ = arrays
        of_output = grads[0].contiguous().view(len(gates), -1)
        of_states = torch.stack(grads[1:]).contiguous()
        # The gradients of the input's and of the state's share of the gates. A GRU's reset gate scales only the latter.
        of_given = torch.empty_like(gates)
        of_recalled = torch.empty_like(gates) if ctx.mode == "gru" else of_given
        sweep, threads = native.loaded().relight_sweep_backward, _threads(h2h, gates)
        holds = None if ctx.moves is None else (~ctx.moves).astype(np.float32)
        passing, state_places = of_states.numpy(), addresses(of_states[0], of_states[-1])
        calls = zip(
            _describe(ctx.mode, *arrays), *map(_row_addresses, [of_output, of_given, of_recalled]), strict=False
        )
        for at, (description, output_place, *gate_places) in reversed(list(enumerate(calls))):
            if holds is not None:
                bypassing = passing * holds[at]
                passing -= bypassing
            native.check(sweep(description, output_place, *state_places, *gate_places, threads))
            if holds is not None:
                passing += bypassing
        of_given, of_recalled = of_given.flatten(0, 1), of_recalled.flatten(0, 1)
        of_weights = multiply(of_given.T, rows), multiply(of_recalled.T, history[:, 0, :-1].flatten(0, 2))
        of_bias = of_given.sum(0)
        of_biases = of_bias, of_recalled.sum(0) if ctx.mode == "gru" else of_bias
        return None, None, None, of_given, None, *of_weights, *of_biases, *of_states
