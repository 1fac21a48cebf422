"""When the faster kernels apply."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from relight._core.types.dtypes import DType, float16, float32
from relight._core.types.specs import Spec
from relight._kernels.native import abi
from relight._ops.nn.convolution import Geometry
from relight._ops.quantized.canonical import BYTES

MAX_COUNT = 2**31  # The kernels that sort keep their positions in 32 bits.
MAX_KEPT = 16  # Up to this `k`, `topk` is fastest by insertion.


def float32_on_cpu(specs: Iterable[Spec]) -> bool:
    """Whether all are dense float32 arrays in main memory, and none is empty."""
    return _on_cpu(specs, float32)


def has_native_floats(inputs: Iterable[Spec]) -> bool:
    """Whether all are as above, and there is a native library."""
    return float32_on_cpu(inputs) and abi.library() is not None


def has_native_floats_or_bytes(specs: Iterable[Spec]) -> bool:
    """Whether all are as above, or are so but for being 8-bit integers."""
    return has_native_floats([spec._replace(dtype=float32) if spec.dtype in BYTES else spec for spec in specs])


def has_native_elements(specs: Sequence[Spec]) -> bool:
    """Whether there is a native library, and all are as above, or are all float16 if it can convert that."""
    library = abi.library()
    return library is not None and (_on_cpu(specs, float32) or (_on_cpu(specs, float16) and library.relight_has_half()))


def element_type(tensor: Tensor) -> torch.dtype:
    """Return the dtype that a kernel for float32 and float16 will take this tensor's elements for."""
    return torch.float16 if tensor.dtype is torch.float16 else torch.float32


def is_pointwise(geometry: Geometry) -> bool:
    """Whether each output pixel of a 2-D convolution reads only the input pixel at its own place."""
    return geometry.kernel == geometry.stride == (1, 1) and not any(geometry.pad)


def is_countable(*specs: Spec) -> bool:
    """Whether all are in main memory, with fewer than `MAX_COUNT` elements."""
    return all(spec.size < MAX_COUNT and not spec.device.is_gpu for spec in specs)


def is_usual_temperature(temperature: float | None) -> bool:
    """Whether its inverse, by which the softmax kernels multiply, is a positive float32."""
    return 1e-30 < (temperature or 1) < 1e30


def _on_cpu(specs: Iterable[Spec], dtype: DType) -> bool:
    return all(s.dtype is dtype and s.stype == "default" and not s.device.is_gpu and 0 not in s.shape for s in specs)
