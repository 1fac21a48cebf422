"""On a CPU a graph's bfloat16 values stay float32, and only the factors of large products are rounded."""

import numpy as np
import pytest

from mxnet import autograd, nd, sym
from mxnet.contrib import amp
from mxnet.gluon import SymbolBlock, nn
from relight._kernels.aten import halves
from relight._kernels.native import abi
from tests.helpers import check, leaf, plainly, random_array, with_threads

pytestmark = pytest.mark.skipif(halves.has_matrix_unit(), reason="oneDNN is used on such a processor")


def rounded(array):
    return array.astype("bfloat16").astype("float32")


def mixed(layer, **attrs):
    """Return a block that applies a layer as mixed precision does, to data and to a weight that are its inputs."""
    x, w = sym.var("x"), sym.var("w")
    product = layer(sym.amp_cast(x, dtype="bfloat16"), sym.amp_cast(w, dtype="bfloat16"), no_bias=True, **attrs)
    block = SymbolBlock(sym.amp_cast(sym.relu(product), dtype="float32"), [x, w])
    block.hybridize()
    return block


def as_multiplied(*factors):
    return map(rounded, factors) if abi.loaded().relight_multiplies_bfloat16() else factors


@pytest.mark.parametrize(
    ("data", "weight", "attrs"),
    [
        ((2, 130, 5, 7), (131, 130, 1, 1), {}),
        ((1, 128, 9, 6), (128, 128, 3, 2), {"stride": (2, 1), "pad": (1, 2), "dilate": (1, 2)}),
        ((1, 256, 4, 4), (260, 128, 1, 1), {"num_group": 2}),
    ],
)
def test_a_wide_convolution_rounds_its_factors_and_nothing_else(library, data, weight, attrs):
    x, w, attrs = random_array(*data), random_array(*weight), attrs | {"kernel": weight[2:], "num_filter": weight[0]}
    x[0, 1, 0, 0] = np.nan
    expected = nd.Convolution(*as_multiplied(x, w), no_bias=True, **attrs).relu()
    check(mixed(sym.Convolution, **attrs)(x, w), expected, tol=5e-4)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(("rows", "width", "units"), [(48, 49, 50), (301, 1031, 67), (1100, 64, 130)])
def test_a_dense_layer_rounds_the_factors_of_its_gradients_too(library, rows, width, units, threads):
    x, w, grad = leaf(random_array(rows, width)), leaf(random_array(units, width)), random_array(rows, units)

    def step():
        with autograd.record():
            y = mixed(sym.FullyConnected, num_hidden=units)(x, w)
        y.backward(grad)
        return y

    y = with_threads(threads, step)
    data, weight, passed = as_multiplied(x, w, grad * (y > 0))
    check(y, nd.dot(data, weight.T).relu(), tol=2e-3)
    check(x.grad, nd.dot(passed, weight), tol=2e-3)
    check(w.grad, nd.dot(passed.T, data), tol=2e-3)


def test_a_converted_network_is_no_less_precise_than_it_was_written(library):
    net, x = nn.HybridSequential(), random_array(3, 8, 6, 6)
    net.add(nn.Conv2D(128, 3), nn.BatchNorm(), nn.Activation("relu"), nn.Conv2D(128, 1), nn.MaxPool2D(), nn.Dense(130))
    net.initialize("xavier")
    net.hybridize()
    exact = net(x)
    converted = amp.convert_hybrid_block(net, "bfloat16", cast_optional_params=True)
    assert 0 < (converted(x) - exact).norm() <= (plainly(converted, x) - exact).norm()


def test_a_cast_that_the_program_asks_for_still_rounds(library):
    x = sym.var("x")
    block, data = (
        SymbolBlock(sym.amp_cast(x, dtype="bfloat16").astype("bfloat16").astype("float32"), x),
        random_array(9),
    )
    block.hybridize()
    check(block(data), rounded(data), tol=0)


@pytest.mark.parametrize("compare", [sym.broadcast_equal, sym.broadcast_greater_equal, sym.broadcast_lesser])
def test_a_comparison_sees_both_sides_rounded(library, compare):
    x, data = sym.var("x"), random_array(40, 9)
    y = sym.amp_cast(x, dtype="bfloat16")
    block = SymbolBlock(compare(y, y.astype("bfloat16").max(axis=1, keepdims=True)).astype("float32"), x)
    block.hybridize()
    check(block(data), plainly(block, data), tol=0)
