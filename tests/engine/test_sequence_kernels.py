"""The native kernels of recurrent networks and transformers, against their plain twins."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

from mxnet import MXNetError, autograd, nd, sym
from relight._core.ops.operator import FasterKernel
from relight._kernels.native import abi, softmax
from relight._ops.internal.fused import log_likelihood, log_likelihood_backward
from relight._ops.nn.softmax import log_softmax
from relight._ops.rnn.cells import GATES
from tests.engine.twins import SHARED_LIBRARY, check_gradients, check_inference
from tests.helpers import check, leaf, plainly, with_threads

THREADS = st.integers(1, 3)
ROWS = st.tuples(st.integers(1, 3), st.integers(1, 40), st.one_of(st.integers(3, 70), st.integers(500, 3000)))
EXTREMES = np.array([0, 1e-30, -1e-30, 88, -88, 89.5, -103, 105, -105, 1e30, -1e30, np.inf, -np.inf, np.nan])


@pytest.fixture
def any_size(library, monkeypatch):
    monkeypatch.setattr(softmax, "_MIN_SIZE", 1)
    monkeypatch.setattr(softmax, "_MIN_COLUMNS", 1)


def check_rnn(mode, shape, size, has_lengths, **attrs):
    attrs |= {"mode": mode, "state_size": size, "state_outputs": True}
    shapes = sym.RNN(sym.var("data"), **attrs).infer_shape(data=shape)[0]
    lengths = [nd.array(np.random.randint(0, shape[0] + 1, shape[1]))] * has_lengths
    values = [np.random.randn(*each) / (size + shape[2]) ** (0.5 * (len(each) == 1)) for each in shapes]

    def run():
        arrays = [leaf(each) for each in values]
        with autograd.record():
            outputs = nd.RNN(*arrays, *lengths, use_sequence_length=has_lengths, **attrs)
            total = sum((output * output.cos()).square().sum() for output in outputs)
        total.backward()
        return [each.asnumpy() for each in (*outputs, *(array.grad for array in arrays))]

    for found, expected in zip(run(), plainly(run), strict=True):
        assert np.linalg.norm(found - expected) <= 2e-4 * np.linalg.norm(expected) + 1e-6


@settings(max_examples=40, suppress_health_check=SHARED_LIBRARY)
@given(
    mode=st.sampled_from(list(GATES)),
    shape=st.tuples(st.integers(1, 5), st.one_of(st.integers(1, 8), st.integers(40, 110)), st.integers(1, 40)),
    size=st.one_of(st.integers(1, 70), st.integers(120, 200)),
    has_lengths=st.booleans(),
    attrs=st.fixed_dictionaries({"num_layers": st.integers(1, 2), "bidirectional": st.booleans()}),
    threads=THREADS,
)
def test_rnn_passes(library, mode, shape, size, has_lengths, attrs, threads):
    with_threads(threads, lambda: check_rnn(mode, shape, size, has_lengths, **attrs))
    graph = sym.RNN(sym.var("x"), sym.var("w") * 0.05, mode=mode, state_size=size, state_outputs=has_lengths, **attrs)
    with_threads(threads, lambda: check_inference(graph, x=shape))


@pytest.mark.parametrize("mode", GATES)
@pytest.mark.parametrize("has_lengths", [False, True])
def test_rnn_passes_without_native_kernels(monkeypatch, fresh_plans, mode, has_lengths):
    monkeypatch.setattr(abi, "library", lambda: None)
    check_rnn(mode, (5, 9, 4), 6, has_lengths, num_layers=2, bidirectional=True)


def spread_values(reach):
    magnitudes = np.geomspace(1e-6, reach, 3000)
    return np.concatenate([magnitudes, -magnitudes, EXTREMES]).astype("float32")


def test_gates_are_accurate_everywhere(library):
    x = spread_values(80)

    def first_step(mode, state, *parameters):
        data, state = nd.array(x.reshape(1, -1, 1)), nd.full((1, len(x), 1), state)
        return nd.RNN(data, nd.array(parameters), state, mode=mode, state_size=1, num_layers=1).asnumpy().ravel()

    np.testing.assert_allclose(first_step("rnn_tanh", 0, 1, 0, 0, 0), np.tanh(x.astype("float64")), rtol=4e-7)
    # With a state of one and a candidate of zero, a GRU returns its update gate.
    gate, finite = first_step("gru", 1, 0, 1, *[0] * 10), ~np.isinf(x)
    np.testing.assert_allclose(gate[finite], special.expit(x[finite].astype("float64")), rtol=4e-7, atol=1e-38)


@settings(max_examples=40, suppress_health_check=SHARED_LIBRARY)
@given(
    shape=ROWS,
    name=st.sampled_from(["softmax", "log_softmax"]),
    temperature=st.sampled_from([None, 0.7, 3, -2]),
    turned=st.booleans(),
    threads=THREADS,
)
def test_softmax(any_size, shape, name, temperature, turned, threads):
    def function(F, x):
        return getattr(F, name)(x.transpose() if turned else x, temperature=temperature)

    with_threads(threads, lambda: check_gradients(function, [shape[::-1] if turned else shape], 2e-5))


@pytest.mark.parametrize("function", [nd.softmax, nd.log_softmax])
@pytest.mark.parametrize("width", [3, 50])
def test_softmax_of_extremes(any_size, function, width):
    data = np.repeat(EXTREMES, len(EXTREMES))[:, None].repeat(width, 1)
    data[:, -2] = np.tile(EXTREMES, len(EXTREMES))
    check(function(nd.array(data)), plainly(function, nd.array(data)))


def test_softmax_within_lengths(any_size):
    data, lengths = np.random.randn(2, 21, 41), np.arange(42).reshape(2, 21)
    data[np.arange(41) >= lengths[..., None]] = np.nan

    def masked(extra=0):
        return nd.softmax(nd.array(data), nd.array(lengths + extra, dtype="int32"), use_length=True)

    check(masked(), plainly(masked))
    for extra in -1, 1:
        with pytest.raises(MXNetError, match="is out of bounds for an axis of size 41"):
            masked(extra)


@settings(max_examples=30, suppress_health_check=SHARED_LIBRARY)
@given(
    shape=ROWS,
    attrs=st.fixed_dictionaries(
        {"mode": st.sampled_from(["clip", "wrap"]), "keepdims": st.booleans(), "axis": st.sampled_from([-1, 2])}
    ),
    shared=st.booleans(),
    threads=THREADS,
)
def test_cross_entropy(any_size, shape, attrs, shared, threads):
    def loss(F, x):
        log_p, labels = F.log_softmax(x + 1000), F.arange(np.prod(shape[:2])).reshape(shape[:2]) * 7 - 3
        picked = F.pick(log_p, labels, **attrs)
        return F.broadcast_add(picked, log_p.mean()) if shared else picked

    with_threads(threads, lambda: check_gradients(loss, [shape], 2e-5))


@pytest.mark.parametrize("is_native", [True, False])
def test_cross_entropy_is_one_step_with_a_second_derivative(monkeypatch, fresh_plans, is_native):
    if not abi.library():
        pytest.skip("there are no native kernels")
    if not is_native:  # The pattern is still found, but runs on its plain kernels.
        monkeypatch.setattr(log_likelihood, "faster_kernels", [])
        monkeypatch.setattr(log_likelihood_backward, "faster_kernels", [])
    values, labels = np.random.randn(50, 100), nd.arange(50)

    def run():
        x, loss = leaf(values), nd.CachedOp(sym.pick(sym.var("x").log_softmax(), sym.var("labels")))
        with autograd.record():
            losses = loss(x, labels)
            (slope,) = autograd.grad(losses.square(), [x], create_graph=True)
            penalty = slope.square().sum()
        penalty.backward()
        return losses, slope, x.grad

    expected = plainly(run)
    monkeypatch.setattr(
        log_softmax, "faster_kernels", [FasterKernel(lambda data: pytest.fail("not fused"), True, False)]
    )
    for found, plain in zip(run(), expected, strict=True):
        check(found, plain, tol=2e-4)


@settings(max_examples=30, suppress_health_check=SHARED_LIBRARY)
@given(shape=ROWS, turned=st.booleans(), threads=THREADS)
def test_layer_norm(any_size, shape, turned, threads):
    def layer(F, x, gamma, beta):
        out, mean, std = F.LayerNorm(x.transpose() if turned else x, gamma, beta, eps=0.01, output_mean_var=True)
        return F.concat(out, mean, std, dim=2)

    shapes = shape[::-1] if turned else shape, shape[-1:], shape[-1:]
    with_threads(threads, lambda: check_gradients(layer, shapes, 5e-5))


def test_layer_norm_of_data_far_from_zero(any_size):
    data = (np.random.randn(3, 1001) * [[1], [5], [0]] + 12345.678).astype("float32")
    out, _, std = nd.LayerNorm(nd.array(data), nd.ones(1001), nd.zeros(1001), output_mean_var=True)
    check(std[:, 0], (data.astype("float64").var(1) + 1e-5) ** 0.5)
    check(out[2], np.zeros(1001))


@settings(max_examples=20, suppress_health_check=SHARED_LIBRARY)
@given(shape=ROWS, order=st.permutations([0, 1, 2]), step=st.integers(1, 2), threads=THREADS)
def test_gelu(library, shape, order, step, threads):
    def activation(F, x):
        return F.LeakyReLU(x.slice((None,), (None,), (step,)).transpose(order), act_type="gelu")

    with_threads(threads, lambda: check_gradients(activation, [shape], 1e-5))


@settings(max_examples=15, suppress_health_check=SHARED_LIBRARY)
@given(sides=st.tuples(*[st.integers(17, 40)] * 3), order=st.permutations([0, 1, 2]), threads=THREADS)
def test_clip_and_max(library, sides, order, threads):
    def select(F, x):
        clipped = x.transpose(order).clip(-1, 0.5)
        return F.broadcast_add(clipped, clipped.max(axis=1, keepdims=True))

    with_threads(threads, lambda: check_gradients(select, [sides], 1e-5))


def test_clip_passes_a_gradient_at_its_bounds_and_stops_even_an_infinite_one(library):
    x = leaf(np.tile([-1, 0, 3, 6, 7, np.nan], 1000))
    with autograd.record():
        y = x.clip(0, 6)
    y.backward(nd.full(x.shape, np.inf))
    np.testing.assert_array_equal(x.grad.asnumpy(), np.tile([0, np.inf, np.inf, np.inf, 0, 0], 1000))


def test_the_slope_of_gelu_is_accurate_far_into_its_tail(library):
    x = leaf(spread_values(12))
    with autograd.record():
        y = nd.LeakyReLU(x, act_type="gelu")
    y.backward()
    exact = x.asnumpy().astype("float64")
    with np.errstate(invalid="ignore"):
        slopes = special.ndtr(exact) + exact * stats.norm.pdf(exact)
    np.testing.assert_allclose(x.grad.asnumpy(), slopes, rtol=0, atol=3e-7)
    np.testing.assert_allclose(x.grad.asnumpy()[exact < -1], slopes[exact < -1], rtol=1e-5)


@settings(max_examples=15, suppress_health_check=SHARED_LIBRARY)
@given(lengths=st.tuples(st.integers(1, 70), st.integers(1, 70)), batch=st.integers(1, 3), size=st.integers(1, 70))
def test_interleaved_attention(library, lengths, batch, size):
    def attend(F, own, memory):
        own = F.contrib.interleaved_matmul_selfatt_valatt(
            own, F.contrib.interleaved_matmul_selfatt_qk(own, heads=2), heads=2
        )
        scores = F.contrib.interleaved_matmul_encdec_qk(own, memory, heads=2)
        return own + F.contrib.interleaved_matmul_encdec_valatt(memory, scores, heads=2)

    check_gradients(attend, [(lengths[0], batch, 6 * size), (lengths[1], batch, 4 * size)], 1e-4)
