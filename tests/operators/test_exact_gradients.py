"""Gradients in every dtype: unused outputs, L2 normalisation and repeated indices. NumPy gives the expected values."""

import numpy as np
import pytest

import mxnet as mx
from mxnet import autograd, nd, sym
from tests.helpers import check, grad_of, leaf

TOLERANCE = {"float16": 2e-2, "float32": 1e-5, "float64": 1e-9}
every_float = pytest.mark.parametrize("dtype", TOLERANCE)


@every_float
def test_unused_parts_of_a_split_contribute_zeros(dtype):
    grad = grad_of(lambda x: x.split(3, axis=0)[1], np.ones((3, 2)), [[5, 7]], dtype)
    check(grad, [[0, 0], [5, 7], [0, 0]], dtype)
    executor = sym.var("x").split(2)[1].simple_bind(mx.cpu(), x=(2, 2), type_dict={"x": dtype})
    executor.forward(is_train=True)
    executor.backward(nd.array([[5], [7]], dtype=dtype))
    check(executor.grad_dict["x"], [[0, 5], [0, 7]], dtype)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_log_determinant_through_gelqf_with_q_unused(dtype):
    a = np.random.randn(3, 5)
    grad = grad_of(lambda x: nd.linalg.sumlogdiag(nd.linalg.gelqf(x)[1].square()), a, dtype=dtype)
    check(grad, 2 * np.linalg.solve(a @ a.T, a), dtype, 10 * TOLERANCE[dtype])


@every_float
@pytest.mark.parametrize(("mode", "axes"), [("instance", (1, 2, 3)), ("channel", 1), ("spatial", (2, 3))])
def test_l2_normalization(mode, axes, dtype):
    a, head = np.random.randn(2, 2, 5, 3, 7).astype(dtype).astype("float64")
    norm = np.sqrt((a * a).sum(axes, keepdims=True) + 2**-10)
    unit, x = a / norm, leaf(a, dtype)
    with autograd.record():
        y = nd.L2Normalization(x, mode=mode, eps=2**-10)
    y.backward(nd.array(head, dtype=dtype))
    check(y, unit, dtype, TOLERANCE[dtype])
    check(x.grad, (head - unit * (head * unit).sum(axes, keepdims=True)) / norm, dtype, TOLERANCE[dtype])


@pytest.mark.parametrize(("value", "want"), [(300, 1 / 64), (1e-4, 1 / 64), (0, 0)])
def test_half_precision_l2_normalization_neither_overflows_nor_underflows(value, want):
    check(nd.L2Normalization(nd.full((1, 4096), value, dtype="float16")), np.full((1, 4096), want), "float16", 1e-3)


def test_a_dtype_is_inferred_from_output_to_input():
    graph = sym.L2Normalization(sym.var("x")) + sym.var("y")
    assert graph.infer_type(y="float16")[:2] == ([np.float16] * 2, [np.float16])


@pytest.mark.parametrize("dtype", [*TOLERANCE, "int32", "int64"])
@pytest.mark.parametrize(("req", "times"), [("write", 1), ("add", 2)])
def test_gather_nd_sums_the_gradients_of_repeated_indices(req, times, dtype):
    index, head, want = np.random.randint(0, 3, (2, 4, 5)), np.random.randint(-9, 9, (4, 5, 2)), np.zeros((3, 3, 2))
    np.add.at(want, tuple(index), head * times)
    grad = grad_of(lambda x: nd.gather_nd(x, nd.array(index)), want, head, dtype, req, passes=2)
    check(grad, want, dtype, tol=0)


@pytest.mark.parametrize(
    ("dtype", "values"), [("int64", [2**60 + 1, -(2**59), 7]), ("float16", [1] * 8192), ("int8", [100, -90, 5])]
)
def test_accumulation_is_exact(dtype, values):
    data, index = nd.array(np.array(values), dtype=dtype), nd.zeros((1, len(values)), dtype="int32")
    assert nd._internal._backward_gather_nd(data, index, shape=(1,)).asscalar() == sum(values)


def test_gather_nd_has_a_second_derivative():
    x = leaf([1, 2, 3], "float64")
    with autograd.record():
        (slope,) = autograd.grad(nd.gather_nd(x, nd.array([[2, 0, 2]])) ** 3, [x], create_graph=True)
    slope.backward()
    check(x.grad, [6, 0, 36])


def test_scatter_nd_keeps_and_differentiates_the_last_of_repeated_indices():
    def scatter(x):
        return nd.scatter_nd(x, nd.array([[1, 0, 1]]), shape=(3,))

    check(scatter(nd.array([4, 5, 6])), [5, 6, 0])
    check(grad_of(scatter, [4, 5, 6], [10, 20, 30]), [0, 10, 20])


def test_gather_nd_refuses_an_index_out_of_range():
    with pytest.raises(IndexError):
        nd.gather_nd(nd.ones((2, 2)), nd.array([[0], [9]]))


def test_the_second_derivative_of_arcsinh_opposes_its_input():
    x = leaf([-2, 0.5], "float64")
    with autograd.record():
        (slope,) = autograd.grad(x.arcsinh(), [x], create_graph=True)
    slope.backward()
    check(x.grad, [2 / 5**1.5, -0.5 / 1.25**1.5])
