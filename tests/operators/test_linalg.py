"""What the operator table cannot say about linear algebra."""

import itertools

import numpy as np
import pytest

import mxnet as mx
from mxnet import autograd, nd, sym

A = np.random.RandomState(0).randn(2, 4, 4)
POSITIVE = A @ A.swapaxes(1, 2) + np.eye(4)
a, b, c = sym.var("a"), sym.var("b"), sym.var("c")


def leaf(values, dtype="float64"):
    array = nd.array(values, dtype=dtype)
    array.attach_grad()
    return array


def weights(seed, like):
    return nd.array(np.random.RandomState(seed).uniform(-1, 1, like.shape), dtype=like.dtype)


def gradient(function, values):
    x = leaf(values)
    with autograd.record():
        y = function(x)
    y.backward()
    return x.grad.asnumpy()


def check_derivative(function, values, order, direction):
    """Compare a derivative of some order with finite differences of the one before."""

    def objective(at):
        x = leaf(at)
        with autograd.record():
            outputs = function(x)
            value = sum((weights(1, out) * out + weights(2, out) * out * out).sum() for out in outputs)
            for seed in range(1, order):
                (slope,) = autograd.grad(value, [x], create_graph=True)
                value = (weights(2 + seed, slope) * slope).sum()
        return value, x

    value, x = objective(values)
    value.backward()
    above, below = (objective(values + step * direction)[0].asscalar() for step in (1e-6, -1e-6))
    assert (x.grad.asnumpy() * direction).sum() == pytest.approx((above - below) / 2e-6, rel=1e-5, abs=1e-6)


ON_SYMMETRIC = {
    "potrf": lambda x: [nd.linalg.potrf(x)],
    "upper potrf": lambda x: [nd.linalg.potrf(x, lower=False)],
    "syevd": nd.linalg.syevd,
}


@pytest.mark.parametrize("name", ON_SYMMETRIC)
@pytest.mark.parametrize("order", [1, 2, 3])
def test_derivatives_hold_along_symmetric_changes(name, order):
    check_derivative(ON_SYMMETRIC[name], POSITIVE, order, A + A.swapaxes(1, 2))


@pytest.mark.parametrize("name", ON_SYMMETRIC)
def test_gradients_of_symmetric_inputs_are_symmetric(name):
    found = gradient(lambda x: (weights(0, x) * ON_SYMMETRIC[name](x)[0]).sum(), POSITIVE)
    np.testing.assert_allclose(found, found.swapaxes(1, 2), atol=1e-12)


def test_repeated_eigenvalues_have_a_finite_gradient():
    np.testing.assert_allclose(gradient(lambda x: nd.linalg.syevd(x)[1] ** 2, 3 * np.eye(3)), 6 * np.eye(3))
    assert not gradient(lambda x: weights(0, x) * nd.linalg.syevd(x)[0], 3 * np.eye(3)).any()


def test_the_first_of_equally_large_elements_decides_an_eigenvectors_sign():
    vectors, _ = nd.linalg.syevd(nd.array([[2, 1], [1, 2]], dtype="float64"))
    np.testing.assert_allclose(vectors.asnumpy() * np.sqrt(2), [[1, -1], [1, 1]])


def of_rank(rank):
    """A stack of an integer matrix of this rank and an invertible one."""
    left, right = np.random.RandomState(rank).randint(-2, 3, (2, 4, rank))
    return np.stack([left @ right.T, POSITIVE[0]])


@pytest.mark.parametrize("rank", range(4))
def test_the_gradient_of_det_is_the_cofactors_at_any_rank(rank):
    matrices, cofactors = of_rank(rank), np.empty((2, 4, 4))
    for i, j in itertools.product(range(4), repeat=2):
        cofactors[:, i, j] = (-1) ** (i + j) * np.linalg.det(np.delete(np.delete(matrices, i, 1), j, 2))
    np.testing.assert_allclose(gradient(nd.linalg.det, matrices), cofactors, atol=1e-10)


@pytest.mark.parametrize("rank", range(4))
@pytest.mark.parametrize("order", [2, 3])
def test_higher_derivatives_of_det_hold_at_any_rank(rank, order):
    check_derivative(lambda x: [nd.linalg.det(x)], of_rank(rank)[:1], order, A[:1])


def test_the_gradient_of_slogdet_ignores_the_sign():
    found = gradient(lambda x: nd.dot(nd.stack(*nd.linalg.slogdet(x), axis=1), nd.array([5, 2], dtype="float64")), A)
    np.testing.assert_allclose(found, 2 * np.linalg.inv(A).swapaxes(1, 2))


def on_the_tape(op, used, x, head):
    with autograd.record():
        out = getattr(nd.linalg, op)(x)[used]
    out.backward(head)


def hybridized(op, used, x, head):
    with autograd.record():
        out = nd.CachedOp(getattr(sym.linalg, op)(a)[used])(x)
    out.backward(head)


def in_an_executor(op, used, x, head):
    executor = getattr(sym.linalg, op)(a)[used].bind(mx.cpu(), [x], [x.grad])
    executor.forward(is_train=True)
    executor.backward(head)


