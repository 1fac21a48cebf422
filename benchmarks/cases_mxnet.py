"""The race's workloads as an MXNet user writes them. Runs on MXNet 1.9.1 and on Relight alike.

Each case returns a function that does one step and returns an array, which race.py checks.
"""

import importlib.util
import itertools
from functools import partial

import numpy as np
from inputs import RESNET_BATCH, labels, normal, sparse_rows

from mxnet import autograd, cpu, cpu_pinned, current_context, gluon, gpu, nd
from mxnet.gluon import nn

STATIC = {"static_alloc": True, "static_shape": True}


def use(device):
    (gpu() if device == "cuda" else cpu()).__enter__()


def finish(result):
    nd.waitall()
    return result


def values(result):
    return result.tostype("default").asnumpy()


def seeded(net, x):
    net.cast(np.dtype(x.dtype).name)
    net.initialize()
    net(x)
    for seed, (name, parameter) in enumerate(net.collect_params().items()):
        if name.endswith("weight"):
            fan_in = int(np.prod(parameter.shape[1:]))
            parameter.set_data(nd.array(normal(*parameter.shape, seed=seed) / fan_in**0.5, dtype=x.dtype))
    net.hybridize(**STATIC)
    return net


def stack(*layers):
    net = nn.HybridSequential()
    net.add(*layers)
    return net


