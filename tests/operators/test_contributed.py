"""What the operator table cannot say about the contributed operators, and the functions built on them."""

import numpy as np
import pytest

import mxnet as mx
from mxnet import autograd, nd, sym
from tests.helpers import check, grad_of, leaf


def test_the_sparseness_penalty_follows_a_moving_average():
    graph = sym.IdentityAttachKLSparseReg(sym.var("x"), sparseness_target=0.25, penalty=0.5, momentum=0.75, name="kl")
    executor = graph.simple_bind(mx.cpu(), x=(2, 2))
    x, average = np.array([[0.2, 0.9], [0.4, 0.5]]), 0
    for _ in range(2):
        check(executor.forward(is_train=True, x=x)[0], x)
        executor.backward(nd.array(x))
        average = 0.75 * average + 0.25 * x.mean(0)
        check(executor.grad_dict["x"], x + 0.5 * (0.75 / (1 - average) - 0.25 / average))
    executor.forward()
    check(executor.aux_dict["kl_moving_avg"], average)


def test_a_long_hawkes_sequence_may_be_scored_in_parts():
    lags, marks = np.random.exponential(0.5, (1, 5000)), np.random.randint(0, 3, (1, 5000))
    parameters = nd.array([[0.5, 1, 0.25]]), nd.array([0.5, 0.25, 0.75]), nd.array([0.01, 1, 40])

    def score(state, part):
        events = nd.array(lags[:, part]), nd.array(marks[:, part], dtype="int32")
        return nd.contrib.hawkesll(*parameters, state, *events, nd.array([events[0].size]), events[0].sum())

    whole, last = score(nd.zeros((1, 3)), slice(None))
    first, middle = score(nd.zeros((1, 3)), slice(2000))
    second, end = score(middle, slice(2000, None))
    check(first + second, whole, tol=1e-4)
    check(end, last, tol=2e-2)


def test_unique_candidates_differ_and_favour_low_classes():
    classes, tries = (each.asnumpy() for each in nd._internal._sample_unique_zipfian(30, shape=(2000, 30)))
    assert (np.sort(classes) == np.arange(30)).all()
    assert tries.min() > 30
    edges = np.log(np.clip(np.arange(31) + 0.5, 1, 30)) / np.log(30)
    np.testing.assert_allclose(np.bincount(classes[:, 0], minlength=30) / 2000, np.diff(edges), atol=0.03)
    check(nd._internal._sample_unique_zipfian(30, shape=(3, 1))[1], [1, 1, 1])


@pytest.mark.parametrize("symbolic", [False, True])
def test_rand_zipfian_draws_as_often_as_it_expects(symbolic):
    true = nd.arange(5, dtype="int32")
    if symbolic:
        drawn, of_true, of_drawn = sym.Group(sym.contrib.rand_zipfian(sym.var("true"), 20000, 5)).eval(true=true)
    else:
        drawn, of_true, of_drawn = nd.contrib.rand_zipfian(true, 20000, 5)
    expected = 20000 * np.diff(np.log(np.arange(1, 7))) / np.log(6)
    check(of_true, expected, "float64")
    check(of_drawn, expected[drawn.asnumpy()], "float64")
    check(np.bincount(drawn.asnumpy()), expected, tol=0.1)


@pytest.mark.parametrize("dtype", ["float16", "float32", "int32"])
def test_special_values_are_told_apart(dtype):
    values = np.array([-3, 0, 7] if dtype == "int32" else [np.nan, -np.inf, np.inf, 0, 6e4], dtype)
    for name in "isnan", "isinf", "isfinite":
        check(getattr(nd.contrib, name)(nd.array(values, dtype=dtype)), getattr(np, name)(values), dtype)


@pytest.mark.parametrize("values", [np.linspace(-1, 3, 40) ** 2, [2, 2], [1, 2, 7]])
def test_a_histogram_finds_its_own_range(values):
    array = nd.array(values, dtype=np.asarray(values).dtype)
    for got, want in zip(nd.histogram(array, 7), np.histogram(values, 7), strict=True):
        check(got, want, "float32")


def test_a_histogram_of_a_symbol_needs_its_bins():
    x = nd.array([0, 1, 1, 4])
    check(sym.histogram(sym.var("x"), 2, (0, 4)).eval(x=x)[0], [3, 1], "int64")
    check(sym.histogram(sym.var("x"), sym.var("edges")).eval(x=x, edges=nd.array([0, 1, 3]))[0], [1, 2])
    with pytest.raises(ValueError, match="comes with a range"):
        sym.histogram(sym.var("x"))


def test_a_sample_outside_the_support_spoils_no_gradient():
    alpha = leaf([2])
    with autograd.record():
        density = nd.random.pdf_gamma(nd.array([[-1, 1]]), alpha, nd.ones(1))
    density.backward()
    check(alpha.grad, [(np.euler_gamma - 1) / np.e])


def test_gradients_where_there_is_no_slope_are_mxnets():
    check(grad_of(nd.gammaln, [0, -1, -2]), [np.inf] * 3)
    check(grad_of(lambda x: x % 3, [4, 5], dtype="int32"), [0, 0])
