"""Arrays and functions that behave as NumPy's do, on any device and with gradients. Also known as `mx.np`."""

from mxnet.base import _missing_attribute
from mxnet.numpy import _calls, _dispatch, fallback, fallback_linalg, function_base, linalg, random, stride_tricks
from mxnet.numpy._arrays import *
from mxnet.numpy._functions import *
from mxnet.numpy.arrayprint import *
from mxnet.numpy.fallback import *
from mxnet.numpy.io import *
from mxnet.numpy.multiarray import ndarray
from mxnet.numpy.utils import *

vars(linalg).update(_calls.exported(fallback_linalg))  # Not in its `__all__`, since symbols have no values to copy.
__getattr__ = _missing_attribute(__name__)
