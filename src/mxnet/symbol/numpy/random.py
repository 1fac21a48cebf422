"""`np.random` for symbols."""

from mxnet.numpy import random as _shared
from mxnet.numpy._calls import for_symbols

_functions = for_symbols(_shared, __name__)
globals().update(_functions)
__all__ = list(_functions)
