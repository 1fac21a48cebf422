"""Lowering, simplification and constant folding do what they say, and lose no effect."""

import importlib
import json
import pkgutil

import numpy as np
import pytest

import mxnet as mx
import singa.autograd
import singa.layer
import singa.model
import singa.tensor
from mxnet import autograd, gluon, nd, sym
from relight._compiler import passes, pipeline
from relight._compiler.passes.constants import fold_constants
from relight._compiler.passes.lower import lower
from relight._compiler.passes.simplify import simplify
from relight._compiler.runtime.program import Program
from relight._core.ops import registry
from relight._core.ops.operator import Op
from relight._core.state.modes import Mode, switched
from tests.engine.test_compiler import operators, typed
from tests.helpers import check, leaf, random_array
from tests.operators import running, table
from tests.operators.table import Case, positive, uniform

X = sym.var("x")
GAMMA, BETA, MEAN, VARIANCE = NORM = [sym.var(name) for name in ("gamma", "beta", "mean", "variance")]

# Lowering.

LOWERED = {op for op in registry.operators() if op.lowering}
SEQUENCE, IMAGE = uniform(2, 4, 7), uniform(2, 3, 4, 5)
VECTORS = uniform(4), uniform(4), table.constant(uniform(4)), table.constant(positive(4))
WINDOW = {"kernel": (3,), "stride": (2,), "pad": (1,)}
#: Calls that only a lowering treats specially, beside those of the table of operators.
SPECIAL = [
    Case("mean", "images", IMAGE, axis=(2, 3)),
    Case("mean", "images, by exclusion", IMAGE, axis=(0, 1), exclude=True, keepdims=True),
    Case("_npi_mean", "images", IMAGE, axis=(-1, 2), dtypes=table.FLOATS),
    Case("_npi_mean", "images, widened", IMAGE, axis=(2, 3), dtype="float64"),
    Case("_contrib_AdaptiveAvgPooling2D", "to a pixel", IMAGE, output_size=1, dtypes=table.FLOATS),
    Case(
        "Convolution",
        "1-D",
        SEQUENCE,
        uniform(6, 2, 3),
        uniform(6),
        num_filter=6,
        num_group=2,
        dilate=(2,),
        **WINDOW,
        dtypes=table.FLOATS,
    ),
    *(Case(name, "1-D", SEQUENCE, *VECTORS, dtypes=["float32"]) for name in ("BatchNorm", "BatchNorm_v1")),
    *(
        Case(
            "Pooling",
            f"1-D {kind} {attrs}",
            SEQUENCE,
            pool_type=kind,
            p_value=2,
            dtypes=table.FLOATS,
            **WINDOW,
            **attrs,
        )
        for kind in ("max", "avg", "sum", "lp")
        for attrs in ({}, {"pooling_convention": "full", "count_include_pad": False}, {"global_pool": True})
    ),
]
CASES = [case for family in table.families().values() for case in family.CASES if registry.get(case.op) in LOWERED]
CASES += SPECIAL


#: These have no rows, since no function of `mx.nd` calls them. tests/quantization and test_integer_kernels.py do.
IN_QUANTIZED_GRAPHS = "_sg_mkldnn_", "_integer_layer"
WITH_ROWS = [op for op in LOWERED if not op.name.startswith(IN_QUANTIZED_GRAPHS)]


@pytest.mark.parametrize("op", sorted(WITH_ROWS, key=str), ids=lambda op: op.name)
def test_a_lowering_keeps_values_and_gradients(op, monkeypatch):
    monkeypatch.setattr(pipeline, "PASSES", [each for each in pipeline.PASSES if each[0] is lower])
    cases = [case for case in CASES if registry.get(case.op) is op]
    assert cases
    for case in cases:
        for dtype in {"float32", "float16", "int32"}.intersection(case.dtypes) or case.dtypes[:1]:
            results = []
            for tuned in True, False:
                mx.random.seed(0)
                with switched(tuned=tuned), mx.np_shape(case.np_shape):
                    arrays = running.arrays_for(case, dtype)
                    found = running.symbolic(case, dtype, arrays, running.has_gradients(case, dtype))
                results.append([*found.outputs, *found.inputs, *found.grads.values()])
            for got, want in zip(*results, strict=True):
                tolerance = 1e-2 if dtype == "float16" else 1e-5
                assert (got.shape, got.dtype) == (want.shape, want.dtype), str(case)
                np.testing.assert_allclose(got.asnumpy(), want.asnumpy(), tolerance, tolerance, err_msg=str(case))


def test_no_pass_names_another_spelling():
    """The exceptions are canonical for images, and are lowered only for sequences."""
    modules = [
        importlib.import_module(f"{passes.__name__}.{each.name}") for each in pkgutil.iter_modules(passes.__path__)
    ]
    values = [value for module in modules for value in vars(module).values()]
    values += [each for value in values if type(value) in (dict, list, tuple, set, frozenset) for each in value]
    named = {value.name for value in values if isinstance(value, Op) and value.lowering}
    assert named == {"BatchNorm", "Convolution", "LeakyReLU", "Pooling", "_integer_layer", "_npi_mean"}


