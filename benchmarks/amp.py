"""Time training steps and inference in bfloat16 and float16, beside float32.

    python benchmarks/amp.py [PREFIX...]

`amp.init` holds for a whole process, so each dtype gets one of its own. They take turns, since machines drift.
BERT needs what `models.py` does to build its cases.
"""

import contextlib
import functools
import multiprocessing
import sys

import cases_mxnet
from race import median_seconds

from mxnet import autograd, gluon, nd
from mxnet.contrib import amp
from mxnet.gluon import nn
from mxnet.gluon.model_zoo import vision

DTYPES = "float32", "bfloat16", "float16"
ROUNDS = 3


def train(dtype, net, *shape):
    x, y = nd.random.normal(shape=shape), nd.arange(shape[0]) % 10
    loss = gluon.loss.SoftmaxCrossEntropyLoss()
    cases_mxnet.seeded(net, x)
    loss.hybridize()
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 1e-4, "momentum": 0.9})

    def plain_step():
        with autograd.record():
            loss(net(x), y).backward()
        trainer.step(len(x))

    def scaled_step():
        with autograd.record(), amp.scale_loss(loss(net(x), y), trainer) as scaled:
            scaled.backward()
        trainer.step(len(x))

    if dtype == "float32":
        return plain_step
    amp.init_trainer(trainer)
    # A step that overflows skips its update, so timing starts once the scale has settled.
    scale = None
    while scale != (scale := trainer._amp_loss_scaler.loss_scale):
        scaled_step()
    return scaled_step


def infer(dtype, net, *shape):
    x = nd.random.normal(shape=shape)
    cases_mxnet.seeded(net, x)
    return lambda: net(x)


def bert(dtype, build):
    net, inputs = build()
    net.hybridize()
    arrays = list(map(nd.array, inputs))
    return lambda: net(*arrays)[0]


def bert_base():
    import cases_models

    return cases_models.CASES["text/bert-base"]


def mlp():
    return cases_mxnet.stack(nn.Dense(1024, "relu"), nn.Dense(1024, "relu"), nn.Dense(10))


def transformer():
    return cases_mxnet.stack(cases_mxnet.Encoder(), cases_mxnet.Encoder(), nn.Dense(10))


CASES = {
    "train/mlp": (train, mlp, 512, 784),
    "train/resnet18": (train, vision.resnet18_v1, 16, 3, 112, 112),
    "train/transformer": (train, transformer, 16, 64, 256),
    "infer/resnet18": (infer, vision.resnet18_v1, 1, 3, 224, 224),
    "infer/resnet50": (infer, vision.resnet50_v1, 1, 3, 224, 224),
    "infer/mobilenetv2": (infer, vision.mobilenet_v2_1_0, 1, 3, 224, 224),
    "infer/transformer": (infer, transformer, 16, 64, 256),
    "infer/bert-base": (bert, bert_base),
}


@functools.lru_cache(1)
def step_of(dtype, name):
    if dtype != "float32":
        amp.init(dtype)
    make, net, *shape = CASES[name]
    return make(dtype, net(), *shape)


def measure(dtype, name):
    return median_seconds(step_of(dtype, name), cases_mxnet.finish, seconds=0.15)


def main():
    print(f"{'ms, and speed-up':20}" + "".join(f"{dtype:>18}" for dtype in DTYPES))
    with contextlib.ExitStack() as stack:
        pools = {dtype: stack.enter_context(multiprocessing.get_context("spawn").Pool(1)) for dtype in DTYPES}
        for name in (name for name in CASES if name.startswith(tuple(sys.argv[1:]) or "")):
            rounds = [[pool.apply(measure, (dtype, name)) for dtype, pool in pools.items()] for _ in range(ROUNDS)]
            times = list(map(min, zip(*rounds, strict=True)))
            print(f"{name:20}" + "".join(f"{took * 1e3:10.1f}{times[0] / took:7.2f}x" for took in times), flush=True)


if __name__ == "__main__":
    main()
