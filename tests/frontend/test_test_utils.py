"""mx.test_utils: each check passes what is right, and catches what is wrong."""

import bz2
import os
import zipfile

import numpy as np
import pytest
import scipy.stats

import mxnet as mx
from mxnet import gluon, nd, sym
from mxnet import test_utils as utils
from tests.helpers import check

x, y = sym.var("x"), sym.var("y")
A = np.array([[0.5, -1.0, 2.0], [1.5, 0.25, -0.75]])


def fails(says=None):
    return pytest.raises(AssertionError, match=says)


def with_gradient_of(value, slope):
    """A symbol with one expression's value and another's gradient."""
    return sym.stop_gradient(value - slope) + slope


@pytest.mark.parametrize(
    ("dtype", "near", "far"), [("float16", 1e-3, 0.1), ("float32", 1e-5, 1e-3), ("float64", 1e-7, 1e-4)]
)
def test_tolerances_follow_the_less_precise_dtype(dtype, near, far):
    exact = np.full(3, 100.0)
    utils.assert_almost_equal(nd.array(exact * (1 + near), dtype=dtype), exact)
    with fails("differ in 3 of 3"):
        utils.assert_almost_equal(exact, nd.array(exact * (1 + far), dtype=dtype))
    utils.assert_almost_equal(nd.array(exact * (1 + far), dtype=dtype), exact, rtol={dtype: 2 * far})


@pytest.mark.parametrize(
    ("a", "b", "says"),
    [
        (np.array([2**60]), np.array([2**60 + 1]), "differ in 1 of 1"),
        (np.array([True]), np.array([False]), "differ"),
        (np.array([1, np.nan]), np.array([1, np.nan]), r"at \(1,\): a = nan"),
        (np.array([np.inf]), np.array([-np.inf]), "differ"),
        (np.zeros(2), np.zeros(3), r"has shape \(2,\)"),
        (nd.array(A).tostype("csr"), A * [1, 1, 2], r"at \(0, 2\)"),
    ],
)
def test_differences_are_found_and_shown(a, b, says):
    with fails(says):
        utils.assert_almost_equal(a, b)


def test_the_variants_relax_only_what_they_name():
    nan, ones = np.array([1, np.nan, 1, 1]), np.ones(4)
    utils.assert_almost_equal(nan, nan, equal_nan=True)
    utils.assert_almost_equal_ignore_nan(nan, ones)
    utils.assert_almost_equal_with_err(nan, ones, etol=0.25)
    utils.assert_almost_equal(ones, 1.0)
    for wrong in (
        lambda: utils.assert_almost_equal(nan, ones, equal_nan=True),
        lambda: utils.assert_almost_equal_ignore_nan(nan, ones * 2),
        lambda: utils.assert_almost_equal_with_err(nan, ones, etol=0.2),
        lambda: utils.assert_almost_equal(ones, 1.0, use_broadcast=False),
        lambda: utils.assert_allclose(ones, ones + 1e-6),
        lambda: utils.compare_ndarray_tuple((ones, (None, ones)), (ones, (ones, nan))),
    ):
        with fails():
            wrong()
    assert utils.almost_equal(ones, ones + 1e-6)
    assert not utils.almost_equal(ones, ones + 1e-4)


def test_same_and_same_array():
    a = nd.array(A)
    assert utils.same(a, A)
    assert not utils.same(a, A.ravel())
    assert utils.same_array(a, a.detach())
    assert not utils.same_array(a, a.copy())
    check(a, A)


def test_forward_check():
    both = sym.Group([x + y, x * y])
    outputs = utils.check_symbolic_forward(both, [A, A], [2 * A, A * A], dtype="float64")
    assert outputs[0].dtype == np.float64
    with fails("_mul0_output"):
        utils.check_symbolic_forward(both, {"x": A, "y": A}, [2 * A, A * A + 0.01])
    with pytest.raises(ValueError, match="needs values for"):
        utils.check_symbolic_forward(both, [A], [A, A])
    check(utils.simple_forward(x * 2, x=A), 2 * A)


@pytest.mark.parametrize("req", ["write", "add"])
def test_backward_check(req):
    utils.check_symbolic_backward(x * y, [A, A + 1], [A], [A * (A + 1), A * A], grad_req=req)
    utils.check_symbolic_backward(x * y, [A, A + 1], [A], [None, A * A], grad_req={"x": "null", "y": req})
    with fails("the gradient of y"):
        utils.check_symbolic_backward(x * y, [A, A + 1], [A], [A * (A + 1), A * A * 1.01], grad_req=req)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("req", ["write", "add"])
def test_numeric_check_passes_right_gradients(dtype, req):
    graph = sym.Group([sym.sin(x) * y, sym.softmax(x)])
    utils.check_numeric_gradient(graph, [A, A + 1], grad_nodes={"x": req, "y": "null"}, dtype=dtype, rtol=1e-3)


WRONG = {
    "half of it is blocked": x * sym.stop_gradient(x),
    "five percent too large": with_gradient_of(x, x * 1.05),
    "the right elements in the wrong places": with_gradient_of(x, sym.flip(x, axis=1)),
    "in the second output": sym.Group([x * 1, sym.stop_gradient(x)]),
}


@pytest.mark.parametrize("fault", WRONG)
def test_numeric_check_catches_wrong_gradients(fault):
    with fails("finite differences and the gradient of x differ"):
        utils.check_numeric_gradient(WRONG[fault], [A], rtol=1e-2)


def test_numeric_check_leaves_the_callers_states_and_refuses_a_useless_step():
    states = [nd.zeros(3), nd.ones(3)]
    norm = sym.BatchNorm(x, fix_gamma=False)
    utils.check_numeric_gradient(norm, [np.vstack([A, A**2]), A[0], A[1]], states, dtype="float64", atol=1e-6)
    check(states[0], [0, 0, 0])
    with fails("lost in rounding"):
        utils.check_numeric_gradient(x * 2, [A * 1e8])


