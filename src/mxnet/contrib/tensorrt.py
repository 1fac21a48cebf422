"""Running on TensorRT, which Relight does not support."""

from mxnet._unsupported import stand_ins
from relight._engine import TENSORRT

_functions = stand_ins(__name__, "get_use_fp16 init_tensorrt_params set_use_fp16", TENSORRT)
globals().update(_functions)
__all__ = list(_functions)
