"""Importing ONNX models, and the older home of `mx.onnx`. They need the extra `onnx`."""

from mxnet.contrib.onnx.onnx2mx.import_model import get_model_metadata, import_model
from mxnet.contrib.onnx.onnx2mx.import_to_gluon import import_to_gluon
from mxnet.onnx.mx2onnx import export_model

__all__ = ["export_model", "get_model_metadata", "import_model", "import_to_gluon"]
