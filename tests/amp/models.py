"""What the tests of mixed precision share."""

import numpy as np

from mxnet.gluon import nn

TOLERANCE = {"float16": 8e-3, "bfloat16": 7e-2}


def dtype_of(array):
    return array.handle.dtype.name


def close(actual, expected, half):
    """Compare to within a few roundings of the largest value."""
    actual, expected = (each.astype("float32").asnumpy() for each in (actual, expected))
    np.testing.assert_allclose(actual, expected, rtol=0, atol=TOLERANCE[half] * np.abs(expected).max())


class Residual(nn.HybridBlock):
    """Its sum meets a half and a float32 input."""

    def __init__(self):
        super().__init__()
        self.body, self.head = nn.HybridSequential(), nn.HybridSequential()
        self.body.add(nn.Conv2D(4, 3, padding=1, use_bias=False), nn.BatchNorm(), nn.Activation("tanh"))
        self.head.add(nn.Conv2D(6, 3), nn.AvgPool2D(), nn.Dense(8), nn.LayerNorm(), nn.Dense(3))

    def hybrid_forward(self, F, x):
        return self.head(self.body(x) + x)


def network():
    net = Residual()
    net.initialize("xavier")
    return net
