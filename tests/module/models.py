"""A small problem, and modules that are ready to learn it."""

import numpy as np

import mxnet as mx
from tests.helpers import check

TWO = [mx.cpu(0), mx.cpu(1)]
MOMENTUM = {"learning_rate": 0.1, "momentum": 0.9, "wd": 0.01}
_random = np.random.RandomState(0)
X = _random.randn(24, 5).astype("float32")
Y = X[:, :3].argmax(1).astype("float32")
START = {
    "hidden_weight": _random.randn(6, 5) / 2,
    "hidden_bias": _random.randn(6) / 2,
    "scores_weight": _random.randn(3, 6) / 2,
    "scores_bias": np.zeros(3),
}


def network(normalized=False):
    x = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=6, name="hidden")
    x = mx.sym.tanh(mx.sym.BatchNorm(x, name="norm") if normalized else x, name="squash")
    return mx.sym.SoftmaxOutput(mx.sym.FullyConnected(x, num_hidden=3, name="scores"), name="softmax")


def batches(size=8, count=24):
    return mx.io.NDArrayIter(X[:count], Y[:count], batch_size=size)


def batch(size=8):
    return mx.io.DataBatch([mx.nd.array(X[:size])], [mx.nd.array(Y[:size])])


def start():
    return {name: mx.nd.array(values) for name, values in START.items()}


def ready(module=None, kvstore="local", **settings):
    module = module or mx.mod.Module(network(), **settings)
    module.bind(batches().provide_data, batches().provide_label)
    if not module.params_initialized:
        module.init_params(arg_params=start(), allow_missing=True)
    module.init_optimizer(kvstore, "sgd", MOMENTUM)
    return module


def train(module, data=None):
    for each in data or batches():
        module.forward_backward(each)
        module.update()
    return module


def by_hand(epochs=1):
    """What `train(ready())` should arrive at, worked out in NumPy."""
    weights = {name: values.copy() for name, values in START.items()}
    velocities = dict.fromkeys(weights, 0)
    for x, y in list(zip(X.reshape(3, 8, 5), Y.reshape(3, 8), strict=True)) * epochs:
        hidden = np.tanh(x @ weights["hidden_weight"].T + weights["hidden_bias"])
        odds = np.exp(hidden @ weights["scores_weight"].T + weights["scores_bias"])
        outer = (odds / odds.sum(1, keepdims=True) - np.eye(3)[y.astype(int)]) / 8
        inner = outer @ weights["scores_weight"] * (1 - hidden**2)
        for name, grad in zip(START, [inner.T @ x, inner.sum(0), outer.T @ hidden, outer.sum(0)], strict=True):
            velocities[name] = 0.9 * velocities[name] - 0.1 * (grad + 0.01 * name.endswith("weight") * weights[name])
            weights[name] += velocities[name]
    return weights


def check_weights(actual, expected):
    actual = actual if isinstance(actual, dict) else actual.get_params()[0]
    assert actual.keys() == expected.keys()
    for name, values in expected.items():
        check(actual[name], values, tol=1e-4)
