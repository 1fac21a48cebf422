"""The native kernels of a compiled graph's layers, against their plain twins."""

import numpy as np
import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from mxnet import nd, sym
from relight._kernels import winograd
from tests.helpers import check, plainly, random_array

SHARED_LIBRARY = [HealthCheck.function_scoped_fixture]


def check_tuned(graph, tol, **shapes):
    arrays = [random_array(*shape) for shape in graph.infer_shape(**shapes)[0]]
    check(nd.CachedOp(graph)(*arrays), plainly(nd.CachedOp(graph), *arrays), tol=tol)


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


@settings(max_examples=150, suppress_health_check=SHARED_LIBRARY)
@given(
    batch=st.integers(1, 3),
    sizes=pairs(1, 23),
    grouping=st.one_of(
        st.tuples(st.just(1), st.integers(1, 70), st.integers(1, 140)),
        st.tuples(st.integers(2, 3), st.integers(1, 9), st.integers(1, 70)),
        st.tuples(st.integers(1, 270), st.just(1), st.just(1)),
    ),
    window=st.fixed_dictionaries(
        {"kernel": pairs(1, 4), "stride": pairs(1, 3), "pad": pairs(0, 3), "dilate": pairs(1, 2)}
    ),
    residual=st.booleans(),
    activation=st.sampled_from([sym.identity, sym.relu, sym.LeakyReLU, lambda x: x.clip(-1, 2)]),
    input_order=st.sampled_from([(0, 1, 2, 3), (0, 3, 1, 2), (2, 1, 3, 0)]),
)
def test_convolution(library, batch, sizes, grouping, window, residual, activation, input_order):
    groups, channels, filters = grouping[0], grouping[0] * grouping[1], grouping[0] * grouping[2]
    axes = zip(sizes, window["pad"], window["kernel"], window["dilate"], strict=True)
    assume(all(size + 2 * pad > dilate * (kernel - 1) for size, pad, kernel, dilate in axes))
    data = sym.var("x").transpose(input_order)  # Inside the graph this is a view, with other strides.
    layer = sym.Convolution(data, num_filter=filters, num_group=groups, **window)
    graph = activation(layer + sym.var("other").exp() if residual else layer)
    stored = tuple(np.array([batch, channels, *sizes])[np.argsort(input_order)].tolist())
    check_tuned(graph, 1e-3, x=stored)


@pytest.mark.parametrize("groups", [1, 8])
@pytest.mark.parametrize("activation", [sym.relu, lambda x: x.clip(0, 6), sym.LeakyReLU])
def test_a_fused_activation_lets_nan_through(library, groups, activation):
    graph = activation(sym.Convolution(sym.var("x"), kernel=(1, 1), num_filter=8, num_group=groups, no_bias=True))
    output = nd.CachedOp(graph)(nd.full((1, 8, 2, 2), np.nan), nd.ones((8, 8 // groups, 1, 1)))
    assert np.isnan(output.asnumpy()).all()


@settings(max_examples=40, suppress_health_check=SHARED_LIBRARY)
@given(
    batch=st.integers(1, 3),
    sizes=pairs(3, 30),
    channels=st.integers(1, 70),
    filters=st.integers(2, 140),
    pad=pairs(0, 2),
    residual=st.booleans(),
)
def test_winograd_at_any_size(library, monkeypatch, batch, sizes, channels, filters, pad, residual):
    monkeypatch.setattr(winograd, "pays", lambda *_: True)
    layer = sym.Convolution(sym.var("x"), kernel=(3, 3), num_filter=filters, pad=pad)
    check_tuned((layer + sym.var("other").exp() if residual else layer).relu(), 5e-3, x=(batch, channels, *sizes))


@pytest.mark.parametrize(("enabled", "reached"), [(True, 16), (False, 9)])
def test_winograd_spreads_nan_over_a_patch_unless_it_is_off(library, monkeypatch, enabled, reached):
    monkeypatch.setattr(winograd, "_ENABLED", enabled)
    image = nd.ones((1, 32, 16, 16))
    image[0, 0, 5, 5] = np.nan
    graph = sym.Convolution(sym.var("x"), kernel=(3, 3), num_filter=32, pad=(1, 1), no_bias=True)
    output = nd.CachedOp(graph)(image, nd.ones((32, 32, 3, 3)))
    assert np.isnan(output[0, 0].asnumpy()).sum() == reached


def test_winograd_keeps_five_digits(library):
    image, weight = random_array(1, 128, 28, 28), random_array(64, 128, 3, 3)
    graph = sym.Convolution(sym.var("x"), kernel=(3, 3), num_filter=64, pad=(1, 1), no_bias=True)
    exact = nd.CachedOp(graph)(image.astype("float64"), weight.astype("float64")).asnumpy()
    assert np.abs(nd.CachedOp(graph)(image, weight).asnumpy() - exact).max() < 1e-5 * np.abs(exact).max()


@settings(max_examples=100, suppress_health_check=SHARED_LIBRARY)
@given(
    shape=st.tuples(st.integers(1, 2), st.integers(1, 270), st.integers(4, 12), st.integers(4, 12)),
    window=st.fixed_dictionaries({"kernel": pairs(2, 4), "stride": pairs(1, 3), "pad": pairs(0, 1)}),
    pool_type=st.sampled_from(["max", "avg"]),
    convention=st.sampled_from(["valid", "full"]),
    flags=st.fixed_dictionaries({"count_include_pad": st.booleans(), "global_pool": st.booleans()}),
)
def test_pooling_after_a_layer(library, shape, window, pool_type, convention, flags):
    layer = sym.Convolution(sym.var("x"), kernel=(1, 1), num_filter=shape[1], num_group=shape[1])
    graph = sym.Pooling(layer, pool_type=pool_type, pooling_convention=convention, **window, **flags)
    check_tuned(graph, 1e-4, x=shape)


def test_max_pooling_lets_nan_through(library):
    image = nd.ones((1, 20, 2, 2))
    image[0, 17, 0, 1] = np.nan
    layer = sym.Convolution(sym.var("x"), kernel=(1, 1), num_filter=20, num_group=20, no_bias=True)
    output = nd.CachedOp(sym.Pooling(layer, kernel=(2, 2), pool_type="max"))(image, nd.ones((20, 1, 1, 1)))
    assert np.flatnonzero(np.isnan(output.asnumpy())).tolist() == [17]
