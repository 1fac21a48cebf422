"""Parts of MXNet that never left its experimental namespace."""

from mxnet.base import _missing_attribute
from mxnet.contrib import autograd, io, ndarray, onnx, quantization, symbol, tensorboard, tensorrt, text
from mxnet.contrib import ndarray as nd
from mxnet.contrib import quantization as quant
from mxnet.contrib import symbol as sym

__getattr__ = _missing_attribute(__name__)
