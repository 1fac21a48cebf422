"""`dot` and `Embedding` with sparse operands. A fallback to dense would warn, and so fail."""

import numpy as np
import pytest

import mxnet as mx
from mxnet import autograd, nd, sym
from tests.helpers import check, leaf

HUGE = 2**40  # No dense array has this many rows.


def holey(*shape):
    values = np.random.randint(1, 5, shape) * (np.random.rand(*shape) < 0.6)
    values[1] = 0
    return values


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int64"])
@pytest.mark.parametrize("forced", [None, "default", "csr", "row_sparse"])
@pytest.mark.parametrize("empty", [None, 0, 1])
@pytest.mark.parametrize(
    ("stypes", "transpose_a", "transpose_b", "natural"),
    [
        (("csr", "default"), False, False, "default"),
        (("csr", "default"), True, False, "row_sparse"),
        (("csr", "row_sparse"), False, False, "default"),
        (("csr", "row_sparse"), True, False, "row_sparse"),
        (("default", "csr"), False, False, "csr"),
        (("default", "csr"), False, True, "csr"),
        (("default", "default"), True, True, "default"),
    ],
)
def test_dot(stypes, transpose_a, transpose_b, natural, empty, forced, dtype):
    a, b = holey(4, 6) * (empty != 0), holey(6, 3) * (empty != 1)
    operands = a.T if transpose_a else a, b.T if transpose_b else b
    lhs, rhs = (nd.cast_storage(nd.array(x, dtype=dtype), stype) for x, stype in zip(operands, stypes, strict=True))
    product = nd.dot(lhs, rhs, transpose_a=transpose_a, transpose_b=transpose_b, forward_stype=forced)
    assert product.stype == (forced or natural)
    check(product, a @ b, dtype)


@pytest.mark.parametrize("shape", [(6,), (6, 2, 3)])
def test_a_matrix_times_any_number_of_axes(shape):
    a, b = holey(6, 6), np.random.randn(*shape)
    matrix = nd.cast_storage(nd.array(a), "csr")
    check(nd.dot(matrix, nd.array(b)), np.tensordot(a, b, 1), tol=1e-4)
    check(nd.dot(matrix, nd.array(b), transpose_a=True), np.tensordot(a.T, b, 1), tol=1e-4)


@pytest.mark.parametrize("hybridized", [False, True])
def test_the_gradient_of_a_huge_sparse_weight_holds_only_the_rows_that_were_used(hybridized):
    data = nd.sparse.csr_matrix(([2, 3, 5], [7, HUGE - 1, 7], [0, 2, 3]), shape=(2, HUGE))
    weight = nd.sparse.row_sparse_array(([[10], [100]], [3, 7]), shape=(HUGE, 1))
    weight.attach_grad("add", stype="row_sparse")
    product = nd.CachedOp(sym.dot(sym.var("data"), sym.var("weight"))) if hybridized else nd.dot
    for _ in range(2):
        with autograd.record():
            y = product(data, weight)
        y.backward(nd.array([[1], [10]]))
    check(y, [[200], [500]])
    assert weight.grad.indices.asnumpy().tolist() == [7, HUGE - 1]
    check(weight.grad.data, [[104], [6]])


@pytest.mark.parametrize("transpose_b", [False, True])
def test_the_gradient_of_a_dense_matrix_times_a_sparse_one(transpose_b):
    b, head, x = holey(3, 3), np.random.randn(2, 3), leaf(holey(2, 3))
    with autograd.record():
        y = nd.dot(x, nd.cast_storage(nd.array(b), "csr"), transpose_b=transpose_b)
    y.backward(nd.array(head))
    check(x.grad, head @ (b if transpose_b else b.T), tol=1e-4)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_an_embedding_of_a_huge_sparse_table(dtype):
    weight = nd.sparse.row_sparse_array(([[1, 2]], [5]), shape=(HUGE, 2), dtype=dtype)
    weight.attach_grad(stype="row_sparse")
    tokens = nd.array([9, *[5] * 3000], dtype="int64")
    with autograd.record():
        found = nd.Embedding(tokens, weight, input_dim=HUGE, output_dim=2, sparse_grad=True)
    found.backward()
    check(found[:2], [[0, 0], [1, 2]], dtype)
    check(weight.grad.indices, [5, 9])
    check(weight.grad.data, [[3000, 3000], [1, 1]], dtype)


def test_a_product_that_cannot_have_the_storage_type_is_refused():
    with pytest.raises(mx.MXNetError, match="cannot have csr storage"):
        nd.dot(nd.ones(3), nd.ones(3), forward_stype="csr")
