"""Nodes, entries and the walks over a graph."""

import gc
import weakref

import pytest

import mxnet as mx
from relight._core.ops.call import Call
from relight._graph.control import subgraphs_of
from relight._graph.graph import Entry, Graph, Node


def test_an_output_has_one_entry_whether_or_not_an_earlier_one_died():
    node = mx.sym.BatchNorm(mx.sym.var("x")).handle.outputs[0].node
    for _ in range(2):
        held = node.outputs
        assert len(set(held)) == 3
        assert all(Entry(node, index) is entry for index, entry in enumerate(held))
        del held


def test_a_long_graph_is_freed_without_the_cyclic_collector():
    net = mx.sym.var("x")
    first = weakref.ref(net.handle.outputs[0])
    for _ in range(5000):
        net = -net
    assert len(net.handle.nodes) == len(net.handle.readers) == 5001
    gc.disable()
    try:
        del net
        assert first() is None
    finally:
        gc.enable()


def test_a_rewrite_copies_only_what_follows_a_replaced_node():
    x, y = mx.sym.var("x"), mx.sym.var("y")
    graph = mx.sym.Group([mx.sym.split(x, 3)[2] + y, -y]).handle
    z = Node("z")
    changed = graph.rewrite(lambda node, _: z.outputs if node.name == "x" else None)
    assert [node.name for node in changed.variables] == ["z", "y"]
    assert changed.outputs[0].node.inputs[0].index == 2
    assert changed.outputs[1] is graph.outputs[1]
    assert [node.name for node in Graph(graph.outputs).variables] == ["x", "y"]


def test_a_fact_reaches_the_nodes_that_came_before_its_source():
    x, w = mx.sym.var("x"), mx.sym.var("w")
    net = mx.sym.Group([-abs(w), mx.sym.FullyConnected(x, w, num_hidden=5, no_bias=True)])
    for width in 3, 4, 3:
        assert net.infer_shape(x=(2, width))[1] == [(5, width), (2, 5)]


def test_an_entry_that_one_node_reads_twice_learns_from_both_places():
    x = mx.sym.var("x", shape=(0, 0))
    assert mx.sym.FullyConnected(x, x, num_hidden=5, no_bias=True).infer_shape_partial()[1] == [(5, 5)]
    with pytest.raises(mx.MXNetError, match="shape"):
        mx.sym.FullyConnected(x, x, num_hidden=5, no_bias=True).infer_shape(x=(4, 3))


def test_inference_applies_the_rules_once_for_all_the_steps_of_an_unrolled_loop(monkeypatch):
    asked, infer = [], Call.infer
    monkeypatch.setattr(Call, "infer", lambda call, *args: asked.append(call) or infer(call, *args))
    net, _ = mx.rnn.LSTMCell(7).unroll(200, mx.sym.var("x"), merge_outputs=True)
    assert net.infer_shape(x=(13, 200, 11))[1] == [(13, 200, 7)]
    assert 0 < len(asked) < 100


def test_inference_keeps_no_subgraph_alive():
    net, _ = mx.sym.contrib.foreach(lambda row, state: (-row, state), mx.sym.var("x"), [])
    body = weakref.ref(subgraphs_of(net.handle.outputs[0].node)[0])
    assert net.infer_shape(x=(2, 3))[1] == [(2, 3)]
    del net
    gc.collect()
    assert body() is None
