"""Operators on images, beside all that `mx.image` has."""

from typing import TYPE_CHECKING

from mxnet.image import *  # noqa: F403
from mxnet.numpy._calls import operator_functions

_functions = operator_functions(__name__, "_npx__image_")
globals().update(_functions)
if TYPE_CHECKING:
    from mxnet._stubs.numpy_extension_image import *  # noqa: F403
else:
    __all__ = list(_functions)
