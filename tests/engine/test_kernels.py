"""Each faster kernel against its plain twin, on every instruction set that this processor has."""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from mxnet import autograd, nd, sym
from relight._core import plan
from relight._core.modes import switched
from relight._kernels import native, products
from tests.helpers import check, leaf, random_array

SOURCES = sorted((Path(__file__).parents[2] / "native").glob("*.cc"))
BUILT = dict(native.runnable())


@pytest.fixture(scope="module", params=[*BUILT, "16 lanes"])
def built_library(request, tmp_path_factory):
    if request.param in BUILT:
        return native.load(BUILT[request.param])
    # AVX-512's tiling, compiled to instructions that any processor has.
    compiler = shutil.which(os.environ.get("CXX", "c++"))
    if not (compiler and BUILT):
        pytest.skip("there is no C++ compiler")
    path = tmp_path_factory.mktemp("native") / "wide.so"
    flags = ["-std=c++17", "-O1", "-shared", "-fPIC", "-Wno-psabi", "-DRELIGHT_LANES=16"]
    subprocess.run([compiler, *flags, *SOURCES, "-o", path], check=True)
    return native.load(path)


@pytest.fixture
def library(built_library, monkeypatch):
    monkeypatch.setattr(native, "library", lambda: built_library)
    plan._small_plan.cache_clear()  # Plans remember what a library could do.
    yield
    plan._small_plan.cache_clear()


def plainly(function, *args):
    with switched(tuned=False):
        return function(*args)


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    batch=st.integers(1, 3),
    sizes=pairs(1, 23),
    grouping=st.one_of(
        st.tuples(st.just(1), st.integers(1, 70), st.integers(1, 140)),
        st.tuples(st.integers(2, 3), st.integers(1, 9), st.integers(1, 70)),
        st.tuples(st.integers(1, 270), st.just(1), st.just(1)),
    ),
    window=st.fixed_dictionaries(
        {"kernel": pairs(1, 4), "stride": pairs(1, 3), "pad": pairs(0, 3), "dilate": pairs(1, 2)}
    ),
    residual=st.booleans(),
    activation=st.sampled_from([sym.identity, sym.relu, sym.LeakyReLU, lambda x: x.clip(-1, 2)]),
    input_order=st.sampled_from([(0, 1, 2, 3), (0, 3, 1, 2), (2, 1, 3, 0)]),
)
def test_convolution(library, batch, sizes, grouping, window, residual, activation, input_order):
    groups, channels, filters = grouping[0], grouping[0] * grouping[1], grouping[0] * grouping[2]
    axes = zip(sizes, window["pad"], window["kernel"], window["dilate"], strict=True)
    assume(all(size + 2 * pad > dilate * (kernel - 1) for size, pad, kernel, dilate in axes))
    data = sym.var("x").transpose(input_order)  # Inside the graph this is a view, with other strides.
    layer = sym.Convolution(data, num_filter=filters, num_group=groups, **window)
    graph = activation(layer + sym.var("other").exp() if residual else layer)
    stored = tuple(np.array([batch, channels, *sizes])[np.argsort(input_order)].tolist())
    arrays = [random_array(*shape) for shape in graph.infer_shape(x=stored)[0]]
    check(nd.CachedOp(graph)(*arrays), plainly(nd.CachedOp(graph), *arrays), tol=1e-3)


