"""Conversion to files. A conversion costs seconds whatever its size, so each model here holds many things."""

import json
import os
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
import safetensors
import torch

import mxnet as mx
import relight
from mxnet import nd, sym
from relight._cli import main
from relight._export import lowerings
from relight._export import onnx as onnx_files
from relight._export.conversion import convert
from relight._export.model import Model
from tests.export.joining import joined
from tests.operators.table import families

ODD_NAME = 'a "b").c\x1b'


def randomized(graph, **shapes):
    mx.random.seed(1)
    arguments, _, states = graph.infer_shape(**shapes)
    pairs = zip(graph.list_arguments() + graph.list_auxiliary_states(), arguments + states, strict=True)
    weights = {name: shape for name, shape in pairs if name not in shapes and not name.endswith("label")}
    return {name: nd.random.uniform(-0.5 * ("_var" not in name), 1, shape) for name, shape in weights.items()}


def predicted(graph, weights, **inputs):
    executor = graph.simple_bind(mx.cpu(), "null", **{name: values.shape for name, values in inputs.items()})
    executor.copy_params_from(weights, weights, allow_extra_params=True)
    return [out.asnumpy() for out in executor.forward(**inputs)]


def assert_agree(found, expected):
    for ours, theirs in zip(expected, found, strict=True):
        np.testing.assert_allclose(np.asarray(theirs), ours, atol=1e-4 * np.abs(ours).max())


def run_onnx(path, **inputs):
    return onnxruntime.InferenceSession(str(path)).run(None, inputs)


def random(*shape):
    return np.random.default_rng(0).random(shape, np.float32)


def saved(folder, graph, **shapes):
    weights = randomized(graph, **shapes)
    mx.model.save_checkpoint(str(folder / "m"), 0, graph, weights, {})
    return str(folder / "m"), weights


@pytest.fixture
def classifier(tmp_path):
    x = sym.Convolution(sym.var("data") * 2, sym.var(ODD_NAME), kernel=(3, 3), num_filter=4, name="conv")
    x = sym.LeakyReLU(sym.BatchNorm(x, name="bn"), act_type="prelu", name="prelu")
    x = sym.Pooling(x, kernel=(3, 3), stride=(2, 2), pooling_convention="full")
    pooled = sym.Pooling(x, global_pool=True, pool_type="avg")
    head = sym.SoftmaxOutput(sym.FullyConnected(pooled, num_hidden=3, name="fc"), name="prob")
    graph = sym.Group([head, x, x])
    return graph, *saved(tmp_path, graph, data=(1, 2, 8, 8))


def test_the_command_writes_onnx_with_its_names_and_varying_axes(classifier, tmp_path, capfd):
    graph, prefix, weights = classifier
    options = ["--input=data=1,2,8,8", "--dynamic-batch", "--dynamic=data=2,3"]
    assert main(["convert", prefix, "-o", str(tmp_path / "m.onnx"), *options]) == 0
    printed = capfd.readouterr()
    assert "3x2x8x8" in printed.out
    assert "agrees with the original" in printed.out
    assert not printed.err
    assert sorted(os.listdir(tmp_path)) == ["m-0000.params", "m-symbol.json", "m.onnx"]

    model = onnx.load(tmp_path / "m.onnx")
    onnx.checker.check_model(model, full_check=True)
    assert {each.name for each in model.graph.initializer} >= weights.keys() - {"bn_gamma"}
    assert {"Conv", "BatchNormalization", "PRelu", "MaxPool", "Gemm"} <= {node.op_type for node in model.graph.node}
    assert os.path.dirname(relight.__file__).encode() not in model.SerializeToString()
    metadata = mx.onnx.get_model_metadata(tmp_path / "m.onnx")
    assert metadata["input_tensor_data"] == [("data", (0, 2, 0, 0), onnx.TensorProto.FLOAT)]
    assert metadata["output_tensor_data"][0] == ("prob_output", (0, 3))
    x = random(5, 2, 11, 14)
    assert_agree(run_onnx(tmp_path / "m.onnx", data=x), predicted(graph, weights, data=x))


def test_pt2_from_a_sample(classifier, tmp_path, capsys):
    graph, prefix, weights = classifier
    np.save(tmp_path / "x.npy", random(1, 2, 8, 8))
    options = ["--sample", str(tmp_path / "x.npy"), "--dynamic-batch", "--json"]
    assert main(["convert", prefix, "-o", str(tmp_path / "m.pt2"), *options]) == 0
    assert json.loads(capsys.readouterr().out)["largest_difference"] < 1e-4
    program, x = torch.export.load(tmp_path / "m.pt2"), random(4, 2, 8, 8)
    assert {"conv_bias", "bn_moving_var", "a__b___c_"} <= program.state_dict.keys()
    with torch.no_grad():
        assert_agree(program.module()(torch.from_numpy(x)), predicted(graph, weights, data=x))


