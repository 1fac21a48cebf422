"""MobileNets, version 1 (Howard et al.) and version 2 (Sandler et al.), which are built on depthwise convolutions.

Layers are named by counting, so the order in which they are made is part of the format of weight files.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from mxnet._kinds import classic_code
from mxnet.gluon import nn
from mxnet.gluon.block import HybridBlock
from mxnet.gluon.model_zoo.vision._family import Classifier, Contexts, chain, load_pretrained, member
from relight._engine.formats import Path

__all__ = [
    "MobileNet",
    "MobileNetV2",
    "get_mobilenet",
    "get_mobilenet_v2",
    "mobilenet0_5",
    "mobilenet0_25",
    "mobilenet0_75",
    "mobilenet1_0",
    "mobilenet_v2_0_5",
    "mobilenet_v2_0_25",
    "mobilenet_v2_0_75",
    "mobilenet_v2_1_0",
]

_STEM_CHANNELS = 32
# Each stage's channels, its number of units, and the stride of the first of them.
_STAGES_V1 = (64, 1, 1), (128, 2, 2), (256, 2, 2), (512, 6, 2), (1024, 2, 2)
_STAGES_V2 = (16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)


class RELU6(HybridBlock):
    """A ReLU that is capped at 6."""

    @classic_code
    def hybrid_forward(self, F: Any, x: Any) -> Any:
        """Clip `x`."""
        return F.clip(x, a_min=0, a_max=6, name="relu6")


_relu = partial(nn.Activation, "relu")


def _convolution(
    channels: int, activation: Callable[[], HybridBlock] | None, size: int = 1, stride: int = 1, depthwise: bool = False
) -> list[HybridBlock]:
    """Return a convolution with its batch norm and activation."""
    convolution = nn.Conv2D(channels, size, stride, size // 2, groups=channels if depthwise else 1, use_bias=False)
    return [convolution, nn.BatchNorm(), *([activation()] if activation else [])]


def _units(stages: Sequence[tuple[int, int, int]], multiplier: float) -> Iterator[tuple[int, int, int]]:
    """Yield the input channels, output channels and stride of each unit."""
    before = _STEM_CHANNELS
    for after, count, stride in stages:
        for position in range(count):
            yield int(before * multiplier), int(after * multiplier), 1 if position else stride
            before = after


class LinearBottleneck(HybridBlock):
    """The unit of version 2: it widens its input `t` times, filters each channel, and narrows it to `channels`."""

    def __init__(self, in_channels: int, channels: int, t: int, stride: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        wide = in_channels * t
        self.use_shortcut = (channels, stride) == (in_channels, 1)
        with self.name_scope():
            self.out = nn.HybridSequential()
            self.out.add(
                *_convolution(wide, RELU6),
                *_convolution(wide, RELU6, 3, stride, depthwise=True),
                *_convolution(channels, None),
            )

    @classic_code
    def hybrid_forward(self, F: Any, x: Any) -> Any:
        """Apply the unit, and add its input if that has the same shape."""
        return F.elemwise_add(self.out(x), x) if self.use_shortcut else self.out(x)


class MobileNet(Classifier):
    """MobileNet, version 1. `multiplier` scales the number of channels."""

    def __init__(self, multiplier: float = 1.0, classes: int = 1000, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        with self.name_scope():
            layers = _convolution(int(_STEM_CHANNELS * multiplier), _relu, 3, 2)
            for before, after, stride in _units(_STAGES_V1, multiplier):
                layers += _convolution(before, _relu, 3, stride, depthwise=True) + _convolution(after, _relu)
            self.features = chain(*layers, nn.GlobalAvgPool2D(), nn.Flatten())
            self.output = nn.Dense(classes)


class MobileNetV2(Classifier):
    """MobileNet, version 2. `multiplier` scales the number of channels."""

    def __init__(self, multiplier: float = 1.0, classes: int = 1000, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        with self.name_scope():
            self.features, self.output = (nn.HybridSequential(prefix=part) for part in ("features_", "output_"))
        with self.features.name_scope():
            self.features.add(*_convolution(int(_STEM_CHANNELS * multiplier), RELU6, 3, 2))
            for position, (before, after, stride) in enumerate(_units(_STAGES_V2, multiplier)):
                self.features.add(LinearBottleneck(before, after, 6 if position else 1, stride))
            self.features.add(*_convolution(int(1280 * max(multiplier, 1)), RELU6), nn.GlobalAvgPool2D())
        with self.output.name_scope():
            self.output.add(nn.Conv2D(classes, 1, use_bias=False, prefix="pred_"), nn.Flatten())


def get_mobilenet(
    multiplier: float, pretrained: bool = False, ctx: Contexts = None, root: Path | None = None, **kwargs: Any
) -> Any:
    """Return a `MobileNet`. With `pretrained`, load its weights from `root` onto `ctx`."""
    net = MobileNet(multiplier, **kwargs)
    if pretrained:
        load_pretrained(net, f"mobilenet{float(multiplier)}", ctx, root)
    return net


def get_mobilenet_v2(
    multiplier: float, pretrained: bool = False, ctx: Contexts = None, root: Path | None = None, **kwargs: Any
) -> Any:
    """Return a `MobileNetV2`. With `pretrained`, load its weights from `root` onto `ctx`."""
    net = MobileNetV2(multiplier, **kwargs)
    if pretrained:
        load_pretrained(net, f"mobilenetv2_{float(multiplier)}", ctx, root)
    return net


def _members(name: str, function_name: str, family: Callable[..., Any]) -> list[Callable[..., Any]]:
    sizes = 0.25, 0.5, 0.75, 1.0
    return [member(f"{name}{size}", f"{function_name}{size}".replace(".", "_"), family, size) for size in sizes]


mobilenet0_25, mobilenet0_5, mobilenet0_75, mobilenet1_0 = _members("mobilenet", "mobilenet", get_mobilenet)
mobilenet_v2_0_25, mobilenet_v2_0_5, mobilenet_v2_0_75, mobilenet_v2_1_0 = _members(
    "mobilenetv2_", "mobilenet_v2_", get_mobilenet_v2
)
