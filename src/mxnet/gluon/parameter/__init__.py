"""The weights of blocks, and dictionaries of them."""

from mxnet._naming import adopt as _adopt
from mxnet.gluon.parameter._dict import ParameterDict
from mxnet.gluon.parameter._parameter import Constant, DeferredInitializationError, Parameter
from mxnet.ndarray import NDArray
from mxnet.symbol import Symbol

__all__ = ["Constant", "DeferredInitializationError", "Parameter", "ParameterDict", "tensor_types"]

tensor_types = (Symbol, NDArray)

_adopt(__name__, Constant, DeferredInitializationError, Parameter, ParameterDict)
