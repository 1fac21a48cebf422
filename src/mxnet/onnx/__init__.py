"""Export to ONNX. It needs the packages that `pip install 'path/to/relight[onnx]'` installs."""

from mxnet.onnx import mx2onnx
from mxnet.onnx.mx2onnx import export_model, get_model_metadata, get_operator_support
