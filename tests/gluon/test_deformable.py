import numpy as np
import pytest

from mxnet import autograd, gluon, nd
from mxnet.gluon.contrib.cnn import DeformableConvolution, ModulatedDeformableConvolution
from tests.helpers import check, random_array

both = pytest.mark.parametrize("kind", [DeformableConvolution, ModulatedDeformableConvolution])


@both
@pytest.mark.parametrize("hybrid", [False, True])
def test_starts_as_a_plain_convolution_and_learns_its_offsets(kind, hybrid):
    layer = kind(4, (3, 2), strides=2, padding=1, groups=2, num_deformable_group=3, activation="tanh")
    layer.initialize()
    layer.hybridize(hybrid)
    x = random_array(2, 6, 5, 5)
    with autograd.record():
        y = layer(x)
    y.backward()
    weights = layer.deformable_conv_weight.data(), layer.deformable_conv_bias.data()
    check(y, nd.Convolution(x, *weights, (3, 2), (2, 2), pad=(1, 1), num_filter=4, num_group=2).tanh(), tol=1e-4)
    assert np.abs(layer.offset_weight.grad().asnumpy()).sum((1, 2, 3)).all()


@both
def test_channels_last_gives_the_same_values(kind):
    first, last = (kind(4, 2, in_channels=3, layout=layout) for layout in ("NCHW", "NHWC"))
    first.initialize()
    last.initialize()
    for ours, theirs in zip(first.collect_params().values(), last.collect_params().values(), strict=True):
        values = random_array(*ours.shape) / 3
        ours.set_data(values)
        theirs.set_data(values.transpose((0, 2, 3, 1)) if values.ndim == 4 else values)
    x = random_array(2, 3, 4, 5)
    check(last(x.transpose((0, 2, 3, 1))), first(x).transpose((0, 2, 3, 1)), tol=1e-4)


def test_names_and_description():
    layer = gluon.contrib.cnn.DeformableConvolution(4, 3, in_channels=2, use_bias=False, prefix="d_")
    shapes = [(name, parameter.shape) for name, parameter in layer.collect_params().items()]
    assert shapes == [
        ("d_offset_weight", (18, 2, 3, 3)),
        ("d_offset_bias", (18,)),
        ("d_deformable_conv_weight", (4, 2, 3, 3)),
    ]
    assert repr(layer) == "DeformableConvolution(2 -> 4, kernel_size=(3, 3), stride=(1, 1), bias=False)"
