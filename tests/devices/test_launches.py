"""A hybridized training step asks no more of the host than the same step in eager PyTorch."""

from collections import Counter

import numpy as np
import pytest
import torch
from torch.nn import functional

import mxnet as mx
from mxnet import autograd, gluon, nd
from mxnet.gluon import nn
from tests.devices.launches import AtenCalls
from tests.devices.test_training import stack

WORDS, WIDTH, HEADS, LAYERS, DROPOUT = 50, 16, 2, 12, 0.1


class Layer(nn.HybridBlock):
    """An encoder layer on (length, batch, width), with the operators that GluonNLP's BERT uses."""

    def __init__(self):
        super().__init__()
        self.qkv, self.out, self.up, self.down = (nn.Dense(n * WIDTH, flatten=False) for n in (3, 1, 4, 1))
        self.first, self.second, self.drop = nn.LayerNorm(), nn.LayerNorm(), nn.Dropout(DROPOUT)

    def attend(self, F, qkv):
        weights = self.drop(F.softmax(F.contrib.interleaved_matmul_selfatt_qk(qkv, heads=HEADS)))
        return F.contrib.interleaved_matmul_selfatt_valatt(qkv, weights, heads=HEADS)

    def hybrid_forward(self, F, x):
        x = self.first(x + self.drop(self.out(self.attend(F, self.qkv(x)))))
        return self.second(x + self.drop(self.down(F.LeakyReLU(self.up(x), act_type="gelu"))))


