"""Unrolled recurrent cells become RNN passes, which give what the steps give one by one."""

import numpy as np
import pytest

import mxnet as mx
from mxnet import autograd, nd, sym
from mxnet.gluon import rnn
from relight._compiler.passes.lower import lower
from relight._compiler.passes.simplify import merge_duplicates, simplify
from relight._compiler.passes.specialize import specialize
from relight._compiler.passes.unrolling import roll_up
from relight._core.state.modes import Mode, switched
from relight._core.types.devices import CPU
from relight._core.types.dtypes import float32
from relight._core.types.specs import Spec
from relight._kernels.native import abi
from tests.helpers import check, leaf, plainly

pytestmark = pytest.mark.skipif(abi.library() is None, reason="only native rnn_passes take the place of steps")

STEPS, BATCH, SIZE = 4, 3, 5


def unroll(cell, **settings):
    outputs, states = cell.unroll(STEPS, sym.var("x"), merge_outputs=True, **settings)
    return [outputs, *states]


def stacked(*cells):
    stack = rnn.HybridSequentialRNNCell()
    for cell in cells:
        stack.add(cell)
    return stack


def steps_and_states(cell):
    steps = sym.split(sym.var("x"), STEPS, axis=1, squeeze_axis=True)
    return steps, [sym.var(f"{cell.prefix}state{at}", shape=(BATCH, SIZE)) for at in range(len(cell.state_info()))]


def stepped(cell, feed=lambda step, states: step, keep=lambda output, states: output):
    steps, states = steps_and_states(cell)
    kept = []
    for step in steps:
        output, states = cell(feed(step, states), states)
        kept.append(keep(output, states))
    return [sym.stack(*kept), *states]


def cross_coupled():
    """Neither cell reads its own past, but each reads the other's."""
    cells = rnn.LSTMCell(SIZE), rnn.GRUCell(SIZE)
    (steps, left), (_, right) = map(steps_and_states, cells)
    for step in steps:
        left, right = cells[0](step + right[0], left)[1], cells[1](step + left[-1], right)[1]
    return [*left, *right]


def gru_as_mxnet_saves_it():
    weights = [[sym.var(f"{side}_{role}") for role in ("weight", "bias")] for side in ("i2h", "h2h")]
    steps, (state,) = steps_and_states(rnn.GRUCell(SIZE))
    for step in steps:
        seen, recalled = (
            sym.split(sym.FullyConnected(data, *pair, num_hidden=3 * SIZE), 3)
            for data, pair in zip((step, state), weights, strict=True)
        )
        reset, update = (sym.sigmoid(seen[at] + recalled[at]) for at in range(2))
        state = (sym.ones_like(update) - update) * sym.tanh(seen[2] + reset * recalled[2]) + update * state
    return [state]


def zoned(kind, **rates):
    return rnn.ZoneoutCell(kind(SIZE), **rates or {"zoneout_states": 0.4})


#: Each graph's heads, and the number of steps in each RNN pass that it should become.
GRAPHS = {
    "lstm": (lambda: unroll(rnn.LSTMCell(SIZE)), [STEPS]),
    "gru": (lambda: unroll(rnn.GRUCell(SIZE)), [STEPS]),
    "gru from MXNet": (gru_as_mxnet_saves_it, [STEPS]),
    "mx.rnn": (lambda: unroll(mx.rnn.GRUCell(SIZE)), [STEPS]),
    "both ways": (lambda: unroll(rnn.BidirectionalCell(rnn.LSTMCell(SIZE), rnn.GRUCell(SIZE))), [STEPS] * 2),
    "layers, step by step": (lambda: stepped(stacked(rnn.GRUCell(SIZE), rnn.LSTMCell(SIZE))), [STEPS] * 2),
    "zoneout": (lambda: unroll(stacked(zoned(rnn.LSTMCell), rnn.ResidualCell(zoned(rnn.GRUCell)))), [STEPS] * 2),
    "zoneout, last states unused": (lambda: unroll(zoned(rnn.LSTMCell))[:1], [STEPS]),
    "zoneout of outputs": (lambda: unroll(zoned(rnn.LSTMCell, zoneout_outputs=0.4)), [STEPS]),
    "dropout between": (
        lambda: unroll(stacked(rnn.LSTMCell(SIZE), rnn.DropoutCell(0.4), zoned(rnn.GRUCell))),
        [STEPS] * 2,
    ),
    "fed its own output": (lambda: stepped(rnn.LSTMCell(SIZE), feed=lambda step, states: step + states[0]), []),
    "cell states are read": (lambda: stepped(rnn.LSTMCell(SIZE), keep=lambda output, states: states[1]), []),
    "cross-coupled": (cross_coupled, []),
    "another activation": (lambda: unroll(rnn.LSTMCell(SIZE, activation="relu")), []),
}


def built(name, batch=BATCH):
    graph = sym.Group(GRAPHS[name][0]())
    states = {name: (batch, SIZE) for name in graph.list_arguments() if "state" in name}
    return graph, graph.infer_shape(x=(batch, STEPS, SIZE), **states)[0]


def rnn_passes(graph, shapes, training):
    with switched(training=training):
        typed = specialize(graph.handle, [Spec(shape, float32) for shape in shapes], CPU, Mode(training=training))[0]
        rolled = roll_up(merge_duplicates(simplify(lower(typed), for_gradient=True)))
    return [node for node in rolled.nodes if node.call and node.call.op.name == "_unrolled"]


def compare(graph, shapes, training=True, order=1):
    values = [np.random.randn(*shape) / 2 for shape in shapes]

    def run():
        mx.random.seed(1)
        arrays = [leaf(each) for each in values]
        with autograd.record(train_mode=training):
            outputs = nd.CachedOp(graph)(*arrays)
            outputs = outputs if isinstance(outputs, list) else [outputs]
            loss = sum(each.sin().sum() for each in outputs)
            if order == 2:
                loss = sum(grad.square().sum() for grad in autograd.grad(loss, arrays, create_graph=True))
        loss.backward()
        return [*outputs, *(array.grad for array in arrays), nd.random.uniform()]

    for found, expected in zip(run(), plainly(run), strict=True):
        check(found, expected, tol=1e-3)


@pytest.mark.parametrize("name", GRAPHS)
def test_sweeps_give_what_the_steps_give(name):
    graph, shapes = built(name)
    assert [node.specs[0].shape[0] for node in rnn_passes(graph, shapes, training=True)] == GRAPHS[name][1]
    compare(graph, shapes)


@pytest.mark.parametrize("name", ["fed its own output", "cell states are read", "cross-coupled"])
def test_single_steps_of_a_large_batch_are_sweeps(name):
    graph, shapes = built(name, batch=SIZE)
    assert {node.specs[0].shape[0] for node in rnn_passes(graph, shapes, training=True)} == {1}
    compare(graph, shapes)


def test_zoneout_needs_no_masks_in_prediction():
    graph, shapes = built("zoneout, last states unused")
    assert [len(rnn_passes(graph, shapes, training)[0].inputs) for training in (True, False)] == [8, 7]
    compare(graph, shapes, training=False)


@pytest.mark.parametrize("name", ["lstm", "zoneout"])
def test_second_derivatives(name):
    compare(*built(name), order=2)
