"""The samplers of mx.nd.random, mx.sym.random and mx.random."""

import numpy as np
import pytest
from scipy import stats

import mxnet as mx
from mxnet import autograd, nd, sym
from tests.helpers import check, leaf

COUNT = 40_000
# A sampler's name, its parameters, and the distribution that they stand for.
DISTRIBUTIONS = [
    ("uniform", (-2, 3), stats.uniform(-2, 5)),
    ("normal", (1, 2), stats.norm(1, 2)),
    ("gamma", (0.3, 2), stats.gamma(0.3, scale=2)),
    ("gamma", (9, 0.5), stats.gamma(9, scale=0.5)),
    ("exponential", (4,), stats.expon(scale=4)),
    ("poisson", (3,), stats.poisson(3)),
    ("poisson", (80,), stats.poisson(80)),
    ("negative_binomial", (3, 0.25), stats.nbinom(3, 0.25)),
    ("generalized_negative_binomial", (6, 0.5), stats.nbinom(2, 0.25)),
    ("generalized_negative_binomial", (6, 0), stats.poisson(6)),
]


def with_numbers(name, parameters):
    return getattr(nd.random, name)(*parameters, shape=COUNT)


def with_arrays(name, parameters):
    return getattr(nd.random, name)(*(nd.full(4, value) for value in parameters), shape=COUNT // 4)


def like(name, parameters):
    parameters = [1 / parameters[0]] if name == "exponential" else parameters  # The operator takes the rate.
    return getattr(nd.random, f"{name}_like")(nd.zeros(COUNT), *parameters)


def in_a_graph(name, parameters):
    return getattr(sym.random, name)(*parameters, shape=COUNT).eval()[0]


@pytest.mark.parametrize(("name", "parameters", "truth"), DISTRIBUTIONS)
@pytest.mark.parametrize("draw", [with_numbers, with_arrays, like, in_a_graph])
def test_draws_follow_their_distribution(draw, name, parameters, truth):
    draws = draw(name, parameters).asnumpy().ravel()
    assert draws.dtype == np.float32
    assert draws.mean() == pytest.approx(truth.mean(), abs=5 * truth.std() / COUNT**0.5)
    assert draws.var() == pytest.approx(truth.var(), rel=0.1)
    points = truth.ppf([0.05, 0.25, 0.5, 0.75, 0.95])
    np.testing.assert_allclose((draws[:, None] <= points).mean(0), truth.cdf(points), atol=0.012)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_rounding_never_carries_a_uniform_draw_to_the_upper_bound(dtype):
    low, high = (2**20, 2**20 + 1) if dtype == "float32" else (8, 9)
    draws = nd.random.uniform(low, high, COUNT, dtype).astype("float64").asnumpy()
    assert low == draws.min() < draws.max() < high


def test_float64_draws_have_more_digits_than_float32_holds():
    draws = nd.random.normal(shape=10, dtype=np.float64).asnumpy()
    assert (draws != draws.astype("float32")).all()


def test_each_element_of_the_parameters_has_its_own_draws():
    low = nd.array([[0, 10, 20], [30, 40, 50]])
    draws = nd.random.uniform(low, low + 1, shape=(4, 5))
    check(draws.floor(), np.broadcast_to(low.asnumpy()[..., None, None], (2, 3, 4, 5)))
    assert len(np.unique(draws.asnumpy())) == draws.size


def test_degenerate_parameters_give_their_limit():
    zero, one = nd.zeros(3), nd.ones(3)
    check(nd.random.uniform(2, 2, shape=3), [2, 2, 2])
    check(nd.random.normal(one, zero), one)
    for draws in nd.random.gamma(zero, one), nd.random.poisson(zero), nd.random.negative_binomial(one, one):
        assert not draws.asnumpy().any()
    check(nd.random.poisson(1e30), [1e30])


def test_shapes_and_dtypes_by_default():
    check(nd.random.randint(4, 5), [4], "int32")
    assert nd.random.uniform().shape == (1,)
    assert nd.random.randn(2, 3, loc=5, scale=2).shape == (2, 3)
    assert nd.random.poisson(nd.ones(2, dtype="float64")).dtype == np.float32
    assert nd.random.normal_like(nd.ones(2, dtype="float64")).dtype == np.float64
    assert nd.random.uniform(ctx=mx.cpu(1)).context == mx.cpu(1)
    with mx.cpu(2):
        assert mx.random.normal().context == mx.cpu(2)
    with mx.np_shape():
        assert nd.random.uniform(shape=()).shape == ()


def test_out_gives_the_shape_dtype_and_device():
    whole = nd.zeros((3, 50), ctx=mx.cpu(1), dtype="float64")
    row = whole[1]
    assert mx.random.uniform(1, 2, out=row) is row
    check(whole.floor(), np.repeat([[0], [1], [0]], 50, axis=1))
    nd.random.normal(nd.full(3, 7), nd.zeros(3), shape=50, out=whole)
    check(whole, np.full((3, 50), 7), "float64")
    check(nd.random.randint(2**40, 2**40 + 1, out=nd.zeros(2, dtype="int64")), [2**40] * 2, "int64", tol=0)
    with pytest.raises(mx.MXNetError, match="out has shape"):
        nd.random.uniform(shape=4, out=row)


def test_randint_covers_its_range_evenly():
    values, counts = np.unique(nd.random.randint(-2, 3, COUNT).asnumpy(), return_counts=True)
    assert values.tolist() == [-2, -1, 0, 1, 2]
    np.testing.assert_allclose(counts / COUNT, 0.2, atol=0.01)
    assert nd.random.randint(2**31 - 1, 2**31).asscalar() == 2**31 - 1


def test_shuffle_keeps_rows_whole_and_reaches_every_order():
    rows = nd.array([[0, 10], [1, 11], [2, 12]])
    orders = set()
    for _ in range(100):
        nd.random.shuffle(rows, out=rows)
        values = rows.asnumpy()
        check(values[:, 1], values[:, 0] + 10)
        orders.add(tuple(values[:, 0]))
    assert len(orders) == 6
    assert {tuple(sorted(order)) for order in orders} == {(0, 1, 2)}


def test_multinomial_frequencies_probabilities_and_gradient():
    chances = np.array([[0, 0.25, 0.75, 0], [0.5, 0.125, 0, 0.375]])
    data, head = leaf(chances), np.random.uniform(size=(2, COUNT))
    with autograd.record():
        draws, log_chances = nd.random.multinomial(data, COUNT, get_prob=True)
    log_chances.backward(nd.array(head))
    draws = draws.asnumpy()
    assert draws.dtype == np.int32
    np.testing.assert_allclose([np.bincount(row, minlength=4) / COUNT for row in draws], chances, atol=0.01)
    check(log_chances, np.log(np.take_along_axis(chances, draws, 1)))
    sums = np.array([np.bincount(row, weights, 4) for row, weights in zip(draws, head, strict=True)])
    check(data.grad, sums / np.where(chances, chances, 1), tol=1e-3)


def test_multinomial_takes_weights_that_do_not_sum_to_one():
    draws = nd.random.multinomial(nd.array([0.1, 0.3]), COUNT).asnumpy()
    assert set(draws) == {0, 1}
    assert draws.mean() == pytest.approx(0.75, abs=0.01)


def test_a_seed_repeats_the_stream_and_devices_differ():
    def draws(seed, *ctx):
        mx.random.seed(seed, *ctx)
        return [nd.random.normal(shape=4, ctx=mx.cpu(device)).asnumpy().tolist() for device in (0, 0, 1)]

    first = draws(np.int64(7))
    assert first == draws(7) != draws(-7)
    assert first[0] != first[1]
    assert first[0] != first[2]


def test_seeding_any_cpu_seeds_them_all_as_in_mxnet():
    mx.random.seed(5)
    expected = nd.random.uniform(shape=4)
    mx.random.seed(5, mx.cpu(1))
    check(nd.random.uniform(shape=4, ctx=mx.cpu(2)), expected, tol=0)


def test_a_graph_draws_afresh_in_each_node_and_each_run():
    executor = (sym.random.uniform(shape=8) - sym.random.uniform(shape=8)).bind(mx.cpu(), {})
    first, second = (executor.forward()[0].asnumpy() for _ in range(2))
    assert first.all()
    assert (first != second).all()


def test_symbols_have_mxnets_names_and_infer_their_shape():
    a = sym.var("a")
    assert sym.random.exponential(2).name == "_random_exponential0"
    assert sym.random.normal(a, a, name="noise").list_outputs() == ["noise_output"]
    assert sym.random.multinomial(a).list_outputs() == ["_sample_multinomial0_output0", "_sample_multinomial0_output1"]
    assert sym.random.uniform(shape=2).list_attr() == {"low": "0", "high": "1", "shape": "2"}
    assert (sym.random.uniform() + a).eval(a=nd.zeros((2, 3)))[0].shape == (2, 3)


@pytest.mark.parametrize(
    ("call", "error", "says"),
    [
        (lambda: nd.random.uniform(nd.zeros(2), 1), ValueError, "NDArray and int"),
        (lambda: nd.random.poisson(np.ones(2)), ValueError, "all be numbers or all be NDArrays"),
        (lambda: sym.random.poisson(nd.ones(2)), ValueError, "all be Symbols"),
        (lambda: nd.random.randint(nd.zeros(1), nd.ones(1)), ValueError, "must be integers"),
        (lambda: nd.random.exponential(0), mx.MXNetError, "scale must be positive"),
        (lambda: nd.random.negative_binomial(2.5), mx.MXNetError, "k must be an integer"),
        (lambda: nd.random.normal(size=3), mx.MXNetError, "no attribute 'size'"),
        (lambda: mx.random.seed(1.5), ValueError, "must be an integer"),
    ],
)
def test_bad_arguments_are_named(call, error, says):
    with pytest.raises(error, match=says):
        call()


@pytest.mark.parametrize(
    "draw",
    [
        lambda x: nd.random.poisson(x, 9),
        lambda x: nd.random.exponential(x, 9),
        lambda x: nd.random.gamma(x, x, 9),
        lambda x: nd.random.negative_binomial(x, x / 4, 9),
        lambda x: nd.random.generalized_negative_binomial(x, x, 9),
        lambda x: mx.np.random.normal(0, x.as_np_ndarray(), (9, 2)).T,
        lambda x: mx.np.random.gamma(x.as_np_ndarray(), 1, (9, 2)).T,
    ],
)
def test_a_nan_among_the_parameters_spoils_only_its_own_draws(draw):
    drawn = draw(nd.array([np.nan, 2])).asnumpy()
    assert np.isnan(drawn[0]).all() and np.isfinite(drawn[1]).all()
    with pytest.raises((mx.MXNetError, ValueError)):
        draw(nd.array([np.nan, -2]))


def test_a_distribution_with_a_nan_gives_its_first_outcome():
    drawn, logarithms = nd.random.multinomial(nd.array([[np.nan] * 2, [0, 1]]), get_prob=True)
    np.testing.assert_array_equal([drawn.asnumpy(), logarithms.asnumpy()], [[0, 1], [np.nan, 0]])


def test_a_probability_that_was_rounded_below_zero_is_never_drawn():
    drawn = nd.random.multinomial(nd.array([0.5, -1e-7, 0.5]), shape=100)
    assert set(drawn.asnumpy()) == {0, 2}
