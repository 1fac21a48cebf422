"""Quantising to int8, which Relight does not support."""

from mxnet._unsupported import stand_ins
from relight._engine import QUANTIZATION

_NAMES = "calib_graph quantize_graph quantize_model quantize_model_mkldnn quantize_net quantize_net_v2"
_functions = stand_ins(__name__, _NAMES, QUANTIZATION)
globals().update(_functions)
__all__ = list(_functions)
