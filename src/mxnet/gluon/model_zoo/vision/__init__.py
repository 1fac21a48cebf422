"""Image classifiers. They take batches of shape (batch, 3, height, width)."""

from typing import Any

from mxnet.gluon.model_zoo.vision import densenet, inception, mobilenet, resnet, squeezenet, vgg
from mxnet.gluon.model_zoo.vision._family import BUILDERS as _BUILDERS
from mxnet.gluon.model_zoo.vision.alexnet import *
from mxnet.gluon.model_zoo.vision.densenet import *
from mxnet.gluon.model_zoo.vision.inception import *
from mxnet.gluon.model_zoo.vision.mobilenet import *
from mxnet.gluon.model_zoo.vision.resnet import *
from mxnet.gluon.model_zoo.vision.squeezenet import *
from mxnet.gluon.model_zoo.vision.vgg import *


def get_model(name: str, **kwargs: Any) -> Any:
    """Build one of the standard image classifiers.

    Args:
        name: Its name, in any case, such as `"resnet50_v1"` or `"mobilenetv2_1.0"`. The error for an unknown name lists
            them all.
        **kwargs: Every model takes `classes` (1000 by default), and `pretrained=True`, which loads the published
            weights onto `ctx`. Those are looked for in the folder `root`, and downloaded if they are not there.

    Returns:
        A `HybridBlock` with the children `features` and `output`. Unless it is pretrained, it needs `initialize()`.

    Shapes:
        input: `(batch, 3, height, width)`.
        output: `(batch, classes)`, the scores before softmax.

    Example:
        >>> from mxnet import gluon
        >>> net = gluon.model_zoo.vision.get_model("resnet18_v1", classes=10)
        >>> net.output
        Dense(512 -> 10, linear)
    """
    if name.lower() not in _BUILDERS:
        raise ValueError(f"there is no model named {name!r}. The models are {', '.join(_BUILDERS)}.")
    return _BUILDERS[name.lower()](**kwargs)
