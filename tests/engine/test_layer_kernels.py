"""The native kernels of a compiled graph's layers, against their plain twins."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import mxnet as mx
from mxnet import autograd, gluon, nd, sym
from relight._kernels.native import winograd
from tests.engine.twins import SHARED_LIBRARY, check_gradients
from tests.helpers import check, leaf, plainly, random_array, with_threads


def check_tuned(graph, tol, **shapes):
    arrays = [random_array(*shape) for shape in graph.infer_shape(**shapes)[0]]
    check(nd.CachedOp(graph)(*arrays), plainly(nd.CachedOp(graph), *arrays), tol=tol)


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


@settings(max_examples=150, suppress_health_check=SHARED_LIBRARY)
@given(
    batch=st.integers(1, 3),
    sizes=pairs(1, 23),
    grouping=st.one_of(
        st.tuples(st.just(1), st.integers(1, 70), st.integers(1, 140)),
        st.tuples(st.integers(2, 3), st.integers(1, 9), st.integers(1, 70)),
        st.tuples(st.integers(1, 270), st.just(1), st.just(1)),
    ),
    window=st.fixed_dictionaries(
        {"kernel": pairs(1, 4), "stride": pairs(1, 3), "pad": pairs(0, 3), "dilate": pairs(1, 2)}
    ),
    residual=st.booleans(),
    activation=st.sampled_from([sym.identity, sym.relu, sym.LeakyReLU, lambda x: x.clip(-1, 2)]),
    input_order=st.sampled_from([(0, 1, 2, 3), (0, 3, 1, 2), (2, 1, 3, 0)]),
)
def test_convolution(library, batch, sizes, grouping, window, residual, activation, input_order):
    groups, channels, filters = grouping[0], grouping[0] * grouping[1], grouping[0] * grouping[2]
    axes = zip(sizes, window["pad"], window["kernel"], window["dilate"], strict=True)
    assume(all(size + 2 * pad > dilate * (kernel - 1) for size, pad, kernel, dilate in axes))
    data = sym.var("x").transpose(input_order)  # Inside the graph this is a view, with other strides.
    layer = sym.Convolution(data, num_filter=filters, num_group=groups, **window)
    graph = activation(layer + sym.var("other").exp() if residual else layer)
    stored = tuple(np.array([batch, channels, *sizes])[np.argsort(input_order)].tolist())
    check_tuned(graph, 1e-3, x=stored)


@pytest.mark.parametrize("groups", [1, 8])
@pytest.mark.parametrize("activation", [sym.relu, lambda x: x.clip(0, 6), sym.LeakyReLU])
def test_a_fused_activation_lets_nan_through(library, groups, activation):
    graph = activation(sym.Convolution(sym.var("x"), kernel=(1, 1), num_filter=8, num_group=groups, no_bias=True))
    output = nd.CachedOp(graph)(nd.full((1, 8, 2, 2), np.nan), nd.ones((8, 8 // groups, 1, 1)))
    assert np.isnan(output.asnumpy()).all()


@settings(max_examples=40, suppress_health_check=SHARED_LIBRARY)
@given(
    batch=st.integers(1, 3),
    sizes=pairs(3, 30),
    channels=st.integers(1, 70),
    filters=st.integers(2, 140),
    pad=pairs(0, 2),
    residual=st.booleans(),
)
def test_winograd_at_any_size(library, monkeypatch, batch, sizes, channels, filters, pad, residual):
    monkeypatch.setattr(winograd, "pays", lambda *_: True)
    layer = sym.Convolution(sym.var("x"), kernel=(3, 3), num_filter=filters, pad=pad)
    check_tuned((layer + sym.var("other").exp() if residual else layer).relu(), 5e-3, x=(batch, channels, *sizes))


@pytest.mark.parametrize("enabled", [True, False])
def test_nan_reaches_only_its_windows_with_or_without_winograd(library, monkeypatch, enabled):
    monkeypatch.setattr(winograd, "_ENABLED", enabled)
    image = nd.ones((1, 32, 16, 16))
    image[0, 0, 5, 5] = np.nan
    graph = sym.Convolution(sym.var("x"), kernel=(3, 3), num_filter=32, pad=(1, 1), no_bias=True)
    output = nd.CachedOp(graph)(image, nd.ones((32, 32, 3, 3)))
    assert np.isnan(output[0, 0].asnumpy()).sum() == 9


def test_winograd_keeps_five_digits(library):
    image, weight = random_array(1, 128, 28, 28), random_array(64, 128, 3, 3)
    graph = sym.Convolution(sym.var("x"), kernel=(3, 3), num_filter=64, pad=(1, 1), no_bias=True)
    exact = nd.CachedOp(graph)(image.astype("float64"), weight.astype("float64")).asnumpy()
    assert np.abs(nd.CachedOp(graph)(image, weight).asnumpy() - exact).max() < 1e-5 * np.abs(exact).max()


@settings(max_examples=100, suppress_health_check=SHARED_LIBRARY)
@given(
    shape=st.tuples(st.integers(1, 2), st.integers(1, 270), st.integers(4, 12), st.integers(4, 12)),
    window=st.fixed_dictionaries({"kernel": pairs(2, 4), "stride": pairs(1, 3), "pad": pairs(0, 1)}),
    pool_type=st.sampled_from(["max", "avg"]),
    convention=st.sampled_from(["valid", "full"]),
    flags=st.fixed_dictionaries({"count_include_pad": st.booleans(), "global_pool": st.booleans()}),
)
def test_pooling_after_a_layer(library, shape, window, pool_type, convention, flags):
    layer = sym.Convolution(sym.var("x"), kernel=(1, 1), num_filter=shape[1], num_group=shape[1])
    graph = sym.Pooling(layer, pool_type=pool_type, pooling_convention=convention, **window, **flags)
    check_tuned(graph, 1e-4, x=shape)


def test_max_pooling_lets_nan_through(library):
    image = nd.ones((1, 20, 2, 2))
    image[0, 17, 0, 1] = np.nan
    layer = sym.Convolution(sym.var("x"), kernel=(1, 1), num_filter=20, num_group=20, no_bias=True)
    output = nd.CachedOp(sym.Pooling(layer, kernel=(2, 2), pool_type="max"))(image, nd.ones((20, 1, 1, 1)))
    assert np.flatnonzero(np.isnan(output.asnumpy())).tolist() == [17]


@settings(max_examples=100, suppress_health_check=SHARED_LIBRARY)
@given(
    data=st.tuples(st.integers(1, 5), st.integers(1, 70), st.integers(1, 20), st.integers(1, 20)),
    filters=st.integers(1, 140),
    window=st.one_of(
        st.just({"kernel": (1, 1), "stride": (1, 1), "pad": (0, 0), "dilate": (1, 1)}),
        st.fixed_dictionaries(
            {
                "kernel": pairs(1, 4),
                "stride": pairs(1, 3),
                "pad": pairs(0, 3),
                "dilate": st.sampled_from([(1, 1), (1, 1), (2, 1)]),
            }
        ),
    ),
    threads=st.integers(1, 3),
)
def test_a_convolution_in_training(library, data, filters, window, threads):
    axes = zip(data[2:], window["pad"], window["kernel"], window["dilate"], strict=True)
    assume(all(size + 2 * pad > dilate * (kernel - 1) for size, pad, kernel, dilate in axes))

    def twice(F, x, weight, bias):  # The second layer adds the first as a residual, and so does its gradient.
        return sum(F.Convolution(x, weight * scale, bias, num_filter=filters, **window) for scale in (1, 2))

    shapes = data, (filters, data[1], *window["kernel"]), (filters,)
    with_threads(threads, lambda: check_gradients(twice, shapes, 1e-4))


@settings(max_examples=50, suppress_health_check=SHARED_LIBRARY)
@given(
    data=st.tuples(st.integers(1, 4), st.integers(1, 70), st.integers(3, 26), st.integers(3, 26)),
    filters=st.integers(1, 140),
    pad=pairs(0, 3),
    threads=st.integers(1, 3),
)
def test_winograd_in_training(library, monkeypatch, data, filters, pad, threads):
    monkeypatch.setattr(winograd, "pays", lambda *_: True)

    def layer(F, x, weight, bias):
        return F.Convolution(x, weight, bias, kernel=(3, 3), num_filter=filters, pad=pad)

    with_threads(threads, lambda: check_gradients(layer, [data, (filters, data[1], 3, 3), (filters,)], 1e-4))


SIDES = st.one_of(st.integers(1, 70), st.integers(1, 300), st.integers(1000, 1700))


@settings(max_examples=60, suppress_health_check=SHARED_LIBRARY)
@given(batch=st.integers(1, 3), sides=st.tuples(SIDES, SIDES, SIDES), turned=pairs(0, 1), threads=st.integers(1, 3))
def test_products(library, batch, sides, turned, threads):
    assume(batch * np.prod(sides) < 2e7)
    shapes = [(batch, *sides[at : at + 2][:: 1 - 2 * turned[at]]) for at in range(2)]

    def product(F, lhs, rhs, other):
        return F.batch_dot(lhs, rhs, transpose_a=turned[0], transpose_b=turned[1]) + other.exp()

    with_threads(threads, lambda: check_gradients(product, [*shapes, (batch, sides[0], sides[2])], 1e-4))


@pytest.mark.parametrize("shape", [(40, 2100), (3, 50, 70), (900, 8)])
def test_a_dense_layer_with_its_activation(library, shape):
    def layer(F, x, weight, bias):
        return F.FullyConnected(x, weight, bias, num_hidden=45, flatten=False).relu()

    with_threads(2, lambda: check_gradients(layer, [shape, (45, shape[-1]), (45,)], 1e-4))


@settings(max_examples=60, suppress_health_check=SHARED_LIBRARY)
@given(
    shape=st.tuples(st.integers(1, 4), st.integers(1, 70), st.integers(2, 30), st.integers(2, 30)),
    attrs=st.fixed_dictionaries(
        {"fix_gamma": st.booleans(), "use_global_stats": st.booleans(), "axis": st.sampled_from([1, 1, -1, 2])}
    ),
    residual=st.booleans(),
    activation=st.sampled_from(
        [sym.identity, sym.relu, lambda x: sym.LeakyReLU(x, slope=0.99), lambda x: x.clip(-9, 9)]
    ),
    threads=st.integers(1, 3),
)
def test_batch_norm_in_training(library, shape, attrs, residual, activation, threads):
    x = sym.var("x")
    norm = sym.BatchNorm(sym.Convolution(x, kernel=(1, 1), num_filter=shape[1], no_bias=True), momentum=0.7, **attrs)
    # Squaring takes the jump out of a ReLU's slope, on either side of which rounding might put an element.
    graph = activation(norm + x if residual else norm).square()
    arguments, _, states = graph.infer_shape(x=shape)
    shapes = dict(zip(graph.list_arguments() + graph.list_auxiliary_states(), arguments + states, strict=True))
    values = [np.random.randn(*shapes[name]) ** (1 + name.endswith("var")) for name in graph.list_inputs()]

    def run():
        arrays = [leaf(each) for each in values]
        with autograd.record():
            output = nd.CachedOp(graph)(*arrays)
        output.backward(nd.array(np.random.RandomState(0).randn(*shape)))
        return [each.asnumpy() for each in (output, *arrays, *(array.grad for array in arrays))]

    for found, expected in zip(with_threads(threads, run), plainly(run), strict=True):
        assert np.abs(found - expected).max() <= 1e-3 * (np.abs(expected).max() + 1)


def test_batch_norm_keeps_the_variance_of_data_far_from_zero(library):
    data = (np.random.randn(5000, 8) + 1e4).astype("float32")
    vectors = [nd.ones(8) for _ in range(4)]
    with autograd.record():
        nd.BatchNorm(nd.array(data), *vectors, momentum=0)
    check(vectors[3], data.astype("float64").var(0), tol=1e-5)


@pytest.mark.parametrize("shape", [(3, 20, 23, 23), (1, 70, 17, 19)])
def test_a_bias_with_a_relu_and_max_pooling(library, shape):
    def layers(F, x, weight, bias):
        image = F.Convolution(x, weight.round(), bias.round() + 0.5, kernel=(1, 1), num_filter=shape[1]).relu()
        return F.Pooling(image, kernel=(3, 3), stride=(2, 2), pad=(1, 1)) + F.Pooling(
            image, kernel=(2, 2), stride=(2, 2), pooling_convention="full"
        )

    with_threads(2, lambda: check_gradients(layers, [shape, (shape[1], shape[1], 1, 1), shape[1:2]], 1e-4))


def test_the_plain_convolution_survives_windows_that_see_only_padding():
    image = sym.var("x").transpose((0, 3, 1, 2))
    graph = sym.Convolution(image, kernel=(2, 2), stride=(3, 2), pad=(3, 3), dilate=(2, 2), num_filter=93)
    output = plainly(nd.CachedOp(graph), nd.ones((2, 15, 1, 27)), nd.ones((93, 27, 2, 2)), nd.ones(93))
    check(output, np.ones((2, 93, 7, 3)))


@pytest.mark.parametrize("layout", ["NHWC", "NDHWC"])
def test_one_channel_is_convolved_to_one_column(layout):
    axes = len(layout) - 2
    attrs = {"kernel": (3,) * axes, "stride": (1, 1, 2)[-axes:], "pad": (1, 1, 0)[-axes:], "layout": layout}
    arrays = random_array(3, *(4, 5, 3)[-axes:], 1), random_array(16, *attrs["kernel"], 1), random_array(16)
    expected = nd.Convolution(*[each.astype("float64") for each in arrays], num_filter=16, **attrs)
    check(nd.Convolution(*arrays, num_filter=16, **attrs), expected, tol=1e-4)


@pytest.mark.parametrize("name", ["resnet18_v1", "resnet18_v2", "mobilenetv2_0.25", "squeezenet1.1"])
def test_a_network_whose_layers_run_in_one_call(library, name):
    net, image = (
        gluon.model_zoo.vision.get_model(name),
        random_array(2, 3, 224 if "squeeze" in name else 45, 224 if "squeeze" in name else 37),
    )
    net.initialize(mx.init.MSRAPrelu("in"))
    expected = plainly(net, image).asnumpy()
    net.hybridize()
    assert np.abs(net(image).asnumpy() - expected).max() < 1e-4 * np.abs(expected).max()


@settings(max_examples=60, suppress_health_check=SHARED_LIBRARY)
@given(
    shape=st.tuples(st.integers(1, 3), st.integers(2, 9), st.integers(12, 70), st.integers(9, 70)),
    width=st.one_of(st.integers(2, 40), st.integers(200, 300)),  # Wide layers go through in several bands.
    window=st.one_of(
        st.sampled_from([{"kernel": (side, side), "pad": (side // 2, side // 2)} for side in (3, 5)]),
        st.fixed_dictionaries(
            {"kernel": pairs(1, 4), "stride": pairs(1, 3), "pad": pairs(0, 3), "dilate": pairs(1, 2)}
        ),
    ),
    expands=st.booleans(),
    threads=st.integers(1, 3),
)
def test_layers_that_pass_on_a_few_lines_at_a_time(library, shape, width, window, expands, threads):
    def block(x, window):
        wide = sym.Convolution(x, kernel=(1, 1), num_filter=width).relu() if expands else x
        channels = width if expands else shape[1]
        spread = sym.Convolution(wide, num_filter=channels, num_group=channels, **window).relu()
        return sym.Convolution(spread, kernel=(1, 1), num_filter=shape[1])

    # The second block's residual is also its input, whose lines others still read once it has written its own.
    first = block(sym.var("x"), window)
    graph = sym.Convolution(block(first, {"kernel": (3, 3), "pad": (1, 1)}) + first, kernel=(1, 1), num_filter=3)
    arrays = [random_array(*each) / each[1 % len(each)] ** 0.5 for each in graph.infer_shape(x=shape)[0]]
    found = with_threads(threads, lambda: nd.CachedOp(graph)(*arrays)).asnumpy()
    expected = plainly(nd.CachedOp(graph), *arrays).asnumpy()
    assert np.abs(found - expected).max() <= 1e-4 * np.abs(expected).max()


@settings(max_examples=40, suppress_health_check=SHARED_LIBRARY)
@given(
    shape=st.tuples(st.integers(1, 2), st.integers(2, 40), st.integers(5, 20), st.integers(5, 20)),
    side=st.sampled_from([3, 5]),
    stride=st.integers(1, 2),
    pad=pairs(0, 3),
)
def test_square_depthwise_windows(library, shape, side, stride, pad):
    window = {"kernel": (side, side), "stride": (stride, stride), "pad": pad}
    check_tuned(sym.Convolution(sym.var("x"), num_filter=shape[1], num_group=shape[1], **window).relu(), 1e-4, x=shape)
