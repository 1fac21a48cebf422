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
    """Return a model by name, such as `"resnet50_v1"`. Every model takes `classes`, `pretrained`, `ctx` and `root`."""
    if name.lower() not in _BUILDERS:
        raise ValueError(f"there is no model named {name!r}. The models are {', '.join(_BUILDERS)}.")
    return _BUILDERS[name.lower()](**kwargs)
