"""SqueezeNet (Iandola et al., 2016). Version 1.1 pools earlier, and so does less work than 1.0."""

from typing import Any

from mxnet._errors import ValueAssertionError
from mxnet._settings import choose
from mxnet.gluon import nn
from mxnet.gluon.model_zoo.vision._family import Classifier, Contexts, branches, chain, load_pretrained, member
from relight._engine.formats import Path

__all__ = ["SqueezeNet", "squeezenet1_0", "squeezenet1_1"]

# The channels and size of the first convolution, and the squeezed channels of the fire modules after each pool.
_VERSIONS = {
    "1.0": (96, 7, [(16, 16, 32), (32, 48, 48, 64), (64,)]),
    "1.1": (64, 3, [(16, 16), (32, 32), (48, 48, 64, 64)]),
}


def _convolution(channels: int, size: int) -> Any:
    return chain(nn.Conv2D(channels, size, padding=size // 2), nn.Activation("relu"))


def _fire(squeezed: int) -> Any:
    return chain(_convolution(squeezed, 1), branches(_convolution(4 * squeezed, 1), _convolution(4 * squeezed, 3)))


class SqueezeNet(Classifier):
    """SqueezeNet, for images of 224 by 224. `version` is "1.0" or "1.1"."""

    def __init__(self, version: str, classes: int = 1000, **kwargs: Any) -> None:
        channels, size, stages = choose("version", version, _VERSIONS, ValueAssertionError)
        super().__init__(**kwargs)
        with self.name_scope():
            self.features = chain(nn.Conv2D(channels, size, 2), nn.Activation("relu"))
            for stage in stages:
                self.features.add(nn.MaxPool2D(3, 2, ceil_mode=True), *map(_fire, stage))
            self.features.add(nn.Dropout(0.5))
            self.output = chain(*_convolution(classes, 1), nn.AvgPool2D(13), nn.Flatten())


def get_squeezenet(
    version: str, pretrained: bool = False, ctx: Contexts = None, root: Path | None = None, **kwargs: Any
) -> Any:
    """Return a `SqueezeNet`. With `pretrained`, load its weights from `root` onto `ctx`."""
    net = SqueezeNet(version, **kwargs)
    if pretrained:
        load_pretrained(net, f"squeezenet{version}", ctx, root)
    return net


squeezenet1_0, squeezenet1_1 = (
    member(f"squeezenet{version}", f"squeezenet{version.replace('.', '_')}", get_squeezenet, version)
    for version in _VERSIONS
)
