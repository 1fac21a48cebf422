"""Arrays and functions that behave as NumPy's do, on any device and with gradients. Also known as `mx.np`."""

from mxnet import _lazy
from mxnet.base import _missing_attribute
from mxnet.numpy import (
    _calls,
    _methods,
    fallback,
    fallback_linalg,
    function_base,
    linalg,
    multiarray,
    random,
    stride_tricks,
)
from mxnet.numpy._arrays import *
from mxnet.numpy._functions import *
from mxnet.numpy.arrayprint import *
from mxnet.numpy.fallback import *
from mxnet.numpy.io import *
from mxnet.numpy.multiarray import ndarray
from mxnet.numpy.utils import *

vars(linalg).update(_calls.exported(fallback_linalg))  # Not in its `__all__`, since symbols have no values to copy.
# MXNet defines the functions beside the class, and programs import them from there.
vars(multiarray)["__getattr__"] = _lazy.with_hidden(
    _missing_attribute(multiarray.__name__), **{name: value for name, value in vars().items() if name[0] != "_"}
)
__getattr__ = _missing_attribute(__name__)
