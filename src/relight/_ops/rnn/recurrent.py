"""`RNN`: a stack of recurrent layers as one operator."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from relight._core.ops.call import Call
from relight._core.ops.hooks import ask
from relight._core.ops.operator import op
from relight._core.ops.value import Value
from relight._core.types import dtypes
from relight._core.types.errors import ShapeError
from relight._core.types.shapes import UNKNOWN
from relight._core.types.specs import Slot, same_dtype
from relight._ops.nn.common import check_float
from relight._ops.rnn.backward import KERNEL, rnn_backward, run_and_save
from relight._ops.rnn.cells import CellKind, Network, step_by_step
from relight._ops.tensor.lookup import within


def _drops(p: float, num_layers: int, training: bool) -> bool:
    return training and p > 0 and num_layers > 1


def _visible(mode: str, state_outputs: bool) -> int:
    return 1 + state_outputs + (state_outputs and mode == "lstm")


def _output_names(mode: str, state_outputs: bool) -> list[str]:
    return [*["output", "state_output", "statecell_output"][: _visible(mode, state_outputs)], "masks", "context"]


def _size(*places: tuple[Slot, int]) -> int:
    """Return the first known size among some slots' axes."""
    return next((slot.shape[axis] for slot, axis in places if slot.shape[axis] is not UNKNOWN), UNKNOWN)


def _rnn_shape(call: Call, inputs: list[Slot], outs: list[Slot], sequence_length: Slot | None, training: bool) -> None:
    network: Network = ask(Network, call.attrs)
    (data, parameters, *rest), (out, *last, masks, context) = inputs, outs
    first = rest[: len(network.state_sizes)]
    if data.ranked and data.ndim != 3:
        raise ShapeError(f"data needs axes for time, the batch and the features, but has shape {data.shape}.")
    for slot in (data, out, *first, *last):
        slot.has_ndim(3)
    parameters.has_ndim(1)
    steps, batch = _size((data, 0), (out, 0)), _size(*[(slot, 1) for slot in (data, out, *first, *last)])
    if sequence_length is not None:
        sequence_length.has_shape((batch,))
        (batch,) = sequence_length.shape
    if data.shape[2] is UNKNOWN and parameters.shape[0] is not UNKNOWN:
        data.has_shape((steps, batch, network.input_size(parameters.shape[0])))
    data.has_shape((steps, batch, UNKNOWN))
    parameters.has_shape((network.parameter_count(data.shape[2]),))
    for slots in (first, last):
        for slot, size in zip(slots, network.state_sizes, strict=False):
            slot.has_shape((network.num_layers * network.directions, batch, size))
    out.has_shape((steps, batch, network.output_size))
    masks.has_shape(((network.num_layers - 1) * _drops(network.p, network.num_layers, training), *out.shape))
    context.has_shape((1,))


def _rnn_dtype(inputs: list[Slot], outs: list[Slot], data: Slot, sequence_length: Slot | None, context: Slot) -> None:
    context.has_dtype(dtypes.float32)
    same_dtype(*[slot for slot in inputs + outs if slot not in (sequence_length, context)])
    check_float(data)
    if sequence_length is not None:
        sequence_length.has_dtype(sequence_length.facts.dtype or data.dtype)


def _smooth_inputs(network: Network) -> int:
    """Count the data, the parameters and the states."""
    return 2 + len(network.state_sizes)


def forward(
    network: Network,
    run: Callable[..., Sequence[Tensor]],
    given: Sequence[Tensor | None],
    training: bool,
    generator: torch.Generator,
) -> list[Tensor]:
    """Return all the outputs of `RNN`. `run` maps the dropout masks and the inputs to the visible ones."""
    inputs = [tensor for tensor in given if tensor is not None]
    data = inputs[0]
    if network.use_sequence_length:
        inputs[-1] = within(inputs[-1].long(), 0, len(data), "sequence_length", f"sequences of up to {len(data)} steps")
    count = (network.num_layers - 1) * _drops(network.p, network.num_layers, training)
    shape = (count, *data.shape[:2], network.output_size)
    if count:
        draws = torch.rand(shape, generator=generator, device=data.device)
        masks = draws.lt_(1 - network.p).to(data.dtype).div_((1 - network.p) or 1)
    else:
        masks = data.new_empty(shape)
    outputs, context = run_and_save(partial(run, masks), inputs, _smooth_inputs(network), training)
    return [*outputs, masks, context]


@op(
    "RNN",
    "_npx_rnn",
    shape=_rnn_shape,
    dtype=_rnn_dtype,
    derived={"network": Network},
    uses={
        "state_cell": lambda mode: mode == "lstm",
        "sequence_length": lambda use_sequence_length: use_sequence_length,
    },
    outputs=_output_names,
    optional_outputs=["masks", "context"],
    visible=_visible,
    random_when=_drops,
    no_gradient=["sequence_length"],
    **KERNEL,
)
def rnn(
    data: Tensor,
    parameters: Tensor,
    state: Tensor,
    state_cell: Tensor | None = None,
    sequence_length: Tensor | None = None,
    *,
    state_size: int,
    num_layers: int,
    bidirectional: bool = False,
    mode: CellKind,
    p: float = 0,
    state_outputs: bool = False,
    projection_size: int | None = None,
    lstm_state_clip_min: float | None = None,
    lstm_state_clip_max: float | None = None,
    lstm_state_clip_nan: bool = False,
    use_sequence_length: bool = False,
    network: Network,
    training: bool,
    generator: torch.Generator,
) -> list[Tensor]:
    """Run stacked recurrent layers over `data`, whose axes are time, the batch and the features.

    `parameters` holds the i2h, h2h and any projection matrix of each layer and direction, and then their i2h and
    h2h biases. States have a row for each layer and direction. Beyond its `sequence_length`, a sequence's output
    is zero and its states stay as they were.
    """
    inputs = data, parameters, state, state_cell, sequence_length
    return forward(network, partial(network.run, step_by_step), inputs, training, generator)


def _plain(network: Network, *inputs: Tensor) -> list[Tensor]:
    """Run the network step by step. The dropout masks follow the operator's inputs."""
    return network.run(step_by_step, inputs[-1], *inputs[:-1])


@rnn.gradient("data", "parameters", "state", "state_cell")
def _(
    grads: list[Value], context: Value, masks: Value, inputs: list[Value], network: Network, needed: set[str]
) -> list[Value | None]:
    of = range(0 if "data" in needed else 1, _smooth_inputs(network))
    found = rnn_backward(context, *inputs, masks, *grads, plain=_plain, network=network, count=len(inputs) + 1, of=of)
    return [*[None] * of.start, *found, None][:4]
