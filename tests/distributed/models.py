"""Small training runs. Each takes a worker's share of every batch, or with `size=1` the whole of it."""

import numpy as np

import mxnet as mx
from mxnet import autograd, gluon, nd
from mxnet.gluon import nn

STEPS, BATCH = 4, 12
_random = np.random.RandomState(0)
X = _random.randn(STEPS, BATCH, 5).astype("float32")
Y = X[..., :3].argmax(-1).astype("float32")
MOMENTUM = {"learning_rate": 0.1, "momentum": 0.9, "wd": 0.01}


def share(values, rank, size):
    return np.array_split(values, size)[rank]


def store_for(size, kind="dist_sync"):
    return kind if size > 1 else "device"


def network(contexts=None, seed=0, dtype="float32"):
    mx.random.seed(seed)
    net = nn.HybridSequential(prefix="net_")
    with net.name_scope():
        net.add(nn.Dense(6, "tanh", dtype=dtype), nn.Dense(3, dtype=dtype))
    net.initialize(mx.init.Xavier(), contexts)
    net.hybridize()
    return net


def backward(net, step, rank, size, contexts=None, dtype="float32"):
    batch = [nd.array(share(each[step], rank, size), dtype=dtype) for each in (X, Y)]
    parts = [gluon.utils.split_and_load(each, contexts or [mx.cpu()]) for each in batch]
    with autograd.record():
        losses = [gluon.loss.SoftmaxCrossEntropyLoss()(net(x), y) for x, y in zip(*parts, strict=True)]
    autograd.backward(losses)


def weights(net):
    return [param._reduce().asnumpy() for param in net.collect_params().values()]


def assert_same_weights(workers, expected=None, tol=1e-5):
    """The workers agree bit for bit, and match what is expected."""
    for found in workers:
        for mine, first, wanted in zip(found, workers[0], expected or found, strict=True):
            np.testing.assert_array_equal(mine, first)
            np.testing.assert_allclose(mine, wanted, rtol=tol, atol=tol)
