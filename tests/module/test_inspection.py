"""Monitors, summaries and drawings."""

import ctypes

import numpy as np
import pytest

import mxnet as mx
from mxnet.base import NDArrayHandle
from tests.helpers import check
from tests.module.models import START, X, batch, batches, by_hand, check_weights, network, ready, train


def watched(module, monitor_all=False):
    seen = {}

    def note(name, handle):
        seen[name.decode()] = mx.nd.NDArray(ctypes.cast(handle, NDArrayHandle), writable=False).asnumpy()

    module._exec_group.execs[0].set_monitor_callback(note, monitor_all)
    return seen


def test_a_callback_sees_outputs_and_gradients_under_mxnets_names():
    module = ready()
    seen = watched(module)
    module.forward_backward(batch(4))  # A new shape, and so a new executor.
    backward = {"softmax": "01", "scores": "012", "squash": [""], "hidden": "012"}
    assert list(seen) == [f"{name}_output" for name in reversed(backward)] + [
        f"{name}_backward_output{position}" for name in backward for position in backward[name]
    ]
    check(seen["hidden_output"], X[:4] @ START["hidden_weight"].T + START["hidden_bias"], tol=1e-4)
    check(seen["hidden_backward_output0"], seen["squash_backward_output"] @ START["hidden_weight"], tol=1e-4)
    check(seen["hidden_backward_output1"], module._exec_group.grad_arrays[0][0])


def test_monitor_all_adds_inputs():
    module = ready()
    seen = watched(module, monitor_all=True)
    module.predict(X)
    assert (
        list(seen)[:7] == "data hidden_data hidden_weight hidden_bias hidden_output squash_input0 squash_output".split()
    )


def test_watching_changes_nothing():
    plain, module = (ready(mx.mod.Module(network(normalized=True))) for _ in range(2))
    watched(module)
    for actual, expected in zip(train(module).get_params(), train(plain).get_params(), strict=True):
        check_weights(actual, expected)
    check(module.predict(X), plain.predict(X), tol=1e-4)


def test_a_handle_that_stands_for_nothing_is_refused():
    with pytest.raises(mx.MXNetError, match="stands for no array"):
        mx.nd.NDArray(NDArrayHandle(8))


def test_a_monitor_reports_every_so_many_batches():
    module, monitor, reports = ready(), mx.mon.Monitor(2, pattern="hidden_(output|weight)|data", sort=True), []
    module.install_monitor(monitor)
    for each in batches():
        monitor.tic()
        train(module, [each])
        reports.append(monitor.toc())
    names = ["data", "hidden_output", "hidden_weight"]
    assert [[row[:2] for row in rows] for rows in reports] == [[(1, n) for n in names], [], [(3, n) for n in names]]
    assert float(reports[0][0][2]) == pytest.approx(np.sqrt(np.mean(X[:8] ** 2)))
    check_weights(module, by_hand())


def convolutional():
    x = mx.sym.Convolution(mx.sym.var("data"), kernel=(3, 3), num_filter=4, name="conv")
    x = mx.sym.Pooling(mx.sym.BatchNorm(x, name="norm"), kernel=(2, 2), stride=(2, 2), name="pool")
    first, second = mx.sym.split(x, 2, name="halves")
    weight = mx.sym.var("tied")
    heads = [mx.sym.FullyConnected(half, weight, num_hidden=5, no_bias=True) for half in (first, second)]
    return mx.sym.SoftmaxOutput(mx.sym.elemwise_add(*heads, name="sum"), name="softmax")


def test_a_summary_counts_every_weight_once(capsys):
    mx.viz.print_summary(convolutional(), {"data": (1, 3, 8, 8)})
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["conv(Convolution)", "4x6x6", "112", "data"] in rows
    assert ["fullyconnected1(FullyConnected)", "5", "90", "halves"] in rows
    assert ["Total", "params:", str(112 + 8 + 90)] in rows
    with pytest.raises(ValueError, match="not enough"), pytest.warns(UserWarning, match="cannot infer"):
        mx.viz.print_summary(convolutional(), {})


def test_a_drawing_labels_layers_and_edges():
    pytest.importorskip("graphviz")
    source = mx.viz.plot_network(convolutional(), shape={"data": (1, 3, 8, 8)}, dtype={"data": "float16"}).source
    for part in "Convolution\n3x3/1, 4", "Pooling\nmax, 2x2/2x2", 'fullyconnected0 -> halves [label="2x3x3(float16)"':
        assert part in source
    assert "conv_weight" not in source
    assert "conv -> conv_weight" in mx.viz.plot_network(convolutional(), hide_weights=False).source


def test_a_callback_sees_every_step_of_a_loop_and_only_the_branch_that_is_taken():
    def step(row, state):
        grown = mx.sym.elemwise_mul(row, state, name="grow")
        return grown, grown

    _, last = mx.sym.contrib.foreach(step, mx.sym.var("x"), mx.sym.var("start"))
    branches = lambda: mx.sym.square(last, name="taken"), lambda: mx.sym.exp(last, name="other")
    graph = mx.sym.contrib.cond(last.sum() > 0, *branches)
    arrays = {"x": mx.nd.array([[2], [3]]), "start": mx.nd.ones(1)}
    executor, seen = graph.bind(mx.cpu(), arrays, {"x": mx.nd.zeros((2, 1))}), []
    executor.set_monitor_callback(lambda name, array: seen.append((name.decode(), array.asscalar())))
    check(executor.forward(is_train=True)[0], [36])
    executor.backward(mx.nd.ones(1))
    check(executor.grad_dict["x"], [[36], [24]])
    assert [row for row in seen if row[0].startswith(("grow", "taken", "other"))] == [
        *[("grow_output", 2), ("grow_output", 6), ("taken_output", 36), ("taken_backward_output", 12)],
        *[("grow_backward_output0", 24), ("grow_backward_output1", 36)],
        *[("grow_backward_output0", 36), ("grow_backward_output1", 72)],
    ]