@pytest.mark.parametrize("run", [on_the_tape, hybridized, in_an_executor])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("used", [0, 1])
@pytest.mark.parametrize("op", ["gelqf", "syevd", "slogdet"])
def test_an_unused_output_counts_as_a_gradient_of_zeros(op, used, dtype, run):
    x, whole = leaf(POSITIVE, dtype), leaf(POSITIVE, dtype)
    with autograd.record():
        outputs = getattr(nd.linalg, op)(whole)
    heads = [weights(0, out) * (at == used) for at, out in enumerate(outputs)]
    autograd.backward(outputs, heads)
    x.grad[:] = 7
    run(op, used, x, heads[used])
    assert x.grad.dtype == np.dtype(dtype)
    np.testing.assert_allclose(x.grad.asnumpy(), whole.grad.asnumpy(), atol=10 * np.finfo(dtype).eps)


@pytest.mark.parametrize("op", ["potrf", "potri", "syevd", "gelqf", "inverse", "det", "slogdet"])
def test_nan_is_passed_on_and_stays_in_its_matrix(op):
    def last_output(x):
        outputs = getattr(nd.linalg, op)(x)
        return outputs[-1] if isinstance(outputs, list) else outputs

    spoiled = POSITIVE.copy()
    spoiled[0, 0, 0] = np.nan
    for measure in lambda x: last_output(leaf(x)).asnumpy(), lambda x: gradient(last_output, x):
        assert np.isnan(measure(spoiled)[0]).any()
        np.testing.assert_allclose(measure(spoiled)[1], measure(POSITIVE)[1])


@pytest.mark.parametrize(
    "function",
    [nd.linalg.potrf, nd.linalg.potri, lambda x: nd.linalg.syevd(x)[0]]
    + [lambda x, op=op: op(x, leaf(A)) for op in (nd.linalg.trmm, nd.linalg.trsm)],
)
def test_the_other_triangle_is_never_read(function):
    spoiled = POSITIVE + np.triu(np.full((4, 4), np.nan), 1)
    np.testing.assert_array_equal(function(leaf(spoiled)).asnumpy(), function(leaf(POSITIVE)).asnumpy())
    np.testing.assert_array_equal(gradient(function, spoiled), gradient(function, POSITIVE))


# A symbol, the shape of its output, and the shapes of its arguments before and after inference. 0 is unknown.
INFERENCE = {
    "gemm": (sym.linalg.gemm(a, b, c), (5, 2, 4), [(0, 0, 3), (), ()], [(5, 2, 3), (5, 3, 4), (5, 2, 4)]),
    "gemm2": (sym.linalg.gemm2(a, b, transpose_b=True, axis=0), (2, 5, 4), [(), (0, 0, 3)], [(2, 5, 3), (4, 5, 3)]),
    "trmm": (sym.linalg.trmm(a, b), (2, 3, 4), [(), ()], [(2, 3, 3), (2, 3, 4)]),
    "trsm": (sym.linalg.trsm(a, b, rightside=True), (2, 3, 4), [(), ()], [(2, 4, 4), (2, 3, 4)]),
    "syrk": (sym.linalg.syrk(a), (2, 3, 3), [(0, 0, 5)], [(2, 3, 5)]),
    "potrf": (sym.linalg.potrf(a), (2, 3, 3), [()], [(2, 3, 3)]),
    "inverse": (sym.linalg.inverse(a), (2, 0, 0), [(0, 3, 0)], [(2, 3, 3)]),
    "gelqf": (sym.linalg.gelqf(a)[0], (2, 3, 4), [()], [(2, 3, 4)]),
    "syevd": (sym.linalg.syevd(a)[1], (2, 3), [()], [(2, 3, 3)]),
    "det": (sym.linalg.det(a), (2,), [(0, 3, 3)], [(2, 3, 3)]),
    "extractdiag": (sym.linalg.extractdiag(a, offset=-1), (2, 3), [()], [(2, 4, 4)]),
    "makediag": (sym.linalg.makediag(a, offset=1), (2, 4, 4), [()], [(2, 3)]),
    "extracttrian": (sym.linalg.extracttrian(a, offset=1), (2, 6), [()], [(2, 4, 4)]),
    "maketrian": (sym.linalg.maketrian(a), (2, 4, 4), [()], [(2, 10)]),
    "khatri_rao": (sym.khatri_rao(a, b), (8, 3), [(2, 0), (4, 0)], [(2, 3), (4, 3)]),
}


@pytest.mark.parametrize("name", INFERENCE)
def test_shapes_and_dtypes_follow_from_the_output(name):
    symbol, output, before, after = INFERENCE[name]
    tied = sym.elemwise_add(symbol, sym.var("out", shape=output, dtype="float64"))
    assert tied.infer_shape_partial(**dict(zip("abc", before, strict=False)))[0][:-1] == after
    assert set(tied.infer_type()[0]) == {np.float64}


@pytest.mark.parametrize("F", [nd, sym])
def test_operators_have_flat_names_too(F):
    assert [name for name in F.linalg.__all__ if not hasattr(F, f"linalg_{name}")] == ["syevd"]


def test_long_sums_of_products_are_accurate():
    values = nd.full(5_000_000, 0.1)
    row, vector = values.reshape(1, 1, -1), values.as_np_ndarray()
    sums = nd.dot(values, values), nd.batch_dot(row, row, transpose_b=True), vector @ vector, mx.np.dot(vector, vector)
    for found in *sums, mx.np.linalg.norm(vector) ** 2:
        assert found.asnumpy().item() == pytest.approx(50_000, rel=2e-3)
