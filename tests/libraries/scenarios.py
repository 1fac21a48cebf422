"""Weights, inputs and checks that come out the same on Relight and on real MXNet, whose random streams differ."""

import numpy as np

import mxnet as mx
from mxnet import autograd, gluon, nd

# Drawing millions of weights would take longer than running them. A prime length never lines up with a layer's rows.
NOISE = np.random.RandomState(0).standard_normal(1_000_003).astype("float32")


def noise(*shape, seed=0):
    """Return normally distributed values, as a NumPy array."""
    size, start = int(np.prod(shape)), seed * 7919 % len(NOISE)
    values = NOISE[start : start + size]
    return (values if len(values) == size else np.resize(np.roll(NOISE, -start), size)).reshape(shape)


def normal(*shape, seed=0):
    return nd.array(noise(*shape, seed=seed))


def photo(height, width):
    """Return smooth, colourful pixels, as `mx.image.imread` would."""
    rows, columns, channels = np.ogrid[:height, :width, 1:4]
    return nd.array(128 + 100 * np.sin(rows / 9 / channels) * np.cos(columns * channels / 23), dtype="uint8")


class Seeded(mx.init.Initializer):
    """Values of the size that a trained parameter has, by the end of its name."""

    def __init__(self, seed, gain):
        super().__init__()
        self.seed, self.gain = seed, gain

    def __call__(self, name, array):
        values = noise(*array.shape, seed=self.seed)
        if name.endswith(("gamma", "_var")):
            values = 1 + 0.1 * values
        else:
            values = values * (self.gain / float(np.prod(array.shape[1:])) ** 0.5 if array.ndim > 1 else 0.1)
        array[:] = values


def seeded(net, gain=1.0):
    """Initialize what a network learns, and turn off its dropout layers. Constants keep their values."""
    for seed, parameter in enumerate(net.collect_params().values(), 1):
        if parameter.grad_req != "null" or parameter.name.endswith(("_mean", "_var")):
            parameter.initialize(init=(init := Seeded(seed, gain)), default_init=init, force_reinit=True)
        else:
            parameter.initialize()
    net.apply(lambda block: isinstance(block, gluon.nn.Dropout) and setattr(block, "_rate", 0))
    return net


def leaves(nested):
    """Return the arrays in nested lists, tuples and dicts."""
    if isinstance(nested, dict):
        nested = list(nested.values())
    if isinstance(nested, list | tuple):
        return [leaf for each in nested for leaf in leaves(each)]
    return [nested] if isinstance(nested, nd.NDArray) else []


def expect_all(expect, name, nested, tol=1e-4):
    arrays = leaves(nested)
    expect(f"{name} count", len(arrays), 0)
    for at, array in enumerate(arrays):
        expect(f"{name} {at}", array, tol)


def expect_gradients(expect, net, tol=1e-2):
    """Compare each parameter's gradient by its norm, and by its product with noise, which notices misplaced values."""
    grads = [each.grad().asnumpy().ravel() for each in net.collect_params().values() if each.grad_req != "null"]
    norms = [np.linalg.norm(grad) for grad in grads]
    assert 0 < max(norms) < np.inf
    expect("gradient norms", norms, tol)
    # Rounding turns a few ReLUs on or off, which turns a gradient more than it stretches it.
    expect("gradient products", [grad @ noise(grad.size, seed=1) for grad in grads], 5 * tol)


def uneven_sum(nested):
    """Return a loss that gives each element of each output a gradient of its own."""
    return sum((each.as_nd_ndarray() * normal(*each.shape, seed=2)).sum() for each in leaves(nested))


def each_mode(net):
    """Switch a network to running imperatively, and then to running hybridized."""
    for active in False, True:
        net.hybridize(active)
        yield


def check_prediction(expect, net, *inputs, tol=1e-4):
    for _ in each_mode(net):
        expect_all(expect, "prediction", net(*inputs), tol)


def check_training(expect, net, *inputs, loss=uneven_sum, tol=1e-3, gradient_tol=1e-2):
    """Compare a loss and its gradients. This moves batch norms' statistics, so check predictions first."""
    for _ in each_mode(net):
        with autograd.record():
            outputs = net(*inputs)
            total = loss(outputs)
        total.backward()
        expect_all(expect, "training", outputs, tol)
        expect_gradients(expect, net, gradient_tol)
