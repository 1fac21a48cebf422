"""Random elementwise chains, written with `mx.np` and with SINGA, give compiled what their plain calls give."""

import operator
from functools import partial

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import mxnet as mx
from singa import autograd as ops
from singa import model, tensor
from tests.engine.twins import SHARED_LIBRARY
from tests.helpers import plainly

SPECIAL = [0, 0, -0.0, 1, -1, np.nan, np.inf, -np.inf]


def unary(function, *args):
    return lambda a, b: function(a, *args)


def unsigned(x):
    """Which of 0 and -0 ATen takes for the larger depends on their place in the array. This makes both 0."""
    return ops.add(x, tensor.zeros((1,)))


# A step is a function of two values. These give the same bits however they are computed, so any may follow.
SINGA = [
    *2 * [ops.add, ops.sub, ops.mul, ops.div],
    lambda a, b: unsigned(ops.max(a, b)),
    lambda a, b: unsigned(ops.min(a, b)),
    *[ops.sum, ops.mean, ops.prelu, ops.greater, ops.less, ops.equal],
    *map(unary, [ops.abs, ops.negative, ops.reciprocal, ops.relu, ops.sign, ops.softsign, ops.identity]),
    *map(unary, [ops.ceil, ops.floor, ops.round, ops.rounde, ops.hardsigmoid]),
    unary(ops.leakyrelu, 0.1),
    unary(ops.clip, -0.5, 2.0),
]
# These come only at the end, where their last digits decide nothing.
SINGA_LAST = [
    *map(unary, [ops.exp, ops.log, ops.sqrt, ops.sigmoid, ops.tanh, ops.softplus, ops.elu, ops.selu, ops.erf])
]


def numpy(name, *args):
    return lambda F, a, b: getattr(F.npx if name in ("relu", "sigmoid") else F.np, name)(a, *args)


def arithmetic(function, *operands):
    return lambda F, a, b: function(*({"a": a, "b": b}.get(each, each) for each in operands))


NUMPY = [
    *(
        arithmetic(function, *operands)
        for function in (operator.add, operator.sub, operator.mul, operator.truediv)
        for operands in ("ab", "ab", "ba", ("a", 1), ("a", 0), (-0.7, "a"))
    ),
    *map(numpy, "negative abs sign square reciprocal floor ceil trunc rint relu zeros_like ones_like".split()),
    numpy("clip", -0.5, 2),
    lambda F, a, b: F.np.maximum(a, 0) + 0,  # See `unsigned`.
    lambda F, a, b: F.np.maximum(a, b) + 0,
    lambda F, a, b: F.np.minimum(a, b) + 0,
    lambda F, a, b: F.np.where(a > b, a, b),
    lambda F, a, b: (a <= b).astype("float32") * a,
]
NUMPY_LAST = [*map(numpy, "exp expm1 log log1p sqrt tanh sigmoid".split())]


def chains(functions, last):
    step = st.tuples(st.integers(0, len(functions) - 1), st.sampled_from([0, 0, 0, 1, 2]), st.integers(0, 9))
    return given(
        steps=st.lists(step, min_size=3, max_size=12),
        last=st.integers(0, len(last) - 1),
        shape=st.tuples(st.integers(2, 3), st.integers(2, 7), st.sampled_from([2, 5, 16, 21, 67])),
        masks=st.tuples(st.integers(0, 7), st.integers(0, 7)),
    )


def evaluate(functions, steps, last, inputs):
    """The last outputs read every input, so that each has a gradient."""
    values = list(inputs)
    for function, *distances in steps:
        values.append(functions[function](*(values[-1 - back % len(values)] for back in distances)))
    return [last(values[-1], None), values[-2], *(functions[0](each, each) for each in inputs)]


def compare(compiled, eager, shape, masks):
    """Each function returns a chain's first two outputs, and its inputs' gradients.

    The second shape makes a template, the third uses it, and the fourth fails its guards.
    """
    rng = np.random.RandomState(0)
    for sizes in [*(np.add(shape, more) for more in range(3)), (1, *shape[1:])]:
        shapes = [[1 if mask >> axis & 1 else size for axis, size in enumerate(sizes)] for mask in (*masks, 0)]
        values = [np.where(rng.rand(*each) < 0.2, rng.choice(SPECIAL, each), rng.randn(*each)) for each in shapes]
        values = [each.astype("float32") for each in values]
        found, expected = compiled(values), plainly(eager, values)
        assert [each.shape for each in found] == [each.shape for each in expected]
        np.testing.assert_allclose(found[0], expected[0], 1e-5, 1e-37)
        np.testing.assert_array_equal(found[1], expected[1])
        for got, want in zip(found[2:], expected[2:], strict=True):  # A gradient's terms may be added in any order.
            np.testing.assert_allclose(got, want, 1e-3, 1e-3 * np.abs(want[np.isfinite(want)]).max(initial=1))


@settings(max_examples=8, suppress_health_check=SHARED_LIBRARY)
@chains(NUMPY, NUMPY_LAST)
def test_a_hybridized_numpy_chain(library, steps, last, shape, masks):
    class Chain(mx.gluon.HybridBlock):
        def hybrid_forward(self, F, *inputs):
            return evaluate([partial(each, F) for each in NUMPY], steps, partial(NUMPY_LAST[last], F), inputs)

    def run(block, values):
        inputs = list(map(mx.np.array, values))
        for each in inputs:
            each.attach_grad()
        with mx.autograd.record():
            loss = sum(each.sum() for each in block(*inputs)[1:])
        loss.backward()
        return [each.asnumpy() for each in (*block(*inputs)[:2], *(each.grad for each in inputs))]

    compiled = Chain()
    compiled.hybridize()
    with mx.np_shape():
        compare(partial(run, compiled), partial(run, Chain()), shape, masks)


@settings(max_examples=8, suppress_health_check=SHARED_LIBRARY)
@chains(SINGA, SINGA_LAST)
def test_a_singa_chain_as_a_graph(library, monkeypatch, steps, last, shape, masks):
    class Chain(model.Model):
        def forward(self, *inputs):
            return evaluate(SINGA, steps, SINGA_LAST[last], inputs)

    def run(forward, values):
        inputs = list(map(tensor.from_numpy, values))
        for each in inputs:
            each.requires_grad = each.stores_grad = True
        forward(*inputs)  # The first call of a graph traces it.
        outputs = forward(*inputs)
        loss = ops.sum(*(ops.reduce_sum(each) for each in outputs[1:]))
        gradients = {id(each): gradient for each, gradient in ops.backward(loss)}
        return list(map(tensor.to_numpy, [*outputs[:2], *(gradients[id(each)] for each in inputs)]))

    monkeypatch.setattr(ops, "training", True)
    compiled = Chain()
    compiled.graph()
    compare(partial(run, compiled.forward), partial(run, Chain().forward), shape, masks)
    assert not compiled._graphs.refused
