"""Small networks of the kinds that people keep."""

import numpy as np

import mxnet as mx
from mxnet import gluon, nd
from mxnet.gluon import nn


def stack(*layers):
    net = nn.HybridSequential()
    net.add(*layers)
    return net


def images(*shape):
    return nd.array(np.random.RandomState(sum(shape)).normal(size=shape))


def tokens(*shape):
    return nd.array(np.random.RandomState(sum(shape)).randint(0, 20, shape))


def resnet():
    vision = gluon.model_zoo.vision
    return vision.ResNetV1(vision.BottleneckV1, [3, 3], [8, 16, 32], classes=5)


def language_model():
    return stack(nn.Embedding(20, 6), gluon.rnn.LSTM(8, 2, layout="NTC"), nn.Dense(5, flatten=False))


class Unrolled(nn.HybridBlock):
    def __init__(self):
        super().__init__()
        self.embedding, self.cells = nn.Embedding(20, 6), gluon.rnn.HybridSequentialRNNCell()
        self.cells.add(gluon.rnn.LSTMCell(8))
        self.cells.add(gluon.rnn.GRUCell(5))

    def hybrid_forward(self, F, x):
        return self.cells.unroll(7, self.embedding(x), merge_outputs=True)[0]


class BertLayer(nn.HybridBlock):
    """It packs its three projections at each call, as GluonNLP's does."""

    def __init__(self):
        super().__init__()
        with self.name_scope():
            self.query, self.key, self.value = (
                self.params.get(f"{name}_weight", shape=(8, 8)) for name in ("query", "key", "value")
            )
            self.proj, self.up, self.down = (nn.Dense(size, flatten=False) for size in (8, 16, 8))
            self.first, self.second = nn.LayerNorm(), nn.LayerNorm()

    def hybrid_forward(self, F, x, lengths, query, key, value):
        weight = F.concat(*[each.reshape((2, -1, 8)) for each in (query, key, value)], dim=1).reshape((-1, 8))
        parts = F.FullyConnected(x, weight, num_hidden=24, no_bias=True, flatten=False)
        scores = F.contrib.interleaved_matmul_selfatt_qk(parts, heads=2)
        lengths = lengths.expand_dims(1).broadcast_axes(1, 2).reshape((-3, 0))
        attention = F.softmax(scores, lengths, use_length=True)
        x = self.first(x + self.proj(F.contrib.interleaved_matmul_selfatt_valatt(parts, attention, heads=2)))
        return self.second(x + self.down(F.LeakyReLU(self.up(x), act_type="gelu")))


class Bert(nn.HybridBlock):
    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(20, 8), nn.Embedding(12, 8)
        self.layers, self.classify = stack(*[BertLayer() for _ in range(3)]), nn.Dense(5)

    def hybrid_forward(self, F, words, lengths):
        steps = F.contrib.arange_like(words, axis=1)
        x = F.broadcast_add(self.words(words.swapaxes(0, 1)), self.places(steps).expand_dims(1))
        lengths = F.broadcast_add(lengths.reshape((-1, 1)), F.zeros_like(steps).reshape((1, -1))).astype("int32")
        for layer in self.layers:
            x = layer(x, lengths)
        return self.classify(x.slice_axis(0, 0, 1).squeeze(axis=0))


class InvertedResidual(nn.HybridBlock):
    def __init__(self, inputs, outputs, gated):
        super().__init__()
        swish = nn.HybridLambda(lambda F, x: x * (F.clip(x + 3, 0, 6) / 6))
        wide = 2 * inputs
        self.first = stack(
            nn.Conv2D(wide, 1), nn.BatchNorm(), swish, nn.Conv2D(wide, 3, 1, 1, groups=wide), nn.BatchNorm()
        )
        self.gate = stack(nn.GlobalAvgPool2D(), nn.Conv2D(wide, 1, activation="sigmoid")) if gated else None
        self.last, self.adds = stack(nn.Conv2D(outputs, 1), nn.BatchNorm()), inputs == outputs

    def hybrid_forward(self, F, x):
        out = self.first(x)
        out = self.last(F.broadcast_mul(out, self.gate(out)) if self.gate else out)
        return out + x if self.adds else out


def mobilenet():
    settings = (3, 4, False), (4, 4, True), (4, 6, True), (6, 6, False), (6, 6, True)
    return stack(*[InvertedResidual(*each) for each in settings])


class Detector(nn.HybridBlock):
    """Heads at three scales, anchors and suppression."""

    def __init__(self):
        super().__init__()
        self.stages = stack(*[nn.Conv2D(4, 3, 2, 1, activation="relu") for _ in range(3)])
        self.classes, self.boxes = (stack(*[nn.Conv2D(size, 3, 1, 1) for _ in range(3)]) for size in (3, 4))

    def hybrid_forward(self, F, x):
        anchors, classes, boxes = [], [], []
        for at, stage in enumerate(self.stages):
            x = stage(x)
            anchors.append(F.contrib.MultiBoxPrior(x, sizes=[0.2 * (at + 1)]))
            classes.append(self.classes[at](x).transpose((0, 2, 3, 1)).flatten())
            boxes.append(self.boxes[at](x).transpose((0, 2, 3, 1)).flatten() * 2 ** (at + 1))
        scores = F.concat(*classes).reshape((0, -1, 3)).softmax().swapaxes(1, 2)
        return F.contrib.MultiBoxDetection(scores, F.concat(*boxes), F.concat(*anchors))


class Looping(nn.HybridBlock):
    def __init__(self):
        super().__init__()
        self.dense = nn.Dense(3, in_units=3)

    def hybrid_forward(self, F, x):
        def step(row, state):
            state = F.tanh(self.dense(row) + state)
            return state, state

        rows, last = F.contrib.foreach(step, x, F.zeros_like(x.sum(0)))
        doubled, (grown,) = F.contrib.while_loop(
            lambda y: y.abs().sum() < 100, lambda y: (y, [2 * y]), [last], max_iterations=12
        )
        return rows, F.contrib.cond(x.sum() > 0, lambda: grown + 1, lambda: grown * 3), doubled[0]


def symbolic(symbol, **shapes):
    """Return what `load_checkpoint` would, with random weights."""
    mx.random.seed(0)
    arguments, _, states = symbol.infer_shape(**shapes)
    names = zip(symbol.list_arguments(), arguments, strict=True)
    weights = {
        name: nd.random.normal(0, 0.5, shape) for name, shape in names if name not in shapes and "label" not in name
    }
    return (
        symbol,
        weights,
        {name: nd.ones(shape) for name, shape in zip(symbol.list_auxiliary_states(), states, strict=True)},
    )
