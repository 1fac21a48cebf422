import os

from mxnet import sym
from relight._core.runtime import execution
from tests.cli.models import classifier, save


def test_as_a_process(relight_process, tmp_path):
    classifier(str(tmp_path / "net"))
    lines = relight_process("bench", "net", "--input", "data=2,3,8,8", "--runs", "3", "--top", "1").out.splitlines()
    assert lines[0].split() == ["Layer", "Operator", "ms", "Share", "FLOP/s"]
    assert "other" in lines[3]
    assert "median of 3 runs" in lines[-1]
    assert "cannot take data 2x3" in relight_process("bench", "net", "--input", "data=2,3").error


def test_each_layer_is_timed_with_what_was_fused_into_it(relight):
    classifier()
    os.remove("net-0000.params")
    result = relight("bench", "net", "--input", "1,3,8,8", "--runs", "4", "--json")
    assert "random ones" in result.err
    report = result.json
    assert (report["runs"], report["inputs"]) == (4, {"data": [1, 3, 8, 8]})
    assert 0 < report["min_ms"] <= report["median_ms"] <= report["p90_ms"]
    flops = {each["name"]: each["flops"] for each in report["layers"]}
    assert (flops["conv"], flops["dense"], flops["softmax"]) == (3888, 576, 0)
    assert "norm" not in flops
    assert execution.interceptors == ()


def test_a_graph_with_a_loop_and_one_with_no_layer(relight):
    rows, _ = sym.contrib.foreach(lambda row, states: (sym.tanh(row, name="inner"), states), sym.var("data"), [])
    save(rows, "loop", data=(2, 3))
    assert "inner" in relight("bench", "loop", "--input", "2,3", "--runs", "1").out
    assert "not counting the bodies of loops" in relight("inspect", "loop").out
    sym.var("data").save("empty-symbol.json")
    assert relight("bench", "empty", "--runs", "1").status == relight("inspect", "empty").status == 0
