"""`npx.image` for symbols."""

from mxnet.numpy._calls import for_symbols
from mxnet.numpy_extension import image as _shared

globals().update(for_symbols(_shared))
__all__ = list(_shared.__all__)
