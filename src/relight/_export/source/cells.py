"""Recognising the arithmetic of unrolled cells, and making `nn.LSTMCell`, `nn.GRUCell` or `nn.RNNCell` of it."""

import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

import torch

from relight._export.source import names
from relight._export.source.patterns import match
from relight._export.source.program import Block, Layer, Step, Value, in_order, makers_of, needed

_HIDDEN = "torch.sigmoid(emit) * torch.tanh(cell)"
_CELL = "torch.sigmoid(forget) * before + torch.sigmoid(admit) * torch.tanh(candidate)"
_GRU = "(1 - update) * torch.tanh(new + torch.sigmoid(reset + reset2) * new2) + update * before"
_RNN = {"tanh": "torch.tanh(first + second)", "relu": "F.relu(first + second)"}
_Makers = Mapping[Value, Step]


def recognise_cells(block: Block) -> None:
    """Replace each step of a cell by one call, unless something else needs the cell's dense layers."""
    makers, cells = makers_of(block.steps), _Cells()
    calls = {
        step: call
        for step in block.steps
        if (call := cells.lstm(step, makers) or cells.gru(step, makers) or cells.rnn(step, makers))
    }
    # An LSTM's call also gives the cell state, in place of the step that did.
    given = {value for call in calls.values() for value in call.outputs}
    steps = [calls.get(step, step) for step in block.steps if step in calls or given.isdisjoint(step.outputs)]
    steps = needed(in_order(steps), block.outputs)
    if cells.replaced.isdisjoint(member for step in steps for member in step.members):
        block.steps = steps


class _Cells:
    def __init__(self) -> None:
        self.replaced: set[Layer] = set()
        self._made: dict[Hashable, Layer] = {}

    def lstm(self, step: Step, makers: _Makers) -> Step | None:
        outer = match(_HIDDEN, step.outputs[0], makers)
        if not outer or not (inner := match(_CELL, outer["cell"], makers)):
            return None
        gates = [inner["admit"], inner["forget"], inner["candidate"], outer["emit"]]
        split = _split_into(gates, makers)
        terms = split and match("first + second", split.inputs[0], makers)
        if not split or not terms:
            return None
        dense = _dense([terms["first"], terms["second"]], makers)
        dense.sort(key=lambda each: "h2h" in each.members[0].name)
        if not (layer := self._layer("nn.LSTMCell", dense, list(map(split.outputs.index, gates)))):
            return None
        inputs, outputs = [dense[0].inputs[0], dense[1].inputs[0], inner["before"]], [*step.outputs, outer["cell"]]
        outputs[0].hint, outputs[1].hint = "hidden", "cell"
        return Step("_m0(_i0, (_i1, _i2))", inputs, [layer], outputs, layer.name)

    def gru(self, step: Step, makers: _Makers) -> Step | None:
        found = match(_GRU, step.outputs[0], makers)
        if not found or not (update := match("torch.sigmoid(first + second)", found["update"], makers)):
            return None
        parts = [found["reset"], found["reset2"], update["first"], update["second"], found["new"], found["new2"]]
        splits = [makers.get(found[name]) for name in ("new", "new2")]
        gates = [[part for part in parts if makers.get(part) is split] for split in splits]
        if not all(
            split and _split_into(own, makers) and own == split.outputs
            for split, own in zip(splits, gates, strict=True)
        ):
            return None
        dense = _dense([split.inputs[0] for split in splits if split], makers)
        if (
            not dense
            or dense[1].inputs[0] is not found["before"]
            or not (layer := self._layer("nn.GRUCell", dense, [0, 1, 2]))
        ):
            return None
        step.outputs[0].hint = "hidden"
        return Step("_m0(_i0, _i1)", [dense[0].inputs[0], found["before"]], [layer], step.outputs, layer.name)

    def rnn(self, step: Step, makers: _Makers) -> Step | None:
        for nonlinearity, pattern in _RNN.items():
            found = match(pattern, step.outputs[0], makers)
            dense = _dense([found["first"], found["second"]], makers) if found else []
            # Many a sum of two dense layers is no cell, so it must have a cell's names too.
            if [names.words(each.members[0].name)[-1:] for each in dense] != [["i2h"], ["h2h"]]:
                continue
            first, second = (each.outputs[0] for each in dense)
            if first.ndim != 2 or first.shapes != second.shapes:
                return None
            if layer := self._layer("nn.RNNCell", dense, [0], nonlinearity=nonlinearity):
                step.outputs[0].hint = "hidden"
                return Step("_m0(_i0, _i1)", [each.inputs[0] for each in dense], [layer], step.outputs, layer.name)
        return None

    def _layer(self, kind: str, dense: Sequence[Step], order: list[int], **settings: str) -> Layer | None:
        """Return the cell for the dense layers of the input and of the state, whose gates lie in this order."""
        layers = [step.members[0] for step in dense if isinstance(step.members[0], Layer)]
        if len(layers) != 2 or layers[0].args["bias"] != layers[1].args["bias"]:
            return None
        size, weights = layers[1].args["in_features"], [each for layer in layers for each in layer.weights.values()]
        if any(layer.args["out_features"] != size * len(order) for layer in layers) or any(
            each.is_tied for each in weights
        ):
            return None
        key = kind, *layers, *order, *settings.values()
        if key not in self._made:
            if not self.replaced.isdisjoint(layers) or layers[0] is layers[1]:
                return None
            held = {
                f"{name}_{side}": replace(
                    weight, tensor=torch.cat([weight.tensor.chunk(len(order))[at] for at in order])
                )
                for layer, side in zip(layers, ("ih", "hh"), strict=True)
                for name, weight in layer.weights.items()
            }
            first = layers[0].args
            args = {
                "input_size": first["in_features"],
                "hidden_size": size,
                "bias": first["bias"],
                **settings,
                "dtype": first["dtype"],
            }
            self._made[key] = Layer(
                kind, args, held, "_".join(names.shared_start(each.name for each in layers)) or "cell"
            )
            self.replaced.update(layers)
        return self._made[key]


def _split_into(gates: Sequence[Value], makers: _Makers) -> Step | None:
    """Return the step that splits a matrix into just these gates."""
    step = makers.get(gates[0]) if gates and gates[0].ndim == 2 else None
    is_split = step and re.fullmatch(r"_i0\.chunk\(\d, dim=-?1\)", step.text) and set(step.outputs) == set(gates)
    return step if step and is_split and len(gates) == len(step.outputs) else None


def _dense(values: Sequence[Value], makers: _Makers) -> list[Step]:
    """Return the steps that give these values, if they all apply dense layers."""
    steps = [makers[value] for value in values if value in makers]
    is_dense = [isinstance(step.module, Layer) and step.module.kind == "nn.Linear" for step in steps]
    return steps if sum(is_dense) == len(values) else []
