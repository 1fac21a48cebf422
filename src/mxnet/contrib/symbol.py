"""An older name for `mx.sym.contrib`."""

from mxnet.symbol.contrib import *  # noqa: F403
from mxnet.symbol.contrib import __all__ as __all__
