"""Running a recurrent cell over a whole sequence in native code, in float32, and the gradient of that.

Whatever does not depend on the step before is one large product for all steps. native/nn/rnn.cc does the rest.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from relight._core.types.specs import Spec
from relight._kernels.conditions import has_native_floats
from relight._kernels.native import abi
from relight._kernels.native.abi import address, addresses
from relight._kernels.native.matmul import multiply
from relight._ops.rnn.cells import GATES, Network, Weights
from relight._ops.rnn.prepared import prepare_recurrence, recurrence

_FLOAT = 4  # Bytes.


def native_pass(
    network: Network,
    data: Tensor,
    weights: Weights,
    states: Sequence[Tensor],
    lengths: Tensor | None,
    masks: Tensor | None = None,
) -> Sequence[Tensor]:
    """An `RnnPass` for a network that has neither projection nor clipping. `masks` are those of a `MaskedRnnPass`."""
    data = data.contiguous()
    given = _Given.apply(data.flatten(0, 1), weights.i2h.detach())
    results: Sequence[Tensor] = _NativePass.apply(
        network.mode, lengths, masks, given, data.detach(), *weights[:4], *states
    )
    return results


def _cell(mode: str) -> Any:
    return abi.loaded().Cell[mode.removeprefix("rnn_").upper()]


def _describe(mode: str, sizes: Sequence[int], *arrays: Tensor | None) -> Any:
    library, (steps, batch, size), (*values, lengths, masks, outputs) = abi.loaded(), sizes, arrays
    names = "weight", "gates", "hidden", "memory", "masks", "outputs"
    fields: dict[str, Any] = dict(zip(names, addresses(*values, masks, outputs), strict=True))
    [fields["lengths"]] = addresses(lengths, dtype=torch.int64)
    for name, width in ("gate_pitch", GATES[mode] * size), ("output_pitch", size):
        fields[name] = library.Pitch(step=batch * width, sequence=width)
    return library.RnnPass(cell=_cell(mode), steps=steps, batch=batch, size=size, keeps_gates=True, **fields)


def _packed(mode: str, weight: Tensor, bias: Tensor) -> Tensor:
    library, cell, size = abi.loaded(), _cell(mode), weight.shape[1]
    tensors = weight.contiguous(), bias.contiguous(), weight.new_empty(library.relight_rnn_packed_size(cell, size))
    library.relight_rnn_pack(cell, size, *addresses(*tensors), torch.get_num_threads())
    return tensors[2]


@prepare_recurrence.faster(when=has_native_floats)
def _(weight: Tensor, bias: Tensor, *, mode: str) -> list[Tensor]:
    return [torch.stack([_packed(mode, *pair) for pair in zip(weight, bias, strict=True)]), bias]


@recurrence.faster(when=has_native_floats, staged=True)
def _(gates: Spec, hidden: Spec, mode: str) -> Callable[..., list[Tensor]]:
    library, (steps, batch, width), (count, _, size) = abi.loaded(), gates.shape, hidden.shape
    fields = dict.fromkeys(["weight", "gates", "hidden", "memory", "lengths", "masks", "outputs"])
    fields |= {"cell": _cell(mode), "steps": steps, "batch": batch, "size": size, "keeps_gates": False}
    blank, starts = (library.RnnPass * count)(), []
    for at, sign in enumerate([1, -1][:count]):
        pitches = [library.Pitch(step=sign * batch * each, sequence=each) for each in (width, count * size)]
        blank[at] = library.RnnPass(gate_pitch=pitches[0], output_pitch=pitches[1], **fields)
        starts.append([at * _FLOAT * ((steps - 1) * batch * each + each // count) for each in (width, count * size)])
    history_bytes = _FLOAT * (1 + steps) * batch * size

    def kernel(gates: Tensor, weight: Tensor, bias: Tensor, *states: Tensor) -> list[Tensor]:
        gates, passes = gates.contiguous(), type(blank).from_buffer_copy(blank)
        outputs, histories = (
            gates.new_empty(steps, batch, count * size),
            gates.new_empty(2, count, 1 + steps, batch, size),
        )
        for at, state in enumerate(states):
            histories[at, :, 0] = state
        for at, (each, (first_gate, first_output)) in enumerate(zip(passes, starts, strict=True)):
            each.gates, each.outputs = address(gates) + first_gate, address(outputs) + first_output
            each.hidden = address(histories) + at * history_bytes
            each.memory = each.hidden + count * history_bytes
            each.weight = address(weight) + at * _FLOAT * weight.stride(0)
        abi.check(library.relight_rnn(passes, count, torch.get_num_threads()))
        return [outputs, *histories[: len(states), :, steps].unbind()]

    return kernel


class _Given(Function):
    """Stands for the data's share of the gates. As a step of its own, it is skipped if the data needs no gradient."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, i2h: Tensor) -> Tensor:
        ctx.i2h = i2h
        return rows.new_zeros(()).expand(len(rows), len(i2h))

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None]:
        return multiply(grads[0], ctx.i2h), None


class _NativePass(Function):
    @staticmethod
    def forward(
        ctx: Any, mode: str, lengths: Tensor | None, masks: Tensor | None, _: Tensor, data: Tensor, *tensors: Tensor
    ) -> tuple[Tensor, ...]:
        i2h, h2h, i2h_bias, h2h_bias, *first = (tensor.contiguous() for tensor in tensors)
        steps, batch, size = sizes = len(data), *first[0].shape
        rows = data.flatten(0, 1)
        hidden = data.new_empty(1 + steps, batch, size)
        memory = torch.empty_like(hidden) if mode in ("gru", "lstm") else hidden
        histories = [hidden, memory][: len(first)]
        for history, state in zip(histories, first, strict=True):
            history[0] = state
        outputs = hidden[1:] if masks is None else data.new_empty(sizes)
        lengths, masks = (each if each is None else each.contiguous() for each in (lengths, masks))
        arrays = multiply(rows, i2h.T, i2h_bias), hidden, memory, lengths, masks, outputs
        packed = _packed(mode, h2h, h2h_bias)
        abi.check(abi.loaded().relight_rnn(_describe(mode, sizes, packed, *arrays), 1, torch.get_num_threads()))
        ctx.mode, ctx.sizes = mode, sizes
        ctx.save_for_backward(rows, h2h, *arrays)
        return outputs, *[history[-1].clone() for history in histories]

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        rows, *arrays = ctx.saved_tensors
        gates, hidden = arrays[1:3]
        of_output = grads[0].contiguous()
        of_states = [grad.clone(memory_format=torch.contiguous_format) for grad in grads[1:]]
        # The gradients of the input's and of the state's share of the gates. A GRU's reset gate scales only the latter.
        of_given = torch.empty_like(gates)
        of_recalled = torch.empty_like(gates) if ctx.mode == "gru" else of_given
        abi.check(
            abi.loaded().relight_rnn_backward(
                _describe(ctx.mode, ctx.sizes, *arrays),
                *addresses(of_output, of_states[0], of_states[-1], of_given, of_recalled),
                torch.get_num_threads(),
            )
        )
        of_weights = multiply(of_given.T, rows), multiply(of_recalled.T, hidden[:-1].flatten(0, 1))
        of_bias = of_given.sum(0)
        of_biases = of_bias, of_bias if of_recalled is of_given else of_recalled.sum(0)
        return None, None, None, of_given, None, *of_weights, *of_biases, *of_states
