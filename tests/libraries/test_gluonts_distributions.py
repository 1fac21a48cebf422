"""GluonTS's distributions, bijections, scalers and representations."""

import numpy as np
import pytest
from gluonts.mx import distribution as d
from gluonts.mx import representation as r
from gluonts.mx.block import scaler
from gluonts.mx.distribution import bijection, box_cox_transform, iresnet
from gluonts.mx.model.tpp import distribution as tpp

import mxnet as mx
from mxnet import autograd, gluon, nd
from tests.libraries.scenarios import check_training, expect_all, noise, normal, seeded

BATCH = 6
REAL = noise(BATCH, seed=3)
POSITIVE, UNIT, COUNT = np.abs(REAL) + 0.1, 1 / (1 + np.exp(REAL)), np.arange(BATCH) % 4
VECTORS = noise(BATCH, 3, seed=4)
SHARES = np.exp(VECTORS) / np.exp(VECTORS).sum(1, keepdims=True)

#: Each kind of output, and values that it could have given.
OUTPUTS = {
    "Beta": (d.BetaOutput, UNIT),
    "Binned": (lambda: d.BinnedOutput(nd.array(np.linspace(-2, 2, 40)), label_smoothing=0.1), REAL),
    "BoxCox": (
        lambda: d.TransformedDistributionOutput(
            d.GaussianOutput(), [box_cox_transform.InverseBoxCoxTransformOutput(lb_obs=-1e-5, fix_lambda_2=False)]
        ),
        POSITIVE,
    ),
    "Categorical": (lambda: d.CategoricalOutput(4), COUNT),
    "Deterministic": (lambda: d.MixtureDistributionOutput([d.DeterministicOutput(0), d.GammaOutput()]), COUNT),
    "Dirichlet": (lambda: d.DirichletOutput(3), SHARES),
    "DirichletMultinomial": (lambda: d.DirichletMultinomialOutput(3, 5), np.c_[COUNT, 4 - COUNT, [1] * BATCH]),
    "FixedKnots": (lambda: d.piecewise_linear.FixedKnotsPiecewiseLinearOutput([0.2, 0.7]), REAL),
    "Gamma": (d.GammaOutput, POSITIVE),
    "Gaussian": (d.GaussianOutput, REAL),
    "GenPareto": (d.GenParetoOutput, POSITIVE),
    "ISQF": (lambda: d.ISQFOutput(2, [0.1, 0.5, 0.9]), REAL),
    "Laplace": (d.LaplaceOutput, REAL),
    "LogitNormal": (d.LogitNormalOutput, UNIT),
    "Loglogistic": (tpp.LoglogisticOutput, POSITIVE),
    "LowrankGaussian": (lambda: d.LowrankMultivariateGaussianOutput(3, 2), VECTORS),
    "Mixture": (lambda: d.MixtureDistributionOutput([d.GaussianOutput(), d.LaplaceOutput()]), REAL),
    "MultivariateGaussian": (lambda: d.MultivariateGaussianOutput(3), VECTORS),
    "NanMixture": (lambda: d.NanMixtureOutput(d.GaussianOutput()), np.where(COUNT, REAL, np.nan)),
    "NegativeBinomial": (d.NegativeBinomialOutput, COUNT),
    "OneInflatedBeta": (d.OneInflatedBetaOutput, np.where(COUNT, UNIT, 1)),
    "PiecewiseLinear": (lambda: d.PiecewiseLinearOutput(3), REAL),
    "Poisson": (d.PoissonOutput, COUNT),
    "StudentT": (d.StudentTOutput, REAL),
    "Uniform": (d.UniformOutput, REAL / 4 + 0.3),
    "Weibull": (tpp.WeibullOutput, POSITIVE),
    "ZeroAndOneInflatedBeta": (d.ZeroAndOneInflatedBetaOutput, np.where(COUNT < 2, COUNT, UNIT)),
    "ZeroInflatedBeta": (d.ZeroInflatedBetaOutput, np.where(COUNT, UNIT, 0)),
}
FEATURES = normal(BATCH, 4)


class Head(gluon.HybridBlock):
    """Maps features to a distribution, and returns the loss of some values."""

    def __init__(self, output):
        super().__init__()
        self.output = output
        with self.name_scope():
            self.projection = output.get_args_proj()

    def distribution(self, features):
        return self.output.distribution(self.projection(features))

    def hybrid_forward(self, F, features, values):
        return self.distribution(features).loss(values)


def head(name):
    make, values = OUTPUTS[name]
    return seeded(Head(make()), gain=0.5), nd.array(values)


