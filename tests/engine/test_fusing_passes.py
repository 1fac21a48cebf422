"""Each pass that fuses calls or chooses layouts does its job, and holds back where that would be wrong."""

import numpy as np
import pytest

from mxnet import autograd, nd, sym
from relight._compiler.passes.layers import use_channels_last
from relight._compiler.passes.lower import lower
from relight._compiler.passes.order import snapshot_state
from relight._compiler.passes.patterns import pick_likelihoods
from relight._compiler.passes.regions import fuse_elementwise
from relight._compiler.passes.specialize import specialize
from relight._compiler.runtime.program import Program
from relight._core.state.modes import Mode
from relight._core.types.devices import CPU
from relight._core.types.dtypes import float32, float64
from relight._core.types.specs import Spec
from tests.engine.test_compiler import operators, typed
from tests.helpers import check, leaf, plainly

X, Y = sym.var("x"), sym.var("y")
NORM = [sym.var(name) for name in ("gamma", "beta", "mean", "variance")]


def retyped(graph, dtype=float32, device=CPU, training=False, **shapes):
    specs = [Spec(node.specs[0].shape, dtype, device) for node in typed(graph, **shapes).variables]
    return lower(specialize(graph.handle, specs, device, Mode(training=training))[0])


def run(graph, **shapes):
    """Return the outputs and the gradients of a training pass."""
    rng, names = np.random.RandomState(0), graph.list_inputs()
    arrays = [leaf(rng.randn(*node.specs[0].shape)) for node in typed(graph, **shapes).variables]
    with autograd.record():
        outputs = nd.CachedOp(graph)(*arrays)
    outputs = outputs if len(graph) > 1 else [outputs]
    autograd.backward(outputs, [nd.array(rng.randn(*each.shape)) for each in outputs])
    return [*outputs, *(array.grad for name, array in zip(names, arrays, strict=True) if name != "index")]


def check_training(graph, **shapes):
    for got, want in zip(run(graph, **shapes), plainly(lambda: run(graph, **shapes)), strict=True):
        check(got, want, tol=2e-3)


@pytest.fixture
def backward_steps(monkeypatch):
    """Check a graph's gradients, and return the operators of its backward program."""
    graphs, build = [], Program.__init__
    monkeypatch.setattr(
        Program, "__init__", lambda self, graph, *rest: graphs.append(graph) or build(self, graph, *rest)
    )

    def find(graph, **shapes):
        check_training(graph, **shapes)
        graphs.clear()
        run(graph, **shapes)
        return [name for each in graphs for name in operators(each)]

    return find


# Regions.

EXP, ROW = X.exp(), X.slice_axis(0, 0, 1)
REGIONS = {
    "a chain": ((EXP * Y + 1).tanh(), ["_fused"]),
    "two outputs": (sym.Group([EXP * Y, EXP]), ["_fused_outputs"]),
    "a single call": (EXP, ["exp"]),
    "a function that has no instruction": (sym.gammaln(EXP + 1).exp() * 2, ["_fused", "gammaln", "_fused"]),
    "a value that comes back through a product": (sym.dot(EXP, Y) * EXP + 1, ["exp", "_matmul", "_fused"]),
    "a smaller value": (sym.broadcast_mul(ROW.exp() + 1, Y).tanh(), ["slice_axis", "_fused", "_fused"]),
}


@pytest.mark.parametrize("name", REGIONS)
def test_where_a_region_ends(library, name):
    graph, expected = REGIONS[name]
    shapes = dict.fromkeys(graph.list_inputs(), (4, 4))
    result = fuse_elementwise(retyped(graph, **shapes))
    calls = [node for node in result.nodes if node.plan]
    assert operators(result) + ["_fused"] * sum(bool(node.plan.epilogue) for node in calls) == expected
    check_training(graph, **shapes)


@pytest.mark.parametrize(("dtype", "shape"), [(float64, (3,)), (float32, (0, 3))])
def test_a_cpu_fuses_only_float32_arrays_that_have_elements(library, dtype, shape):
    graph = specialize(EXP.tanh().handle, [Spec(shape, dtype)], CPU, Mode(np_shape=True))[0]
    assert operators(fuse_elementwise(graph)) == ["exp", "tanh"]


def test_a_region_is_cut_before_it_has_too_many_arrays_or_calls(library):
    wide, deep = sym.add_n(*(sym.var(f"x{at}", shape=(3, 5)) for at in range(12))), sym.var("x", shape=(3, 5))
    for _ in range(40):
        deep = deep.tanh()
    for graph in wide, deep:
        assert operators(fuse_elementwise(retyped(graph))) == ["_fused", "_fused"]
        check_training(graph)


