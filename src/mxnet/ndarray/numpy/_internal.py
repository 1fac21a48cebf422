"""The operators behind the functions of `mx.np`."""

from mxnet.numpy._calls import operator_functions

_functions = operator_functions(__name__, "_npi_")
globals().update(_functions)
__all__ = list(_functions)
