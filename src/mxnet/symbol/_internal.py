"""The operators whose names start with an underscore."""

from typing import TYPE_CHECKING, Any

from mxnet.symbol.symbol import _operators

_functions = _operators.namespace(__name__, "_")
globals().update(_functions)
__all__ = list(_functions)

if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...
