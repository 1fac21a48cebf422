"""Time a training step of ResNet-18 written in SINGA, beside the same network in hybridized Gluon.

The steps take turns, so that a busy moment hits all alike. The exit status says whether the graph is within `--limit`.
"""

import argparse
import statistics
import sys
import time

import cases_mxnet
from inputs import RESNET_BATCH, labels, normal

from mxnet import gluon
from singa import autograd, layer, model, opt, tensor


class ConvNorm(layer.Layer):
    def __init__(self, channels, kernel, stride):
        super().__init__()
        self.conv = layer.Conv2d(channels, kernel, stride=stride, padding=kernel // 2, bias=False)
        self.norm = layer.BatchNorm2d()

    def forward(self, x):
        return self.norm(self.conv(x))


class Block(layer.Layer):
    def __init__(self, channels, stride):
        super().__init__()
        self.first, self.second = ConvNorm(channels, 3, stride), ConvNorm(channels, 3, 1)
        self.shortcut = ConvNorm(channels, 1, stride) if stride > 1 else None

    def forward(self, x):
        y = self.second(autograd.relu(self.first(x)))
        return autograd.relu(autograd.add(y, self.shortcut(x) if self.shortcut else x))


class ResNet18(model.Model):
    def __init__(self):
        super().__init__()
        self.stem, self.pool, self.head = ConvNorm(64, 7, 2), layer.MaxPool2d(3, 2, 1), layer.Linear(1000)
        self.blocks = [Block(width, stride) for width in (64, 128, 256, 512) for stride in (1 + (width > 64), 1)]
        self.register_layers(*self.blocks)
        self.optimizer = opt.SGD(1e-4, momentum=0.9)

    def forward(self, x):
        x = self.pool(autograd.relu(self.stem(x)))
        for block in self.blocks:
            x = block(x)
        return self.head(autograd.flatten(autograd.globalaveragepool(x)))

    def train_one_batch(self, x, y):
        loss = autograd.softmax_cross_entropy(self.forward(x), y)
        self.optimizer(loss)
        return loss


def singa_step(shape, use_graph):
    net, x, y = ResNet18(), tensor.from_numpy(normal(*shape)), tensor.from_numpy(labels(shape[0], 10))
    net.compile([x], use_graph=use_graph)
    return lambda: net(x, y)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--limit", type=float, default=1.15)
    args = parser.parse_args()
    shape = RESNET_BATCH
    steps = {
        "Gluon, hybridized": cases_mxnet.train(gluon.model_zoo.vision.resnet18_v1(), *shape),
        "SINGA, graph": singa_step(shape, use_graph=True),
        "SINGA, eager": singa_step(shape, use_graph=False),
    }
    times = {name: [] for name in steps}
    for _ in range(3 + args.rounds):
        for name, step in steps.items():
            start = time.perf_counter()
            step()
            times[name].append(time.perf_counter() - start)
    medians = {name: statistics.median(each[3:]) for name, each in times.items()}
    ratios = {name: took / medians["Gluon, hybridized"] for name, took in medians.items()}
    for name, took in medians.items():
        print(f"{name:20}{took * 1e3:9.1f} ms{ratios[name]:7.2f}x")
    return ratios["SINGA, graph"] > args.limit


if __name__ == "__main__":
    sys.exit(main())
