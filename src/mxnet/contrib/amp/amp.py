"""The functions of `mx.contrib.amp`, under the path by which many programs import them."""

from mxnet.contrib.amp import _training
from mxnet.contrib.amp import lists as lists
from mxnet.contrib.amp._conversion import convert_bucketing_module, convert_hybrid_block, convert_model, convert_symbol
from mxnet.contrib.amp._lookup import (
    list_conditional_fp32_ops,
    list_fp32_ops,
    list_loss_output_functions,
    list_lp16_fp32_ops,
    list_lp16_ops,
    list_lp16_use_fp32_params,
    list_widest_type_cast,
)
from mxnet.contrib.amp._training import init, init_trainer, scale_loss, unscale
from mxnet.contrib.amp.loss_scaler import LossScaler as LossScaler
from relight._engine import dtypes as _dtypes

__all__ = [
    "convert_bucketing_module",
    "convert_hybrid_block",
    "convert_model",
    "convert_symbol",
    "init",
    "init_trainer",
    "list_conditional_fp32_ops",
    "list_fp32_ops",
    "list_loss_output_functions",
    "list_lp16_fp32_ops",
    "list_lp16_ops",
    "list_lp16_use_fp32_params",
    "list_widest_type_cast",
    "scale_loss",
    "unscale",
]

#: What stands for bfloat16 in NumPy, which has no such type.
bfloat16 = _dtypes.bfloat16.numpy


def __getattr__(name: str) -> bool:
    if name == "_amp_initialized":  # GluonNLP reads it, to mask attention with a number that float16 can hold.
        return _training._session is not None
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
