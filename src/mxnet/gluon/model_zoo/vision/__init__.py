"""Image classifiers. They take batches of shape (batch, 3, height, width)."""

from typing import Any

from mxnet.base import _missing_attribute
from mxnet.gluon.model_zoo import model_store
from mxnet.gluon.model_zoo.vision import mobilenet, resnet
from mxnet.gluon.model_zoo.vision._family import BUILDERS as _BUILDERS
from mxnet.gluon.model_zoo.vision.mobilenet import *
from mxnet.gluon.model_zoo.vision.resnet import *
from relight._core.errors import UnsupportedError

__getattr__ = _missing_attribute(__name__)


def get_model(name: str, **kwargs: Any) -> Any:
    """Return a model by name, such as `"resnet50_v1"`. Every model takes `classes`, `pretrained`, `ctx` and `root`."""
    name = name.lower()
    if name in _BUILDERS:
        return _BUILDERS[name](**kwargs)
    if name in model_store._model_sha1:
        raise UnsupportedError(
            f"{name} is in MXNet's model zoo, but not yet in Relight's, which has ResNets and MobileNets. "
            "A copy that MXNet exported can be loaded with gluon.SymbolBlock.imports."
        )
    raise ValueError(f"there is no model named {name!r}. The models are {', '.join(_BUILDERS)}.")