def test_safetensors_from_a_process(classifier, tmp_path):
    graph, prefix, weights = classifier
    command = [sys.executable, "-m", "relight", "convert", "-o", tmp_path / "m.safetensors"]
    failed = subprocess.run([*command, f"{prefix}-none"], capture_output=True, text=True, check=False)
    assert (failed.returncode, failed.stderr.count("\n")) == (1, 1)
    assert "cannot find a model" in failed.stderr
    assert "largest difference is 0" in subprocess.check_output([*command, prefix], text=True)
    with safetensors.safe_open(tmp_path / "m.safetensors", "pt") as file:
        assert sym.load_json(file.metadata()["mxnet_symbol"]).list_outputs() == graph.list_outputs()
        tensors = {name: file.get_tensor(name) for name in weights}
    assert all(np.array_equal(tensors[name], array.asnumpy()) for name, array in weights.items())
    relight.to_torch(prefix).load_state_dict(tensors)


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ("-o m.txt", "must end in .onnx"),
        ("-o m.onnx", "does not say the shape"),
        ("-o none/m.onnx --input data=1,2,8,8", "cannot save"),
        ("-o m.onnx --input data=1,2,8,8 --dynamic data=1", "axis 1 of 'data' cannot vary: Convolution"),
        ("-o m.onnx --input data=1,2,8,8 --dynamic data=4", "there is no axis 4"),
        ("-o m.onnx --input data=1,2,8,8 --dynamic image=0", "no input 'image'"),
        ("-o m.onnx --sample m-symbol.json", "not a NumPy file"),
        ("-o m.pt2 --sample none.npy", "cannot load 'none.npy'"),
        ("-o m.safetensors --input image=1,2,8,8", "no input 'image'"),
        ("-o m.safetensors --dynamic-batch", "only weights"),
    ],
)
def test_bad_requests_leave_nothing(classifier, tmp_path, monkeypatch, capsys, options, says):
    monkeypatch.chdir(tmp_path)
    assert main(["convert", "m", *options.split()]) == 1
    assert says in capsys.readouterr().err
    assert sorted(os.listdir()) == ["m-0000.params", "m-symbol.json"]


def sequences():
    words = sym.Embedding(sym.var("data"), input_dim=20, output_dim=3, name="embed")
    first = sym.zeros((2, 0, 2))
    lstm = sym.RNN(words, state=first, state_cell=first, state_size=2, num_layers=1, mode="lstm", bidirectional=True)
    return sym.RNN(lstm, state=sym.zeros((1, 0, 3)), state_size=3, num_layers=1, mode="gru")


def test_export_model_keeps_recurrent_layers_and_splits_off_large_weights(tmp_path, monkeypatch):
    graph, path = sequences(), tmp_path / "m.onnx"
    weights = randomized(graph, data=(4, 1))
    monkeypatch.setattr(onnx_files, "LARGEST_INLINE", 100)
    assert mx.contrib.onnx.export_model(graph, [weights, {}], [(4, 1)], [np.int32], path, dynamic=True) == path
    assert sorted(os.listdir(tmp_path)) == ["m.onnx", "m.onnx.data"]
    model = onnx.load(path)
    assert {"LSTM", "GRU"} <= {node.op_type for node in model.graph.node}
    assert model.graph.output[0].name == graph.name
    x = np.arange(18, dtype=np.int32).reshape(6, 3)
    assert_agree(run_onnx(path, data=x), predicted(graph, weights, data=x))


def test_pt2_takes_any_number_of_steps_and_names_what_fixes_a_size(tmp_path, capsys):
    graph = sym.RNN(sym.var("data"), state=sym.zeros((1, 0, 3)), state_size=3, num_layers=1, mode="gru")
    prefix, weights = saved(tmp_path, graph, data=(2, 1, 2))
    options = ["convert", prefix, "-o", str(tmp_path / "m.pt2"), "--input=data=2,1,2", "--dynamic=data=0"]
    assert main(options) == 0
    x = random(7, 1, 2)
    with torch.no_grad():
        assert_agree([torch.export.load(options[3]).module()(torch.from_numpy(x))], predicted(graph, weights, data=x))

    saved(tmp_path, sym.slice(sym.var("data"), [None], [None], [-2], name="back"), data=(2, 1, 2))
    assert main(options) == 1
    assert "cannot vary: slice (layer 'back') converts only for one size" in capsys.readouterr().err


def decisions():
    x = sym.var("data")
    rows = x.transpose((1, 0, 2))
    steps, total = sym.contrib.foreach(lambda row, state: (row * state, state + row), rows, sym.max(rows, 0))
    halves, (last,) = sym.contrib.while_loop(lambda v: sym.max(v) > 0.2, lambda v: (v, [v / 2]), [x], max_iterations=5)
    branch = sym.contrib.cond(sym.mean(x) > 0.3, lambda: x + 1, lambda: -x)
    boxes = sym.concat(sym.round(x.slice_axis(2, 0, 1)), x.slice_axis(2, 1, 4), x.slice_axis(2, -2, None) + 1, dim=2)
    kept = sym.contrib.box_nms(boxes.reshape((0, -1, 6)), 0.3, valid_thresh=0.1, topk=9, id_index=0)
    return sym.Group([steps, total, halves, last, branch, kept])


