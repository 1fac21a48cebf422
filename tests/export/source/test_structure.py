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
    page = (Path(__file__).parents[3] / "docs" / "migrating.md").read_text()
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
