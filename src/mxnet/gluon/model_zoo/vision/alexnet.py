"""AlexNet, as in "One weird trick for parallelizing convolutional neural networks" (Krizhevsky, 2014)."""

from typing import Any

from mxnet.gluon import nn
from mxnet.gluon.model_zoo.vision._family import BUILDERS, Classifier, Contexts, chain, load_pretrained
from relight._engine.formats import Path

__all__ = ["AlexNet", "alexnet"]

# The channels, size and stride of the convolutions before each pool.
_STAGES = [(64, 11, 4)], [(192, 5, 1)], [(384, 3, 1), (256, 3, 1), (256, 3, 1)]


class AlexNet(Classifier):
    """AlexNet, for images of 224 by 224."""

    def __init__(self, classes: int = 1000, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        with self.name_scope():
            self.features = chain()
            for stage in _STAGES:
                for channels, size, stride in stage:
                    self.features.add(nn.Conv2D(channels, size, stride, min(size // 2, 2), activation="relu"))
                self.features.add(nn.MaxPool2D(3, 2))
            self.features.add(nn.Flatten())
            for _ in range(2):
                self.features.add(nn.Dense(4096, "relu"), nn.Dropout(0.5))
            self.output = nn.Dense(classes)


def alexnet(pretrained: bool = False, ctx: Contexts = None, root: Path | None = None, **kwargs: Any) -> Any:
    """Return an `AlexNet`. With `pretrained`, load its weights from `root` onto `ctx`."""
    net = AlexNet(**kwargs)
    if pretrained:
        load_pretrained(net, "alexnet", ctx, root)
    return net


BUILDERS["alexnet"] = alexnet
