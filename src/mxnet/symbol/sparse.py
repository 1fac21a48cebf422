"""The operators that know sparse storage."""

from typing import TYPE_CHECKING

from mxnet.base import _missing_attribute
from mxnet.symbol.symbol import _operators

_functions = _operators.sparse_namespace(__name__)
globals().update(_functions)
if TYPE_CHECKING:
    from mxnet._stubs.symbol_sparse import *  # noqa: F403
else:
    __all__ = list(_functions)

__getattr__ = _missing_attribute(__name__)
