"""The operators that know sparse storage."""

from mxnet.base import _missing_attribute
from mxnet.symbol.symbol import _operators

_functions = _operators.sparse_namespace(__name__)
globals().update(_functions)
__all__ = list(_functions)

__getattr__ = _missing_attribute(__name__)
