"""Half-precision products agree with the plain kernels, which sum in float32, whatever the processor multiplies."""

import numpy as np
import pytest

from mxnet import autograd, nd
from mxnet.gluon import nn
from relight._kernels.aten import halves
from tests.helpers import plainly, random_array

pytestmark = pytest.mark.parametrize("half", ["float16", "bfloat16"])


@pytest.fixture(autouse=True, params=["as this processor does", "widened"])
def way(request, monkeypatch, fresh_plans):
    if request.param == "widened":
        monkeypatch.setattr(halves, "multiplies", lambda dtype: False)


def convolution(operator=nd.Convolution, filters=4, **settings):
    return lambda x, w: operator(x, w, kernel=w.shape[2:], num_filter=filters, no_bias=True, **settings)


def agree(found, expected, half):
    found, expected = (each.astype("float32").asnumpy() for each in (found, expected))
    step = {"float16": 2.0**-10, "bfloat16": 2.0**-7}[half]
    np.testing.assert_allclose(found, expected, rtol=0, atol=step * np.nanmax(np.abs(expected)))


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (nd.dot, [(1, 5000), (5000, 1)]),
        (nd.dot, [(2000, 3), (3, 2)]),
        (nd.batch_dot, [(2, 2, 3000), (2, 3000, 3)]),
        (nd.batch_dot, [(2, 1, 300), (2, 300, 1)]),
        (lambda x, w, b: nd.FullyConnected(x, w, b, num_hidden=40), [(600, 50), (40, 50), (40,)]),
        (convolution(), [(1, 600, 2, 2), (4, 600, 1, 1)]),
        (convolution(num_group=4, stride=(2, 1)), [(3, 4, 30, 30), (4, 1, 3, 3)]),
        (convolution(dilate=(2,)), [(2, 3, 900), (4, 3, 2)]),
        (convolution(filters=32, pad=(1, 1)), [(2, 32, 16, 16), (32, 32, 3, 3)]),
        (convolution(nd.Deconvolution, stride=(2, 2)), [(2, 3, 20, 20), (3, 4, 3, 3)]),
        (lambda x: nd.Pooling(x, kernel=(30, 30), pool_type="avg"), [(1, 2, 32, 32)]),
    ],
)
def test_long_sums_and_their_gradients(half, function, shapes):
    inputs = [nd.random.uniform(shape=shape).astype(half) for shape in shapes]

    def run():
        for each in inputs:
            each.attach_grad()
        with autograd.record():
            out = function(*inputs)
        out.backward()
        return [out, *(each.grad for each in inputs)]

    for found, expected in zip(run(), plainly(run), strict=True):
        agree(found, expected, half)


def test_prepared_layers_serve_every_size_and_keep_nan(half):
    net = nn.HybridSequential()
    net.add(nn.Conv2D(8, 3, activation="relu"), nn.MaxPool2D(), nn.Conv2D(8, 1, groups=2), nn.LeakyReLU(0.1))
    net.initialize()
    net.cast(half)
    net.hybridize()
    for size in 6, 9, 6:
        x = random_array(2, 3, size, size).astype(half)
        x[0, 0, 0, 0] = np.nan
        agree(net(x), plainly(net, x), half)


@pytest.mark.parametrize(("width", "taps", "stride"), [(1, 3, 2), (2, 2, 3), (1, 2, 2)])
def test_a_tap_that_sees_only_padding_gets_no_gradient(half, width, taps, stride):
    layer = nn.Conv2D(3, taps, stride, padding=1, use_bias=False, in_channels=32)
    layer.initialize()
    layer.cast(half)
    layer.hybridize()
    for _ in range(3):  # What is left in memory that was used before would show.
        with autograd.record():
            y = layer(random_array(4, 32, width, width).astype(half))
        y.backward(random_array(*y.shape).astype(half))
        assert not layer.weight.grad().astype("float32").asnumpy()[..., 0].any()