@pytest.mark.parametrize("name", OUTPUTS)
def test_loss_and_gradients(name, expect):
    net, values = head(name)
    if name in ("Categorical", "LogitNormal"):  # They cannot be hybridized on MXNet either.
        net.hybridize = lambda active: None
    check_training(expect, net, FEATURES, values, tol=1e-4, gradient_tol=1e-3)


@pytest.mark.parametrize("name", OUTPUTS)
def test_what_is_known_in_closed_form(name, expect):
    net, values = head(name)
    found, answered = net.distribution(FEATURES), 0
    questions = {
        "mean": lambda: found.mean,
        "variance": lambda: found.variance,
        "log_prob": lambda: found.log_prob(values),
        "cdf": lambda: found.cdf(values),
        "crps": lambda: found.crps(values),
        "quantile": lambda: found.quantile(nd.array([0.1, 0.5, 0.8])),
    }
    for question, ask in questions.items():
        try:
            answer = ask()
        except (NotImplementedError, mx.MXNetError):  # GluonTS gets some shapes wrong, which must fail here too.
            continue
        answered += 1
        expect(question, answer, 1e-3)
    expect("answered", answered, 0)


@pytest.mark.parametrize("name", OUTPUTS)
def test_samples(name, expect):
    """A bounded function's moments settle quickly, even for a heavy tail."""
    samples = head(name)[0].distribution(FEATURES).sample(5000)
    expect("kind", nd.zeros_like(samples))
    squashed = np.nan_to_num(np.tanh(samples.asnumpy() / 2), nan=-1)
    expect("moments", 1 + np.array([squashed.mean(0), squashed.std(0)]), 0.03)


@pytest.mark.parametrize("name", ["Gaussian", "Laplace", "LowrankGaussian", "MultivariateGaussian", "Uniform"])
def test_gradients_through_samples(name, expect):
    net, _ = head(name)
    with autograd.record():
        loss = net.distribution(FEATURES).sample_rep(20000).square().mean()
    loss.backward()
    expect("gradients", np.concatenate([x.grad().asnumpy().ravel() for x in net.collect_params().values()]), 0.08)


BIJECTIONS = {
    "affine": lambda: bijection.AffineTransformation(normal(BATCH, 3), normal(BATCH, 3, seed=1).exp()),
    "BoxCox": lambda: box_cox_transform.BoxCoxTransform(normal(BATCH, 3).abs().round() / 2, nd.ones((BATCH, 3))),
    "softrelu": lambda: bijection.softrelu,
    "exp": lambda: bijection.exp,
    "iresnet": lambda: seeded(iresnet.iresnet(2, event_shape=(3,), hidden_units=4, num_power_iter=50)),
}


@pytest.mark.parametrize("name", BIJECTIONS)
def test_bijections(name, expect):
    mapping, x = BIJECTIONS[name](), nd.array(SHARES)
    y = mapping.f(x)
    expect_all(expect, "results", [y, mapping.f_inv(y), mapping.log_abs_det_jac(x, y)], 5e-3)


SERIES = nd.array(np.abs(noise(2, 12)) * 5)
OBSERVED = nd.array(noise(2, 12, seed=1) > -1)
REPRESENTATIONS = {
    "custom bins": lambda: r.CustomBinning(np.linspace(0, 10, 6)),
    "global bins": lambda: r.GlobalRelativeBinning(6),
    "local bins": lambda: r.LocalAbsoluteBinning(6),
    "mean": lambda: r.MeanScaling(clip_max=2),
    "PIT": lambda: r.RepresentationChain([r.GlobalRelativeBinning(6), r.DiscretePIT(6, mlp_transf=True)]),
    "hybrid": lambda: r.HybridRepresentation(
        [
            r.RepresentationChain([r.LocalAbsoluteBinning(6, is_quantile=False), r.Embedding(6, 2)]),
            r.RepresentationChain([r.MeanScaling(), r.DimExpansion()]),
        ]
    ),
}


@pytest.mark.parametrize("name", REPRESENTATIONS)
def test_representations(name, expect):
    block = REPRESENTATIONS[name]()
    block.initialize_from_array(SERIES.asnumpy(), mx.cpu())
    if name in ("PIT", "hybrid"):
        seeded(block)
    data, scale, parameters = block(SERIES, OBSERVED, None, [])
    expect_all(expect, "represented", [data, scale, parameters])
    if name not in ("PIT", "hybrid"):
        expect("restored", block.post_transform(nd, data[:, :1], scale, parameters))


@pytest.mark.parametrize("kind", [scaler.MeanScaler, scaler.MinMax, scaler.NOPScaler])
def test_scalers(kind, expect):
    block = kind()
    for active in False, kind is not scaler.MinMax:  # That one calls `nd`.
        block.hybridize(active)
        expect_all(expect, "scaled", block(SERIES, OBSERVED))
