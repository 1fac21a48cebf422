"""The faster kernels of softmax, searches, sorts, masks, draws and linear algebra, against their plain twins."""

import itertools

import numpy as np
import pytest

import mxnet as mx
from mxnet import autograd, nd
from tests.engine.twins import check_gradients
from tests.helpers import check, leaf, plainly, random_array, with_threads

ODD = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0]
COLUMNS = [((700, 2), -1), ((3, 130, 13), 2), ((2, 21, 1100), 1), ((40, 30, 17), -2), ((300, 150), 0)]


def with_ties(shape, dtype="float32", odd=0.01):
    """Few distinct numbers, some of which are infinite, NaN or zeros of either sign."""
    values = np.random.randint(-20, 20, shape).astype(dtype)
    where = np.random.rand(*shape) < odd
    extremes = ODD if values.dtype.kind == "f" else [np.iinfo(dtype).min, np.iinfo(dtype).max]
    values[where] = np.random.choice(extremes, where.sum())
    return nd.array(values, dtype=dtype)


def check_same_bits(function):
    found, expected = with_threads(3, function), plainly(function)
    for each, plain in zip(found, expected, strict=True):
        assert (each.shape, each.dtype) == (plain.shape, plain.dtype)
        assert each.asnumpy().tobytes() == plain.asnumpy().tobytes()


@pytest.mark.parametrize("name", ["softmax", "log_softmax", "softmin"])
@pytest.mark.parametrize(("shape", "axis"), COLUMNS)
def test_softmax_along_a_short_or_an_outer_axis(library, name, shape, axis):
    check_gradients(lambda F, x: getattr(F, name)(x, axis=axis, temperature=0.7), [shape], tol=1e-5)
    x = with_ties(shape, odd=0.002)
    check(with_threads(3, lambda: getattr(nd, name)(x, axis=axis)), plainly(lambda: getattr(nd, name)(x, axis=axis)))


def test_other_spellings_of_softmax(library):
    x, label = random_array(20, 9, 8, 14), nd.zeros((20, 9, 8, 14))
    for function in (
        lambda: nd.SoftmaxActivation(x),
        lambda: nd.softmax_cross_entropy(x.reshape((-1, 14)), nd.arange(1440) % 14),
        lambda: nd.SoftmaxActivation(x, mode="channel"),
        lambda: nd.SoftmaxOutput(x, label, multi_output=True),
        lambda: nd.SoftmaxOutput(x, label, preserve_shape=True),
    ):
        check(function(), plainly(function))


@pytest.mark.parametrize("dtype", ["float32", "int64"])
@pytest.mark.parametrize(("shape", "axis"), [*COLUMNS, ((70, 90), 1), ((70, 90), None)])
def test_positions_of_extremes(library, shape, axis, dtype):
    x = with_ties(shape, dtype)
    x[0] = -np.inf if dtype == "float32" else 0
    y = x.as_np_ndarray()
    check_same_bits(
        lambda: [x.argmax(axis), x.argmin(axis, True), nd.argmax_channel(x), y.argmax(axis), y.argmin(axis)]
    )


@pytest.mark.parametrize(("shape", "axis"), COLUMNS[2:])
def test_running_sums(library, shape, axis):
    with_threads(3, lambda: check_gradients(lambda F, x: F.cumsum(x, axis=axis), [shape], tol=1e-7))


@pytest.mark.parametrize("blank", ["first", "last"])
@pytest.mark.parametrize(("steps", "classes", "width"), [(1, 2, 1), (9, 3, 8), (50, 37, 20)])
def test_ctc(library, steps, classes, width, blank):
    values, head = np.random.randn(steps, 12, classes) * 2, random_array(12)
    labels = nd.array(np.random.randint(0, classes, (12, width)))  # Some are blanks, and some repeat.
    lengths, counts = (np.r_[0, most, np.random.randint(0, most + 1, 10)] for most in (steps, width))
    values[np.arange(steps)[:, None] >= lengths] = np.nan
    values[::3, ::2, 1] = -np.inf

    def run(dtype):
        x = leaf(values, dtype)
        with autograd.record():
            loss = nd.CTCLoss(x, labels, nd.array(lengths), nd.array(counts), True, True, blank)
        loss.backward(head.astype(dtype))
        return loss, x.grad

    for found, exact in zip(with_threads(3, lambda: run("float32")), run("float64"), strict=True):
        check(found, exact, tol=1e-3)


