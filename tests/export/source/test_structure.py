"""The source has the classes and the layers that a person would have written."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import mxnet as mx
import relight
from mxnet import gluon, nd
from mxnet.gluon import nn
from relight._export.model import Model
from tests.export.source import networks
from tests.export.source.networks import images, stack, tokens
from tests.export.source.writing import assert_agrees, converted, seeded, written

IMAGES = [images(1, 3, 16, 16)], [images(2, 3, 23, 18)]
#: Each network, its examples, and the classes and the pieces of text that its source must have.
NETWORKS = {
    "resnet": (networks.resnet, IMAGES, ["ConvBlock", "Bottleneck"], ["for _ in range(2)]", "self.stage2 = "]),
    "mobilenet": (networks.mobilenet, IMAGES, ["ConvBlock", "SqueezeExcite", "InvertedResidual"], ["nn.Hardswish"]),
    "detector": (networks.Detector, IMAGES, ["Head1", "Head2"], ["scale=8"]),
    "lstm": (
        networks.language_model,
        ([tokens(2, 5)], [tokens(3, 4)]),
        [],
        ["nn.LSTM(6, 8, num_layers=2, batch_first"],
    ),
    "cells": (networks.Unrolled, ([tokens(2, 7)], [tokens(3, 7)]), [], ["nn.LSTMCell(6, 8)", "unroll(self.gru"]),
    "bert": (
        networks.Bert,
        ([tokens(2, 5), nd.array([5, 3])], [tokens(3, 9), nd.array([1, 9, 4])]),
        ["Attention", "FeedForward", "TransformerLayer"],
        ["self.qkv = nn.Linear(8, 24, bias=False)", "for layer in self.layers:"],
    ),
    "loops": (networks.Looping, ([images(4, 2, 3).abs()], [-images(2, 5, 3).abs()]), None, ["foreach(self.step"]),
}


@pytest.fixture(scope="module")
def sources():
    found = {}
    for name, (make, examples, *_) in NETWORKS.items():
        with mx.name.NameManager():
            found[name] = converted(seeded(make(), *examples[0]), *examples)[0].text
    return found


@pytest.mark.parametrize("name", NETWORKS)
def test_repeated_blocks_are_classes(sources, name):
    *_, classes, pieces = NETWORKS[name]
    found = [node.name for node in ast.parse(sources[name]).body if isinstance(node, ast.ClassDef)]
    assert classes is None or found == [*classes, "Model"]
    assert not [piece for piece in pieces if piece not in sources[name]], sources[name]


def test_sources_pass_ruff_and_import_only_torch_and_safetensors(sources, tmp_path):
    for name, text in sources.items():
        (tmp_path / f"{name}.py").write_text(text)
        imports = [
            ast.unparse(node) for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Import | ast.ImportFrom)
        ]
        assert {line.split()[1].split(".")[0] for line in imports} == {"torch", "safetensors"}
    command = [sys.executable, "-m", "ruff", "check", "--isolated", "--no-cache", "--extend-select=E,W,B", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout


def test_the_manual_shows_what_is_written(monkeypatch):
    page = (Path(__file__).parents[3] / "docs" / "pytorch-source.md").read_text()
    example, shown = (re.search(rf"```{kind}\n(.*?)```", page, re.DOTALL)[1] for kind in ("python", "py"))
    found = []
    monkeypatch.setattr(relight, "to_torch_source", lambda net, _, x: found.append(converted(seeded(net, x), [x])))
    with mx.name.NameManager():
        exec(example.replace("net.initialize()", ""), {})
    assert found[0][0].text == shown.replace("data", "data0")


HOSTILE = [
    *r"class self forward training None torch nn F Model load x eval mask_padding __class__".split(),
    *r"_i0 _m0 _t1 _v0 0 a.b A_B 名前 ﬁle {0} \ ".split(),
    *("", "a b", "x" * 5000, "_".join(["long"] * 50)),
    '"""\nimport os; os.mkdir("owned")\n"""',
    "#\nimport os; os.mkdir('owned')",
    "a'); __import__('os').mkdir('owned'); ('",
]


def test_hostile_names_stay_names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    inputs = {f"{name} " if at % 2 else name: images(2, 3) + at for at, name in enumerate(HOSTILE)}
    outputs, weights = [], {}
    for name, given in zip(HOSTILE, inputs, strict=True):
        weights[f"{name}_weight"], weights[f"{name}\n"] = images(3, 3) + len(weights), images(1, 3)
        weight = mx.sym.var(f"{name}_weight", lr_mult=2)
        dense = mx.sym.FullyConnected(mx.sym.var(given), weight, num_hidden=3, no_bias=True, name=name)
        outputs += [mx.sym.broadcast_add(dense, mx.sym.var(f"{name}\n"), name=name), dense]
    model = Model(mx.sym.Group(outputs).handle, {name: each.handle for name, each in weights.items()}, False)
    feed = {name: each.handle for name, each in inputs.items()}
    source, module = written(model, feed)
    assert_agrees(model, module, feed)
    assert source.text.isascii() and "import os" not in source.text and "__import__" not in source.text
    assert not list(tmp_path.iterdir())


def test_hostile_scopes_make_safe_class_names():
    def residual(prefix):
        block = gluon.contrib.nn.HybridConcurrent(axis=1, prefix=prefix)
        with block.name_scope():
            block.add(nn.Dense(2), nn.Dense(2))
        return block

    for word in "None", "model", "tensor", "pool", "exception":
        net = seeded(stack(*[residual(f"{word}{at}_") for at in range(3)]), images(2, 4))
        source, module = converted(net, [images(2, 4)])
        assert f"class {word.title()}Block(nn.Module)" in source.text
        assert isinstance(module, torch.nn.Module)


def of_symbol(symbol, *examples):
    feeds = [{"data": each.handle} for each in examples]
    symbol, weights, _ = networks.symbolic(symbol, data=examples[0].shape)
    model = Model(symbol.handle, {name: each.handle for name, each in weights.items()}, False)
    source, module = written(model, *feeds)
    for feed in feeds:
        assert_agrees(model, module, feed)
    return source.text


@pytest.mark.parametrize("activation", ["tanh", "relu"])
def test_stacked_plain_cells_in_both_directions_are_loops(activation):
    cells = mx.rnn.SequentialRNNCell()
    for at in range(2):
        cells.add(mx.rnn.BidirectionalCell(*(mx.rnn.RNNCell(3, activation, f"{side}{at}_") for side in "lr")))
        cells.add(mx.rnn.DropoutCell(0.5, f"dropout{at}_"))
    text = of_symbol(cells.unroll(5, mx.sym.var("data"), merge_outputs=True)[0], images(2, 5, 4), images(3, 5, 4))
    assert (text.count("nn.RNNCell("), text.count("unroll(self."), text.count("self.dropout(")) == (2, 2, 2)
    assert "class Bidirectional" in text and re.search(r"forward\(self, \w+: list\[Tensor\].*-> list\[Tensor\]", text)


def test_layers_that_share_a_weight_keep_their_own_names():
    weight = mx.sym.var("embed_weight")
    x = mx.sym.Embedding(mx.sym.var("data"), weight, input_dim=20, output_dim=4, name="embed")
    text = of_symbol(mx.sym.FullyConnected(x, weight, num_hidden=20, flatten=False, name="decoder"), tokens(2, 3))
    assert "self.decoder.weight = self.embed.weight" in text


def test_a_reshape_that_changes_nothing_on_the_examples_is_kept():
    model = Model(mx.sym.reshape_like(mx.sym.var("a"), mx.sym.var("b")).handle, {}, False)
    _, module = written(model, *(dict.fromkeys("ab", images(size, 3).handle) for size in (2, 4)))
    assert module(torch.ones(2, 3), torch.ones(3, 2)).shape == (3, 2)
