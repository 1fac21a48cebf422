from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import mxnet as mx
from mxnet import nd, sym
from tests.quantization import networks
from tests.quantization.networks import error, predict

SAMPLES = np.random.RandomState(2).randn(32, 3, 8, 8).astype("float32")


def save(net, arguments, states):
    mx.model.save_checkpoint("net", 0, net, arguments, states)
    np.save("samples.npy", SAMPLES)
    return net, arguments, states


@pytest.fixture(autouse=True)
def _brief_timing(monkeypatch):
    monkeypatch.setattr("relight._apps.cli.quantize._TIMED_SECONDS", 0)


def test_a_model_becomes_smaller_and_keeps_its_answers(relight):
    net, *weights = networks.model("branches")
    save(sym.SoftmaxOutput(net, name="softmax"), *weights)
    result = relight("quantize", "net", "samples.npy", "-o", "small", "--tolerance", "0.1")
    assert "Calibrated on 24 samples. On 8 held out" in result.out
    assert "The top class is the original's for 100.0%" in result.out
    assert "with 6 of 6 layers in int8" in result.out
    small = mx.model.load_checkpoint("small", 0)
    assert small[0].list_outputs() == ["softmax_output"]
    assert 0 < error(predict(*small), predict(sym.softmax(net), *weights)) < 0.03
    assert float(small[0].attr_dict()["quantized_clipped"]["max_calib_range"]) <= 1.5  # Or MXNet would not clip.
    assert Path("small-0000.params").stat().st_size < 0.45 * Path("net-0000.params").stat().st_size
    assert "quantised already" in relight("quantize", "small", "samples.npy", "-o", "again").error


def test_the_layer_that_int8_harms_stays_in_float32(relight):
    _, arguments, _ = networks.model("residuals")
    # The second layer's small results are what counts, and one huge channel sets their range.
    x = networks.conv(networks.conv(networks.conv(sym.var("data"), "stem"), "a"), "c")
    arguments["a_bias"][0], arguments["c_weight"][:, 0] = 1000, 0
    original = save(networks.conv(x, "d"), arguments, {})
    report = relight("quantize", "net", "samples.npy", "-o", "small", "--json").json
    assert {each["name"] for each in report["layers"] if each["dtype"] == "float32"} == {"a", "c"}
    assert report["layers"][1]["harm"] > 0.3 > report["tolerance"] > report["error"] > 0
    assert error(predict(*mx.model.load_checkpoint("small", 0)), predict(*original)) < 0.04
    kept = relight("quantize", "net", "samples.npy", "-o", "small", "--keep", "d", "--json").json
    assert {each["name"] for each in kept["layers"]} == {"stem", "a", "c"}
    assert "above the --tolerance" in relight("quantize", "net", "samples.npy", "-o", "no", "--tolerance", "0").error
    assert not list(Path().glob("no-*"))


def test_onnx_runtime_runs_the_converted_model_in_int8(relight):
    x = networks.residuals(sym.var("data"))
    x = sym.FullyConnected(sym.LeakyReLU(networks.conv(x, "e"), name="leaky"), num_hidden=4, name="scores")
    _, arguments, states = networks.model("residuals")
    weights = np.random.RandomState(3).randn(4, 512) / 20
    arguments |= {"e_weight": arguments["a_weight"], "e_bias": arguments["a_bias"]}
    original = save(x, arguments | {"scores_weight": nd.array(weights), "scores_bias": nd.ones(4)}, states)
    assert relight("quantize", "net", "samples.npy", "-o", "small", "--tolerance", "0.2").status == 0
    assert relight("convert", "small", "--input", "data=6,3,8,8", "-o", "small.onnx", "--no-verify").status == 0
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = "joined.onnx"
    options.add_session_config_entry("session.x64quantprecision", "1")  # Without VNNI its sums would saturate.
    (found,) = onnxruntime.InferenceSession("small.onnx", options).run(None, {"data": networks.IMAGES})
    assert error(found, predict(*original)) < 0.06
    operators = Counter(node.op_type for node in onnx.load("joined.onnx").graph.node)
    assert (operators["QLinearConv"], operators["QLinearAdd"], operators["QGemm"]) == (6, 4, 1)


def test_layers_that_share_a_weight_still_do(relight):
    weight, x = sym.var("weight"), sym.var("data")
    for name in "first", "second":
        x = sym.Convolution(x, weight, kernel=(1, 1), num_filter=3, no_bias=True, name=name)
    original = save(x, {"weight": nd.array(np.random.RandomState(3).randn(3, 3, 1, 1))}, {})
    assert "2 of 2 layers" in relight("quantize", "net", "samples.npy", "-o", "small", "--tolerance", "0.2").out
    small = mx.model.load_checkpoint("small", 0)
    assert small[0].list_arguments() == ["data", "weight_int8", "weight_steps"]
    assert error(predict(*small), predict(*original)) < 0.1


def test_calls_of_one_name_have_their_own_ranges(relight):
    _, arguments, _ = networks.model("residuals")
    x = sym.Activation(networks.conv(sym.var("data"), "stem"), "relu", name="fwd")
    x = sym.Activation(networks.conv(x, "a"), "tanh", name="fwd") * 1000
    x = sym.Activation(networks.conv(x, "c"), "relu", name="fwd")
    original = save(x, arguments, {})
    assert "3 of 3 layers" in relight("quantize", "net", "samples.npy", "-o", "small", "--tolerance", "0.1").out
    small = mx.model.load_checkpoint("small", 0)
    assert small[0].list_outputs() == ["fwd_output"]
    assert error(predict(*small), predict(*original)) < 0.1
    kept = relight(
        "quantize", "net", "samples.npy", "-o", "small", "--keep", "fwd", "--tolerance", "0.1", "--json"
    ).json
    assert [each["name"] for each in kept["layers"]] == ["a"]


def test_one_sample_is_not_held_out(relight):
    save(*networks.model("preactivated"))
    np.save("one.npy", SAMPLES[:1])
    result = relight("quantize", "net", "one.npy", "-o", "small-symbol.json", "--tolerance", "0.2")
    assert "On the same" in result.out
    assert "too few samples" in result.err
    assert Path("small-0000.params").exists()


@pytest.mark.parametrize(
    ("words", "says"),
    [
        ("samples.npy -o net", "would replace"),
        ("samples.npy -o net.onnx", "`relight convert` then makes"),
        ("samples.npy -o absent/net", "there is no folder"),
        ("samples.npy -o small --keep stern", "no layer stern"),
        ("samples.npy -o small --keep stem --keep inner --keep last", "nothing to quantise"),
        ("nan.npy -o small", "not finite"),
        ("samples.npy samples.npy samples.npy nan.npy -o small", "not finite"),
        ("samples.npy -o ./", "such as './model-int8'"),
    ],
)
def test_mistakes(relight, words, says):
    save(*networks.model("preactivated"))
    np.save("nan.npy", SAMPLES * np.nan)
    assert says in relight("quantize", "net", *words.split()).error
