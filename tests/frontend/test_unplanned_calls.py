"""Calls that skip their operator or a copy, against those that do not."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mxnet as mx
from mxnet import nd
from relight._engine import dispatch

BOUNDS = st.none() | st.integers(-5, 5)
SLICES = st.builds(slice, BOUNDS, BOUNDS, st.sampled_from([None, None, 1, 2, -1]))
KEYS = st.lists(st.integers(-4, 4) | SLICES | st.sampled_from([..., slice(None)]), min_size=1, max_size=3).map(tuple)


@settings(max_examples=300, derandomize=True)
@given(shape=st.lists(st.integers(1, 4), max_size=3), key=KEYS, is_numpy=st.booleans())
def test_basic_indexing(shape, key, is_numpy):
    def outcome():
        array = mx.np.array(np.arange(2 * np.prod(shape, dtype=int)).reshape(2, *shape))[1]
        array = array if is_numpy else array.as_nd_ndarray()
        try:
            part = array[key]
        except IndexError as error:
            return str(error)
        seen = [part.asnumpy(), part.shape, part.handle.storage is array.handle.storage]
        array[key] = -1
        seen += array.asnumpy(), part.asnumpy()
        array[key] = seen[0] + 100
        return [*seen, array.asnumpy()]

    with mock.patch.object(dispatch, "needs_no_operator", lambda *arrays: False):
        expected = outcome()
    np.testing.assert_equal(outcome(), expected)


def test_a_strided_write_may_overlap_its_source_and_spares_the_tape():
    x, w = nd.arange(8).reshape(2, 4), nd.ones((2, 4))
    w.attach_grad()
    with mx.autograd.record():
        y = x * w
    x[:, 1] = x[0, :2]
    y.backward()
    assert x.asnumpy().tolist() == [[0, 0, 2, 3], [4, 1, 6, 7]]
    assert w.grad.asnumpy().ravel().tolist() == [*range(8)]


def test_copyto_may_overlap():
    x = nd.arange(5)
    x[:4].copyto(x[1:])
    assert x.asnumpy().tolist() == [0, 0, 1, 2, 3]


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int8", "uint8", "int32", "int64", "bool"])
def test_asscalar_keeps_the_dtype(dtype):
    array = nd.array([[2**62 + 1 if dtype == "int64" else 3.1]], dtype=dtype)
    assert array.asscalar().dtype == dtype and array.asscalar() == array.asnumpy()[0, 0]


def test_a_custom_metric_gets_copies():
    label, pred = nd.ones(2), nd.ones(2)
    mx.metric.np(lambda label, pred: np.subtract(pred, label, out=pred).sum()).update(label, pred)
    assert pred.asnumpy().tolist() == [1, 1]


def test_perplexity_along_an_inner_axis():
    chances, labels = np.random.rand(2, 5, 3), np.array([[0, 4, 1], [1, 2, 3]])
    metric = mx.metric.Perplexity(ignore_label=1, axis=1)
    metric.update(nd.array(labels), nd.array(chances))
    picked = [chances[0, 0, 0], chances[0, 4, 1], chances[1, 2, 1], chances[1, 3, 2]]
    assert metric.get()[1] == pytest.approx(np.prod(picked) ** -0.25, rel=1e-5)
