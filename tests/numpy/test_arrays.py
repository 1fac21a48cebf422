"""`np.ndarray` itself: creation, conversions, printing, files, and NumPy's protocols."""

import copy
import math
import pickle
import threading

import numpy as onp
import pytest

import mxnet as mx
from mxnet import autograd, nd, np, npx
from tests.helpers import check


@pytest.mark.parametrize(
    ("source", "dtype"),
    [
        ([1, 2], "float32"),
        (3, "float32"),
        ([], "float32"),
        (onp.arange(2), "int64"),
        (onp.arange(2, dtype=">i4"), "int32"),
        (onp.float64(2), "float64"),
        (onp.array([True]), "bool"),
    ],
)
def test_an_array_keeps_a_dtype_that_its_source_has(source, dtype):
    check(np.array(source), source, dtype)
    assert isinstance(np.array(source).dtype, onp.dtype)


@pytest.mark.parametrize(
    "make",
    [
        lambda m: m.zeros(()),
        lambda m: m.ones((2, 0)),
        lambda m: m.full((2,), 2.5),
        lambda m: m.full(2, True),
        lambda m: m.full((2, 2), m.arange(2)),
        lambda m: m.arange(3),
        lambda m: m.arange(3, 1),
        lambda m: m.arange(1, 2, 0.25),
        lambda m: m.linspace(0, 1, 5),
        lambda m: m.linspace(0, 1, 0),
        lambda m: m.logspace(0, 2, 3, base=3),
        lambda m: m.eye(2, 3, 1),
        lambda m: m.identity(2),
        lambda m: m.indices((2, 3)),
        lambda m: m.hanning(0),
        lambda m: m.ones_like(m.eye(2), dtype="int32"),
        lambda m: m.full_like(m.eye(2), 7),
        lambda m: m.copy(m.eye(2)),
    ],
)
def test_creation_agrees_with_numpy_for_arrays_and_symbols(make):
    check(make(np), make(onp))
    with mx.np_shape(True):
        check(mx.sym.load_json(make(mx.sym.np).tojson()).eval()[0], make(onp))


def test_no_outcomes_have_no_counts():
    check(np.random.multinomial(5, [], size=2), onp.zeros((2, 0)), "int64")


def test_linspace_returns_its_true_step():
    assert np.linspace(0, 1, 4, endpoint=False, retstep=True)[1] == 0.25


@pytest.mark.parametrize(
    ("call", "error", "says"),
    [
        (lambda: np.array(nd.ones(2)), ValueError, "as_np_ndarray"),
        (lambda: np.array([[1], [2, 3]]), TypeError, "cannot make an array"),
        (lambda: np.array(None), TypeError, "None"),
        (lambda: np.zeros(2, order="F"), NotImplementedError, "C order"),
        (lambda: np.ones(2) + nd.ones(2), TypeError, "as_np_ndarray"),
        (lambda: npx.relu(nd.ones(2)), TypeError, "as_np_ndarray"),
        (lambda: np.ones(1).asscalar(), AttributeError, "item"),
        (lambda: np.ones(1).exp(), AttributeError, "function of np"),
        (lambda: float(np.ones(2)), TypeError, "one element"),
        (lambda: range(np.array(2.0)), TypeError, "integer array"),
        (lambda: f"{np.ones(2):.1f}", TypeError, "without axes"),
        (lambda: list(np.array(1)), TypeError, "no length"),
        (lambda: nd.ones((1, 1)).tostype("csr").as_np_ndarray(), TypeError, "csr"),
        (lambda: npx.constraint_check(np.array([1, 0]) > 0, "must be positive"), ValueError, "must be positive"),
        (lambda: npx.set_np(shape=False), ValueError, "shape=True"),
    ],
)
def test_bad_calls_say_why(call, error, says):
    with pytest.raises(error, match=says):
        call()


def test_conversions_share_memory_and_gradients():
    x = np.array([1, 2])
    x.attach_grad()
    with autograd.record():
        y = (x.as_nd_ndarray().square().as_np_ndarray() * 2).sum()
    y.backward()
    check(x.grad, [4, 8])
    x.as_nd_ndarray()[:] = 5
    check(x, [5, 5])


def test_methods_give_arrays_of_the_same_kind():
    x = np.ones((2, 3))
    x.attach_grad()
    results = x.grad, x.detach(), x.copy(), x.astype("int8"), x.copyto(mx.cpu(1)), x.as_in_ctx(mx.cpu(1)), x[0], x.T
    assert {type(each) for each in (*results, *x, x.reshape_view(-1), copy.deepcopy(x))} == {np.ndarray}
    assert x.astype("float32", copy=False) is x is x.as_in_ctx(mx.cpu())


def test_an_array_of_one_element_is_a_number():
    x = np.array(2.75)
    assert (float(x), int(x), f"{x:.1f}", bool(x), x.item(), x.tolist()) == (2.75, 2, "2.8", True, 2.75, 2.75)
    assert [each.item() for each in (round(x), math.floor(x), math.ceil(x), math.trunc(x))] == [3, 2, 3, 2]
    assert "abc"[np.array(1, dtype="int32")] == "b"


def test_in_place_operators_keep_the_array():
    x = np.array([3, 1, 2])
    view = x[:]
    x += 1
    x *= x
    x.sort()
    check(view, [4, 9, 16])
    assert 9 in x and 5 not in x


