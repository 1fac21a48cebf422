"""Random graphs give the same outputs, gradients and state on the tuned path as on the plain one."""

import itertools
from functools import reduce

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from mxnet import autograd, nd, sym
from relight._core.state.modes import switched
from tests.engine.twins import SHARED_LIBRARY
from tests.helpers import leaf, plainly, with_threads

# Networks.

NORM = "gamma", "beta", "mean", "var"


class Network:
    """Layers that keep an image's shape. They get their parameters from `fetch`, and suit any batch and height."""

    def __init__(self, F, shape, fetch):
        self.F, self.shape, self.fetch, self.numbers = F, shape, fetch, itertools.count()
        self.internal, self.x = F._internal, fetch("x", *shape)

    def convolve(self, x, side, groups=1, bias=True, **attrs):
        channels = self.shape[1]
        weight = self.fetch(f"weight{side}x{groups}", channels, channels // groups, side, side)
        attrs |= {"kernel": (side, side), "pad": (side // 2, side // 2), "num_filter": channels, "num_group": groups}
        return self.F.Convolution(x, weight, self.fetch("bias", channels) if bias else None, no_bias=not bias, **attrs)

    def dense(self, x):
        size = self.shape[3]
        return self.F.FullyConnected(x, self.matrix(), self.fetch("offset", size), num_hidden=size, flatten=False)

    def norm(self, x, axis=1, shared=False, **attrs):
        suffix = f"shared{axis}" if shared else next(self.numbers)
        vectors = [self.fetch(f"{name}_{suffix}", self.shape[axis]) for name in NORM]
        return self.F.BatchNorm(x, *vectors, axis=axis, eps=0.1, use_global_stats=shared, **attrs)

    def down_and_up(self, x):
        return self.F.slice_like(x.repeat(2, axis=2).repeat(2, axis=3), self.x)

    def as_sequence(self, x, layer):
        return layer(x.reshape((0, 0, -1))).reshape_like(x)

    def convolve_sequence(self, x, groups=1):
        channels = self.shape[1]
        weight = self.fetch(f"taps{groups}", channels, channels // groups, 3)
        return self.F.Convolution(x, weight, kernel=3, pad=1, num_filter=channels, num_group=groups, no_bias=True)

    def excite(self, x, pooled, gate):
        """Scale each channel of each image by a function of all its channels' means."""
        channels = self.shape[1]
        squeezed = self.F.FullyConnected(pooled, self.fetch("squeeze", 3, channels), num_hidden=3, no_bias=True)
        gates = self.F.dot(squeezed.relu(), self.fetch("excite", 3, channels))
        gates = self.F.broadcast_add(gates, self.fetch("bias", channels))
        return self.F.broadcast_mul(x, gate(gates).expand_dims(2).expand_dims(3))

    def preactivate(self, x):
        return self.convolve(self.norm(x, fix_gamma=False).relu(), 1, bias=False)

    def matrix(self):
        return self.fetch("dense", self.shape[3], self.shape[3])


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
    lambda n, a, b: a.transpose((0, 2, 3, 1)).reshape_like(a),
    lambda n, a, b: a.reshape((-1, n.shape[3])).reshape((-1, n.shape[1], 1, n.shape[3])).reshape_like(b),
    lambda n, a, b: n.F.identity(a),
    lambda n, a, b: n.F.stop_gradient(a),
    lambda n, a, b: n.F.broadcast_to(a.mean(axis=3, keepdims=True), (0, 0, 0, n.shape[3])),
    lambda n, a, b: n.F.concat(*n.F.split(a, n.shape[3], axis=3)[::-1], dim=3),
    # Blocks.
    lambda n, a, b: n.excite(a, a.mean(axis=(2, 3)), n.F.sigmoid),
    lambda n, a, b: n.excite(a, n.F.contrib.AdaptiveAvgPooling2D(b, output_size=1), n.F.hard_sigmoid),
    lambda n, a, b: n.excite(a, n.internal._npi_mean(a, axis=(2, 3), keepdims=True), n.internal._npx_sigmoid),
    lambda n, a, b: n.convolve(n.excite(a, n.F.Pooling(a, global_pool=True, pool_type="avg"), n.F.tanh), 1),
    lambda n, a, b: n.preactivate(n.convolve(n.preactivate(a), 5, groups=n.shape[1])) + a,
    lambda n, a, b: n.convolve(n.F.concat(a, b).tanh().slice_axis(1, 1, n.shape[1] + 1), 1),
    # Sequences.
    lambda n, a, b: n.as_sequence(a, lambda x: n.norm(n.convolve_sequence(x)).relu()),
    lambda n, a, b: n.as_sequence(a, lambda x: n.convolve_sequence(x * x.sigmoid(), groups=n.shape[1])),
    lambda n, a, b: n.as_sequence(a, lambda x: n.F.Pooling(x, kernel=3, pad=1, pool_type="avg")),
    # Other spellings.
    lambda n, a, b: n.F.Activation(a, "softrelu") - n.F.Activation(b, "softsign"),
    lambda n, a, b: a * (a + 3).clip(0, 6) / 6,
    lambda n, a, b: n.F.LeakyReLU(a, n.fetch("slopes", n.shape[1]), act_type="prelu"),
    lambda n, a, b: n.internal._npi_add(n.F.LeakyReLU(a, act_type="gelu"), n.F.LeakyReLU(b, act_type="elu")),
    lambda n, a, b: n.F.add_n(a, b, a.zeros_like()) * a.ones_like() * 1,
    lambda n, a, b: n.F.broadcast_mul(a, n.F.arange(n.shape[3]).cos()),
    lambda n, a, b: n.F.dot(a, n.matrix(), transpose_b=True),
    lambda n, a, b: n.internal._npi_add(n.internal._np_dot(a, n.matrix()), n.fetch("offset", n.shape[3])),
    lambda n, a, b: n.internal._npi_matmul(a, n.internal._npi_matmul(a.swapaxes(2, 3), b * 0.1).tanh()),
    lambda n, a, b: n.internal._np_transpose(a.transpose((0, 2, 3, 1)) * 2, axes=(0, 3, 1, 2)),
    lambda n, a, b: a.flatten().expand_dims(1).tanh().squeeze(1).reshape_like(a),
    lambda n, a, b: b.mean(axis=(2, 3), keepdims=True).broadcast_like(a) - a,
    lambda n, a, b: n.internal._npi_concatenate(a.slice_axis(1, 0, 2), b.slice_axis(1, 2, None), axis=1),
]
HOW_FAR_BACK = st.sampled_from([1, 1, 1, 1, 2, 3, 5])


def build(network, steps, outputs):
    values = [network.x]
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


@settings(max_examples=25, suppress_health_check=SHARED_LIBRARY)
@given(**GRAPHS, later=st.lists(st.tuples(st.integers(2, 4), st.integers(2, 14)), min_size=3, max_size=3))
def test_a_compiled_graph_equals_its_plain_calls_one_by_one(library, shape, steps, outputs, training, later):
    later.insert(2, (1, later[0][1]))
    with_threads(2, lambda: compare(shape, steps, outputs, training, later=later))


def compare(shape, steps, outputs, training, rounds=1, flags=(), later=()):
    """`later` has the batch and the height of each further shape that the same compiled graph is called with."""
    shapes, variables = {}, {}

    def declare(name, *sizes):
        shapes[name] = sizes
        return variables.setdefault(name, sym.var(name))

    graph = sym.Group(build(Network(sym, shape, declare), steps, outputs))
    names, function = graph.list_inputs(), nd.CachedOp(graph, flags)

    def whole(arrays):
        results = function(*map(arrays.get, names))
        return results if outputs else [results]

    def one_by_one(arrays):
        return build(Network(nd, shape, lambda name, *_: arrays[name]), steps, outputs)

    def run(evaluate):
        arrays = {name: leaf(initial(name, sizes)) for name, sizes in shapes.items()}
        heads = [nd.array(np.random.RandomState(seed).randn(*shapes["x"])) for seed in range(len(graph))]
        for _ in range(rounds):
            predicted = evaluate(arrays)
            with autograd.record(train_mode=training):
                recorded = evaluate(arrays)
            autograd.backward(recorded, heads)
        inputs = [arrays[name] for name in names]
        found = [*predicted, *recorded, *evaluate(arrays), *inputs, *(array.grad for array in inputs)]
        return [array.asnumpy() for array in found]

    for batch, height in [shape[::2], *later]:
        shapes["x"] = batch, shape[1], height, shape[3]
        for got, want in zip(run(whole), plainly(run, one_by_one), strict=True):
            # In the mean, since rounding can put an element on the other side of a ReLU's corner.
            assert got.shape == want.shape
            assert np.abs(got - want).mean() <= 2e-3 * (np.abs(want).mean() + 0.1)


# Elementwise chains.


def call(name, **attrs):
    return lambda F, *inputs: getattr(F._internal if name[0] == "_" else F, name)(*inputs, **attrs)


def calls(names, **attrs):
    return {f"{name}{attrs or ''}": call(name, **attrs) for name in names.split()}


def spelled(pattern, names):
    return " ".join(pattern.format(name) for name in names.split())


_EXACT = "negative abs sign square reciprocal floor ceil trunc fix rint"
_INEXACT = "sqrt exp expm1 log log1p tanh sin"
_TESTS = "equal not_equal greater greater_equal lesser lesser_equal logical_and logical_or logical_xor"
_WITH_SCALAR = spelled("_{}_scalar", f"plus minus rminus mul div rdiv maximum minimum {_TESTS}")
_WITH_SCALAR += " " + spelled("_npi_{}_scalar", "add subtract rsubtract multiply true_divide rtrue_divide")
#: Functions of one array whose every bit is the same however they are computed, and the others.
EXACT = {
    **calls(f"{_EXACT} {spelled('_npi_{}', _EXACT)} relu _npx_relu softsign hard_sigmoid logical_not round smooth_l1"),
    **calls("identity stop_gradient ones_like zeros_like LeakyReLU"),
    **calls("clip", a_min=0, a_max=2),
    **calls("Activation", act_type="relu"),
    **calls("Activation", act_type="softsign"),
    **{name: f for scalar in (0, 1, -0.7, np.inf) for name, f in calls(_WITH_SCALAR, scalar=scalar).items()},
}
INEXACT = {
    **calls(f"{_INEXACT} {spelled('_npi_{}', _INEXACT)} rsqrt erf sigmoid _npx_sigmoid"),
    **calls("_power_scalar _npi_power_scalar", scalar=2),
    **calls("_power_scalar", scalar=3),
    **{f"Activation {kind}": call("Activation", act_type=kind) for kind in ("sigmoid", "tanh", "softrelu")},
    **{kind: call("LeakyReLU", act_type=kind) for kind in ("elu", "selu")},
    # On a CPU, ATen's GELU of infinity depends on the layout, as does the place in its tail where it reaches zero.
    "gelu": lambda F, x: F.LeakyReLU(x.clip(-4, 1e30), act_type="gelu"),
}
_ARITHMETIC = "add sub mul div"
BROADCASTING = calls(
    spelled("broadcast_{}", f"{_ARITHMETIC} {_ARITHMETIC} maximum minimum {_TESTS}")
    + " "
    + spelled("_npi_{}", "add subtract multiply true_divide")
)
#: These are given operands of one shape.
ALIKE = {
    **calls(f"{spelled('elemwise_{}', _ARITHMETIC)} {spelled('_{}', f'maximum minimum grad_add {_TESTS}')} add_n"),
    "where": lambda F, a, b: F.where(a, b, -a),
}
FUNCTIONS = EXACT | INEXACT | BROADCASTING | ALIKE
# Which of 0 and -0 ATen takes for the larger depends on their place in the array. Adding zero makes both 0.
FUNCTIONS |= {name: lambda *given, f=f: f(*given) + 0 for name, f in FUNCTIONS.items() if "imum" in name}
NAMES = [[name for name in EXACT if ("scalar" in name) == side] for side in (False, True)]
NAMES += [list(INEXACT), list(ALIKE), list(BROADCASTING), [f"broadcast_{name}" for name in _ARITHMETIC.split()]]
SPECIAL = [0, 0, 0, -0.0, 1, -1, 2, np.nan, np.inf, -np.inf, 1e30, -200]


class Operand:
    """An input of a chain. It broadcasts along some axes, may lack the first few, and is read through a view."""

    def __init__(self, rank, missing, mask, view):
        self.is_whole = [None if axis < min(missing, rank - 1) else not mask >> axis & 1 for axis in range(rank)]
        self.ndim, self.view = rank - self.is_whole.count(None), view

    def values(self, shape, rng):
        sizes = [size if is_whole else 1 for size, is_whole in zip(shape, self.is_whole, strict=True)][-self.ndim :]
        stored = {
            "transposed": sizes[::-1],
            "channels last": [*sizes[:1], *sizes[2:], *sizes[1:2]],
            "cut": [*sizes[:-1], sizes[-1] + 1],
            "every other": [2 * size for size in sizes],
        }.get(self.view, sizes)
        return np.where(rng.rand(*stored) < 0.15, rng.choice(SPECIAL, stored), rng.randn(*stored))

    def read(self, stored):
        if self.view == "transposed":
            return stored.transpose()
        if self.view == "channels last" and self.ndim > 2:
            return stored.transpose((0, self.ndim - 1, *range(1, self.ndim - 1)))
        if self.view == "every other":
            return stored.slice((None,) * self.ndim, (None,) * self.ndim, (2,) * self.ndim)
        return stored.slice_axis(-1, 1, None) if self.view == "cut" else stored

    def __repr__(self):
        return f"<{self.is_whole}, {self.view}>"


def chain(F, operands, inputs, steps, outputs, perturb=lambda value: value):
    values = [(operand.read(each), operand.is_whole) for operand, each in zip(operands, inputs, strict=True)]
    for name, *distances in steps:
        (a, of_a), (b, of_b) = (values[-1 - back % len(values)] for back in distances)
        if name in EXACT or name in INEXACT:
            result = FUNCTIONS[name](F, a)
            values.append((perturb(result) if name in INEXACT else result, of_a))
            continue
        if name in ALIKE and of_a != of_b:
            both = F.broadcast_add(a.zeros_like(), b.zeros_like())
            a, b = (F.broadcast_like(lift(x, own, of_a, of_b), both) for x, own in ((a, of_a), (b, of_b)))
        values.append(
            (FUNCTIONS[name](F, a, b), [x or (x if y is None else y) for x, y in zip(of_a, of_b, strict=True)])
        )
    return [values[-1 - back % len(steps)][0] for back in [0, *outputs]]


def lift(value, own, *others):
    """Give a value the leading axes that it lacks."""
    missing = own.count(None) - min(each.count(None) for each in others)
    return reduce(lambda x, _: x.expand_dims(0), range(missing), value)


@st.composite
def shapes_and_operands(draw):
    rank = draw(st.integers(1, 5))
    sizes = [st.sampled_from([1, 2, 3, 5, 16] if rank > 3 else [1, 2, 3, 7, 16, 33])] * (rank - 1)
    last = st.sampled_from([1, 2, 5, 16, 21, 67, *[1100] * (rank < 3)])
    shapes = draw(st.lists(st.tuples(*sizes, last).filter(lambda each: np.prod(each) < 20000), min_size=2, max_size=2))
    # Shapes that differ little take the same path through the passes, and so share a template.
    shapes += [tuple(size + (size > 1) for size in shapes[1]), (1, *shapes[1][1:])]
    views = st.sampled_from(["plain", "plain", "transposed", "channels last", "cut", "every other"])
    masks = st.just(0) | st.integers(0, 2**rank - 1)
    operand = st.builds(Operand, st.just(rank), st.sampled_from([0, 0, 0, 1, 2, 4]), masks, views)
    return shapes, draw(st.lists(operand, min_size=1, max_size=5))


def kinds(values):
    return np.select([np.isnan(values), np.isinf(values), values == 0], [3, 2 * np.sign(values), 0], 1)


@settings(max_examples=60, suppress_health_check=SHARED_LIBRARY)
@given(
    given=shapes_and_operands(),
    steps=st.lists(
        st.tuples(st.one_of(*map(st.sampled_from, NAMES)), st.sampled_from([0, 0, 0, 1, 2]), st.integers(0, 9)),
        min_size=2,
        max_size=14,
    ),
    outputs=st.lists(st.integers(0, 13), max_size=3),
    threads=st.integers(1, 3),
)
def test_a_fused_chain_has_nan_infinity_and_zeros_where_its_calls_do(library, given, steps, outputs, threads):
    shapes, operands = given
    graph = sym.Group(chain(sym, operands, [sym.var(str(at)) for at in range(len(operands))], steps, outputs))
    function, read = nd.CachedOp(graph), list(map(int, graph.list_inputs()))
    is_exact, rng = not any(name in INEXACT for name, *_ in steps), np.random.RandomState(0)

    def whole(arrays):
        results = function(*(arrays[at] for at in read))
        return results if outputs else [results]

    def run(evaluate):
        arrays = [leaf(each) for each in values]
        predicted = evaluate(arrays)
        with autograd.record():
            recorded = evaluate(arrays)
        heads = [nd.array(np.random.RandomState(at).randn(*each.shape)) for at, each in enumerate(recorded)]
        autograd.backward(recorded, heads)
        return [each.asnumpy() for each in (*predicted, *recorded, *(array.grad for array in arrays))]

    def one_by_one(*perturb):
        return plainly(run, lambda arrays: chain(nd, operands, arrays, steps, outputs, *perturb))

    broadcasts = not all(all(operand.is_whole) for operand in operands)
    perturbations = [lambda x: x * (1 + 1e-6), lambda x: x * (1 - 1e-6)]
    perturbations.append(lambda x: x * nd.array(1 + rng.choice([-1e-6, -5e-7, 5e-7, 1e-6], x.shape)))
    for shape in shapes:
        values = [operand.values(shape, rng) for operand in operands]
        with switched(merging=False):  # Merging changes the order in which gradients are added.
            found = with_threads(threads, lambda: run(whole))
        others = [] if is_exact else list(map(one_by_one, perturbations))
        for at, (got, want, *perturbed) in enumerate(zip(found, one_by_one(), *others, strict=True)):
            assert got.shape == want.shape
            is_gradient = at >= 2 * len(graph)
            if is_exact and not is_gradient:
                np.testing.assert_array_equal(got, want)
            # An element counts only if the last digits of such a function as `exp` do not decide it.
            counts = np.ones(want.shape, bool)
            for each in perturbed:
                counts &= (kinds(each) == kinds(want)) & np.isclose(each, want, 1e-3, 1e-5, equal_nan=True)
            np.testing.assert_allclose(got[counts], want[counts], 1e-2, 1e-4)
            if not (is_gradient and broadcasts):  # A sum cancels exactly only in some orders.
                np.testing.assert_array_equal(got[counts] == 0, want[counts] == 0)
