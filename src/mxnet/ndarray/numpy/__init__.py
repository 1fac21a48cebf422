"""`mx.np`, as a hybrid block that runs on arrays reaches it: `F.np`."""

from mxnet.base import _missing_attribute
from mxnet.ndarray.numpy import _internal, _op, linalg, random
from mxnet.ndarray.numpy._op import *
from mxnet.numpy._arrays import *
from mxnet.numpy.arrayprint import *
from mxnet.numpy.io import *
from mxnet.numpy.multiarray import ndarray
from mxnet.numpy.utils import *

__getattr__ = _missing_attribute(__name__)
