"""Arrays of random numbers."""

from typing import TYPE_CHECKING

from mxnet._samplers import Samplers
from mxnet.base import _missing_attribute
from mxnet.ndarray.ndarray import NDArray, _apply, _operators

_functions = _operators.namespace(__name__, "_random_") | Samplers(_apply, NDArray, default_shape=1).namespace()
globals().update(_functions)
if TYPE_CHECKING:
    from mxnet._stubs.ndarray_random import *  # noqa: F403
else:
    __all__ = list(_functions)
__getattr__ = _missing_attribute(__name__)
