"""Small networks with every pattern that is quantised. `record.py` imports this under real MXNet."""

import numpy as np

import mxnet as mx
from mxnet import nd, sym


def conv(x, name, filters=8, size=3, norm=False, **more):
    x = sym.Convolution(x, kernel=(size, size), pad=(size // 2,) * 2, num_filter=filters, name=name, **more)
    return sym.BatchNorm(x, fix_gamma=False, name=f"{name}_norm") if norm else x


def relu(x, name):
    return sym.Activation(x, act_type="relu", name=name)


def branches(data):
    stem = relu(conv(data, "stem", norm=True, no_bias=True), "stem_relu")
    stem = sym.Pooling(stem, kernel=(2, 2), stride=(2, 2), name="halved")
    clipped = sym.clip(conv(stem, "depthwise", num_group=8), 0, 1.5, name="clipped")
    leaky = sym.LeakyReLU(conv(stem, "pointwise", size=1), slope=0.1, name="leaky")
    mean = sym.Pooling(relu(conv(stem, "third"), "third_relu"), kernel=(3, 3), pad=(1, 1), pool_type="avg", name="mean")
    joined = sym.flatten(sym.concat(clipped, leaky, mean, name="joined"), name="flat")
    hidden = sym.Dropout(relu(sym.FullyConnected(joined, num_hidden=16, name="hidden"), "hidden_relu"), name="drop")
    return sym.FullyConnected(hidden, num_hidden=5, name="scores")


def residuals(data):
    """Each dtype of residual meets each dtype of sum."""
    x = conv(data, "stem", norm=True)
    x = sym.elemwise_add(x, conv(x, "a"), name="a_sum")
    x = relu(sym.elemwise_add(conv(x, "b", norm=True), x, name="b_sum"), "b_relu")
    x = relu(sym.elemwise_add(conv(x, "c"), x, name="c_sum"), "c_relu")
    return sym.elemwise_add(conv(x, "d"), x, name="d_sum")


def preactivated(data):
    x = conv(data, "stem")
    y = sym.LeakyReLU(conv(sym.BatchNorm(x, fix_gamma=False, name="norm"), "inner"), name="leaky")
    return conv(sym.elemwise_add(x, y, name="sum"), "last")


def attention(data):
    steps = sym.reshape(data, (0, 8, 24), name="steps")
    projected = sym.FullyConnected(steps, num_hidden=24, flatten=False, name="projected")
    scores = sym.contrib.interleaved_matmul_selfatt_qk(projected, heads=2, name="scores")
    weighed = sym.contrib.interleaved_matmul_selfatt_valatt(projected, sym.softmax(scores, name="p"), heads=2, name="v")
    return sym.LeakyReLU(
        sym.FullyConnected(weighed, num_hidden=6, flatten=False, name="out"), act_type="gelu", name="g"
    )


NETWORKS = {each.__name__: each for each in (branches, residuals, preactivated, attention)}
IMAGES = np.random.RandomState(0).randn(6, 3, 8, 8).astype("float32")


def model(name):
    """Return a symbol, its arguments and its auxiliary states."""
    net, rng = NETWORKS[name](sym.var("data")), np.random.RandomState(1)
    arguments, _, states = net.infer_shape(data=IMAGES.shape)

    def drawn(name, shape):
        if name.endswith(("gamma", "var")):
            return nd.array(rng.uniform(0.5, 1.5, shape))
        return nd.array(rng.randn(*shape) / np.sqrt(np.prod(shape[1:]) if shape[1:] else 10))

    pairs = zip(net.list_arguments()[1:], arguments[1:]), zip(net.list_auxiliary_states(), states)  # noqa: B905
    assert net.list_arguments()[0] == "data"
    return net, *[{name: drawn(name, shape) for name, shape in each} for each in pairs]


def quantized(name, function="quantize_model_mkldnn", **options):
    options = {"calib_mode": "naive", "quantized_dtype": "auto", "label_names": None, **options}
    batches = mx.io.NDArrayIter(IMAGES, batch_size=len(IMAGES))
    return getattr(mx.contrib.quantization, function)(*model(name), calib_data=batches, **options)


def predict(net, arguments, states, data=IMAGES):
    executor = net.bind(mx.cpu(), {**arguments, "data": nd.array(data)}, aux_states=states, grad_req="null")
    return executor.forward()[0].asnumpy()


def error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


#: Settings under which MXNet's own result is right. It ignores a clip whose range a concatenation has widened.
RECORDED = {"branches": {"excluded_sym_names": ["clipped"]}, "residuals": {"calib_mode": "none"}, "attention": {}}
