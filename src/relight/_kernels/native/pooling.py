"""Native pooling of the channels-last images inside a compiled graph."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from relight._core.types.specs import Spec
from relight._kernels.conditions import has_native_floats, is_countable
from relight._kernels.native import abi
from relight._kernels.native.abi import address
from relight._kernels.native.layers import Descriptions, image_epilogue
from relight._ops.nn.convolution import Geometry
from relight._ops.nn.pooling import Pool, pool_tensor, pooling

_MAX_TERMS = 1024  # A window is summed in order, which over more terms would round too much.


def pools_natively(data: Spec, pool: Pool, pool_type: str) -> bool:
    """Whether there is a native kernel for a pooling layer."""
    if data.ndim != 4 or pool.channels_last or not has_native_floats([data]):
        return False
    windows = pool.windows
    if pool_type == "max":
        return windows.native and is_countable(data)
    return (
        pool_type == "avg"
        and not any(windows.margins)
        and (windows.is_global or math.prod(windows.kernel) <= _MAX_TERMS)
    )


def native_pooling(data: Spec, out: Spec, pool: Pool, pool_type: str) -> tuple[Any, Descriptions]:
    """Return the native function for a pooling layer, and its first argument."""
    windows, library = pool.windows, abi.loaded()
    geometry = Geometry(windows.kernel, windows.stride, windows.pad, (1, 1), groups=1, channels_last=False)
    mean = library.relight_global_mean_pool if windows.is_global else library.relight_mean_pool
    layers = Descriptions(data.shape, out.shape, geometry, image_epilogue(None, out.shape))
    return library.relight_max_pool if pool_type == "max" else mean, layers


@pooling.faster(when=pools_natively, staged=True)
def _(data: Spec, out: Spec, pool: Pool, pool_type: str, training: bool) -> Callable[[Tensor], list[Tensor]]:
    (function, layers), library = native_pooling(data, out, pool, pool_type), abi.loaded()
    workspace = [torch.zeros((), dtype=torch.int64).expand(out.shape)] if pool_type == "max" else []

    def run(data: Tensor) -> list[Tensor]:
        if data.stride(1) != 1 or data.shape[1] == 1:
            return pool_tensor(data, pool, pool_type, None, training, out)
        pooled, threads = data.new_empty_strided(out.shape, layers.strides), torch.get_num_threads()
        layer = layers[data.stride()]
        if workspace and training:
            places = torch.empty_like(pooled, dtype=torch.int64)
            abi.check(
                library.relight_find_maxima(
                    layer, address(data), address(pooled), address(places, torch.int64), threads
                )
            )
            return [pooled, places]
        abi.check(function(layer, address(data), None, None, None, address(pooled), threads))
        return [pooled, *workspace]

    return run
