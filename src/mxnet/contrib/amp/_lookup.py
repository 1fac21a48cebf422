"""The default lists, by dtype. They are the modules' own, so a change to one counts from the next `init` on."""

from types import ModuleType
from typing import Any

from mxnet.contrib.amp.lists import symbol_bf16, symbol_fp16
from relight._engine import DType, DTypeError, dtypes

Conditions = list[tuple[str, str, list[str]]]


def half_dtype(target_dtype: Any) -> DType:
    """Read a user's `target_dtype`."""
    try:
        if target_dtype is not None and (dtype := dtypes.as_dtype(target_dtype)).is_half:
            return dtype
    except DTypeError:
        pass
    raise AssertionError(f"target_dtype must be float16 or bfloat16, not {target_dtype!r}.")


def _lists(target_dtype: Any) -> ModuleType:
    return symbol_fp16 if half_dtype(target_dtype) is dtypes.float16 else symbol_bf16


def list_lp16_ops(target_dtype: Any) -> list[str]:
    """Return the operators whose inputs are cast to `target_dtype`."""
    return symbol_fp16.FP16_FUNCS if _lists(target_dtype) is symbol_fp16 else symbol_bf16.BF16_FUNCS


def list_lp16_fp32_ops(target_dtype: Any) -> list[str]:
    """Return the operators whose inputs are left as they come."""
    return symbol_fp16.FP16_FP32_FUNCS if _lists(target_dtype) is symbol_fp16 else symbol_bf16.BF16_FP32_FUNCS


def list_fp32_ops(target_dtype: Any) -> list[str]:
    """Return the operators whose inputs are cast to float32."""
    return _lists(target_dtype).FP32_FUNCS


def list_conditional_fp32_ops(target_dtype: Any) -> Conditions:
    """Return `(operator, attribute, values)` for the calls that run in float32 if the attribute has such a value."""
    return _lists(target_dtype).CONDITIONAL_FP32_FUNCS


def list_widest_type_cast(target_dtype: Any) -> list[str]:
    """Return the operators whose inputs are cast to the widest dtype among them."""
    return _lists(target_dtype).WIDEST_TYPE_CASTS


def list_loss_output_functions(target_dtype: Any) -> list[str]:
    """Return the loss layers. They ignore the gradient that reaches them, so their `grad_scale` is scaled instead."""
    return _lists(target_dtype).LOSS_OUTPUT_FUNCTIONS


def list_lp16_use_fp32_params(target_dtype: Any) -> dict[str, list[str]] | None:
    """Return, by operator, the inputs that stay float32 beside bfloat16 data. For float16, return `None`."""
    return symbol_bf16.BF16_USE_FP32_PARAMS if _lists(target_dtype) is symbol_bf16 else None
