"""Native kernels for arrays in C order, and for convolutions that are not dense and 2-D, against their plain twins."""

import itertools

import numpy as np
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from mxnet import autograd, nd, sym
from relight._core.system.layouts import in_c_order, in_order
from relight._kernels.native import winograd
from tests.engine.twins import SHARED_LIBRARY, check_gradients, check_inference
from tests.helpers import leaf, plainly, with_threads


def windows(axes, dilates=True):
    def sizes(low, high):
        return st.tuples(*[st.integers(low, high)] * axes)

    choices = {"kernel": sizes(1, 4), "stride": sizes(1, 3), "pad": sizes(0, 2)}
    return st.fixed_dictionaries(choices | ({"dilate": sizes(1, 2)} if dilates else {}))


def fits(sizes, window):
    axes = zip(sizes, window["pad"], window["kernel"], window.get("dilate", [1] * len(sizes)), strict=True)
    return all(size + 2 * pad > dilate * (kernel - 1) for size, pad, kernel, dilate in axes)


@st.composite
def layers(draw, axes):
    count = draw(st.sampled_from(axes))
    sizes, window = draw(st.tuples(*[st.integers(3, 30 // count)] * count)), draw(windows(count))
    assume(fits(sizes, window))
    return draw(st.integers(1, 3)), sizes, window


@settings(max_examples=40, suppress_health_check=SHARED_LIBRARY)
@given(layer=layers([1, 3]), channels=st.integers(1, 20), filters=st.integers(1, 40), threads=st.integers(1, 3))
def test_convolutions_of_sequences_and_volumes(library, layer, channels, filters, threads):
    batch, sizes, window = layer
    shapes = (batch, channels, *sizes), (filters, channels, *window["kernel"]), (filters,)

    def convolution(F, *arrays):
        return F.Convolution(*arrays, num_filter=filters, **window)

    with_threads(threads, lambda: check_gradients(convolution, shapes, 1e-4))
    check_inference(convolution(sym, sym.var("x")).relu(), x=shapes[0])


@settings(max_examples=60, suppress_health_check=SHARED_LIBRARY)
@given(
    layer=layers([1, 2, 2, 2, 3]),
    grouping=st.tuples(st.sampled_from([1, 1, 2, 9]), st.integers(1, 20), st.integers(1, 70)),
    threads=st.integers(1, 3),
)
def test_transposed_convolutions(library, layer, grouping, threads):
    (batch, sizes, window), (groups, channels, filters) = layer, grouping
    assume(all(2 * pad < size for pad, size in zip(window["pad"], sizes, strict=True)))
    shapes = (batch, groups * channels, *sizes), (groups * channels, filters, *window["kernel"]), (groups * filters,)
    extra = tuple(stride - 1 for stride in window["stride"]) if channels % 2 else ()

    def transposed(F, *arrays):
        return F.Deconvolution(
            *arrays, num_filter=groups * filters, num_group=groups, no_bias=False, adj=extra, **window
        )

    with_threads(threads, lambda: check_gradients(transposed, shapes, 1e-4))
    normalized = sym.BatchNorm(transposed(sym, sym.var("x")), moving_var=sym.var("var"), fix_gamma=False)
    with_threads(threads, lambda: check_inference((normalized + sym.var("other")).relu().tanh(), x=shapes[0]))


WIDE_GROUPS = st.tuples(st.integers(2, 4), st.integers(6, 20), st.integers(6, 70))
NARROW_GROUPS = st.builds(
    lambda count, width: (count, width, width), st.integers(2, 11), st.sampled_from([2, 4, 8, 16])
)


@settings(max_examples=50, suppress_health_check=SHARED_LIBRARY)
@given(layer=layers([2]), grouping=st.one_of(WIDE_GROUPS, NARROW_GROUPS))
def test_grouped_convolutions(library, layer, grouping):
    (batch, sizes, window), (groups, channels, filters) = layer, grouping
    shapes = (batch, groups * channels, *sizes), (groups * filters, channels, *window["kernel"]), (groups * filters,)

    def grouped(F, *arrays):
        return F.Convolution(*arrays, num_filter=groups * filters, num_group=groups, **window)

    check_gradients(grouped, shapes, 1e-4)
    check_inference((grouped(sym, sym.var("x")) + sym.var("other")).relu().tanh(), x=shapes[0])


@pytest.mark.parametrize(("dilate", "pad"), [(2, 2), (3, 0), (4, 5), (9, 9), (30, 30)])
def test_dilated_convolutions(library, monkeypatch, dilate, pad):
    monkeypatch.setattr(winograd, "pays", lambda *_: dilate < 9)
    shapes = (2, 70, 21, 26), (130, 70, 3, 3), (130,)

    def dilated(F, x, *others):
        return F.Convolution(F.relu(x), *others, kernel=(3, 3), dilate=(dilate,) * 2, pad=(pad,) * 2, num_filter=130)

    check_gradients(dilated, shapes, 1e-4)
    check_inference((dilated(sym, sym.var("x")) + sym.var("other")).relu().tanh(), x=shapes[0])


@settings(max_examples=30, suppress_health_check=SHARED_LIBRARY)
@given(layer=layers([2]), channels=st.integers(30, 140), filters=st.integers(1, 8), threads=st.integers(1, 3))
def test_convolutions_with_few_filters(library, layer, channels, filters, threads):
    batch, sizes, window = layer
    shapes = (batch, channels, *sizes), (filters, channels, *window["kernel"]), (filters,)

    def thin(F, *arrays):
        return F.Convolution(*arrays, num_filter=filters, **window)

    with_threads(threads, lambda: check_gradients(thin, shapes, 1e-4))
    check_inference((thin(sym, sym.var("x")) + sym.var("other")).relu().tanh(), x=shapes[0])


@pytest.mark.parametrize("batch", [1, 3])
def test_a_pointwise_layer_on_planes(library, batch):
    def pointwise(F, *arrays):
        return F.Convolution(*arrays, kernel=(1, 1), num_filter=37)

    check_gradients(pointwise, [(batch, 19, 9, 11), (37, 19, 1, 1), (37,)], 1e-4)


@pytest.mark.parametrize("batch", [1, 3])
def test_instance_normalisation_after_a_layer(library, batch):
    def normalized(F, x, weight, *scaling):
        return F.InstanceNorm(F.Convolution(x, weight, kernel=(1, 1), num_filter=21, no_bias=True) + 5, *scaling)

    check_gradients(normalized, [(batch, 3, 41, 40), (21, 3, 1, 1), (21,), (21,)], 1e-4)


@settings(max_examples=40, suppress_health_check=SHARED_LIBRARY)
@given(
    layer=layers([2]),
    channels=st.integers(20, 150),
    filters=st.integers(120, 270),
    operator=st.sampled_from([sym.Convolution, sym.Deconvolution]),
    threads=st.integers(1, 3),
)
def test_layers_that_skip_the_zeros_of_a_relu(library, layer, channels, filters, operator, threads):
    batch, sizes, window = layer
    assume(all(2 * pad < size for pad, size in zip(window["pad"], sizes, strict=True)))
    graph = operator((sym.var("x") - 0.5).relu(), num_filter=filters, no_bias=False, **window) + sym.var("other")
    with_threads(threads, lambda: check_inference(graph.relu().tanh(), x=(batch, channels, *sizes)))


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("is_in_weight", [False, True])
def test_no_skipped_zero_hides_a_number_that_is_not_finite(library, value, is_in_weight):
    data, weight = np.zeros((40, 70), "float32"), np.ones((128, 70), "float32")
    (weight if is_in_weight else data)[3, 5] = value
    graph = sym.FullyConnected(sym.var("x"), num_hidden=128, no_bias=True)
    with np.errstate(invalid="ignore"):
        expected = (data[:, None] * weight).sum(2)
    np.testing.assert_array_equal(nd.CachedOp(graph)(nd.array(data), nd.array(weight)).asnumpy(), expected)


SQUARES = [
    {"kernel": (side, side), "stride": (stride, stride), "pad": (pad, pad), "dilate": (1, 1)}
    for side, stride, pad in itertools.product([3, 5], [1, 2], [0, 1, 2])
]


@settings(max_examples=50, suppress_health_check=SHARED_LIBRARY)
@given(
    data=st.tuples(st.integers(1, 3), st.integers(8, 150), st.integers(3, 20), st.integers(3, 20)),
    window=st.one_of(st.sampled_from(SQUARES), windows(2)),
    threads=st.integers(1, 3),
)
def test_depthwise_convolutions_in_training(library, data, window, threads):
    assume(fits(data[2:], window))

    def depthwise(F, *arrays):
        return F.Convolution(*arrays, num_filter=data[1], num_group=data[1], **window)

    with_threads(threads, lambda: check_gradients(depthwise, [data, (data[1], 1, *window["kernel"]), data[1:2]], 1e-4))


def result_and_gradient(function, values):
    data = leaf(values)
    with autograd.record():
        output = function(data)
    output.backward(nd.array(np.random.RandomState(0).randn(*output.shape)))
    return function(data).asnumpy(), output.asnumpy(), data.grad.asnumpy()


def check_twins(function, values):
    pairs = zip(result_and_gradient(function, values), plainly(result_and_gradient, function, values), strict=True)
    for found, expected in pairs:
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5)


def with_ties_and_holes(shape):
    values = np.random.randint(-3, 4, shape).astype("float32")
    values.flat[np.random.randint(values.size, size=9)] = [np.nan, np.inf, -np.inf] * 3
    return values


@settings(max_examples=80, suppress_health_check=SHARED_LIBRARY)
@given(
    data=st.data(),
    shape=st.sampled_from([(3, 7, 200), (1, 17, 19, 23), (2, 33, 9, 8), (1, 8, 30, 41)]),
    pool_type=st.sampled_from(["max", "avg", "sum"]),
    convention=st.sampled_from(["valid", "full"]),
    include_pad=st.booleans(),
    threads=st.integers(1, 3),
)
def test_pooling_of_planes(library, data, shape, pool_type, convention, include_pad, threads):
    window = data.draw(windows(len(shape) - 2, dilates=False))
    attrs = {"pool_type": pool_type, "pooling_convention": convention, "count_include_pad": include_pad, **window}
    with_threads(threads, lambda: check_twins(lambda x: nd.Pooling(x, **attrs), with_ties_and_holes(shape)))


@pytest.mark.parametrize("shape", [(3, 7, 200), (2, 17, 13, 13)])
def test_global_max_pooling_of_planes(library, shape):
    check_twins(lambda x: nd.Pooling(x, global_pool=True, pool_type="max"), with_ties_and_holes(shape))


@pytest.mark.parametrize("size", [(2, 3), (7, 5), (19, 23), (30, 40)])
def test_adaptive_pooling_of_planes(library, size):
    check_twins(lambda x: nd.contrib.AdaptiveAvgPooling2D(x, output_size=size), with_ties_and_holes((2, 9, 19, 23)))


ONE_PASS = {
    "greater": lambda x: x * (x > x.flip(0)),
    "equal to a number": lambda x: x * (x == 2),
    "and": lambda x: x * nd.broadcast_logical_and(x, x[:1]),
    "not": lambda x: x * nd.logical_not(x),
    "where": lambda x: nd.where(x, x * 2, x + 1),
    "maximum": lambda x: nd.maximum(x, x.flip(0)),
    "power": lambda x: x.abs() ** x.flip(0).sign(),
    "softrelu": lambda x: nd.Activation(x, "softrelu"),
    "softsign": nd.softsign,
    "hard_sigmoid": nd.hard_sigmoid,
    "smooth_l1": lambda x: nd.smooth_l1(x, scalar=0.5),
    "prelu": lambda x: nd.LeakyReLU(x, nd.arange(x.shape[1]) / 8, act_type="prelu"),
    **{name: lambda x, name=name: nd.LeakyReLU(x, act_type=name) for name in ("leaky", "elu", "selu")},
}


@pytest.mark.parametrize("name", ONE_PASS)
def test_calls_that_run_as_a_region(library, name):
    check_twins(ONE_PASS[name], with_ties_and_holes((4, 9, 61, 61)))


@pytest.mark.parametrize("shape", [(3, 5, 37, 41), (1, 130, 1, 129), (2, 3, 4, 700)])
def test_copies_into_another_order(shape):
    tensor = torch.randn(shape)
    for order in itertools.permutations(range(4)):
        copy, moved = in_c_order(tensor.permute(order)), in_order(tensor[:, 1:], order)
        assert copy.is_contiguous() and torch.equal(copy, tensor.permute(order))
        assert moved.permute(order).is_contiguous() and torch.equal(moved, tensor[:, 1:])
