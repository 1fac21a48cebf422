"""The modules from which programs import the functions that read ONNX files."""

from mxnet.contrib.onnx.onnx2mx import import_model, import_to_gluon
