"""A function for each operator."""

from typing import TYPE_CHECKING, Any

from mxnet.ndarray.ndarray import _operators

_functions = _operators.namespace(__name__)
globals().update(_functions)
__all__ = list(_functions)

if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...
