"""ONNX files go through the same loader as checkpoints."""

from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from numpy.testing import assert_allclose
from onnx.helper import make_graph, make_node, make_tensor_value_info

import relight as package
from relight._formats.onnx.models import make_model, to_proto
from tests.formats.parsers import zip_of

TABLE, WEIGHT = np.random.RandomState(0).randn(2, 30, 30).astype("f4")
WORDS, SCALE = np.array([[1, 2, 3], [4, 4, 0]]), np.array([[2], [3]], "f4")
SCORES = (TABLE[WORDS].mean(1) * SCALE) @ WEIGHT


@pytest.fixture(autouse=True)
def model(relight):
    """Its graph reads its inputs in another order than it lists them, and never reads the last."""
    nodes = [
        make_node("Gather", ["table", "words"], ["vectors"], "lookup"),
        make_node("ReduceMean", ["vectors"], ["mean"], "pool", axes=[1], keepdims=0),
        make_node("Mul", ["mean", "scale"], ["scaled"]),
        make_node("MatMul", ["scaled", "w"], ["scores"]),
    ]
    ports = (
        ("scale", 1, ["batch", 1]),
        ("words", 7, ["batch", "length"]),
        ("spare", 1, [1]),
        ("scores", 1, ["batch", 30]),
    )
    *inputs, output = (make_tensor_value_info(*each) for each in ports)
    graph = make_graph(nodes, "g", inputs, [output], [to_proto(TABLE, "table"), to_proto(WEIGHT, "w")])
    onnx.save(make_model(graph, 13, "test"), "m.onnx", save_as_external_data=True, location="tensors")
    np.savez("x.npz", words=WORDS, scale=SCALE, spare=[0])


def test_inspect_and_bench(relight):
    report = relight("inspect", "m.onnx", "--json").json
    inputs = [(each["name"], each["shape"], each["dtype"]) for each in report["inputs"]]
    assert inputs == [("scale", [1, 1], "float32"), ("words", [1, 32], "int64")]
    assert (report["outputs"][0]["name"], report["parameters"], report["flops"]) == ("scores", 1800, 1800)
    assert "ONNX, opset 13" in relight("inspect", "m.onnx").out
    assert "lookup" in relight("bench", "m.onnx", "--runs", "1").out
    assert "has its own weights" in relight("inspect", "m.onnx", "--params", "x.npz").error


def test_predict_from_an_archive(relight):
    Path("m.zip").write_bytes(zip_of({f"top/{name}": Path(name).read_bytes() for name in ("m.onnx", "tensors")}))
    (found,) = relight("predict", "m.zip", "x.npz", "--json").json[0]["outputs"]
    assert (found["name"], found["top"][0][0]["class"]) == ("scores", SCORES[0].argmax())
    assert_allclose(found["values"], SCORES, atol=1e-4)
    relight("predict", "m.zip", "x.npz", "--output", "pool", "-o", "y.npy")
    assert_allclose(np.load("y.npy"), TABLE[WORDS].mean(1), atol=1e-5)


def test_to_torch_and_convert(relight):
    arguments, module = (torch.from_numpy(SCALE), torch.from_numpy(WORDS)), package.to_torch("m.onnx")
    assert_allclose(module(*arguments).detach(), SCORES, atol=1e-4)
    module(*arguments).sum().backward()
    assert {name for name, weight in module.named_parameters() if weight.grad.any()} == {"table", "w"}
    result = relight("convert", "m.onnx", "--sample", "x.npz", "-o", "m.pt2", "--json")
    assert result.status == 0, result.err
    assert result.json["comparisons"][0]["output"] == "scores"
    assert_allclose(torch.export.load("m.pt2").module()(*arguments).detach(), SCORES, atol=1e-4)
    assert (
        "no axis can vary" in relight("convert", "m.onnx", "--sample", "x.npz", "-o", "m.pt2", "--dynamic-batch").error
    )
    assert "Write a .pt2 file" in relight("convert", "m.onnx", "-o", "m.py").error


@pytest.mark.parametrize("batch", [1, 2, 3])
def test_a_fixed_batch_mixes_no_samples(relight, batch):
    nodes = [make_node("Reshape", ["x", "shape"], ["rows"]), make_node("Softmax", ["rows"], ["y"])]
    x, y = (make_tensor_value_info(name, 1, [batch, 2]) for name in "xy")
    graph = make_graph(nodes, "g", [x], [y], [to_proto(np.array([batch, -1], "i8"), "shape")])
    onnx.save(make_model(graph, 13, "test"), "fixed.onnx")
    np.savetxt("rows.csv", rows := TABLE[:4, :2], delimiter=",")
    result = relight("predict", "fixed.onnx", "rows.csv", "--json")
    if batch == 3:
        assert "takes x in batches of 3, but is given 4" in result.error
    else:
        assert_allclose(result.json[0]["outputs"][0]["values"], torch.from_numpy(rows).softmax(1), 1e-5)


def test_the_shape_that_a_file_declares_is_the_one_advised(relight):
    x, y = (make_tensor_value_info(name, 1, [1, 6]) for name in "xy")
    nodes = [make_node("Reshape", ["x", "shape"], ["y"])]
    onnx.save(
        make_model(make_graph(nodes, "g", [x], [y], [to_proto(np.array([1, 6], "i8"), "shape")]), 13, ""), "r.onnx"
    )
    assert "It does take --input x=1,6." in relight("bench", "r.onnx", "--input", "1,5").error
    for shape, expected in ((6,), [1, 6]), ((3, 6), [3, 6]):
        np.save("x.npy", np.ones(shape))
        assert relight("predict", "r.onnx", "x.npy", "--json").json[0]["outputs"][0]["shape"] == expected
