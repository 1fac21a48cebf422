"""A graph is compiled for its first two shapes. Later ones only get new plans, and the answers of a fresh graph."""

import gc
import sys
import threading
import weakref

import numpy as np
import pytest

import mxnet as mx
from mxnet import autograd, gluon, nd, sym
from mxnet.gluon import nn, rnn
from relight._compiler.runtime import compiled, templates, variants
from relight._core.ops import plan
from relight._core.ops.operator import Op
from relight._core.state import random
from relight._core.types.sizes import SizeLog, computed
from tests.engine.conftest import forget_plans
from tests.helpers import check, leaf, random_array
from tests.operators import running
from tests.operators.test_table import CASES

#: Their shape rules need plain numbers, so they are compiled again for each shape.
PINNING = {"_cvcopyMakeBorder", "_linalg_extracttrian", "_npi_insert_slice"}
ONE_FOR_EACH_OPERATOR = list({case.op: case for case in reversed(CASES) if case.inputs}.values())[::-1]


@pytest.fixture
def compilations(monkeypatch):
    """Grows whenever a graph is typed, or goes through some passes."""
    found = []
    for module, function in (compiled, compiled.specialize), (variants, variants.run_passes):
        monkeypatch.setattr(module, function.__name__, lambda *args, f=function: found.append(f) or f(*args))
    return found


def resized(values, axes, size):
    """Repeat or cut some axes, each given with the position of its input."""
    values = list(values)
    for at, axis in axes:
        if old := values[at].shape[axis]:
            values[at] = values[at].take(np.arange(size(old)) % old, axis)
    return values


def groups_of_axes(values):
    sizes = {(at, axis): size for at, each in enumerate(values) for axis, size in enumerate(each.shape)}
    return [[axis for axis in sizes if sizes[axis] == size] for size in dict.fromkeys(sizes.values())]


def cached_op(symbol):
    op, order = nd.CachedOp(symbol), [int(name.removeprefix("in")) for name in symbol.list_inputs()]
    return lambda *arrays: running.as_list(op(*[arrays[at] for at in order]))


def outcome(function, case, dtype, values, gradients):
    """Return the outputs, states and gradients, or else the text of the error."""
    random.seed(1)
    try:
        result = running.on_the_tape(function, case, dtype, running.arrays_for(case, dtype, values), gradients)
        return [running.to_numpy(array) for array in [*result.outputs, *result.inputs, *result.grads.values()]]
    except mx.MXNetError as error:
        return str(error)


def assert_same(actual, expected):
    if isinstance(actual, str) or isinstance(expected, str):
        assert str(actual) == str(expected)
    else:
        for ours, theirs in zip(actual, expected, strict=True):
            assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
            assert np.allclose(ours, theirs, rtol=1e-4, atol=1e-5, equal_nan=True)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("case", ONE_FOR_EACH_OPERATOR, ids=str)
def test_every_operator_is_replanned_rightly(case, compilations, monkeypatch):
    monkeypatch.setattr(templates, "_MAX_UNUSED", 1000)
    dtype = case.dtypes[0]
    values, gradients, seen = case.values(dtype), running.has_gradients(case, dtype), []
    with mx.np_shape(case.np_shape):
        symbol = running.symbol_of(case, dtype)
        reused, eager = cached_op(symbol), running.eager_function(case, dtype)
        outcome(reused, case, dtype, values, gradients)
        for axes in groups_of_axes(values)[:3]:
            results, counts = [], []
            for size in (lambda n: 2 * n, lambda n: 3 * n, lambda n: 4 * n, lambda n: 1, lambda n: 0):
                inputs = resized(values, axes, size)
                compilations.clear()
                results.append(outcome(reused, case, dtype, inputs, gradients))
                counts.append(len(compilations))
                if len(results) > 2:
                    seen.append((inputs, results[-1], outcome(eager, case, dtype, inputs, gradients)))
            is_refused = any(isinstance(result, str) for result in results[:3])
            assert is_refused or 0 in counts[:3] or case.op in PINNING
        for inputs, replanned, adapted in seen:
            forget_plans()
            assert_same(adapted, outcome(eager, case, dtype, inputs, gradients))
            assert_same(replanned, outcome(cached_op(symbol), case, dtype, inputs, gradients))


