"""Loading compiled extensions, which Relight does not support."""

from mxnet._unsupported import stand_ins
from relight._engine import C_API

_functions = stand_ins(__name__, "load", C_API)
globals().update(_functions)
__all__ = list(_functions)
