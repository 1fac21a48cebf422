"""Sparse kernels on arrays far too large to be made dense. A fallback would warn, and so fail."""

import numpy as np
import pytest

import mxnet as mx
from mxnet import autograd, nd, sym
from relight._core.ops import plan
from relight._core.types.errors import DenseFallback
from tests.helpers import check

HUGE = 2**40
KEPT = [1, 4, 5, HUGE - 1]  # Where the huge arrays have the rows or columns of their small twins.
FIRST = np.array([[0.5, 0, -0.25], [0, 0, 0], [0.75, 0.125, 0], [0, 0, -0.5]])
SECOND = np.array([[0, 0, 0], [0.25, 0, 0], [-0.5, 0, 0.625], [0, 0.375, 0.25]])
STYPES = pytest.mark.parametrize("stype", ["row_sparse", "csr"])


def small(values, stype):
    return nd.array(values.T if stype == "csr" else values)


def huge(values, stype):
    twin = small(values, stype).tostype(stype)
    places = np.take(KEPT, twin.indices.asnumpy())
    if stype == "csr":
        return nd.sparse.csr_matrix((twin.data, places, twin.indptr), shape=(3, HUGE))
    return nd.sparse.row_sparse_array((twin.data, places), shape=(HUGE, 3))


def shrunk(array):
    """Return the small twin of a huge array."""
    array.check_format()
    places = [KEPT.index(place) for place in array.indices.asnumpy()]
    if array.stype == "csr":
        return nd.sparse.csr_matrix((array.data, places, array.indptr), shape=(3, 4))
    return nd.sparse.row_sparse_array((array.data, places), shape=(4, array.shape[1]))


UNARY = """
    abs negative sign square relu expm1 log1p degrees radians ceil floor fix rint round trunc sin tan sinh tanh arcsin
    arctan arcsinh arctanh identity stop_gradient zeros_like
""".split()
ELEMENTWISE = {name: lambda F, a, b, name=name: getattr(F, name)(a) for name in UNARY} | {
    "scaled": lambda F, a, b: a * 3 / 2,
    "compared": lambda F, a, b: a > 0.25,
    "clip": lambda F, a, b: F.clip(a, -0.375, 0.625),
    "round_ste": lambda F, a, b: F.contrib.round_ste(a),
    "sign_ste": lambda F, a, b: F.contrib.sign_ste(a),
    "gradientmultiplier": lambda F, a, b: F.contrib.gradientmultiplier(a, scalar=-2),
    "add": lambda F, a, b: F.elemwise_add(a, b),
    "sub": lambda F, a, b: F.elemwise_sub(a, b),
    "mul": lambda F, a, b: F.elemwise_mul(a, b),
    "used twice": lambda F, a, b: F.elemwise_add(F.square(a), F.elemwise_mul(a, b)),
}


@STYPES
@pytest.mark.parametrize("hybridized", [False, True])
@pytest.mark.parametrize("name", ELEMENTWISE)
def test_elementwise_operators_and_their_gradients_touch_only_stored_values(name, hybridized, stype):
    function = ELEMENTWISE[name]

    def run(make):
        a, b = make(FIRST, stype), make(SECOND, stype)
        a.attach_grad(stype=a.stype)
        with autograd.record():
            if hybridized:
                graph = function(sym, sym.var("a"), sym.var("b"))
                out = nd.CachedOp(graph)(*[a, b][: len(graph.list_inputs())])
            else:
                out = function(nd, a, b)
        out.backward(make(FIRST + SECOND, stype))
        return out, a.grad

    for got, want in zip(run(huge), run(small), strict=True):
        assert got.stype == stype
        check(shrunk(got), want)


@STYPES
@pytest.mark.parametrize("name", ["sum", "mean", "norm"])
def test_reductions_over_the_huge_axis(name, stype):
    reduce, scale = getattr(nd, name), HUGE / 4 if name == "mean" else 1
    for axis in None, int(stype == "csr"):
        check(reduce(huge(FIRST, stype), axis=axis) * scale, reduce(small(FIRST, stype), axis=axis))


def test_rows_are_summed_squared_and_retained():
    a, b = huge(FIRST, "row_sparse"), huge(SECOND, "row_sparse")
    a.attach_grad(stype="row_sparse")
    check(shrunk(nd.add_n(a, b, a)), 2 * FIRST + SECOND)
    check(shrunk(nd._internal._square_sum(a, axis=1, keepdims=True)), np.square(FIRST).sum(1, keepdims=True))
    with autograd.record():
        total = nd._internal._square_sum(nd.sparse.retain(a, nd.array(KEPT[1:], dtype="int64")), axis=0)
    total.backward()
    check(total, np.square(FIRST[1:]).sum(0))
    check(shrunk(a.grad), 2 * FIRST * [[0], [1], [1], [1]])


