"""Nodes, entries and the walks over a graph."""

import gc
import weakref

import mxnet as mx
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