def test_ctc_passes_nan_on(library):
    x = leaf(np.random.randn(6, 2, 4))
    x[3, 0, 2] = np.nan
    with autograd.record():
        loss = nd.CTCLoss(x, nd.array([[1, 3], [1, 3]]))
    loss.backward()
    assert np.isnan(loss.asnumpy()).tolist() == np.isnan(x.grad.asnumpy()).any((0, 2)).tolist() == [True, False]


@pytest.mark.parametrize(("nsize", "beta"), [(1, 0.75), (5, 0.75), (3, 0.4), (99, 1)])
@pytest.mark.parametrize("shape", [(1, 1, 1, 1), (5, 19, 1, 1), (2, 7, 40, 31)])
def test_lrn(library, shape, nsize, beta):
    attrs = {"nsize": nsize, "alpha": 0.8, "beta": beta}
    check_gradients(lambda F, x: F.LRN(x, **attrs), [shape], tol=1e-5)
    check_gradients(lambda F, x: F.LRN(x.transpose((0, 3, 1, 2)), **attrs), [shape], tol=1e-5)
    x = with_ties(shape)
    check(with_threads(3, lambda: nd.LRN(x, **attrs)), plainly(lambda: nd.LRN(x, **attrs)))


def test_lrn_of_an_array_that_outgrows_the_caches(library):
    check_gradients(lambda F, x: F.LRN(x, nsize=3, alpha=0.8), [(1, 5, 651, 651)], tol=1e-5)


@pytest.mark.parametrize("dtype", ["float32", "float16", "int32"])
@pytest.mark.parametrize("is_ascend", [False, True])
@pytest.mark.parametrize("axis", [0, 1, -1, None])
def test_sorting_is_stable(axis, is_ascend, dtype):
    x, attrs = with_ties((3, 50, 40), dtype, odd=0.1), {"axis": axis, "is_ascend": is_ascend}
    check_same_bits(lambda: [nd.sort(x, **attrs), nd.argsort(x, **attrs)])


@pytest.mark.parametrize("is_ascend", [False, True])
@pytest.mark.parametrize("odd", [0.02, 0.9])
@pytest.mark.parametrize("axis", [0, -1, None])
def test_top_k(library, axis, odd, is_ascend):
    x = with_ties((35, 15, 70), odd=odd)
    for k, kind in itertools.product([0, 1, 5, 16, 17, 35], ["both", "mask"]):
        attrs = {"axis": axis, "k": k, "ret_typ": kind, "is_ascend": is_ascend}
        check_same_bits(lambda attrs=attrs: list(nd.topk(x, **attrs)))


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_histogram(dtype):
    x, edges = with_ties((70, 80), dtype), nd.array([-7, 0, 0, 3, 19], dtype=dtype)
    check_same_bits(lambda: [*nd.histogram(x, edges), *nd.histogram(x, 12, (-9, 9))])


def test_the_last_of_many_repeated_writes_stays():
    places = np.random.randint(0, 50, 200_000)
    values, indices = nd.arange(len(places)), nd.array([places])
    found = with_threads(4, lambda: nd.scatter_nd(values, indices, (50,)))
    check(found, [np.flatnonzero(places == place)[-1] for place in range(50)], tol=0)


@pytest.mark.parametrize(("low", "high"), [(0, 1), (-0.3, 7.1), (1e7, 1e7 + 2), (2, 2)])
def test_uniform_draws_what_the_plain_kernel_does(low, high):
    check_same_bits(lambda: mx.random.seed(3) or [nd.random.uniform(low, high, (9, 11))])


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32"])
def test_unique(dtype):
    x = with_ties((70, 80), dtype).as_np_ndarray()
    with mx.util.np_shape():
        check(mx.np.unique(x), plainly(mx.np.unique, x), dtype, tol=0)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int64"])
