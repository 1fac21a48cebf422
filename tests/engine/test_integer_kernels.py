"""Quantised graphs on the native kernels give the very numbers that the plain ones do."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from relight._compiler.pipeline import Stage, run_passes
from relight._compiler.runtime.compiled import CompiledGraph
from relight._core.ops.registry import get
from relight._core.runtime.array import Array
from relight._core.state.modes import Mode
from relight._core.types.devices import CPU
from relight._core.types.dtypes import BY_TORCH, float32, int8, uint8
from relight._core.types.specs import Spec
from relight._graph.graph import Graph, Node
from relight._kernels.native import abi
from relight._ops.internal.casts import cast
from relight._ops.nn.convolution import Geometry
from relight._ops.quantized.canonical import integer_layer, limits_of, saturate
from tests.engine.twins import SHARED_LIBRARY
from tests.helpers import plainly, with_threads

BYTES = st.sampled_from([uint8, int8])


class Builder:
    """Makes a typed graph, and seeded values for its variables."""

    def __init__(self):
        self.values, self.random = {}, np.random.RandomState(0)

    def variable(self, values):
        tensor = torch.as_tensor(values)
        spec = Spec(tuple(tensor.shape), BY_TORCH[tensor.dtype])
        node = Node.placeholder(f"v{len(self.values)}", spec, Mode(tuned=True))
        self.values[node] = Array(tensor, spec)
        return node.output()

    def integers(self, dtype, *shape):
        least, greatest = limits_of(dtype)
        return self.variable(self.random.randint(least, greatest + 1, shape).astype(dtype.numpy))

    def floats(self, *shape, scale=1.0):
        return self.variable((self.random.uniform(-1, 1, shape) * scale).astype("float32"))

    def layer(self, data, filters, kernel=(1, 1), stride=(1, 1), pad=(0, 0), dilate=(1, 1), groups=1):
        geometry = Geometry(kernel, stride, pad, dilate, groups, channels_last=False)
        weight = self.integers(int8, filters, data.shape[1] // groups, *kernel)
        shape = data.shape[0], filters, *geometry.output_sizes(data.shape[2:])
        scales = self.floats(filters, scale=0.02 / np.prod(weight.shape[1:]) ** 0.5)
        return integer_layer(data, weight, scales, self.floats(filters, scale=30), geometry=geometry, shape=shape)

    def run(self, *outputs):
        graph = Graph(outputs)
        return [each.tensor for each in CompiledGraph(graph)([self.values[node] for node in graph.variables], CPU)]

    def check(self, *outputs, threads=2):
        for tuned, plain in zip(
            with_threads(threads, lambda: self.run(*outputs)), plainly(self.run, *outputs), strict=True
        ):
            torch.testing.assert_close(tuned, plain, rtol=0, atol=0, equal_nan=True)


def widened(value):
    return cast(value, dtype=float32)


def relu(value):
    return get("relu")(value)


def leaky(value):
    return get("LeakyReLU")(value, slope=0.1)[0]


def pooled(value, **attrs):
    return saturate(get("Pooling")(widened(value), **attrs)[0], dtype=value.dtype)


@pytest.fixture(params=["VNNI if there is one", "widened bytes"])
def products(library, request):
    abi.loaded().relight_allow_vnni(request.param != "widened bytes")
    yield
    abi.loaded().relight_allow_vnni(True)


#: What may follow a layer, given the builder, the layer's sums and a residual of their shape.
EPILOGUES = [
    lambda b, x, r: x,
    lambda b, x, r: relu(x),
    lambda b, x, r: leaky(x),
    lambda b, x, r: get("clip")(x + widened(r) * 0.37, a_min=-20.5, a_max=300),
    lambda b, x, r: relu(widened(r) + x),
    lambda b, x, r: x + b.floats(*x.shape, scale=50) * 0.5,
    lambda b, x, r: leaky(x) + widened(r) * 0.37,
    lambda b, x, r: relu(widened(saturate(x, dtype=int8)) * b.floats(x.shape[1], 1, 1)) * 1.5,
    lambda b, x, r: x * (widened(r) * 0.01),
]


@settings(max_examples=40, suppress_health_check=SHARED_LIBRARY)
@given(
    dtypes=st.tuples(BYTES, BYTES, st.sampled_from([uint8, int8, float32])),
    sides=st.sampled_from(
        [(1, 3, 8), (1, 16, 70), (1, 130, 5), (2, 5, 17), (3, 8, 16), (19, 1, 1), (130, 1, 1), (4, 1, 2)]
    ),
    image=st.tuples(st.integers(1, 2), st.integers(5, 14), st.integers(5, 20)),
    window=st.tuples(
        *[st.tuples(st.integers(low, high), st.integers(low, high)) for low, high in [(1, 3), (1, 2), (0, 3), (1, 2)]]
    ),
    epilogue=st.sampled_from(EPILOGUES),
    threads=st.integers(1, 3),
)
def test_a_convolution(products, dtypes, sides, image, window, epilogue, threads):
    b, (groups, channels, filters) = Builder(), sides
    sums = b.layer(b.integers(dtypes[0], image[0], groups * channels, *image[1:]), groups * filters, *window, groups)
    result = epilogue(b, sums, b.integers(dtypes[1], *sums.shape))
    b.check(result if dtypes[2] is float32 else saturate(result, dtype=dtypes[2]), threads=threads)


@pytest.mark.parametrize("dtype", [uint8, int8])
@pytest.mark.parametrize(("side", "stride", "channels"), [(3, 1, 600), (3, 2, 21), (5, 1, 64), (5, 2, 200)])
def test_a_depthwise_convolution(library, dtype, side, stride, channels):
    b = Builder()
    sums = b.layer(
        b.integers(dtype, 2, channels, 9, 47), channels, (side, side), (stride, stride), (1, 2), groups=channels
    )
    b.check(saturate(sums * (b.floats(channels, 1, 1) * 2) if side == 5 else sums, dtype=dtype))


@pytest.mark.parametrize("dtype", [uint8, int8])
@pytest.mark.parametrize("is_fixed", [True, False])
def test_the_largest_sums_do_not_saturate(products, dtype, is_fixed):
    b, rows = Builder(), np.repeat(limits_of(dtype), 4001).reshape(2, 4001)
    filters = np.repeat([-128, 127], 4001).reshape(2, 4001)
    data, weight = b.variable(rows.astype(dtype.numpy)), b.variable(filters.astype("int8"))
    if not is_fixed:  # A weight that depends on the data is packed at each call.
        weight = saturate(widened(weight) + widened(data) * 0, dtype=int8)
    one, zero = b.variable(np.ones(1, "float32")), b.variable(np.zeros(1, "float32"))
    (found,) = b.run(integer_layer(data, weight, one, zero, geometry=None, shape=(2, 2)))
    np.testing.assert_array_equal(found, (rows @ filters.T).astype("float32"))


@pytest.mark.parametrize("dtype", [uint8, int8])
def test_saturating_rounds_ties_to_even(library, dtype):
    b, values = Builder(), [0.5, 1.5, 2.5, -0.5, -1.5, 126.5, 127.5, 254.5, 1e10, -1e10, np.inf, -np.inf, np.nan]
    rounded = saturate(b.variable(np.float32(values * 3)), dtype=dtype)
    signed = [0, 2, 2, 0, -2, 126, 127, 127, 127, -128, 127, -128, -128]
    expected = (signed if dtype is int8 else [0, 2, 2, 0, 0, 126, 128, 254, 255, 0, 255, 0, 0]) * 3
    assert b.run(rounded)[0].tolist() == expected
    assert b.run(widened(rounded) * 2)[0].tolist() == [2 * each for each in expected]


@pytest.mark.parametrize("dtype", [uint8, int8])
@pytest.mark.parametrize(
    "attrs",
    [
        {"kernel": (3, 3), "stride": (2, 2), "pad": (1, 1)},
        {"kernel": (3, 2), "stride": (2, 3), "pooling_convention": "full"},
        {"kernel": (3, 3), "pad": (1, 1), "pool_type": "avg"},
        {"kernel": (2, 2), "pad": (1, 1), "pool_type": "avg", "count_include_pad": False},
        {"global_pool": True, "pool_type": "avg"},
        {"global_pool": True},
    ],
    ids=str,
)
@pytest.mark.parametrize("channels", [70, 84])
def test_pooling(library, dtype, attrs, channels):
    b = Builder()
    b.check(pooled(b.integers(dtype, 2, channels, 41, 25), **attrs), threads=3)


def test_a_prepared_operand_may_be_the_residual_of_a_chained_layer(library):
    b = Builder()
    sums = b.layer(b.integers(uint8, 1, 7, 1, 1), 14) + b.floats(1, 14, 1, 1, scale=50) * 0.5
    b.check(b.layer(saturate(sums, dtype=int8), 5))


def names_of_steps(*outputs):
    graph = run_passes(Graph(outputs), Stage.INFERENCE, Mode(tuned=True))
    return [node.call.op.name for node in graph.nodes if node.call]


def test_a_sequence_is_convolved_natively(library):
    b = Builder()
    sums = b.layer(b.integers(int8, 2, 6, 30), 9, (3,), (2,), (1,), (2,))
    b.check(sums)
    assert "_pack_integers" in names_of_steps(sums)


def test_weights_stay_packed_if_the_scales_follow_the_data(library):
    b = Builder()
    floats = b.floats(3, 20, scale=100)
    scale = get("max")(floats) / 127.0
    weight, offsets = b.integers(int8, 5, 20), b.floats(5)
    sums = integer_layer(saturate(floats / scale, dtype=int8), weight, scale, offsets, geometry=None, shape=(3, 5))
    b.check(sums)
    assert "_pack_integers" in names_of_steps(sums)


def network(b, size):
    """Return the outputs of a little of everything: a stem, separable layers, a residual, a join and a dense layer."""
    picture = saturate(b.floats(2, 3, size, size) * 127.0, dtype=int8)
    stem = pooled(saturate(relu(b.layer(picture, 24, (3, 3), pad=(1, 1))), dtype=uint8), kernel=(2, 2), stride=(2, 2))
    wide = saturate(relu(b.layer(stem, 72)), dtype=uint8)
    mixed = saturate(relu(b.layer(wide, 72, (3, 3), pad=(1, 1), groups=72)), dtype=uint8)
    added = saturate(b.layer(mixed, 24) + widened(stem) * 0.4, dtype=int8)
    joined = get("Concat")(added, saturate(widened(stem) * 0.5, dtype=int8), dim=1)
    features = pooled(saturate(leaky(b.layer(joined, 40, stride=(2, 2))), dtype=int8), global_pool=True)
    weights = b.integers(int8, 10, 40), b.floats(10), b.floats(10)
    return integer_layer(features, *weights, geometry=None, shape=(2, 10)), added


@pytest.mark.parametrize(("size", "threads"), [(6, 1), (60, 1), (60, 3)])
def test_a_network(products, size, threads):
    b = Builder()
    b.check(*network(b, size), threads=threads)


def test_a_network_is_one_chain_whose_values_keep_8_bits(library):
    graph = run_passes(Graph(network(Builder(), 60)), Stage.INFERENCE, Mode(tuned=True))
    calls = [node.call for node in graph.nodes if node.call and not node.call.op.prepares_weights]
    assert [call.op.name for call in calls] == ["_fused", "_layers"]
    assert [step.plan.outputs[0].dtype for step in calls[1].attrs["layers"].steps].count(float32) == 1