class PlainLayer(Layer):
    """The same with general operators, as older models have it."""

    def attend(self, F, qkv):
        q, k, v = (each.reshape((0, -1, WIDTH // HEADS)).swapaxes(0, 1) for each in F.split(qkv, 3, axis=2))
        weights = self.drop(F.softmax(F.batch_dot(F.contrib.div_sqrt_dim(q), k, transpose_b=True)))
        return F.batch_dot(weights, v).swapaxes(0, 1).reshape((0, -1, WIDTH))


class Bert(nn.HybridBlock):
    def __init__(self, layer):
        super().__init__()
        self.words, self.places = nn.Embedding(WORDS, WIDTH), nn.Embedding(WORDS, WIDTH)
        self.body = stack(nn.LayerNorm(), nn.Dropout(DROPOUT), *[layer() for _ in range(LAYERS)])
        self.head = stack(nn.Dense(WIDTH, "tanh"), nn.Dense(2))

    def hybrid_forward(self, F, words, places):
        x = self.body((self.words(words) + self.places(places)).swapaxes(0, 1))
        return self.head(x.slice_axis(0, 0, 1).squeeze(0))


class TorchLayer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv, self.out = torch.nn.Linear(WIDTH, 3 * WIDTH), torch.nn.Linear(WIDTH, WIDTH)
        self.up, self.down = torch.nn.Linear(WIDTH, 4 * WIDTH), torch.nn.Linear(4 * WIDTH, WIDTH)
        self.first, self.second = torch.nn.LayerNorm(WIDTH), torch.nn.LayerNorm(WIDTH)
        self.drop = torch.nn.Dropout(DROPOUT)

    def forward(self, x):
        q, k, v = self.qkv(x).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(q, k, v, dropout_p=DROPOUT).transpose(1, 2).flatten(2)
        x = self.first(x + self.drop(self.out(mixed)))
        return self.second(x + self.drop(self.down(functional.gelu(self.up(x)))))


class TorchBert(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.places = torch.nn.Embedding(WORDS, WIDTH), torch.nn.Embedding(WORDS, WIDTH)
        layers = [TorchLayer() for _ in range(LAYERS)]
        self.body = torch.nn.Sequential(torch.nn.LayerNorm(WIDTH), torch.nn.Dropout(DROPOUT), *layers)
        self.head = torch.nn.Sequential(torch.nn.Linear(WIDTH, WIDTH), torch.nn.Tanh(), torch.nn.Linear(WIDTH, 2))

    def forward(self, words, places):
        return self.head(self.body(self.words(words) + self.places(places))[:, 0])


def normalized(inputs, outputs, kernel, stride=1):
    return torch.nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False), torch.nn.BatchNorm2d(outputs)


class TorchBottleneck(torch.nn.Module):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        inner, relu = outputs // 4, torch.nn.ReLU(inplace=True)
        body = *normalized(inputs, inner, 1, stride), relu, *normalized(inner, inner, 3), relu
        self.body = torch.nn.Sequential(*body, *normalized(inner, outputs, 1))
        self.shortcut = torch.nn.Sequential(*normalized(inputs, outputs, 1, stride) if inputs != outputs else ())

    def forward(self, x):
        return self.body(x).add_(self.shortcut(x)).relu_()


#: ResNet-50's layers, with few channels. The number of calls does not depend on them.
DEPTHS, CHANNELS = [3, 4, 6, 3], [4, 8, 12, 16, 20]


def resnets():
    vision, layers = gluon.model_zoo.vision, [*normalized(3, 4, 7, 2), torch.nn.ReLU(True), torch.nn.MaxPool2d(3, 2, 1)]
    for stage, depth in enumerate(DEPTHS):
        layers.append(TorchBottleneck(*CHANNELS[stage : stage + 2], 2 if stage else 1))
        layers += [TorchBottleneck(CHANNELS[stage + 1], CHANNELS[stage + 1], 1) for _ in range(depth - 1)]
    theirs = torch.nn.Sequential(*layers, torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten(), torch.nn.Linear(20, 2))
    return vision.ResNetV1(vision.BottleneckV1, DEPTHS, CHANNELS, 2), theirs, [np.ones((2, 3, 64, 64), "float32")]


def berts(layer=Layer):
    return Bert(layer), TorchBert(), [np.ones((2, 6), "int64")] * 2


def plain_berts():
    return berts(PlainLayer)


def calls_of(step):
    """Count the second step, which is not yet replayed as a CUDA graph."""
    step()
    with AtenCalls() as calls:
        step()
    return calls


def our_calls(net, inputs, hybrid=True):
    arrays, labels = [nd.array(each, mx.gpu()) for each in inputs], nd.zeros(2, mx.gpu())
    net.initialize(ctx=mx.gpu())
    loss, trainer = gluon.loss.SoftmaxCELoss(), gluon.Trainer(net.collect_params(), "sgd", {"momentum": 0.9})
    net.hybridize(hybrid)
    loss.hybridize(hybrid)

    def step():
        with autograd.record():
            losses = loss(net(*arrays), labels)
        losses.backward()
        trainer.step(2)

    return calls_of(step)


def their_calls(net, inputs):
    tensors, labels = [torch.tensor(each) for each in inputs], torch.tensor([0, 0])
    optimizer = torch.optim.SGD(net.parameters(), 0.01, momentum=0.9, foreach=True)

    def step():
        optimizer.zero_grad()
        functional.cross_entropy(net(*tensors), labels).backward()
        optimizer.step()

    return calls_of(step)


@pytest.mark.parametrize("build", [resnets, berts, plain_berts])
def test_a_step_makes_no_more_aten_calls_than_pytorchs(simulation, build):
    if simulation is None:
        pytest.skip("on a real GPU, PyTorch fuses attention and dropout")
    net, twin, inputs = build()
    ours, theirs = our_calls(net, inputs), their_calls(twin, inputs)
    assert len(ours.all) <= len(theirs.all), Counter(ours.all)
    assert len(ours.working) <= len(theirs.working), Counter(ours.working)


@pytest.mark.parametrize("hybrid", [False, True])
def test_each_convolution_has_one_backward_call(hybrid):
    net, _, inputs = resnets()
    calls = Counter(our_calls(net, inputs, hybrid).all)
    assert calls["convolution"] == calls["convolution_backward"] == 53
