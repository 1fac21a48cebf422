"""Keys of every kind, against NumPy."""

import numpy as onp
import pytest
from numpy import s_

import mxnet as mx
from mxnet import autograd, np
from tests.helpers import check

VALUES = onp.arange(24, dtype="float32").reshape(2, 3, 4)
ROWS, COLUMNS, GRID = onp.array([False, True]), onp.array([True, False, True, True]), VALUES[0] % 3 == 0

BASIC = [
    s_[1],
    s_[-1],
    s_[1, 2, 3],
    s_[:, -1],
    s_[::-1, 1:],
    s_[1:1],
    s_[()],
    s_[...],
    s_[..., 0],
    s_[None],
    s_[:, None, 1],
    s_[0, ..., None, ::-2],
    s_[..., 1, None],
    s_[onp.int64(1), :2],
]
ADVANCED = [
    s_[[1, 0]],
    s_[[]],
    s_[:, [2, 0], [1, 3]],
    s_[[1], :, [2]],
    s_[onp.array(1)],
    s_[ROWS],
    s_[[True, False]],
    s_[VALUES > 9],
    s_[VALUES > 99],
    s_[:, GRID],
    s_[1, GRID],
    s_[..., COLUMNS],
    s_[ROWS, :, COLUMNS],
    s_[None, ROWS, [0, 2]],
    s_[True],
    s_[False],
    s_[:, True, 1],
    s_[onp.array(False), 0],
    s_[..., True, [1, 2]],
]


def ours(key):
    return tuple(map(ours, key)) if isinstance(key, tuple) else np.array(key) if isinstance(key, onp.ndarray) else key


def weights(shape):
    return onp.arange(1, onp.prod(shape) + 1, dtype="float32").reshape(shape)


@pytest.mark.parametrize("key", BASIC + ADVANCED, ids=str)
def test_reading_and_its_gradient(key):
    x, head, expected = np.array(VALUES), weights(VALUES[key].shape), onp.zeros_like(VALUES)
    check(x[key], VALUES[key])
    x.attach_grad()
    with autograd.record():
        y = x[ours(key)] * np.array(head)
    y.backward()
    expected[key] = head
    check(x.grad, expected)


@pytest.mark.parametrize("key", BASIC + ADVANCED, ids=str)
def test_writing_and_its_gradient(key):
    for value in 7, weights(VALUES[key].shape):
        x, expected = np.array(VALUES), VALUES.copy()
        x[ours(key)], expected[key] = ours(value), value
        check(x, expected)
    x, value = np.zeros(VALUES.shape), np.array(value)
    value.attach_grad()
    with autograd.record():
        x[key] = value
        y = x * np.array(VALUES)
    y.backward()
    check(value.grad, VALUES[key])


@pytest.mark.parametrize("key", BASIC, ids=str)
def test_a_symbol_takes_basic_keys(key):
    with mx.np_shape(True):
        graph = mx.sym.np.load_json(mx.sym.var("x").as_np_ndarray()[key].tojson())
        check(graph.eval(x=np.array(VALUES))[0], VALUES[key])


def test_an_array_without_axes():
    x = np.array(1)
    x[()] = 2
    x[x > 1] = 3
    assert (x[()].item(), x[...].shape, x[None].shape, x[x < 0].shape) == (3, (), (1,), (0,))


def test_floats_serve_as_positions():
    check(np.array([5, 6, 7])[np.array([2, 0])], [7, 5])


@pytest.mark.parametrize(
    ("key", "says"),
    [
        (2, "out of bounds"),
        ([0, 5], "out of bounds"),
        (s_[0, 0, 0, 0], "too many"),
        (s_[0, 0, GRID], "too many"),
        (COLUMNS, "does not match"),
        (0.5, "must be an integer"),
    ],
    ids=str,
)
def test_a_bad_key_is_an_index_error(key, says):
    x = np.array(VALUES)
    with pytest.raises(IndexError, match=says):
        x[key]
    with pytest.raises(IndexError, match=says):
        x[key] = 0


def test_a_symbol_refuses_what_needs_a_shape():
    x = mx.sym.var("x").as_np_ndarray()
    with pytest.raises(IndexError, match=r"np\.take"):
        x[[0, 1]]
    with pytest.raises(TypeError, match="no length"):
        list(x)


def test_arrays_in_an_assigned_list_keep_their_axes():
    x, values = np.zeros((2, 2)), np.array([3, 1])
    x[:] = [values[:1], values[1:]]
    check(x, [[3, 3], [1, 1]])
    x[:] = [values[0], values[1]]
    check(x, [[3, 1], [3, 1]])
