"""Inception, version 3 (Szegedy et al., 2015).

Layers are named by counting, so the order in which they are made is part of the format of weight files.
"""

from collections.abc import Callable
from typing import Any

from mxnet.gluon import nn
from mxnet.gluon.contrib.nn import HybridConcurrent
from mxnet.gluon.model_zoo.vision._family import BUILDERS, Classifier, Contexts, branches, chain, load_pretrained
from relight._engine.formats import Path

__all__ = ["Inception3", "inception_v3"]


def _unpadded(channels: int, size: Any, stride: int = 1, padding: Any = 0) -> Any:
    convolution = nn.Conv2D(channels, size, stride, padding, use_bias=False)
    return chain(convolution, nn.BatchNorm(epsilon=0.001), nn.Activation("relu"))


def _padded(channels: int, height: int = 1, width: int | None = None) -> Any:
    """Return a convolution that keeps the size of its input, with its batch norm and ReLU."""
    size = height, width or height
    return _unpadded(channels, size, padding=tuple(side // 2 for side in size))


def _averaged(channels: int) -> Any:
    return chain(nn.AvgPool2D(3, 1, 1), _padded(channels))


def _factored(width: int, *heights: int) -> Any:
    """Return a branch that convolves along one axis at a time: a height of 7 goes down, and one of 1 across."""
    channels = [width] * (len(heights) - 1) + [192]
    return chain(_padded(width), *[_padded(each, tall, 8 - tall) for each, tall in zip(channels, heights, strict=True)])


def _forked(*stem: Any) -> Any:
    return chain(chain(*stem), branches(chain(_padded(384, 1, 3)), chain(_padded(384, 3, 1))))


# The branches of each kind of module. B and D halve the image.


def _a(pooled: int) -> list[Any]:
    return [
        chain(_padded(64)),
        chain(_padded(48), _padded(64, 5)),
        chain(_padded(64), _padded(96, 3), _padded(96, 3)),
        _averaged(pooled),
    ]


def _b() -> list[Any]:
    return [
        chain(_unpadded(384, 3, 2)),
        chain(_padded(64), _padded(96, 3), _unpadded(96, 3, 2)),
        chain(nn.MaxPool2D(3, 2)),
    ]


def _c(width: int) -> list[Any]:
    return [chain(_padded(192)), _factored(width, 1, 7), _factored(width, 7, 1, 7, 1), _averaged(192)]


def _d() -> list[Any]:
    return [
        chain(_padded(192), _unpadded(320, 3, 2)),
        chain(*_factored(192, 1, 7), _unpadded(192, 3, 2)),
        chain(nn.MaxPool2D(3, 2)),
    ]


def _e() -> list[Any]:
    return [chain(_padded(320)), _forked(_padded(384)), _forked(_padded(448), _padded(384, 3)), _averaged(192)]


def _module(name: str, kind: Callable[..., list[Any]], *size: int) -> HybridConcurrent:
    module = HybridConcurrent(axis=1, prefix=f"{name}_")
    with module.name_scope():
        module.add(*kind(*size))
    return module


def make_aux(classes: int) -> Any:
    """Return the auxiliary classifier, which can read the output of the last C module in training."""
    return chain(nn.AvgPool2D(5, 3), _padded(128), _unpadded(768, 5), nn.Flatten(), nn.Dense(classes))


class Inception3(Classifier):
    """Inception, version 3, for images of 299 by 299."""

    def __init__(self, classes: int = 1000, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        with self.name_scope():
            self.features = chain(
                *(_unpadded(32, 3, 2), _unpadded(32, 3), _padded(64, 3), nn.MaxPool2D(3, 2)),
                *(_padded(80), _unpadded(192, 3), nn.MaxPool2D(3, 2)),
                *[_module(f"A{number}", _a, pooled) for number, pooled in enumerate([32, 64, 64], start=1)],
                _module("B", _b),
                *[_module(f"C{number}", _c, width) for number, width in enumerate([128, 160, 160, 192], start=1)],
                *(_module("D", _d), _module("E1", _e), _module("E2", _e), nn.AvgPool2D(8), nn.Dropout(0.5)),
            )
            self.output = nn.Dense(classes)


def inception_v3(pretrained: bool = False, ctx: Contexts = None, root: Path | None = None, **kwargs: Any) -> Any:
    """Return an `Inception3`. With `pretrained`, load its weights from `root` onto `ctx`."""
    net = Inception3(**kwargs)
    if pretrained:
        load_pretrained(net, "inceptionv3", ctx, root)
    return net


BUILDERS["inceptionv3"] = inception_v3
