"""Each faster kernel against its plain twin, on every instruction set that this processor has."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mxnet import autograd, nd, optimizer
from relight._kernels.aten import onednn
from relight._kernels.native import abi
from tests.engine.twins import SHARED_LIBRARY
from tests.helpers import check, leaf, plainly, random_array, with_threads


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


class AdamOneByOne(optimizer.Adam):
    def update(self, index, weight, grad, state):
        assert isinstance(index, int)
        super().update(index, weight, grad, state)


@settings(max_examples=15, suppress_health_check=SHARED_LIBRARY)
@given(
    sizes=st.lists(st.one_of(st.integers(1, 40), st.integers(16_000, 40_000)), min_size=1, max_size=6),
    clip=st.sampled_from([None, 0.5]),
    beta1=st.sampled_from([0, 0.9]),
    threads=st.integers(1, 3),
)
def test_adam(library, sizes, clip, beta1, threads):
    start = [random_array(size) for size in sizes] + [random_array(3, dtype="float64"), random_array(4, 2)]
    steps = [[random_array(*each.shape, dtype=each.dtype) for each in start] for _ in range(3)]
    steps[2][0][0], steps[1][-1] = np.nan, steps[1][-1].tostype("row_sparse")

    def train(kind):
        adam = kind(0.1, beta1, 0.99, 0.01, wd=0.1, rescale_grad=0.7, clip_gradient=clip)
        adam.set_lr_mult({1: 0.5})
        updater, weights = optimizer.get_updater(adam), [each.copy() for each in start]
        for skipped, grads in zip([1, 0, 0], steps, strict=True):  # The first weight falls a step behind.
            updater([*range(skipped, len(start))], grads[skipped:], weights[skipped:])
        return [each for at, weight in enumerate(weights) for each in (weight, *updater.states[at])]

    expected = plainly(train, AdamOneByOne)
    for found in (
        with_threads(threads, lambda: train(optimizer.Adam)),
        train(AdamOneByOne),
        plainly(train, optimizer.Adam),
    ):
        for each, plain in zip(found, expected, strict=True):
            check(each, plain, tol=5e-5)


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


def test_with_native_kernels_large_products_do_not_run_on_onednn(library, monkeypatch):
    monkeypatch.setattr(onednn, "_linear", None)
    check(nd.dot(nd.ones((256, 256)), nd.ones((256, 256))), np.full((256, 256), 256))


@pytest.mark.skipif(onednn._onednn_linear() is None, reason="this PyTorch has no oneDNN")
@pytest.mark.parametrize(("product", "first", "second"), list(all_products()))
def test_without_native_kernels_large_products_run_on_onednn(product, first, second, monkeypatch, fresh_plans):
    monkeypatch.setattr(abi, "library", lambda: None)
    calls, linear = [], onednn._linear
    monkeypatch.setattr(onednn, "_linear", lambda *operands: calls.append(1) or linear(*operands))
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


def test_results_that_are_written_past_the_caches(library):
    data, rows = random_array(33, 64, 1024), nd.array(np.random.randint(0, 70_000, (1, 500)), dtype="int32")

    def run():
        scattered = nd._internal._backward_gather_nd(data[0].reshape(-1, 32)[:500], rows, shape=(70_000, 32))
        return [scattered, *(nd.L2Normalization(data, mode=mode) for mode in ("instance", "channel"))]

    for tuned, plain in zip(with_threads(2, run), plainly(run), strict=True):
        check(tuned, plain, tol=1e-4)
