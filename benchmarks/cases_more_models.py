"""A second set for models.py, of other families and sizes. It shows how far the first set's figures carry over."""

import numpy as np
from cases_models import UNTRAINED, bert, gluoncv, gluoncv2, seeded, stack, zoo
from inputs import normal

from mxnet import gluon
from mxnet.gluon import nn


def tokens(*shape):
    return np.random.RandomState(0).randint(0, 5000, shape).astype("float32")


class UNet(nn.HybridBlock):
    def __init__(self, widths=(16, 32, 64, 128)):
        super().__init__()

        def pair(width):
            return stack(*[nn.Conv2D(width, 3, 1, 1, activation="relu") for _ in range(2)])

        self.down, self.back = stack(*map(pair, widths)), stack(*map(pair, widths[-2::-1]))
        self.up, self.last = stack(*[nn.Conv2DTranspose(width, 2, 2) for width in widths[-2::-1]]), nn.Conv2D(2, 1)

    def hybrid_forward(self, F, x):
        skips = []
        for at, layers in enumerate(self.down):
            skips.append(x := layers(F.Pooling(x, kernel=(2, 2), stride=(2, 2)) if at else x))
        for up, layers, skip in zip(self.up, self.back, skips[-2::-1], strict=True):
            x = layers(F.concat(up(x), skip))
        return self.last(x).softmax(axis=1)


class TextConvolutions(nn.HybridBlock):
    def __init__(self):
        super().__init__()
        self.embedding, self.last = nn.Embedding(5000, 128), nn.Dense(2)
        self.windows = stack(*[stack(nn.Conv1D(100, n, activation="relu"), nn.GlobalMaxPool1D()) for n in (3, 4, 5)])

    def hybrid_forward(self, F, x):
        x = self.embedding(x).transpose((0, 2, 1))
        return self.last(F.concat(*[window(x) for window in self.windows]))


class DeepFactorization(nn.HybridBlock):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(5000, 16)
        self.deep = stack(nn.Dense(400, "relu"), nn.Dense(400, "relu"), nn.Dense(1))

    def hybrid_forward(self, F, x):
        x = self.embedding(x)
        pairs = (x.sum(1).square() - x.square().sum(1)).sum(1, keepdims=True) / 2
        return F.sigmoid(self.deep(x) + pairs)


def super_resolution():
    layers = [nn.Conv2D(width, side, 1, side // 2, activation="relu") for width, side in ((64, 5), (64, 3), (32, 3))]
    shuffle = gluon.contrib.nn.PixelShuffle2D(3)
    return seeded(stack(*layers, nn.Conv2D(9, 3, 1, 1), shuffle), normal(1, 1, 224, 224))


def speech():
    front = nn.Conv1D(256, 11, 2, 5), nn.BatchNorm(), nn.Activation("relu")
    turn = nn.HybridLambda(lambda F, x: x.transpose((2, 0, 1)))
    return seeded(stack(*front, turn, gluon.rnn.GRU(384, 3), nn.Dense(29, flatten=False)), normal(1, 80, 300))


def language_model(batch):
    layers = nn.Embedding(5000, 256), gluon.rnn.LSTM(512, 2), nn.Dense(5000, flatten=False)
    return seeded(stack(*layers), tokens(35, batch))


def video():
    layers = [(nn.Conv3D(width, 3, 1, 1, activation="relu"), nn.MaxPool3D(2)) for width in (32, 64, 128)]
    return seeded(stack(*sum(layers, ()), nn.GlobalAvgPool3D(), nn.Dense(101)), normal(1, 3, 16, 64, 64))


CASES = {
    "more/vgg11": lambda: zoo("vgg11", 1, 3, 224, 224),
    "more/squeezenet": lambda: zoo("squeezenet1.1", 1, 3, 224, 224),
    "more/mobilenet-batch": lambda: zoo("mobilenet0.5", 16, 3, 160, 160),
    "more/resnext50": lambda: gluoncv("resnext50_32x4d", 1, 3, 224, 224),
    "more/regnet": lambda: gluoncv2("regnety004", 1, 3, 224, 224),
    "more/xception": lambda: gluoncv2("xception", 1, 3, 299, 299),
    "more/hrnet": lambda: gluoncv2("hrnet_w18_small_v1", 1, 3, 224, 224),
    "more/centernet": lambda: gluoncv("center_net_resnet18_v1b_voc", 1, 3, 384, 384, **UNTRAINED),
    "more/deeplab": lambda: gluoncv("deeplab_resnet50_ade", 1, 3, 240, 240, crop_size=240, **UNTRAINED),
    "more/unet": lambda: seeded(UNet(), normal(1, 1, 256, 256)),
    "more/super-resolution": super_resolution,
    "more/video": video,
    "more/speech": speech,
    "more/language-model": lambda: language_model(8),
    "more/text-convolutions": lambda: seeded(TextConvolutions(), tokens(16, 60)),
    "more/small-bert-batch": lambda: bert(8, 48, layers=4, width=256),
    "more/factorization": lambda: seeded(DeepFactorization(), tokens(256, 26)),
}
