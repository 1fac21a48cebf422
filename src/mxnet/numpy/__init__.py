"""Arrays and functions that behave as NumPy's do, on any device and with gradients. Also known as `mx.np`."""

from mxnet.base import _missing_attribute
from mxnet.numpy import _calls, _dispatch, fallback, fallback_linalg, linalg, random
from mxnet.numpy._arrays import *
from mxnet.numpy._constants import *
from mxnet.numpy._functions import *
from mxnet.numpy.fallback import *
from mxnet.numpy.multiarray import ndarray

vars(linalg).update(_calls.exported(fallback_linalg))  # Not in its `__all__`, since symbols have no values to copy.
__getattr__ = _missing_attribute(__name__)
