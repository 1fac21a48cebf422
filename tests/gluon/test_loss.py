"""Each loss against its formula in NumPy."""

import numpy as np
import pytest
from scipy.special import expit, log_softmax, softmax

import mxnet as mx
from mxnet import nd
from mxnet.gluon import loss as losses
from tests.helpers import check, grad_of

RNG = np.random.RandomState(0)
X, Y, Z = RNG.uniform(-2, 2, (3, 4, 3))
SIGNS, BITS, CLASSES = np.sign(Y), (Y > 0) * 1.0, np.array([2, 0, 1, 2])
CHANCES, COUNTS = softmax(Y, 1), np.arange(12.0).reshape(4, 3)
WEIGHTS, POSITIVE = np.array([[0], [1], [2], [0.5]]), np.array([[1, 2, 3]])
PAIRS = np.array([1, -1, -1, 1])


def binary_entropy(p, label, positive=1):
    return -positive * label * np.log(p) - (1 - label) * np.log(1 - p)


def huber(error, rho):
    return np.where(abs(error) > rho, abs(error) - rho / 2, error**2 / (2 * rho))


def stirling(n):
    return np.array([k * np.log(k) - k + np.log(2 * np.pi * k) / 2 if k > 1 else 0 for k in n.flat]).reshape(n.shape)


def cosine(x, margin):
    cos = (x * Y).sum(1) / np.linalg.norm(x, axis=1) / np.linalg.norm(Y, axis=1)
    return np.where(PAIRS == 1, 1 - cos, np.maximum(0, cos - margin))[:, None]


def sdml(x, smoothing):
    labels = np.where(np.eye(4), 1 - smoothing, smoothing / 3)
    return (labels * (np.log(labels) - log_softmax(-((x[:, None] - Y) ** 2).sum(2), 1))).sum(1)


# A class, its settings, its inputs, and its value for each element as a function of the first input.
AVERAGED = [
    ("L2Loss", {}, (X, Y.ravel()), lambda x: (x - Y) ** 2 / 2),
    ("L1Loss", {}, (X, Y), lambda x: abs(x - Y)),
    ("HuberLoss", {"rho": 0.7}, (X, Y), lambda x: huber(x - Y, 0.7)),
    ("HingeLoss", {"margin": 0.5}, (X, SIGNS), lambda x: np.maximum(0, 0.5 - x * SIGNS)),
    ("SquaredHingeLoss", {}, (X, SIGNS), lambda x: np.maximum(0, 1 - x * SIGNS) ** 2),
    ("LogisticLoss", {}, (X, SIGNS), lambda x: np.log1p(np.exp(-x * SIGNS))),
    ("LogisticLoss", {"label_format": "binary"}, (X, BITS), lambda x: binary_entropy(expit(x), BITS)),
    ("SigmoidBCELoss", {}, (X, CHANCES), lambda x: binary_entropy(expit(x), CHANCES)),
    ("SigmoidBCELoss", {"from_sigmoid": True}, (expit(X), BITS), lambda x: binary_entropy(x, BITS)),
    ("SoftmaxCELoss", {}, (X, CLASSES), lambda x: -log_softmax(x, 1)[range(4), CLASSES, None]),
    ("SoftmaxCELoss", {"from_logits": True}, (X, CLASSES), lambda x: -x[range(4), CLASSES, None]),
    ("SoftmaxCELoss", {"sparse_label": False}, (X, CHANCES), lambda x: -(log_softmax(x, 1) * CHANCES).sum(1)[:, None]),
]
# The same, with the whole result.
OTHERS = [
    (
        "KLDivLoss",
        {"weight": 3},
        (X, CHANCES, WEIGHTS),
        lambda x: (3 * WEIGHTS * CHANCES * (np.log(CHANCES) - x)).sum(1),
    ),
    ("KLDivLoss", {"from_logits": False, "axis": 0}, (X, BITS), lambda x: -(BITS * log_softmax(x, 0)).sum(1)),
    (
        "SigmoidBCELoss",
        {},
        (X, BITS, WEIGHTS, POSITIVE),
        lambda x: (binary_entropy(expit(x), BITS, POSITIVE) * WEIGHTS).mean(1),
    ),
    (
        "SoftmaxCELoss",
        {"axis": 0, "batch_axis": 1},
        (X, CLASSES[:3]),
        lambda x: -log_softmax(x, 0)[CLASSES[:3], range(3)],
    ),
    ("L1Loss", {"batch_axis": 1}, (X, Y), lambda x: abs(x - Y).mean(0)),
    ("L2Loss", {}, (X[0], Y[0]), lambda x: (x - Y[0]) ** 2 / 2),
    (
        "TripletLoss",
        {"margin": 2, "weight": 3},
        (X, Y, Z),
        lambda x: 3 * np.maximum(0, 2 + ((x - Y) ** 2 - (x - Z) ** 2).sum(1)),
    ),
    (
        "PoissonNLLLoss",
        {"weight": 2},
        (X, COUNTS, WEIGHTS),
        lambda x: [2 * ((np.exp(x) - COUNTS * x) * WEIGHTS).mean()],
    ),
    (
        "PoissonNLLLoss",
        {"from_logits": False, "compute_full": True},
        (np.exp(X), COUNTS),
        lambda x: [(x - COUNTS * np.log(x) + stirling(COUNTS)).mean()],
    ),
    ("CosineEmbeddingLoss", {"margin": -0.9}, (X, Y, PAIRS, WEIGHTS), lambda x: cosine(x, -0.9) * WEIGHTS),
    ("SDMLLoss", {}, (X, Y), lambda x: sdml(x, 0.3)),
    ("SDMLLoss", {"smoothing_parameter": 0.1, "weight": 2}, (X, Y), lambda x: 2 * sdml(x, 0.1)),
]