@pytest.mark.parametrize("groups", [1, 8])
@pytest.mark.parametrize("activation", [sym.relu, lambda x: x.clip(0, 6), sym.LeakyReLU])
def test_a_fused_activation_lets_nan_through(library, groups, activation):
    graph = activation(sym.Convolution(sym.var("x"), kernel=(1, 1), num_filter=8, num_group=groups, no_bias=True))
    output = nd.CachedOp(graph)(nd.full((1, 8, 2, 2), np.nan), nd.ones((8, 8 // groups, 1, 1)))
    assert np.isnan(output.asnumpy()).all()


@pytest.mark.parametrize("momentum", [None, 0.9])
@pytest.mark.parametrize("clip", [-1, 0.5])
@pytest.mark.parametrize("in_place", [False, True])
def test_sgd(library, momentum, clip, in_place):
    sizes, stride = [1, 7, 16, 40_000, 3, 16_384, 33], 2 if momentum is None else 3
    start = [random_array(size) for size in sizes for _ in range(stride)]
    start[1][:] = np.nan
    attrs = {"lrs": np.random.rand(len(sizes)), "wds": np.random.rand(len(sizes)), "num_weights": len(sizes)}

    def step():
        arrays = [array.copy() for array in start]
        update = nd.multi_sgd_update if momentum is None else nd.multi_sgd_mom_update
        more = {} if momentum is None else {"momentum": momentum}
        out = arrays[::stride] if in_place else None
        return [*update(*arrays, rescale_grad=0.7, clip_gradient=clip, out=out, **attrs, **more), *arrays]

    for tuned, plain in zip(step(), plainly(step), strict=True):
        check(tuned, plain, tol=2e-5)


def with_threads(count, function):
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        return function()
    finally:
        torch.set_num_threads(before)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("index_dtype", ["int32", "int64", "float32"])
@pytest.mark.parametrize(
    ("count", "shape"), [(1, (1, 1)), (300_000, (50, 1)), (7, (900, 3)), (3000, (41, 17)), (2000, (300, 251))]
)
def test_scatter_add_is_the_same_with_any_number_of_threads(library, count, shape, dtype, index_dtype):
    terms = random_array(count, shape[1], dtype=dtype)
    rows = nd.array(np.random.randint(-shape[0], shape[0], (1, count)), dtype=index_dtype)

    def scatter():
        return nd._internal._backward_gather_nd(terms, rows, shape=shape).asnumpy()

    first, *others = (with_threads(threads, scatter) for threads in (1, 2, 5))
    assert all(first.tobytes() == other.tobytes() for other in others)
    check(first, plainly(scatter), dtype, tol=5e-3)


@pytest.mark.parametrize("width", [1, 20])
@pytest.mark.parametrize("bad", [3, -4, 2**40])
def test_scatter_add_checks_its_indices(library, width, bad):
    with pytest.raises(IndexError, match=f"index {bad} is out of bounds"):
        nd._internal._backward_gather_nd(nd.ones((2, width)), nd.array([[0, bad]], dtype="int64"), shape=(3, width))


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("mode", ["instance", "channel", "spatial"])
@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 5, 7), (2, 33, 8, 8), (3, 9, 2100)])
def test_l2_normalization(library, shape, mode, dtype):
    values, head = np.random.randn(*shape) * 300, np.random.randn(*shape) * 300

    def run():
        x = leaf(values, dtype)
        with autograd.record():
            y = nd.L2Normalization(x, mode=mode)
        y.backward(nd.array(head, dtype=dtype))
        return y, x.grad

    for tuned, plain in zip(run(), plainly(run), strict=True):
        check(tuned, plain, dtype, tol=3e-3 if dtype == "float16" else 1e-4)


@pytest.mark.parametrize("transpose", [False, True])
@pytest.mark.parametrize(
    ("shape", "density", "width"), [((1, 1), 1, 1), ((40, 900), 0.001, 5), ((300, 200), 0.1, 37), ((50, 60), 0.5, 200)]
)
def test_csr_products(library, shape, density, width, transpose):
    dense = np.random.randn(*shape) * (np.random.rand(*shape) < density)
    matrix, table = nd.cast_storage(nd.array(dense), "csr"), random_array(shape[not transpose], width)

    def product():
        return nd.dot(matrix, table, transpose_a=transpose)

    expected = (dense.T if transpose else dense) @ table.asnumpy()
    for result in with_threads(3, product), plainly(product):
        assert result.stype == ("row_sparse" if transpose else "default")
        check(result, expected, tol=1e-4)


def all_products():
    yield lambda a, b: nd.FullyConnected(a, b.T, b[0], num_hidden=288), (256, 320), (320, 288)
    yield lambda a, b: nd.FullyConnected(a, b, num_hidden=288, no_bias=True, flatten=False), (4, 64, 320), (288, 320)
    yield nd.dot, (4, 64, 320), (320, 288)
    yield lambda a, b: nd.dot(a, b, transpose_a=True), (320, 256), (320, 288)
    yield lambda a, b: nd.dot(a, b, transpose_b=True), (256, 320), (288, 320)
    yield lambda a, b: nd.dot(a, b, transpose_a=True, transpose_b=True), (320, 256), (288, 320)


@pytest.mark.skipif(products._onednn_linear() is None, reason="this PyTorch has no oneDNN")
@pytest.mark.parametrize(("product", "first", "second"), list(all_products()))
def test_large_products_and_their_gradients_run_on_onednn(product, first, second, monkeypatch):
    calls, linear = [], products._linear
    monkeypatch.setattr(products, "_linear", lambda *operands: calls.append(1) or linear(*operands))
    values = np.random.randn(*first), np.random.randn(*second)

    def run():
        a, b = map(leaf, values)
        with autograd.record():
            y = product(a, b)
        y.backward(y.sin())
        return y, a.grad, b.grad

    for tuned, plain in zip(run(), plainly(run), strict=True):
        check(tuned, plain, tol=3e-2)
    assert len(calls) == 3
