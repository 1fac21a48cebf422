import math
import pickle

import numpy as np
import pytest

import mxnet as mx
from mxnet import autograd, nd
from mxnet.gluon import nn
from tests.helpers import check

SEQUENCES, IMAGES, VOLUMES = (2, 4, 5), (2, 4, 5, 5), (2, 4, 5, 5, 5)

# The class, its arguments, the shapes of its input and output, and that of its first parameter.
LAYERS = [
    ("Dense", (3,), SEQUENCES, (2, 3), (3, 20)),
    ("Dense", (3, "tanh", False, False), SEQUENCES, (2, 4, 3), (3, 5)),
    ("Embedding", (7, 3), (2, 4), (2, 4, 3), (7, 3)),
    ("Flatten", (), IMAGES, (2, 100), None),
    ("Dropout", (0.5,), IMAGES, IMAGES, None),
    ("HybridLambda", ("tanh",), IMAGES, IMAGES, None),
    ("BatchNorm", (), IMAGES, IMAGES, (4,)),
    ("BatchNormReLU", (), IMAGES, IMAGES, (4,)),
    ("InstanceNorm", (3,), IMAGES, IMAGES, (5,)),
    ("LayerNorm", (), IMAGES, IMAGES, (5,)),
    ("GroupNorm", (2,), IMAGES, IMAGES, (2,)),
    ("ReflectionPad2D", (1,), IMAGES, (2, 4, 7, 7), None),
    ("Conv1D", (6, 3, 2), SEQUENCES, (2, 6, 2), (6, 4, 3)),
    ("Conv2D", (6, (3, 1), 1, 1, 1, 2), IMAGES, (2, 6, 5, 7), (6, 2, 3, 1)),
    ("Conv3D", (6, 2), VOLUMES, (2, 6, 4, 4, 4), (6, 4, 2, 2, 2)),
    ("Conv1DTranspose", (6, 3, 2, 0, 1), SEQUENCES, (2, 6, 12), (4, 6, 3)),
    ("Conv2DTranspose", (6, 2), IMAGES, (2, 6, 6, 6), (4, 6, 2, 2)),
    ("Conv3DTranspose", (6, 2), VOLUMES, (2, 6, 6, 6, 6), (4, 6, 2, 2, 2)),
    *[
        (f"{scope}{kind}Pool{rank}D", (), shape, (2, 4) + (size,) * rank, None)
        for scope, size in (("", 2), ("Global", 1))
        for kind in ("Max", "Avg")
        for rank, shape in enumerate((SEQUENCES, IMAGES, VOLUMES), 1)
    ],
]


@pytest.mark.parametrize(("name", "args", "shape", "result", "weight"), LAYERS, ids=[row[0] for row in LAYERS])
def test_layer_infers_its_shapes_and_compiles(name, args, shape, result, weight):
    layer, x = getattr(nn, name)(*args), nd.array(np.random.uniform(0, 6, shape))
    layer.initialize()
    y = layer(x)
    assert y.shape == result
    assert next((param.shape for param in layer.params.values()), None) == weight
    layer = pickle.loads(pickle.dumps(layer))
    layer.hybridize()
    check(layer(x), y, tol=1e-4)
    assert "._" not in type(layer).__module__


@pytest.mark.parametrize(
    ("name", "args", "at_minus_one"),
    [
        ("Activation", ("tanh",), math.tanh(-1)),
        ("LeakyReLU", (0.1,), -0.1),
        ("PReLU", (), -0.25),
        ("ELU", (2,), 2 * math.expm1(-1)),
        ("SELU", (), 1.7580993 * math.expm1(-1)),
        ("GELU", (), -0.5 * math.erfc(0.5**0.5)),
        ("Swish", (2,), -1 / (1 + math.exp(2))),
        ("Lambda", ("abs",), 1),
    ],
)
def test_activations(name, args, at_minus_one):
    layer = getattr(nn, name)(*args)
    layer.initialize()
    check(layer(nd.array([[-1]])), [[at_minus_one]])


def test_batch_norm_learns_only_what_it_is_told_to():
    layer = nn.BatchNorm(scale=False, momentum=0.5)
    layer.initialize()
    layer.collect_params().setattr("grad_req", "write")
    with autograd.record():
        layer(nd.array([[1], [3]])).backward()
    assert [param.grad_req for param in layer.params.values()] == ["null", "write", "null", "null"]
    check(layer.running_mean.data(), [1])


def test_reprs_and_slices():
    net = nn.Sequential()
    net.add(nn.Flatten(), nn.Conv2D(4, 3, padding=1, use_bias=False, activation="relu"), nn.Dense(2, in_units=3))
    assert repr(net[1:]).splitlines() == [
        "Sequential(",
        "  (0): Conv2D(None -> 4, kernel_size=(3, 3), stride=(1, 1), padding=(1, 1), bias=False, Activation(relu))",
        "  (1): Dense(3 -> 2, linear)",
        ")",
    ]


def test_zero_means_unknown_in_numpy_shape_mode_too():
    with mx.np_shape(True):
        layer = nn.Conv1D(2, 3)
        layer.initialize()
        assert layer.weight.shape == (2, -1, 3)
        assert layer(nd.ones(SEQUENCES)).shape == (2, 2, 3)


@pytest.mark.parametrize(
    "make", [lambda: nn.Conv2D(1, (3,)), lambda: nn.MaxPool1D(layout="NCHW"), lambda: nn.HybridLambda("no_such")]
)
def test_bad_arguments_are_refused(make):
    with pytest.raises(AssertionError):
        make()
