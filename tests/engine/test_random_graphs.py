"""Random graphs give the same outputs, gradients and state on the tuned path as on the plain one."""

import itertools

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from mxnet import autograd, nd, sym
from relight._core.state.modes import switched
from tests.helpers import leaf

NORM = "gamma", "beta", "mean", "var"


class Network:
    """Layers that keep an image's shape. They get their parameters from `fetch`."""

    def __init__(self, F, shape, fetch):
        self.F, self.shape, self.fetch, self.numbers = F, shape, fetch, itertools.count()

    def convolve(self, x, side, groups=1, bias=True, **attrs):
        channels = self.shape[1]
        weight = self.fetch(f"weight{side}x{groups}", channels, channels // groups, side, side)
        attrs |= {"kernel": (side, side), "pad": (side // 2, side // 2), "num_filter": channels, "num_group": groups}
        return self.F.Convolution(x, weight, self.fetch("bias", channels) if bias else None, no_bias=not bias, **attrs)

    def dense(self, x):
        size = self.shape[3]
        return self.F.FullyConnected(
            x, self.fetch("dense", size, size), self.fetch("offset", size), num_hidden=size, flatten=False
        )

    def norm(self, x, axis=1, shared=False, **attrs):
        suffix = f"shared{axis}" if shared else next(self.numbers)
        vectors = [self.fetch(f"{name}_{suffix}", self.shape[axis]) for name in NORM]
        return self.F.BatchNorm(x, *vectors, axis=axis, eps=0.1, use_global_stats=shared, **attrs)

    def down_and_up(self, x):
        return self.F.slice_like(x.repeat(2, axis=2).repeat(2, axis=3), self.F.zeros(self.shape))


# Layers come twice, so that they are drawn more often.
STEPS = 2 * [
    lambda n, a, b: n.convolve(a, 3),
    lambda n, a, b: n.convolve(a, 1, bias=False),
    lambda n, a, b: n.convolve(a, 3, groups=n.shape[1]),
    lambda n, a, b: n.dense(a),
    lambda n, a, b: n.norm(a, fix_gamma=False),
    lambda n, a, b: n.F.relu(a),
    lambda n, a, b: a + b,
    lambda n, a, b: n.F.relu(n.norm(n.convolve(a, 3)) + b),
] + [
    lambda n, a, b: n.norm(a, fix_gamma=False, shared=True),
    lambda n, a, b: n.norm(a, axis=-1),
    lambda n, a, b: n.down_and_up(n.convolve(a, 3, stride=(2, 2))),
    lambda n, a, b: n.down_and_up(n.F.Pooling(a, kernel=(3, 3), stride=(2, 2), pad=(1, 1), pool_type="avg")),
    lambda n, a, b: n.F.clip(a, -0.5, 1),
    lambda n, a, b: n.F.LeakyReLU(a),
    lambda n, a, b: n.F.tanh(a) * b,
    lambda n, a, b: n.F.LayerNorm(a, n.fetch("gamma", n.shape[3]), n.fetch("beta", n.shape[3]), eps=0.1),
    lambda n, a, b: n.F.batch_dot(n.F.softmax(n.F.batch_dot(a, b, transpose_b=True) * 0.1), a),
    lambda n, a, b: n.F.broadcast_add(a, b.mean(axis=1, keepdims=True)),
    lambda n, a, b: a.transpose((0, 2, 3, 1)).reshape(n.shape),
    lambda n, a, b: a.reshape((-1, n.shape[3])).reshape(n.shape),
    lambda n, a, b: n.F.identity(a),
    lambda n, a, b: n.F.stop_gradient(a),
    lambda n, a, b: n.F.broadcast_to(a.mean(axis=3, keepdims=True), n.shape),
    lambda n, a, b: n.F.concat(*n.F.split(a, n.shape[2], axis=2)[::-1], dim=2),
]
HOW_FAR_BACK = st.sampled_from([1, 1, 1, 1, 2, 3, 5])


def build(network, steps, outputs):
    values = [network.fetch("x", *network.shape)]
    for step, *distances in steps:
        values.append(STEPS[step](network, *(values[-min(back, len(values))] for back in distances)))
    return [values[-min(back, len(values))] for back in [1, *outputs]]


def initial(name, shape):
    values = np.random.RandomState(sum(name.encode())).uniform(-1, 1, shape)
    return values + 1.5 if name.startswith("var") else values if name == "x" else values / np.sqrt(np.prod(shape[1:]))


#: The last shape suits every kernel.
GRAPHS = {
    "shape": st.sampled_from([(2, 5, 5, 5), (1, 7, 3, 9), (3, 17, 6, 2), (3, 35, 11, 15)]),
    "steps": st.lists(st.tuples(st.integers(0, len(STEPS) - 1), HOW_FAR_BACK, HOW_FAR_BACK), min_size=3, max_size=12),
    "outputs": st.lists(st.integers(1, 12), max_size=2),
    "training": st.booleans(),
}


@settings(max_examples=200)
@given(**GRAPHS)
def test_a_compiled_graph_equals_its_plain_calls_one_by_one(shape, steps, outputs, training):
    compare(shape, steps, outputs, training)


def compare(shape, steps, outputs, training, rounds=1, flags=()):
    shapes, variables = {}, {}

    def declare(name, *sizes):
        shapes[name] = sizes
        return variables.setdefault(name, sym.var(name))

    graph = sym.Group(build(Network(sym, shape, declare), steps, outputs))
    names, function = graph.list_inputs(), nd.CachedOp(graph, flags)
    heads = [nd.array(np.random.RandomState(seed).randn(*shape)) for seed in range(len(graph))]

    def whole(arrays):
        results = function(*map(arrays.get, names))
        return results if outputs else [results]

    def one_by_one(arrays):
        return build(Network(nd, shape, lambda name, *_: arrays[name]), steps, outputs)

    def run(evaluate):
        arrays = {name: leaf(initial(name, sizes)) for name, sizes in shapes.items()}
        for _ in range(rounds):
            predicted = evaluate(arrays)
            with autograd.record(train_mode=training):
                recorded = evaluate(arrays)
            autograd.backward(recorded, heads)
        inputs = [arrays[name] for name in names]
        found = [*predicted, *recorded, *evaluate(arrays), *inputs, *(array.grad for array in inputs)]
        return [array.asnumpy() for array in found]

    with switched(tuned=False):
        expected = run(one_by_one)
    for got, want in zip(run(whole), expected, strict=True):
        # In the mean, since rounding can put an element on the other side of a ReLU's corner.
        assert np.abs(got - want).mean() <= 2e-3 * (np.abs(want).mean() + 0.1)
