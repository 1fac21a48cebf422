"""PyTorch's settings for cuBLAS and cuDNN, as MXNet's switches ask for them."""

import os
from typing import Literal

import torch

from relight._core.system.settings import Setting
from relight._core.types.dtypes import DType, float32

#: How a call uses cuDNN. `default` leaves the choice between the last two to `MXNET_CUDNN_AUTOTUNE_DEFAULT`.
CudnnUse = Literal["off", "default", "heuristic", "autotune"]


class _Determinism:
    """Makes an attribute of PyTorch's pair of functions."""

    mode = property(
        lambda _: torch.get_deterministic_debug_mode(), lambda _, mode: torch.set_deterministic_debug_mode(mode)
    )


# A kernel that has no deterministic form warns. MXNet ran those too.
_DETERMINISTIC = Setting(_Determinism(), "mode", 1)
_SUMS_IN_HALF = (
    "allow_fp16_reduced_precision_reduction",
    "allow_bf16_reduced_precision_reduction",
    "allow_fp16_accumulation",
)


def _is_on(variable: str, default: bool = False) -> bool:
    value = os.environ.get(variable, "").strip().lower()
    return value not in ("0", "false") if value else default


def allows_tensor_cores() -> bool:
    """Whether half precision may be multiplied as it is. If not, it is widened, which keeps it off tensor cores."""
    return _is_on("MXNET_CUDA_ALLOW_TENSOR_CORE", default=True)


def allows_graphs() -> bool:
    """Whether passes may be captured as CUDA graphs."""
    return _is_on("MXNET_ENABLE_CUDA_GRAPHS", default=True)


def allows_tf32() -> bool:
    """Whether the user has asked for float32 to be rounded to TF32 on tensor cores."""
    return allows_tensor_cores() and (_is_on("RELIGHT_TF32") or _is_on("MXNET_CUDA_TENSOR_OP_MATH_ALLOW_CONVERSION"))


def prefers_channels_last(dtype: DType) -> bool:
    """Whether cuDNN convolves faster with the channels last. It does on tensor cores, and otherwise it is slower."""
    return allows_tensor_cores() if dtype.is_half else dtype is float32 and allows_tf32()


def settings_for(needs_blas: bool, cudnn: CudnnUse | None, has_half: bool) -> list[Setting]:
    """Return the settings for one kernel on a GPU."""
    backends, is_deterministic = torch.backends, _is_on("MXNET_ENFORCE_DETERMINISM")
    precision = "tf32" if allows_tf32() else "ieee"
    settings = [_DETERMINISTIC] if is_deterministic else []
    if needs_blas:
        unset = "none" if precision == "ieee" else None
        settings.append(Setting(backends.cuda.matmul, "fp32_precision", precision, synonym=unset))
        settings += [Setting(backends.cuda.matmul, name, False) for name in _SUMS_IN_HALF if has_half]
    if cudnn:
        is_tuned = cudnn == "autotune" or (cudnn == "default" and _is_on("MXNET_CUDNN_AUTOTUNE_DEFAULT", default=True))
        settings += [
            Setting(backends.cudnn, "enabled", cudnn != "off"),
            # Timings differ from run to run, and so would the algorithms that they choose.
            Setting(backends.cudnn, "benchmark", is_tuned and not is_deterministic),
            # The next two follow this one unless they were set. Once they have been, they cannot be unset exactly.
            Setting(backends.cudnn, "fp32_precision", precision),
            Setting(backends.cudnn.conv, "fp32_precision", precision),  # type: ignore[attr-defined]
            Setting(backends.cudnn.rnn, "fp32_precision", precision),
        ]
    return settings
