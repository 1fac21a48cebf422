"""VGG networks (Simonyan and Zisserman, 2014)."""

from collections.abc import Sequence
from typing import Any

from mxnet._errors import UnknownNameError, ValueAssertionError
from mxnet._settings import choose
from mxnet.gluon import nn
from mxnet.gluon.model_zoo.vision._family import Classifier, Contexts, chain, load_pretrained, member
from mxnet.initializer import Xavier
from relight._engine.formats import Path

__all__ = ["VGG", "get_vgg", "vgg11", "vgg11_bn", "vgg13", "vgg13_bn", "vgg16", "vgg16_bn", "vgg19", "vgg19_bn"]

#: For each depth, the number of convolutions in each stage, and their channels.
vgg_spec = {
    depth: ([early] * 2 + [late] * 3, [64, 128, 256, 512, 512])
    for depth, early, late in [(11, 1, 2), (13, 2, 2), (16, 2, 3), (19, 2, 4)]
}


class VGG(Classifier):
    """Stages of 3 by 3 convolutions, each ended by a pool. `layers` counts them, and `filters` gives their channels."""

    def __init__(
        self,
        layers: Sequence[int],
        filters: Sequence[int],
        classes: int = 1000,
        batch_norm: bool = False,
        **kwargs: Any,
    ) -> None:
        if len(layers) != len(filters):
            raise ValueAssertionError(f"layers describes {len(layers)} stages, but filters describes {len(filters)}.")
        super().__init__(**kwargs)
        init = Xavier("gaussian", "out", magnitude=2)
        with self.name_scope():
            self.features = chain()
            for count, channels in zip(layers, filters, strict=True):
                for _ in range(count):
                    convolution = nn.Conv2D(channels, 3, padding=1, weight_initializer=init)
                    self.features.add(convolution, *([nn.BatchNorm()] if batch_norm else []), nn.Activation("relu"))
                self.features.add(nn.MaxPool2D(2))
            for _ in range(2):
                self.features.add(nn.Dense(4096, "relu", weight_initializer="normal"), nn.Dropout(0.5))
            self.output = nn.Dense(classes, weight_initializer="normal")


def get_vgg(
    num_layers: int, pretrained: bool = False, ctx: Contexts = None, root: Path | None = None, **kwargs: Any
) -> Any:
    """Return a `VGG` with 11, 13, 16 or 19 layers. With `pretrained`, load its weights from `root` onto `ctx`."""
    net = VGG(*choose("num_layers", num_layers, vgg_spec, UnknownNameError), **kwargs)
    if pretrained:
        load_pretrained(net, f"vgg{num_layers}{'_bn' if kwargs.get('batch_norm') else ''}", ctx, root)
    return net


vgg11, vgg13, vgg16, vgg19 = (member(f"vgg{depth}", f"vgg{depth}", get_vgg, depth) for depth in vgg_spec)
vgg11_bn, vgg13_bn, vgg16_bn, vgg19_bn = (
    member(f"vgg{depth}_bn", f"vgg{depth}_bn", get_vgg, depth, batch_norm=True) for depth in vgg_spec
)