@pytest.mark.parametrize(
    ("make", "text"),
    [
        (lambda: np.array([[1, 2], [3, 4]]), "array([[1., 2.],\n       [3., 4.]])"),
        (lambda: np.array(1), "array(1.)"),
        (lambda: np.array([1], dtype="int64"), "array([1], dtype=int64)"),
        (lambda: np.array([1], dtype="float64"), "array([1.], dtype=float64)"),
        (lambda: np.array([1]) > 0, "array([ True])"),
        (lambda: np.zeros((0, 2)), "array([], shape=(0, 2))"),
        (lambda: np.ones(1, ctx=mx.cpu_pinned()), "array([1.], ctx=cpu_pinned(0))"),
    ],
)
def test_repr_leaves_out_what_is_the_default(make, text):
    assert repr(make()) == text


@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3)])
def test_arrays_survive_files_and_pickles(shape, tmp_path):
    x = np.ones(shape, "int32")
    npx.save(tmp_path / "x", {"x": x})
    for loaded in npx.load(tmp_path / "x")["x"], pickle.loads(pickle.dumps(x)):
        assert type(loaded) is np.ndarray
        check(loaded, x, "int32")


def test_shared_memory_is_told_exactly():
    x = np.zeros((2, 4))
    assert np.shares_memory(x[0, :2], x[0, 1:]) and not np.may_share_memory(x[0], x[1])


def test_numpy_hands_its_calls_over_with_gradients():
    x = np.array([1, 4])
    x.attach_grad()
    with autograd.record():
        y = onp.sum(onp.ones(2, "float32") + onp.float32(2) * onp.sqrt(x))
    y.backward()
    check(y, 8)
    check(x.grad, [1, 0.5])


def test_what_mx_np_lacks_runs_in_numpy():
    x = np.array([3, 1, 2], ctx=mx.cpu(1))
    for result, expected in [
        (np.argpartition(x, 0)[:1], [1]),
        (onp.cross(x, x), [0, 0, 0]),
        (onp.add.accumulate(x), [3, 4, 6]),
        (np.in1d(x, [1]), [0, 1, 0]),
        (np.linalg.qr(np.eye(2, ctx=mx.cpu(1)))[1], onp.eye(2)),
    ]:
        assert type(result) is np.ndarray and result.ctx == mx.cpu(1)
        check(result, expected)
    assert np.allclose(x, x) is True and np.trapz(x) == 3.5


@pytest.mark.parametrize(
    "call",
    [
        lambda x: onp.sum(x, where=x > 1),
        lambda x: onp.repeat(x, [1, 0, 2]),
        lambda x: onp.diff(x, prepend=0),
        lambda x: onp.pad(x, 1, mode="wrap"),
        lambda x: onp.take(x, [-1]),
        lambda x: onp.append(x, onp.int64(1)),
        lambda x: onp.copy(x, order="F"),
        lambda x: onp.maximum(x, onp.full(3, 2.5)),
        lambda x: onp.ones(3, "int16") + x,
    ],
)
def test_numpy_takes_over_a_call_that_only_it_accepts(call):
    values = onp.array([3, 1, 2], "float32")
    result = call(np.array(values))
    check(result, call(values), call(values).dtype)


def test_a_refusal_stands_while_recording():
    with autograd.record(), pytest.raises(NotImplementedError, match="prepend"):
        onp.diff(np.ones(2), prepend=0)


def test_numpy_writes_only_where_it_is_told_to():
    x, total = np.array([1, -2]), onp.ones(2)
    total += x
    assert type(total) is onp.ndarray and total.tolist() == [2, -1]
    assert onp.floor_divide(x, 2, out=x) is x
    check(x, [0, -1])
    with pytest.raises(ValueError, match="read-only"):
        onp.putmask(x, [True, True], 0)


def test_a_fall_back_refuses_to_lose_a_gradient():
    x = np.ones(2)
    x.attach_grad()
    with autograd.record():
        assert np.count_nonzero(x.detach()) == 2
        with pytest.raises(ValueError, match="no gradients"):
            np.nancumsum(x * 2)


def test_numpy_mode_belongs_to_a_thread_and_a_scope():
    def switches():
        return npx.is_np_shape(), npx.is_np_array()

    seen = []
    thread = threading.Thread(target=lambda: (npx.set_np(), seen.append(switches())))
    thread.start()
    thread.join()
    assert (seen[0], npx.use_np(switches)(), switches()) == ((True, True), (True, True), (False, False))


def test_the_custom_operator_that_mxnet_saved_for_empty_like():
    settings = {"op_type": "empty_like_fallback", "dtype": "int32", "order": "C", "subok": False, "shape": None}
    (made,) = mx.sym.Custom(mx.sym.var("x"), **settings).eval(x=nd.ones((2, 3)))
    assert (made.shape, made.dtype) == ((2, 3), onp.int32)


def test_an_update_of_integers_truncates_a_fraction():
    a = np.array([3, 5], "int32")
    with pytest.warns(UserWarning, match="counts as"):
        a += 1.5
        a *= 2.9
        np.subtract(20.5, a, out=a)
    assert a.tolist() == [12, 8] and a.dtype == "int32"


@pytest.mark.parametrize("dtype", [None, "int32"])
def test_the_mean_of_nothing_is_zero(dtype):
    a = np.ones((2, 3))
    assert a[a > 2].mean(dtype=dtype).item() == 0
    assert a[:0].mean(axis=0, dtype=dtype).tolist() == [0, 0, 0]


def test_a_symbol_that_is_split_into_one_layer_is_a_symbol():
    x = mx.sym.var("x").as_np_ndarray()
    assert isinstance(mx.sym.np.dsplit(x, 1), type(x)) and len(mx.sym.np.dsplit(x, 2)) == 2
