"""Residual networks (He et al.): version 1 activates after the sum, and version 2 before each convolution.

Layers are named by counting, so the order in which they are made is part of the format of weight files.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

from mxnet._errors import ValueAssertionError
from mxnet._kinds import classic_code
from mxnet._pickled import from_mxnet
from mxnet.gluon import nn
from mxnet.gluon.block import HybridBlock
from mxnet.gluon.model_zoo.vision._family import Classifier, Contexts, chain, load_pretrained, member
from relight._engine.formats import Path

__all__ = [
    "BasicBlockV1",
    "BasicBlockV2",
    "BottleneckV1",
    "BottleneckV2",
    "ResNetV1",
    "ResNetV2",
    "get_resnet",
    "resnet18_v1",
    "resnet18_v2",
    "resnet34_v1",
    "resnet34_v2",
    "resnet50_v1",
    "resnet50_v2",
    "resnet101_v1",
    "resnet101_v2",
    "resnet152_v1",
    "resnet152_v2",
]

_Unit = Callable[..., HybridBlock]


def _conv3x3(channels: int, stride: int, in_channels: int) -> HybridBlock:
    return nn.Conv2D(channels, 3, stride, 1, use_bias=False, in_channels=in_channels)


def _conv1x1(channels: int, stride: int = 1, in_channels: int = 0, use_bias: bool = False) -> HybridBlock:
    return nn.Conv2D(channels, 1, stride, use_bias=use_bias, in_channels=in_channels)


class _UnitV1(HybridBlock):
    """Computes `relu(body(x) + x)`. With `downsample`, `x` is first projected to the shape of `body(x)`."""

    def __init__(
        self, channels: int, stride: int, downsample: bool = False, in_channels: int = 0, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        first, *others = self._convolutions(channels, stride, in_channels)
        self.body = chain(first, nn.BatchNorm())
        for convolution in others:
            self.body.add(nn.Activation("relu"), convolution, nn.BatchNorm())
        self.downsample = chain(_conv1x1(channels, stride, in_channels), nn.BatchNorm()) if downsample else None

    def _convolutions(self, channels: int, stride: int, in_channels: int) -> list[HybridBlock]:
        raise NotImplementedError

    def _shortcut(self, x: Any) -> Any:
        return x if self.downsample is None else self.downsample(x)


class BasicBlockV1(_UnitV1):
    """The unit of ResNet-18 and ResNet-34, version 1: two 3x3 convolutions."""

    def _convolutions(self, channels: int, stride: int, in_channels: int) -> list[HybridBlock]:
        return [_conv3x3(channels, stride, in_channels), _conv3x3(channels, 1, channels)]

    @classic_code
    def hybrid_forward(self, F: Any, x: Any) -> Any:
        """Apply the unit."""
        # The order of the operands decides the order of an exported graph's arguments.
        return F.Activation(self._shortcut(x) + self.body(x), act_type="relu")


class BottleneckV1(_UnitV1):
    """The unit of the deeper networks, version 1: a 3x3 convolution on a quarter of the channels."""

    def _convolutions(self, channels: int, stride: int, in_channels: int) -> list[HybridBlock]:
        # Batch norm cancels the two biases, but the published weights have them.
        narrow = channels // 4
        return [_conv1x1(narrow, stride, use_bias=True), _conv3x3(narrow, 1, narrow), _conv1x1(channels, use_bias=True)]

    @classic_code
    def hybrid_forward(self, F: Any, x: Any) -> Any:
        """Apply the unit."""
        return F.Activation(self.body(x) + self._shortcut(x), act_type="relu")


class _UnitV2(HybridBlock):
    """Applies `bn1`, ReLU, `conv1`, `bn2`, ReLU, `conv2` and so on, and adds the input or its projection."""

    _depth = from_mxnet(lambda self: sum(name.startswith("conv") for name in self._children))

    def __init__(
        self, channels: int, stride: int, downsample: bool = False, in_channels: int = 0, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        convolutions = self._convolutions(channels, stride, in_channels)
        self._depth = len(convolutions)
        for step, convolution in enumerate(convolutions, 1):
            setattr(self, f"bn{step}", nn.BatchNorm())
            setattr(self, f"conv{step}", convolution)
        self.downsample = _conv1x1(channels, stride, in_channels) if downsample else None

    def _convolutions(self, channels: int, stride: int, in_channels: int) -> list[HybridBlock]:
        raise NotImplementedError

    @classic_code
    def hybrid_forward(self, F: Any, x: Any) -> Any:
        """Apply the unit."""
        shortcut = x
        for step in range(1, self._depth + 1):
            x = F.Activation(getattr(self, f"bn{step}")(x), act_type="relu")
            if step == 1 and self.downsample is not None:
                shortcut = self.downsample(x)
            x = getattr(self, f"conv{step}")(x)
        return x + shortcut


class BasicBlockV2(_UnitV2):
    """The unit of ResNet-18 and ResNet-34, version 2: two 3x3 convolutions."""

    def _convolutions(self, channels: int, stride: int, in_channels: int) -> list[HybridBlock]:
        return [_conv3x3(channels, stride, in_channels), _conv3x3(channels, 1, channels)]


class BottleneckV2(_UnitV2):
    """The unit of the deeper networks, version 2: a 3x3 convolution on a quarter of the channels."""

    def _convolutions(self, channels: int, stride: int, in_channels: int) -> list[HybridBlock]:
        narrow = channels // 4
        return [_conv1x1(narrow), _conv3x3(narrow, stride, narrow), _conv1x1(channels)]


class _ResNet(Classifier):
    def __init__(
        self,
        block: _Unit,
        layers: Sequence[int],
        channels: Sequence[int],
        classes: int = 1000,
        thumbnail: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if len(channels) != len(layers) + 1:
            raise ValueAssertionError(
                f"{len(layers)} stages need {len(layers) + 1} numbers of channels, not {len(channels)}."
            )
        with self.name_scope():
            self.features = chain(*self._stem(channels[0], thumbnail))
            for stage, (count, (before, after)) in enumerate(zip(layers, pairwise(channels), strict=True), 1):
                self.features.add(self._make_layer(block, count, after, 1 if stage == 1 else 2, stage, before))
            self.features.add(*self._pooling())
            self.output = nn.Dense(classes, in_units=channels[-1])

    def _stem(self, channels: int, thumbnail: bool) -> list[HybridBlock]:
        if thumbnail:
            return [_conv3x3(channels, 1, 0)]
        convolution = nn.Conv2D(channels, 7, 2, 3, use_bias=False)
        return [convolution, nn.BatchNorm(), nn.Activation("relu"), nn.MaxPool2D(3, 2, 1)]

    def _make_layer(
        self, block: _Unit, layers: int, channels: int, stride: int, stage_index: int, in_channels: int = 0
    ) -> HybridBlock:
        stage = nn.HybridSequential(prefix=f"stage{stage_index}_")
        with stage.name_scope():
            first = block(channels, stride, channels != in_channels, in_channels=in_channels, prefix="")
            stage.add(first, *(block(channels, 1, False, in_channels=channels, prefix="") for _ in range(1, layers)))
        return stage

    def _pooling(self) -> list[HybridBlock]:
        return [nn.GlobalAvgPool2D()]


class ResNetV1(_ResNet):
    """A residual network, version 1.

    Stage `i` has `layers[i]` units made by `block`, and takes `channels[i]` channels to `channels[i + 1]`.
    With `thumbnail`, which is for small images, the layers before the first stage do not shrink the image.
    """


class ResNetV2(_ResNet):
    """A residual network, version 2. Its arguments are those of `ResNetV1`."""

    def _stem(self, channels: int, thumbnail: bool) -> list[HybridBlock]:
        return [nn.BatchNorm(scale=False, center=False), *super()._stem(channels, thumbnail)]

    def _pooling(self) -> list[HybridBlock]:
        return [nn.BatchNorm(), nn.Activation("relu"), *super()._pooling(), nn.Flatten()]


_BASIC, _WIDE = [64, 64, 128, 256, 512], [64, 256, 512, 1024, 2048]
resnet_spec = {
    18: ("basic_block", [2, 2, 2, 2], [*_BASIC]),
    34: ("basic_block", [3, 4, 6, 3], [*_BASIC]),
    50: ("bottle_neck", [3, 4, 6, 3], [*_WIDE]),
    101: ("bottle_neck", [3, 4, 23, 3], [*_WIDE]),
    152: ("bottle_neck", [3, 8, 36, 3], [*_WIDE]),
}
resnet_net_versions = [ResNetV1, ResNetV2]
resnet_block_versions: list[dict[str, _Unit]] = [
    dict(zip(("basic_block", "bottle_neck"), units, strict=True))
    for units in [(BasicBlockV1, BottleneckV1), (BasicBlockV2, BottleneckV2)]
]


def get_resnet(
    version: int,
    num_layers: int,
    pretrained: bool = False,
    ctx: Contexts = None,
    root: Path | None = None,
    **kwargs: Any,
) -> Any:
    """Return a ResNet of a published depth. With `pretrained`, load its weights from `root` onto `ctx`."""
    if version not in (1, 2) or num_layers not in resnet_spec:
        raise ValueAssertionError(
            f"there is no ResNet of version {version} with {num_layers} layers; "
            f"the versions are 1 and 2, and the depths are {', '.join(map(str, resnet_spec))}."
        )
    unit, layers, channels = resnet_spec[num_layers]
    net = resnet_net_versions[version - 1](resnet_block_versions[version - 1][unit], layers, channels, **kwargs)
    if pretrained:
        load_pretrained(net, f"resnet{num_layers}_v{version}", ctx, root)
    return net


def _members(version: int) -> list[Callable[..., Any]]:
    names = {depth: f"resnet{depth}_v{version}" for depth in resnet_spec}
    return [member(name, name, get_resnet, version, depth) for depth, name in names.items()]


resnet18_v1, resnet34_v1, resnet50_v1, resnet101_v1, resnet152_v1 = _members(1)
resnet18_v2, resnet34_v2, resnet50_v2, resnet101_v2, resnet152_v2 = _members(2)
