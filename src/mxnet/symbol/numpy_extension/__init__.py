"""`mx.npx`, as a hybrid block reaches it: `F.npx`."""

from mxnet.base import _missing_attribute
from mxnet.symbol.numpy_extension import _op, image, random
from mxnet.symbol.numpy_extension._op import *

__getattr__ = _missing_attribute(__name__)
