"""Which rows a gradient stores, and so which a lazy optimizer updates. This file passes on MXNet 1.9.1 too."""

import numpy as np
import pytest

import mxnet as mx
from mxnet import autograd, nd, sym

FEATURES = np.array([[1, 2, 0, 0, 0, 0], [0, 3, 0, 0, 4, 0]], "float32")
USED, ALL = [0, 1, 4], [0, 1, 2, 3, 4, 5]
FULL = np.linspace(0.1, 0.9, 12, dtype="float32").reshape(6, 2)
PARTIAL = FULL * [[1], [1], [1], [0], [0], [0]]


def square_sum(F, table):
    return F._internal._square_sum(table, axis=1, keepdims=True)


# A function of a table, whose result is read through FEATURES; the table and its storage; the rows of its gradient
# in a row_sparse buffer; and whether an executor allocates one.
CASES = {
    "summed squares": (square_sum, FULL, "row_sparse", USED, True),
    "scaled squares": (lambda F, x: 0.5 * square_sum(F, x * 2), FULL, "row_sparse", USED, True),
    "zeros stay stored": (lambda F, x: x * 0, FULL, "row_sparse", USED, True),
    "sum": (lambda F, x: F.add_n(x, -x, x), FULL, "default", USED, True),
    "square of every row": (lambda F, x: F.square(x), FULL, "row_sparse", ALL, True),
    "square": (lambda F, x: F.square(x), PARTIAL, "row_sparse", [0, 1, 2, 4], True),
    "abs": (lambda F, x: F.abs(x), PARTIAL, "row_sparse", [0, 1, 2, 4], True),
    "relu": (lambda F, x: F.relu(x), PARTIAL, "row_sparse", [0, 1, 2, 4], True),
    "cos": (lambda F, x: F.cos(x), PARTIAL, "row_sparse", [0, 1, 2, 4], True),
    "cosh": (lambda F, x: F.cosh(x), PARTIAL, "row_sparse", [0, 1, 2, 4], True),
    "exp": (lambda F, x: F.exp(x), PARTIAL, "default", USED, True),
    "flatten": (lambda F, x: F.flatten(x), PARTIAL, "default", USED, True),
    "square of a dense table": (lambda F, x: F.square(x), PARTIAL, "default", [0, 1], False),
    "tanh": (lambda F, x: F.tanh(x), FULL, "row_sparse", USED, False),
    "tanh of a multiple": (lambda F, x: F.tanh(x * 2), FULL, "row_sparse", USED, False),
    "clip": (lambda F, x: F.clip(x, -0.5, 0.5), FULL, "row_sparse", [0, 1], False),
    "product": (lambda F, x: F.elemwise_mul(x, x), PARTIAL, "row_sparse", [0, 1], False),
    "broadcast sum": (lambda F, x: F.broadcast_add(x, F.ones((1, 2))), FULL, "default", USED, False),
    "cast": (lambda F, x: F.cast(F.cast(x, "float64"), "float32"), FULL, "default", USED, False),
}
pytestmark = pytest.mark.filterwarnings("ignore:.*has no kernel for inputs stored as")


def on_the_tape(function, table, stype):
    table.attach_grad(stype=stype)
    with autograd.record():
        out = nd.dot(nd.array(FEATURES).tostype("csr"), function(nd, table))
    out.backward()
    return table.grad


@pytest.mark.parametrize("name", CASES)
def test_the_tape_stores_mxnets_rows(name):
    function, values, stype, rows, _ = CASES[name]
    gradient = on_the_tape(function, nd.array(values).tostype(stype), "row_sparse")
    assert gradient.indices.asnumpy().tolist() == rows


@pytest.mark.parametrize("name", CASES)
def test_an_executor_stores_mxnets_rows(name):
    function, values, stype, rows, is_sparse = CASES[name]
    graph = sym.dot(sym.var("data", stype="csr"), function(sym, sym.var("table", stype=stype)))
    executor = graph.simple_bind(mx.cpu(), {"data": "null", "table": "write"}, data=(2, 6), table=(6, 2))
    (out,) = executor.forward(True, data=nd.array(FEATURES).tostype("csr"), table=nd.array(values).tostype(stype))
    executor.backward(nd.ones(out.shape))
    gradient = executor.grad_dict["table"]
    assert gradient.stype == ("row_sparse" if is_sparse else "default")
    assert not is_sparse or gradient.indices.asnumpy().tolist() == rows
    if "squares" in name:
        expected = 2 * values * FEATURES.sum(0)[:, None] * (2 if "scaled" in name else 1)
    else:
        expected = on_the_tape(function, nd.array(values), "default").asnumpy()
    np.testing.assert_allclose(gradient.asnumpy(), expected, rtol=1e-5, atol=1e-6)


def test_an_executor_stores_a_head_gradient_as_its_output_is_stored():
    executor = sym.square(sym.var("table", stype="row_sparse")).simple_bind(mx.cpu(), table=(6, 2))
    executor.forward(True, table=nd.array(PARTIAL).tostype("row_sparse"))
    executor.backward(nd.ones((6, 2)))
    assert executor.grad_dict["table"].indices.asnumpy().tolist() == ALL