PRODUCT = sym.dot(X, Y)


@pytest.mark.parametrize(
    ("graph", "length"),
    [
        (PRODUCT * PRODUCT.sigmoid(), 2),
        (sym.Group([PRODUCT.tanh().exp(), PRODUCT]), 0),
        (sym.Group([(inner := PRODUCT.tanh()).exp(), inner]), 1),
        (sym.broadcast_add(PRODUCT.tanh(), sym.var("wider", shape=(2, 4, 4))), 1),
        (sym.broadcast_sub(PRODUCT, PRODUCT.max(axis=1, keepdims=True)), 0),
    ],
)
def test_an_epilogue_ends_at_a_value_that_is_needed_whole_or_grows(library, graph, length):
    shapes = {"x": (4, 4), "y": (4, 4)}
    plans = [node.plan for node in fuse_elementwise(retyped(graph, **shapes)).nodes if node.plan]
    assert sum(len(plan.epilogue.call.attrs["region"].calls) for plan in plans if plan.epilogue) == length
    check_training(graph, **shapes)


# Formulas that have an operator.

INDEX, SCORES = sym.var("index", shape=(5,)), X.log_softmax()


@pytest.mark.parametrize(
    ("graph", "is_replaced"),
    [
        (SCORES.pick(INDEX), True),
        (SCORES.pick(INDEX, keepdims=True, mode="wrap"), True),
        (X.log_softmax(temperature=2).pick(INDEX), False),
        (X.log_softmax(axis=0).pick(INDEX), False),
        (SCORES.pick(INDEX, axis=0), False),
        (sym.Group([SCORES.pick(INDEX), SCORES]), False),
        (X.log_softmax(dtype="float64").pick(INDEX).astype("float32"), False),
    ],
)
def test_only_a_plain_cross_entropy_skips_the_other_classes(library, graph, is_replaced):
    assert ("_log_likelihood" in operators(pick_likelihoods(retyped(graph, x=(5, 5))))) == is_replaced
    check_training(graph, x=(5, 5))


# Layouts and state.


@pytest.mark.parametrize(
    ("attrs", "options", "is_moved"),
    [
        ({}, {}, True),
        ({"layout": "NHWC"}, {}, False),
        ({}, {"dtype": float64}, False),
        ({"kernel": (1, 1, 1)}, {"x": (1, 3, 3, 3, 3)}, False),
    ],
)
def test_channels_go_last_only_where_that_is_faster(attrs, options, is_moved):
    layer = sym.Convolution(X, **{"kernel": (1, 1), "num_filter": 3} | attrs)
    graph = use_channels_last(retyped(layer, **{"x": (1, 3, 3, 3)} | options))
    assert operators(graph) == ["_channels_last"] * is_moved + ["Convolution"]


def test_only_state_that_is_both_updated_and_read_is_copied():
    def copies(graph, training):
        return operators(snapshot_state(retyped(graph, training=training, x=(2, 3)))).count("_snapshot")

    norm = sym.BatchNorm(X, *NORM)
    both = sym.broadcast_add(norm, NORM[2])
    assert [copies(both, True), copies(both, False), copies(norm, True)] == [1, 0, 0]


# Backward graphs.


def test_a_batch_norm_takes_over_the_gradient_of_a_relu_that_only_it_feeds(library, backward_steps):
    norm = sym.BatchNorm(X, fix_gamma=False)
    assert "_backward_relu_BatchNorm" in backward_steps(norm.relu(), x=(4, 3, 2, 2))
    assert "_backward_relu_BatchNorm" not in backward_steps((norm + Y).relu(), x=(4, 3, 2, 2))


@pytest.mark.parametrize(("bias", "is_absorbed"), [((64,), True), ((8, 1, 64), False), ((8, 64, 64), False)])
def test_a_bias_takes_over_the_gradient_of_a_relu_if_it_is_a_vector(library, backward_steps, bias, is_absorbed):
    steps = backward_steps(sym.broadcast_add(X, Y).relu(), x=(8, 64, 64), y=bias)
    assert ("_relu_backward_and_sum" in steps) == is_absorbed


def test_parts_of_a_projection_are_joined_only_if_they_are_neighbours(backward_steps):
    scores = sym.contrib.interleaved_matmul_selfatt_qk(X, heads=2)
    attended = sym.contrib.interleaved_matmul_selfatt_valatt(X, scores.softmax(), heads=2)
    assert backward_steps(attended, x=(3, 2, 12)).count("_join_heads") == 1
    overlapping = sym.Group([scores, sym.contrib.interleaved_matmul_selfatt_qk(X, heads=1)])
    assert backward_steps(overlapping, x=(3, 2, 12)).count("_join_heads") == 2
