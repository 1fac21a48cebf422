"""DenseNets (Huang et al., 2016), in which each layer of a stage reads the outputs of all that came before it."""

from collections.abc import Sequence
from typing import Any

from mxnet._errors import UnknownNameError
from mxnet._settings import choose
from mxnet.gluon import nn
from mxnet.gluon.block import HybridBlock
from mxnet.gluon.contrib.nn import Identity
from mxnet.gluon.model_zoo.vision._family import Classifier, Contexts, branches, chain, load_pretrained, member
from relight._engine.formats import Path

__all__ = ["DenseNet", "densenet121", "densenet161", "densenet169", "densenet201"]

#: For each depth, the first channels, the channels that each layer adds, and the number of layers in each stage.
densenet_spec = {
    depth: (2 * growth, growth, [6, 12, *late])
    for depth, growth, *late in [(121, 32, 24, 16), (161, 48, 36, 24), (169, 32, 32, 32), (201, 32, 48, 32)]
}


def _rectified() -> list[HybridBlock]:
    return [nn.BatchNorm(), nn.Activation("relu")]


def _convolution(channels: int, size: int) -> list[HybridBlock]:
    return [*_rectified(), nn.Conv2D(channels, size, padding=size // 2, use_bias=False)]


class DenseNet(Classifier):
    """A DenseNet, for images of 224 by 224.

    `block_config` counts the layers of each stage. A layer narrows its input to `bn_size * growth_rate` channels,
    and adds `growth_rate` new ones to it.
    """

    def __init__(
        self,
        num_init_features: int,
        growth_rate: int,
        block_config: Sequence[int],
        bn_size: int = 4,
        dropout: float = 0,
        classes: int = 1000,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)

        def layer() -> Any:
            new = chain(*_convolution(bn_size * growth_rate, 1), *_convolution(growth_rate, 3))
            new.add(*([nn.Dropout(dropout)] if dropout else []))
            return branches(Identity(), new)

        with self.name_scope():
            channels = num_init_features
            self.features = chain(nn.Conv2D(channels, 7, 2, 3, use_bias=False), *_rectified(), nn.MaxPool2D(3, 2, 1))
            for number, count in enumerate(block_config, start=1):
                if number > 1:
                    channels //= 2
                    self.features.add(chain(*_convolution(channels, 1), nn.AvgPool2D(2)))
                stage = nn.HybridSequential(prefix=f"stage{number}_")
                with stage.name_scope():
                    stage.add(*[layer() for _ in range(count)])
                self.features.add(stage)
                channels += count * growth_rate
            self.features.add(*_rectified(), nn.AvgPool2D(7), nn.Flatten())
            self.output = nn.Dense(classes)


def get_densenet(
    num_layers: int, pretrained: bool = False, ctx: Contexts = None, root: Path | None = None, **kwargs: Any
) -> Any:
    """Return a `DenseNet` with 121, 161, 169 or 201 layers. With `pretrained`, load weights from `root` onto `ctx`."""
    net = DenseNet(*choose("num_layers", num_layers, densenet_spec, UnknownNameError), **kwargs)
    if pretrained:
        load_pretrained(net, f"densenet{num_layers}", ctx, root)
    return net


densenet121, densenet161, densenet169, densenet201 = (
    member(f"densenet{depth}", f"densenet{depth}", get_densenet, depth) for depth in densenet_spec
)
