import json
import os
from pathlib import Path

import numpy as np
import pytest

import mxnet as mx
from mxnet import nd, recordio, sym
from tests.cli.models import classifier, rename_operator, save
from tests.debugging.test_names import NAMES, chain, needs_graphviz, texts_in

TABLE = """\
Layer    Operator        Output   Parameters   FLOPs  Reads, if not the row above
-------  --------------  -------  ----------  ------  ---------------------------
conv     Convolution     1x2x6x6          56  3.89 k  data
norm     BatchNorm       1x2x6x6           8
relu     Activation      1x2x6x6
dense    FullyConnected  1x4             292     576
softmax  SoftmaxOutput   1x4                          dense, softmax_label

input   data            1x3x8x8  float32  assumed
input   softmax_label   1        float32  a label: not needed to predict
output  softmax_output  1x4      float32

Graph       net-symbol.json
Weights     net-0000.params
Written by  MXNet 1.9.1
Layers      5
Parameters  356
FLOPs       4.46 k (a multiply-add counts as 2)
Runs        yes: no operator or weight is missing
"""


def test_as_a_process(relight_process, tmp_path):
    classifier(str(tmp_path / "net"))
    result = relight_process("inspect", "net")
    assert (result.status, result.out) == (0, TABLE)
    assert "--input data=1,3,8,8, a guess" in result.err
    assert "no file 'other-symbol.json'" in relight_process("inspect", "other").error


def test_an_old_graph_without_weights_and_with_an_unknown_operator(relight):
    classifier()
    os.remove("net-0000.params")
    rename_operator("net", "Activation", "Moon")
    document = json.loads(Path("net-symbol.json").read_text())
    Path("net-symbol.json").write_text(json.dumps({**document, "attrs": {}}))
    report = relight("inspect", "net", "--input", "1,3,8,8", "--json").json
    assert (report["mxnet_version"], report["weights"], report["parameters"]) == (None, None, None)
    assert [(each["layer"], each["operator"]) for each in report["unsupported"]] == [("relu", "Moon")]
    assert [(each["role"], each["shape"]) for each in report["inputs"]] == [("data", [1, 3, 8, 8]), ("label", None)]
    assert "no, because of relu: Relight has no operator named 'Moon'." in relight("inspect", "net").out
    assert "cannot run the layer 'relu'" in relight("bench", "net").error


def test_unsupported_layers_of_other_kinds(relight):
    nodes = [
        {"op": "null", "name": "data", "inputs": []},
        {"op": "Custom", "name": "a", "attrs": {"op_type": "never_registered"}, "inputs": [[0, 0]]},
        {"op": "_contrib_intgemm_maxabsolute", "name": "b", "inputs": [[1, 1]]},
        {"op": "softmax", "name": "c", "attrs": {"from_a_fork": "1"}, "inputs": [[2, 0]]},
    ]
    Path("net.json").write_text(json.dumps({"nodes": nodes, "heads": [[3, 0]]}))
    reasons = [each["reason"] for each in relight("inspect", "net.json", "--json").json["unsupported"]]
    assert all(
        word in reason for word, reason in zip(["never_registered", "intgemm", "from_a_fork"], reasons, strict=True)
    )


@pytest.mark.parametrize("operator", ["RNN", "Convolution", "FullyConnected", "SoftmaxOutput", "Reshape"])
@pytest.mark.parametrize("inputs", [[], [[0, 0]]])
def test_a_known_operator_with_an_unknown_attribute_is_only_described(relight, operator, inputs):
    nodes = [{"op": "null", "name": name, "inputs": []} for name in ("data", "label")]
    nodes.append({"op": operator, "name": "odd", "attrs": {"from_a_fork": "1"}, "inputs": inputs})
    nodes.append({"op": "CTCLoss", "name": "loss", "inputs": [[0, 0], [1, 0]]})
    Path("net.json").write_text(json.dumps({"nodes": nodes, "heads": [[2, 0], [3, 0]]}))
    assert [each["operator"] for each in relight("inspect", "net.json", "--json").json["unsupported"]] == [operator]


