"""`nd.np._internal` for symbols."""

from mxnet.ndarray.numpy import _internal as _shared
from mxnet.numpy._calls import for_symbols

globals().update(for_symbols(_shared))
__all__ = list(_shared.__all__)
