"""Parts of MXNet that never left its experimental namespace."""

from mxnet.base import _missing_attribute
from mxnet.contrib import autograd

__getattr__ = _missing_attribute(__name__)
