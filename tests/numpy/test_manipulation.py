"""The functions of `mx.np` that rearrange and multiply, and `np.linalg`, against NumPy."""

import json

import numpy as onp
import pytest

import mxnet as mx
from mxnet import autograd, np
from tests.helpers import assert_identical
from tests.numpy.test_mathematics import VALUES, check


def gram(F, a):
    return F.dot(a, a.T)


CALLS = {
    "reshape": lambda F, a, b: [F.reshape(a, (3, -1)), F.ravel(a), F.squeeze(F.expand_dims(b, 1))],
    "atleast": lambda F, a, b: [F.atleast_1d(b), F.atleast_2d(b), *F.atleast_3d(a, b)],
    "axes": lambda F, a, b: [F.transpose(a), F.swapaxes(a, 0, 1), F.moveaxis(a, 0, -1), F.rot90(a)],
    "flip": lambda F, a, b: [F.flip(a), F.flipud(a), F.fliplr(a), F.roll(a, (1, 2), (0, 1))],
    "repeat": lambda F, a, b: [F.broadcast_to(b, (2, 3)), F.tile(b, 2), F.repeat(a, 2, 0), F.resize(a, (4, 4))],
    "diagonals": lambda F, a, b: [F.diag(b), F.diag(a, 5), F.diagflat(a), F.diagonal(a, 1), F.trace(a), F.tril(a)],
    "join": lambda F, a, b: [F.concatenate([a, a], 1), F.append(a, b), F.stack([b, b], 1), F.vstack([a, b])],
    "stack": lambda F, a, b: [F.hstack([b, b]), F.dstack([a, a]), F.column_stack([a.T, b])],
    "split": lambda F, a, b: [*F.split(b, [1]), *F.array_split(b, 2), *F.vsplit(a, 1), *F.hsplit(a, [2, 9])],
    "edit": lambda F, a, b: [F.insert(a, 1, b, 0), F.insert(b, slice(2), 7), F.delete(a, slice(1, None), 1)],
    "pad": lambda F, a, b: [F.pad(a, 1, constant_values=2), F.pad(a, ((0, 1), (4, 2)), "reflect")],
    "products": lambda F, a, b: [F.dot(a, b), F.matmul(a.T, a), F.inner(a, a), F.outer(a, b), F.vdot(a, a)],
    "contractions": lambda F, a, b: [F.tensordot(a, a, (0, 0)), F.einsum("ij, j -> ji", a, b)],
    "vector norms": lambda F, a, b: [F.linalg.norm(a, order, 1) for order in (None, 0, 1, 3, onp.inf, -onp.inf)],
    "matrix norms": lambda F, a, b: [
        F.linalg.norm(a, order, axes) for order in (None, 1, -1, 2, onp.inf, "fro", "nuc") for axes in (None, (1, 0))
    ],
    "inverses": lambda F, a, b: [F.linalg.inv(gram(F, a)), F.linalg.pinv(a), F.linalg.solve(gram(F, a), a)],
    "determinants": lambda F, a, b: [F.linalg.det(gram(F, a)), *F.linalg.slogdet(gram(F, a))],
    "factors": lambda F, a, b: [F.linalg.cholesky(gram(F, a)), F.linalg.eigvalsh(gram(F, a)), F.linalg.svd(a)[1]],
}


@pytest.mark.parametrize("name", CALLS)
def test_agrees_with_numpy(name):
    check(CALLS[name], "ab")


def test_functions_that_need_shapes():
    a, b = (np.array(VALUES[name]) for name in "ab")
    for call in (
        lambda F, a, b: F.meshgrid(a[0, :2], b, b[:1]),
        lambda F, a, b: F.meshgrid(a[0, :2], b, sparse=True, indexing="ij"),
        lambda F, a, b: F.broadcast_arrays(a, b),
        lambda F, a, b: [F.take(a, [5, 0]), F.take(a, [-1, 4], 1, mode="wrap")],
        lambda F, a, b: F.split(b, [-1, 7]),
    ):
        for got, want in zip(call(np, a, b), call(onp, VALUES["a"], VALUES["b"]), strict=True):
            assert_identical(got.asnumpy(), want)


