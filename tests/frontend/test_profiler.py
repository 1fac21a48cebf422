"""`mx.profiler`, `mx.engine` and `mx.log`."""

import json
import logging
import re

import pytest

import mxnet as mx
from mxnet import autograd, nd, profiler, sym
from mxnet.gluon import nn
from tests.helpers import check


@pytest.fixture
def trace(tmp_path):
    path = tmp_path / "trace.json"
    profiler.set_config(filename=path)
    yield path
    profiler.dump()
    profiler.dumps(reset=True)
    profiler.set_config()


def counts(category="operator", **settings):
    rows = json.loads(profiler.dumps(format="json", **settings))["Time"].get(category, {})
    return {name: row["Count"] for name, row in rows.items()}


def events(path):
    return json.loads(path.read_text())["traceEvents"]


@pytest.mark.parametrize(
    ("settings", "seen"),
    [
        ({}, {"exp": 2, "sin": 1}),
        ({"profile_imperative": False}, {"sin": 1}),
        ({"profile_symbolic": "False"}, {"exp": 2}),
        ({"profile_symbolic": False, "profile_all": True}, {"exp": 2, "sin": 1}),
    ],
)
def test_calls_and_graph_steps_are_timed_while_it_runs(trace, settings, seen):
    x, graph = nd.ones(250), nd.CachedOp(sym.sin(sym.var("x")))
    graph(x)
    profiler.set_config(filename=trace, **settings)
    profiler.set_state("run")
    graph(x.exp())
    profiler.pause()
    x.cos()
    profiler.resume()
    nd.exp(x, out=x)
    profiler.set_state("stop")
    x.cos()
    assert counts() == seen
    kernels = [event for event in events(trace) if event["cat"] == "operator"]
    assert len(kernels) == sum(seen.values())
    assert all(event["dur"] > 0 and event["args"]["inputs"] == "float32 (250,)" for event in kernels)
    sizes = json.loads(profiler.dumps(format="json"))["Memory"]["operator outputs"]
    assert {name: row["Total"] for name, row in sizes.items()} == seen  # Each output takes 1 kB.


def network():
    net = nn.HybridSequential()
    net.add(nn.Conv2D(8, 3, prefix="first_"), nn.MaxPool2D(prefix="pool_"), nn.Conv2D(8, 1, prefix="second_"))
    net.initialize()
    net.hybridize()
    return net


def test_each_layer_of_a_hybridized_network_is_shown_by_its_name(trace):
    net, x = network(), nd.random.uniform(shape=(2, 3, 8, 8))
    expected = net(x)
    profiler.set_state("run")
    results = [net(x), net(x)]
    profiler.set_state("stop")
    layers = ["first_fwd", "pool_fwd", "second_fwd"]
    assert all(counts("layer")[name] >= 2 for name in layers)
    assert "_layers" not in counts()
    shown = [event["name"] for event in events(trace) if event["cat"] == "layer"]
    assert [name for name in dict.fromkeys(shown) if name in layers] == layers
    check(results[1], expected)


def test_a_backward_step_is_named_after_its_layer(trace):
    net = network()
    with autograd.record():
        y = net(nd.ones((2, 3, 8, 8)))
    profiler.set_state("run")
    y.backward()
    assert set(counts("layer")) == {"first_fwd_backward", "pool_fwd_backward", "second_fwd_backward"}


def test_statistics_are_sorted_and_reset(trace):
    x = nd.ones(1)
    profiler.set_state("run")
    x.sin().exp().exp()
    assert list(counts(sort_by="count")) == ["exp", "sin"]
    assert list(counts(sort_by="count", ascending=True)) == ["sin", "exp"]
    assert re.search(r"^exp +2( +\d+\.\d{4}){4}$", profiler.dumps(reset=True), re.MULTILINE)
    assert not counts()


def test_a_program_adds_its_own_marks(trace):
    profiler.set_state("run")
    domain = profiler.Domain("training")
    for span in domain.new_task("load"), domain.new_frame("epoch"), profiler.Event("pause"):
        span.start()
        span.stop()
    counter = domain.new_counter("queue", 5)
    counter -= 2
    profiler.dump(finished=False)
    domain.new_marker("saved").mark("thread")
    profiler.dump()
    assert counts("training") == {"load": 1, "epoch": 1}
    assert "".join(event["ph"] for event in events(trace)) == "XXXCCi"
    assert events(trace)[4]["args"] == {"queue": 3}


@pytest.mark.parametrize(
    ("call", "says"),
    [
        (lambda: profiler.set_config(profile_everything=True), "no setting 'profile_everything'"),
        (lambda: profiler.set_config(profile_all="maybe"), "True or False"),
        (lambda: profiler.set_state("go"), "'run' or 'stop'"),
        (lambda: profiler.set_state("run", "server"), "only this process"),
        (lambda: profiler.dumps(sort_by="name"), "sort_by"),
        (lambda: profiler.Event("e").stop(), "without being started"),
    ],
)
def test_misuse_is_refused(call, says):
    with pytest.raises(mx.MXNetError, match=says):
        call()


def test_the_bulk_size_is_restored():
    with mx.engine.bulk(10):
        assert mx.engine.set_bulk_size(3) == 10
    assert mx.engine.set_bulk_size(0) == 0


def test_a_logger_is_set_up_once(tmp_path, capsys):
    names = f"{tmp_path}/screen", f"{tmp_path}/file"
    for _ in range(2):
        mx.log.get_logger(names[0], level=mx.log.INFO).info("epoch %d", 3)
        mx.log.get_logger(names[1], tmp_path / "log").warning("slow")
    assert len(re.findall(r"\x1b\[32mI\d{4} .*\]\x1b\[0m epoch 3\n", capsys.readouterr().err)) == 2
    assert (tmp_path / "log").read_text() == "slow\nslow\n"
    for name in names:
        logging.getLogger(name).handlers.pop().close()
