"""`np.linalg` for symbols."""

from mxnet.numpy import linalg as _shared
from mxnet.numpy._calls import for_symbols

globals().update(for_symbols(_shared))
__all__ = list(_shared.__all__)