def test_summed_squares_give_a_gradient_to_the_rows_that_are_read():
    table = huge(FIRST, "row_sparse")
    table.attach_grad(stype="row_sparse")
    with autograd.record():
        out = nd.dot(huge(SECOND[:, [1, 1, 2]], "csr"), nd._internal._square_sum(table, axis=1, keepdims=True))
    out.backward()
    assert table.grad.indices.asnumpy().tolist() == KEPT[2:]
    check(shrunk(table.grad), 2 * FIRST * SECOND[:, [1, 1, 2]].sum(1, keepdims=True))


def test_csr_rows_are_sliced_taken_joined_and_scaled():
    a, b = huge(FIRST, "csr"), huge(SECOND, "csr")
    check(shrunk(nd.slice(nd.concat(a, b, dim=0), begin=(1,), end=(4,))), np.vstack([FIRST.T[1:], SECOND.T[:1]]))
    check(shrunk(nd.take(a, nd.array([2, 0, 2]))), FIRST.T[[2, 0, 2]])
    check(shrunk(nd.broadcast_mul(a, nd.array([[1], [2], [3]]))), (FIRST * [1, 2, 3]).T)
    check(nd.slice(a, begin=(0, HUGE - 1), end=(3, HUGE)), FIRST[3:].T)
    check(nd.contrib.getnnz(a, axis=1), [2, 1, 2])


@pytest.mark.parametrize(
    ("name", "states"),
    [("sgd_update", 0), ("sgd_mom_update", 1), ("adam_update", 2), ("ftrl_update", 2), ("adagrad_update", 1)],
)
def test_a_lazy_step_changes_only_the_rows_of_its_gradient(name, states):
    def step(weight, grad, zeros):
        settings = {} if name == "adagrad_update" else {"wd": 0.5}
        getattr(nd.sparse, name)(weight, grad, *[zeros(weight) for _ in range(states)], lr=0.25, out=weight, **settings)
        return weight

    want = step(nd.array(FIRST), nd.array(SECOND), nd.zeros_like).asnumpy()
    want[0] = FIRST[0]
    check(shrunk(step(huge(FIRST, "row_sparse"), huge(SECOND, "row_sparse"), nd.zeros_like)), want)


@STYPES
def test_a_scattered_scalar_reaches_only_what_is_stored(stype):
    a = huge(FIRST, stype)
    for function, shift in (nd._internal._scatter_plus_scalar, 2), (nd._internal._scatter_minus_scalar, -2):
        out = function(a, scalar=2)
        check(out.indices, a.indices)
        check(out.data, a.data + shift)


def test_a_fallback_warns_once():
    plan._warn_of_fallback.cache_clear()
    with pytest.warns(DenseFallback, match=r"exp has no kernel for inputs stored as \(csr\)") as caught:
        results = [nd.exp(nd.array(values).tostype("csr")) for values in (FIRST, FIRST, FIRST.T)]
    assert len(caught) == 1
    assert results[0].stype == "default"
    check(results[0], np.exp(FIRST))


# These are MXNet's answers. Each letter is a storage type: default, row_sparse or csr.
@pytest.mark.parametrize(
    ("function", "inputs", "output", "gradients"),
    [
        (sym.relu, "r", "r", "r"),
        (sym.sqrt, "c", "c", "d"),
        (sym.exp, "r", "d", "d"),
        (sym.sign, "c", "c", "c"),
        (sym.stop_gradient, "r", "r", "r"),
        (lambda a: a + 0, "c", "c", "c"),
        (lambda a: a + 1, "c", "d", "d"),
        (lambda a: sym.cast_storage(a, stype="row_sparse"), "d", "r", "r"),
        (lambda a: sym._internal._square_sum(a, axis=0), "r", "d", "r"),
        (sym.elemwise_add, "rr", "r", "rr"),
        (sym.elemwise_add, "dc", "d", "dd"),
        (sym.elemwise_mul, "dd", "d", "dd"),
        (sym.dot, "cd", "d", "dr"),
        (sym.dot, "cr", "d", "dr"),
    ],
)
def test_storage_is_inferred_forwards_and_backwards(function, inputs, output, gradients):
    stypes = {"d": "default", "r": "row_sparse", "c": "csr"}
    variables = [sym.var(f"in{at}", shape=(4, 4), stype=stypes[letter]) for at, letter in enumerate(inputs)]
    executor = function(*variables).simple_bind(mx.cpu())
    assert executor.outputs[0].stype == stypes[output]
    assert [grad.stype for grad in executor.grad_arrays] == [stypes[letter] for letter in gradients]


@STYPES
def test_a_sparse_mask_leaves_the_gradient_of_a_dense_weight_dense(stype):
    # A row_sparse gradient would make the optimizer lazy, and so change what is learnt.
    masked = sym.elemwise_mul(sym.var("weight"), sym.var("mask", stype=stype))
    assert masked.simple_bind(mx.cpu(), weight=(4, 4)).grad_dict["weight"].stype == "default"
