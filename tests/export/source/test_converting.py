"""The command and the function, which run the file in another process before they put it in place."""

import json
import os
import runpy

import numpy as np
import pytest
import torch

import mxnet as mx
import relight
from mxnet import gluon
from relight._cli import main
from relight._export.source import printing
from tests.export.source.networks import images, stack, symbolic


def classifier():
    x = mx.sym.BatchNorm(mx.sym.Convolution(mx.sym.var("data"), kernel=(3, 3), num_filter=4, name="conv"), name="bn")
    x = mx.sym.FullyConnected(mx.sym.Pooling(x, global_pool=True, kernel=(1, 1)), num_hidden=3, name="fc")
    return symbolic(mx.sym.SoftmaxOutput(x, name="softmax"), data=(1, 3, 8, 8))


def test_the_command_writes_source_that_takes_other_sizes(tmp_path, capsys):
    mx.model.save_checkpoint(str(tmp_path / "net"), 0, *classifier())
    main(["convert", str(tmp_path / "net"), "-o", str(tmp_path / "net.py"), "--json"])
    report = json.loads(capsys.readouterr().out)
    assert [os.path.basename(each) for each in report["files"]] == ["net.py", "net.safetensors"]
    assert len({str(each["inputs"]) for each in report["comparisons"]}) > 2
    assert [note.split()[0] for note in report["notes"]] == ["SoftmaxOutput", "PyTorch's"]

    module, x = runpy.run_path(str(tmp_path / "net.py"))["load"](), torch.rand(5, 3, 9, 14)
    assert not module.training and not module.bn.weight.requires_grad
    torch.testing.assert_close(module(x), relight.to_torch(tmp_path / "net").eval()(x))


class FirstOfTwo(gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        self.layers = stack(gluon.nn.Dense(4, "relu"), gluon.nn.Dense(2))

    def hybrid_forward(self, F, x, unread):
        return self.layers(x)


def test_the_function_takes_a_block_and_leaves_it_as_it_was(tmp_path):
    net, x = FirstOfTwo(), images(3, 5)
    net.initialize()
    net(mx.sym.var("a"), mx.sym.var("b"))  # This gives the parameters their variables, as hybridize() does.
    net.layers[0].weight.grad_req, net.layers[0].bias.lr_mult, net.layers[1].bias.wd_mult = "null", 0, 0
    (note,) = relight.to_torch_source(net, tmp_path / "net.py", x, x[:, :1])
    assert note.startswith("wd_mult was 0")
    module = runpy.run_path(str(tmp_path / "net.py"))["load"]()
    np.testing.assert_allclose(module(torch.from_dlpack(x), None).detach(), net(x, x).asnumpy(), rtol=1e-5)
    assert [each.requires_grad for each in module.parameters()] == [False, False, True, True]
    assert not net._cached_graph


def test_a_file_that_needs_relight_is_not_written_and_the_old_one_stays(tmp_path, monkeypatch):
    monkeypatch.setattr(printing, "_DOCSTRING", "import relight")
    (tmp_path / "net.py").write_text("mine")
    with pytest.raises(mx.MXNetError, match=r"cannot be run.*import of relight halted"):
        relight.to_torch_source(classifier(), tmp_path / "net.py", images(1, 3, 8, 8))
    assert {each.name: each.read_text() for each in tmp_path.iterdir()} == {"net.py": "mine"}


def test_source_that_is_wrong_only_where_squeeze_drops_the_batch_is_not_written(tmp_path):
    symbol = mx.sym.squeeze(mx.sym.var("data")).sum(axis=-1, keepdims=True).expand_dims(0).transpose()
    with pytest.raises(mx.MXNetError, match=r"\(1, 3\)|1x3"):
        relight.to_torch_source((symbol, {}, {}), tmp_path / "net.py", images(2, 3))
    assert not list(tmp_path.iterdir())


def test_an_onnx_file_is_refused_for_what_it_is(tmp_path):
    onnx = pytest.importorskip("onnx")
    text = '<ir_version: 8, opset_import: ["": 13]> g (float[1, 3] x) => (float[1, 3] y) { y = Relu(x) }'
    onnx.save(onnx.parser.parse_model(text), tmp_path / "net.onnx")
    with pytest.raises(mx.MXNetError, match="an ONNX model"):
        relight.to_torch_source(tmp_path / "net.onnx", tmp_path / "net.py", images(1, 3))


def test_operators_without_a_template_are_all_named(tmp_path):
    symbol = mx.sym.khatri_rao(mx.sym.contrib.fft(mx.sym.var("data"), name="spectrum"), mx.sym.ones((2, 8)))
    with pytest.raises(mx.MXNetError, match=r"_contrib_fft \(layer 'spectrum'\).*no template.*khatri_rao"):
        relight.to_torch_source((symbol, {}, {}), tmp_path / "net.py", images(2, 4))
    assert not list(tmp_path.iterdir())


class Eager(gluon.Block):
    def forward(self, x):
        return x * x.shape[0]


@pytest.mark.parametrize(
    ("model", "name", "count", "says"),
    [
        (Eager, "net.py", 1, "Eager cannot be traced"),
        (classifier, "net.txt", 1, r"must end in \.py"),
        (classifier, "torch.py", 1, "would hide the package"),
        (classifier, "net.py", 2, "inputs are data, but there are 2 examples"),
        (classifier, "net.py", 0, "needs an example"),
        (dict, "net.py", 1, "not a dict"),
    ],
)
def test_bad_calls_get_an_error_that_names_the_cause(tmp_path, model, name, count, says):
    with pytest.raises((mx.MXNetError, TypeError), match=says):
        relight.to_torch_source(model(), tmp_path / name, *[images(1, 3, 8, 8)] * count)
    assert not list(tmp_path.iterdir())
