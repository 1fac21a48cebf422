"""Recurrent layers. MXNet orders their gates as PyTorch does, but packs all their weights into one vector."""

from typing import Any

from relight._core.ops.call import Call
from relight._export.source.literals import listing
from relight._export.source.program import Layer, Value, Weight
from relight._export.source.registry import template
from relight._export.source.templates.shapes import permuted
from relight._export.source.translation import Translator
from relight._ops.rnn.cells import Network

_KINDS = {"lstm": "nn.LSTM", "gru": "nn.GRU", "rnn_tanh": "nn.RNN", "rnn_relu": "nn.RNN"}
_ATTRIBUTES = "weight_ih", "weight_hh", "bias_ih", "bias_hh", "weight_hr"


@template("RNN")
def _(
    code: Translator, data: Value, parameters: Value, state: Value, state_cell: Any, sequence_length: Any, call: Call
) -> list[Value]:
    network, weight = Network(**call.attrs), parameters.weight
    states = [state, state_cell] if state_cell else [state]
    hints = ["output", "hidden", "cell"][: 1 + len(states)]
    if not weight or weight.is_tied or weight.kind == "buffer" or network.lstm_state_clip_min is not None:
        lengths = f", {sequence_length}" if sequence_length else ""
        text = f"{_stepping(code, network)}({data}, {parameters}, [{listing(states)}]{lengths})"
        return code.emit_many(text, hints)[: call.visible]
    source = None if sequence_length else data.swapped
    layer = _layer(code, network, weight, data.shape[2], batch_first=bool(source))
    start = "" if all(each.fill == 0 for each in states) else f", ({listing(states)})"
    text = (
        f"run_padded({layer}, {data}, {sequence_length}{start})"
        if sequence_length
        else f"{layer}({source or data}{start})"
    )
    output, *last = code.emit_many(text, hints, "{}, ({}, {})" if state_cell else "")
    return [permuted(code, output, (1, 0, 2)) if source else output, *last][: call.visible]


def _layer(code: Translator, network: Network, packed: Weight, input_size: int, batch_first: bool) -> Layer:
    weights = {}
    for at, parts in enumerate(network.unpack(packed.tensor.flatten(), input_size)):
        suffix = f"_l{at // network.directions}{'_reverse' * (at % network.directions)}"
        for name, tensor in zip(_ATTRIBUTES, parts, strict=True):
            if tensor is not None:
                weights[name + suffix] = code.rearranged(packed, name + suffix, tensor)
    return code.layer(
        _KINDS[network.mode],
        weights,
        input_size=input_size,
        hidden_size=network.state_size,
        num_layers=network.num_layers,
        **({"nonlinearity": network.mode[4:]} if network.mode.startswith("rnn") else {}),
        batch_first=batch_first,
        dropout=network.p if network.num_layers > 1 else 0,
        bidirectional=network.bidirectional,
        **({"proj_size": network.projection_size} if network.projection_size else {}),
    )


def _stepping(code: Translator, network: Network) -> Layer:
    bounds = network.lstm_state_clip_min, network.lstm_state_clip_max
    return code.layer(
        "PackedRNN",
        mode=network.mode,
        hidden_size=network.state_size,
        num_layers=network.num_layers,
        dropout=network.p,
        bidirectional=network.bidirectional,
        proj_size=network.projection_size or 0,
        clip=None if bounds[0] is None else bounds,
        clip_nan=network.lstm_state_clip_nan,
    )
