"""Weights that a graph computes from its variables are prepared once, and again when those are written."""

import numpy as np
import pytest

from mxnet import gluon, nd, sym
from relight._compiler.pipeline import Stage, run_passes
from relight._core.runtime import execution
from relight._core.state.modes import Mode
from relight._ops.rnn.prepared import prepare_recurrence, recurrence
from tests.engine.test_compiler import operators, typed
from tests.engine.twins import check_inference
from tests.helpers import check, plainly, random_array

X, A, B = sym.var("x"), sym.var("a", shape=(4, 6)), sym.var("b", shape=(4, 6))


class Names(execution.Interceptor, list):
    def intercept(self, plan, node, run, *tensors, **into):
        self.append(plan.call.op.name)
        return run(*tensors, **into)


def kernels_of(function, *arrays):
    execution.install(names := Names())
    try:
        function(*arrays)
    finally:
        execution.install(names, False)
    return list(names)


def dense(weight, count=4):
    return sym.FullyConnected(X, weight, num_hidden=count, no_bias=True)


@pytest.mark.parametrize(
    "graph",
    [
        dense(sym.concat(A, B, dim=0), 8),
        dense(sym.broadcast_div(A, A.norm(axis=1, keepdims=True)) * B),
        dense((A + B).slice_axis(0, 0, 2), 2) * dense((A + B).slice_axis(0, 2, 4), 2),
    ],
)
def test_a_computed_weight_is_prepared_until_its_variables_are_written(library, graph):
    arrays, compiled = [random_array(*shape) for shape in graph.infer_shape(x=(3, 6))[0]], nd.CachedOp(graph)
    for written in range(3):
        for batch in 3, 5, 7:
            arrays[0] = random_array(batch, 6)
            check(compiled(*arrays), plainly(nd.CachedOp(graph), *arrays), tol=1e-5)
        assert kernels_of(compiled, *arrays) in (["_prepared_layer"], ["_layers"])
        arrays[written][1] += 1


def test_a_weight_that_follows_the_datas_shape_is_prepared_for_each(library):
    graph = sym.FullyConnected(X, sym.slice_like(A, X, axes=1), num_hidden=4, no_bias=True)
    weight, compiled = random_array(4, 6), nd.CachedOp(graph)
    for width in 2, 5, 3, 2, 6:
        x = random_array(3, width)
        check(compiled(x, weight), x.asnumpy() @ weight.asnumpy()[:, :width].T, tol=1e-5)


@pytest.mark.parametrize(
    "weight", [X * A, sym.dot(A, sym.var("c", shape=(6, 6))), A + sym.random.uniform(shape=(4, 6))]
)
def test_a_weight_that_comes_from_the_data_a_product_or_a_draw_is_not_prepared(library, weight):
    assert "_prepare_layer" not in operators(run_passes(typed(dense(weight), x=(4, 6)), Stage.INFERENCE, Mode()))


@pytest.mark.parametrize("layer", [gluon.rnn.LSTM, gluon.rnn.GRU, gluon.rnn.RNN])
def test_a_recurrent_layer_is_prepared(library, layer):
    net, x = layer(20, 2, bidirectional=True), random_array(5, 2, 7)
    net.initialize()
    states = net.begin_state(2, nd.random.normal)
    net(x, states)
    net.hybridize()
    for parameter in net.collect_params().values():
        parameter.data()[:] += 0.1
        (found, last), (expected, expected_last) = net(x, states), plainly(net, x, states)
        for pair in zip([found, *last], [expected, *expected_last], strict=True):
            check(*pair, tol=1e-4)
    net(x, states)
    assert kernels_of(net, x, states).count("_recurrence") == 2 and "RNN" not in kernels_of(net, x, states)


@pytest.mark.parametrize(("mode", "gates"), [("lstm", 4), ("gru", 3), ("rnn_relu", 1)])
def test_the_native_recurrence_equals_the_plain_one(library, mode, gates):
    shapes = [(4, 3, 2 * gates * 5), (2, gates * 5, 5), (2, gates * 5), *[(2, 3, 5)] * (1 + (mode == "lstm"))]
    given, weight, bias, *states = [random_array(*shape).handle for shape in shapes]

    def run():
        results = recurrence(given, *prepare_recurrence(weight, bias, mode=mode), *states, mode=mode)
        return [each.tensor.numpy() for each in results]

    for found, expected in zip(run(), plainly(run), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("fix_gamma", [False, True])
@pytest.mark.parametrize("no_bias", [False, True])
def test_a_norm_is_folded_into_the_dense_layer_that_alone_reads_it(library, fix_gamma, no_bias):
    normalized = sym.BatchNorm(sym.FullyConnected(X, num_hidden=7).relu(), fix_gamma=fix_gamma)
    graph = sym.FullyConnected(normalized, num_hidden=5, no_bias=no_bias)
    assert "_prepare_norm" not in operators(run_passes(typed(graph, x=(3, 6)), Stage.INFERENCE, Mode()))
    for each in graph, sym.Group([graph, normalized]), sym.BatchNorm(graph):
        check_inference(each, x=(3, 6))
        check_inference(each, x=(3, 6, 2))


def test_raw_features_lose_their_means_before_a_dense_layer(library):
    means, variances = nd.array([2020, 1.7e9, 0]), nd.array([0, 1e8, 1])
    data, weight = means + random_array(8, 3) * variances.sqrt(), random_array(4, 3)
    compiled = nd.CachedOp(sym.FullyConnected(sym.BatchNorm(X, eps=1e-5), num_hidden=4, no_bias=True))
    found = compiled(data, nd.ones(3), nd.zeros(3), means, variances, weight)
    check(found, nd.dot((data - means) / (variances + 1e-5).sqrt(), weight.T), tol=1e-4)
