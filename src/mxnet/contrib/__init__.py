"""Parts of MXNet that never left its experimental namespace."""

from mxnet.base import _missing_attribute
from mxnet.contrib import autograd, quantization, tensorrt
from mxnet.contrib import quantization as quant

__getattr__ = _missing_attribute(__name__)
