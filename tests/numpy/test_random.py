"""The samplers of `np.random` and `npx.random`."""

import numpy as onp
import pytest

import mxnet as mx
from mxnet import autograd, np, npx

COUNT = 20_000
PARAMETERS = {
    "uniform": (-1, 3),
    "normal": (1, 2),
    "lognormal": (0.5, 0.25),
    "logistic": (1, 2),
    "gumbel": (1, 2),
    "exponential": (3,),
    "rayleigh": (3,),
    "weibull": (2,),
    "pareto": (3,),
    "power": (3,),
    "gamma": (2, 3),
    "chisquare": (3,),
    "beta": (2, 5),
}


@pytest.fixture(autouse=True)
def seeded():
    npx.random.seed(1)


@pytest.mark.parametrize("name", PARAMETERS)
def test_draws_follow_numpys_distribution(name):
    first, *rest = PARAMETERS[name]
    levels = onp.linspace(0.05, 0.95, 10)
    quantiles = onp.quantile(getattr(onp.random.RandomState(0), name)(first, *rest, size=COUNT), levels)
    sample = getattr(np.random, name)
    for draws in sample(first, *rest, size=COUNT), sample(np.full(COUNT, first, "float32"), *rest):
        assert draws.dtype == "float32"
        onp.testing.assert_allclose((draws.asnumpy()[:, None] < quantiles).mean(0), levels, atol=0.02)


@pytest.mark.parametrize("name", ["logistic", "gumbel", "exponential", "rayleigh", "weibull", "pareto"])
def test_gradients_follow_the_noise(name):
    def total(parameter):
        npx.random.seed(1)
        return getattr(np.random, name)(*PARAMETERS[name][:-1], parameter, size=(4, 2)).sum(axis=0)

    parameter = np.array([2, 3])
    parameter.attach_grad()
    with autograd.record():
        total(parameter).backward()
    slope = (total(parameter + 0.01) - total(parameter - 0.01)) / 0.02
    onp.testing.assert_allclose(parameter.grad.asnumpy(), slope.asnumpy(), atol=2e-3)


def test_discrete_draws_have_their_frequencies():
    p = [0.1, 0, 0.2, 0.3, 0.4]
    counts = np.random.multinomial(10**12, p, size=2).asnumpy()
    assert counts.sum(1).tolist() == [10**12] * 2
    onp.testing.assert_allclose(counts / 10**12, [p, p], atol=1e-5)
    onp.testing.assert_allclose(onp.bincount(np.random.choice(5, COUNT, p=p).asnumpy()) / COUNT, p, atol=0.02)
    onp.testing.assert_allclose(npx.random.bernoulli(np.array(p), size=(COUNT, 5)).asnumpy().mean(0), p, atol=0.02)
    assert sorted(np.random.choice(np.arange(3, 7), 4, replace=False).tolist()) == [3, 4, 5, 6]
    assert set(np.random.randint(3, size=100).tolist()) == {0, 1, 2}


def test_multivariate_normal_has_its_moments():
    mean, cov = np.array([1, -1]), np.array([[2, 1], [1, 3]])
    inputs = [mx.sym.var(name) for name in ("mean", "cov")]
    as_mxnet_saves_it = mx.sym.Custom(*inputs, op_type="mvn_fallback", size=COUNT)
    (from_graph,) = as_mxnet_saves_it.eval(mean=mean.as_nd_ndarray(), cov=cov.as_nd_ndarray())
    for draws in np.random.multivariate_normal(mean, cov, COUNT).asnumpy(), from_graph.asnumpy():
        onp.testing.assert_allclose(draws.mean(0), mean.asnumpy(), atol=0.05)
        onp.testing.assert_allclose(onp.cov(draws.T), cov.asnumpy(), atol=0.1)


def test_shapes():
    assert np.random.uniform().shape == np.random.randint(3).shape == ()
    assert np.random.randn(2, 0).shape == (2, 0)
    assert npx.random.normal_n(np.zeros(3), 1, batch_shape=2).shape == (2, 3)
    out = np.zeros((2, 3), "float64")
    assert np.random.uniform(1, 2, out=out) is out
    assert out.min() >= 1


@pytest.mark.parametrize(
    "draw",
    [np.random.rand, np.random.gumbel, lambda: np.random.choice(2), lambda: np.random.beta(1, 1), npx.random.normal_n],
)
def test_draws_are_made_on_the_current_context(draw):
    with mx.cpu(1):
        assert draw().ctx == mx.cpu(1)


def test_draws_are_made_beside_their_parameters_or_their_destination():
    x = np.ones(2, ctx=mx.cpu(1))
    assert np.random.normal(x).ctx == np.random.choice(2, p=x / 2).ctx == mx.cpu(1)
    assert np.random.uniform(2, 2, out=x).tolist() == [2, 2]
