"""`mx.np` for symbols, which a hybrid block that is being traced reaches as `F.np`."""

from mxnet.base import _missing_attribute
from mxnet.numpy.utils import *
from mxnet.symbol.numpy import _internal, _op, _symbol, linalg, random
from mxnet.symbol.numpy._op import *
from mxnet.symbol.numpy._symbol import _Symbol, load, load_json

__getattr__ = _missing_attribute(__name__)