def test_a_file_may_read_a_hidden_output_of_a_call_that_has_a_lowering():
    graph = json.loads(sym.BatchNorm(X, *NORM).tojson())
    graph["heads"][0][1] = 1
    data, function = random_array(2, 4, 3), nd.CachedOp(sym.load_json(json.dumps(graph)))
    with autograd.record():
        check(function(data, *(nd.ones(4) for _ in NORM)), data.mean(axis=(0, 2)), tol=1e-4)


class Classic(gluon.HybridBlock):
    def hybrid_forward(self, F, x, first, second, dense, bias):
        image = F.Activation(F.Convolution(x, first, kernel=(3, 3), pad=(1, 1), num_filter=4, no_bias=True), "relu")
        image = F.Convolution(image, second, kernel=(1, 1), num_filter=4, no_bias=True) + image
        features = F.contrib.AdaptiveAvgPooling2D(image * F.sigmoid(image), 1).flatten()
        return F.FullyConnected(features, dense, bias, num_hidden=3)


class NumPy(gluon.HybridBlock):
    def hybrid_forward(self, F, x, first, second, dense, bias):
        image = F.npx.relu(F.npx.convolution(x, first, kernel=(3, 3), pad=(1, 1), num_filter=4, no_bias=True))
        image = F.npx.convolution(image, second, kernel=(1, 1), num_filter=4, no_bias=True) + image
        return F.np.dot((image * F.npx.sigmoid(image)).mean(axis=(2, 3)), dense) + bias


class Singa(singa.model.Model):
    def __init__(self):
        super().__init__()
        self.first, self.second = singa.layer.Conv2d(4, 3, padding=1, bias=False), singa.layer.Conv2d(4, 1, bias=False)
        self.dense = singa.layer.Linear(3)

    def forward(self, x):
        ops = singa.autograd
        image = ops.relu(self.first(x))
        image = ops.add(self.second(image), image)
        return self.dense(ops.flatten(ops.globalaveragepool(ops.mul(image, ops.sigmoid(image)))))


def test_every_front_end_reaches_the_same_steps(library, monkeypatch):
    graphs, build = [], Program.__init__
    monkeypatch.setattr(
        Program, "__init__", lambda self, graph, *rest: graphs.append(graph) or build(self, graph, *rest)
    )
    shapes = (2, 2, 6, 6), (4, 2, 3, 3), (4, 4, 1, 1)
    for block, ones, dense in (Classic(), nd.ones, (3, 4)), (NumPy(), mx.np.ones, (4, 3)):
        block.hybridize()
        with mx.np_shape(ones is mx.np.ones):
            block(*map(ones, [*shapes, dense, (3,)]))
    model, x = Singa(), singa.tensor.ones(shapes[0])
    model.compile([x], is_train=False, use_graph=True)
    for _ in range(2):
        model(x)

    assert [operators(graph) for graph in graphs] == [["_layers"]] * 3
    for graph in graphs:
        plans = [step.plan for step in graph.outputs[0].node.call.attrs["layers"].steps]
        assert [plan.call.op.name for plan in plans] == ["_prepared_layer"] * 2 + ["Pooling", "_prepared_layer"]
        fused = [
            [call.op.name for call, _ in plan.epilogue.call.attrs["region"].calls] for plan in plans if plan.epilogue
        ]
        assert fused == [["relu"], ["broadcast_add", "sigmoid", "broadcast_mul"], *fused[2:]]


# Simplification and folding.

ONES, SPREAD = sym.ones_like(X), sym.broadcast_like(X.slice_axis(0, 0, 1), X)
SIMPLER = {
    "neutral numbers": ((X * 1 / 1) ** 1, []),
    "a sum with zero, which loses the sign of a zero": (X + 0, ["_plus_scalar"]),
    "copies and casts": (sym.Dropout(sym.identity(X)).astype("float32"), []),
    "a product with ones": (ONES * X, []),
    "a double negative": (sym.negative(sym.negative(X)), []),
    "reshapes": (X.reshape(-1).expand_dims(0).reshape((6, 4)), ["_np_reshape"]),
    "reshapes that cancel": (X.flatten().exp().reshape_like(X), ["exp"]),
    "transposes": (X.transpose((1, 2, 0)).swapaxes(0, 1), ["transpose"]),
    "transposes that cancel": (X.transpose((1, 2, 0)).transpose((2, 0, 1)), []),
    "a broadcast operand": (X - SPREAD, ["slice_axis", "broadcast_sub"]),
    "both operands broadcast": (SPREAD * SPREAD, ["slice_axis", "_npi_broadcast_to", "broadcast_mul"]),
    "both operands constant": (ONES + ONES, ["_constant", "broadcast_add"]),
}