def test_choosing_keeps_every_bit(dtype):
    x, y, mask = (with_ties((30, 20, 61), dtype, odd=0.3) for _ in range(3))
    lengths = nd.array(np.random.randint(0, 25, 30), dtype=dtype)

    def run():
        masked = [nd.SequenceMask(x, lengths, True, value=value, axis=1) for value in (0, -3)]
        with mx.util.np_shape():
            spread = mx.np.where(mask.as_np_ndarray(), x[0, 0].as_np_ndarray(), y[0].as_np_ndarray())
        return [spread, *masked]

    check_same_bits(run)


@pytest.mark.parametrize("share", [0, 0.5])
def test_long_masks(share):
    values, mask = np.random.randn(2, 3000, 3), with_ties((3000,), odd=share) if share else nd.zeros(3000)

    def run():
        x = leaf(values)
        with mx.util.np_shape(), autograd.record():
            kept = nd.contrib.boolean_mask(x, mask, axis=1)
            kept.backward(kept)
            return [kept, x.grad, *mx.np.nonzero(mask.as_np_ndarray())]

    check_same_bits(run)


def test_large_arrays_of_zeros():
    labels = np.random.randint(0, 1000, 300)
    for off in 0, -0.0, 2:
        nd.full((300, 1000), 7)  # The next array of this size is likely to get its memory.
        found = with_threads(1, lambda off=off: nd.one_hot(nd.array(labels), 1000, off_value=off))
        check(found, np.where(np.arange(1000) == labels[:, None], 1, off))


