"""The older home of `mx.onnx`. Importing ONNX models into MXNet is left out."""

from mxnet._unsupported import stand_ins
from mxnet.onnx.mx2onnx import export_model, get_model_metadata

__all__ = ["export_model", "get_model_metadata"]

_NO_IMPORT = (
    "Relight does not turn ONNX models into symbols. singa.sonnx runs and trains them, and ONNX Runtime runs them."
)
globals().update(stand_ins(__name__, "import_model import_to_gluon", _NO_IMPORT))