def test_numeric_grad():
    executor = (x * x).simple_bind(mx.cpu(), x=A.shape, type_dict={"x": "float64"})
    check(utils.numeric_grad(executor, {"x": A})["x"], 2 * A)


SETTINGS = [{"ctx": mx.cpu(), "x": (4, 5), "type_dict": {"x": dtype}} for dtype in ("float64", "float32")]


def test_consistency_check():
    results = utils.check_consistency(sym.FullyConnected(x, num_hidden=2, name="fc"), SETTINGS)
    assert results["fc_weight"].dtype == np.float64
    plain = sym.identity(x, name="out")
    with fails("out_output of setting 1 in prediction"):
        utils.check_consistency([plain, sym.identity(x * 1.01, name="out")], SETTINGS)
    with fails("x of setting 1 in training"):
        utils.check_consistency([plain, sym.identity(with_gradient_of(x, x * 2), name="out")], SETTINGS)
    with pytest.warns(UserWarning, match="differ"):
        utils.check_consistency([plain, sym.abs(x, name="out")], SETTINGS, raise_on_err=False)


@pytest.mark.parametrize(("shape", "count"), [((3, 4), 1), ([(3,), (2, 2)], 2)])
def test_optimizer_comparison(shape, count):
    def compare(rate):
        reference, other = (mx.optimizer.SGD(learning_rate=each, momentum=0.9) for each in (0.1, rate))
        utils.compare_optimizer(reference, other, shape, "float32", ntensors=count)

    compare(0.1)
    with fails():
        compare(0.11)


def test_hybridization_check():
    def compare(function, numpy_func=None):
        make = lambda prefix: gluon.nn.HybridLambda(function, prefix=prefix)  # noqa: E731
        utils.check_gluon_hybridize_consistency(make, [nd.array(A)], numpy_func)

    compare(lambda F, x: F.tanh(x), np.tanh)
    with fails("NumPy's"):
        compare(lambda F, x: F.tanh(x), np.sin)
    with fails():
        compare(lambda F, x: x * 1 if F is nd else F.stop_gradient(x))


def test_distribution_checks():
    buckets, probs = utils.gen_buckets_probs_with_ppf(scipy.stats.norm.ppf, 5)
    right, shifted, wide = (lambda n, a=a: np.random.normal(*a, n) for a in ((0, 1), (0.1, 1), (0, 1.1)))
    assert len(utils.verify_generator(right, buckets, probs, nsamples=10000)) == 5
    with fails("expected about"):
        utils.verify_generator(shifted, buckets, probs, nsamples=10000)
    assert [utils.mean_check(each, 0, 1, 10000) for each in (right, shifted)] == [True, False]
    assert [utils.var_check(each, 1, 10000) for each in (right, wide)] == [True, False]


@pytest.mark.parametrize(("stype", "distribution"), [("row_sparse", None), ("csr", None), ("csr", "powerlaw")])
def test_random_sparse_arrays_are_valid_and_as_dense_as_asked(stype, distribution):
    array = utils.rand_ndarray((400, 20), stype, 0.25, "float64", distribution=distribution)
    array.check_format()
    assert (array.stype, array.dtype) == (stype, np.float64)
    assert np.count_nonzero(array.asnumpy()) / array.size == pytest.approx(0.25, abs=0.06)


def test_inputs_and_references():
    check(utils.create_sparse_array((3, 1), "row_sparse", data_init=2, rsp_indices=[2, 0]), [[2], [0], [2]])
    assert all(1 <= size <= 3 for size in utils.rand_shape_nd(20, 3))
    matrices = utils.new_sym_matrix_with_real_eigvals_nd((2, 3, 3))
    check(matrices, matrices.swapaxes(1, 2))
    check(utils.np_reduce(A, (0, -1), True, np.sum), [[A.sum()]])
    check(utils.collapse_sum_like(A, (3,)), A.sum(0))
    check(utils.assign_each2(A, -A, max), abs(A))
    assert utils.same_symbol_structure(x + 1, y + 2)
    assert not utils.same_symbol_structure(x + 1, x * 1)


def test_expected_exceptions_and_retries():
    utils.assert_exception(int, ValueError, "x")
    with fails("returned 1"):
        utils.assert_exception(int, ValueError, "1")
    attempts = []

    def third_time_lucky():
        attempts.append(1)
        assert len(attempts) == 3

    utils.retry(3)(third_time_lucky)()
    with fails():
        utils.retry(2)(third_time_lucky)()
    assert len(attempts) == 5


def test_the_environment_is_restored(monkeypatch):
    monkeypatch.setenv("RELIGHT_A", "old")
    with pytest.raises(KeyError), utils.environment({"RELIGHT_A": None, "RELIGHT_B": "new"}):
        assert os.environ["RELIGHT_B"] == "new"
        os.environ["RELIGHT_A"]
    assert (os.environ["RELIGHT_A"], os.environ.get("RELIGHT_B")) == ("old", None)


def test_archives_that_are_already_there_are_unpacked(tmp_path):
    (tmp_path / "a.bz2").write_bytes(bz2.compress(b"first"))
    with zipfile.ZipFile(tmp_path / "b.zip", "w") as archive:
        archive.writestr("b", "second")
    utils.get_bz2_data(str(tmp_path), "a", (tmp_path / "a.bz2").as_uri(), "a.bz2")
    utils.get_zip_data(str(tmp_path), (tmp_path / "b.zip").as_uri(), "b.zip")
    assert [(tmp_path / name).read_text() for name in "ab"] == ["first", "second"]