@pytest.mark.parametrize("flaw", [None, np.nan, -1e-9])
@pytest.mark.parametrize(("shape", "draws"), [((1,), ()), ((6,), (500,)), ((3, 2, 64), (7, 9)), ((90, 1001), ())])
def test_multinomial_draws_what_the_plain_kernel_does(library, shape, draws, flaw):
    weights = np.random.rand(*shape) * (np.random.rand(*shape) < 0.3)
    weights.flat[0], weights[..., shape[-1] // 2] = flaw or 0, 0.5

    def draw():
        mx.random.seed(3)
        return [*nd.random.multinomial(nd.array(weights), draws, get_prob=True), nd.random.uniform()]

    for each, plain in zip(with_threads(3, draw), plainly(draw), strict=True):
        check(each, plain, plain.dtype, tol=1e-6)


@pytest.mark.parametrize("name", ["trsm", "trmm"])
@pytest.mark.parametrize(("batch", "size", "columns"), [((), 101, 150), ((2, 3), 37, 9), ((500,), 3, 4)])
def test_triangular_matrices(library, name, batch, size, columns):
    for transpose, rightside, lower in itertools.product([False, True], repeat=3):
        attrs = {"transpose": transpose, "rightside": rightside, "lower": lower, "alpha": 0.5}

        def function(F, a, b, attrs=attrs):
            return getattr(F.linalg, name)(F.broadcast_add(a, size * F.eye(size) * 3), b, **attrs)

        shapes = (*batch, size, size), (*batch, *((columns, size) if rightside else (size, columns)))
        with_threads(3, lambda function=function, shapes=shapes: check_gradients(function, shapes, tol=2e-5))


@pytest.mark.parametrize("shape", [(256, 256), (2, 1, 257, 257)])
def test_large_inverses_and_cholesky_factors(library, shape):
    root, size = np.random.randn(*shape), shape[-1]
    definite = root @ root.swapaxes(-1, -2) / size + np.eye(size)
    factor, half = np.linalg.cholesky(definite), np.where(np.tri(size), definite, np.nan)
    check(nd.linalg.potrf(nd.array(half)), factor, tol=1e-4)
    check(nd.linalg.potrf(nd.array(half.swapaxes(-1, -2)), lower=False), factor.swapaxes(-1, -2), tol=1e-4)
    shuffled = definite[..., np.random.permutation(size), :]
    check(nd.linalg.inverse(nd.array(shuffled)), np.linalg.inv(shuffled), tol=1e-4)
    definite[..., -1, :] = 0
    with pytest.raises(mx.MXNetError, match="not positive definite"):
        nd.linalg.potrf(nd.array(definite))
    with pytest.raises(mx.MXNetError, match="is singular"):
        nd.linalg.inverse(nd.array(definite))


def test_a_triangular_system_ignores_the_other_triangle(library):
    a, b = np.tril(np.random.randn(40, 40)) + 40 * np.eye(40), random_array(40, 30)
    spoiled = np.where(np.tri(40), a, np.nan)
    check(nd.linalg.trsm(nd.array(spoiled), b), np.linalg.solve(a, b.asnumpy()))


@pytest.mark.parametrize("batch", [(), (2, 3)])
def test_gemm(library, batch):
    shapes = [(*batch, 50, 41), (*batch, 37, 50), (*batch, 41, 37)]
    attrs = {"transpose_a": True, "transpose_b": True, "alpha": 0.5, "beta": 2}
    check_gradients(lambda F, *inputs: F.linalg.gemm(*inputs, **attrs), shapes, tol=1e-5)


@pytest.mark.parametrize("transpose", [False, True])
def test_syrk_is_exactly_symmetric(library, transpose):
    a = random_array(77, 2500)
    found = with_threads(3, lambda: nd.linalg.syrk(a.T if transpose else a, transpose, 0.3)).asnumpy()
    assert (found == found.T).all()
    check(found / 100, plainly(nd.linalg.syrk, a, False, 0.003), tol=1e-4)


@pytest.mark.parametrize(("transpose_a", "transpose_b"), list(itertools.product([False, True], repeat=2)))
@pytest.mark.parametrize(("rows", "columns"), [(1, 70), (3, 70), (70, 1)])
def test_stacks_of_thin_products(library, rows, columns, transpose_a, transpose_b):
    shapes = [(5, 2, *(rows, 99)[:: -1 if transpose_a else 1]), (5, 2, *(99, columns)[:: -1 if transpose_b else 1])]
    check_gradients(lambda F, a, b: F.batch_dot(a, b, transpose_a, transpose_b), shapes, tol=1e-5)


@pytest.mark.parametrize(("rows", "depth"), [(1, 70_000), (1001, 131), (3, 30_000)])
def test_a_matrix_times_a_few_vectors(library, rows, depth):
    def dense(F, x, weight, bias):
        return F.FullyConnected(x, weight, bias, num_hidden=rows)

    with_threads(3, lambda: check_gradients(dense, [(3, depth), (rows, depth), (rows,)], tol=1e-4))
    check_gradients(lambda F, x, w, b: dense(F, x, F.transpose(w), b), [(2, depth), (depth, rows), (rows,)], tol=1e-4)
    check_gradients(lambda F, a, b: F.dot(a, b), [(rows, depth), (depth,)], tol=1e-4)
    a, b = random_array(rows, depth).as_np_ndarray(), random_array(depth, 1).as_np_ndarray()
    check(mx.np.dot(a, b) / depth, plainly(mx.np.dot, a, b) / depth)


@pytest.mark.parametrize("tuned", [False, True])
def test_stacks_of_large_matrices_are_factored_rightly_after_the_threads_were_set(tuned):
    stack = np.eye(160) + np.random.randn(3, 160, 160) / 50
    inverses, determinants = np.linalg.inv(stack), np.linalg.det(stack)

    def run():
        matrices = leaf(stack)
        with autograd.record():
            found = nd.linalg.det(matrices)
        found.backward()
        check(found, determinants, tol=1e-3)
        check(matrices.grad, determinants[:, None, None] * inverses.transpose(0, 2, 1), tol=1e-3)
        check(nd.linalg.slogdet(matrices)[1], np.log(determinants), tol=1e-3)
        check(nd.linalg.inverse(matrices), inverses, tol=1e-3)
        check(mx.np.linalg.solve(mx.np.array(stack), mx.np.ones((3, 160))), inverses.sum(2), tol=1e-3)

    with_threads(2, run if tuned else lambda: plainly(run))