@pytest.mark.parametrize("suffix", ["onnx", "pt2"])
def test_what_values_decide_is_not_frozen(tmp_path, suffix):
    graph, path = decisions(), tmp_path / f"m.{suffix}"
    prefix, _ = saved(tmp_path, graph, data=(1, 12, 6))
    assert main(["convert", prefix, "-o", str(path), "--input=data=1,12,6", "--dynamic-batch"]) == 0
    module = torch.export.load(path).module() if suffix == "pt2" else None
    for x in random(4, 12, 6), random(2, 12, 6) / 2, random(1, 12, 6) / 20:  # In the last, no box is valid.
        found = module(torch.from_numpy(x)) if module else run_onnx(path, data=x)
        assert_agree(found, predicted(graph, {}, data=x))


def test_rows_of_the_operator_table(tmp_path):
    """The first row of each operator that is lowered, or whose kernel treats the tracer apart."""
    names = """
    Pooling_v1 UpSampling slice topk gather_nd scatter_nd SequenceLast softmax_cross_entropy ROIPooling
    _contrib_ROIAlign _contrib_MultiBoxDetection _hypot cbrt _eye LogisticRegressionOutput
    """.split()
    cases = {case.op: case for family in families().values() for case in reversed(family.CASES) if not case.np_shape}
    report = convert(*joined([cases[name] for name in names]), tmp_path / "m.onnx", "onnx")
    assert len(report.comparisons) == len(names)
    assert max(each.relative for each in report.comparisons) < 1e-5
    assert set(names) <= set(mx.onnx.get_operator_support())


def test_random_draws_keep_their_distribution(tmp_path):
    alpha = sym.var("alpha")
    model = Model(sym.random.gamma(alpha, sym.ones_like(alpha), shape=4000).handle, {}, False)
    report = convert(model, {"alpha": nd.array([0.3, 5]).handle}, tmp_path / "m.onnx", "onnx")
    assert report.comparisons[0].excuse == "it is drawn at random"
    onnxruntime.set_seed(0)
    (draws,) = run_onnx(tmp_path / "m.onnx", alpha=np.float32([0.5, 3]))
    np.testing.assert_allclose([draws.mean(1), draws.var(1)], [[0.5, 3]] * 2, rtol=0.25)


def test_nothing_of_the_tracer_stays_behind_in_kernels_that_read_constants(tmp_path):
    """Scalar operands are cached, so this one must be new to the process."""
    graph = sym.Group([sym.var("x") + sym.ones(2) * 0.371904, sym.topk(sym.arange(12), k=2), sym.log(-sym.var("x"))])
    with pytest.warns(UserWarning, match="'log.*' is all NaN"):
        convert(Model(graph.handle, {}, False), {"x": nd.ones(2).handle}, tmp_path / "m.pt2", "pt2")
    assert (nd.ones(1) * 0.371904).asscalar() == np.float32(0.371904)


def test_a_wrong_lowering_is_caught_and_named(tmp_path, monkeypatch):
    monkeypatch.setattr(lowerings, "_LOWERINGS", lowerings._LOWERINGS.copy())
    lowerings.lowering("sin")(lambda data: data.cos())
    model = Model(sym.sort(sym.sin(sym.exp(sym.var("x")), name="wave")).handle, {}, False)
    (tmp_path / "m.pt2").write_text("old")
    with pytest.raises(mx.MXNetError, match=r"disagrees.*sin \(layer 'wave'\) is converted wrongly"):
        convert(model, {"x": nd.ones(4).handle.spec}, tmp_path / "m.pt2", "pt2")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("m.pt2", "old")]


@pytest.mark.parametrize(
    ("make", "says"),
    [
        (lambda x: sym.gammaln(x, name="odd"), r"operator gammaln \(layer 'odd'\): PyTorch cannot write"),
        (lambda x: sym.linalg.potrf(x, name="odd"), r"operator _linalg_potrf \(layer 'odd'\): .* decided in Python"),
        (lambda x: x + sym.var("y"), r"a shape for each of \['x', 'y'\]"),
    ],
)
def test_what_cannot_be_converted_is_named(tmp_path, make, says):
    with pytest.raises(mx.MXNetError, match=says):
        mx.onnx.export_model(make(sym.var("x")), {}, [(2, 2)], onnx_file_path=tmp_path / "m.onnx")
    assert not os.listdir(tmp_path)
    assert not {"gammaln", "_linalg_potrf"} & set(mx.onnx.get_operator_support())