def agrees(name, settings, inputs, formula, hybridize):
    """Compare the value with the formula, and the gradient with its finite differences."""
    loss = getattr(losses, name)(**settings)
    loss.hybridize(hybridize)
    first, *others = (nd.array(each, dtype="float64") for each in inputs)
    x, value = inputs[0], formula(inputs[0])
    check(loss(first, *others), value, "float64")
    head, step = np.random.uniform(size=np.shape(value)), np.random.uniform(-1e-6, 1e-6, x.shape)
    grad = grad_of(lambda pred: loss(pred, *others), x, head, "float64").asnumpy()
    assert (grad * step).sum() == pytest.approx(
        (head * np.subtract(formula(x + step), formula(x - step))).sum() / 2, 1e-4
    )


@pytest.mark.parametrize("hybridize", [False, True])
@pytest.mark.parametrize(("name", "settings", "inputs", "each"), AVERAGED)
def test_losses_that_average_each_sample(name, settings, inputs, each, hybridize):
    agrees(name, settings, inputs, lambda x: each(x).mean(1), hybridize)
    agrees(name, settings | {"weight": 3}, (*inputs, WEIGHTS), lambda x: (3 * WEIGHTS * each(x)).mean(1), hybridize)


@pytest.mark.parametrize("hybridize", [False, True])
@pytest.mark.parametrize(("name", "settings", "inputs", "formula"), OTHERS)
def test_other_losses_and_settings(name, settings, inputs, formula, hybridize):
    agrees(name, settings, inputs, formula, hybridize)


def test_extreme_logits_stay_finite():
    logits = [[10000, 0, -10000]]
    check(grad_of(lambda x: losses.SoftmaxCELoss()(x, nd.array([2])), logits), [[1, 0, -1]])
    check(losses.SigmoidBCELoss()(nd.array(logits).T, nd.array([0, 1, 0])), [10000, np.log(2), 0])
    check(losses.SigmoidBCELoss(from_sigmoid=True)(nd.array([0, 1]), nd.array([0, 1])), [0, 0])


@pytest.mark.parametrize("make", [losses.SigmoidBCELoss, lambda: losses.LogisticLoss(label_format="binary")])
def test_the_slope_at_a_logit_of_zero_is_the_true_one(make):
    check(grad_of(lambda x: make()(x, nd.array([0, 1])), [0, 0]), [0.5, -0.5])


def test_degenerate_pairs_have_a_finite_loss():
    check(losses.CosineEmbeddingLoss()(nd.zeros((1, 3)), nd.ones((1, 3)), nd.ones(1)), [[1]])
    check(losses.SDMLLoss()(nd.zeros((1, 3)), nd.ones((1, 3))), [0.7 * np.log(0.7)])


def test_repr():
    assert repr(losses.L2Loss()) == "L2Loss(batch_axis=0, w=1.0)"


@pytest.mark.parametrize(
    ("call", "error", "says"),
    [
        (lambda: losses.LogisticLoss(label_format="bits"), ValueError, "not 'bits'"),
        (lambda: losses.L1Loss(weight=nd.ones(2))(nd.ones(2), nd.ones(2)), TypeError, "sample_weight"),
        (lambda: losses.L2Loss()(nd.ones((2, 3)), nd.ones(2)), mx.MXNetError, "reshape_like"),
        (lambda: losses.SDMLLoss()(nd.ones((2, 3)), nd.ones((3, 3))), mx.MXNetError, "needs shape"),
        (lambda: losses.CTCLoss("NCT"), AssertionError, "layout must be"),
    ],
)
def test_bad_arguments_are_named(call, error, says):
    with pytest.raises(error, match=says):
        call()