@pytest.mark.parametrize(
    ("layer", "shape", "multiplications"),
    [
        (lambda x: sym.Convolution(x, kernel=(3,), num_filter=6, num_group=2), (2, 4, 7), 2 * 6 * 5 * 2 * 3),
        (lambda x: sym.Deconvolution(x, kernel=(2, 2), stride=(2, 2), num_filter=3), (1, 4, 5, 5), 100 * 3 * 4),
        (lambda x: sym.FullyConnected(x, num_hidden=3, flatten=False), (2, 5, 4), 10 * 3 * 4),
        (lambda x: sym.dot(x, x, transpose_a=True), (7, 3), 3 * 7 * 3),
        (lambda x: sym.batch_dot(x, x, transpose_b=True), (2, 7, 3), 2 * 7 * 3 * 7),
        (lambda x: sym.linalg.gemm2(x, x, transpose_a=True), (2, 7, 3), 2 * 3 * 7 * 3),
        (lambda x: sym.contrib.interleaved_matmul_selfatt_qk(x, heads=2), (5, 3, 24), 3 * 2 * 5 * 5 * 4),
        (lambda x: sym.RNN(x, mode="gru", state_size=2, num_layers=1), (5, 3, 4), 15 * (6 * (4 + 2) + 12)),
    ],
)
def test_flops(relight, layer, shape, multiplications):
    layer(sym.var("data", shape=shape)).save("net-symbol.json")
    assert relight("inspect", "net", "--json").json["flops"] == 2 * multiplications


def test_shared_weights_count_once_and_stray_ones_are_named(relight):
    weight = sym.var("shared")
    twice = sym.dot(sym.dot(sym.var("data"), weight), weight)
    mx.model.save_checkpoint("net", 0, twice, {"shared": nd.ones((3, 3)), "stray": nd.ones(1)}, {})
    report = relight("inspect", "net", "--input", "2,3", "--json").json
    assert (report["parameters"], report["unused_weights"]) == (9, ["stray"])


def test_names_stay_text(relight):
    save(chain(), "net", **{next(iter(NAMES)): (2,)})
    nd.save("arrays.nd", dict.fromkeys(NAMES, nd.ones(1)))
    rename_operator("net", "softmax", "\x1b]0;title\a")
    for words in ["net"], ["arrays.nd"]:
        shown = relight("inspect", *words).out
        assert shown.replace("\n", "").isprintable()
        assert all(name in shown for name in NAMES.values())
    report = relight("inspect", "net", "--json")
    assert report.out.isascii()
    assert [each["name"] for each in report.json["layers"]] == list(NAMES)[1:]
    assert relight("bench", "net").error.isprintable()


@needs_graphviz
def test_plot(relight):
    save(chain(), "net", **{next(iter(NAMES)): (2,)})
    assert relight("inspect", "net", "--input", "2,3", "--plot", "net.svg").status == 0
    texts = [text.strip() for text in texts_in(Path("net.svg").read_bytes())]
    assert set(texts) == {*NAMES.values(), "tanh", "größe_output", "2x3"}


def test_without_graphviz_only_the_source_is_drawn(relight, monkeypatch):
    classifier()
    monkeypatch.setenv("PATH", "")
    assert "--plot net.dot" in relight("inspect", "net", "--plot", "net.png").error
    assert "not 'net.bmp'" in relight("inspect", "net", "--plot", "net.bmp").error
    assert relight("inspect", "net", "--plot", "net.dot").status == 0
    assert r'[label="Convolution 3x3/1, 2\nconv"' in Path("net.dot").read_text()
    assert "conv_weight" not in Path("net.dot").read_text()


def test_arrays(relight):
    nd.save("lone.params", {"w": nd.array([1, np.nan, 4]), "s": nd.array([[0, 2]]).tostype("csr")})
    first, second = relight("inspect", "lone.params", "--json").json["arrays"]
    assert [first[key] for key in ("shape", "min", "mean", "max", "not_finite")] == [[3], 1, 2.5, 4, 1]
    assert (second["stype"], second["min"]) == ("csr", 2)
    assert "1 NaN or infinite" in relight("inspect", "lone.params").out
    assert "need a graph" in relight("inspect", "lone.params", "--plot", "a.dot").error
    classifier()
    for name in "net", "net-0000.params":
        assert "8 arrays, 356 elements" in relight("inspect", name, "--arrays").out


def test_records(relight):
    writer = recordio.MXIndexedRecordIO("a.idx", "a.rec", "w")
    for number in range(7):
        writer.write_idx(number, recordio.pack_img((0, number % 3, number, 0), np.zeros((4, 6, 3), np.uint8)))
    writer.close()
    report = relight("inspect", "a.rec", "--json").json
    assert (report["kinds"], report["labels"]) == ({"JPEG": 7}, {"distinct": 3, "min": 0, "max": 2})
    assert (report["first"][1]["shape"], report["index"]["keys"], report["index"]["stray"]) == ([4, 6, 3], 7, 0)
    Path("a.idx").write_text("0\t12\n")
    assert "1 point at no record" in relight("inspect", "a.rec").out
    Path("cut.rec").write_bytes(Path("a.rec").read_bytes()[:-9])
    assert "'cut.rec', byte" in relight("inspect", "cut.rec").error
    Path("empty.rec").touch()
    assert relight("inspect", "empty.rec", "--json").json["records"] == 0
    assert "Labels   none" in relight("inspect", "empty.rec").out
