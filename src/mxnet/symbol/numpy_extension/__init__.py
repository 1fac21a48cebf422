"""`mx.npx`, as a hybrid block reaches it: `F.npx`."""

from mxnet import _lazy
from mxnet.symbol.numpy_extension import _op, random
from mxnet.symbol.numpy_extension._op import *

__getattr__, __dir__ = _lazy.on_demand(__name__, "image")
