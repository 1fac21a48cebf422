"""The image operators."""

from typing import TYPE_CHECKING, Any

from mxnet.symbol.symbol import _operators

_functions = _operators.namespace(__name__, "_image_")
globals().update(_functions)
__all__ = list(_functions)

if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...
