"""Native pooling of 8-bit images, which are never whole in float32."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from relight._core.ops.call import Call
from relight._core.ops.operator import op
from relight._core.ops.plan import Plan, plan_for
from relight._core.state.modes import Mode
from relight._core.types.dtypes import float32
from relight._core.types.shapes import Shape
from relight._core.types.specs import Spec
from relight._kernels.native import abi
from relight._kernels.native.abi import address
from relight._kernels.native.epilogue import Epilogue
from relight._kernels.native.layers import CHANNELS_LAST, Descriptions
from relight._kernels.native.pooling import pools_natively
from relight._ops.internal.casts import given_shape
from relight._ops.nn.convolution import Geometry
from relight._ops.quantized.canonical import saturate

_MAX_TERMS = 2**24 // 255  # Their sum is exact in float32.


def pools_bytes(plan: Plan) -> bool:
    """Whether a float32 pooling has a native kernel for bytes."""
    return bool(plan.ask(pools_natively)) and math.prod(plan.scope["pool"].windows.kernel) <= _MAX_TERMS


def _in_floats(pooling: Call, data: Spec) -> Plan:
    return plan_for(pooling, (data._replace(dtype=float32),), Mode(tuned=False))


@op("_pool_bytes", internal=True, shape=given_shape, exact_dtypes=True, fresh=True)
def pool_bytes(data: Tensor, *, pooling: Call, shape: Shape, result: Spec) -> Tensor:
    """Make a call of `Pooling` on 8-bit data in float32, and round its result."""
    pooled = _in_floats(pooling, result._replace(shape=tuple(data.shape))).run(data.float())[0]
    return saturate.kernel(pooled, dtype=result.dtype)


def native_byte_pooling(data: Spec, pooling: Call, shape: Shape) -> tuple[Any, Descriptions]:
    """Return the native function, and its first argument."""
    windows = _in_floats(pooling, data).scope["pool"].windows
    geometry = Geometry(windows.kernel, windows.stride, windows.pad, (1, 1), groups=1, channels_last=False)
    name = "max" if pooling.attrs["pool_type"] == "max" else "inner_mean" if windows.divisor == "inside" else "mean"
    epilogue = Epilogue(None, shape, CHANNELS_LAST, shape[1], in_registers=False, data=data.dtype)
    return getattr(abi.loaded(), f"relight_{name}_pool_bytes"), Descriptions(data.shape, shape, geometry, epilogue)


@pool_bytes.faster(when=lambda data, pooling: pools_bytes(_in_floats(pooling, data)), staged=True)
def _(data: Spec, pooling: Call, shape: Shape) -> Callable[[Tensor], Tensor]:
    (function, layers), dtype = native_byte_pooling(data, pooling, shape), data.dtype.torch

    def kernel(data: Tensor) -> Tensor:
        out, layer = data.new_empty_strided(shape, layers.strides), layers[data.stride()]
        abi.check(function(layer, address(data, dtype), None, None, None, address(out, dtype), torch.get_num_threads()))
        return out

    return kernel
