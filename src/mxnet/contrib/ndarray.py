"""An older name for `mx.nd.contrib`."""

from mxnet.ndarray.contrib import *  # noqa: F403
from mxnet.ndarray.contrib import __all__ as __all__
