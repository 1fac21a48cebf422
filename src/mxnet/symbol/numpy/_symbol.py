"""Where programs and pickles look for the symbol class of `mx.sym.np`."""

from mxnet.numpy._symbol import _Symbol

__all__ = ["_Symbol"]