@pytest.mark.parametrize("name", SIMPLER)
def test_simplification_removes_calls_and_changes_no_bit(name):
    graph, left = SIMPLER[name]
    assert operators(simplify(lower(typed(graph, x=(2, 3, 4))))) == left
    data = nd.array(np.resize([-0.0, np.nan, 0, np.inf, -1.5, 1e-42, 3], (2, 3, 4)))
    found = nd.CachedOp(graph)(data).asnumpy()
    with switched(tuned=False):
        expected = nd.CachedOp(graph)(data).asnumpy()
    assert (found.shape, found.tobytes()) == (expected.shape, expected.tobytes())


def test_only_a_graph_that_will_be_differentiated_keeps_what_stops_gradients():
    graph = typed(sym.stop_gradient(X), x=(2,))
    assert [operators(simplify(graph, for_gradient)) for for_gradient in (False, True)] == [[], ["BlockGrad"]]


def test_only_small_constants_that_draw_nothing_are_folded():
    def folded(constant):
        return operators(fold_constants(lower(typed(sym.broadcast_add(X, constant), Mode(training=True), x=(1,)))))

    assert folded(sym.arange(4).exp() * sym.ones(4)) == ["_folded", "broadcast_add"]
    assert folded(sym.Dropout(sym.arange(4).exp())) == ["_folded", "Dropout", "broadcast_add"]
    assert "_folded" not in folded(sym.ones(1 << 20).exp())


def test_nothing_overwrites_a_folded_constant():
    constant = sym.arange(4) * 2
    function = nd.CachedOp(sym.Group([constant, constant.reshape((2, 2)), (sym.arange(4).square() + X).relu()]))
    for _ in range(2):
        for output, expected in zip(function(nd.ones(4)), [[0, 2, 4, 6], [[0, 2], [4, 6]], [1, 2, 5, 10]], strict=True):
            check(output, expected)
            output[:] = 9


def test_a_fault_in_a_folded_constant_names_its_call():
    ratio = sym.elemwise_div(sym.ones(1, dtype="int32"), sym.zeros(1, dtype="int32"), name="ratio")
    with pytest.raises(mx.MXNetError, match=r"^elemwise_div \(node 'ratio'\)"):
        nd.CachedOp(ratio.astype("float32") + X)(nd.ones(1))


# Effects.


def train(graph):
    """Run a graph on nines, with ones for all else. Return its outputs and its inputs."""
    arrays = {name: leaf(np.full((2, 4), 9) if name == "x" else np.ones(4)) for name in graph.list_inputs()}
    with autograd.record():
        return nd.CachedOp(graph)(*arrays.values()), arrays


NORMALIZED = sym.BatchNorm(X, *NORM, momentum=0.5)  # It gives ones, and moves the mean from 1 to 5.
DROPPING = [
    sym.zeros_like,
    lambda unread: X * sym.ones_like(unread),
    lambda unread: X.reshape_like(unread),
    lambda unread: sym._internal._identity_with_attr_like_rhs(X, unread),
]


@pytest.mark.parametrize("drop", DROPPING)
def test_a_value_of_which_only_the_shape_counts_still_draws_and_updates(drop):
    results = []
    for tuned in True, False:
        mx.random.seed(0)
        with switched(tuned=tuned):
            check(train(drop(sym.Dropout(NORMALIZED)))[1]["mean"], [5] * 4)
        results.append(nd.random.uniform(shape=3))
    check(*results)


@pytest.mark.parametrize("tuned", [True, False])
@pytest.mark.parametrize("read", [lambda mean: mean, sym.identity, lambda mean: mean.reshape((1, 4)) * 1])
def test_state_is_read_in_its_turn(read, tuned):
    before, after = (sym.broadcast_mul(X, read(MEAN)) for _ in range(2))
    with switched(tuned=tuned):
        output, arrays = train(before + sym.stop_gradient(NORMALIZED) + after * 100)
        output.backward()
    check(output, np.full((2, 4), 9 + 1 + 4500))
    check(arrays["x"].grad, np.full((2, 4), 1 + 500))


def test_a_copy_of_state_keeps_its_value():
    (before, _, after), _ = train(sym.Group([sym.identity(MEAN), NORMALIZED, sym.identity(MEAN)]))
    check(nd.stack(before, after), [[1] * 4, [5] * 4])


@pytest.mark.parametrize("copy", [lambda x: x * 1, lambda x: x * x.ones_like(), lambda x: (x * 1).reshape(-1)])
def test_an_update_of_a_copy_does_not_reach_the_original(copy):
    check(train(sym.BatchNorm(X, GAMMA, BETA, copy(MEAN), VARIANCE))[1]["mean"], [1] * 4)


def test_a_batch_norm_whose_mean_is_read_beside_its_output_updates_once(library):
    output, mean, _ = sym.BatchNorm(X, *NORM, momentum=0.5, output_mean_var=True)
    check(train(sym.broadcast_mul(output, mean))[1]["mean"], [5] * 4)
