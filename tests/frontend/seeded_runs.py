"""What MXNet 1.9.1 draws after a seed, and how training then goes. To record it again, with MXNet's interpreter:

python tests/frontend/seeded_runs.py
"""

from pathlib import Path

import numpy as np

import mxnet as mx
from mxnet import autograd, gluon, nd
from mxnet.gluon import nn

RECORDED = Path(__file__).with_suffix(".npz")
#: One twister and several, runs that cross a twister's block, and more runs than there are twisters.
COUNTS = 1, 65, 700, 70_001, 3
SAMPLERS = {
    "uniform": lambda n: nd.random.uniform(-0.07, 0.07, n),
    "uniform float64": lambda n: nd.random.uniform(-1, 3, n, "float64"),
    "uniform float16": lambda n: nd.random.uniform(-1, 3, n, "float16"),
    "uniform like": lambda n: nd.random.uniform_like(nd.ones(n)),
    "uniform of arrays": lambda n: nd.random.uniform(nd.array([0, 1]), nd.array([2, 7]), n),
    "normal": lambda n: nd.random.normal(1, 0.25, n),
    "normal float64": lambda n: nd.random.normal(1, 0.25, n, "float64"),
    "normal of arrays": lambda n: nd.random.normal(nd.array([0, 1]), nd.array([2, 7]), n),
    "normal on another CPU": lambda n: nd.random.normal(shape=n, ctx=mx.cpu(n % 3)),
    "normal in a graph": lambda n: mx.sym.random.normal(shape=n).eval()[0],
    "randint": lambda n: nd.random.randint(-5, 1000, n),
    "randint int64": lambda n: nd.random.randint(-5, 2**50, n, "int64"),
    "shuffle": lambda n: nd.random.shuffle(nd.arange(n)),
    "shuffle rows": lambda n: nd.random.shuffle(nd.arange(2 * n).reshape(n, 2)),
    "np uniform": lambda n: mx.np.random.uniform(-1, 2, n),
    "np normal": lambda n: mx.np.random.normal(1, 2, n),
    "np randint": lambda n: mx.np.random.randint(0, 10, (n,)),
    "npx bernoulli": lambda n: mx.npx.random.bernoulli(0.3, size=n),
}


def thinned(array):
    values = array.asnumpy().ravel()
    return np.append(values[:: len(values) // 7 + 1], values[-1])


def draws(name):
    found = []
    for seed, ctx in (42, "all"), (-(2**30), mx.cpu(1)):
        mx.random.seed(seed, ctx)
        found += [thinned(SAMPLERS[name](count)) for count in COUNTS]
    return np.concatenate(found)


class Branches(gluon.HybridBlock):
    """Its layers are not used in the order in which they were made, and only some know their shapes at first."""

    def __init__(self):
        super().__init__()
        self.head, self.known = nn.Dense(3), nn.Dense(5, in_units=4)
        self.embedding, self.lstm = nn.Embedding(9, 4), gluon.rnn.LSTM(5, 2, "NTC")
        self.convolution, self.norm = nn.Conv1D(6, 3, padding=1), nn.BatchNorm()

    def hybrid_forward(self, F, tokens):
        x = self.embedding(tokens)
        left, right = self.norm(self.convolution(x)).flatten(), self.lstm(x).flatten()
        return self.head(F.concat(right, left.tanh(), self.known(x.mean(axis=1))))


def train(net, init, hybridize, workers=0):
    mx.random.seed(7)
    np.random.seed(7)
    data, labels = nd.random.randint(0, 9, (40, 6)).astype("float32"), nd.random.randint(0, 3, 40).astype("float32")
    if mx.util.is_np_array():
        data, labels = data.as_np_ndarray(), labels.as_np_ndarray()
    loader = gluon.data.DataLoader(gluon.data.ArrayDataset(data, labels), 8, shuffle=True, num_workers=workers)
    net.initialize(init)
    net.hybridize(hybridize)
    net(data[:8])
    found = [thinned(each.data()) for each in net.collect_params().values()]
    trainer, criterion = gluon.Trainer(net.collect_params(), "sgd", {"momentum": 0.9}), gluon.loss.SoftmaxCELoss()
    for _ in range(4):
        for x, y in loader:
            with autograd.record():
                loss = criterion(net(x.as_in_context(mx.cpu())), y.as_in_context(mx.cpu())).mean()
            loss.backward()
            trainer.step(1)
            found.append(loss.asnumpy().ravel())
    return np.concatenate(found)


def perceptron():
    net = nn.HybridSequential()
    net.add(nn.Dense(200, "tanh"), nn.Dense(400, "tanh"), nn.Dense(3))
    return net


def train_module():
    mx.random.seed(7)
    np.random.seed(7)
    net = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=20, name="z").tanh()
    net = mx.sym.SoftmaxOutput(mx.sym.FullyConnected(net, num_hidden=3, name="a"), name="softmax")
    batches = mx.io.NDArrayIter(nd.random.normal(shape=(40, 6)), nd.random.randint(0, 3, 40), 8, shuffle=True)
    module = mx.mod.Module(net)
    module.fit(batches, num_epoch=4, initializer=mx.init.Xavier())
    return np.concatenate([thinned(each) for _, each in sorted(module.get_params()[0].items())])


TRAININGS = {
    "default": lambda: train(Branches(), mx.init.Uniform(), False),
    "hybridized": lambda: train(Branches(), mx.init.Xavier(), True),
    "loader workers": lambda: train(perceptron(), mx.init.MSRAPrelu(), True, workers=1),
    "orthogonal": lambda: train(perceptron(), mx.init.Orthogonal(), False),
    "mx.np": mx.use_np(lambda: train(perceptron(), mx.init.Normal(0.1), True)),
    "module": train_module,
}

if __name__ == "__main__":
    np.savez_compressed(RECORDED, **{name: draws(name) for name in SAMPLERS}, **{k: f() for k, f in TRAININGS.items()})