class Detector(gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        self.fine, self.coarse = nn.HybridSequential(), nn.HybridSequential()
        self.fine.add(nn.Conv2D(8, 3, padding=1), nn.BatchNorm(), nn.Activation("relu"))
        self.coarse.add(nn.Conv2D(8, 3, 2, 1, groups=8), nn.Conv2D(8, 1, activation="relu"))

    def hybrid_forward(self, F, x):
        fine = self.fine(x)
        coarse = self.coarse(fine)
        merged = fine + F.slice_like(F.UpSampling(coarse, scale=2, sample_type="nearest"), fine, axes=(2, 3))
        halved = F.contrib.BilinearResize2D(merged, scale_height=0.5, scale_width=0.5)
        rows = F.concat(*[level.transpose((0, 2, 3, 1)).reshape((0, -1, 4)) for level in (halved, coarse)], dim=1)
        return rows.slice(begin=(None, 1), end=(None, -1)).softmax(), merged.mean(axis=(2, 3))


class Reader(gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        self.lstm, self.norm = rnn.LSTM(4, layout="NTC", bidirectional=True, input_size=5), nn.LayerNorm()

    def hybrid_forward(self, F, x):
        x = self.lstm(x)
        x = F.broadcast_add(x, F.contrib.arange_like(x, axis=1).reshape((1, -1, 1)).sin())
        x = self.norm(x + F.batch_dot(F.batch_dot(x, x, transpose_b=True).softmax(), x))
        return x.slice(begin=(None, None), end=(None, None), step=(1, -2)), x.max(axis=1)


class Looping(gluon.HybridBlock):
    def hybrid_forward(self, F, x):
        steps, last = F.contrib.foreach(lambda row, state: (row * state, (row + state).tanh()), x.exp(), x.sum(axis=0))
        return steps.sin(), last * 2


NETWORKS = {
    Detector: [(2, 3, 9, 9), (3, 3, 10, 10), (4, 3, 11, 12), (2, 3, 14, 9), (3, 3, 12, 13), (5, 3, 10, 15)],
    Reader: [(2, 3, 5), (3, 4, 5), (4, 6, 5), (2, 7, 5), (5, 5, 5), (3, 9, 5)],
    Looping: [(2, 3), (3, 4), (4, 6), (2, 7), (5, 5), (3, 9)],
}


def predicted(net, x):
    return net(x)


def differentiated(net, x, heads=slice(None)):
    x.attach_grad()
    with autograd.record():
        outputs = net(x)
        squares = [output.square() for output in outputs[heads]]
    autograd.backward(squares)
    return [*outputs, x.grad, *[p.grad().copy() for p in net.collect_params().values() if p.grad_req != "null"]]


def without_the_first_output(net, x):
    return differentiated(net, x, slice(1, None))


def differentiated_twice(net, x):
    x.attach_grad()
    with autograd.record():
        slope = autograd.grad(net(x)[1].square(), x, create_graph=True)[0]
        penalty = slope.square()
    penalty.backward()
    return [slope, x.grad]


def made(kind):
    net = kind()
    net.initialize(mx.init.Normal(0.3))
    net.hybridize()
    return net


@pytest.mark.parametrize("use", [predicted, differentiated, without_the_first_output, differentiated_twice])
@pytest.mark.parametrize("kind", NETWORKS)
def test_later_shapes_run_no_pass(kind, use, compilations):
    net, inputs = made(kind), [random_array(*shape) for shape in NETWORKS[kind]]
    for x in inputs[:3]:
        use(net, x)
    compilations.clear()
    results = [[array.copy() for array in use(net, x)] for x in inputs[3:]]
    assert not compilations
    for x, actual in zip(inputs[3:], results, strict=True):
        net.hybridize()
        for ours, theirs in zip(actual, use(net, x), strict=True):
            check(ours, theirs, tol=1e-4)


@pytest.mark.parametrize("kind", [Detector, Reader])
def test_an_output_that_is_first_left_out_at_a_later_shape(kind):
    net = made(kind)
    for shape in NETWORKS[kind]:
        differentiated(net, x := random_array(*shape))
    actual = [array.copy() for array in without_the_first_output(net, x)]
    net.hybridize()
    for ours, theirs in zip(actual, without_the_first_output(net, x), strict=True):
        check(ours, theirs, tol=1e-4)


@pytest.mark.parametrize("stype", ["csr", "row_sparse"])
@pytest.mark.filterwarnings("ignore:.*dense copies")
def test_sparse_inputs(stype, compilations):
    x, w = sym.var("x", stype=stype), sym.var("w")
    op = nd.CachedOp(sym.dot(x * 2, w).tanh())
    for rows in range(2, 7):
        compilations.clear()
        dense, weight = np.random.randn(rows, rows + 1).clip(0), leaf(np.random.randn(rows + 1, 3))
        with autograd.record():
            y = op(nd.array(dense).tostype(stype), weight)
        y.backward()
        check(y, expected := np.tanh(2 * dense @ weight.asnumpy()), tol=1e-4)
        check(weight.grad, 2 * dense.T @ (1 - expected**2), tol=1e-3)
    assert not compilations


def test_a_plan_with_traced_sizes_is_no_model_for_others():
    op = nd.CachedOp(sym.var("x").slice(begin=(None,), end=(0,), step=(-1,)))
    op(nd.ones((3, 2)))
    plan.place_for.cache_clear()  # As happens in a long program.
    op(nd.ones((4, 2)))
    check(nd.arange(10).reshape(5, 2).slice(begin=(None,), end=(2,), step=(-1,)), [[8, 9], [6, 7]])


def test_a_rule_that_needs_an_int_gets_one(monkeypatch):
    def shape(data, out):
        out.has_shape((data.shape[0] << 1,))

    monkeypatch.setattr("relight._core.ops.registry.register", lambda op: None)
    twice = Op("twice", lambda data: data.repeat(2), shape=shape, no_gradient=True)
    symbol = sym.negative(sym.var("x"))
    symbol.handle.outputs[0].node.call = twice.bare
    op = nd.CachedOp(symbol)
    for size in 1, 2, 3:
        check(op(nd.arange(size)), [*range(size)] * 2)


def test_a_log_gives_new_values_only_where_its_guards_hold():
    log = SizeLog([6, 4])
    a, b = log.inputs
    sizes = (a * 3 + 1 - 1) // 3, (a + 1) // 2 * b, computed(max, a, b, 5)
    assert a > b
    registers = log.replay([4, 2])
    assert [registers[size.register] for size in sizes] == [4, 4, 5]
    assert log.replay([4, 4]) is None
    assert len(range(b)) == 4
    assert log.replay([7, 3]) is None
    assert log.replay([7, 4]) is not None


def test_threads_meet_new_shapes_at_once():
    net, results = made(Detector), {}
    inputs = [random_array(2, 3, height, width) for height in range(6, 12) for width in range(6, 10)]
    net(inputs[0])
    threads = [
        threading.Thread(target=lambda at: results.update({i: net(inputs[i])[0] for i in range(at, 24, 4)}), args=[at])
        for at in range(4)
    ]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    finally:
        sys.setswitchinterval(interval)
    net.hybridize(False)
    for at, x in enumerate(inputs):
        check(results[at], net(x)[0], tol=1e-4)


@pytest.mark.parametrize("use", [predicted, differentiated, without_the_first_output, differentiated_twice])
def test_a_replanned_graph_is_freed_without_the_collector(use, monkeypatch):
    alive, fit = weakref.WeakSet(), templates._Template.fit
    monkeypatch.setattr(templates._Template, "fit", lambda self, specs: alive.add(self) or fit(self, specs))
    gc.disable()
    try:
        net = made(Detector)
        for shape in NETWORKS[Detector]:
            use(net, x := random_array(*shape))
        tensors = [
            weakref.ref(array.handle.tensor) for array in [x, *[p.data() for p in net.collect_params().values()]]
        ]
        assert alive
        del net, x
        assert not alive
        assert not any(tensor() is not None for tensor in tensors)
    finally:
        gc.enable()
