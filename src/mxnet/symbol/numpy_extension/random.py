"""`npx.random` for symbols."""

from mxnet.numpy._calls import for_symbols
from mxnet.numpy_extension import random as _shared

_functions = for_symbols(_shared, __name__)
globals().update(_functions)
__all__ = list(_functions)