def test_graphs_use_mxnets_names():
    x = mx.sym.var("x").as_np_ndarray()
    nodes = json.loads(np.linalg.cholesky(np.stack([np.concatenate([x, x.T], None)])).tojson())["nodes"][1:]
    assert [node["op"] for node in nodes] == ["_np_transpose", "_npi_concatenate", "_npi_stack", "_npi_cholesky"]
    assert nodes[1]["attrs"] == {"axis": "None", "num_args": "2"}


@pytest.mark.parametrize(("name", "shapes"), [("dot", [(2, 40, 30), (30, 50)]), ("matmul", [(2, 40, 30), (2, 30, 50)])])
def test_large_products(name, shapes):
    given = [onp.random.RandomState(0).rand(*shape) for shape in shapes]
    onp.testing.assert_allclose(getattr(np, name)(*map(np.array, given)).asnumpy(), getattr(onp, name)(*given), 1e-5)


def test_eigenvalues_of_a_matrix_of_low_rank():
    picks = onp.arange(17) % 2
    a = np.array(onp.array([[1, 2], [0, 3]])[picks][:, picks])
    values, vectors = np.linalg.eig(a)
    onp.testing.assert_allclose(onp.sort(values.asnumpy()), [0] * 15 + [9, 24], atol=1e-5)
    onp.testing.assert_allclose((a @ vectors).asnumpy(), (vectors * values).asnumpy(), atol=1e-4)


def test_factors_rebuild_their_matrix():
    a = np.array([[3, 1, -0.5], [0.25, -2, 1], [1, 0.5, 9]])
    u, s, v = np.linalg.svd(a[:2])
    onp.testing.assert_allclose((u * s @ v).asnumpy(), a[:2].asnumpy(), atol=1e-5)
    values, vectors = np.linalg.eig(a)
    onp.testing.assert_allclose((a @ vectors).asnumpy(), (vectors * values).asnumpy(), atol=1e-5)


@pytest.mark.parametrize(
    "trace_of_square",
    [
        lambda a: (np.linalg.eigvalsh(a) ** 2).sum(),
        lambda a: (np.linalg.svd(a)[1] ** 2).sum(),
        lambda a: (((found := np.linalg.eigh(a))[1] * found[0] @ found[1].T) * a).sum(),
    ],
)
@pytest.mark.parametrize("values", [[[4, 1], [1, 3]], [[2, 0], [0, 2]]], ids=["distinct", "repeated"])
def test_spectral_gradients(trace_of_square, values):
    a = np.array(values)
    a.attach_grad()
    with autograd.record():
        trace_of_square(a).backward()
    onp.testing.assert_allclose(a.grad.asnumpy(), 2 * a.asnumpy(), atol=1e-4)


def test_resize_has_a_gradient_in_a_graph():
    x = mx.sym.var("x").as_np_ndarray()
    grad = mx.nd.zeros(3)
    executor = mx.sym.np.resize(x, (2, 2)).as_nd_ndarray().bind(mx.cpu(), [mx.nd.ones(3)], [grad])
    executor.forward(is_train=True)
    executor.backward(mx.nd.array([[1, 2], [3, 4]]))
    assert grad.asnumpy().tolist() == [5, 2, 3]


@pytest.mark.parametrize(
    ("call", "says"),
    [
        (lambda a: np.split(a, 2), "equal parts"),
        (lambda a: np.array_split(a, 0), "must be positive"),
        (lambda a: np.stack([]), "at least one"),
        (lambda a: np.pad(a, 1, "wrap"), "mode must be one of"),
        (lambda a: np.pad(a, 1, "reflect", reflect_type="odd"), "supports only"),
    ],
)
def test_bad_calls(call, says):
    with pytest.raises(ValueError, match=says):
        call(np.ones(3))
