"""Arrays of random numbers."""

from typing import TYPE_CHECKING, Any

from mxnet._samplers import Samplers
from mxnet.ndarray.ndarray import NDArray, _apply, _operators

_functions = _operators.namespace(__name__, "_random_") | Samplers(_apply, NDArray, default_shape=1).namespace()
globals().update(_functions)
__all__ = list(_functions)

if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...