class Encoder(nn.HybridBlock):
    def __init__(self, width=256, heads=4):
        super().__init__()
        self.heads, self.scale = heads, (width // heads) ** -0.5
        dense = partial(nn.Dense, flatten=False)
        self.qkv, self.out = dense(3 * width), dense(width)
        self.mlp = stack(dense(4 * width), nn.GELU(), dense(width))
        self.norm1, self.norm2 = nn.LayerNorm(), nn.LayerNorm()

    def hybrid_forward(self, F, x):
        q, k, v = (
            part.reshape((0, 0, self.heads, -1)).transpose((0, 2, 1, 3)).reshape((-3, 0, 0))
            for part in F.split(self.qkv(x), 3, axis=2)
        )
        mixed = F.batch_dot(F.softmax(F.batch_dot(q, k, transpose_b=True) * self.scale), v)
        mixed = mixed.reshape((-4, -1, self.heads, 0, 0)).transpose((0, 2, 1, 3)).reshape((0, 0, -1))
        x = self.norm1(x + self.out(mixed))
        return self.norm2(x + self.mlp(x))


def lenet():
    conv = partial(nn.Conv2D, kernel_size=5, activation="relu")
    return stack(conv(20), nn.MaxPool2D(), conv(50), nn.MaxPool2D(), nn.Dense(500, "relu"), nn.Dense(10))


def mlp():
    return stack(nn.Dense(512, "relu"), nn.Dense(256, "relu"), nn.Dense(10))


def lstm():
    return stack(gluon.rnn.LSTM(256, 2, layout="NTC"), nn.Dense(10))


def transformer(layers=2, width=256):
    return stack(*[Encoder(width, width // 64) for _ in range(layers)], nn.Dense(10))


def autoencoder():
    down = [(nn.Conv2D(width, 4, 2, 1), nn.BatchNorm(), nn.LeakyReLU(0.2)) for width in (32, 64, 128)]
    up = [(nn.Conv2DTranspose(width, 4, 2, 1), nn.BatchNorm(), nn.Activation("relu")) for width in (64, 32, 16)]
    return stack(*itertools.chain(*down, *up), nn.GlobalAvgPool2D(), nn.Dense(10))


def train(net, *shape, kvstore="device", flags=STATIC, dtype="float32"):
    batches = itertools.cycle([nd.array(normal(*shape, seed=seed), dtype=dtype) for seed in range(2)])
    y, loss = nd.array(labels(shape[0], 10)), gluon.loss.SoftmaxCrossEntropyLoss()
    seeded(net, next(batches)).hybridize(**flags)
    loss.hybridize(flags.get("active", True))
    settings = {"learning_rate": 1e-4, "momentum": 0.9, "multi_precision": dtype == "float16"}
    trainer = gluon.Trainer(net.collect_params(), "sgd", settings, kvstore)

    def step():
        with autograd.record():
            losses = loss(net(next(batches)), y)
        losses.backward()
        trainer.step(shape[0])
        return losses

    return step


def infer(name, batch=1, dtype="float32"):
    images = itertools.cycle([nd.array(normal(batch, 3, 224, 224, seed=seed), dtype=dtype) for seed in range(2)])
    net = seeded(gluon.model_zoo.vision.get_model(name), next(images))
    if current_context() == cpu() and not importlib.util.find_spec("relight"):  # MXNet at its best.
        net.optimize_for(nd.zeros((1, 3, 224, 224)), backend="MKLDNN", **STATIC)
    return lambda: net(next(images))


def gather_backward(count, rows, width, dtype):
    index = nd.array(labels(count, rows)[None], dtype="int32")
    g = nd.array(normal(count, width), dtype=dtype)
    return lambda: nd._internal._backward_gather_nd(g, index, shape=(rows, width))


def embedding(count, rows):
    table, index, g = nd.array(normal(50_000, 256)), nd.array(labels(count, rows)), nd.array(normal(count, 256))
    table.attach_grad()

    def step():
        with autograd.record():
            found = nd.Embedding(index, table, 50_000, 256)
        found.backward(g)
        return table.grad

    return step


def uploading():
    """Batches come from pinned memory while the GPU computes for about as long."""
    pinned, square = nd.array(normal(64, 3, 224, 224), cpu_pinned()), nd.array(normal(2560, 2560))
    return lambda: [(pinned.as_in_context(square.context), nd.dot(square, square))[1] for _ in range(8)][-1]


def l2_normalization(mode, dtype):
    x, g = (nd.array(normal(32, 256, 28, 28, seed=seed), dtype=dtype) for seed in range(2))
    x.attach_grad()

    def step():
        with autograd.record():
            y = nd.L2Normalization(x, mode=mode)
        y.backward(g)
        return x.grad

    return step


def csr_dot(transpose):
    matrix = sparse_rows()
    csr = nd.sparse.csr_matrix((matrix.data, matrix.indices, matrix.indptr), shape=matrix.shape)
    dense = nd.array(normal(matrix.shape[not transpose], 32))
    return lambda: nd.sparse.dot(csr, dense, transpose_a=transpose)


def eager_chain():
    x, w = nd.array(normal(4, 4)), nd.array(normal(4, 4, seed=1))
    x.attach_grad()

    def step():
        with autograd.record():
            y = x
            for _ in range(50):
                y = nd.tanh(y * w)
        y.backward()
        return x.grad

    return step


def boxes(count):
    """Corners in an image of 800 by 600."""
    rng = np.random.RandomState(0)
    start = rng.uniform(0, (750, 550), (count, 2))
    return np.hstack([start, np.minimum(start + rng.uniform(10, 300, (count, 2)), (800, 600))])


def suppression(count, **settings):
    rng = np.random.RandomState(1)
    rows = nd.array(np.hstack([rng.randint(0, 20, (count, 1)), rng.rand(count, 1), boxes(count)]))
    return lambda: nd.contrib.box_nms(rows, **settings)[:100]


def roi_align(channels, stride, bins):
    features = nd.array(normal(1, channels, 600 // stride, 800 // stride))
    rois = nd.array(np.hstack([np.zeros((300, 1)), boxes(300)]))
    return partial(nd.contrib.ROIAlign, features, rois, (bins, bins), 1 / stride, sample_ratio=2)


def resize(shape, size):
    return partial(nd.contrib.BilinearResize2D, nd.array(normal(*shape)), height=size, width=size)


TRAINING = {
    "mlp": lambda **how: train(mlp(), 128, 784, **how),
    "lenet": lambda **how: train(lenet(), 64, 1, 28, 28, **how),
    "resnet18": lambda **how: train(gluon.model_zoo.vision.resnet18_v1(), *RESNET_BATCH, **how),
    "lstm": lambda **how: train(lstm(), 32, 35, 256, **how),
    "transformer": lambda **how: train(transformer(), 16, 64, 256, **how),
    "mobilenetv2": lambda **how: train(gluon.model_zoo.vision.mobilenet_v2_1_0(), *RESNET_BATCH, **how),
    "autoencoder": lambda **how: train(autoencoder(), 16, 3, 64, 64, **how),
}
CASES = {
    **{f"train/{name}": build for name, build in TRAINING.items()},
    "infer/resnet18": lambda: infer("resnet18_v1"),
    "infer/resnet50": lambda: infer("resnet50_v1"),
    "infer/mobilenetv2": lambda: infer("mobilenetv2_1.0"),
    "kernel/gather-backward-scalars": lambda: gather_backward(2_000_000, 100_000, 1, "float32"),
    "kernel/gather-backward-rows": lambda: gather_backward(200_000, 50_000, 64, "float32"),
    "kernel/gather-backward-rows-half": lambda: gather_backward(200_000, 50_000, 64, "float16"),
    "kernel/l2-instance": lambda: l2_normalization("instance", "float32"),
    "kernel/l2-channel": lambda: l2_normalization("channel", "float32"),
    "kernel/l2-channel-half": lambda: l2_normalization("channel", "float16"),
    "kernel/csr-dot": lambda: csr_dot(False),
    "kernel/csr-transposed-dot": lambda: csr_dot(True),
    "eager/chain": eager_chain,
    **{
        f"eager/{name}": partial(TRAINING[name], flags={"active": False})
        for name in ("mlp", "lenet", "resnet18", "transformer")
    },
    # These run only when they are named: sizes that fill a GPU, and training without the static flags or hybridizing.
    "gpu/train-resnet50": lambda: train(gluon.model_zoo.vision.resnet50_v1(), 64, 3, 224, 224),
    "gpu/train-resnet50-half": lambda: train(gluon.model_zoo.vision.resnet50_v1(), 64, 3, 224, 224, dtype="float16"),
    "gpu/train-bert": lambda: train(transformer(12, 768), 32, 128, 768),
    "gpu/train-bert-half": lambda: train(transformer(12, 768), 32, 128, 768, dtype="float16"),
    "gpu/infer-resnet50": lambda: infer("resnet50_v1", 64),
    "gpu/infer-resnet50-half": lambda: infer("resnet50_v1", 64, "float16"),
    **{
        f"gpu/{form}-{name}": partial(TRAINING[name], flags=flags)
        for form, flags in (("hybrid", {}), ("eager", {"active": False}))
        for name in ("mlp", "resnet18", "lstm", "transformer")
    },
    "gpu/embedding-repeats": lambda: embedding(100_000, 3),
    "gpu/upload": uploading,
    # PyTorch lacks most of these, so they run only when they are named, beside MXNet.
    "vision/nms-ssd": lambda: suppression(24564 * 20, overlap_thresh=0.45, topk=400, valid_thresh=0.01, id_index=0),
    "vision/nms-proposals": lambda: suppression(28500, overlap_thresh=0.7, topk=6000),
    "vision/roi-align": lambda: roi_align(1024, stride=16, bins=14),
    "vision/roi-align-pyramid": lambda: roi_align(256, stride=4, bins=7),
    "vision/resize-logits": lambda: resize((1, 21, 60, 60), 480),
    "vision/resize-pyramid": lambda: resize((1, 512, 6, 6), 60),
    "vision/upsample": lambda: partial(
        nd.UpSampling, nd.array(normal(1, 256, 75, 100)), scale=2, sample_type="nearest"
    ),
}
